"""What a model knows of the variance beyond its components."""

from __future__ import annotations

import numbers
from dataclasses import replace

import numpy as np

from bigpca.errors import InputError
from bigpca.model.model import Model


def dimensions(model: Model) -> tuple[int, int]:
    """The degrees of freedom of the samples, and the number of features that count."""
    counted = model.spread > 0 if model.recipe.center or model.recipe.scale else model.present > 0
    return model.n_samples - model.recipe.center, int(np.count_nonzero(counted))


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
