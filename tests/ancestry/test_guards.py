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


def test_a_projection_can_be_plotted(cohort):
    bed, result, _ = cohort
    bigpca.project(result, bed, out=bed.with_name("new.eigenvec"))
    ax = bigpca.plot.scores(bed.with_name("out"), scores=bed.with_name("new.eigenvec"))
    assert sum(len(points.get_offsets()) for points in ax.collections) == 100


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


def test_a_component_that_reveals_one_sample_is_named(tmp_path):
    calls = genotypes(100, 3000, populations=1)
    calls[0] = genotypes(1, 3000, seed=1)
    assert "PC1 is one sample" in bigpca.ancestry(write_bed(tmp_path / "g.bed", calls), 2).notes[-1]
