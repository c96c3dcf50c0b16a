"""Finding the rows of a text table that may not be data: totals, statistics, footnotes and further header rows.

Only arithmetic leaves a row out. A label, or numbers that merely look odd, raise an error that names the options.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from bigpca.blocks.base import ceil_div
from bigpca.errors import InputError
from bigpca.io.metadata import spans
from bigpca.io.tables.columns import SAMPLE_ROWS
from bigpca.notes import Note

_STATISTIC = re.compile(
    r"(.*total|totals|sum|average|mean|median|(min|max)(imum)?|s\.?d|std?\.? ?(dev)?|standard \w+)( \(.*\))?[.:]?", re.I
)
# The chances of so close a match by accident, below which a row is proved to be a sum, or is in doubt.
_PROOF = 1e-6
_DOUBT = 1e-3
_MOST_SUMMARIES = 20  # The last rows that are examined.
_SUBTOTALS_TRIED = 3
_SAMPLE_COLUMNS = 200
_WATCHED_COLUMNS = 4
_ENTRIES_AT_ONCE = 250_000


@dataclass(frozen=True)
class Totals:
    """The sum and the count of the values in each column, over a number of `rows`."""

    rows: int
    sums: np.ndarray
    counts: np.ndarray

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, values: np.ndarray) -> Totals:
        """Return the totals of a matrix with NaN for missing values."""
        sums = values.sum(axis=0)
        counts = np.full(values.shape[1], len(values))
        has_missing = np.isnan(sums)
        incomplete = values[:, has_missing]
        sums[has_missing] = np.nansum(incomplete, axis=0)
        counts[has_missing] = np.count_nonzero(~np.isnan(incomplete), axis=0)
        return cls(len(values), sums, counts)

    def __add__(self, other: Totals) -> Totals:
        return Totals(self.rows + other.rows, self.sums + other.sums, self.counts + other.counts)

    def __sub__(self, other: Totals) -> Totals:
        return Totals(self.rows - other.rows, self.sums - other.sums, self.counts - other.counts)


class LargestRows:
    """The rows that hold the largest magnitudes of a few columns. A total, wherever it stands, is likely among them."""

    def __init__(self, width: int) -> None:
        self._columns = np.arange(0, width, ceil_div(width, _WATCHED_COLUMNS))
        self._largest = np.zeros(len(self._columns))
        self.rows = np.zeros(len(self._columns), int)

    def add(self, values: np.ndarray, top: int) -> None:
        """Take in the `values` of the rows from `top` on."""
        for i, column in enumerate(self._columns):
            sizes = np.abs(values[:, column])
            largest = np.fmax.reduce(sizes, initial=0)
            if largest > self._largest[i]:
                self._largest[i] = largest
                self.rows[i] = top + np.argmax(sizes == largest)


def refuse_summary_columns(read: Callable[[slice], np.ndarray], rows: slice, names: list[str], where: object) -> None:
    """Raise if, in the first of `rows`, one of the columns `names` is the sum or mean of the others."""
    count = min(SAMPLE_ROWS, max(4, _ENTRIES_AT_ONCE // len(names)))
    samples = read(slice(rows.start, min(rows.stop, rows.start + count))).T
    finder = SummaryFinder(samples.__getitem__, Totals.of(samples), [], where)
    largest = int(np.nansum(np.abs(samples), axis=1).argmax())
    for column in (largest, 0, len(names) - 1):
        if len(names) > 2 and finder.summarises_others(column):
            raise InputError(
                f"{where}: the column {names[column]!r} is the sum or mean of the others, and would be a sample. Leave "
                f"it out with drop_columns (--drop-columns {shlex.quote(names[column])}). If every column is data, "
                "give keep_summaries=True (--keep-summaries)."
            )


class SummaryFinder:
    """Finds the rows of a parsed table that are not data.

    `read` returns some of the table's rows, `totals` are those of all its rows, and `labels` are its columns of text.
    If it has none, `dropped` are the positions in the file of the rows that `drop_rows` took out, in order.
    Rows are compared on at most `_SAMPLE_COLUMNS` columns, taken at even steps.
    """

    def __init__(
        self,
        read: Callable[[slice], np.ndarray],
        totals: Totals,
        labels: list[np.ndarray],
        where: object,
        dropped: Sequence[int] = (),
    ) -> None:
        width = len(totals.sums)
        self._read = read
        self._labels = labels
        self._where = where
        self._dropped = dropped
        self._columns = slice(None, None, width // _SAMPLE_COLUMNS + 1)
        self._rows_at_once = max(1, _ENTRIES_AT_ONCE // width)
        self._totals = Totals(totals.rows, totals.sums[self._columns], totals.counts[self._columns])

    @np.errstate(all="ignore")
    def data_rows(self, header_known: bool, largest: LargestRows) -> tuple[slice, list[Note]]:
        """Return the rows without a first or last one that is the sum of the others, and a note on what is left out.

        Rows without a number under such a total go with it. Any other row in doubt raises an `InputError`.
        """
        n_rows = self._totals.rows
        numbers_end = n_rows  # Below it, no row has a number.
        while numbers_end > max(2, n_rows - SAMPLE_ROWS) and self._is_empty(numbers_end - 1):
            numbers_end -= 1
        start, stop = 0, n_rows
        body = replace(self._totals, rows=numbers_end)  # The totals of the rows from `start` to `numbers_end`.
        if numbers_end > 2:
            without_last = body - self._sum(numbers_end - 1, numbers_end)
            without_first = body - self._sum(0, 1)
            if self._sum_chance(numbers_end - 1, without_last, exact=True) < _PROOF:
                stop = numbers_end = numbers_end - 1
                body = without_last
            elif self._sum_chance(0, without_first, exact=True) < _PROOF:
                start = 1
                body = without_first
        if numbers_end - start > 2:
            self._check_top(start, numbers_end, body, header_known)
            self._check_bottom(start, numbers_end, body)
            self._check_subtotals(start, numbers_end)
            for row in np.unique(largest.rows).tolist():
                if start < row < numbers_end and self._sum_chance(row, body - self._sum(row, row + 1)) < _PROOF:
                    raise self._doubt_error(row, "may be the sum of the others")
        self._check_labels(start, numbers_end, stop)

        left_out = tuple(map(self._name, (*range(start), *range(stop, n_rows))))
        if not left_out:
            return slice(start, stop), []
        text = "Left out {count} as the sum of the others" + (" and the notes below it." if len(left_out) > 1 else ".")
        return slice(start, stop), [Note(text, "change", len(left_out), "row", left_out)]

    @np.errstate(all="ignore")
    def summarises_others(self, row: int) -> bool:
        """Return whether `row` is too near the sum or the mean of all other rows for chance."""
        others = self._totals - self._sum(row, row + 1)
        return min(self._sum_chance(row, others), self._mean_chance(row, others)) < _PROOF

    def _check_top(self, start: int, stop: int, body: Totals, header_known: bool) -> None:
        """Raise if the first row is nearly the sum or mean of the others, or looks like a second header row."""
        others = body - self._sum(start, start + 1)
        if min(self._sum_chance(start, others), self._mean_chance(start, others)) < _DOUBT:
            raise self._doubt_error(start, "may be the sum or mean of the others")
        if not header_known and start == 0 and self._first_row_looks_like_header(min(stop, SAMPLE_ROWS)):
            raise InputError(
                f"{self._where}: {self._subject(0)} may be part of the header, as wavelengths or times are. If it is "
                "data, give header_rows=1 (--header-rows 1). If not, header_rows=2 (--header-rows 2) leaves it out."
            )

    def _check_bottom(self, start: int, stop: int, body: Totals) -> None:
        """Raise if one of the last rows is the sum or mean of the rows above it, or half their sum."""
        first = max(start + 2, stop - _MOST_SUMMARIES)
        above = body - self._sum(first, stop)
        for row in range(first, stop):
            limit = _DOUBT if row == stop - 1 else _PROOF  # Each row further up is another try, so more has to agree.
            chances = (
                self._sum_chance(row, above, exact=True),
                self._sum_chance(row, above),
                self._mean_chance(row, above),
            )
            if min(chances) < limit:
                raise self._doubt_error(row, "may be the sum or mean of the rows above")
            halves = replace(above, sums=above.sums / 2)  # Subtotals hold each row a second time.
            if self._sum_chance(row, halves) < _PROOF:
                raise self._doubt_error(row, "is half the sum of the rows above, so some of those are subtotals")
            above += self._sum(row, row + 1)

    def _check_subtotals(self, start: int, stop: int) -> None:
        """Raise if one of the first rows that are named like a total is the sum of the rows above it."""
        named = np.zeros(stop - start, bool)
        for cells in (column[start:stop] for column in self._labels):
            named |= (np.strings.find(cells, "otal") >= 0) | (np.strings.find(cells, "OTAL") >= 0) | (cells == "Sum")
        above = self._sum(start, start)
        for row in (start + np.flatnonzero(named)[:_SUBTOTALS_TRIED]).tolist():
            above += self._sum(start + above.rows, row)
            if self._sum_chance(row, above) < _DOUBT:
                raise self._doubt_error(row, "may be the sum of the rows above")

    def _check_labels(self, start: int, numbers_end: int, stop: int) -> None:
        """Raise if the first or last row with numbers is named like a statistic, or one without is named oddly."""
        for row, column in product((start, numbers_end - 1), self._labels):
            # A label that recurs is a category.
            if _STATISTIC.fullmatch(column[row][:60]) and np.count_nonzero(column == column[row]) == 1:
                raise self._doubt_error(row, "is named like a summary of the others")
        for row in range(numbers_end, stop):
            if self._has_odd_name(row, range(max(0, numbers_end - SAMPLE_ROWS), numbers_end)):
                remedy = f"If so, give footer_rows={stop - row} (--footer-rows {stop - row})"
                raise self._doubt_error(row, "has no numbers, and may be a footnote", remedy)

    def _doubt_error(self, row: int, reason: str, remedy: str = "") -> InputError:
        if not remedy:
            name = self._labels[0][row] if self._labels else f"row{self._number(row)}"
            remedy = (
                f"Leave out all such rows with drop_rows (--drop-rows {shlex.quote(name)}), or the last N "
                "with footer_rows (--footer-rows N)"
            )
        return InputError(
            f"{self._where}: {self._subject(row)} {reason}. {remedy}. If every row is data, give keep_summaries=True "
            "(--keep-summaries)."
        )

    def _subject(self, row: int) -> str:
        name = self._name(row)
        return f"the row {name!r}" if name else f"row {self._number(row):,}"

    def _number(self, row: int) -> int:
        """Return the number of `row` below the header, from 1, counting the dropped rows too."""
        for position in self._dropped:
            if position <= row:
                row += 1
        return row + 1

    def _sum_chance(self, row: int, totals: Totals, exact: bool = False) -> float:
        """Return about how likely a sample is to be as near the sums in `totals` as `row` is, or 1 if it is not near.

        Near is within 0.1% and the rounding of the terms. If `exact`, it is only within the rounding of decimals.
        """
        values, neighbours = self._with_neighbours(row)
        unit = _last_place(np.vstack([values, neighbours]))
        rounding = unit * 2 * np.sqrt(totals.counts + 1)
        size = np.abs(totals.sums)
        tolerance = np.where(unit < 1, rounding, 0) + 1e-12 * size if exact else rounding / 2 + 1e-3 * size
        return _match_chance(values, neighbours, totals.sums, tolerance, (unit + 2 * tolerance) / size)

    def _mean_chance(self, row: int, totals: Totals) -> float:
        """Return about how likely a sample is to equal the rounded means of `totals` as `row` does, or else 1."""
        values, neighbours = self._with_neighbours(row)
        tolerance = np.maximum(_last_place(values[None]), _last_place(neighbours)) * 0.501 + 1e-12 * np.abs(values)
        value_range = np.fmax.reduce(neighbours) - np.fmin.reduce(neighbours)
        return _match_chance(values, neighbours, totals.sums / totals.counts, tolerance, 8 * tolerance / value_range)

    def _first_row_looks_like_header(self, stop: int) -> bool:
        """Return whether the first row has traits of a header that the rows below it, up to `stop`, lack.

        A header's numbers form a scale or mark groups. An odd name and an odd size only add to that evidence, since
        many a first sample has both: a blank, or the largest country.
        """
        first_compared = 3 if stop > 8 else 1  # The header may go on.
        rows = self._rows(0, stop)
        rows = rows[:, ~np.isnan(rows[0])][[0, *range(first_compared, stop)]]
        n_rows, width = rows.shape
        if n_rows < 3 or not width:
            return False

        def only_in_first(trait: Any) -> bool:
            return bool(trait[0] and not trait[1:].any())

        steps = np.diff(rows)
        varies = steps.any(axis=1)
        ordered = ((steps > 0).all(axis=1) | (steps < 0).all(axis=1)) & (width > 3)
        monotonic = only_in_first(ordered)
        evenly_spaced = width > 2 and only_in_first(np.isclose(steps, steps[:, :1]).all(axis=1) & varies)
        grouped = _marks_groups(rows[0]) and not any(map(_marks_groups, rows[1:]))
        integers = only_in_first((rows == rows.round()).all(axis=1, where=~np.isnan(rows)) & varies)
        low, high = np.fmin.reduce(rows[1:]), np.fmax.reduce(rows[1:])
        far = (np.maximum(low - rows[0], rows[0] - high) > 10 * (high - low)) & (high > low)
        outlier = bool(2 * far.sum() > width)
        odd_name = self._has_odd_name(0, range(first_compared, stop))

        if n_rows < 5:  # So few rows have each trait by chance.
            return sum([monotonic, evenly_spaced, integers, outlier, odd_name]) >= 3
        if odd_name and not self._name(0):
            return True
        if evenly_spaced or grouped:
            return integers or outlier or odd_name or (evenly_spaced and width > 3)
        if integers:
            return outlier or bool(ordered[0])
        # A sample may rise for years, but hardly by steps that only grow or only shrink.
        changes = np.diff(steps[0])
        smooth = bool((changes >= 0).all() or (changes <= 0).all())
        return monotonic and (width > 12 or (width > 6 and (smooth or outlier)) or (outlier and odd_name))

    def _has_odd_name(self, row: int, others: range) -> bool:
        """Return whether the row's name is built like none of the `others`. S12 is like S7, but not like "Note:"."""

        def pattern(at: int) -> str:
            return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", self._name(at)))

        return pattern(row) not in map(pattern, others)

    def _name(self, row: int) -> str:
        return self._labels[0][row][:60] if self._labels else ""

    def _is_empty(self, row: int) -> bool:
        return bool(np.isnan(self._read(slice(row, row + 1))).all())

    def _with_neighbours(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a row, and a few rows above it or, for the first rows, below it."""
        count = min(_MOST_SUMMARIES, max(4, self._rows_at_once))
        start = row - count if row > 1 else row + 1
        return self._rows(row, row + 1)[0], self._rows(max(0, start), min(start + count, self._totals.rows))

    def _rows(self, start: int, stop: int) -> np.ndarray:
        """Return the compared columns of the rows from `start` to `stop`."""
        parts = spans([*range(start, stop, self._rows_at_once), stop]) or [slice(0, 0)]
        return np.concatenate([self._read(rows)[:, self._columns].copy() for rows in parts])

    def _sum(self, start: int, stop: int) -> Totals:
        """Return the totals of the compared columns over the rows from `start` to `stop`."""
        totals = Totals.of(self._rows(0, 0))
        for rows in spans([*range(start, stop, self._rows_at_once), stop]):
            totals += Totals.of(self._rows(rows.start, rows.stop))
        return totals


def _marks_groups(row: np.ndarray) -> bool:
    """Return whether `row` has several values that each recur, in one run apiece or equally often, as batches do."""
    counts = np.unique(row, return_counts=True)[1]
    n_runs = 1 + np.count_nonzero(np.diff(row))
    return bool(len(counts) > 1 and counts.min() > 1 and (n_runs == len(counts) or counts.min() == counts.max()))


def _last_place(rows: np.ndarray) -> np.ndarray:
    """Return, for each column, the value of the last decimal place that any of `rows` uses, such as 0.01."""
    places = np.arange(13)[:, None, None]
    scaled = rows * 10.0**places
    needs_more_places = (np.abs(scaled - scaled.round()) > 1e-14 * np.abs(scaled)).any(axis=1)
    return 10.0 ** -needs_more_places.sum(axis=0)


def _match_chance(
    values: np.ndarray, neighbours: np.ndarray, target: np.ndarray, tolerance: np.ndarray, chances: np.ndarray
) -> float:
    """Return the product of the `chances` of the columns in which `values` match `target`, if most do, or else 1.

    A value that one of the `neighbours` has too, such as zero, is no evidence.
    """
    informative = ~np.isnan(values) & (neighbours != values).all(axis=0)
    matches = informative & (np.abs(values - target) <= tolerance)
    return float(np.prod(np.fmin(chances[matches], 1))) if 2 * matches.sum() > informative.sum() else 1.0
