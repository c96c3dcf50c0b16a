"""The rows of a spreadsheet that are no samples: totals, other statistics and footnotes.

A word such as Total can also name a firm, so a row's numbers have to bear its label out.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain

import numpy as np

from bigpca.errors import InputError, listing
from bigpca.sources.base import spans
from bigpca.sources.columns import SAMPLE_ROWS

_PLAIN_TOTALS = ("total", "totals", "grand total", "sum")
_TOTAL = re.compile(r"\b((sub)?totals?|sums?|all|overall)\b|^$")
_MEAN = re.compile(r"\b(average|avg|mean)\b")
_OTHER = re.compile(r"\b(median|mode|(min|max)(imum)?|range|s\.?d|sem?|std?(dev)?|standard|var(iance)?|count|n)\b")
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
    """A parsed table: `read` gives some of its rows, `totals` are those of all, and `labels` its columns of text."""

    def __init__(self, read: Callable[[slice], np.ndarray], totals: Totals, labels: list[np.ndarray]) -> None:
        self._read, self._totals, self._labels = read, totals, labels
        self._step = max(1, _ENTRIES_AT_ONCE // len(totals.sums))

    @np.errstate(all="ignore")
    def samples(self, where: object) -> tuple[slice, tuple[str, ...]]:
        """The rows that are samples, and notes on the others. Totals in among the samples are refused."""
        end = self._totals.rows
        filled = self._above_footnotes(end)
        body = self._above_summaries(Totals(filled, self._totals.sums, self._totals.counts))
        first = int(self._is_total(0, body - self._sum(0, 1)))
        stop, notes = body.rows, [f"Left out the first row, {self._name(0)!r}, which is the sum of the others."] * first
        if (inner := self._inner_total(first, body)) is not None:
            raise InputError(
                f"{where} has totals among its rows, as the row {self._name(inner)!r} shows. Remove them, and any "
                "statistics below. To analyse every row, give keep_summaries=True (--keep-summaries)."
            )
        if stop == end - 1 and (label := self._plain_total(stop)):
            notes.append(f"Left out the last row, which is labelled {label!r}.")
        elif stop == end - 1:
            reason = "is the mean" if self._is_mean(stop, body) else "has no numbers or is the sum"
            notes.append(f"Left out the last row, {self._name(stop)!r}, which {reason} of the others.")
        elif stop < end:
            names = listing(map(self._name, range(stop, end)))
            notes.append(f"Left out the last {end - stop:,} rows, which are summaries or footnotes: {names}.")
        return slice(first, stop), tuple(notes)

    def _above_footnotes(self, end: int) -> int:
        """Footnotes are last rows without a number, from the first whose label is not built like those above."""
        filled = end
        while self._labels and filled > max(2, end - SAMPLE_ROWS) and np.isnan(self._row(filled - 1)).all():
            filled -= 1
        if filled == end or self._plain_total(filled - 1):
            return filled
        names = self._labels[0]
        above = chain(names[: min(filled, SAMPLE_ROWS)], names[max(0, filled - SAMPLE_ROWS) : filled])
        usual = set(map(_pattern, above))
        first = next((row for row in range(filled, end) if _pattern(names[row]) not in usual), end)
        prose = first == end - 1 or any(" " in name for name in names[first:end])  # Else they are codes of some kind.
        return first if prose else end

    def _above_summaries(self, totals: Totals) -> Totals:
        """Without the longest run of last rows of which one is the sum or mean of the rest, and all are statistics."""
        end, body = totals.rows, totals
        for stop in range(end - 1, max(1, end - 1 - _MOST_SUMMARIES), -1):
            totals, below = totals - self._sum(stop, stop + 1), range(stop, end)
            if not (self._says(stop, _TOTAL, _MEAN, _OTHER) or self._is_total(stop, totals)) and stop < end - 1:
                break
            shown = [self._is_total(row, totals) or self._is_mean(row, totals) for row in below]
            rest = (row for row, proof in zip(below, shown, strict=True) if not proof)
            if any(shown) and all(self._says(row, _TOTAL, _MEAN, _OTHER) for row in rest):
                body = totals
        if body.rows == end > 1 and self._plain_total(end - 1):
            return body - self._sum(end - 1, end)
        return body

    def _inner_total(self, first: int, body: Totals) -> int | None:
        """A subtotal, a total with other rows below it, or a last total that the rows above it hold twice."""
        stop, halves = body.rows, Totals(body.rows, body.sums / 2, body.counts)
        if stop < self._totals.rows and self._plain_total(stop) and stop > 3 and self._is_total(stop, halves):
            return stop
        above = self._sum(first, first)
        for row in self._named_totals(first, stop)[:_SUBTOTALS_TRIED].tolist():
            above += self._sum(first + above.rows, row)
            if self._is_total(row, above, named=True):
                return row
        return None

    def _named_totals(self, start: int, stop: int) -> np.ndarray:
        found = np.zeros(stop - start, bool)
        for column in self._labels:
            cells = column[start:stop]
            found |= (np.strings.find(cells, "otal") >= 0) | (np.strings.find(cells, "OTAL") >= 0) | (cells == "Sum")
        return start + np.flatnonzero(found)

    def _is_total(self, row: int, of: Totals, named: bool = False) -> bool:
        """A total may be rounded, and have other figures in some columns. Under any other label, more has to agree."""
        values, named = self._row(row), named or self._says(row, _TOTAL)
        telling = (values == values) & ((values != 0) | (of.sums != 0))
        agree = np.isclose(values, of.sums, 1e-2 if named else 1e-3, 0)[telling]
        striking = np.count_nonzero(agree & ~np.isin(values[telling], range(-9, 10)))  # Single digits agree by chance.
        if not named:
            return bool(of.rows >= 4 and striking >= 2 and 4 * agree.sum() >= 3 * len(agree))
        likely = of.rows >= 2 and 2 * agree.sum() > len(agree)
        return likely and bool(striking or self._plain_total(row) or not self._name(row))

    def _is_mean(self, row: int, of: Totals) -> bool:
        """A sample can lie at the centre, so this also takes the label. Columns that hardly vary tell nothing."""
        if not self._says(row, _MEAN):
            return False
        near = self._read(slice(max(0, of.rows - min(SAMPLE_ROWS, max(2, self._step))), of.rows))
        values, means, spread = self._row(row), of.sums / of.counts, np.fmax.reduce(near) - np.fmin.reduce(near)
        error, rounded = np.abs(values - means), np.any([means.round(places) == values for places in range(7)], axis=0)
        agree = (error <= spread / 1000) | (rounded & (error <= np.minimum(np.abs(means), spread) / 20))
        agree = agree[(values == values) & (spread > 0)]
        return 2 * agree.sum() > len(agree)

    def _plain_total(self, row: int) -> str | None:
        """The row's label, if that is just Total or Sum. One that recurs above it is a category."""
        cells = (column[row] for column in self._labels if column[row].lower().rstrip(":") in _PLAIN_TOTALS)
        return next((cell for cell in cells if not any((column[:row] == cell).any() for column in self._labels)), None)

    def _says(self, row: int, *words: re.Pattern[str]) -> bool:
        """Whether a label of the row has one of `words`, and is no category. Two rows may have no label at all."""
        return any(
            word.search(column[row].lower()) and np.count_nonzero(column == column[row]) <= 1 + (not column[row])
            for column in self._labels
            if column[row] or not any(other[row] for other in self._labels)
            for word in words
        )

    def _name(self, row: int) -> str:
        return self._labels[0][row][:60] if self._labels else ""

    def _row(self, row: int) -> np.ndarray:
        return self._read(slice(row, row + 1))[0]

    def _sum(self, start: int, stop: int) -> Totals:
        parts = (Totals.of(self._read(rows)) for rows in spans([*range(start, stop, self._step), stop]))
        return sum(parts, Totals.of(self._read(slice(0, 0))))


def _pattern(name: str) -> str:
    """With its words and numbers masked, so that S12 is like S7, and unlike "Source: WHO"."""
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", name))
