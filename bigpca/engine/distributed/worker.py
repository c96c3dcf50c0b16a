"""What runs on a worker of a cluster."""

from __future__ import annotations

import hashlib
import io
import os
import pickle
import threading
import time
import traceback
import weakref
import zlib
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import distributed
import numpy as np

import bigpca
from bigpca.engine.tasks import Job, TaskPool, entries
from bigpca.errors import InputError
from bigpca.io.labels import Labels
from bigpca.io.location import Location
from bigpca.io.metadata import Tile, Traits
from bigpca.io.scratch import PREFIX as SCRATCH_PREFIX

_REPORT_EVERY = 0.25  # Seconds.
_stays: weakref.WeakValueDictionary[tuple[str, str], WorkerState] = weakref.WeakValueDictionary()
_lock = threading.Lock()
_stopped: set[str] = set()  # The names of orders.


@dataclass(frozen=True)
class JobHeader:
    """What a lane needs to find its job in the pieces that it is given. Progress goes to `topic`, if there is one."""

    stay: str
    name: str
    version: str
    topic: str | None
    names: list[str]
    parts: list[list[str]]
    needs: Needs


class WorkerState:
    """What a worker holds for one client between passes. It lives as the result of a task, so that Dask frees it
    when the client lets go or dies. If Dask spills that result, what it held is dropped."""

    def __init__(self) -> None:
        self.lanes, self.checked = TaskPool(), set[str]()
        self._name = ""
        self._job: Job | None = None
        self._lock, self._entries, self._reported = threading.Lock(), 0, time.monotonic()

    def __reduce__(self) -> Any:
        return WorkerState, ()

    def job(self, order: JobHeader, pieces: tuple[Any, ...]) -> Job:
        """One copy for all threads."""
        with self._lock:
            if self._name != order.name or self._job is None:
                self._job, self._entries = None, 0
                for path in order.needs.keys() - self.checked:
                    _check(path, order.needs[path])
                    self.checked.add(path)
                self._job = unpack(order.parts, dict(zip(order.names, pieces, strict=True)))
                self._name = order.name
            return self._job

    def unreported(self, done: int) -> int:
        """Count `done` entries. Now and then, returns all those since the last time."""
        with self._lock:
            self._entries += done
            if time.monotonic() - self._reported < _REPORT_EVERY:
                return 0
            done, self._entries, self._reported = self._entries, 0, time.monotonic()
            return done


def stay(token: str) -> WorkerState:
    with _lock:
        return _stays.setdefault((token, distributed.get_worker().address), WorkerState())


def lane(tiles: list[Tile], chunk: Any, order: JobHeader, *pieces: Any) -> Any:
    """Fold `tiles` on this worker.

    Dask keeps a failed task's exception until a garbage collection, which an idle worker may never run. So its frames
    are cleared, or they would keep the worker's buffers and cached blocks alive. A closure would survive that, so
    nothing that a lane calls may close over them.
    """
    try:
        return _lane(tiles, chunk, order, pieces)
    except BaseException as error:
        link: BaseException | None = error
        while link is not None:
            traceback.clear_frames(link.__traceback__)
            link = link.__context__
        raise


def _tick(worker: Any, task: Any, here: WorkerState, order: JobHeader, tile: Tile) -> None:
    if order.name in _stopped or task.state == "cancelled":  # Dask cannot stop a task that has begun.
        raise CancelledError
    if order.topic and (done := here.unreported(entries([tile]))):
        worker.log_event(order.topic, [order.name, done])


def _lane(tiles: list[Tile], chunk: Any, order: JobHeader, pieces: tuple[Any, ...]) -> Any:
    worker, here = distributed.get_worker(), stay(order.stay)
    tick = partial(_tick, worker, worker.state.tasks[worker.get_current_task()], here, order)
    who = title(worker.name, worker.address)
    if order.version != bigpca.__version__:
        raise other_version(who, bigpca.__version__, order.version)
    try:
        return here.lanes.run(here.job(order, pieces), tiles, chunk, tick)
    except _Unseen as error:
        raise InputError(f"{who} {error}") from None
    except ImportError as error:
        raise InputError(f"{who} lacks a package ({error}). Give the workers the client's environment.") from error
    except (OSError, InputError) as error:
        if isinstance(error, InputError) and not isinstance(error.__cause__, OSError | ImportError):
            raise
        raise InputError(f"{who} failed: {error}") from error


def stop(token: str, name: str, dask_worker: Any) -> bool:
    """Whether any lane is still at work. One that has yet to reach its first block will not read it."""
    _stopped.add(name)
    here = _stays.get((token, dask_worker.address))
    return here is not None and here.lanes.running > 0


def title(name: object, address: str) -> str:
    return f"Worker {address}" if name == address else f"Worker {name} ({address})"


def other_version(who: str, theirs: str, ours: str) -> InputError:
    return InputError(f"{who} has bigpca {theirs}, and the client has {ours}. Install the same version on both.")


class _Unseen(Exception):
    """A path is not on this worker what it is on the client."""


def _check(path: str, expected: int | None) -> None:
    """Without this, a Zarr store that is not there would read as its fill value, or be written on the wrong disk."""
    if not os.path.exists(path):
        if os.path.basename(path).startswith(SCRATCH_PREFIX):
            raise _Unseen(f"cannot see the scratch file {path}. Set BIGPCA_SCRATCH to a folder that all workers share.")
        use = "read their input" if expected is not None else "write their output"
        raise _Unseen(f"cannot see {path}. Workers {use} themselves: use a file system that all of them share.")
    if expected is not None and fingerprint(path) != expected:
        raise _Unseen(f"has other contents at {path} than the client. Use a file system that all workers share.")


PIECE_BYTES = 8_000_000  # Dask warns of a graph of 10 MB.
_OWN_PIECE = 100_000  # An array of this many bytes travels apart from the rest, and only if it has changed.
_SAMPLED = 4096


Needs = dict[str, int | None]  # Paths that workers must see, and for inputs the `fingerprint` that they must get.


@dataclass(frozen=True)
class Payload:
    """`pieces` by name, and for the pickle and each array that goes with it, the names of its pieces in order."""

    pieces: dict[str, memoryview]
    parts: list[list[str]]
    inputs: set[str]
    outputs: set[str]

    @classmethod
    def of(cls, job: Job) -> Payload:
        file, arrays = io.BytesIO(), []

        def in_band(buffer: pickle.PickleBuffer) -> bool:
            if (raw := buffer.raw()).nbytes >= _OWN_PIECE:
                arrays.append(raw)
            return raw.nbytes < _OWN_PIECE

        packer = _Packer(file, protocol=5, buffer_callback=in_band)
        packer.inputs, packer.outputs = set(), set()
        packer.dump(job)
        pieces, parts = dict[str, memoryview](), []
        for data in (file.getbuffer(), *arrays):
            cut = [data[start : start + PIECE_BYTES] for start in range(0, len(data), PIECE_BYTES)]
            parts.append(names := [hashlib.sha256(piece).hexdigest()[:32] for piece in cut])
            pieces.update(zip(names, cut, strict=True))
        return cls(pieces, parts, packer.inputs, packer.outputs)


def unpack(parts: list[list[str]], pieces: dict[str, np.ndarray]) -> Job:
    """Arrays come out writable, as compiled kernels want them."""
    data, *arrays = (bytearray().join(pieces[name].data for name in names) for names in parts)
    return pickle.loads(data, buffers=arrays)


def fingerprint(path: str) -> int:
    """A number that copies of a file or folder share, and another one of the same name is unlikely to."""
    if os.path.isdir(path):
        return zlib.crc32(repr(sorted(name for name in os.listdir(path) if not name.startswith("."))).encode())
    with open(path, "rb") as file:
        size, sample = os.path.getsize(path), b""
        for start in (0, size // 2, max(0, size - _SAMPLED)):
            sample += os.pread(file.fileno(), _SAMPLED, start)
    return zlib.crc32(sample + str(size).encode())


class _Packer(cloudpickle.Pickler):
    inputs: set[str]
    outputs: set[str]

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, Labels):  # Workers need none, and there may be millions.
            return Labels, ()
        if isinstance(item, Path):  # A worker has another working directory.
            self.outputs.add(path := os.path.abspath(item))
            return Path, (path,)
        if isinstance(item, Traits):  # These list files that only the client has read. A folder is a store.
            self.inputs.update(_local(item.files, os.path.isdir))
            return pickle.loads, (pickle.dumps(item),)
        if isinstance(item, Location):
            self.inputs.update(_local([item], os.path.exists))
        return super().reducer_override(item)


def _local(locations: Sequence[Location], test: Any) -> list[str]:
    return [location.path for location in locations if location.local and test(location.path)]
