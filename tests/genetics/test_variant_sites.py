"""VCFs of variant sites only, alone and merged, beside good samples that resemble them."""

import dask.array as da
import numpy as np
import pytest

import bigpca
from bigpca.engine.settings import Settings
from bigpca.genetics.ancestry import AncestryOptions, find_ancestry
from bigpca.genetics.filters import Filters
from tests.genetics.cohorts import hapmap, runner
from tests.genetics.making import values, write_records, write_vcf
from tests.samples import genotypes, write_bed

X = genotypes(130, 3000, missing=0)
NEW = X[100:]
MERGED = np.where(NEW == 0, np.nan, NEW)
MIXED = np.vstack([NEW[:7], MERGED[7], NEW[8:]])


@pytest.fixture(scope="module")
def pca(tmp_path_factory):
    return bigpca.PCA(3).fit(write_bed(tmp_path_factory.mktemp("sites") / "fitted.bed", X[:100]))


def with_missing(calls, share):
    return np.where(np.random.default_rng(1).random(calls.shape) < share, np.nan, calls)


@pytest.mark.parametrize("count", [6, 30])
@pytest.mark.parametrize("call", ["project", "transform", "score", "drift", "fit", "ancestry", "loose ancestry"])
def test_a_merge_of_variant_sites_is_refused(pca, call, count, tmp_path):
    source = bigpca.open(write_vcf(tmp_path / "merged.vcf", MERGED[:count]), features=NEW[:count].any(axis=0))
    calls = {
        "project": lambda: bigpca.project(pca, source),
        "transform": lambda: pca.transform(source),
        "score": lambda: pca.score(source),
        "drift": lambda: pca.monitor().drift(source),
        "fit": lambda: bigpca.PCA(2).fit(source),
        "ancestry": lambda: bigpca.ancestry(source, 2),
        "loose ancestry": lambda: bigpca.ancestry(source, 2, mind=1, geno=1),
    }
    with pytest.raises(bigpca.InputError, match=rf"{count} of the {count} samples \('s0'.*--missing-to-ref"):
        calls[call]()


@pytest.mark.filterwarnings("ignore:Only .* variants matched")
def test_a_monitor_refuses_one_genome_of_variant_sites(pca, tmp_path):
    source = bigpca.open(write_vcf(tmp_path / "one.vcf", NEW[:1]), features=NEW[0] > 0)
    with pytest.raises(bigpca.InputError, match="variant sites only"):
        pca.monitor().drift(source)


@pytest.mark.parametrize("form", ["packed", "floats", "dask", "cluster"])
def test_one_such_sample_among_good_ones_is_not_placed(pca, form, tmp_path, request):
    source = write_bed(tmp_path / "mixed.bed", MIXED)
    source = bigpca.open(MIXED).with_metadata(field="genotypes") if form == "floats" else source
    source = bigpca.open(da.from_array(MIXED, (20, 700)), genotypes=True) if form == "dask" else source
    options = {"client": request.getfixturevalue("client")} if form == "cluster" else {}
    found, expected = bigpca.project(pca, source, **options), bigpca.project(pca, write_bed(tmp_path / "g.bed", NEW))
    expected.scores[7] = np.nan
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)
    assert "1 of the 30 samples" in found.notes[-1] and "too few" not in " ".join(found.notes)
    with pytest.raises(bigpca.InputError, match=r"1 of the 30 samples \('s?7'\)"):
        bigpca.PCA(2, **options).fit(source)


def test_ancestry_reads_all_variants_only_once_to_clear_a_doubtful_sample(tmp_path):
    path = write_bed(tmp_path / "g.bed", np.vstack([X[:40], with_missing(np.ones((1, 3000)), 0.2)]))  # An F1 hybrid.
    steps, passes = AncestryOptions(ld_r2=None, king_cutoff=None, outlier_sd=None), []
    for skipped in ([], ["variant-sites"]):
        with runner() as running:
            find_ancestry(bigpca.open(path, skip_checks=skipped), Filters(), steps, Settings(2), running)
        passes.append(running.count)
    assert passes[0] - passes[1] == pytest.approx(1)


def test_a_merge_whose_alleles_plink_1_has_exchanged_is_refused(pca, tmp_path):
    path = write_bed(tmp_path / "merged.bed", 2 - MERGED, allele_1=["G"] * 3000, allele_2=["A"] * 3000)
    for call in (pca.transform, bigpca.PCA(2).fit):
        with pytest.raises(bigpca.InputError, match="30 of the 30 samples"):
            call(path)


def test_the_rarer_of_two_species_whose_loci_drop_out_is_fitted_and_placed(tmp_path):
    random = np.random.default_rng(0)
    fixed, kind = random.random(3000) < 0.3, (np.arange(75) >= 5)[:, None]
    calls = random.binomial(2, np.where(fixed, kind, random.beta(0.3, 3, (2, 3000))[kind[:, 0] * 1])).astype(float)
    calls[:5, fixed & (random.random(3000) < 0.6)] = np.nan
    pca = bigpca.PCA(2).fit(path := write_bed(tmp_path / "species.bed", with_missing(calls, 0.1)))
    assert np.isfinite(bigpca.project(pca, bigpca.open(path, samples=[0, 1])).scores).all()


def test_inbred_lines_and_their_parents_pass_despite_reference_bias_and_absent_sites(tmp_path):
    random = np.random.default_rng(0)
    lines = np.vstack([2.0 * random.integers(0, 2, (100, 3000)), np.repeat(np.c_[[0.0, 1, 2]], 3000, axis=1)])
    biased = (lines == 2) & (random.random(3000) < 0.2) & (random.random(lines.shape) < 0.5)
    pca = bigpca.PCA(2).fit(
        path := write_bed(tmp_path / "lines.bed", with_missing(np.where(biased, np.nan, lines), 0.15))
    )
    for row in (101, 102):
        alone = bigpca.open(path, samples=[row], features=slice(60, None))
        assert np.isfinite(pca.transform(alone).compute()).all()


@pytest.mark.filterwarnings("ignore:Only")
def test_a_jointly_called_batch_may_lack_its_monomorphic_sites(tmp_path):
    random = np.random.default_rng(0)
    calls = random.binomial(2, random.beta(0.3, 8, 4000), (460, 4000)).astype(float)
    pca, batch = bigpca.PCA(2).fit(write_bed(tmp_path / "fitted.bed", calls[:400])), calls[400:]
    path = write_bed(tmp_path / "batch.bed", batch)
    found = pca.transform(bigpca.open(path, features=batch.any(axis=0))).compute()
    assert np.abs(found - pca.transform(path).compute()).max() < 0.1 * np.sqrt(pca.explained_variance_[-1])


def test_six_merged_people_of_three_continents_are_refused(tmp_path):
    x, variants, populations = hapmap()
    chosen = np.concatenate([np.flatnonzero(populations == name)[:2] for name in ("CEU", "CHB", "YRI")])
    fitted = bigpca.PCA(2).fit(write_bed(tmp_path / "fitted.bed", x[1::4].copy(), **variants))
    merged = write_bed(tmp_path / "merged.bed", np.where(x[chosen] == 0, np.nan, x[chosen]), **variants)
    with pytest.raises(bigpca.InputError, match="6 of the 6 samples"):
        bigpca.project(fitted, bigpca.open(merged, features=(x[chosen] > 0).any(axis=0)))


def test_the_check_fits_in_the_least_memory_that_a_fit_asks_for(tmp_path):
    calls = genotypes(10_001, 400, missing=0)
    calls[-2, calls[-2] == 0] = np.nan
    path = write_bed(tmp_path / "tall.bed", calls)
    with pytest.raises(bigpca.InputError, match="minimum") as refusal:
        bigpca.PCA(1, memory="200kB").fit(path)
    with pytest.raises(bigpca.InputError, match=r"1 of the 10,001 samples \('s9999'\)"):
        bigpca.PCA(1, memory=1.03 * refusal.value.minimum).fit(path)


def test_ancestry_drops_such_a_sample_by_its_missing_calls(tmp_path):
    result = bigpca.ancestry(write_bed(tmp_path / "mixed.bed", MIXED), 2, ld_r2=None)
    assert np.flatnonzero(result.sample_status == "mind").tolist() == [7]


def test_samples_with_few_calls_or_without_one_genotype_are_placed_and_fitted(pca, tmp_path):
    haploid, frequency = 2.0 * np.random.default_rng(2).binomial(1, NEW[:4] / 2), X.mean(axis=0) / 2
    uniform = np.repeat(np.c_[[0.0, 1, 2]], 3000, axis=1)  # The reference strain, an F1 and its other parent.
    odd = [
        *(with_missing(haploid, share) for share in (0.5, 0.9, 0.98)),
        with_missing(haploid / 2, 0.5),
        with_missing(uniform, 0.4),
        with_missing(np.maximum(NEW[:2], 1), 0.4),  # Backcrosses.
        np.where(frequency < 0.5, np.nan, NEW[:2]),  # From an array of the commoner variants.
        np.where(frequency > 0.5, np.nan, uniform[:1]),
    ]
    path = write_bed(tmp_path / "odd.bed", np.vstack([*odd, NEW]))
    assert np.isfinite(bigpca.project(pca, path).scores).all() and np.isfinite(pca.transform(path).compute()).all()
    assert bigpca.PCA(2).fit(path).n_samples_ == 54
    assert bigpca.PCA(2).fit(write_bed(tmp_path / "few.bed", np.vstack([odd[4], NEW[0]]))).n_samples_ == 4


def one_genome(path, reference, variant):
    records = [(variant, ["0/1" if call == 1 else "1/1"]) if call else (reference, ["0/0"]) for call in NEW[0]]
    return write_records(path, records)


@pytest.mark.parametrize(("reference", "variant"), [("<*>", "A"), ("<*>", "A,<*>"), ("<NON_REF>", "A,<NON_REF>")])
def test_the_placeholder_for_unseen_alleles_is_no_allele(pca, reference, variant, tmp_path):
    found = pca.transform(one_genome(tmp_path / "one.vcf", reference, variant)).compute()
    np.testing.assert_allclose(found, (NEW[:1] - pca.mean_) / pca.scale_ @ pca.components_.T, atol=1e-3)


def test_a_call_of_the_placeholder_is_missing(tmp_path):
    records = [("A,<NON_REF>", ["0/1", "1/2"]), ("<*>", ["0/1", "0/0"]), ("A,C,<*>", ["0/1", "0/0"])]
    found = values(bigpca.open(write_records(tmp_path / "g.vcf", records)))
    np.testing.assert_array_equal(found, [[1, np.nan], [np.nan, 0]])


@pytest.mark.filterwarnings("ignore:Only")
def test_a_gvcf_whose_blocks_hide_the_reference_sites_is_refused(pca, tmp_path):
    path = one_genome(tmp_path / "one.vcf", "<NON_REF>", "A,<NON_REF>")
    header, lines = '##INFO=<ID=END,Number=1,Type=Integer,Description="End">\n##contig', []
    for number, line in enumerate(path.read_text().replace("##contig", header).splitlines(keepends=True)):
        cells = line.split("\t")
        if "0/0" in line and number % 50:  # A few are single sites, and a third of the rest start a block.
            cells = [*cells[:7], f"END={int(cells[1]) + 500}", *cells[8:]] * (number % 3 == 0)
        lines.append("\t".join(cells))
    path.write_text("".join(lines))
    for call in (bigpca.project, bigpca.PCA.transform):
        with pytest.raises(bigpca.InputError, match=r"variant sites only.*gvcf2vcf"):
            call(pca, path)
