"""Plans keep to the budget and to LAPACK's limits, from shapes alone; and fits keep to their plans."""

import math
import re
import subprocess
import sys
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info

import bigpca
from bigpca.blocks.dense import DenseBlock
from bigpca.engine.fit import plan_with_scores, request_for
from bigpca.engine.planner.fit import plan_fit
from bigpca.engine.runtime import Resources, Runtime, Worker
from bigpca.engine.settings import Settings
from bigpca.genetics.formats.bed import packed_storage
from bigpca.io.arrays.codecs import Coding
from bigpca.io.metadata import Storage, Traits
from bigpca.io.source import Source
from bigpca.resources import parse_size
from tests.engine.stores import SOLVERS, npy, zarr_store
from tests.memory import traced_peak
from tests.oracle import assert_matches_svd
from tests.samples import matrix


def dense(n, d, chunk_shape=None):
    return Storage((n, d), np.dtype("f4"), chunk_shape or (1, min(d, 4096)))


def planned(storage, k, memory, threads=2, **settings):
    request = request_for(
        storage, Traits(field="genotypes" if storage.kind == "packed" else None), Settings(k, **settings)
    )
    return plan_fit(request, Resources(parse_size(memory), threads))


@pytest.mark.parametrize(
    ("storage", "k", "solver", "side"),
    [
        (dense(4_000_000, 256), 20, "covariance", 1),
        (dense(500, 2_000_000), 20, "covariance", 0),
        (dense(40_000, 20_000), 50, "randomized", 1),
        (packed_storage(2504, 400_000), 10, "randomized", 0),
    ],
)
def test_the_automatic_choice(storage, k, solver, side):
    plan = planned(storage, k, "1GB")
    assert (plan.solver, plan.side) == (solver, side)


def test_a_plan_falls_back_to_float64_and_then_to_tsqr():
    methods = planned(dense(4_000_000, 256), 20, "1GB").with_fallbacks()
    assert [(plan.solver, plan.dtype.name) for plan in methods] == [
        ("covariance", "float32"),
        ("covariance", "float64"),
        ("tsqr", "float64"),
    ]


def test_a_fallback_that_does_not_fit_is_left_out_with_the_reason():
    *_, last = planned(dense(40_000, 20_000), 50, "1GB").with_fallbacks()
    assert (last.solver, last.dtype.name) == ("randomized", "float64")
    assert "Raise memory" in str(last.obstacle)


def test_lapack_never_sees_more_entries_than_it_can_count():
    assert planned(packed_storage(49_156, 100_000), 10, "4TB").solver == "randomized"
    with pytest.raises(bigpca.InputError, match="at most 23,000"):
        planned(packed_storage(49_156, 100_000), 10, "4TB", svd_solver="covariance")


def test_all_components_of_a_large_matrix_asks_for_a_number():
    with pytest.raises(bigpca.InputError, match="ask for a number of components"):
        planned(dense(40_000, 20_000), None, "1GB")


def test_chunks_in_both_directions_too_large_for_a_panel_are_read_as_tiles():
    plan = planned(dense(200_000, 200_000, (4096, 4096)), 10, "2GB")
    assert plan.layout.tile == (4096, 4096)


def test_tiles_narrow_to_one_chunk_before_any_chunk_is_read_twice():
    plan = planned(dense(20_000, 30_000, (1000, 1000)), 10, "45MB")
    assert plan.repeats == 1 and plan.bytes_read[0] == plan.passes[0] * 4 * 20_000 * 30_000


@pytest.mark.parametrize("chunks", [(700, 700), (350, 1400)])
def test_a_tight_budget_decodes_each_chunk_once_a_pass(chunks, tmp_path, monkeypatch):
    x = matrix(1400, 1400)
    path = zarr_store(x, tmp_path, chunks=chunks)
    decoded, decode = [], Coding.decode
    monkeypatch.setattr(Coding, "decode", lambda *arguments: decoded.append(1) or decode(*arguments))
    options = {"n_components": 2, "memory": "13MB", "n_jobs": 1}
    plan, pca = bigpca.plan(path, **options), bigpca.PCA(**options).fit(path)
    assert plan.repeats == 1 and math.prod(plan.layout.tile) < math.prod(chunks)
    assert len(decoded) <= 4 * pca.n_passes_
    assert_matches_svd(pca, x)


@pytest.mark.parametrize("chunks", [(256, 256), (20_000, 50)])
def test_a_variance_fraction_has_ample_room_under_any_fair_budget(chunks):
    for megabytes in (30, 40, 60, 100):
        assert planned(dense(20_000, 2000, chunks), 0.9, f"{megabytes}MB").n_components >= 100


def test_tiles_that_have_to_cut_chunks_are_still_worked_in_long_steps():
    plan = planned(dense(500, 500_000, (8, 500_000)), 10, "1GB", svd_solver="covariance")
    assert plan.layout.step > 1000 and f"each chunk {plan.repeats} times" in str(plan)


@given(
    st.tuples(st.integers(2, 10**6), st.integers(1, 10**5)),
    st.tuples(st.integers(1, 5000), st.integers(1, 5000)),
    st.integers(1, 100),
    st.integers(10**7, 3 * 10**8),
    st.integers(0, 3),
)
def test_one_refusal_names_a_budget_that_holds_the_fit_and_its_scores_on_every_process(
    shape, chunk_shape, k, memory, count
):
    def check(memory):
        resources = Runtime(memory, n_jobs=2, whole_process=True).resources([Worker(1)] * count, 70_000_000, 40_000_000)
        plan = plan_with_scores(SimpleNamespace(storage=storage, traits=Traits()), settings, resources)
        assert max(plan.peak_memory, plan.worker_memory) <= memory and (plan.worker_memory > 170e6) == (count > 0)

    chunk_shape = tuple(map(min, chunk_shape, shape))
    storage = replace(dense(*shape, chunk_shape), scratch=8 * chunk_shape[0] * chunk_shape[1])
    settings = Settings(min(k, *shape))
    try:
        check(memory)
    except bigpca.InputError as error:
        check(parse_size(re.search(r"the minimum is (\S+ .B)", str(error))[1]))


@given(st.integers(2, 10**8), st.integers(1, 10**6), st.integers(1, 300), st.integers(10**6, 10**11), st.booleans())
def test_a_plan_is_within_the_budget_or_the_refusal_gives_one_that_works(n, d, k, memory, packed):
    storage, k = packed_storage(n, d) if packed else dense(n, d), min(k, n, d)
    try:
        plan = planned(storage, k, memory)
    except bigpca.InputError as error:
        memory = parse_size(str(error).split("the minimum is ")[1].split(". ")[0])
        plan = planned(storage, k, memory)
    assert plan.peak_memory <= memory


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(40_000, 100), (100, 12_000)], ids=["tall", "wide"])
def test_a_fit_and_a_transform_allocate_no_more_than_the_budget(solver, shape, tmp_path):
    path, pca = npy(matrix(*shape), tmp_path), bigpca.PCA(4, svd_solver=solver, memory="5MB")
    peak = traced_peak(lambda: pca.fit(path).transform(path, out=tmp_path / "s.npy"))
    assert peak <= 5e6 < path.stat().st_size


class Watched(Source):
    """Counts the entries read, and notes how many threads BLAS had while they were."""

    def __init__(self, x):
        self.x, self.storage, self.entries, self.blas, self.lock = x, dense(*x.shape), [0], set(), threading.Lock()

    def read(self, tile, space):
        with self.lock:
            self.entries[0] += self.x[tile].size
            self.blas.update(blas_threads())
        return DenseBlock(self.x[tile], space)


def blas_threads():
    return [library["num_threads"] for library in threadpool_info() if "numpy" in library["filepath"]]


@pytest.mark.parametrize("solver", SOLVERS)
def test_passes_are_counted_and_run_with_one_blas_thread(solver):
    source, before = Watched(matrix(2000, 90)), blas_threads()
    plan = bigpca.plan(source, 3, svd_solver=solver)
    assert source.entries == [0]
    pca = bigpca.PCA(3, svd_solver=solver).fit(source)
    assert source.entries[0] == pca.n_passes_ * source.x.size
    assert plan.passes[0] <= pca.n_passes_ <= plan.passes[1]
    assert source.blas == {1}
    assert blas_threads() == before


def test_lazy_scores_read_nothing_until_they_are_computed():
    source = Watched(matrix(2000, 90))
    scores = bigpca.PCA(3).fit(source.x).transform(source)
    assert source.entries == [0]
    assert scores.compute().shape == (2000, 3)


def test_a_blas_that_qr_loads_late_is_limited_too():
    script = """
import numpy as np, threadpoolctl
from bigpca.blocks import scatter
from bigpca.engine.fit import fit
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Runtime
from bigpca.engine.settings import Settings
from bigpca.io.arrays.base import MemorySource
def watched(*parts, stacked_r_factor=scatter.stacked_r_factor):
    result = stacked_r_factor(*parts)
    print(*(library["num_threads"] for library in threadpoolctl.threadpool_info()))
    return result
scatter.stacked_r_factor = watched
with Runner(Runtime(n_jobs=2)) as runner:
    fit(MemorySource(np.random.default_rng(0).random((500, 9))), Settings(2, "tsqr"), runner)
"""
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert set(shown) - set(" \n") == {"1"}


@pytest.mark.parametrize(("memory", "told"), [("400kB", True), ("1GB", False)])
def test_a_long_fit_that_reads_chunks_again_says_so(memory, told, monkeypatch, capsys):
    monkeypatch.setattr("bigpca.engine.fit._LONG_SECONDS", 0)
    source = Watched(matrix(8000, 30))
    source.storage = dense(8000, 30, (8000, 30))
    bigpca.PCA(2, memory=memory).fit(source)
    assert ("times a pass" in capsys.readouterr().err) == told


def test_each_thread_is_charged_for_a_product_as_long_as_the_samples():
    request = request_for(packed_storage(400_000, 1000), Traits(field="genotypes"), Settings(2, "randomized"))
    plan = plan_fit(replace(request, sides=(1,)), Resources(500_000_000, 16))
    assert plan.layout.threads * 8 * 400_000 * plan.width <= plan.peak_memory <= 500_000_000
