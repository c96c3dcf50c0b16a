"""Loom files, which hold dense genes × cells matrices."""

from __future__ import annotations

from typing import Any

from bigpca.io.arrays import groups
from bigpca.io.arrays.base import choose_key
from bigpca.io.arrays.hdf5 import open_hdf5
from bigpca.io.labels import Labels
from bigpca.io.location import Location
from bigpca.io.source import Source
from bigpca.single_cell.genes import as_cells, flags


def open_file(location: Location, key: str | None = None) -> Source:
    """`key` is a layer's name."""
    with open_hdf5(location) as file:
        return from_group(file, key, location)


def recognises(group: Any) -> bool:
    return all(name in group for name in ("matrix", "row_attrs", "col_attrs"))


def from_group(root: Any, key: str | None, location: Location | None) -> Source:
    where, paths = location or "The Loom file", ["matrix", *(f"layers/{name}" for name in root.get("layers", ()))]
    shapes = {path: shape for path in paths if (shape := groups.matrix_shape_of(root.get(path)))}
    path = choose_key(shapes, f"layers/{key}" if f"layers/{key}" in shapes else key or "matrix", where)
    rows, columns = root.get("row_attrs", {}), root.get("col_attrs", {})
    cells, genes = _names(columns, ("CellID", "obs_names"), "cell"), _names(rows, ("Gene", "var_names"), "gene")
    genes = Labels(flags(rows) | genes.columns, genes.key)
    return as_cells(groups.labelled(groups.matrix(root[path], location).T, cells, genes, where))


def _names(attributes: Any, customary: tuple[str, ...], noun: str) -> Labels:
    name = next((name for name in customary if name in attributes), None)
    return Labels() if name is None else Labels.named(groups.text_column(attributes[name]), noun)
