"""Running a pass on a `distributed.Client`."""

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
from bigpca.engine.distributed.worker import PIECE_BYTES, Payload, fingerprint, other_version, title
from bigpca.engine.graph import Graph, build_graph
from bigpca.engine.runtime import Worker
from bigpca.engine.tasks import Job, entries
from bigpca.errors import InputError
from bigpca.io.metadata import Tile
from bigpca.io.source import Source

_POLL = 0.25  # Seconds.
_LOOK_EVERY = 2.0
_STOPPING = 10.0  # Seconds that lanes are given to notice that their pass has been cancelled.

_listening: weakref.WeakSet[distributed.Client] = weakref.WeakSet()
_inboxes: weakref.WeakValueDictionary[str, queue.Queue[int]] = weakref.WeakValueDictionary()


class ClusterExecutor:
    """Workers that read the source themselves. `sent` counts the bytes of jobs that have left this process."""

    def __init__(self, client: distributed.Client, say: Callable[[str], None], live: bool) -> None:
        self.client, self.roster, self.sent = client, Workers(client, say), 0
        self._topic = f"bigpca-{client.id}" if live else None
        self._glimpses: dict[str, int] = {}
        self._stays: dict[str, distributed.Future] = {}
        self.release()
        if self._topic and client.status != "closed" and client not in _listening:
            _listening.add(client)
            client.subscribe_topic(self._topic, _receive)

    def run(
        self,
        source: Source,
        job: Job,
        tiles: list[Tile],
        merge: Callable[[Any, Any], Any],
        advance: Callable[[int], None],
    ) -> Any:
        """`advance` is told of each number of entries that has been worked through."""
        workers = self.roster.wait()
        self._stays = {address: self._stays.get(address) or self._stay(address) for address in workers}
        payload = Payload.of(job if job.source else replace(job, keeping=None))  # Dask holds the chunks of its arrays.
        places = [a for a, w in workers.items() for _ in range(min(w.threads, job.layout.threads) * job.layout.lanes)]
        order, size = self._order(payload), sum(map(len, payload.pieces.values()))
        if job.source and size * len(places) < PIECE_BYTES:  # A copy for each lane saves a round of scheduling.
            apart, self.sent = {}, self.sent + size
            pieces: list[Any] = [np.array(piece) for piece in payload.pieces.values()]
        else:
            apart = {self._key(name): piece for name, piece in payload.pieces.items()}
            pieces = [TaskRef(key) for key in apart]
        graph = build_graph(source, job.layout, tiles, len(places), worker.lane, [order, *pieces], merge)
        inbox = _inboxes[order.name] = queue.Queue()
        result = self._submit(graph, apart, places, keep=bool(job.keeping and graph.chunks))
        try:
            return self._await(result, inbox, advance, entries(tiles))
        except BaseException as error:
            self._stop(result, order.name)
            if isinstance(error, distributed.KilledWorker):
                raise InputError(
                    f"{error.allowed_failures + 1} workers in turn died on the same part of the input, the last at "
                    f"{error.last_worker.address}. If they ran out of memory, lower memory (--memory); see their logs."
                ) from error
            if isinstance(error, CancelledError) and self.client.status != "running":
                raise lost_scheduler() from error
            raise
        finally:
            result.release()

    def width(self, job: Job) -> int:
        """How many lanes run at once."""
        return sum(min(each.threads, job.layout.threads) for each in self.roster.wait().values())

    def free_buffers(self) -> None:
        """The client holds none."""

    def release(self) -> None:
        """Let go of all that workers hold."""
        self._token = uuid.uuid4().hex
        self._pieces: dict[Any, distributed.Future] = {}
        self._stays = {}
        self._chunks: dict[Any, distributed.Future] = {}

    def _stay(self, address: str) -> distributed.Future:
        key = f"bigpca-stay-{uuid.uuid4().hex}"
        return self.client.submit(worker.stay, self._token, key=key, workers=[address], priority=1)

    def _key(self, name: str) -> tuple[str, str]:
        return f"bigpca-job-{self._token}", name

    def _order(self, payload: Payload) -> worker.JobHeader:
        self._glimpses = {path: self._glimpses.get(path) or fingerprint(path) for path in payload.inputs}
        needs = {path: None for path in payload.outputs if os.path.exists(path)} | self._glimpses
        names = list(payload.pieces)
        return worker.JobHeader(
            self._token, uuid.uuid4().hex, bigpca.__version__, self._topic, names, payload.parts, needs
        )

    def _submit(self, graph: Graph, wanted: dict[Any, memoryview], places: list[str], keep: bool) -> distributed.Future:
        """The `wanted` pieces become results of tasks, which outlive a worker as scattered data would not."""
        outdated = self._pieces  # Held until the graph is away: Dask would send their release first, and then pause.
        self._pieces = {key: future for key, future in outdated.items() if key in wanted}
        batch, size = dict[Any, Task](), 0
        for key in [key for key in wanted if key not in self._pieces]:
            if batch and size + len(wanted[key]) > PIECE_BYTES:
                self._pieces |= self._get(batch, list(batch))
                batch, size = {}, 0
            batch[key] = Task(key, np.asarray, np.array(wanted[key]))  # Dask is slow to tokenise bytes.
            size, self.sent = size + len(wanted[key]), self.sent + len(wanted[key])
        # Left to itself, Dask would send lanes to the worker that has the pieces, not to the one that has their blocks.
        homes = {key: [places[i * len(places) // len(graph.lanes)]] for i, key in enumerate(graph.lanes)}
        held = graph.chunks if keep else []
        with dask.annotate(
            **{} if graph.chunks else {"workers": defaultdict(list, homes).__getitem__, "allow_other_workers": True}
        ):
            futures = self._get(graph.tasks | self._pieces | batch, [*held, *batch, graph.root])
        self._pieces |= {key: futures[key] for key in batch}
        self._chunks |= {key: futures[key] for key in held}
        return futures[graph.root]

    def _get(self, tasks: dict[Any, Any], keys: list[Any]) -> dict[Any, distributed.Future]:
        return dict(zip(keys, self.client.get(tasks, keys, sync=False), strict=True))

    def _await(
        self, result: distributed.Future, inbox: queue.Queue[int], advance: Callable[[int], None], left: int
    ) -> Any:
        looked = time.monotonic()
        while not result.done():
            with contextlib.suppress(TimeoutError):
                result.exception(timeout=_POLL)
            while not inbox.empty():
                advance(done := min(left, inbox.get()))  # A lane that is run again reports again.
                left -= done
            if time.monotonic() - looked > _LOOK_EVERY:
                self.roster.look()
                looked = time.monotonic()
        value = result.result()
        advance(left)
        return value

    def _stop(self, result: distributed.Future, name: str) -> None:
        """After an error or Ctrl-C, no lane may go on reading or writing."""
        if self.client.status != "running":
            return
        self.client.cancel([result])
        deadline = time.monotonic() + _STOPPING
        while time.monotonic() < deadline:
            time.sleep(0.05)
            if True not in self.client.run(worker.stop, self._token, name, on_error="ignore").values():
                break
        self.release()


def _receive(event: tuple[float, tuple[str, int]]) -> None:
    name, done = event[1]
    if (inbox := _inboxes.get(name)) is not None:
        inbox.put(done)


_QUIET = 2.0  # Seconds without workers before it is worth a message.
_REMIND_EVERY = 300.0


class Workers:
    """Workers in the order in which they were first seen. Each is checked once."""

    def __init__(self, client: distributed.Client, say: Callable[[str], None]) -> None:
        self.client, self._say = client, say
        self._machines: dict[str, int] = {}  # The memory of the machine, or cgroup, that each worker is in.
        self._next_message: float | None = None

    def wait(self) -> dict[str, Worker]:
        """By address, once there is one. Meanwhile a task is kept waiting, for which an adaptive cluster starts one."""
        request = None
        while not (workers := self.look()):
            if request is None or request.done():
                request = self.client.submit(int, key=f"bigpca-needs-a-worker-{uuid.uuid4().hex}")
            time.sleep(0.1)
        return workers

    def look(self) -> dict[str, Worker]:
        """Those that there are now. If there have been none for a while, the user is told."""
        if self.client.status == "closed" and not self._machines:
            raise InputError("The Dask client has been closed. Give another, or none: set_params(client=None).")
        if self.client.asynchronous:
            raise InputError(
                "The Dask client is asynchronous, and this call would block the event loop that it runs on. Call it "
                "from a thread, as in `await asyncio.to_thread(pca.fit, data)`, or give a synchronous client."
            )
        info = self.client.scheduler_info(n_workers=-1)
        if self.client.status != "running":
            raise lost_scheduler()
        found = {address: facts for address, facts in info["workers"].items() if facts["status"] == "running"}
        self._admit({address: found[address] for address in sorted(found.keys() - self._machines)})
        hosts = Counter(facts["host"] for facts in found.values())
        workers = {
            address: Worker(facts["nthreads"], facts["memory_limit"] or 0, memory // hosts[facts["host"]])
            for address, memory in self._machines.items()
            if (facts := found.get(address))
        }
        now = time.monotonic()
        self._next_message = None if workers else self._next_message or now + _QUIET
        if self._next_message and now >= self._next_message:
            paused = f" ({len(info['workers'])} are paused or closing)" if info["workers"] else ""
            self._say(f"waiting for workers to join the scheduler at {info['address']}{paused}")
            self._next_message = now + _REMIND_EVERY
        return workers

    def _admit(self, new: dict[str, dict[str, Any]]) -> None:
        def probe() -> tuple[str, int]:  # Nested, so that it travels as code to a worker that lacks this module.
            import bigpca
            from bigpca.resources import permitted_memory

            return bigpca.__version__, permitted_memory()

        answers = self.client.run(probe, workers=list(new), on_error="return") if new else {}
        for address, answer in answers.items():
            who = title(new[address]["name"], address)
            if isinstance(answer, OSError):  # It has just gone.
                continue
            if isinstance(answer, BaseException):
                raise InputError(f"{who} cannot import bigpca ({answer}). Give the workers the client's environment.")
            if answer[0] != bigpca.__version__:
                raise other_version(who, answer[0], bigpca.__version__)
            self._machines[address] = answer[1]


def lost_scheduler() -> InputError:
    return InputError(
        "The connection to the Dask scheduler was lost. Start it and run again; with a checkpoint (--checkpoint), "
        "work resumes."
    )
