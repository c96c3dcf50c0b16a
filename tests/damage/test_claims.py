"""A small file that claims or inflates to a great size is refused before the memory is taken."""

import gzip
import io
import shutil
import struct
import tracemalloc
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp

import bigpca
from tests.damage.harm import as_npy, as_zip
from tests.io.tables.reading import values
from tests.samples import matrix

LARGE = 30_000_000
BANNER = b"%%MatrixMarket matrix coordinate real general\n"


def refused(path, data, cause, opener=bigpca.open):
    if data is not None:
        path.write_bytes(data)
    with pytest.raises(bigpca.InputError, match=cause):  # This one makes the imports.
        opener(path)
    tracemalloc.start()
    try:
        with pytest.raises(bigpca.InputError):
            opener(path)
        assert tracemalloc.get_traced_memory()[1] < LARGE / 2
    finally:
        tracemalloc.stop()


def members(save, *args):
    save(buffer := io.BytesIO(), *args)
    return {f"{name}.npy": as_npy(array) for name, array in np.load(io.BytesIO(buffer.getvalue())).items()}


def test_a_npy_header_that_claims_to_be_huge(tmp_path):
    refused(tmp_path / "x.npy", b"\x93NUMPY\2\0" + struct.pack("<I", 10 * LARGE) + bytes(100), "damaged")


def test_only_padding_may_follow_the_array_of_a_npy_file(tmp_path):
    saved, path = as_npy(x := matrix(9, 4)), tmp_path / "x.npy"
    for rest in (saved, x[0].tobytes(), bytes(2_000_000)):
        refused(path, saved + rest, "other data after its array")
    path.write_bytes(saved + bytes(512))
    np.testing.assert_array_equal(values(source := bigpca.open(path)), x)
    assert "512 bytes of padding" in source.traits.notes[0]


@pytest.mark.parametrize("name", ["format", "shape", "indptr", "indices", "data"])
def test_a_member_that_inflates_past_the_others(name, tmp_path):
    arrays = members(sp.save_npz, sp.eye_array(3, format="csr")) | {f"{name}.npy": as_npy(np.zeros(LARGE // 8, int))}
    refused(tmp_path / "x.npz", as_zip(arrays, zipfile.ZIP_DEFLATED), "too large|one for each value")


@pytest.mark.parametrize("compression", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_members_in_other_compressions_are_read_and_checked(compression, tmp_path):
    (path := tmp_path / "x.npz").write_bytes(data := as_zip({"x.npy": as_npy(x := matrix(900, 5))}, compression))
    np.testing.assert_array_equal(values(bigpca.open(path)), x)
    refused(path, data[:20_000] + bytes(8) + data[20_008:], "x.npz")


def test_a_member_in_bzip2_is_not_inflated_for_its_header(tmp_path):
    arrays = members(sp.save_npz, sp.eye_array(3, format="csr")) | {"data.npy": as_npy(np.zeros(LARGE // 8))}
    refused(tmp_path / "x.npz", as_zip(arrays, zipfile.ZIP_BZIP2), "one for each value")


def test_an_array_that_the_scratch_folder_cannot_hold(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    np.savez_compressed(tmp_path / "x.npz", np.zeros((100, 100)))
    refused(tmp_path / "x.npz", None, "80 kB.* 1 kB free. Set BIGPCA_SCRATCH")


def test_a_few_entries_in_very_many_rows(tmp_path):
    sp.save_npz(tmp_path / "x.npz", sp.coo_array(([1.0], ([0], [0])), shape=(LARGE, 3)))
    refused(tmp_path / "x.npz", None, "at most 20,000,000 may be empty")
    refused(tmp_path / "x.mtx", BANNER + b"%d 3 1\n1 1 1\n" % LARGE, "at most 20,000,000 may be empty")
    refused(tmp_path / "x.mtx", BANNER + b"%d 3 %d\n1 1 1\n" % (LARGE, LARGE), "too short")


@pytest.mark.parametrize(
    ("start", "filling", "cause"),
    [(b"%", b"x", "line of over"), (b"", b"%" * 999 + b"\n", "lacks the line"), (b"3 3 1\n1 1 ", b"1", "line of over")],
    ids=["comment", "comments", "entry"],
)
def test_matrix_market_text_without_end(start, filling, cause, tmp_path):
    refused(tmp_path / "x.mtx.gz", gzip.compress(BANNER + start + filling * (LARGE // len(filling)), 1), cause)


@pytest.mark.parametrize(("filling", "cause"), [(b"AA", "line of over"), (b"A\n", "more cells than")])
def test_barcodes_without_end(filling, cause, tmp_path):
    (tmp_path / "barcodes.tsv.gz").write_bytes(gzip.compress(filling * (LARGE // 2), 1))
    refused(tmp_path / "matrix.mtx", BANNER + b"3 3 1\n1 1 1\n", cause)


def test_a_model_is_no_larger_in_memory_than_its_file(tmp_path):
    bigpca.PCA(2).fit(matrix(9, 5)).save(path := tmp_path / "model.npz")
    arrays = members(lambda file: file.write(path.read_bytes()))
    claim = as_npy(np.zeros((2, 5))).replace(b"(2, 5), }" + b" " * 7, b"(2, 50000000), }")
    refused(path, as_zip(arrays | {"components.npy": claim}), "truncated", bigpca.load)
    inflating = as_zip(arrays | {"mean.npy": as_npy(np.zeros(LARGE // 8))}, zipfile.ZIP_DEFLATED)
    refused(path, inflating, "compressed", bigpca.load)


@pytest.mark.parametrize("form", ["csr", "coo"])
def test_the_other_byte_order_is_no_damage(form, tmp_path):
    x = sp.csr_array(matrix(9, 5)).asformat(form)
    arrays = members(sp.save_npz, x) | {"data.npy": as_npy(x.data.astype(">f8"))}
    (tmp_path / "x.npz").write_bytes(as_zip(arrays))
    np.testing.assert_allclose(bigpca.PCA(2).fit(tmp_path / "x.npz").mean_, x.mean(axis=0))


def test_genes_whose_type_is_spelt_another_way_are_kept(tmp_path):
    (tmp_path / "matrix.mtx").write_bytes(BANNER + b"3 2 1\n1 1 1\n")
    (tmp_path / "features.tsv").write_text("1\tA\tGene Expression\n2\tB\tGENE\xa0expression\n3\tC\tCustom\n", "utf-8")
    assert bigpca.open(tmp_path / "matrix.mtx").features.names.tolist() == ["A", "B"]


def mtx(folder, kind, *lines):
    path = folder / "x.mtx"
    path.write_text(f"%%MatrixMarket matrix coordinate {kind}\n%{'x' * 150_000}\n3 3 {len(lines)}\n" + "\n".join(lines))
    return path


def test_a_symmetric_file_may_list_each_pair_on_either_side_but_only_once(tmp_path):
    source = bigpca.open(mtx(tmp_path, "real symmetric", "2 1 1", "2 3 2", "3 3 4"))
    np.testing.assert_array_equal(values(source), [[0, 1, 0], [1, 0, 2], [0, 2, 4]])
    refused(mtx(tmp_path, "real symmetric", "2 1 1", "3 3 4", "1 2 1"), None, "would count double")
    refused(mtx(tmp_path, "real skew-symmetric", "2 1 1", "1 2 1"), None, "would count double")


def test_a_pattern_may_spell_out_its_ones_and_a_wrong_line_is_quoted(tmp_path):
    source = bigpca.open(mtx(tmp_path, "pattern general", "1 1 1", "2 2 1", "3 3 1"))
    np.testing.assert_array_equal(values(source), np.eye(3))
    for kind, line in [("pattern", "2 2 7"), ("real", "2 2 1 5"), ("real", "2 2 1,5"), ("integer", "2 2 1.5")]:
        refused(mtx(tmp_path, f"{kind} general", "1 1 1", "1 2 1", line, "3 3 1"), None, f"the line '{line}'")


def test_spaces_within_a_name_are_kept(tmp_path):
    (tmp_path / "matrix.mtx").write_bytes(BANNER + b"2 3 1\n1 1 1\n")
    (tmp_path / "genes.tsv").write_text("1\tg  x\n2\t g x \n")
    assert bigpca.open(tmp_path / "matrix.mtx").features.names.tolist() == ["g  x", "g x"]
