"""Inputs that would give a plausible but wrong ancestry, and results that must not be lost."""

import numpy as np
import pandas as pd
import pytest

import bigpca
from bigpca.cli import commands
from tests.samples import genotypes, write_bed


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder, calls = tmp_path_factory.mktemp("guards"), genotypes(101, 3000, missing=0)
    bed = write_bed(folder / "cohort.bed", calls[:100])
    return bed, bigpca.ancestry(bed, 3, out=folder / "out"), calls[100]


def test_a_file_of_variant_sites_only_is_refused(cohort):
    bed, result, stranger = cohort
    source = bigpca.open(write_bed(bed.with_name("one.bed"), stranger[None], iid=["new"]))
    assert np.isfinite(bigpca.project(result, source.select(features=slice(0, 2000))).eigenvec).all()
    with pytest.raises(bigpca.InputError, match="variant sites only"):
        bigpca.project(result, source.select(features=stranger > 0))


def test_a_result_recognises_its_own_samples_as_its_folder_does(cohort):
    bed, result, _ = cohort
    for model in (result, bed.with_name("out")):
        np.testing.assert_allclose(bigpca.project(model, bed).eigenvec, result.eigenvec, atol=1e-5)


def test_a_projection_marks_the_samples_that_it_corrected(cohort):
    bed, result, _ = cohort
    mixed = write_bed(bed.with_name("mixed.bed"), genotypes(101, 3000, missing=0))
    projected = bigpca.project(result, mixed)
    assert np.flatnonzero(projected.corrected).tolist() == [100]
    assert projected.notes[0].startswith("Matched all")


def test_a_projection_can_be_plotted(cohort):
    bed, result, _ = cohort
    bigpca.project(result, bed, out=bed.with_name("new.eigenvec"))
    ax = bigpca.plot.scores(bed.with_name("out"), scores=bed.with_name("new.eigenvec"))
    for drawn in (ax, bigpca.plot.scores(result)):
        points = np.concatenate([each.get_offsets() for each in drawn.collections])
        np.testing.assert_allclose(points, result.eigenvec[:, :2], atol=1e-5)


def test_overlapping_inputs_are_refused(cohort):
    whole = bigpca.open(cohort[0])
    with pytest.raises(bigpca.InputError, match="both hold the variant v0"):
        bigpca.open([whole.select(features=slice(0, 500)), whole])


def test_lists_with_a_spreadsheets_header_or_from_a_data_frame_remove_their_samples(cohort):
    bed, listed = cohort[0], cohort[0].with_name("withdrawn.csv")
    listed.write_text("Sample ID,Site\ns1,Boston\ns2,Leeds\n")
    for remove in (listed, pd.DataFrame({"FID": ["0", "0"], "IID": ["s1", "s2"]})):
        assert bigpca.filter_genotypes(bed, remove=remove).shape[0] == 98
    with pytest.raises(TypeError, match="mask"):
        bigpca.filter_genotypes(bed, remove=np.arange(100) < 2)


def test_kinship_on_a_few_variants_is_refused(cohort):
    with pytest.raises(bigpca.InputError, match="--no-kinship"):
        bigpca.ancestry(bigpca.open(cohort[0], features=slice(0, 60)), 2)


def test_a_plain_fit_does_not_replace_the_results_of_ancestry(cohort):
    bed, out = cohort[0], cohort[0].with_name("out")
    with pytest.raises(bigpca.InputError, match="covariates"):
        commands.main(["fit", str(bed), "-o", str(out)], standalone_mode=False)
    assert (out / "kinship.tsv").exists()


def best_guess(model, calls):
    """The largest share of one person's `calls` that rounding some multiple of a component gets right."""
    steps = np.linspace(-1, 1, 81)[:, None, None] * model.singular_values[:, None] * model.components * model.scale
    return np.mean(np.rint(model.mean + steps).clip(0, 2) == calls, axis=-1).max()


@pytest.mark.parametrize(("size", "strangers"), [(100, 1), (40, 1), (200, 2)])
def test_the_model_does_not_reveal_the_genotypes_of_an_outlier(size, strangers, tmp_path):
    calls = genotypes(size, 3000, populations=1, missing=0)
    calls[:strangers] = genotypes(strangers, 3000, populations=1, missing=0, seed=1)
    bed = write_bed(tmp_path / "g.bed", calls)
    guarded, plain = (bigpca.ancestry(bed, 3, ld_r2=None, king_cutoff=None, outlier_sd=sd) for sd in (6, None))
    ours, exposed = (best_guess(r.model, calls[0, r.variant_status == "used"]) for r in (guarded, plain))
    from_frequencies = np.mean(np.rint(plain.model.mean) == calls[0, plain.variant_status == "used"])
    assert ours < from_frequencies + 0.03 and exposed > from_frequencies + 0.2
    assert "Do not share" in plain.notes[-1]
    assert guarded.sample_status.tolist() == ["outlier"] * strangers + ["fitted"] * (size - strangers)
    np.testing.assert_allclose(bigpca.project(guarded, bed).eigenvec, guarded.eigenvec, atol=1e-5)


def test_nobody_leaves_a_small_fit_by_chance_and_its_model_is_not_for_sharing(tmp_path):
    bed = write_bed(tmp_path / "g.bed", genotypes(15, 3000, populations=1))
    result = bigpca.ancestry(bed, 5, ld_r2=None, king_cutoff=None)
    assert set(result.sample_status) == {"fitted"}
    assert "Do not share" in result.notes[-1]


@pytest.mark.parametrize("k", [2, 8])
def test_a_diverse_minority_is_not_worn_away_one_outlier_after_another(k, tmp_path):
    calls = genotypes(100, 3000, populations=1)
    calls[:10] = np.vstack([genotypes(1, 3000, seed=seed) for seed in range(1, 11)])
    calls[:10] = np.where(np.random.default_rng(0).random((10, 3000)) < 0.85 ** np.c_[:10], calls[:10], calls[90:])
    bed = write_bed(tmp_path / "g.bed", calls[:90])
    guarded, plain = (bigpca.ancestry(bed, k, ld_r2=None, king_cutoff=None, outlier_sd=sd) for sd in (6, None))
    assert set(guarded.sample_status) == {"fitted"}
    np.testing.assert_array_equal(guarded.eigenvec, plain.eigenvec)
    assert "Do not share" in guarded.notes[-1]
