"""The client's side of a pass on a Dask cluster: finding workers, sending them the job, and waiting for the result."""

from __future__ import annotations

import contextlib
import os
import queue
import time
import uuid
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import Any

import dask
import distributed
import numpy as np
from dask.task_spec import Task, TaskRef

import bigpca
from bigpca.engine.distributed import worker
from bigpca.engine.distributed.payload import PIECE_BYTES, Payload, fingerprint
from bigpca.engine.distributed.worker import describe_worker, version_mismatch
from bigpca.engine.graph import Graph, build_graph
from bigpca.engine.runtime import Worker
from bigpca.engine.tasks import Job, Merge, Report, entries
from bigpca.errors import InputError
from bigpca.io.metadata import Tile
from bigpca.io.source import Source

# All in seconds.
_POLL = 0.25
_CHECK_WORKERS_EVERY = 2.0
_STOP_TIMEOUT = 10.0  # For tasks to notice that their pass has been cancelled.
_QUIET = 2.0  # Without workers, before that is worth a message.
_REMIND_EVERY = 300.0

_subscribed: weakref.WeakSet[distributed.Client] = weakref.WeakSet()  # Clients that listen for progress.
_progress_queues: weakref.WeakValueDictionary[str, queue.Queue[int]] = weakref.WeakValueDictionary()  # By job id.


class ClusterExecutor:
    """The `Executor` that runs tasks on the workers of `client`, which read the source themselves.

    Workers report progress during a pass only if `live`. `sent` counts the bytes of jobs that have left this process.
    """

    def __init__(self, client: distributed.Client, say: Callable[[str], None], live: bool) -> None:
        self.client = client
        self.workers = Workers(client, say)
        self.sent = 0
        self._topic = f"bigpca-{client.id}" if live else None
        self._fingerprints: dict[str, int] = {}
        # While these futures are held, workers keep their state, the pieces of jobs and the chunks of a Dask array.
        self._states: dict[str, distributed.Future] = {}
        self._pieces: dict[Any, distributed.Future] = {}
        self._chunks: dict[Any, distributed.Future] = {}
        self._token = uuid.uuid4().hex
        if self._topic and client.status != "closed" and client not in _subscribed:
            _subscribed.add(client)
            client.subscribe_topic(self._topic, _receive_progress)

    def run(self, source: Source, job: Job, tiles: list[Tile], merge: Merge, advance: Report) -> Any:
        workers = self.workers.wait()
        self._states = {address: self._states.get(address) or self._start_state(address) for address in workers}
        slots: list[str] = []  # The address of the worker for each task.
        for address, each in workers.items():
            slots += [address] * (min(each.threads, job.layout.threads) * job.layout.tasks_per_thread)
        payload = Payload.of(job if job.source else replace(job, cache=None))  # Dask holds the chunks of its arrays.
        header = self._header(payload)
        size = sum(map(len, payload.pieces.values()))
        separate: dict[Any, memoryview] = {}
        if job.source and size * len(slots) < PIECE_BYTES:  # A copy for each task saves a round of scheduling.
            self.sent += size
            pieces: list[Any] = [np.array(piece) for piece in payload.pieces.values()]
        else:
            separate = {(f"bigpca-job-{self._token}", name): piece for name, piece in payload.pieces.items()}
            pieces = [TaskRef(key) for key in separate]
        graph = build_graph(source, job.layout, tiles, len(slots), worker.run_task, [header, *pieces], merge)
        progress = _progress_queues[header.job_id] = queue.Queue()
        result = self._submit(graph, separate, slots, hold_chunks=job.cache is not None)
        try:
            return self._wait_for(result, progress, advance, entries(tiles))
        except BaseException as error:
            self._stop(result, header.job_id)
            if isinstance(error, distributed.KilledWorker):
                raise InputError(
                    f"{error.allowed_failures + 1} workers in turn died on the same part of the input, the last at "
                    f"{error.last_worker.address}. If they ran out of memory, lower memory (--memory); see their logs."
                ) from error
            if isinstance(error, CancelledError) and self.client.status != "running":
                raise _lost_scheduler() from error
            raise
        finally:
            result.release()

    def concurrency(self, job: Job) -> int:
        return sum(min(each.threads, job.layout.threads) for each in self.workers.wait().values())

    def free_buffers(self) -> None:
        """Do nothing, since tasks leave no buffers in the client."""

    def release(self) -> None:
        self._token = uuid.uuid4().hex
        self._states, self._pieces, self._chunks = {}, {}, {}

    def _start_state(self, address: str) -> distributed.Future:
        key = f"bigpca-state-{uuid.uuid4().hex}"
        return self.client.submit(worker.state, self._token, key=key, workers=[address], priority=1)

    def _header(self, payload: Payload) -> worker.JobHeader:
        self._fingerprints = {path: self._fingerprints.get(path) or fingerprint(path) for path in payload.inputs}
        return worker.JobHeader(
            token=self._token,
            job_id=uuid.uuid4().hex,
            version=bigpca.__version__,
            topic=self._topic,
            piece_names=list(payload.pieces),
            parts=payload.parts,
            paths={path: None for path in payload.outputs if os.path.exists(path)} | self._fingerprints,
        )

    def _submit(
        self, graph: Graph, pieces: dict[Any, memoryview], slots: list[str], hold_chunks: bool
    ) -> distributed.Future:
        """Send `graph` and those `pieces` that workers do not hold yet, and return the future of its result.

        Pieces become results of tasks, which outlive a worker as scattered data would not.
        """
        outdated = self._pieces  # Held until the graph is away: Dask would send their release first, and then pause.
        self._pieces = {key: future for key, future in outdated.items() if key in pieces}
        batch: dict[Any, Task] = {}
        batch_bytes = 0
        for key, piece in pieces.items():
            if key in self._pieces:
                continue
            if batch and batch_bytes + len(piece) > PIECE_BYTES:
                self._pieces |= self._futures(batch, list(batch))
                batch, batch_bytes = {}, 0
            batch[key] = Task(key, np.asarray, np.array(piece))  # Dask is slow to tokenise bytes.
            batch_bytes += len(piece)
            self.sent += len(piece)
        placement: dict[str, Any] = {}
        if not graph.chunks:  # Dask would send tasks to the worker that has the pieces, not the one with their blocks.
            homes = {key: [slots[i * len(slots) // len(graph.leaves)]] for i, key in enumerate(graph.leaves)}
            placement = {"workers": defaultdict(list, homes).__getitem__, "allow_other_workers": True}
        held = graph.chunks if hold_chunks else []
        with dask.annotate(**placement):
            futures = self._futures(graph.tasks | self._pieces | batch, [*held, *batch, graph.result])
        self._pieces |= {key: futures[key] for key in batch}
        self._chunks |= {key: futures[key] for key in held}
        return futures[graph.result]

    def _futures(self, tasks: dict[Any, Any], keys: list[Any]) -> dict[Any, distributed.Future]:
        return dict(zip(keys, self.client.get(tasks, keys, sync=False), strict=True))

    def _wait_for(self, result: distributed.Future, progress: queue.Queue[int], advance: Report, left: int) -> Any:
        """Return the value of `result`. Meanwhile pass on the workers' progress through the `left` entries."""
        last_check = time.monotonic()
        while not result.done():
            with contextlib.suppress(TimeoutError):
                result.exception(timeout=_POLL)
            while not progress.empty():
                done = min(left, progress.get())  # A task that is run again reports again.
                advance(done)
                left -= done
            if time.monotonic() - last_check > _CHECK_WORKERS_EVERY:
                self.workers.current()
                last_check = time.monotonic()
        value = result.result()
        advance(left)
        return value

    def _stop(self, result: distributed.Future, job_id: str) -> None:
        """Cancel a pass after an error or Ctrl-C, and wait until no task goes on reading or writing."""
        if self.client.status != "running":
            return
        self.client.cancel([result])
        deadline = time.monotonic() + _STOP_TIMEOUT
        while time.monotonic() < deadline:
            time.sleep(0.05)
            if True not in self.client.run(worker.stop, self._token, job_id, on_error="ignore").values():
                break
        self.release()


def _receive_progress(event: tuple[float, tuple[str, int]]) -> None:
    _, (job_id, done) = event
    progress = _progress_queues.get(job_id)
    if progress is not None:
        progress.put(done)


class Workers:
    """The workers of a cluster, in the order in which they were first seen. Each has its version checked once."""

    def __init__(self, client: distributed.Client, say: Callable[[str], None]) -> None:
        self.client, self._say = client, say
        self._machine_memory: dict[str, int] = {}  # The memory of the machine, or cgroup, that each worker is in.
        self._next_message: float | None = None

    def wait(self) -> dict[str, Worker]:
        """Return the workers by address, once there is one. A task waits too, so an adaptive cluster starts one."""
        request = None
        while not (workers := self.current()):
            if request is None or request.done():
                request = self.client.submit(int, key=f"bigpca-needs-a-worker-{uuid.uuid4().hex}")
            time.sleep(0.1)
        return workers

    def current(self) -> dict[str, Worker]:
        """Return the running workers by address. If there have been none for a while, the user is told."""
        if self.client.status == "closed" and not self._machine_memory:
            raise InputError("The Dask client has been closed. Give another, or none: set_params(client=None).")
        if self.client.asynchronous:
            raise InputError(
                "The Dask client is asynchronous, and this call would block the event loop that it runs on. Call it "
                "from a thread, as in `await asyncio.to_thread(pca.fit, data)`, or give a synchronous client."
            )
        info = self.client.scheduler_info(n_workers=-1)
        if self.client.status != "running":
            raise _lost_scheduler()
        found = {address: facts for address, facts in info["workers"].items() if facts["status"] == "running"}
        self._admit({address: found[address] for address in sorted(found.keys() - self._machine_memory)})
        hosts = Counter(facts["host"] for facts in found.values())
        workers = {}
        for address, memory in self._machine_memory.items():
            if address in found:
                facts = found[address]
                workers[address] = Worker(facts["nthreads"], facts["memory_limit"] or 0, memory // hosts[facts["host"]])
        now = time.monotonic()
        self._next_message = None if workers else self._next_message or now + _QUIET
        if self._next_message and now >= self._next_message:
            paused = f" ({len(info['workers'])} are paused or closing)" if info["workers"] else ""
            self._say(f"waiting for workers to join the scheduler at {info['address']}{paused}")
            self._next_message = now + _REMIND_EVERY
        return workers

    def _admit(self, new: dict[str, dict[str, Any]]) -> None:
        """Check that the `new` workers have this version of bigpca, and record their machines' memory."""

        def probe() -> tuple[str, int]:  # Nested, so that it travels as code to a worker that lacks this module.
            import bigpca
            from bigpca.resources import permitted_memory

            return bigpca.__version__, permitted_memory()

        answers = self.client.run(probe, workers=list(new), on_error="return") if new else {}
        for address, answer in answers.items():
            who = describe_worker(new[address]["name"], address)
            if isinstance(answer, OSError):  # It has just gone.
                continue
            if isinstance(answer, BaseException):
                raise InputError(f"{who} cannot import bigpca ({answer}). Give the workers the client's environment.")
            if answer[0] != bigpca.__version__:
                raise version_mismatch(who, answer[0], bigpca.__version__)
            self._machine_memory[address] = answer[1]


def _lost_scheduler() -> InputError:
    return InputError(
        "The connection to the Dask scheduler was lost. Start it and run again; with a checkpoint (--checkpoint), "
        "work resumes."
    )
