"""The workers of a cluster that are fit to be given work."""

from __future__ import annotations

import time
import uuid
from collections import Counter
from collections.abc import Callable
from typing import Any

import distributed

import bigpca
from bigpca.errors import InputError
from bigpca.passes.runtime import Worker
from bigpca.passes.worker import other_version, title

_QUIET = 2.0  # Seconds without workers before it is worth a message.
_REMIND_EVERY = 300.0


class Roster:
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
            from bigpca.machine import permitted_memory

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
