"""CSV and TSV files. They are parsed once, a block of lines at a time, into a scratch file of float64."""

from __future__ import annotations

import codecs
import contextlib
from collections.abc import Generator, Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from bigpca.allowance import allowance
from bigpca.arrays.location import Location
from bigpca.blocks.base import FLOAT64
from bigpca.errors import InputError
from bigpca.labels import Labels, as_text, extend, from_cells
from bigpca.passes.progress import Progress
from bigpca.sources import arrow
from bigpca.sources.array import ArraySource
from bigpca.sources.base import Source
from bigpca.sources.columns import SAMPLE_ROWS, Names, assign_roles, feature_names, find
from bigpca.sources.rounding import refuse_rounding
from bigpca.sources.scratch import ScratchArray, ScratchFile
from bigpca.sources.streams import in_order
from bigpca.sources.text_layout import Layout, decimal_mark, find_layout
from bigpca.sources.text_parser import Lines, Parser

_BLOCK_BYTES = 2_000_000
_LONGEST_LINE = 64_000_000
_SAMPLE_BYTES, _FEWEST_LINES = 500_000, 8
_TOTALS = ("total", "totals", "grand total", "sum")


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
    layout = find_layout(_head(location, encoding), location, delimiter, header)
    roles = assign_roles(layout.columns, location, id_column, columns, drop_columns)
    numeric = [layout.columns[position] for position in roles.features]
    mark = decimal or decimal_mark(numeric, layout.dialect.delimiter, location)
    parser = Parser(location, layout, roles.features, list(roles.labels.values()), mark, grouped=decimal is not None)
    table = _Table(len(numeric), list(roles.labels))
    with contextlib.closing(_blocks(location, encoding, layout)) as blocks:
        in_order(blocks, lambda lines, _: parser.parse(lines), table.append, allowance().lanes)
    pa.default_memory_pool().release_unused()
    samples, notes = roles.labelled(list(table.labels.values()), location), layout.notes + roles.notes
    if reason := table.last_is_no_sample():
        table.rows, samples = table.rows - 1, samples.take(slice(-1))
        notes += (f"Left out the last row, {reason}.",)
    source = ArraySource(ScratchArray(table.scratch, (table.rows, len(numeric)), FLOAT64), location)
    refuse_rounding(source, numeric, location)
    features = feature_names(numeric) if layout.has_header else None
    return source.described(samples, features, files=(location, table.scratch.location), notes=notes)


class _Table:
    """The rows that have been parsed so far."""

    def __init__(self, width: int, labels: list[str]) -> None:
        self.scratch, self.labels = ScratchFile(), {name: as_text([]) for name in labels}
        self.rows, self.sums, self.last = 0, np.zeros(width), np.zeros(width)

    def append(self, parsed: tuple[np.ndarray, list[Any]]) -> None:
        values, texts = parsed
        self.scratch.write_at(self.rows * self.sums.nbytes, values)
        extend(self.labels, dict(zip(self.labels, map(_labels, texts), strict=True)))
        if len(values):
            self.rows, self.sums, self.last = self.rows + len(values), self.sums + values.sum(axis=0), values[-1]

    def last_is_no_sample(self) -> str | None:
        """Why the last row is taken for a total or a footnote, if it is. A label that recurs is a category."""
        columns = list(self.labels.values())
        cells = [column[-1] for column in columns]
        for cell in cells:
            if cell.lower().rstrip(":") in _TOTALS and not any((column[:-1] == cell).any() for column in columns):
                return f"which is labelled {cell!r}"
        summed = not any(cells) and np.allclose(2 * self.last, self.sums, atol=0)
        if self.rows > 2 and cells and (summed or np.isnan(self.last).all()):
            return f"{cells[0][:60]!r}, which has no numbers or is the sum of the others"
        return None


def _labels(cells: Any) -> np.ndarray:
    return from_cells(arrow.to_labels(cells))


def label_batches(location: Location, columns: Sequence[str] | None = None) -> Iterator[Labels]:
    """The named columns, or all, of a table that has a header, as text, a block of rows at a time."""
    layout = find_layout(_head(location, "utf-8"), location, None, header=True)
    names = [column.name for column in layout.columns]
    positions = list(range(len(names))) if columns is None else find(columns, names, location)
    parser = Parser(location, layout, [], positions)
    for lines in _blocks(location, "utf-8", layout):
        yield Labels({names[i]: _labels(c) for i, c in zip(positions, parser.parse(lines)[1], strict=True)})


def read_labels(location: Location, columns: Sequence[str] | None = None) -> Labels:
    return Labels.concatenate(list(label_batches(location, columns)))


@contextlib.contextmanager
def _stream(location: Location, encoding: str) -> Iterator[tuple[Any, IO[bytes]]]:
    """The file's text as UTF-8 bytes, and the file itself."""
    try:
        with location.open() as file:
            stream = pa.input_stream(file, "gzip" if location.name.lower().endswith(".gz") else None, 1_000_000)
            yield pa.transcoding_input_stream(stream, codecs.lookup(encoding).name, "utf-8"), file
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
    with _stream(location, encoding) as (stream, _):
        for text in _whole_lines(stream, _SAMPLE_BYTES, location):
            lines += [line.decode() for line in text.splitlines(keepends=True)[: 20 * SAMPLE_ROWS]]
            if b"\0" in text:
                raise UnicodeError
            if sum(1 for line in lines if not line.startswith("#")) >= _FEWEST_LINES:
                break
    return lines


def _blocks(location: Location, encoding: str, layout: Layout) -> Generator[Lines]:
    before, position, size, progress = 0, 0, location.size(), Progress(allowance().progress)
    progress.begin(f"reading {location.name}")
    with _stream(location, encoding) as (stream, file), contextlib.closing(progress):
        for text in _whole_lines(stream, _BLOCK_BYTES, location, layout.dialect.quote.encode()):
            progress.advance((file.tell() - position) / size)
            position = file.tell()
            if before < layout.skip:
                skipped = text.splitlines(keepends=True)[: layout.skip - before]
                text, before = text[sum(map(len, skipped)) :], before + len(skipped)
            if text:
                yield Lines(text, before)
            before += int(np.count_nonzero(np.frombuffer(text, np.uint8) == (10 if b"\n" in text else 13)))
