"""A new preprocessing step takes one class and one line in the registry."""

import os
from dataclasses import dataclass, replace

import numpy as np
import pytest
import scipy.sparse

import bigpca
from bigpca import registry
from bigpca.model import steps
from bigpca.model.file import save_model
from tests.engine.resumable import FIT, stop_early
from tests.io.sparse.matrices import make_anndata
from tests.oracle import assert_matches_svd

X = np.random.default_rng(0).poisson(2.0, (60, 24)).astype(float)


@dataclass(frozen=True)
class Root(steps.Step):
    name = "root"
    offset: float = 0.0

    def is_valid(self):
        return self.offset >= 0

    def function(self, values):
        return np.sqrt(values + self.offset)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(steps, "Root", Root, raising=False)  # Entries name modules of the package.
    monkeypatch.setitem(registry.STEPS, "root", "model.steps:Root")


@pytest.mark.parametrize("offset", [0.0, 0.375])
@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array, scipy.sparse.csc_array])
def test_a_new_step_is_stored_reloaded_and_repeated(form, offset, tmp_path):
    prepared, values = Root(offset).apply(bigpca.open(form(X))), np.sqrt(X + offset)
    assert (prepared.storage.kind == "sparse") == (form is not np.array and offset == 0)
    bigpca.PCA(3).fit(prepared).save(tmp_path / "model.npz")
    pca = bigpca.load(tmp_path / "model.npz")
    assert pca.model_.steps == ({"step": "root", "offset": offset},)
    assert_matches_svd(pca, values)
    for data in (form(X), prepared):
        np.testing.assert_allclose(pca.transform(data), (values - pca.mean_) @ pca.components_.T, atol=1e-9)
    with pytest.raises(bigpca.InputError, match="prepared by root"):
        pca.transform(Root(1.0).apply(bigpca.open(X)))


def test_partial_fit_repeats_a_new_step():
    pca = bigpca.PCA(3).partial_fit(Root().apply(bigpca.open(X[:30]))).partial_fit(X[30:])
    assert_matches_svd(pca, np.sqrt(X))


def test_a_new_step_follows_those_of_single_cell_on_the_genes_that_they_keep():
    cells = make_anndata(X, "csr")
    prepared = bigpca.single_cell.prepare(cells, normalize_total=100, log1p=True, top_genes=10)
    pca = bigpca.PCA(3).fit(Root().apply(prepared))
    values = np.sqrt(np.log1p(100 * X / X.sum(axis=1, keepdims=True)))
    values = values[:, cells.var_names.get_indexer(pca.feature_names_in_)]
    scores = (values - values.mean(axis=0)) @ pca.components_.T
    np.testing.assert_allclose(pca.transform(cells[:, ::-1].copy()), scores, atol=1e-5)


@pytest.mark.parametrize("offset", [0.0, 1.0])
def test_a_checkpoint_resumes_only_under_the_same_step(offset, tmp_path, monkeypatch, capsys):
    np.save(path := tmp_path / "x.npy", X)
    stop_early(monkeypatch, Root().apply(bigpca.open(path)), "covariance", folder := tmp_path / "checkpoints")
    pca = bigpca.PCA(**FIT, svd_solver="covariance", checkpoint=folder).fit(Root(offset).apply(bigpca.open(path)))
    assert ("resuming" in capsys.readouterr().err) == (offset == 0) == (not os.listdir(folder))
    assert_matches_svd(pca, np.sqrt(X + offset))


def test_a_damaged_step_is_refused_on_loading_and_an_unknown_one_on_use(tmp_path):
    model = bigpca.PCA(3).fit(X).model_
    save_model(replace(model, steps=({"step": "root", "offset": -1.0},)), tmp_path / "damaged.npz")
    with pytest.raises(bigpca.InputError, match="damaged"):
        bigpca.load(tmp_path / "damaged.npz")
    save_model(replace(model, steps=({"step": "cube"},)), tmp_path / "newer.npz")
    pca = bigpca.load(tmp_path / "newer.npz")
    with pytest.raises(bigpca.InputError, match=r"'cube'.*Update bigpca"):
        pca.transform(X)
