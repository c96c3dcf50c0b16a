"""Names and other descriptions of samples or features."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from bigpca.allowance import allowance

TEXT = np.dtypes.StringDType()
_SAMPLED = 1000
_FORMULA = re.compile(r"'*([=@\t\r]|[+-](?![\d.]*$))")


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
    """

    columns: dict[str, np.ndarray] = field(default_factory=dict)
    key: str | None = None

    @classmethod
    def named(cls, names: Iterable[object], key: str = "name") -> Labels:
        return cls({key: as_text(names)}, key)

    @classmethod
    def concatenate(cls, parts: Sequence[Labels]) -> Labels:
        """The columns that all of `parts` have, end to end."""
        shared = [name for name in parts[0].columns if all(name in part.columns for part in parts)]
        allowance().take_labels(sum(_size(part[name]) for part in parts for name in shared))
        columns = {name: np.concatenate([part[name] for part in parts]) for name in shared}
        return cls(columns, parts[0].key if parts[0].key in columns else None)

    @property
    def names(self) -> np.ndarray | None:
        return None if self.key is None else self.columns[self.key]

    def take(self, index: np.ndarray | slice) -> Labels:
        return Labels({name: column[index] for name, column in self.columns.items()}, self.key)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def __bool__(self) -> bool:
        return bool(self.columns)


def extend(columns: dict[str, np.ndarray], more: dict[str, np.ndarray]) -> None:
    """Append to each column in place, where joining the pieces at the end would hold everything twice.

    A new column is text, unless it is the variants' POS. Columns that outgrow the memory budget are refused.
    """
    for name, piece in more.items():
        column = columns.setdefault(name, np.empty(0, np.int64 if name == "POS" else TEXT))
        known, piece = len(column), piece.astype(column.dtype, copy=False)
        allowance().take_labels(_size(piece))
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
