"""Scores by least squares over the variants that each sample has, and the shrinkage of new samples' scores.

A sample's scores s solve (VᵀV) s = Vᵀz, with V the loadings of its called variants. VᵀV is that of all the variants
less a term for each missing call, so one pass sums both sides. Nothing depends on the other samples.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bigpca.blocks.base import FLOAT64
from bigpca.blocks.kernels.packed import add_where_missing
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

_SOLVED_AT_ONCE = 256  # Samples.
_RIDGE = 1e-9  # Leaves at 0 a component of which no called variant says anything.

# For each sample: Vᵀz; and over its missing calls, the upper triangle of VᵀV followed by their count.
_Sums = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """Each sample's least-squares `scores`, its `plain` ones with missing calls at the mean, and its count of calls.

    `scores` are NaN for a sample that has fewer than two calls a component.
    """

    scores: np.ndarray
    plain: np.ndarray
    called: np.ndarray


def plan_least_squares(storage: Storage, k: int, resources: Resources) -> tuple[int, Layout]:
    """How many samples one pass can score on `k` components, and its layout."""
    n, m = storage.shape
    terms = k * (k + 1) // 2 + 1
    held = m * (16 * k + 64) + 48 * n * k + 24 * _SOLVED_AT_ONCE * k * k

    def need(band: int) -> MemoryNeed:
        sums = 8 * band * (terms + k)
        packed = MemoryNeed(FLOAT64, partial_result=sums, held=held, per_row=32 * terms)
        return packed if storage.kind == "packed" else replace(packed, thread=sums, dense_copies=2)

    return largest_band(storage, n, need, resources, "the projection")


def least_squares_scores(source: Source, model: Model, runner: Runner) -> LeastSquares:
    """The unwhitened scores of `source`, whose variants are the model's. It takes a pass for each band of samples."""
    n, m = source.shape
    k = model.n_components
    band, layout = plan_least_squares(source.storage, k, runner.resources(source))
    loadings = np.ascontiguousarray(model.components.T, FLOAT64)
    gram = loadings.T @ loadings + _RIDGE * np.eye(k)
    scaling = replace(model.scaling, fill=model.mean)
    result = LeastSquares(np.empty((n, k)), np.empty((n, k)), np.empty(n, np.int64))
    for rows in spans([*range(0, n, band), n]):
        tiles = [Tile(rows, tile.columns) for tile in layout.tiles(source)]
        arguments = scaling, loadings, rows
        plain, missing = runner.run(
            source,
            layout,
            _sum,
            _merge,
            *arguments,
            label="projecting",
            tiles=tiles,
            key=("projection-sums", *arguments),
        )
        result.plain[rows] = plain
        result.called[rows] = m - missing[:, -1]
        _solve(gram, missing[:, :-1], plain, result.scores[rows])
        del plain, missing  # The next pass needs their memory.
    result.scores[result.called < min(2 * k, m)] = np.nan
    return result


def _sum(blocks: Blocks, scaling: Scaling, loadings: np.ndarray, rows: slice) -> _Sums:
    k, height = loadings.shape[1], rows.stop - rows.start
    left, right = np.triu_indices(k)
    plain, missing = np.zeros((height, k)), np.zeros((height, len(left) + 1))
    for tile, block in blocks:
        samples = slice(tile.rows.start - rows.start, tile.rows.stop - rows.start)
        vectors = loadings[tile.columns]
        terms = np.ones((len(vectors), len(left) + 1))
        terms[:, :-1] = vectors[:, left] * vectors[:, right]
        if isinstance(block, PackedBlock):
            add_where_missing(block.codes, terms, missing[samples])
        else:
            uncalled = np.isnan(block.to_array())
            if uncalled.any():
                missing[samples] += uncalled @ terms
        block.standardised(scaling.take(tile.columns), FLOAT64).matmul(vectors, plain[samples])
    return plain, missing


def _merge(earlier: _Sums, later: _Sums) -> _Sums:
    return earlier[0] + later[0], earlier[1] + later[1]


def _solve(gram: np.ndarray, missing: np.ndarray, plain: np.ndarray, out: np.ndarray) -> None:
    """Solve (`gram` − Mᵢ) `out[i]` = `plain[i]` for each sample i, where `missing[i]` is the upper triangle of Mᵢ."""
    left, right = np.triu_indices(len(gram))
    for start in range(0, len(plain), _SOLVED_AT_ONCE):
        samples = slice(start, start + _SOLVED_AT_ONCE)
        triangles = gram[left, right] - missing[samples]
        grams = np.empty((len(triangles), *gram.shape))
        grams[:, left, right] = grams[:, right, left] = triangles
        out[samples] = np.linalg.solve(grams, plain[samples, :, None])[..., 0]


def shrinkage(model: Model) -> np.ndarray:
    """For each component, a new sample's expected score over that of a fitted sample of the same ancestry.

    With γ variants a sample and noise of variance σ², a true variance s is estimated as d = s (1 + γσ² / (s − σ²)),
    and the ratio is s / d. With many variants that tends to 1 − γσ² / d. A component that noise alone could have made,
    with d up to σ² (1 + √γ)², gets 1: there is nothing in it to restore.
    """
    k = model.n_components
    degrees = model.n_samples - 1
    variants = int(np.count_nonzero(model.std))
    unexplained = model.total_variance - model.variances.sum()
    if min(degrees, variants) <= k or unexplained <= 0:
        return np.ones(k)
    gamma = variants / degrees
    noise = unexplained / (variants - k) * degrees / (degrees - k)
    estimated = model.variances / noise  # From here on, variances are in units of the noise's.
    half = (estimated + 1 - gamma) / 2
    true = half + np.sqrt(np.maximum(half**2 - estimated, 0))
    # The largest eigenvalue of noise varies about its limit on the scale of Tracy and Widom.
    noise_limit = (1 + np.sqrt(gamma)) ** 2
    noise_scale = (1 + np.sqrt(gamma)) * (variants**-0.5 + degrees**-0.5) ** (1 / 3) / np.sqrt(degrees)
    return np.divide(true, estimated, out=np.ones(k), where=estimated > noise_limit + 2 * noise_scale)
