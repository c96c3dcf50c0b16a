"""A view of some of a source's samples or features."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from bigpca.blocks.base import EVERY, SAMPLES, Block, Index
from bigpca.blocks.workspace import Workspace
from bigpca.errors import InputError, listing
from bigpca.labels import Labels, as_text
from bigpca.sources.base import Source, Tile

_RUN_BYTES = 4_000_000  # Of the parent, read at once, where the tile asked for is smaller.


def as_index(wanted: Any, length: int, labels: Labels, noun: str) -> np.ndarray:
    """Positions from names, indices, a mask or a slice."""
    given = np.arange(length)[wanted] if isinstance(wanted, slice) else np.atleast_1d(np.asarray(wanted))
    if given.ndim != 1 or (given.size and given.dtype.kind not in "biuUSTO"):
        raise TypeError(f"Choose {noun}s by a list of names or indices, a boolean mask or a slice.")
    if given.dtype.kind == "b":
        if len(given) != length:
            raise InputError(f"The mask has {len(given):,} entries, and there are {length:,} {noun}s.")
        given = np.flatnonzero(given)
    if not given.size:
        raise InputError(f"The selection leaves no {noun}s.")
    if given.dtype.kind not in "iu":
        return positions(as_text(given), labels, noun)
    if np.any(outside := (given < -length) | (given >= length)):
        raise InputError(f"There is no {noun} {given[outside][0]}: the input has {length:,}, counted from 0.")
    return given.astype(np.int64) % length


def positions(names: np.ndarray, labels: Labels, noun: str) -> np.ndarray:
    """Where each of `names` is in `labels`. Names that are absent, or stand twice, are an error that lists them."""
    if labels.names is None:
        raise InputError(f"The input has no {noun} names. Choose {noun}s by index or mask.")
    found: dict[str, int] = {}
    for position, name in enumerate(labels.names.tolist()):
        found[name] = -1 if name in found else position
    if absent := [name for name in names.tolist() if name not in found]:
        raise InputError(f"The input lacks {len(absent):,} of the {len(names):,} {noun}s needed: {listing(absent)}.")
    index = np.array([found[name] for name in names.tolist()], np.int64)
    if np.any(index < 0):
        twice = dict.fromkeys(names[index < 0].tolist())
        raise InputError(f"More than one {noun} of the input is named {listing(twice)}. Make the names unique.")
    return index


class Subset(Source):
    """The entries `index` of `parent` along `axis`, in that order."""

    def __init__(self, parent: Source, axis: int, index: np.ndarray) -> None:
        self.parent, self.axis, self.index, self.traits = parent, axis, index, parent.traits
        self.ordered = bool(np.all(np.diff(index) > 0))
        storage, share = parent.storage, len(index) / parent.shape[axis]
        shape, grain = list(storage.shape), list(storage.grain)
        shape[axis], grain[axis] = len(index), max(1, min(len(index), round(grain[axis] * share)))
        self.storage = replace(
            storage,
            shape=(shape[0], shape[1]),
            grain=(grain[0], grain[1]),
            rate=storage.rate * min(1, share),
            scratch=storage.scratch + _RUN_BYTES * (parent.storage.nbytes > 10 * _RUN_BYTES),
            copies=storage.copies * (1 if grain[axis] < len(index) else max(1, 1 / share)) + 2,
        )

    def cuts(self, axis: int, size: int) -> list[int]:
        if axis != self.axis:
            return self.parent.cuts(axis, size)
        if not self.ordered or size >= len(self.index):
            return super().cuts(axis, size)
        stretch = max(size, size * self.parent.shape[axis] // len(self.index))
        edges = np.unique(np.searchsorted(self.index, self.parent.cuts(axis, stretch))).tolist()
        limit = size + size // 4  # Where the subset is denser than on average.
        return [*(e for a, b in itertools.pairwise(edges) for e in range(a, b, limit)), len(self.index)]

    def read(self, tile: Tile, space: Workspace) -> Block:
        wanted = self.index[tile[self.axis]]
        needed, order = (wanted, None) if self.ordered else np.unique(wanted, return_inverse=True)
        runs = self._runs(needed, tile.shape[1 - self.axis])
        parts = []
        for run in runs:
            first, last = int(run[0]), int(run[-1])
            block = self.parent.read(tile.with_span(self.axis, slice(first, last + 1)), space)
            if len(run) <= last - first or len(runs) > 1:
                block = self._take(block, run - first)
            parts.append(block)
        block = parts[0] if len(parts) == 1 else parts[0].join(parts, self.axis)
        return block if order is None else self._take(block, order)

    def _runs(self, needed: np.ndarray, breadth: int) -> list[np.ndarray]:
        """`needed` in groups that each span a bounded stretch of the parent."""
        storage = self.parent.storage
        grain = storage.grain[self.axis]
        size = max(len(needed), int(_RUN_BYTES / max(breadth * storage.entry_bytes, 1)))
        if needed[-1] - needed[0] < size or self.axis not in storage.axes:
            return [needed]
        return np.split(needed, np.flatnonzero(np.diff(needed // (-(-size // grain) * grain))) + 1)

    def _take(self, block: Block, index: Index) -> Block:
        return block.take(index, EVERY) if self.axis == SAMPLES else block.take(EVERY, index)
