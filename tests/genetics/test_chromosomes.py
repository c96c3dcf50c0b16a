import numpy as np
import pytest

import bigpca
from tests.genetics.making import tool, write_vcf
from tests.samples import genotypes, write_bed

HUMAN = [*map(str, range(1, 23))]


def vcf_on(path, chromosomes, declared=True):
    lines = write_vcf(path, genotypes(12, len(chromosomes))).read_text().splitlines()
    top, records = lines[: -len(chromosomes)], lines[-len(chromosomes) :]
    records = [name + line[1:] for name, line in zip(chromosomes, records, strict=True)]
    path.write_text(
        "\n".join([top[0], *(f"##contig=<ID={name}>" for name in chromosomes if declared), *top[2:], *records, ""])
    )
    return path


def kept(path, **options):
    return bigpca.filter_genotypes(path, **options).features["CHROM"].tolist()


@pytest.mark.parametrize(("species", "pairs"), [("--sheep", 26), ("--cow", 29), ("--chr-set 24", 24), ("--mouse", 19)])
@pytest.mark.parametrize("codes", ["MT", "26"])
def test_chromosomes_follow_the_set_that_plink_declares(tmp_path, species, pairs, codes, capfd):
    autosomes = [*map(str, range(1, pairs + 1))]
    given = ["--vcf", vcf_on(tmp_path / "in.vcf", [*autosomes, "X"]), *species.split(), "--output-chr", codes]
    tool("plink2", *given, "--make-pgen", "--export", "vcf", "--out", tmp_path / "g")
    for export in (["vcf", "bgz"], ["bcf"]):
        tool("plink2", *given, "--export", *export, "--out", tmp_path / "g")
    for name in ("g.pgen", "g.vcf", "g.vcf.gz", "g.bcf"):
        assert bigpca.PCA(2).fit(tmp_path / name).model_.features["CHROM"].tolist() == autosomes
    assert "chrSet" not in capfd.readouterr().err


@pytest.mark.parametrize("prefix", ["", "chr"])
def test_high_numbers_in_a_vcf_are_refused_until_the_file_or_the_user_settles_them(tmp_path, prefix):
    names = [f"{prefix}{number}" for number in range(1, 25)]
    path = vcf_on(tmp_path / "g.vcf", names)
    with pytest.raises(bigpca.InputError, match=r"23, 24 may be autosomes.*--autosomes"):
        bigpca.PCA(2).fit(path)
    assert kept(path, autosomes=22) == names[:22]
    assert bigpca.PCA(2).fit(bigpca.filter_genotypes(path, autosomes=24)).n_features_in_ == 24
    assert kept(vcf_on(path, [*names, f"{prefix}X"])) == names


@pytest.mark.parametrize(
    ("more", "last_position", "autosomes"),
    [
        ("23", 9_000_000, ""),
        ("23 24 25 26", 16_000, "25"),
        ("23 24 25 26 27 28 29", 9_000_000, "23 24 25 26 27 28 29"),
        ("23 24 25 26", 9_000_000, None),
        ("23 24 25 26 27", 9_000_000, None),
        ("23 24 MT", 16_000, None),
        ("chr23 chr24", 9_000_000, None),
    ],
)
def test_a_bim_is_human_unless_it_shows_otherwise(tmp_path, more, last_position, autosomes):
    names = HUMAN + more.split()
    positions = np.append(np.arange(1, len(names)), last_position)
    bed = write_bed(tmp_path / "g.bed", genotypes(8, len(names)), chromosome=names, bp_position=positions)
    if autosomes is None:
        with pytest.raises(bigpca.InputError, match="--autosomes"):
            kept(bed)
    else:
        assert kept(bed) == HUMAN + autosomes.split()


def test_contigs_that_the_header_lacks_print_nothing(tmp_path, capfd):
    assert bigpca.open(vcf_on(tmp_path / "g.vcf", [f"locus{j}" for j in range(30)], False)).shape == (12, 30)
    assert capfd.readouterr().err == ""
