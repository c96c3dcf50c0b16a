"""Reading back a folder of results."""

from __future__ import annotations

import csv
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bigpca.engine.transform import component_names
from bigpca.errors import InputError
from bigpca.io.labels import Labels, as_text, extend
from bigpca.io.location import Location
from bigpca.io.open import open_source
from bigpca.io.source import Source
from bigpca.model.folder import SUMMARY
from bigpca.model.model import Model
from bigpca.plot.annotating import PARQUET, table_reader

TEXT_TABLES = (".tsv", ".csv", ".eigenvec")
TABLES = (*TEXT_TABLES, *PARQUET)


def read_summary(folder: Path) -> dict[str, Any]:
    """What the command recorded, or nothing for a folder that holds only a saved model."""
    if not (folder / SUMMARY).exists():
        return {}
    try:
        return dict(json.loads((folder / SUMMARY).read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{folder / SUMMARY} is damaged ({error}). Run the fit again.") from None


def stored_scores(folder: Path, model: Model) -> Source:
    """The folder's scores, with the samples' labels where the format keeps them."""
    return scores_file(scores_path(folder), model)


def scores_path(folder: Path) -> Path:
    name = read_summary(folder).get("scores")
    if not name:
        raise InputError(f"{folder} holds no scores. Fit without --no-scores, or give the data as X.")
    path = folder / Path(name).name
    if not path.exists():
        raise InputError(f"The scores {path} are missing. Put them back, or fit again.")
    return path


def scores_file(path: Path, model: Model) -> Source:
    """Scores that a command wrote, with the samples' labels where the format keeps them."""
    source = score_values(path, model)
    if source.shape[1] != model.n_components:
        raise InputError(f"{path} has {source.shape[1]} columns, and the model {model.n_components}. Fit again.")
    columns: dict[str, np.ndarray] = {}
    for batch in score_labels(path, model):
        for name in batch.columns:
            columns.setdefault(name, as_text([]))
        extend(columns, batch.columns)
    return source.described(_named(Labels(columns)))


def score_values(path: Path, model: Model) -> Source:
    """The numbers in a file of scores. A text table is parsed now."""
    if (ending := path.suffix.lower()) not in TABLES:
        return open_source(path)
    wanted, labels = component_names(model.n_components)["name"].tolist(), _label_columns(path, model)
    if ending in PARQUET:
        return open_source(path, columns=wanted, drop_columns=labels)
    from bigpca.io.tables import text

    return text.open_file(
        Location.of(path),
        columns=wanted,
        drop_columns=labels,
        delimiter=_delimiter(path),
        header=True,
        keep_summaries=True,
    )


def score_labels(path: Path, model: Model) -> Iterator[Labels]:
    """The samples' labels in a file of scores, if it has any, a block of rows at a time."""
    if path.suffix.lower() in TABLES and (columns := _label_columns(path, model)):
        location = Location.of(path)
        yield from table_reader(location).label_batches(location, columns)
    elif path.suffix.lower() in (".h5", ".hdf5"):
        import h5py

        with h5py.File(path, "r", locking=False) as file:
            for start in range(0, len(names := file.get("samples", ())), 65_536):
                yield Labels.named(names[start : start + 65_536])


def fingerprint(column: np.ndarray) -> list[str]:
    """Enough entries, evenly spread, to tell names from groups."""
    return column[:: -(-len(column) // 50_000)].tolist()


def _label_columns(path: Path, model: Model) -> list[str]:
    """The last columns of a table are the scores. Those before them are labels, even where they look like numbers."""
    if path.suffix.lower() in PARQUET:
        import pyarrow.parquet

        return list(pyarrow.parquet.read_schema(path).names[: -model.n_components])
    with open(path, encoding="utf-8-sig", errors="replace", newline="") as file:
        return next(csv.reader(file, delimiter=_delimiter(path)), [])[: -model.n_components]


def _delimiter(path: Path) -> str:
    return "," if path.suffix.lower() == ".csv" else "\t"


def _named(samples: Labels) -> Labels:
    """The labels as text. IID or joined cells' barcodes name them, or else a column of mostly distinct values."""
    columns = {name.removeprefix("#"): as_text(column) for name, column in samples.columns.items()}
    if "IID" in columns or not columns:
        return Labels(columns, "IID" if columns else None)
    if list(columns)[:2] == ["cell", "file"]:
        return Labels(columns, "cell")
    distinct = {name: len(set(some := fingerprint(column))) / len(some) for name, column in columns.items()}
    key = max(distinct, key=distinct.__getitem__)
    return Labels(columns, key if distinct[key] > 0.5 else None)
