"""Running and counting passes, wherever they run."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from bigpca.engine.cache import SLOW_ENOUGH_TO_KEEP, CacheLimit
from bigpca.engine.inputs import Inputs
from bigpca.engine.local import LocalExecutor
from bigpca.engine.runtime import Resources, Runtime
from bigpca.engine.tasks import Job, Layout, entries
from bigpca.errors import BadValue, InputError
from bigpca.io.dask_array import DaskSource
from bigpca.io.limits import ReadLimits, allowed
from bigpca.io.metadata import Storage, Tile
from bigpca.io.source import Source
from bigpca.progress import Progress
from bigpca.resources import MB, blas_threads, resident_memory

if TYPE_CHECKING:
    from bigpca.engine.checkpoint.store import Checkpoints
    from bigpca.engine.distributed.cluster import ClusterExecutor

_LATE_IMPORTS = 40 * MB  # Libraries that load after planning, and BLAS's own buffers.
_COMPILER = 190 * MB  # Numba while it compiles.
_KEPT_SHARE = 0.85  # Of the memory that a plan leaves. The rest is for what the allocator wastes.


def late_imports(storage: Storage) -> int:
    """Bytes that a process will come to need for libraries, to work on `storage`."""
    return _LATE_IMPORTS + _COMPILER * (storage.kind != "dense")


class Runner:
    """The passes of one call. Use it as a context manager. `count` is how often the matrix has been gone through."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.progress, self.count = runtime, Progress(runtime.progress), 0.0
        self.limits = ReadLimits.of(runtime)
        self._checkpoints: Checkpoints | None = None
        self._threads, self._exit, self._inputs = LocalExecutor(), ExitStack(), Inputs()
        self._cluster: ClusterExecutor | None = None
        self._allowance: ReadLimits | None = None
        self._resident, self._imports, self._held = 0, 0, 0
        self._kept: tuple[Source, int] | None = None  # Whose blocks are kept, and the room for them in a process.
        self._turn, self._iterating = 0, False
        if (client := runtime.active_client()) is not None:
            from bigpca.engine.distributed import cluster

            self._cluster = cluster.ClusterExecutor(client, runtime.say, self.progress.show)

    def __enter__(self) -> Self:
        self._exit.enter_context(blas_threads(self.runtime.threads))
        self._allowance = self._exit.enter_context(allowed(self.runtime))
        self._exit.callback(self.progress.close)
        self._exit.callback(self.release)
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._exit.close()
        if self._checkpoints and error is None:
            self._checkpoints.finish()

    def checkpoints(self, source: Source) -> Checkpoints | None:
        """The folder in which to save work on `source`, if the user gave one."""
        if self.runtime.checkpoint is None:
            return None
        from bigpca.engine.checkpoint.store import Checkpoints

        folder = Path(self.runtime.checkpoint).expanduser().resolve()
        if "://" in str(self.runtime.checkpoint):
            raise InputError("Checkpoints go to a file system, not to a URL. Choose a folder.")
        if inside := [f for f in source.traits.files if f.local and folder.is_relative_to(Path(f.path).resolve())]:
            raise InputError(f"The checkpoint folder {folder} lies within the input {inside[0]}. Choose another.")
        if self._checkpoints is None:
            self._checkpoints = Checkpoints(folder, self._inputs, self.runtime.threads, self.runtime.say)
        return self._checkpoints

    @property
    def sent(self) -> int:
        """Bytes sent to workers so far."""
        return self._cluster.sent if self._cluster else 0

    def since(self, count: float) -> int:
        """The passes made since `count` was that, to the nearest whole one."""
        return round(self.count - count)

    def resources(self, source: Source) -> Resources:
        """What passes over `source` may use. Blocks kept for an earlier plan are let go."""
        if self._kept:
            self.release()
        if self.runtime.whole_process and not self._resident:
            self._resident = resident_memory()
        self._imports = max(self._imports, late_imports(source.storage))
        workers = self._cluster.roster.wait().values() if self._cluster and not source.traits.local else ()
        found = self.runtime.resources(workers, self._resident, self._imports)
        labels = self.limits.labels + self._allowance.labels if self._allowance and not self.runtime.whole_process else 0
        return replace(found, reserved=found.reserved + labels + self._held)

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        """Plans made within leave `size` bytes of this process to the caller."""
        self._held += size
        try:
            yield
        finally:
            self._held -= size

    @contextmanager
    def iterating(self, source: Source, peak: int, worker_peak: int) -> Iterator[None]:
        """Surrounds many passes over `source` that need these bytes here and on each worker.

        Decoded blocks are kept in the memory that is left, until `release` or the next call of `resources`. A plain
        file on one machine is left to the page cache.
        """
        resources, storage = self.resources(source), source.storage
        if resources.workers:
            room = resources.worker_memory + resources.worker_reserved - worker_peak
            if isinstance(source, DaskSource) and storage.nbytes > _KEPT_SHARE * room * resources.workers:
                room = 0  # Dask holds those chunks itself, and would spill them.
        else:
            grown = resident_memory() + _LATE_IMPORTS - resources.reserved if self.runtime.whole_process else 0
            room = (resources.memory - peak - max(0, grown)) * (storage.rate < SLOW_ENOUGH_TO_KEEP)
        self._kept, self._iterating = (source, int(_KEPT_SHARE * room)) if room > 0 else None, True
        try:
            yield
        finally:
            self._iterating = False
        self._inputs.check(source)

    def run(
        self,
        source: Source,
        layout: Layout,
        fold: Callable[..., Any],
        merge: Callable[[Any, Any], Any],
        *args: Any,
        label: str,
        tiles: list[Tile] | None = None,
        key: tuple[Any, ...] | None = None,
    ) -> Any:
        """Reduce `source`, or only `tiles` of it.

        Each lane returns `fold(blocks, *args)` for an iterator of (tile, block) in order; a block is valid until the
        next is drawn. `merge(earlier, later)` combines two results and changes neither. A lane may be run twice.

        A pass with a `key` is saved in checkpoints. The key is a fixed name for the pass, followed by everything that
        decides its result apart from `source` and `tiles`.
        """
        tiles = layout.tiles(source) if tiles is None else tiles
        size = math.prod(source.shape)
        self.progress.begin(label, entries(tiles) / size)
        self._inputs.note(source)
        self._turn += 1
        keeping = CacheLimit(self._kept[1], self._turn) if self._kept and self._kept[0] is source else None
        job = Job.over(source, layout, fold, args, keeping)
        executor = self._threads if self._cluster is None or source.traits.local else self._cluster

        def run(some: list[Tile]) -> Any:
            result = executor.run(source, job, some, merge, lambda done: self.progress.advance(done / size))
            self.count += entries(some) / size
            return result

        def skip(some: list[Tile]) -> None:
            self.progress.advance(entries(some) / size)

        try:
            checkpoints = self.checkpoints(source)
            if checkpoints and key and checkpoints.identifies(source):
                from bigpca.engine.checkpoint.rounds import CheckpointedPass

                room = self.runtime.budget // 32  # Plans leave an eighth of the budget over.
                rounds = CheckpointedPass(checkpoints, run, skip, executor.free_buffers, executor.width(job), room)
                result = rounds.reduce(source, job, merge, tiles, key)
            else:
                result = run(tiles)
        except Exception as error:
            self._inputs.check(source)
            if isinstance(error, BadValue):
                raise source.located(error) from None
            raise
        to_the_end = tiles[-1][layout.axis].stop == source.shape[layout.axis]
        self._inputs.check(source, surely=to_the_end and not self._iterating)
        return result

    def release(self) -> None:
        """Give back the buffers and blocks kept between passes, before a step that needs the memory."""
        self._kept = None
        self._threads.release()
        if self._cluster is not None:
            self._cluster.release()
