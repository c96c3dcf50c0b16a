"""All the files that hold an HDF5 dataset's values are known, so that a change or a loss is noticed."""

import anndata
import h5py
import numpy as np
import pytest
import scipy.sparse
import zarr

import bigpca

X = np.arange(12.0).reshape(4, 3)


def virtual(path, part):
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[:] = h5py.VirtualSource(part.name, "x", X.shape)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout)
    return path


def names(path):
    return {file.name for file in bigpca.open(path).traits.files}


def test_a_virtual_dataset_within_another_is_followed(tmp_path):
    with h5py.File(inner := tmp_path / "inner.h5", "w") as file:
        file["x"] = X
    outer = virtual(tmp_path / "outer.h5", virtual(tmp_path / "middle.h5", inner))
    assert names(outer) == {"outer.h5", "middle.h5", "inner.h5"}
    inner.unlink()
    with pytest.raises(bigpca.InputError, match=r"inner\.h5, which holds a part"):
        bigpca.open(outer)


def test_numbered_parts_are_listed(tmp_path):
    for number in range(2):
        with h5py.File(tmp_path / f"part{number}.h5", "w") as file:
            file["x"] = X
    space = h5py.h5s.create_simple((8, 3), (h5py.h5s.UNLIMITED, 3))
    space.select_hyperslab((0, 0), (h5py.h5s.UNLIMITED, 1), (4, 1), X.shape)
    options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    options.set_virtual(space, b"part%b.h5", b"x", h5py.h5s.create_simple(X.shape))
    with h5py.File(tmp_path / "all.h5", "w") as file:
        h5py.h5d.create(file.id, b"x", h5py.h5t.IEEE_F64LE, space, options)
    assert names(tmp_path / "all.h5") == {"all.h5", "part0.h5", "part1.h5"}


def test_a_sparse_matrix_behind_a_link_is_listed(tmp_path):
    for name in ("real.h5ad", "link.h5ad"):
        anndata.AnnData(scipy.sparse.csr_matrix(X)).write_h5ad(tmp_path / name)
    with h5py.File(tmp_path / "link.h5ad", "a") as file:
        del file["X"]
        file["X"] = h5py.ExternalLink("real.h5ad", "X")
    assert names(tmp_path / "link.h5ad") == {"link.h5ad", "real.h5ad"}


def test_a_note_on_absent_chunks_names_no_file_in_the_model(tmp_path):
    for number in range(3):
        row = np.array([[0.0, 0.0, 1 + number, number**2]])
        zarr.create_array(tmp_path / f"patient{number}.zarr", data=row, chunks=(1, 2))
    notes = " ".join(bigpca.PCA(1).fit(tmp_path / "patient*.zarr").notes_)
    assert "absent" in notes and "patient" not in notes
