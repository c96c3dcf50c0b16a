"""The memory that each method of fitting needs beside its blocks."""

from __future__ import annotations

from dataclasses import replace

from bigpca.blocks.base import FEATURES, SAMPLES
from bigpca.planner.layouts import Need
from bigpca.planner.methods import Method, Request
from bigpca.planner.streaming import qr_need
from bigpca.solvers.covariance import is_partial

_FEATURE_BYTES = 136  # Moments, scaling and their temporaries.


def need_of(request: Request, method: Method) -> Need:
    features = request.storage.shape[FEATURES]
    loadings = method.count * method.dtype.itemsize * (method.side == SAMPLES)
    need = _solver_need(request, method)
    if loadings and request.storage.kind == "dense":  # They are multiplied in float64.
        need = replace(need, dense_copies=max(need.dense_copies, 8 / need.dtype.itemsize))
    return replace(need, gathered=features * max(32, loadings))


def _solver_need(request: Request, method: Method) -> Need:
    shape, item = request.storage.shape, method.dtype.itemsize
    size, other, count = shape[method.side], shape[1 - method.side], method.count
    survey = shape[FEATURES] * _FEATURE_BYTES
    # Components: the solver's vectors and, on the sample side, the loadings as they are gathered.
    loadings = shape[FEATURES] * count * 2.2 * item * (method.side == SAMPLES)
    result = survey + size * count * 8 * 3 + loadings
    if method.solver == "covariance":
        square = 8 * size**2
        solving = square * (3.2 if is_partial(size, request.wanted) else 6.2)
        after = max(survey + solving + size * count * 24, result + square)
        step = min(4096, 8 * size)
        return Need(method.dtype, square, size**2 * item, survey, after, dense_copies=1, step=step, blas=6144 * size)
    if method.solver == "tsqr":
        need = qr_need(size)
        return replace(need, held=survey, after=max(survey + need.after, result))
    block = 8 * size * method.width
    between = 8 * other * method.width * (method.reads == 2)
    held = survey + 8 * size * method.capacity + 56 * method.capacity**2 + 5 * block + 2 * between + 8 * size * count
    kind = request.storage.kind
    thread = (
        shape[1 - method.axis] * item * {"dense": 3 * method.width, "sparse": 96, "packed": 0}[kind] * method.panels
    )
    lane = max(block, between * (not method.panels))
    step = int(200 / max(request.storage.density, 1e-4)) if kind == "sparse" else 1024 if kind == "packed" else 128
    return Need(method.dtype, lane, thread, max(held, result), result, per_row=24 * max(method.width, count), step=step)
