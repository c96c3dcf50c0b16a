"""A fit: plan, then solve and finish by ever more exact methods until the residuals are under `tol`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from bigpca.blocks.base import FLOAT32, FLOAT64, SAMPLES
from bigpca.engine.cache import BlockCacheView, cache_packed
from bigpca.engine.checkpoint.krylov import plan_to_resume
from bigpca.engine.fields import find_field
from bigpca.engine.finish import Solution, finish, first_over, raw_loadings, surely_over
from bigpca.engine.planner.fit import Plan, Request, describe_request, natural_dtype, plan_fit
from bigpca.engine.planner.layouts import PlanStep, require_memory
from bigpca.engine.planner.single_pass import product_layout, scores_peak
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Resources
from bigpca.engine.settings import Settings
from bigpca.engine.solve import float32_too_coarse, operator_for, solve
from bigpca.errors import ConvergenceError, InputError, OutOfRange
from bigpca.io.metadata import Storage, Traits
from bigpca.io.source import Source
from bigpca.model.model import Model
from bigpca.resources import blas_threads

_FINEST_FLOAT32_TOL = 1e-5  # A fit with a smaller tol starts in float64.
_GOOD_ENOUGH = 1e-10  # With tol=0, residuals under this call for no slower method.
_LEAST_FLOAT32_NOISE = 1e3 * np.finfo(FLOAT32).eps  # The least share of the variance that float32 may leave over.
_LONG_SECONDS = 10  # As the planner counts them.


def fit(source: Source, settings: Settings, runner: Runner, plan: Plan | None = None) -> Model:
    """The principal components of `source`, with every residual under `settings.tol`.

    A caller that has planned this fit already hands its `plan` in. Raises `ConvergenceError` if no method meets `tol`.
    """
    plan = plan or _plan(source, settings, runner)  # First, so that a small budget is refused before any pass.
    with cache_packed(source) as source:
        source, plan, extras = _check_field(source, plan, settings, runner)
        _tell_of_rereading(plan, runner)
        passes_before = runner.count
        for method in plan.with_fallbacks():  # float32, then float64, then tsqr.
            solution = model = None  # This method may need the last one's memory.
            with nullcontext() if method.threaded_algebra else blas_threads(1):
                solution = _run_passes(source, method, settings, runner)
                if solution is None:
                    continue
                model = finish(solution, settings)
            model = replace(model, n_passes=runner.since(passes_before), extras=model.extras | extras)
            if _is_accurate(model, settings.tol):
                return model
        return _best_attainable(model, settings.tol, method.obstacle)


def request_for(storage: Storage, traits: Traits, settings: Settings) -> Request:
    """What the planner needs to know of a fit with these `settings`."""
    if storage.shape[0] < 2:
        raise InputError("The input has 1 sample, and a fit needs at least 2. Is it transposed?")
    dtype = FLOAT64 if settings.tol < _FINEST_FLOAT32_TOL else None
    return Request(storage, settings.wanted(storage.shape), settings.preprocessing(traits), settings.solver, dtype)


def plan_with_scores(
    source: Source, settings: Settings, resources: Resources, scores: bool = True, later: Sequence[PlanStep] = ()
) -> Plan:
    """The plan of a command's fit, if the budget also holds its `scores` and any `later` steps.

    Otherwise the refusal names a budget that holds them all, even if the fit has to move to float64.
    """
    request = request_for(source.storage, source.traits, settings)
    width = 1 if request.wanted.fraction else request.wanted.count

    def steps(dtype: np.dtype) -> list[PlanStep]:
        scoring = [partial(product_layout, source.storage, width, dtype, False)] if scores else []
        return [partial(plan_fit, replace(request, dtype=dtype)), *scoring, *later]

    first = steps(request.dtype or natural_dtype(source.storage))
    plans = require_memory(first, resources, *describe_request(request), fallbacks=steps(FLOAT64))
    return cast(Plan, plans[0])


def _plan(source: Source, settings: Settings, runner: Runner) -> Plan:
    return plan_fit(request_for(source.storage, source.traits, settings), runner.resources(source))


def _check_field(
    source: Source, plan: Plan, settings: Settings, runner: Runner
) -> tuple[Source, Plan, dict[str, np.ndarray]]:
    """Run the checks of the source's field. Return the samples that can be fitted, their plan, and the model's extras.

    The plan is a new one only if samples had to be left out.
    """
    field = find_field(source.traits.field)
    usable = field.usable_samples(source, runner)
    if usable is not source:  # The samples that are left are checked afresh.
        return _check_field(usable, _plan(usable, settings, runner), settings, runner)
    return source, plan, field.check_fit(source, runner)


def _tell_of_rereading(plan: Plan, runner: Runner) -> None:
    if plan.repeats > 2 and plan.seconds > _LONG_SECONDS:
        runner.runtime.say(
            f"each chunk is read {plan.repeats:,} times a pass. With more memory (--memory) it is faster."
        )


def _run_passes(source: Source, method: Plan, settings: Settings, runner: Runner) -> Solution | None:
    """Run the passes of `method`: those of its solver and, on the side of the samples, one for the loadings.

    Returns None as soon as it is clear that its precision will not do, to save the remaining passes.
    """
    if float32_too_coarse(source, method, settings.tol, runner) and method.fallback:
        return None
    plan = plan_to_resume(source, method.request, method, settings, runner)
    operator = operator_for(source, plan, runner)
    peak, rereads = plan.peak_memory, plan.solver == "randomized"
    if isinstance(source, BlockCacheView) and not plan.workers:  # Its blocks stay for the scores.
        peak, rereads = max(peak, scores_peak(source.storage, plan.n_components, plan.resources)), True
    try:
        with runner.caching(source, peak, plan.worker_memory) if rereads else nullcontext():
            spectrum = solve(operator, plan, settings)
            extras = find_field(source.traits.field).describe_components(spectrum.vectors, operator)
            if plan.side == SAMPLES:
                if surely_over(spectrum, settings.tol or _GOOD_ENOUGH) and method.fallback:
                    return None
                spectrum = replace(spectrum, vectors=raw_loadings(spectrum, operator))
            return Solution(plan, operator, operator.compute_stats(), spectrum, extras)
    except OutOfRange:
        if plan.dtype == FLOAT64:
            raise
        return None


def _is_accurate(model: Model, tol: float) -> bool:
    """Whether the residuals are under `tol`, and the variance that is left over is not lost in float32's rounding.

    Likelihoods and control limits rest on that variance.
    """
    rank = min(model.n_samples - 1, int(np.count_nonzero(model.std)))
    leaves_little = rank > model.n_components and model.ratios.sum() > 1 - _LEAST_FLOAT32_NOISE
    noise_is_lost = model.precision == "float32" and leaves_little
    return bool(model.residuals.max() <= (tol or _GOOD_ENOUGH) and not noise_is_lost)


def _best_attainable(model: Model | None, tol: float, obstacle: InputError | None) -> Model:
    """The last method's model, if it meets `tol` or that is 0. `obstacle` is why no further method was planned."""
    if model is None:  # float32 overflowed, and float64 does not fit.
        assert obstacle is not None
        raise obstacle
    if tol == 0 or model.residuals.max() <= tol:
        return model
    finding, fewer = first_over(model, tol)
    cause = f" A more exact method could not be used. {obstacle}" if obstacle else ""
    raise ConvergenceError(
        f"{finding}, and could not be brought under tol={tol:g}. "
        f"Raise tol (0 means the best attainable){fewer}.{cause}",
        model,
    )
