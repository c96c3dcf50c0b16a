"""The reductions that passes run, and the functions that merge their results.

A reduction takes the blocks of one task in order, makes its own accumulator, and returns it. A merge takes the
results of an earlier and a later task, and changes neither. Z is the matrix once imputed, centred and scaled.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bigpca.blocks.base import FEATURES, Standardised
from bigpca.blocks.scatter import Scatter, ScatterFactor, stacked_r_factor
from bigpca.blocks.statistics import Moments, Preprocessing, Scaling
from bigpca.engine.tasks import Blocks
from bigpca.io.metadata import Tile
from bigpca.resources import blas_threads

StandardisedBlocks = Iterator[tuple[Tile, Standardised]]
# Results for ranges of one axis, keyed by where each range starts. Those of tasks that met the same range are merged.
MomentPieces = dict[int, Moments]
RowPieces = dict[int, np.ndarray]


def merge_moments(earlier: MomentPieces, later: MomentPieces) -> MomentPieces:
    """The moments of both tasks' blocks."""
    return earlier | {start: earlier[start].merge(part) if start in earlier else part for start, part in later.items()}


def join_moments(pieces: MomentPieces) -> Moments:
    """The moments of all the features, in order."""
    return Moments.concatenate([pieces[start] for start in sorted(pieces)])


def merge_rows(earlier: RowPieces, later: RowPieces) -> RowPieces:
    """The rows of both tasks. Rows that both have are added."""
    return earlier | {start: earlier[start] + part if start in earlier else part for start, part in later.items()}


def assemble(pieces: RowPieces, dtype: np.dtype) -> np.ndarray:
    """The rows as one array. `pieces` is emptied as they are copied, so that they are not held twice."""
    last = max(pieces)
    out = np.empty((last + len(pieces[last]), pieces[last].shape[1]), dtype)
    while pieces:
        start, piece = pieces.popitem()
        out[start : start + len(piece)] = piece
    return out


@contextlib.contextmanager
def qr_threads() -> Iterator[None]:
    """Hold SciPy's BLAS, on which QR runs, to one thread. It may not have been loaded when a limit was last set.

    The caller of a pass enters this as well as its tasks, because threadpoolctl heeds only one thread's limits on
    OpenBLAS.
    """
    importlib.import_module("bigpca.blocks.kernels.householder")
    with blas_threads(1):
        yield


def moments(blocks: Blocks, dtype: np.dtype, missing_ok: bool) -> MomentPieces:
    """The moments of each feature's values in `blocks`."""
    pieces: MomentPieces = {}
    for tile, block in blocks:
        start = tile.columns.start
        part = block.moments(dtype, missing_ok)
        pieces[start] = pieces[start].merge(part) if start in pieces else part
    return pieces


def scatter(blocks: Blocks, form: type[Scatter] | type[ScatterFactor], dtype: np.dtype) -> Scatter | ScatterFactor:
    """The moments of blocks of complete rows, with their scatter matrix or its R factor."""
    with qr_threads() if form is ScatterFactor else contextlib.nullcontext():
        return form.of((block for _, block in blocks), dtype)


def standardising(
    blocks: Blocks,
    rule: Scaling | Preprocessing,
    dtype: np.dtype,
    keep_moments: bool,
    reduction: Callable[..., Any],
    *args: Any,
) -> tuple[Any, MomentPieces]:
    """The result of `reduction` on the standardised blocks, and with `keep_moments` the moments found on the way.

    With a `Scaling`, all blocks use that. With a `Preprocessing`, each block is scaled by its own moments, which is
    exact if it holds whole features.
    """
    found: MomentPieces = {}

    def standardised() -> StandardisedBlocks:
        for tile, block in blocks:
            if isinstance(rule, Scaling):
                scaling = rule if tile.shape[1] == len(rule.centre) else rule.take(tile.columns)
            else:
                own = block.moments(dtype, rule.missing_ok)
                scaling = rule.scaling(own, rule.fill(own))
                if keep_moments:
                    found[tile.columns.start] = own
            yield tile, block.standardised(scaling, dtype)

    return reduction(standardised(), *args), found


def merge_standardising(
    merge: Callable[[Any, Any], Any], earlier: tuple[Any, MomentPieces], later: tuple[Any, MomentPieces]
) -> tuple[Any, MomentPieces]:
    """Merge two results of `standardising`, given the `merge` of its reduction."""
    return merge(earlier[0], later[0]), earlier[1] | later[1]


def gram(blocks: StandardisedBlocks, side: int, size: int) -> np.ndarray:
    """ZᵀZ on the side of the features, or ZZᵀ on that of the samples."""
    total = np.zeros((size, size))
    for _, z in blocks:
        z.gram(side, total)
    return total


def gram_times(blocks: StandardisedBlocks, side: int, vectors: np.ndarray) -> np.ndarray:
    """The Gram matrix of `side` times `vectors`, summed in float64 and returned in the precision of `vectors`."""
    exact = np.asarray(vectors, np.float64)
    runs = itertools.groupby((z for _, z in blocks), lambda z: type(z))  # Each kind of block has its own way to sum.
    total = functools.reduce(np.add, (kind.sum_gram_times(run, side, exact) for kind, run in runs))
    return total.astype(vectors.dtype, copy=False)


@qr_threads()
def r_factor(blocks: StandardisedBlocks, side: int, basis: np.ndarray | None) -> np.ndarray:
    """The R factor of Z on the side of the features, or of Zᵀ on that of the samples, or of that times `basis`."""
    so_far: list[np.ndarray] = []
    for _, z in blocks:
        if basis is None:
            rows = z.dense() if side == FEATURES else z.dense().T
        else:
            rows = np.zeros((z.shape[1 - side], basis.shape[1]))
            z.multiply(1 - side, basis, rows)
        so_far = [stacked_r_factor(*so_far, rows)]
    return so_far[0]


def product(blocks: StandardisedBlocks, side: int, vectors: np.ndarray, dtype: np.dtype, squares: bool) -> RowPieces:
    """Z·V on the side of the samples, or Zᵀ·V on that of the features, kept as `dtype`.

    `squares` adds a column of the samples' squared lengths.
    """
    pieces: RowPieces = {}
    for tile, z in blocks:
        start, shape = tile[side].start, (z.shape[side], vectors.shape[1])
        part = np.ascontiguousarray(vectors[tile[1 - side]], np.float64)
        if dtype == np.float64 and not squares:  # The piece itself can be added to.
            if start not in pieces:
                pieces[start] = np.zeros(shape)
            z.multiply(side, part, pieces[start])
        else:
            rows = np.zeros(shape)
            z.multiply(side, part, rows)
            rows = np.column_stack([rows, z.row_squares()]) if squares else rows.astype(dtype)
            pieces[start] = pieces[start] + rows if start in pieces else rows
    return pieces
