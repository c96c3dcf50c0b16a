"""The `Runner`, which runs and counts the passes of one call, on threads or on a cluster."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from bigpca.engine.cache import SLOW_ENOUGH_TO_CACHE, BlockCacheView, CachePolicy, PackedCacheView, worth_a_scratch_file
from bigpca.engine.graph import LocalExecutor
from bigpca.engine.inputs import Inputs
from bigpca.engine.runtime import Resources, Runtime
from bigpca.engine.tasks import Executor, Job, Layout, Merge, Reduce, entries
from bigpca.errors import BadValue, InputError
from bigpca.io.dask_array import DaskSource
from bigpca.io.limits import ReadLimits
from bigpca.io.metadata import Storage, Tile
from bigpca.io.source import Source
from bigpca.progress import Progress
from bigpca.resources import MB, blas_threads, resident_memory, returning_memory

if TYPE_CHECKING:
    from bigpca.engine.checkpoint.store import Checkpoints
    from bigpca.engine.distributed.cluster import ClusterExecutor

_T = TypeVar("_T")

_LATE_IMPORTS = 40 * MB  # Libraries that load after planning, and BLAS's own buffers.
_COMPILER = 190 * MB  # Numba while it compiles.
_COMPILER_LOADED = 100 * MB  # The part of that which stays once any kernel has run.
_CACHE_SHARE = 0.85  # Of the memory that a plan leaves. The rest is for what the allocator wastes.


def late_imports(storage: Storage) -> int:
    """Return the bytes that a process will come to need for libraries, to work on `storage`."""
    return _LATE_IMPORTS if storage.kind == "dense" else _LATE_IMPORTS + _COMPILER


class Runner:
    """Runs the passes of one call. Use it as a context manager.

    A pass frees its buffers when it returns, except within `caching`.

    Attributes
    ----------
    runtime : Runtime
        Where work runs and what it may use.
    limits : ReadLimits
        To pass to whatever opens an input. The labels that they count are left out of `resources`.
    progress : Progress
        The display for the whole call.
    count : float
        The passes made so far. A pass over a part of a matrix counts as that fraction of one.
    """

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.limits = ReadLimits.of(runtime)
        self.progress = Progress(runtime.progress)
        self.count = 0.0
        self._exit = ExitStack()
        self._inputs = Inputs()
        self._checkpoints: Checkpoints | None = None
        self._library_bytes = 0
        self._held_bytes = 0
        self._cached_source: Source | None = None
        self._cache_policy = CachePolicy(0, False)
        self._local = LocalExecutor()
        self._cluster: ClusterExecutor | None = None
        client = runtime.active_client()
        if client is not None:
            from bigpca.engine.distributed import cluster  # It loads distributed.

            self._cluster = cluster.ClusterExecutor(client, runtime.say, self.progress.show)

    def __enter__(self) -> Self:
        self._exit.enter_context(blas_threads(self.runtime.threads))
        self._exit.callback(self.progress.close)
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._exit.close()
        if self._checkpoints and error is None:
            self._checkpoints.finish()

    def enter(self, context: AbstractContextManager[_T]) -> _T:
        """Enter `context` until this runner's own `with` block ends, and return its value."""
        return self._exit.enter_context(context)

    def resources(self, source: Source) -> Resources:
        """Return what a plan for passes over `source` may use."""
        # A library is never unloaded, so once a source needs the compiler, the dense views made of it do too.
        self._library_bytes = max(self._library_bytes, late_imports(source.storage))
        workers = self._cluster.workers.wait().values() if self._cluster and not source.traits.local else ()
        found = self.runtime.resources(workers, self._resident_bytes, self._library_bytes)
        labels = 0 if self.runtime.whole_process else self.limits.labels
        return replace(found, reserved=found.reserved + labels + self._held_bytes)

    @cached_property
    def _resident_bytes(self) -> int:
        """What this process held, labels included, before the first plan. It counts if the budget bounds it all."""
        counted_as_library = _COMPILER_LOADED if self.limits.compiler_loaded and self._library_bytes > _COMPILER else 0
        return resident_memory() - counted_as_library if self.runtime.whole_process else 0

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        """Within the block, plans leave `size` bytes of this process's budget to the caller."""
        self._held_bytes += size
        try:
            yield
        finally:
            self._held_bytes -= size

    def run(
        self,
        source: Source,
        layout: Layout,
        reduce: Reduce,
        merge: Merge,
        /,
        *args: Any,
        label: str,
        tiles: list[Tile] | None = None,
        key: tuple[Any, ...] | None = None,
    ) -> Any:
        """Make one pass over `source`, or only over `tiles` of it, and return the merged result.

        Each task returns `reduce(blocks, *args)` for an iterator of (tile, block) in order; a block is valid until the
        next is drawn. `merge(earlier, later)` combines two results and changes neither. A task may be run twice.

        `label` names the pass in the progress display. A pass with a `key` is saved in checkpoints. The key is a fixed
        name for the pass, followed by everything that decides its result apart from `source` and `tiles`.
        """
        tiles = layout.tiles(source) if tiles is None else tiles
        self.progress.begin(label, entries(tiles) / math.prod(source.shape))
        self._inputs.note(source)
        job = Job.over(source, layout, reduce, args, self._next_cache_policy(source))
        if job.cache and (view := self._local_cache_view(source)):  # The view reads through a cache of its own.
            spills = job.cache.scratch or view.shared.idle_policy.scratch  # The latter's buffer is in the plan.
            view.shared.policy, job = replace(job.cache, scratch=spills), replace(job, cache=None)
        try:
            result = self._run_or_resume(source, job, merge, tiles, key)
        except Exception as error:
            self._inputs.check(source)  # A file that has changed is the likelier cause.
            if isinstance(error, BadValue):
                raise source.located(error) from None
            raise
        finally:
            if self._cached_source is None:
                self._free()
        reaches_end = tiles[-1][layout.axis].stop == source.shape[layout.axis]
        self._inputs.check(source, always=reaches_end and self._cached_source is None)
        return result

    def _run_or_resume(
        self, source: Source, job: Job, merge: Merge, tiles: list[Tile], key: tuple[Any, ...] | None
    ) -> Any:
        executor: Executor = self._local if self._cluster is None or source.traits.local else self._cluster
        size = math.prod(source.shape)

        def advance(done: int) -> None:
            self.progress.advance(done / size)

        def run(some: list[Tile]) -> Any:
            result = executor.run(source, job, some, merge, advance)
            self.count += entries(some) / size
            return result

        checkpoints = self.checkpoints(source)
        if not (checkpoints and key and checkpoints.identifies(source)):
            return run(tiles)
        from bigpca.engine.checkpoint.rounds import CheckpointedPass

        room = self.runtime.budget // 32  # Plans leave an eighth of the budget over.
        in_rounds = CheckpointedPass(checkpoints, run, advance, executor.free_buffers, executor.concurrency(job), room)
        return in_rounds.reduce(source, job, merge, tiles, key)

    def since(self, count: float) -> int:
        """Return the passes made since `self.count` was `count`, to the nearest whole one."""
        return round(self.count - count)

    @property
    def sent(self) -> int:
        """The bytes sent to workers so far."""
        return self._cluster.sent if self._cluster else 0

    @contextmanager
    def caching(self, source: Source, peak: int, worker_peak: int) -> Iterator[None]:
        """Within the block, passes share their buffers, and those over `source` share its decoded blocks.

        The passes need `peak` bytes in this process and `worker_peak` on each worker. Blocks are held in the memory
        that this leaves, and then in a scratch file if they are slow to decode. All is freed when the block ends,
        except the blocks of a view from `cache_blocks`, for which `peak` has to cover the later steps too.
        """
        self._cache_policy = self._plan_cache(source, peak, worker_peak)
        self._cached_source = source
        if view := self._local_cache_view(source):
            view.shared.cache.shrink(self._cache_policy.memory)
        try:
            yield
        finally:
            if view:
                view.shared.policy = view.shared.idle_policy
            self._cached_source = None
            self._free()
        self._inputs.check(source)

    def _local_cache_view(self, source: Source) -> BlockCacheView | None:
        """Return `source` if it is a view from `cache_blocks` that this process reads."""
        is_local = self._cluster is None or source.traits.local
        return source if isinstance(source, BlockCacheView) and is_local else None

    def _plan_cache(self, source: Source, peak: int, worker_peak: int) -> CachePolicy:
        resources = self.resources(source)
        storage = source.storage
        if resources.workers:
            room = resources.worker_memory + resources.worker_reserved - worker_peak
            if isinstance(source, DaskSource) and storage.nbytes > _CACHE_SHARE * room * resources.workers:
                room = 0  # Dask holds those chunks itself, and would spill them.
            if isinstance(source, PackedCacheView):  # The view's own scratch file does not outlast a pass on a worker.
                source = source.parent
        elif storage.rate < SLOW_ENOUGH_TO_CACHE or storage.kind == "packed":
            grown = resident_memory() + _LATE_IMPORTS - resources.reserved if self.runtime.whole_process else 0
            room = resources.memory - peak - max(0, grown)
        else:
            room = 0
        memory = max(0, int(_CACHE_SHARE * room))
        overflow = storage.cached_bytes // max(1, resources.workers) - memory
        may_spill = overflow > 0 and (storage.kind == "packed" or bool(source.traits.files))
        scratch = may_spill and worth_a_scratch_file(source.storage, resources.threads, overflow)
        return CachePolicy(memory, scratch)

    def _next_cache_policy(self, source: Source) -> CachePolicy | None:
        """Return what the next pass over `source` may cache, or None if nothing."""
        policy = self._cache_policy
        if source is not self._cached_source or not (policy.memory or policy.scratch):
            return None
        self._cache_policy = replace(policy, pass_number=policy.pass_number + 1)
        return self._cache_policy

    def _free(self) -> None:
        """Free the buffers and cached blocks here and on the workers, since the next step has planned with them."""
        with returning_memory() if self.runtime.whole_process else nullcontext():
            self._local.release()
        if self._cluster is not None:
            self._cluster.release()

    def checkpoints(self, source: Source) -> Checkpoints | None:
        """Return the folder in which to save work on `source`, or None if the user gave none."""
        if self.runtime.checkpoint is None:
            return None
        from bigpca.engine.checkpoint.store import Checkpoints

        if "://" in str(self.runtime.checkpoint):
            raise InputError("Checkpoints go to a file system, not to a URL. Choose a folder.")
        folder = Path(self.runtime.checkpoint).expanduser().resolve()
        for file in source.traits.files:
            if file.local and folder.is_relative_to(Path(file.path).resolve()):
                raise InputError(f"The checkpoint folder {folder} lies within the input {file}. Choose another.")
        if self._checkpoints is None:
            self._checkpoints = Checkpoints(folder, self._inputs, self.runtime.threads, self.runtime.say)
        return self._checkpoints
