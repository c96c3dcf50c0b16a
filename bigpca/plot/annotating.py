"""Finding what to colour samples by: given values, their own labels, or a table matched to them by name."""

from __future__ import annotations

import importlib
import os
from typing import Any

import numpy as np

from bigpca.arrays.location import Location
from bigpca.errors import InputError, listing
from bigpca.labels import Labels, as_text
from bigpca.plot.colours import Colouring, colouring_of, plain
from bigpca.sources.base import Source

PARQUET = (".parquet", ".pq")


def colouring_for(scores: Source, color: Any, labels: str | os.PathLike[str] | None) -> tuple[Colouring, str | None]:
    """The colouring, and with the file `labels` a sentence on how its rows were matched."""
    count = scores.shape[0]
    if labels is not None:
        if not isinstance(color, str | None):
            raise TypeError(f"With labels, color must be the name of a column, not {type(color).__name__}.")
        return _from_table(scores.samples, count, color, Location.of(labels))
    if isinstance(color, str):
        column = _column(scores.samples, color, "The samples' labels", " Give a table that has it (--labels).")
        return colouring_of(scores.samples[column], column, count), None
    if color is None:
        return plain(count), None
    name = getattr(color, "name", None)
    return colouring_of(color, name if isinstance(name, str) and not hasattr(color, "dask") else "", count), None


def read_table(location: Location, columns: list[str] | None = None) -> Labels:
    """Columns of a Parquet or text file, as text."""
    if not location.exists():
        raise InputError(f"{location} does not exist. Check the path.")
    module = "parquet" if location.name.lower().endswith(PARQUET) else "text"
    return importlib.import_module(f"bigpca.sources.{module}").read_labels(location, columns)


def as_arrow(column: np.ndarray) -> Any:
    """Trimmed text, for Arrow's hash tables: Python's own would take ten times the memory."""
    import pyarrow as pa

    parts = (np.strings.strip(as_text(column[start : start + 65_536])) for start in range(0, len(column), 65_536))
    return pa.chunked_array([pa.array(part.tolist(), pa.string()) for part in parts], pa.string())


def _column(table: Labels, name: str, what: str, remedy: str = "") -> str:
    """The column `name`, in any letter case."""
    alike = [name] if name in table.columns else [column for column in table.columns if _same(column, name)]
    if len(alike) != 1:
        known = f" The columns are {listing(table.columns, 30)}." if table else ""
        raise InputError(f"{what}: there is no column {name!r} to colour by.{known}{remedy}")
    return alike[0]


def _same(one: str, other: str) -> bool:
    return one.strip("# ").lower() == other.strip("# ").lower()


def _from_table(samples: Labels, count: int, color: str | None, location: Location) -> tuple[Colouring, str]:
    table = read_table(location)
    column = None if color is None else _column(table, color, str(location))
    length = len(next(iter(table.columns.values())))
    if samples.names is None:
        if length != count:
            raise InputError(
                f"The samples have no names, so {location} needs one row for each, in their order: it has {length:,} "
                f"rows under its header, and there are {count:,} samples."
            )
        key, rows, own = None, np.arange(count), None
        note = f"The samples have no names, so the {count:,} rows of {location.name} were taken in order."
    else:
        key, theirs, rows = _match(samples, table, column, location)
        own, found = _places(theirs, theirs), int(np.count_nonzero(rows >= 0))
        note = f"{found:,} of the {count:,} samples were found in the column {key} of {location.name}."
        if found < count:
            absent = samples.names[np.flatnonzero(rows < 0)[:3]]
            note += f" The other {count - found:,}, such as {listing(absent)}, have no label."
    others = [name for name in table.columns if name != key]
    if column is None and len(others) != 1:
        raise InputError(f"Say which column of {location} to colour by (--color): {listing(others, 30)}.")
    column = column or others[0]
    values = np.strings.strip(table[column])
    if key is not None and own is not None:
        used = np.zeros(length + 1, bool)
        used[rows] = True
        if np.any(clash := (values != values[own]) & used[own]):
            raise InputError(
                f"{location} gives more than one {column} for {listing(dict.fromkeys(table[key][clash].tolist()))}. "
                "Keep one row for each sample."
            )
    return colouring_of(np.append(values, as_text([""]))[rows], column, count), note


def _match(samples: Labels, table: Labels, colour: str | None, location: Location) -> tuple[str, Any, np.ndarray]:
    """The column that holds the samples' names, its keys, and each sample's first row in it or −1.

    That is a column called what the names are called, or else the one in which most are found.
    """
    assert samples.key is not None and samples.names is not None
    ours = as_arrow(samples.names)
    candidates = [name for name in table.columns if name != colour or _same(name, samples.key)]
    found = {name: np.count_nonzero(_places(ours, as_arrow(table[name])) >= 0) for name in candidates}
    if not any(found.values()):
        raise InputError(
            f"No column of {location} holds the samples' names, such as {listing(samples.names[:3])}. "
            "Add a column with those names, under a header row."
        )
    key = max(found, key=lambda name: (found[name] > 0 and _same(name, str(samples.key)), found[name]))
    theirs = as_arrow(table[key])
    family = next((name for name in table.columns if _same(name, "FID")), None)
    if family and "FID" in samples.columns and (len(ours.unique()) < len(ours) or len(theirs.unique()) < len(theirs)):
        ours, theirs = as_arrow(samples["FID"] + "\t" + samples.names), as_arrow(table[family] + "\t" + table[key])
    return key, theirs, _places(ours, theirs)


def _places(names: Any, within: Any) -> np.ndarray:
    import pyarrow.compute

    return pyarrow.compute.index_in(names, within.combine_chunks()).fill_null(-1).to_numpy()
