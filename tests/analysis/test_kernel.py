import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import decomposition
from sklearn.datasets import make_circles

import bigpca
from bigpca.cli import commands
from tests.oracle import assert_equal_up_to_sign
from tests.samples import matrix


@pytest.mark.parametrize(
    "parameters",
    [
        {"kernel": "rbf"},
        {"kernel": "rbf", "gamma": 0.02},
        {"kernel": "poly", "degree": 2, "coef0": 0.5},
        {"kernel": "cosine"},
        {},
    ],
)
def test_with_every_point_a_landmark_it_equals_scikit_learns(parameters):
    x, new = np.split(matrix(330, 6) / 5, [300])
    ours, theirs = bigpca.KernelPCA(4, **parameters).fit(x), decomposition.KernelPCA(4, **parameters).fit(x)
    np.testing.assert_allclose(ours.eigenvalues_, theirs.eigenvalues_, rtol=1e-7)
    for data in (x, new):
        assert_equal_up_to_sign(ours.transform(data), theirs.transform(data), atol=1e-6)
    np.testing.assert_allclose(ours.landmarks_, x, atol=1e-12)


def test_sparse_input_and_a_far_origin_change_nothing():
    x = scipy.sparse.random_array((80, 10), density=0.4, rng=0, format="csr")
    expected = decomposition.KernelPCA(3, kernel="rbf").fit_transform(x)
    for data in (x, x.tocsc(), x.toarray() + 1e7):
        assert_equal_up_to_sign(bigpca.KernelPCA(3, kernel="rbf").fit_transform(data), expected, atol=1e-6)


def test_a_few_landmarks_separate_circles_on_a_cluster(tmp_path, client):
    x, inner = make_circles(20_000, factor=0.3, noise=0.05, random_state=0)
    np.save(tmp_path / "x.npy", x)
    kernel = bigpca.KernelPCA(1, kernel="rbf", gamma=2, n_landmarks=100, client=client)
    side = kernel.fit_transform(tmp_path / "x.npy").compute()[:, 0] > 0
    assert np.all(side == inner) or np.all(side != inner)


def test_a_saved_model_gives_the_same_scores_in_python_and_on_the_command_line(tmp_path):
    frame = pd.DataFrame(matrix(60, 3), columns=list("abc"))
    kernel = bigpca.KernelPCA(2, kernel="rbf", gamma=0.01, n_landmarks=3)  # As many landmarks as features.
    expected = kernel.fit_transform(frame)
    kernel.save(model := tmp_path / "model.npz")
    loaded = bigpca.load(model)
    assert type(loaded) is bigpca.KernelPCA and loaded.get_params() == kernel.get_params()
    np.testing.assert_allclose(loaded.transform(frame[["c", "a", "b"]]), expected, atol=1e-12)
    frame.to_csv(table := tmp_path / "x.csv", index=False)
    arguments = [str(model), str(table), "-o", str(tmp_path / "scores.npy"), "--memory", "8GB"]
    commands.main(["transform", *arguments], standalone_mode=False)
    np.testing.assert_allclose(np.load(tmp_path / "scores.npy"), expected, atol=1e-12)
    for command, message in ((["transform", "--inverse"], "no inverse"), (["score"], "linear model")):
        with pytest.raises(bigpca.InputError, match=message):
            commands.main([*command, *arguments], standalone_mode=False)


def test_a_kernel_of_low_rank_gives_the_columns_asked_for_or_those_that_are_not_null():
    x = matrix(40, 3)
    assert bigpca.KernelPCA().fit_transform(x).shape == (40, 3)
    np.testing.assert_allclose(bigpca.KernelPCA(5).fit_transform(x)[:, 3:], np.zeros((40, 2)), atol=1e-9)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"kernel": "precomputed"}, "kernel must be one of"),
        ({"gamma": -1}, "not negative"),
        ({"n_components": 9, "n_landmarks": 5}, "more than n_landmarks"),
        ({"n_landmarks": None, "memory": "50MB"}, "lower n_landmarks"),
    ],
)
def test_settings_that_cannot_work_are_refused(parameters, message):
    with pytest.raises(bigpca.InputError, match=message):
        bigpca.KernelPCA(**parameters).fit(matrix(3000, 2))


def test_a_missing_value_is_placed_in_the_input():
    x = matrix(900, 2)
    x[700, 1] = np.nan
    for landmarks in (10, 899):
        with pytest.raises(bigpca.InputError, match=r"row 700, column 1.*KernelPCA needs"):
            bigpca.KernelPCA(2, n_landmarks=landmarks).fit(x)
