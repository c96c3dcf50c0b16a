"""Names and other descriptions of samples or features."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from bigpca.io.limits import ReadLimits, allowance

# Some samples or features: names, indices, a boolean mask or a slice.
Selection: TypeAlias = ArrayLike | slice | set[str] | set[int] | frozenset[str] | frozenset[int]

TEXT = np.dtypes.StringDType()
_SAMPLED = 1000
_DATE_LENGTH = len("2000-01-01")
_FORMULA = re.compile(r"'*([=@\t\r]|[+-](?![\d.]*$))")


def positions(names: np.ndarray, labels: Labels, noun: str) -> np.ndarray:
    from bigpca.io import source

    return source.positions(names, labels, noun)


def as_index(wanted: Any, length: int, labels: Labels, noun: str) -> np.ndarray:
    from bigpca.io import source

    return source.as_index(wanted, length, labels, noun)


def as_text(values: Iterable[object]) -> np.ndarray:
    """`values` as a compact array of strings; bytes are taken as UTF-8."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "TUiu":
        return values.astype(TEXT, copy=False)
    return np.array([v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values], TEXT)


def as_cell(text: str) -> str:
    """`text` with an apostrophe before what a spreadsheet would run as a formula, or what looks guarded already."""
    return f"'{text}" if _FORMULA.match(text) else text


def from_cells(cells: np.ndarray) -> np.ndarray:
    """The text that `as_cell` made `cells` from, or `cells` if it cannot have made them. Distinct ones stay so."""
    if not (guarded := _formulas(cells, "'")) or has_formulas(cells):
        return cells
    names = cells.copy()
    names[guarded] = np.strings.replace(cells[guarded], "'", "", 1)
    return names


def has_formulas(cells: np.ndarray) -> bool:
    """Whether any lacks the apostrophe that `as_cell` would have given it."""
    return bool(_formulas(cells, "=@\t\r+-"))


def _formulas(cells: np.ndarray, starts: str) -> list[int]:
    places = (np.flatnonzero(np.strings.startswith(cells, start)).tolist() for start in starts)
    return [at for some in places for at in some if _FORMULA.match(cells[at])]


@dataclass(frozen=True, eq=False)
class Labels:
    """Columns of text or numbers, one entry a sample or feature. `key` is the column that names them, if any.

    Genotype samples have FID (where the file has it) and IID. Variants have ID, CHROM, POS, REF and ALT, and the
    matrix counts ALT.

    A table's labels are matched and shown as text. Where the table stored another type, such as integers, dates or
    categories, `typed` also holds the column as an Arrow chunked array, for outputs that have types.
    """

    columns: dict[str, np.ndarray] = field(default_factory=dict)
    key: str | None = None
    typed: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def named(cls, names: Iterable[object], key: str = "name") -> Labels:
        return cls({key: as_text(names)}, key)

    @classmethod
    def concatenate(cls, parts: Sequence[Labels], limits: ReadLimits | None = None) -> Labels:
        """The columns that all of `parts` have, end to end."""
        shared = [name for name in parts[0].columns if all(name in part.columns for part in parts)]
        (limits or allowance()).take_labels(sum(_size(part[name]) for part in parts for name in shared))
        columns = {name: np.concatenate([part[name] for part in parts]) for name in shared}
        typed = {name: [part.typed.get(name) for part in parts] for name in shared}
        return cls._from_pieces(columns, parts[0].key if parts[0].key in columns else None, typed)

    @classmethod
    def collect(cls, batches: Iterable[Labels], limits: ReadLimits | None = None) -> Labels:
        """Batches of the same text columns end to end, without a key. Only one batch is held at a time."""
        columns: dict[str, np.ndarray] = {}
        typed: dict[str, list[Any]] = {}
        for batch in batches:
            for name, text in batch.columns.items():
                columns.setdefault(name, text[:0].copy())
                pieces = typed.setdefault(name, [])
                pieces.append(_share_dictionary(batch.typed.get(name), pieces[-1] if pieces else None, limits))
            extend(columns, batch.columns, limits)
        return cls._from_pieces(columns, None, typed)

    @classmethod
    def _from_pieces(cls, columns: dict[str, np.ndarray], key: str | None, pieces: dict[str, list[Any]]) -> Labels:
        """Labels in which a column is typed if all its `pieces` are, and have a type in common."""
        typed = {}
        for name, arrays in pieces.items():
            if any(array is None for array in arrays):
                continue
            import pyarrow as pa

            with suppress(pa.ArrowException):
                tables = [pa.Table.from_arrays([array], [name]) for array in arrays]
                typed[name] = pa.concat_tables(tables, promote_options="permissive").column(0)
            if name in typed and pa.types.is_timestamp(typed[name].type):
                pad_dates(columns[name])
        return cls(columns, key, typed)

    @property
    def nbytes(self) -> int:
        """About how much memory the text takes."""
        return sum(map(_size, self.columns.values()))

    @property
    def names(self) -> np.ndarray | None:
        return None if self.key is None else self.columns[self.key]

    def take(self, index: np.ndarray | slice) -> Labels:
        typed = {name: _take(array, index) for name, array in self.typed.items()}
        return Labels({name: column[index] for name, column in self.columns.items()}, self.key, typed)

    def __or__(self, other: Labels) -> Labels:
        """The columns of both, with the key of `other`, whose columns replace those of the same name."""
        typed = {name: array for name, array in self.typed.items() if name not in other.columns}
        return Labels(self.columns | other.columns, other.key, typed | other.typed)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def __bool__(self) -> bool:
        return bool(self.columns)


def pad_dates(times: np.ndarray) -> None:
    """Add midnight, in place, to the dates in text that also has times of day: readers expect one format a column."""
    lengths = np.strings.str_len(times)
    if lengths.max(initial=0) > _DATE_LENGTH:
        times[lengths == _DATE_LENGTH] += " 00:00:00"


def _take(array: Any, index: np.ndarray | slice) -> Any:
    """The entries `index` of an Arrow array. Passing Arrow a NumPy index would import pandas."""
    import pyarrow as pa

    if isinstance(index, slice) and index.step is None:
        return array[index]
    rows = np.arange(len(array), dtype=np.int64)[index].copy()
    return array.take(pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows)]))


def _share_dictionary(array: Any, previous: Any, limits: ReadLimits | None) -> Any:
    """`array`, counted against the budget. Categories equal to those of the `previous` batch are held only once."""
    if array is None:
        return None
    import pyarrow as pa

    size = array.nbytes
    if previous is not None and pa.types.is_dictionary(array.type) and array.type == previous.type:
        known, new = previous.chunk(0).dictionary, array.chunk(0)
        if array.num_chunks == 1 and new.dictionary.equals(known):
            array = pa.chunked_array([pa.DictionaryArray.from_arrays(new.indices, known, ordered=new.type.ordered)])
            size = new.indices.nbytes
    (limits or allowance()).take_labels(size)
    return array


def extend(columns: dict[str, np.ndarray], more: dict[str, np.ndarray], limits: ReadLimits | None = None) -> None:
    """Append to each column in place, where joining the pieces at the end would hold everything twice.

    A new column is text, unless it is the variants' POS. Columns that outgrow the memory budget are refused.
    """
    for name, piece in more.items():
        column = columns.setdefault(name, np.empty(0, np.int64 if name == "POS" else TEXT))
        known, piece = len(column), piece.astype(column.dtype, copy=False)
        (limits or allowance()).take_labels(_size(piece))
        column.resize(known + len(piece), refcheck=False)
        column[known:] = piece


def _size(column: np.ndarray) -> int:
    """About how many bytes it takes. Text of over 15 bytes lies outside the array."""
    if column.dtype != TEXT or not len(column):
        return column.nbytes
    lengths = np.strings.str_len(column[:: -(-len(column) // _SAMPLED)])
    return column.nbytes + int(len(column) * np.mean(lengths * (lengths > 15)))


def plain_chromosome(chromosome: str) -> str:
    """The one spelling of a chromosome: chr1, Chr01 and 1 are all "1"."""
    name = chromosome.upper().removeprefix("CHR")
    return name.lstrip("0") or "0" if name.isdecimal() else name


def chromosome_runs(chromosomes: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The plain name of each stretch of variants on one chromosome, and the edges of those stretches."""
    starts = np.flatnonzero(np.append(True, chromosomes[1:] != chromosomes[:-1]))
    return [plain_chromosome(name) for name in chromosomes[starts].tolist()], np.append(starts, len(chromosomes))
