"""The graph of a pass: lanes, then a fixed binary tree of merges, so that sums do not depend on timing."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from dask.optimization import cull
from dask.task_spec import DataNode, Task, TaskRef

from bigpca.engine.cache import corners
from bigpca.engine.tasks import Job, Layout, TaskPool
from bigpca.io.dask_array import DaskSource
from bigpca.io.metadata import Tile
from bigpca.io.source import Source, unchanged


@dataclass(frozen=True)
class Graph:
    tasks: dict[Any, Any]
    root: Any
    lanes: list[Any]  # Their keys, in order.
    chunks: list[Any]  # The keys of the chunks of a Dask array that they read.


def build_graph(
    source: Source,
    layout: Layout,
    tiles: list[Tile],
    lanes: int,
    task: Callable[..., Any],
    shared: list[Any],
    merge: Callable[[Any, Any], Any],
    kept: Container[Tile] = (),
) -> Graph:
    """A graph that calls `task(tiles, chunk, *shared)` for each of at most `lanes` runs of `tiles`, and merges.

    A user's Dask array gets one task a chunk instead: chained folds would let Dask read ahead without bound.
    Chunks that are `kept` are not computed.
    """
    token = uuid.uuid4().hex
    tasks: dict[Any, Any] = {}
    if isinstance(source, DaskSource):
        grid = layout.tiles(source)  # All of it where that will do, so that chunks keep their keys from pass to pass.
        grid = grid if set(map(corners, tiles)) <= set(map(corners, grid)) else tiles
        edges = [
            sorted({edge for tile in (source.whole, *grid) for edge in (tile[axis].start, tile[axis].stop)})
            for axis in (0, 1)
        ]
        tasks, name = source.chunks(*edges)
        rows, columns = ({edge: number for number, edge in enumerate(axis)} for axis in edges)
        work = [([t], None if t in kept else (name, rows[t.rows.start], columns[t.columns.start])) for t in tiles]
    else:
        count = min(lanes, len(tiles))
        work = [(tiles[len(tiles) * i // count : len(tiles) * (i + 1) // count], None) for i in range(count)]
    chunks = [chunk for _, chunk in work if chunk]
    tasks = cull(tasks, chunks)[0]
    keys = leaves = [(f"bigpca-lane-{token}", number) for number in range(len(work))]
    for key, (run, chunk) in zip(keys, work, strict=True):
        tasks[key] = Task(key, partial(task, run), chunk and TaskRef(chunk), *shared)
    level = 0
    while len(keys) > 1:
        merged: list[Any] = [(f"bigpca-merge-{token}", level, number) for number in range(len(keys) // 2)]
        for key, left, right in zip(merged, keys[::2], keys[1::2], strict=False):
            tasks[key] = Task(key, merge, TaskRef(left), TaskRef(right))
        keys, level = [*merged, *keys[2 * len(merged) :]], level + 1
    return Graph(tasks, keys[0], leaves, chunks)


def deferred(
    source: Source,
    layout: Layout,
    fold: Callable[..., Any],
    merge: Callable[[Any, Any], Any],
    args: tuple[Any, ...],
    finish: Callable[[Any], np.ndarray],
    shape: tuple[int, int],
    dtype: np.dtype,
    workers: int = 1,
) -> Source:
    """The array that `finish` makes of the pass's result, with lanes enough for `workers` processes."""
    import dask.array as da

    name = f"bigpca-{uuid.uuid4().hex}"
    job = DataNode(f"job-{name}", Job.over(source, layout, fold, args))
    lanes = max(1, workers) * layout.threads * layout.lanes
    graph = build_graph(
        source, layout, layout.tiles(source), lanes, partial(_lane, host=os.uname().nodename), [TaskRef(job.key)], merge
    )
    tasks = graph.tasks | {job.key: job, (name, 0, 0): Task((name, 0, 0), finish, TaskRef(graph.root))}
    return DaskSource(da.Array(tasks, name, ((shape[0],), (shape[1],)), meta=np.empty((0, 0), dtype)))


def _lane(tiles: list[Tile], chunk: Any, job: Job, host: str) -> Any:
    if job.source:
        unchanged(job.source, host)
    return TaskPool().run(job, tiles, chunk)
