"""Inferring from its first lines how a text table is written: its dialect, its header and its decimal mark.

Where the lines allow two readings, these functions raise an error that names the option which settles it.
"""

from __future__ import annotations

import contextlib
import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress, groupby, islice, pairwise, takewhile
from statistics import median_low

from bigpca.errors import InputError
from bigpca.io.labels import as_text, from_cells
from bigpca.io.tables.columns import SAMPLE_ROWS, Column, holds_numbers, is_missing, is_number_like, is_word
from bigpca.io.tables.delimited import Dialect
from bigpca.notes import Note
from bigpca.words import counted

Row = list[str]

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_SAMPLE_COLUMNS = 999  # The first columns, from which the header is inferred.


@dataclass(frozen=True)
class TextLayout:
    """How a text table is written. Without a header, its `columns` are named column1, column2 and so on."""

    dialect: Dialect
    skip: int  # The number of lines above the data.
    has_header: bool
    columns: list[Column]
    notes: tuple[Note, ...] = ()


def find_layout(
    lines: list[str], where: object, delimiter: str | None, header: bool | None, header_rows: int | None = None
) -> TextLayout:
    """Return the layout of the table that begins in `lines`, below any title.

    `delimiter`, `header` (whether there is a row of names) and `header_rows` are inferred where they are None.
    """
    if header_rows:
        if header is False:
            raise InputError("header_rows (--header-rows) is for a table with a header. Leave it out, or header=False.")
        header = True
    # Leading comments are blanked, except the last, which may hold the names.
    n_comments = next((number for number, line in enumerate(lines) if not line.startswith(("# ", "##"))), 0)
    lines = ["\n" if number < n_comments - 1 else line for number, line in enumerate(lines)]
    dialect = _find_dialect(lines, delimiter, is_csv=str(where).lower().endswith((".csv", ".csv.gz")))
    try:
        numbered = list(islice(dialect.rows(lines), SAMPLE_ROWS + (header_rows or 0)))
    except csv.Error as error:
        raise InputError(f"{where} cannot be read as a table ({error}). Is a quote left open?") from error
    if not numbered:
        raise InputError(f"{where} is empty.")
    line_numbers = [start + 1 for start, _ in numbered]
    rows = [row for _, row in numbered]
    width = _commonest(map(len, rows))

    names, first_row, first_data_row = _find_header(rows, line_numbers, width, header, where)
    notes = []
    if header_rows:
        first_data_row = first_row + header_rows
        names_repeat = len(set(names)) < len(names)
        may_be_from_pandas = header_rows > 1 and (names_repeat or not names[0].strip())
        index_names = _index_names(rows[first_data_row], names) if may_be_from_pandas and rows[first_data_row:] else []
        if names_repeat:  # The names of groups stand over those of their columns.
            levels = (row for row in rows[first_row + 1 : first_data_row] if len(row) == width)
            names = [" ".join(filter(None, map(str.strip, cells))) for cells in zip(names, *levels, strict=True)]
        if index_names:
            names = index_names + names[len(index_names) :]
            notes.append(Note(f"Line {line_numbers[first_data_row]} has no values, and names the columns of labels."))
            first_data_row += 1
    if first_data_row >= len(rows):
        raise InputError(f"{where} has a header and no rows.")

    if first_row:
        notes.append(Note(f"The table begins on line {line_numbers[first_row]}: what is above it was skipped."))
    if names:
        titles = from_cells(as_text(name.strip().removeprefix("# ") for name in names)).tolist()
    else:
        titles = [f"column{i + 1}" for i in range(width)]
        notes.append(Note("The table has no header: its first row is data."))
    columns = sample_columns(titles, rows[first_data_row:])
    if not columns:
        raise row_width_error(where, line_numbers[first_data_row], len(rows[first_data_row]), width)
    return TextLayout(dialect, line_numbers[first_data_row] - 1, bool(names), columns, tuple(notes))


def sample_columns(names: list[str], rows: Sequence[Row]) -> list[Column]:
    """Return a column for each name, with its cells in those of `rows` that have the full width."""
    cells = zip(*(row for row in rows if len(row) == len(names)), strict=True)
    return [Column(name, "text", sample) for name, sample in zip(names, cells, strict=False)]


def row_width_error(where: object, line: int, found: int, width: int) -> InputError:
    """Return the error for a line with `found` cells in a table of `width` columns."""
    return InputError(
        f"{where}, line {line:,}, has {counted(found, 'cell')}, and the table has {width:,} columns. "
        "Correct that line, give the right delimiter (--delimiter), or leave out footnotes with footer_rows "
        "(--footer-rows N)."
    )


def decimal_mark(columns: list[Column], delimiter: str, where: object) -> str:
    """Return the decimal mark of the cells of `columns`. Raises if every mark could separate thousands instead."""
    marked = [(column.name, cell.strip()) for column in columns for cell in column.cells if "," in cell or "." in cell]
    marked = [(name, cell) for name, cell in marked if is_number_like(cell)]
    if not marked:
        return "."
    unambiguous = Counter(
        "," if cell.rfind(",") > cell.rfind(".") else "."
        for _, cell in marked
        if not re.fullmatch(r"[-+]?[1-9]\d?\d?([.,]\d\d\d)+", cell)
    )
    if unambiguous:
        return unambiguous.most_common(1)[0][0]
    # Whole hundreds beside 1.025 suggest that the point separates thousands. 100 may be a percentage.
    hundreds = re.compile(r" *-?(?!100)[1-9]\d\d *")
    with_hundreds = {column.name for column in columns if any(map(hundreds.fullmatch, column.cells))}
    for name, cell in marked:
        if "," in cell or delimiter == ";" or name in with_hundreds:
            raise InputError(
                f"{where}, column {name!r}: in {cell!r} the mark could be a decimal one or separate thousands. "
                "Give the decimal mark with decimal='.' or ',' (--decimal)."
            )
    return "."


def _find_dialect(lines: list[str], delimiter: str | None, is_csv: bool) -> Dialect:
    """Return the quote and escape characters that `lines` use, and their delimiter unless it is given."""
    delimiter = _DELIMITER_NAMES.get(delimiter or "", delimiter)
    if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
        raise InputError(f"The delimiter must be one character, 'tab' or 'space', not {delimiter!r}.")
    text = "".join(islice(filter(str.strip, lines), SAMPLE_ROWS))
    edges = rf"\t,;|\r\n{re.escape(delimiter or '')}"  # The characters that may stand beside a cell.
    single_quoted_cell = rf"(?<![^{edges}])'[^'\r\n]*'(?![^{edges}])"
    quote = "'" if '"' not in text and "'" in text and re.search(single_quoted_cell, text) else '"'
    escape = "\\" if re.search(rf"\\{quote}[^{edges} ]", text) else None
    if delimiter is None:
        if quote in text:  # Marks inside quoted cells must not be counted.
            if escape:
                text = text.replace(escape + quote, "")
            text = re.sub(rf"(?<![^{edges} ])(?:{quote}[^{quote}]*{quote})+", "x", text)
        delimiter = _likeliest_delimiter([line for line in re.split(r"[\r\n]+", text) if line.strip()], is_csv)
    return Dialect(delimiter, quote, escape)


def _likeliest_delimiter(lines: list[str], is_csv: bool) -> str:
    """Return the mark that splits the longest run of `lines` evenly."""
    longest_runs: dict[str, int] = {}
    for mark in ";|,\t":  # The first wins a tie, since commas may be decimal ones.
        counts = [line.count(mark) for line in lines]
        usual = _commonest(counts) if counts else 0
        if not usual:
            continue
        if mark == "\t" and not is_csv:  # Tabs win whatever the cells hold, such as k__Bacteria;p__Firmicutes.
            return mark
        even = (count > 0 and abs(count - usual) <= 1 for count in counts)  # A header may be one cell short or long.
        longest_runs[mark] = max(len(list(run)) for is_even, run in groupby(even) if is_even)
    if longest_runs:
        return max(longest_runs, key=longest_runs.__getitem__)
    return " " if 2 * sum(" " in line.strip() for line in lines) > len(lines) else ","


def _commonest(counts: Iterable[int]) -> int:
    """Return the commonest of `counts`. The last wins a tie, since titles come first."""
    return Counter(reversed(list(counts))).most_common(1)[0][0]


def _find_header(
    rows: list[Row], line_numbers: list[int], width: int, header: bool | None, where: object
) -> tuple[Row, int, int]:
    """Return the names of the columns (empty if none), and the indices of the table's first row and first data row."""
    may_have_header = header is not False
    full = [number for number, row in enumerate(rows) if len(row) == width]
    del full[: _count_padded_titles([rows[number] for number in full], may_have_header)]
    first = full[0]
    body = [rows[number] for number in full[1:]]
    numeric = list(map(holds_numbers, islice(zip(*body, strict=True), _SAMPLE_COLUMNS)))

    above = _uneven_header(rows[first - 1], rows[first], body) if first and may_have_header else None
    if above is not None and not _has_words(rows[first], numeric):
        names, first_row, first_data_row = above, first - 1, first
    elif header or (header is None and _is_header(rows[first], body, numeric, line_numbers[first], where)):
        names, first_row, first_data_row = rows[first], first, first + 1
    else:
        names, first_row, first_data_row = [], first, first

    # Rows above the table are skipped as titles, so none may look like data.
    like_data = [number for number in range(first_row) if _looks_like_data(rows[number], width, bool(names))]
    if _has_words(names, numeric):  # Above a header of words, one line of numbers is a title, such as the sizes.
        like_data = like_data[1:]
    if like_data:
        row, line = rows[like_data[0]], line_numbers[like_data[0]]
        if len(row) == width:
            raise _header_or_data_error(where, line, row)
        raise row_width_error(where, line, len(row), width)
    return names, first_row, first_data_row


def _index_names(row: Row, header: Row) -> Row:
    """Return the names in `row` if it is the line on which pandas names its index, below a header of several rows."""
    filled = list(takewhile(str.strip, row))
    rest_is_blank = not "".join(row[len(filled) :] + header[1 : len(filled)]).strip()
    return filled if rest_is_blank and len(row) == len(header) and all(map(is_word, filled)) else []


def _looks_like_data(row: Row, width: int, has_header: bool) -> bool:
    """Return whether a `row` above the table is mostly numbers or, if there is no header, nearly of the full width."""
    if row[0].startswith("#"):
        return False
    mostly_numbers = 2 * sum(map(is_number_like, row)) > max(len(row), width // 2)
    return mostly_numbers or (not has_header and len(row) > min(width - 2, width // 2))


def _has_words(row: Row, numeric: list[bool]) -> bool:
    """Return whether `row` has a word in one of the columns that `numeric` marks."""
    return any(is_word(cell) for cell, is_numeric in zip(row, numeric, strict=False) if is_numeric)


def _count_padded_titles(rows: list[Row], may_have_header: bool) -> int:
    """Return how many of the first `rows` are titles, which a spreadsheet saves with as many delimiters as any row."""
    lengths = [next((i + 1 for i in reversed(range(len(row))) if row[i].strip()), 0) for row in rows]
    first_longest = lengths.index(max(lengths))
    if not first_longest:
        return 0
    columns = islice(zip(*rows[first_longest:], strict=True), _SAMPLE_COLUMNS)
    over_numbers = [top for top, *cells in columns if 2 * sum(map(is_number_like, cells)) > len(cells)]
    if any(map(is_word, over_numbers)) and not any(map(is_number_like, over_numbers)):  # That row is a header.
        return first_longest
    width = median_low(lengths[len(lengths) // 2 :])  # A remark in the margin does not widen the table.
    for number, row in enumerate(rows[:first_longest]):
        is_short = lengths[number] <= width // 2 and sum(1 for cell in row if cell.strip()) <= 2
        if not (may_have_header and is_short and number < len(rows) - 2):
            return number
    return first_longest


def _uneven_header(row: Row, below: Row, body: list[Row]) -> Row | None:
    """Return `row` as the names of the rows under it, if it is one cell longer or shorter for a known reason."""
    if len(row) == len(below) + 1 and (row[0] == "#" or not row[-1].strip()):
        return row[1:] if row[0] == "#" else row[:-1]
    if not 1 < len(row) == len(below) - 1 or row[0].startswith("#") or not any(map(is_word, (below[0], *row))):
        return None
    if any(cells[-1].strip() for cells in (below, *body)):
        return ["", *row]  # R writes no name over its row names.
    return [*row, ""]  # Each row ends in a delimiter.


def _is_header(row: Row, body: list[Row], numeric: list[bool], line: int, where: object) -> bool:
    """Return whether `row` holds names. Names can be numbers, such as years, so this raises if the file cannot tell."""
    over_numbers = [cell.strip() for cell in compress(row, numeric) if not is_missing(cell)]
    n_words = sum(map(is_word, over_numbers))
    blank_corner = not row[0].strip()
    if not over_numbers or 2 * n_words >= len(over_numbers) or (n_words and (is_word(row[0]) or blank_corner)):
        return True

    # pandas writes 0, 1, 2 and so on over the columns of a frame without names.
    counts_columns = over_numbers == [str(number) for number in range(len(over_numbers))]
    integers_below = all(cell.strip().isdigit() for cells in body for cell in compress(cells, numeric))
    if (counts_columns and (blank_corner or not integers_below)) or (blank_corner and not numeric[0]):
        return True

    if not n_words and not blank_corner:
        text_columns = [i for i, is_numeric in enumerate(numeric) if not is_numeric]
        if text_columns:
            is_data = any(cells[i] == row[i] for cells in body for i in text_columns)  # Its label recurs below.
        else:
            is_data = not (
                (counts_columns and len(over_numbers) > 2) or _is_scale(over_numbers, body[0]) or _is_outlier(row, body)
            )
        if is_data:
            return False
    raise _header_or_data_error(where, line, row)


def _header_or_data_error(where: object, line: int, row: Row) -> InputError:
    return InputError(
        f"Cannot tell whether line {line} of {where} is a header or data: it begins {', '.join(row[:4])!r}. "
        "Say which with header=True or False (--header, --no-header)."
    )


def _is_outlier(row: Row, body: list[Row]) -> bool:
    """Return whether most of `row` lies far outside the range of the cells below, as numbers that are names do."""
    n_far = 0
    for column in islice(zip(row, *body, strict=True), _SAMPLE_COLUMNS):
        with contextlib.suppress(ValueError):
            first, *rest = map(_to_float, column)
            if len(rest) > 2 and abs(first - rest[0]) > 10 * (max(rest) - min(rest)):
                n_far += 1
    return 2 * n_far > min(len(row), _SAMPLE_COLUMNS)


def _is_scale(cells: Row, below: Row) -> bool:
    """Return whether `cells` rise or fall throughout, as years or wavelengths do, and differ from the row `below`."""
    only_these_are_integers = all(map(str.isdigit, cells)) and not all(cell.strip().isdigit() for cell in below)
    return _is_monotonic(cells) and (only_these_are_integers or (len(cells) > 6 and not _is_monotonic(below)))


def _is_monotonic(row: Row) -> bool:
    try:
        steps = [b - a for a, b in pairwise(map(_to_float, row[:_SAMPLE_COLUMNS]))]
    except ValueError:
        return False
    return len(steps) >= 3 and (min(steps) > 0 or max(steps) < 0)


def _to_float(cell: str) -> float:
    return float(cell.replace(",", "."))
