"""CSV and TSV files. They are parsed once, a block of lines at a time, into a scratch file of float64."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from bigpca.allowance import allowance
from bigpca.arrays.location import Location, read_into
from bigpca.blocks.base import FLOAT64
from bigpca.errors import InputError
from bigpca.labels import Labels, as_text, extend, from_cells, has_formulas
from bigpca.sizes import MB
from bigpca.sources import arrow
from bigpca.sources.array import ArraySource
from bigpca.sources.base import Source
from bigpca.sources.columns import Names, assign_roles, doubtful_features, feature_names, find
from bigpca.sources.rounding import check_rounding
from bigpca.sources.scratch import ScratchArray, ScratchFile
from bigpca.sources.streams import in_order
from bigpca.sources.summary_rows import Sheet, Totals
from bigpca.sources.text_layout import decimal_mark, find_layout
from bigpca.sources.text_lines import first_lines, line_blocks
from bigpca.sources.text_parser import Parser

_SNIFFER = 70 * MB  # What loading and running it takes.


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
    samples = roles.labelled(list(map(from_cells, table.labels.values())), location)
    sheet = Sheet(table.read, table.totals, list(samples.columns.values()))
    rows, left_out = (slice(0, table.totals.rows), ()) if keep_summaries else sheet.samples(location)
    notes = layout.notes + roles.notes + left_out + doubtful_features(numeric, table.totals.counts)
    source = ArraySource(table.array(rows), location)
    notes += check_rounding(source, numeric, location)
    features = feature_names(numeric) if layout.has_header else None
    return source.described(samples.take(rows), features, files=(location, table.scratch.location)).noted(*notes)


class _Table:
    """The rows that have been parsed so far."""

    def __init__(self, width: int, labels: list[str]) -> None:
        self.scratch, self.labels = ScratchFile(), {name: as_text([]) for name in labels}
        self.width, self.totals = width, Totals.of(np.empty((0, width)))

    def append(self, parsed: tuple[np.ndarray, list[Any]]) -> None:
        values, texts = parsed
        self.scratch.write_at(self.totals.rows * self.width * FLOAT64.itemsize, values)
        extend(self.labels, dict(zip(self.labels, map(arrow.to_labels, texts), strict=True)))
        self.totals += Totals.of(values)

    def array(self, rows: slice) -> ScratchArray:
        shape = rows.stop - rows.start, self.width
        return ScratchArray(self.scratch, shape, FLOAT64, rows.start * self.width * FLOAT64.itemsize)

    def read(self, rows: slice) -> np.ndarray:
        out = np.empty((rows.stop - rows.start, self.width))
        read_into(self.scratch.file, rows.start * self.width * out.itemsize, out)
        return out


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
