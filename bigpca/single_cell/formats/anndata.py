"""AnnData: .h5ad files, Zarr stores and objects. Files are read without the anndata package."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from bigpca.errors import InputError, listing
from bigpca.io.arrays import groups
from bigpca.io.labels import Labels, as_text
from bigpca.io.location import Location
from bigpca.io.source import Source
from bigpca.single_cell.genes import as_cells, flags, made_unique

_CELLS_AT_ONCE = 16_384


def open_file(location: Location, key: str | None = None) -> Source:
    """`key` is X, raw, a layer's name, or a path such as layers/counts or obsm/X_scvi."""
    from bigpca.io.arrays.hdf5 import open_hdf5

    with open_hdf5(location) as file:
        return from_group(file, key, location)


def recognises(group: Any) -> bool:
    """Whether an h5py or Zarr group is an AnnData. The oldest files do not say so themselves."""
    return groups.text_attribute(group, "encoding-type") == "anndata" or all(n in group for n in ("X", "obs", "var"))


def from_group(root: Any, key: str | None, location: Location | None) -> Source:
    where = location or "The AnnData"
    inner = (f"{name}/{item}" for name in ("layers", "obsm") if groups.is_group(root.get(name)) for item in root[name])
    paths = ["X"] if key is None and "X" in root else ["X", "raw/X", "raw.X", *inner]
    path = _choose([path for path in paths if len(groups.matrix_shape_of(root.get(path))) >= 2], key, where)
    genes = None if path.startswith("obsm/") else root.get(f"{path[:-1] if path.startswith('raw') else ''}var")
    cells, genes = _frame_labels(root.get("obs"), "cell", location), _frame_labels(genes, "gene", location)
    return as_cells(groups.labelled(groups.matrix(root[path], location), cells, genes, where))


def from_object(adata: Any, key: str | None = None) -> Source:
    """An AnnData in memory, backed by a file, or holding Dask arrays."""
    from bigpca.io.open import open_source

    if adata.isbacked and adata.is_view:
        raise InputError("Cannot read a view of a backed AnnData. Use bigpca.open(path, samples=mask) instead.")
    paths = [f"{name}/{item}" for name in ("layers", "obsm") for item in getattr(adata, name) if item is not None]
    path = _choose(["X"] * (adata.X is not None) + ["raw/X"] * (adata.raw is not None) + paths, key, "The AnnData")
    part, _, name = path.partition("/")
    owner = adata.raw if part == "raw" else adata
    values = owner.X if part in ("X", "raw") else getattr(adata, part)[name]
    source, genes = open_source(getattr(values, "group", values)), Labels()
    if part != "obsm":
        columns = flags({str(name): np.asarray(owner.var[name]) for name in owner.var.columns})
        genes = Labels(columns | Labels.named(owner.var_names, "gene").columns, "gene")
    return as_cells(source.described(Labels.named(adata.obs_names, "cell"), genes))


def gene_names(target: Any) -> np.ndarray:
    """The index of var, made unique, of an AnnData object or local path."""
    if hasattr(target, "var_names"):
        return made_unique(Labels.named(target.var_names, "gene"))["gene"]
    if (location := Location.of(target)).is_folder():
        from bigpca.io.arrays.zarr import open_zarr

        return made_unique(_frame_labels(groups.member(open_zarr(location), "var", location), "gene", location))["gene"]
    from bigpca.io.arrays.hdf5 import open_hdf5

    with open_hdf5(location) as file:
        return made_unique(_frame_labels(groups.member(file, "var", location), "gene", location))["gene"]


def label_batches(location: Location) -> Iterator[Labels]:
    """The columns of obs in an .h5ad file as text, with "" where missing, a block of cells at a time."""
    from bigpca.io.arrays.hdf5 import open_hdf5

    with open_hdf5(location) as file:
        if not groups.is_group(obs := groups.member(file, "obs", location)) or "__categories" in obs:
            raise InputError(f"{location} keeps obs in an old form. Read and write it once with anndata.")
        index = groups.text_attribute(obs, "_index") or "_index"
        found = {name: column for name, column in _columns(obs).items() if name != index}
        kinds = {name: _text(obs[name]["categories"], location) for name in found if f"{name}/categories" in obs}
        names = _text(groups.member(obs, index, location), location)
        for start in range(0, len(names), _CELLS_AT_ONCE):
            rows = slice(start, start + _CELLS_AT_ONCE)
            columns = {name: _cells(column, kinds.get(name), rows) for name, column in found.items()}
            yield Labels({"cell": names[rows]} | {f"{n}.obs" if n == "cell" else n: c for n, c in columns.items()})


def _columns(frame: Any) -> dict[str, Any]:
    """The columns of obs or var. One with "/" in its name lies in nested groups."""
    nested = [name for name in as_text(np.atleast_1d(frame.attrs.get("column-order", []))).tolist() if "/" in name]
    return {name: frame[name] for name in (*frame, *nested) if _is_column(frame.get(name))}


def _is_column(node: Any) -> bool:
    if not groups.is_group(node):
        return node is not None
    return any(all(part in node for part in parts) for parts in (("categories", "codes"), ("mask", "values")))


def _cells(column: Any, categories: np.ndarray | None, rows: slice) -> np.ndarray:
    if not groups.is_group(column):
        return as_text(column[rows])
    if categories is not None:
        return np.append(categories, "")[column["codes"][rows]]  # A missing one has the code −1.
    return np.where(column["mask"][rows], "", as_text(column["values"][rows]))


def _choose(paths: list[str], key: str | None, where: object) -> str:
    key = "X" if key is None else key.strip("/")
    for path in (key, f"layers/{key}", f"obsm/{key}", *(("raw/X", "raw.X") if key in ("raw", "raw/X") else ())):
        if path in paths:
            return path
    others = f"Choose one with key= (--key): {listing(paths, most=20)}." if paths else "Is it an AnnData file?"
    raise InputError(f"{where} has no matrix {key!r}. {others}")


def _frame_labels(frame: Any, noun: str, location: Location | None) -> Labels:
    """The index of obs or var and, for genes, the columns of flags. In old files the frame is one compound array."""
    if frame is None:
        return Labels()
    if groups.is_group(frame):
        index = groups.member(frame, groups.text_attribute(frame, "_index") or "_index", location)
        names, columns = _text(index, location), _columns(frame) if noun == "gene" else {}
        for name, column in columns.items():
            if groups.text_attribute(column, "encoding-type") in ("nullable-boolean", "nullable-integer"):
                columns[name] = column["values"][...] * ~column["mask"][...]
    else:
        table = frame[...]
        columns = {name: table[name] for name in table.dtype.names or ()}
        if not columns:
            return Labels()
        names = groups.text_column(next(iter(columns.values())))
    return Labels((flags(columns) if noun == "gene" else {}) | {noun: names}, noun)


def _text(column: Any, location: Location | None) -> np.ndarray:
    if not groups.is_group(column):
        return groups.text_column(column)
    if "categories" in column:
        return _text(column["categories"], location)[groups.member(column, "codes", location)[...]]
    return groups.text_column(groups.member(column, "values", location))
