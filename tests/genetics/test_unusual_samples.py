"""Samples for which the plain KING estimator, or the plain use of it, gives wrong covariates."""

import numpy as np
import pytest

import bigpca
from tests.genetics.cohorts import bed, children
from tests.samples import genotypes


@pytest.mark.parametrize(("residual", "errors"), [(0, 0), (0.02, 0.01)])
def test_copies_of_an_inbred_line_are_related_and_a_subpopulation_is_not(tmp_path, residual, errors):
    random, p = np.random.default_rng(0), np.random.default_rng(1).uniform(0.1, 0.9, 2000)
    x = 2.0 * random.binomial(1, random.beta(2 * p, 2 * (1 - p), (2, 2000))[np.arange(80) % 2])  # Fst is a third.
    x[random.random(x.shape) < residual] = 1
    x[1:5] = np.where(random.random((4, 2000)) < errors, 2 - x[0], x[0])
    x[random.random(x.shape) < 0.02] = np.nan
    result = bigpca.ancestry(bed(tmp_path, x), 1, ld_r2=None, long_range_rounds=0)
    assert len(result.kinship) == 10 and result.kinship.first.max() == 4
    assert result.sample_status.tolist() == ["fitted"] + ["related"] * 4 + ["fitted"] * 75
    np.testing.assert_allclose(result.scores[1:5, 0], result.scores[0, 0], rtol=0.1)


def test_copies_of_a_line_whose_errors_are_heterozygous_calls_are_related(tmp_path):
    random = np.random.default_rng(0)
    x = 2.0 * random.binomial(1, random.uniform(0.1, 0.9, 2000), (40, 2000))
    x[1:3] = x[0]
    x[random.random(x.shape) < 0.005] = 1
    pairs = bigpca.ancestry(bed(tmp_path, x), 1, ld_r2=None).kinship
    assert (pairs.first.tolist(), pairs.second.tolist()) == ([1, 2, 2], [0, 0, 1]) and pairs.kinship.min() > 0.48


@pytest.mark.parametrize(("drift", "inbred"), [(0.85, False), (0.96, False), (0.85, True)])
def test_a_strongly_drifted_population_is_no_family(tmp_path, drift, inbred):
    random = np.random.default_rng(0)
    p = random.uniform(0.1, 0.9, 20_000)
    drifted = random.beta(p * (1 / drift - 1), (1 - p) * (1 / drift - 1))
    frequencies = np.repeat([drifted, p], [10, 50], axis=0)
    x = 2.0 * random.binomial(1, frequencies) if inbred else 1.0 * random.binomial(2, frequencies)
    result = bigpca.ancestry(bed(tmp_path, x), 1, ld_r2=None, long_range_rounds=0)
    assert len(result.kinship) == 0 and set(result.sample_status) == {"fitted"}
    assert abs(np.corrcoef(result.scores[:, 0], np.arange(60) < 10)[0, 1]) > 0.99


def test_the_parent_of_selfed_offspring_keeps_its_pairs_and_a_pool_has_none(tmp_path):
    random = np.random.default_rng(0)
    p = random.uniform(0.3, 0.7, 4000)
    x = 1.0 * random.binomial(2, p, (60, 4000))
    x[1:5], x[59] = random.binomial(2, x[0] / 2, (4, 4000)), 1
    result = bigpca.ancestry(bed(tmp_path, x), 1, ld_r2=None)
    assert np.flatnonzero(result.sample_status == "excess_het").tolist() == [59]
    assert (result.kinship.first.tolist(), result.kinship.second.tolist()) == ([1, 2, 3, 4], [0] * 4)
    np.testing.assert_allclose(result.kinship.kinship, 0.25, atol=0.04)


def test_two_contaminated_samples_are_a_pair_only_if_they_are_duplicates(tmp_path):
    x = genotypes(62, 4000, populations=1, missing=0)
    x[:2] = np.where(x[:2] == x[60:], x[:2], 1)
    x[2] = x[0]
    result = bigpca.ancestry(bed(tmp_path, x[:60]), 1, ld_r2=None)
    assert np.flatnonzero(result.sample_status == "excess_het").tolist() == [0, 1, 2]
    pairs = result.kinship
    assert (pairs.first.tolist(), pairs.second.tolist(), pairs.kinship.tolist()) == ([2], [0], [0.5])


def distance(result, sample, group):
    """How far `sample` lies from the mean of `group`, in standard deviations of all the scores."""
    return np.max(np.abs(result.scores[sample] - result.scores[group].mean(axis=0)) / result.scores[2:].std(axis=0))


@pytest.mark.parametrize("share", [1, 0.6])
def test_a_contaminated_sample_is_nobodys_relative_and_stays_with_its_population(tmp_path, share):
    x = genotypes(241, 4000, populations=4, missing=0)
    mixed = (x[0] != x[240]) & (np.random.default_rng(0).random(4000) < share)
    x[0, mixed], x[239] = 1, x[7]
    result = bigpca.ancestry(bed(tmp_path, x[:240]), 3, ld_r2=None)
    assert result.sample_status.tolist() == ["excess_het"] + ["fitted"] * 238 + ["related"]
    assert (result.kinship.first.tolist(), result.kinship.second.tolist()) == ([239], [7])
    assert distance(result, 0, slice(4, 240, 4)) < 0.6


def test_a_sire_of_many_fitted_offspring_does_not_overshoot(tmp_path):
    x = genotypes(240, 4000, populations=2, missing=0)
    x[2:42:2] = children(np.repeat(x[:1], 20, axis=0), x[2:42:2])
    result = bigpca.ancestry(bed(tmp_path, x), 1, ld_r2=None, king_cutoff=0.177)
    assert np.flatnonzero(result.sample_status != "fitted").tolist() == [0]
    sire, offspring, herd = result.scores[0, 0], result.scores[2:42:2, 0].mean(), result.scores[42::2, 0].mean()
    assert (sire + herd) / 2 == pytest.approx(offspring, rel=0.15)
