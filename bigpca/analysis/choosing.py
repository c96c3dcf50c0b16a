"""How many components to keep."""

from __future__ import annotations

import numbers
import operator
from dataclasses import replace

import numpy as np

from bigpca.analysis.coordinates import coordinates, summarise
from bigpca.engine.matching import match
from bigpca.engine.runner import Runner
from bigpca.errors import InputError
from bigpca.io.source import Source
from bigpca.model.model import Model

_TRACY_WIDOM_99 = 2.0234  # The 99% point of the law of the largest eigenvalue of real noise.


def for_variance(model: Model, fraction: float = 0.95) -> int | None:
    """The fewest components that explain `fraction` of the variance, or None if the model has too few."""
    if not 0 < fraction <= 1:
        raise InputError(f"The fraction of variance must be above 0 and at most 1, not {fraction!r}.")
    enough = np.cumsum(model.ratios) >= fraction - 16 * np.finfo(model.precision).eps
    return int(enough.argmax()) + 1 if enough.any() else None


def elbow(model: Model) -> int:
    """How many components come before the scree's bend: its point furthest below the line that joins its ends."""
    variances = model.variances
    below = np.linspace(variances[0], variances[-1], len(variances)) - variances
    if below.max() > 1e-9 * variances[0]:
        return max(1, int(below.argmax()))
    return int(np.diff(variances).argmin()) + 1 if len(variances) > 1 else 1  # No bend: stop at the largest drop.


def noise_edge(model: Model) -> int:
    """How many leading components stand above noise of equal variance in every feature, from 0 to all of them.

    Each in turn is tested, at the 1% level, against the largest eigenvalue of a noise matrix that holds all the
    variance not yet accounted for (Johnstone's centring and scaling of the Tracy–Widom law).
    """
    rows, columns = dimensions(model)
    left = model.total_variance - np.cumsum(model.variances) + model.variances
    for k, variance in enumerate(model.variances):
        n, d = rows - k, columns - k
        if variance == 0 or min(n, d) < 2:
            return k
        a, b = np.sqrt(n - 0.5), np.sqrt(d - 0.5)
        edge = (a + b) ** 2 + _TRACY_WIDOM_99 * (a + b) * np.cbrt(1 / a + 1 / b)
        if variance <= edge * left[k] / (n * d):
            return k
    return model.n_components


def reconstruction_errors(source: Source, model: Model, runner: Runner) -> np.ndarray:
    """Entry k, from 0 to all the components, is the share of the squared length of `source`, centred and scaled as
    the model's data were, that the first k leave unexplained. One pass."""
    model, source = match(model, source, runner)
    parts = summarise(coordinates(source, model, runner), runner, _squares, operator.add)
    left = np.cumsum(parts[::-1])[::-1]
    return left / (left[0] or 1.0)


def _squares(first: int, values: np.ndarray) -> np.ndarray:
    return np.append(np.square(values[:, :-1]).sum(axis=0), values[:, -1].sum())


def dimensions(model: Model) -> tuple[int, int]:
    """The degrees of freedom of the samples, and the number of features that count."""
    counted = model.std > 0 if model.preprocessing.center or model.preprocessing.scale else model.count > 0
    return model.n_samples - model.preprocessing.center, int(np.count_nonzero(counted))


def known_variances(model: Model) -> np.ndarray:
    """Those of the components, then any others that the solver saw or that were cut off."""
    seen = model.extras.get("spectrum", model.variances)
    return np.concatenate([model.variances, seen[model.n_components :].clip(0, model.variances[-1])])


def cut(model: Model, count: int) -> Model:
    """The model as a fit of `count` components would have given it."""
    if isinstance(count, bool) or not isinstance(count, numbers.Integral):
        raise TypeError(f"The number of components must be a whole number, not {count!r}.")
    if not 1 <= count <= model.n_components:
        raise InputError(f"The model has {model.n_components} components. Ask for 1 to that many, not {count}.")
    extras = model.extras | {"spectrum": known_variances(model)}
    parameters, components = model.parameters | {"n_components": int(count)}, model.components[:count].copy()
    return replace(model.leading(count), components=components, parameters=parameters, extras=extras)
