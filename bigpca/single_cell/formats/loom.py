"""Loom files, which hold dense genes × cells matrices."""

from __future__ import annotations

from typing import Any

from bigpca.io.arrays import groups
from bigpca.io.arrays.base import choose_key
from bigpca.io.arrays.hdf5 import open_hdf5
from bigpca.io.labels import Labels
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.io.source import Source
from bigpca.single_cell.genes import flags, with_labels, with_unique_names


def open_file(location: Location, limits: ReadLimits, key: str | None = None) -> Source:
    """Open the main matrix of a Loom file, or the layer `key`, with cells as rows."""
    with open_hdf5(location) as file:
        return from_group(file, limits, key, location)


def recognises(group: Any, key: str | None) -> bool:
    return all(name in group for name in ("matrix", "row_attrs", "col_attrs"))


def from_group(group: Any, limits: ReadLimits, key: str | None, location: Location | None) -> Source:
    """Open a Loom file's root, which is an h5py group."""
    where = location or "The Loom file"
    paths = ["matrix", *(f"layers/{name}" for name in group.get("layers", ()))]
    shapes = {path: shape for path in paths if (shape := groups.matrix_shape_of(group.get(path)))}
    path = choose_key(shapes, f"layers/{key}" if f"layers/{key}" in shapes else key or "matrix", where)
    cells = _names(group.get("col_attrs", {}), ("CellID", "obs_names"), "cell", limits)
    genes = _names(group.get("row_attrs", {}), ("Gene", "var_names"), "gene", limits)
    genes = Labels(flags(group.get("row_attrs", {})) | genes.columns, genes.key)
    return with_unique_names(with_labels(groups.matrix(group[path], location).T, cells, genes, where))


def _names(attributes: Any, customary: tuple[str, ...], noun: str, limits: ReadLimits) -> Labels:
    """Return the first of the `customary` attributes that is there, as labels with the key `noun`."""
    name = next((name for name in customary if name in attributes), None)
    return Labels() if name is None else Labels.named(groups.text_column(attributes[name], limits), noun)
