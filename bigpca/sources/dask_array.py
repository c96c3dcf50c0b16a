"""A user's Dask array. Its chunks come from the user's own graph, so views of it are Dask operations too."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from bigpca.arrays.base import COMPRESSED_RATE
from bigpca.blocks.base import FEATURES, SAMPLES, Block
from bigpca.blocks.workspace import Workspace
from bigpca.sources.array import matrix_shape
from bigpca.sources.base import Source, Storage, Tile, Traits
from bigpca.sources.mapped import apply
from bigpca.sources.memory import MemorySource

_LARGEST_PANEL = 256_000_000  # Bytes of chunks that may be gathered to stream along an axis.


class DaskSource(Source):
    def __init__(self, array: Any) -> None:
        if any(math.isnan(size) for size in array.shape):
            array = array.copy().compute_chunk_sizes()
        shape = matrix_shape(array.shape, array.dtype, "The Dask array")
        self.traits = Traits(feature_shape=array.shape[1:] if array.ndim > 2 else None)
        self.array = array.reshape(shape)
        height, width = self.array.chunksize
        panels = height * shape[1] * array.dtype.itemsize, width * shape[0] * array.dtype.itemsize
        axes = tuple(a for a in (SAMPLES, FEATURES) if self.array.numblocks[1 - a] == 1 or panels[a] <= _LARGEST_PANEL)
        self.storage = Storage(shape, array.dtype, (height, width), axes=axes, rate=COMPRESSED_RATE)

    def read(self, tile: Tile, space: Workspace) -> Block:
        return Chunk(tile, self.array[tile].compute()).read(tile, space)

    def chunks(self, row_edges: list[int], column_edges: list[int]) -> tuple[dict[Any, Any], str]:
        """A graph, and the name under which it makes (name, i, j), the chunk between those edges."""
        import dask

        sizes = tuple(tuple(np.diff(edges).tolist()) for edges in (row_edges, column_edges))
        (array,) = dask.optimize(self.array.rechunk(sizes, method="tasks"))
        return dict(array.__dask_graph__()), array.name

    def to_dask(self, chunk_bytes: int = 0) -> Any:
        return self.array

    def map(
        self,
        function: Callable[[Block], Block],
        width: int | None = None,
        dtype: np.dtype | None = None,
        height: int | None = None,
    ) -> Source:
        panels, dtype = self.array.rechunk({1: -1}, method="tasks"), dtype or self.dtype
        meta = panels._meta.astype(dtype) if width is None else np.empty((0, 0), dtype)
        chunks = panels.chunks[0], (width or self.shape[1],)
        mapped = self._like(panels.map_blocks(_map_chunk, function, dtype, chunks=chunks, meta=meta))
        if width is None:
            return mapped.described(self.samples, self.features)
        return mapped.described(self.samples, genotypes=False, masked=False, feature_shape=None)

    def _subset(self, axis: int, index: np.ndarray) -> Source:
        return self._like(self.array[index] if axis == SAMPLES else self.array[:, index])

    def _transposed(self) -> Source:
        return self._like(self.array.T)

    def _like(self, array: Any) -> DaskSource:
        source = DaskSource(array)
        source.traits = replace(self.traits)
        return source


class Chunk(Source):
    """One computed chunk, which holds `tile` of the array."""

    def __init__(self, tile: Tile, values: Any) -> None:
        self.tile, self.inner = tile, MemorySource(np.asanyarray(values))
        self.storage = self.inner.storage

    def read(self, tile: Tile, space: Workspace) -> Block:
        within = (slice(a.start - b.start, a.stop - b.start) for a, b in zip(tile, self.tile, strict=True))
        return self.inner.read(Tile(*within), space)


def _map_chunk(values: Any, function: Callable[[Block], Block], dtype: np.dtype, block_info: Any = None) -> Any:
    if values.shape[0] == 0:
        return np.empty(block_info[None]["chunk-shape"], dtype)
    tile = Tile(*(slice(*bounds) for bounds in block_info[0]["array-location"]))
    chunk = Chunk(tile, values)
    return apply(function, chunk, tile, chunk.read(tile, Workspace())).to_array().astype(dtype, copy=False)
