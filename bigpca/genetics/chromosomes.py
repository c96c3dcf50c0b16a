"""Which chromosomes enter a fit."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bigpca.errors import InputError
from bigpca.io.labels import Labels, chromosome_runs
from bigpca.io.source import Source
from bigpca.words import few

HUMAN_AUTOSOMES = 22
_NOT_AUTOSOMES = {"X", "Y", "MT", "M", "W", "Z"}
_PLINK_TABLES = (".bim", ".pvar", ".pvar.zst")
_ANIMAL_CODES = {27, 28, 30, 31, 32, 33, 39, 40, 41, 42}  # PLINK's X, Y, XY and MT of sheep, cattle, horses and dogs.
_LAST_HUMAN_CODE = 26
_HUMAN_MT_LENGTH = 16_600  # In bases, rounded up to hold every build.


def autosomal(source: Source, autosomes: int | None) -> tuple[np.ndarray, int]:
    """A mask of the variants that are not on a sex chromosome or the mitochondria, and the count of autosomes used.

    After the autosomes PLINK numbers X, Y, the pseudo-autosomal region (which is kept) and MT. The count is
    `autosomes`, or else the one that the file declares, or else what its chromosomes prove.
    """
    names, edges = chromosome_runs(source.features["CHROM"])
    numbers = {name: int(name) for name in set(names) if name.isdecimal() and len(name) < 10}
    count = autosomes or source.traits.autosomes or _count_autosomes(source, names, edges, set(numbers.values()))
    coded = {name for name, number in numbers.items() if number > count and number != count + 3}
    left_out = _NOT_AUTOSOMES | coded
    return np.repeat([name not in left_out for name in names], np.diff(edges)), count


def _count_autosomes(source: Source, names: list[str], edges: np.ndarray, numbers: set[int]) -> int:
    """The highest number that is an autosome. Refuses numbers that could as well be PLINK's codes for X, Y or MT."""
    highest = max(numbers, default=0)
    if all(number <= HUMAN_AUTOSOMES or number == HUMAN_AUTOSOMES + 3 for number in numbers):  # 25 stays either way.
        return HUMAN_AUTOSOMES
    if ("X" in names or "Z" in names) and (HUMAN_AUTOSOMES + 1 in numbers or highest > _LAST_HUMAN_CODE):
        return highest  # A file that spells out its X has no number for it.
    in_plink_table = any(file.name.lower().endswith(_PLINK_TABLES) for file in source.traits.files)
    as_plink_codes = in_plink_table and source.features["CHROM"][edges[names.index(str(highest))]].isdecimal()
    if highest > _LAST_HUMAN_CODE:
        if not (as_plink_codes and highest in _ANIMAL_CODES):
            return highest
    elif as_plink_codes and not _unlike_human(source, names, edges, numbers):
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
    """`order` sorts the variants. Chromosome `names[c]` is then those from `edges[c]` to `edges[c + 1]`."""

    order: np.ndarray
    names: list[str]
    edges: np.ndarray
    positions: np.ndarray  # In sorted order.

    @classmethod
    def of(cls, variants: Labels, count: int) -> Genome:
        """Variants that do not say where they lie are taken as one chromosome, in order, all at position 0."""
        if not {"CHROM", "POS"} <= variants.columns.keys():
            return cls(np.arange(count), ["0"], np.array([0, count]), np.zeros(count, np.int64))
        names, edges = chromosome_runs(variants["CHROM"])
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
        chromosomes = np.repeat([numbers[name] for name in names], np.diff(edges))
        order = np.lexsort((variants["POS"], chromosomes))
        return cls(order, list(numbers), np.append(0, np.bincount(chromosomes).cumsum()), variants["POS"][order])
