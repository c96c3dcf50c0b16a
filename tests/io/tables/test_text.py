import gc
import gzip
import os
import re
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import bigpca
from bigpca.io.location import Location
from bigpca.io.tables import text, text_lines, text_parser
from tests.io.tables.reading import command, values
from tests.oracle import assert_equal_up_to_sign, assert_matches_svd
from tests.samples import matrix, shared

X = matrix(30, 3).round(4)
NAMES = [f"s{i}" for i in range(30)]
FRAME = pd.DataFrame(X, pd.Index(NAMES, name="who"), ["a", "b", "c"])
CLEAN = FRAME.to_csv()


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return bigpca.open(tmp_path / name, **options)

    return read


@pytest.fixture(params=["by columns", "by rows"])
def either_parser(request, monkeypatch):
    if request.param == "by rows":
        monkeypatch.setattr(text_parser, "_WIDEST", 0)


SAVED = {
    "clean": CLEAN,
    "tabs": FRAME.to_csv(sep="\t"),
    "spaces": FRAME.to_csv(sep=" "),
    "aligned": FRAME.to_csv(sep=" ").replace(" ", "   "),
    "decimal commas": FRAME.to_csv(sep=";", decimal=","),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("s7,", "\n,,,\n  \ns7,") + ",,,\n\n",
    "title": "Results, May 2020\n\n" + CLEAN,
    "padded title": "Results,,,\nExported,today,,\n,,,\n" + CLEAN,
    "comments": "# Program:featureCounts; Command: a b c\n" * 300 + CLEAN,
    "titles that are numbers": "2023,,,\n#1.2,,,\n30,3,,\n" + CLEAN,
    "long padded title": "Exported,by,Ann,\n" + CLEAN,
    "title with commas": "Results, May, 2020\nAnn, Bo, Cy, Di\n" + FRAME.to_csv(sep=";", decimal=","),
    "wide margin": CLEAN.replace("\n", ",,,,,,,,\n"),
    "bars": FRAME.to_csv(sep="|"),
    "single quotes": FRAME.to_csv(quoting=2, quotechar="'"),
    "totals": CLEAN + "Total,{:.4f},{:.4f},{:.4f}\n".format(*X.sum(axis=0)),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "quoted": FRAME.to_csv(quoting=1),
    "padded cells": CLEAN.replace(",", " , "),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter on rows": CLEAN.replace("\n", ",\n").replace("c,\n", "c\n"),
    "pandas index": CLEAN.replace("who", ""),
    "R write.csv": FRAME.to_csv(quoting=2).replace("who", ""),
    "R write.table": FRAME.to_csv(sep=" ", quoting=2).replace('"who" ', ""),
    "R with tabs": FRAME.to_csv(sep="\t").replace("who\t", ""),
    "unicode minus": CLEAN.replace("-", "−"),
}


@pytest.mark.parametrize("form", SAVED)
def test_forms_that_people_save_give_the_clean_table(form, read, either_parser, monkeypatch):
    monkeypatch.setattr(text_lines, "_BLOCK_BYTES", 200)
    source = read(SAVED[form])
    np.testing.assert_array_equal(values(source), X)
    assert source.features.names.tolist() == ["a", "b", "c"]
    assert source.samples.names.tolist() == NAMES and len(source.samples.columns) == 1


LONG = "a,b\n" + "1.5,2\n" * 3000


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace(str(X[0, 1]), "oops"), "line 2, column 'b': 'oops' is not a number"),
        (LONG + "\n3,oops\n", "line 3,003, column 'b': 'oops'"),
        ("a,b\n" + "1,skipped\n" * 150 + "1,2.5\n" * 900, "row 1, column 'b': 'skipped'"),
        (LONG + "a,b\n1,2\n", "line 3,002, column 'a': 'a'"),
        (LONG + "3\n1,2\n", "line 3,002, has 1 cell, and the table has 2 columns"),
        ("a,b,c\n1,2\n1,2,3\n4,5,6\n7,8,9\n1,1,1\n", "line 2, has 2 cells"),
        ('a,b\n"1,234",2\n"12,000",3\n', "'1,234' the mark could be a decimal one"),
        ("a;b\n1.234;2\n12.000;3\n", "'1.234' the mark could be a decimal one"),
        ("a\tb\n1.025\t974\n893\t1.310\n", "'1.025' the mark could be a decimal one"),
        ('a,b\n1.5,2\n"1,234",3\n', "line 3, column 'a': '1,234' is not a number.*thousands"),
        ("a;b\n1,5;2,5\n1,5;2.5\n", "line 3, column 'b': '2.5'"),
        ("a,b\n$1.5,2\n$2.5,3\n", r"'\$1.5' is not a number"),
        ("country,1990,1991\nChad,1.5,2.5\nPeru,3.5,1.5\n", "line 1 .* is a header or data"),
        ("400,402,404,406\n.1,.3,.2,.5\n.2,.1,.4,.3\n", "is a header or data"),
        ("1.5,oops,2.5\n1,2,3\n4,5,6\n", "is a header or data"),
        (CLEAN.replace("s3,", '"s3,').replace("s9,", '"s9",'), "line 5.*quote is left open"),
        (CLEAN.encode("utf-16"), "not utf-8 text.*--encoding"),
        (CLEAN.replace("s3", "é").encode("cp1252"), "not utf-8 text.*--encoding"),
        ("a,b\nx,y\nz,w\n", "no column of numbers"),
        (LONG + "1_2,3\n", "'1_2' is not a number"),
        ("a\n1,5\n2,5\n3,1\n", "line 1, has 1 cell"),
        ("5,,,\n1,7,3,9\n2,1,8,4\n6,6,1,2\n", "line 1 .* is a header or data"),
        ("a,b\n", "header and no rows"),
        ("\n\n", "is empty"),
    ],
    ids=lambda value: value[:30],
)
def test_what_could_be_misread_is_refused_with_its_cause(content, cause, read, either_parser):
    with pytest.raises(bigpca.InputError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ('a,b\n"1,234",2\n"12,000.5",3\n', {"decimal": "."}, [[1234, 2], [12000.5, 3]]),
        ("a;b\n1,234;2\n1.200,5;3\n", {"decimal": ","}, [[1.234, 2], [1200.5, 3]]),
        ("1,5;2,5\n1,1;2,2\n", {"delimiter": ";"}, [[1.5, 2.5], [1.1, 2.2]]),
        ("1,5;2,5\n1,1;2,2\n", {}, [[1.5, 2.5], [1.1, 2.2]]),
        ("g,a,,\nx,1,,\ny,2,see,note\nz,4,,\n", {}, [[1], [2], [4]]),
        ("#1.2,,\n2,2,\ng,a,b\nx,1,5\ny,3,2\n", {}, [[1, 5], [3, 2]]),
        ("g,a\nk;p;c,1\nk;p;f,3\n", {}, [[1], [3]]),
        ('g,a\n"x;y;z",1\n"u \\"v,w\\" t",3\n', {}, [[1], [3]]),
        ("when,a\n2020-01-01 10:00,1\n2020-01-01 11:00,3\n", {}, [[1], [3]]),
        ("gene,ID_1,ID_2\nx,1,2\ny,5,6\n", {}, [[1, 2], [5, 6]]),
        ("c,1990,1991\nChad,1,2\nPeru,3,4\n", {"header": True}, [[1, 2], [3, 4]]),
        ("a\tb\n1.025\t974\n0\t120\n", {}, [[1.025, 974], [0, 120]]),
        ("x,\ny,2\nz,5\nw,1\n", {"header": False}, [[np.nan], [2], [5], [1]]),
        ("a,b\n12.345,1\n100,2\n", {}, [[12.345, 1], [100, 2]]),
        ("NA,2\n1,3\n4,5\n", {}, [[np.nan, 2], [1, 3], [4, 5]]),
        ("a,b\nNA,n/a\n,1\nNuLL,#N/A\n", {}, [[np.nan, np.nan], [np.nan, 1], [np.nan, np.nan]]),
        ("5.1,3.5,setosa\n4.9,3,setosa\n", {}, [[5.1, 3.5], [4.9, 3]]),
        (",0,1\n0,7,8\n1,9,3\n", {}, [[7, 8], [9, 3]]),
        ("0,1\n7.5,8\n9,3\n", {}, [[7.5, 8], [9, 3]]),
        ("# a b\n1 2\n3 4\n", {}, [[1, 2], [3, 4]]),
        ("Unnamed: 0,zip,lipid,SampleID\n0,02139,5,77\n1,01002,6,78\n", {}, [[5], [6]]),
        ("id,x1,x2,y\n1,2,3,4\n5,6,7,8\n", {"columns": ["y,id", "x*"], "drop_columns": "x1"}, [[4, 1, 3], [8, 5, 7]]),
        ("g\ta\nk;p;c;o\t1\nk;p;c;f\t3\n", {"name": "t.tsv"}, [[1], [3]]),
        ("who,,a\nx,0,5\ny,1,6\n", {}, [[5], [6]]),
        ("k,x\n1,2\n5,6\n", {"id_column": "k"}, [[2], [6]]),
        ("é,x\n1,2\n5,6\n".encode("utf-16"), {"encoding": "utf-16"}, [[1, 2], [5, 6]]),
    ],
)
def test_rules_and_options_pick_the_numbers(content, options, expected, read, either_parser):
    np.testing.assert_array_equal(values(read(content, **options)), expected)


@pytest.mark.parametrize("block", [10, 70, 10_000])
def test_footer_rows_may_hold_anything(block, read, monkeypatch):
    monkeypatch.setattr(text_lines, "_BLOCK_BYTES", block)
    content = CLEAN + '\nSource: WHO\n"Two\nlines",see,the,notes\n,,,\nEnd\n\n'
    with pytest.raises(bigpca.InputError, match="--footer-rows"):
        read(content)
    np.testing.assert_array_equal(values(read(content, footer_rows=3)), X)


def test_quoted_line_breaks_survive_any_block_edge(read, monkeypatch):
    monkeypatch.setattr(text_lines, "_BLOCK_BYTES", 70)
    frame = FRAME.rename(index=lambda name: f'{name}, "the"\nsecond line')
    assert read(frame.to_csv()).samples.names.tolist() == frame.index.tolist()


def test_gzip_is_read_and_a_truncated_file_is_refused(read):
    packed = gzip.compress(CLEAN.encode())
    np.testing.assert_array_equal(values(read(packed, "t.csv.gz")), X)
    with pytest.raises(bigpca.InputError, match="Cannot read"):
        read(packed[:-30], "t.csv.gz")


def test_a_file_is_parsed_once_and_its_scratch_file_goes_with_it(read, tmp_path, monkeypatch, client):
    monkeypatch.setenv("BIGPCA_SCRATCH", str(tmp_path))
    x = matrix(40, 1500)
    source = read(pd.DataFrame(x).add_prefix("g").to_csv(index=False))
    before = (path := tmp_path / "t.csv").stat()
    path.write_bytes(b"x" * before.st_size)  # Unreadable now, in a way that its fingerprint does not show.
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_matches_svd(bigpca.PCA(3, svd_solver="randomized").fit(source), x)
    assert_matches_svd(bigpca.PCA(3, client=client).fit(bigpca.open(source)), x)
    source = read(CLEAN)
    assert any(file.path.startswith(f"{tmp_path}/bigpca-scratch") for file in source.traits.files)
    path = source.traits.files[-1].path
    del source
    gc.collect()
    assert not os.path.exists(path)


def test_parsing_holds_a_few_blocks_whatever_the_size(tmp_path, monkeypatch):
    monkeypatch.setattr(text_lines, "_BLOCK_BYTES", 100_000)
    (tmp_path / "t.csv").write_text("a,b,c,d\n" + "1.25,2.25,3.25,4.25\n" * 1_000_000)
    tracemalloc.start()
    source = bigpca.open(tmp_path / "t.csv")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert source.shape == (1_000_000, 4) and peak < 6_000_000


def test_labels_are_read_as_written(tmp_path):
    (tmp_path / "l.tsv").write_text("#IID\tgroup\tage\n007\tNA\t3\n\t\t\n8\t\t4\n")
    labels = next(text.label_batches(Location.of(tmp_path / "l.tsv"), ["#IID", "group"]))
    assert {name: column.tolist() for name, column in labels.columns.items()} == {
        "#IID": ["007", "8"],
        "group": ["NA", ""],
    }


def test_a_single_column_keeps_every_row(tmp_path):
    (tmp_path / "l.tsv").write_text("kind\nx\ny\nz\nx\ny\n")
    assert next(text.label_batches(Location.of(tmp_path / "l.tsv")))["kind"].tolist() == list("xyzxy")


def test_transform_matches_features_by_name_and_lists_absent_ones(read):
    pca = bigpca.PCA(2).fit(read(CLEAN))
    shuffled = read(FRAME[["c", "a", "b"]].assign(extra=1.5).to_csv(), "u.csv")
    np.testing.assert_allclose(pca.transform(shuffled).compute(), pca.transform(X), atol=1e-12)
    with pytest.raises(bigpca.InputError, match=r"lacks 2 .*'a', 'c'"):
        pca.transform(read(FRAME[["b"]].to_csv(), "v.csv"))


def test_usarrests_gives_the_numbers_that_r_prints(tmp_path, capsys):
    command("fit", shared("tables/USArrests.csv"), "--scale", "std", "-o", tmp_path / "out")
    assert "labels, not features: 'State'" in capsys.readouterr().out
    pca = bigpca.load(tmp_path / "out" / "model.npz")
    np.testing.assert_allclose(
        np.sqrt(pca.explained_variance_), [1.5748783, 0.9948694, 0.5971291, 0.4164494], atol=6e-8
    )
    assert_equal_up_to_sign(pca.components_.T[:, :1], np.c_[[-0.5358995, -0.5831836, -0.2781909, -0.5434321]], 6e-8)
    assert pd.read_csv(tmp_path / "out" / "scores.tsv", sep="\t")["State"][0] == "Alabama"


def test_iris_gives_the_dense_answer():
    path = shared("tables/iris.csv")
    assert_matches_svd(bigpca.PCA().fit(path), pd.read_csv(path).iloc[:, :4].to_numpy())


def test_genes_as_rows_keep_their_numeric_ids_as_names(tmp_path):
    path = shared("expression/GSE60450_Lactation-GenewiseCounts.txt")
    counts = pd.read_csv(path, sep="\t", index_col=0).drop(columns="Length").T
    command("fit", path, "--transpose", "--drop-columns", "Length", "-k", 3, "-o", tmp_path / "out")
    pca = bigpca.load(tmp_path / "out" / "model.npz")
    truth = np.linalg.svd(counts - counts.mean(), compute_uv=False)[:3]
    np.testing.assert_allclose(pca.singular_values_, truth, rtol=1e-9)
    assert pca.feature_names_in_.tolist() == counts.columns.astype(str).tolist()
    assert pd.read_csv(tmp_path / "out" / "scores.tsv", sep="\t").iloc[:, 0].tolist() == counts.index.tolist()


@pytest.mark.parametrize("title", ["Sales by year,,,,", "2023,,,,", ",Sales,,,", "Date,2023-01-01,,,"])
def test_a_padded_title_is_never_the_header_of_years(title, read):
    table = "Country,2019,2020,2021,2022\nA,1.5,5,2,1\nB,2.5,3,9,4\nC,4.5,4,1,2\n"
    with pytest.raises(bigpca.InputError, match=r"line 2 .* is a header or data"):
        read(f"{title}\n{table}")
    source = read(f"{title}\n{table}", header=True)
    assert source.shape == (3, 4) and source.features.names.tolist() == ["2019", "2020", "2021", "2022"]


def test_columns_that_may_be_no_features_are_named(read):
    frame = FRAME.assign(Total=FRAME.sum(axis=1)).set_axis(pd.RangeIndex(1001, 1031, name="Patient No"))
    counting, totals = read(frame.to_csv()).traits.notes
    assert "count the rows: 'Patient No'" in counting and "totals: 'Total'" in totals


def test_messages_name_the_remedy_that_fits(tmp_path):
    (path := tmp_path / "t.csv").write_text("a,b,Notes\n1,2,\n3,,\n")
    assert "without a value: 'Notes'." in bigpca.open(path).traits.notes[-1]
    with pytest.raises(bigpca.InputError, match=r"key does not apply.*delimiter"):
        bigpca.open(path, key="a")
    path.write_text("a,b\n1,2\n3,58%\n")
    with pytest.raises(bigpca.InputError, match="Write it as a plain number"):
        bigpca.open(path)
    with pytest.raises(bigpca.InputError, match="as CSV"):
        bigpca.open(path.rename(tmp_path / "t.xlsx"))


def test_a_wide_table_is_refused_before_it_fills_the_budget_and_fits_in_the_one_named(tmp_path):
    rows = np.random.default_rng(0).integers(10, 99, (9, 100_000)).tolist()
    lines = [",".join(f"g{j}" for j in range(100_000)), *(",".join(map(str, row)) for row in rows)]
    (path := tmp_path / "t.csv").write_text("\n".join(lines))
    code = (
        "import atexit, bigpca.cli, bigpca.resources as m, runpy; atexit.register(lambda: print(m.peak_memory()));"
        "runpy.run_module('bigpca', run_name='__main__')"
    )

    def fit(megabytes):
        words = ["fit", path, "-k", "2", "-o", tmp_path / "out", "--memory", f"{megabytes}MB"]
        done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
        assert int(done.stdout.split()[-1]) <= megabytes * 1e6
        return done

    assert fit(int(re.search(r"at least (\d+) MB", fit(150).stderr)[1])).returncode == 0
