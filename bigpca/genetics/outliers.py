"""Finding the samples that lie far from the rest, and those that have a component nearly to themselves."""

from __future__ import annotations

import numpy as np

from bigpca.genetics.formats.eigenvec import unit_scores
from bigpca.model.model import Model

LEADING = 10  # The components on which outliers are looked for.
REVEALING_SHARE = 0.25  # Of a component's squared scores.
_FALSE_ALARM_RATE = 1e-3  # The chance that `driving` marks some sample of a cohort without structure.


def far_out(scores: np.ndarray, model: Model, limit: float) -> np.ndarray:
    """A mask of the samples that are over `limit` standard deviations out on a leading component."""
    leading = np.flatnonzero(model.variances[:LEADING] > 0)
    return np.any(np.abs(scores[:, leading]) > limit * np.sqrt(model.variances[leading]), axis=1)


def revealing(scores: np.ndarray, model: Model) -> np.ndarray:
    """A (fitted samples, components) mask of where one sample makes up over `REVEALING_SHARE` of a component.

    Loadings are the samples' genotypes weighted by their scores, so those of such a component are largely one person's.
    """
    return unit_scores(scores, model) ** 2 > REVEALING_SHARE


def driving(scores: np.ndarray, model: Model) -> np.ndarray:
    """A mask of the fitted samples that are `revealing` by more than chance, which in a small cohort marks somebody.

    Of a random direction among n samples, one has a share above t with a probability under (1 − t)^((n − 3) / 2).
    """
    by_chance = 1 - (_FALSE_ALARM_RATE / scores.size) ** (2 / max(len(scores) - 3, 1))
    return np.any(unit_scores(scores, model) ** 2 > max(REVEALING_SHARE, by_chance), axis=1)
