"""What lanes compute, and how their results merge."""

from __future__ import annotations

import contextlib
import functools
import importlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bigpca.blocks.base import FEATURES, Standardised
from bigpca.blocks.scatter import Scatter, ScatterFactor, triangle
from bigpca.blocks.statistics import Moments, Preprocessing, Scaling
from bigpca.engine.tasks import Blocks
from bigpca.io.metadata import Tile
from bigpca.resources import blas_threads

Standardiseds = Iterator[tuple[Tile, Standardised]]
# Results for stretches of one axis, by where each starts. Lanes that met the same stretch merge theirs.
MomentPieces = dict[int, Moments]
RowPieces = dict[int, np.ndarray]


def merge_moments(earlier: MomentPieces, later: MomentPieces) -> MomentPieces:
    return earlier | {at: earlier[at].merge(part) if at in earlier else part for at, part in later.items()}


def merge_rows(earlier: RowPieces, later: RowPieces) -> RowPieces:
    return earlier | {at: earlier[at] + part if at in earlier else part for at, part in later.items()}


@contextlib.contextmanager
def qr_threads() -> Iterator[None]:
    """QR runs on SciPy's BLAS, which may not have been loaded when the limit was set. The caller of a pass enters this
    as well as its lanes, because threadpoolctl heeds only one thread's limits on OpenBLAS."""
    importlib.import_module("bigpca.blocks.kernels.householder")
    with blas_threads(1):
        yield


def moments(blocks: Blocks, dtype: np.dtype, missing_ok: bool) -> MomentPieces:
    pieces: MomentPieces = {}
    for tile, block in blocks:
        at, part = tile.columns.start, block.moments(dtype, missing_ok)
        pieces[at] = pieces[at].merge(part) if at in pieces else part
    return pieces


def scatter(blocks: Blocks, form: type[Scatter] | type[ScatterFactor], dtype: np.dtype) -> Scatter | ScatterFactor:
    with qr_threads() if form is ScatterFactor else contextlib.nullcontext():
        return form.of((block for _, block in blocks), dtype)


def standardising(
    blocks: Blocks, rule: Scaling | Preprocessing, dtype: np.dtype, stats: bool, fold: Callable[..., Any], *args: Any
) -> tuple[Any, MomentPieces]:
    """`fold` over the standardised blocks, and with `stats` the moments that were found on the way.

    A `Preprocessing` needs blocks of whole features, each of which then gives its own scaling.
    """
    seen: MomentPieces = {}

    def standardised() -> Standardiseds:
        for tile, block in blocks:
            if isinstance(rule, Scaling):
                scaling = rule.take(tile.columns)
            else:
                present = block.moments(dtype, rule.missing_ok)
                scaling = rule.scaling(present, rule.fill(present))
                if stats:
                    seen[tile.columns.start] = present
            yield tile, block.standardised(scaling, dtype)

    return fold(standardised(), *args), seen


def merge_standardising(
    merge: Callable[[Any, Any], Any], earlier: tuple[Any, MomentPieces], later: tuple[Any, MomentPieces]
) -> tuple[Any, MomentPieces]:
    return merge(earlier[0], later[0]), earlier[1] | later[1]


def gram(blocks: Standardiseds, side: int, size: int) -> np.ndarray:
    total = np.zeros((size, size))
    for _, z in blocks:
        z.gram(side, total)
    return total


def gram_times(blocks: Standardiseds, side: int, vectors: np.ndarray) -> np.ndarray:
    """Summed in float64, and handed back in the precision of `vectors`."""
    kinds, exact = itertools.groupby((z for _, z in blocks), lambda z: type(z)), np.asarray(vectors, np.float64)
    total = functools.reduce(np.add, (kind.sum_gram_times(run, side, exact) for kind, run in kinds))
    return total.astype(vectors.dtype, copy=False)


@qr_threads()
def root(blocks: Standardiseds, side: int, basis: np.ndarray | None) -> np.ndarray:
    """R of the QR factorisation of the rows streamed, or of their coordinates in `basis`."""
    factors: list[np.ndarray] = []
    for _, z in blocks:
        if basis is None:
            rows = z.dense() if side == FEATURES else z.dense().T
        else:
            rows = np.zeros((z.shape[1 - side], basis.shape[1]))
            z.multiply(1 - side, basis, rows)
        factors = [triangle(*factors, rows)]
    return factors[0]


def multiply(blocks: Standardiseds, side: int, vectors: np.ndarray, dtype: np.dtype, squares: bool) -> RowPieces:
    """Z·thin or Zᵀ·thin, kept as `dtype`. `squares` adds a column of the samples' squared lengths."""
    pieces: RowPieces = {}
    for tile, z in blocks:
        at, part = tile[side].start, np.ascontiguousarray(vectors[tile[1 - side]], np.float64)
        if squares or dtype != np.float64:
            product = np.zeros((z.shape[side], vectors.shape[1]))
            z.multiply(side, part, product)
            product = np.column_stack([product, z.row_squares()]) if squares else product.astype(dtype)
            pieces[at] = pieces[at] + product if at in pieces else product
        else:
            if at not in pieces:
                pieces[at] = np.zeros((z.shape[side], vectors.shape[1]))
            z.multiply(side, part, pieces[at])
    return pieces


def assemble(pieces: RowPieces, dtype: np.dtype) -> np.ndarray:
    """The pieces as one array. They are let go one by one."""
    last = max(pieces)
    out = np.empty((last + len(pieces[last]), pieces[last].shape[1]), dtype)
    while pieces:
        at, piece = pieces.popitem()
        out[at : at + len(piece)] = piece
    return out
