"""The user's choices of where work runs, and the memory and threads that they leave to a plan."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from bigpca.errors import InputError
from bigpca.io.limits import thread_count
from bigpca.resources import MB, parse_size, permitted_memory

_WORKER_BYTES = 130 * MB  # A worker process with its libraries loaded.


@dataclass(frozen=True)
class Resources:
    """The memory and threads that a plan may count on.

    With `workers`, tasks run in that many other processes, each with `worker_memory` bytes. `reserved` bytes of
    `memory` are taken already, by libraries and labels. `worker_reserved` is what a worker's libraries take of that
    same budget, beside `worker_memory`.
    """

    memory: int
    threads: int
    workers: int = 0
    worker_memory: int = 0
    reserved: int = 0
    worker_reserved: int = 0


@dataclass(frozen=True)
class Worker:
    """A worker of a cluster.

    Dask kills it at `limit` bytes, unless that is 0. `share` is its part of its machine's memory.
    """

    threads: int
    limit: int = 0
    share: int = 0


@dataclass(frozen=True)
class Runtime:
    """Where a call runs and what it may use: the estimators' parameters of the same names.

    With `whole_process`, as on the command line, `memory` bounds all of this process and not only the call's own use.
    """

    memory: str | float | None = None
    client: Any = None
    n_jobs: int | None = None
    device: str = "cpu"
    checkpoint: str | os.PathLike[str] | None = None
    progress: bool | None = None
    whole_process: bool = False

    def __post_init__(self) -> None:
        if self.memory is not None:
            parse_size(self.memory)
        thread_count(self.n_jobs)
        if self.device == "cuda":
            raise InputError("This version of bigpca has no GPU support. Use device='cpu'.")
        if self.device != "cpu":
            raise InputError(f"device must be 'cpu', not {self.device!r}.")
        if not isinstance(self.checkpoint, str | os.PathLike | None):
            raise TypeError(f"checkpoint must be the path of a folder or None, not {self.checkpoint!r}.")
        if self.client is not None and not hasattr(self.client, "scheduler_info"):
            raise TypeError(f"client must be a distributed.Client or None, not {type(self.client).__name__}.")

    @property
    def budget(self) -> int:
        """The memory budget in bytes. The default is half of what this process may use."""
        return permitted_memory() // 2 if self.memory is None else parse_size(self.memory)

    @property
    def threads(self) -> int:
        return thread_count(self.n_jobs)

    def resources(self, workers: Collection[Worker], reserved: int, imports: int) -> Resources:
        """Return what a plan may use here, or on `workers` if there are any.

        This process has `reserved` bytes taken already, and every process will load `imports` bytes of libraries.
        """
        reserved = reserved + imports if self.whole_process else 0
        if not workers:
            return Resources(self.budget, self.threads, reserved=reserved)
        threads = max(worker.threads for worker in workers)
        if self.n_jobs and self.n_jobs > 0:
            threads = min(threads, self.n_jobs)
        loaded = _WORKER_BYTES + imports
        memory = min(self._worker_memory(worker, loaded) for worker in workers)
        worker_reserved = loaded if self.whole_process else 0
        return Resources(self.budget, threads, len(workers), max(0, memory), reserved, worker_reserved)

    def _worker_memory(self, worker: Worker, loaded: int) -> int:
        """Return the bytes that tasks may use on `worker`, where libraries take `loaded` bytes.

        Dask pauses a worker at 80% of its limit, and cannot spill a task's own buffers.
        """
        bounds = [worker.limit // 2, worker.limit * 3 // 4 - loaded] if worker.limit else []
        if self.memory is not None:
            bounds.append(self.budget - loaded if self.whole_process else self.budget)
        return min(bounds, default=worker.share // 2)

    def say(self, message: str) -> None:
        """Tell the user why work waits, or where it resumes, unless they asked for silence."""
        if self.progress is not False:
            print(f"bigpca: {message}", file=sys.stderr, flush=True)

    def active_client(self) -> Any:
        """Return the given client, else the active one, else None. Inside a worker's task there is none."""
        distributed = sys.modules.get("distributed")
        if self.client is not None or distributed is None:
            return self.client
        try:
            distributed.get_worker()
            return None
        except ValueError:
            pass
        try:
            return distributed.default_client()
        except ValueError:
            return None
