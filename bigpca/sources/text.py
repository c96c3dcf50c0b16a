"""CSV and TSV files. They are parsed once, a block of lines at a time, into a scratch file of float64."""

from __future__ import annotations

import contextlib
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from bigpca.allowance import allowance
from bigpca.arrays.location import Location
from bigpca.blocks.base import FLOAT64
from bigpca.errors import InputError, listing
from bigpca.labels import Labels, as_text, extend, from_cells, has_formulas
from bigpca.sizes import MB
from bigpca.sources import arrow
from bigpca.sources.array import ArraySource
from bigpca.sources.base import Source
from bigpca.sources.columns import Names, assign_roles, feature_names, find
from bigpca.sources.rounding import check_rounding
from bigpca.sources.scratch import ScratchArray, ScratchFile
from bigpca.sources.streams import in_order
from bigpca.sources.text_layout import decimal_mark, find_layout
from bigpca.sources.text_lines import first_lines, line_blocks
from bigpca.sources.text_parser import Parser

_SNIFFER = 70 * MB  # What loading and running it takes.
_TOTALS = ("total", "totals", "grand total", "sum")
_AVERAGES = ("average", "avg", "mean", "median")
_LAST_ROWS = 20  # So many may be summaries or footnotes.


def open_file(
    location: Location,
    id_column: str | None = None,
    columns: Names = None,
    drop_columns: Names = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
) -> Source:
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal must be '.' or ',', not {decimal!r}.")
    allowance().check_room(location.size(), 0 if "duckdb" in sys.modules else _SNIFFER)
    layout = find_layout(first_lines(location, encoding), location, delimiter, header)
    roles = assign_roles(layout.columns, location, id_column, columns, drop_columns)
    numeric = [layout.columns[position] for position in roles.features]
    mark = decimal or decimal_mark(numeric, layout.dialect.delimiter, location)
    parser = Parser(location, layout, roles.features, list(roles.labels.values()), mark, grouped=decimal is not None)
    table = _Table(len(numeric), list(roles.labels))
    with contextlib.closing(line_blocks(location, encoding, layout)) as blocks:
        in_order(blocks, lambda lines, _: parser.parse(lines), table.append, allowance().lanes)
    pa.default_memory_pool().release_unused()
    parsed = table.rows
    samples, notes = roles.labelled(list(map(from_cells, table.labels.values())), location), layout.notes + roles.notes
    while reason := table.last_is_no_sample():
        notes += (f"Left out the {'row above that' if table.rows < parsed else 'last row'}, {reason}.",)
        table.drop_last()
    if total := table.inner_total():
        raise InputError(
            f"{location} has a row {total!r} that sums those above it. Remove it, and any summaries below."
        )
    if table.rows < parsed:
        samples = samples.take(slice(table.rows))
    if empty := [column.name for column, filled in zip(numeric, table.filled, strict=True) if not filled]:
        notes += (f"Columns without a value: {listing(empty)}. Leave them out with drop_columns (--drop-columns).",)
    source = ArraySource(ScratchArray(table.scratch, (table.rows, len(numeric)), FLOAT64), location)
    notes += check_rounding(source, numeric, location)
    features = feature_names(numeric) if layout.has_header else None
    return source.described(samples, features, files=(location, table.scratch.location), notes=notes)


class _Table:
    """The rows that have been parsed so far."""

    def __init__(self, width: int, labels: list[str]) -> None:
        self.scratch, self.labels = ScratchFile(), {name: as_text([]) for name in labels}
        self.rows, self.sums, self.filled = 0, np.zeros(width), np.zeros(width, bool)
        self.tail: deque[np.ndarray] = deque(maxlen=_LAST_ROWS)

    def append(self, parsed: tuple[np.ndarray, list[Any]]) -> None:
        values, texts = parsed
        self.scratch.write_at(self.rows * self.sums.nbytes, values)
        extend(self.labels, dict(zip(self.labels, map(arrow.to_labels, texts), strict=True)))
        sums = values.sum(axis=0)
        gaps = np.isnan(sums) | (not len(values))
        sums[gaps] = np.nansum(holed := values[:, gaps], axis=0)
        gaps[gaps] = np.isnan(holed).all(axis=0)
        self.rows, self.sums, self.filled = self.rows + len(values), self.sums + sums, self.filled | ~gaps
        self.tail.extend(values[-_LAST_ROWS:].copy())

    def drop_last(self) -> None:
        self.rows, self.sums = self.rows - 1, self.sums - np.nan_to_num(self.tail.pop())

    def last_is_no_sample(self) -> str | None:
        """Why the last row is taken for a summary or a footnote, if it is."""
        if not self.tail:
            return None
        if label := self._label(self.rows - 1, _TOTALS) or self._average():
            return f"which is labelled {label!r}"
        cells, last = [column[self.rows - 1] for column in self.labels.values()], self.tail[-1]
        summed = not any(cells) and np.allclose(2 * last, self.sums, atol=0)
        if self.rows > 2 and cells and (summed or np.isnan(last).all()):
            return f"{cells[0][:60]!r}, which has no numbers or is the sum of the others"
        return None

    def _average(self) -> str | None:
        """The last row's label, if it is an average by that, and by its numbers or a total nearby."""
        if not (label := self._label(self.rows - 1, _AVERAGES)):
            return None
        near = range(self.rows - len(self.tail), len(next(iter(self.labels.values()))))
        beside_total = any(self._label(row, _TOTALS) for row in near)
        return label if beside_total or _mostly_equal(self.tail[-1], self.sums / self.rows) else None

    def inner_total(self) -> str | None:
        """The label of a row near the end that is a total by its name, and by its numbers."""
        above = self.sums
        for row, values in zip(range(self.rows - 1, 1, -1), reversed(self.tail), strict=False):
            above = above - np.nan_to_num(values)
            if (label := self._label(row, _TOTALS)) and _mostly_equal(values, above):
                return label
        return None

    def _label(self, row: int, words: tuple[str, ...]) -> str | None:
        """One of `words` among the labels of `row`. One that recurs above it is a category."""
        columns = list(self.labels.values())
        cells = (column[row] for column in columns if column[row].lower().rstrip(":") in words)
        return next((cell for cell in cells if not any((column[:row] == cell).any() for column in columns)), None)


def _mostly_equal(shown: np.ndarray, exact: np.ndarray) -> bool:
    """A summary row may be rounded, and have other figures in some columns."""
    return bool(np.isclose(shown, exact, rtol=0.01, atol=0).mean() >= 0.5)


def label_batches(location: Location, columns: Sequence[str] | None = None) -> Iterator[Labels]:
    """The named columns, or all, of a table that has a header, as text, a block of rows at a time."""
    layout = find_layout(first_lines(location, "utf-8"), location, None, header=True)
    names = [column.name for column in layout.columns]
    positions = list(range(len(names))) if columns is None else find(columns, names, location)
    parser = Parser(location, layout, [], positions)

    def batches() -> Iterator[dict[str, np.ndarray]]:
        for lines in line_blocks(location, "utf-8", layout):
            yield {names[i]: arrow.to_labels(c) for i, c in zip(positions, parser.parse(lines)[1], strict=True)}

    @cache
    def literal() -> set[str]:
        """The columns whose apostrophes are their own. Only a table that has some is read again for this."""
        return {name for batch in batches() for name, cells in batch.items() if has_formulas(cells)}

    for batch in batches():
        plain = {name: from_cells(cells) for name, cells in batch.items()}
        yield Labels({n: c if plain[n] is c or n in literal() else plain[n] for n, c in batch.items()})


def read_labels(location: Location, columns: Sequence[str] | None = None) -> Labels:
    return Labels.concatenate(list(label_batches(location, columns)))
