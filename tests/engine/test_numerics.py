"""Inputs on which PCA tools have given wrong numbers."""

from types import SimpleNamespace

import numpy as np
import pytest

import bigpca
from bigpca.solvers import krylov
from bigpca.solvers.base import Target
from tests.engine.stores import SOLVERS, npy
from tests.oracle import assert_matches_svd, standardise
from tests.samples import genotypes, matrix, with_singular_values, write_bed

every_solver = pytest.mark.parametrize("solver", SOLVERS)
both_sides = pytest.mark.parametrize("shape", [(600, 60), (60, 600)], ids=["tall", "wide"])


@every_solver
def test_a_few_weak_components_in_noise_meet_the_tolerance(solver):
    x = np.random.default_rng(0).standard_normal((600, 200)) * np.r_[4, 3, 2, np.ones(197)]
    assert_matches_svd(bigpca.PCA(5, svd_solver=solver).fit(x), x)


def test_a_flat_spectrum_gets_an_exact_solver_when_that_is_cheap():
    x = np.random.default_rng(0).standard_normal((100_000, 20))
    pca = bigpca.PCA(1).fit(x)
    assert (pca.solver_, pca.n_passes_) == ("covariance", 1)
    assert_matches_svd(pca, x)


@every_solver
@pytest.mark.parametrize(("dtype", "offset"), [("f4", 1e4), ("f8", 1e8), ("f8", 1e12), ("i8", 10**12)])
def test_an_offset_changes_nothing(solver, dtype, offset):
    x = (matrix(4000, 130) * 20 + offset).astype(dtype)
    assert_matches_svd(bigpca.PCA(4, svd_solver=solver).fit(x), x)


def test_two_rows_with_a_large_offset():
    pca = bigpca.PCA(1).fit(np.array([[10001, 10000], [10000, 10001]], np.float32))
    np.testing.assert_allclose(pca.components_, [[0.5**0.5, -(0.5**0.5)]])
    np.testing.assert_allclose(pca.explained_variance_, [1])


@every_solver
def test_sorted_data_whose_mean_drifts(solver, tmp_path):
    x = matrix(20_000, 50, dtype=np.float32)
    x[:, 0] += np.where(np.arange(len(x)) < 300, 1e5, 0)
    x[:, 1] += np.linspace(0, 1000, len(x))
    pca = bigpca.PCA(5, svd_solver=solver, memory="4MB").fit(npy(x, tmp_path))
    assert_matches_svd(pca, x)
    assert pca.explained_variance_ratio_.sum() <= 1


@pytest.mark.parametrize("solver", ["covariance", "randomized"])
@pytest.mark.parametrize("scale", [None, "std"])
def test_float32_residuals_are_honest_on_data_with_two_values(solver, scale):
    random = np.random.default_rng(0)
    x = (random.random((30_000, 1)) * np.linspace(0.2, 2, 40) + 0.3 * random.random((30_000, 40)) > 0.6).astype("i1")
    x = x[np.lexsort(x.T)]
    pca = bigpca.PCA(2, svd_solver=solver, scale=scale).fit(x)
    assert pca.model_.precision == "float32"
    assert_matches_svd(pca, x, scale=scale)


@pytest.mark.parametrize("solver", ["covariance", "randomized"])
@pytest.mark.parametrize(
    ("ratio", "dtype", "ends"), [(3, "f4", "float32"), (1e3, "f4", "float64"), (1e8, "f8", "tsqr")]
)
def test_a_fit_moves_to_a_more_exact_method_by_itself(solver, ratio, dtype, ends):
    x = with_singular_values(4000, 120, np.r_[np.geomspace(ratio, 1, 8), 0.5]).astype(dtype)
    pca = bigpca.PCA(8, svd_solver=solver).fit(x)
    assert (pca.solver_, pca.model_.precision) == (("tsqr", "float64") if ends == "tsqr" else (solver, ends))
    assert_matches_svd(pca, x)


@both_sides
def test_features_in_very_different_units(shape):
    x = matrix(*shape) * np.r_[1e7, np.ones(shape[1] - 1)]
    assert_matches_svd(bigpca.PCA(6).fit(x), x)


@pytest.mark.parametrize("solver", ["covariance", "randomized"])
@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_float32_values_whose_squares_are_out_of_range(solver, unit):
    x = (matrix(4000, 120) * unit).astype(np.float32)
    assert_matches_svd(bigpca.PCA(3, svd_solver=solver).fit(x), x)


@pytest.mark.parametrize(("copies", "width", "capacity"), [(40, 32, 400), (40, 8, 400), (16, 16, 400), (40, 16, 93)])
def test_more_equal_eigenvalues_than_the_block_is_wide(copies, width, capacity):
    values = np.r_[np.full(copies, 100.0), np.linspace(70, 60, 30), np.linspace(1, 0.1, 900)]
    operator = SimpleNamespace(size=len(values), epsilon=2.3e-16, apply=lambda vectors: values[:, None] * vectors)
    limits, random = krylov.Limits(width, capacity, 1e-4), np.random.default_rng(0)
    start = krylov.Lanczos.starting(len(values), limits, random, None)
    spectrum = krylov.solve(operator, Target(copies + 5), limits, start, random, lambda *_: None)
    np.testing.assert_allclose(spectrum.values, values[: copies + 5], rtol=1e-6)


def test_a_component_confined_to_a_few_rows_survives_the_sampled_start(tmp_path):
    x = matrix(40_000, 300, dtype=np.float32)
    x[:, 7] = 0
    x[20_011:20_013, 7] = 1150, -1150  # Just above the second component, and correlated with nothing.
    x[20_012, :7], x[20_012, 8:] = x[20_011, :7], x[20_011, 8:]
    pca = bigpca.PCA(2, svd_solver="randomized", memory="4MB").fit(npy(x, tmp_path))
    assert pca.components_[1, 7] > 0.999
    assert_matches_svd(pca, x)


@every_solver
@both_sides
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_null_directions_have_no_variance_and_are_not_whitened(solver, shape, dtype):
    x = (with_singular_values(*shape, [30, 20, 10]) + 5).astype(dtype)
    pca = bigpca.PCA(6, svd_solver=solver, whiten=True).fit(x)
    assert np.all(pca.explained_variance_[3:] == 0)
    assert np.all(pca.residuals_[3:] == 0)
    assert_matches_svd(pca, x)
    np.testing.assert_allclose(pca.transform(x).std(axis=0, ddof=1), [1, 1, 1, 0, 0, 0], atol=1e-5)


def test_null_directions_are_found_where_qr_does_not_fit():
    x = with_singular_values(900, 800, [30, 20, 10])
    pca = bigpca.PCA(6, memory="4MB").fit(x)
    assert (pca.solver_, np.count_nonzero(pca.explained_variance_)) == ("randomized", 3)


@every_solver
def test_constant_features_get_no_weight(solver):
    x = matrix(5000, 110, dtype=np.float32)
    x[:, 2], x[:, 9] = 0.1, 1e20
    pca = bigpca.PCA(3, svd_solver=solver, scale="std").fit(x)
    assert not pca.components_[:, [2, 9]].any()
    assert np.all(pca.scale_[[2, 9]] == 1)
    assert_matches_svd(pca, x, scale="std")


@every_solver
def test_a_matrix_with_no_variance_at_all(solver):
    pca = bigpca.PCA(2, svd_solver=solver).fit(np.full((50, 30), 0.3))
    assert not pca.explained_variance_.any()
    assert not pca.explained_variance_ratio_.any()
    np.testing.assert_allclose(pca.components_ @ pca.components_.T, np.eye(2), atol=1e-12)


@pytest.mark.parametrize("missing", ["mean", "median"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_imputation_uses_the_statistics_of_all_the_rows(missing, dtype, tmp_path):
    x = (matrix(6000, 12) + np.linspace(-50, 80, 6000)[:, None] ** 3 / 1e4).astype(dtype)
    x[:1000][np.random.default_rng(0).random((1000, 12)) < 0.5] = np.nan
    pca = bigpca.PCA(3, missing=missing, memory="400kB").fit(npy(x, tmp_path))
    expected = {"mean": np.nanmean, "median": np.nanmedian}[missing](x.astype(float), axis=0)
    np.testing.assert_allclose(pca.model_.fill, expected, rtol=1e-12)
    assert_matches_svd(pca, x, missing=missing)


@every_solver
def test_the_largest_loading_is_positive_and_ties_go_to_the_first(solver):
    x = matrix(200, 20)
    x[:, 4] *= 30
    x[:, 15] = -x[:, 4]
    components = bigpca.PCA(4, svd_solver=solver).fit(x).components_
    assert components[0, 4] > 0.7 > -0.7 > components[0, 15]
    assert np.all(components[1:].max(axis=1) > -components[1:].min(axis=1))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("kind", ["complementary", "mirrored"])
def test_loadings_that_tie_exactly_give_the_same_signs_with_every_solver(kind, dtype):
    x = np.random.default_rng(1).standard_normal((600, 200)) * np.linspace(1, 1.5, 200)
    x = (np.hstack([x, 1 - x]) if kind == "complementary" else np.vstack([x, x[:, ::-1]])).astype(dtype)
    first, *others = (bigpca.PCA(16, svd_solver=solver).fit(x).components_ for solver in SOLVERS)
    for components in others:
        assert np.all(np.sum(first * components, axis=1) > 0.99)


@every_solver
@both_sides
def test_fit_transform_equals_fit_then_transform(solver, shape):
    x, pca = matrix(*shape), bigpca.PCA(4, svd_solver=solver, tol=0.1)
    np.testing.assert_array_equal(pca.fit_transform(x), pca.fit(x).transform(x))
    np.testing.assert_allclose(pca.transform(x), standardise(x) @ pca.components_.T, atol=1e-10)


def test_an_unreachable_tolerance_raises_with_the_partial_model():
    x = matrix(300, 40)
    with pytest.raises(bigpca.ConvergenceError, match="Raise tol") as caught:
        bigpca.PCA(3, tol=1e-18).fit(x)
    assert_matches_svd(caught.value.model.set_params(tol=1e-12), x)


@every_solver
def test_tolerance_zero_is_the_best_attainable(solver):
    x = matrix(3000, 200, dtype=np.float32)
    pca = bigpca.PCA(3, tol=0, svd_solver=solver).fit(x)
    assert pca.residuals_.max() < 1e-12
    assert_matches_svd(pca, x)


@pytest.mark.parametrize(("n", "m"), [(5, 3), (33, 31), (64, 64), (8301, 37), (21, 4099)])
@pytest.mark.parametrize("tol", [1e-4, 1e-9], ids=["float32", "float64"])
def test_the_packed_kernel_is_right_for_any_counts(n, m, tol, tmp_path):
    x = genotypes(n, m, seed=n)
    bed = write_bed(tmp_path / "g.bed", x)
    if n % 4:  # Padding bits are not always zero.
        raw = np.fromfile(bed, np.uint8)
        raw[3:].reshape(m, -1)[:, -1] |= 0b01000000
        raw.tofile(bed)
    pca = bigpca.PCA(2, svd_solver="randomized", tol=tol).fit(bed)
    assert pca.model_.precision == ("float32" if tol == 1e-4 else "float64")
    assert_matches_svd(pca, x, scale="binomial", missing="mean")


@pytest.mark.parametrize("missing", ["mean", "median"])
def test_genotypes_take_other_preprocessing(missing, tmp_path):
    x = genotypes(90, 300, missing=0.2)
    pca = bigpca.PCA(3, svd_solver="randomized", scale="std", missing=missing).fit(write_bed(tmp_path / "g.bed", x))
    assert_matches_svd(pca, x, scale="std", missing=missing)


@pytest.mark.parametrize("memory", ["14MB", "17MB", "22MB"])
def test_equal_groups_give_all_their_components_under_a_tight_budget(memory):
    groups = np.arange(1640) % 41
    pca = bigpca.PCA(40, memory=memory, svd_solver="randomized").fit((groups[:, None] == groups).astype("f4"))
    np.testing.assert_allclose(pca.explained_variance_, 1600 / 1639, rtol=1e-5)


def test_a_feature_that_varies_by_its_rounding_hides_no_component():
    x = matrix(1000, 10, decay=0.9)
    x[:, 0], x[7, 0] = 1, np.nextafter(1, 0)
    assert_matches_svd(bigpca.PCA(scale="std").fit(x), x, scale="std")
    y = matrix(5000, 40, dtype=np.float32)
    y[:, 0] = 1.7e9 + 128 * (np.arange(5000) % 2)
    assert bigpca.PCA(2).fit(y).explained_variance_[0] == pytest.approx(4096, rel=0.01)


def test_loadings_of_wide_data_with_few_distinct_values_have_honest_residuals():
    n, d = 2000, 4000
    x = np.outer(np.random.default_rng(0).integers(0, 2, n), np.full(d, 0.7))
    x = x + np.outer(np.arange(n) % 2, np.arange(d) % 2) * 0.1 + np.outer(np.arange(n) % 3, np.arange(d) % 5) / 200
    x = x.astype("f4")
    pca = bigpca.PCA(2).fit(x)
    z, v, values = standardise(x), pca.components_.astype(float), pca.explained_variance_
    assert pca.model_.precision == "float32"
    assert np.all(np.linalg.norm(v @ z.T @ z / (n - 1) - values[:, None] * v, axis=1) / values <= pca.residuals_)


def test_faint_noise_beside_strong_components_is_measured():
    random = np.random.default_rng(0)
    x = random.standard_normal((60_000, 3)) @ random.standard_normal((3, 30)) * 1e4
    pca = bigpca.PCA(3).fit((x + random.standard_normal(x.shape)).astype("f4"))
    assert pca.noise_variance_ == pytest.approx(1, rel=0.01)


def test_a_sample_saves_the_float32_pass_over_steep_data(tmp_path):
    x = matrix(100_000, 30, dtype=np.float32, decay=0.3)
    pca = bigpca.PCA(6, memory="1MB").fit(npy(x, tmp_path))
    assert (pca.model_.precision, pca.n_passes_) == ("float64", 1)
    assert_matches_svd(pca, x)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_integers_too_large_for_float64_keep_their_differences(solver, dtype):
    small = np.random.default_rng(0).integers(0, [900, 300, 50, 9], (500, 4))
    found = bigpca.PCA(3, svd_solver=solver).fit(small.astype(dtype) + np.array(2**60 + 77, dtype))
    np.testing.assert_allclose(found.explained_variance_, np.linalg.eigvalsh(np.cov(small.T))[:0:-1], rtol=1e-6)


def test_a_wide_fit_that_has_to_start_again_makes_its_loadings_once():
    x = with_singular_values(100, 6000, np.r_[50, np.ones(40)]).astype("f4")
    pca = bigpca.PCA(3, svd_solver="covariance").fit(x)
    assert (pca.model_.precision, pca.n_passes_) == ("float64", 3)
    assert_matches_svd(pca, x)


def test_small_integers_can_be_centred_on_a_huge_mean():
    pca, ones = bigpca.PCA(2).fit(matrix(50, 6) * 1e15 + 1e17), np.ones((3, 6), "u1")
    np.testing.assert_allclose(pca.transform(ones), (ones - pca.mean_) @ pca.components_.T)


def test_genotypes_of_less_than_a_byte():
    x = np.array([[1], [0]], "i1")
    assert_matches_svd(bigpca.PCA(1).fit(bigpca.open(x, genotypes=True)), x, scale="binomial")
