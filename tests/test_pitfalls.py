"""Inputs on which other PCA tools are known to go wrong, where no test of another area has them."""

import dask.array as da
import numpy as np
import pytest
import sklearn.decomposition
import zarr
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_info

import bigpca
from bigpca.genetics.formats.bed import packed_storage
from bigpca.resources import parse_size
from tests.engine.stores import SOLVERS, npy
from tests.engine.test_planner import planned
from tests.genetics.cohorts import slopes
from tests.memory import traced_peak
from tests.oracle import assert_matches_svd, standardise
from tests.samples import genotypes, matrix, write_bed

every_solver = pytest.mark.parametrize("solver", ["auto", *SOLVERS])


def test_the_defaults_find_three_weak_columns_in_noise():
    x = np.random.default_rng(0).standard_normal((600, 200)) * np.r_[4, 3, 2, np.ones(197)]
    assert_matches_svd(bigpca.PCA(5).fit(da.from_array(x, (100, 200))), x)


def test_batches_whose_counts_multiply_past_32_bits():
    x, pca = matrix(500_000, 2), bigpca.PCA(np.int32(2))
    for batch in np.split(x, 50):
        pca.partial_fit(batch)
    assert pca.n_samples_ == 500_000
    assert_matches_svd(pca, x)


def test_shares_of_drifting_float32_batches_with_an_offset_sum_to_one():
    x, pca = (matrix(2000, 8) + np.linspace(1e4, 1.02e4, 2000)[:, None]).astype(np.float32), bigpca.PCA(8)
    for batch in np.split(x, 20):
        assert 1 - 1e-9 < pca.partial_fit(batch).explained_variance_ratio_.sum() <= 1 + 1e-15
    assert_matches_svd(pca, x)


def test_every_solver_fills_the_same_attributes_and_projects_alike(tmp_path):
    x = genotypes(80, 500)
    fitted, new = write_bed(tmp_path / "a.bed", x[:60]), write_bed(tmp_path / "b.bed", x[60:], iid=np.arange(20))
    first, *others = (bigpca.PCA(3, svd_solver=solver, tol=1e-7).fit(fitted) for solver in SOLVERS)
    names = {name for name in dir(first) if name.endswith("_") and name[0] != "_"}
    for pca in others:
        for name in names - {"model_", "solver_", "n_passes_", "notes_", "feature_names_in_"}:
            np.testing.assert_allclose(getattr(pca, name), getattr(first, name), 1e-6, 1e-6, False, name)
        np.testing.assert_allclose(bigpca.project(pca, new).scores, bigpca.project(first, new).scores, 0, 1e-3, False)


@every_solver
def test_signs_are_the_same_by_every_path(solver):
    x, exact = np.random.default_rng(0).standard_normal((100, 5)), sklearn.decomposition.PCA(3, svd_solver="full")
    pca = bigpca.PCA(3, svd_solver=solver)
    for scores in (pca.fit_transform(x), clone(pca).fit(x).transform(x), clone(pca).partial_fit(x).transform(x)):
        np.testing.assert_allclose(scores, exact.fit_transform(x), atol=1e-8)


@pytest.mark.parametrize("solver", SOLVERS)
def test_ten_times_the_rows_take_no_more_memory(solver, tmp_path):
    pca = bigpca.PCA(3, svd_solver=solver, memory="2MB", n_jobs=1)
    few, many = (traced_peak(pca.fit, npy(matrix(rows, 40), tmp_path)) for rows in (12_000, 120_000))
    assert many < min(1.25 * few, 2e6)


@pytest.mark.parametrize("ending", ["npy", "zarr"])
def test_scores_larger_than_the_budget_stream_or_stay_lazy(ending, tmp_path):
    path, pca = npy(x := matrix(200_000, 12), tmp_path), bigpca.PCA(10, memory="8MB")
    out, lazy = tmp_path / f"scores.{ending}", pca.fit_transform(path)
    assert traced_peak(pca.fit_transform, path, out=out) < 8e6 < lazy.nbytes and isinstance(lazy, da.Array)
    for scores in (lazy, bigpca.open(out).to_dask()):
        np.testing.assert_allclose(scores, standardise(x) @ pca.components_.T, atol=1e-10)


@pytest.mark.parametrize(("samples", "memory"), [(21_666, "1TB"), (21_666, "500MB"), (49_156, "500MB")])
def test_a_cohort_past_lapacks_sizes_gets_a_solver_that_fits(samples, memory):
    plan = planned(packed_storage(samples, 100_000), 10, memory)
    assert plan.peak_memory <= parse_size(memory)
    assert plan.solver == "randomized" or (plan.side == 0 and 4 * samples**2 < 2**31)


def test_an_exact_solver_that_cannot_fit_is_refused_before_reading():
    def unreadable():
        raise AssertionError("a chunk was computed")

    x = da.map_blocks(unreadable, chunks=((49_156,), (1000,) * 100), meta=np.empty((0, 0), np.float32))
    with pytest.raises(bigpca.InputError, match=r"at most 23,000|the minimum is"):
        bigpca.PCA(10, svd_solver="covariance", memory="500MB").fit(x)


@every_solver
@pytest.mark.parametrize(("shape", "chunks"), [((10, 10), (5, 5)), ((100, 1000), (100, 50))])
def test_chunks_in_both_directions_give_the_svd(solver, shape, chunks):
    x = matrix(*shape)
    assert_matches_svd(bigpca.PCA(4, svd_solver=solver).fit(da.from_array(x, chunks)), x)


@pytest.mark.parametrize("layout", [{"chunks": (4, 4), "zarr_format": 2}, {"chunks": (2, 2), "shards": (4, 4)}])
def test_small_dask_chunks_fill_larger_stored_objects_without_loss(layout, client, tmp_path):
    x = matrix(10, 10)
    for number, where in enumerate([{"n_jobs": 4}, {"client": client}]):
        out = zarr.create_array(tmp_path / f"{number}.zarr", shape=(10, 10), dtype="f8", fill_value=np.nan, **layout)
        (pca := bigpca.PCA(**where).fit(x)).transform(da.from_array(x, 2), out=out)
        np.testing.assert_allclose(out[:], standardise(x) @ pca.components_.T, atol=1e-10)


def test_a_long_decomposition_has_the_blas_threads_that_passes_go_without(monkeypatch):
    def threads():
        return max(library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas")

    seen, eigh, before = [], np.linalg.eigh, threads()
    monkeypatch.setattr(np.linalg, "eigh", lambda *args: (seen.append(threads()), eigh(*args))[1])
    bigpca.PCA(3, svd_solver="covariance", n_jobs=2).fit(matrix(2000, 1100))  # Brief algebra is not worth threads.
    assert seen[-1] == min(before, 2) and threads() == before


def test_nothing_is_inherited_from_scikit_learns_decompositions():
    assert not [kind for kind in bigpca.PCA.__mro__ if kind.__module__.startswith("sklearn.decomposition")]
    x = matrix(50, 6)
    assert clone(make_pipeline(bigpca.PCA(2))).fit(x).transform(x).shape == (50, 2)


def test_looking_for_missing_values_costs_no_pass(tmp_path):
    x = matrix(2000, 30)
    assert bigpca.PCA(3).fit(npy(x, tmp_path)).n_passes_ == 1
    x[np.random.default_rng(0).random(x.shape) < 0.05], x[:, 7] = np.nan, np.nan
    with pytest.raises(bigpca.InputError, match=r"NaN.*missing='mean'"):
        bigpca.PCA(3).fit(npy(x, tmp_path))
    assert_matches_svd(bigpca.PCA(3, missing="mean").fit(tmp_path / "x.npy"), x, missing="mean")


def test_held_out_samples_land_on_their_own_cluster_with_most_calls_missing():
    random, groups = np.random.default_rng(0), np.arange(300) % 2
    frequencies = random.uniform(0.2, 0.8, 20_000) + random.normal(0, 0.035, (2, 20_000))
    x = random.binomial(2, frequencies[groups]).astype(np.int8)
    sparse = np.where(random.random(x[200:].shape) < 0.7, np.int8(-1), x[200:])
    fitted, *new = (bigpca.open(part, genotypes=True) for part in (x[:200], x[200:], sparse))
    own = np.asarray((pca := bigpca.PCA(1).fit(fitted)).transform(fitted))
    for source in new:
        assert slopes(np.asarray(pca.transform(source)), groups[200:], own, groups[:200]) < 0.9
        assert slopes(bigpca.project(pca, source).scores, groups[200:], own, groups[:200]) == pytest.approx(1, abs=0.05)
