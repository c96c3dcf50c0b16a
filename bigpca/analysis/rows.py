"""A few of a source's samples, in memory."""

from __future__ import annotations

import operator
from dataclasses import replace

import numpy as np

from bigpca.blocks.base import FLOAT64, SAMPLES, Block, Workspace
from bigpca.engine.planner.layouts import MemoryNeed, any_direction, quickest_to_read
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Resources
from bigpca.engine.tasks import Blocks, Layout
from bigpca.errors import InputError
from bigpca.io.memory import MemorySource
from bigpca.io.metadata import PLAIN_RATE, Storage, Tile, Traits
from bigpca.io.source import Source
from bigpca.resources import format_size

_TASK = "holding some samples"


def room_for(source: Source, runner: Runner, dense: bool = True) -> int:
    """How many samples of `source` fit in an eighth of the budget: as float64, or else sparse or packed as stored."""
    return rows_that_fit(source.storage, runner.resources(source), dense)


def rows_that_fit(storage: Storage, resources: Resources, dense: bool = True) -> int:
    """`room_for`, from what the planner knows."""
    entry = FLOAT64.itemsize if dense or storage.kind == "dense" else storage.entry_bytes
    return int(max(0, resources.memory - resources.reserved) / 8 / max(entry * storage.shape[1], 1))


def gather_layout(storage: Storage, resources: Resources) -> Layout:
    """The layout in which `gather` reads."""
    need = MemoryNeed(FLOAT64, held=2 * FLOAT64.itemsize * storage.shape[0] * storage.shape[1], dense_copies=1)
    return quickest_to_read(storage, any_direction(storage, need), resources, _TASK)


def drawn(source: Source, count: int, random: np.random.Generator) -> np.ndarray:
    """The ascending positions of `count` random samples, or of all if there are no more."""
    return np.sort(random.choice(source.shape[0], min(count, source.shape[0]), replace=False))


def gather(source: Source, runner: Runner) -> np.ndarray:
    """All of `source` as float64, however it is stored, with NaN where a value is missing."""
    size = FLOAT64.itemsize * source.shape[0] * source.shape[1]
    if source.shape[0] > room_for(source, runner):
        raise InputError(
            f"Holding {source.shape[0]:,} samples of {source.shape[1]:,} features takes {format_size(size)}, more "
            "than an eighth of the memory budget. Raise memory (--memory), or use fewer."
        )
    layout = gather_layout(source.storage, runner.resources(source))
    values = np.empty(source.shape)
    for tile, part in runner.run(source, layout, _pieces, operator.add, label="reading samples"):
        values[tile] = part
    return values


def held(source: Source, runner: Runner) -> Source:
    """The values of `source` in memory, still sparse or packed, if there is room. Otherwise `source` itself."""
    storage, traits = source.storage, source.traits
    if source.shape[0] > room_for(source, runner, dense=False):
        return source
    copy = MemorySource(gather(source, runner)) if storage.kind == "dense" else _joined(source, runner)
    copy.storage = replace(copy.storage, scratch=copy.storage.nbytes)  # So that plans count it.
    return copy.described(genotypes=traits.genotypes, masked=traits.masked)


def _joined(source: Source, runner: Runner) -> Source:
    storage = source.storage
    axis = min(storage.axes, key=lambda axis: storage.chunk_shape[axis] * storage.shape[1 - axis])
    options = [(axis, True, MemoryNeed(FLOAT64, held=2 * storage.nbytes))]
    layout = quickest_to_read(storage, options, runner.resources(source), _TASK)
    blocks = runner.run(source, layout, _copies, operator.add, label="reading samples")
    return _Held(blocks[0].join(blocks, axis), replace(storage, axes=(axis,)))


class _Held(Source):
    def __init__(self, block: Block, storage: Storage) -> None:
        self.block, self.traits = block, Traits(local=True)
        chunk_shape = (1, storage.shape[1]) if storage.axes == (SAMPLES,) else (storage.shape[0], 1)
        self.storage = replace(storage, chunk_shape=chunk_shape, rate=PLAIN_RATE, scratch=0, copies=2)

    def read(self, tile: Tile, space: Workspace) -> Block:
        return _moved(self.block.take(*tile), space)


def _moved(block: Block, space: Workspace) -> Block:
    twin = block.copy()
    twin.space = space
    return twin


def _copies(blocks: Blocks) -> list[Block]:
    return [_moved(block, Workspace()) for _, block in blocks]


def _pieces(blocks: Blocks) -> list[tuple[Tile, np.ndarray]]:
    return [(tile, np.array(block.columns(np.arange(block.shape[1])))) for tile, block in blocks]
