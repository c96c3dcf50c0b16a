"""Finding the values to colour samples by: given ones, the samples' own labels, or a table matched to them by name.

A table may describe millions of samples, so it is read a block at a time and names are compared by their hashes.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bigpca import registry
from bigpca.errors import InputError, listing
from bigpca.io.labels import TEXT, Labels, as_text
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.io.source import Source
from bigpca.plot.colours import Colouring, batches, colouring_of, plain

_ENOUGH_MATCHES = 5000  # Matched names after which it is clear which column holds them.


@dataclass(frozen=True)
class LabelTable:
    """A file whose rows describe samples: a text table, or a format in `registry.LABEL_TABLES`."""

    location: Location
    reader: Callable[..., Iterator[Labels]]

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> LabelTable:
        """Return the table at `path`. This imports the libraries that read it, and reads nothing."""
        location = Location.of(path)
        if not location.exists():
            raise InputError(f"{location} does not exist. Check the path.")
        ending = os.path.splitext(location.name.lower())[1]
        return cls(location, registry.load(registry.LABEL_TABLES.get(ending, "io.tables.text:label_batches")))

    def label_batches(self, limits: ReadLimits, columns: Sequence[str] | None = None) -> Iterator[Labels]:
        """Yield the named `columns`, or all, as text, a block of rows at a time."""
        options = {} if columns is None else {"columns": columns}
        return self.reader(self.location, limits=limits, **options)


class _Found(NamedTuple):
    """The result of looking samples up in a table."""

    values: np.ndarray  # Each sample's value, or "" if it has no row.
    has_row: np.ndarray
    conflicts: list[str]  # Names that have two different values. If there are any, the arrays are not to be used.


def colouring_for(
    scores: Source, color: ArrayLike | str | None, labels: str | os.PathLike[str] | None, limits: ReadLimits
) -> tuple[Colouring, str | None]:
    """Return the samples' colours and, if they come from the file `labels`, a sentence on how its rows were matched.

    `color` is a value for each sample, or the name of a column of `labels` or else of the samples' own labels.
    """
    count = scores.shape[0]
    if labels is not None:
        if not isinstance(color, str | None):
            raise TypeError(f"With labels, color must be the name of a column, not {type(color).__name__}.")
        return _from_table(scores.samples, count, color, LabelTable.at(labels), limits)
    if color is None:
        return plain(count), None
    if isinstance(color, str):
        remedy = " Give a table or .h5ad that has it (--labels)."
        column = _find_column(scores.samples, color, "The samples' labels", remedy)
        return colouring_of(scores.samples[column], column, count), None
    title = getattr(color, "name", None)
    if not isinstance(title, str) or hasattr(color, "dask"):  # The name of a Dask array is a hash.
        title = ""
    return colouring_of(color, title, count), None


def _find_column(table: Labels, name: str, owner: str, remedy: str = "") -> str:
    """Return the column `name` as `table` spells it. `owner` is what an error calls the table."""
    if name in table.columns:
        return name
    alike = [column for column in table.columns if _same_name(column, name)]
    if len(alike) != 1:
        known = f" The columns are {listing(table.columns, 30)}." if table else ""
        raise InputError(f"{owner}: there is no column {name!r} to colour by.{known}{remedy}")
    return alike[0]


def _same_name(one: str, other: str) -> bool:
    """Whether two column names differ only in letter case or a leading "#"."""
    return one.strip("# ").lower() == other.strip("# ").lower()


def _from_table(
    samples: Labels, count: int, color: str | None, table: LabelTable, limits: ReadLimits
) -> tuple[Colouring, str]:
    """Return the colouring by a column of `table`, and a sentence on the matching. Only that column is held."""
    location = table.location
    header = next(table.label_batches(limits), Labels())
    column = None if color is None else _find_column(header, color, str(location))
    key = None if samples.names is None else _name_column(samples, column, table, limits)
    if column is None:
        others = [name for name in header.columns if name != key]
        if len(others) != 1:
            raise InputError(f"Say which column of {location} to colour by (--color): {listing(others, 30)}.")
        column = others[0]
    if key is None:
        values, sentence = _values_in_order(count, column, table, limits)
    else:
        values, sentence = _values_by_name(samples, key, column, list(header.columns), table, limits)
    return colouring_of(values, column, count), sentence


def _values_in_order(count: int, column: str, table: LabelTable, limits: ReadLimits) -> tuple[np.ndarray, str]:
    """Return `column` for samples without names, which needs a row for each, and a sentence that says so."""
    values = np.concatenate([batch[column] for batch in table.label_batches(limits)])
    if len(values) != count:
        raise InputError(
            f"The samples have no names, so {table.location} needs one row for each, in their order: it has "
            f"{len(values):,} rows under its header, and there are {count:,} samples."
        )
    return values, f"The samples have no names, so the {count:,} rows of {table.location.name} were taken in order."


def _values_by_name(
    samples: Labels, key: str, column: str, header: list[str], table: LabelTable, limits: ReadLimits
) -> tuple[np.ndarray, str]:
    """Return each sample's `column` from the row that has its name in `key`, and a sentence on how many were found.

    Where names repeat, the family or the input file tells the samples apart, if the table has that column too.
    """
    names = samples.names
    assert names is not None
    found = _look_up({key: names}, column, table, limits)
    qualifier = "FID" if "FID" in samples.columns else "file"
    theirs = [name for name in header if _same_name(name, qualifier)]
    can_qualify = theirs and qualifier in samples.columns and theirs[0] != key
    if can_qualify and (found.conflicts or len(np.unique(_hashes([names]))) < len(names)):
        found = _look_up({theirs[0]: samples[qualifier], key: names}, column, table, limits)
    if found.conflicts:
        raise InputError(
            f"{table.location} gives more than one {column} for {listing(found.conflicts)}. Keep one row a sample."
        )
    matched = found.has_row.sum()
    sentence = f"{matched:,} of the {len(names):,} samples were found in the column {key} of {table.location.name}."
    absent = np.flatnonzero(~found.has_row)
    if len(absent):
        sentence += f" The other {len(absent):,}, such as {listing(names[absent[:3]])}, have no label."
    return found.values, sentence


def _name_column(samples: Labels, colour_column: str | None, table: LabelTable, limits: ReadLimits) -> str:
    """Return the column that holds the samples' names: the one called as theirs is, or else the one with the most."""
    key, names = samples.key, samples.names
    assert key is not None and names is not None
    ours = np.sort(_hashes([names]))
    matches: Counter[str] = Counter()
    for batch in table.label_batches(limits):
        for column, cells in batch.columns.items():
            if column != colour_column or _same_name(column, key):
                matches[column] += int(np.count_nonzero(_search(np.unique(_hashes([cells])), ours) >= 0))
        if max(matches.values(), default=0) >= _ENOUGH_MATCHES:
            break
    candidates = [column for column, count in matches.items() if count]
    if not candidates:
        raise InputError(
            f"No column of {table.location} holds the samples' names, such as {listing(names[:3])}. "
            "Add a column with those names, under a header row."
        )
    return max(candidates, key=lambda column: (_same_name(column, key), matches[column]))


def _look_up(keys: dict[str, np.ndarray], column: str, table: LabelTable, limits: ReadLimits) -> _Found:
    """Find each sample's `column` in `table`. `keys` has the samples' values for the columns that identify a row."""
    ours, inverse = np.unique(_hashes(list(keys.values())), return_inverse=True)
    values = np.zeros(len(ours), TEXT)
    has_row = np.zeros(len(ours), bool)
    for batch in table.label_batches(limits):
        theirs = [batch[key] for key in keys]
        positions = _search(_hashes(theirs), ours)
        rows = np.flatnonzero(positions >= 0)
        positions = positions[rows]
        cells = batch[column][rows]
        new = ~has_row[positions]
        values[positions[new]] = cells[new]
        has_row[positions] = True
        differs = values[positions] != cells
        if differs.any():
            return _Found(values, has_row, list(dict.fromkeys(theirs[-1][rows[differs]].tolist())))
    return _Found(values[inverse], has_row[inverse], [])


def _hashes(columns: list[np.ndarray]) -> np.ndarray:
    """Return a 64-bit hash of each row of `columns`. They take a tenth of the memory of a dictionary of the names."""

    def rows() -> Iterator[tuple[str, ...]]:
        for pieces in zip(*map(batches, columns), strict=True):
            yield from zip(*(as_text(piece).tolist() for piece in pieces), strict=True)

    return np.fromiter((hash("\t".join(row)) for row in rows()), np.int64, len(columns[0]))


def _search(wanted: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Return the position of each of `wanted` in the sorted array `ordered`, or −1 where it is absent."""
    positions = np.searchsorted(ordered, wanted).clip(max=len(ordered) - 1)
    return np.where(ordered[positions] == wanted, positions, -1)
