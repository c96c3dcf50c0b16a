"""Packed NetCDF variables, which are fitted in float32 from their integers, against netCDF4's own values."""

import netCDF4
import numpy as np
import pytest

import bigpca
from tests.oracle import assert_matches_svd

PACKINGS = {
    "linear": {"scale_factor": 0.004, "add_offset": 275.0},
    "negative": {"scale_factor": -30.0, "add_offset": 1e6},
    "rounded by the library": {"scale_factor": np.float32(0.004), "add_offset": np.float32(275)},
}


@pytest.fixture(autouse=True)
def float32_for_small_inputs(monkeypatch):
    monkeypatch.setattr("bigpca.engine.planner.fit.BRIEF_FLOPS", 0)


def write(path, packing, shape, land=False, gaps=False):
    """Write a field with a dominant cycle and a constant point. Return netCDF4's values as a matrix."""
    random = np.random.default_rng(0)
    days, points = shape[0], shape[1] * shape[2]
    patterns = random.normal(size=(4, points)) * [[2000], [400], [200], [100]]
    entries = 9000 + np.sin(np.arange(days)[:, None] * [0.1, 0.7, 1.3, 2.9]) @ patterns
    entries += random.normal(0, 20, entries.shape)
    entries[:, 1] = 1234
    entries[:, 2 : 2 + 5 * land] = -999
    entries[(random.random(entries.shape) < 0.02) & gaps] = -999
    with netCDF4.Dataset(path, "w") as file:
        names = [file.createDimension(name, size) for name, size in zip(("time", "y", "x"), shape, strict=True)]
        variable = file.createVariable("t", "i2", names, zlib=True, chunksizes=(1, *shape[1:]), fill_value=-999)
        variable[:] = entries.reshape(shape).astype("i2")
        variable.setncatts(packing)
    with netCDF4.Dataset(path) as file:
        return file["t"][:].astype(float).filled(np.nan).reshape(days, points)


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("solver", ["covariance", "randomized"])
@pytest.mark.parametrize("shape", [(300, 6, 10), (60, 10, 30)])
@pytest.mark.parametrize("case", ["plain", "land", "scaled with gaps"])
def test_a_float32_fit_of_the_integers_is_that_of_the_values(case, shape, solver, packing, tmp_path):
    gaps = case == "scaled with gaps"
    x = write(tmp_path / "t.nc", PACKINGS[packing], shape, case == "land", gaps)
    options = {"scale": "std", "missing": "mean"} if gaps else {}
    pca = bigpca.PCA(2, svd_solver=solver, **options)
    pca.fit_transform(tmp_path / "t.nc", out=tmp_path / "scores.npy")
    assert pca.model_.precision == "float32"
    x = np.where(np.isnan(x).all(axis=0), 0, x)
    mean = np.nanmean(x, axis=0)
    z = np.where(np.isnan(x), 0, x - mean)
    z[:, 1] = 0
    std = z.std(axis=0, ddof=1)
    assert np.all(np.abs(pca.mean_ - mean) <= 1e-5 * std + 1e-13 * np.abs(mean))
    z /= np.where(std > 0, std, 1) if gaps else 1
    values = np.linalg.svd(z, compute_uv=False)[:2] ** 2
    vectors = pca.components_.astype(float)
    residuals = np.linalg.norm(vectors @ z.T @ z - values[:, None] * vectors, axis=1) / values
    assert np.all(residuals <= pca.model_.residuals)
    np.testing.assert_allclose(pca.explained_variance_, values / (len(z) - 1), rtol=1e-4)
    expected = z @ vectors.T
    np.testing.assert_allclose(np.load(tmp_path / "scores.npy"), expected, atol=1e-5 * np.abs(expected).max())


def test_files_with_scales_of_their_own_are_joined_and_selected(tmp_path):
    paths = [tmp_path / f"{number}.nc" for number in range(2)]
    parts = [
        write(path, PACKINGS["linear"] | {"scale_factor": 0.004 + 0.001 * i}, (50, 6, 10))
        for i, path in enumerate(paths)
    ]
    source = bigpca.open(paths).select(samples=slice(3, None, 2), features=slice(2, None))
    x = np.concatenate(parts)[3::2, 2:]
    np.testing.assert_array_equal(source.to_dask().compute(), x)
    assert_matches_svd(bigpca.PCA(2).fit(source), x)
