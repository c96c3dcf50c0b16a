"""Opening comes before any plan, and still keeps to the budget, the order of the file and its numbers."""

import threading

import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import bigpca
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Runtime
from bigpca.errors import TooLittleMemory
from bigpca.io import streams
from bigpca.io.limits import ReadLimits
from bigpca.io.open import open_input
from tests.io.tables.reading import values
from tests.memory import traced_peak

TEXTS = {
    "t.csv": "a,b\n1,2\n3,5\n",
    "t.vcf": "##fileformat=VCFv4.2\n"
    + "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT s\n1 5 . A C . . . GT 0/1\n".replace(" ", "\t"),
}


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.h5ad"])
def test_labels_that_outgrow_the_budget_are_refused_before_they_are_all_read(name, tmp_path):
    n, path = 400_000, tmp_path / name
    frame = pd.DataFrame({"who": [f"s{i:0120}" for i in range(n)], "a": np.ones(n, "f4")})
    if name == "t.h5ad":
        with h5py.File(path, "w") as file:
            file["X"], file["obs/_index"], file["var/_index"] = frame[["a"]], frame["who"].to_numpy("S121"), [b"a"]
    elif name == "t.csv":
        path.write_text("who,a\n" + ",1\n".join(frame["who"].tolist()) + ",1\n")
    else:
        frame.to_parquet(path)
    taken = r"over 1\d\b" if name == "t.h5ad" else r"about [45]\d\b"  # Tables tell how much is still to come.
    limits = ReadLimits(budget=10_000_000)
    with pytest.raises(TooLittleMemory, match=f"which take {taken}"):
        open_input(path, limits)
    assert limits.labels < 20e6
    assert open_input(path, ReadLimits(budget=70_000_000)).samples.names[-1] == frame["who"].iloc[-1]


@pytest.mark.parametrize("form", ["coo", "dok", "lil", "dia", "bsr"])
def test_any_sparse_form_is_converted_on_disk_where_memory_is_short(form):
    random = np.random.default_rng(0)
    x = np.triu(np.tril(random.poisson(1, (300, 240)), 40), -50).astype(float)
    matrix = sp.bsr_array(x, blocksize=(3, 4)) if form == "bsr" else sp.coo_array(x).asformat(form)
    source = open_input(matrix, ReadLimits(budget=100_000))
    assert not isinstance(source.data, np.ndarray) and source.traits.local
    np.testing.assert_array_equal(values(source), x)


def test_a_coo_matrix_is_opened_within_the_budget():
    random = np.random.default_rng(0)
    places = random.integers(0, 500, (2, 1_000_000), np.int32)  # With duplicates, in no order.
    matrix = sp.coo_array((np.ones(1_000_000), places))

    def opened():
        return open_input(matrix, ReadLimits(budget=4_000_000))

    assert traced_peak(opened) < 4_000_000
    np.testing.assert_array_equal(values(opened()), matrix.toarray())
    matrix.row[7] = 500
    with pytest.raises(bigpca.InputError, match="outside its shape"):
        bigpca.open(matrix)


@pytest.mark.parametrize("kind", ["csv", "parquet", "pandas", "dask"])
def test_whole_numbers_are_refused_only_where_rounding_would_blur_them(kind, tmp_path):
    def opened(counts):
        frame = pd.DataFrame({"a": np.arange(len(counts)) / 2, "ticks": counts})
        if kind in ("pandas", "dask"):
            return bigpca.open(frame if kind == "pandas" else dd.from_pandas(frame, 2))
        getattr(frame, f"to_{kind}")(tmp_path / f"t.{kind}", index=False)
        return bigpca.open(tmp_path / f"t.{kind}")

    steps = np.arange(1000)
    for blurred in (2**60 + steps % 7, -(2**60) + 1000 * steps):
        with pytest.raises(bigpca.InputError, match=r"'ticks'.*would be rounded"):
            opened(blurred)
    for clear in (2**60 + steps**4, 2**60 + 0 * steps, 2**52 + steps):
        np.testing.assert_array_equal(values(opened(clear))[:, 1], clear.astype(float))


@pytest.mark.parametrize("name", TEXTS)
def test_a_long_parse_shows_progress_unless_asked_not_to(name, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(f"{streams.Progress.__module__}._DELAY", 0)
    (tmp_path / name).write_text(TEXTS[name])
    for show in (True, False):
        open_input(tmp_path / name, ReadLimits(progress=show))
        assert (f"reading {name}, 100%" in capsys.readouterr().err) == show


def test_threads_keep_the_order_and_raise_the_earliest_error():
    later, used = threading.Event(), []

    def work(number, space):
        if number == 6:
            later.set()
        if number in (5, 6) and later.wait(10):
            raise ValueError(number)
        return number

    with pytest.raises(ValueError, match="5"):
        streams.in_order(range(1, 100), work, used.append, 3)
    assert used == [1, 2, 3, 4]


def test_a_fit_leaves_room_for_the_labels_that_it_has_read(tmp_path):
    frame = pd.DataFrame({"who": [f"s{i:0120}" for i in range(100_000)], "a": np.arange(100_000.0)})
    frame.to_parquet(path := tmp_path / "t.parquet")
    with Runner(Runtime(memory="1GB")) as runner:
        assert 12e6 < runner.resources(open_input(path, runner.limits)).reserved < 40e6


def test_slight_rounding_gets_a_note_and_unsigned_numbers_are_quoted_as_they_are(tmp_path):
    frame = pd.DataFrame({"a": np.arange(60) / 2, "ticks": 17 * 10**17 + np.arange(60) * 10**6})
    with pytest.warns(bigpca.DataWarning, match=r"rounded to multiples of 256.*'ticks'"):
        bigpca.open(frame)
    frame.assign(ticks=np.arange(60, dtype="u8") + 2**63).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(bigpca.InputError, match=f"such as {2**63} "):
        bigpca.open(tmp_path / "t.parquet")


def test_a_frame_may_have_sparse_columns_of_integers():
    frame = pd.get_dummies(pd.Series(list("abcab")), sparse=True, dtype=int)
    np.testing.assert_array_equal(values(bigpca.open(frame)), np.eye(3)[[0, 1, 2, 0, 1]])


@pytest.mark.parametrize("budget", [10, 10**9])
@pytest.mark.parametrize(("entry", "total"), [(np.True_, 1), (np.int8(100), 200)])
def test_duplicates_in_a_coo_matrix_add_up_alike_under_any_budget(entry, total, budget):
    matrix = sp.coo_array((np.full(3, entry), ([0, 1, 0], [1, 0, 1])))
    np.testing.assert_array_equal(values(open_input(matrix, ReadLimits(budget=budget))), [[0, total], [entry, 0]])


def test_the_threads_that_open_are_checked_like_those_that_fit():
    for jobs, error in [("2", TypeError), (1.5, TypeError), (0, bigpca.InputError)]:
        with pytest.raises(error, match="n_jobs"):
            bigpca.open(np.eye(3), n_jobs=jobs)


def test_a_large_file_is_not_parsed_where_the_libraries_leave_no_room(tmp_path):
    (tmp_path / "t.csv").write_bytes(b"a,b\n" + b"1,2\n" * 2_100_000)
    refusal = pytest.raises(TooLittleMemory, match=r"needs at least \d.*for the libraries")
    with refusal:
        open_input(tmp_path / "t.csv", ReadLimits(budget=50_000_000, whole_process=True))


def test_htslib_is_quiet(tmp_path, capfd):
    (tmp_path / "t.vcf").write_text(TEXTS["t.vcf"].replace(".\t.\tGT", "low\t.\tGT"))
    for show in (False, None):
        open_input(tmp_path / "t.vcf", ReadLimits(progress=show))
        assert "FILTER" not in capfd.readouterr().err
