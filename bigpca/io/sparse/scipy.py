"""SciPy's sparse arrays and matrices, in any of their forms."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from bigpca.blocks.sparse import value_dtype
from bigpca.errors import InputError
from bigpca.io.arrays.base import matrix_shape
from bigpca.io.limits import ReadLimits
from bigpca.io.metadata import spans
from bigpca.io.source import Source
from bigpca.io.sparse.compressed import from_compressed
from bigpca.io.sparse.coo import Triples, batch_size, from_triples

_COPY_SHARE = 0.1  # The share of the budget that a converted copy may take. Plans leave a little more than that over.


def from_object(matrix: Any, limits: ReadLimits) -> Source:
    """Open a SciPy matrix. CSR and CSC are read in place; other forms become CSR, on disk if the copy is large."""
    shape = matrix_shape(matrix.shape, matrix.dtype, "The sparse matrix")
    if matrix.format in ("csr", "csc"):
        return from_compressed(matrix)
    dtype = matrix.dtype
    if matrix.format == "coo" and matrix.nnz:
        for index, size in zip(matrix.coords, matrix.shape, strict=True):  # SciPy does not check them.
            if index.min() < 0 or index.max() >= size:
                raise InputError(f"The sparse matrix has an entry outside its shape {matrix.shape}. Make it again.")
        if dtype.kind in "iu" and dtype.itemsize < 4:  # Duplicates are summed, which could overflow a small integer.
            dtype = value_dtype(dtype)
    if matrix.nnz * (dtype.itemsize + 8) > _COPY_SHARE * limits.budget:
        return from_triples(_batches(matrix, batch_size(limits)), shape, dtype, None, limits)
    if dtype != matrix.dtype:
        matrix = type(matrix)((matrix.data.astype(dtype), matrix.coords), matrix.shape)
    return from_compressed(matrix.reshape(shape).tocsr())


def _batches(matrix: Any, size: int) -> Iterator[Triples]:
    """Yield about `size` entries of `matrix` at a time. SciPy would convert most forms whole, even to slice them."""
    match matrix.format:
        case "coo":
            for part in _slices(matrix.nnz, size):
                rows, *rest = (index[part] for index in matrix.coords)
                yield rows, np.ravel_multi_index(rest, matrix.shape[1:]), matrix.data[part]
        case "dok":
            items = iter(matrix.items())
            while some := list(islice(items, size // 4)):
                coordinates, values = zip(*some, strict=True)
                rows, columns = np.array(coordinates).T
                yield rows, columns, np.array(values)
        case "lil":
            for part in _slices(matrix.shape[0], size * matrix.shape[0] // (4 * matrix.nnz)):
                piece = matrix[part].tocoo()
                yield piece.row + part.start, piece.col, piece.data
        case "dia":
            for offset, values in zip(matrix.offsets.tolist(), matrix.data, strict=True):
                stop = min(len(values), matrix.shape[1], matrix.shape[0] + offset)
                for part in _slices(stop, size, start=max(0, offset)):
                    columns = np.arange(part.start, part.stop)
                    yield columns - offset, columns, values[part]
        case _:  # BSR.
            height, width = matrix.blocksize
            for part in _slices(int(matrix.indptr[-1]), size // (height * width)):
                values = matrix.data[part]
                block, row, column = np.nonzero(values)
                tops = height * (np.searchsorted(matrix.indptr, part.start + block, "right") - 1)
                yield tops + row, width * matrix.indices[part][block] + column, values[block, row, column]


def _slices(stop: int, size: int, start: int = 0) -> list[slice]:
    """Return consecutive slices of `size` that cover the range from `start` to `stop`."""
    return spans([*range(start, stop, max(1, size)), stop])
