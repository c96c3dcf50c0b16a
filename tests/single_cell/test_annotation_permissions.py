"""Annotating a private AnnData store leaves it private."""

import anndata
import numpy as np

from bigpca import single_cell


def test_no_file_of_a_private_zarr_store_becomes_readable(tmp_path):
    anndata.AnnData(np.random.default_rng(0).normal(size=(30, 8))).write_zarr(store := tmp_path / "a.zarr")
    for path in store.rglob("*"):
        path.chmod(path.stat().st_mode & ~0o077)
    single_cell.pca(store, 2)
    assert (store / "obsm/X_pca").exists()
    assert not [path for path in store.rglob("*") if path.stat().st_mode & 0o077]
