import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import bigpca
from tests.oracle import assert_matches_svd
from tests.samples import matrix


def drifting(n=101, d=7):
    return matrix(n, d) + np.linspace(0, 30, n)[:, None] + 1e6


def fed(x, size, **parameters):
    pca = bigpca.PCA(3, **parameters)
    for start in range(0, len(x), size):
        pca.partial_fit(x[start : start + size])
    return pca


def assert_same_fit(found, x, **parameters):
    expected = bigpca.PCA(3, svd_solver="tsqr", **parameters).fit(x)
    assert found.n_samples_ == len(x)
    for name in ("components_", "explained_variance_", "explained_variance_ratio_", "mean_", "noise_variance_"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-8, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("size", [1, 2, 10, 101])
@pytest.mark.parametrize("preprocessing", [{}, {"scale": "std"}])
def test_any_batch_size_gives_the_one_fit(size, preprocessing):
    assert_matches_svd(pca := fed(drifting(), size, **preprocessing), drifting(), **preprocessing)
    assert_same_fit(pca, drifting(), **preprocessing)


def test_a_model_can_be_used_from_the_first_row_on():
    x, pca = matrix(4, 6), bigpca.PCA(3)
    for count, row in enumerate(x):
        assert pca.partial_fit(row[None]).transform(x).shape == (4, 3)
        assert np.count_nonzero(pca.explained_variance_) == count


def test_sparse_batches_give_the_dense_result():
    x = scipy.sparse.random_array((90, 8), density=0.3, rng=0, format="csr")
    assert_same_fit(bigpca.PCA(3).partial_fit(x[:40]).partial_fit(x[40:].tocsc()), x.toarray())


def test_counts_past_32_bits_do_not_overflow():
    x = np.random.default_rng(0).integers(0, 2**31 - 1, (300_000, 3), np.int32)
    assert_matches_svd(fed(x, 100_000), x)


@pytest.mark.parametrize("solver", ["covariance", "tsqr"])
def test_batches_go_on_after_a_fit_and_across_saving(tmp_path, solver):
    x = drifting()
    bigpca.PCA(3, svd_solver=solver).fit(x[:40]).partial_fit(x[40:60]).save(tmp_path / "state.npz")
    assert_same_fit(bigpca.load(tmp_path / "state.npz").partial_fit(x[60:]), x)


def test_a_model_without_its_covariance_refuses_more_rows():
    pca = bigpca.PCA(3, svd_solver="randomized").fit(drifting())
    with pytest.raises(bigpca.InputError, match="from the first batch on"):
        pca.partial_fit(drifting())


def test_a_refused_batch_leaves_the_earlier_ones():
    pca = fed(x := drifting(), 50)
    for batch, message in ((np.full((2, 7), np.nan), "row 0, column 0"), (np.ones((2, 6)), "6 features")):
        with pytest.raises(bigpca.InputError, match=message):
            pca.partial_fit(batch)
    assert_same_fit(pca, x)


def test_states_of_separate_jobs_merge_into_the_one_fit(tmp_path):
    x = drifting()
    first, second = bigpca.PCA(1).partial_fit(x[:1]), bigpca.PCA(2).fit(x[1:70])
    bigpca.PCA().partial_fit(x[70:]).save(tmp_path / "job.npz")
    assert_same_fit(bigpca.PCA(3, scale="std").merge(first, second, tmp_path / "job.npz"), x, scale="std")
    assert_same_fit(first.set_params(n_components=3).merge(second), x[:70])
    assert second.n_samples_ == 69


def test_states_of_other_features_do_not_merge():
    frame = pd.DataFrame(matrix(20, 3), columns=list("abc"))
    for other, message in ((frame[["a", "c", "b"]], "Feature 1 is 'b'"), (frame[["a", "b"]], "3 features")):
        with pytest.raises(bigpca.InputError, match=message):
            bigpca.PCA(2).partial_fit(frame).merge(bigpca.PCA(2).partial_fit(other))


@pytest.mark.parametrize(("window", "step"), [(20, 1), (20, 5), (23, 7), (20, None), (10, 25), (101, 3), (21, 20)])
def test_each_window_equals_a_fit_on_its_rows(window, step):
    x = drifting()
    x[30] *= 1e3  # Subtracting this row again would leave no digits.
    windows = list(bigpca.PCA(3).fit_windows(x, window, step))
    assert [rows.start for rows, _ in windows] == list(range(0, 102 - window, step or window))
    for rows, pca in windows:
        assert rows.stop - rows.start == window
        assert_matches_svd(pca, x[rows])


def test_overlapping_windows_read_each_row_once():
    read = []
    source = bigpca.open(drifting()).map(lambda block: read.append(block.shape[0]) or block)
    assert len(list(bigpca.PCA(3).fit_windows(source, 41, 6))) == 11
    assert sum(read) == 101


def test_a_window_longer_than_the_input_is_refused_at_once():
    with pytest.raises(bigpca.InputError, match="longer than"):
        bigpca.PCA(3).fit_windows(drifting(), 200)


def steep():
    random = np.random.default_rng(0)
    axes = np.linalg.qr(random.standard_normal((60, 60)))[0]
    return (random.standard_normal((12_000, 60)) * 0.8 ** np.arange(60) @ axes).astype(np.float32)


def test_rows_added_to_a_float32_fit_are_not_answered_with_residuals_over_tol():
    x = steep()
    pca = bigpca.PCA(2, svd_solver="covariance").fit(x[:11_000])
    for add in (lambda: pca.partial_fit(x[11_000:]), lambda: pca.merge(bigpca.PCA().partial_fit(x[11_000:]))):
        pca.set_params(n_components=40)
        with pytest.raises(bigpca.ConvergenceError, match="Give those to partial_fit too") as refusal:
            add()
        assert (pca.n_samples_, refusal.value.model.n_samples_) == (11_000, 12_000)
    assert_matches_svd(bigpca.PCA(40).partial_fit(x[:11_000]).partial_fit(x[11_000:]), x)


def test_later_batches_are_checked_too():
    x = steep()
    pca = bigpca.PCA(2, svd_solver="covariance").fit(x[:11_000]).partial_fit(x[11_000:11_500])
    assert pca.residuals_.max() <= pca.tol
    with pytest.raises(bigpca.ConvergenceError, match="over tol"):
        pca.set_params(n_components=40).partial_fit(x[11_500:])
    assert pca.set_params(tol=0).partial_fit(x[11_500:]).residuals_.max() > 1e-4


def test_asking_for_an_attribute_never_raises():
    x = steep()[:100].astype(float)
    assert not hasattr(bigpca.PCA(3, scale="binomial").partial_fit(x + 9), "components_")
    pca = bigpca.PCA(3, tol=1e-17).partial_fit(x)
    assert hasattr(pca, "components_") and "over tol" in pca.notes_[-1]
    with pytest.raises(bigpca.ConvergenceError, match="over tol"):
        pca.transform(x)
