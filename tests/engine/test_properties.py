"""Any shape, chunking, dtype, offset, scale, rank, missing values, block kind and solver gives the float64 SVD."""

import tempfile
from pathlib import Path
from unittest import mock

import dask.array as da
import numpy as np
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import bigpca
from bigpca.engine.planner import fit as planner
from tests.engine.stores import SOLVERS, hdf5, npy, zarr_store
from tests.oracle import assert_matches_svd, standardise
from tests.samples import genotypes, write_bed

FORMS = {
    "rows": lambda x, chunks, folder: x,
    "columns": lambda x, chunks, folder: np.asfortranarray(x),
    "csr": lambda x, chunks, folder: scipy.sparse.csr_array(x),
    "csc": lambda x, chunks, folder: scipy.sparse.csc_array(x),
    "dask": lambda x, chunks, folder: da.from_array(x, chunks),
    "dask csr": lambda x, chunks, folder: da.from_array(x, chunks).map_blocks(scipy.sparse.csr_array),
    "transposed": lambda x, chunks, folder: bigpca.open(npy(x.T.copy(), folder), transpose=True),
    "hdf5": lambda x, chunks, folder: hdf5(x, folder, chunks=chunks, compression="gzip"),
    "zarr": lambda x, chunks, folder: zarr_store(x, folder, chunks=chunks),
}
PACKED = {
    "bed": lambda x, folder: write_bed(folder / "x.bed", x),
    "int8": lambda x, folder: bigpca.open(np.nan_to_num(x, nan=-1).astype(np.int8), genotypes=True),
}
solvers = st.sampled_from(["auto", *SOLVERS])


@st.composite
def problems(draw):
    n, d = draw(st.integers(2, 160)), draw(st.integers(1, 160))
    random, rank = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.integers(1, min(n, d)))
    strengths = np.geomspace(1, draw(st.sampled_from([1, 0.3, 1e-2, 1e-5])), rank)
    x = random.standard_normal((n, rank)) * strengths @ random.standard_normal((rank, d))
    dtype = np.dtype(draw(st.sampled_from(["f8", "f8", "f4", "f4", "f4", "i4", "i8", "u1", "?"])))
    preprocessing = {
        "center": draw(st.sampled_from([True, True, False])),
        "scale": draw(st.sampled_from([None, "std"])),
    }
    # Left uncentred, the largest offset puts faint components beyond float64, which is a ConvergenceError.
    offset = draw(st.sampled_from([0, 0, 5, 1000, 1e8 if dtype.itemsize == 8 and preprocessing["center"] else 1e4]))
    x = x * np.geomspace(1, draw(st.sampled_from([1, 1, 100])), d) + offset
    x = x * (draw(st.sampled_from([1, 1e-6, 1e6])) if dtype.kind == "f" else 10)
    x = (x > np.median(x) if dtype.kind == "b" else x % 256 if dtype.kind == "u" else x).astype(dtype)
    x[random.random((n, d)) < draw(st.sampled_from([0, 0, 0.8, 0.98]))] = 0
    if dtype.kind == "f" and draw(st.booleans()):
        preprocessing["missing"] = draw(st.sampled_from(["mean", "median"]))
        x[random.random((n, d)) < draw(st.sampled_from([0.1, 0.1, 0.7]))] = np.nan
    chunks = draw(st.integers(n // 4 + 1, n)), draw(st.integers(d // 3 + 1, d))
    return x, chunks, draw(st.integers(1, min(n, d, 25))), preprocessing


@st.composite
def cohorts(draw):
    """Genotypes with copies of samples, which lower the rank, and variants that are fixed, uncalled or seen once."""
    n, m, seed = draw(st.integers(2, 150)), draw(st.integers(1, 300)), draw(st.integers(0, 2**32))
    x = genotypes(n, m, seed, draw(st.integers(1, 5)), draw(st.sampled_from([0, 0.02, 0.7])))
    x, random = x[np.arange(n) % draw(st.just(n) | st.integers(2, n))], np.random.default_rng(seed)
    for column in (0, 2, np.nan, np.eye(n, 1)):
        x[:, random.random(m) < 0.03] = column
    x[np.isnan(x).all(axis=1), 0] = 1  # A sample with no call would be left out of the fit.
    scale, missing = (
        draw(st.sampled_from(["binomial", "binomial", "std", None])),
        draw(st.sampled_from(["mean", "median"])),
    )
    preprocessing = {"center": draw(st.sampled_from([True, True, False])), "scale": scale, "missing": missing}
    return x, draw(st.integers(1, min(n, m, 25))), preprocessing


def assert_fit_and_scores_are_right(x, data, k, preprocessing, **options):
    with mock.patch.object(planner, "BRIEF_FLOPS", 0):  # Small inputs take the float32 path of large ones.
        pca = bigpca.PCA(k, **options, **preprocessing).fit(data)
    assert_matches_svd(pca, x, **preprocessing)
    z, real = standardise(x, **preprocessing), pca.explained_variance_ > 0
    # A model holds each mean in one float64.
    error = 1e-5 * np.linalg.norm(z, axis=1).max() + 1e-15 * np.linalg.norm(np.nan_to_num(x) / pca.scale_, axis=1).max()
    np.testing.assert_allclose(np.asarray(pca.transform(data))[:, real], z @ pca.components_[real].T, atol=error)


@given(problems(), st.sampled_from(list(FORMS)), solvers, st.sampled_from([None, "6MB"]))
def test_any_problem_gives_the_svd_with_honest_residuals(problem, form, solver, memory):
    x, chunks, k, preprocessing = problem
    with tempfile.TemporaryDirectory() as folder:
        data = FORMS[form](x, chunks, Path(folder))
        assert_fit_and_scores_are_right(x, data, k, preprocessing, svd_solver=solver, memory=memory)


@given(cohorts(), st.sampled_from(list(PACKED)), solvers, st.sampled_from([None, "10MB"]))
def test_any_packed_genotypes_give_the_svd_with_honest_residuals(cohort, form, solver, memory):
    x, k, preprocessing = cohort
    with tempfile.TemporaryDirectory() as folder:
        data = PACKED[form](x, Path(folder))
        assert_fit_and_scores_are_right(x.astype(float), data, k, preprocessing, svd_solver=solver, memory=memory)
