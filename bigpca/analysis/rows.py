"""A few of a source's samples, in memory."""

from __future__ import annotations

import operator

import numpy as np

from bigpca.blocks.base import FLOAT64
from bigpca.errors import InputError
from bigpca.passes.lanes import Blocks
from bigpca.passes.runner import Passes
from bigpca.planner import costs
from bigpca.planner.layouts import Need, any_direction, best_layout
from bigpca.sizes import format_size
from bigpca.sources.base import Source, Tile


def room_for(source: Source, passes: Passes) -> int:
    """How many samples of `source` may be held densely, with copies, beside the work on them."""
    resources = passes.resources(source)
    return max(0, resources.memory - resources.reserved) // (8 * FLOAT64.itemsize * source.shape[1])


def drawn(source: Source, count: int, random: np.random.Generator) -> np.ndarray:
    """The ascending positions of `count` random samples, or of all if there are no more."""
    return np.sort(random.choice(source.shape[0], min(count, source.shape[0]), replace=False))


def gather(source: Source, passes: Passes) -> np.ndarray:
    """All of `source` as float64, however it is stored, with NaN where a value is missing."""
    size = FLOAT64.itemsize * source.shape[0] * source.shape[1]
    if source.shape[0] > room_for(source, passes):
        raise InputError(
            f"Holding {source.shape[0]:,} samples of {source.shape[1]:,} features takes {format_size(size)}, more "
            "than an eighth of the memory budget. Raise memory (--memory), or use fewer."
        )
    options = any_direction(source.storage, Need(FLOAT64, held=2 * size, dense_copies=1))
    resources = passes.resources(source)
    layout = best_layout(source.storage, options, resources, lambda x: costs.reading(source.storage, x), "the samples")
    values = np.empty(source.shape)
    for tile, part in passes.run(source, layout, _pieces, operator.add, label="reading samples"):
        values[tile] = part
    return values


def _pieces(blocks: Blocks) -> list[tuple[Tile, np.ndarray]]:
    return [(tile, np.array(block.columns(np.arange(block.shape[1])))) for tile, block in blocks]
