"""A text file as blocks of whole lines, in UTF-8."""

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
from bigpca.io.limits import allowance
from bigpca.io.location import Location
from bigpca.io.streams import with_progress
from bigpca.io.tables.columns import SAMPLE_ROWS
from bigpca.io.tables.text_layout import Dialect, Layout

_BLOCK_BYTES = 2_000_000
_PARSING_BYTES = 50_000_000  # For one block of short cells, beyond what every reader takes.
_LONGEST_LINE = 64_000_000
_SAMPLE_BYTES, _FEWEST_LINES = 500_000, 8
# Measured bytes of Python objects for a cell of the first lines, and for a column's name, role and parsing.
_CELL_BYTES, _COLUMN_BYTES = 75, 500


class Lines(NamedTuple):
    """Whole lines of the file, of which `before` precede them."""

    text: bytes
    before: int


@contextlib.contextmanager
def _stream(location: Location, encoding: str) -> Iterator[tuple[Any, IO[bytes]]]:
    """The file's text as UTF-8 bytes, and the file itself."""
    try:
        codec = codecs.lookup(encoding).name
    except LookupError as error:
        raise InputError(f"There is no encoding {encoding!r}. Common ones are utf-8, cp1252 and utf-16.") from error
    try:
        with location.open() as file:
            stream = pa.input_stream(file, "gzip" if location.name.lower().endswith(".gz") else None, 1_000_000)
            yield pa.transcoding_input_stream(stream, codec, "utf-8"), file
    except UnicodeError as error:
        raise InputError(
            f"{location} is not {encoding} text. Save it as UTF-8. For an input, you can instead give its encoding "
            "(--encoding), such as cp1252 or utf-16."
        ) from error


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


def _widest_line(location: Location, encoding: str) -> tuple[int, int]:
    """The most cells and the most bytes in any of the first few long lines, which are never held whole."""
    most, current, ended = np.zeros(6, int), np.zeros(6, int), 0
    with _stream(location, encoding) as (stream, _):
        while ended < 4 and most[0] <= _LONGEST_LINE and (text := stream.read(_SAMPLE_BYTES // 10)):
            first, *others = re.split(rb"[\r\n]", text)
            for number, part in enumerate([first, *others[-1:]]):
                current = current * (number == 0) + [len(part), *map(part.count, b"\t,;| ")]
                most = np.maximum(most, current)
            ended += bool(others)
    length, *marks, spaces = most.tolist()
    return 1 + (max(marks) if max(marks) > spaces // 20 else spaces), length  # Names may have a few spaces each.


def first_lines(location: Location, encoding: str, header_rows: int = 1) -> list[str]:
    """Enough lines to judge the table by, with a few under its `header_rows`. Raises if they would pass the budget."""
    fewest = header_rows - 1 + _FEWEST_LINES
    width, length = _widest_line(location, encoding)
    if length <= _LONGEST_LINE:
        needed = width * (_COLUMN_BYTES + fewest * _CELL_BYTES) + 4 * fewest * length
        allowance().check_room(max(location.size(), needed), needed + _PARSING_BYTES, width)
    lines: list[str] = []
    with _stream(location, encoding) as (stream, _):
        for text in _whole_lines(stream, _SAMPLE_BYTES, location):
            lines += [line.decode() for line in text.splitlines(keepends=True)[: 20 * SAMPLE_ROWS]]
            if b"\0" in text:
                raise UnicodeError
            if sum(1 for line in lines if not line.startswith("#")) >= fewest:
                break
    return lines


def line_blocks(location: Location, encoding: str, layout: Layout) -> Generator[Lines]:
    """The lines below the header."""
    before = 0
    with _stream(location, encoding) as (stream, file):
        texts = _whole_lines(stream, _BLOCK_BYTES, location, layout.dialect.quote.encode())
        for text in with_progress(texts, file, location):
            if before < layout.skip:
                skipped = text.splitlines(keepends=True)[: layout.skip - before]
                text, before = text[sum(map(len, skipped)) :], before + len(skipped)
            if text:
                yield Lines(text, before)
            before += int(np.count_nonzero(np.frombuffer(text, np.uint8) == (10 if b"\n" in text else 13)))


def without_footer(blocks: Iterator[Lines], dialect: Dialect, count: int) -> Iterator[Lines]:
    """`blocks` without their last `count` rows, which may hold anything."""

    def row_starts(lines: list[bytes]) -> Iterator[int]:
        try:
            yield from (start for start, _ in dialect.rows([line.decode(errors="replace") for line in lines]))
        except csv.Error as error:
            raise InputError(f"The table's rows cannot be counted ({error}). Is a quote left open?") from error

    held: list[Lines] = []
    for block in blocks:
        if len(list(islice(row_starts(block.text.splitlines(keepends=True)), count))) == count:
            yield from held
            held = []
        held.append(block)
    lines = b"".join(block.text for block in held).splitlines(keepends=True)
    if len(starts := list(row_starts(lines))) > count:
        yield Lines(b"".join(lines[: starts[-count]]), held[0].before)
