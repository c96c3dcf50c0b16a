"""Every solver, source and scheduler gives the float64 SVD."""

import numpy as np
import pytest

import bigpca
from tests.engine.stores import SOLVERS, STORES, npy
from tests.oracle import assert_equal_up_to_sign, assert_matches_svd, standardise
from tests.samples import genotypes, matrix, write_bed


@pytest.fixture(params=["threads", "cluster"])
def where(request):
    return {"n_jobs": 2} if request.param == "threads" else {"client": request.getfixturevalue("client")}


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("shape", [(300, 80), (80, 300)], ids=["tall", "wide"])
def test_every_solver_source_and_scheduler_agrees_with_the_svd(store, shape, where, tmp_path):
    x = matrix(*shape)
    data, fits = STORES[store](x, tmp_path), []
    for solver in SOLVERS:
        pca = bigpca.PCA(5, svd_solver=solver, **where).fit(data)
        fits.append(pca)
        assert pca.solver_ == solver
        assert_matches_svd(pca, x)
        np.testing.assert_allclose(pca.components_, fits[0].components_, atol=2e-4)
    pca.transform(data, out=tmp_path / "scores.npy")
    np.testing.assert_allclose(np.load(tmp_path / "scores.npy"), standardise(x) @ pca.components_.T, atol=1e-10)


@pytest.mark.parametrize("solver", SOLVERS)
def test_genotypes_agree_with_the_svd(solver, where, tmp_path):
    x = genotypes(131, 701)
    x[:, 5], x[:, 6], x[:, 7] = 0, 1, np.nan
    bed = write_bed(tmp_path / "g.bed", x)
    pca = bigpca.PCA(3, svd_solver=solver, **where).fit(bed)
    assert_matches_svd(pca, x, scale="binomial", missing="mean")
    assert not pca.components_[:, 5:8].any()
    expected = standardise(x, scale="binomial", missing="mean") @ pca.components_.T
    np.testing.assert_allclose(pca.transform(bed).compute(), expected, atol=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(400, 30), (30, 400)], ids=["tall", "wide"])
@pytest.mark.parametrize(
    "preprocessing",
    [
        {"center": False},
        {"scale": "std"},
        {"scale": "std", "center": False},
        {"missing": "mean", "scale": "std"},
        {"missing": "median"},
        {"missing": "median", "scale": "std", "center": False},
    ],
    ids=str,
)
def test_centring_scaling_and_imputing_agree_with_doing_them_first(solver, shape, preprocessing, tmp_path):
    x = matrix(*shape)
    x[:, 3] = 0.1
    if "missing" in preprocessing:
        x[np.random.default_rng(1).random(shape) < 0.05] = np.nan
        x[:, 4] = np.nan
    pca = bigpca.PCA(4, svd_solver=solver, memory="1MB", **preprocessing).fit(npy(x, tmp_path))
    assert_matches_svd(pca, x, **preprocessing)
    np.testing.assert_allclose(pca.transform(x), standardise(x, **preprocessing) @ pca.components_.T, atol=1e-9)


@pytest.mark.parametrize("dtype", ["bool", "i1", "u1", ">i2", "u4", "i8", "f2", ">f4", "longdouble"])
@pytest.mark.parametrize("solver", ["covariance", "randomized"])
def test_any_real_dtype(dtype, solver, tmp_path):
    x = matrix(1500, 200, offset=0) * 3
    x = (x > 0 if dtype == "bool" else x + 50).astype(dtype)
    assert_matches_svd(bigpca.PCA(3, svd_solver=solver).fit(npy(x, tmp_path)), x)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(500, 120), (120, 500)], ids=["tall", "wide"])
def test_a_variance_fraction_gives_the_fewest_components_that_reach_it(solver, shape):
    x = matrix(*shape, decay=0.93)
    squares = np.linalg.svd(standardise(x), compute_uv=False) ** 2
    pca = bigpca.PCA(0.97, svd_solver=solver).fit(x)
    assert pca.n_components_ == np.argmax(np.cumsum(squares) / squares.sum() > 0.97) + 1 > 16
    assert_matches_svd(pca, x)


def test_storage_chunked_both_ways_is_multiplied_tile_by_tile_when_no_panel_fits(tmp_path):
    import zarr

    x = matrix(4500, 4400, dtype=np.float32)[:, :4300]
    zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(2048, 256), compressors=zarr.codecs.BloscCodec(clevel=0))
    source = bigpca.open(tmp_path / "x.zarr")
    object.__setattr__(source.storage, "axes", ())  # As when no whole row or column of chunks can be held.
    assert not bigpca.plan(source, 3).layout.in_panels(x.shape)
    pca, reference = bigpca.PCA(3).fit(source), bigpca.PCA(3).fit(x)
    np.testing.assert_allclose(pca.explained_variance_, reference.explained_variance_, rtol=1e-5)
    assert_equal_up_to_sign(pca.transform(source).compute(), reference.transform(x), atol=0.02)


def test_threads_do_not_change_the_result_beyond_the_residuals():
    x = matrix(3000, 300, dtype=np.float32)
    one, two, again = (bigpca.PCA(4, svd_solver="randomized", n_jobs=jobs).fit(x) for jobs in (1, 2, 2))
    np.testing.assert_array_equal(two.components_, again.components_)
    np.testing.assert_allclose(one.components_, two.components_, atol=1e-5)
