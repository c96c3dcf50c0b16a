import gzip
import shutil
import sys

import fsspec
import numpy as np
import pytest
import zarr

import bigpca
from bigpca.blocks.base import Workspace
from bigpca.cli import commands
from bigpca.engine.cache import cache_packed
from bigpca.io.metadata import Tile
from tests.genetics.making import tool, values, write_records, write_vcf, write_vcz
from tests.oracle import assert_equal_up_to_sign, assert_matches_svd
from tests.samples import genotypes, shared

NAMES = ["g.bed", "g.pgen", "z.pvar.zst", "g.vcf", "g.vcf.gz", "g.bcf", "2.vcz", "3.vcz"]
PREPROCESSING = {"scale": "binomial", "missing": "mean"}


@pytest.mark.parametrize("name", NAMES)
def test_every_format_gives_the_same_calls_labels_and_components(formats, counts, name):
    source = bigpca.open(formats / name)
    assert source.storage.kind == "packed"
    assert source.samples.names.tolist() == [f"s{i}" for i in range(101)]
    last = {column: labels[-1] for column, labels in source.features.columns.items()}
    assert last == {"ID": "v399", "CHROM": "1", "POS": 399001, "REF": "G", "ALT": "A"}
    for _ in range(3):  # Decoded, decoded and kept, and read back.
        np.testing.assert_array_equal(values(source), counts)
        part = source.read(Tile(slice(7, 90), slice(65, 143)), Workspace())
        np.testing.assert_array_equal(part.to_array(), counts[7:90, 65:143])
    assert_matches_svd(bigpca.PCA(3, svd_solver="randomized").fit(formats / name), counts, **PREPROCESSING)


@pytest.mark.parametrize("name", ["g.pgen", "g.bcf", "3.vcz"])
def test_workers_read_subsets_of_every_format(formats, counts, client, name):
    rows, columns = np.arange(101) % 7 > 0, np.random.default_rng(0).permutation(400)[:300]
    source = bigpca.open(formats / name).select(rows, columns)
    assert not source.traits.local
    assert_matches_svd(bigpca.PCA(3, client=client).fit(source), counts[rows][:, columns], **PREPROCESSING)


def test_a_pgen_is_decoded_only_twice_if_there_is_scratch_space(formats, counts, tmp_path, monkeypatch):
    for suffix in ("pgen", "pvar", "psam"):
        shutil.copy(formats / f"g.{suffix}", tmp_path)
    with cache_packed(bigpca.open(tmp_path / "g.pgen")) as source:
        values(source), values(source)
        (tmp_path / "g.pgen").write_bytes(b"")
        np.testing.assert_array_equal(values(source), counts)
    monkeypatch.setenv("BIGPCA_SCRATCH", str(tmp_path / "absent"))
    with cache_packed(bigpca.open(formats / "g.pgen")) as source:
        for _ in range(3):
            np.testing.assert_array_equal(values(source), counts)


def test_dosages_are_used_where_a_pgen_has_them(tmp_path, counts):
    dosages = np.abs(counts - np.random.default_rng(0).uniform(0, 0.4, counts.shape) * (np.arange(400) > 300))
    text = [("A", [f"{x:.5f}".replace("nan", ".") for x in column]) for column in dosages.T]
    vcf = write_records(tmp_path / "d.vcf", text, "DS")
    tool("plink2", "--vcf", vcf, "dosage=DS", "--make-pgen", "--out", tmp_path / "d")
    source = bigpca.open(tmp_path / "d.pgen")
    np.testing.assert_allclose(values(source), dosages, atol=1e-4)
    assert_matches_svd(bigpca.PCA(3).fit(source), values(source), **PREPROCESSING)
    with pytest.raises(bigpca.InputError, match=r"no genotypes .* dosage=DS"):
        bigpca.open(vcf)


def test_half_calls_are_missing_haploid_calls_count_twice_and_multiallelic_sites_are_counted(tmp_path):
    records = [
        ("A", ["0/.", "./1", ".|.", "1|0"]),
        ("A,T", ["0/2", "1/1", "0/1/2", "0/0"]),
        ("A", ["0", "1", ".", "0/1"]),
        ("A", ["1", "0", ".", "1"]),
        (".", ["0/0", "0/0", "./.", "0"]),
    ]
    source, nan = bigpca.open(write_records(tmp_path / "g.vcf", records)), np.nan
    np.testing.assert_array_equal(
        values(source).T, [[nan, nan, nan, 1], [0, 2, nan, 1], [2, 0, nan, 2], [0, 0, nan, 0]]
    )
    assert source.features.names.tolist() == ["v0", "v2", "v3", "v4"]
    assert source.traits.notes == ("Left out 1 variant with more than two alleles.",)


@pytest.mark.parametrize("call", ["0/1/1", "0/2"])
def test_calls_that_cannot_be_counted_are_named(tmp_path, call):
    with pytest.raises(bigpca.InputError, match=f"call {call} for 's1' at 1:1001"):
        bigpca.open(write_records(tmp_path / "g.vcf", [("A", ["0/0", "0/1"]), ("A", ["0/0", call])]))


def test_a_damaged_vcf_zarr_store_is_refused(tmp_path, counts):
    group = zarr.open_group(write_vcz(tmp_path / "g.vcz", counts))
    group["call_genotype"][75, 30, 1] = 2
    with pytest.raises(bigpca.InputError, match="sample 30 at variant 75"):
        values(bigpca.open(tmp_path / "g.vcz"))
    del group["variant_position"]
    with pytest.raises(bigpca.InputError, match="variant_position"):
        bigpca.open(tmp_path / "g.vcz")


@pytest.mark.parametrize("form", ["v", "z", "b", "u", "gzip"])
def test_a_truncated_vcf_is_an_error_wherever_it_is_cut(tmp_path, form):
    vcf, name = write_vcf(tmp_path / "all.vcf", genotypes(60, 700)), "g.bcf" if form in "bu" else "g.vcf.gz"
    if form == "gzip":
        whole = gzip.compress(vcf.read_bytes())
    else:  # bcftools takes the format from a known ending rather than from -O.
        tool("bcftools", "view", vcf, f"-O{form}", "-o", tmp_path / "whole")
        whole = (tmp_path / "whole").read_bytes()
    blocks = [at for at in range(1, len(whole)) if form in "zb" and whole.startswith(b"\x1f\x8b\x08\x04", at)]
    for cut in [0, 30, *blocks, *np.random.default_rng(0).integers(40, len(whole), 8), len(whole) - 2, len(whole) - 3]:
        (tmp_path / name).write_bytes(whole[:cut])
        with pytest.raises(bigpca.InputError, match=r"truncated|damaged"):
            bigpca.open(tmp_path / name)


def test_a_pgen_that_does_not_fit_its_tables_is_refused(formats, tmp_path):
    for suffix in (".pgen", ".pvar", ".psam"):
        for name in ("g.pgen", "g.pvar", "g.psam"):
            shutil.copy(formats / name, tmp_path)
        whole = (formats / f"g{suffix}").read_bytes()
        (tmp_path / f"g{suffix}").write_bytes(whole[: whole.rindex(b"\n", 0, -50) + 1])
        with pytest.raises(bigpca.InputError, match=r"g.pgen .* damaged"):
            values(bigpca.open(tmp_path / "g.pgen"))


@pytest.mark.parametrize(("name", "package"), [("g.pgen", "pgenlib"), ("g.bcf", "cyvcf2"), ("z.pgen", "zstandard")])
def test_a_missing_package_is_named_with_its_install_command(formats, monkeypatch, name, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(bigpca.InputError, match=f"{package}.*pip install"):
        bigpca.open(formats / name)


def test_an_edited_vcf_may_lack_its_last_newline_and_is_told_of_empty_lines(formats, counts, tmp_path):
    text = (formats / "g.vcf").read_text()
    (tmp_path / "g.vcf").write_text(text.rstrip())
    np.testing.assert_array_equal(values(bigpca.open(tmp_path / "g.vcf")), counts)
    (tmp_path / "g.vcf").write_text(text + "\n")
    with pytest.raises(bigpca.InputError, match=r"after 1:399001.* empty lines"):
        bigpca.open(tmp_path / "g.vcf")


def test_a_vcf_is_read_from_a_url(formats, counts):
    with fsspec.open("memory://genotypes/g.vcf.gz", "wb") as file:
        file.write((formats / "g.vcf.gz").read_bytes())
    np.testing.assert_array_equal(values(bigpca.open("memory://genotypes/g.vcf.gz")), counts)


@pytest.mark.parametrize("name", ["chr22.vcz.zip", "sample.vcz.zip", "sample.vcz3.zip"])
def test_public_vcf_zarr_stores_equal_their_vcfs(name):
    store, vcf = (bigpca.open(shared(f"vcf_zarr/{file}")) for file in (name, name.partition(".")[0] + ".vcf.gz"))
    np.testing.assert_array_equal(values(store), values(vcf))
    for column, labels in vcf.features.columns.items():
        np.testing.assert_array_equal(store.features[column], labels)
    assert store.traits.notes[-1] == vcf.traits.notes[-1]


def test_a_public_pgen_with_multiallelic_variants_equals_its_export(tmp_path):
    from bed_reader import open_bed

    pgen = shared("1kg_pgen/chr21_phase3_start.pgen")
    tool("plink2", "--pfile", pgen.with_suffix(""), "--max-alleles", 2, "--make-bed", "--out", tmp_path / "g")
    source = bigpca.open(pgen)
    np.testing.assert_array_equal(values(source), open_bed(tmp_path / "g.bed").read(num_threads=1))
    assert source.traits.notes == ("Left out 3 variants with more than two alleles.",)


def test_one_vcf_a_chromosome_runs_as_one_input_and_agrees_with_plink(tmp_path):
    folder = shared("1kg_vcf_by_chrom")
    commands.main(["fit", f"{folder}/*.vcf.gz", "-k3", "--memory=8GB", f"-o{tmp_path}/out"], standalone_mode=False)
    files = [folder / f"1KG_phase3_subset_chr{number}.vcf.gz" for number in range(1, 23)]
    first, *others = (gzip.decompress(file.read_bytes()).splitlines(True) for file in files)
    (tmp_path / "all.vcf").write_bytes(b"".join([*first, *(x for lines in others for x in lines if x[:1] != b"#")]))
    options = "--max-alleles", 2, "--pca", 3, "meanimpute", "--out", tmp_path / "plink"
    tool("plink2", "--vcf", tmp_path / "all.vcf", *options)
    np.testing.assert_allclose(np.loadtxt(tmp_path / "out/pca.eigenval"), np.loadtxt(tmp_path / "plink.eigenval"), 1e-4)
    found, expected = (np.loadtxt(tmp_path / f"{name}.eigenvec", usecols=(1, 2, 3)) for name in ("out/pca", "plink"))
    assert_equal_up_to_sign(found, expected, atol=1e-3)
