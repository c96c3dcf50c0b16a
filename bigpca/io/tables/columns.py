"""Which columns of a table are features and which are labels. Every kind of table follows these rules."""

from __future__ import annotations

import fnmatch
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Literal

import numpy as np

from bigpca.errors import InputError, listing
from bigpca.io.labels import Labels, as_text, from_cells
from bigpca.io.source import Source
from bigpca.notes import Note

Names = str | Sequence[str] | None

SAMPLE_ROWS = 200  # That a column's role is judged by.
MISSING = ("", "na", "n/a", "#n/a", "#na", "<na>", "nan", "-nan", "null", "none", ".", "?")
NUMBER = r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)"
# Also what is meant as a number but cannot be read as one, such as 1,234 or $5: an error, rather than a label.
_NUMBER_LIKE = re.compile(rf"{NUMBER}|[-+−($€£<>≤≥ ]*[.,]?\d[\d.,;'’\s]*(e[-+]?\d+)?[ %)€$£-]*", re.I)  # noqa: RUF001
_GROUPED = re.compile(r"[-+−]?[\d.,;'’\s]+(e[-+]?\d+)?", re.I)  # noqa: RUF001
_CODE = re.compile(r"0\d+|\d\d?\.\d\d?\.\d{4}")  # Digits with a leading zero, or a date.
_UNNAMED = re.compile(r"|Unnamed: 0(\.\d+)?|\.\.\.1|__index_level_\d+__|__null_dask_index__")
_ID_NAME = re.compile(
    r".*[a-z\d]I[Dd]|(?i:(.*[\W_])?id|id[\W_]\D*|#?[fi]?id|#|date|index|name|row(\.?names?)?"
    r"|(entrez|gene|sample|subject|patient|user|item|cell|probe|row)[\W_]?id|entrez(gene)?|gene|sample|subject|patient)"
)
_TOTAL_NAME = re.compile(r"(grand |row )?totals?|sum", re.I)
# What STAR and HTSeq call the reads that they gave to no gene. Old HTSeq writes no "__", and R puts an X before it.
_HTSEQ_TALLIES = ("no_feature", "ambiguous", "too_low_aQual", "not_aligned", "alignment_not_unique")
_TALLIES = {"N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"} | {
    prefix + name for prefix in ("", "__", "X__") for name in _HTSEQ_TALLIES
}
_NAMES_AT_ONCE = 65_536
_COUNTED = 8  # The fewest rows that show a column to be a running number.
_SPREAD_CELLS = 2000  # From all over a column of labels, that confirm its role.
_LONGEST_LABEL = 200  # Mean characters. Longer text is a document, and would only fill memory.


@dataclass(frozen=True)
class Column:
    """`cells` are the first few of a "text" column, or some of a column of 64-bit integers.

    `width` is the length of each list of numbers in a "vector" column.
    An "index" names the rows, "other" types can only be labels, and "nested" ones nothing.
    """

    name: str
    kind: Literal["real", "integer", "vector", "text", "index", "other", "nested"]
    cells: Sequence[str] = ()
    width: int = 1


@dataclass(frozen=True)
class Roles:
    """Positions of columns. The first label names the rows. `wordy` labels were chosen for the look of their cells."""

    features: list[int]
    labels: dict[str, int]
    wordy: set[int]
    notes: tuple[Note, ...]
    chosen_key: bool

    def labelled(self, columns: Sequence[np.ndarray], where: object) -> Labels:
        """`columns`, one for each of `labels`, under their names."""
        for (name, position), cells in zip(self.labels.items(), columns, strict=True):
            if position in self.wordy:
                _refuse_numbers(cells, name, where)
        return Labels(dict(zip(self.labels, columns, strict=True)), next(iter(self.labels), None))


def feature_names(columns: Sequence[Column]) -> Labels:
    names = ([f"{c.name}_{i}" for i in range(c.width)] if c.kind == "vector" else [c.name] for c in columns)
    return Labels.named(chain.from_iterable(names))


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def is_number_like(cell: str) -> bool:
    return _NUMBER_LIKE.fullmatch(cell.strip()) is not None


def is_word(cell: str) -> bool:
    return not (is_missing(cell) or is_number_like(cell))


def content(column: Column) -> str:
    """The kind that `column` really is. Text is numbers if half its cells are, so one stray word cannot hide it."""
    if column.kind != "text":
        return column.kind
    cells = [cell for cell in map(str.strip, column.cells) if cell.lower() not in MISSING]
    numbers = list(filter(_NUMBER_LIKE.fullmatch, cells))
    if 2 * len(numbers) < len(cells):
        return "text"
    if 2 * sum(1 for cell in numbers if _CODE.fullmatch(cell)) > len(numbers):
        return "other"
    return "integer" if numbers and all(map(str.isdigit, numbers)) else "real"


def assign_roles(
    table: Sequence[Column],
    where: object,
    id_column: str | None = None,
    columns: Names = None,
    drop_columns: Names = None,
    guess_ids: bool = True,
) -> Roles:
    """The features are `columns`, or else a column of vectors, or else all columns of numbers. Text is labels.

    An unnamed first column is an index. With `guess_ids`, so are whole numbers under a name such as EntrezGeneID.
    """
    names, kinds = [column.name for column in table], [content(column) for column in table]
    key = [] if id_column is None else find([id_column], names, where)[:1]
    dropped = set(find(drop_columns, names, where)) - set(key)
    unnamed = [i for i, name in enumerate(names) if _UNNAMED.fullmatch(name) and (name or i == 0 or kinds[i] != "real")]
    ids = [i for i, kind in enumerate(kinds) if kind == "integer" and guess_ids and _ID_NAME.fullmatch(names[i])]

    def of_kind(*wanted: str) -> list[int]:
        return [i for i, kind in enumerate(kinds) if kind in wanted and i not in dropped and i not in key]

    # A margin, or delimiters at the end of each line, make columns with no name and no cells.
    blank = {i for i, c in enumerate(table) if not (c.name or "".join(c.cells).strip())}
    taken = {*unnamed, *ids, *blank}
    numbers, vectors = [i for i in of_kind("real", "integer") if i not in taken], of_kind("vector")
    beside: list[int] = []  # Numbers that only describe the vectors.
    if columns is not None:
        features = [i for i in find(columns, names, where) if i not in dropped and i not in key]
    elif len(vectors) > 1:
        choices = listing(names[i] for i in vectors)
        raise InputError(f"{where} has several columns of lists: {choices}. Choose with columns (--columns).")
    else:
        features, beside = (vectors, numbers) if vectors else (numbers, [])
    if wrong := [names[i] for i in features if table[i].kind in ("nested", "other", "index")]:
        raise InputError(f"The columns {listing(wrong)} of {where} are not of a numeric type. Choose other columns.")
    if columns is None:
        refuse_tallies(as_text(names[i] for i in features if names[i] in _TALLIES), where, "columns")
    if not features:
        raise InputError(f"{where} has no column of numbers to analyse. Its columns are {listing(names)}.")

    words = of_kind("text", "other")
    bulky = [i for i in words if sum(map(len, table[i].cells)) > _LONGEST_LABEL * len(table[i].cells)]
    bulky += of_kind("nested")
    named = (*ids, *(i for i in words if kinds[i] == "text"))
    distinct = [i for i in named if table[i].kind != "text" or len(set(table[i].cells)) == len(table[i].cells)]
    # The best names come first. An index that only counts the rows is worse than a column of distinct words.
    indexes = [i for i in (*unnamed, *of_kind("index")) if kinds[i] != "integer"]
    unfit = {*features, *dropped, *bulky, *(i for i in blank if table[i].kind == "text")}
    ranked = (i for i in (*indexes, *distinct, *unnamed, *ids, *words, *beside) if i not in unfit)
    labels: dict[str, int] = {}
    for position in dict.fromkeys([*key, *ranked]):
        name = "id" if position in unnamed or not names[position] else names[position]
        labels[f"{name}.{position}" if name in labels else name] = position
    notes = [Note("Columns that are labels, not features.", names=tuple(labels))] if labels else []
    if guessed := [i for i in ids if i not in unfit and i not in key]:
        text = "Columns taken for identifiers by name, which columns (--columns) can make features."
        notes.append(Note(text, "change" if guessed[-1] else "remark", names=tuple(names[i] for i in guessed)))
    if bulky:
        text = "Columns of long text or nested values were left out."
        notes.append(Note(text, names=tuple(names[i] for i in bulky)))
    guesses = {i for i in words if kinds[i] == "text" and i not in unnamed and columns is None and not vectors}
    return Roles(features, labels, guesses, tuple(notes), bool(key))


def refuse_tallies(names: np.ndarray, where: object, axis: Literal["rows", "columns"]) -> None:
    """Raise if any of `names` is an aligner's count of unassigned reads, which would outweigh the genes."""
    found: set[str] = set()
    for start in range(0, len(names), _NAMES_AT_ONCE):
        found |= _TALLIES.intersection(names[start : start + _NAMES_AT_ONCE].tolist())
    if found - {"ambiguous"}:
        tallies = ",".join(sorted(found))
        keep = "keep_summaries=True (--keep-summaries)" if axis == "rows" else "columns (--columns)"
        raise InputError(
            f"{where} has {axis} that are named like an aligner's tallies of reads, which are no genes. Leave them "
            f"out with drop_{axis} (--drop-{axis} {tallies}), or keep them with {keep}."
        )


def doubtful_features(columns: Sequence[Column], counts: np.ndarray) -> tuple[Note, ...]:
    """Notes on features of a text table, with these `counts` of values, that the user may not have meant as such."""
    doubts = {
        "without a value": [column for column, count in zip(columns, counts, strict=True) if not count],
        "that count the rows": [column for column in columns[:3] if _counts_up(column.cells)],
        "that may be totals": [column for column in columns[1:] if _TOTAL_NAME.fullmatch(column.name)],
    }
    return tuple(
        Note(f"drop_columns (--drop-columns) can leave out columns {doubt}.", names=tuple(c.name for c in found))
        for doubt, found in doubts.items()
        if found
    )


def _counts_up(cells: Sequence[str]) -> bool:
    numbers = [int(cell) for cell in cells if re.fullmatch(r" *[0-9]{1,18} *", cell)]
    return len(numbers) >= _COUNTED and numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def find(wanted: Names, names: Sequence[str], where: object) -> list[int]:
    """The positions of `wanted`, each a name, several with commas between, or a pattern with * or ?."""
    places: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        places.setdefault(name, []).append(position)
    items = [] if wanted is None else [wanted] if isinstance(wanted, str) else list(map(str, wanted))
    if not places.keys() >= set(items) and places.keys() >= set(plain := from_cells(as_text(items)).tolist()):
        items = plain  # They were given as a text table spells them.
    found, absent = [], []
    for item in split_names(items, places):
        matched = [item] if item in places else fnmatch.filter(places, item)
        found += [position for name in matched for position in places[name]]
        absent += [] if matched else [item]
    if absent:
        raise InputError(f"{where} has no column {listing(absent)}. Its columns are {listing(names, most=20)}.")
    return list(dict.fromkeys(found))


def split_names(items: Sequence[str], known: Collection[str]) -> list[str]:
    """`items` split at commas, unless the whole is a `known` name."""
    return [part for whole in items for part in ([whole] if whole in known else map(str.strip, whole.split(",")))]


def _refuse_numbers(cells: np.ndarray, name: str, where: object) -> None:
    """Raise if a column that began with words is mostly numbers: as a label, it would be a feature lost."""
    spread = cells[:: -(-len(cells) // _SPREAD_CELLS)].tolist()
    if any(map(is_number_like, spread)) and content(Column(name, "text", spread)) in ("real", "integer"):
        row = next(row for row, cell in enumerate(cells) if is_word(cell))
        raise stray_cell(where, f"row {row + 1:,}", name, cells[row])


def stray_cell(where: object, place: str, column: str, cell: str) -> InputError:
    """The error for a `cell` that is no number, in a column of numbers."""
    remedy = (
        "Correct it, or write NA if it is missing. If the row is part of a text table's "
        "header, as units are, give header_rows (--header-rows 2)."
    )
    if _GROUPED.fullmatch(cell.strip()):
        remedy = (
            "If it has a thousands separator, say which mark is the decimal one with decimal (--decimal); if it is two "
            "cells, give the delimiter (--delimiter)."
        )
    elif is_number_like(cell):
        remedy = "Write it as a plain number, without units, bounds or brackets."
    return InputError(
        f"{where}, {place}, column {column!r}: {cell[:60]!r} is not a number. {remedy} "
        "If the column is no feature, name it in drop_columns (--drop-columns) or id_column."
    )


def uneven_vector(where: object, place: str, column: Column, length: int) -> InputError:
    return InputError(
        f"{where}, {place}, column {column.name!r}: the list has {length:,} numbers, and the first had "
        f"{column.width:,}. Give lists of one length, or leave the column out with drop_columns (--drop-columns)."
    )


_LARGE = re.compile(r" *[-+]?\d{16,20} *")
_NEGLIGIBLE, _TOLERABLE = 1e-6, 1e-4  # Shares of a column's range.


def check_rounding(source: Source, columns: Sequence[Column], where: object) -> tuple[Note, ...]:
    """Notes on the features `columns` that rounding touches, or an error if it would blur one.

    Only one whose `cells` suggest that is read.
    """
    notes = []
    for left, column in zip(accumulate((c.width for c in columns), initial=0), columns, strict=False):
        if not (large := list(map(int, filter(_LARGE.fullmatch, column.cells)))):
            continue
        gap, spread = math.ulp(max(map(abs, large))), max(large) - min(large)
        if gap <= max(1, _NEGLIGIBLE * spread):
            continue
        values = source.select(features=[left]).to_dask()
        share = gap / (max(spread, float(np.nanmax(values) - np.nanmin(values))) or math.inf)
        if share > _TOLERABLE:
            raise InputError(
                f"{where}, column {column.name!r}: whole numbers such as {large[0]} would be rounded to multiples "
                f"of {gap:,.0f}, and differ too little for that. Subtract the smallest from them, or name the "
                "column in id_column or drop_columns (--id-column, --drop-columns)."
            )
        if share > _NEGLIGIBLE:
            text = f"A column is rounded to multiples of {gap:,.0f}, {share:.0e} of its range."
            notes.append(Note(text, "change", names=(column.name,)))  # Transposed, it would be a sample's name.
    return tuple(notes)
