"""Chromosomes: which of them are autosomes, and the order of the variants along them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bigpca.errors import InputError
from bigpca.io.labels import Labels, chromosome_runs
from bigpca.io.metadata import spans
from bigpca.io.source import Source
from bigpca.words import few

HUMAN_AUTOSOMES = 22
_NOT_AUTOSOMES = {"X", "Y", "MT", "M", "W", "Z"}
_PLINK_TABLES = (".bim", ".pvar", ".pvar.zst")
# After the last autosome PLINK numbers X, Y, the pseudo-autosomal region and MT. The third counts as an autosome.
_PSEUDO_AUTOSOMAL_OFFSET = 3
_ANIMAL_CODES = {27, 28, 30, 31, 32, 33, 39, 40, 41, 42}  # Those four numbers for sheep, cattle, horses and dogs.
_LAST_HUMAN_CODE = 26
_HUMAN_MT_LENGTH = 16_600  # In bases, rounded up to hold every build.


def autosomal(source: Source, autosomes: int | None) -> tuple[np.ndarray, int]:
    """A mask of the variants that are not on a sex chromosome or the mitochondria, and the count of autosomes used.

    The count is `autosomes`, or else the one that the file declares, or else the one that its chromosomes prove.
    """
    names, edges = chromosome_runs(source.features["CHROM"])
    numbers = {name: int(name) for name in set(names) if name.isdecimal() and len(name) < 10}
    count = autosomes or source.traits.autosomes or _count_autosomes(source, names, edges, set(numbers.values()))
    left_out = _NOT_AUTOSOMES | {name for name, number in numbers.items() if not _is_autosome(number, count)}
    return np.repeat([name not in left_out for name in names], np.diff(edges)), count


def _is_autosome(number: int, autosomes: int) -> bool:
    return number <= autosomes or number == autosomes + _PSEUDO_AUTOSOMAL_OFFSET


def _count_autosomes(source: Source, names: list[str], edges: np.ndarray, numbers: set[int]) -> int:
    """The highest number that is an autosome. Refuses numbers that could as well be PLINK's codes for X, Y or MT.

    `names` and `edges` are the source's `chromosome_runs`, and `numbers` are those names that are numbers.
    """
    if all(_is_autosome(number, HUMAN_AUTOSOMES) for number in numbers):
        return HUMAN_AUTOSOMES
    highest = max(numbers)
    if ("X" in names or "Z" in names) and (HUMAN_AUTOSOMES + 1 in numbers or highest > _LAST_HUMAN_CODE):
        return highest  # A file that spells out its X has no number for it.
    in_plink_table = any(file.name.lower().endswith(_PLINK_TABLES) for file in source.traits.files)
    as_written = source.features["CHROM"][edges[names.index(str(highest))]]
    may_be_codes = in_plink_table and as_written.isdecimal()  # PLINK writes its codes without "chr".
    if highest > _LAST_HUMAN_CODE:
        if not (may_be_codes and highest in _ANIMAL_CODES):
            return highest
    elif may_be_codes and not _unlike_human(source, names, edges, numbers):
        return HUMAN_AUTOSOMES
    doubtful = sorted(number for number in numbers if number > max(HUMAN_AUTOSOMES, highest - 4))
    raise InputError(
        f"The chromosome numbers {few(map(str, doubtful))} may be autosomes, or PLINK's codes for X, Y and MT, which a "
        "fit leaves out. Give the species' pairs of autosomes with --autosomes (autosomes= in bigpca.filter_genotypes "
        f"or bigpca.ancestry): {highest} keeps them all, and humans have 22, sheep 26 and cattle 29."
    )


def _unlike_human(source: Source, names: list[str], edges: np.ndarray, numbers: set[int]) -> bool:
    """Whether 23 occurs beside a spelled Y or MT, or 23 to 26 all occur and 26 is too long for human mitochondria."""
    if 23 in numbers and not _NOT_AUTOSOMES.isdisjoint(names):
        return True
    if not numbers >= {23, 24, 25, 26} or "POS" not in source.features.columns:
        return False
    on_26 = np.repeat([name == "26" for name in names], np.diff(edges))
    return bool(source.features["POS"][on_26].max() > _HUMAN_MT_LENGTH)


@dataclass(frozen=True, eq=False)
class Genome:
    """Variants sorted by chromosome and position.

    `order` is the index that sorts them. In that order, `positions` are theirs, and the chromosome `names[c]` has the
    variants from `edges[c]` to `edges[c + 1]`.
    """

    order: np.ndarray
    names: list[str]
    edges: np.ndarray
    positions: np.ndarray

    @classmethod
    def of(cls, variants: Labels, count: int) -> Genome:
        """Sort `count` variants. If they have no CHROM and POS, they are one chromosome, in order, at position 0."""
        if not {"CHROM", "POS"} <= variants.columns.keys():
            return cls(np.arange(count), ["0"], np.array([0, count]), np.zeros(count, np.int64))
        names, edges = chromosome_runs(variants["CHROM"])
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
        chromosomes = np.repeat([numbers[name] for name in names], np.diff(edges))
        order = np.lexsort((variants["POS"], chromosomes))
        return cls(order, list(numbers), np.append(0, np.bincount(chromosomes).cumsum()), variants["POS"][order])

    def chromosomes(self) -> list[slice]:
        """The span of each chromosome among the sorted variants."""
        return spans(self.edges.tolist())
