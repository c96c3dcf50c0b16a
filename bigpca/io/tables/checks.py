"""The steps that every kind of table takes once it is read: checking its labels and values, and leaving out rows."""

from __future__ import annotations

import fnmatch
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from bigpca.blocks.base import ceil_div
from bigpca.errors import InputError, listing
from bigpca.io.labels import Labels
from bigpca.io.source import Source
from bigpca.io.tables.columns import (
    NAMES_AT_ONCE,
    Column,
    Names,
    Roles,
    holds_numbers,
    is_number_like,
    is_word,
    name_list,
    not_a_number_error,
    refuse_tallies,
    split_names,
)
from bigpca.notes import Note

_SAMPLED_CELLS = 2000  # Taken from all over a column of labels to confirm its role.
_LARGE_INTEGER = re.compile(r" *[-+]?\d{16,20} *")
# Rounding errors as shares of a column's range: above the first is a note, and above the second an error.
_NEGLIGIBLE_ROUNDING = 1e-6
_TOLERABLE_ROUNDING = 1e-4


def with_labels(source: Source, labels: Labels, roles: Roles, features: Sequence[Column], where: object) -> Source:
    """Return the `source` of a typed table's `features` with its `labels` and notes, once both have been checked."""
    notes = check_rounding(source, features, where)
    return source.with_metadata(checked_labels(labels, roles, where)).with_notes(*roles.notes, *notes)


def checked_labels(labels: Labels, roles: Roles, where: object) -> Labels:
    """Return a table's `labels`, keyed by the first. Raises if one that began with words is mostly numbers.

    As a label, such a column would be a feature lost.
    """
    for name, position in roles.labels.items():
        if position not in roles.inferred_labels:
            continue
        cells = labels[name]
        sample = cells[:: ceil_div(len(cells), _SAMPLED_CELLS)].tolist()
        if any(map(is_number_like, sample)) and holds_numbers(sample):
            row = next(row for row, cell in enumerate(cells) if is_word(cell))
            raise not_a_number_error(where, f"row {row + 1:,}", name, cells[row])
    return replace(labels, key=next(iter(roles.labels), None), levels=roles.levels)


def check_rounding(source: Source, columns: Sequence[Column], where: object) -> list[Note]:
    """Return notes on the feature `columns` whose integers float64 rounds, or raise if that would blur one.

    A column is read from `source` only if its first cells suggest such rounding.
    """
    notes = []
    next_feature = 0
    for column in columns:
        feature = next_feature
        next_feature += column.width
        large = list(map(int, filter(_LARGE_INTEGER.fullmatch, column.cells)))
        if not large:
            continue
        spacing = math.ulp(max(map(abs, large)))
        sampled_range = max(large) - min(large)
        if spacing <= max(1, _NEGLIGIBLE_ROUNDING * sampled_range):
            continue
        values = source.select(features=[feature]).to_dask()
        share = spacing / (max(sampled_range, float(np.nanmax(values) - np.nanmin(values))) or math.inf)
        if share > _TOLERABLE_ROUNDING:
            raise InputError(
                f"{where}, column {column.name!r}: whole numbers such as {large[0]} would be rounded to multiples "
                f"of {spacing:,.0f}, and differ too little for that. Subtract the smallest from them, or name the "
                "column in id_column or drop_columns (--id-column, --drop-columns)."
            )
        if share > _NEGLIGIBLE_ROUNDING:
            text = f"A column is rounded to multiples of {spacing:,.0f}, {share:.0e} of its range."
            notes.append(Note(text, "change", names=(column.name,)))  # Transposed, it would be a sample's name.
    return notes


def select_rows(source: Source, where: object, drop_rows: Names, keep_summaries: bool) -> Source:
    """Return a typed table without the rows in `drop_rows`. Unless `keep_summaries`, raises if tally rows remain.

    Text tables take the same two steps, but leave rows out while they are parsed.
    """
    if row_filter := RowFilter(drop_rows):
        wanted = row_filter.wanted(source.samples.columns.values(), source.shape[0])
        row_filter.check_found(where)
        if not wanted.any():
            raise InputError(f"No row of {where} is left. Check drop_rows.")
        source = source.select(samples=wanted)
    if not keep_summaries:
        refuse_tally_rows(source.samples, where)
    return source


def refuse_tally_rows(labels: Labels, where: object) -> None:
    """Raise if a row is named like an aligner's tally in the column that names the rows, or in the one after it."""
    names = list(labels.columns)
    first = names.index(labels.key) if labels.key else 0
    for name in names[first : first + 2]:
        refuse_tallies(labels[name], where, "rows")


class RowFilter:
    """Finds the rows that the option `drop_rows` names. It is false if that names none."""

    def __init__(self, drop_rows: Names) -> None:
        self._given = name_list(drop_rows)
        self._names = {*self._given, *split_names(self._given, ())}
        self._patterns = list(filter(_is_pattern, self._names))
        self._found: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._given)

    def wanted(self, labels: Iterable[np.ndarray], n_rows: int) -> np.ndarray:
        """Return a mask of the rows that have no name to be dropped in any of the columns `labels`."""
        dropped = np.zeros(n_rows, bool)
        for column in labels:
            for start in range(0, n_rows, NAMES_AT_ONCE):
                cells = column[start : start + NAMES_AT_ONCE].tolist()
                matches = self._names.intersection(cells)
                self._found |= matches
                for pattern in self._patterns:
                    matches.update(fnmatch.filter(cells, pattern))
                dropped[start : start + len(cells)] |= np.fromiter(map(matches.__contains__, cells), bool, len(cells))
        return ~dropped

    def check_found(self, where: object) -> None:
        """Raise if no row so far had one of the names. A pattern need not match."""
        names = split_names(self._given, self._found)
        if absent := [name for name in names if name not in self._found and not _is_pattern(name)]:
            raise InputError(
                f"{where} has no row {listing(absent)}. Check drop_rows (--drop-rows). "
                "If only some inputs have that row, end its name with *."
            )


def _is_pattern(name: str) -> bool:
    return "*" in name or "?" in name
