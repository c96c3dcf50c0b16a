"""Each format gives the matrix and the names that an independent reader finds."""

import gzip
import shutil

import anndata
import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
import zarr

import bigpca
from bigpca.io.sparse import coo, matrix_market
from tests.io.sparse.matrices import FORMS, counts, dense, make_anndata, write
from tests.oracle import assert_matches_svd
from tests.samples import shared

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def values(source):
    return dense(source.to_dask().compute())


@pytest.mark.parametrize(
    ("name", "reader"),
    [
        *((f"anndata_pbmc/pbmc-small-x-{form}.h5ad", "read_h5ad") for form in ("csr", "csc", "dense")),
        ("tenx/filtered_feature_bc_matrix.h5", "read_10x_h5"),
        ("tenx/filtered_gene_bc_matrices_h5.h5", "read_10x_h5"),
        ("tenx", "read_10x_mtx"),
    ],
)
def test_public_files_give_scanpys_matrix_and_the_dense_answer(name, reader):
    import scanpy

    expected, source = getattr(scanpy, reader)(shared(name)), bigpca.open(shared(name))
    expected.var_names_make_unique()
    assert source.samples.names.tolist() == list(expected.obs_names)
    assert source.features.names.tolist() == list(expected.var_names)
    assert_matches_svd(bigpca.PCA(3).fit(source), dense(expected.X))


def test_loom_has_cells_as_samples():
    path = shared("loom/expr_mat.loom")
    with h5py.File(path) as file:
        x, cells = file["matrix"][...].T, file["col_attrs/CellID"].asstr()[...]
    assert bigpca.open(path).samples.names.tolist() == cells.tolist()
    assert_matches_svd(bigpca.PCA(3).fit(path), x)


def test_a_zipped_store_that_anndata_cannot_read_opens():
    path = shared("anndata_pbmc/10x_pbmc68k_reduced.zarr.zip")
    root = zarr.open_group(zarr.storage.ZipStore(path, mode="r"), mode="r", use_consolidated=False)
    x = dense(anndata.io.read_elem(root["X"]))
    assert_matches_svd(bigpca.PCA(3).fit(path), x)


@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr", "gzip.h5ad", "a.h5", "object", "backed"])
@pytest.mark.parametrize("form", FORMS)
def test_anndata_gives_x_layers_and_raw_with_their_names(form, name, tmp_path):
    x = counts()
    adata = make_anndata(x, form)
    adata.raw = adata.copy()
    adata = adata[:, :50].copy()
    adata.layers["twice"] = 2 * adata.X
    data = adata if name == "object" else write(adata, tmp_path / name)
    data = anndata.read_h5ad(data, backed="r") if name == "backed" else data
    for key, expected in ((None, x[:, :50]), ("twice", 2 * x[:, :50]), ("layers/twice", 2 * x[:, :50]), ("raw", x)):
        source = bigpca.open(data, key=key)
        np.testing.assert_array_equal(values(source), expected)
        assert source.features.names[-1] == f"g{expected.shape[1] - 1}" and source.samples.names[7] == "c7"
    with pytest.raises(bigpca.InputError, match="layers/twice"):
        bigpca.open(data, key="thrice")


def test_the_oldest_anndata_layout_opens(tmp_path):
    matrix = sp.csr_array(counts(20, 6))
    with h5py.File(tmp_path / "old.h5ad", "w") as file:
        for name in ("X", "raw.X"):
            file.create_group(name).attrs.update(h5sparse_format="csr", h5sparse_shape=matrix.shape)
            for part in ("data", "indices", "indptr"):
                file[name][part] = getattr(matrix, part)
        for name, size in (("obs", 20), ("var", 6), ("raw.var", 6)):
            file[name] = np.array([(f"{name}{i}", i % 2) for i in range(size)], [("index", "S9"), ("odd", "?")])
    source = bigpca.open(tmp_path / "old.h5ad", key="raw")
    np.testing.assert_array_equal(values(source), matrix.toarray())
    assert source.features.names[1] == "raw.var1" and source.features["odd"].sum() == 3


def test_antibody_counts_are_left_out_unless_asked_for(tmp_path):
    path = shutil.copy(shared("tenx/filtered_feature_bc_matrix.h5"), tmp_path)
    with h5py.File(path, "r+") as file:
        file["matrix/features/feature_type"][-7:] = b"Antibody"
    assert [bigpca.open(path, key=key).shape[1] for key in (None, "Antibody", "all")] == [500, 7, 507]
    assert "Left out 7" in bigpca.open(path).traits.notes[0]


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "dense"])
def test_npz(form, tmp_path, monkeypatch):
    monkeypatch.setattr(coo, "BATCH", 500)
    x, path = counts(), tmp_path / "x.npz"
    if form == "dense":
        np.savez(path, x=np.asfortranarray(x), y=x[0])
    else:
        sp.save_npz(path, sp.csc_array(x).asformat(form))
    np.testing.assert_array_equal(values(bigpca.open(path)), x)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(bigpca.InputError, match="damaged"):
        bigpca.open(path)


@pytest.mark.parametrize("kind", ["real", "integer", "pattern", "symmetric"])
def test_matrix_market_in_many_batches(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(coo, "BATCH", 500)
    monkeypatch.setattr(matrix_market, "_BATCH_BYTES", 3000)
    x = counts(60, 60).astype(float)
    x = {"real": x / 8, "integer": x.astype(int), "pattern": np.sign(x), "symmetric": x + x.T}[kind]
    options = {"symmetry": kind} if kind == "symmetric" else {"field": kind}
    scipy.io.mmwrite(path := tmp_path / "x.mtx", sp.csc_array(x), **options)
    np.testing.assert_array_equal(values(bigpca.open(path)), x)
    saved = b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n").replace(b" ", b"\t")
    (tmp_path / "x.mtx.gz").write_bytes(gzip.compress(saved))
    np.testing.assert_array_equal(values(bigpca.open(tmp_path / "x.mtx.gz")), x)


@pytest.mark.parametrize("form", [np.asarray, sp.coo_array])
@pytest.mark.parametrize("dtype", ["u1", "u4", "u8", "i2", "i8", "f4", "f8"])
def test_whatever_scipy_writes_as_matrix_market_reads_as_in_scipy(form, dtype, tmp_path, monkeypatch):
    monkeypatch.setattr(matrix_market, "_BATCH_BYTES", 100)
    x = np.random.default_rng(0).poisson(1, (9, 9)).astype(dtype)
    large = x.copy()
    large[-1, -1] = np.iinfo(dtype).max if x.dtype.kind in "iu" else 1e30
    cases = [(x[:, :5], "general"), (large, "general"), (large + x.T * (1 - np.eye(9, dtype=dtype)), "symmetric")]
    for matrix, symmetry in cases + [(x - x.T, "skew-symmetric")] * (x.dtype.kind != "u"):
        scipy.io.mmwrite(path := tmp_path / "x.mtx", form(matrix), symmetry=symmetry)
        expected = scipy.io.mmread(path)
        np.testing.assert_array_equal(values(bigpca.open(path)), sp.coo_array(expected).toarray().astype(float))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("1 1 2", "announces 2"),
        ("1 1 2\n4 1 1", "its shape"),
        ("1 1 2\n2 1 1,5", "'2 1 1,5'"),
        ("1 1\n2 1 1", "line '1 1'"),
    ],
)
def test_a_broken_matrix_market_file_is_refused(body, cause, tmp_path):
    (tmp_path / "x.mtx").write_text(f"%%MatrixMarket matrix coordinate real general\n3 3 2\n{body}\n")
    with pytest.raises(bigpca.InputError, match=cause):
        bigpca.open(tmp_path / "x.mtx")


@pytest.mark.parametrize(("part", "at", "value"), [("indices", 9, 120), ("indptr", 9, 1), ("indptr", -1, 10**8)])
def test_a_damaged_file_is_named(part, at, value, tmp_path):
    path = write(make_anndata(counts(), "csr"), tmp_path / "a.h5ad")
    with h5py.File(path, "r+") as file:
        file["X"][part][at] = value
    with pytest.raises(bigpca.InputError, match=r"a\.h5ad is damaged"):
        bigpca.PCA(2).fit(path)


@pytest.mark.parametrize("solver", ["covariance", "randomized", "tsqr"])
@pytest.mark.parametrize(("kind", "chunks"), [(sp.csr_matrix, (70, -1)), (sp.csc_array, (-1, 50)), (sp.coo_matrix, 80)])
def test_dask_arrays_of_sparse_chunks(kind, chunks, solver):
    x = counts()
    array = da.from_array(x, chunks).map_blocks(kind)
    pca = bigpca.PCA(4, scale="std", svd_solver=solver).fit(array)
    assert_matches_svd(pca, x, scale="std")
    np.testing.assert_allclose(pca.transform(array).compute(), pca.transform(x), atol=1e-4)


def test_10x_tables_may_be_quoted_and_must_have_tabs(tmp_path):
    scipy.io.mmwrite(tmp_path / "s1_matrix.mtx", sp.coo_array([[1, 0, 2], [0, 3, 0]]))
    (tmp_path / "s1_barcodes.tsv").write_bytes(b'\xef\xbb\xbf"a"\r\n"b"\r\n\r\n"c"')
    (tmp_path / "s1_genes.tsv").write_text("E1\tTBCE\nE2\tTBCE \n")
    source = bigpca.open(tmp_path / "s1_matrix.mtx")
    assert source.samples.names.tolist() == ["a", "b", "c"] and source.features.names.tolist() == ["TBCE", "TBCE-1"]
    np.testing.assert_array_equal(values(source), [[1, 0], [0, 3], [2, 0]])
    (tmp_path / "s1_genes.tsv").write_text("E1,A\nE2,B\n")
    with pytest.raises(bigpca.InputError, match="tabs"):
        bigpca.open(tmp_path / "s1_matrix.mtx")
