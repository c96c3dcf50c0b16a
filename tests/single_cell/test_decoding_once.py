"""Compressed counts are decoded once for a whole call, and the cache gives back exactly what it was given."""

import anndata
import numpy as np
import pytest
import scipy.sparse

import bigpca
from bigpca.blocks.base import EVERY, SAMPLES, Workspace
from bigpca.io.metadata import Tile
from bigpca.io.sparse.compressed import SparseSource


@pytest.mark.parametrize("breadth", [2**16, 2**16 + 1])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "i8"])
def test_the_compact_form_is_exact(dtype, breadth):
    odd = [255, 256, 65535, 65536, -1, 2**30]
    odd += [0.5, np.nan, np.inf, 1e30] if dtype[0] == "f" else [2**32 + 1] if dtype == "i8" else []
    values = np.ravel([(1, value) for value in odd]).astype(dtype)
    indices, starts = np.tile([0, breadth - 1], len(odd)), np.arange(0, len(values) + 1, 2)
    source = bigpca.open(scipy.sparse.csr_array((values, indices, starts), shape=(len(odd), breadth)))
    tiles = [Tile(slice(row, row + 1), slice(0, breadth)) for row in range(len(odd))]
    pieces = [source.read(tile, Workspace()).compact().copy() for tile in tiles]
    assert [piece.data.itemsize for piece in pieces[:3]] == [1, 2, 2]
    alone = np.concatenate([piece.take(slice(0, 1), EVERY).expanded().data for piece in pieces])
    joined = pieces[0].join(pieces, SAMPLES).expanded()
    for found in (alone, joined.data):
        np.testing.assert_array_equal(found, values, strict=True)
    assert joined.indices.tolist() == indices.tolist() and joined.starts.tolist() == starts.tolist()


@pytest.mark.parametrize(("form", "solver"), [("csr", "covariance"), ("csr", "randomized"), ("csc", "randomized")])
def test_a_gzipped_file_is_decoded_once(form, solver, tmp_path, monkeypatch):
    monkeypatch.setattr("bigpca.engine.cache.is_in_memory", lambda folder: False)
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(0.5, 2, (4, 600))[rng.integers(0, 4, 6000)]).astype("f4")
    cells = anndata.AnnData(scipy.sparse.csr_matrix(counts).asformat(form))
    cells.write_h5ad(tmp_path / "cells.h5ad", compression="gzip")
    options = dict(normalize_total=True, log1p=True, top_genes=80, svd_solver=solver)
    bigpca.single_cell.pca(cells, 3, **options)

    entries, read = [], SparseSource.read

    def counting(source, tile, space):
        entries.append(tile.shape[0] * tile.shape[1])
        return read(source, tile, space)

    monkeypatch.setattr(SparseSource, "read", counting)
    bigpca.single_cell.pca(tmp_path / "cells.h5ad", 3, **options)
    assert counts.size <= sum(entries) < 1.5 * counts.size  # The checks of the values read the first megabyte too.
    scores = anndata.read_h5ad(tmp_path / "cells.h5ad").obsm["X_pca"]
    np.testing.assert_allclose(scores, cells.obsm["X_pca"], atol=2e-3)
