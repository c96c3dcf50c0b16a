"""A user's Dask array. Its chunks come from the user's own graph, so views of it are Dask operations too."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from bigpca.blocks.base import FEATURES, SAMPLES, Block, Workspace
from bigpca.io.arrays.base import MemorySource, matrix_shape
from bigpca.io.limits import ReadLimits
from bigpca.io.metadata import COMPRESSED_RATE, Storage, Tile, Traits
from bigpca.io.source import Source, apply

_LARGEST_PANEL = 256_000_000  # Bytes of chunks that may be gathered to stream along an axis.


def from_object(array: Any, limits: ReadLimits) -> Source:
    return DaskSource(array)


class DaskSource(Source):
    """A Dask array as a source. If it is sparse and no `density` is given, its largest chunk is computed to tell."""

    def __init__(self, array: Any, density: float | None = None) -> None:
        if any(math.isnan(size) for size in array.shape):
            array = array.copy().compute_chunk_sizes()
        shape = matrix_shape(array.shape, array.dtype, "The Dask array")
        self.traits = Traits(behind=_paths_read(array), feature_shape=array.shape[1:] if array.ndim > 2 else None)
        self.array = array.reshape(shape)
        storage = Storage(shape, array.dtype, self.array.chunksize, rate=COMPRESSED_RATE)
        if _is_sparse(array._meta):
            if density is None:
                self.array = self.array.map_blocks(_compressed, meta=_compressed(self.array._meta))
                first = self.array.blocks[tuple(int(np.argmax(sizes)) for sizes in self.array.chunks)].compute()
                density = max(first.nnz, 1) / math.prod(first.shape)
            storage = replace(storage, kind="sparse", density=density, copies=2)
        panels = [storage.chunk_shape[a] * shape[1 - a] * storage.entry_bytes for a in (SAMPLES, FEATURES)]
        axes = tuple(a for a in (SAMPLES, FEATURES) if self.array.numblocks[1 - a] == 1 or panels[a] <= _LARGEST_PANEL)
        if storage.kind == "sparse":  # There is no tiled product, and a second axis would be costly to gather.
            axes = (int(np.argmin(panels)),)
        self.storage = replace(storage, axes=axes)

    def read(self, tile: Tile, space: Workspace) -> Block:
        return Chunk(tile, self.array[tile].compute()).read(tile, space)

    def chunks(self, row_edges: list[int], column_edges: list[int]) -> tuple[dict[Any, Any], str]:
        """Return a graph and a name, such that the key (name, i, j) is the chunk between those edges."""
        import dask
        from dask.task_spec import Task

        sizes = tuple(tuple(np.diff(edges).tolist()) for edges in (row_edges, column_edges))
        (array,) = dask.optimize(self.array.rechunk(sizes, method="tasks"))
        # Optimising drops the futures of a persisted array. A pass on this process's threads fetches their results.
        graph = self.array.__dask_graph__()
        layers = (layer for layer in graph.layers.values() if layer.is_materialized())
        futures = {key: item for layer in layers for key, item in layer.items() if _is_future(item)}
        if self.traits.local:
            futures = {key: Task(key, future.result) for key, future in futures.items()}
        return dict(array.__dask_graph__()) | futures, array.name

    def to_dask(self, chunk_bytes: int = 0) -> Any:
        return self.array

    def map(
        self,
        function: Callable[[Block], Block],
        width: int | None = None,
        dtype: np.dtype | None = None,
        height: int | None = None,
    ) -> Source:
        panels = self.array.rechunk({1: -1}, method="tasks")
        dtype = dtype or self.dtype
        meta = panels._meta.astype(dtype) if width is None else np.empty((0, 0), dtype)
        chunks = panels.chunks[0], (width or self.shape[1],)
        mapped = self._like(panels.map_blocks(_map_chunk, function, dtype, chunks=chunks, meta=meta))
        if width is None:
            return mapped.with_metadata(self.samples, self.features)
        return mapped.with_metadata(self.samples, field=None, masked=False, feature_shape=None)

    def _subset(self, axis: int, index: np.ndarray) -> Source:
        return self._like(self.array[index] if axis == SAMPLES else self.array[:, index])

    def _transposed(self) -> Source:
        return self._like(self.array.T)

    def _like(self, array: Any) -> DaskSource:
        """Return an array made from this one as a source with the same traits."""
        source = DaskSource(array, self.storage.density)
        source.traits = self.traits
        return source


def _is_future(item: Any) -> bool:
    return type(item).__module__.startswith("distributed.") and hasattr(item, "result")


def _paths_read(array: Any) -> tuple[str, ...]:
    """Return the files behind the sources, Zarr arrays, h5py datasets and memory maps that the graph holds."""
    paths: list[Any] = []
    for layer in array.dask.layers.values():
        if not layer.is_materialized():
            continue
        for node in (layer[key] for key in layer if isinstance(key, str)):
            item = getattr(node, "value", node)
            source = getattr(item, "source", item)
            if isinstance(source, Source):
                paths += source.traits.paths
            elif store := getattr(item, "store_path", None):
                if root := getattr(store.store, "root", None) or getattr(store.store, "path", None):
                    paths.append(f"{root}/{store.path}")
            elif name := getattr(getattr(item, "file", item), "filename", None):
                paths.append(name)
    return tuple(map(str, paths))


class Chunk(Source):
    """One computed chunk, which holds `tile` of the array and is read by the positions in the whole array."""

    def __init__(self, tile: Tile, values: Any) -> None:
        self.tile = tile
        self.inner = _in_memory(values)
        self.storage = self.inner.storage

    def read(self, tile: Tile, space: Workspace) -> Block:
        within = (slice(a.start - b.start, a.stop - b.start) for a, b in zip(tile, self.tile, strict=True))
        return self.inner.read(Tile(*within), space)


def _is_sparse(values: Any) -> bool:
    return hasattr(values, "tocsr") or hasattr(values, "to_scipy_sparse")


def _compressed(values: Any) -> Any:
    """Return a chunk from SciPy or the package sparse as CSR or CSC, which Dask can slice and join."""
    import scipy.sparse

    values = values.to_scipy_sparse() if hasattr(values, "to_scipy_sparse") else values
    return (scipy.sparse.csc_array if getattr(values, "format", "") == "csc" else scipy.sparse.csr_array)(values)


def _in_memory(values: Any) -> Source:
    if not _is_sparse(values):
        return MemorySource(np.asanyarray(values))
    from bigpca.io.sparse.compressed import from_compressed

    return from_compressed(_compressed(values))


def _map_chunk(values: Any, function: Callable[[Block], Block], dtype: np.dtype, block_info: Any = None) -> Any:
    """Apply the `function` of `DaskSource.map` to one chunk of whole samples."""
    if values.shape[0] == 0:
        return np.empty(block_info[None]["chunk-shape"], dtype)
    tile = Tile(*(slice(*bounds) for bounds in block_info[0]["array-location"]))
    chunk = Chunk(tile, values)
    return apply(function, chunk, tile, chunk.read(tile, Workspace())).to_array().astype(dtype, copy=False)
