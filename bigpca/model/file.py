"""The model file."""

from __future__ import annotations

import os
import re
import zipfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from bigpca.archive import read_archive, write_archive
from bigpca.atomic import staged
from bigpca.blocks.moments import Moments
from bigpca.blocks.scaling import Recipe
from bigpca.blocks.scatter import ScatterRoot
from bigpca.errors import InputError
from bigpca.labels import Labels
from bigpca.model.budget import require_room_for_model
from bigpca.model.checks import MOMENTS, check
from bigpca.model.model import PER_COMPONENT, PER_FEATURE, Model
from bigpca.npy_format import UNREADABLE
from bigpca.sources.coordinates import INDEX, UNNAMED

VERSION = 1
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
    header |= {"recipe": asdict(model.recipe), "feature_shape": model.feature_shape}
    header |= {"feature_columns": list(model.features.columns), "feature_key": model.features.key}
    arrays = {name: getattr(model, name) for name in ("components", *PER_COMPONENT, *PER_FEATURE)}
    arrays |= {f"features.{number}": column for number, column in enumerate(model.features.columns.values())}
    arrays |= {f"extras.{name}": array for name, array in model.extras.items()}
    if isinstance(model.scatter, ScatterRoot) and model.solver == "streaming":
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
        fields |= {name: arrays[name] for name in ("components", *PER_COMPONENT, *PER_FEATURE)}
        columns = {name: arrays[f"features.{number}"] for number, name in enumerate(header["feature_columns"])}
        if "scatter.factor" in arrays:
            moments = Moments(fields["n_samples"], *(arrays[f"scatter.{name}"] for name in MOMENTS))
            fields["scatter"] = ScatterRoot(moments, arrays["scatter.factor"])
        model = Model(
            recipe=Recipe(**header["recipe"]),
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
