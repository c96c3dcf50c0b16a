"""Rows of a text table that may not be data: totals, statistics, footnotes and further header rows.

Only arithmetic leaves a row out. A label, or numbers that merely look odd, raise an error that names the options.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

from bigpca.errors import InputError
from bigpca.io.metadata import spans
from bigpca.io.tables.columns import SAMPLE_ROWS
from bigpca.notes import Note

_STATISTIC = re.compile(
    r"(.*total|totals|sum|average|mean|median|(min|max)(imum)?|s\.?d|std?\.? ?(dev)?|standard \w+)( \(.*\))?[.:]?", re.I
)
_PROOF, _DOUBT = 1e-6, 1e-3  # Chances that a sample would match a sum or mean as closely.
_MOST_SUMMARIES = 20
_SUBTOTALS_TRIED = 3
_ENTRIES_AT_ONCE = 250_000


@dataclass(frozen=True)
class Totals:
    """Each column's sum and number of values, over some `rows`."""

    rows: int
    sums: np.ndarray
    counts: np.ndarray

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, values: np.ndarray) -> Totals:
        sums, counts = values.sum(axis=0), np.full(values.shape[1], len(values))
        holed = values[:, gaps := np.isnan(sums)]
        sums[gaps], counts[gaps] = np.nansum(holed, axis=0), np.count_nonzero(holed == holed, axis=0)
        return cls(len(values), sums, counts)

    def __add__(self, other: Totals) -> Totals:
        return Totals(self.rows + other.rows, self.sums + other.sums, self.counts + other.counts)

    def __sub__(self, other: Totals) -> Totals:
        return Totals(self.rows - other.rows, self.sums - other.sums, self.counts - other.counts)


class Sheet:
    """A parsed table: `read` gives some of its rows, `totals` are those of all, and `labels` its columns of text.

    Rows are compared on at most `SAMPLE_ROWS` columns, taken at even steps.
    """

    def __init__(
        self, read: Callable[[slice], np.ndarray], totals: Totals, labels: list[np.ndarray], where: object
    ) -> None:
        width = len(totals.sums)
        self._read, self._labels, self._where = read, labels, where
        self._columns, self._step = slice(None, None, width // SAMPLE_ROWS + 1), max(1, _ENTRIES_AT_ONCE // width)
        self._totals = Totals(totals.rows, totals.sums[self._columns], totals.counts[self._columns])

    @np.errstate(all="ignore")
    def data_rows(self, header_known: bool) -> tuple[slice, list[Note]]:
        """The rows without a first or last one that is the sum of the others, and a note on what is left out.

        Rows without a number under such a total go with it. Any other row in doubt raises an `InputError`.
        """
        end = filled = self._totals.rows
        while filled > max(2, end - SAMPLE_ROWS) and np.isnan(self._read(slice(filled - 1, filled))).all():
            filled -= 1
        body = Totals(filled, self._totals.sums, self._totals.counts)
        start, stop, last = 0, end, filled - 1
        if filled > 2 and self._sum_chance(last, without := body - self._sum(last, filled), True) < _PROOF:
            stop, filled, body = last, last, without
        elif filled > 2 and self._sum_chance(0, without := body - self._sum(0, 1), True) < _PROOF:
            start, body = 1, without
        if filled - start > 2:
            self._check_top(start, filled, body, header_known)
            self._check_bottom(start, filled, body)
            self._check_subtotals(start, filled)
        self._check_labels(start, filled, stop)
        if not (names := tuple(map(self._name, (*range(start), *range(stop, end))))):
            return slice(start, stop), []
        text = "Left out {count} as the sum of the others" + (" and the notes below it." if len(names) > 1 else ".")
        return slice(start, stop), [Note(text, "change", len(names), "row", names)]

    def _check_top(self, start: int, stop: int, body: Totals, header_known: bool) -> None:
        if self._sum_chance(start, body - self._sum(start, start + 1)) < _DOUBT:
            raise self._doubt(start, "may be the sum of the others")
        if not (header_known or start) and self._looks_like_names(min(stop, SAMPLE_ROWS)):
            remedy = "If so, give header_rows=2 (--header-rows 2)"
            raise self._doubt(0, "may be part of the header, as wavelengths or units are", remedy)

    def _check_bottom(self, start: int, stop: int, body: Totals) -> None:
        """Raise for one of the last rows that is the sum or mean of the rows above it, or half their sum."""
        first = max(start + 2, stop - _MOST_SUMMARIES)
        above = body - self._sum(first, stop)
        for row in range(first, stop):
            # Each row further up is another try, so more has to agree.
            chance = _DOUBT if row == stop - 1 else _PROOF
            halves = Totals(above.rows, above.sums / 2, above.counts)  # Subtotals hold each row a second time.
            if (
                min(self._sum_chance(row, above, True), self._sum_chance(row, above), self._mean_chance(row, above))
                < chance
            ):
                raise self._doubt(row, "may be the sum or mean of the rows above")
            if self._sum_chance(row, halves) < _PROOF:
                raise self._doubt(row, "is half the sum of the rows above, so some of those are subtotals")
            above += self._sum(row, row + 1)

    def _check_subtotals(self, start: int, stop: int) -> None:
        named = np.zeros(stop - start, bool)
        for cells in (column[start:stop] for column in self._labels):
            named |= (np.strings.find(cells, "otal") >= 0) | (np.strings.find(cells, "OTAL") >= 0) | (cells == "Sum")
        above = self._sum(start, start)
        for row in (start + np.flatnonzero(named)[:_SUBTOTALS_TRIED]).tolist():
            above += self._sum(start + above.rows, row)
            if self._sum_chance(row, above) < _DOUBT:
                raise self._doubt(row, "may be the sum of the rows above")

    def _check_labels(self, start: int, filled: int, stop: int) -> None:
        """Raise if the first or last row with numbers is named like a statistic, or one without is named oddly."""
        for row, column in product((start, filled - 1), self._labels):
            # A label that recurs is a category.
            if _STATISTIC.fullmatch(column[row][:60]) and np.count_nonzero(column == column[row]) == 1:
                raise self._doubt(row, "is named like a summary of the others")
        for row in range(filled, stop):
            if self._has_odd_label(row, slice(max(0, filled - SAMPLE_ROWS), filled)):
                remedy = f"If so, give footer_rows={stop - row} (--footer-rows {stop - row})"
                raise self._doubt(row, "has no numbers, and may be a footnote", remedy)

    def _doubt(self, row: int, reason: str, remedy: str = "") -> InputError:
        name = self._name(row)
        which, by_name = (f"the row {name!r}", shlex.quote(name)) if name else (f"row {row + 1:,}", "NAME")
        remedy = remedy or (
            f"Leave out all such rows with drop_rows (--drop-rows {by_name}), or the last N with footer_rows "
            "(--footer-rows N)"
        )
        return InputError(
            f"{self._where}: {which} {reason}. {remedy}. If every row is data, give keep_summaries=True "
            "(--keep-summaries)."
        )

    def _sum_chance(self, row: int, of: Totals, exact: bool = False) -> float:
        """About how likely a sample is to be as near the sums `of` other rows as `row` is, or 1 if it is not near.

        Near is within 0.1% and the rounding of the terms. If `exact`, it is only within the rounding of decimals.
        """
        values, others = self._with_neighbours(row)
        unit = _last_place(np.vstack([values, others]))
        rounding = unit * 2 * np.sqrt(of.counts + 1)
        size = np.abs(of.sums)
        tolerance = rounding * (unit < 1) + 1e-12 * size if exact else rounding / 2 + 1e-3 * size
        return _chance(values, others, of.sums, tolerance, (unit + 2 * tolerance) / size)

    def _mean_chance(self, row: int, of: Totals) -> float:
        """The same for the means."""
        values, others = self._with_neighbours(row)
        tolerance = np.maximum(_last_place(values[None]), _last_place(others)) * 0.501 + 1e-12 * np.abs(values)
        spread = np.fmax.reduce(others) - np.fmin.reduce(others)
        return _chance(values, others, of.sums / of.counts, tolerance, 8 * tolerance / spread)

    def _looks_like_names(self, stop: int) -> bool:
        """Whether the first row has traits of a header that the rows below it, up to `stop`, lack."""
        skip = 3 if stop > 8 else 1  # The header may go on.
        rows = self._rows(0, stop)
        rows = rows[:, ~np.isnan(rows[0])][[0, *range(skip, stop)]]
        if len(rows) < 3 or not (width := rows.shape[1]):
            return False
        steps, low, high = np.diff(rows), np.fmin.reduce(rows[1:]), np.fmax.reduce(rows[1:])
        ordered = ((steps > 0).all(axis=1) | (steps < 0).all(axis=1)) & (width > 3)
        even = np.isclose(steps, steps[:, :1]).all(axis=1) & steps.any(axis=1) & (width > 2)
        whole = (rows == rows.round()).all(axis=1, where=rows == rows) & steps.any(axis=1)
        is_ordered, is_even, is_whole = (bool(trait[0] and not trait[1:].any()) for trait in (ordered, even, whole))
        far = (np.maximum(low - rows[0], rows[0] - high) > 10 * (high - low)) & (high > low)
        odd_label = self._has_odd_label(0, slice(skip, stop))
        is_far = bool(2 * far.sum() > width)
        traits = is_ordered + is_even + is_whole + is_far + odd_label
        if len(rows) < 5:  # So few rows have each trait by chance.
            return traits >= 3
        unlabelled = odd_label and not self._name(0)
        return unlabelled or is_far or (width > 6 and (is_ordered or is_even)) or traits >= 2

    def _has_odd_label(self, row: int, others: slice) -> bool:
        """Whether the row's name is built like none of the `others`: S12 is like S7, and unlike "Source: WHO"."""
        names = [self._name(at) for at in (row, *range(others.start, others.stop))]
        own, *usual = (re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", name)) for name in names)
        return own not in usual

    def _name(self, row: int) -> str:
        return self._labels[0][row][:60] if self._labels else ""

    def _with_neighbours(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """A row, and a few rows above it or, for the first rows, below it."""
        count = min(_MOST_SUMMARIES, max(4, self._step))
        start, stop = (row - count, row) if row > 1 else (row + 1, row + 1 + count)
        return self._rows(row, row + 1)[0], self._rows(max(0, start), min(stop, self._totals.rows))

    def _rows(self, start: int, stop: int) -> np.ndarray:
        parts = spans([*range(start, stop, self._step), stop]) or [slice(0, 0)]
        return np.concatenate([self._read(rows)[:, self._columns].copy() for rows in parts])

    def _sum(self, start: int, stop: int) -> Totals:
        parts = spans([*range(start, stop, self._step), stop])
        return sum((Totals.of(self._rows(rows.start, rows.stop)) for rows in parts), Totals.of(self._rows(0, 0)))


def _last_place(rows: np.ndarray) -> np.ndarray:
    """For each column, the value of the last decimal place that any of `rows` uses, such as 0.01."""
    places = np.arange(13)[:, None, None]
    scaled = rows * 10.0**places
    finer = (np.abs(scaled - scaled.round()) > 1e-14 * np.abs(scaled)).any(axis=1)
    return 10.0 ** -finer.sum(axis=0)


def _chance(
    values: np.ndarray, others: np.ndarray, target: np.ndarray, tolerance: np.ndarray, odds: np.ndarray
) -> float:
    """The product of the `odds` of the columns in which `values` match `target`, if most do, and otherwise 1.

    A value that one of the `others` has too, such as zero, says nothing.
    """
    telling = (values == values) & (others != values).all(axis=0)
    match = telling & (np.abs(values - target) <= tolerance)
    return float(np.prod(np.fmin(odds[match], 1))) if 2 * match.sum() > telling.sum() else 1.0
