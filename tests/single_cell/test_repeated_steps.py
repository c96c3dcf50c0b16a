"""A model repeats what the fit did, in whatever order genes were chosen and counts prepared."""

from dataclasses import replace

import anndata
import numpy as np
import pytest

import bigpca
from bigpca import single_cell
from bigpca.cli import commands
from tests.io.sparse.matrices import FORMS, counts, make_anndata, write

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
STEPS = {"normalize_total": 1e4, "log1p": True}
KEPT = np.arange(120) > 1
OPTION = "--skip-check value-scale"


def with_two_abundant_genes(form="csr"):
    x = counts()
    x[:, :2] = np.random.default_rng(0).poisson(40, (len(x), 2)) * (1 + np.arange(len(x)) % 3)[:, None]
    return x, make_anndata(x, form)


def logged(x):
    return np.log1p(x / x.sum(axis=1, keepdims=True) * 1e4)


def run(*args):
    commands.main([*map(str, args), "--memory", "8GB", "-q"], standalone_mode=False)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("order", ["open", "slice", "reversed", "top genes", "prepare first"])
def test_the_whole_file_gives_the_scores_of_a_fit_on_some_genes(order, form, tmp_path):
    x, adata = with_two_abundant_genes(form)
    prepared = {
        "open": lambda: single_cell.prepare(bigpca.open(adata, features=KEPT), **STEPS),
        "slice": lambda: single_cell.prepare(adata[:, KEPT].copy(), **STEPS),
        "reversed": lambda: single_cell.prepare(bigpca.open(adata, features=np.flatnonzero(KEPT)[::-1]), **STEPS),
        "top genes": lambda: single_cell.prepare(bigpca.open(adata, features=KEPT), top_genes=30, **STEPS),
        "prepare first": lambda: bigpca.open(single_cell.prepare(adata, **STEPS), features=KEPT),
    }[order]()
    bigpca.PCA(3).fit(prepared).save(tmp_path / "model.npz")
    pca = bigpca.load(tmp_path / "model.npz")
    values = logged(x if order == "prepare first" else x * KEPT)[:, adata.var_names.get_indexer(pca.feature_names_in_)]
    scores = (values - values.mean(axis=0)) @ pca.components_.T
    single_cell.annotate(adata, pca)
    for found in (adata.obsm["X_pca"], pca.transform(adata), pca.transform(prepared)):
        np.testing.assert_allclose(found, scores, atol=1e-3)
    t2 = (scores**2 / pca.explained_variance_).sum(axis=1)
    np.testing.assert_allclose(pca.monitor().statistics(adata)[:, 0], t2, atol=1e-3)


def test_a_model_that_names_no_genes_in_its_steps_takes_totals_over_its_features():
    x, adata = with_two_abundant_genes()
    model = bigpca.PCA(3).fit(single_cell.prepare(adata[:, KEPT].copy(), **STEPS)).model_
    old = replace(model, steps=tuple({k: v for k, v in step.items() if k != "genes"} for step in model.steps))
    fitted = bigpca.PCA.from_model(old)
    expected = (logged(x[:, KEPT]) - fitted.mean_) @ fitted.components_.T
    np.testing.assert_allclose(fitted.transform(adata), expected, atol=1e-4)


def test_totals_over_other_genes_are_refused_unless_the_check_is_skipped():
    x, adata = with_two_abundant_genes()
    pca = bigpca.PCA(3).fit(bigpca.open(single_cell.prepare(adata, **STEPS), features=KEPT))
    fewer = adata[:, KEPT].copy()
    for data in (fewer, x[:, KEPT], single_cell.prepare(fewer, **STEPS)):
        with pytest.raises(bigpca.InputError, match=OPTION):
            pca.transform(data)
    with pytest.warns(bigpca.DataWarning, match="over 120 genes in the fit, and is over 118"):
        scores = pca.transform(bigpca.open(fewer, skip_checks="value-scale"))
    np.testing.assert_allclose(scores, (logged(x[:, KEPT]) - pca.mean_) @ pca.components_.T, atol=1e-3)


def test_each_doubt_about_the_scale_names_the_option_that_overrides_it(tmp_path):
    x, raw = with_two_abundant_genes()
    paths = write(raw, tmp_path / "raw.h5ad"), write(make_anndata(logged(x), "csr"), tmp_path / "log.h5ad")
    halves = write(make_anndata(x / 2, "csr"), tmp_path / "halves.h5ad")
    run("fit", paths[0], "-k", 2, "--log1p", "-o", model := tmp_path / "model")
    for command in (
        ("fit", *paths, "--join", "rows", "-k", 2, "-o", tmp_path / "joined"),
        ("fit", paths[1], "--log1p", "-k", 2, "-o", tmp_path / "twice"),
        ("plan", paths[1], "--log1p"),
        ("transform", model, paths[1], "-o", tmp_path / "s.npy"),
        ("score", model, paths[1]),
        ("annotate", paths[1], "--log1p", "-k", 2),
        ("annotate", halves, "--model", model),
    ):
        with pytest.raises(bigpca.InputError, match=OPTION):
            run(*command)
        run(*command, *OPTION.split())
    pca = bigpca.load(model)
    scores = (np.log1p(x / 2) - pca.mean_) @ pca.components_.T
    np.testing.assert_allclose(anndata.read_h5ad(halves).obsm["X_pca"], scores, atol=1e-4)
    single_cell.annotate(paths[1], pca, skip_checks="value-scale")
    assert single_cell.pca(paths[1], 2, log1p=True, skip_checks="value-scale").n_components_ == 2
