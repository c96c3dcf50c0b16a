"""The Dask graph of a pass, and running it on the threads of this process.

A graph is a row of tasks and then a fixed binary tree of merges, so that sums do not depend on timing.
"""

from __future__ import annotations

import os
import threading
import uuid
from collections.abc import Callable, Container, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.local
import dask.threaded
import numpy as np
from dask.optimization import cull
from dask.task_spec import DataNode, Task, TaskRef

from bigpca.blocks.base import FEATURES, SAMPLES
from bigpca.engine.cache import tile_key
from bigpca.engine.tasks import Job, Layout, Merge, Reduce, Report, TaskPool
from bigpca.io.dask_array import DaskSource
from bigpca.io.metadata import Tile
from bigpca.io.source import Source, unchanged
from bigpca.resources import blas_threads


@dataclass(frozen=True)
class Graph:
    """The Dask tasks of a pass, by key.

    `result` is the key of the last merge. `leaves` are the keys of the tasks that read tiles, in order, and `chunks`
    those of the chunks of a Dask array that they read.
    """

    tasks: dict[Any, Any]
    result: Any
    leaves: list[Any]
    chunks: list[Any]


def build_graph(
    source: Source,
    layout: Layout,
    tiles: list[Tile],
    count: int,
    task: Callable[..., Any],
    shared: Sequence[Any],
    merge: Merge,
    cached: Container[Tile] = (),
) -> Graph:
    """Return a graph that calls `task(tiles, chunk, *shared)` for each of at most `count` runs of `tiles`, and merges.

    A Dask array gets one task for each chunk instead, since a task of many chunks would let Dask read ahead without
    bound. Chunks that are `cached` are not computed.
    """
    token = uuid.uuid4().hex
    if isinstance(source, DaskSource):
        runs = [[tile] for tile in tiles]
        tasks, chunk_keys = _chunk_tasks(source, layout, tiles, cached)
    else:
        count = min(count, len(tiles))
        runs = [tiles[len(tiles) * i // count : len(tiles) * (i + 1) // count] for i in range(count)]
        tasks, chunk_keys = {}, [None] * count
    leaves = [(f"bigpca-task-{token}", number) for number in range(len(runs))]
    for key, run, chunk in zip(leaves, runs, chunk_keys, strict=True):
        tasks[key] = Task(key, partial(task, run), TaskRef(chunk) if chunk else None, *shared)
    keys: list[Any] = leaves
    level = 0
    while len(keys) > 1:
        merged = [(f"bigpca-merge-{token}", level, number) for number in range(len(keys) // 2)]
        for parent, left, right in zip(merged, keys[::2], keys[1::2], strict=False):
            tasks[parent] = Task(parent, merge, TaskRef(left), TaskRef(right))
        keys = [*merged, *keys[2 * len(merged) :]]
        level += 1
    return Graph(tasks, keys[0], leaves, [chunk for chunk in chunk_keys if chunk])


def _chunk_tasks(
    source: DaskSource, layout: Layout, tiles: list[Tile], cached: Container[Tile]
) -> tuple[dict[Any, Any], list[Any]]:
    """Return the tasks that compute `tiles` of a Dask array, and the key of each tile, or None if it is `cached`."""
    grid = layout.tiles(source)  # All of it where that will do, so that chunks keep their keys from pass to pass.
    if not set(map(tile_key, tiles)) <= set(map(tile_key, grid)):
        grid = tiles

    def edges(axis: int) -> list[int]:
        return sorted({edge for tile in (source.whole, *grid) for edge in (tile[axis].start, tile[axis].stop)})

    row_edges, column_edges = edges(SAMPLES), edges(FEATURES)
    tasks, name = source.chunks(row_edges, column_edges)
    row = {edge: number for number, edge in enumerate(row_edges)}
    column = {edge: number for number, edge in enumerate(column_edges)}
    keys = [None if tile in cached else (name, row[tile.rows.start], column[tile.columns.start]) for tile in tiles]
    return cull(tasks, [key for key in keys if key])[0], keys


class LocalExecutor:
    """The `Executor` that runs tasks on Dask's threaded scheduler."""

    def __init__(self) -> None:
        self._pool = TaskPool()

    def run(self, source: Source, job: Job, tiles: list[Tile], merge: Merge, advance: Report) -> Any:
        stopped = False
        running = 0
        changed = threading.Condition()

        def report(done: int) -> None:
            if stopped:
                raise CancelledError
            advance(done)

        def task(run: list[Tile], chunk: Any) -> Any:
            nonlocal running
            with changed:
                if stopped:
                    raise CancelledError
                running += 1
            try:
                return self._pool.run(job, run, chunk, report)
            finally:
                with changed:
                    running -= 1
                    changed.notify()

        threads = job.layout.threads
        cached = self._pool.cache if job.cache else ()
        graph = build_graph(source, job.layout, tiles, threads * job.layout.tasks_per_thread, task, [], merge, cached)
        with blas_threads(1):
            try:
                if len(graph.tasks) == 1:
                    return dask.local.get_sync(graph.tasks, graph.result)
                return dask.threaded.get(graph.tasks, graph.result, num_workers=threads)
            finally:  # After an error or Ctrl-C, no task may go on reading or writing.
                with changed:
                    stopped = True
                    changed.wait_for(lambda: running == 0)

    def concurrency(self, job: Job) -> int:
        return job.layout.threads

    def free_buffers(self) -> None:
        self._pool.free_buffers()

    def release(self) -> None:
        self._pool.free_buffers()
        self._pool.cache.clear()


def deferred(
    source: Source,
    layout: Layout,
    reduce: Reduce,
    merge: Merge,
    args: tuple[Any, ...],
    finish: Callable[[Any], np.ndarray],
    shape: tuple[int, int],
    dtype: np.dtype,
    workers: int = 1,
) -> Source:
    """Return a pass as a lazy Dask array of one chunk, which `finish` makes of the pass's result.

    The graph has tasks enough for `workers` processes.
    """
    import dask.array as da

    name = f"bigpca-{uuid.uuid4().hex}"
    job = DataNode(f"job-{name}", Job.over(source, layout, reduce, args))
    count = max(1, workers) * layout.threads * layout.tasks_per_thread
    task = partial(_deferred_task, host=os.uname().nodename)
    graph = build_graph(source, layout, layout.tiles(source), count, task, [TaskRef(job.key)], merge)
    tasks = graph.tasks | {job.key: job, (name, 0, 0): Task((name, 0, 0), finish, TaskRef(graph.result))}
    return DaskSource(da.Array(tasks, name, ((shape[0],), (shape[1],)), meta=np.empty((0, 0), dtype)))


def _deferred_task(tiles: list[Tile], chunk: Any, job: Job, host: str) -> Any:
    if job.source:
        unchanged(job.source, host)
    return TaskPool().run(job, tiles, chunk)
