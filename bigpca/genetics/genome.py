"""Variants in their order along the genome."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bigpca.labels import Labels, chromosome_runs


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
