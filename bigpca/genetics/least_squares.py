"""Scores by least squares over the variants that each sample has.

A sample's scores s solve (VᵀV) s = Vᵀz, with V the loadings of its called variants. VᵀV is that of all the variants
less a term for each missing call, so one pass sums both sides. Nothing depends on the other samples.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace

import numpy as np

from bigpca.blocks.base import FLOAT64, Block
from bigpca.blocks.kernels.jit import Kernel
from bigpca.blocks.kernels.simd import popcount
from bigpca.blocks.packed import PackedBlock
from bigpca.blocks.statistics import Scaling
from bigpca.engine.planner.layouts import MemoryNeed
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Resources
from bigpca.engine.tasks import Blocks, Layout
from bigpca.genetics.sweeps import largest_band
from bigpca.io.metadata import Storage, Tile, spans
from bigpca.io.source import Source
from bigpca.model.model import Model

_SOLVED_AT_ONCE = 256
_RIDGE = 1e-9  # Leaves at 0 a component of which no called variant says anything.


@dataclass(frozen=True, eq=False)
class Placement:
    """Each sample's `scores`, its `plain` ones with missing calls at the mean, and how many variants it has `called`.

    Scores are NaN for a sample that has fewer than two calls a component.
    """

    scores: np.ndarray
    plain: np.ndarray
    called: np.ndarray


def plan_placing(storage: Storage, k: int, resources: Resources) -> tuple[int, Layout]:
    """How many samples one pass can place on `k` components, and its layout."""
    (n, m), width = storage.shape, k * (k + 1) // 2 + 1

    def need(band: int) -> MemoryNeed:
        held = m * (16 * k + 64) + 48 * n * k + 24 * _SOLVED_AT_ONCE * k * k
        dense, sums = storage.kind != "packed", 8 * band * (width + k)
        return MemoryNeed(FLOAT64, sums, sums * dense, held, dense_copies=2 * dense, per_row=32 * width)

    return largest_band(storage, n, need, resources, "the projection")


def place(source: Source, model: Model, runner: Runner) -> Placement:
    """The unwhitened scores of `source`, whose variants are the model's."""
    (n, m), k = source.shape, model.n_components
    upper, (band, layout) = np.triu_indices(k), plan_placing(source.storage, k, runner.resources(source))
    loadings = np.ascontiguousarray(model.components.T, FLOAT64)
    gram, scaling = loadings.T @ loadings + _RIDGE * np.eye(k), replace(model.scaling, fill=model.mean)
    placement = Placement(np.empty((n, k)), np.empty((n, k)), np.empty(n, np.int64))
    for rows in spans([*range(0, n, band), n]):
        tiles = [Tile(rows, tile.columns) for tile in layout.tiles(source)]
        arguments, key = (_sums, _merge, scaling, loadings, rows), ("projection-sums", scaling, loadings, rows)
        plain, lost = runner.run(source, layout, *arguments, label="projecting", tiles=tiles, key=key)
        placement.plain[rows], placement.called[rows] = plain, m - lost[:, -1]
        for part in spans([*range(0, len(plain), _SOLVED_AT_ONCE), len(plain)]):
            grams = np.empty((part.stop - part.start, k, k))
            grams[:, upper[0], upper[1]] = grams[:, upper[1], upper[0]] = gram[upper] - lost[part, :-1]
            placement.scores[rows][part] = np.linalg.solve(grams, plain[part, :, None])[..., 0]
        del plain, lost
    runner.release()
    placement.scores[placement.called < min(2 * k, m)] = np.nan
    return placement


def _sums(blocks: Blocks, scaling: Scaling, loadings: np.ndarray, rows: slice) -> tuple[np.ndarray, np.ndarray]:
    """Vᵀz, and over each sample's missing calls the upper triangle of VᵀV and their count."""
    left, right = np.triu_indices(loadings.shape[1])
    plain, lost = (np.zeros((rows.stop - rows.start, width)) for width in (loadings.shape[1], len(left) + 1))
    for tile, block in blocks:
        ours, vectors = slice(tile.rows.start - rows.start, tile.rows.stop - rows.start), loadings[tile.columns]
        terms = np.ones((len(vectors), len(left) + 1))
        terms[:, :-1] = vectors[:, left] * vectors[:, right]
        add_where_missing(block, terms, lost[ours])
        block.standardised(scaling.take(tile.columns), FLOAT64).matmul(vectors, plain[ours])
    return plain, lost


def _merge(earlier: tuple[np.ndarray, ...], later: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    return tuple(map(operator.add, earlier, later))


def shrinkage(model: Model) -> np.ndarray:
    """For each component, a new sample's expected score over that of a fitted sample of the same ancestry.

    With γ variants a sample and noise of variance σ², a true variance s is estimated as d = s (1 + γσ² / (s − σ²)),
    and the ratio is s / d. With many variants that tends to 1 − γσ² / d. A component that noise alone could have made,
    with d up to σ² (1 + √γ)², gets 1: there is nothing in it to restore.
    """
    degrees, variants, k = model.n_samples - 1, int(np.count_nonzero(model.std)), model.n_components
    rest = model.total_variance - model.variances.sum()
    if min(degrees, variants) <= k or rest <= 0:
        return np.ones(k)
    noise, ratio = rest / (variants - k) * degrees / (degrees - k), variants / degrees
    found = model.variances / noise
    # The largest eigenvalue of noise varies about its limit on this scale (Tracy and Widom).
    wobble = (1 + np.sqrt(ratio)) * (variants**-0.5 + degrees**-0.5) ** (1 / 3) / np.sqrt(degrees)
    half = (found + 1 - ratio) / 2
    true = half + np.sqrt(np.maximum(half**2 - found, 0))
    return np.divide(true, found, out=np.ones(k), where=found > (1 + np.sqrt(ratio)) ** 2 + 2 * wobble)


_EVEN_BITS = np.uint64(0x5555555555555555)


def add_where_missing(block: Block, rows: np.ndarray, out: np.ndarray) -> None:
    """out[i] += rows[v] for each feature v that sample i lacks."""
    if isinstance(block, PackedBlock):
        _add_where_uncalled(block.codes, rows, out)
    elif (gaps := np.isnan(block.to_array())).any():
        out += gaps @ rows


@Kernel
def _add_where_uncalled(codes: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    one = np.uint64(1)
    for left in range(0, codes.shape[1], 8):  # These 32 samples' sums stay in cache.
        for v in range(len(codes)):
            word, source = np.uint64(0), codes[v, left : left + 8]
            for byte in range(len(source)):
                word |= np.uint64(source[byte]) << np.uint64(8 * byte)
            gaps = word & ~(word >> one) & _EVEN_BITS
            while gaps:
                i = 4 * left + popcount(~gaps & (gaps - one)) // 2
                gaps &= gaps - one
                if i < len(out):
                    row, target = rows[v], out[i]
                    for x in range(len(row)):
                        target[x] += row[x]
