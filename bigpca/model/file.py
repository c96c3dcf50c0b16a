"""The model file."""

from __future__ import annotations

import math
import os
import re
import zipfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from bigpca.blocks.scatter import ScatterFactor
from bigpca.blocks.statistics import Moments, Preprocessing
from bigpca.errors import InputError, TooLittleMemory
from bigpca.io.archive import read_archive, write_archive
from bigpca.io.atomic import staged
from bigpca.io.grids.coordinates import INDEX, UNNAMED
from bigpca.io.labels import Labels
from bigpca.io.limits import allowance
from bigpca.io.npy_format import UNREADABLE
from bigpca.model.model import PER_COMPONENT, PER_FEATURE, Model
from bigpca.resources import MB, format_size, resident_memory

VERSION = 1
_MEMBERS = {"std": "spread", "count": "present"}  # Fields of a model that have other names in the file.
_DIMENSIONS_IN_0_2 = re.compile(r", and its features along (.+)\.$")
_SCALARS = {
    "total_variance": float,
    "n_samples": int,
    "whiten": bool,
    "solver": str,
    "n_passes": int,
    "precision": str,
    "genotypes": bool,
    "steps": tuple,
    "notes": tuple,
    "scatter_epsilon": float,
    "estimator": str,
    "parameters": dict,
}


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    """Write `model` to `path`, whole or not at all. Only a model is ever replaced."""
    path = Path(path).expanduser()
    if path.is_dir() or (path.exists() and path.stat().st_size and not _is_model(path)):
        raise InputError(f"{path} exists and is not a bigpca model, so saving would lose it. Choose another path.")
    with staged(path) as temporary:
        write_model(model, temporary)


def _is_model(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return {"header.npy", "components.npy", "residuals.npy"} <= set(archive.namelist())
    except UNREADABLE:
        return False


def write_model(model: Model, path: Path) -> None:
    header: dict[str, Any] = {name: kind(getattr(model, name)) for name, kind in _SCALARS.items()}
    header |= {"recipe": asdict(model.preprocessing), "feature_shape": model.feature_shape}
    header |= {"feature_columns": list(model.features.columns), "feature_key": model.features.key}
    arrays = {_MEMBERS.get(name, name): getattr(model, name) for name in ("components", *PER_COMPONENT, *PER_FEATURE)}
    arrays |= {f"features.{number}": column for number, column in enumerate(model.features.columns.values())}
    arrays |= {f"extras.{name}": array for name, array in model.extras.items()}
    if isinstance(model.scatter, ScatterFactor) and model.solver == "streaming":
        arrays |= {f"scatter.{name}": getattr(model.scatter.moments, name) for name in MOMENTS}
        arrays["scatter.factor"] = model.scatter.factor
    write_archive(path, "model", VERSION, header, arrays)


def load_model(path: str | os.PathLike[str]) -> Model:
    """Read a model file, or the model.npz in a folder that `bigpca fit` wrote."""
    path = Path(path).expanduser()
    path = path / "model.npz" if path.is_dir() else path
    if path.is_file():
        require_room_for_model(path.stat().st_size)
    with read_archive(path, "model", VERSION) as (header, arrays):
        fields: dict[str, Any] = {name: kind(header[name]) for name, kind in _SCALARS.items()}
        fields |= {name: arrays[_MEMBERS.get(name, name)] for name in ("components", *PER_COMPONENT, *PER_FEATURE)}
        columns = {name: arrays[f"features.{number}"] for number, name in enumerate(header["feature_columns"])}
        if "scatter.factor" in arrays:
            moments = Moments(fields["n_samples"], *(arrays[f"scatter.{name}"] for name in MOMENTS))
            fields["scatter"] = ScatterFactor(moments, arrays["scatter.factor"])
        model = Model(
            preprocessing=Preprocessing(**header["recipe"]),
            features=Labels(columns, header["feature_key"]),
            feature_shape=header["feature_shape"] and tuple(header["feature_shape"]),
            extras={name[7:]: array for name, array in arrays.items() if name.startswith("extras.")},
            **fields,
        )
        check(model)
        return _with_dimensions(model)


def _with_dimensions(model: Model) -> Model:
    """`model` with a label for each dimension of its grid. Release 0.2.0 named those without coordinates in a note."""
    found = next(filter(None, map(_DIMENSIONS_IN_0_2.search, model.notes)), None)
    names, shape = found[1].split(" × ") if found else [], model.feature_shape
    if not shape or len(names) != len(shape):
        return model
    columns = {}
    for name, index in zip(names, np.indices(shape, sparse=True), strict=True):
        if name in model.features.columns:
            columns[name.rpartition("/")[2]] = model.features[name]
        elif not UNNAMED.fullmatch(name):
            columns[name.rpartition("/")[2] + INDEX] = np.broadcast_to(index, shape).flatten()
    return replace(model, features=Labels(columns))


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
    _require(min(model.variances.min(), model.std.min(), model.count.min()) >= 0, "variances or counts")
    _require(model.scale.all() and not np.isinf(model.fill).any(), "scales or fill values")
    _require(model.precision in ("float32", "float64") and 0 <= model.scatter_epsilon < 1, "precisions")
    _require(all(isinstance(note, str) for note in model.notes), "notes")
    _require(all(isinstance(value, str | int | float | None) for value in model.parameters.values()), "parameters")
    preprocessing = model.preprocessing
    chosen = preprocessing.scale in (None, "std", "binomial") and preprocessing.missing in ("error", "mean", "median")
    _require(chosen and {preprocessing.center, preprocessing.masked} <= {True, False}, "settings")
    if isinstance(model.scatter, ScatterFactor):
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
    kinds = (np.float32, np.float64, np.int64) if name == "count" else (np.float32, np.float64)
    if array.shape != shape or array.dtype not in kinds:
        raise ValueError(f"{name} is {array.dtype} of shape {array.shape}, and should be floats of shape {shape}")
    if finite and not np.isfinite(array.sum()):
        raise ValueError(f"{name} holds values that are not finite")


def _require(condition: object, parts: str) -> None:
    if not condition:
        raise ValueError(f"its {parts} are not ones that a fit gives")


_SMALL_MODEL = 8 * MB  # Up to here it is loaded, and the plan names the exact minimum.
_COMPILED_LIBRARIES = 350 * MB  # Of the readers, Numba and the writers.
_MODEL_COPIES = 10  # Scoring holds float32 components several times over, in float64.


def require_room_for_model(size: int) -> None:
    """Refuse to load a model file of `size` bytes that would itself pass a command's budget."""
    limits = allowance()
    if limits.whole_process and size > _SMALL_MODEL and (needed := resident_memory() + size * 5 // 4) > limits.budget:
        enough = needed + _COMPILED_LIBRARIES + _MODEL_COPIES * size
        raise TooLittleMemory(
            f"A memory budget of {format_size(limits.budget)} is too small for a model of {format_size(size)}. To "
            f"leave room for using it, raise memory (--memory) to at least {format_size(enough)}.",
            enough,
        )
