"""No format holds a descriptor for each input, so any number of inputs open under a low `ulimit -n`."""

import os
import resource
import shutil

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
import zarr

import bigpca
from tests.samples import write_bed

X = np.random.default_rng(0).integers(0, 3, (6, 4))
NAMES = list("abcd")


def write_vcf(path):
    header = "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b c d e f".replace(" ", "\t")
    lines = ["##fileformat=VCFv4.2", "##contig=<ID=1>", '##FORMAT=<ID=GT,Number=1,Type=String,Description="">', header]
    for position, calls in enumerate(np.array(["0/0", "0/1", "1/1"])[X.T], 10 * int(path.stem) + 1):
        lines.append("\t".join([*f"1 {position} v{position} A G . . . GT".split(), *calls]))
    path.write_text("\n".join([*lines, ""]))


def write_plink(path):
    write_bed(path, X.astype(float))
    lines = (f"1\tv{path.stem}-{j}\t0\t{10 * int(path.stem) + j + 1}\tA\tG\n" for j in range(4))
    path.with_suffix(".bim").write_text("".join(lines))


def write_hdf5(path, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=X, **options)


def write_h5ad(path):
    cells = pd.DataFrame(index=[f"{path.stem}-{i}" for i in range(6)])
    anndata.AnnData(sp.csr_matrix(X, dtype="f4"), cells, pd.DataFrame(index=NAMES)).write_h5ad(path)


def write_zipped(path):
    zarr.create_array(folder := path.with_suffix(""), data=X)
    shutil.make_archive(folder, "zip", folder)


WRITERS = {
    "csv": lambda path: pd.DataFrame(X, columns=NAMES).to_csv(path, index=False),
    "parquet": lambda path: pd.DataFrame(X, columns=NAMES).to_parquet(path),
    "npy": lambda path: np.save(path, X),
    "npz": lambda path: sp.save_npz(path, sp.csr_array(X)),
    "mtx": lambda path: scipy.io.mmwrite(path, sp.coo_array(X)),
    "h5": write_hdf5,
    "hdf5": lambda path: write_hdf5(path, compression="lzf"),
    "h5ad": write_h5ad,
    "zarr": lambda path: zarr.create_array(path, data=X),
    "zarr.zip": write_zipped,
    "vcf": write_vcf,
    "bed": write_plink,
}


@pytest.mark.parametrize("ending", WRITERS)
def test_more_inputs_than_may_be_open(ending, tmp_path):
    count, spare, genotypes = 30, 20, ending in ("vcf", "bed")
    for number in range(count):
        WRITERS[ending](tmp_path / f"{number}.{ending}")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    taken = set(map(int, os.listdir("/dev/fd")))
    limit = [number for number in range(len(taken) + spare + 1) if number not in taken][spare]
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limits[1]))
    try:
        source = bigpca.open(tmp_path / f"*.{ending}", join=None if genotypes else "rows")
        bigpca.PCA(2, n_jobs=2).fit(source)
        values = source.to_dask().compute(scheduler="sync")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    np.testing.assert_array_equal(
        values.toarray() if sp.issparse(values) else values, np.tile(X, (1, count) if genotypes else (count, 1))
    )
