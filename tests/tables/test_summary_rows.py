"""Totals, statistics and footnotes in a text table are not fitted, and rows that only resemble them are."""

import numpy as np
import pandas as pd
import pytest

import bigpca
from tests.oracle import assert_matches_svd
from tests.tables.reading import command, values

X = np.random.default_rng(0).gamma(3, 10, (30, 4)).round(1)
FRAME = pd.DataFrame(X, [f"s{i}" for i in range(30)], list("abcd"))
SUM, MEAN, NOTHING = X.sum(axis=0), X.mean(axis=0).round(1), np.full(4, np.nan)


def rows(*pairs):
    return pd.DataFrame([numbers for _, numbers in pairs], [name for name, _ in pairs], FRAME.columns)


@pytest.fixture
def opened(tmp_path):
    def opened(*parts, index=True, **options):
        pd.concat(parts).to_csv(tmp_path / "t.csv", index=index, index_label="who")
        return bigpca.open(tmp_path / "t.csv", **options)

    return opened


ENDS = {
    **{label: [(label, SUM)] for label in ("Total", "Total (n=30)", "All", "Gesamt", "合计", "")},
    "total with a rate": [("Total 2023", [*SUM[:3], 0.5])],
    "mean": [("Average", MEAN)],
    "mean and deviation": [("Mean", MEAN), ("SD", X.std(axis=0))],
    "mean last": [("Min", X.min(axis=0)), ("Max", X.max(axis=0)), ("Mean", MEAN)],
    "unlabelled": [("", SUM), ("", MEAN)],
    "mean above an unlabelled sum": [("Average", MEAN), ("", SUM)],
    "footnotes": [("Notes", NOTHING), ("Source: WHO", NOTHING)],
    "total above many footnotes": [("Total", SUM), *((f"Note {i}", NOTHING) for i in range(25))],
}


@pytest.mark.parametrize("end", ENDS)
def test_summaries_at_the_end_are_left_out_with_a_note(end, opened):
    source = opened(FRAME, rows(*ENDS[end]))
    np.testing.assert_array_equal(values(source), X)
    assert source.samples.names.tolist() == FRAME.index.tolist() and "Left out the last" in source.traits.notes[-1]
    assert opened(FRAME, rows(*ENDS[end]), keep_summaries=True).shape[0] == 30 + len(ENDS[end])


def test_a_total_on_top_is_left_out(opened):
    source = opened(rows(("United States", SUM)), FRAME, rows(("Source: Census", NOTHING)))
    assert source.samples.names.tolist() == FRAME.index.tolist()
    assert_matches_svd(bigpca.PCA().fit(source), X)


def test_a_sum_under_a_table_without_labels_is_left_out(opened):
    np.testing.assert_array_equal(values(opened(FRAME, rows(("", SUM)), index=False)), X)


def test_the_mean_is_that_of_the_values_present(opened):
    holed = FRAME.mask(np.random.default_rng(0).random(X.shape) < 0.3).dropna(how="all")
    assert opened(holed, rows(("Mean", holed.mean()))).shape == holed.shape


NORTH, SOUTH = X[:12].sum(axis=0), X[12:].sum(axis=0)
AMONG = {
    "subtotals": (FRAME[:12], rows(("North Total", NORTH)), FRAME[12:], rows(("South Total", SOUTH))),
    "pivot table": (rows(("North", NORTH)), FRAME[:12], rows(("South", SOUTH)), FRAME[12:], rows(("Grand Total", SUM))),
    "rows below": (FRAME, rows(("Total", SUM), ("Last year", SUM * 0.9))),
}


@pytest.mark.parametrize("form", AMONG)
def test_totals_among_the_samples_are_refused_unless_they_are_wanted(form, opened, tmp_path):
    with pytest.raises(bigpca.InputError, match=r"totals among its rows.*Total'.*--keep-summaries"):
        opened(*AMONG[form])
    command("fit", tmp_path / "t.csv", "--keep-summaries", "-o", tmp_path / "out")
    assert bigpca.load(tmp_path / "out").n_samples_ == sum(map(len, AMONG[form]))


SPARSE = pd.DataFrame(np.random.default_rng(0).poisson(0.02, (60, 300)), [f"w{i}" for i in range(60)]).add_prefix("d")
SAMPLES = {
    "firms": FRAME.rename(index={"s27": "Total", "s29": "AVG"}),
    "words of a sparse table": SPARSE.rename(index={"w50": "Sum", "w58": "total", "w59": "mean"}),
    "without values": pd.concat([FRAME, rows(*((f"s{i}", NOTHING) for i in range(30, 55)))]),
    "a centre point": pd.concat([FRAME, rows(("s30", MEAN))]),
    "a category": pd.concat([FRAME, rows(("s30", MEAN))]).assign(grade=["Average", "Good"] * 15 + ["Average"]),
    "far from zero": (FRAME + 1e5).rename(index={"s29": "mean"}),
    "unmeasured controls": pd.concat([FRAME, rows(*((f"ERCC-{i}", NOTHING) for i in range(92)))]),
    "near the centre": pd.concat([FRAME, rows(("Mean Girls", MEAN + 0.3))]),
    "small counts": pd.DataFrame({"a": [1, 0, 1, 2], "b": [0, 1, 0, 1]}, ["p", "q", "r", "Overall"]),
    "a chance sum": pd.DataFrame({"a": [1, 0, 0, 0, 1], "b": [0, 1, 0, 1, 2]}, list("pqrst")),
    "mostly unlabelled": pd.DataFrame({"a": [1, 2, 3, 4, 5, 6, 7]}, ["first", *[""] * 6]),
}


@pytest.mark.parametrize("form", SAMPLES)
def test_samples_that_resemble_summaries_are_kept(form, opened):
    assert opened(SAMPLES[form]).shape[0] == len(SAMPLES[form])


@pytest.mark.parametrize("draw", ["normal", "poisson", "lognormal"])
def test_random_tables_keep_all_their_rows(draw, opened):
    random = np.random.default_rng(0)
    for count, width in random.integers((8, 1), (40, 6), (15, 2)):
        frame = pd.DataFrame(getattr(random, draw)(size=(count, width))).add_prefix("x").add_prefix("s", axis=0)
        assert opened(frame).shape == frame.shape
