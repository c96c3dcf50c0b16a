"""Decoded blocks that stay in memory between passes."""

import operator

import dask.array as da
import numpy as np
import pytest

import bigpca
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Runtime
from bigpca.engine.tasks import Layout
from tests.engine.spies import Spy, count_rows
from tests.memory import traced_peak
from tests.oracle import assert_matches_svd
from tests.samples import matrix

X = matrix(4000, 250)  # 8 MB


@pytest.fixture
def source(tmp_path):
    np.save(tmp_path / "x.npy", X)
    return Spy(tmp_path / "x.npy", tmp_path / "log")


def test_an_iterative_fit_reads_slow_storage_once(source):
    pca = bigpca.PCA(4, svd_solver="randomized").fit(source)
    assert_matches_svd(pca, X)
    rows = [row for _, row in source.reads()]
    assert pca.n_passes_ > 2 and len(rows) == len(set(rows))


def test_a_dask_array_is_computed_once():
    computed = []
    array = da.from_array(X, chunks=(1000, 250)).map_blocks(lambda x: computed.append(1) or x, meta=X[:0, :0])
    assert_matches_svd(bigpca.PCA(4, svd_solver="randomized").fit(array), X)
    assert len(computed) == 4


def keep_and_let_go(source):
    def reads_of_a_pass():
        before = len(source.reads())
        assert runner.run(source, Layout(0, (100, 250), 100, 2), count_rows, operator.add, label="") == 4000
        return len(source.reads()) - before

    with Runner(Runtime("5MB")) as runner:
        with runner.iterating(source, 1_000_000, 0):
            reads = [reads_of_a_pass() for _ in range(3)]
        assert reads[0] == 40 and 20 < reads[1] == reads[2] < 27, reads
        runner.resources(source)
        bytearray(4_000_000)  # What the next plan may take.
        assert reads_of_a_pass() == 40


def test_a_part_is_kept_within_the_budget_until_the_next_plan(source):
    assert traced_peak(keep_and_let_go, source) < 5_000_000
