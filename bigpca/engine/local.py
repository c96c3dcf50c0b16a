"""Running a pass on Dask's threaded scheduler."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

import dask.local
import dask.threaded

from bigpca.engine.graph import build_graph
from bigpca.engine.tasks import Job, TaskPool, entries
from bigpca.io.metadata import Tile
from bigpca.io.source import Source
from bigpca.resources import blas_threads


class LocalExecutor:
    """Threads of this process. They keep their buffers from pass to pass, until `release`."""

    def __init__(self) -> None:
        self._lanes = TaskPool()

    def run(
        self,
        source: Source,
        job: Job,
        tiles: list[Tile],
        merge: Callable[[Any, Any], Any],
        advance: Callable[[int], None],
    ) -> Any:
        """`advance` is told of each number of entries that has been worked through."""
        stopped, change, running = False, threading.Condition(), 0

        def tick(tile: Tile) -> None:
            if stopped:
                raise CancelledError
            advance(entries([tile]))

        def lane(run: list[Tile], chunk: Any) -> Any:
            nonlocal running
            with change:
                if stopped:
                    raise CancelledError
                running += 1
            try:
                return self._lanes.run(job, run, chunk, tick)
            finally:
                with change:
                    running -= 1
                    change.notify()

        threads, kept = job.layout.threads, self._lanes.kept if job.keeping else ()
        graph = build_graph(source, job.layout, tiles, threads * job.layout.lanes, lane, [], merge, kept)
        with blas_threads(1):
            try:
                if len(graph.tasks) == 1:
                    return dask.local.get_sync(graph.tasks, graph.root)
                return dask.threaded.get(graph.tasks, graph.root, num_workers=threads)
            finally:  # After an error or Ctrl-C, no lane may go on reading or writing.
                with change:
                    stopped = True
                    change.wait_for(lambda: running == 0)

    def width(self, job: Job) -> int:
        """How many lanes run at once."""
        return job.layout.threads

    def free_buffers(self) -> None:
        self._lanes.free_buffers()

    def release(self) -> None:
        self._lanes = TaskPool()
