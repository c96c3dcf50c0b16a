"""Rough estimates of the seconds that one core takes for each kind of work.

They serve to compare plans, so only their ratios matter. An overhead given in rows or columns is a fixed cost that
equals the work on that many.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from bigpca.blocks.base import FLOAT64, ceil_div
from bigpca.engine.tasks import Layout
from bigpca.io.metadata import PLAIN_RATE, Storage

PASS_SECONDS = 0.002  # Starting and ending a pass.
VECTOR_GROUP = 16  # The sparse and packed kernels multiply this many vectors at once.

_FLOAT32_FLOPS = 1.6e11  # Of BLAS's matrix products.
_LAPACK_FLOPS = 1.5e10  # Of eigendecompositions and SVDs.

# Reading.
_BLOCK_SECONDS = 1e-4  # Python's work for each block.
_STANDARDISE_RATE = 1.5e10  # Bytes centred and scaled in a second.
_SPARSE_STANDARDISE_RATE = 6e10  # Higher, because most sparse entries stay as they were read.

# Multiplying by vectors. Each block also goes through all the vectors once, which is the overhead in rows.
_DENSE_OVERHEAD_COLUMNS = 8
_OVERHEAD_ROWS = {"dense": 12, "sparse": 10, "packed": 32}
_SPARSE_SECONDS = 1.7e-10  # For a stored entry, a group of vectors and a byte of precision.
_SPARSE_FEWEST_GROUPS = 1.25  # Reading the indices costs this much, however few the vectors.
_PACKED_SECONDS = 2.6e-11  # For an entry, a group of vectors and a byte of precision.

# Forming a Gram matrix. Each block adds a whole square to the total, which is the overhead in rows.
_GRAM_OVERHEAD_ROWS = 300
_GRAM_ENTRY_SECONDS = 5e-10  # Writing one standardised entry out.
_SPARSE_GRAM_DENSITY = 0.05  # A sparse block below this density is multiplied without being written out.
_SPARSE_PAIR_SECONDS = 1.5e-9  # For each pair of stored entries in a row of such a block.

# QR.
_QR_OVERHEAD_COLUMNS = 30
_QR_EFFICIENCY = 0.8  # Its share of the speed of a matrix product.

# Decomposing a square matrix: flops, in units of its size cubed.
_DECOMPOSITION_FLOPS = {"svd": 16, "eigh": 4, "partial eigh": 1.4}

# The algebra between two Krylov steps, for each coordinate of the vectors.
_ORTHOGONALISE_SECONDS = 1.5e-10  # For each pair of a new vector and a basis vector.
_BASIS_VECTOR_SECONDS = 1e-9
_NEW_VECTOR_SECONDS = 3e-8


def entries(storage: Storage) -> int:
    """The number of entries in the matrix, stored or not."""
    return storage.shape[0] * storage.shape[1]


def caches_last_chunk(storage: Storage) -> bool:
    """Whether a reader keeps the chunk that it decoded last. A view with another chunk shape does not."""
    return storage.held == math.prod(storage.chunk_shape) and storage.kind == "dense"


def repeats(storage: Storage, layout: Layout) -> int:
    """How often a pass reads each chunk: once for each tile that cuts it, unless those tiles come in a row."""
    other = 1 - layout.axis
    along = ceil_div(storage.chunk_shape[layout.axis], layout.tile[layout.axis])
    across = ceil_div(storage.chunk_shape[other], layout.tile[other])
    if not caches_last_chunk(storage):
        return along * across
    return 1 if storage.chunk_shape[other] >= storage.shape[other] else along


def bytes_read(storage: Storage, layout: Layout) -> float:
    """The decoded bytes that one pass reads."""
    return storage.nbytes * repeats(storage, layout)


def reading(storage: Storage, layout: Layout) -> float:
    """Seconds to read and standardise the matrix once."""
    blocks = entries(storage) / (layout.step * layout.tile[1 - layout.axis])
    rate = _SPARSE_STANDARDISE_RATE if storage.kind == "sparse" else _STANDARDISE_RATE
    stored = storage.cached_bytes * repeats(storage, layout)
    return stored / storage.rate + storage.nbytes / rate + blocks * _BLOCK_SECONDS


def rereading(storage: Storage, layout: Layout, cached: float, rate: float) -> float:
    """Seconds to read and standardise the matrix again, when the share `cached` of its blocks is in memory.

    The others come at `rate`, which is that of a scratch file if it is not the storage's own.
    """
    in_memory = replace(storage, rate=PLAIN_RATE, chunk_shape=(1, 1))
    others = storage if rate == storage.rate else replace(in_memory, rate=rate)
    return (1 - cached) * reading(others, layout) + cached * reading(in_memory, layout)


def product(storage: Storage, layout: Layout, columns: int, dtype: np.dtype) -> float:
    """Seconds to multiply the matrix by `columns` vectors."""
    groups = ceil_div(columns, VECTOR_GROUP)
    overhead = _OVERHEAD_ROWS[storage.kind] / layout.step
    if storage.kind == "dense":
        per_entry = 2 * (columns + _DENSE_OVERHEAD_COLUMNS) / _flops(dtype) * (1 + overhead)
    elif storage.kind == "sparse":
        per_entry = max(groups, _SPARSE_FEWEST_GROUPS) * _SPARSE_SECONDS * dtype.itemsize * (storage.density + overhead)
    else:
        per_entry = groups * _PACKED_SECONDS * dtype.itemsize * (1 + overhead)
    return entries(storage) * per_entry


def gram(storage: Storage, layout: Layout, dtype: np.dtype) -> float:
    """Seconds to form the Gram matrix of the axis that is not streamed."""
    size = storage.shape[1 - layout.axis]
    overhead = _GRAM_OVERHEAD_ROWS / layout.step
    if storage.kind == "sparse" and storage.density < _SPARSE_GRAM_DENSITY:
        return entries(storage) * size * (_SPARSE_PAIR_SECONDS * storage.density**2 + overhead / _flops(dtype))
    return entries(storage) * (size * (1 + overhead) / _flops(dtype) + _GRAM_ENTRY_SECONDS)


def qr(storage: Storage, layout: Layout) -> float:
    """Seconds to find the R factor. Each block is factored together with the factor so far."""
    size = storage.shape[1 - layout.axis]
    flops = entries(storage) * 2 * (size + _QR_OVERHEAD_COLUMNS) * (1 + size / layout.step)
    return flops / (_flops(FLOAT64) * _QR_EFFICIENCY)


def decomposition(size: int, kind: str) -> float:
    """Seconds for the "svd", "eigh" or "partial eigh" of a square matrix of this `size`."""
    return size**3 * _DECOMPOSITION_FLOPS[kind] / _LAPACK_FLOPS


def krylov_algebra(size: int, basis: int, width: int) -> float:
    """Seconds to add `width` vectors of length `size` to a Krylov basis of `basis` vectors, and find Ritz values."""
    orthogonalising = size * basis * (width * _ORTHOGONALISE_SECONDS + _BASIS_VECTOR_SECONDS)
    return orthogonalising + size * width * _NEW_VECTOR_SECONDS + basis**3 / 2 / _LAPACK_FLOPS


def _flops(dtype: np.dtype) -> float:
    return _FLOAT32_FLOPS * 4 / dtype.itemsize
