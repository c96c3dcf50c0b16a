"""Bad input gets an error that names the cause."""

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bigpca
from bigpca.resources import parse_size
from tests.engine.stores import SOLVERS, STORES, hdf5, npy
from tests.samples import genotypes, matrix, write_bed


def refused(pattern, data, *args, **parameters):
    with pytest.raises(bigpca.InputError, match=pattern):
        bigpca.PCA(*(args or [2]), **parameters).fit(data)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("store", ["numpy", "npy-transposed", "hdf5-gzip", "dask"])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_bad_value_is_named_by_row_and_column(solver, store, value, word, tmp_path):
    x = matrix(900, 80)
    pca = bigpca.PCA(2, svd_solver=solver).fit(x)
    x[833, 67] = value
    data = STORES[store](x, tmp_path)
    refused(f"{word}.* row 833, column 67", data, svd_solver=solver)
    with pytest.raises(bigpca.InputError, match=f"{word}.* row 833, column 67"):
        np.asarray(pca.transform(data))


def test_infinity_is_not_imputed():
    refused("infinity at row 1, column 0", np.array([[1, np.nan], [np.inf, 2], [3, 4]]), missing="mean")


def test_a_missing_call_is_named_when_imputing_is_off(tmp_path):
    x = genotypes(40, 90, missing=0)
    x[21, 77] = np.nan
    refused("sample 's21' and feature 'v77'", write_bed(tmp_path / "g.bed", x), missing="error")


def test_missing_truncated_and_unrelated_files(tmp_path):
    refused("does not exist", tmp_path / "none.npy")
    for path, cause in ((npy(matrix(99, 9), tmp_path), "truncated"), (hdf5(matrix(99, 9), tmp_path), "truncated")):
        path.write_bytes(path.read_bytes()[:-100])
        refused(cause, path)
    for name, cause in (("a.npy", "not a .npy"), ("a.h5", "HDF5"), ("a.zarr", "Zarr"), ("a.pdf", "not in a format")):
        (tmp_path / name).write_text("Dear reader")
        refused(cause, tmp_path / name)


def test_a_header_that_claims_an_absurd_size(tmp_path):
    with open(tmp_path / "x.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**15, 10**9)})
    refused("truncated", tmp_path / "x.npy")


def test_a_bed_that_disagrees_with_its_bim_and_fam(tmp_path):
    bed = write_bed(tmp_path / "g.bed", genotypes(40, 90))
    bim = bed.with_suffix(".bim")
    bim.write_text("".join(bim.read_text().splitlines(True)[:-1]))
    refused("40 samples in g.fam and 89 variants in g.bim", bed)


def test_a_file_with_several_matrices_lists_them(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["a"], file["b/c"], file["names"] = matrix(9, 4), matrix(8, 3), np.arange(9)
    refused(r"key=.*a \(9, 4\).*b/c \(8, 3\)", tmp_path / "x.h5")
    assert bigpca.open(tmp_path / "x.h5", key="b/c").shape == (8, 3)
    with pytest.raises(bigpca.InputError, match="no matrix 'd'"):
        bigpca.open(tmp_path / "x.h5", key="d")


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"n_components": 11}, "at most 10"),
        ({"n_components": 0}, "from 1"),
        ({"n_components": 1.0}, "between 0 and 1"),
        ({"n_components": "mle"}, "not supported"),
        ({"memory": "1kB"}, "the minimum is"),
        ({"memory": "lots"}, "memory size"),
        ({"memory": "2000"}, "Add the unit"),
        ({"memory": 10**400}, "positive size"),
        ({"svd_solver": "best"}, "one of"),
        ({"scale": "binomial"}, "allele counts"),
        ({"tol": -1}, "at least 0"),
        ({"device": "cuda"}, "GPU"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_values_of_parameters(parameters, cause):
    with pytest.raises(bigpca.InputError, match=cause):
        bigpca.PCA(**parameters).fit(matrix(50, 10))


@pytest.mark.parametrize(
    "parameters", [{"n_components": "3"}, {"memory": [1]}, {"center": 1}, {"client": "x"}], ids=str
)
def test_wrong_types_of_parameters(parameters):
    with pytest.raises(TypeError, match=next(iter(parameters))):
        bigpca.PCA(**parameters).fit(matrix(50, 10))


def test_a_wrong_feature_count_at_transform():
    with pytest.raises(bigpca.InputError, match=r"has 50 features.*expecting 10.*transposing"):
        bigpca.PCA(2).fit(matrix(50, 10)).transform(matrix(10, 50))


@pytest.mark.parametrize(
    ("text", "size"),
    [("512MB", 512e6), (" 1.5 GiB", 1.5 * 2**30), ("4g", 4e9), ("2Gb", 2e9), (1e9, 1e9), ("770000", 77e4)],
)
def test_sizes_as_people_write_them(text, size):
    assert parse_size(text) == size


@given(st.text("0123456789 .,-+eEkMGiBb_²٣\n") | st.text() | st.floats())
def test_any_size_is_read_or_refused(text):
    try:
        assert 1 <= parse_size(text) < 2**63
    except bigpca.InputError as error:
        assert "'2GB'" in str(error)
