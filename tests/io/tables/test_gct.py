"""A GCT file gives its columns as samples, and is checked against its own second line."""

import gzip

import numpy as np
import pytest

import bigpca
from tests.io.tables.reading import values

X = np.random.default_rng(0).normal(size=(12, 3)).round(3)
GENES = [str(100 + i) for i in range(12)]


def lines(version):
    """Gene names, descriptions and sample names are all numbers, so only the format tells them from the values."""
    body = [[gene, *[str(i)] * (1 if version == 2 else 2), *map(str, X[i])] for i, gene in enumerate(GENES)]
    if version == 2:
        return [["#1.2"], ["12", "3"], ["Name", "Description", "1", "2", "3"], *body]
    fields = [[f"field{i}", "na", "na", "10", "20", str(i)] for i in range(10)]
    return [["#1.3"], ["12", "3", "2", "10"], ["id", "length", "chr", "1", "2", "3"], *fields, *body]


def write(path, rows, width=0):
    text = "".join("\t".join(row + [""] * (width - len(row))) + "\r\n" for row in rows).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(("name", "width"), [("a.gct", 0), ("a.gct.gz", 0), ("padded.gct", 8)])
def test_columns_are_samples_and_descriptions_are_labels(version, name, width, tmp_path):
    source = bigpca.open(write(tmp_path / name, lines(version), width))
    np.testing.assert_array_equal(values(source), X.T)
    assert source.samples.names.tolist() == ["1", "2", "3"] and source.features.names.tolist() == GENES
    if version == 3:
        assert source.samples["field9"].tolist() == ["10", "20", "9"]


def test_rows_and_columns_can_be_left_out(tmp_path):
    source = bigpca.open(write(tmp_path / "a.gct", lines(3)), drop_rows="100", drop_columns="2")
    np.testing.assert_array_equal(values(source), X[1:, [0, 2]].T)
    assert source.samples["field0"].tolist() == ["10", "0"]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (lines(2)[:-1], "11 rows of numbers, and its second line says 12"),
        ([["#1.2"], ["12", "2"], *lines(2)[2:]], "line 3, has 5 cells"),
        (lines(2)[2:], "does not begin as a GCT file"),
        (lines(3)[:5], "no rows"),
    ],
)
def test_a_file_that_disagrees_with_its_sizes_is_refused(rows, cause, tmp_path):
    with pytest.raises(bigpca.InputError, match=cause):
        bigpca.open(write(tmp_path / "a.gct", rows))
