"""Guides to the number of components to keep, and cutting a model down to that number."""

from __future__ import annotations

import numbers
import operator
from dataclasses import replace

import numpy as np

from bigpca.analysis.coordinates import coordinates, reduce_rows
from bigpca.engine.matching import match
from bigpca.engine.runner import Runner
from bigpca.errors import InputError
from bigpca.io.source import Source
from bigpca.model.model import Model

_TRACY_WIDOM_99 = 2.0234  # The 99% point of the law of the largest eigenvalue of real noise.


def components_for_variance(model: Model, fraction: float = 0.95) -> int | None:
    """Return the fewest components that explain `fraction` of the variance, or None if the model has too few."""
    if not 0 < fraction <= 1:
        raise InputError(f"The fraction of variance must be above 0 and at most 1, not {fraction!r}.")
    enough = np.cumsum(model.ratios) >= fraction - 16 * np.finfo(model.precision).eps
    return int(enough.argmax()) + 1 if enough.any() else None


def elbow(model: Model) -> int:
    """Return how many components come before the scree's bend, its point furthest below the line between its ends."""
    variances = model.variances
    if len(variances) == 1:
        return 1
    below_line = np.linspace(variances[0], variances[-1], len(variances)) - variances
    if below_line.max() > 1e-9 * variances[0]:
        return max(1, int(below_line.argmax()))
    return int(np.diff(variances).argmin()) + 1  # There is no bend, so stop at the largest drop.


def noise_edge(model: Model) -> int:
    """Return how many leading components stand above noise of equal variance in every feature. It can be 0.

    Each in turn is tested, at the 1% level, against the largest eigenvalue of a noise matrix that holds all the
    variance not yet accounted for (Johnstone's centring and scaling of the Tracy–Widom law).
    """
    rows, columns = effective_shape(model)
    unexplained = model.total_variance - np.cumsum(model.variances) + model.variances
    for k, variance in enumerate(model.variances):
        n, d = rows - k, columns - k
        if variance == 0 or min(n, d) < 2:
            return k
        sqrt_n, sqrt_d = np.sqrt(n - 0.5), np.sqrt(d - 0.5)
        centre = (sqrt_n + sqrt_d) ** 2
        scale = (sqrt_n + sqrt_d) * np.cbrt(1 / sqrt_n + 1 / sqrt_d)
        if variance <= (centre + _TRACY_WIDOM_99 * scale) * unexplained[k] / (n * d):
            return k
    return model.n_components


def reconstruction_errors(source: Source, model: Model, runner: Runner) -> np.ndarray:
    """Return the share of the preprocessed `source`'s sum of squares that 0, 1, ... all components leave unexplained.

    This takes one pass.
    """
    model, source = match(model, source, runner)
    squares = reduce_rows(coordinates(source, model, runner), runner, _sums_of_squares, operator.add)
    unexplained = np.cumsum(squares[::-1])[::-1]
    return unexplained / (unexplained[0] or 1.0)


def _sums_of_squares(first_row: int, values: np.ndarray) -> np.ndarray:
    """Return the sum of squares along each component, and lastly off them, for rows of `coordinates`."""
    return np.append(np.square(values[:, :-1]).sum(axis=0), values[:, -1].sum())


def effective_shape(model: Model) -> tuple[int, int]:
    """Return the samples' degrees of freedom, and the number of features that can carry any variance."""
    preprocessing = model.preprocessing
    informative = model.std > 0 if preprocessing.center or preprocessing.scale else model.count > 0
    degrees = model.n_samples - 1 if preprocessing.center else model.n_samples
    return degrees, int(np.count_nonzero(informative))


def known_variances(model: Model) -> np.ndarray:
    """Return the components' variances, followed by any smaller ones that the solver saw or that were cut off."""
    spectrum = model.extras.get("spectrum", model.variances)
    return np.concatenate([model.variances, spectrum[model.n_components :].clip(0, model.variances[-1])])


def cut(model: Model, count: int) -> Model:
    """Return the model that a fit of only `count` components would have given."""
    if isinstance(count, bool) or not isinstance(count, numbers.Integral):
        raise TypeError(f"The number of components must be a whole number, not {count!r}.")
    if not 1 <= count <= model.n_components:
        raise InputError(f"The model has {model.n_components} components. Ask for 1 to that many, not {count}.")
    return replace(
        model.leading(count),
        components=model.components[:count].copy(),  # A view would keep the other components in memory.
        parameters=model.parameters | {"n_components": int(count)},
        extras=model.extras | {"spectrum": known_variances(model)},
    )
