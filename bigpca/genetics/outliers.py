"""Samples that lie far from the rest, and those that have a component nearly to themselves."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bigpca.genetics.chromosomes import Genome
from bigpca.genetics.formats.eigenvec import unit_scores
from bigpca.model.model import Model

LEADING = 10  # The components on which outliers are looked for.
REVEALING_SHARE = 0.25
_CHANCE = 1e-3


def far_out(scores: np.ndarray, model: Model, limit: float) -> np.ndarray:
    """A mask of the samples that are over `limit` standard deviations out on a leading component."""
    leading = np.flatnonzero(model.variances[:LEADING] > 0)
    return np.any(np.abs(scores[:, leading]) > limit * np.sqrt(model.variances[leading]), axis=1)


def revealing(scores: np.ndarray, model: Model) -> np.ndarray:
    """For each fitted sample and component, whether the sample is over a quarter of the component.

    Loadings are the samples' genotypes weighted by their scores, so those of such a component are largely one person's.
    """
    return unit_scores(scores, model) ** 2 > REVEALING_SHARE


def driving(scores: np.ndarray, model: Model) -> np.ndarray:
    """A mask of the fitted samples that are `revealing` beyond chance. In a small cohort, somebody always is.

    Of a random direction among n samples, one has a share above t with a probability under (1 − t)^((n − 3) / 2).
    """
    by_chance = 1 - (_CHANCE / scores.size) ** (2 / max(len(scores) - 3, 1))
    return np.any(unit_scores(scores, model) ** 2 > max(REVEALING_SHARE, by_chance), axis=1)


_STRETCH = 50  # Variants. The typical squared loading is the median of the means of such stretches.
_CAP = 20  # On one variant's ratio, so that a few selected sites do not make a region.
_USUAL = 4  # A run gains where ratios are above this, and loses where they are below...
_EVIDENCE = 100  # ...and has to gain this much. Ratios that are χ² with one degree of freedom practically never do.
_LEAST_SHARE = 0.01  # Of a component's squared loadings. Less is not worth another fit.


@dataclass(frozen=True)
class Region:
    """A stretch of `variants` that held `share` of the squared loadings of `component`, counted from 1."""

    chromosome: str
    start: int
    end: int
    variants: int
    component: int
    share: float

    def __str__(self) -> str:
        return f"{self.chromosome}:{self.start}-{self.end}"


def long_range_regions(model: Model) -> tuple[list[Region], np.ndarray]:
    """The regions, and a mask of the model's variants that lie in them. Each is listed under its first component."""
    genome, inside, regions = Genome.of(model.features, model.n_features), np.zeros(model.n_features, bool), []
    varying = model.std[genome.order] > 0
    for number in np.flatnonzero(model.variances > 0).tolist():
        squares = np.square(model.components[number, genome.order], dtype=np.float64)
        stretches = np.array_split(squares[varying], max(1, int(varying.sum()) // _STRETCH))
        typical = max(float(np.median([stretch.mean() for stretch in stretches])), 1e-30)
        gains = np.where(varying, np.minimum(squares / typical, _CAP) - _USUAL, 0)
        for chromosome, run in _gaining_runs(gains, genome.edges):
            if (share := float(squares[run].sum())) >= _LEAST_SHARE:
                if not inside[genome.order[run]].any():
                    start, end = genome.positions[[run.start, run.stop - 1]].tolist()
                    regions.append(
                        Region(genome.names[chromosome], start, end, run.stop - run.start, number + 1, share)
                    )
                inside[genome.order[run]] = True
    return regions, inside


def _gaining_runs(gains: np.ndarray, edges: np.ndarray) -> Iterator[tuple[int, slice]]:
    """Within each chromosome the run of the greatest total, then those of what lies on either side of it."""
    stack = [(number, int(edges[number]), int(edges[number + 1])) for number in range(len(edges) - 1)][::-1]
    while stack:
        chromosome, left, right = stack.pop()
        totals = np.append(0, gains[left:right].cumsum())
        rises = totals - np.minimum.accumulate(totals)
        if rises[stop := int(rises.argmax())] >= _EVIDENCE:
            start = int(np.flatnonzero(rises[:stop] == 0)[-1])
            yield chromosome, slice(left + start, left + stop)
            stack += [(chromosome, left + stop, right), (chromosome, left, left + start)]
