"""From the arguments of a plot to a model, its components and passes."""

from __future__ import annotations

import numbers
import os
from collections.abc import Iterable
from typing import Any

from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Runtime
from bigpca.errors import InputError
from bigpca.model.file import load_model
from bigpca.model.model import Model


def model_of(pca: Any) -> Model:
    """Of a fitted estimator, a result of `ancestry`, a model file or a folder of results."""
    if isinstance(model := getattr(pca, "model", pca), Model):
        return model
    if isinstance(pca, str | os.PathLike):
        return load_model(pca)
    if not hasattr(type(pca), "model_"):
        raise TypeError(f"pca must be a fitted bigpca estimator or a folder of results, not {type(pca).__name__}.")
    return pca.model_


def passes_for(pca: Any, memory: str | float | None) -> Runner:
    """Where the estimator's own passes run, and within its budget unless `memory` gives another."""
    choices = {name: getattr(pca, name, None) for name in ("memory", "client", "n_jobs", "progress")}
    return Runner(Runtime(**choices | ({} if memory is None else {"memory": memory})))  # type: ignore[arg-type]


def components_of(model: Model, pcs: int | Iterable[int], count: int | None = None) -> list[int]:
    """The places, from 0, of components that are numbered from 1. There must be `count` of them, if that is given."""
    chosen = list(pcs) if isinstance(pcs, Iterable) else [pcs]
    if not all(isinstance(number, numbers.Integral) for number in chosen):
        raise TypeError(f"pcs must be whole numbers such as (1, 2), not {pcs!r}.")
    if not chosen or len(set(chosen)) != (count or len(chosen)) or len(set(chosen)) < len(chosen):
        raise InputError(f"pcs must name {count or 'one or more'} different components, not {pcs!r}.")
    for number in chosen:
        if not 1 <= number <= model.n_components:
            raise InputError(f"There is no PC{number}: the model has PC1 to PC{model.n_components}.")
    return [int(number) - 1 for number in chosen]
