"""Running the Krylov solver: where it starts, what is saved of it, and what the user sees of it."""

from __future__ import annotations

import math

import numpy as np

from bigpca.fit.resuming import Bookmark
from bigpca.fit.starting import warm_start
from bigpca.passes.matrix import Matrix
from bigpca.planner.plan import Plan
from bigpca.solvers import krylov
from bigpca.solvers.base import Spectrum, Wanted


def iterate(matrix: Matrix, wanted: Wanted, plan: Plan, tol: float, random: np.random.Generator) -> Spectrum:
    limits, passes = krylov.Limits(plan.width, plan.capacity, tol, plan.narrowest), matrix.passes
    history: list[tuple[float, float]] = []

    def watch(state: krylov.Lanczos, excess: float) -> None:
        """Estimate the passes left from how fast the worst residual has been falling."""
        history.append((passes.count, math.log(max(excess, 1.0))))
        (then, before), (now, after) = history[max(0, len(history) - 6)], history[-1]
        rate = (before - after) / (now - then) if math.isfinite(before) and now > then else 0
        passes.progress.expect(2 + min(after / max(rate, 0.15), plan.passes[1]))
        bookmark.offer(state)

    with (
        passes.iterating(matrix.source, plan.peak_memory, plan.worker_memory),
        Bookmark(matrix, wanted, limits, random) as bookmark,
    ):
        state = bookmark.resume()
        if isinstance(state, Spectrum):
            return state
        state = state or krylov.Lanczos.starting(
            matrix.size, limits, random, warm_start(matrix, wanted, limits, random)
        )
        spectrum = krylov.solve(matrix, wanted, limits, state, random, watch)
        bookmark.offer(spectrum)
        return spectrum
