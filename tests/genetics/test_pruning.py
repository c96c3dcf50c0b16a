import numpy as np
import pytest

import bigpca
from bigpca.genetics.pruning import Window, prune
from tests.genetics.cohorts import bed, linked, on_chromosomes, plink2, runner

M = 1500
PLACES = on_chromosomes(M, 3)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    x, folder = linked(1031, M), tmp_path_factory.mktemp("linked")
    return x, bed(folder, x, **PLACES), folder


def squared_correlations(x):
    """Over the samples called at both variants."""
    called, filled = 1.0 - np.isnan(x), np.nan_to_num(x).astype(float)
    n, sums, squares = called.T @ called, filled.T @ called, filled.T**2 @ called
    variances = n * squares - sums**2
    return (n * (filled.T @ filled) - sums * sums.T) ** 2 / (variances * variances.T)


def pruned(source, window, r2=0.2, **options):
    with runner(**options) as running:
        return prune(source, Window.of(window), r2, running)


@pytest.mark.parametrize(("window", "reach", "r2"), [("50kb", 50, 0.2), (5, 4, 0.5), (None, 500, 0.3)])
def test_no_kept_pair_in_a_window_is_linked_and_no_variant_goes_without_cause(cohort, window, reach, r2):
    x, source, _ = cohort
    kept, apart = pruned(source, window, r2), np.abs(np.subtract.outer(np.arange(M), np.arange(M)))
    close = (apart > 0) & (apart <= reach) & np.equal.outer(PLACES["chromosome"], PLACES["chromosome"])
    linked_pairs = close & (squared_correlations(x) > r2)
    assert 0.1 * M < kept.sum() < 0.8 * M
    assert not linked_pairs[np.ix_(kept, kept)].any()
    assert linked_pairs[~kept].any(axis=1).all()


def test_tiles_threads_and_the_order_of_the_file_change_nothing(cohort):
    source, order = cohort[1], np.random.default_rng(0).permutation(M)
    kept = pruned(source, "50kb", n_jobs=2)
    np.testing.assert_array_equal(pruned(source, "50kb", n_jobs=1, memory="1.7MB"), kept)
    np.testing.assert_array_equal(pruned(source.select(features=order), "50kb"), kept[order])


def test_about_as_many_are_kept_as_by_plink2(cohort):
    _, source, folder = cohort
    plink2(folder, "--bfile", "cohort", "--indep-pairwise", "50kb", "0.2")
    assert pruned(source, "50kb").sum() == pytest.approx(len((folder / "plink.prune.in").read_text().split()), rel=0.02)


@pytest.mark.parametrize("window", ["1", "wide", "-5kb", 2.5])
def test_a_bad_window_is_refused(window):
    with pytest.raises(bigpca.InputError, match="--ld-window"):
        Window.of(window)
