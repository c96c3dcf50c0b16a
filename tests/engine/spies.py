"""Sources that tell where they were read, and clusters that a test may damage."""

import logging
import os
import signal
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import bigpca
from bigpca.io.source import Source


class Spy(Source):
    """A slow file that logs the process and first row of each read. It can kill the first reader of a row."""

    def __init__(self, path, log, fatal_row=None, delay=0.0, **options):
        self.parent = bigpca.open(path, **options)
        self.log, self.fatal_row, self.delay = str(log), fatal_row, delay
        self.storage, self.traits = replace(self.parent.storage, rate=2e8), self.parent.traits
        Path(log).touch()

    def read(self, tile, space):
        if self.fatal_row in range(tile.rows.start, tile.rows.stop) and not os.path.exists(f"{self.log}.killed"):
            Path(f"{self.log}.killed").write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(self.delay)
        with open(self.log, "a") as file:
            file.write(f"{os.getpid()} {tile.rows.start}\n")
        return self.parent.read(tile, space)

    def reads(self):
        return [tuple(map(int, line.split())) for line in Path(self.log).read_text().splitlines()]


def count_rows(blocks):
    return sum(block.shape[0] for _, block in blocks)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def own_cluster(workers, log_level=logging.WARNING):
    """Each task runs where it was sent, however slow that worker is, so that tests can count who read what."""
    import dask
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": log_level}
    # A nanny writes its BLAS limits into this process's environment.
    with patch.dict(os.environ), dask.config.set({"distributed.scheduler.work-stealing": False}):
        cluster = LocalCluster(n_workers=workers, threads_per_worker=1, memory_limit="2GB", **options)
    with cluster, Client(cluster, set_as_default=False) as client:
        if workers:  # One that has registered may not yet have said that it is running.
            client.wait_for_workers(workers)
        yield client
