import itertools
import math

import numpy as np
import pytest

import bigpca
from bigpca.genetics.kinship import Kinship, related_pairs, unrelated
from tests.conftest import EXAMPLES
from tests.genetics.cohorts import bed, children, runner
from tests.samples import genotypes


def king(x):
    """The estimator from its definition, for all pairs."""
    called, filled, het = 1.0 - np.isnan(x), np.nan_to_num(x).astype(float), 1.0 * (x == 1)
    squares = filled**2 @ called.T
    with np.errstate(all="ignore"):
        return 0.5 - (squares + squares.T - 2 * filled @ filled.T) / (4 * np.minimum(het @ called.T, called @ het.T))


def families(n, m, missing):
    random, x = np.random.default_rng(1), genotypes(n, m, missing=0)
    count = math.ceil(n / 8)
    x[-count:] = children(x[:count], x[4 : 4 + count])
    x[n // 2], x[n // 2 + 1] = x[3], 2 * (x[5] > 0)  # A duplicate, and a sample with no heterozygous call.
    x[random.random(x.shape) < missing * random.random((n, 1)) * 2] = np.nan
    x[n // 2 + 2] = np.nan
    return x


def assert_finds_the_pairs(pairs, x, cutoff):
    truth = king(x)
    first, second = np.nonzero(np.tril(truth > cutoff, -1))
    assert len(first) > 5
    np.testing.assert_array_equal([pairs.first, pairs.second], [first, second])
    np.testing.assert_allclose(pairs.kinship, truth[first, second], atol=1e-12)
    np.testing.assert_array_equal(pairs.called, np.isfinite(x[first] + x[second]).sum(axis=1))
    np.testing.assert_allclose(pairs.ibs0 * pairs.called, np.sum(np.abs(x[first] - x[second]) == 2, axis=1))


@pytest.mark.parametrize(
    ("n", "m", "missing", "cutoff", "memory"),
    [(33, 700, 0, 0.0884, None), (203, 9001, 0.02, 0.177, None), (1101, 1500, 0.4, 0.0884, "9MB")],
)
def test_the_pairs_are_those_of_the_definition(tmp_path, n, m, missing, cutoff, memory):
    x = families(n, m, missing)
    with runner(memory=memory, n_jobs=2) as running:
        assert_finds_the_pairs(related_pairs(bed(tmp_path, x), cutoff, running), x, cutoff)


def test_dosages_count_as_the_nearest_calls():
    x = families(70, 900, 0.02)
    source = bigpca.open(np.abs(x - 0.04)).with_metadata(field="genotypes")
    with runner() as running:
        assert_finds_the_pairs(related_pairs(source, 0.0884, running), x, 0.0884)


def test_more_pairs_than_the_budget_holds_are_refused(tmp_path):
    clones = bed(tmp_path, np.repeat(genotypes(1, 200), 400, axis=0))
    with runner(memory="10MB") as running, pytest.raises(bigpca.InputError, match="--king-cutoff"):
        related_pairs(clones, 0.0884, running)


def graph(edges):
    first, second = np.array(edges).T
    return Kinship(first, second, *np.zeros((5, len(edges))))


def test_parents_are_kept_in_place_of_their_children():
    two_children = [(2, 0), (2, 1), (3, 0), (3, 1), (3, 2)]
    np.testing.assert_array_equal(unrelated(graph(two_children), 5), [True, True, False, False, True])


@pytest.mark.parametrize("seed", range(10 * EXAMPLES))
def test_the_unrelated_set_is_as_large_as_any_on_a_tree(seed):
    random, n = np.random.default_rng(seed), 11
    edges = [(child, random.integers(child)) for child in range(1, n)]
    masks = np.array(list(itertools.product([False, True], repeat=n)))
    valid = ~np.any([masks[:, a] & masks[:, b] for a, b in edges], axis=0)
    kept = unrelated(graph(edges), n)
    assert not any(kept[a] and kept[b] for a, b in edges)
    assert kept.sum() == masks[valid].sum(axis=1).max()
