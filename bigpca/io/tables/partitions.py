"""Computing the partitions of a Dask data frame.

After a shuffle, rows come in another order each time that a frame is computed, and Dask's optimiser may partition
a selection of columns differently from the whole. So labels and values are taken from a partition in one task.
"""

from __future__ import annotations

import threading
import uuid
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias

from bigpca.blocks.base import SAMPLES
from bigpca.errors import InputError
from bigpca.io.arrays.base import ArraySource
from bigpca.io.dask_array import DaskSource
from bigpca.io.join import Joined
from bigpca.io.labels import Labels
from bigpca.io.limits import allowance
from bigpca.io.scratch import ScratchArray, ScratchFile
from bigpca.io.source import Source

Split = Callable[[Any], tuple[np.ndarray, Labels, Any]]  # From rows of a frame to their values, labels and index.
_Stored = tuple[Any, Labels, Any]  # The same, with a reference to the values in their place.

_ENTRIES_AT_ONCE = 1_000_000
_CHANGED = (
    "A partition of the Dask data frame was computed again and gave other rows, so results would stand beside the "
    "wrong labels. Write the frame with to_parquet, and give that folder."
)


def head(frame: Any, count: int) -> Any:
    """The first `count` rows of `frame`, from as few partitions as have them."""
    partitions, start = _delayed(frame), 0
    found: list[Any] = []
    while start < len(partitions) and sum(map(len, found)) < count:
        stop = 8 * start + 1
        found += filter(len, dask.compute(*(dask.delayed(_first)(part, count) for part in partitions[start:stop])))
        start = stop
    return pd.concat(found).head(count) if found else frame._meta


def store(frame: Any, split: Split, width: int, dtype: np.dtype) -> tuple[Source, Labels, list[Any]]:
    """Compute `frame` once. Returns its values, its labels, and the index of each partition that has rows.

    With a client the values stay on the workers, which need no shared folder. Otherwise they go to a scratch file.
    """
    partitions, client = _delayed(frame), _client()
    parts = _on_workers(partitions, split, client) if client else _in_scratch(partitions, split, width)
    if not parts:
        raise InputError("The data frame has no rows.")
    values, indexes = [part[0] for part in parts], [part[2] for part in parts]
    parts.reverse()
    labels = Labels.collect(parts.pop()[1] for _ in values)
    if client:
        array = _stacked(values, list(map(len, indexes)), np.empty((0, width), dtype))
        return DaskSource(client.persist(array)), labels, indexes
    return Joined(values, SAMPLES), labels, indexes


def map_to_frame(frame: Any, function: Callable[[Any], np.ndarray], empty: np.ndarray) -> Any:
    """A lazy frame of `function(partition)` with the index and divisions of `frame`. `empty` is a result of no rows."""
    meta = pd.DataFrame(empty, frame._meta.index)
    return frame.map_partitions(_indexed, _one_task(function), meta=meta, enforce_metadata=False)


def map_to_array(frame: Any, function: Callable[[Any], np.ndarray], empty: np.ndarray) -> Any:
    """A lazy array with the chunk `function(partition)` for each partition. Their lengths are computed now."""
    partitions, shared = _delayed(frame), _one_task(function)
    lengths = dask.compute(*map(dask.delayed(len), partitions))
    chunks = [dask.delayed(_of_length)(part, shared, n) for part, n in zip(partitions, lengths, strict=True)]
    return _stacked(chunks, lengths, empty)


def _stacked(chunks: list[Any], lengths: Sequence[int], empty: np.ndarray) -> Any:
    """A Dask array of these delayed chunks of rows. Dask's own `concatenate` would leave out the empty ones."""
    name = f"partitions-{uuid.uuid4().hex}"
    tasks: dict[Any, Any] = {(name, i, 0): Alias((name, i, 0), chunk.key) for i, chunk in enumerate(chunks)}
    graph = HighLevelGraph.from_collections(name, tasks, chunks)
    return da.Array(graph, name, (tuple(lengths), empty.shape[1:]), meta=empty)


def _client() -> Any:
    """The `distributed.Client` that Dask would compute with, or None."""
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return client if hasattr(client, "scheduler_info") else None


def _delayed(frame: Any) -> list[Any]:
    """The partitions, delayed. Unless the client is the default one, Dask would shuffle through a local folder."""
    unset = _client() and not dask.config.get("dataframe.shuffle.method", None)
    with dask.config.set({"dataframe.shuffle.method": "p2p"} if unset else {}):
        return frame.to_delayed()


def _in_scratch(partitions: list[Any], split: Split, width: int) -> list[_Stored]:
    """Each partition is written, in runs of rows, wherever the file ends when it is ready."""
    scratch, lock, end, budget = ScratchFile(), threading.Lock(), 0, replace(allowance())

    def write(rows: Any) -> _Stored:
        nonlocal end
        values, labels, index = split(rows)
        with lock:
            offset, end = end, end + values.nbytes
            budget.take_labels(labels.nbytes + index.nbytes)
        scratch.write_at(offset, values)
        return ArraySource(ScratchArray(scratch, values.shape, values.dtype, offset), None), labels, index

    def write_all(partition: Any) -> list[_Stored]:
        step = max(1, _ENTRIES_AT_ONCE // width)
        return [write(partition.iloc[start : start + step]) for start in range(0, len(partition), step)]

    tasks = map(dask.delayed(write_all, pure=False), partitions)
    return [part for parts in dask.compute(*tasks, scheduler="threads", num_workers=budget.lanes) for part in parts]


def _on_workers(partitions: list[Any], split: Split, client: Any) -> list[_Stored]:
    """If a worker is lost its partitions are computed again, so each is checked against the first result."""
    shared = _one_task(split)
    pieces = client.persist([dask.delayed(_split)(partition, shared) for partition in partitions])
    summaries = client.compute([dask.delayed(_summary)(piece) for piece in pieces], sync=True)
    return [
        (dask.delayed(_unchanged)(piece, checksum), labels, index)
        for piece, (checksum, labels, index) in zip(pieces, summaries, strict=True)
        if len(index)
    ]


def _one_task(function: Callable[..., Any]) -> Any:
    """`function` as a Dask value, so that a model within it is sent once and not with each task."""
    return dask.delayed(function, pure=False, traverse=False)


def _first(partition: Any, count: int) -> Any:
    return partition.head(count).copy()


def _split(partition: Any, split: Split) -> tuple[np.ndarray, Labels, Any]:
    return split(partition) if len(partition) else (np.empty((0, 0)), Labels(), partition.index)


def _summary(piece: tuple[np.ndarray, Labels, Any]) -> tuple[int, Labels, Any]:
    return _checksum(piece[0]), *piece[1:]


def _unchanged(piece: tuple[np.ndarray, Labels, Any], checksum: int) -> np.ndarray:
    if _checksum(piece[0]) != checksum:
        raise InputError(_CHANGED)
    return piece[0]


def _checksum(values: np.ndarray) -> int:
    return zlib.crc32(np.asfortranarray(values).T.data)  # pandas holds its values column by column.


def _indexed(partition: Any, function: Callable[[Any], np.ndarray]) -> Any:
    return pd.DataFrame(function(partition), partition.index, copy=False)


def _of_length(partition: Any, function: Callable[[Any], np.ndarray], length: int) -> np.ndarray:
    if len(partition) != length:
        raise InputError(_CHANGED)
    return function(partition)
