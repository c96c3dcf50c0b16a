"""How a text table is written, from its first lines: the dialect, where the header is, and the decimal mark."""

from __future__ import annotations

import contextlib
import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice, pairwise
from statistics import median_low
from typing import Any

from bigpca.errors import InputError
from bigpca.io.labels import as_text, from_cells
from bigpca.io.tables.columns import SAMPLE_ROWS, Column, content, is_missing, is_number_like, is_word
from bigpca.notes import Note
from bigpca.words import counted

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str
    escape: str | None

    def rows(self, lines: list[str]) -> Iterator[tuple[int, list[str]]]:
        """The rows that are not blank, each with the index of its first line."""
        if self.delimiter == " ":
            lines = [line.strip(" \r\n") for line in lines]
        style: dict[str, Any] = {"delimiter": self.delimiter, "quotechar": self.quote, "escapechar": self.escape}
        reader, start = csv.reader(lines, skipinitialspace=self.delimiter == " ", **style), 0
        for row in reader:
            if any(map(str.strip, row)):
                yield start, row
            start = reader.line_num


@dataclass(frozen=True)
class Layout:
    """Data begin after `skip` lines. Without a header, `columns` are named column1, column2 and so on."""

    dialect: Dialect
    skip: int
    has_header: bool
    columns: list[Column]
    notes: tuple[Note, ...]


def sniff(lines: list[str], delimiter: str | None, is_csv: bool) -> Dialect:
    """The quoting of `lines` and, unless it is given, the delimiter that splits the longest run of them evenly."""
    delimiter = _DELIMITER_NAMES.get(delimiter or "", delimiter)
    if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
        raise InputError(f"The delimiter must be one character, 'tab' or 'space', not {delimiter!r}.")
    text = "".join(islice(filter(str.strip, lines), SAMPLE_ROWS))
    edges = rf"\t,;|\r\n{re.escape(delimiter or '')}"  # What stands beside a cell.
    single = '"' not in text and "'" in text and re.search(rf"(?<![^{edges}])'[^'\r\n]*'(?![^{edges}])", text)
    quote = "'" if single else '"'
    escape = "\\" if re.search(rf"\\{quote}[^{edges} ]", text) else None
    if delimiter is None:
        if quote in text:
            text = re.sub(
                rf"(?<![^{edges} ])(?:{quote}[^{quote}]*{quote})+",
                "x",
                text.replace(f"\\{quote}", "") if escape else text,
            )
        delimiter = _likeliest_delimiter([line for line in re.split(r"[\r\n]+", text) if line.strip()], is_csv)
    return Dialect(delimiter, quote, escape)


def _likeliest_delimiter(lines: list[str], is_csv: bool) -> str:
    runs: dict[str, int] = {}
    for mark in ";|,\t":  # The first wins a tie, since commas may be decimal ones.
        counts = [line.count(mark) for line in lines]
        usual = Counter(reversed(counts)).most_common(1)[0][0] if counts else 0
        if usual and mark == "\t" and not is_csv:  # Whatever the cells hold, such as k__Bacteria;p__Firmicutes.
            return mark
        if usual:  # A header may be one cell short or long.
            alike = (count > 0 and abs(count - usual) <= 1 for count in counts)
            runs[mark] = max(len(list(run)) for fits, run in groupby(alike) if fits)
    spaced = 2 * sum(" " in line.strip() for line in lines) > len(lines)
    return max(runs, key=runs.__getitem__, default=" " if spaced else ",")


def find_layout(
    lines: list[str], where: object, delimiter: str | None, header: bool | None, header_rows: int | None = None
) -> Layout:
    """The table in `lines`, below any title. `header` says whether it has a row of names, if that is known.

    `header_rows` is the number of rows in the header, if that is known.
    """
    if header_rows and header is False:
        raise InputError("header_rows (--header-rows) is for a table with a header. Leave it out, or header=False.")
    header = True if header_rows else header
    comments = next((number for number, line in enumerate(lines) if not line.startswith(("# ", "##"))), 0)
    lines = ["\n" if number < comments - 1 else line for number, line in enumerate(lines)]  # The last may be names.
    dialect = sniff(lines, delimiter, is_csv=str(where).lower().endswith((".csv", ".csv.gz")))
    try:
        numbered = list(islice(dialect.rows(lines), SAMPLE_ROWS + (header_rows or 0)))
    except csv.Error as error:
        raise InputError(f"{where} cannot be read as a table ({error}). Is a quote left open?") from error
    if not numbered:
        raise InputError(f"{where} is empty.")
    starts, rows = zip(*numbered, strict=True)
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    full = [number for number, row in enumerate(rows) if len(row) == width]
    del full[: _padded_titles([rows[number] for number in full], header is not False)]
    first, body = full[0], [rows[number] for number in full[1:]]
    leading = islice(zip(*body, strict=True), 999)
    numeric = [content(Column("", "text", cells)) in ("real", "integer") for cells in leading]
    above = _header_above(rows[first - 1], rows[first], body) if first and header is not False else None
    if above is not None and not _has_words(rows[first], numeric):
        names, top, data = above, first - 1, first
    elif _is_header(rows[first], body, numeric, starts[first] + 1, where) if header is None else header:
        names, top, data = rows[first], first, first + 1
    else:
        names, top, data = [], first, first
    spare = _has_words(names, numeric)  # Above a header of words, one line of numbers is a title, such as the sizes.
    for start, row in zip(starts, rows[:top], strict=False):
        mostly_numbers = 2 * sum(map(is_number_like, row)) > max(len(row), width // 2)
        if not row[0].startswith("#") and (mostly_numbers or (not names and len(row) > min(width - 2, width // 2))):
            if not spare:
                raise (
                    _header_or_data(where, start + 1, row)
                    if len(row) == width
                    else ragged(where, start + 1, len(row), width)
                )
            spare = False
    if header_rows:
        data = top + header_rows
        if len(set(names)) < len(names):  # The names of groups stand over those of their columns.
            levels = (row for row in rows[top + 1 : data] if len(row) == width)
            names = [" ".join(filter(None, map(str.strip, cells))) for cells in zip(names, *levels, strict=True)]
    if data >= len(rows):
        raise InputError(f"{where} has a header and no rows.")
    notes = [Note(f"The table begins on line {starts[top] + 1}: what is above it was skipped.")] if top else []
    notes += [] if names else [Note("The table has no header: its first row is data.")]
    titles = from_cells(as_text(name.strip().removeprefix("# ") for name in names)).tolist()
    if not (columns := sample_columns(titles or [f"column{i + 1}" for i in range(width)], rows[data:])):
        raise ragged(where, starts[data] + 1, len(rows[data]), width)
    return Layout(dialect, starts[data], bool(names), columns, tuple(notes))


def sample_columns(names: list[str], rows: Sequence[list[str]]) -> list[Column]:
    """A column for each name, with its cells in those of `rows` that have the full width."""
    cells = zip(*(row for row in rows if len(row) == len(names)), strict=True)
    return [Column(name, "text", sample) for name, sample in zip(names, cells, strict=False)]


def ragged(where: object, line: int, found: int, width: int) -> InputError:
    return InputError(
        f"{where}, line {line:,}, has {counted(found, 'cell')}, and the table has {width:,} columns. "
        "Correct that line, give the right delimiter (--delimiter), or leave out footnotes with footer_rows "
        "(--footer-rows N)."
    )


def _has_words(row: list[str], numeric: list[bool]) -> bool:
    return any(is_word(cell) for cell, number in zip(row, numeric, strict=False) if number)


def _padded_titles(rows: list[list[str]], headed: bool) -> int:
    """How many of the first `rows` are titles, which a spreadsheet saves with as many delimiters as any row."""
    ends = [next((i + 1 for i in reversed(range(len(row))) if row[i].strip()), 0) for row in rows]
    if not (short := ends.index(max(ends))):
        return 0
    columns = islice(zip(*rows[short:], strict=True), 999)
    over = [name for name, *cells in columns if 2 * sum(map(is_number_like, cells)) > len(cells)]
    if any(map(is_word, over)) and not any(map(is_number_like, over)):  # The first full row is a header.
        return short
    width = median_low(ends[len(ends) // 2 :])  # A remark in the margin does not widen the table.
    for number, row in enumerate(rows[:short]):
        brief = ends[number] <= width // 2 and sum(1 for cell in row if cell.strip()) <= 2
        if not (headed and brief and number < len(rows) - 2):
            return number
    return short


def _header_above(row: list[str], below: list[str], body: list[list[str]]) -> list[str] | None:
    """`row` as the names of the rows under it, whose length differs for a known reason."""
    if len(row) == len(below) + 1 and (row[0] == "#" or not row[-1].strip()):
        return row[1:] if row[0] == "#" else row[:-1]
    if not 1 < len(row) == len(below) - 1 or row[0].startswith("#") or not any(map(is_word, (below[0], *row))):
        return None
    # Rows end in a delimiter, or else R has written no name over its row names.
    return [*row, ""] if not any(cells[-1].strip() for cells in (below, *body)) else ["", *row]


def _is_header(row: list[str], body: list[list[str]], numeric: list[bool], line: int, where: object) -> bool:
    """Whether `row` is names. Names can be numbers, such as years, and then the file may not tell."""
    over = [cell.strip() for cell, number in zip(row, numeric, strict=False) if number and not is_missing(cell)]
    words = sum(map(is_word, over))
    counting = [str(number) for number in range(len(over))]
    if not over or 2 * words >= len(over) or (words and (is_word(row[0]) or not row[0].strip())):
        return True
    whole_below = all(cell.strip().isdigit() for cells in body for cell, n in zip(cells, numeric, strict=False) if n)
    if (over == counting and (not row[0].strip() or not whole_below)) or not (row[0].strip() or numeric[0]):
        return True  # As pandas writes a frame without names.
    texts = [i for i, number in enumerate(numeric) if not number]
    label_recurs = any(cells[i] == row[i] for cells in body for i in texts)
    unlike = (over == counting and len(over) > 2) or _is_scale(over, body[0]) or _stands_apart(row, body)
    if not words and row[0].strip() and (label_recurs if texts else not unlike):
        return False
    raise _header_or_data(where, line, row)


def _header_or_data(where: object, line: int, row: list[str]) -> InputError:
    return InputError(
        f"Cannot tell whether line {line} of {where} is a header or data: it begins {', '.join(row[:4])!r}. "
        "Say which with header=True or False (--header, --no-header)."
    )


def _stands_apart(row: list[str], body: list[list[str]]) -> bool:
    """Whether most of `row` lies far outside the range of the cells below, as numbers that are names do."""
    apart = 0
    for column in islice(zip(row, *body, strict=True), 999):
        with contextlib.suppress(ValueError):
            first, *rest = (float(cell.replace(",", ".")) for cell in column)
            apart += len(rest) > 2 and abs(first - rest[0]) > 10 * (max(rest) - min(rest))
    return 2 * apart > min(len(row), 999)


def _is_scale(cells: list[str], below: list[str]) -> bool:
    """Whether `cells` rise or fall throughout, as years or wavelengths do, where the row `below` does not."""

    def steady(row: list[str]) -> bool:
        try:
            steps = [float(b.replace(",", ".")) - float(a.replace(",", ".")) for a, b in pairwise(row[:999])]
        except ValueError:
            return False
        return len(steps) >= 3 and (min(steps) > 0 or max(steps) < 0)

    whole = all(map(str.isdigit, cells)) and not all(cell.strip().isdigit() for cell in below)
    return steady(cells) and (whole or (len(cells) > 6 and not steady(below)))


def decimal_mark(columns: list[Column], delimiter: str, where: object) -> str:
    """The mark that the cells of `columns` show. It is an error if all could have a thousands separator instead."""
    marked = [(column.name, cell.strip()) for column in columns for cell in column.cells if "," in cell or "." in cell]
    marked = [(name, cell) for name, cell in marked if is_number_like(cell)]
    sure = Counter(
        "," if cell.rfind(",") > cell.rfind(".") else "."
        for _, cell in marked
        if not re.fullmatch(r"[-+]?[1-9]\d?\d?([.,]\d\d\d)+", cell)
    )
    if sure:
        return sure.most_common(1)[0][0]
    # Whole hundreds beside 1.025 are what a point between thousands leaves. 100 may be a percentage.
    hundreds = {
        c.name for c in columns if marked and any(re.fullmatch(r" *-?(?!100)[1-9]\d\d *", cell) for cell in c.cells)
    }
    for name, cell in marked:
        if "," in cell or delimiter == ";" or name in hundreds:
            raise InputError(
                f"{where}, column {name!r}: in {cell!r} the mark could be a decimal one or separate thousands. "
                "Give the decimal mark with decimal='.' or ',' (--decimal)."
            )
    return "."
