import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.sparse
import zarr

import bigpca
from bigpca.blocks.base import Workspace
from bigpca.blocks.kernels.packed import keep_samples
from bigpca.blocks.packed import PackedBlock
from bigpca.blocks.packing import pack_counts
from bigpca.genetics.formats import allele_counts
from tests.genetics.making import values
from tests.oracle import assert_matches_svd

KINDS = ["numpy", "fortran", "npy", "zarr", "hdf5", "dask", "sparse", "transposed"]


def stored(kind, array, folder, **options):
    if kind == "npy":
        np.save(data := folder / "g.npy", array)
    elif kind == "zarr":
        zarr.create_array(data := folder / "g.zarr", data=array, chunks=(13, 150))
    elif kind == "hdf5":
        with h5py.File(data := folder / "g.h5", "w") as file:
            file.create_dataset("g", data=array, chunks=(30, 70), compression="gzip")
    elif kind == "transposed":
        data, options = array.T.copy(), options | {"transpose": True}
    else:
        makers = {"fortran": np.asfortranarray, "sparse": scipy.sparse.csc_array, "numpy": np.array}
        data = da.from_array(array, (40, 150)) if kind == "dask" else makers[kind](array)
    return bigpca.open(data, genotypes=True, **options)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(allele_counts, "CALLS_AT_ONCE", 1500)
    monkeypatch.setattr(allele_counts, "_READ_AT_ONCE", 6000)


@pytest.mark.parametrize("kind", KINDS)
def test_the_sentinel_is_a_missing_call_and_never_a_count(counts, tmp_path, kind):
    counts = counts.copy()
    counts[:30][np.random.default_rng(0).random((30, 400)) < 0.2] = np.nan  # One poor batch.
    source = stored(kind, np.nan_to_num(counts, nan=-1).astype(np.int8), tmp_path)
    assert source.storage.kind == ("dense" if kind == "dask" else "packed")
    np.testing.assert_array_equal(values(source), counts)
    assert_matches_svd(bigpca.PCA(3).fit(source), counts, scale="binomial", missing="mean")


@pytest.mark.parametrize("kind", KINDS)
def test_a_value_that_is_no_count_is_named_with_its_cell(counts, tmp_path, kind):
    array = np.nan_to_num(counts, nan=-1).astype(np.int16)
    array[83, 311] = 257
    with pytest.raises(bigpca.InputError, match="257 at row 83, column 311"):
        bigpca.PCA(2).fit(stored(kind, array, tmp_path))


@pytest.mark.parametrize(
    ("dtype", "code"), [("u1", 255), ("u1", 3), ("i1", -127), (">i4", 9), ("f4", None), ("f8", -9)]
)
@pytest.mark.parametrize("panel", [0, 10**9])
def test_any_type_and_code_gives_the_same_calls(counts, monkeypatch, dtype, code, panel):
    monkeypatch.setattr(allele_counts, "_LARGEST_PANEL", panel)
    array = (counts if code is None else np.nan_to_num(counts, nan=code)).astype(dtype)
    before, source = array.copy(), bigpca.open(array, genotypes=True, missing_code=code)
    assert source.storage.kind == ("packed" if panel else "dense")
    np.testing.assert_array_equal(values(source), counts)
    np.testing.assert_array_equal(array, before)


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        ([[0, 1], [-1, 9]], {"missing_code": 9}, "hold -1 at row 1, column 0"),
        ([[0, 1], [0.5, 2]], {}, "For dosages"),
        ([[0, 1], [2, 2]], {"missing_code": 0}, "cannot be 0"),
        (np.zeros((5, 4, 2), int), {}, "ploidy"),
        (np.zeros((5, 4, 2), int), {"transpose": True}, "ploidy"),
    ],
)
def test_arrays_that_are_not_allele_counts_are_refused(array, options, message):
    with pytest.raises(bigpca.InputError, match=message):
        values(bigpca.open(array, genotypes=True, **options))


def test_hard_calls_are_missing_where_a_dosage_is_far_from_a_count():
    dosages = bigpca.open(np.array([[0.05, 0.5, 1.1], [np.nan, 1.95, 1.2]], np.float32)).with_metadata(
        field="genotypes"
    )
    np.testing.assert_array_equal(values(allele_counts.hard_calls(dosages)), [[0, np.nan, 1], [np.nan, 2, np.nan]])


@pytest.mark.parametrize("samples", [1, 31, 32, 33, 64, 203])
@pytest.mark.parametrize("share", [0.1, 0.6, 0.97, 1])
def test_leaving_samples_out_of_packed_codes_keeps_the_rest(samples, share):
    random, space = np.random.default_rng(samples), Workspace()
    counts, codes = random.integers(0, 4, (9, samples), np.uint8), np.zeros((9, (samples + 3) // 4), np.uint8)
    pack_counts(counts, codes, space)
    kept = np.union1d(np.flatnonzero(random.random(samples) < share), [samples // 2])
    out = np.zeros((9, (len(kept) + 3) // 4), np.uint8)
    keep_samples(codes, kept, out)
    np.testing.assert_array_equal(np.nan_to_num(PackedBlock(out, len(kept), space).to_array(), nan=3), counts.T[kept])
