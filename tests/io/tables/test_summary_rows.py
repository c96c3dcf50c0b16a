"""Only arithmetic leaves out a row of a text table. Other doubts are refused, and an option settles each."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bigpca
from tests.io.tables.reading import command, values
from tests.oracle import assert_matches_svd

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
    "total above many footnotes": [("Total", SUM), *((f"Note {i}", NOTHING) for i in range(25))],
}


@pytest.mark.parametrize("end", ENDS)
def test_a_total_at_the_end_is_left_out_with_a_warning(end, opened):
    with pytest.warns(bigpca.DataWarning, match="as the sum of the others"):
        source = opened(FRAME, rows(*ENDS[end]))
    np.testing.assert_array_equal(values(source), X)
    assert source.samples.names.tolist() == FRAME.index.tolist()
    assert opened(FRAME, rows(*ENDS[end]), keep_summaries=True).shape[0] == 30 + len(ENDS[end])


def test_a_total_on_top_is_left_out(opened):
    source = opened(rows(("United States", SUM)), FRAME)
    assert source.samples.names.tolist() == FRAME.index.tolist()
    assert_matches_svd(bigpca.PCA().fit(source), X)


def test_a_total_that_was_added_before_rounding_is_left_out(opened):
    exact = np.random.default_rng(1).gamma(3, 100, (30, 4))
    frame = pd.DataFrame([*exact, exact.sum(axis=0)], [*FRAME.index, "World"], FRAME.columns)
    np.testing.assert_array_equal(values(opened(frame.round(2))), exact.round(2))
    with pytest.raises(bigpca.InputError, match="'World' may be the sum"):  # Whole numbers may be exact.
        opened(frame.round())


DOUBTFUL_ENDS = {
    "a firm": [("Total", X[3] + 1)],
    "mean": [("Mittelwert", MEAN)],
    "mean and deviation": [("Mean", MEAN), ("SD", X.std(axis=0))],
    "extremes": [("Min", X.min(axis=0)), ("Max", X.max(axis=0))],
    "unlabelled": [("", SUM), ("", MEAN)],
    "rows below a total": [("Total", SUM), ("Last year", SUM * 0.9)],
    "footnotes": [("Notes", NOTHING), ("Source: WHO, 2020", NOTHING)],
}


@pytest.mark.parametrize("end", DOUBTFUL_ENDS)
def test_doubtful_last_rows_are_refused_until_an_option_says_what_they_are(end, opened):
    last = rows(*DOUBTFUL_ENDS[end])
    with pytest.raises(bigpca.InputError, match=r"--footer-rows.*--keep-summaries"):
        opened(FRAME, last)
    for option in ({"footer_rows": len(last)}, {"drop_rows": last.index.tolist()}):
        source = opened(FRAME, last, **option)
        np.testing.assert_array_equal(values(source), X)
        assert source.samples.names.tolist() == FRAME.index.tolist()
    assert opened(FRAME, last, keep_summaries=True).shape[0] == 30 + len(last)


@pytest.mark.parametrize("order", [1, -1])
def test_a_twofold_dilution_series_loses_no_sample(order, opened):
    series = pd.DataFrame(np.outer(0.5 ** np.arange(20), [900, 500, 700])[::order].round(2)).add_prefix("x")
    with pytest.raises(bigpca.InputError, match="--keep-summaries"):
        opened(series.add_prefix("s", axis=0))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"drop_rows": "s3,s99"}, "no row 's99'"),
        ({"drop_rows": "s*"}, "No row .* is left"),
        ({"footer_rows": -1}, "whole number"),
        ({"header_rows": 2, "header": False}, "with a header"),
    ],
)
def test_options_that_cannot_apply_are_refused(options, cause, opened):
    with pytest.raises(bigpca.InputError, match=cause):
        opened(FRAME, **options)


def test_a_sum_under_a_table_without_labels_is_left_out(opened):
    np.testing.assert_array_equal(values(opened(FRAME, rows(("", SUM)), index=False)), X)


def test_the_mean_is_that_of_the_values_present(opened):
    holed = FRAME.mask(np.random.default_rng(0).random(X.shape) < 0.3).dropna(how="all")
    with pytest.raises(bigpca.InputError, match="sum or mean"):
        opened(holed, rows(("s30", holed.mean())))


NORTH, SOUTH = X[:12].sum(axis=0), X[12:].sum(axis=0)
AMONG = {
    "subtotals": (FRAME[:12], rows(("North Total", NORTH)), FRAME[12:], rows(("South Total", SOUTH))),
    "pivot table": (rows(("North", NORTH)), FRAME[:12], rows(("South", SOUTH)), FRAME[12:], rows(("Grand Total", SUM))),
}


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("position", "numbers"), [(0, MEAN), (0, SUM * 1.0005), (15, SUM)])
@pytest.mark.parametrize("index", [True, False])
def test_the_refusal_of_a_summary_says_how_to_get_the_samples(position, numbers, sign, index, opened):
    parts = [sign * part for part in (FRAME[:position], rows(("Overall", numbers)), FRAME[position:]) if len(part)]
    name = "Overall" if index else f"row{position + 1}"
    with pytest.raises(bigpca.InputError, match=rf"of the others.*--drop-rows {name}\)"):
        opened(*parts, index=index)
    np.testing.assert_array_equal(values(opened(*parts, index=index, drop_rows=name)), sign * X)


def test_rows_without_labels_keep_their_numbers_when_others_are_dropped(opened):
    parts = rows(("", X[3] + 1), ("", MEAN)), FRAME
    with pytest.raises(bigpca.InputError, match="--drop-rows row2"):
        opened(*parts, index=False, drop_rows="row1")
    np.testing.assert_array_equal(values(opened(*parts, index=False, drop_rows="row1,row2")), X)


@pytest.mark.parametrize(("position", "summary"), [(0, "sum"), (2, "sum"), (4, "sum"), (0, "mean"), (4, "mean")])
def test_a_column_that_summarises_the_others_is_refused_as_a_sample(position, summary, opened):
    table = FRAME.copy()
    table.insert(position, "all", FRAME.agg(summary, axis=1))
    with pytest.raises(bigpca.InputError, match="--drop-columns all"):
        opened(table, transpose=True)
    np.testing.assert_array_equal(values(opened(table, transpose=True, drop_columns="all")), X.T)
    assert opened(table, transpose=True, keep_summaries=True).shape == opened(table).shape[::-1] == (5, 30)


@pytest.mark.parametrize("form", AMONG)
def test_totals_among_the_samples_are_refused_unless_they_are_wanted(form, opened, tmp_path):
    with pytest.raises(bigpca.InputError, match=r"Total'.*the sum.*--drop-rows.*--keep-summaries"):
        opened(*AMONG[form])
    command("fit", tmp_path / "t.csv", "--keep-summaries", "-o", tmp_path / "out")
    assert bigpca.load(tmp_path / "out").n_samples_ == sum(map(len, AMONG[form]))


SPARSE = pd.DataFrame(np.random.default_rng(0).poisson(0.02, (60, 300)), [f"w{i}" for i in range(60)]).add_prefix("d")
SAMPLES = {
    "firms": FRAME.rename(index={"s27": "Total", "s29": "AVG"}),
    "words of a sparse table": SPARSE.rename(index={"w50": "Sum", "w57": "total", "w58": "mean"}),
    "without values": pd.concat([FRAME, rows(*((f"s{i}", NOTHING) for i in range(30, 55)))]),
    "centre points": pd.concat([FRAME[:5], rows(("c1", MEAN)), FRAME[5:15], rows(("c2", MEAN))]),
    "a category": FRAME.assign(grade=["Good", "Average"] * 15),
    "far from zero": FRAME + 1e5,
    "the largest first": pd.concat([rows(("United States", 2 * X.max(axis=0))), FRAME]),
    "far above the others": pd.concat([rows(("s30", X[3] * 100 + [0.1, 0.2, 0.3, 0.4])), FRAME]),
    "a rising first row": pd.concat([rows(("United States", [119.5, 120.6, 121.4, 122.1])), FRAME]),
    "a blank": pd.concat([rows(("Blank", [0, 0, 1, 0])), FRAME]),
    "an abundant gene": pd.concat([rows(("MT-CO1", [9050, 8910, 9120, 9007])), FRAME.round()]),
    "growth curves": FRAME.cumsum(axis=1),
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
        assert opened(frame).shape == opened(frame, transpose=True).shape[::-1] == frame.shape


SPECTRA = np.random.default_rng(0).gamma(3, 300, (30, 8)).round(2)
SECOND_ROWS = {
    "wavelengths among the values": ("nm", range(400, 1200, 100), SPECTRA),
    "wavenumbers": ("s", np.geomspace(4000, 400, 8).round(2), SPECTRA),
    "unlabelled": ("", SPECTRA[3] + 1, SPECTRA),
    "far from the values": ("s30", [900, 200, 500, 300, 100, 800, 700, 600], SPECTRA / 1024),
    "times over growth curves": ("hours", [0, 1, 2, 4, 8, 24, 48, 72], SPECTRA.cumsum(axis=1)),
    "batches": ("batch", [1, 1, 2, 2, 1, 1, 2, 2], SPECTRA),
    "doses over counts": ("dose", [0, 0, 0, 10, 10, 50, 50, 50], SPECTRA.round()),
    "units": ("unit", ["mg"] * 8, SPECTRA),
}


@pytest.mark.parametrize("form", SECOND_ROWS)
def test_a_second_header_row_is_refused_until_it_is_counted(form, opened):
    label, cells, x = SECOND_ROWS[form]
    table = pd.DataFrame([list(cells), *x], [label, *FRAME.index]).add_prefix("band")
    with pytest.raises(bigpca.InputError, match="--header-rows 2"):
        opened(table)
    source = opened(table, header_rows=2)
    np.testing.assert_array_equal(values(source), x)
    assert source.features.names.tolist() == table.columns.tolist()
    if form != "units":
        assert opened(table, header_rows=1).shape == table.shape


def test_header_rows_are_joined_where_the_first_does_not_tell_columns_apart(tmp_path):
    (path := tmp_path / "t.csv").write_text("who,dose,dose\n,low,high\nx,1,2\ny,5,3\n")
    assert bigpca.open(path, header_rows=2).features.names.tolist() == ["dose low", "dose high"]


@pytest.mark.parametrize("index", [["sample"], ["sample", "site"], [None]])
@pytest.mark.parametrize("levels", [None, ["group", "nm"]])
def test_the_line_on_which_pandas_names_its_index_is_no_sample(index, levels, tmp_path):
    columns = pd.MultiIndex.from_product([["A", "B"], [400, 500]], names=levels)
    frame = pd.DataFrame(X, pd.MultiIndex.from_arrays([FRAME.index] * len(index), names=index), columns)
    frame.to_csv(path := tmp_path / "t.csv")
    source = bigpca.open(path, header_rows=2)
    np.testing.assert_array_equal(values(source), X)
    assert source.samples.names.tolist() == FRAME.index.tolist()
    assert source.features.names.tolist() == ["A 400", "A 500", "B 400", "B 500"]
    if index != [None]:
        assert list(source.samples.columns) == index


COUNTS = pd.DataFrame(np.random.default_rng(0).poisson(50, (40, 4)), [f"g{i}" for i in range(40)], list("abcd"))
HTSEQ = ["no_feature", "ambiguous", "too_low_aQual", "not_aligned", "alignment_not_unique"]
TALLIES = {
    "STAR": ["N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"],
    "HTSeq": [f"__{name}" for name in HTSEQ],
    "old HTSeq": HTSEQ,
}


def with_tallies(aligner):
    names = TALLIES[aligner]
    tallies = pd.DataFrame(np.random.default_rng(1).integers(10**6, size=(len(names), 4)), names, COUNTS.columns)
    return pd.concat([tallies, COUNTS] if aligner == "STAR" else [COUNTS, tallies])


def suggested(option, path, **options):
    """The value that the refusal gives for `option`."""
    with pytest.raises(bigpca.InputError, match="tallies") as refusal:
        bigpca.open(path, **options)
    return str(refusal.value).partition(f"({option} ")[2].partition(")")[0]


@pytest.mark.parametrize("aligner", TALLIES)
@pytest.mark.parametrize("header", [True, False])
def test_the_refusal_of_an_aligners_tallies_says_how_to_get_the_genes(aligner, header, tmp_path):
    with_tallies(aligner).to_csv(path := tmp_path / "t.tab", sep="\t", header=header)
    names = suggested("--drop-rows", path, header=header)
    np.testing.assert_array_equal(values(bigpca.open(path, header=header, drop_rows=names, transpose=True)), COUNTS.T)


@pytest.mark.parametrize("kind", ["Parquet", "partitions", "pandas", "categories", "Dask", "Arrow"])
def test_tally_rows_are_refused_in_every_kind_of_table(kind, tmp_path):
    data = table = with_tallies("STAR")
    if kind == "Parquet":
        table.to_parquet(data := tmp_path / "t.parquet")
    elif kind == "partitions":
        table.assign(part=np.arange(len(table)) // 30).to_parquet(data := tmp_path / "t", partition_cols=["part"])
    elif kind == "categories":
        data = table.reset_index(names="gene").astype({"gene": "category"})
    elif kind == "Dask":
        data = dd.from_pandas(table, npartitions=2, sort=False)
    elif kind == "Arrow":
        data = pa.Table.from_pandas(table)
    for names in (suggested("--drop-rows", data), "N_*"):
        genes = bigpca.open(data, drop_rows=names)
        np.testing.assert_array_equal(values(genes), COUNTS)
        assert genes.samples.names.tolist() == COUNTS.index.tolist()
    np.testing.assert_array_equal(values(bigpca.open(data, keep_summaries=True)), table)
    with pytest.raises(bigpca.InputError, match="has no row 'N_absent'"):
        bigpca.open(data, drop_rows="N_absent")
    with pytest.raises(bigpca.InputError, match="is left"):
        bigpca.open(data, drop_rows="*")


def test_tallies_are_refused_as_columns_and_in_each_of_several_files(tmp_path):
    table = with_tallies("HTSeq")
    table.T.to_csv(path := tmp_path / "t.csv")
    np.testing.assert_array_equal(values(bigpca.open(path, drop_columns=suggested("--drop-columns", path))), COUNTS.T)
    for name in table:
        table[name].to_csv(tmp_path / f"{name}.txt", sep="\t", header=False)
    options = {"header": False, "join": "columns", "transpose": True}
    names = suggested("--drop-rows", tmp_path / "*.txt", **options)
    np.testing.assert_array_equal(values(bigpca.open(tmp_path / "*.txt", drop_rows=names, **options)), COUNTS.T)


@pytest.mark.parametrize("transpose", [False, True])
def test_no_text_of_a_table_but_its_feature_names_reaches_the_model(transpose, tmp_path):
    frame = pd.concat([FRAME, rows(("secret sum", SUM), ("secret withdrew", NOTHING))])
    if transpose:
        frame = frame.add_prefix("secret ")
    (path := tmp_path / "t.csv").write_text("secret title\n" + frame.to_csv())
    pca = bigpca.PCA(2).fit(bigpca.open(path, transpose=transpose))
    pca.save(tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz") as model:
        stored = b"".join(model[name].tobytes().replace(b"\0", b"") for name in model)
    assert b"Left out" in stored and b"secret" not in stored
