"""Which variants enter a fit."""

from __future__ import annotations

import numpy as np

from bigpca.errors import InputError
from bigpca.sources.base import Source

_NOT_AUTOSOMES = {"X", "Y", "MT", "M", "W", "Z"}
_HUMAN_CODES = {"23", "24", "26"}  # PLINK's X, Y and MT. 25 is the pseudo-autosomal region, which is kept.


def for_fit(source: Source) -> Source:
    """`source` without its sex chromosomes and mitochondria, if it is genotypes that say where they lie."""
    if "CHROM" not in source.features.columns or not source.traits.genotypes:
        return source
    chromosomes = source.features["CHROM"]
    starts = np.flatnonzero(np.append(True, chromosomes[1:] != chromosomes[:-1]))
    codes = [name.upper().removeprefix("CHR") for name in chromosomes[starts].tolist()]
    more_autosomes = any(code.isdecimal() and int(code) > 26 for code in codes)
    excluded = _NOT_AUTOSOMES if more_autosomes else _NOT_AUTOSOMES | _HUMAN_CODES
    keep = np.repeat([code not in excluded for code in codes], np.diff(starts, append=len(chromosomes)))
    if not keep.any():
        raise InputError("All the variants are on X, Y or MT, which a fit leaves out. Give autosomal variants.")
    if keep.all():
        return source
    return source.select(features=keep).noted(f"Left out {np.sum(~keep):,} variants on X, Y or MT.")
