import re

import numpy as np
import pyarrow.parquet
import pytest

import bigpca as library
from bigpca import InputError, plot
from bigpca.io.labels import Labels
from tests.oracle import assert_equal_up_to_sign, standardise
from tests.report.folders import bigpca, data_of, fitted_table, groups_of, text_of, unpack, write_csv
from tests.samples import genotypes, matrix, run, shared, write_bed

X = matrix(12, 4)
NAMES = ["=1+1", "007", "a b", *(f"s{i}" for i in range(9))]
GROUPS = ["x", "y", "z"] * 4


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return fitted_table(tmp_path_factory.mktemp("table"), NAMES, "abcd", X)


@pytest.mark.parametrize("ending", ["tsv", "csv", "parquet", "h5", "npy", "zarr"])
def test_every_format_of_scores_gives_the_same_points(ending, tmp_path):
    folder = fitted_table(tmp_path, NAMES, "abcd", X, "--scores", f"scores.{ending}")
    bigpca("report", folder)
    scores, (left, singular, _) = data_of(folder)["scores"], np.linalg.svd(standardise(X), full_matrices=False)
    assert_equal_up_to_sign(np.column_stack([unpack(column) for column in scores["columns"]]), left * singular, 1e-8)
    assert scores["names"] == (None if ending in ("npy", "zarr") else NAMES)


def test_labels_are_matched_by_name_in_whichever_column_holds_them(folder, tmp_path, capsys):
    rows = [[group, "s1", name] for name, group in zip(NAMES, GROUPS, strict=True)][:-2]
    labels = write_csv(tmp_path / "labels.csv", [["Kind", "parent", "who"], *rows[::-1], ["w", "s1", "stranger"]])
    bigpca("report", folder, "--labels", labels, "--color", "kind")
    assert groups_of(folder) == [*GROUPS[:-2], "no label", "no label"]
    assert "10 of the 12 samples were found in the column who" in capsys.readouterr().out
    legend = plot.scores(folder, labels=labels, color="Kind").get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["x", "y", "z", "no label"]


def test_a_parquet_file_of_labels_is_read_too(folder, tmp_path):
    pyarrow.parquet.write_table(pyarrow.table({"age": np.arange(12) + 0.5, "id": NAMES[::-1]}), tmp_path / "l.parquet")
    bigpca("report", folder, "--labels", tmp_path / "l.parquet")
    np.testing.assert_array_equal(unpack(data_of(folder)["scores"]["colouring"]["values"]), np.arange(12)[::-1] + 0.5)


def test_genotype_samples_with_numbers_for_names_are_told_apart_by_family(tmp_path):
    families, names = [f"{i // 2:02}" for i in range(12)], ["01", "02"] * 6
    bigpca("fit", write_bed(tmp_path / "g.bed", genotypes(12, 50), fid=families, iid=names), "-k", 3, "-o", tmp_path)
    rows = list(zip(families, names, GROUPS, strict=True))[::-1]
    labels = write_csv(tmp_path / "labels.csv", [["#FID", "IID", "site"], *rows])
    bigpca("report", tmp_path, "--labels", labels, "--color", "site")
    assert groups_of(tmp_path) == GROUPS
    assert data_of(tmp_path)["scores"]["names"] == names


def test_labels_go_by_order_only_for_as_many_unnamed_samples(tmp_path):
    folder = fitted_table(tmp_path, NAMES, "abcd", X, "--scores", "scores.npy")
    bigpca("report", folder, "--labels", write_csv(tmp_path / "all.csv", [["kind"], *GROUPS]))
    assert groups_of(folder) == GROUPS
    with pytest.raises(InputError, match=r"11 rows.*12 samples"):
        bigpca("report", folder, "--labels", write_csv(tmp_path / "short.csv", [["kind"], *GROUPS[1:]]))


@pytest.mark.parametrize(
    ("rows", "color", "message"),
    [
        ([["id", "kind"], *([f"other{i}", "x"] for i in range(12))], "kind", "No column of .* holds the samples"),
        ([["id", "kind"], ["s1", "x"], ["s1", "y"]], "kind", "more than one kind for 's1'"),
        ([["id", "kind"], ["s1", "x"]], "sort", "no column 'sort'.*'id', 'kind'"),
        ([["id", "kind", "age"], ["s1", "x", 3]], None, "which column.*'kind', 'age'"),
    ],
)
def test_labels_that_cannot_be_used_are_refused_and_the_old_report_stays(folder, tmp_path, rows, color, message):
    (folder / "report.html").write_text("earlier")
    with pytest.raises(InputError, match=message):
        bigpca("report", folder, "--labels", write_csv(tmp_path / "l.csv", rows), *["--color", color] * bool(color))
    assert (folder / "report.html").read_text() == "earlier"


def test_joined_cells_with_the_same_barcodes_are_told_apart_by_file(tmp_path):
    anndata = pytest.importorskip("anndata")
    for name in "ab":
        anndata.AnnData(matrix(6, 5), {"obs_names": list("ACGTNR")}).write_h5ad(tmp_path / f"{name}.h5ad")
    bigpca("fit", tmp_path / "a.h5ad", tmp_path / "b.h5ad", "-k", 2, "-o", tmp_path)
    rows = [(f"{'ab'[i // 6]}.h5ad", "ACGTNR"[i % 6], group) for i, group in enumerate(GROUPS)][::-1]
    labels = write_csv(tmp_path / "labels.csv", [["file", "cell", "site"], *rows])
    bigpca("report", tmp_path, "--labels", labels, "--color", "site")
    assert groups_of(tmp_path) == GROUPS


def test_a_tables_own_groups_colour_it(tmp_path):
    bigpca("fit", shared("tables/iris.csv"), "-o", tmp_path)
    bigpca("report", tmp_path)
    assert groups_of(tmp_path) == ["setosa"] * 50 + ["versicolor"] * 50 + ["virginica"] * 50


@pytest.mark.parametrize(("scale", "warned"), [("none", ["99.0% of PC1 comes from Assault"]), ("std", [])])
def test_the_report_says_when_one_features_units_dominate(tmp_path, scale, warned):
    bigpca("fit", shared("tables/USArrests.csv"), "-o", tmp_path, "--scale", scale)
    bigpca("report", tmp_path)
    assert re.findall(r"[\d.]+% of PC\d comes from \w+", text_of(tmp_path)) == warned


def test_the_report_tells_what_was_dropped_and_needs_no_scores(tmp_path):
    x = np.column_stack([X, np.ones(12)])
    x[:3, 0] = np.nan
    folder = fitted_table(tmp_path, NAMES, "abcde", x, "--missing", "median", "--no-scores")
    bigpca("report", folder)
    assert "all samples have the same value: &#39;e&#39;" in text_of(folder)
    assert "The median of each feature stood in for 3 missing values (5.0% of all)" in text_of(folder)
    assert "wrote no scores" in text_of(folder)


def test_a_folder_without_a_fit_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"no model\.npz"):
        bigpca("report", tmp_path)


def test_the_demo_ends_with_a_report_and_stays_inside_its_budget(tmp_path):
    printed = run("demo", "-o", tmp_path, "--samples", 60_000).stdout
    assert float(re.search(r"Peak memory was ([\d.]+) MB", printed)[1]) < 300
    assert "density of all 60,000 samples" in text_of(tmp_path)
    assert "bigpca demo -o" in text_of(tmp_path)


def test_notebook_summaries_hold_the_facts_with_names_as_text():
    x = np.random.default_rng(0).standard_normal((100, 3)) * [100, 1, 1]
    pca = library.PCA(2).fit(library.open(x).with_metadata(features=Labels.named(["<img src=x>", "b", "c"])))
    html = pca._repr_html_()
    assert "2 components of 100 samples × 3 features" in html
    assert "&lt;img src=x&gt;" in html
    assert "<img" not in html
    plan = library.plan(x, n_components=2)
    assert all(text in plan._repr_html_() for text in plan.facts().values())


@pytest.mark.parametrize(("third", "mixed"), [(2.98, True), (2, False)])
def test_components_that_other_samples_would_mix_are_named(third, mixed):
    axes = np.linalg.qr(np.random.default_rng(0).standard_normal((500, 4)))[0]
    page = library.PCA(2).fit(axes * [9, 3, third, 1])._repr_html_()
    assert ("PC2 and PC3 are within sampling error" in page) == mixed


def test_samples_without_scores_are_left_out_of_the_plots(tmp_path):
    x = genotypes(40, 300)
    x[[0, 7]] = np.nan
    bigpca("fit", write_bed(tmp_path / "g.bed", x), "-k", 2, "-o", folder := tmp_path / "out")
    bigpca("report", folder)
    scores, written = data_of(folder)["scores"], np.genfromtxt(folder / "pca.eigenvec", skip_header=1, usecols=-2)
    assert scores["total"] == scores["drawn"] == 38
    np.testing.assert_allclose(unpack(scores["columns"][0]), np.delete(written, [0, 7]))
    many = np.random.default_rng(0).normal(size=(40_000, 2))
    many[:20_000] = np.nan
    assert plot.scores(folder, scores=many).images
