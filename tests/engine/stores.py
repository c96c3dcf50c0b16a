"""Every way of handing a dense matrix over: each entry stores `x` under `folder` and returns what `fit` is given."""

import dask.array as da
import h5py
import numpy as np
import zarr

import bigpca


def npy(x, folder):
    np.save(folder / "x.npy", x)
    return folder / "x.npy"


def hdf5(x, folder, **options):
    with h5py.File(folder / "x.h5", "w") as file:
        file.create_dataset("group/x", data=x, **options)
    return folder / "x.h5"


def zarr_store(x, folder, **options):
    zarr.create_array(folder / "x.zarr", data=x, **options)
    return folder / "x.zarr"


def unknown_chunks(x, folder):
    padded = da.from_array(np.vstack([x, np.full((50, x.shape[1]), np.inf, x.dtype)]), chunks=(40, 30))
    return padded[da.isfinite(padded[:, 0])]


STORES = {
    "numpy": lambda x, folder: x,
    "strided": lambda x, folder: np.repeat(x, 2, axis=1)[:, ::2],
    "memmap": lambda x, folder: np.load(npy(x, folder), mmap_mode="r"),
    "npy": npy,
    "npy-fortran-big-endian": lambda x, folder: npy(np.asfortranarray(x).astype(x.dtype.newbyteorder(">")), folder),
    "npy-transposed": lambda x, folder: bigpca.open(npy(x.T.copy(), folder), transpose=True),
    "hdf5": hdf5,
    "hdf5-chunked": lambda x, folder: hdf5(x, folder, chunks=(70, 60)),
    "hdf5-gzip": lambda x, folder: hdf5(x, folder, chunks=(70, 60), compression="gzip", shuffle=True),
    "h5py-open": lambda x, folder: h5py.File(hdf5(x, folder, compression="lzf"))["group/x"],
    "zarr-v2": lambda x, folder: zarr_store(x, folder, chunks=(70, 60), zarr_format=2),
    "zarr-v3-open": lambda x, folder: zarr.open_array(zarr_store(x, folder, chunks=(50, 40))),
    "zarr-sharded": lambda x, folder: zarr_store(x, folder, chunks=(70, 60), shards=(140, 120)),
    "dask": lambda x, folder: da.from_array(x, chunks=((7, len(x) - 47, 40), 50)),
    "dask-unknown-chunks": unknown_chunks,
}
SOLVERS = ["covariance", "tsqr", "randomized"]
