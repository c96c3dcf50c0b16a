"""NumPy arrays that are already in memory."""

from __future__ import annotations

import numpy as np

from bigpca.blocks.base import Workspace
from bigpca.blocks.dense import DenseBlock
from bigpca.io.arrays.base import matrix_shape
from bigpca.io.metadata import Storage, Tile, Traits
from bigpca.io.source import Source


class MemorySource(Source):
    """Blocks are views of `values`, which is never written to. Masked entries are missing values."""

    def __init__(self, values: np.ndarray) -> None:
        shape = matrix_shape(values.shape, values.dtype, "The array")
        self.traits = Traits(local=True, feature_shape=values.shape[1:] if values.ndim > 2 else None)
        self.values = np.asarray(values)
        if values.flags.c_contiguous:  # Any other, such as cropped images, is flattened a tile at a time.
            self.values = self.values.reshape(shape)
        self.mask = np.ma.getmaskarray(values).reshape(shape) if np.ma.is_masked(values) else None
        by_column = abs(self.values.strides[0]) < abs(self.values.strides[1])
        chunk_shape = (min(shape[0], 64), 1) if by_column else (1, min(shape[1], 64))
        chunk_shape = chunk_shape if self.values.ndim == 2 else (1, shape[1])
        dtype = values.dtype if self.mask is None else np.promote_types(values.dtype, np.float32)
        self.storage = Storage(
            shape, dtype, chunk_shape, rate=2e10, copies=self.values.ndim > 2 if self.mask is None else 3
        )

    def read(self, tile: Tile, space: Workspace) -> DenseBlock:
        values = self.values[tile.rows].reshape(tile.shape[0], -1)[:, tile.columns]
        if self.mask is None:
            return DenseBlock(values, space)
        values = values.astype(self.dtype)
        values[self.mask[tile]] = np.nan
        return DenseBlock(values, space, owned=True)
