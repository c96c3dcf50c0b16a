"""Known mistakes in genotypes and in cells, which would give plausible and wrong components or scores."""

from __future__ import annotations

import numpy as np

from bigpca.blocks.base import SAMPLES
from bigpca.engine.matching import KIND, renormalises
from bigpca.engine.operator import GramOperator
from bigpca.engine.runner import Runner
from bigpca.errors import InputError
from bigpca.genetics.quality import on_uncalled, refuse_lost_calls
from bigpca.io.source import Source
from bigpca.single_cell.genes import holds_cells

LARGEST_SHARES = "largest_shares"  # The extra that holds, for each component, the most of it that is one sample.
_VECTORS_AT_ONCE = 16


def called_samples(source: Source, runner: Runner) -> Source:
    """`source` itself, or a view of it without the samples that have no genotype call. Lost 0/0 calls are refused."""
    if not source.traits.genotypes or not (uncalled := refuse_lost_calls(source, runner)).any():
        return source
    if np.sum(~uncalled) < 2:
        raise InputError(
            f"{uncalled.sum():,} of the {len(uncalled):,} samples have no genotype call, and a fit needs at least 2 "
            "that do. Check the file, and the filters."
        )
    return source.select(samples=~uncalled).noted(on_uncalled(source, uncalled))


def largest_shares(vectors: np.ndarray, matrix: GramOperator) -> dict[str, np.ndarray]:
    """For named variants, the extra `LARGEST_SHARES`: the largest squared entry of each unit vector of scores.

    `vectors` are the eigenvectors of `matrix`, as rows. On the side of the samples they are those unit vectors.
    """
    if not matrix.source.traits.genotypes or "ALT" not in matrix.source.features.columns:
        return {}
    shares: list[float] = []
    for start in range(0, len(vectors), _VECTORS_AT_ONCE):
        some = vectors[start : start + _VECTORS_AT_ONCE]
        scores = some if matrix.side == SAMPLES else matrix.multiply(SAMPLES, some.T.copy()).T
        shares += [np.max(row**2) / (row @ row or 1) for row in scores]
    return {LARGEST_SHARES: np.array(shares, np.float64)}


def vet(source: Source, runner: Runner) -> dict[str, np.ndarray]:
    """Refuse such a `source`. Returns the extras by which its model can check later input."""
    if not source.traits.genotypes and holds_cells(source):
        from bigpca.single_cell.values import kind_of_values

        if kind := kind_of_values(source, runner, renormalises(source.traits.steps)):
            return {KIND: np.array([kind])}
    return {}
