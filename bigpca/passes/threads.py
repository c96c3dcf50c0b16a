"""Running a pass on Dask's threaded scheduler."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

import dask.local
import dask.threaded

from bigpca.blocks.workspace import Workspace
from bigpca.passes.blas import blas_threads
from bigpca.passes.graphs import build_graph
from bigpca.passes.lanes import Job, run_lane
from bigpca.sources.base import Source, Tile


class Threads:
    """Threads of this process. They keep their buffers from pass to pass, until `release`."""

    def __init__(self) -> None:
        self._spaces: list[Workspace] = []

    def run(
        self,
        source: Source,
        job: Job,
        tiles: list[Tile],
        merge: Callable[[Any, Any], Any],
        tick: Callable[[Tile], None],
    ) -> Any:
        stopped, change, running = False, threading.Condition(), 0

        def checked_tick(tile: Tile) -> None:
            if stopped:
                raise CancelledError
            tick(tile)

        def lane(run: list[Tile], chunk: Any) -> Any:
            nonlocal running
            with change:
                if stopped:
                    raise CancelledError
                running += 1
                space = self._spaces.pop() if self._spaces else Workspace()
            try:
                return run_lane(job, run, chunk, space, checked_tick)
            finally:
                with change:
                    running -= 1
                    self._spaces.append(space)
                    change.notify()

        threads = job.layout.threads
        graph = build_graph(source, tiles, threads * job.layout.lanes, lane, [], merge)
        with blas_threads(1):
            try:
                if len(graph.tasks) == 1:
                    return dask.local.get_sync(graph.tasks, graph.root)
                return dask.threaded.get(graph.tasks, graph.root, num_workers=threads)
            finally:  # After an error or Ctrl-C, no lane may go on reading or writing.
                with change:
                    stopped = True
                    change.wait_for(lambda: running == 0)

    def release(self) -> None:
        self._spaces.clear()
