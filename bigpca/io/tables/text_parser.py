"""From a block of a text table's lines to numbers and labels, or to an error that names the line."""

from __future__ import annotations

import contextlib
import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from bigpca.blocks.base import FLOAT64
from bigpca.errors import InputError, brief
from bigpca.io.labels import as_text
from bigpca.io.location import Location
from bigpca.io.tables import arrow
from bigpca.io.tables.columns import is_missing, stray_cell
from bigpca.io.tables.text_layout import Layout, ragged
from bigpca.io.tables.text_lines import Lines

_CELLS_AT_ONCE = 20_000
_WIDEST = 3000  # Columns that Arrow parses. Each costs it 6 kB and 5 µs a block, so wider tables go row by row.


@dataclass
class Parser:
    """Turns lines into the numbers of the columns `features`, and the text of the columns `labels`."""

    where: Location
    layout: Layout
    features: list[int]
    labels: list[int]
    decimal: str = "."
    grouped: bool = False

    def __post_init__(self) -> None:
        self.by_rows = len(self.layout.columns) > _WIDEST
        if self.by_rows:
            return
        dialect, names = self.layout.dialect, list(map(str, range(len(self.layout.columns))))
        wanted = [names[position] for position in (*self.features, *self.labels)]
        self.reading = pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 27)
        self.parsing = pa.csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char=dialect.quote,
            escape_char=dialect.escape or False,
            newlines_in_values=True,
        )
        texts = dict.fromkeys(wanted, pa.string())
        # Each spelling costs Arrow memory in every column. Those that the sample lacks are read as text.
        cells = {cell for position in self.features for cell in self.layout.columns[position].cells if len(cell) < 6}
        self.as_text = pa.csv.ConvertOptions(include_columns=wanted, column_types=texts, null_values=[])
        self.as_numbers = pa.csv.ConvertOptions(
            include_columns=wanted,
            column_types=texts | dict.fromkeys(wanted[: len(self.features)], pa.float64()),
            null_values=["", *filter(is_missing, cells - {""})],
            decimal_point=self.decimal,
        )

    def parse(self, lines: Lines) -> tuple[np.ndarray, list[Any]]:
        """Clean lines take one call to Arrow. Others are tidied, read as text, and either converted or refused."""
        if self.by_rows:
            return self._parse_rows(lines)
        text, count = lines.text, len(self.features)
        if self.layout.dialect.delimiter == " " and any(run in text for run in (b"  ", b"\n ", b" \n", b" \r")):
            text = re.sub(rb"(?m)^ +| +(?=[ \r\n]|$)", b"", text)
        with contextlib.suppress(pa.ArrowInvalid):
            columns = self._columns(text, self.as_numbers)
            values = arrow.to_matrix(columns[:count], FLOAT64) if count else np.empty((0, 0))
            if count and not np.isnan(values[np.isnan(values[:, 0])]).all(axis=1).any():
                return values, self._checked(columns[count:], lines)
        blank = rb'(?m)(^|(?<=\r))([ \t%s]|"")+(?=[\r\n]|\Z)' % re.escape(self.layout.dialect.delimiter.encode())
        if not (text := re.sub(blank, b"", text)).strip():
            return np.empty((0, count)), [pa.nulls(0, pa.string()) for _ in self.labels]
        try:
            columns = self._columns(text, self.as_text)
            cells = pa.concat_arrays(columns[:count] or [columns[0][:0]])
            values = arrow.parse_numbers(cells, self.decimal, self.grouped).reshape(count, len(columns[0])).T
        except pa.ArrowInvalid as error:
            raise self._malformed(lines, error) from None
        except arrow.NotANumber as error:
            column, row = divmod(error.position, len(columns[0]))
            raise self._stray(self._line(lines, row), column, error.cell) from None
        return values, self._checked(columns[count:], lines)

    def _parse_rows(self, lines: Lines) -> tuple[np.ndarray, list[Any]]:
        numbers, labels = [], []
        for line, row in self._rows(lines):
            if len(row) != len(self.layout.columns):
                raise ragged(self.where, line, len(row), len(self.layout.columns))
            numbers.append(self._numbers([row[position] for position in self.features], line))
            labels.append([row[position] for position in self.labels])
        columns = [arrow.from_numpy(as_text(row[i] for row in labels)) for i in range(len(self.labels))]
        return np.reshape(numbers, (len(numbers), len(self.features))), self._checked(columns, lines)

    def _numbers(self, cells: list[str], line: int) -> np.ndarray:
        if self.decimal == "." and "_" not in "".join(cells):  # Python would read 1_2 as 12.
            with contextlib.suppress(ValueError):
                return np.fromiter(map(float, cells), FLOAT64, len(cells))
        values = np.empty(len(cells))
        for start in range(0, len(cells), _CELLS_AT_ONCE):
            texts = arrow.from_numpy(as_text(cells[start : start + _CELLS_AT_ONCE]))
            try:
                values[start : start + len(texts)] = arrow.parse_numbers(texts, self.decimal, self.grouped)
            except arrow.NotANumber as error:
                raise self._stray(line, start + error.position, error.cell) from None
        return values

    def _stray(self, line: int, feature: int, cell: str) -> InputError:
        return stray_cell(self.where, f"line {line:,}", self.layout.columns[self.features[feature]].name, cell)

    def _columns(self, text: bytes, converting: Any) -> list[Any]:
        table = pa.csv.read_csv(pa.BufferReader(text), self.reading, self.parsing, converting)
        return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]

    def _checked(self, labels: list[Any], lines: Lines) -> list[Any]:
        """`labels`, unless a quote that was left open has drawn whole rows into one of them."""
        delimiter, width = self.layout.dialect.delimiter, len(self.layout.columns)
        for column in labels:
            if (characters := column.buffers()[2]) is not None and b"\n" in characters.to_pybytes():
                for row, cell in enumerate(column.to_pylist()):
                    if "\n" in cell and cell.count(delimiter) >= width - 1:
                        raise InputError(
                            f"{self.where}, line {self._line(lines, row):,}: a quote is left open. Close it."
                        )
        return labels

    def _rows(self, lines: Lines) -> Iterator[tuple[int, list[str]]]:
        """Rows by Python's reader, each with its line number."""
        line = lines.before
        try:
            for start, row in self.layout.dialect.rows(
                [text.decode() for text in lines.text.splitlines(keepends=True)]
            ):
                yield (line := lines.before + start + 1), row
        except UnicodeDecodeError as error:
            shown = error.object[max(0, error.start - 20) : error.end + 20].decode(errors="replace").strip()
            remedy = "Save it as UTF-8. For an input, you can instead give its encoding (--encoding)."
            raise InputError(f"{self.where} is not UTF-8 text at {shown!r}. {remedy}") from None
        except csv.Error as error:
            raise InputError(f"{self.where}: a quote is left open after line {line:,}. Close it.") from error

    def _line(self, lines: Lines, row: int) -> int:
        return next(islice(self._rows(lines), row, None), (lines.before + row + 1,))[0]

    def _malformed(self, lines: Lines, error: Exception) -> InputError:
        for line, row in self._rows(lines):
            if len(row) != len(self.layout.columns):
                return ragged(self.where, line, len(row), len(self.layout.columns))
        return InputError(f"{self.where} cannot be read after line {lines.before:,} ({brief(error)}). Is a quote open?")
