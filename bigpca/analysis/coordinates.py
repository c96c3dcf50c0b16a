"""Where samples lie with respect to a model: along its components, and how far off them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeVar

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
    """Each sample's unwhitened scores, and in a last column its squared distance from the components' span.

    `source` has the model's features, as `match` leaves it.
    """
    projection = Projection(model.scaling, model.components.T, FLOAT64, squares=True)
    outside = _Outside(16 * float(np.finfo(model.components.dtype).eps))
    return rowwise(project(source, projection, runner, FLOAT64, lazy), outside, model.n_components + 1)


def rowwise(source: Source, function: Callable[[np.ndarray], np.ndarray], width: int) -> Source:
    """A view of `width` columns, which the picklable `function` makes from rows of the dense `source`."""
    return source.map(_OnArrays(function), width, FLOAT64, rowwise_height(source.storage))


def summarise(source: Source, runner: Runner, summary: Callable[[int, np.ndarray], T], merge: Callable[[T, T], T]) -> T:
    """One pass: `summary(first row, values)` of each run of rows of the dense `source`, merged in order."""
    layout = copy_layout(source.storage, runner.resources(source))
    return runner.run(source, layout, _summarise, merge, summary, merge, label="measuring samples")


def _summarise(blocks: Blocks, summary: Callable[[int, np.ndarray], Any], merge: Callable[[Any, Any], Any]) -> Any:
    return reduce(merge, (summary(tile.rows.start, block.to_array()) for tile, block in blocks))


@dataclass(frozen=True, eq=False)
class _OnArrays:
    function: Callable[[np.ndarray], np.ndarray]

    def __call__(self, block: Block) -> Block:
        return DenseBlock(self.function(block.to_array()), block.space, owned=True)


@dataclass(frozen=True)
class _Outside:
    rounding: float  # The share of a squared length that the subtraction cannot tell from 0.

    def __call__(self, values: np.ndarray) -> np.ndarray:
        scores, lengths = values[:, :-1], values[:, -1]
        outside = lengths - np.einsum("ij,ij->i", scores, scores)
        return np.column_stack([scores, np.where(outside > self.rounding * lengths, outside, 0)])
