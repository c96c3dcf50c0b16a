"""Which chromosomes enter a fit."""

from __future__ import annotations

import numpy as np

from bigpca.labels import chromosome_runs
from bigpca.sources.base import Source

_NOT_AUTOSOMES = {"X", "Y", "MT", "M", "W", "Z"}
_HUMAN_CODES = {"23", "24", "26"}  # PLINK's X, Y and MT. 25 is the pseudo-autosomal region, which is kept.
# A view hands its notes on, so this one also tells a later look at the chromosomes that the matter is settled.
_SETTLED = "Chromosomes numbered 23 to 26 are taken as autosomes, not as PLINK's codes for X, Y and MT."


def autosomal(source: Source, autosomes: int | None) -> tuple[np.ndarray, tuple[str, ...]]:
    """A mask of the variants that are not on a sex chromosome or the mitochondria, and notes for the view of them.

    After `autosomes` pairs, PLINK numbers X, Y, the pseudo-autosomal region and MT. Without a count the genome is
    taken as human, unless it has a number above 26.
    """
    names, edges = chromosome_runs(source.features["CHROM"])
    numbers = {name: int(name) for name in set(names) if name.isdecimal() and len(name) < 10}
    settled = _SETTLED in source.traits.notes
    if autosomes is not None:
        coded = {name for name, number in numbers.items() if number > autosomes and number != autosomes + 3}
    else:
        coded = set() if settled or max(numbers.values(), default=0) > 26 else _HUMAN_CODES
    left_out = _NOT_AUTOSOMES | coded
    notes = (_SETTLED,) if not settled and (numbers.keys() & _HUMAN_CODES) - coded else ()
    return np.repeat([name not in left_out for name in names], np.diff(edges)), notes
