"""CSV and TSV files. They are parsed once, a block of lines at a time, into a scratch file of float64.

`text_layout` infers how a table is written, `text_lines` cuts the file into blocks, `text_parser` converts each
block, and `summary_rows` looks for rows that are not data.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import compress

import numpy as np
import pyarrow as pa

from bigpca.blocks.base import FLOAT64
from bigpca.errors import InputError
from bigpca.io.arrays.base import STORED_ROWS, ArraySource
from bigpca.io.labels import Labels, as_text, extend, from_cells, has_formulas
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.io.scratch import ScratchArray, ScratchFile
from bigpca.io.source import Source
from bigpca.io.streams import in_order
from bigpca.io.tables import arrow
from bigpca.io.tables.checks import RowFilter, check_rounding, checked_labels, refuse_tally_rows
from bigpca.io.tables.columns import Column, Names, Roles, assign_roles, feature_names, find_columns
from bigpca.io.tables.summary_rows import LargestRows, SummaryFinder, Totals, refuse_summary_columns
from bigpca.io.tables.text_layout import TextLayout, decimal_mark, find_layout
from bigpca.io.tables.text_lines import first_lines, line_blocks, without_footer
from bigpca.io.tables.text_parser import ParsedBlock, Parser
from bigpca.notes import Note

_TOTAL_NAME = re.compile(r"(grand |row )?totals?|sum", re.I)
_FEWEST_ROW_NUMBERS = 8  # It takes so many consecutive integers to show that a column counts the rows.


def open_file(
    location: Location,
    limits: ReadLimits,
    id_column: str | None = None,
    columns: Names = None,
    drop_columns: Names = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
    keep_summaries: bool = False,
    header_rows: int | None = None,
    footer_rows: int = 0,
    drop_rows: Names = None,
    sample_dims: object = None,
) -> Source:
    """Parse a text table, and return its rows of data as a source. The options are those of `bigpca.open`.

    `sample_dims` is `STORED_ROWS` if the table is going to be transposed.
    """
    if sample_dims is not None and sample_dims is not STORED_ROWS:
        raise InputError(f"The option sample_dims does not apply to {location}. If its columns are samples, transpose.")
    if header_rows is not None:
        _check_count("header_rows", header_rows, 1)
    _check_count("footer_rows", footer_rows, 0)
    lines = first_lines(location, encoding, limits, header_rows or 1)
    layout = find_layout(lines, location, delimiter, header, header_rows)
    del lines
    roles = assign_roles(layout.columns, location, id_column, columns, drop_columns)
    table = ParsedTable(location, layout, roles, limits)
    table.parse(encoding, decimal, drop_rows, footer_rows)
    if keep_summaries:
        return table.source(slice(0, table.totals.rows))
    refuse_tally_rows(Labels(table.labels), location)
    finder = SummaryFinder(table.read, table.totals, list(table.labels.values()), location, table.dropped)
    rows, notes = finder.data_rows(header_known=header_rows is not None or not layout.has_header, largest=table.largest)
    if sample_dims is STORED_ROWS:
        refuse_summary_columns(table.read, rows, [column.name for column in table.features], location)
    return table.source(rows).with_notes(*notes)


def _check_count(option: str, count: object, least: int) -> None:
    if not isinstance(count, int | np.integer) or count < least:
        raise InputError(f"{option} must be a whole number of at least {least}, not {count!r}.")


class ParsedTable:
    """The numbers of a text table in a scratch file, and its columns of labels in memory. `parse` fills them."""

    def __init__(self, location: Location, layout: TextLayout, roles: Roles, limits: ReadLimits) -> None:
        self.location = location
        self.layout = layout
        self.roles = roles
        self.limits = limits
        self.features = [layout.columns[position] for position in roles.features]
        self.scratch = ScratchFile()
        self.labels = {name: as_text([]) for name in roles.labels}
        self.totals = Totals.of(np.empty((0, len(self.features))))  # Of the rows that were stored.
        self.largest = LargestRows(len(self.features))
        self.dropped: list[int] = []  # The positions of the dropped rows, if there are no labels.
        self.rows_parsed = 0  # Including those that were dropped.
        self._row_bytes = len(self.features) * FLOAT64.itemsize

    def parse(self, encoding: str, decimal: str | None, drop_rows: Names, footer_rows: int = 0) -> None:
        """Store the rows below the header, but not the last `footer_rows` or those with a label in `drop_rows`.

        In a table without labels, the rows go by the names row1, row2 and so on.
        """
        if decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {decimal!r}.")
        parser = Parser(
            self.location,
            self.layout,
            self.roles.features,
            list(self.roles.labels.values()),
            decimal or decimal_mark(self.features, self.layout.dialect.delimiter, self.location),
            grouped=decimal is not None,
        )
        row_filter = RowFilter(drop_rows)
        threads = 1 if parser.by_rows else self.limits.decoders  # Python's own reader gains nothing from threads.
        with contextlib.closing(line_blocks(self.location, encoding, self.layout, self.limits)) as blocks:
            body = without_footer(blocks, self.layout.dialect, footer_rows) if footer_rows else blocks
            in_order(body, lambda lines, _: parser.parse(lines), lambda block: self._append(block, row_filter), threads)
        pa.default_memory_pool().release_unused()
        row_filter.check_found(self.location)
        if not self.totals.rows:
            raise InputError(f"No row of {self.location} is left. Check footer_rows and drop_rows.")

    def _append(self, block: ParsedBlock, row_filter: RowFilter) -> None:
        values = block.values
        labels = list(map(arrow.to_labels, block.labels))
        positions = range(self.rows_parsed, self.rows_parsed + len(values))
        self.rows_parsed += len(values)
        if row_filter:
            wanted = row_filter.wanted(labels or [as_text(f"row{i + 1}" for i in positions)], len(values))
            if not labels:
                self.dropped += compress(positions, ~wanted)
            values = values[wanted]
            labels = [cells[wanted] for cells in labels]
        self.scratch.write_at(self.totals.rows * self._row_bytes, values)
        extend(self.labels, dict(zip(self.labels, labels, strict=True)), self.limits)
        self.largest.add(values, self.totals.rows)
        self.totals += Totals.of(values)

    def read(self, rows: slice) -> np.ndarray:
        """Return the numbers of some of the stored rows."""
        out = np.empty((rows.stop - rows.start, len(self.features)))
        self.scratch.read_at(rows.start * self._row_bytes, out)
        return out

    def source(self, rows: slice) -> Source:
        """Return some of the stored rows as a source, with their labels and the notes on how they were read."""
        shape = rows.stop - rows.start, len(self.features)
        source = ArraySource(ScratchArray(self.scratch, shape, FLOAT64, rows.start * self._row_bytes), self.location)
        labels = Labels({name: from_cells(cells) for name, cells in self.labels.items()})
        samples = checked_labels(labels, self.roles, self.location).take(rows)
        features = feature_names(self.features) if self.layout.has_header else None
        return source.with_metadata(samples, features, files=(self.location, self.scratch.location)).with_notes(
            *self.layout.notes,
            *self.roles.notes,
            *_doubtful_features(self.features, self.totals.counts),
            *check_rounding(source, self.features, self.location),
        )


def _doubtful_features(columns: Sequence[Column], counts: np.ndarray) -> list[Note]:
    """Return notes on the `columns`, with these `counts` of values, that the user may not have meant as features."""
    doubts = {
        "without a value": [column for column, count in zip(columns, counts, strict=True) if not count],
        "that count the rows": [column for column in columns[:3] if _counts_rows(column.cells)],
        "that may be totals": [column for column in columns[1:] if _TOTAL_NAME.fullmatch(column.name)],
    }
    return [
        Note(f"drop_columns (--drop-columns) can leave out columns {doubt}.", names=tuple(c.name for c in found))
        for doubt, found in doubts.items()
        if found
    ]


def _counts_rows(cells: Sequence[str]) -> bool:
    numbers = [int(cell) for cell in cells if re.fullmatch(r" *[0-9]{1,18} *", cell)]
    return len(numbers) >= _FEWEST_ROW_NUMBERS and numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def label_batches(
    location: Location, columns: Sequence[str] | None = None, limits: ReadLimits | None = None
) -> Iterator[Labels]:
    """Yield the named columns, or all, of a table that has a header, as text, a block of rows at a time."""
    limits = limits or ReadLimits()
    layout = find_layout(first_lines(location, "utf-8", limits), location, None, header=True)
    names = [column.name for column in layout.columns]
    positions = list(range(len(names))) if columns is None else find_columns(columns, names, location)
    parser = Parser(location, layout, [], positions)

    def batches() -> Iterator[dict[str, np.ndarray]]:
        for lines in line_blocks(location, "utf-8", layout, limits):
            arrays = parser.parse(lines).labels
            yield {names[i]: arrow.to_labels(array) for i, array in zip(positions, arrays, strict=True)}

    @cache
    def unescaped_columns() -> set[str]:
        """Return the columns that hold a bare formula, which shows that their apostrophes are not escapes."""
        return {name for batch in batches() for name, cells in batch.items() if has_formulas(cells)}

    for batch in batches():
        for name, cells in batch.items():
            plain = from_cells(cells)
            if plain is not cells and name not in unescaped_columns():  # Only then is the file read a second time.
                batch[name] = plain
        yield Labels(batch)
