"""Computing the partitions of a Dask data frame, once for a fit or lazily for a transform.

After a shuffle, rows come in another order each time that a frame is computed, and Dask's optimiser may partition
a selection of columns differently from the whole. So labels and values are taken from a partition in one task.
"""

from __future__ import annotations

import threading
import uuid
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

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
from bigpca.io.limits import ReadLimits
from bigpca.io.scratch import ScratchArray, ScratchFile
from bigpca.io.source import Source

Split = Callable[[Any], tuple[np.ndarray, Labels]]  # Returns the features and the labels of some rows of a frame.

_ENTRIES_AT_ONCE = 1_000_000
_CHANGED = (
    "A partition of the Dask data frame was computed again and gave other rows, so results would stand beside the "
    "wrong labels. Write the frame with to_parquet, and give that folder."
)


class _Piece(NamedTuple):
    """Some rows of a frame. `values` are its features, or else a source, a delayed array or a checksum of them."""

    values: Any
    labels: Labels
    frame_index: Any


def head(frame: Any, n_rows: int) -> Any:
    """Return the first `n_rows` rows of `frame`, from as few partitions as have them."""
    partitions = _delayed_partitions(frame)
    found: list[Any] = []
    start = 0
    while start < len(partitions) and sum(map(len, found)) < n_rows:
        stop = 8 * start + 1
        heads = dask.compute(*(dask.delayed(_first_rows)(partition, n_rows) for partition in partitions[start:stop]))
        found += filter(len, heads)
        start = stop
    return pd.concat(found).head(n_rows) if found else frame._meta


def store(
    frame: Any, split: Split, width: int, dtype: np.dtype, limits: ReadLimits
) -> tuple[Source, Labels, list[Any]]:
    """Compute `frame` once. Returns its `width` features, its labels, and the index of each piece that has rows.

    With a client the values stay on the workers, which need no shared folder. Otherwise they go to a scratch file.
    """
    partitions = _delayed_partitions(frame)
    client = _client()
    if client:
        pieces = _store_on_workers(partitions, split, client)
    else:
        pieces = _store_in_scratch(partitions, split, width, limits)
    if not pieces:
        raise InputError("The data frame has no rows.")
    values = [piece.values for piece in pieces]
    indexes = [piece.frame_index for piece in pieces]
    pieces.reverse()  # Each piece's labels are freed as soon as they have been copied.
    labels = Labels.collect((pieces.pop().labels for _ in values), limits)
    if not client:
        return Joined(values, SAMPLES), labels, indexes
    array = _stack(values, list(map(len, indexes)), np.empty((0, width), dtype))
    return DaskSource(client.persist(array)), labels, indexes


def map_to_frame(frame: Any, function: Callable[[Any], np.ndarray], empty: np.ndarray) -> Any:
    """Return a lazy frame of `function(partition)` with the index of `frame`. `empty` is a result without rows."""
    meta = pd.DataFrame(empty, frame._meta.index)
    return frame.map_partitions(_apply_with_index, _sent_once(function), meta=meta, enforce_metadata=False)


def map_to_array(frame: Any, function: Callable[[Any], np.ndarray], empty: np.ndarray) -> Any:
    """Return a lazy array with the chunk `function(partition)` for each partition. Their lengths are computed now."""
    partitions = _delayed_partitions(frame)
    lengths = dask.compute(*map(dask.delayed(len), partitions))
    shared = _sent_once(function)
    chunks = [dask.delayed(_apply_if_length)(part, shared, n) for part, n in zip(partitions, lengths, strict=True)]
    return _stack(chunks, lengths, empty)


def _store_in_scratch(partitions: list[Any], split: Split, width: int, limits: ReadLimits) -> list[_Piece]:
    """Write each partition, a few rows at a time, wherever the scratch file ends when they are ready."""
    scratch = ScratchFile()
    lock = threading.Lock()
    end = 0
    own_limits = replace(limits)  # The pieces' labels are counted in `limits` when they are joined.

    def write(rows: Any) -> _Piece:
        nonlocal end
        values, labels = split(rows)
        with lock:
            offset = end
            end += values.nbytes
            own_limits.count_labels(labels.nbytes + rows.index.nbytes)
        scratch.write_at(offset, values)
        return _Piece(ArraySource(ScratchArray(scratch, values.shape, values.dtype, offset), None), labels, rows.index)

    def write_partition(partition: Any) -> list[_Piece]:
        step = max(1, _ENTRIES_AT_ONCE // width)
        return [write(partition.iloc[start : start + step]) for start in range(0, len(partition), step)]

    tasks = map(dask.delayed(write_partition, pure=False), partitions)
    written = dask.compute(*tasks, scheduler="threads", num_workers=limits.decoders)
    return [piece for pieces in written for piece in pieces]


def _store_on_workers(partitions: list[Any], split: Split, client: Any) -> list[_Piece]:
    """Persist each partition's features. A lost worker's are computed again, so each is guarded by a checksum."""
    shared = _sent_once(split)
    pieces = client.persist([dask.delayed(_to_piece)(partition, shared) for partition in partitions])
    summaries = client.compute([dask.delayed(_with_checksum)(piece) for piece in pieces], sync=True)
    return [
        summary._replace(values=dask.delayed(_verified_values)(piece, summary.values))
        for piece, summary in zip(pieces, summaries, strict=True)
        if len(summary.frame_index)
    ]


def _stack(chunks: list[Any], lengths: Sequence[int], empty: np.ndarray) -> Any:
    """Return a Dask array of these delayed chunks of rows. Dask's own `concatenate` would leave out the empty ones."""
    name = f"partitions-{uuid.uuid4().hex}"
    tasks: dict[Any, Any] = {(name, i, 0): Alias((name, i, 0), chunk.key) for i, chunk in enumerate(chunks)}
    graph = HighLevelGraph.from_collections(name, tasks, chunks)
    return da.Array(graph, name, (tuple(lengths), empty.shape[1:]), meta=empty)


def _client() -> Any:
    """Return the `distributed.Client` that Dask would compute with, or None."""
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return client if hasattr(client, "scheduler_info") else None


def _delayed_partitions(frame: Any) -> list[Any]:
    """Return the partitions of `frame` as delayed values."""
    # Unless the client is the default one, Dask would shuffle through a local folder, which workers may not share.
    needs_method = _client() and not dask.config.get("dataframe.shuffle.method", None)
    with dask.config.set({"dataframe.shuffle.method": "p2p"} if needs_method else {}):
        return frame.to_delayed()


def _sent_once(function: Callable[..., Any]) -> Any:
    """Return `function` as a Dask value, so that a model within it is sent once and not with each task."""
    return dask.delayed(function, pure=False, traverse=False)


# The functions below run as Dask tasks.


def _first_rows(partition: Any, n_rows: int) -> Any:
    return partition.head(n_rows).copy()


def _to_piece(partition: Any, split: Split) -> _Piece:
    values, labels = split(partition) if len(partition) else (np.empty((0, 0)), Labels())
    return _Piece(values, labels, partition.index)


def _with_checksum(piece: _Piece) -> _Piece:
    return piece._replace(values=_checksum(piece.values))


def _verified_values(piece: _Piece, checksum: int) -> np.ndarray:
    if _checksum(piece.values) != checksum:
        raise InputError(_CHANGED)
    return piece.values


def _checksum(values: np.ndarray) -> int:
    return zlib.crc32(np.asfortranarray(values).T.data)  # pandas holds its values column by column.


def _apply_with_index(partition: Any, function: Callable[[Any], np.ndarray]) -> Any:
    return pd.DataFrame(function(partition), partition.index, copy=False)


def _apply_if_length(partition: Any, function: Callable[[Any], np.ndarray], length: int) -> np.ndarray:
    if len(partition) != length:
        raise InputError(_CHANGED)
    return function(partition)
