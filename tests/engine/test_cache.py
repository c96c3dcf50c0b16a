"""Decoded blocks that stay in memory or in a scratch file between passes."""

import operator
import shutil
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
import scipy.sparse

import bigpca
from bigpca.engine.cache import cache_blocks, cache_packed
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Runtime
from bigpca.engine.tasks import Layout
from bigpca.io.source import to_dense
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


def reads_of_a_pass(source, runner):
    before = len(source.reads())
    assert runner.run(source, Layout(0, (100, 250), 100, 2), count_rows, operator.add, label="") == 4000
    return len(source.reads()) - before


def test_a_part_is_cached_within_the_budget_until_the_block_ends(source):
    source.storage = replace(source.storage, rate=1e9)  # Too fast for a scratch file.

    def passes():
        with Runner(Runtime("5MB")) as runner:
            with runner.caching(source, 1_000_000, 0):
                reads = [reads_of_a_pass(source, runner) for _ in range(2)]
                runner.resources(source)
                reads.append(reads_of_a_pass(source, runner))
            assert reads[0] == 40 and 20 < reads[1] == reads[2] < 27, reads
            bytearray(4_000_000)  # What the next plan may take.
            assert reads_of_a_pass(source, runner) == 40

    assert traced_peak(passes) < 5_000_000


def gather(blocks):
    return [(tile, to_dense(block.to_array()).copy()) for tile, block in blocks]


def assert_pass_gives(expected, source, runner, layout):
    found = np.full(expected.shape, -1.0)
    for tile, values in runner.run(source, layout, gather, operator.add, label=""):
        found[tile] = values
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("form", ["C", "F", "sparse"])
def test_what_memory_cannot_hold_comes_back_from_a_scratch_file(form, tmp_path, monkeypatch):
    monkeypatch.setattr("bigpca.engine.cache.is_in_memory", lambda folder: False)
    x = X * (np.median(X) < X)
    if form == "sparse":
        scipy.sparse.save_npz(path := tmp_path / "x.npz", scipy.sparse.csr_array(x), compressed=False)
    else:
        np.save(path := tmp_path / "x.npy", np.asarray(x, order=form))
    source = Spy(path, tmp_path / "log")
    with Runner(Runtime("3MB", n_jobs=2)) as runner, runner.caching(source, 1_000_000, 0):
        for _ in range(3):
            assert_pass_gives(x, source, runner, Layout(0, (100, 250), 100, 2))
    assert len(source.reads()) == len(Layout(0, (100, 250), 100, 2).tiles(source))


@pytest.mark.parametrize("obstacle", ["half of the disk is taken", "no such folder", "the folder is in memory"])
def test_without_scratch_space_passes_are_only_slower(obstacle, source, tmp_path, monkeypatch):
    if obstacle == "no such folder":
        monkeypatch.setenv("BIGPCA_SCRATCH", str(tmp_path / "absent"))
    elif obstacle == "the folder is in memory":
        monkeypatch.setattr("bigpca.engine.cache.is_in_memory", lambda folder: True)
    else:
        usage, free = shutil.disk_usage(tmp_path), iter(range(2_000_000, 0, -200_000))
        monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=next(free)))
    with Runner(Runtime("3MB", n_jobs=2)) as runner, runner.caching(source, 1_000_000, 0):
        for _ in range(2):
            assert_pass_gives(X, source, runner, Layout(0, (100, 250), 100, 2))
    assert 70 < len(source.reads()) < 80


def test_packed_data_are_decoded_twice_in_any_layout_and_selection(tmp_path):
    counts = np.random.default_rng(0).integers(0, 3, (37, 200)).astype(np.int8)
    np.save(tmp_path / "g.npy", counts)
    source = Spy(tmp_path / "g.npy", tmp_path / "log", genotypes=True)
    with Runner(Runtime()) as runner:
        with cache_packed(source) as view, cache_packed(view) as inner:
            assert inner is view
            for width in (50, 100, 30):
                assert_pass_gives(counts, view, runner, Layout(1, (37, width), width, 2))
            part = view.select(samples=slice(5, 30), features=slice(1, None, 3))
            assert_pass_gives(counts[5:30, 1::3], part, runner, Layout(1, (37, 20), 20, 2))
            assert len(source.reads()) == 4 + 2
        for _ in range(2):
            assert_pass_gives(counts, view, runner, Layout(1, (37, 200), 200, 2))
        assert len(source.reads()) == 4 + 2 + 2


def test_selections_share_what_was_decoded(tmp_path):
    counts = np.random.default_rng(0).integers(0, 3, (37, 200)).astype(np.int8)
    np.save(tmp_path / "g.npy", counts)
    source = Spy(tmp_path / "g.npy", tmp_path / "log", genotypes=True)
    with Runner(Runtime()) as runner, cache_packed(source) as view:
        for first in range(1, 5):
            part = view.select(samples=slice(first, None))
            assert_pass_gives(counts[first:], part, runner, Layout(1, (37, 200), 200, 1))
    assert len(source.reads()) == 2


@pytest.mark.parametrize("form", ["C", "F", "sparse"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_cached_view_is_decoded_once_for_tiles_of_any_height(form, axis, tmp_path, monkeypatch):
    monkeypatch.setattr("bigpca.engine.cache.is_in_memory", lambda folder: False)
    x = X[:250] * (np.median(X) < X[:250])
    if form == "sparse":
        stored = (scipy.sparse.csr_array, scipy.sparse.csc_array)[axis](x)
        scipy.sparse.save_npz(path := tmp_path / "x.npz", stored, compressed=False)
    else:
        np.save(path := tmp_path / "x.npy", np.asarray(x, order=form))
    source = Spy(path, tmp_path / "log")
    with Runner(Runtime(n_jobs=2)) as runner:
        with cache_blocks(source, threads=2) as view:
            for height in (50, 50, 20, 125):
                tile = (height, 250) if axis == 0 else (250, height)
                assert_pass_gives(x, view, runner, Layout(axis, tile, height, 2))
        assert len(source.reads()) == 5
        assert_pass_gives(x, view, runner, Layout(axis, tile, height, 2))
        assert len(source.reads()) == 5 + 2


@pytest.mark.parametrize("solver", ["covariance", "randomized"])
@pytest.mark.parametrize("memory", [30_000_000, 100_000_000])
def test_a_fit_keeps_its_blocks_for_the_scores(solver, memory, source, tmp_path, monkeypatch):
    monkeypatch.setattr("bigpca.engine.cache.is_in_memory", lambda folder: False)
    pca = bigpca.PCA(4, svd_solver=solver, memory=memory, n_jobs=1)
    with cache_blocks(source) as view:
        pca.fit(view)
        reads = len(source.reads())
        pca.transform(view, out=tmp_path / "scores.npy")
        assert len(source.reads()) == reads
    np.testing.assert_allclose(np.load(tmp_path / "scores.npy"), pca.transform(X), atol=1e-9)


def test_a_plan_that_fills_the_budget_still_has_a_scratch_file(source, monkeypatch):
    monkeypatch.setattr("bigpca.engine.cache.is_in_memory", lambda folder: False)
    with Runner(Runtime("3MB", n_jobs=2)) as runner, runner.caching(source, 3_000_000, 0):
        assert [reads_of_a_pass(source, runner) for _ in range(2)] == [40, 0]
