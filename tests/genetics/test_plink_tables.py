import numpy as np
import pytest

import bigpca
from bigpca.genetics.formats import plink_tables
from tests.genetics.making import values
from tests.samples import genotypes, write_bed


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(plink_tables, "_PIECE", 200)


@pytest.fixture
def bed(tmp_path):
    return write_bed(tmp_path / "g.bed", genotypes(10, 40), fid=[f"f{i}" for i in range(10)])


def labels(path):
    source = bigpca.open(path)
    return {name: column.tolist() for name, column in (source.samples.columns | source.features.columns).items()}


def rewrite(path, change):
    rows = [line.split() for line in path.read_text().splitlines()]
    path.write_bytes(change(rows).encode())


def lines(rows, between="\t", end="\n"):
    return "".join(between.join(row) + end for row in rows)


SAVED = {
    "padded": lambda rows: lines(([" ", *row] for row in rows), "  \t "),
    "windows": lambda rows: "\ufeff" + lines(rows, end="\r\n"),
    "old mac": lambda rows: lines(rows, end="\r"),
    "empty rows": lambda rows: "\n\n" + lines(rows, end="\n \t\n"),
    "no last newline": lambda rows: lines(rows).rstrip(),
    "comment": lambda rows: "# Cohort of 2020\n" + lines(rows),
    "quoted": lambda rows: lines([f'"{field}"' for field in row] for row in rows),
}


@pytest.mark.parametrize("form", SAVED)
def test_tables_as_people_save_them_give_the_same_labels(bed, form):
    clean = labels(bed)
    for suffix in (".bim", ".fam"):
        rewrite(bed.with_suffix(suffix), SAVED[form])
    assert labels(bed) == clean


@pytest.mark.parametrize(
    ("suffix", "change"),
    [
        (".fam", lambda rows: "FID IID PAT MAT SEX PHENO\n" + lines(rows)),
        (".fam", lambda rows: "family person father mother sex status\n" + lines(rows)),
        (".fam", lambda rows: lines(row[:5] for row in rows)),
        (".fam", lambda rows: lines([*row, "1.5", "NA"] for row in rows)),
        (".bim", lambda rows: "CHR SNP CM BP A1 A2\n" + lines(rows)),
        (".bim", lambda rows: lines(row[:2] + row[3:] for row in rows)),
        (".bim", lambda rows: lines([*row[:3], f"{int(row[3]):e}", *row[4:]] for row in rows)),
    ],
)
def test_headers_and_optional_columns_change_nothing(bed, suffix, change):
    clean = labels(bed)
    rewrite(bed.with_suffix(suffix), change)
    assert labels(bed) == clean


def test_long_and_accented_names_are_kept_whole(tmp_path):
    ids, alleles = ["v" * size for size in range(30, 70)], ["A" * size for size in range(1, 41)]
    found = labels(write_bed(tmp_path / "g.bed", genotypes(2, 40), sid=ids, allele_1=alleles))
    assert (found["ID"], found["ALT"]) == (ids, alleles)
    (tmp_path / "g.fam").write_text("0 Zoë 0 0 0 -9\n0 李#1 0 0 0 -9\n", "utf-8")
    assert labels(tmp_path / "g.bed")["IID"] == ["Zoë", "李#1"]


def test_alleles_coded_as_numbers_are_named_as_the_cause_of_a_poor_match(bed, tmp_path):
    coded = write_bed(tmp_path / "coded.bed", genotypes(10, 40), allele_1=["1"] * 40, allele_2=["2"] * 40)
    with pytest.raises(bigpca.InputError, match=r"model has 'G/A'.* input '2/1'"):
        bigpca.PCA(2).fit(bed).transform(coded)


def test_samples_may_share_an_iid_but_not_an_fid_too(tmp_path):
    iids = ["a", "b", "a"]
    assert labels(write_bed(tmp_path / "g.bed", genotypes(3, 5), iid=iids, fid=["1", "1", "2"]))["IID"] == iids
    with pytest.raises(bigpca.InputError, match="more than one sample named '1 a'"):
        bigpca.open(write_bed(tmp_path / "g.bed", genotypes(3, 5), iid=iids, fid=["1", "1", "1"]))


def test_a_negative_position_deletes_a_variant_as_in_plink(tmp_path):
    counts = genotypes(6, 3)
    source = bigpca.open(write_bed(tmp_path / "g.bed", counts, bp_position=[5, -7, 9]))
    np.testing.assert_array_equal(values(source), counts[:, [0, 2]])
    assert source.traits.notes == ("Left out 1 variant with a negative position.",)


@pytest.mark.parametrize(
    ("suffix", "change", "message"),
    [
        (".bim", lambda rows: lines([*rows[:30], rows[30][:4], *rows[31:]]), "line 31 of .*g.bim"),
        (".bim", lambda rows: lines([*rows[:-1], ["1", "v", "0", "1.5", "A", "G"]]), "line 40 .* whole number"),
        (".bim", lambda rows: lines(rows[1:]), "39 variants"),
        (".bim", lambda rows: lines(rows, ","), "1 column.* spaces or tabs"),
        (".bim", lambda rows: "x" * 17_000_000, "limit"),
        (".fam", lambda rows: "x " * 200_000, "columns"),
        (".fam", lambda rows: "\n", "empty"),
        (".fam", lambda rows: lines([*rows[:-2], [*rows[-2][:5], '"1'], rows[-1]]), "Cannot read line"),
        (".fam", lambda rows: "#FID IID\n", "nothing else"),
        (".fam", lambda rows: lines(rows).encode("utf-16-le").decode(), "UTF-8"),
    ],
)
def test_a_damaged_table_is_refused_with_its_cause(bed, suffix, change, message):
    rewrite(bed.with_suffix(suffix), change)
    with pytest.raises(bigpca.InputError, match=message):
        bigpca.open(bed)
