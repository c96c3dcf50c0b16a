"""A saved model opens whole, and a damaged one is refused."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bigpca
from tests.oracle import assert_matches_svd
from tests.samples import genotypes, matrix, write_bed


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    bed = write_bed(folder / "g.bed", genotypes(30, 50))
    pca = bigpca.PCA(2, whiten=True, tol=1e-3).fit(bed)
    pca.save(folder / "model.npz")
    return pca, bed, folder / "model.npz"


def rewritten(path, target, **members):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, members.get(name.removesuffix(".npy")) or old.read(name))
    return target


def as_npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def header_of(path):
    return json.loads(np.load(path)["header"].tobytes())


def with_header(path, target, header):
    return rewritten(path, target, header=as_npy(np.frombuffer(json.dumps(header).encode(), np.uint8)))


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


def test_the_mean_survives_saving(tmp_path):
    x = np.array([[1, 1], [1, 2], [4, 4], [5, 4]])
    bigpca.PCA(1).fit(x).save(tmp_path / "m.npz")
    assert abs(bigpca.load(tmp_path / "m.npz").transform(x)[0, 0]) == pytest.approx(2.4412, abs=1e-4)


def test_a_newer_format_is_refused_by_name(saved, tmp_path):
    newer = with_header(saved[2], tmp_path / "m.npz", header_of(saved[2]) | {"version": 99})
    with pytest.raises(bigpca.InputError, match=r"model format 99.*Upgrade"):
        bigpca.load(newer)


def test_other_files_and_absurd_sizes_are_refused(saved, tmp_path):
    np.savez(tmp_path / "other.npz", x=matrix(3, 3))
    absurd = as_npy(np.zeros((2, 50))).replace(b"(2, 50), }" + b" " * 12, b"(2, 50000000000000), }")
    for path in (tmp_path / "other.npz", saved[1], rewritten(saved[2], tmp_path / "m.npz", components=absurd)):
        with pytest.raises(bigpca.InputError, match="not a bigpca model, or is damaged"):
            bigpca.load(path)


@given(st.data())
def test_a_damaged_file_is_refused_or_unharmed(saved, data):
    pca, _, path = saved
    raw = bytearray(path.read_bytes())
    for _ in range(data.draw(st.integers(1, 3))):
        raw[data.draw(st.integers(0, len(raw) - 1))] = data.draw(st.integers(0, 255))
    (damaged := path.with_name("damaged.npz")).write_bytes(raw[: data.draw(st.none() | st.integers(0, len(raw)))])
    try:
        loaded = bigpca.load(damaged)
    except bigpca.InputError as error:
        assert "damaged" in str(error)
    else:
        np.testing.assert_array_equal(loaded.components_, pca.components_)
        np.testing.assert_array_equal(loaded.feature_names_in_, pca.feature_names_in_)


@given(st.data())
def test_any_header_is_refused_or_usable(saved, data):
    _, bed, path = saved
    header = header_of(path)
    anything = st.recursive(st.none() | st.integers() | st.floats() | st.text(max_size=3), st.lists, max_leaves=3)
    header[data.draw(st.sampled_from(sorted(header)))] = data.draw(anything)
    try:
        assert bigpca.load(with_header(path, path.with_name("odd.npz"), header)).transform(bed).shape == (30, 2)
    except bigpca.InputError as error:
        assert str(error)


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
