"""A sample with no genotype call is neither normal nor unusual."""

import numpy as np
import pytest

import bigpca
from tests.samples import genotypes, write_bed


def test_it_has_no_statistics_and_counts_towards_no_limit(tmp_path):
    x = genotypes(40, 300)
    whole = write_bed(tmp_path / "whole.bed", x)
    with_blanks = write_bed(tmp_path / "blanks.bed", np.vstack([x, np.full((10, 300), np.nan)]))
    pca = bigpca.PCA(2).fit(whole)
    expected, monitor = pca.monitor(0.9, reference=whole), pca.monitor(0.9, reference=with_blanks)
    np.testing.assert_allclose([monitor.t2_limit, monitor.spe_limit], [expected.t2_limit, expected.spe_limit])
    for compute in (monitor.statistics, monitor.contributions):
        found = np.asarray(compute(with_blanks))
        assert np.isnan(found[40:]).all()
        np.testing.assert_allclose(found[:40, :2], np.asarray(compute(whole))[:, :2], atol=1e-9)
    assert monitor.drift(with_blanks).n_samples == 40


def test_it_has_no_likelihood_and_is_left_out_of_the_mean(tmp_path):
    x = genotypes(40, 300)
    whole = write_bed(tmp_path / "whole.bed", x)
    with_blank = write_bed(tmp_path / "blank.bed", np.vstack([np.full(300, np.nan), x]))
    pca = bigpca.PCA(2).fit(whole)
    expected = np.asarray(pca.score_samples(whole))
    np.testing.assert_allclose(pca.score_samples(with_blank), [np.nan, *expected])
    assert pca.score(with_blank) == pytest.approx(expected.mean())
    with pytest.raises(bigpca.InputError, match="No sample has a value"):
        pca.score(bigpca.open(with_blank, samples=[0]))
