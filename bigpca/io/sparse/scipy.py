"""SciPy's sparse arrays and matrices, in any of their forms."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from bigpca.blocks.sparse import value_dtype
from bigpca.errors import InputError
from bigpca.io.arrays.base import matrix_shape
from bigpca.io.limits import allowance
from bigpca.io.metadata import spans
from bigpca.io.source import Source
from bigpca.io.sparse.compressed import from_compressed
from bigpca.io.sparse.coo import Triples, batch_size, from_triples

_SHARE = 0.1  # Of the budget, that a converted copy may take. Plans leave a little more than that over.


def from_object(matrix: Any) -> Source:
    """CSR and CSC are used in place. Other forms become CSR: in memory if that is small, and else on disk."""
    shape = matrix_shape(matrix.shape, matrix.dtype, "The sparse matrix")
    if matrix.format in ("csr", "csc"):
        return from_compressed(matrix)
    indices = matrix.coords if matrix.format == "coo" and matrix.nnz else ()  # SciPy would trust them.
    if any(index.min() < 0 or index.max() >= size for index, size in zip(indices, matrix.shape, strict=False)):
        raise InputError(f"The sparse matrix has an entry outside its shape {matrix.shape}. Make it again.")
    # Duplicates are added up, which would overflow a small integer.
    dtype = (
        value_dtype(matrix.dtype)
        if indices and matrix.dtype.kind in "iu" and matrix.dtype.itemsize < 4
        else matrix.dtype
    )
    if matrix.nnz * (dtype.itemsize + 8) > _SHARE * allowance().budget:
        return from_triples(_batches(matrix, batch_size()), shape, dtype, None)
    if dtype != matrix.dtype:
        matrix = type(matrix)((matrix.data.astype(dtype), indices), matrix.shape)
    return from_compressed(matrix.reshape(shape).tocsr())


def _batches(matrix: Any, size: int) -> Iterator[Triples]:
    """About `size` entries at a time. SciPy would convert most forms whole, even to slice them."""
    match matrix.format:
        case "coo":
            for part in _parts(matrix.nnz, size):
                rows, *rest = (index[part] for index in matrix.coords)
                yield rows, np.ravel_multi_index(rest, matrix.shape[1:]), matrix.data[part]
        case "dok":
            items = iter(matrix.items())
            while some := list(islice(items, size // 4)):
                places, values = zip(*some, strict=True)
                rows, columns = np.array(places).T
                yield rows, columns, np.array(values)
        case "lil":
            for part in _parts(matrix.shape[0], size * matrix.shape[0] // (4 * matrix.nnz)):
                piece = matrix[part].tocoo()
                yield piece.row + part.start, piece.col, piece.data
        case "dia":
            for offset, values in zip(matrix.offsets.tolist(), matrix.data, strict=True):
                for part in _parts(min(len(values), matrix.shape[1], matrix.shape[0] + offset), size, max(0, offset)):
                    columns = np.arange(part.start, part.stop)
                    yield columns - offset, columns, values[part]
        case _:  # BSR.
            height, width = matrix.blocksize
            for part in _parts(int(matrix.indptr[-1]), size // (height * width)):
                block, row, column = np.nonzero(values := matrix.data[part])
                tops = height * (np.searchsorted(matrix.indptr, part.start + block, "right") - 1)
                yield tops + row, width * matrix.indices[part][block] + column, values[block, row, column]


def _parts(stop: int, size: int, start: int = 0) -> list[slice]:
    return spans([*range(start, stop, max(1, size)), stop])
