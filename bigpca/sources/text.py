"""CSV and TSV files. They are parsed once, a block of lines at a time, into a scratch file of float64."""

from __future__ import annotations

import codecs
import contextlib
import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from bigpca.arrays.location import Location
from bigpca.blocks.base import FLOAT64
from bigpca.errors import InputError
from bigpca.labels import Labels
from bigpca.sources import arrow
from bigpca.sources.base import Source
from bigpca.sources.columns import MISSING, SAMPLE_ROWS, Names, assign_roles, feature_names, find, stray_cell
from bigpca.sources.decoded import Decoded, in_order, write_at
from bigpca.sources.scratch import ScratchFile
from bigpca.sources.text_layout import Layout, decimal_mark, find_layout, ragged

_BLOCK_BYTES = 2_000_000
_BYTES_A_COLUMN = 250  # In a block of a wide table, to outweigh what each column costs to set up.
_LONGEST_LINE = 64_000_000
_SAMPLE_BYTES, _FEWEST_LINES = 500_000, 8
_SPELLINGS = sorted({spell(word) for word in MISSING for spell in (str, str.upper, str.title)} | {"NaN"})


class _Lines(NamedTuple):
    """Whole lines of the file, of which `before` precede them."""

    text: bytes
    before: int


def open_file(
    location: Location,
    id_column: str | None = None,
    columns: Names = None,
    drop_columns: Names = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
    n_jobs: int | None = None,
) -> Source:
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal must be '.' or ',', not {decimal!r}.")
    layout = find_layout(_head(location, encoding), location, delimiter, header)
    roles = assign_roles(layout.columns, location, id_column, columns, drop_columns)
    numeric = [layout.columns[position] for position in roles.features]
    mark = decimal or decimal_mark(numeric, layout.dialect.delimiter, location)
    parser = _Parser(location, layout, roles.features, list(roles.labels.values()), mark, grouped=decimal is not None)
    scratch, rows = ScratchFile(), 0
    labels: list[list[Any]] = [[] for _ in roles.labels]
    for values, texts in in_order(parser.parse, _blocks(location, encoding, layout), n_jobs):
        write_at(scratch, rows * len(numeric) * FLOAT64.itemsize, values)
        rows += len(values)
        for chunks, chunk in zip(labels, texts, strict=True):
            chunks.append(chunk)
    samples = roles.labelled([arrow.to_labels(chunks) for chunks in labels], location)
    pa.default_memory_pool().release_unused()
    features = feature_names(numeric) if layout.has_header else None
    source = Decoded(scratch, (rows, len(numeric)), FLOAT64)
    return source.described(samples, features, files=(location, scratch.location), notes=layout.notes + roles.notes)


def read_labels(location: Location, columns: Sequence[str] | None = None) -> Labels:
    """The named columns, or all, of a table that has a header, as text. The first is the key."""
    layout = find_layout(_head(location, "utf-8"), location, None, header=True)
    names = [column.name for column in layout.columns]
    positions = list(range(len(names))) if columns is None else find(columns, names, location)
    parts = [_Parser(location, layout, [], positions).parse(lines)[1] for lines in _blocks(location, "utf-8", layout)]
    found = {
        names[i]: arrow.to_labels(list(chunks)) for i, chunks in zip(positions, zip(*parts, strict=True), strict=True)
    }
    return Labels(found, next(iter(found), None))


@contextlib.contextmanager
def _stream(location: Location, encoding: str) -> Iterator[Any]:
    """The file's text as UTF-8 bytes."""
    try:
        with location.open() as file:
            stream = pa.input_stream(file, "gzip" if location.name.lower().endswith(".gz") else None, 1_000_000)
            yield pa.transcoding_input_stream(stream, codecs.lookup(encoding).name, "utf-8")
    except UnicodeError as error:
        raise InputError(
            f"{location} is not {encoding} text. Save it as UTF-8, or give its encoding (--encoding), such as "
            "cp1252 or utf-16."
        ) from error
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise InputError(f"There is no encoding {encoding!r}. Common ones are utf-8, cp1252 and utf-16.") from error


def _whole_lines(stream: Any, size: int, where: object, quote: bytes | None = None) -> Iterator[bytes]:
    """About `size` bytes at a time, cut at the end of a line, and outside `quote`s where they pair up."""
    rest, fresh = b"", stream.read(max(size, 3)).removeprefix(codecs.BOM_UTF8)
    while fresh:
        rest += fresh
        end = rest.rfind(b"\n") + 1 or rest.rfind(b"\r", 0, -1) + 1
        if quote and quote in rest and rest.count(quote, 0, end) % 2:
            earlier = end
            for _ in range(1000):
                earlier = rest.rfind(b"\n", 0, max(0, earlier - 1)) + 1
                if rest.count(quote, earlier, end) % 2 or not earlier:
                    end = earlier if earlier or len(rest) < _BLOCK_BYTES else end
                    break
        if end:
            yield rest[:end]
        elif len(rest) > _LONGEST_LINE:
            raise InputError(f"{where} has a line of over {_LONGEST_LINE:,} bytes. Is it a table?")
        rest, fresh = rest[end:], stream.read(size)
    if rest:
        yield rest


def _head(location: Location, encoding: str) -> list[str]:
    lines: list[str] = []
    with _stream(location, encoding) as stream:
        for text in _whole_lines(stream, _SAMPLE_BYTES, location):
            lines += [line.decode() for line in text.splitlines(keepends=True)[: 20 * SAMPLE_ROWS]]
            if b"\0" in text:
                raise UnicodeError
            if sum(1 for line in lines if not line.startswith("#")) >= _FEWEST_LINES:
                break
    return lines


def _blocks(location: Location, encoding: str, layout: Layout) -> Iterator[_Lines]:
    size, before = max(_BLOCK_BYTES, min(_BYTES_A_COLUMN * len(layout.columns), 8 * _BLOCK_BYTES)), 0
    with _stream(location, encoding) as stream:
        for text in _whole_lines(stream, size, location, layout.dialect.quote.encode()):
            if before < layout.skip:
                skipped = text.splitlines(keepends=True)[: layout.skip - before]
                text, before = text[sum(map(len, skipped)) :], before + len(skipped)
            if text:
                yield _Lines(text, before)
            before += int(np.count_nonzero(np.frombuffer(text, np.uint8) == (10 if b"\n" in text else 13)))


@dataclass
class _Parser:
    """Turns lines into the numbers of the columns `features`, and the text of the columns `labels`."""

    where: Location
    layout: Layout
    features: list[int]
    labels: list[int]
    decimal: str = "."
    grouped: bool = False

    def __post_init__(self) -> None:
        dialect, names = self.layout.dialect, list(map(str, range(len(self.layout.columns))))
        wanted = [names[position] for position in (*self.features, *self.labels)]
        self.reading = pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=2 * _LONGEST_LINE)
        self.parsing = pa.csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char=dialect.quote,
            escape_char=dialect.escape or False,
            newlines_in_values=True,
        )
        texts = dict.fromkeys(wanted, pa.string())
        self.as_text = pa.csv.ConvertOptions(include_columns=wanted, column_types=texts)
        self.as_numbers = pa.csv.ConvertOptions(
            include_columns=wanted,
            column_types=texts | dict.fromkeys(wanted[: len(self.features)], pa.float64()),
            null_values=_SPELLINGS,
            decimal_point=self.decimal,
        )

    def parse(self, lines: _Lines) -> tuple[np.ndarray, list[Any]]:
        """Clean lines take one call to Arrow. Others are tidied, read as text, and either converted or refused."""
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
            name = self.layout.columns[self.features[column]].name
            raise stray_cell(self.where, f"line {self._line(lines, row):,}", name, error.cell) from None
        return values, self._checked(columns[count:], lines)

    def _columns(self, text: bytes, converting: Any) -> list[Any]:
        table = pa.csv.read_csv(pa.BufferReader(text), self.reading, self.parsing, converting)
        return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]

    def _checked(self, labels: list[Any], lines: _Lines) -> list[Any]:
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

    def _rows(self, lines: _Lines) -> Iterator[tuple[int, list[str]]]:
        text = [line.decode(errors="replace") for line in lines.text.splitlines(keepends=True)]
        with contextlib.suppress(csv.Error):
            yield from ((lines.before + start + 1, row) for start, row in self.layout.dialect.rows(text))

    def _line(self, lines: _Lines, row: int) -> int:
        return next(islice(self._rows(lines), row, None), (lines.before + row + 1,))[0]

    def _malformed(self, lines: _Lines, error: Exception) -> InputError:
        for line, row in self._rows(lines):
            if len(row) != len(self.layout.columns):
                return ragged(self.where, line, len(row), len(self.layout.columns))
            if "UTF8" in str(error) and any("\ufffd" in cell for cell in row):
                return InputError(f"{self.where}, line {line:,}, is not UTF-8 text. Give its encoding (--encoding).")
        return InputError(
            f"{self.where} cannot be read after line {lines.before:,} ({str(error)[:200]}). Is a quote open?"
        )
