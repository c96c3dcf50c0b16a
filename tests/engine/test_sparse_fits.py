"""Sparse input gives the dense answer."""

import numpy as np
import pytest
import scipy.sparse as sp

import bigpca
from bigpca.blocks.base import FEATURES, FLOAT32, SAMPLES, Workspace
from bigpca.blocks.statistics import Preprocessing
from tests.io.sparse.matrices import counts
from tests.oracle import assert_matches_svd, standardise

FORMS = {"csr": sp.csr_array, "csc": sp.csc_matrix}
SOLVERS = ["covariance", "randomized", "tsqr"]


def awkward(level):
    """Counts with a column of years, a constant column, an empty column and an empty row."""
    x = counts(level=level)
    x[:, 3], x[:, 4], x[:, 5] = 2020 + np.random.default_rng(1).integers(-3, 4, len(x)), 7, 0
    x[10, 6:] = 0
    return x


@pytest.mark.parametrize("preprocessing", [{}, {"scale": "std"}, {"center": False}], ids=str)
@pytest.mark.parametrize("level", [-1.5, -5.5], ids=["well-filled", "sparse"])
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("form", FORMS)
def test_fit_and_scores_equal_the_dense_ones(form, solver, level, preprocessing):
    x = awkward(level)
    pca = bigpca.PCA(5, svd_solver=solver, **preprocessing).fit(FORMS[form](x))
    assert_matches_svd(pca, x, **preprocessing)
    expected = standardise(x, **preprocessing) @ pca.components_.T
    np.testing.assert_allclose(pca.transform(FORMS[form](x)), expected, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize("missing", ["mean", "median"])
@pytest.mark.parametrize("level", [-1.5, -5.5], ids=["well-filled", "sparse"])
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("form", FORMS)
def test_stored_nan_is_missing(form, solver, level, missing):
    x = awkward(level)
    x[np.random.default_rng(2).random(x.shape) < 0.005] = np.nan
    pca = bigpca.PCA(4, svd_solver=solver, missing=missing).fit(FORMS[form](x))
    assert_matches_svd(pca, x, missing=missing)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("form", FORMS)
def test_a_bad_value_is_placed(form, value):
    x = counts()
    x[250, 17] = value
    with pytest.raises(bigpca.InputError, match="row 250, column 17"):
        bigpca.PCA(2).fit(FORMS[form](x))
    with pytest.raises(bigpca.InputError, match="row 250, column 17"):
        bigpca.PCA(2).fit(counts()).transform(FORMS[form](x))


@pytest.mark.parametrize("form", FORMS)
def test_likelihoods_equal_the_dense_ones(form):
    x = awkward(-1.5)
    pca = bigpca.PCA(4).fit(x)
    np.testing.assert_allclose(pca.score_samples(FORMS[form](x)), pca.score_samples(x), rtol=1e-5)


def test_unsorted_duplicate_and_zero_entries_count_as_scipy_counts_them_and_stay_untouched():
    random = np.random.default_rng(0)
    data, indices = random.integers(0, 200, 2000).astype(np.uint8), random.integers(0, 30, 2000)
    matrix = sp.csr_array((data, indices, np.arange(0, 2001, 20)), shape=(100, 30))
    matrix.indices, matrix.indptr = indices.astype(np.int64), matrix.indptr.astype(np.int32)
    assert_matches_svd(bigpca.PCA(5).fit(matrix), _summed(matrix))
    np.testing.assert_array_equal(matrix.indices, indices)
    np.testing.assert_array_equal(matrix.data, data)


def _summed(matrix):
    dense = np.zeros(matrix.shape)
    np.add.at(dense, (np.repeat(np.arange(len(dense)), np.diff(matrix.indptr)), matrix.indices), matrix.data)
    return dense


@pytest.mark.parametrize(
    ("part", "at", "value"), [("indices", 5, 120), ("indices", 5, -1), ("indptr", 7, 0), ("indptr", -1, 10**7)]
)
def test_a_damaged_matrix_is_refused(part, at, value):
    matrix = sp.csr_array(counts())
    getattr(matrix, part)[at] = value
    with pytest.raises(bigpca.InputError, match="damaged"):
        bigpca.PCA(2).fit(matrix)


def test_tiles_of_skewed_data_hold_about_the_average():
    x = np.zeros((1000, 50))
    x[:40], x[40:, 0] = 1, 1
    matrix = sp.csr_array(x)
    edges = bigpca.open(matrix).cuts(0, 100)
    assert edges[0] == 0 and edges[-1] == 1000 and np.diff(edges).max() <= 100
    assert np.diff(matrix.indptr[edges]).max() <= 1.25 * matrix.nnz / 10


@pytest.mark.parametrize("form", FORMS)
def test_subsets_and_transposes_equal_the_dense_ones(form):
    x, rows, columns = counts(), [5, 200, 7, 7, 299, 0], [100, 3, 4, 3, 60]
    source = bigpca.open(FORMS[form](x)).select(rows, columns).T
    np.testing.assert_array_equal(source.to_dask().compute().toarray(), x[rows][:, columns].T)


@pytest.mark.parametrize("density", [0.03, 0.4])
@pytest.mark.parametrize("solver", ["covariance", "randomized"])
@pytest.mark.parametrize("form", FORMS)
def test_residuals_stay_honest_on_long_sorted_runs_of_few_values(form, solver, density):
    groups = np.sort(np.random.default_rng(0).choice(6, 20_000, p=[0.45, 0.25, 0.15, 0.1, 0.03, 0.02]))
    x = (np.random.default_rng(1).random((6, 100)) < density)[groups] * np.float32(0.7)
    x = x.T if form == "csc" and solver == "covariance" else x
    assert_matches_svd(bigpca.PCA(3, svd_solver=solver).fit(FORMS[form](x)), x)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_tall_csc_matrix_can_use_every_solver(solver):
    x = counts(24_000, 12)
    assert_matches_svd(bigpca.PCA(3, svd_solver=solver).fit(sp.csc_array(x)), x)


def test_a_very_sparse_matrix_gives_the_dense_answer():
    x = sp.random_array((900, 600), density=0.003, dtype=np.float32, rng=0, format="csr")
    assert_matches_svd(bigpca.PCA(3, center=False, svd_solver="randomized").fit(x), x.toarray(), center=False)


@pytest.mark.parametrize("width", [5, 16, 24, 40])
@pytest.mark.parametrize("form", FORMS)
def test_the_fused_product_equals_two_dense_ones(form, width):
    x = np.vstack([awkward(-1.5)] * 8)
    x, side = (x, FEATURES) if form == "csr" else (x.T, SAMPLES)
    source, preprocessing = bigpca.open(FORMS[form](x)), Preprocessing(scale="std")
    block = source.read(source.whole, Workspace())
    moments = block.moments(FLOAT32, False)
    z = standardise(x, scale="std") if side == FEATURES else standardise(x, scale="std").T
    vectors, out = np.random.default_rng(0).standard_normal((z.shape[1], width)), np.ones((z.shape[1], width))
    block.standardised(preprocessing.scaling(moments, preprocessing.fill(moments)), FLOAT32).gram_times(
        side, vectors, out
    )
    np.testing.assert_allclose(out - 1, z.T @ (z @ vectors), atol=2e-6 * np.abs(out).max())


@pytest.mark.parametrize("solver", ["covariance", "randomized"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("form", FORMS)
def test_full_columns_of_two_values_among_nearly_empty_ones_have_honest_residuals(form, dtype, solver):
    random = np.random.default_rng(0)
    x = (random.random((30_000, 100)) < 0.003) * 0.01
    x[:, :3] = np.where(random.random((len(x), 1)) < 0.5, 0.67, 0.87)  # Their equal products round the same way.
    assert_matches_svd(bigpca.PCA(1, svd_solver=solver).fit(FORMS[form](x.astype(dtype))), x.astype(dtype))
