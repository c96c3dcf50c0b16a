"""Converting a block of a text table's lines to numbers and labels, or to an error that names the line."""

from __future__ import annotations

import contextlib
import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from bigpca.blocks.base import FLOAT64
from bigpca.errors import InputError, brief
from bigpca.io.labels import as_text
from bigpca.io.location import Location
from bigpca.io.tables import arrow
from bigpca.io.tables.columns import is_missing, not_a_number_error
from bigpca.io.tables.text_layout import TextLayout, row_width_error
from bigpca.io.tables.text_lines import Lines

_CELLS_AT_ONCE = 20_000
_WIDEST = 3000  # The most columns that Arrow parses. Each costs it 6 kB and 5 µs a block, so wider tables go by rows.


class ParsedBlock(NamedTuple):
    """The features of some rows as a matrix, and an Arrow array of strings for each column of labels."""

    values: np.ndarray
    labels: list[Any]


@dataclass
class Parser:
    """Converts lines to the numbers of the columns at the positions `features`, and the text of those at `labels`.

    `decimal` is the decimal mark. If `grouped`, the other mark may separate thousands.
    """

    where: Location
    layout: TextLayout
    features: list[int]
    labels: list[int]
    decimal: str = "."
    grouped: bool = False

    def __post_init__(self) -> None:
        self.width = len(self.layout.columns)
        self.by_rows = self.width > _WIDEST
        if self.by_rows:
            return
        dialect = self.layout.dialect
        names = list(map(str, range(self.width)))
        self._read_options = pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 27)
        self._parse_options = pa.csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char=dialect.quote,
            escape_char=dialect.escape or False,
            newlines_in_values=True,
        )
        wanted = [names[position] for position in (*self.features, *self.labels)]
        strings = dict.fromkeys(wanted, pa.string())
        self._as_text = pa.csv.ConvertOptions(include_columns=wanted, column_types=strings, null_values=[])
        # Each spelling of a missing value costs Arrow memory in every column, so it is given only those of the first
        # rows. A block with another spelling is read as text.
        cells = {cell for position in self.features for cell in self.layout.columns[position].cells if len(cell) < 6}
        self._as_numbers = pa.csv.ConvertOptions(
            include_columns=wanted,
            column_types=strings | dict.fromkeys(wanted[: len(self.features)], pa.float64()),
            null_values=["", *filter(is_missing, cells - {""})],
            decimal_point=self.decimal,
        )

    def parse(self, lines: Lines) -> ParsedBlock:
        """Return the rows in `lines` that are not blank, or raise an `InputError` for the first fault."""
        if self.by_rows:
            block = self._parse_by_rows(lines)
        else:
            text = lines.text
            if self.layout.dialect.delimiter == " " and any(run in text for run in (b"  ", b"\n ", b" \n", b" \r")):
                text = re.sub(rb"(?m)^ +| +(?=[ \r\n]|$)", b"", text)
            block = self._parse_clean(text) or self._parse_as_text(text, lines)
        self._check_quotes(block.labels, lines)
        return block

    def _parse_clean(self, text: bytes) -> ParsedBlock | None:
        """Parse `text` in one call to Arrow. Returns None if that fails, or if a row has no value and may be blank."""
        n_features = len(self.features)
        if not n_features:
            return None
        try:
            columns = self._read_columns(text, self._as_numbers)
            values = arrow.to_matrix(columns[:n_features], FLOAT64)
        except pa.ArrowInvalid:
            return None
        if np.isnan(values[np.isnan(values[:, 0])]).all(axis=1).any():
            return None
        return ParsedBlock(values, columns[n_features:])

    def _parse_as_text(self, text: bytes, lines: Lines) -> ParsedBlock:
        """Parse `text`, the tidied form of `lines`, without its blank rows into strings, and convert those."""
        n_features = len(self.features)
        blank_row = rb'(?m)(^|(?<=\r))([ \t%s]|"")+(?=[\r\n]|\Z)' % re.escape(self.layout.dialect.delimiter.encode())
        text = re.sub(blank_row, b"", text)
        if not text.strip():
            return ParsedBlock(np.empty((0, n_features)), [pa.nulls(0, pa.string()) for _ in self.labels])
        try:
            columns = self._read_columns(text, self._as_text)
            n_rows = len(columns[0])
            cells = pa.concat_arrays(columns[:n_features] or [columns[0][:0]])
            values = arrow.parse_numbers(cells, self.decimal, self.grouped)
        except pa.ArrowInvalid as error:
            raise self._malformed_error(lines, error) from None
        except arrow.NotANumber as error:
            feature, row = divmod(error.position, n_rows)
            raise self._cell_error(self._line_number(lines, row), feature, error.cell) from None
        return ParsedBlock(values.reshape(n_features, n_rows).T, columns[n_features:])

    def _read_columns(self, text: bytes, convert_options: Any) -> list[Any]:
        table = pa.csv.read_csv(pa.BufferReader(text), self._read_options, self._parse_options, convert_options)
        return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]

    def _parse_by_rows(self, lines: Lines) -> ParsedBlock:
        """Parse `lines` with Python's own reader, whose memory does not grow with the number of columns."""
        numbers, labels = [], []
        for line, row in self._rows(lines):
            if len(row) != self.width:
                raise row_width_error(self.where, line, len(row), self.width)
            numbers.append(self._row_numbers([row[position] for position in self.features], line))
            labels.append([row[position] for position in self.labels])
        columns = [arrow.from_numpy(as_text(row[i] for row in labels)) for i in range(len(self.labels))]
        return ParsedBlock(np.reshape(numbers, (len(numbers), len(self.features))), columns)

    def _row_numbers(self, cells: list[str], line: int) -> np.ndarray:
        """Return the feature `cells` of one row as float64."""
        if self.decimal == "." and "_" not in "".join(cells):  # Python would read 1_2 as 12.
            with contextlib.suppress(ValueError):
                return np.fromiter(map(float, cells), FLOAT64, len(cells))
        values = np.empty(len(cells))
        for start in range(0, len(cells), _CELLS_AT_ONCE):
            strings = arrow.from_numpy(as_text(cells[start : start + _CELLS_AT_ONCE]))
            try:
                values[start : start + len(strings)] = arrow.parse_numbers(strings, self.decimal, self.grouped)
            except arrow.NotANumber as error:
                raise self._cell_error(line, start + error.position, error.cell) from None
        return values

    def _check_quotes(self, labels: list[Any], lines: Lines) -> None:
        """Raise if a quote that was left open has drawn whole rows into one of the `labels`."""
        for column in labels:
            characters = column.buffers()[2]
            if characters is None or b"\n" not in characters.to_pybytes():
                continue
            for row, cell in enumerate(column.to_pylist()):
                if "\n" in cell and cell.count(self.layout.dialect.delimiter) >= self.width - 1:
                    line = self._line_number(lines, row)
                    raise InputError(f"{self.where}, line {line:,}: a quote is left open. Close it.")

    def _rows(self, lines: Lines) -> Iterator[tuple[int, list[str]]]:
        """Yield the line number and the cells of each row, as Python's own reader splits them."""
        line = lines.before
        try:
            decoded = [text.decode() for text in lines.text.splitlines(keepends=True)]
            for start, row in self.layout.dialect.rows(decoded):
                line = lines.before + start + 1
                yield line, row
        except UnicodeDecodeError as error:
            shown = error.object[max(0, error.start - 20) : error.end + 20].decode(errors="replace").strip()
            remedy = "Save it as UTF-8. For an input, you can instead give its encoding (--encoding)."
            raise InputError(f"{self.where} is not UTF-8 text at {shown!r}. {remedy}") from None
        except csv.Error as error:
            raise InputError(f"{self.where}: a quote is left open after line {line:,}. Close it.") from error

    def _line_number(self, lines: Lines, row: int) -> int:
        """Return the line of the file on which the block's `row` begins."""
        numbers = (line for line, _ in self._rows(lines))
        return next(islice(numbers, row, None), lines.before + row + 1)

    def _cell_error(self, line: int, feature: int, cell: str) -> InputError:
        name = self.layout.columns[self.features[feature]].name
        return not_a_number_error(self.where, f"line {line:,}", name, cell)

    def _malformed_error(self, lines: Lines, cause: Exception) -> InputError:
        """Return the error for lines that Arrow could not split, naming the first row of the wrong width."""
        for line, row in self._rows(lines):
            if len(row) != self.width:
                return row_width_error(self.where, line, len(row), self.width)
        return InputError(f"{self.where} cannot be read after line {lines.before:,} ({brief(cause)}). Is a quote open?")
