"""Passes on real worker processes."""

import asyncio
import gc
import logging
import operator
import os
import threading
import warnings
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import dask.array as da
import numpy as np
import pytest
import zarr

import bigpca
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Runtime, Worker
from bigpca.engine.tasks import Layout
from tests.engine.spies import Spy, count_rows, eventually, own_cluster
from tests.oracle import assert_matches_svd
from tests.samples import genotypes, matrix, write_bed

X = matrix(3000, 60)
LAYOUT = Layout(0, (100, 60), 100, 1)
IN_PROCESS = {
    "protocol": "tcp",
    "processes": False,
    "threads_per_worker": 1,
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
}


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "x.npy", X)
    return tmp_path / "x.npy"


def rows_of(source, runner):
    return runner.run(source, LAYOUT, count_rows, operator.add, label="counting")


def states():
    from bigpca.engine.distributed import worker

    return len(worker._states)


@pytest.mark.parametrize("solver", ["covariance", "tsqr", "randomized"])
def test_workers_give_the_result_of_threads(client, path, solver):
    here, there = (bigpca.PCA(4, svd_solver=solver, n_jobs=2, client=c).fit(path) for c in (None, client))
    assert_matches_svd(there, X)
    np.testing.assert_allclose(there.components_, here.components_, atol=1e-10)


def test_workers_give_the_result_of_threads_for_genotypes(client, tmp_path):
    bed = write_bed(tmp_path / "g.bed", genotypes(120, 900))
    here, there = (bigpca.PCA(3, svd_solver="randomized", client=c).fit(bed) for c in (None, client))
    np.testing.assert_allclose(there.explained_variance_, here.explained_variance_, rtol=1e-5)
    np.testing.assert_allclose(there.components_, here.components_, atol=1e-4)


@pytest.mark.parametrize("persisted", [False, True])
def test_a_dask_array_is_computed_once_for_an_iterative_fit(client, tmp_path, persisted):
    log = tmp_path / "log"

    def logged(chunk):
        with open(log, "a") as file:
            file.write(".")
        return chunk

    array = da.from_array(X, chunks=(500, 60)).map_blocks(logged, meta=X[:0, :0])
    pca = bigpca.PCA(4, svd_solver="randomized", client=client).fit(client.persist(array) if persisted else array)
    assert_matches_svd(pca, X)
    assert pca.n_passes_ > 2 and len(log.read_text()) == 6


def test_workers_write_a_sharded_array_without_losing_rows(client, path, tmp_path, monkeypatch):
    pca = bigpca.PCA(4, client=client).fit(path)
    monkeypatch.chdir(tmp_path)  # The workers have another working directory.
    for data in (path, da.from_array(X, chunks=(170, 60))):
        out = zarr.create_array(
            "out.zarr", shape=(3000, 4), chunks=(10, 2), shards=(130, 4), dtype="f8", fill_value=np.nan, overwrite=True
        )
        pca.transform(data, out=out)
        np.testing.assert_allclose(out[:], (X - X.mean(axis=0)) @ pca.components_.T, atol=1e-9)


def test_each_worker_reads_its_half_once_and_keeps_nothing_afterwards(client, path, tmp_path):
    source = Spy(path, tmp_path / "log")
    with Runner(Runtime(client=client)) as runner, runner.caching(source, 0, 0):
        assert [rows_of(source, runner) for _ in range(3)] == [3000] * 3
    readers = Counter(pid for pid, _ in source.reads())
    assert list(readers.values()) == [15, 15] and os.getpid() not in readers
    eventually(lambda: not any(client.run(states).values()))


def test_a_large_argument_is_sent_once_and_without_a_warning(client, path):
    source, large = bigpca.open(path), np.arange(2_500_000.0)

    def reduce(blocks, large, small):
        return count_rows(blocks) * large[small]

    with warnings.catch_warnings(record=True, action="always") as caught, Runner(Runtime(client=client)) as runner:
        with runner.caching(source, 0, 0):
            for small in (1, 2_400_000):
                assert runner.run(source, LAYOUT, reduce, operator.add, large, small, label="") == 3000 * small
        assert large.nbytes < runner.sent < large.nbytes + 20_000
    assert not [warning for warning in caught if "large graph" in str(warning.message)]


def test_progress_arrives_during_a_pass_and_an_interrupt_stops_the_tasks(client, path, tmp_path):
    source = Spy(path, tmp_path / "log", delay=0.3)

    def interrupt(share):
        raise KeyboardInterrupt

    with Runner(Runtime(client=client, progress=True)) as runner:
        runner.progress.advance = interrupt
        with pytest.raises(KeyboardInterrupt):
            rows_of(source, runner)
        read = len(source.reads())
        assert rows_of(bigpca.open(path), Runner(Runtime(client=client))) == 3000
    assert len(source.reads()) == read < 30


class Late(Spy):
    """The second worker to unpickle it does so only once the file `go` is there."""

    def __setstate__(self, state):
        vars(self).update(state)
        try:
            Path(f"{self.log}.first").touch(exist_ok=False)
        except FileExistsError:
            Path(f"{self.log}.second").touch()
            eventually(Path(f"{self.log}.go").exists)


def test_a_task_that_is_still_unpacking_when_its_pass_is_stopped_reads_nothing(client, path, tmp_path):
    source = Late(path, tmp_path / "log", delay=0.05)

    def interrupt(share):
        eventually((tmp_path / "log.second").exists)
        raise KeyboardInterrupt

    with Runner(Runtime(client=client, progress=True)) as runner:
        runner.progress.advance = interrupt
        with pytest.raises(KeyboardInterrupt):
            rows_of(source, runner)
    (tmp_path / "log.go").touch()
    assert rows_of(bigpca.open(path), Runner(Runtime(client=client))) == 3000  # Each worker's one thread is free.
    assert len({pid for pid, _ in source.reads()}) == 1


@pytest.mark.parametrize("interrupted", [False, True])
def test_workers_keep_nothing_of_a_failed_pass_even_without_a_garbage_collection(client, path, tmp_path, interrupted):
    def fail(*_):
        raise KeyboardInterrupt if interrupted else OSError

    client.run(gc.disable)
    try:
        with pytest.raises((KeyboardInterrupt, bigpca.InputError)), Runner(Runtime(client=client, progress=True)) as p:
            p.progress.advance = fail
            reduce = count_rows if interrupted else fail
            p.run(Spy(path, tmp_path / "log", delay=0.1), LAYOUT, reduce, operator.add, label="")
        eventually(lambda: not any(client.run(states).values()))
    finally:
        client.run(gc.enable)


def test_a_bad_value_is_located_as_on_threads(client, tmp_path):
    bad = X.copy()
    bad[2900, 7] = np.inf
    np.save(tmp_path / "bad.npy", bad)
    with pytest.raises(bigpca.InputError, match=r"^The input contains infinity at row 2900, column 7"):
        bigpca.PCA(2, client=client).fit(tmp_path / "bad.npy")


@pytest.mark.skipif(not os.path.exists("/proc/self/cwd"), reason="needs a path that differs between processes")
def test_a_worker_that_cannot_see_a_store_is_named_and_reads_no_zeros(client, path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    zarr.create_array("x.zarr", data=X, chunks=(500, 60))
    with pytest.raises(bigpca.InputError, match=r"Worker \d .*tcp://.* cannot see /proc/self/cwd/x.zarr"):
        bigpca.PCA(2, client=client).fit("/proc/self/cwd/x.zarr")
    out = zarr.create_array("/proc/self/cwd/out.zarr", shape=(3000, 2), dtype="f8")
    with pytest.raises(bigpca.InputError, match=r"Worker \d .* cannot see .*out.zarr. Workers write their output"):
        bigpca.PCA(2, client=client).fit(path).transform(path, out=out)
    monkeypatch.setenv("BIGPCA_SCRATCH", "/proc/self/cwd")
    np.savetxt("x.csv", X[:50, :5], delimiter=",")
    with pytest.raises(bigpca.InputError, match=r"Worker \d .* Set BIGPCA_SCRATCH"):
        bigpca.PCA(2, client=client).fit("x.csv")


def test_a_worker_with_another_version_is_named(client, path, monkeypatch):
    monkeypatch.setattr(bigpca, "__version__", "99")
    with pytest.raises(bigpca.InputError, match=r"Worker \d .* has bigpca \d.*, and the client has 99"):
        bigpca.PCA(2, client=client).fit(path)


def test_work_waits_for_workers_and_outlives_them(path, tmp_path):
    """One cluster goes through its whole life: empty, joined, grown, bereaved, and spoilt."""
    messages = []

    class Listening(Runtime):
        def say(self, message):
            messages.append(message)

    with patch.dict(os.environ), own_cluster(0, logging.CRITICAL) as client, Runner(Listening(client=client)) as runner:
        joining = threading.Thread(target=lambda: (eventually(lambda: messages), client.cluster.scale(1)))
        joining.start()
        assert rows_of(bigpca.open(path), runner) == 3000
        joining.join()
        assert "waiting for workers" in messages[0]

        client.cluster.scale(2)
        client.wait_for_workers(2)
        source = Spy(path, tmp_path / "whole")
        whole = runner.run(source, LAYOUT, column_sums, operator.add, label="")
        assert len({pid for pid, _ in source.reads()}) == 2

        source = Spy(path, tmp_path / "broken", fatal_row=2500)
        np.testing.assert_array_equal(runner.run(source, LAYOUT, column_sums, operator.add, label=""), whole)
        np.testing.assert_allclose(whole, X.sum(axis=0))
        reads = Counter(row for _, row in source.reads())
        assert [reads[row] for row in range(0, 3000, 100)] == [1] * 15 + [2] * 10 + [1] * 5

        def uninstall():
            import sys

            sys.modules["bigpca"] = None

        client.wait_for_workers(2)  # The cluster cannot be closed while a nanny is replacing the dead worker.
        client.run(uninstall)
        with pytest.raises(bigpca.InputError, match=r"Worker \d .* cannot import bigpca"):
            bigpca.PCA(2, client=client).fit(path)


def test_an_adaptive_cluster_with_no_workers_is_made_to_start_one(path):
    from distributed import Client, LocalCluster

    with LocalCluster(n_workers=0, **IN_PROCESS) as cluster, Client(cluster, set_as_default=False) as client:
        cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=1000)
        assert_matches_svd(bigpca.PCA(2, client=client).fit(path), X)


def test_an_asynchronous_client_works_from_a_thread_and_says_so_on_its_event_loop(path):
    from distributed import Client, LocalCluster

    async def fit():
        cluster = LocalCluster(n_workers=1, asynchronous=True, **IN_PROCESS)
        async with cluster, Client(cluster, asynchronous=True, set_as_default=False) as client:
            pca = bigpca.PCA(2, client=client, progress=True)
            with pytest.raises(bigpca.InputError, match=r"asynchronous.*asyncio\.to_thread"):
                pca.fit(path)
            return await asyncio.to_thread(pca.fit, path)

    assert_matches_svd(asyncio.run(fit()), X)


def column_sums(blocks):
    return sum(block.to_array().sum(axis=0) for _, block in blocks)


def test_a_plan_counts_on_the_smallest_worker_and_on_the_users_limits():
    workers = [Worker(4, 8_000_000_000), Worker(8, 64_000_000_000)]
    free, bound = (Runtime(**given).resources(workers, 0, 0) for given in ({}, {"memory": "1GB", "n_jobs": 2}))
    assert (free.workers, free.threads, free.worker_memory) == (2, 8, 4_000_000_000)
    assert (bound.threads, bound.worker_memory) == (2, 1_000_000_000)
