"""From a solver's eigenpairs to a model: loadings, null directions, signs and residuals."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace

import numpy as np

from bigpca.blocks.base import FLOAT64, SAMPLES
from bigpca.engine.operator import GramOperator
from bigpca.engine.planner.fit import Plan
from bigpca.engine.settings import Settings
from bigpca.engine.statistics import FeatureStats
from bigpca.model.model import Model
from bigpca.notes import Note, anonymous, warn_of_changes
from bigpca.solvers.base import EPSILON, Spectrum, rounding
from bigpca.solvers.orthogonal import extend, rotate

# Loadings within this share of the largest tie with it, so that a solver's error does not decide a sign. It is ten
# times the default tol, and grows with a looser one.
_TIE = 1e-3
_FAINT = 1e-4  # A direction with over this share of the largest variance is never null, however coarse the input.
_FEATURES_AT_ONCE = 32_768  # How many features' loadings are converted to float64 together.
_WIDEST_KEPT_SCATTER = 2048  # A model of up to this many features keeps its scatter matrix, for `partial_fit`.


@dataclass(eq=False)
class Solution:
    """All that the passes of one plan have found. `finish` uses it up."""

    plan: Plan
    operator: GramOperator
    stats: FeatureStats
    spectrum: Spectrum  # If the plan is on the side of the samples, its vectors are their `raw_loadings`.
    extras: dict[str, np.ndarray]  # What the source's field says of the components.


def raw_loadings(spectrum: Spectrum, operator: GramOperator) -> np.ndarray:
    """Zᵀu for each vector u of a spectrum on the side of the samples, as rows. This is one pass."""
    exact = copy.copy(operator)
    if operator.source.storage.kind != "packed":  # Drifting sums would turn a large component, and with it the small.
        exact.dtype = FLOAT64
    return exact.rmatmul(spectrum.vectors.T.copy(), operator.dtype, label="loadings").T


def finish(solution: Solution, settings: Settings) -> Model:
    """The model of a solution, with what the source says of its features. No pass is run."""
    plan, operator, stats = solution.plan, solution.operator, solution.stats
    source = operator.source
    # Packed values are small integers, whatever type they are handed over in.
    epsilon = input_epsilon(FLOAT64 if source.storage.kind == "packed" else source.dtype)
    count = len(solution.spectrum.values) if plan.request.wanted.fraction else plan.n_components
    extras = solution.extras | spectrum_extras(solution.spectrum, stats, epsilon)
    if plan.side == SAMPLES:  # The raw loadings are replaced, since the plan has no room to keep them too.
        solution.spectrum = _normalise_loadings(_without_nulls(solution.spectrum, stats, epsilon), operator.epsilon)

    notes = source.traits.records
    empty_features = int(np.sum(stats.moments.count == 0))
    if source.traits.masked and empty_features:
        notes += (Note("Left out {count} missing everywhere.", "change", empty_features, "feature"),)
    warn_of_changes(notes)
    return replace(
        to_model(solution.spectrum, stats, count, epsilon, settings, plan.solver, plan.dtype),
        features=source.features,
        field=source.traits.field,
        feature_shape=source.traits.feature_shape,
        steps=source.traits.steps,
        notes=anonymous(notes),
        scatter=operator.scatter if source.shape[1] <= _WIDEST_KEPT_SCATTER else None,
        scatter_epsilon=0.0 if plan.solver == "tsqr" else operator.epsilon,
        extras=extras,
    )


def to_model(
    spectrum: Spectrum,
    stats: FeatureStats,
    count: int,
    epsilon: float,
    settings: Settings,
    solver: str,
    dtype: np.dtype,
) -> Model:
    """A model of `count` components from a spectrum on the side of the features, which `solver` found in `dtype`.

    `epsilon` is the rounding of the input. Components past the spectrum's rank are null directions. The model counts
    one pass, and has no labels.
    """
    spectrum = _without_nulls(spectrum, stats, epsilon)
    components = spectrum.vectors
    components[:, stats.squares == 0] = 0
    nulls = count - len(spectrum.values)
    if nulls:
        random = np.random.default_rng(0)
        spare = extend(components.astype(float), random.standard_normal((nulls, components.shape[1])), random)
        components = np.concatenate([components, spare], dtype=components.dtype)
    _fix_signs(components, settings.tol)

    values = spectrum.values.clip(0)
    errors = spectrum.errors + 2 * _fill_rounding(stats) * np.sqrt(values if spectrum.unsquared else values[:1])
    residuals = np.divide(errors, values, out=np.full(len(values), np.inf), where=values > 0)
    scaling = stats.scaling
    weight = np.ones(len(stats.fill)) if scaling.weight is None else scaling.weight
    return Model(
        components=components,
        variances=np.pad(values / _degrees_of_freedom(stats), (0, nulls)),
        residuals=np.pad(residuals, (0, nulls)),
        total_variance=stats.trace / _degrees_of_freedom(stats),
        n_samples=stats.moments.rows,
        mean=scaling.centre,
        scale=1 / np.where(weight > 0, weight, 1),
        std=scaling.std,
        fill=stats.fill,
        count=stats.moments.count,
        preprocessing=stats.preprocessing,
        whiten=bool(settings.whiten),
        solver=solver,
        n_passes=1,
        precision=dtype.name,
        parameters=settings.as_json(),
    )


def spectrum_extras(spectrum: Spectrum, stats: FeatureStats, epsilon: float) -> dict[str, np.ndarray]:
    """The model's extras that hold the rounding of the input and, if the solver saw them, all the variances."""
    extras = {"input_epsilon": np.array(epsilon)}
    if spectrum.every is not None:
        extras["spectrum"] = spectrum.every / _degrees_of_freedom(stats)
    return extras


def input_epsilon(dtype: np.dtype) -> float:
    """The relative rounding of input of this type. Integers are as exact as float64."""
    return max(EPSILON, float(np.finfo(dtype).eps)) if dtype.kind == "f" else EPSILON


def surely_over(spectrum: Spectrum, tol: float) -> bool:
    """Whether some eigenpair misses `tol` and is too large to be a null direction, so that the fit is sure to miss."""
    large = spectrum.values > _FAINT * spectrum.values[:1]
    return bool(np.any(large & (spectrum.errors > tol * spectrum.values)))


def first_over(model: Model, tol: float) -> tuple[str, str]:
    """Words for a `ConvergenceError`: the first component to miss `tol`, and the advice to ask for those before it."""
    first = int(np.argmax(model.residuals > tol))
    fewer = f", or ask for {first} components" if first else ""
    return f"Component {first + 1} has the residual {model.residuals[first]:.2g}", fewer


def _degrees_of_freedom(stats: FeatureStats) -> int:
    return max(stats.moments.rows - 1, 1)


def _without_nulls(spectrum: Spectrum, stats: FeatureStats, epsilon: float) -> Spectrum:
    """`spectrum` without its null directions, nor any beyond the rank that the matrix can have."""
    real = ~_null_directions(spectrum, stats, epsilon)
    rank = min(stats.moments.rows - stats.preprocessing.center, int(np.count_nonzero(stats.squares)))
    real[rank:] = False
    if real.all():
        return spectrum
    return Spectrum(spectrum.values[real], spectrum.vectors[real], spectrum.errors[real], spectrum.unsquared)


def _null_directions(spectrum: Spectrum, stats: FeatureStats, epsilon: float) -> np.ndarray:
    """A mask of the directions that vary by no more than the rounding of the input, or of a float64 SVD."""
    moments, weight = stats.moments, stats.scaling.weight
    uncentred_squares = (moments.squares + moments.count * moments.mean**2) * (1 if weight is None else weight**2)
    noise = np.minimum((epsilon / 2) ** 2 * uncentred_squares, stats.squares)  # At most all of a feature's variation.
    largest = spectrum.values[:1].clip(0)
    svd_noise = (EPSILON * np.clip(max(moments.rows, len(noise)), 32, 10_000)) ** 2 * largest
    upper_bounds = spectrum.values + (0 if spectrum.unsquared else spectrum.errors)
    null = upper_bounds <= svd_noise
    doubtful = upper_bounds <= np.minimum(noise.max() + noise.sum() / moments.rows + svd_noise, _FAINT * largest)
    for i in np.flatnonzero(doubtful & ~null):
        size = np.abs(spectrum.vectors[i], dtype=np.float64)
        size /= np.linalg.norm(size) or 1
        # Along a direction that is fitted to them, the roundings of many features add up in about one sample.
        null[i] = upper_bounds[i] <= size**2 @ noise + (size @ np.sqrt(noise)) ** 2 / moments.rows + svd_noise[0]
    return null


def _normalise_loadings(spectrum: Spectrum, epsilon: float) -> Spectrum:
    """Make the raw loadings in `spectrum` orthonormal, in place. They were multiplied with the precision `epsilon`.

    Their squared lengths should equal the eigenvalues, and the differences are added to the errors.
    """
    values, loadings = spectrum.values, spectrum.vectors
    starts = range(0, loadings.shape[1], _FEATURES_AT_ONCE)
    bands = (loadings[:, start : start + _FEATURES_AT_ONCE].astype(float) for start in starts)
    gram = sum(band @ band.T for band in bands)
    try:  # Gram–Schmidt in order: each is cleared of the larger ones, whose errors it would magnify.
        rotate(np.linalg.inv(np.linalg.cholesky(gram)), loadings)
    except np.linalg.LinAlgError:
        return replace(spectrum, errors=np.full(len(values), np.inf))
    if spectrum.unsquared:
        return spectrum
    mismatch = np.abs(np.diag(gram) - values) + rounding(values, loadings, epsilon)
    return replace(spectrum, errors=np.hypot(spectrum.errors, mismatch))


def _fix_signs(components: np.ndarray, tol: float) -> None:
    """Make each component's largest loading positive, in place. Of loadings that tie, the first decides."""
    tie = min(max(_TIE, 10 * tol), 0.5)
    for component in components:
        size = np.abs(component)
        component *= np.sign(component[np.argmax(size >= size.max() * (1 - tie))])


def _fill_rounding(stats: FeatureStats) -> float:
    """The norm by which Z may differ from the matrix that is meant, because imputed values are rounded to float64."""
    missing, weight = stats.moments.rows - stats.moments.count, stats.scaling.weight
    imputed = np.flatnonzero(missing * stats.squares)
    fill = stats.fill[imputed] * (1 if weight is None else weight[imputed])
    return EPSILON * float(np.sqrt(missing[imputed] @ fill**2))
