"""Planning a fit: of each solver, on each side of the matrix, with more or less room, the fastest that fits."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from typing import NamedTuple

import numpy as np

from bigpca.blocks.base import FEATURES, FLOAT32, FLOAT64, SAMPLES, ceil_div
from bigpca.blocks.statistics import Preprocessing
from bigpca.engine.cache import SLOW_ENOUGH_TO_CACHE, rate_of_rereading
from bigpca.engine.planner import costs
from bigpca.engine.planner.costs import VECTOR_GROUP
from bigpca.engine.planner.layouts import SHORT_STEP, MemoryNeed, layouts, least_peaks, peaks, too_little_memory
from bigpca.engine.planner.single_pass import qr_need
from bigpca.engine.runtime import Resources
from bigpca.engine.tasks import Layout
from bigpca.errors import InputError
from bigpca.io.metadata import SLOW_RATE, Storage
from bigpca.resources import format_size
from bigpca.solvers.base import Target
from bigpca.solvers.covariance import is_partial
from bigpca.solvers.krylov import comfortable_capacity
from bigpca.words import counted

LARGEST_SQUARE = 23_000  # LAPACK counts entries in 32 bits, and an SVD's workspace has four squares.
BRIEF_FLOPS = 5e7  # A dense fit with less arithmetic than this runs in float64, at no cost to speak of.
_BRIEF_SECONDS = 0.05  # Work this short is not worth a search for a faster method, or waking BLAS's threads.
_MANY_WORKERS = 8  # More readers than this share one file system's speed.
_CACHE_SHARE = 0.65  # The share of a budget that a Krylov plan usually leaves for caching blocks.
_LIKELY_COUNT = 100  # The components that a variance fraction is assumed to take.
_OVERSAMPLING = 6  # The vectors that an ideal Krylov block has beyond the components.
_FEATURE_BYTES = 136  # For each feature: its moments, its scaling and their temporaries.
_MOMENT_BYTES = 32  # For each feature: its moments alone.
_GRAM_BLAS_BYTES = 6144  # For each column of a Gram matrix: what BLAS touches of its buffer to form it.


@dataclass(frozen=True)
class Request:
    """What is to be fitted, as far as the planner needs to know."""

    storage: Storage
    wanted: Target
    preprocessing: Preprocessing
    solver: str = "auto"
    dtype: np.dtype | None = None  # The precision of the products. None leaves it to the planner.
    sides: tuple[int, ...] = (FEATURES, SAMPLES)  # The sides of the matrix on which the solver may work.

    @property
    def likely_count(self) -> int:
        """The number of components, or a guess at it if a variance fraction is wanted."""
        return min(self.wanted.count, _LIKELY_COUNT) if self.wanted.fraction else self.wanted.count


@dataclass(frozen=True)
class Plan:
    """How a fit will run, and what it will take. `bigpca.plan` returns one.

    If a fit's residuals call for a more exact method, it moves to the plan's `fallback`, and makes more passes.

    Attributes
    ----------
    solver : {"covariance", "tsqr", "randomized"}
        The solver that the fit starts with.
    shape : tuple of int
        The numbers of samples and features.
    n_components : int
        The number of components or, for a variance fraction, the most that the budget has room for.
    side : int
        The axis along which the solver's vectors run: 0 for the samples, 1 for the features.
    dtype : numpy.dtype
        The precision of the products.
    layout : Layout
        How the matrix is cut into tiles, and how many threads work on them.
    passes : tuple of int
        The fewest and the most reads of the matrix that are likely.
    bytes_read : tuple of int
        The bytes that those passes read.
    peak_memory, worker_memory : int
        The peak bytes of the calling process, and of each worker of a cluster, as the budget counts them.
    workers : int
        The number of workers, or 0 without a cluster.
    width, narrowest, capacity : int
        The vectors that the randomized solver multiplies in a pass, the fewest that it narrows to as components
        converge, and the most that it holds. They are 0 for the other solvers.
    threaded_algebra : bool
        Whether the algebra between passes is long enough for BLAS's threads. Once woken, they spin for a tenth of a
        second on the cores that the next pass needs.
    repeats : int
        How often a pass reads each chunk of the storage.
    seconds : float
        A rough time, good only for comparing plans.
    request, resources
        What was planned, and with which memory, threads and workers.

    Examples
    --------
    >>> import numpy as np
    >>> import bigpca
    >>> plan = bigpca.plan(np.zeros((5000, 20)), 3, memory="100MB")
    >>> plan.solver, plan.passes
    ('covariance', (1, 1))
    >>> plan.peak_memory <= 100e6
    True
    >>> plan.fallback.solver
    'tsqr'
    """

    solver: str
    shape: tuple[int, int]
    n_components: int
    side: int
    dtype: np.dtype
    layout: Layout
    passes: tuple[int, int]
    bytes_read: tuple[int, int]
    peak_memory: int
    worker_memory: int
    workers: int
    width: int
    narrowest: int
    capacity: int
    threaded_algebra: bool
    repeats: int
    seconds: float
    request: Request = field(compare=False)
    resources: Resources = field(compare=False)

    @property
    def fallback(self) -> Plan | None:
        """The next more exact plan: float64 after float32, and tsqr after float64. None if there is none that fits."""
        return self._next if isinstance(self._next, Plan) else None

    @property
    def obstacle(self) -> InputError | None:
        """The reason why a more exact method cannot be planned, or None if it can or this is the most exact."""
        return self._next if isinstance(self._next, InputError) else None

    @cached_property
    def _next(self) -> Plan | InputError | None:
        if self.solver == "tsqr":
            return None
        solver = self.request.solver if self.dtype == FLOAT32 else "tsqr"
        try:
            return plan_fit(replace(self.request, dtype=FLOAT64, solver=solver), self.resources)
        except InputError as error:
            return error.with_traceback(None)

    def with_fallbacks(self) -> Iterator[Plan]:
        """This plan, then each more exact one. They are worked out only when they are reached."""
        plan: Plan | None = self
        while plan is not None:
            yield plan
            plan = plan.fallback

    def facts(self) -> dict[str, str]:
        """The plan in words, under short headings."""
        axes = {SAMPLES: "samples", FEATURES: "features"}
        layout = self.layout
        solver = f"{self.solver}, in {self.dtype}, on the side of the {axes[self.side]}"
        if self.width:
            solver += f", {self.width} vectors a pass and at most {self.capacity} held"
        threads = counted(layout.threads, "thread")
        memory = format_size(self.peak_memory)
        if self.workers:
            threads = f"{counted(self.workers, 'worker')} of {threads}"
            memory += f" here, {format_size(self.worker_memory)} on each worker"
        read = _range_text(*map(format_size, self.bytes_read))
        if self.repeats > 1:
            read += f", each chunk {self.repeats:,} times a pass"
        return {
            "Matrix": f"{self.shape[0]:,} samples × {self.shape[1]:,} features",
            "Solver": solver,
            "Blocks": f"{layout.tile[0]:,} × {layout.tile[1]:,}, streaming the {axes[layout.axis]} on {threads}",
            "Passes": _range_text(*map(str, self.passes)),
            "Bytes read": read,
            "Peak memory": memory,
        }

    def __repr__(self) -> str:
        return "\n".join(f"{heading + ':':13}{text}" for heading, text in self.facts().items())

    def _repr_html_(self) -> str:
        cell = 'style="text-align: left; padding: 0.1em 0.7em"'
        rows = (f"<tr><th {cell}>{name}</th><td {cell}>{escape(text)}</td></tr>" for name, text in self.facts().items())
        return f"<p><strong>Plan</strong> of a fit</p><table>{''.join(rows)}</table>"


def _range_text(low: str, high: str) -> str:
    return low if low == high else f"{low} to {high}"


@dataclass(frozen=True)
class _Method:
    """One way to do a fit, before it is given a layout. The fields are those of `Plan` and `Traversal`."""

    solver: str
    side: int
    axis: int
    panels: bool
    dtype: np.dtype
    n_components: int = 0
    width: int = 0
    narrowest: int = 0
    capacity: int = 0

    @property
    def reads(self) -> int:
        """The reads of the matrix that one product with the Gram operator takes."""
        return 1 if self.panels and self.axis != self.side else 2


def plan_fit(request: Request, resources: Resources) -> Plan:
    """The fastest plan that fits `resources`. Raises `TooLittleMemory`, with the least that would do, if none does."""
    planner = _Planner(request, resources)
    plans: list[Plan] = []
    tried: list[tuple[_Method, MemoryNeed]] = []
    for family in planner.families():
        for method in family:
            need = _memory_need(request, method)
            tried.append((method, need))
            found = list(layouts(request.storage, method.axis, method.panels, need, resources))
            plans += [planner.plan(method, layout, need) for layout in found]
            if any(map(planner.at_full_speed, found)):
                break  # The leaner methods of this family would only be slower.
        if plans and plans[0].seconds < _BRIEF_SECONDS:
            break
    if plans:
        room = min(request.likely_count, max(plan.n_components for plan in plans))  # A fraction's count is unknown.
        return min((plan for plan in plans if plan.n_components >= room), key=lambda plan: plan.seconds)
    if not tried:
        n_samples, n_features = request.storage.shape
        raise InputError(
            f"The {request.solver} solver needs a side of at most {LARGEST_SQUARE:,} that can be held while the other "
            f"is streamed, and this {n_samples:,} × {n_features:,} matrix has none. Use the solver 'auto'."
        )
    least = [least_peaks(request.storage, method.axis, method.panels, need, resources) for method, need in tried]
    raise too_little_memory(least, resources, *describe_request(request))


def describe_request(request: Request) -> tuple[str, str]:
    """The words for a refusal of a fit: what the work is, and the remedy other than more memory."""
    count = "" if request.wanted.fraction else f"{request.wanted.count:,} "
    wants_all = request.wanted.count == min(request.storage.shape)
    remedy = "a number of components (n_components, -k)" if wants_all else "fewer"
    return f"{count}components of this matrix", f", or ask for {remedy}"


def natural_dtype(storage: Storage) -> np.dtype:
    """The precision that a fit starts in: float64 for float64 input and for brief work, and otherwise float32."""
    if storage.is_double:
        return FLOAT64
    flops = costs.entries(storage) * (min(storage.shape) + 30)  # Reading an entry costs about 30.
    return FLOAT64 if storage.kind == "dense" and flops < BRIEF_FLOPS else FLOAT32


class _SolverTime(NamedTuple):
    """An estimate of a solver's own work, without the passes for statistics and loadings."""

    parallel: float  # Seconds of one core, which the threads share.
    serial: float  # Seconds between the passes.
    algebra: float  # Seconds of the longest stretch of algebra between two passes.
    next_read: float  # Seconds of one core for a further read of the matrix.
    passes: tuple[int, int]


class _Planner:
    """Lists the methods that could serve a request, and estimates their times."""

    def __init__(self, request: Request, resources: Resources) -> None:
        self.request, self.resources = request, resources
        self.storage = request.storage
        cluster_memory = resources.workers * resources.worker_memory
        if resources.workers > _MANY_WORKERS and self.storage.nbytes > cluster_memory / 2:
            self.storage = replace(self.storage, rate=min(self.storage.rate, SLOW_RATE))
        self.cached = 0.0  # The share of the blocks that an iteration can expect to find in memory.
        if self.storage.rate < SLOW_ENOUGH_TO_CACHE:
            room = cluster_memory or max(0, resources.memory - resources.reserved)
            self.cached = min(1, _CACHE_SHARE * room / max(1, self.storage.cached_bytes))
        overflow = int((1 - self.cached) * self.storage.cached_bytes) // max(1, resources.workers)
        self.rate = rate_of_rereading(self.storage, resources.threads, overflow)  # Of the other blocks.

    def families(self) -> Iterator[Iterator[_Method]]:
        """The methods of each solver, side and traversal, from the roomiest to the leanest. Exact solvers are first."""
        request, storage = self.request, self.storage
        dtype = request.dtype or natural_dtype(storage)
        sides = sorted(request.sides, key=lambda side: storage.shape[side])
        if request.solver != "randomized":
            solver, precision = ("tsqr", FLOAT64) if request.solver == "tsqr" else ("covariance", dtype)
            for side in sides:
                if 1 - side in storage.axes and storage.shape[side] <= LARGEST_SQUARE:
                    yield (_Method(solver, side, 1 - side, True, precision, count) for count in self._counts())
        if request.solver in ("auto", "randomized"):
            for side in sides:
                for axis in storage.axes:
                    yield self._krylov_methods(_Method("randomized", side, axis, True, dtype))
                if storage.kind == "dense":
                    yield self._krylov_methods(_Method("randomized", side, 1 - side, False, dtype))

    def _counts(self) -> Iterator[int]:
        """The numbers of components to try to make room for. A variance fraction takes what room there is."""
        count = self.request.wanted.count
        yield count
        while self.request.wanted.fraction and count > 1:
            count = count * 2 // 3
            yield count

    def _krylov_methods(self, method: _Method) -> Iterator[_Method]:
        """`method` with ever narrower blocks of vectors, and for each an ever smaller basis.

        Narrow blocks need the fewest multiplications in all, and wide ones the fewest reads. The best spend one to
        two times as long on multiplying as on reading.
        """
        storage, size = self.storage, self.storage.shape[method.side]
        one_block = Layout(method.axis, storage.shape, 10**9, 1)
        group_seconds = 2 * costs.product(storage, one_block, 4 * VECTOR_GROUP, method.dtype) / 4
        groups_per_read = method.reads * costs.rereading(storage, one_block, self.cached, self.rate) / group_seconds
        widest = VECTOR_GROUP * max(1, int(2 * groups_per_read))
        method = replace(method, narrowest=VECTOR_GROUP * math.ceil(groups_per_read))
        for count in self._counts():
            groups = ceil_div(min(count, self.request.likely_count) + _OVERSAMPLING, VECTOR_GROUP)
            ideal = min(widest, VECTOR_GROUP * groups)
            half = VECTOR_GROUP * max(1, ideal // VECTOR_GROUP // 2)
            for width in dict.fromkeys(min(width, size) for width in (ideal, half, VECTOR_GROUP, 8, 4)):
                roomy = comfortable_capacity(count, width)
                for capacity in (roomy, (roomy + count) // 2, count + 5 * width, count + 3 * width):
                    if capacity <= count + 4 * width and width > VECTOR_GROUP:
                        continue  # A narrower block comes before so cramped a basis.
                    nearly_whole = capacity + 2 * width >= size
                    yield replace(method, n_components=count, width=width, capacity=size if nearly_whole else capacity)

    def at_full_speed(self, layout: Layout) -> bool:
        """Whether a layout uses every thread, on blocks that are not short, and reads each chunk once."""
        all_threads = layout.threads == self.resources.threads
        return all_threads and layout.step >= SHORT_STEP and costs.repeats(self.storage, layout) == 1

    def plan(self, method: _Method, layout: Layout, need: MemoryNeed) -> Plan:
        """The plan of `method` with this layout: its passes, memory and time."""
        request, resources, storage = self.request, self.resources, self.storage
        count = min(method.n_components, request.likely_count)
        if method.solver == "randomized":
            time = self._krylov_time(method, layout, count)
        else:
            time = self._direct_time(method, layout)
        parallel, extra_passes = time.parallel, self._statistics_passes(method)
        if method.side == SAMPLES:  # One more pass makes the loadings.
            extra_passes += 1
            parallel += costs.product(storage, layout, count, method.dtype)
        tiles = ceil_div(storage.shape[layout.axis], layout.tile[layout.axis])
        threads = min(layout.threads * max(1, resources.workers), tiles)
        seconds = (parallel + extra_passes * time.next_read) / threads + time.serial
        # Room for fewer components than a variance fraction might need counts a little against a plan.
        seconds *= (request.wanted.count / method.n_components) ** 0.25
        fewest, most = (passes + extra_passes for passes in time.passes)
        pass_bytes = costs.bytes_read(storage, layout)
        caller_peak, worker_peak = peaks(storage, layout, need, resources)
        return Plan(
            solver=method.solver,
            shape=storage.shape,
            n_components=method.n_components,
            side=method.side,
            dtype=method.dtype,
            layout=layout,
            passes=(fewest, most),
            bytes_read=(int(fewest * pass_bytes), int(most * pass_bytes)),
            peak_memory=caller_peak + resources.reserved,
            worker_memory=worker_peak + resources.worker_reserved,
            workers=resources.workers,
            width=method.width,
            narrowest=method.narrowest,
            capacity=method.capacity,
            threaded_algebra=time.algebra > _BRIEF_SECONDS,
            repeats=costs.repeats(storage, layout),
            seconds=seconds,
            request=request,
            resources=resources,
        )

    def _statistics_passes(self, method: _Method) -> int:
        """The passes that the feature statistics take, beyond those in which they are found on the way."""
        preprocessing = self.request.preprocessing
        whole_features = method.axis == FEATURES and method.panels
        if preprocessing.missing == "median":
            return 2 if whole_features else 4
        if whole_features:
            return 0
        return 1 if method.solver == "randomized" or preprocessing.missing_ok else 0

    def _direct_time(self, method: _Method, layout: Layout) -> _SolverTime:
        """The time of the covariance or tsqr solver: one pass, then a decomposition."""
        storage, size = self.storage, self.storage.shape[method.side]
        read = costs.reading(storage, layout)
        if method.solver == "tsqr":
            arithmetic = costs.qr(storage, layout)
            algebra = costs.decomposition(size, "svd")
        else:
            arithmetic = costs.gram(storage, layout, method.dtype)
            algebra = costs.decomposition(size, "partial eigh" if is_partial(size, self.request.wanted) else "eigh")
        return _SolverTime(read + arithmetic, algebra, algebra, read, passes=(1, 1))

    def _krylov_time(self, method: _Method, layout: Layout, count: int) -> _SolverTime:
        """The time of the randomized solver, for `count` components."""
        storage, size = self.storage, self.storage.shape[method.side]
        comfortable = comfortable_capacity(count, method.width)
        exhaustive = ceil_div(size, method.width)  # After so many steps the basis spans everything.
        # A rule of thumb for the steps, and up to half as many again if a small basis has to be restarted often.
        steps = min(exhaustive, 5 + 11 * count / method.width)
        steps *= 1 + 0.5 * (1 - min(1, method.capacity / min(size, comfortable)))
        # Well-separated components take far fewer, and those that lie in noise several times as many.
        fewest, most = math.ceil(steps / 3), min(exhaustive, int(30 + 2 * steps))

        first_read = costs.reading(storage, layout)
        next_read = costs.rereading(storage, layout, self.cached, self.rate)
        products = 2 * costs.product(storage, layout, method.width, method.dtype)
        algebra = costs.krylov_algebra(size, min(method.capacity, comfortable), method.width)
        return _SolverTime(
            parallel=first_read - next_read + steps * (method.reads * next_read + products),
            serial=steps * (algebra + method.reads * costs.PASS_SECONDS),
            algebra=algebra,
            next_read=next_read,
            passes=(method.reads * fewest, method.reads * most),
        )


def _memory_need(request: Request, method: _Method) -> MemoryNeed:
    """The memory of a fit by `method`, from its first pass to the finished model."""
    n_features, size = request.storage.shape[FEATURES], request.storage.shape[method.side]
    stats = n_features * _FEATURE_BYTES
    vectors = 3 * 8 * size * method.n_components  # Three float64 copies of the solver's vectors.
    result: float = stats + vectors
    loading_bytes = 0  # For each feature.
    if method.side == SAMPLES:
        loading_bytes = method.n_components * method.dtype.itemsize
        result += n_features * method.n_components * 2.2 * method.dtype.itemsize  # In pieces, and put together.

    if method.solver == "covariance":
        square = 8 * size**2
        squares_to_solve = 3.2 if is_partial(size, request.wanted) else 6.2  # The matrix, and LAPACK's copies.
        need = MemoryNeed(
            method.dtype,
            partial_result=square,
            thread=size**2 * method.dtype.itemsize,
            held=stats,
            after=max(stats + square * squares_to_solve + vectors, result + square),
            dense_copies=1,
            step=min(4096, 8 * size),  # Tall blocks, since each adds a whole square to the total.
            blas=_GRAM_BLAS_BYTES * size,
        )
    elif method.solver == "tsqr":
        need = qr_need(size)
        need = replace(need, held=stats, after=max(stats + need.after, result))
    else:
        need = _krylov_need(request.storage, method)
        need = replace(need, held=max(stats + need.held, result), after=result)

    if loading_bytes and request.storage.kind == "dense":  # The loadings are multiplied in float64.
        need = replace(need, dense_copies=max(need.dense_copies, 8 / need.dtype.itemsize))
    return replace(need, gathered=n_features * max(_MOMENT_BYTES, loading_bytes))


def _krylov_need(storage: Storage, method: _Method) -> MemoryNeed:
    """The memory of the Krylov iteration itself."""
    size, other_size = storage.shape[method.side], storage.shape[1 - method.side]
    block = 8 * size * method.width
    halfway = 8 * other_size * method.width if method.reads == 2 else 0  # The result of the first of two reads.
    basis = 8 * size * method.capacity
    projections = 7 * 8 * method.capacity**2  # The projected operator, its rounding, and LAPACK's copies.
    ritz_vectors = 8 * size * method.n_components
    # How many vectors a thread holds in the working precision, and how tall a block has to be to repay going
    # through them. A sparse block needs about 200 stored entries in each column.
    if storage.kind == "dense":
        thread_vectors, step = 3 * method.width, 128
    elif storage.kind == "sparse":
        thread_vectors, step = 6 * VECTOR_GROUP, int(200 / max(storage.density, 1e-4))
    else:
        thread_vectors, step = 0, 1024
    return MemoryNeed(
        method.dtype,
        partial_result=max(block, halfway),
        thread=storage.shape[1 - method.axis] * method.dtype.itemsize * thread_vectors if method.panels else 0,
        held=basis + projections + 5 * block + 2 * halfway + ritz_vectors,
        per_row=3 * 8 * max(method.width, method.n_components),
        step=step,
    )
