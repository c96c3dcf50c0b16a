"""GCT files, versions 1.2 and 1.3: tab-separated tables with a row for each gene and a column for each sample.

Line 1 is the version. Line 2 counts the rows and columns of numbers and, in 1.3, the columns that describe the rows
and the rows that describe the columns. Line 3 is the header, and the rows of descriptions follow it.
"""

from __future__ import annotations

from itertools import islice

from bigpca.errors import InputError
from bigpca.io.labels import Labels, as_text
from bigpca.io.location import Location
from bigpca.io.source import Source
from bigpca.io.tables.columns import SAMPLE_ROWS, Names, Roles, find, refuse_tallies
from bigpca.io.tables.text import read_table
from bigpca.io.tables.text_layout import Dialect, Layout, ragged, sample_columns
from bigpca.io.tables.text_lines import first_lines

_TABS = Dialect("\t", '"', None)


def open_file(
    location: Location,
    columns: Names = None,
    drop_columns: Names = None,
    drop_rows: Names = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    keep_summaries: bool = False,
) -> Source:
    """The file's columns as samples and its rows as features. The options refer to the table as it is stored."""
    height, width, row_fields, column_fields = _sizes(first_lines(location, encoding), location)
    rows = _TABS.rows(first_lines(location, encoding, 3 + column_fields))
    head, left = list(islice(rows, 2, 3 + column_fields)), 1 + row_fields
    if not (body := list(islice(rows, SAMPLE_ROWS))):
        raise InputError(f"{location} has a header and no rows.")
    for start, row in (*head, body[0]):
        if len(row) < left + width or any(map(str.strip, row[left + width :])):
            raise ragged(location, start + 1, len(row), left + width)
    names, *descriptions = ([cell.strip() for cell in row[: left + width]] for _, row in head)
    padding = [""] * (len(body[0][1]) - len(names))
    layout = Layout(_TABS, body[0][0], True, sample_columns(names + padding, [row for _, row in body]), ())

    wanted = range(len(names)) if columns is None else find(columns, names, location)
    dropped = set(find(drop_columns, names, location))
    features = [i for i in wanted if i >= left and i not in dropped]
    if not features:
        raise InputError(f"No sample of {location} is left. Change columns or drop_columns (--columns).")
    labels = {names[0] or "id": 0} | {names[i]: i for i in range(1, left) if i not in dropped and names[i] != names[0]}
    table = read_table(location, encoding, layout, Roles(features, labels, set(), (), True), decimal, drop_rows)
    if table.rows_read != height:
        raise InputError(
            f"{location} has {table.rows_read:,} rows of numbers, and its second line says {height:,}. "
            "Copy the file again, or correct that line."
        )
    if not keep_summaries:
        refuse_tallies(next(iter(table.labels.values())), location, "rows")
    source = table.source(slice(0, table.totals.rows))
    fields = {row[0]: as_text(row[i] for i in features) for row in descriptions}
    return source.described(features=Labels(source.features.columns | fields | source.features.columns, "name")).T


def _sizes(lines: list[str], location: Location) -> list[int]:
    """The numbers of rows, of columns, of fields that describe a row, and of fields that describe a column."""
    version, sizes, *_ = (line.replace('"', "").split() for line in (*lines[:2], "", ""))
    if (version, len(sizes)) in ((["#1.2"], 2), (["#1.3"], 4)) and all(map(str.isdecimal, sizes)):
        return [*map(int, sizes), 1, 0][:4]
    raise InputError(
        f"{location} does not begin as a GCT file does, with #1.2 or #1.3 and then a line of sizes. "
        "If it is a plain table, give it the ending .tsv."
    )
