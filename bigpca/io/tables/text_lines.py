"""Reading a text file, plain or gzipped and in any encoding, as blocks of whole lines in UTF-8."""

from __future__ import annotations

import codecs
import contextlib
import csv
import re
from collections.abc import Generator, Iterator
from itertools import islice
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from bigpca.errors import InputError
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.io.streams import with_progress
from bigpca.io.tables.columns import SAMPLE_ROWS
from bigpca.io.tables.delimited import Dialect
from bigpca.io.tables.text_layout import TextLayout

_BLOCK_BYTES = 2_000_000
_PARSING_BYTES = 50_000_000  # To parse one block of short cells, beyond what every reader takes.
_LONGEST_LINE = 64_000_000
_SAMPLE_BYTES = 500_000
_FEWEST_LINES = 8
_MOST_LINES_IN_A_CELL = 1000
# Measured bytes of Python objects for a cell of the first lines, and for a column's name, role and parsing.
_CELL_BYTES = 75
_COLUMN_BYTES = 500


class Lines(NamedTuple):
    """Some whole lines of a file, and the number of lines before them."""

    text: bytes
    before: int


def first_lines(location: Location, encoding: str, limits: ReadLimits, header_rows: int = 1) -> list[str]:
    """Return enough lines to infer the table's layout, with a few under its header. Raises if they pass the budget."""
    fewest = header_rows - 1 + _FEWEST_LINES
    n_cells, n_bytes = _widest_line(location, encoding)
    if n_bytes <= _LONGEST_LINE:
        needed = n_cells * (_COLUMN_BYTES + fewest * _CELL_BYTES) + 4 * fewest * n_bytes
        limits.check_memory(max(location.size(), needed), needed + _PARSING_BYTES, n_cells)
    lines: list[str] = []
    with _open_utf8(location, encoding) as (stream, _):
        for text in _whole_lines(stream, _SAMPLE_BYTES, location):
            lines += [line.decode() for line in text.splitlines(keepends=True)[: 20 * SAMPLE_ROWS]]
            if b"\0" in text:
                raise UnicodeError
            if sum(1 for line in lines if not line.startswith("#")) >= fewest:
                break
    return lines


def line_blocks(location: Location, encoding: str, layout: TextLayout, limits: ReadLimits) -> Generator[Lines]:
    """Yield the lines below the header, a block at a time."""
    before = 0
    with _open_utf8(location, encoding) as (stream, file):
        texts = _whole_lines(stream, _BLOCK_BYTES, location, layout.dialect.quote.encode())
        for text in with_progress(texts, file, location, limits):
            if before < layout.skip:
                skipped = text.splitlines(keepends=True)[: layout.skip - before]
                text = text[sum(map(len, skipped)) :]
                before += len(skipped)
            if text:
                yield Lines(text, before)
            line_end = ord("\n" if b"\n" in text else "\r")
            before += int(np.count_nonzero(np.frombuffer(text, np.uint8) == line_end))


def without_footer(blocks: Iterator[Lines], dialect: Dialect, n_rows: int) -> Iterator[Lines]:
    """Yield `blocks` without their last `n_rows` rows, which may hold anything."""

    def row_starts(lines: list[bytes]) -> Iterator[int]:
        try:
            yield from (start for start, _ in dialect.rows(line.decode(errors="replace") for line in lines))
        except csv.Error as error:
            raise InputError(f"The table's rows cannot be counted ({error}). Is a quote left open?") from error

    held: list[Lines] = []  # The blocks that may hold part of the footer.
    for block in blocks:
        if len(list(islice(row_starts(block.text.splitlines(keepends=True)), n_rows))) == n_rows:
            yield from held
            held = []
        held.append(block)
    lines = b"".join(block.text for block in held).splitlines(keepends=True)
    starts = list(row_starts(lines))
    if len(starts) > n_rows:
        yield Lines(b"".join(lines[: starts[-n_rows]]), held[0].before)


@contextlib.contextmanager
def _open_utf8(location: Location, encoding: str) -> Iterator[tuple[Any, IO[bytes]]]:
    """Give a stream of the file's text as UTF-8 bytes, and the file itself."""
    try:
        codec = codecs.lookup(encoding).name
    except LookupError as error:
        raise InputError(f"There is no encoding {encoding!r}. Common ones are utf-8, cp1252 and utf-16.") from error
    compression = "gzip" if location.name.lower().endswith(".gz") else None
    try:
        with location.open() as file:
            stream = pa.input_stream(file, compression, buffer_size=1_000_000)
            yield pa.transcoding_input_stream(stream, codec, "utf-8"), file
    except UnicodeError as error:
        raise InputError(
            f"{location} is not {encoding} text. Save it as UTF-8. For an input, you can instead give its encoding "
            "(--encoding), such as cp1252 or utf-16."
        ) from error


def _whole_lines(stream: Any, size: int, where: object, quote: bytes | None = None) -> Iterator[bytes]:
    """Yield about `size` bytes of `stream` at a time, cut at the end of a line that is not inside a `quote`."""
    pending = b""
    fresh = stream.read(max(size, len(codecs.BOM_UTF8))).removeprefix(codecs.BOM_UTF8)
    while fresh:
        pending += fresh
        end = pending.rfind(b"\n") + 1 or pending.rfind(b"\r", 0, -1) + 1
        if quote and quote in pending and pending.count(quote, 0, end) % 2:
            end = _end_outside_quotes(pending, end, quote)
        if end:
            yield pending[:end]
        elif len(pending) > _LONGEST_LINE:
            raise InputError(f"{where} has a line of over {_LONGEST_LINE:,} bytes. Is it a table?")
        pending = pending[end:]
        fresh = stream.read(size)
    if pending:
        yield pending


def _end_outside_quotes(text: bytes, end: int, quote: bytes) -> int:
    """Return the start of the line that opens the quote which is open at `end`, or `end` if that is a stray quote."""
    start = end
    for _ in range(_MOST_LINES_IN_A_CELL):
        start = text.rfind(b"\n", 0, max(0, start - 1)) + 1
        if not start:
            return 0 if len(text) < _BLOCK_BYTES else end
        if text.count(quote, start, end) % 2:
            return start
    return end


def _widest_line(location: Location, encoding: str) -> tuple[int, int]:
    """Return the most cells and the most bytes in any of the first few long lines, which are never held whole."""
    delimiters = b"\t,;| "

    def measure(part: bytes) -> np.ndarray:
        return np.array([len(part), *map(part.count, delimiters)])

    largest = current = measure(b"")
    line_ends = 0
    with _open_utf8(location, encoding) as (stream, _):
        while line_ends < 4 and largest[0] <= _LONGEST_LINE and (text := stream.read(_SAMPLE_BYTES // 10)):
            first, *others = re.split(rb"[\r\n]", text)
            current = current + measure(first)
            largest = np.maximum(largest, current)
            if others:
                current = measure(others[-1])
                largest = np.maximum(largest, current)
                line_ends += 1
    n_bytes, *marks, spaces = largest.tolist()
    n_delimiters = max(marks) if max(marks) > spaces // 20 else spaces  # Names may have a few spaces each.
    return n_delimiters + 1, n_bytes
