"""Running and counting passes, wherever they run."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

from bigpca.errors import BadValue
from bigpca.machine import resident_memory
from bigpca.passes.blas import blas_threads
from bigpca.passes.lanes import Job
from bigpca.passes.layout import Layout
from bigpca.passes.progress import Progress
from bigpca.passes.runtime import Resources, Runtime
from bigpca.passes.threads import Threads
from bigpca.sizes import MB
from bigpca.sources.base import Source, Tile

_LATE_IMPORTS = 40 * MB  # Libraries that load after planning, and BLAS's own buffers.
_COMPILER = 190 * MB  # Numba while it compiles.


class Passes:
    """The passes of one call. Use it as a context manager."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.progress, self.count = runtime, Progress(runtime.progress), 0.0
        self._threads, self._cluster, self._exit = Threads(), None, ExitStack()
        self._reserved: int | None = None
        if (client := runtime.active_client()) is not None:
            from bigpca.passes.cluster import Cluster

            self._cluster = Cluster(client)

    def __enter__(self) -> Self:
        self._exit.enter_context(blas_threads(self.runtime.threads))
        self._exit.callback(self.progress.close)
        self._exit.callback(self.release)
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def resources(self, source: Source) -> Resources:
        """What passes over `source` may use."""
        runtime = self.runtime
        if self._reserved is None:
            compiler = _COMPILER if source.storage.kind != "dense" else 0
            self._reserved = resident_memory() + _LATE_IMPORTS + compiler if runtime.whole_process else 0
        if self._cluster is None or source.traits.local:
            return Resources(runtime.budget, runtime.threads, reserved=self._reserved)
        workers = self._cluster.workers()
        # Dask pauses a worker at 80% of its limit, and cannot spill a task's own buffers.
        memory = min(min(limit // 2 or runtime.budget, runtime.budget) for _, limit in workers)
        return Resources(runtime.budget, max(threads for threads, _ in workers), len(workers), memory, self._reserved)

    def run(
        self,
        source: Source,
        layout: Layout,
        fold: Callable[..., Any],
        merge: Callable[[Any, Any], Any],
        *args: Any,
        label: str,
        tiles: list[Tile] | None = None,
    ) -> Any:
        """Reduce `source`, or only `tiles` of it.

        Each lane returns `fold(blocks, *args)` for an iterator of (tile, block) in order; a block is valid until the
        next is drawn. `merge(earlier, later)` combines two results and changes neither. A lane may be run twice.
        """
        tiles = layout.tiles(source) if tiles is None else tiles
        size = math.prod(source.shape)
        share = sum(math.prod(tile.shape) for tile in tiles) / size
        self.progress.begin(label, share)
        job = Job.over(source, layout, fold, args)
        executor = self._threads if self._cluster is None or source.traits.local else self._cluster
        try:
            result = executor.run(source, job, tiles, merge, lambda t: self.progress.advance(math.prod(t.shape) / size))
        except BadValue as error:
            raise (error if error.where else source.located(error)) from None
        self.count += share
        return result

    def release(self) -> None:
        """Give back the buffers kept between passes, before a step that needs the memory."""
        self._threads.release()
        if self._cluster is not None:
            self._cluster.release()
