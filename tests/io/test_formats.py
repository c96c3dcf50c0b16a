"""A format is one module and one line of the registry."""

import sys

import h5py
import numpy as np
import pytest

import bigpca
from bigpca import registry
from bigpca.io.arrays import groups
from bigpca.io.arrays.base import ArraySource, PlainArray

X = np.random.default_rng(0).normal(size=(40, 5)).astype("<f4")


def open_file(location, limits):
    """Open a file that has b"FBIN", the numbers of rows and columns as uint32, and then float32 values."""
    rows, columns = np.frombuffer(location.read(4, 8), "<u4").tolist()
    return ArraySource(PlainArray(location, 12, (rows, columns), np.dtype("<f4")), location)


def recognises(group, key):
    return "fbin" in group


def from_group(group, limits, key, location):
    return groups.matrix(group["fbin"], location)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    """This module stands for the format's module."""
    monkeypatch.setitem(sys.modules, "bigpca.io.arrays.fbin", sys.modules[__name__])
    entry = registry.Format("io.arrays.fbin", (".fbin",), (b"FBIN",), inside=("hdf5",))
    monkeypatch.setitem(registry.FORMATS, "fbin", entry)


def write(path, x):
    path.write_bytes(b"FBIN" + np.array(x.shape, "<u4").tobytes() + x.tobytes())
    return path


def test_a_new_format_is_found_by_ending_or_signature_joined_and_fitted(tmp_path):
    write(tmp_path / "part1.fbin", X[:25])
    write(tmp_path / "part2", X[25:])
    expected = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)[:2]
    np.testing.assert_allclose(bigpca.PCA(2).fit(tmp_path / "part*").singular_values_, expected, rtol=1e-5)


def test_a_new_format_is_recognised_inside_hdf5(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["fbin"], file["other"] = X, X.T
    np.testing.assert_array_equal(bigpca.open(tmp_path / "x.h5").to_dask().compute(), X)


def test_messages_know_a_new_format(tmp_path):
    with pytest.raises(bigpca.InputError, match="option key does not apply"):
        bigpca.open(write(tmp_path / "x.fbin", X), key="a")
    (tmp_path / "x.doc").write_bytes(b"words")
    with pytest.raises(bigpca.InputError, match=r"Save it as one of: .*\.fbin"):
        bigpca.open(tmp_path / "x.doc")


def test_every_registered_function_exists():
    for entry in registry.FORMATS.values():
        names = list(entry.classes.values())
        if entry.endings:
            names.append("open_file")
        if entry.inside:
            names += ["recognises", "from_group"]
        assert all(callable(entry.function(name)) for name in names), entry.module
