"""How many components to keep."""

from __future__ import annotations

import operator

import numpy as np

from bigpca.analysis.spectrum import dimensions
from bigpca.errors import InputError
from bigpca.fit.coordinates import coordinates, summarise
from bigpca.model.matching import match
from bigpca.model.model import Model
from bigpca.passes.runner import Passes
from bigpca.sources.base import Source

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


def reconstruction_errors(source: Source, model: Model, passes: Passes) -> np.ndarray:
    """Entry k, from 0 to all the components, is the share of the squared length of `source`, centred and scaled as
    the model's data were, that the first k leave unexplained. One pass."""
    model, source = match(model, source, passes)
    parts = summarise(coordinates(source, model, passes), passes, _squares, operator.add)
    left = np.cumsum(parts[::-1])[::-1]
    return left / (left[0] or 1.0)


def _squares(first: int, values: np.ndarray) -> np.ndarray:
    return np.append(np.square(values[:, :-1]).sum(axis=0), values[:, -1].sum())
