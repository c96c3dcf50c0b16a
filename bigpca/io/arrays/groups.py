"""Reading the members of an h5py or Zarr group, alike for both: dense and sparse matrices, and columns of text."""

from __future__ import annotations

from typing import Any

import numpy as np

from bigpca.blocks.base import FEATURES, SAMPLES
from bigpca.errors import InputError
from bigpca.io.arrays.base import STORED_ROWS, ArraySource, SampleDims, StoredArray
from bigpca.io.labels import as_text, extend
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.io.source import Source
from bigpca.registry import FORMATS

_NAMES_AT_ONCE = 65_536
_SPARSE_AXES = {"csr": SAMPLES, "csr_matrix": SAMPLES, "csc": FEATURES, "csc_matrix": FEATURES}


def open_known_layout(
    group: Any, container: str, limits: ReadLimits, key: str | None, location: Location | None
) -> Source | None:
    """Open a group that is a sparse matrix, or in a format registered as `inside` this container. Else return None."""
    if sparse_axis(group) is not None:
        return matrix(group, location)
    for entry in FORMATS.values():
        if container in entry.inside and entry.function("recognises")(group, key):
            return entry.function("from_group")(group, limits, key, location)
    return None


def is_group(node: Any) -> bool:
    return node is not None and not hasattr(node, "dtype")


def text_attribute(node: Any, *names: str) -> str | None:
    """Return the first of these attributes that `node` has, as text."""
    return next((str(as_text([node.attrs[name]])[0]) for name in names if name in node.attrs), None)


def sparse_axis(node: Any) -> int | None:
    """Return the axis along which `node` is compressed, or None unless it is a sparse matrix in AnnData's encoding."""
    if not is_group(node):
        return None
    return _SPARSE_AXES.get(text_attribute(node, "encoding-type", "h5sparse_format") or "")


def matrix_shape_of(node: Any) -> tuple[int, ...]:
    """Return the shape of a numeric array or a sparse matrix, and () for anything else."""
    if sparse_axis(node) is not None:
        return tuple(map(int, node.attrs.get("shape", node.attrs.get("h5sparse_shape", ()))))
    if node is None or is_group(node) or node.dtype.kind not in "biuf":
        return ()
    return node.shape or ()


def member(group: Any, name: str, location: Location | None) -> Any:
    """Return a member that the format requires, or refuse the file."""
    if (node := group.get(name)) is None:
        raise InputError(f"{location or 'The file'} lacks {group.name.rstrip('/')}/{name}. Copy or write it again.")
    return node


def stored(array: Any, location: Location | None) -> StoredArray:
    """Return an open h5py or Zarr array as a `StoredArray`."""
    if hasattr(array, "store"):
        from bigpca.io.arrays.zarr import zarr_array

        return zarr_array(array)
    from bigpca.io.arrays.hdf5 import LibraryArray, hdf5_array

    return hdf5_array(array, location) if location else LibraryArray(array, None)


def compressed_matrix(group: Any, shape: tuple[int, ...], axis: int, location: Location | None) -> Source:
    """Open the sparse matrix in a group of `data`, `indices` and `indptr`."""
    from bigpca.io.sparse.compressed import SparseSource

    data, indices, indptr = (member(group, name, location) for name in ("data", "indices", "indptr"))
    return SparseSource(stored(data, location), stored(indices, location), indptr[...], shape, axis, location)


def matrix(node: Any, location: Location | None) -> Source:
    """Open a dense array, or a sparse matrix in AnnData's encoding."""
    if (axis := sparse_axis(node)) is None:
        return ArraySource(stored(node, location), location)
    return compressed_matrix(node, matrix_shape_of(node), axis, location)


def by_rows(source: Source, sample_dims: SampleDims) -> Source:
    """Return `source`, whose format says what its samples are, or refuse `sample_dims` if the user gave it."""
    if sample_dims not in (None, STORED_ROWS):
        raise InputError("The option sample_dims applies only to dense arrays and grids. Leave it out.")
    return source


def text_column(array: Any, limits: ReadLimits) -> np.ndarray:
    """Read an array of names as compact text. It is read in parts, because h5py makes a Python object of each."""
    column = {"names": as_text([])}
    for start in range(0, array.shape[0], _NAMES_AT_ONCE):
        extend(column, {"names": as_text(array[start : start + _NAMES_AT_ONCE])}, limits)
    return column["names"]
