"""Running the Krylov solver: where it starts, what is saved of it, and what the user sees of it."""

from __future__ import annotations

import math

import numpy as np

from bigpca.engine.checkpoint.krylov import KrylovCheckpoint
from bigpca.engine.operator import GramOperator
from bigpca.engine.planner.plan import Plan
from bigpca.io.metadata import Tile
from bigpca.solvers import krylov
from bigpca.solvers.base import Spectrum, Target
from bigpca.solvers.krylov import Limits
from bigpca.solvers.orthogonal import extend


def iterate(matrix: GramOperator, wanted: Target, plan: Plan, tol: float, random: np.random.Generator) -> Spectrum:
    limits, runner = krylov.Limits(plan.width, plan.capacity, tol, plan.narrowest), matrix.runner
    history: list[tuple[float, float]] = []

    def watch(state: krylov.Lanczos, excess: float) -> None:
        """Estimate the passes left from how fast the worst residual has been falling."""
        history.append((runner.count, math.log(max(excess, 1.0))))
        (then, before), (now, after) = history[max(0, len(history) - 6)], history[-1]
        rate = (before - after) / (now - then) if math.isfinite(before) and now > then else 0
        runner.progress.expect(2 + min(after / max(rate, 0.15), plan.passes[1]))
        bookmark.offer(state)

    with (
        runner.iterating(matrix.source, plan.peak_memory, plan.worker_memory),
        KrylovCheckpoint(matrix, wanted, limits, random) as bookmark,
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


_EVERY = (32, 32, 32, 16, 16, 8)  # Each power step takes one tile in this many.
_PROBE_EVERY = 128
_RANDOM_ROWS = 4  # These find whatever lies only in tiles that were not sampled.
_TILES_A_LANE = 16  # With fewer, a sample takes nearly as long as a pass.


def warm_start(matrix: GramOperator, wanted: Target, limits: Limits, random: np.random.Generator) -> np.ndarray | None:
    """Rows near the leading eigenvectors, or None where sampling would not pay."""
    tiles, kept = matrix.layout.tiles(matrix.source), limits.width - _RANDOM_ROWS
    if not matrix.one_read or len(tiles) < _TILES_A_LANE * _lanes(matrix) or wanted.fraction or wanted.count > kept:
        return None
    rows, nothing = random.standard_normal((limits.width, matrix.size)), np.empty((0, matrix.size))
    for every in _EVERY:
        image = matrix.apply(rows.T.copy(), _sample(matrix, tiles, every, random)).T
        rows = extend(nothing, image / (np.abs(image).max() or 1), random)
    return rows[:kept]


def too_steep(matrix: GramOperator, wanted: Target, tol: float) -> bool:
    """Whether a sample shows that the rounding of a covariance in this precision would be over `tol`."""
    tiles, streamed = matrix.layout.tiles(matrix.source), matrix.source.shape[matrix.layout.axis]
    if len(tiles) < _TILES_A_LANE * _lanes(matrix) or streamed < 4 * _PROBE_EVERY * matrix.size:
        return False
    gram = matrix.rough_gram(_sample(matrix, tiles, _PROBE_EVERY, np.random.default_rng(0)))
    if gram is None:
        return False
    values = np.linalg.eigvalsh(gram)[::-1]
    count = min(wanted.among(values, values.sum()), int(np.count_nonzero(np.diagonal(gram))), matrix.size - 1)
    return bool(matrix.epsilon * values[0] > tol * values[max(count, 1) - 1])


def _lanes(matrix: GramOperator) -> int:
    return matrix.layout.threads * max(1, matrix.workers)


def _sample(matrix: GramOperator, tiles: list[Tile], every: int, random: np.random.Generator) -> list[Tile]:
    """Spread evenly from a random offset, so that sorted data are sampled fairly."""
    count = max(_lanes(matrix), len(tiles) // every)
    return [tiles[i] for i in np.unique(((np.arange(count) + random.random()) * len(tiles) / count).astype(int))]
