"""CSV and TSV files. They are parsed once, a block of lines at a time, into a scratch file of float64."""

from __future__ import annotations

import contextlib
import fnmatch
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from bigpca.blocks.base import FLOAT64
from bigpca.errors import InputError, listing
from bigpca.io.arrays.base import ArraySource
from bigpca.io.labels import Labels, as_text, extend, from_cells, has_formulas
from bigpca.io.limits import allowance
from bigpca.io.location import Location
from bigpca.io.scratch import ScratchArray, ScratchFile
from bigpca.io.source import Source
from bigpca.io.streams import in_order
from bigpca.io.tables import arrow
from bigpca.io.tables.columns import (
    Names,
    Roles,
    assign_roles,
    check_rounding,
    doubtful_features,
    feature_names,
    find,
    refuse_tallies,
    split_names,
)
from bigpca.io.tables.summary_rows import Sheet, Totals
from bigpca.io.tables.text_layout import Layout, decimal_mark, find_layout
from bigpca.io.tables.text_lines import first_lines, line_blocks, without_footer
from bigpca.io.tables.text_parser import Parser


def open_file(
    location: Location,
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
) -> Source:
    for name, count, least in (
        ("header_rows", 1 if header_rows is None else header_rows, 1),
        ("footer_rows", footer_rows, 0),
    ):
        if not isinstance(count, int | np.integer) or count < least:
            raise InputError(f"{name} must be a whole number of at least {least}, not {count!r}.")
    lines = first_lines(location, encoding, header_rows or 1)
    layout = find_layout(lines, location, delimiter, header, header_rows)
    del lines
    roles = assign_roles(layout.columns, location, id_column, columns, drop_columns)
    table = read_table(location, encoding, layout, roles, decimal, drop_rows, footer_rows)
    if keep_summaries:
        return table.source(slice(0, table.totals.rows))
    labels = list(table.labels.values())
    for cells in labels[:2]:
        refuse_tallies(cells, location, "rows")
    sheet = Sheet(table.read, table.totals, labels, location)
    rows, notes = sheet.data_rows(header_known=header_rows is not None or not layout.has_header)
    return table.source(rows).noted(*notes)


def read_table(
    location: Location,
    encoding: str,
    layout: Layout,
    roles: Roles,
    decimal: str | None,
    drop_rows: Names,
    footer_rows: int = 0,
) -> ParsedTable:
    """Parse the rows below the header, but not the last `footer_rows` or those with a label in `drop_rows`."""
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal must be '.' or ',', not {decimal!r}.")
    table = ParsedTable(location, layout, roles, drop_rows)
    mark = decimal or decimal_mark(table.columns, layout.dialect.delimiter, location)
    parser = Parser(location, layout, roles.features, list(roles.labels.values()), mark, grouped=decimal is not None)
    lanes = 1 if parser.by_rows else allowance().lanes  # Python's own reader gains nothing from threads.
    with contextlib.closing(line_blocks(location, encoding, layout)) as blocks:
        body = without_footer(blocks, layout.dialect, footer_rows) if footer_rows else blocks
        in_order(body, lambda lines, _: parser.parse(lines), table.append, lanes)
    pa.default_memory_pool().release_unused()
    if absent := table.absent_names():
        raise InputError(
            f"{location} has no row {listing(absent)}. Check drop_rows (--drop-rows). "
            "If only some inputs have that row, end its name with *."
        )
    if not table.totals.rows:
        raise InputError(f"No row of {location} is left. Check footer_rows and drop_rows.")
    return table


class ParsedTable:
    """The numbers of a text table in a scratch file, and its columns of labels in memory."""

    def __init__(self, location: Location, layout: Layout, roles: Roles, drop_rows: Names) -> None:
        self.location, self.layout, self.roles = location, layout, roles
        self.columns = [layout.columns[position] for position in roles.features]
        self.scratch, self.labels = ScratchFile(), {name: as_text([]) for name in roles.labels}
        self.width, self.rows_read = len(self.columns), 0
        self.totals = Totals.of(np.empty((0, self.width)))
        self._unwanted = (
            [] if drop_rows is None else [drop_rows] if isinstance(drop_rows, str) else list(map(str, drop_rows))
        )
        self._dropped: set[str] = set()

    def append(self, parsed: tuple[np.ndarray, list[Any]]) -> None:
        values, labels = parsed[0], list(map(arrow.to_labels, parsed[1]))
        self.rows_read += len(values)
        if self._unwanted:
            kept = ~self._is_unwanted(labels, len(values))
            values, labels = values[kept], [cells[kept] for cells in labels]
        self.scratch.write_at(self.totals.rows * self.width * FLOAT64.itemsize, values)
        extend(self.labels, dict(zip(self.labels, labels, strict=True)))
        self.totals += Totals.of(values)

    def _is_unwanted(self, labels: list[np.ndarray], count: int) -> np.ndarray:
        names = {*self._unwanted, *split_names(self._unwanted, ())}
        patterns = [name for name in names if _is_pattern(name)]
        unwanted = np.zeros(count, bool)
        for cells in (column.tolist() for column in labels):
            found = names.intersection(cells).union(*(fnmatch.filter(cells, pattern) for pattern in patterns))
            unwanted |= np.fromiter(map(found.__contains__, cells), bool, count)
            self._dropped |= found & names
        return unwanted

    def absent_names(self) -> list[str]:
        """The names in `drop_rows` that no row had. A pattern need not match."""
        names = split_names(self._unwanted, self._dropped)
        return [name for name in names if name not in self._dropped and not _is_pattern(name)]

    def source(self, rows: slice) -> Source:
        shape, offset = (rows.stop - rows.start, self.width), rows.start * self.width * FLOAT64.itemsize
        source = ArraySource(ScratchArray(self.scratch, shape, FLOAT64, offset), self.location)
        samples = self.roles.labelled(list(map(from_cells, self.labels.values())), self.location).take(rows)
        features = feature_names(self.columns) if self.layout.has_header else None
        return source.described(samples, features, files=(self.location, self.scratch.location)).noted(
            *self.layout.notes,
            *self.roles.notes,
            *doubtful_features(self.columns, self.totals.counts),
            *check_rounding(source, self.columns, self.location),
        )

    def read(self, rows: slice) -> np.ndarray:
        out = np.empty((rows.stop - rows.start, self.width))
        self.scratch.read_at(rows.start * self.width * out.itemsize, out)
        return out


def _is_pattern(name: str) -> bool:
    return "*" in name or "?" in name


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
