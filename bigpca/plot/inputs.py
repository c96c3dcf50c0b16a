"""What a plot or report draws: the model, components and scores that its arguments name, and folders of results."""

from __future__ import annotations

import json
import numbers
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np

from bigpca.blocks.base import ceil_div
from bigpca.engine import transform
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Runtime
from bigpca.errors import InputError
from bigpca.io.labels import Labels, as_text, extend
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.io.open import MatrixLike, open_input
from bigpca.io.source import Source
from bigpca.io.tables.delimited import Dialect
from bigpca.model.file import load_model
from bigpca.model.folder import SUMMARY
from bigpca.model.model import Model
from bigpca.plot.labels import LabelTable

TEXT_TABLES = (".tsv", ".csv", ".eigenvec")
_PARQUET = (".parquet", ".pq")
TABLES = (*TEXT_TABLES, *_PARQUET)
_NAMES_AT_ONCE = 65_536
_SAMPLED_LABELS = 50_000


class FittedEstimator(Protocol):
    """A fitted `bigpca.PCA`, `bigpca.RobustPCA` or `bigpca.KernelPCA`."""

    @property
    def model_(self) -> Model: ...


class FitResult(Protocol):
    """The result of a workflow that fits a model, such as `bigpca.ancestry`."""

    @property
    def model(self) -> Model: ...


# The first argument of every plot. A path is a model's file or a folder of results.
Fitted: TypeAlias = FittedEstimator | FitResult | Model | str | os.PathLike[str]


# The arguments of a plot


def model_of(pca: Fitted) -> Model:
    """Return the model that `pca` is, holds or names."""
    model = getattr(pca, "model", pca)
    if isinstance(model, Model):
        return model
    if isinstance(pca, str | os.PathLike):
        return load_model(pca)
    if not hasattr(type(pca), "model_"):
        raise TypeError(f"pca must be a fitted bigpca estimator or a folder of results, not {type(pca).__name__}.")
    return pca.model_  # type: ignore[union-attr]


def runner_for(pca: Fitted, memory: str | float | None) -> Runner:
    """Return a runner with the estimator's client and threads, and its budget unless `memory` gives another."""
    options: dict[str, Any] = {name: getattr(pca, name, None) for name in ("memory", "client", "n_jobs", "progress")}
    if memory is not None:
        options["memory"] = memory
    return Runner(Runtime(**options))


def components_of(model: Model, pcs: int | Iterable[int], count: int | None = None) -> list[int]:
    """Check the component numbers `pcs`, which start at 1, and return them as indices. `count` is how many are due."""
    chosen = list(pcs) if isinstance(pcs, Iterable) else [pcs]
    if not all(isinstance(number, numbers.Integral) for number in chosen):
        raise TypeError(f"pcs must be whole numbers such as (1, 2), not {pcs!r}.")
    repeated = len(set(chosen)) < len(chosen)
    if not chosen or repeated or count not in (None, len(chosen)):
        raise InputError(f"pcs must name {count or 'one or more'} different components, not {pcs!r}.")
    for number in chosen:
        if not 1 <= number <= model.n_components:
            raise InputError(f"There is no PC{number}: the model has PC1 to PC{model.n_components}.")
    return [int(number) - 1 for number in chosen]


def scores_of(
    pca: Fitted, model: Model, needed: int, data: MatrixLike | None, given: MatrixLike | None, runner: Runner
) -> Source:
    """Return scores on at least the first `needed` components: those of `data`, the `given` ones, or the fit's own."""
    if data is not None and given is not None:
        raise InputError("Give the data X or their scores, not both.")
    limits = runner.limits
    if data is not None:
        return transform.scores(open_input(data, limits), model.leading(needed), runner)
    if given is None:
        return _own_scores(pca, model, limits)
    if isinstance(given, str | os.PathLike) and os.fspath(given).lower().endswith(".eigenvec"):
        source = read_scores(Path(given).expanduser(), model, limits)
    else:
        source = open_input(given, limits)
    if not needed <= source.shape[1] <= model.n_components:
        raise InputError(
            f"The scores have {source.shape[1]} columns, and the model {model.n_components} components. "
            "Give data as X, and scores as scores=."
        )
    return source


def _own_scores(pca: Fitted, model: Model, limits: ReadLimits) -> Source:
    """Return the scores that a result of `bigpca.ancestry` or a folder of results holds."""
    if hasattr(pca, "eigenvec") and hasattr(pca, "samples"):
        return open_input(pca.eigenvec, limits).with_metadata(pca.samples)
    if isinstance(pca, str | os.PathLike) and Path(pca).expanduser().is_dir():
        return read_scores(scores_path(Path(pca).expanduser()), model, limits)
    raise InputError("There is nothing to draw. Give the data as X, or their scores as scores=.")


# A folder of results


def read_summary(folder: Path) -> dict[str, Any]:
    """Return the contents of the folder's summary.json, or nothing if it holds only a saved model."""
    if not (folder / SUMMARY).exists():
        return {}
    try:
        return dict(json.loads((folder / SUMMARY).read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{folder / SUMMARY} is damaged ({error}). Run the fit again.") from None


def scores_path(folder: Path) -> Path:
    """Return the file of scores that the folder's summary names."""
    name = read_summary(folder).get("scores")
    if not name:
        raise InputError(f"{folder} holds no scores. Fit without --no-scores, or give the data as X.")
    path = folder / Path(name).name
    if not path.exists():
        raise InputError(f"The scores {path} are missing. Put them back, or fit again.")
    return path


def read_scores(path: Path, model: Model, limits: ReadLimits) -> Source:
    """Open the scores that a command wrote, with the samples' labels as text if the format has any."""
    source = score_values(path, model, limits)
    if source.shape[1] != model.n_components:
        raise InputError(f"{path} has {source.shape[1]} columns, and the model {model.n_components}. Fit again.")
    columns: dict[str, np.ndarray] = {}
    for batch in score_labels(path, model, limits):
        for name in batch.columns:
            columns.setdefault(name, as_text([]))
        extend(columns, batch.columns, limits)
    columns = {name.removeprefix("#"): column for name, column in columns.items()}
    return source.with_metadata(Labels(columns, _name_column(columns)))


def score_values(path: Path, model: Model, limits: ReadLimits) -> Source:
    """Open the numbers in a file of scores. A text table is parsed now."""
    ending = path.suffix.lower()
    if ending not in TABLES:
        return open_input(path, limits)
    components = transform.component_names(model.n_components)["name"].tolist()
    labels = _label_columns(path, model)
    if ending in _PARQUET:
        return open_input(path, limits, columns=components, drop_columns=labels)
    from bigpca.io.tables import text

    return text.open_file(
        Location.of(path),
        limits,
        columns=components,
        drop_columns=labels,
        delimiter=_delimiter(path),
        header=True,
        keep_summaries=True,
    )


def score_labels(path: Path, model: Model, limits: ReadLimits) -> Iterator[Labels]:
    """Yield the samples' labels in a file of scores, if it has any, a block of rows at a time."""
    ending = path.suffix.lower()
    if ending in TABLES:
        if columns := _label_columns(path, model):
            yield from LabelTable.at(path).label_batches(limits, columns)
    elif ending in (".h5", ".hdf5"):
        import h5py

        with h5py.File(path, "r", locking=False) as file:
            names = file.get("samples", ())
            for start in range(0, len(names), _NAMES_AT_ONCE):
                yield Labels.named(names[start : start + _NAMES_AT_ONCE])


def sampled_labels(column: np.ndarray) -> list[str]:
    """Return evenly spaced entries of `column`, enough to tell unique names from groups."""
    return column[:: ceil_div(len(column), _SAMPLED_LABELS)].tolist()


def _label_columns(path: Path, model: Model) -> list[str]:
    """Return the columns before the scores, which are a table's last. They are labels even if they hold numbers."""
    if path.suffix.lower() in _PARQUET:
        import pyarrow.parquet

        header = pyarrow.parquet.read_schema(path).names
    else:
        with open(path, encoding="utf-8-sig", errors="replace", newline="") as file:
            _, header = next(Dialect(_delimiter(path)).rows(file), (0, []))
    return header[: -model.n_components]


def _delimiter(path: Path) -> str:
    return "," if path.suffix.lower() == ".csv" else "\t"


def _name_column(columns: dict[str, np.ndarray]) -> str | None:
    """Return the column of labels that names the samples: IID, joined files' barcodes, or a mostly unique one."""
    if not columns:
        return None
    if "IID" in columns:
        return "IID"
    if list(columns)[:2] == ["cell", "file"]:
        return "cell"
    unique_share = {}
    for name, column in columns.items():
        sample = sampled_labels(column)
        unique_share[name] = len(set(sample)) / len(sample)
    best = max(columns, key=lambda name: unique_share[name])
    return best if unique_share[best] > 0.5 else None
