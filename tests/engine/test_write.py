"""Outputs hold the right numbers, and appear whole or not at all."""

import dask.array as da
import h5py
import numpy as np
import pytest
import zarr

import bigpca
from bigpca.io.atomic import staged
from tests.engine.stores import STORES, hdf5, npy
from tests.samples import matrix

READERS = {
    "npy": np.load,
    "zarr": lambda path: zarr.open_array(path)[:],
    "h5": lambda path: h5py.File(path)["X"][:],
    "tsv": lambda path: np.loadtxt(path, skiprows=1),
}


@pytest.mark.parametrize("ending", READERS)
@pytest.mark.parametrize("store", ["numpy", "npy-transposed", "zarr-sharded", "dask"])
def test_scores_and_reconstructions_stream_to_each_format(ending, store, tmp_path):
    x = matrix(1500, 80)
    pca = bigpca.PCA(4, whiten=True, scale="std", memory="3MB").fit(x)
    scores = (x - pca.mean_) / pca.scale_ @ pca.components_.T / np.sqrt(pca.explained_variance_)
    pca.transform(STORES[store](x, tmp_path), out=tmp_path / f"scores.{ending}")
    np.testing.assert_allclose(READERS[ending](tmp_path / f"scores.{ending}"), scores, atol=1e-11)
    pca.inverse_transform(tmp_path / f"scores.{ending}", out=tmp_path / f"back.{ending}")
    back = scores * np.sqrt(pca.explained_variance_) @ pca.components_ * pca.scale_ + pca.mean_
    np.testing.assert_allclose(READERS[ending](tmp_path / f"back.{ending}"), back, atol=1e-10)
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("store", STORES)
def test_every_source_is_a_dask_array_and_only_memory_gives_numpy(store, tmp_path):
    x = matrix(300, 130, dtype=np.float32)
    data, pca = STORES[store](x, tmp_path), bigpca.PCA(3).fit(x)
    np.testing.assert_array_equal(bigpca.open(data).to_dask(chunk_bytes=20_000).compute(), x)
    scores = pca.transform(data)
    assert isinstance(scores, np.ndarray if isinstance(data, np.ndarray) else da.Array)
    assert scores.dtype == np.asarray(scores).dtype == np.float32
    np.testing.assert_allclose(pca.inverse_transform(scores), pca.inverse_transform(pca.transform(x)), atol=1e-5)


@pytest.mark.parametrize("ending", READERS)
def test_a_failed_write_leaves_the_earlier_output(ending, tmp_path):
    x, out = matrix(5000, 20), tmp_path / f"scores.{ending}"
    pca = bigpca.PCA(3, memory="1MB").fit(x)
    pca.transform(x, out=out)
    earlier, x[-1, 0] = READERS[ending](out), np.nan
    with pytest.raises(bigpca.InputError):
        pca.transform(x + 1, out=out)
    np.testing.assert_array_equal(READERS[ending](out), earlier)
    assert list(tmp_path.iterdir()) == [out]


def test_an_output_never_replaces_an_input_or_other_data(tmp_path):
    x = matrix(50, 8)
    pca, path, store = bigpca.PCA(2).fit(x), npy(x, tmp_path), STORES["zarr-v2"](x, tmp_path)
    (tmp_path / "link.npy").symlink_to(path)
    for data, out in ((path, path), (path, tmp_path / "link.npy"), (store, store), (store, store / "a.npy")):
        with pytest.raises(bigpca.InputError, match="overwrite the input"):
            pca.transform(data, out=out)
    with pytest.raises(bigpca.InputError, match="overwrite the input"):
        pca.transform(np.load(path, mmap_mode="r"), out=path)
    zarr.open_group(tmp_path / "group.zarr", mode="w")
    for out in (hdf5(x, tmp_path), tmp_path / "group.zarr"):
        with pytest.raises(bigpca.InputError, match="other data"):
            pca.transform(x, out=out)
    np.testing.assert_array_equal(np.load(path), x)


def test_a_second_writer_to_one_path_is_refused(tmp_path):
    with staged(tmp_path / "a.npy") as first:
        with pytest.raises(bigpca.InputError, match="Another bigpca run"):
            bigpca.PCA(2).fit_transform(matrix(9, 4), out=tmp_path / "a.npy")
        first.write_text("first")
    assert (tmp_path / "a.npy").read_text() == "first"


def test_inputs_behind_lazy_arrays_and_slices_are_not_overwritten(tmp_path):
    x = matrix(50, 8)
    pca, path, store = bigpca.PCA(8).fit(x), npy(x, tmp_path), STORES["zarr-v2"](x, tmp_path)
    turned = bigpca.open(path, transpose=True)
    for data, out in (
        (da.from_zarr(store) + 1, store),
        (bigpca.open(store).to_dask(), store),
        (pca.transform(path), path),
        (bigpca.PCA(8).fit(turned).transform(turned), path),
        (np.load(path, mmap_mode="r")[:9], path),
    ):
        with pytest.raises(bigpca.InputError, match="overwrite the input"):
            pca.transform(data, out=out)


def test_saving_replaces_nothing_but_a_model(tmp_path):
    x = matrix(50, 8)
    pca = bigpca.PCA(2).fit(x)
    np.savez(tmp_path / "data.npz", x=x)
    for path in (hdf5(x, tmp_path), STORES["zarr-v2"](x, tmp_path), tmp_path / "data.npz"):
        with pytest.raises(bigpca.InputError, match="not a bigpca model"):
            pca.save(path)
    pca.save(tmp_path / "model.npz")
    pca.leading(1).save(tmp_path / "model.npz")
    assert bigpca.load(tmp_path / "model.npz").n_components_ == 1


def test_the_labels_of_an_output_that_is_a_link_follow_it(tmp_path):
    import pandas as pd

    x = np.random.default_rng(0).normal(size=(9, 3))
    (link := tmp_path / "link.npy").symlink_to("real.npy")
    pca = bigpca.PCA(2).fit(x)
    pca.transform(pd.DataFrame(x, [f"s{i}" for i in range(9)]), out=link)
    pca.transform(x[::-1], out=link)
    assert (tmp_path / "real.npy.samples.tsv").read_text().split() == ["row", *map(str, range(9))]
