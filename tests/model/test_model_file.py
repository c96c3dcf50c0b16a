"""A saved model opens whole, and other files are refused."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import bigpca
from tests.damage.harm import with_header
from tests.oracle import assert_matches_svd
from tests.samples import genotypes, matrix, write_bed


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    bed = write_bed(folder / "g.bed", genotypes(30, 50))
    pca = bigpca.PCA(2, whiten=True, tol=1e-3).fit(bed)
    pca.save(folder / "model.npz")
    return pca, bed, folder / "model.npz"


def test_a_loaded_model_is_the_saved_one(saved):
    pca, bed, path = saved
    loaded = bigpca.load(path)
    assert loaded.get_params() == pca.get_params()
    for name in dir(pca):
        if name.endswith("_") and not name.startswith("_") and name != "model_":
            np.testing.assert_array_equal(getattr(loaded, name), getattr(pca, name))
    np.testing.assert_array_equal(loaded.transform(bed), pca.transform(bed))
    assert all(array.dtype != object for array in np.load(path, allow_pickle=False).values())
    assert str(bed.parent).encode() not in path.read_bytes()


def test_a_newer_format_is_refused_by_name(saved, tmp_path):
    newer = with_header(saved[2].read_bytes(), lambda header: {"format": header["format"], "version": 99})
    (tmp_path / "m.npz").write_bytes(newer)
    with pytest.raises(bigpca.InputError, match=r"m\.npz is in model format 99.*Upgrade"):
        bigpca.load(tmp_path / "m.npz")


def test_other_files_are_refused(saved, tmp_path):
    np.savez(tmp_path / "other.npz", x=matrix(3, 3))
    for path in (tmp_path / "other.npz", saved[1]):
        with pytest.raises(bigpca.InputError, match="not a bigpca model, or is damaged"):
            bigpca.load(path)


@pytest.mark.parametrize("name", ["genotypes", "streaming"])
def test_models_of_format_1_open_whole(name, tmp_path):
    """These files stay as they are: every later version has to read them."""
    pca = bigpca.load(Path(__file__).parents[1] / "fixtures" / f"model-1-{name}.npz")
    x = np.arange(40 * 12).reshape(40, 12) ** 2 // 7 % 3 * 1.0
    if name == "genotypes":
        x[3, 4] = np.nan
        assert_matches_svd(pca, x, scale="binomial", missing="mean")
        assert list(pca.feature_names_in_) == [f"v{j}" for j in range(12)]
        swapped = write_bed(tmp_path / "g.bed", 2 - x, allele_1=["G"] * 12, allele_2=["A"] * 12)
        np.testing.assert_allclose(pca.transform(swapped), pca.transform(x), atol=1e-5)
    else:
        assert (pca.whiten, pca.scale, pca.n_samples_) == (True, "std", 25)
        assert_matches_svd(pca.partial_fit(x[25:]), x, scale="std")


def test_a_released_model_of_a_grid_knows_its_dimensions():
    pca = bigpca.load(Path(__file__).parents[1] / "fixtures/model-1-grid.npz")
    x = np.random.default_rng(0).normal(size=(12, 3, 3, 3))
    data = xr.DataArray(x, {"lat": [0.0, 10, 20]}, ("time", "lat", "a", "b"))
    expected = (x.reshape(12, -1) - pca.mean_) @ pca.components_.T
    for given in (x, data, data[:, ::-1], data.transpose("lat", "b", "a", "time")):
        np.testing.assert_allclose(pca.transform(given), expected, atol=1e-12)
