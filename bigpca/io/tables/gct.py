"""GCT files, versions 1.2 and 1.3: tab-separated tables with a row for each feature and a column for each sample.

Line 1 is the version. Line 2 counts the rows and columns of numbers and, in 1.3, the columns that describe the rows
and the rows that describe the columns. Line 3 is the header, and the rows of descriptions follow it.
"""

from __future__ import annotations

from itertools import islice
from typing import NamedTuple

from bigpca.errors import InputError
from bigpca.io.labels import Labels, as_text
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.io.source import Source
from bigpca.io.tables.checks import refuse_tally_rows
from bigpca.io.tables.columns import SAMPLE_ROWS, Names, Roles, find_columns
from bigpca.io.tables.delimited import Dialect
from bigpca.io.tables.text import ParsedTable
from bigpca.io.tables.text_layout import TextLayout, row_width_error, sample_columns
from bigpca.io.tables.text_lines import first_lines

_TABS = Dialect("\t")


class _Sizes(NamedTuple):
    """The numbers on the second line. The defaults are those of version 1.2."""

    rows: int
    columns: int
    row_fields: int = 1  # The columns that describe each row, besides its name.
    column_fields: int = 0  # The rows that describe each column.


def open_file(
    location: Location,
    limits: ReadLimits,
    columns: Names = None,
    drop_columns: Names = None,
    drop_rows: Names = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    keep_summaries: bool = False,
) -> Source:
    """Return the file's columns as samples and its rows as features. The options refer to the table as stored."""
    sizes = _read_sizes(first_lines(location, encoding, limits), location)
    header_rows = 3 + sizes.column_fields
    rows = _TABS.rows(first_lines(location, encoding, limits, header_rows))
    header = list(islice(rows, 2, header_rows))
    body = list(islice(rows, SAMPLE_ROWS))
    if not body:
        raise InputError(f"{location} has a header and no rows.")
    n_labels = 1 + sizes.row_fields
    width = n_labels + sizes.columns
    for start, row in (*header, body[0]):
        if len(row) < width or any(map(str.strip, row[width:])):
            raise row_width_error(location, start + 1, len(row), width)
    names, *descriptions = ([cell.strip() for cell in row[:width]] for _, row in header)
    skip, first_row = body[0]
    padding = [""] * (len(first_row) - width)
    layout = TextLayout(_TABS, skip, has_header=True, columns=sample_columns(names + padding, [row for _, row in body]))

    roles = _assign_roles(names, n_labels, columns, drop_columns, location)
    table = ParsedTable(location, layout, roles, limits)
    table.parse(encoding, decimal, drop_rows)
    if table.rows_parsed != sizes.rows:
        raise InputError(
            f"{location} has {table.rows_parsed:,} rows of numbers, and its second line says {sizes.rows:,}. "
            "Copy the file again, or correct that line."
        )
    if not keep_summaries:
        refuse_tally_rows(Labels(table.labels), location)
    source = table.source(slice(0, table.totals.rows))
    labels = dict(source.features.columns)
    labels |= {row[0]: as_text(row[i] for i in roles.features) for row in descriptions if row[0] not in labels}
    return source.with_metadata(features=Labels(labels, "name")).T


def _read_sizes(lines: list[str], location: Location) -> _Sizes:
    version, sizes, *_ = (line.replace('"', "").split() for line in (*lines[:2], "", ""))
    if (version, len(sizes)) in ((["#1.2"], 2), (["#1.3"], 4)) and all(map(str.isdecimal, sizes)):
        return _Sizes(*map(int, sizes))
    raise InputError(
        f"{location} does not begin as a GCT file does, with #1.2 or #1.3 and then a line of sizes. "
        "If it is a plain table, give it the ending .tsv."
    )


def _assign_roles(names: list[str], n_labels: int, columns: Names, drop_columns: Names, location: Location) -> Roles:
    """Return the roles that the format fixes: the first `n_labels` columns are labels, and the others numbers."""
    wanted = range(len(names)) if columns is None else find_columns(columns, names, location)
    dropped = set(find_columns(drop_columns, names, location))
    features = [i for i in wanted if i >= n_labels and i not in dropped]
    if not features:
        raise InputError(f"No sample of {location} is left. Change columns or drop_columns (--columns).")
    labels = {names[0] or "id": 0}
    labels |= {names[i]: i for i in range(1, n_labels) if i not in dropped and names[i] != names[0]}
    return Roles(features, labels)
