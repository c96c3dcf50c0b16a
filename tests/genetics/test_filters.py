import json

import numpy as np
import pytest

import bigpca
from bigpca import filter_genotypes
from bigpca.cli import commands
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Runtime
from bigpca.genetics.filters import Filters, apply_filters, autosomal_variants
from bigpca.genetics.formats import allele_counts
from tests.genetics.making import tool, values
from tests.samples import genotypes, matrix, shared, write_bed


def filtered(data, client=None, **options):
    with Runner(Runtime(client=client)) as runner:
        return apply_filters(bigpca.open(data), Filters(**options), runner), runner.count


@pytest.fixture(scope="module")
def uneven():
    """Rates that often equal the thresholds, and a variant with no call."""
    random = np.random.default_rng(1)
    counts = random.binomial(2, random.choice([0.04, 0.1, 0.5, 0.95], 200), (100, 200)).astype(np.float32)
    counts[random.random((100, 200)) < random.uniform(0, 0.4, (100, 1)) * random.choice([0, 0.2, 1], 200)] = np.nan
    counts[:, 7] = np.nan
    return counts


@pytest.fixture(scope="module")
def bed(tmp_path_factory, uneven):
    folder = tmp_path_factory.mktemp("filters")
    (folder / "samples.txt").write_text("".join(f"f{i // 2} s{i}\n" for i in range(0, 100, 5)))
    (folder / "variants.txt").write_text("".join(f"v{j}\n" for j in range(0, 200, 2)))
    return write_bed(folder / "g.bed", uneven, fid=[f"f{i // 2}" for i in range(100)])


@pytest.mark.parametrize(
    ("options", "passes"),
    [
        ({"maf": 0.05}, 1),
        ({"geno": 0.2}, 1),
        ({"geno": 0}, 1),
        ({"mind": 0.1}, 1),
        ({"mind": 0.9, "maf": 0.1}, 1),
        ({"keep": "samples.txt", "exclude": "variants.txt", "maf": 0, "geno": 1}, 0),
        ({"remove": "samples.txt", "extract": "variants.txt", "mind": 0.12, "geno": 0.1, "maf": 0.05}, 2),
    ],
)
def test_filters_leave_what_plink_leaves_in_the_fewest_passes(bed, uneven, tmp_path, options, passes):
    options = {name: bed.parent / value if isinstance(value, str) else value for name, value in options.items()}
    flags = [word for name, value in options.items() for word in (f"--{name}", value)]
    tool(
        "plink2", "--bfile", bed.with_suffix(""), *flags, "--write-snplist", "--write-samples", "--out", tmp_path / "p"
    )
    result, count = filtered(bed, **options)
    assert result.source.features.names.tolist() == (tmp_path / "p.snplist").read_text().split()
    assert result.source.samples.names.tolist() == (tmp_path / "p.id").read_text().split()[3::2]
    np.testing.assert_array_equal(
        values(result.source), uneven[result.sample_status == ""][:, result.variant_status == ""]
    )
    assert count == passes


def test_dense_genotypes_and_a_cluster_give_the_same_reasons(bed, uneven, client, monkeypatch):
    options = {"mind": 0.1, "geno": 0.1, "maf": 0.05}
    monkeypatch.setattr(allele_counts, "_LARGEST_PANEL", 0)
    expected, _ = filtered(bed, **options)
    for result, _ in (filtered(bed, client, **options), filtered(bigpca.open(uneven, genotypes=True), **options)):
        np.testing.assert_array_equal(result.sample_status, expected.sample_status)
        np.testing.assert_array_equal(result.variant_status, expected.variant_status)


def test_the_command_counts_everything_it_leaves_out_by_reason(bed, tmp_path):
    options = {"remove": bed.parent / "samples.txt", "mind": 0.12, "geno": 0.1, "maf": 0.05}
    flags = [f"--{name}={value}" for name, value in options.items()] + ["--exclude-regions=chr1:1-9,001"]
    commands.main(["fit", str(bed), "-k2", f"-o{tmp_path}/out", "--memory=8GB", *flags], standalone_mode=False)
    result, _ = filtered(bed, exclude_regions="1:1-9001", **options)
    notes = json.loads((tmp_path / "out/summary.json").read_text())["notes"]
    status = [*result.sample_status, *result.variant_status]
    assert (status.count("remove"), status.count("region")) == (20, 10)
    for reason in ("remove", "region", "mind", "geno", "maf"):
        assert any(note.startswith(f"Left out {status.count(reason)} ") and reason in note for note in notes)
    assert len((tmp_path / "out/pca.eigenvec").read_text().splitlines()) == 1 + result.source.shape[0]


@pytest.mark.parametrize(
    "text",
    [
        "s3\ns8\n",
        "f1 s3\nf4\ts8 0 0 1 -9\n",
        "\ufeff#FID\tIID\r\n\r\nf1\ts3\r\nf4\ts8",
        "iid,population\ns3,Han Chinese\ns8,Yoruba\n",
        "Sample list of May\nIID;FID\ns3;f1\n;\ns8;f4\n",
        '"","FID","IID"\n"1","f1","s3"\n"2","f4","s8"\n',
        '"FID" "IID"\n"1" "f1" "s3"\n"2" "f4" "s8"\n',
        "site\tIID\n\ts3\nNew York\ts8\n",
        "f1, s3\nf4, s8\nf9, s9\n",
    ],
)
def test_sample_lists_are_read_as_people_save_them(bed, tmp_path, text):
    (tmp_path / "list").write_bytes(text.encode())
    assert filter_genotypes(bed, keep=tmp_path / "list").samples.names.tolist() == ["s3", "s8"]


@pytest.mark.parametrize("text", ["v3 v8", "\ufeffSNP\r\nv8\r\nv3\r\n", '"v3","v8"', "1;v3;5\n1;v8;9\n"])
def test_variant_lists_are_read_as_people_save_them(bed, tmp_path, text):
    (tmp_path / "list").write_bytes(text.encode())
    assert filter_genotypes(bed, extract=str(tmp_path / "list")).features.names.tolist() == ["v3", "v8"]


def test_names_can_be_given_directly_and_absent_ones_are_counted(bed):
    source = filter_genotypes(bed, keep=["s8", ("f1", "s3"), ("f0", "s4"), "nobody"], extract=np.array(["v5", "v1"]))
    assert (source.samples.names.tolist(), source.features.names.tolist()) == (["s3", "s8"], ["v1", "v5"])
    assert "The input lacks 2 samples of the list for --keep." in source.traits.notes


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.txt", "1.0 2001 4001 a\n1 3000 3500 inner\n2 1 99999 other\n"),
        ("r.csv", 'High LD\nChr,Start,End\nchr1,2.001e+03,"4,001"\n'),
        ("r.txt", "# comment\nCHR1:2,001-4,001\n"),
        ("r.bed", "track name=ld\nchr1\t1001\t4001\n"),
    ],
)
def test_regions_include_both_ends(bed, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    result, _ = filtered(bed, exclude_regions=tmp_path / name)
    assert np.flatnonzero(result.variant_status == "region").tolist() == [2, 3, 4]


def test_public_high_ld_regions_remove_what_plink_removes(tmp_path):
    hm3, regions = shared("hapmap3_1kg_pair/hm3.bed"), shared("high_ld_regions/high-LD-regions-hg19-GRCh37.txt")
    tool(
        "plink2",
        "--bfile",
        hm3.with_suffix(""),
        "--exclude",
        "bed1",
        regions,
        "--write-snplist",
        "--out",
        tmp_path / "p",
    )
    kept = filter_genotypes(hm3, exclude_regions=regions).features.names.tolist()
    assert kept == (tmp_path / "p.snplist").read_text().split() and len(kept) < 14079


@pytest.mark.parametrize(
    ("chromosomes", "options", "kept"),
    [
        ("1 23 24 25 26 0", {}, "1 25 0"),
        ("1 chrX Y MT XY 0", {}, "1 XY 0"),
        ("1 23 24 X", {}, "1 23 24"),
        ("1 chr23 chr24", {"autosomes": 24}, "1 chr23 chr24"),
        ("1 23 26 29 X", {}, "1 23 26 29"),
        ("1 23 26 29", {"exclude": ["v3"]}, "1 23 26"),
        ("1 23 26 27 28 30 X", {"autosomes": 26}, "1 23 26"),
        ("18 19 20 21 22", {"autosomes": 18}, "18 21"),
    ],
)
def test_sex_chromosomes_are_left_out_once_and_a_later_fit_respects_that(tmp_path, chromosomes, options, kept):
    bed = write_bed(tmp_path / "g.bed", genotypes(8, len(chromosomes.split())), chromosome=chromosomes.split())
    source = filter_genotypes(bed, **options)
    assert source.features["CHROM"].tolist() == kept.split()
    assert autosomal_variants(source) is source


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"maf": 5}, "from 0 to 0.5"),
        ({"geno": float("nan")}, "from 0 to 1"),
        ({"keep": ["nobody"]}, "no samples.* like 's0'"),
        ({"extract": []}, "no variants"),
        ({"remove": [("s3", "CEU")]}, "mentions the sample 's3'"),
        ({"keep": "absent.txt"}, "absent.txt"),
        ({"exclude_regions": ["6 25.5 33.5"]}, "base pairs"),
        ({"exclude_regions": [(6, 9, 3)]}, "not a region"),
    ],
)
def test_unusable_filters_are_refused_with_the_cause(bed, options, message):
    with pytest.raises(bigpca.InputError, match=message):
        filter_genotypes(bed, **options)


def test_filters_need_genotypes():
    with pytest.raises(bigpca.InputError, match="--maf filters genotypes"):
        filter_genotypes(matrix(10, 4), maf=0.1)
