"""Choosing the solver, the side and the layout of a fit: the fastest of those that fit the budget."""

from __future__ import annotations

import math
from dataclasses import replace

from bigpca.blocks.base import FEATURES, SAMPLES
from bigpca.engine.cache import SLOW_ENOUGH_TO_KEEP
from bigpca.engine.planner import costs
from bigpca.engine.planner.layouts import MemoryNeed, layouts, peaks, smallest, too_little_memory
from bigpca.engine.planner.methods import LARGEST_SQUARE, Method, Request, families, likely_count, need_of
from bigpca.engine.planner.plan import Plan
from bigpca.engine.runtime import Resources
from bigpca.engine.tasks import Layout
from bigpca.errors import InputError
from bigpca.io.metadata import SLOW_RATE
from bigpca.solvers.covariance import is_partial
from bigpca.solvers.krylov import comfortable_capacity

_SPARE = 0.65  # Of a budget, what a Krylov plan usually leaves for keeping blocks.
_BRIEF = 0.05  # Seconds. Work this short is done the most exact way that is no slower to speak of.


def plan_fit(request: Request, resources: Resources) -> Plan:
    """The fastest plan that fits, or an error that gives the least memory that would do."""
    storage, plans, failed = request.storage, [], []
    if resources.workers > 8 and storage.nbytes > resources.workers * resources.worker_memory / 2:
        # So many readers of data that they cannot keep share one file system's speed.
        request = replace(request, storage=(storage := replace(storage, rate=min(storage.rate, SLOW_RATE))))
    if storage.rate < SLOW_ENOUGH_TO_KEEP:
        room = resources.workers * resources.worker_memory or max(0, resources.memory - resources.reserved)
        request = replace(request, kept=min(1, _SPARE * room / max(1, storage.nbytes)))
    for family in families(request):
        for method in family:  # From the roomiest to the leanest.
            need = need_of(request, method)
            found = layouts(storage, method.axis, method.panels, need, resources)
            plans += (made := [_plan(request, method, layout, need, resources) for layout in found])
            if any(p.layout.threads == resources.threads and p.layout.step >= 64 and p.repeats == 1 for p in made):
                break
            failed.append((method, need))
        if plans and plans[0].seconds < _BRIEF:
            break
    if plans:
        room = min(likely_count(request), max(plan.n_components for plan in plans))  # A fraction's count is unknown.
        return min((plan for plan in plans if plan.n_components >= room), key=lambda plan: plan.seconds)
    if not failed:
        raise InputError(
            f"The {request.solver} solver needs a side of at most {LARGEST_SQUARE:,} that can be held while the other "
            f"is streamed, and this {storage.shape[0]:,} × {storage.shape[1]:,} matrix has none. Use the solver 'auto'."
        )
    least = [peaks(storage, smallest(storage, m.axis, m.panels, need), need, resources) for m, need in failed]
    raise too_little_memory(least, resources, *described(request))


def described(request: Request) -> tuple[str, str]:
    """For a refusal: what the fit is of, and the remedy other than more memory."""
    count = "" if request.wanted.fraction else f"{request.wanted.count:,} "
    every = request.wanted.count == min(request.storage.shape)
    remedy = "a number of components (n_components, -k)" if every else "fewer"
    return f"{count}components of this matrix", f", or ask for {remedy}"


def _plan(request: Request, method: Method, layout: Layout, need: MemoryNeed, resources: Resources) -> Plan:
    storage, preprocessing = request.storage, request.preprocessing
    size, count = storage.shape[method.side], min(method.count, likely_count(request))
    read = costs.reading(storage, layout)
    surveyed = layout.axis == FEATURES and method.panels
    if method.solver == "randomized":
        every = math.ceil(size / method.width)
        typical = min(every, 5 + 11 * count / method.width)  # Components that lie in noise take several times as many.
        typical *= 1 + 0.5 * (1 - min(1, method.capacity / min(size, comfortable_capacity(count, method.width))))
        first, read = read, costs.rereading(storage, layout, request.kept)
        products = 2 * costs.product(storage, layout, method.width, method.dtype)
        work = first - read + typical * (method.reads * read + products)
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
        extra, passes = int(not surveyed and preprocessing.missing_ok), (1, 1)
    if preprocessing.missing == "median":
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
        worker_memory=worker + resources.worker_reserved,
        workers=resources.workers,
        width=method.width,
        capacity=method.capacity,
        narrowest=method.narrowest,
        threaded_algebra=algebra > _BRIEF,
        repeats=costs.repeats(storage, layout),
        seconds=((work + extra * read) / lanes + serial) * (request.wanted.count / method.count) ** 0.25,
    )
