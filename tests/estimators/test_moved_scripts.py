"""Scripts written for scikit-learn or dask-ml give the same results when only their import changes."""

import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import decomposition
from sklearn.compose import ColumnTransformer
from sklearn.datasets import load_wine
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import bigpca
from tests.samples import matrix

WINE, KIND = load_wine(return_X_y=True, as_frame=True)


def classifying(PCA):
    reducing = make_pipeline(StandardScaler(), PCA(svd_solver="full", random_state=0))
    columns = ColumnTransformer([("some", reducing, list(WINE.columns[:9]))], remainder="passthrough")
    pipeline = Pipeline([("columns", columns), ("ridge", RidgeClassifier())]).set_output(transform="pandas")
    grid = {"columns__some__pca__n_components": [1, 0.9], "columns__some__pca__whiten": [False, True]}
    search = pickle.loads(pickle.dumps(GridSearchCV(pipeline, grid, cv=2).fit(WINE, KIND)))
    yield search.cv_results_["mean_test_score"]
    yield search.best_estimator_[:-1].transform(WINE[::7])
    yield search.decision_function(WINE)


def denoising(PCA):
    yield cross_val_score(make_pipeline(StandardScaler(), PCA(3)), WINE, cv=3)
    pipeline = make_pipeline(StandardScaler(), PCA(0.8, whiten=True)).set_output(transform="pandas")
    yield (scores := pipeline.fit_transform(WINE))
    yield pipeline.inverse_transform(scores)
    yield pipeline.set_params(pca__whiten=False).transform(WINE)


def of_sparse_data(PCA):
    x = scipy.sparse.random_array((200, 30), density=0.2, rng=0, format="csr")
    for solver in ("auto", "arpack", "covariance_eigh"):
        yield (pca := PCA(3, svd_solver=solver, tol=0.0)).fit_transform(x)
        yield pca.inverse_transform(pca.transform(x[:9].tocsc()))


def editing(PCA):
    pca = PCA(4).fit(x := matrix(40, 6))
    pca.transform(x)
    pca.components_[1] *= -1
    pca.components_ *= -1
    pca.n_components_ = 2
    for name in ("components_", "explained_variance_", "explained_variance_ratio_", "singular_values_"):
        setattr(pca, name, getattr(pca, name)[:2])
    pca.mean_ = np.zeros(6)
    yield pca.transform(x)
    yield pca.inverse_transform(pca.transform(x))


def in_batches(IncrementalPCA):
    pca = IncrementalPCA(n_components=13, batch_size=50)  # With all components, scikit-learn's is exact too.
    for batch in np.array_split(WINE.to_numpy(), 4):
        pca = pickle.loads(pickle.dumps(pca.partial_fit(batch, check_input=True)))
        yield from (pca.n_samples_seen_, pca.var_, pca.mean_, pca.singular_values_, pca.transform(batch))
    yield IncrementalPCA(13, batch_size=50).fit_transform(WINE)


@pytest.mark.parametrize("script", [classifying, denoising, of_sparse_data, editing, in_batches])
def test_a_scikit_learn_script_gives_scikit_learns_results(script):
    theirs = decomposition.IncrementalPCA if script is in_batches else decomposition.PCA
    for found, expected in zip(script(bigpca.PCA), script(theirs), strict=True):
        if isinstance(expected, pd.DataFrame):
            pd.testing.assert_frame_equal(found, expected)
        else:
            np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    ("name", "value"), [("components_", np.eye(3)), ("n_components_", 3), ("explained_variance_ratio_", [0.5, 0.5])]
)
def test_an_assignment_that_contradicts_the_model_is_refused(name, value):
    with pytest.raises(bigpca.InputError):
        setattr(bigpca.PCA(2).fit(WINE), name, value)


def test_a_change_of_whitening_is_saved(tmp_path):
    bigpca.PCA(2).fit(WINE).set_params(whiten=True).save(tmp_path / "model.npz")
    np.testing.assert_allclose(bigpca.load(tmp_path / "model.npz").transform(WINE).std(axis=0, ddof=1), 1)


@pytest.mark.parametrize("solver", ["auto", "full", "tsqr", "randomized"])
@pytest.mark.parametrize("form", ["array", "frame", "unknown lengths"])
def test_a_dask_ml_script_stays_lazy_and_gives_the_exact_scores(form, solver):
    frame, x = dd.from_pandas(WINE, npartitions=3), WINE.to_numpy()
    data = {"array": da.from_array(x, chunks=(70, 5)), "frame": frame, "unknown lengths": frame.values}[form]
    pca = bigpca.PCA(3, True, True, solver, 0.0, 0, None)  # dask-ml's arguments, in its order.
    scores = pca.fit_transform(data)
    lazy = scores, pca.transform(data), pca.inverse_transform(scores), pca.score_samples(data)
    assert all(isinstance(result, da.Array) for result in lazy)
    theirs, plain = (decomposition.PCA(3, whiten=whiten, svd_solver="full").fit(x) for whiten in (True, False))
    exact = theirs.transform(x)
    expected = exact, exact, theirs.inverse_transform(exact), plain.score_samples(x)
    for found, wanted in zip(dask.compute(*lazy), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-6)
    assert pca.score(data) == pytest.approx(plain.score(x))


def test_the_scores_of_a_dask_array_compute_nothing_and_keep_its_rows_chunks():
    def never(block):
        raise AssertionError("A chunk was computed.")

    x = da.from_array(WINE.to_numpy(), chunks=(70, 5))
    assert bigpca.PCA(2).fit(x).transform(x.map_blocks(never, meta=x._meta)).chunks == (x.chunks[0], (2,))
