"""Whether the parts of a model that was read from a file make sense together."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bigpca.blocks.scatter import ScatterRoot
from bigpca.model.model import PER_COMPONENT, PER_FEATURE, Model

MOMENTS = ("count", "origin", "offset", "squares")
_MAY_BE_UNKNOWN = ("residuals", "fill")
_STEP_FIELDS: dict[str, dict[str, Any]] = {
    "normalize_total": {"total": float, "of": int},
    "log1p": {},
    "select": {"index": list, "of": int, "named": bool},
}


def check(model: Model) -> None:
    """Raise ValueError, or the error of looking up what is not there, for a model that no fit could have made."""
    k, d = model.components.shape
    _require(min(k, d) > 0 and 0 < model.n_samples < 2**63 and 0 <= model.total_variance < math.inf, "sizes")
    check_floats("components", model.components, (k, d))
    for name in (*PER_COMPONENT, *PER_FEATURE):
        check_floats(
            name, getattr(model, name), (k if name in PER_COMPONENT else d,), finite=name not in _MAY_BE_UNKNOWN
        )
    _require(min(model.variances.min(), model.spread.min(), model.present.min()) >= 0, "variances or counts")
    _require(model.scale.all() and not np.isinf(model.fill).any(), "scales or fill values")
    _require(model.precision in ("float32", "float64") and 0 <= model.scatter_epsilon < 1, "precisions")
    _require(all(isinstance(note, str) for note in model.notes), "notes")
    _require(all(isinstance(value, str | int | float | None) for value in model.parameters.values()), "parameters")
    recipe = model.recipe
    chosen = recipe.scale in (None, "std", "binomial") and recipe.missing in ("error", "mean", "median")
    _require(chosen and {recipe.center, recipe.masked} <= {True, False}, "settings")
    if isinstance(model.scatter, ScatterRoot):
        check_floats("scatter", model.scatter.factor, (len(model.scatter.factor), d))
        for name in MOMENTS:
            check_floats(name, getattr(model.scatter.moments, name), (d,))
    for name, dimensions in (("spectrum", 1), ("input_epsilon", 0)):
        if name in model.extras:
            check_floats(name, model.extras[name], (model.extras[name].size,) * dimensions)
    _check_features(model)
    for step in model.steps:
        _check_step(step)


def _check_features(model: Model) -> None:
    features, grid = model.features, model.feature_shape or (model.n_features,)
    _require(all(column.shape == (model.n_features,) for column in features.columns.values()), "labels")
    _require(features.key in (None, *features.columns) and all(type(n) is str for n in features.columns), "labels")
    _require(all(type(n) is int and n > 0 for n in grid) and math.prod(grid) == model.n_features, "dimensions")
    if model.genotypes and "ALT" in features.columns:
        kinds = {features[name].dtype.kind for name in ("ID", "CHROM", "REF", "ALT")}
        _require(kinds == {"T"} and features["POS"].dtype.kind == "i", "variants")
        # Scripts may rescale loadings, but with such as these the least squares of `project` are singular.
        _require(max(model.components.max(), -model.components.min()) < 1e6, "loadings")


def _check_step(step: dict[str, Any]) -> None:
    """One of an unknown kind is refused when it would be applied."""
    kinds = _STEP_FIELDS.get(step["step"], {})
    _require(type(step["step"]) is str and all(type(step[name]) is kind for name, kind in kinds.items()), "steps")
    _require(type(genes := step.get("genes", [])) is list and all(type(name) is str for name in genes), "steps")
    _require(0 < step.get("total", 1) < math.inf, "steps")
    _require(all(type(at) is int and 0 <= at < step["of"] for at in step.get("index", ())), "steps")


def check_floats(name: str, array: np.ndarray, shape: tuple[int, ...], finite: bool = True) -> None:
    kinds = (np.float32, np.float64, np.int64) if name in ("present", "count") else (np.float32, np.float64)
    if array.shape != shape or array.dtype not in kinds:
        raise ValueError(f"{name} is {array.dtype} of shape {array.shape}, and should be floats of shape {shape}")
    if finite and not np.isfinite(array.sum()):
        raise ValueError(f"{name} holds values that are not finite")


def _require(condition: object, parts: str) -> None:
    if not condition:
        raise ValueError(f"its {parts} are not ones that a fit gives")
