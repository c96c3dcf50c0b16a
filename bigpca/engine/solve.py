"""Running the solver that a plan names, and the work on samples of the tiles that can save it passes."""

from __future__ import annotations

import math

import numpy as np

from bigpca.blocks.base import FLOAT32, FLOAT64
from bigpca.engine.checkpoint.krylov import KrylovCheckpoint
from bigpca.engine.operator import GramOperator
from bigpca.engine.planner.fit import Plan
from bigpca.engine.runner import Runner
from bigpca.engine.settings import Settings
from bigpca.errors import InputError
from bigpca.io.metadata import Tile
from bigpca.io.source import Source
from bigpca.solvers import covariance, krylov, tsqr
from bigpca.solvers.base import Spectrum, Target
from bigpca.solvers.orthogonal import extend

_TILES_PER_THREAD = 16  # With fewer, a sample of the tiles takes nearly as long as a pass.
_PROBE_STRIDE = 128  # The float32 probe reads one tile in this many,
_PROBE_ROWS = 4  # which have to hold this many rows for each column of the covariance.
_WARM_STRIDES = (32, 32, 32, 16, 16, 8)  # Each power step of a warm start reads one tile in this many.
_RANDOM_ROWS = 4  # The vectors that a warm start leaves random, to find what lies only in tiles that it did not read.
_UNRESOLVED = 0.1  # An eigenvalue whose error is over this share of it may be that of a null direction.
_RATE_STEPS = 6  # The progress bar takes the rate of convergence from this many steps,
_SLOWEST_RATE = 0.15  # and assumes that the logarithm of the worst residual falls by at least this in a pass.


def operator_for(source: Source, plan: Plan, runner: Runner) -> GramOperator:
    """The Gram operator of `source`, with the side, precision and layout of `plan`."""
    return GramOperator(source, plan.request.preprocessing, runner, plan.layout, plan.side, plan.dtype)


def float32_too_coarse(source: Source, plan: Plan, tol: float, runner: Runner) -> bool:
    """Whether `plan` forms a float32 covariance, and a sample of the tiles shows that its rounding would exceed `tol`.

    False where a sample would not be much cheaper than the pass itself.
    """
    if plan.solver != "covariance" or plan.dtype != FLOAT32:
        return False
    operator = operator_for(source, plan, runner)
    tiles = plan.layout.tiles(source)
    sampled_rows = source.shape[plan.layout.axis] / _PROBE_STRIDE
    if not _worth_sampling(operator, tiles) or sampled_rows < _PROBE_ROWS * operator.size:
        return False
    try:
        gram = operator.rough_gram(_sample(operator, tiles, _PROBE_STRIDE, np.random.default_rng(0)))
    except InputError:  # The fit itself will report the bad value, or the overflow.
        return False
    if gram is None:
        return False
    values = np.linalg.eigvalsh(gram)[::-1]
    varying = int(np.count_nonzero(np.diagonal(gram)))
    count = min(plan.request.wanted.among(values, values.sum()), varying, operator.size - 1)
    return bool(operator.epsilon * values[0] > tol * values[max(count, 1) - 1])


def solve(operator: GramOperator, plan: Plan, settings: Settings) -> Spectrum:
    """The leading eigenpairs of `operator`, by the solver of `plan`.

    Raises `InputError` if the plan's room for components is too little for the variance fraction that is wanted.
    """
    operator.runner.progress.expect(math.sqrt(plan.passes[0] * plan.passes[1]))
    wanted = Target(plan.n_components, plan.request.wanted.fraction)
    if plan.solver == "covariance":
        spectrum = covariance.solve(operator, wanted)
    elif plan.solver == "tsqr":
        spectrum = tsqr.solve(operator, wanted)
    else:
        spectrum = _iterate(operator, wanted, plan, settings.tol, settings.random())
        if plan.dtype == FLOAT64:
            spectrum = _resolve_faint(spectrum, operator)
    if wanted.fraction and len(spectrum.values) == plan.n_components < plan.request.wanted.count:
        _check_fraction(spectrum.values, wanted.fraction, operator.compute_trace())
    return spectrum


def _iterate(operator: GramOperator, wanted: Target, plan: Plan, tol: float, random: np.random.Generator) -> Spectrum:
    """Run the Krylov solver, from a checkpoint if there is one, saving its state and showing its progress."""
    runner = operator.runner
    limits = krylov.Limits(plan.width, plan.capacity, tol, plan.narrowest)
    history: list[tuple[float, float]] = []

    def after_step(state: krylov.Lanczos, excess: float) -> None:
        history.append((runner.count, math.log(max(excess, 1.0))))
        runner.progress.expect(2 + min(_passes_left(history), plan.passes[1]))
        checkpoint.offer(state)

    with KrylovCheckpoint(operator, wanted, limits, random) as checkpoint:
        state = checkpoint.resume()
        if isinstance(state, Spectrum):
            return state
        if state is None:
            guess = _warm_start(operator, wanted, limits.width, random)
            state = krylov.Lanczos.starting(operator.size, limits, random, guess)
            del guess  # The plan has no room for it during the iteration.
        spectrum = krylov.solve(operator, wanted, limits, state, random, after_step)
        checkpoint.offer(spectrum)
        return spectrum


def _passes_left(history: list[tuple[float, float]]) -> float:
    """Estimate the passes to come. `history` has, for each step, the passes so far and log(worst residual / goal)."""
    earlier_passes, earlier_excess = history[max(0, len(history) - _RATE_STEPS)]
    passes, excess = history[-1]
    rate = _SLOWEST_RATE
    if math.isfinite(earlier_excess) and passes > earlier_passes:
        rate = max(rate, (earlier_excess - excess) / (passes - earlier_passes))
    return excess / rate


def _warm_start(operator: GramOperator, wanted: Target, width: int, random: np.random.Generator) -> np.ndarray | None:
    """Rows near the leading eigenvectors, from power steps on samples of the tiles. None where that would not pay."""
    tiles = operator.layout.tiles(operator.source)
    guessed = width - _RANDOM_ROWS
    if not operator.one_read or not _worth_sampling(operator, tiles) or wanted.fraction or wanted.count > guessed:
        return None
    rows = random.standard_normal((width, operator.size))
    for stride in _WARM_STRIDES:
        image = operator.apply(rows.T.copy(), _sample(operator, tiles, stride, random)).T
        rows = extend(np.empty((0, operator.size)), image / (np.abs(image).max() or 1), random)
    return rows[:guessed]


def _resolve_faint(spectrum: Spectrum, operator: GramOperator) -> Spectrum:
    """`spectrum`, with any eigenpairs that are lost in rounding found again by one more pass.

    Squared data cannot tell a null direction from a faint one. An SVD of the data along the vectors found can.
    """
    faint = spectrum.errors > _UNRESOLVED * spectrum.values
    if not faint.any():
        return spectrum
    _, singular, rotation = np.linalg.svd(operator.r_factor(spectrum.vectors.T.copy()))
    values = np.where(faint, np.pad(singular**2, (0, len(faint) - len(singular))), spectrum.values)
    spectrum.vectors[faint] = rotation[faint] @ spectrum.vectors
    return Spectrum(values, spectrum.vectors, spectrum.errors, unsquared=True)


def _check_fraction(values: np.ndarray, fraction: float, trace: float) -> None:
    if values.sum() < fraction * trace:
        raise InputError(
            f"The memory budget has room for {len(values):,} components, and they explain {values.sum() / trace:.1%} "
            f"of the variance, not {fraction:.1%}. Raise memory (--memory), or ask for a smaller fraction."
        )


def _threads(operator: GramOperator) -> int:
    """The threads that run a pass, on all workers together."""
    return operator.layout.threads * max(1, operator.workers)


def _worth_sampling(operator: GramOperator, tiles: list[Tile]) -> bool:
    return len(tiles) >= _TILES_PER_THREAD * _threads(operator)


def _sample(operator: GramOperator, tiles: list[Tile], stride: int, random: np.random.Generator) -> list[Tile]:
    """One tile in `stride`, and at least one a thread. They are evenly spaced, so sorted data are sampled fairly."""
    count = max(_threads(operator), len(tiles) // stride)
    positions = (np.arange(count) + random.random()) * len(tiles) / count
    return [tiles[i] for i in np.unique(positions.astype(int))]
