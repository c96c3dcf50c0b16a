"""AnnData: .h5ad files, Zarr stores and objects. Files are read without the anndata package."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from bigpca.errors import InputError, listing
from bigpca.io.arrays import groups
from bigpca.io.labels import Labels, as_text
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.io.open import open_input
from bigpca.io.source import Source
from bigpca.single_cell.genes import flags, made_unique, with_labels, with_unique_names

_CELLS_AT_ONCE = 16_384


def open_file(location: Location, limits: ReadLimits, key: str | None = None) -> Source:
    """Open a matrix of an .h5ad file. `key` is X, raw, a layer's name, or a path such as obsm/X_scvi."""
    with _open_root(location, is_zarr=False) as root:
        return from_group(root, limits, key, location)


def recognises(group: Any, key: str | None = None) -> bool:
    """Return whether an h5py or Zarr group is an AnnData. The oldest files do not say so themselves."""
    return groups.text_attribute(group, "encoding-type") == "anndata" or all(n in group for n in ("X", "obs", "var"))


def from_group(group: Any, limits: ReadLimits, key: str | None, location: Location | None) -> Source:
    """Open a matrix of an AnnData that is stored in an h5py or Zarr group."""
    where = location or "The AnnData"
    paths = ["X"]
    if key is not None or "X" not in group:
        paths += ["raw/X", "raw.X"]
        for parent in ("layers", "obsm"):
            if groups.is_group(group.get(parent)):
                paths += [f"{parent}/{name}" for name in group[parent]]
    path = _choose_matrix([path for path in paths if len(groups.matrix_shape_of(group.get(path))) >= 2], key, where)
    var = None if path.startswith("obsm/") else group.get({"raw/X": "raw/var", "raw.X": "raw.var"}.get(path, "var"))
    cells = _frame_labels(group.get("obs"), "cell", location, limits)
    genes = _frame_labels(var, "gene", location, limits)
    return with_unique_names(with_labels(groups.matrix(group[path], location), cells, genes, where))


def from_object(adata: Any, limits: ReadLimits, key: str | None = None) -> Source:
    """Open a matrix of an AnnData that is in memory, is backed by a file, or holds Dask arrays."""
    if adata.isbacked and adata.is_view:
        raise InputError("Cannot read a view of a backed AnnData. Use bigpca.open(path, samples=mask) instead.")
    paths = [path for path, matrix in (("X", adata.X), ("raw/X", adata.raw)) if matrix is not None]
    paths += [
        f"{parent}/{name}" for parent in ("layers", "obsm") for name in getattr(adata, parent) if name is not None
    ]
    parent, _, name = _choose_matrix(paths, key, "The AnnData").partition("/")
    owner = adata.raw if parent == "raw" else adata
    values = owner.X if parent in ("X", "raw") else getattr(adata, parent)[name]
    source = open_input(getattr(values, "group", values), limits)  # A backed sparse matrix is read from its group.
    genes = Labels()
    if parent != "obsm":
        columns = flags({str(name): np.asarray(owner.var[name]) for name in owner.var.columns})
        genes = Labels(columns | Labels.named(owner.var_names, "gene").columns, "gene")
    return with_unique_names(with_labels(source, Labels.named(adata.obs_names, "cell"), genes, "The AnnData"))


def gene_names(target: Any, limits: ReadLimits) -> np.ndarray:
    """Return the index of var, made unique, of an AnnData object or local path."""
    if hasattr(target, "var_names"):
        return made_unique(Labels.named(target.var_names, "gene"))["gene"]
    location = Location.of(target)
    with _open_root(location, location.is_folder()) as root:
        return made_unique(_frame_labels(groups.member(root, "var", location), "gene", location, limits))["gene"]


def label_batches(location: Location, limits: ReadLimits) -> Iterator[Labels]:
    """Yield the columns of obs in an .h5ad file as text, with "" where missing, for a batch of cells at a time."""
    with _open_root(location, is_zarr=False) as root:
        obs = groups.member(root, "obs", location)
        if not groups.is_group(obs) or "__categories" in obs:
            raise InputError(f"{location} keeps obs in an old form. Read and write it once with anndata.")
        index = _index_name(obs)
        columns = {name: column for name, column in _columns(obs).items() if name != index}
        categorical = [name for name in columns if f"{name}/categories" in obs]
        categories = {name: _text(obs[name]["categories"], location, limits) for name in categorical}
        cells = _text(groups.member(obs, index, location), location, limits)
        for start in range(0, len(cells), _CELLS_AT_ONCE):
            rows = slice(start, start + _CELLS_AT_ONCE)
            batch = {"cell": cells[rows]}
            for name, column in columns.items():
                batch["cell.obs" if name == "cell" else name] = _rows_as_text(column, categories.get(name), rows)
            yield Labels(batch)


def _open_root(location: Location, is_zarr: bool) -> AbstractContextManager[Any]:
    """Open the root group of a Zarr store or an HDF5 file, importing only the library that it needs."""
    if is_zarr:
        from bigpca.io.arrays.zarr import open_zarr

        return nullcontext(open_zarr(location))
    from bigpca.io.arrays.hdf5 import open_hdf5

    return open_hdf5(location)


def _choose_matrix(paths: list[str], key: str | None, where: object) -> str:
    """Return the one of `paths` that `key` names, in full or without its group."""
    key = "X" if key is None else key.strip("/")
    candidates = [key, f"layers/{key}", f"obsm/{key}"]
    if key in ("raw", "raw/X"):
        candidates += ["raw/X", "raw.X"]
    for path in candidates:
        if path in paths:
            return path
    others = f"Choose one with key= (--key): {listing(paths, most=20)}." if paths else "Is it an AnnData file?"
    raise InputError(f"{where} has no matrix {key!r}. {others}")


def _frame_labels(frame: Any, noun: str, location: Location | None, limits: ReadLimits) -> Labels:
    """Return the index of obs or var and, for genes, the columns of flags."""
    if frame is None:
        return Labels()
    if groups.is_group(frame):
        names = _text(groups.member(frame, _index_name(frame), location), location, limits)
        columns = _columns(frame) if noun == "gene" else {}
        for name, column in columns.items():
            if groups.text_attribute(column, "encoding-type") in ("nullable-boolean", "nullable-integer"):
                columns[name] = column["values"][...] * ~column["mask"][...]
    else:  # In old files the frame is one compound array, whose first field is the index.
        table = frame[...]
        columns = {name: table[name] for name in table.dtype.names or ()}
        if not columns:
            return Labels()
        names = groups.text_column(next(iter(columns.values())), limits)
    return Labels((flags(columns) if noun == "gene" else {}) | {noun: names}, noun)


def _index_name(frame: Any) -> str:
    return groups.text_attribute(frame, "_index") or "_index"


def _columns(frame: Any) -> dict[str, Any]:
    """Return the columns of obs or var by name. One with "/" in its name lies in nested groups."""
    nested = [name for name in as_text(np.atleast_1d(frame.attrs.get("column-order", []))).tolist() if "/" in name]
    return {name: frame[name] for name in (*frame, *nested) if _is_column(frame.get(name))}


def _is_column(node: Any) -> bool:
    """Return whether `node` is an array, or the group of a categorical or nullable column."""
    if not groups.is_group(node):
        return node is not None
    return ("categories" in node and "codes" in node) or ("mask" in node and "values" in node)


def _text(column: Any, location: Location | None, limits: ReadLimits) -> np.ndarray:
    """Return a whole plain, categorical or nullable column as text."""
    if not groups.is_group(column):
        return groups.text_column(column, limits)
    if "categories" in column:
        return _text(column["categories"], location, limits)[groups.member(column, "codes", location)[...]]
    return groups.text_column(groups.member(column, "values", location), limits)


def _rows_as_text(column: Any, categories: np.ndarray | None, rows: slice) -> np.ndarray:
    """Return some rows of a column as text, with "" where missing."""
    if not groups.is_group(column):
        return as_text(column[rows])
    if categories is not None:
        return np.append(categories, "")[column["codes"][rows]]  # A missing one has the code −1.
    return np.where(column["mask"][rows], "", as_text(column["values"][rows]))
