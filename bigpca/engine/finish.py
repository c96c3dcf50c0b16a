"""From a solver's spectrum to a model: loadings, null directions, signs and residuals."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from bigpca.blocks.base import FEATURES, FLOAT64
from bigpca.engine.operator import FeatureStats, GramOperator
from bigpca.engine.settings import Settings
from bigpca.model.model import Model
from bigpca.solvers.base import EPSILON, Spectrum, rounding
from bigpca.solvers.orthogonal import extend, rotate

# Loadings within this share of the largest tie with it, so that a solver's error does not decide a sign. It is ten
# times the default tol, and grows with a looser one.
_TIE = 1e-3
_FAINT = 1e-4  # Of the largest variance. A direction above it is kept, however coarsely the input was rounded.
_BAND = 32_768  # Features converted to float64 at once.


def rank_bound(stats: FeatureStats) -> int:
    return min(stats.moments.rows - stats.preprocessing.center, int(np.count_nonzero(stats.squares)))


def input_epsilon(dtype: np.dtype) -> float:
    """The rounding of the input itself. Integers are exact."""
    return max(EPSILON, float(np.finfo(dtype).eps)) if dtype.kind == "f" else EPSILON


def null_directions(spectrum: Spectrum, stats: FeatureStats, epsilon: float) -> np.ndarray:
    """Which directions vary by no more than the rounding of the input, or of a float64 SVD."""
    present, weight = stats.moments, stats.scaling.weight
    raw = (present.squares + present.count * present.mean**2) * (1 if weight is None else weight**2)
    noise = np.minimum((epsilon / 2) ** 2 * raw, stats.squares)  # Rounding is no more than all of a feature's spread.
    largest = spectrum.values[:1].clip(0)
    svd = (EPSILON * np.clip(max(present.rows, len(raw)), 32, 10_000)) ** 2 * largest
    most = spectrum.values + (0 if spectrum.unsquared else spectrum.errors)
    null = most <= svd
    bound = np.minimum(noise.max() + noise.sum() / present.rows + svd, _FAINT * largest)
    for i in np.flatnonzero(~null & (most <= bound)):
        size = np.abs(spectrum.vectors[i], dtype=np.float64)
        size /= np.linalg.norm(size) or 1
        # Along a direction that is fitted to them, the roundings of many features add up in about one sample.
        null[i] = most[i] <= size**2 @ noise + (size @ np.sqrt(noise)) ** 2 / present.rows + svd[0]
    return null


def surely_over(spectrum: Spectrum, tol: float) -> bool:
    """Whether a direction that is too large to prove null has a residual over `tol`."""
    return bool(np.any((spectrum.values > _FAINT * spectrum.values[:1]) & (spectrum.errors > tol * spectrum.values)))


def first_over(model: Model, tol: float) -> tuple[str, str]:
    """For a message: which component is the first to miss `tol`, and the advice to ask for those before it."""
    first = int(np.argmax(model.residuals > tol))
    fewer = f", or ask for {first} components" if first else ""
    return f"Component {first + 1} has the residual {model.residuals[first]:.2g}", fewer


def with_loadings(spectrum: Spectrum, matrix: GramOperator, epsilon: float) -> Spectrum:
    """The non-null part of a sample-side spectrum, moved to the features by one pass, which also checks it."""
    exact = copy.copy(matrix)
    if matrix.source.storage.kind != "packed":  # Drifting sums would turn a large component, and with it the small.
        exact.dtype = FLOAT64
    loadings = exact.multiply(FEATURES, spectrum.vectors.T.copy(), matrix.dtype, label="loadings").T
    matrix.runner.release()
    spectrum = _without(replace(spectrum, vectors=loadings), matrix.stats, epsilon)
    values, loadings = spectrum.values, spectrum.vectors
    bands = (loadings[:, start : start + _BAND].astype(float) for start in range(0, loadings.shape[1], _BAND))
    gram = sum(band @ band.T for band in bands)
    try:  # Gram–Schmidt in order: each is cleared of the larger ones, whose errors it would magnify.
        rotate(np.linalg.inv(np.linalg.cholesky(gram)), loadings)
    except np.linalg.LinAlgError:
        return replace(spectrum, errors=np.full(len(values), np.inf))
    if spectrum.unsquared:
        return spectrum
    found = np.abs(np.diag(gram) - values) + rounding(values, loadings, matrix.epsilon)
    return replace(spectrum, errors=np.hypot(spectrum.errors, found))


def _fill_rounding(stats: FeatureStats) -> float:
    """How far the matrix may be from the one meant, because what stands for a gap is rounded to float64."""
    gaps, weight = stats.moments.rows - stats.moments.count, stats.scaling.weight
    filled = np.flatnonzero(gaps * stats.squares)
    fill = stats.fill[filled] * (1 if weight is None else weight[filled])
    return EPSILON * float(np.sqrt(gaps[filled] @ fill**2))


def _without(spectrum: Spectrum, stats: FeatureStats, epsilon: float) -> Spectrum:
    real = ~null_directions(spectrum, stats, epsilon)
    real[rank_bound(stats) :] = False
    if real.all():
        return spectrum
    return Spectrum(spectrum.values[real], spectrum.vectors[real], spectrum.errors[real], spectrum.unsquared)


def to_model(
    spectrum: Spectrum, stats: FeatureStats, count: int, epsilon: float, settings: Settings, **facts: Any
) -> Model:
    """A model of `count` components from a feature-side spectrum. Those past its non-null part are null."""
    spectrum = _without(spectrum, stats, epsilon)
    components, nulls = spectrum.vectors, count - len(spectrum.values)
    components[:, stats.squares == 0] = 0
    if nulls:
        random = np.random.default_rng(0)
        spare = extend(components.astype(float), random.standard_normal((nulls, components.shape[1])), random)
        components = np.concatenate([components, spare], dtype=components.dtype)
    tie = min(max(_TIE, 10 * settings.tol), 0.5)
    for component in components:
        size = np.abs(component)
        component *= np.sign(component[np.argmax(size >= size.max() * (1 - tie))])
    values, scaling, degrees = spectrum.values.clip(0), stats.scaling, max(stats.moments.rows - 1, 1)
    errors = spectrum.errors + 2 * _fill_rounding(stats) * np.sqrt(values if spectrum.unsquared else values[:1])
    residuals = np.divide(errors, values, out=np.full(len(values), np.inf), where=values > 0)
    weight = np.ones(len(stats.fill)) if scaling.weight is None else scaling.weight
    return Model(
        components=components,
        variances=np.pad(values / degrees, (0, nulls)),
        residuals=np.pad(residuals, (0, nulls)),
        total_variance=float(stats.squares.sum()) / degrees,
        n_samples=stats.moments.rows,
        mean=scaling.centre,
        scale=1 / np.where(weight > 0, weight, 1),
        std=scaling.std,
        fill=stats.fill,
        count=stats.moments.count,
        preprocessing=stats.preprocessing,
        whiten=bool(settings.whiten),
        parameters=settings.as_json(),
        **facts,
    )
