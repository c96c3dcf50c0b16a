"""The names and other labels of samples or features, and selecting by them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from bigpca.blocks.base import ceil_div
from bigpca.errors import InputError, listing
from bigpca.io.limits import ReadLimits

# Some samples or features: names, indices, a boolean mask or a slice.
Selection: TypeAlias = ArrayLike | slice | set[str] | set[int] | frozenset[str] | frozenset[int]

TEXT = np.dtypes.StringDType()
_SAMPLED = 1000  # Entries from which the size of a column of text is estimated.
_INLINE_BYTES = 15  # NumPy stores longer strings outside the array.
_DATE_LENGTH = len("2000-01-01")
_FORMULA = re.compile(r"'*([=@\t\r]|[+-](?![\d.]*$))")


@dataclass(frozen=True, eq=False)
class Labels:
    """The labels of a source's samples or features: columns of text or numbers, with one entry for each.

    `labels[name]` is one column. Labels without columns are false. Genotype samples have the columns FID (where the
    file has it) and IID. Variants have ID, CHROM, POS, REF and ALT, and the matrix counts ALT.

    Attributes
    ----------
    names : numpy.ndarray or None
        The column that names the samples or features, if there is one.
    columns : dict of str to numpy.ndarray
        All columns. Those of a table are text, which is how they are matched and shown.
    key : str or None
        Which of `columns` is `names`.
    typed : dict of str to pyarrow.ChunkedArray
        The columns that a table stored as another type than text, such as integers, dates or categories, in that type.
    levels : tuple of str
        The columns that together name the rows, if a table had a pandas MultiIndex.

    Examples
    --------
    >>> import bigpca
    >>> from pathlib import Path
    >>> _ = Path("people.csv").write_text("id,height,weight\\nann,170,61\\nbob,182,80\\n")
    >>> source = bigpca.open("people.csv")
    >>> source.samples.key, source.samples.names.tolist()
    ('id', ['ann', 'bob'])
    >>> source.features.names.tolist()
    ['height', 'weight']
    """

    columns: dict[str, np.ndarray] = field(default_factory=dict)
    key: str | None = None
    typed: dict[str, Any] = field(default_factory=dict)
    levels: tuple[str, ...] = ()

    @classmethod
    def named(cls, names: Iterable[object], key: str = "name") -> Labels:
        """Return labels that consist of names alone."""
        return cls({key: as_text(names)}, key)

    @classmethod
    def concatenate(cls, parts: Sequence[Labels], limits: ReadLimits) -> Labels:
        """Join the columns that all `parts` have end to end, and count the copy in `limits`."""
        shared = [name for name in parts[0].columns if all(name in part.columns for part in parts)]
        limits.count_labels(sum(_size(part[name]) for part in parts for name in shared))
        columns = {name: np.concatenate([part[name] for part in parts]) for name in shared}
        typed = {name: [part.typed.get(name) for part in parts] for name in shared}
        joined = cls._from_pieces(columns, parts[0].key if parts[0].key in columns else None, typed)
        return replace(joined, levels=tuple(name for name in parts[0].levels if name in columns))

    @classmethod
    def collect(cls, batches: Iterable[Labels], limits: ReadLimits) -> Labels:
        """Join batches of the same text columns end to end, holding one batch at a time. The result has no key."""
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
        """Return labels in which a column is typed if all its `pieces` are, and have a type in common."""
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
        """Return the labels of the entries `index`."""
        typed = {name: _take(array, index) for name, array in self.typed.items()}
        return Labels({name: column[index] for name, column in self.columns.items()}, self.key, typed, self.levels)

    def __or__(self, other: Labels) -> Labels:
        """Return the columns of both with the key of `other`, whose columns replace those of the same name."""
        typed = {name: array for name, array in self.typed.items() if name not in other.columns}
        return Labels(self.columns | other.columns, other.key, typed | other.typed, other.levels)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def __bool__(self) -> bool:
        return bool(self.columns)


def as_index(wanted: Any, length: int, labels: Labels, noun: str) -> np.ndarray:
    """Return the positions that a `Selection` stands for, among `length` samples or features with these `labels`."""
    if isinstance(wanted, set | frozenset):
        wanted = sorted(wanted)
    elif hasattr(wanted, "iloc") and wanted.dtype.kind == "b":
        wanted = _align_mask(wanted, length, labels, noun)
    given = np.arange(length)[wanted] if isinstance(wanted, slice) else np.atleast_1d(np.asarray(wanted))
    if given.dtype.kind == "O" and given.size and not isinstance(given.flat[0], str):
        given = np.array(given.tolist())  # pandas hands over nullable masks and mixed indexes as objects.
    if given.ndim != 1 or (given.size and given.dtype.kind not in "biuUSTOM"):
        raise TypeError(f"Choose {noun}s by a list of names or indices, a boolean mask or a slice.")
    if given.dtype.kind == "b":
        if len(given) != length:
            raise InputError(f"The mask has {len(given):,} entries, and there are {length:,} {noun}s.")
        given = np.flatnonzero(given)
    if not given.size:
        raise InputError(f"The selection leaves no {noun}s.")
    if given.dtype.kind not in "iu":
        return positions(as_text(given), labels, noun)
    if len(given) == length > 2 and given.min() >= 0 and given.max() <= 1:
        raise InputError(f"Zeros and ones would repeat the first two {noun}s. For a mask, give booleans.")
    outside = given[(given < -length) | (given >= length)]
    if outside.size:
        raise InputError(f"There is no {noun} {outside[0]}: the input has {length:,}, counted from 0.")
    return given.astype(np.int64) % length


def _align_mask(mask: Any, length: int, labels: Labels, noun: str) -> Any:
    """Return a pandas mask in the order of `labels`, going by its index as pandas does."""
    if np.array_equal(mask.index, np.arange(length)):
        return mask
    if labels.names is None:
        return mask.sort_index() if np.array_equal(np.sort(mask.index), np.arange(length)) else mask
    index = _respell_times(as_text(mask.index), labels)
    if np.array_equal(index, labels.names):
        return mask
    return mask.iloc[positions(labels.names, Labels.named(index), noun)]


def positions(names: np.ndarray, labels: Labels, noun: str) -> np.ndarray:
    """Return where each of `names` is in `labels`. Names that are absent or ambiguous are listed in an error."""
    if labels.names is None:
        raise InputError(f"The input has no {noun} names. Choose {noun}s by index or mask.")
    found: dict[str, int] = {}
    for position, name in enumerate(labels.names.tolist()):
        found[name] = -1 if name in found else position
    names = _respell_times(names, labels)
    if absent := [name for name in names.tolist() if name not in found]:
        names = from_cells(names)  # They may have been copied from a table that bigpca wrote.
        if not found.keys() >= set(names.tolist()):
            raise InputError(
                f"The input lacks {len(absent):,} of the {len(names):,} {noun}s needed: {listing(absent)}."
            )
    index = np.array([found[name] for name in names.tolist()], np.int64)
    if np.any(index < 0):
        twice = dict.fromkeys(names[index < 0].tolist())
        raise InputError(f"More than one {noun} of the input is named {listing(twice)}. Make the names unique.")
    return index


def _respell_times(names: np.ndarray, labels: Labels) -> np.ndarray:
    """Return `names` with ISO 8601 times spelled as in `labels`, if those are named by dates or timestamps."""
    times = labels.typed.get(labels.key or "")
    if labels.names is None or times is None or not str(times.type).startswith(("date", "timestamp")):
        return names
    import pyarrow as pa
    import pyarrow.compute as pc

    encoded = [name.encode() for name in names.tolist()]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]  # `pa.array` would import pandas.
    timestamp = pa.timestamp("ns", getattr(times.type, "tz", None))
    try:
        wanted = pa.Array.from_buffers(pa.large_string(), len(names), buffers).cast(timestamp)
        found = pc.index_in(wanted, times.cast(timestamp)).to_pylist()
    except pa.ArrowException:
        return names
    index = np.array([-1 if position is None else position for position in found], np.int64)
    return np.where(index >= 0, labels.names[index], names)


def as_text(values: Iterable[object]) -> np.ndarray:
    """Return `values` as a compact array of strings. Bytes are decoded as UTF-8."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "TUiu":
        return values.astype(TEXT, copy=False)
    return np.array([v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values], TEXT)


def as_cell(text: str) -> str:
    """Return `text` with an apostrophe in front if a spreadsheet would run it as a formula, or if it looks escaped."""
    return f"'{text}" if _FORMULA.match(text) else text


def from_cells(cells: np.ndarray) -> np.ndarray:
    """Undo `as_cell`, unless `cells` cannot have come from it. Distinct cells stay distinct."""
    guarded = _formulas(cells, "'")
    if not guarded or has_formulas(cells):
        return cells
    names = cells.copy()
    names[guarded] = np.strings.replace(cells[guarded], "'", "", 1)
    return names


def has_formulas(cells: np.ndarray) -> bool:
    """Whether any cell lacks the apostrophe that `as_cell` would have given it."""
    return bool(_formulas(cells, "=@\t\r+-"))


def _formulas(cells: np.ndarray, starts: str) -> list[int]:
    """Return the positions of the cells that `as_cell` would escape, among those that begin with one of `starts`."""
    places = (np.flatnonzero(np.strings.startswith(cells, start)).tolist() for start in starts)
    return [at for some in places for at in some if _FORMULA.match(cells[at])]


def pad_dates(times: np.ndarray) -> None:
    """Add midnight, in place, to the dates in a column that also has times of day. Readers expect one format."""
    lengths = np.strings.str_len(times)
    if lengths.max(initial=0) > _DATE_LENGTH:
        times[lengths == _DATE_LENGTH] += " 00:00:00"


def _take(array: Any, index: np.ndarray | slice) -> Any:
    """Return the entries `index` of an Arrow array. Passing Arrow a NumPy index would import pandas."""
    import pyarrow as pa

    if isinstance(index, slice) and index.step is None:
        return array[index]
    rows = np.arange(len(array), dtype=np.int64)[index].copy()
    return array.take(pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows)]))


def _share_dictionary(array: Any, previous: Any, limits: ReadLimits) -> Any:
    """Count `array` in `limits` and return it, sharing its categories with the `previous` batch if they are equal."""
    if array is None:
        return None
    import pyarrow as pa

    size = array.nbytes
    if previous is not None and pa.types.is_dictionary(array.type) and array.type == previous.type:
        known = previous.chunk(0).dictionary
        new = array.chunk(0)
        if array.num_chunks == 1 and new.dictionary.equals(known):
            array = pa.chunked_array([pa.DictionaryArray.from_arrays(new.indices, known, ordered=new.type.ordered)])
            size = new.indices.nbytes
    limits.count_labels(size)
    return array


def extend(columns: dict[str, np.ndarray], more: dict[str, np.ndarray], limits: ReadLimits) -> None:
    """Append `more` to `columns` in place, which takes half the memory of joining pieces, and count it in `limits`.

    A column that is new holds text, unless it is named POS.
    """
    for name, piece in more.items():
        column = columns.setdefault(name, np.empty(0, np.int64 if name == "POS" else TEXT))
        known = len(column)
        piece = piece.astype(column.dtype, copy=False)
        limits.count_labels(_size(piece))
        column.resize(known + len(piece), refcheck=False)
        column[known:] = piece


def _size(column: np.ndarray) -> int:
    """Estimate the bytes that a column takes."""
    if column.dtype != TEXT or not len(column):
        return column.nbytes
    lengths = np.strings.str_len(column[:: ceil_div(len(column), _SAMPLED)])
    return column.nbytes + int(len(column) * np.mean(lengths * (lengths > _INLINE_BYTES)))


def plain_chromosome(chromosome: str) -> str:
    """Return the one spelling of a chromosome: chr1, Chr01 and 1 are all "1"."""
    name = chromosome.upper().removeprefix("CHR")
    return name.lstrip("0") or "0" if name.isdecimal() else name


def chromosome_runs(chromosomes: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return the plain name of each run of equal entries in a CHROM column, and the edges of those runs."""
    starts = np.flatnonzero(np.append(True, chromosomes[1:] != chromosomes[:-1]))
    return [plain_chromosome(name) for name in chromosomes[starts].tolist()], np.append(starts, len(chromosomes))
