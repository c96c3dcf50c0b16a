"""Choosing the solver, the side and the layout of a fit: the fastest of those that fit the budget."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bigpca.arrays.base import SLOW_RATE
from bigpca.blocks.base import FEATURES, FLOAT32, FLOAT64, SAMPLES
from bigpca.blocks.scaling import Recipe
from bigpca.errors import InputError
from bigpca.passes.layout import Layout
from bigpca.passes.runtime import Resources
from bigpca.planner import costs
from bigpca.planner.layouts import Need, layouts, peaks, smallest, too_little_memory
from bigpca.planner.plan import Plan
from bigpca.planner.streaming import qr_need
from bigpca.solvers.base import Wanted
from bigpca.solvers.covariance import is_partial
from bigpca.solvers.krylov import comfortable_capacity
from bigpca.sources.base import Storage

LARGEST_SQUARE = 23_000  # LAPACK counts in 32 bits, and an SVD's workspace has four squares.
_BRIEF = 0.05  # Seconds. Work this short is done the most exact way that is no slower to speak of.
BRIEF_FLOPS = 5e7
_FEATURE_BYTES = 136  # Moments, scaling and their temporaries.


@dataclass(frozen=True)
class Request:
    """What is to be fitted. `dtype` None lets the planner choose the precision."""

    storage: Storage
    wanted: Wanted
    recipe: Recipe
    solver: str = "auto"
    dtype: np.dtype | None = None


@dataclass(frozen=True)
class _Method:
    solver: str
    side: int
    axis: int
    panels: bool
    dtype: np.dtype
    count: int
    width: int = 0
    capacity: int = 0
    narrowest: int = 0

    @property
    def reads(self) -> int:
        """Reads of the matrix for one product with the operator."""
        return 1 if self.panels and self.axis != self.side else 2


def plan_fit(request: Request, resources: Resources) -> Plan:
    """The fastest plan that fits, or an error that gives the least memory that would do."""
    storage, plans, failed = request.storage, [], []
    if resources.workers > 8 and storage.nbytes > resources.workers * resources.worker_memory / 2:
        # So many readers of data that they cannot keep share one file system's speed.
        request = replace(request, storage=(storage := replace(storage, rate=min(storage.rate, SLOW_RATE))))
    for family in _families(request):
        for method in family:  # From the roomiest to the leanest.
            need = _need(request, method)
            found = layouts(storage, method.axis, method.panels, need, resources)
            plans += (made := [_plan(request, method, layout, need, resources) for layout in found])
            if any(plan.layout.threads == resources.threads and plan.layout.step >= 64 for plan in made):
                break
            failed.append((method, need))
        if plans and plans[0].seconds < _BRIEF:
            break
    if plans:
        return min(plans, key=lambda plan: plan.seconds)
    if not failed:
        raise InputError(
            f"The {request.solver} solver needs a side of at most {LARGEST_SQUARE:,} that can be held while the other "
            f"is streamed, and this {storage.shape[0]:,} × {storage.shape[1]:,} matrix has none. Use the solver 'auto'."
        )
    least = min(peaks(storage, smallest(storage, m.axis, m.panels, need), need, resources) for m, need in failed)
    count = "" if request.wanted.fraction else f"{request.wanted.count:,} "
    remedy = (
        ", or ask for a number of components (n_components, -k)" if request.wanted.count == min(storage.shape) else ""
    )
    raise too_little_memory(least, resources, f"{count}components of this matrix", remedy or ", or ask for fewer")


def natural_dtype(storage: Storage) -> np.dtype:
    """float32 for all but float64 input, and for work so short that float64 costs nothing."""
    if storage.dtype.kind == "f" and storage.dtype.itemsize > 4:
        return FLOAT64
    brief = storage.kind == "dense" and costs.entries(storage) * (min(storage.shape) + 30) < BRIEF_FLOPS
    return FLOAT64 if brief else FLOAT32


def _families(request: Request) -> Iterator[Iterator[_Method]]:
    storage = request.storage
    dtype = request.dtype or natural_dtype(storage)
    sides = sorted((FEATURES, SAMPLES), key=lambda side: storage.shape[side])
    if request.solver != "randomized":
        solver = "tsqr" if request.solver == "tsqr" else "covariance"
        for side in sides:
            if 1 - side in storage.axes and storage.shape[side] <= LARGEST_SQUARE:
                precision = FLOAT64 if solver == "tsqr" else dtype
                yield (_Method(solver, side, 1 - side, True, precision, count) for count in _counts(request))
    if request.solver in ("auto", "randomized"):
        for side in sides:
            ways = [(axis, True) for axis in storage.axes] + [(1 - side, False)] * (storage.kind == "dense")
            for axis, panels in ways:
                yield _krylov_methods(request, _Method("randomized", side, axis, panels, dtype, 0))


def _counts(request: Request) -> Iterator[int]:
    """The number of components to make room for. A variance fraction takes what room there is."""
    count = request.wanted.count
    yield count
    while request.wanted.fraction and count > 1:
        yield (count := count * 2 // 3)


def _krylov_methods(request: Request, method: _Method) -> Iterator[_Method]:
    storage, size = request.storage, request.storage.shape[method.side]
    # Narrow blocks need the fewest multiplications in all, wide ones the fewest reads. The best spend one to two
    # times as long on multiplying as on reading.
    layout = Layout(method.axis, storage.shape, 10**9, 1)
    arithmetic = 2 * costs.product(storage, layout, 64, method.dtype) / 4
    ratio = method.reads * costs.reading(storage, layout) / arithmetic
    widest, method = 16 * max(1, int(2 * ratio)), replace(method, narrowest=16 * math.ceil(ratio))
    for count in _counts(request):
        ideal = min(widest, 16 * -(-(min(count, _likely_count(request)) + 6) // 16))
        for width in dict.fromkeys(min(w, size) for w in (ideal, max(16, ideal // 32 * 16), 16, 8, 4)):
            roomy = comfortable_capacity(count, width)
            for capacity in (roomy, (roomy + count) // 2, count + 5 * width, count + 3 * width):
                if capacity > count + 4 * width or width <= 16:
                    whole = capacity + 2 * width >= size
                    yield replace(method, count=count, width=width, capacity=size if whole else capacity)


def _likely_count(request: Request) -> int:
    return min(request.wanted.count, 100) if request.wanted.fraction else request.wanted.count


def _need(request: Request, method: _Method) -> Need:
    features = request.storage.shape[FEATURES]
    loadings = method.count * method.dtype.itemsize * (method.side == SAMPLES)
    need = _solver_need(request, method)
    if loadings and request.storage.kind == "dense":  # They are multiplied in float64.
        need = replace(need, dense_copies=max(need.dense_copies, 8 / need.dtype.itemsize))
    return replace(need, gathered=features * max(32, loadings))


def _solver_need(request: Request, method: _Method) -> Need:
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


def _plan(request: Request, method: _Method, layout: Layout, need: Need, resources: Resources) -> Plan:
    storage, recipe = request.storage, request.recipe
    size, count = storage.shape[method.side], min(method.count, _likely_count(request))
    read = costs.reading(storage, layout)
    surveyed = layout.axis == FEATURES and method.panels
    if method.solver == "randomized":
        every = math.ceil(size / method.width)
        typical = min(every, 5 + 11 * count / method.width)  # Components that lie in noise take several times as many.
        typical *= 1 + 0.5 * (1 - min(1, method.capacity / min(size, comfortable_capacity(count, method.width))))
        work = typical * (method.reads * read + 2 * costs.product(storage, layout, method.width, method.dtype))
        held = min(method.capacity, comfortable_capacity(count, method.width))
        algebra = (
            size * held * (method.width * 1.5e-10 + 1e-9)
            + size * method.width * 3e-8
            + held**3 / 2 / costs.LAPACK_FLOPS
        )
        serial = typical * (algebra + method.reads * costs.PASS_SECONDS)
        extra = int(not surveyed)
        passes = method.reads * math.ceil(typical / 3), method.reads * min(every, int(30 + 2 * typical))
    else:
        exact = method.solver == "tsqr"
        work = read + (costs.qr(storage, layout) if exact else costs.gram(storage, layout, method.dtype))
        algebra = serial = (
            size**3 * (16 if exact else 1.4 if is_partial(size, request.wanted) else 4) / costs.LAPACK_FLOPS
        )
        extra, passes = int(not surveyed and recipe.missing_ok), (1, 1)
    if recipe.missing == "median":
        extra = 2 if surveyed else 4
    if method.side == SAMPLES:
        extra += 1
        work += costs.product(storage, layout, count, method.dtype)
    lanes = min(layout.threads * max(1, resources.workers), -(-storage.shape[layout.axis] // layout.tile[layout.axis]))
    caller, worker = peaks(storage, layout, need, resources)
    low, high = (number + extra for number in passes)
    each = costs.bytes_read(storage, layout)
    return Plan(
        solver=method.solver,
        shape=storage.shape,
        n_components=method.count,
        side=method.side,
        dtype=method.dtype,
        layout=layout,
        passes=(low, high),
        bytes_read=(int(low * each), int(high * each)),
        peak_memory=caller + resources.reserved,
        worker_memory=worker,
        workers=resources.workers,
        width=method.width,
        capacity=method.capacity,
        narrowest=method.narrowest,
        threaded_algebra=algebra > _BRIEF,
        seconds=((work + extra * read) / lanes + serial) * (request.wanted.count / method.count) ** 0.25,
    )
