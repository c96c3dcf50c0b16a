from collections import Counter

import numpy as np
import pytest

import bigpca
from tests.genetics.cohorts import (
    HAPMAP,
    bed,
    children,
    command,
    components,
    linked,
    on_chromosomes,
    plink2,
    slopes,
    table,
)
from tests.oracle import assert_equal_up_to_sign, standardise
from tests.samples import genotypes, shared, write_bed


@pytest.fixture(scope="module")
def hm3(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hm3")
    command("ancestry", shared(f"{HAPMAP}/hm3.bed"), "-o", folder)
    return folder


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    """A small cohort with something for every step to find."""
    x = linked(150, 4000, relink=0.4, missing=0)
    x[140:] = children(x[:10], x[10:20])
    x[30, ::3], x[:40, 7], x[:, 9] = np.nan, np.nan, 0
    places = on_chromosomes(4000, 4)
    places["chromosome"][-5:] = "X"
    return x, write_bed(tmp_path_factory.mktemp("raw") / "raw.bed", x, **places)


def test_hapmap_loses_the_fewest_relatives_and_no_variants(hm3):
    assert Counter(row["STATUS"] for row in table(hm3 / "samples.tsv")) == {"fitted": 887, "related": 70}
    assert {row["STATUS"] for row in table(hm3 / "variants.tsv")} == {"used"}
    assert len(table(hm3 / "kinship.tsv")) == 107
    np.testing.assert_array_equal(components(hm3 / "covariates.tsv"), components(hm3 / "pca.eigenvec"))


def test_kinship_is_plink2s(hm3, tmp_path):
    plink2(tmp_path, "--bfile", shared(HAPMAP) / "hm3", "--make-king-table", "--king-table-filter", 0.0884)
    assert table(hm3 / "kinship.tsv") == table(tmp_path / "plink.kin0")


def test_hapmap_relatives_lie_as_far_out_as_their_fitted_kin(hm3):
    rows = table(hm3 / "samples.tsv")
    vectors = dict(zip((row["IID"] for row in rows), components(hm3 / "pca.eigenvec"), strict=True))
    fitted = {row["IID"] for row in rows if row["STATUS"] == "fitted"}
    pairs = [sorted((row["IID1"], row["IID2"]), key=fitted.__contains__) for row in table(hm3 / "kinship.tsv")]
    lengths = np.linalg.norm([[vectors[name] for name in pair] for pair in pairs if pair[1] in fitted], axis=0)
    np.testing.assert_allclose(lengths[0] / lengths[1], 1, atol=0.15)  # As strangers they reach 1.8.


@pytest.mark.parametrize("named_families", [True, False])
def test_plink2_takes_the_covariates(raw, tmp_path, named_families):
    genotypes_option = ["--bfile", raw[1].with_suffix("")]
    if not named_families:
        plink2(tmp_path, *genotypes_option, "--autosome", "--export", "vcf", "id-paste=iid")
        genotypes_option = ["--vcf", tmp_path / "plink.vcf"]
    command("ancestry", raw[1] if named_families else tmp_path / "plink.vcf", "-k", 3, "-o", tmp_path / "out")
    heights = np.random.default_rng(0).normal(size=150)
    (tmp_path / "heights").write_text("#IID height\n" + "".join(f"s{i} {y}\n" for i, y in enumerate(heights)))
    plink2(tmp_path, *genotypes_option, "--chr", 1, "--pheno", "heights", "--covar", "out/covariates.tsv", "--glm")
    tests = table(tmp_path / "plink.height.glm.linear")
    assert [(row["TEST"], row["OBS_CT"]) for row in tests[:4]] == [
        (name, "149") for name in ("ADD", "PC1", "PC2", "PC3")
    ]


def test_the_fit_is_the_svd_of_the_samples_and_variants_that_it_reports(raw):
    x, result = raw[0], bigpca.ancestry(raw[1], 2, tol=1e-6)
    assert list(result.sample_status[[0, 30, 140]]) == ["fitted", "mind", "related"]
    assert list(result.variant_status[[7, 9, -1]]) == ["geno", "maf", "chromosome"]
    assert set(result.variant_status) == {"geno", "maf", "chromosome", "ld", "used"}
    z = standardise(x[result.sample_status == "fitted"][:, result.variant_status == "used"], True, "binomial", "mean")
    left, singular, _ = np.linalg.svd(z, full_matrices=False)
    fitted = np.delete(result.sample_status, 30) == "fitted"
    assert_equal_up_to_sign(result.eigenvec[fitted], left[:, :2], 1e-4)
    np.testing.assert_allclose(result.eigenval, singular[:2] ** 2 / z.shape[1], rtol=1e-6)


def test_a_cluster_and_a_small_budget_give_the_same_result(raw, client):
    expected = bigpca.ancestry(raw[1], 1)
    for options in ({"client": client}, {"memory": "6MB"}):
        found = bigpca.ancestry(raw[1], 1, **options)
        np.testing.assert_array_equal(found.variant_status, expected.variant_status)
        np.testing.assert_array_equal(found.kinship.kinship, expected.kinship.kinship)
        np.testing.assert_allclose(found.eigenvec, expected.eigenvec, atol=1e-4)


def test_with_every_step_skipped_it_is_a_plain_fit(raw, tmp_path):
    skips = "--no-prune --no-kinship --no-outliers --long-range-rounds 0 --maf 0 --geno 1 --mind 1"
    command("ancestry", raw[1], "-k", 2, "-o", tmp_path / "skipped", *skips.split())
    command("fit", raw[1], "-k", 2, "-o", tmp_path / "plain")
    np.testing.assert_allclose(
        *(components(tmp_path / name / "pca.eigenvec") for name in ("skipped", "plain")), atol=1e-5
    )


def test_the_model_holds_nothing_of_any_sample(raw, tmp_path):
    bigpca.ancestry(raw[1], 2, out=tmp_path)
    with np.load(tmp_path / "model.npz") as archive:
        arrays = [np.asarray(archive[name]) for name in archive.files if "spectrum" not in name]
    assert not any({139, 149, 150} & set(array.shape) for array in arrays)
    assert not any(b"s101" in array.tobytes() or "s101".encode("utf-32-le") in array.tobytes() for array in arrays)


def test_relatives_neither_fall_short_nor_overshoot(tmp_path):
    random, groups = np.random.default_rng(0), np.arange(240) % 2
    frequencies = random.uniform(0.2, 0.8, 8000) + random.normal(0, 0.025, (2, 8000))
    x = random.binomial(2, frequencies[groups]).astype(np.float32)
    x[180:220], x[220:] = children(x[:40], x[40:80]), x[80:100]  # Children of fitted parents, and duplicates.
    result = bigpca.ancestry(bed(tmp_path, x), 2, ld_r2=None)
    scores, related = result.scores, result.sample_status == "related"
    assert related.sum() == 60
    assert slopes(scores[related], groups[related], scores[~related], groups[~related])[0] == pytest.approx(1, abs=0.04)
    np.testing.assert_allclose(scores[220:], scores[80:100], atol=1e-3)
    as_strangers = bigpca.project(result, bed(tmp_path, x[related], "relatives")).scores
    assert slopes(as_strangers, groups[related], scores[~related], groups[~related])[0] > 1.3


@pytest.mark.parametrize(("strength", "options"), [(0.16, {}), (0.45, {"ld_r2": None})], ids=["faint", "unpruned"])
def test_an_inversion_no_longer_takes_over_a_component(tmp_path, strength, options):
    random, x = np.random.default_rng(0), linked(500, 6000, relink=0.6)
    inverted, region = random.binomial(1, 0.4, (2, 500, 1)), slice(2100, 2350)
    x[:, region] = random.binomial(1, 0.5 + strength * (2 * inverted - 1) * random.choice([-1, 1], 250)).sum(axis=0)
    source = bed(tmp_path, x, **on_chromosomes(6000, 6))

    def tracking(scores):
        return np.abs(np.corrcoef(inverted.sum(axis=0).T, np.asarray(scores).T)[0, 1:]).max()

    assert tracking(bigpca.PCA(4).fit_transform(source)) > 0.9
    result = bigpca.ancestry(source, 4, **options)
    assert tracking(result.scores) < 0.2
    assert abs(np.corrcoef(result.scores[:, 0], np.arange(500) % 2)[0, 1]) > 0.95
    assert [region.chromosome for region in result.regions] == ["3"]
    removed = np.flatnonzero(result.variant_status == "long_range_ld")
    assert region.start - 20 < removed.min() < removed.max() < region.stop + 20


def test_carriers_of_a_large_inversion_are_not_taken_for_relatives(tmp_path):
    x = genotypes(100, 5000, populations=1)
    x[:, 2000:2500] = np.random.default_rng(0).binomial(2, 0.5, (100, 1))
    source = bed(tmp_path, x)
    assert len(bigpca.ancestry(source, 1).kinship) == 0
    assert len(bigpca.ancestry(source, 1, ld_r2=None).kinship) > 100


def test_an_outlier_is_flagged_and_stays_in_the_covariates(tmp_path):
    x = genotypes(120, 3000, populations=2)
    x[17] = genotypes(1, 3000, seed=5)
    result = bigpca.ancestry(bed(tmp_path, x), 3, out=tmp_path / "out")
    assert np.flatnonzero(result.outliers).tolist() == [17]
    assert table(tmp_path / "out/samples.tsv")[17] == {"FID": "0", "IID": "s17", "STATUS": "outlier", "OUTLIER": "1"}
    assert table(tmp_path / "out/covariates.tsv")[17]["IID"] == "s17"


def test_a_small_distinct_population_is_flagged_and_fitted(tmp_path):
    x = genotypes(400, 3000, populations=1)
    x[:8] = genotypes(8, 3000, populations=1, seed=5)
    result = bigpca.ancestry(bed(tmp_path, x), 2, king_cutoff=None)
    assert np.flatnonzero(result.outliers).tolist() == list(range(8))
    assert set(result.sample_status) == {"fitted"}


def test_the_default_number_of_components_is_capped_by_what_the_filters_leave(raw, tmp_path):
    (tmp_path / "keep.txt").write_text("".join(f"s{i}\n" for i in range(50, 58)))
    command("ancestry", raw[1], "--keep", tmp_path / "keep.txt", "--no-prune", "-o", tmp_path / "out")
    assert components(tmp_path / "out/pca.eigenvec").shape == (8, 7)
    assert bigpca.ancestry(raw[1], extract=["v1", "v500", "v900"], king_cutoff=None).eigenvec.shape[1] == 3
    assert bigpca.ancestry(raw[1]).eigenvec.shape[1] == 10


def test_none_asks_for_all_components():
    source = bigpca.open(genotypes(30, 1000), genotypes=True)
    assert bigpca.ancestry(source, None, king_cutoff=None).model.n_components == 30


def test_an_array_without_names_runs(tmp_path):
    result = bigpca.ancestry(bigpca.open(genotypes(80, 3000), genotypes=True), 3, out=tmp_path)
    np.testing.assert_allclose(components(tmp_path / "covariates.tsv"), result.eigenvec, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--ld-r2 20", "between 0 and 1"),
        ("--king-cutoff 2", "between 0 and 0.5"),
        ("--no-prune --ld-window 50", "--no-prune and --ld-window contradict"),
        ("-k 145", "139 samples and"),
    ],
)
def test_bad_settings_are_refused_and_leave_nothing(raw, tmp_path, options, message):
    with pytest.raises(bigpca.InputError, match=message):
        command("ancestry", raw[1], "-o", tmp_path / "out", *options.split())
    assert not (tmp_path / "out").exists()


def test_what_is_not_genotypes_is_refused():
    with pytest.raises(bigpca.InputError, match="needs genotypes"):
        bigpca.ancestry(np.ones((30, 30)))
