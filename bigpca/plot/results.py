"""Reading back a folder of results."""

from __future__ import annotations

import csv
import json
from pathlib import Path
from typing import Any

import numpy as np

from bigpca.arrays.location import Location
from bigpca.errors import InputError
from bigpca.fit.projecting import component_names
from bigpca.labels import Labels, as_text
from bigpca.model.model import Model
from bigpca.outputs.folder import SUMMARY
from bigpca.plot.annotating import PARQUET, table_reader
from bigpca.sources.base import Source
from bigpca.sources.opening import open_source

_TABLES = (".tsv", ".csv", ".eigenvec", *PARQUET)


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
    name = read_summary(folder).get("scores")
    if not name:
        raise InputError(f"{folder} holds no scores. Fit without --no-scores, or give the data as X.")
    path = folder / Path(name).name
    if not path.exists():
        raise InputError(f"The scores {path} are missing. Put them back, or fit again.")
    return scores_file(path, model)


def scores_file(path: Path, model: Model) -> Source:
    """Scores that a command wrote, with the samples' labels where the format keeps them."""
    source = _from_table(path, model) if path.suffix.lower() in _TABLES else open_source(path)
    if source.shape[1] != model.n_components:
        raise InputError(f"{path} has {source.shape[1]} columns, and the model {model.n_components}. Fit again.")
    return source.described(_named(source.samples or _hdf5_names(path)))


def glimpse(column: np.ndarray) -> list[str]:
    """Enough entries, evenly spread, to tell names from groups."""
    return column[:: -(-len(column) // 50_000)].tolist()


def _from_table(path: Path, model: Model) -> Source:
    """The last columns are the scores. Those before them are labels, even where they look like numbers."""
    from bigpca.sources import text

    location, ending = Location.of(path), path.suffix.lower()
    wanted = component_names(model.n_components)["name"].tolist()
    if ending in PARQUET:
        import pyarrow.parquet

        labels = pyarrow.parquet.read_schema(path).names[: -len(wanted)]
        source = open_source(path, columns=wanted, drop_columns=labels)
    else:
        delimiter = "," if ending == ".csv" else "\t"
        with open(path, encoding="utf-8-sig", errors="replace", newline="") as file:
            labels = next(csv.reader(file, delimiter=delimiter), [])[: -len(wanted)]
        source = text.open_file(
            location, columns=wanted, drop_columns=labels, delimiter=delimiter, header=True, keep_summaries=True
        )
    return source.described(table_reader(location).read_labels(location, labels) if labels else Labels())


def _hdf5_names(path: Path) -> Labels:
    if path.suffix.lower() not in (".h5", ".hdf5"):
        return Labels()
    import h5py

    with h5py.File(path, "r", locking=False) as file:
        return Labels.named(file["samples"][:]) if "samples" in file else Labels()


def _named(samples: Labels) -> Labels:
    """The labels as text. IID or joined cells' barcodes name them, or else a column of mostly distinct values."""
    columns = {name.removeprefix("#"): as_text(column) for name, column in samples.columns.items()}
    if "IID" in columns or not columns:
        return Labels(columns, "IID" if columns else None)
    if list(columns)[:2] == ["cell", "file"]:
        return Labels(columns, "cell")
    distinct = {name: len(set(some := glimpse(column))) / len(some) for name, column in columns.items()}
    key = max(distinct, key=distinct.__getitem__)
    return Labels(columns, key if distinct[key] > 0.5 else None)
