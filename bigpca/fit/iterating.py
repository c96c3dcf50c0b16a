"""Running the Krylov solver: where it starts, and what the user sees of it."""

from __future__ import annotations

import math

import numpy as np

from bigpca.fit.starting import warm_start
from bigpca.passes.matrix import Matrix
from bigpca.planner.plan import Plan
from bigpca.solvers import krylov
from bigpca.solvers.base import Spectrum, Wanted


def iterate(matrix: Matrix, wanted: Wanted, plan: Plan, tol: float, random: np.random.Generator) -> Spectrum:
    limits = krylov.Limits(plan.width, plan.capacity, tol)
    state = krylov.Lanczos.starting(matrix.size, limits, random, warm_start(matrix, wanted, limits, random))
    history: list[tuple[float, float]] = []

    def watch(state: krylov.Lanczos, excess: float) -> None:
        """Estimate the passes left from how fast the worst residual has been falling."""
        history.append((matrix.passes.count, math.log(max(excess, 1.0))))
        (then, before), (now, after) = history[max(0, len(history) - 6)], history[-1]
        rate = (before - after) / (now - then) if math.isfinite(before) and now > then else 0
        matrix.passes.progress.expect(2 + min(after / max(rate, 0.15), plan.passes[1]))

    return krylov.solve(matrix, wanted, limits, state, random, watch)
