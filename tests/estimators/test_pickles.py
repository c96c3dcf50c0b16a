"""A pickled estimator holds what its model file holds, and behaves like the loaded one."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import bigpca
from tests.oracle import assert_matches_svd
from tests.samples import matrix

X = matrix(400, 120)


@pytest.mark.parametrize("method", ["covariance", "tsqr", "randomized", "partial_fit"])
def test_a_pickle_is_no_larger_than_the_model_file(method, tmp_path):
    pca = bigpca.PCA(3).partial_fit(X) if method == "partial_fit" else bigpca.PCA(3, svd_solver=method).fit(X)
    scores = pca.transform(X)
    pca.save(tmp_path / "model.npz")
    pickled = pickle.dumps(pca)
    assert len(pickled) <= (tmp_path / "model.npz").stat().st_size
    assert len(pickle.dumps(pca.monitor())) < X.shape[1] ** 2 * 8 / 3
    np.testing.assert_array_equal(pickle.loads(pickled).transform(X), scores)


def test_a_copy_takes_more_rows_after_fit_and_a_pickle_does_not():
    pca = bigpca.PCA(3, svd_solver="tsqr").fit(X[:300])
    with pytest.raises(bigpca.InputError, match="Rows cannot be added"):
        pickle.loads(pickle.dumps(pca)).partial_fit(X[300:])
    for twin in (copy.copy(pca), copy.deepcopy(pca), pca):
        assert_matches_svd(twin.partial_fit(X[300:]), X)


def test_a_pickle_of_a_robust_fit_names_no_sample_and_a_copy_does():
    frame = pd.DataFrame(X[:, :8].copy(), index=[f"patient{i}" for i in range(len(X))])
    frame.iloc[17] += 1e4
    robust = bigpca.RobustPCA(2).fit(frame)
    assert b"patient" not in pickle.dumps(robust) + pickle.dumps(robust.monitor())
    loaded = pickle.loads(pickle.dumps(robust))
    np.testing.assert_array_equal(loaded.outliers_, robust.outliers_)
    assert not hasattr(loaded, "outlier_names_")
    assert "patient17" in robust.outlier_names_ and "patient17" in copy.deepcopy(robust).outlier_names_
