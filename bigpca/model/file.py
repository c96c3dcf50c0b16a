"""The model file: writing it, reading it, and checking that what was read is a model.

It is an archive of arrays with a JSON header. The names of its members and entries are part of format 1.
"""

from __future__ import annotations

import math
import os
import re
import zipfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from bigpca import registry
from bigpca.blocks.scatter import ScatterFactor
from bigpca.blocks.statistics import Moments, Preprocessing
from bigpca.errors import InputError, TooLittleMemory
from bigpca.io.archive import read_archive, write_archive
from bigpca.io.atomic import staged
from bigpca.io.grids.coordinates import INDEX, UNNAMED
from bigpca.io.labels import Labels
from bigpca.io.limits import ReadLimits
from bigpca.io.npy_format import UNREADABLE
from bigpca.model.model import PER_COMPONENT, PER_FEATURE, Model
from bigpca.model.steps import check_records
from bigpca.resources import MB, format_size, resident_memory

VERSION = 1
_MEMBERS = {"std": "spread", "count": "present"}  # Fields of a model that have other names in the file.
_ARRAYS = ("components", *PER_COMPONENT, *PER_FEATURE)
_MOMENTS = ("count", "origin", "offset", "squares")
_MAY_BE_UNKNOWN = ("residuals", "fill")  # These may hold NaN.
_FLAGGED_FIELD = "genotypes"  # The header has a flag of this name for this field, and "field" names any other.
_DIMENSIONS_IN_0_2 = re.compile(r", and its features along (.+)\.$")
_SCALARS = {
    "total_variance": float,
    "n_samples": int,
    "whiten": bool,
    "solver": str,
    "n_passes": int,
    "precision": str,
    "steps": tuple,
    "notes": tuple,
    "scatter_epsilon": float,
    "estimator": str,
    "parameters": dict,
}

_SMALL_MODEL = 8 * MB  # Up to this size a model is always loaded, and the plan names the exact minimum.
_COMPILED_LIBRARIES = 350 * MB  # The memory of the readers, Numba and the writers.
_MODEL_COPIES = 10  # Scoring holds float32 components several times over, in float64.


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
    """Write `model` straight to `path`, for callers that stage their own files."""
    header: dict[str, Any] = {name: kind(getattr(model, name)) for name, kind in _SCALARS.items()}
    header[_FLAGGED_FIELD] = model.field == _FLAGGED_FIELD
    if model.field not in (None, _FLAGGED_FIELD):
        header["field"] = model.field
    header |= {"recipe": asdict(model.preprocessing), "feature_shape": model.feature_shape}
    header |= {"feature_columns": list(model.features.columns), "feature_key": model.features.key}
    arrays = {_MEMBERS.get(name, name): getattr(model, name) for name in _ARRAYS}
    arrays |= {f"features.{number}": column for number, column in enumerate(model.features.columns.values())}
    arrays |= {f"extras.{name}": array for name, array in model.extras.items()}
    if isinstance(model.scatter, ScatterFactor) and model.solver == "streaming":
        arrays |= {f"scatter.{name}": getattr(model.scatter.moments, name) for name in _MOMENTS}
        arrays["scatter.factor"] = model.scatter.factor
    write_archive(path, "model", VERSION, header, arrays)


def load_model(path: str | os.PathLike[str], limits: ReadLimits | None = None) -> Model:
    """Read a model file, or the model.npz in a folder that `bigpca fit` wrote.

    With `limits`, a model that would itself pass their memory budget is refused before it is read.
    """
    path = Path(path).expanduser()
    path = path / "model.npz" if path.is_dir() else path
    if limits is not None and path.is_file():
        _check_room(path.stat().st_size, limits)
    with read_archive(path, "model", VERSION) as (header, arrays):
        fields: dict[str, Any] = {name: kind(header[name]) for name, kind in _SCALARS.items()}
        fields |= {name: arrays[_MEMBERS.get(name, name)] for name in _ARRAYS}
        columns = {name: arrays[f"features.{number}"] for number, name in enumerate(header["feature_columns"])}
        if "scatter.factor" in arrays:
            moments = Moments(fields["n_samples"], *(arrays[f"scatter.{name}"] for name in _MOMENTS))
            fields["scatter"] = ScatterFactor(moments, arrays["scatter.factor"])
        model = Model(
            preprocessing=Preprocessing(**header["recipe"]),
            features=Labels(columns, header["feature_key"]),
            feature_shape=header["feature_shape"] and tuple(header["feature_shape"]),
            field=_FLAGGED_FIELD if header[_FLAGGED_FIELD] else header.get("field"),
            extras={name.removeprefix("extras."): arrays[name] for name in arrays if name.startswith("extras.")},
            **fields,
        )
        _check_model(model)
        return _with_dimensions(model)


def _with_dimensions(model: Model) -> Model:
    """Return `model` with labels for each dimension of its grid. Version 0.2.0 named some only in a note."""
    found = next(filter(None, map(_DIMENSIONS_IN_0_2.search, model.notes)), None)
    names = found[1].split(" × ") if found else []
    shape = model.feature_shape
    if not shape or len(names) != len(shape):
        return model
    columns = {}
    for name, index in zip(names, np.indices(shape, sparse=True), strict=True):
        if name in model.features.columns:
            columns[name.rpartition("/")[2]] = model.features[name]
        elif not UNNAMED.fullmatch(name):
            columns[name.rpartition("/")[2] + INDEX] = np.broadcast_to(index, shape).flatten()
    return replace(model, features=Labels(columns))


def _check_model(model: Model) -> None:
    """Raise `ValueError`, or the error of a failed look-up, for a model that no fit could have made."""
    k, d = model.components.shape
    _require(min(k, d) > 0 and 0 < model.n_samples < 2**63 and 0 <= model.total_variance < math.inf, "sizes")
    check_floats("components", model.components, (k, d))
    for name in (*PER_COMPONENT, *PER_FEATURE):
        length = k if name in PER_COMPONENT else d
        check_floats(name, getattr(model, name), (length,), finite=name not in _MAY_BE_UNKNOWN)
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
        for name in _MOMENTS:
            check_floats(name, getattr(model.scatter.moments, name), (d,))
    for name, dimensions in (("spectrum", 1), ("input_epsilon", 0)):
        if name in model.extras:
            check_floats(name, model.extras[name], (model.extras[name].size,) * dimensions)
    _check_features(model)
    check_records(model.steps)
    if model.field is not None:
        _require(model.field in registry.FIELDS, "kinds of data")
        registry.load(registry.FIELDS[model.field]).check_model(model)


def _check_features(model: Model) -> None:
    features, grid = model.features, model.feature_shape or (model.n_features,)
    _require(all(column.shape == (model.n_features,) for column in features.columns.values()), "labels")
    _require(features.key in (None, *features.columns) and all(type(n) is str for n in features.columns), "labels")
    _require(all(type(n) is int and n > 0 for n in grid) and math.prod(grid) == model.n_features, "dimensions")


def check_floats(name: str, array: np.ndarray, shape: tuple[int, ...], finite: bool = True) -> None:
    """Raise `ValueError` unless the stored `array` is floats of this `shape`. Counts may also be integers."""
    kinds = (np.float32, np.float64, np.int64) if name == "count" else (np.float32, np.float64)
    if array.shape != shape or array.dtype not in kinds:
        raise ValueError(f"{name} is {array.dtype} of shape {array.shape}, and should be floats of shape {shape}")
    if finite and not np.isfinite(array.sum()):
        raise ValueError(f"{name} holds values that are not finite")


def _require(condition: object, parts: str) -> None:
    if not condition:
        raise ValueError(f"its {parts} are not ones that a fit gives")


def _check_room(size: int, limits: ReadLimits) -> None:
    """Refuse to load a model file of `size` bytes that would itself pass a command's budget."""
    if not limits.whole_process or size <= _SMALL_MODEL:
        return
    needed = resident_memory() + size * 5 // 4
    if needed > limits.budget:
        enough = needed + _COMPILED_LIBRARIES + _MODEL_COPIES * size
        raise TooLittleMemory(
            f"A memory budget of {format_size(limits.budget)} is too small for a model of {format_size(size)}. To "
            f"leave room for using it, raise memory (--memory) to at least {format_size(enough)}.",
            enough,
        )
