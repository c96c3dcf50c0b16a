"""Any shape, chunking, dtype, offset, scale, rank, gaps and solver gives the float64 SVD."""

from unittest import mock

import dask.array as da
import numpy as np
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import bigpca
from bigpca.planner import fitting
from tests.engine.stores import SOLVERS
from tests.oracle import assert_matches_svd


@st.composite
def problems(draw):
    n, d = draw(st.integers(2, 160)), draw(st.integers(1, 160))
    random, rank = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.integers(1, min(n, d)))
    strengths = np.geomspace(1, draw(st.sampled_from([1, 0.3, 1e-2, 1e-5])), rank)
    x = random.standard_normal((n, rank)) * strengths @ random.standard_normal((rank, d))
    x = x * np.geomspace(1, draw(st.sampled_from([1, 1, 100])), d) + draw(st.sampled_from([0, 0, 5, 1000]))
    dtype = draw(st.sampled_from(["f8", "f4", "f4", "i4"]))
    x = (x * (10 if dtype == "i4" else draw(st.sampled_from([1, 1e-6, 1e6])))).astype(dtype)
    x[random.random((n, d)) < draw(st.sampled_from([0, 0, 0.8]))] = 0
    recipe = {"center": draw(st.sampled_from([True, True, False])), "scale": draw(st.sampled_from([None, "std"]))}
    if dtype != "i4" and draw(st.booleans()):
        recipe["missing"] = draw(st.sampled_from(["mean", "median"]))
        x[random.random((n, d)) < 0.1] = np.nan
    chunks = draw(st.integers(n // 3 + 1, n)), draw(st.integers(d // 3 + 1, d))
    forms = [np.asarray, np.asfortranarray, scipy.sparse.csr_array, scipy.sparse.csc_array, None]
    form = draw(st.sampled_from(forms))
    return x, form(x) if form else da.from_array(x, chunks), draw(st.integers(1, min(n, d, 25))), recipe


@given(problems(), st.sampled_from(["auto", *SOLVERS]), st.sampled_from([None, "6MB"]))
def test_any_problem_gives_the_svd_with_honest_residuals(problem, solver, memory):
    x, data, k, recipe = problem
    with mock.patch.object(fitting, "BRIEF_FLOPS", 0):  # Small inputs take the float32 path of large ones.
        pca = bigpca.PCA(k, svd_solver=solver, memory=memory, **recipe).fit(data)
    assert_matches_svd(pca, x, **recipe)
