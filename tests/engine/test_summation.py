"""Long sums of equal terms, whose roundings do not cancel, in every kind of block."""

import numpy as np
import pytest
import scipy.sparse as sp

import bigpca
from bigpca.blocks.base import FEATURES, FLOAT32, LONGEST_SUM, SAMPLES, SYRK_PANEL, Workspace, gram_product, product
from bigpca.blocks.packed import PackedBlock
from bigpca.blocks.statistics import Scaling
from tests.oracle import assert_matches_svd
from tests.samples import write_bed

HALF_UNIT = np.finfo(FLOAT32).eps / 2


@pytest.fixture
def sequential_blas(monkeypatch):
    """The worst BLAS that there could be adds all the terms of an entry one after another."""

    def matmul(a, b, out=None):
        terms = np.atleast_2d(a)[..., :, :, None] * b[..., None, :, :]
        result = np.cumsum(terms, axis=-2, dtype=terms.dtype)[..., -1, :]
        if out is None:
            return result[..., 0, :] if a.ndim == 1 else result
        out[:] = result
        return out

    monkeypatch.setattr(np, "matmul", matmul)


def worst_columns(length):
    """Columns whose squares are all equal, or are one large and many that adding to it just loses."""
    z = np.tile(np.float32([0.67, 0.87, 0.999 * HALF_UNIT**0.5]), (length, 1))
    z[0, 2] = 1
    return z


@pytest.mark.parametrize("length", [1, 288, 289, 5000, 8193, 70_001])
def test_a_dense_product_keeps_its_bound_with_a_sequential_blas(sequential_blas, length):
    z = worst_columns(length)
    found = product(z.T, z, np.empty((3, 3), FLOAT32), Workspace())
    np.testing.assert_allclose(found, z.T.astype(float) @ z, rtol=LONGEST_SUM * HALF_UNIT)


def test_this_blas_sums_a_wide_gram_matrix_in_short_panels():
    z = np.tile(worst_columns(6000), 30)
    np.testing.assert_allclose(gram_product(z, Workspace()), z.T.astype(float) @ z, rtol=(SYRK_PANEL + 32) * HALF_UNIT)


@pytest.mark.parametrize("solver", ["covariance", "randomized"])
@pytest.mark.parametrize("form", [np.asarray, np.transpose, sp.csr_array, sp.csc_array], ids=lambda f: f.__name__)
def test_residuals_are_honest_with_a_sequential_blas(sequential_blas, form, solver):
    random = np.random.default_rng(0)
    x = (random.random((40_000, 24)) < 0.003) * np.float32(0.2)
    x[:, :3] = np.where(random.random((len(x), 1)) < 0.5, 0.67, 0.87)
    data = form(x)
    pca = bigpca.PCA(1, svd_solver=solver, n_jobs=1).fit(data)
    assert pca.model_.precision == "float32"
    assert_matches_svd(pca, data.toarray() if sp.issparse(data) else data)


def test_a_wide_covariance_is_honest_where_one_value_outweighs_the_rest():
    x = np.random.default_rng(0).standard_normal((5000, 100), "f4") * 1e-4
    x[1:, 0] = worst_columns(len(x) - 1)[:, 2] * np.resize([1, -1], len(x) - 1)
    x[:: len(x) // 64, 0] = 0  # The rows whose mean is subtracted.
    pca = bigpca.PCA(1, svd_solver="covariance", center=False, n_jobs=1).fit(x)
    assert pca.model_.precision == "float32"
    truth = np.linalg.norm(x.astype(float), 2) ** 2 / (len(x) - 1)
    assert abs(pca.explained_variance_[0] / truth - 1) <= pca.residuals_[0]


def ones(kind, shape):
    if kind == "packed":
        return PackedBlock(np.full((shape[1], shape[0] // 4), 0b10101010, np.uint8), shape[0], Workspace())
    source = bigpca.open({"dense": np.asarray, "csr": sp.csr_array, "csc": sp.csc_array}[kind](np.ones(shape, "f4")))
    return source.read(source.whole, Workspace())


@pytest.mark.parametrize("side", [SAMPLES, FEATURES])
@pytest.mark.parametrize("kind", ["dense", "csr", "csc", "packed"])
def test_half_a_million_equal_terms_do_not_drift_in_any_block(kind, side):
    length, row = 500_000, np.array([0.1, -0.67, 0.87e-20, 0, 3e20])
    shape = (4, length) if side == SAMPLES else (length, 4)
    unscaled, out = Scaling(np.zeros(shape[1]), np.zeros(shape[1]), np.ones(shape[1])), np.zeros((4, len(row)))
    ones(kind, shape).standardised(unscaled, FLOAT32).multiply(side, np.tile(row, (length, 1)), out)
    np.testing.assert_allclose(out, np.tile(length * row, (4, 1)), rtol=LONGEST_SUM * HALF_UNIT / 4)


def test_residuals_are_honest_for_thousands_of_copies_of_a_few_genotypes(tmp_path):
    x = np.random.default_rng(3).integers(0, 3, (3, 64)).astype("f4")[np.arange(16_000) % 5 % 3]
    pca = bigpca.PCA(1, svd_solver="randomized").fit(write_bed(tmp_path / "g.bed", x))
    assert pca.model_.precision == "float32"
    assert_matches_svd(pca, x, scale="binomial", missing="mean")
