"""Finding what to colour samples by: given values, their own labels, or a table matched to them by name."""

from __future__ import annotations

import importlib
import os
from collections import Counter
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

from bigpca.errors import InputError, listing
from bigpca.io.labels import TEXT, Labels, as_text
from bigpca.io.location import Location
from bigpca.io.source import Source
from bigpca.plot.colours import Colouring, colouring_of, plain

PARQUET = (".parquet", ".pq")
_BATCH = 65_536
_ENOUGH_MATCHES = 5000  # To tell which column holds the names.


def colouring_for(scores: Source, color: Any, labels: str | os.PathLike[str] | None) -> tuple[Colouring, str | None]:
    """The colouring, and with the file `labels` a sentence on how its rows were matched."""
    count = scores.shape[0]
    if labels is not None:
        if not isinstance(color, str | None):
            raise TypeError(f"With labels, color must be the name of a column, not {type(color).__name__}.")
        return _from_table(scores.samples, count, color, Location.of(labels))
    if isinstance(color, str):
        column = _column(scores.samples, color, "The samples' labels", " Give a table or .h5ad that has it (--labels).")
        return colouring_of(scores.samples[column], column, count), None
    if color is None:
        return plain(count), None
    name = getattr(color, "name", None)
    return colouring_of(color, name if isinstance(name, str) and not hasattr(color, "dask") else "", count), None


def table_reader(location: Location) -> ModuleType:
    """The module that reads this table's columns as text."""
    if not location.exists():
        raise InputError(f"{location} does not exist. Check the path.")
    name = location.name.lower()
    module = (
        "io.tables.parquet"
        if name.endswith(PARQUET)
        else "single_cell.formats.anndata"
        if name.endswith(".h5ad")
        else "io.tables.text"
    )
    return importlib.import_module(f"bigpca.{module}")


def _batches(location: Location) -> Iterator[Labels]:
    return table_reader(location).label_batches(location)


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
    """The table is read a block at a time, and only the one column is kept."""
    first = next(_batches(location), Labels())
    column = None if color is None else _column(first, color, str(location))
    key = None if samples.names is None else _name_column(samples, column, location)
    others = [name for name in first.columns if name != key]
    if column is None and len(others) != 1:
        raise InputError(f"Say which column of {location} to colour by (--color): {listing(others, 30)}.")
    column = column or others[0]
    if key is None or samples.names is None:
        values = np.concatenate([batch[column] for batch in _batches(location)])
        if len(values) != count:
            raise InputError(
                f"The samples have no names, so {location} needs one row for each, in their order: it has "
                f"{len(values):,} rows under its header, and there are {count:,} samples."
            )
        note = f"The samples have no names, so the {count:,} rows of {location.name} were taken in order."
        return colouring_of(values, column, count), note
    within = "FID" if "FID" in samples.columns else "file"  # What tells samples of the same name apart.
    family = next((name for name in first.columns if _same(name, within) and within in samples.columns), None)
    values, found, clashes = _look_up([samples.names], [key], column, location)
    if family and (clashes or len(np.unique(_hashes([samples.names]))) < count):
        values, found, clashes = _look_up([samples[within], samples.names], [family, key], column, location)
    if clashes:
        raise InputError(f"{location} gives more than one {column} for {listing(clashes)}. Keep one row a sample.")
    note = f"{found.sum():,} of the {count:,} samples were found in the column {key} of {location.name}."
    if len(absent := np.flatnonzero(~found)):
        note += f" The other {len(absent):,}, such as {listing(samples.names[absent[:3]])}, have no label."
    return colouring_of(values, column, count), note


def _name_column(samples: Labels, colour: str | None, location: Location) -> str:
    """The column that is called what the samples' names are called, or else the one in which most are found."""
    assert samples.key is not None and samples.names is not None
    ours, found = np.sort(_hashes([samples.names])), Counter[str]()
    for batch in _batches(location):
        for name, cells in batch.columns.items():
            if name != colour or _same(name, samples.key):
                found[name] += int(np.count_nonzero(_places(np.unique(_hashes([cells])), ours) >= 0))
        if max(found.values(), default=0) >= _ENOUGH_MATCHES:
            break
    if not any(found.values()):
        raise InputError(
            f"No column of {location} holds the samples' names, such as {listing(samples.names[:3])}. "
            "Add a column with those names, under a header row."
        )
    return max(found, key=lambda name: (found[name] > 0 and _same(name, str(samples.key)), found[name]))


def _look_up(
    names: list[np.ndarray], keys: list[str], column: str, location: Location
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Each sample's `column` in the row whose `keys` are its `names`, and whether it has one; or names with two."""
    ours, which = np.unique(_hashes(names), return_inverse=True)
    values, found = np.zeros(len(ours), TEXT), np.zeros(len(ours), bool)
    for batch in _batches(location):
        places = _places(_hashes([batch[key] for key in keys]), ours)
        rows = np.flatnonzero(places >= 0)
        places, cells = places[rows], batch[column][rows]
        values[places[~found[places]]] = cells[~found[places]]
        found[places] = True
        if np.any(clash := values[places] != cells):
            return values, found, list(dict.fromkeys(batch[keys[-1]][rows[clash]].tolist()))
    return values[which], found[which], []


def _hashes(columns: list[np.ndarray]) -> np.ndarray:
    """64 bits that stand for each row's names, in a tenth of the memory that a dictionary of them would take."""
    parts = (
        zip(*(as_text(c[at : at + _BATCH]).tolist() for c in columns), strict=True)
        for at in range(0, len(columns[0]), _BATCH)
    )
    return np.fromiter((hash("\t".join(row)) for part in parts for row in part), np.int64, len(columns[0]))


def _places(wanted: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Where each of `wanted` is in `ordered`, or −1."""
    places = np.searchsorted(ordered, wanted).clip(max=len(ordered) - 1)
    return np.where(ordered[places] == wanted, places, -1)
