"""The roles of a table's columns: which are features, which are labels, and which names the rows.

Text tables, Parquet files and data frames each describe their columns as `Column` records, and share these rules.
"""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Literal

import numpy as np

from bigpca.errors import InputError, listing
from bigpca.io.labels import Labels, as_text, from_cells
from bigpca.notes import Note

Names = str | Sequence[str] | None  # Each a name, several with commas between, or a pattern with * or ?.
Kind = Literal["real", "integer", "vector", "text", "index", "other", "nested"]

SAMPLE_ROWS = 200  # The first rows of a table, from which its layout and its columns' roles are inferred.
NAMES_AT_ONCE = 65_536  # The most labels that are Python strings at one time.
MISSING = ("", "na", "n/a", "#n/a", "#na", "<na>", "nan", "-nan", "null", "none", ".", "?")
NUMBER = r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)"
# Also what is meant as a number but cannot be read as one, such as 1,234 or $5: an error, rather than a label.
_NUMBER_LIKE = re.compile(rf"{NUMBER}|[-+−($€£<>≤≥ ]*[.,]?\d[\d.,;'’\s]*(e[-+]?\d+)?[ %)€$£-]*", re.I)  # noqa: RUF001
_GROUPED_DIGITS = re.compile(r"[-+−]?[\d.,;'’\s]+(e[-+]?\d+)?", re.I)  # noqa: RUF001
_CODE = re.compile(r"0\d+|\d\d?\.\d\d?\.\d{4}")  # Digits with a leading zero, or a date.
# What pandas, R and Dask call an index that has no name.
_UNNAMED = re.compile(r"|Unnamed: 0(\.\d+)?|\.\.\.1|__index_level_\d+__|__null_dask_index__")
_ID_NAME = re.compile(
    r".*[a-z\d]I[Dd]|(?i:(.*[\W_])?id|id[\W_]\D*|#?[fi]?id|#|date|index|name|row(\.?names?)?"
    r"|(entrez|gene|sample|subject|patient|user|item|cell|probe|row)[\W_]?id|entrez(gene)?|gene|sample|subject|patient)"
)
# What STAR and HTSeq call the reads that they gave to no gene. Old HTSeq writes no "__", and R puts an X before it.
_HTSEQ_TALLIES = ("no_feature", "ambiguous", "too_low_aQual", "not_aligned", "alignment_not_unique")
_TALLIES = {"N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"} | {
    prefix + name for prefix in ("", "__", "X__") for name in _HTSEQ_TALLIES
}
_LONGEST_LABEL = 200  # The mean characters of a cell. Longer text is a document, and would only fill memory.


@dataclass(frozen=True)
class Column:
    """The name and stored type of a table's column.

    A "vector" column holds a list of `width` numbers in each row, an "index" names the rows, "other" types (such as
    dates) can only be labels, and "nested" ones are left out. `cells` are the first few of a "text" column, or some
    of a column of 64-bit integers.
    """

    name: str
    kind: Kind
    cells: Sequence[str] = ()
    width: int = 1


@dataclass(frozen=True)
class Roles:
    """The positions of a table's features and labels. The first of `labels` names the rows."""

    features: list[int]
    labels: dict[str, int]
    inferred_labels: frozenset[int] = frozenset()  # Those that are labels only because their first cells are words.
    notes: tuple[Note, ...] = ()
    has_id_column: bool = False  # Whether the user chose the column that names the rows.
    levels: tuple[str, ...] = ()  # The labels that make up a pandas MultiIndex, if that names the rows.


def assign_roles(
    table: Sequence[Column],
    where: object,
    id_column: str | None = None,
    columns: Names = None,
    drop_columns: Names = None,
    guess_ids: bool = True,
) -> Roles:
    """Return the roles of the columns of `table`, which messages call `where`.

    The features are `columns`, or else a column of vectors, or else all columns of numbers. Text is labels, and an
    unnamed first column is an index. With `guess_ids`, so are whole numbers under a name such as EntrezGeneID.
    """
    names = [column.name for column in table]
    kinds = [infer_kind(column) for column in table]
    key = [] if id_column is None else find_columns([id_column], names, where)[:1]
    dropped = set(find_columns(drop_columns, names, where)) - set(key)
    unnamed = [i for i, name in enumerate(names) if _UNNAMED.fullmatch(name) and (name or i == 0 or kinds[i] != "real")]
    ids = [i for i, kind in enumerate(kinds) if kind == "integer" and guess_ids and _ID_NAME.fullmatch(names[i])]
    # A margin, or a delimiter at the end of each line, makes a column with no name and no cells.
    blank = {i for i, column in enumerate(table) if not (column.name or "".join(column.cells).strip())}

    def of_kind(*wanted: Kind) -> list[int]:
        return [i for i, kind in enumerate(kinds) if kind in wanted and i not in dropped and i not in key]

    not_features = {*unnamed, *ids, *blank}
    numbers = [i for i in of_kind("real", "integer") if i not in not_features]
    vectors = of_kind("vector")
    if columns is not None:
        features = [i for i in find_columns(columns, names, where) if i not in dropped and i not in key]
    elif len(vectors) > 1:
        choices = listing(names[i] for i in vectors)
        raise InputError(f"{where} has several columns of lists: {choices}. Choose with columns (--columns).")
    else:
        features = vectors or numbers
        refuse_tallies(as_text(names[i] for i in features if names[i] in _TALLIES), where, "columns")
    if not_numeric := [names[i] for i in features if table[i].kind in ("nested", "other", "index")]:
        raise InputError(
            f"The columns {listing(not_numeric)} of {where} are not of a numeric type. Choose other columns."
        )
    if not features:
        raise InputError(f"{where} has no column of numbers to analyse. Its columns are {listing(names)}.")

    texts = of_kind("text", "other")
    bulky = [i for i in texts if sum(map(len, table[i].cells)) > _LONGEST_LABEL * len(table[i].cells)]
    bulky += of_kind("nested")
    not_labels = {*features, *dropped, *bulky, *(i for i in blank if table[i].kind == "text")}
    words = [i for i in texts if kinds[i] == "text"]
    distinct = [i for i in ids + words if table[i].kind != "text" or len(set(table[i].cells)) == len(table[i].cells)]
    indexes = [i for i in unnamed + of_kind("index") if kinds[i] != "integer"]
    # The best names come first: an index that only counts the rows is worse than a column of distinct words.
    ranked = indexes + distinct + unnamed + ids + texts
    if vectors and columns is None:
        ranked += numbers  # They describe the vectors.
    labels: dict[str, int] = {}
    for position in dict.fromkeys(key + [i for i in ranked if i not in not_labels]):
        name = "id" if position in unnamed or not names[position] else names[position]
        labels[f"{name}.{position}" if name in labels else name] = position

    notes = [Note("Columns that are labels, not features.", names=tuple(labels))] if labels else []
    if guessed := [i for i in ids if i not in not_labels and i not in key]:
        text = "Columns taken for identifiers by name, which columns (--columns) can make features."
        notes.append(Note(text, "remark" if guessed == [0] else "change", names=tuple(names[i] for i in guessed)))
    if bulky:
        text = "Columns of long text or nested values were left out."
        notes.append(Note(text, names=tuple(names[i] for i in bulky)))
    inferred = frozenset(words).difference(unnamed) if columns is None and not vectors else frozenset()
    name_at = {position: name for name, position in labels.items()}
    levels = tuple(name_at[i] for i in of_kind("index") if i in name_at and not key)
    return Roles(features, labels, inferred, tuple(notes), bool(key), levels if len(levels) > 1 else ())


def infer_kind(column: Column) -> Kind:
    """Return the kind of a column's contents. Text is numbers if half its cells are, so a stray word cannot hide it."""
    if column.kind != "text":
        return column.kind
    cells = [cell for cell in map(str.strip, column.cells) if cell.lower() not in MISSING]
    numbers = list(filter(_NUMBER_LIKE.fullmatch, cells))
    if 2 * len(numbers) < len(cells):
        return "text"
    if 2 * sum(1 for cell in numbers if _CODE.fullmatch(cell)) > len(numbers):
        return "other"
    return "integer" if numbers and all(map(str.isdigit, numbers)) else "real"


def holds_numbers(cells: Sequence[str]) -> bool:
    """Return whether a column of text with these `cells` is one of numbers."""
    return infer_kind(Column("", "text", cells)) in ("real", "integer")


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def is_number_like(cell: str) -> bool:
    return _NUMBER_LIKE.fullmatch(cell.strip()) is not None


def is_word(cell: str) -> bool:
    return not (is_missing(cell) or is_number_like(cell))


def feature_names(columns: Sequence[Column]) -> Labels:
    """Return the names of the features in `columns`. Those of a vector column x are x_0, x_1 and so on."""
    names = ([f"{c.name}_{i}" for i in range(c.width)] if c.kind == "vector" else [c.name] for c in columns)
    return Labels.named(chain.from_iterable(names))


def find_columns(wanted: Names, names: Sequence[str], where: object) -> list[int]:
    """Return the positions in `names` of the `wanted` columns, or raise if one is absent."""
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        positions.setdefault(name, []).append(position)
    items = name_list(wanted)
    if not positions.keys() >= set(items):
        unescaped = from_cells(as_text(items)).tolist()  # They may be given as a text table spells them.
        if positions.keys() >= set(unescaped):
            items = unescaped
    found, absent = [], []
    for item in split_names(items, positions):
        matched = [item] if item in positions else fnmatch.filter(positions, item)
        found += [position for name in matched for position in positions[name]]
        if not matched:
            absent.append(item)
    if absent:
        raise InputError(f"{where} has no column {listing(absent)}. Its columns are {listing(names, most=20)}.")
    return list(dict.fromkeys(found))


def name_list(names: Names) -> list[str]:
    """Return an option that takes no, one or several names as a list."""
    if names is None:
        return []
    return [names] if isinstance(names, str) else list(map(str, names))


def split_names(items: Sequence[str], known: Collection[str]) -> list[str]:
    """Return `items` with each split at its commas, unless it is a `known` name as a whole."""
    return [part for whole in items for part in ([whole] if whole in known else map(str.strip, whole.split(",")))]


def refuse_tallies(names: np.ndarray, where: object, axis: Literal["rows", "columns"]) -> None:
    """Raise if any of `names` is an aligner's count of unassigned reads, which would outweigh the real counts."""
    prefixes = _first_two_characters(as_text(_TALLIES))
    found: set[str] = set()
    for start in range(0, len(names), NAMES_AT_ONCE):
        batch = names[start : start + NAMES_AT_ONCE]
        found |= _TALLIES.intersection(batch[np.isin(_first_two_characters(batch), prefixes)].tolist())
    if found - {"ambiguous"}:  # That word alone may name anything.
        tallies = ",".join(sorted(found))
        keep = "keep_summaries=True (--keep-summaries)" if axis == "rows" else "columns (--columns)"
        raise InputError(
            f"{where} has {axis} that are named like an aligner's tallies of reads, which are no genes. Leave them "
            f"out with drop_{axis} (--drop-{axis} {tallies}), or keep them with {keep}."
        )


def _first_two_characters(names: np.ndarray) -> np.ndarray:
    """Return the start of each name as an integer, which is twenty times faster to look up than a Python string."""
    return names.astype("U2").view(np.uint64)


def not_a_number_error(where: object, place: str, column: str, cell: str) -> InputError:
    """Return the error for a `cell` that is not a number, at a `place` such as "line 7" in a column of numbers."""
    if _GROUPED_DIGITS.fullmatch(cell.strip()):
        remedy = (
            "If it has a thousands separator, say which mark is the decimal one with decimal (--decimal); if it is two "
            "cells, give the delimiter (--delimiter)."
        )
    elif is_number_like(cell):
        remedy = "Write it as a plain number, without units, bounds or brackets."
    else:
        remedy = (
            "Correct it, or write NA if it is missing. If the row is part of a text table's "
            "header, as units are, give header_rows (--header-rows 2)."
        )
    return InputError(
        f"{where}, {place}, column {column!r}: {cell[:60]!r} is not a number. {remedy} "
        "If the column is no feature, name it in drop_columns (--drop-columns) or id_column."
    )


def vector_length_error(where: object, place: str, column: Column, length: int) -> InputError:
    """Return the error for a list of the wrong `length` in a vector column."""
    return InputError(
        f"{where}, {place}, column {column.name!r}: the list has {length:,} numbers, and the first had "
        f"{column.width:,}. Give lists of one length, or leave the column out with drop_columns (--drop-columns)."
    )
