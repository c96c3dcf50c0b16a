"""The single-cell job, against scanpy."""

import errno
import os
import warnings

import anndata
import dask.array as da
import h5py
import numpy as np
import pytest
import scanpy
import scipy.sparse as sp

import bigpca
from bigpca import single_cell
from bigpca.cli import commands
from tests.io.sparse.matrices import FORMS, counts, dense, make_anndata, write
from tests.oracle import assert_equal_up_to_sign, assert_matches_svd
from tests.samples import shared

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
JOB = {"normalize_total": True, "log1p": True, "top_genes": 40}


def by_scanpy(x):
    adata = make_anndata(x.astype(float), "dense")
    scanpy.pp.normalize_total(adata)
    scanpy.pp.log1p(adata)
    scanpy.pp.highly_variable_genes(adata, n_top_genes=40)
    return adata


def run(*args):
    commands.main([*map(str, args), "--memory", "8GB", "-q"], standalone_mode=False)


def test_the_10x_file_gives_the_known_variances(tmp_path):
    run("fit", shared("tenx/filtered_feature_bc_matrix.h5"), "--normalize-total", "--log1p", "-k", 3, "-o", tmp_path)
    np.testing.assert_allclose(bigpca.load(tmp_path).explained_variance_, [0.7534, 0.3639, 0.3273], atol=6e-5)


@pytest.mark.parametrize("form", [*FORMS, "dask"])
def test_the_steps_are_scanpys_and_a_saved_model_repeats_them_on_shuffled_genes(form, tmp_path):
    x = counts()
    x[5] = 0
    adata, expected = make_anndata(x, form if form in FORMS else "csr"), by_scanpy(x)
    kept = expected[:, expected.var["highly_variable"]]
    shuffled = adata[:40, np.random.default_rng(0).permutation(x.shape[1])].copy()
    if form == "dask":
        adata.X = da.from_array(x, (70, -1)).map_blocks(sp.csr_matrix)
    prepared = single_cell.prepare(adata, **JOB)
    assert prepared.features.names.tolist() == list(kept.var_names)
    values = dense(prepared.to_dask().compute())
    np.testing.assert_allclose(values, kept.X, rtol=1e-6)
    assert_matches_svd(pca := bigpca.PCA(4).fit(prepared), values)
    pca.save(tmp_path / "model.npz")
    scores, pca = (kept.X - pca.mean_) @ pca.components_.T, bigpca.load(tmp_path / "model.npz")
    np.testing.assert_allclose(pca.transform(shuffled), scores[:40], atol=1e-4)
    np.testing.assert_allclose(pca.transform(x), scores, atol=1e-4)
    np.testing.assert_allclose(pca.transform(prepared), scores, atol=1e-4)
    np.testing.assert_array_equal(dense(shuffled.X).sum(axis=1), x[:40].sum(axis=1))


def test_logged_data_give_the_same_variable_genes():
    logged = by_scanpy(counts())
    found = single_cell.prepare(logged, top_genes=40).features.names
    assert found.tolist() == list(logged.var_names[logged.var["highly_variable"]])


@pytest.mark.parametrize("form", FORMS)
def test_genes_of_one_name_stay_apart(form):
    x = counts()
    adata = make_anndata(x, form)
    adata.var_names = [f"g{j // 6}" for j in range(x.shape[1])]
    pca = single_cell.pca(adata, 3, normalize_total=1e4, gene_column="marked")
    expected = (x / x.sum(axis=1, keepdims=True) * 1e4)[:, ::3]
    np.testing.assert_allclose(pca.transform(adata), (expected - pca.mean_) @ pca.components_.T, atol=0.02)
    np.testing.assert_array_equal(adata.varm["PCs"][::3], pca.components_.T)


def test_what_is_not_counts_is_refused():
    x = counts()
    pca = bigpca.PCA(2).fit(single_cell.prepare(x, log1p=True))
    with pytest.raises(bigpca.InputError, match="fitted on raw counts"):
        pca.transform(np.log1p(x))
    with pytest.raises(bigpca.InputError, match="prepared by"):
        pca.transform(single_cell.prepare(x, normalize_total=10))
    with pytest.raises(bigpca.InputError, match="negative"):
        bigpca.PCA(2).fit(single_cell.prepare(x - 1, log1p=True))
    with pytest.raises(bigpca.InputError, match="'marked'"):
        single_cell.prepare(make_anndata(x, "csr"), gene_column="highly_variable")
    for total in (0, -1, np.nan):
        with pytest.raises(bigpca.InputError, match="positive"):
            single_cell.prepare(x, normalize_total=total)


@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr"])
@pytest.mark.parametrize("form", ["csr", "csc"])
def test_a_file_gets_what_scanpy_would_compute_and_keeps_the_rest(form, name, tmp_path):
    x = counts()
    adata, expected = make_anndata(x, form), by_scanpy(x)
    adata.obsm["other"], adata.uns["note"] = x[:, :2], "kept"
    path = write(adata, tmp_path / name)
    run("annotate", path, "-k", 2)
    run("annotate", path, "-k", 5, "--normalize-total", "--log1p", "--top-genes", 40)
    scanpy.pp.pca(expected, 5, svd_solver="full")
    found = anndata.read_zarr(path) if name == "a.zarr" else anndata.read_h5ad(path)
    assert_equal_up_to_sign(found.obsm["X_pca"], expected.obsm["X_pca"], 1e-3)
    assert_equal_up_to_sign(found.varm["PCs"], expected.varm["PCs"], 1e-4)
    for key in ("variance", "variance_ratio"):
        np.testing.assert_allclose(found.uns["pca"][key], expected.uns["pca"][key], rtol=1e-5)
    np.testing.assert_array_equal(dense(found.X), x)
    assert set(found.obsm) == {"other", "X_pca"} and found.uns["note"] == "kept" and os.listdir(tmp_path) == [name]


def test_scanpy_finds_neighbours_in_the_written_scores(tmp_path):
    path = write(make_anndata(counts(), "csr"), tmp_path / "a.h5ad")
    run("fit", path, "-k", 5, "--log1p", "-o", tmp_path / "out")
    run("annotate", path, "--model", tmp_path / "out")
    adata = anndata.read_h5ad(path)
    scanpy.pp.neighbors(adata, n_neighbors=5, method="gauss")
    distances = np.linalg.norm(adata.obsm["X_pca"] - adata.obsm["X_pca"][0], axis=1)
    np.testing.assert_allclose(adata.obsp["distances"][0].max(), np.sort(distances)[4], rtol=1e-4)


def test_another_programs_pca_is_replaced_only_on_request(tmp_path):
    adata = make_anndata(counts(), "csr")
    adata.obsm["X_pca"] = np.ones((adata.n_obs, 2))
    path = write(adata, tmp_path / "a.h5ad")
    with pytest.raises(bigpca.InputError, match="overwrite"):
        single_cell.pca(path, 3)
    with h5py.File(path), pytest.raises(bigpca.InputError, match="is open"):
        single_cell.pca(path, 3, overwrite=True)
    single_cell.pca(path, 3, overwrite=True)
    assert anndata.read_h5ad(path).obsm["X_pca"].shape[1] == 3


def test_a_full_disk_leaves_the_file_as_it_was(tmp_path, monkeypatch):
    path = write(make_anndata(counts(), "csr"), tmp_path / "a.h5ad")
    pca = single_cell.pca(path, 20)
    before, pwrite = path.read_bytes(), os.pwrite

    def limited(descriptor, data, at):
        if at + len(data) > len(before) + 30_000:
            raise OSError(errno.ENOSPC, "No space left on device")
        return pwrite(descriptor, data, at)

    monkeypatch.setattr(os, "pwrite", limited)
    with pytest.raises(bigpca.InputError, match="No space"):
        single_cell.annotate(path, pca)
    assert path.read_bytes() == before


@pytest.mark.parametrize("layout", [{}, {"libver": "latest"}, {"userblock_size": 512}, {"track_order": True}], ids=str)
def test_a_kill_after_any_write_leaves_the_old_file_or_the_new(layout, tmp_path, monkeypatch):
    adata, path, killed = make_anndata(counts(), "csr"), tmp_path / "a.h5ad", tmp_path / "killed.h5ad"
    adata.obsm["other"], adata.uns = np.ones((300, 2)), {f"é{i}": f"text {i}" for i in range(20)}
    with h5py.File(path, "w", **layout) as file:
        anndata.io.write_elem(file, "/", adata)
        file["uns/alias"] = h5py.SoftLink("/obsm/other")
    single_cell.pca(path, 2)
    pca, states, pwrite = bigpca.PCA(3).fit(path), [path.read_bytes()], os.pwrite

    def recording(*arguments):
        count = pwrite(*arguments)
        states.append(path.read_bytes())
        return count

    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", recording)
        single_cell.annotate(path, pca)
    assert len(states) > 5 and all(state.startswith(states[0]) for state in states[:-1])
    for state, width in ((states[-1], 3), (states[-2], 2)):
        killed.write_bytes(state)
        found = anndata.read_h5ad(killed)
        assert found.obsm["X_pca"].shape[1] == found.varm["PCs"].shape[1] == len(found.uns["pca"]["variance"]) == width
        assert found.uns["é19"] == "text 19" and found.uns["alias"].sum() == found.obsm["other"].sum() == 600
    single_cell.annotate(killed, pca)
    with h5py.File(killed, "r+") as file:  # Other programs can go on changing it.
        del file["obsm/other"], file["uns/alias"]
        anndata.io.write_elem(file["uns"], "later", np.arange(5000))
    np.testing.assert_array_equal(anndata.read_h5ad(killed).obsm["X_pca"], anndata.read_h5ad(path).obsm["X_pca"])


def test_large_empty_and_undecodable_attributes_outlast_annotation(tmp_path):
    with h5py.File(path := tmp_path / "a.h5ad", "w", libver="latest") as file:
        anndata.io.write_elem(file, "/", make_anndata(counts(), "csr"))
        file.attrs["large"], file.attrs["empty"] = np.arange(20_000.0), h5py.Empty("f")
        file["uns"].attrs.create("odd", [b"\xff", b"a"], dtype=h5py.string_dtype("ascii"))
    single_cell.pca(path, 2)
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file.attrs["large"], np.arange(20_000.0))
        assert file["uns"].attrs["odd"].tolist() == ["\udcff", "a"] and file.attrs["empty"] == h5py.Empty("f")


@pytest.mark.parametrize("form", [np.array, sp.csr_matrix, sp.csc_array])
def test_a_subset_of_an_anndata_and_its_matrix_are_read(form):
    x = np.random.default_rng(0).poisson(0.5, (100, 20)).astype("f4")
    view = anndata.AnnData(form(x))[np.arange(100) % 2 == 0, 3:]
    expected = bigpca.PCA(2).fit_transform(x[::2, 3:])
    for data in (view, view.X):
        np.testing.assert_allclose(bigpca.PCA(2).fit_transform(data), expected, atol=1e-3)
    with warnings.catch_warnings(action="ignore", category=anndata.ImplicitModificationWarning):
        single_cell.pca(view, 2)
    np.testing.assert_allclose(view.obsm["X_pca"], expected, atol=1e-3)


def test_scores_replace_their_own_input_only_if_asked(tmp_path):
    single_cell.pca(path := write(make_anndata(counts(), "csr"), tmp_path / "a.h5ad"), 5)
    for key in ("obsm/X_pca", "X_pca"):
        with pytest.raises(bigpca.InputError, match="its own input"):
            single_cell.pca(path, 2, key=key)
    single_cell.pca(path, 2, key="X_pca", overwrite=True)
    assert anndata.read_h5ad(path).obsm["X_pca"].shape[1] == 2


def test_a_file_that_reuses_its_free_space_is_refused_before_the_fit(tmp_path):
    with h5py.File(tmp_path / "a.h5ad", "w", fs_strategy="fsm", fs_persist=True) as file:
        anndata.io.write_elem(file, "/", make_anndata(counts(), "csr"))
    with pytest.raises(bigpca.InputError, match="no safe addition"):
        single_cell.pca(tmp_path / "a.h5ad", 2)


@pytest.mark.parametrize("form", ["csr", "csc"])
def test_a_cluster_gives_the_same(form, client, tmp_path):
    path = write(make_anndata(counts(), form), tmp_path / "a.h5ad")
    local = single_cell.pca(path, 3, **JOB)
    scores = anndata.read_h5ad(path).obsm["X_pca"]
    remote = single_cell.pca(path, 3, client=client, **JOB)
    np.testing.assert_allclose(remote.explained_variance_, local.explained_variance_, rtol=1e-5)
    np.testing.assert_allclose(anndata.read_h5ad(path).obsm["X_pca"], scores, atol=1e-4)
