"""A text file as blocks of whole lines, in UTF-8."""

from __future__ import annotations

import codecs
import contextlib
from collections.abc import Generator, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from bigpca.arrays.location import Location
from bigpca.errors import InputError
from bigpca.sources.columns import SAMPLE_ROWS
from bigpca.sources.streams import with_progress
from bigpca.sources.text_layout import Layout

_BLOCK_BYTES = 2_000_000
_LONGEST_LINE = 64_000_000
_SAMPLE_BYTES, _FEWEST_LINES = 500_000, 8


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


def first_lines(location: Location, encoding: str) -> list[str]:
    lines: list[str] = []
    with _stream(location, encoding) as (stream, _):
        for text in _whole_lines(stream, _SAMPLE_BYTES, location):
            lines += [line.decode() for line in text.splitlines(keepends=True)[: 20 * SAMPLE_ROWS]]
            if b"\0" in text:
                raise UnicodeError
            if sum(1 for line in lines if not line.startswith("#")) >= _FEWEST_LINES:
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
