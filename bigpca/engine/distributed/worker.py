"""The worker's side of a pass on a Dask cluster: unpacking the job, checking its files, and running its tasks."""

from __future__ import annotations

import os
import threading
import time
import traceback
import weakref
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from typing import Any

import distributed

import bigpca
from bigpca.engine.distributed.payload import fingerprint, unpack
from bigpca.engine.tasks import Job, TaskPool
from bigpca.errors import InputError
from bigpca.io.metadata import Tile
from bigpca.io.scratch import PREFIX as SCRATCH_PREFIX

_REPORT_EVERY = 0.25  # Seconds.
_states: weakref.WeakValueDictionary[tuple[str, str], WorkerState] = weakref.WeakValueDictionary()
_states_lock = threading.Lock()
_stopped: set[str] = set()  # The ids of cancelled jobs.


@dataclass(frozen=True)
class JobHeader:
    """What a task needs to rebuild its job from the pieces of a `Payload`."""

    token: str  # Names the `WorkerState`.
    job_id: str
    version: str  # Of bigpca on the client.
    topic: str | None  # Where progress is reported, if anywhere.
    piece_names: list[str]
    parts: list[list[str]]
    paths: dict[str, int | None]  # Those that the worker must see, with the `fingerprint` of each input.


class WorkerState:
    """What a worker holds for one client from task to task: buffers, cached blocks and the unpacked job.

    It lives as the result of a task, so that Dask frees it when the client lets go or dies. If Dask spills that
    result, what it held is dropped.
    """

    def __init__(self) -> None:
        self.pool = TaskPool()
        self._checked_paths: set[str] = set()
        self._job_id = ""
        self._job: Job | None = None
        self._unreported = 0
        self._last_report = time.monotonic()
        self._lock = threading.Lock()

    def __reduce__(self) -> Any:
        return WorkerState, ()

    def job(self, header: JobHeader, pieces: tuple[Any, ...]) -> Job:
        """Return the job of `header`. It is unpacked once for all threads."""
        with self._lock:
            if self._job_id != header.job_id or self._job is None:
                self._job = None
                self._unreported = 0
                for path in header.paths.keys() - self._checked_paths:
                    _check_path(path, header.paths[path])
                    self._checked_paths.add(path)
                self._job = unpack(header.parts, dict(zip(header.piece_names, pieces, strict=True)))
                self._job_id = header.job_id
            return self._job

    def count(self, done: int) -> int:
        """Count `done` entries. Return all those since the last report if another is due, and else 0."""
        with self._lock:
            self._unreported += done
            if time.monotonic() - self._last_report < _REPORT_EVERY:
                return 0
            self._last_report = time.monotonic()
            due, self._unreported = self._unreported, 0
            return due


def state(token: str) -> WorkerState:
    """Return this worker's state of the name `token`, which is made if there is none."""
    with _states_lock:
        return _states.setdefault((token, distributed.get_worker().address), WorkerState())


def run_task(tiles: list[Tile], chunk: Any, header: JobHeader, *pieces: Any) -> Any:
    """Reduce `tiles` on this worker, and return the partial result.

    Dask keeps a failed task's exception until a garbage collection, which an idle worker may never run. So its frames
    are cleared, or they would keep the worker's buffers and cached blocks alive. A closure would survive that, so
    nothing that a task calls may close over them.
    """
    try:
        return _run_task(tiles, chunk, header, pieces)
    except BaseException as error:
        link: BaseException | None = error
        while link is not None:
            traceback.clear_frames(link.__traceback__)
            link = link.__context__
        raise


def _run_task(tiles: list[Tile], chunk: Any, header: JobHeader, pieces: tuple[Any, ...]) -> Any:
    worker = distributed.get_worker()
    here = state(header.token)
    report = partial(_report, worker, worker.state.tasks[worker.get_current_task()], here, header)
    who = describe_worker(worker.name, worker.address)
    if header.version != bigpca.__version__:
        raise version_mismatch(who, bigpca.__version__, header.version)
    try:
        return here.pool.run(here.job(header, pieces), tiles, chunk, report)
    except _NotShared as error:
        raise InputError(f"{who} {error}") from None
    except ImportError as error:
        raise InputError(f"{who} lacks a package ({error}). Give the workers the client's environment.") from error
    except (OSError, InputError) as error:
        if isinstance(error, InputError) and not isinstance(error.__cause__, OSError | ImportError):
            raise
        raise InputError(f"{who} failed: {error}") from error


def _report(worker: Any, task: Any, here: WorkerState, header: JobHeader, done: int) -> None:
    if header.job_id in _stopped or task.state == "cancelled":  # Dask cannot stop a task that has begun.
        raise CancelledError
    if header.topic:
        due = here.count(done)
        if due:
            worker.log_event(header.topic, [header.job_id, due])


def stop(token: str, job_id: str, dask_worker: Any) -> bool:
    """Make the tasks of a job stop before their next block. Return whether any is still running on this worker."""
    _stopped.add(job_id)
    here = _states.get((token, dask_worker.address))
    return here is not None and here.pool.running > 0


def describe_worker(name: object, address: str) -> str:
    """Return the words that name a worker at the start of a message."""
    return f"Worker {address}" if name == address else f"Worker {name} ({address})"


def version_mismatch(who: str, theirs: str, ours: str) -> InputError:
    return InputError(f"{who} has bigpca {theirs}, and the client has {ours}. Install the same version on both.")


class _NotShared(Exception):
    """A path is missing on this worker, or has other contents than on the client."""


def _check_path(path: str, expected: int | None) -> None:
    """Raise unless `path` exists here, with the `expected` fingerprint if it is an input.

    Without this, a Zarr store that is not there would read as its fill value, or be written on the wrong disk.
    """
    if not os.path.exists(path):
        if os.path.basename(path).startswith(SCRATCH_PREFIX):
            raise _NotShared(
                f"cannot see the scratch file {path}. Set BIGPCA_SCRATCH to a folder that all workers share."
            )
        use = "read their input" if expected is not None else "write their output"
        raise _NotShared(f"cannot see {path}. Workers {use} themselves: use a file system that all of them share.")
    if expected is not None and fingerprint(path) != expected:
        raise _NotShared(f"has other contents at {path} than the client. Use a file system that all workers share.")
