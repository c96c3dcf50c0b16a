"""The ways in which a fit could be done: each solver, on each side, with more or less room."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bigpca.blocks.base import FEATURES, FLOAT32, FLOAT64, SAMPLES
from bigpca.blocks.statistics import Preprocessing
from bigpca.engine.planner import costs
from bigpca.engine.planner.layouts import MemoryNeed
from bigpca.engine.planner.single_pass import qr_need
from bigpca.engine.tasks import Layout
from bigpca.io.metadata import Storage
from bigpca.solvers.base import Target
from bigpca.solvers.covariance import is_partial
from bigpca.solvers.krylov import comfortable_capacity

LARGEST_SQUARE = 23_000  # LAPACK counts in 32 bits, and an SVD's workspace has four squares.
BRIEF_FLOPS = 5e7


@dataclass(frozen=True)
class Request:
    """What is to be fitted. `dtype` None lets the planner choose the precision."""

    storage: Storage
    wanted: Target
    preprocessing: Preprocessing
    solver: str = "auto"
    dtype: np.dtype | None = None
    kept: float = 0.0  # The share of the blocks that an iteration can expect to keep between passes.
    sides: tuple[int, ...] = (FEATURES, SAMPLES)  # Those on which the solver may work.


@dataclass(frozen=True)
class Method:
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


def natural_dtype(storage: Storage) -> np.dtype:
    """float32 for all but float64 input, and for work so short that float64 costs nothing."""
    if storage.dtype.kind == "f" and storage.dtype.itemsize > 4:
        return FLOAT64
    brief = storage.kind == "dense" and costs.entries(storage) * (min(storage.shape) + 30) < BRIEF_FLOPS
    return FLOAT64 if brief else FLOAT32


def families(request: Request) -> Iterator[Iterator[Method]]:
    storage = request.storage
    dtype = request.dtype or natural_dtype(storage)
    sides = sorted(request.sides, key=lambda side: storage.shape[side])
    if request.solver != "randomized":
        solver = "tsqr" if request.solver == "tsqr" else "covariance"
        for side in sides:
            if 1 - side in storage.axes and storage.shape[side] <= LARGEST_SQUARE:
                precision = FLOAT64 if solver == "tsqr" else dtype
                yield (Method(solver, side, 1 - side, True, precision, count) for count in _counts(request))
    if request.solver in ("auto", "randomized"):
        for side in sides:
            ways = [(axis, True) for axis in storage.axes] + [(1 - side, False)] * (storage.kind == "dense")
            for axis, panels in ways:
                yield _krylov_methods(request, Method("randomized", side, axis, panels, dtype, 0))


def _counts(request: Request) -> Iterator[int]:
    """The number of components to make room for. A variance fraction takes what room there is."""
    count = request.wanted.count
    yield count
    while request.wanted.fraction and count > 1:
        yield (count := count * 2 // 3)


def _krylov_methods(request: Request, method: Method) -> Iterator[Method]:
    storage, size = request.storage, request.storage.shape[method.side]
    # Narrow blocks need the fewest multiplications in all, wide ones the fewest reads. The best spend one to two
    # times as long on multiplying as on reading.
    layout = Layout(method.axis, storage.shape, 10**9, 1)
    arithmetic = 2 * costs.product(storage, layout, 64, method.dtype) / 4
    ratio = method.reads * costs.rereading(storage, layout, request.kept) / arithmetic
    widest, method = 16 * max(1, int(2 * ratio)), replace(method, narrowest=16 * math.ceil(ratio))
    for count in _counts(request):
        ideal = min(widest, 16 * -(-(min(count, likely_count(request)) + 6) // 16))
        for width in dict.fromkeys(min(w, size) for w in (ideal, max(16, ideal // 32 * 16), 16, 8, 4)):
            roomy = comfortable_capacity(count, width)
            for capacity in (roomy, (roomy + count) // 2, count + 5 * width, count + 3 * width):
                if capacity > count + 4 * width or width <= 16:
                    whole = capacity + 2 * width >= size
                    yield replace(method, count=count, width=width, capacity=size if whole else capacity)


def likely_count(request: Request) -> int:
    return min(request.wanted.count, 100) if request.wanted.fraction else request.wanted.count


_FEATURE_BYTES = 136  # Moments, scaling and their temporaries.


def need_of(request: Request, method: Method) -> MemoryNeed:
    features = request.storage.shape[FEATURES]
    loadings = method.count * method.dtype.itemsize * (method.side == SAMPLES)
    need = _solver_need(request, method)
    if loadings and request.storage.kind == "dense":  # They are multiplied in float64.
        need = replace(need, dense_copies=max(need.dense_copies, 8 / need.dtype.itemsize))
    return replace(need, gathered=features * max(32, loadings))


def _solver_need(request: Request, method: Method) -> MemoryNeed:
    shape, item = request.storage.shape, method.dtype.itemsize
    size, other, count = shape[method.side], shape[1 - method.side], method.count
    stats = shape[FEATURES] * _FEATURE_BYTES
    # Components: the solver's vectors and, on the sample side, the loadings as they are gathered.
    loadings = shape[FEATURES] * count * 2.2 * item * (method.side == SAMPLES)
    result = stats + size * count * 8 * 3 + loadings
    if method.solver == "covariance":
        square = 8 * size**2
        solving = square * (3.2 if is_partial(size, request.wanted) else 6.2)
        after = max(stats + solving + size * count * 24, result + square)
        step = min(4096, 8 * size)
        return MemoryNeed(
            method.dtype, square, size**2 * item, stats, after, dense_copies=1, step=step, blas=6144 * size
        )
    if method.solver == "tsqr":
        need = qr_need(size)
        return replace(need, held=stats, after=max(stats + need.after, result))
    block = 8 * size * method.width
    between = 8 * other * method.width * (method.reads == 2)
    held = stats + 8 * size * method.capacity + 56 * method.capacity**2 + 5 * block + 2 * between + 8 * size * count
    kind = request.storage.kind
    thread = (
        shape[1 - method.axis] * item * {"dense": 3 * method.width, "sparse": 96, "packed": 0}[kind] * method.panels
    )
    lane = max(block, between * (not method.panels))
    step = int(200 / max(request.storage.density, 1e-4)) if kind == "sparse" else 1024 if kind == "packed" else 128
    return MemoryNeed(
        method.dtype, lane, thread, max(held, result), result, per_row=24 * max(method.width, count), step=step
    )
