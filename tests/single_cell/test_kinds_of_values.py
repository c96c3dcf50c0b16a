"""Counts where logarithms are due, and the reverse; and inputs that only look like such a mistake."""

import anndata
import numpy as np
import pandas as pd
import pytest

import bigpca
from bigpca import single_cell
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.single_cell.formats.anndata import label_batches
from tests.io.sparse.matrices import FORMS, counts, make_anndata, write
from tests.single_cell.test_single_cell import run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
RAW = counts()
LINEAR = RAW / RAW.sum(axis=1, keepdims=True) * 1e4
LOG = np.log1p(LINEAR)
KINDS = {"raw counts": RAW, "normalised": LINEAR, "log-normalised": LOG, "scaled": LOG - LOG.mean(axis=0)}


def cells(x, form="csr"):
    return make_anndata(x, form)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("fitted", KINDS)
def test_a_model_takes_only_the_kind_of_values_that_it_was_fitted_on(fitted, form, tmp_path):
    prepared = single_cell.prepare(cells(KINDS[fitted][:200], form), gene_column="marked")
    bigpca.PCA(3).fit(prepared).save(tmp_path / "model.npz")
    pca = bigpca.load(tmp_path / "model.npz")
    for given, x in KINDS.items():
        expected = (x[200:, ::3] - pca.mean_) @ pca.components_.T
        np.testing.assert_allclose(pca.transform(x[200:]), expected, atol=0.01)  # A bare array is never judged.
        if given == fitted:
            np.testing.assert_allclose(pca.transform(cells(x[200:], form)), expected, atol=0.01)
        else:
            with pytest.raises(bigpca.InputError, match=f"fitted on {fitted}.*holds {given}"):
                pca.transform(cells(x[200:], form))


def test_the_commands_refuse_the_other_matrix_of_one_file(tmp_path):
    adata = cells(LOG)
    adata.layers["counts"] = RAW
    path = write(adata, tmp_path / "a.h5ad")
    before = path.read_bytes()
    for fitted, given in ((["--key", "counts"], []), ([], ["--key", "counts"])):
        run("fit", path, *fitted, "-k", 2, "-o", tmp_path / "out")
        run("transform", tmp_path / "out", path, *fitted, "-o", tmp_path / "right.tsv")
        for words in (
            ("transform", tmp_path / "out", path, "-o", tmp_path / "p.tsv"),
            ("annotate", path, "--model", tmp_path / "out"),
        ):
            with pytest.raises(bigpca.InputError, match="--key"):
                run(*words, *given)
    assert path.read_bytes() == before and not (tmp_path / "p.tsv").exists()


def test_raw_and_logged_cells_are_not_joined():
    joined = bigpca.open([cells(RAW), cells(LOG)])
    pca = bigpca.PCA(2).fit(single_cell.prepare(joined.select(slice(300)), log1p=True))
    for source in (
        joined,
        joined.select(slice(200, 400)),
        single_cell.prepare(joined, normalize_total=1e4, log1p=True),
    ):
        with pytest.raises(bigpca.InputError, match="input 1 holds raw counts, and input 2 holds log-normalised"):
            bigpca.PCA(2).fit(source)
    with pytest.raises(bigpca.InputError, match="not on one scale"):
        pca.transform(joined)


def test_fractional_counts_and_counts_that_are_normalised_again_go_with_raw_ones():
    noise = np.random.default_rng(0).uniform(0.7, 1, RAW.shape).astype("f4")
    cleaned, estimated = RAW * noise, np.where(noise < 0.75, RAW / 3, RAW)
    for x, steps in ((cleaned, {}), (cleaned.round(2), {}), (estimated, {}), (LINEAR, {"normalize_total": 1e4})):
        pca = bigpca.PCA(2).fit(single_cell.prepare(cells(x), **steps))
        np.testing.assert_allclose(pca.transform(cells(RAW)), pca.transform(RAW), atol=0.01)
        assert bigpca.PCA(2).fit(single_cell.prepare([cells(RAW), cells(x)], **steps)).n_samples_ == 600


def test_few_cells_empty_cells_and_subsets_of_prepared_ones_are_not_misjudged():
    pca = bigpca.PCA(2).fit(cells(LOG))
    for x in (*LOG[:20, None], 0 * LOG):
        np.testing.assert_allclose(pca.transform(cells(x)), pca.transform(x), atol=1e-4)
    pca = bigpca.PCA(2).fit(single_cell.prepare(cells(RAW), normalize_total=1e4, log1p=True).select(slice(100)))
    np.testing.assert_allclose(pca.transform(cells(RAW)), (LOG - pca.mean_) @ pca.components_.T, atol=1e-4)


def test_counts_per_million_are_no_logarithms():
    with pytest.raises(bigpca.InputError, match="holds normalised counts"):
        bigpca.PCA(2).fit(cells(LOG)).transform(cells((100 * LINEAR).astype("f4")))


@pytest.mark.parametrize("x", [np.sqrt(LINEAR / 4), RAW / RAW.sum(axis=1, keepdims=True) * np.median(RAW.sum(axis=1))])
def test_a_model_takes_any_of_its_own_cells(x):
    pca = bigpca.PCA(2).fit(cells(x))
    for rows in (*(x[at : at + 50] for at in range(0, 300, 50)), *x[:20, None]):
        np.testing.assert_allclose(pca.transform(cells(rows)), pca.transform(rows), atol=1e-3)


def test_a_list_of_anndata_objects_is_fitted_as_one():
    joined = bigpca.PCA(2).fit([cells(RAW[:100]), cells(RAW[100:])])
    np.testing.assert_allclose(joined.explained_variance_, bigpca.PCA(2).fit(RAW).explained_variance_, rtol=1e-4)


def test_tables_are_not_judged():
    names = [f"g{j}" for j in range(120)]
    pca = bigpca.PCA(2).fit(pd.DataFrame(LOG, columns=names))
    np.testing.assert_allclose(pca.transform(pd.DataFrame(RAW, columns=names)), pca.transform(RAW), atol=1e-4)


def test_lacking_features_get_the_names_present_and_a_remedy():
    pca, other = bigpca.PCA(2).fit(cells(RAW)), cells(RAW)
    other.var_names = other.var_names.str.upper()
    with pytest.raises(bigpca.InputError, match=r"Letter case.*'G0' for 'g0'.*other names are 'G0', 'G1'"):
        pca.transform(other)
    with pytest.raises(bigpca.InputError, match=r"lacks 20 of the 120.*fit again.*--gene-column"):
        pca.transform(cells(RAW[:, :100]))


def test_joined_cells_that_share_barcodes_are_told_apart_by_file(tmp_path):
    for name in "ab":
        (tmp_path / name / "outs").mkdir(parents=True)
    paths = [write(cells(x), tmp_path / name / "outs/x.h5ad") for name, x in (("a", RAW[:200]), ("b", RAW[200:]))]
    run("fit", *paths, "-k", 2, "-o", tmp_path / "out")
    table = pd.read_csv(tmp_path / "out/scores.tsv", sep="\t")
    assert table["file"].tolist() == ["a/outs/x.h5ad"] * 200 + ["b/outs/x.h5ad"] * 100
    assert table["cell"].tolist() == [f"c{i}" for count in (200, 100) for i in range(count)]
    assert list(bigpca.open([cells(RAW)[:200], cells(RAW)[200:]]).samples.columns) == ["cell"]


def test_columns_with_a_slash_in_their_names_are_read(tmp_path):
    adata = cells(RAW)
    adata.obs["CD4/CD8"], adata.obs["T/B"] = np.arange(300), pd.Categorical(["T", "B"] * 150)
    adata.var["up/down"] = adata.var["marked"]
    path = write(adata, tmp_path / "a.h5ad")
    found, obs = next(label_batches(Location.of(path), ReadLimits())), anndata.read_h5ad(path).obs
    assert {name: found[name].tolist() for name in obs} == obs.astype(str).to_dict("list")
    assert single_cell.prepare(path, gene_column="up/down").shape == (300, 40)
