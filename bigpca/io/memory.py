"""NumPy arrays that are already in memory."""

from __future__ import annotations

import numpy as np

from bigpca.blocks.base import Workspace
from bigpca.blocks.dense import DenseBlock
from bigpca.io.arrays.base import matrix_shape
from bigpca.io.metadata import Storage, Tile, Traits
from bigpca.io.source import Source

_MEMORY_RATE = 2e10  # Bytes a second.


class MemorySource(Source):
    """A NumPy array as a source. Blocks are views of it and never written to. Masked entries are missing values."""

    def __init__(self, values: np.ndarray) -> None:
        shape = matrix_shape(values.shape, values.dtype, "The array")
        self.traits = Traits(local=True, feature_shape=values.shape[1:] if values.ndim > 2 else None)
        self.values = np.asarray(values)
        if values.flags.c_contiguous:  # Any other, such as cropped images, is flattened a tile at a time.
            self.values = self.values.reshape(shape)
        self.mask = np.ma.getmaskarray(values).reshape(shape) if np.ma.is_masked(values) else None
        if self.values.ndim > 2:
            chunk_shape = (1, shape[1])
        elif abs(self.values.strides[0]) < abs(self.values.strides[1]):  # Stored by columns.
            chunk_shape = (min(shape[0], 64), 1)
        else:
            chunk_shape = (1, min(shape[1], 64))
        if self.mask is None:
            dtype, copies = values.dtype, (1 if self.values.ndim > 2 else 0)
        else:
            dtype, copies = np.promote_types(values.dtype, np.float32), 3
        self.storage = Storage(shape, dtype, chunk_shape, rate=_MEMORY_RATE, copies=copies)

    def read(self, tile: Tile, space: Workspace) -> DenseBlock:
        values = self.values[tile.rows].reshape(tile.shape[0], -1)[:, tile.columns]
        if self.mask is None:
            return DenseBlock(values, space)
        values = values.astype(self.dtype)
        values[self.mask[tile]] = np.nan
        return DenseBlock(values, space, owned=True)
