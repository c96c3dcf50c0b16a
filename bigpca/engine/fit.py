"""A fit: plan, solve, and move to a more exact method until the residuals are under `tol`."""

from __future__ import annotations

import math
from contextlib import nullcontext, suppress
from dataclasses import replace

import numpy as np

from bigpca.blocks.base import FLOAT32, FLOAT64, SAMPLES
from bigpca.engine.checkpoint.krylov import plan_to_resume
from bigpca.engine.fields import called_samples, largest_shares, vet
from bigpca.engine.finish import first_over, input_epsilon, surely_over, to_model, with_loadings
from bigpca.engine.iterate import iterate, too_steep
from bigpca.engine.operator import GramOperator
from bigpca.engine.planner.fit import plan_fit
from bigpca.engine.planner.methods import Request
from bigpca.engine.planner.plan import Plan
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Resources
from bigpca.engine.settings import Settings
from bigpca.errors import ConvergenceError, InputError, OutOfRange
from bigpca.io.metadata import Storage, Traits
from bigpca.io.source import Source
from bigpca.model.model import Model
from bigpca.notes import Note, anonymous, warn_of_changes
from bigpca.resources import blas_threads
from bigpca.solvers import covariance, tsqr
from bigpca.solvers.base import Spectrum, Target

_GOOD_ENOUGH = 1e-10  # With tol=0, residuals for which no slower method is tried.
_WIDEST_KEPT_SCATTER = 2048
_LONG = 10  # Seconds, as the planner counts them.


def request_for(storage: Storage, traits: Traits, settings: Settings) -> Request:
    if storage.shape[0] < 2:
        raise InputError("The input has 1 sample, and a fit needs at least 2. Is it transposed?")
    dtype = FLOAT64 if settings.tol < 1e-5 else None
    return Request(storage, settings.wanted(storage.shape), settings.preprocessing(traits), settings.solver, dtype)


def fit(source: Source, settings: Settings, runner: Runner) -> Model:
    """The principal components of `source`, with every residual under `settings.tol`."""
    request = request_for(source.storage, source.traits, settings)
    plan, obstacle = plan_fit(request, runner.resources(source)), ""
    if (called := called_samples(source, runner)) is not source:
        return fit(called, settings, runner)
    extras, first_pass = vet(source, runner), runner.count  # After the plan, so that a small budget is refused first.
    if plan.repeats > 2 and plan.seconds > _LONG:
        runner.runtime.say(
            f"each chunk is read {plan.repeats:,} times a pass. With more memory (--memory) it is faster."
        )
    if plan.solver == "covariance" and plan.dtype == FLOAT32:
        with suppress(InputError):  # If float64 does not fit, or the sample holds a bad value, the fit will say so.
            matrix = GramOperator(source, request.preprocessing, runner, plan.layout, plan.side, plan.dtype)
            if too_steep(matrix, request.wanted, settings.tol):
                plan = plan_fit(replace(request, dtype=FLOAT64), runner.resources(source))
    while True:
        model, plan = None, plan_to_resume(source, request, plan, settings, runner)
        exacter = replace(request, dtype=FLOAT64, solver=request.solver if plan.dtype == FLOAT32 else "tsqr")
        try:
            with nullcontext() if plan.threaded_algebra else blas_threads(1):
                model = _attempt(source, request, plan, settings, runner, exacter)
        except OutOfRange:
            if plan.dtype == FLOAT64:
                raise
        if model is not None:
            model = replace(model, n_passes=runner.since(first_pass), extras=model.extras | extras)
            if model.residuals.max() <= (settings.tol or _GOOD_ENOUGH) and not _noise_is_lost(model):
                return model
        if plan.solver == "tsqr":
            break
        try:
            request, plan = exacter, plan_fit(exacter, runner.resources(source))
        except InputError as error:
            if model is None:
                raise
            obstacle = f" A more exact method could not be used. {error}"
            break
    assert model is not None
    if settings.tol == 0 or model.residuals.max() <= settings.tol:
        return model
    finding, fewer = first_over(model, settings.tol)
    raise ConvergenceError(
        f"{finding}, and could not be brought under "
        f"tol={settings.tol:g}. Raise tol (0 means the best attainable){fewer}.{obstacle}",
        model,
    )


def _can_plan(request: Request, resources: Resources) -> bool:
    with suppress(InputError):
        return bool(plan_fit(request, resources))
    return False


def _attempt(
    source: Source, request: Request, plan: Plan, settings: Settings, runner: Runner, exacter: Request
) -> Model | None:
    """None if the result would be too coarse and `exacter` can be planned, so that finishing would waste a pass."""
    runner.progress.expect(math.sqrt(plan.passes[0] * plan.passes[1]))
    matrix = GramOperator(source, request.preprocessing, runner, plan.layout, plan.side, plan.dtype)
    wanted = replace(request.wanted, count=plan.n_components)
    # Genotypes are counts, whatever type they are handed over in.
    epsilon = input_epsilon(FLOAT64 if source.storage.kind == "packed" else source.dtype)
    if plan.solver == "randomized":
        spectrum = iterate(matrix, wanted, plan, settings.tol, settings.random())
        if plan.dtype == FLOAT64 and np.any(spectrum.errors > 0.1 * spectrum.values):
            spectrum = _look_for_nulls(spectrum, matrix)
    else:
        spectrum = (tsqr if plan.solver == "tsqr" else covariance).solve(matrix, wanted)
    count = len(spectrum.values) if wanted.fraction else wanted.count
    if wanted.fraction and count < request.wanted.count:
        _check_fraction(spectrum.values, wanted, matrix.trace)
    extras = {"input_epsilon": np.array(epsilon)} | largest_shares(spectrum.vectors, matrix)
    if spectrum.every is not None:
        extras["spectrum"] = spectrum.every / (source.shape[0] - 1)
    if plan.side == SAMPLES:
        coarse = plan.solver != "tsqr" and surely_over(spectrum, settings.tol or _GOOD_ENOUGH)
        if coarse and _can_plan(exacter, runner.resources(source)):
            return None
        spectrum = with_loadings(spectrum, matrix, epsilon)
    traits, notes = source.traits, source.traits.records
    if traits.masked and (empty := int(np.sum(matrix.stats.moments.count == 0))):
        notes += (Note("Left out {count} missing everywhere.", "change", empty, "feature"),)
    warn_of_changes(notes)
    return to_model(
        spectrum,
        matrix.stats,
        count,
        epsilon,
        settings,
        solver=plan.solver,
        n_passes=0,
        precision=plan.dtype.name,
        features=source.features,
        genotypes=traits.genotypes,
        feature_shape=traits.feature_shape,
        steps=traits.steps,
        notes=anonymous(notes),
        scatter=matrix.scatter if source.shape[1] <= _WIDEST_KEPT_SCATTER else None,
        scatter_epsilon=0.0 if plan.solver == "tsqr" else matrix.epsilon,
        extras=extras,
    )


def _noise_is_lost(model: Model) -> bool:
    """Whether the variance left over, which likelihoods and control limits rest on, is near float32's rounding."""
    left_out = min(model.n_samples - 1, int(np.count_nonzero(model.std))) > model.n_components
    return bool(model.precision == "float32" and left_out and model.ratios.sum() > 1 - 1e3 * np.finfo(FLOAT32).eps)


def _look_for_nulls(spectrum: Spectrum, matrix: GramOperator) -> Spectrum:
    """Squared data cannot tell a null direction from a faint one. An SVD of the data along the vectors found can."""
    root = matrix.r_factor(spectrum.vectors.T.copy())
    _, singular, rotation = np.linalg.svd(root)
    faint = spectrum.errors > 0.1 * spectrum.values
    values = np.where(faint, np.pad(singular**2, (0, len(faint) - len(singular))), spectrum.values)
    spectrum.vectors[faint] = rotation[faint] @ spectrum.vectors
    return Spectrum(values, spectrum.vectors, spectrum.errors, unsquared=True)


def _check_fraction(values: np.ndarray, wanted: Target, trace: float) -> None:
    assert wanted.fraction
    if len(values) == wanted.count and values.sum() < wanted.fraction * trace:
        raise InputError(
            f"The memory budget has room for {len(values):,} components, and they explain {values.sum() / trace:.1%} "
            f"of the variance, not {wanted.fraction:.1%}. Raise memory (--memory), or ask for a smaller fraction."
        )
