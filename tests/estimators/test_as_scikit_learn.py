import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import decomposition
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bigpca
from tests.samples import matrix

ATTRIBUTES = (
    *("components_", "explained_variance_", "explained_variance_ratio_", "singular_values_", "mean_"),
    *("noise_variance_", "n_components_", "n_samples_", "n_features_in_"),
)
SOLVERS = ("auto", "full", "arpack", "randomized", "covariance_eigh")


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("shape", "k"), [((120, 15), 4), ((120, 15), None), ((25, 60), 5), ((120, 15), 0.9)])
def test_every_attribute_and_method_equals_a_full_svds(shape, k, solver):
    x = matrix(shape[0] + 10, shape[1])
    x, new = x[10:], x[:10]
    ours, theirs = bigpca.PCA(k, svd_solver=solver, tol=1e-8).fit(x), decomposition.PCA(k, svd_solver="full").fit(x)
    scores = theirs.transform(new)
    calls = {"transform": [new], "inverse_transform": [scores], "score": [new], "score_samples": [new]}
    for name in ATTRIBUTES:
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-6, err_msg=name)
    for name, arguments in (calls | {"get_covariance": [], "get_precision": [], "fit_transform": [x]}).items():
        found, expected = getattr(ours, name)(*arguments), getattr(theirs, name)(*arguments)
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6, err_msg=name)
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())


def test_whitening_equals_scikit_learns_and_leaves_the_likelihood_alone():
    x = matrix(100, 9)
    ours, theirs = bigpca.PCA(3, whiten=True).fit(x), decomposition.PCA(3, whiten=True, svd_solver="full").fit(x)
    scores = theirs.transform(x)
    np.testing.assert_allclose(ours.transform(x), scores, atol=1e-9)
    np.testing.assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-9)
    assert ours.score(x) == pytest.approx(bigpca.PCA(3).fit(x).score(x))


def test_the_likelihood_of_a_scaled_model_is_in_the_units_of_the_input():
    from scipy.stats import multivariate_normal

    x = matrix(200, 6) * [1, 10, 100, 0.1, 3, 5]
    pca = bigpca.PCA(2, scale="std").fit(x)
    np.testing.assert_allclose(pca.score_samples(x), multivariate_normal(x.mean(0), pca.get_covariance()).logpdf(x))
    np.testing.assert_allclose(pca.get_precision() @ pca.get_covariance(), np.eye(6), atol=1e-9)


@pytest.mark.parametrize("solver", ["covariance", "tsqr", "randomized"])
def test_fit_transform_equals_fit_then_transform_on_a_flat_spectrum(solver):
    x = np.random.default_rng(0).standard_normal((600, 200)) * np.append([4, 3, 2], np.ones(197))
    together = bigpca.PCA(5, svd_solver=solver).fit_transform(x)
    np.testing.assert_array_equal(together, bigpca.PCA(5, svd_solver=solver).fit(x).transform(x))


def test_scores_are_centred_also_after_saving(tmp_path):
    x = [[1, 1], [1, 2], [4, 4], [5, 4]]
    bigpca.PCA(1).fit(x).save(tmp_path / "model.npz")
    assert bigpca.load(tmp_path / "model.npz").transform(x)[0, 0] == pytest.approx(-2.4412, abs=1e-4)


def test_a_grid_search_over_a_pipeline_scores_as_with_scikit_learn(client):
    def search(pca):
        pipeline = make_pipeline(StandardScaler(), pca, LogisticRegression())
        return GridSearchCV(pipeline, {"pca__n_components": [1, 3]}, cv=2).fit(*load_iris(return_X_y=True))

    ours, theirs = search(bigpca.PCA(client=client)), search(decomposition.PCA())
    np.testing.assert_array_equal(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    best = ours.best_estimator_["pca"]
    assert best.client is client and clone(best).client is client
    copied = pickle.loads(pickle.dumps(best))
    assert copied.client is None and best.client is client
    np.testing.assert_array_equal(copied.components_, best.components_)


def test_set_output_keeps_the_index_and_features_are_matched_by_name(tmp_path):
    frame = pd.DataFrame(matrix(30, 4), columns=["a", "file", "store", "d"], index=range(100, 130))
    ours, theirs = (kind(2).set_output(transform="pandas") for kind in (bigpca.PCA, decomposition.PCA))
    expected = theirs.fit_transform(frame)
    pd.testing.assert_frame_equal(ours.fit_transform(frame), expected)
    pd.testing.assert_frame_equal(clone(ours).fit(frame).transform(frame.iloc[:, ::-1]), expected)
    np.testing.assert_array_equal(ours.feature_names_in_, theirs.feature_names_in_)
    assert ours.transform(frame, tmp_path / "scores.npy") is None
    np.testing.assert_allclose(np.load(tmp_path / "scores.npy"), expected)


def test_a_bad_output_path_is_refused_before_the_fit(tmp_path):
    pca = bigpca.PCA(2)
    with pytest.raises(bigpca.InputError, match="format of the output"):
        pca.fit_transform(matrix(20, 4), out=tmp_path / "scores.xyz")
    with pytest.raises(NotFittedError):
        pca.save(tmp_path / "model.npz")


@pytest.mark.parametrize("kind", ["PCA", "RobustPCA", "KernelPCA"])
def test_a_notebook_shows_the_variances_once_fitted(kind):
    estimator = getattr(bigpca, kind)(2)
    assert "PC2" not in estimator._repr_html_()
    share = estimator.fit(matrix(50, 5)).explained_variance_ratio_[1]
    assert f"{share:.1%}" in estimator._repr_mimebundle_()["text/html"]
