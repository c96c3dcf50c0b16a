"""Where samples lie with respect to a model: along its components, and how far off them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from bigpca.blocks.base import FLOAT64, Block
from bigpca.blocks.dense import DenseBlock
from bigpca.engine.planner.single_pass import copy_layout, rowwise_height
from bigpca.engine.runner import Runner
from bigpca.engine.tasks import Blocks
from bigpca.engine.transform import Projection, project
from bigpca.io.source import Source
from bigpca.model.model import Model

T = TypeVar("T")


def coordinates(source: Source, model: Model, runner: Runner, lazy: bool = False) -> Source:
    """Return each sample's unwhitened scores, and in a last column its squared distance from the components' span.

    `source` must have been matched to the model's features by `match`.
    """
    projection = Projection(model.scaling, model.components.T, FLOAT64, squares=True)
    projected = project(source, projection, runner, FLOAT64, lazy)
    rounding = 16 * float(np.finfo(model.components.dtype).eps)
    return map_rows(projected, partial(_subtract_scores, rounding), model.n_components + 1)


def _subtract_scores(rounding: float, values: np.ndarray) -> np.ndarray:
    """Turn the last column from each sample's squared length into what its scores leave of that.

    Less than the share `rounding` of the squared length cannot be told from 0, and becomes 0.
    """
    scores, lengths = values[:, :-1], values[:, -1]
    remainder = lengths - np.einsum("ij,ij->i", scores, scores)
    return np.column_stack([scores, np.where(remainder > rounding * lengths, remainder, 0)])


def map_rows(source: Source, function: Callable[[np.ndarray], np.ndarray], width: int) -> Source:
    """Return a view of `width` columns, which the picklable `function` makes from rows of the dense `source`."""
    return source.map(partial(_map_block, function), width, FLOAT64, rowwise_height(source.storage))


def _map_block(function: Callable[[np.ndarray], np.ndarray], block: Block) -> Block:
    return DenseBlock(function(block.to_array()), block.space, owned=True)


def reduce_rows(
    source: Source, runner: Runner, summary: Callable[[int, np.ndarray], T], merge: Callable[[T, T], T]
) -> T:
    """Call `summary(first row, values)` on each block of the dense `source`, and merge the results in row order."""
    layout = copy_layout(source.storage, runner.resources(source))
    return runner.run(source, layout, _reduce_blocks, merge, summary, merge, label="measuring samples")


def _reduce_blocks(blocks: Blocks, summary: Callable[[int, np.ndarray], T], merge: Callable[[T, T], T]) -> T:
    return reduce(merge, (summary(tile.rows.start, block.to_array()) for tile, block in blocks))
