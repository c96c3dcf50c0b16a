"""Reading a small subset of a source's samples into memory, within the budget."""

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
from bigpca.io.arrays.base import MemorySource
from bigpca.io.metadata import PLAIN_RATE, Storage, Tile, Traits
from bigpca.io.source import Source
from bigpca.resources import format_size

_TASK = "holding some samples"


def random_rows(source: Source, count: int, random: np.random.Generator) -> np.ndarray:
    """Return the ascending positions of `count` random samples, or of all if there are no more."""
    return np.sort(random.choice(source.shape[0], min(count, source.shape[0]), replace=False))


def rows_that_fit(storage: Storage, resources: Resources, dense: bool = True) -> int:
    """Return how many samples fit in an eighth of the budget, as float64 if `dense` and otherwise as stored."""
    entry = FLOAT64.itemsize if dense or storage.kind == "dense" else storage.entry_bytes
    return int(max(0, resources.memory - resources.reserved) / 8 / max(entry * storage.shape[1], 1))


def read_dense_layout(storage: Storage, resources: Resources) -> Layout:
    """Return the layout in which `read_dense` reads, or raise `TooLittleMemory`."""
    need = MemoryNeed(FLOAT64, held=2 * FLOAT64.itemsize * storage.shape[0] * storage.shape[1], dense_copies=1)
    return quickest_to_read(storage, any_direction(storage, need), resources, _TASK)


def read_dense(source: Source, runner: Runner) -> np.ndarray:
    """Return all of `source` as float64, however it is stored, with NaN where a value is missing."""
    size = FLOAT64.itemsize * source.shape[0] * source.shape[1]
    resources = runner.resources(source)
    if source.shape[0] > rows_that_fit(source.storage, resources):
        raise InputError(
            f"Holding {source.shape[0]:,} samples of {source.shape[1]:,} features takes {format_size(size)}, more "
            "than an eighth of the memory budget. Raise memory (--memory), or use fewer."
        )
    layout = read_dense_layout(source.storage, resources)
    values = np.empty(source.shape)
    for tile, part in runner.run(source, layout, _dense_tiles, operator.add, label="reading samples"):
        values[tile] = part
    return values


def _dense_tiles(blocks: Blocks) -> list[tuple[Tile, np.ndarray]]:
    return [(tile, np.array(block.columns(np.arange(block.shape[1])))) for tile, block in blocks]


def load_if_room(source: Source, runner: Runner) -> Source:
    """Return a copy of `source` in memory, still sparse or packed, or `source` itself if there is no room."""
    storage, traits = source.storage, source.traits
    if source.shape[0] > rows_that_fit(storage, runner.resources(source), dense=False):
        return source
    if storage.kind == "dense":
        copy: Source = MemorySource(read_dense(source, runner))
    else:
        copy = _read_as_one_block(source, runner)
    copy.storage = replace(copy.storage, scratch=copy.storage.nbytes)  # So that plans count it.
    return copy.with_metadata(field=traits.field, masked=traits.masked)


def _read_as_one_block(source: Source, runner: Runner) -> Source:
    """Read the sparse or packed `source` along the axis on which it is stored, and join its blocks into one."""
    storage = source.storage
    axis = min(storage.axes, key=lambda axis: storage.chunk_shape[axis] * storage.shape[1 - axis])
    options = [(axis, True, MemoryNeed(FLOAT64, held=2 * storage.nbytes))]
    layout = quickest_to_read(storage, options, runner.resources(source), _TASK)
    blocks = runner.run(source, layout, _copy_blocks, operator.add, label="reading samples")
    return _BlockSource(blocks[0].join(blocks, axis), replace(storage, axes=(axis,)))


class _BlockSource(Source):
    """A source whose values are one block in memory."""

    def __init__(self, block: Block, storage: Storage) -> None:
        self.block = block
        self.traits = Traits(local=True)
        chunk_shape = (1, storage.shape[1]) if storage.axes == (SAMPLES,) else (storage.shape[0], 1)
        self.storage = replace(storage, chunk_shape=chunk_shape, rate=PLAIN_RATE, scratch=0, copies=2)

    def read(self, tile: Tile, space: Workspace) -> Block:
        return _copy_to(self.block.take(*tile), space)


def _copy_to(block: Block, space: Workspace) -> Block:
    """Return a copy of `block` that takes its buffers from `space`."""
    copy = block.copy()
    copy.space = space
    return copy


def _copy_blocks(blocks: Blocks) -> list[Block]:
    return [_copy_to(block, Workspace()) for _, block in blocks]
