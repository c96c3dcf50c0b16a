"""One small input of each kind, and a way to stop a fit once it has saved a checkpoint."""

import gzip
from functools import partial

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
import zarr

import bigpca
from bigpca.engine.checkpoint import store as checkpoints
from bigpca.io.tables import parquet
from tests.genetics.making import write_vcf, write_vcz
from tests.samples import write_bed

FIT = {"n_components": 2, "tol": 1e-9, "n_jobs": 1, "memory": "1GB"}
SOLVERS = "randomized", "covariance"


def write_inputs(folder, n=36, d=24):
    import anndata
    import pgenlib
    import xarray

    random = np.random.RandomState(0)  # This generator's stream never changes.
    x, calls = random.randint(0, 9, (n, d)).astype(float), random.randint(0, 3, (n, d))
    sparse, names = scipy.sparse.csr_array(x), [f"c{j}" for j in range(d)]
    np.save(folder / "x.npy", x)
    np.save(folder / "fortran.npy", np.asfortranarray(x))
    np.save(folder / "calls.npy", calls.astype("i1"))
    np.savez(folder / "dense.npz", x)
    np.save(folder / "padded.npy", x)
    with open(folder / "padded.npy", "ab") as file:
        file.write(bytes(512))
    zarr.create_array(folder / "x.zarr", data=x, chunks=(n // 3, d))
    zarr.create_array(folder / "shards.zarr", data=x, chunks=(n // 6, d), shards=(n // 3, d))
    with h5py.File(folder / "x.h5", "w") as file:
        file.create_dataset("chunked", data=x, chunks=(n // 3, d), compression="gzip")
        file["plain"] = x
    grid = xarray.DataArray(x.reshape(n, 4, -1), dims=("time", "lat", "lon"), name="t")
    grid.to_netcdf(folder / "x.nc", engine="netcdf4")
    grid.to_netcdf(folder / "classic.nc", engine="scipy")
    table = pd.DataFrame(x, [f"r{i}" for i in range(n)], names)
    table.to_csv(folder / "x.csv")
    table.assign(site="a").to_csv(folder / "noted.csv")
    table.to_parquet(folder / "x.parquet", row_group_size=n // 3)
    table.astype("i8").to_parquet(folder / "integers.parquet")
    for form in ("csr", "coo"):
        scipy.sparse.save_npz(folder / f"{form}.npz", sparse.asformat(form))
    scipy.io.mmwrite(folder / "x.mtx", sparse)
    anndata.AnnData(sparse).write_h5ad(folder / "x.h5ad")
    with h5py.File(folder / "x.loom", "w") as file:
        file["matrix"], file["row_attrs/Gene"], file["col_attrs/CellID"] = x.T, names, list(table.index)
    with h5py.File(folder / "tenx.h5", "w") as file:
        members = {"data": sparse.data.astype("i4"), "indices": sparse.indices, "indptr": sparse.indptr}
        members |= {"shape": [d, n], "barcodes": list(table.index), "features/id": names, "features/name": names}
        for name, values in (members | {"features/feature_type": ["Gene Expression"] * d}).items():
            file[f"matrix/{name}"] = values
    (tenx := folder / "tenx").mkdir()
    scipy.io.mmwrite(tenx / "matrix.mtx", sparse.T.astype(int))
    (tenx / "barcodes.tsv").write_text("\n".join(table.index))
    genes = "".join(f"{name}\t{name}\tGene Expression\n" for name in names)
    (tenx / "features.tsv.gz").write_bytes(gzip.compress(genes.encode()))
    write_bed(folder / "g.bed", calls.astype("f4"))
    write_vcf(folder / "g.vcf", calls)
    write_vcz(folder / "g.vcz", calls)
    with pgenlib.PgenWriter(bytes(folder / "p.pgen"), n, variant_ct=d, nonref_flags=False) as writer:
        writer.append_biallelic_batch(np.ascontiguousarray(calls.T, np.int8))
    (folder / "p.psam").write_text("#IID\n" + "".join(f"s{i}\n" for i in range(n)))
    variants = "".join(f"1\t{1000 * j + 1}\tv{j}\tG\tA\n" for j in range(d))
    (folder / "p.pvar").write_text("#CHROM\tPOS\tID\tREF\tALT\n" + variants)


def stop_early(monkeypatch, source, solver, folder):
    """Fit until a step of the Krylov solver, or the covariance solver's pass, is saved. Returns its name."""
    save, names = checkpoints.Checkpoints.save, []

    def last(store, name, item, source):
        save(store, name, item, source)
        if name == store.scope.rstrip("-") or not store.scope:
            names.append(name)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "PATIENCE", 0)
        patch.setattr(checkpoints.Checkpoints, "save", last)
        bigpca.PCA(**FIT, svd_solver=solver, checkpoint=folder).fit(source)
    return names[0]


def _decoded_parquet():
    largest, parquet._LARGEST_GROUP = parquet._LARGEST_GROUP, 0
    try:
        return bigpca.open("x.parquet")
    finally:
        parquet._LARGEST_GROUP = largest


_FILES = (
    "x.npy fortran.npy dense.npz x.zarr shards.zarr x.nc classic.nc x.csv noted.csv x.parquet csr.npz coo.npz x.mtx "
    "x.h5ad x.loom tenx.h5 tenx g.bed g.vcf g.vcz p.pgen padded.npy integers.parquet"
)
# What opens each input, from within the folder.
INPUTS = {name: partial(bigpca.open, name) for name in _FILES.split()} | {
    "chunked-hdf5": partial(bigpca.open, "x.h5", key="chunked"),
    "plain-hdf5": partial(bigpca.open, "x.h5", key="plain"),
    "decoded-parquet": _decoded_parquet,
    "allele-counts": partial(bigpca.open, "calls.npy", genotypes=True),
    "joined": partial(bigpca.open, ["x.csv", "x.parquet"], join="rows"),
    "subset": partial(bigpca.open, "x.csv", samples=slice(5, None), features=slice(1, None)),
    "transposed": partial(bigpca.open, "x.mtx", transpose=True),
    "some-genotypes": partial(bigpca.open, "g.vcf", samples=slice(5, None), features=slice(1, None)),
    "log-counts": lambda: bigpca.single_cell.prepare("csr.npz", normalize_total=1e4, log1p=True),
}
