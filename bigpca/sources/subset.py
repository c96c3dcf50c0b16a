"""A view of some of a source's samples or features."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from bigpca.blocks.base import EVERY, SAMPLES, Block, Index
from bigpca.blocks.workspace import Workspace
from bigpca.errors import InputError, listing
from bigpca.labels import Labels, as_text, from_cells
from bigpca.sources.base import Source, Tile, spans

_PIECE_BYTES = 4_000_000  # Of the parent, read at once and picked from.
_GAP_BYTES = 256_000  # Unwanted, that are cheaper to read than to skip.


def as_index(wanted: Any, length: int, labels: Labels, noun: str) -> np.ndarray:
    """Positions from names, indices, a mask or a slice."""
    wanted = sorted(wanted) if isinstance(wanted, set | frozenset) else wanted
    if hasattr(wanted, "iloc") and wanted.dtype.kind == "b" and not np.array_equal(wanted.index, np.arange(length)):
        # A pandas mask is aligned by its index.
        own, names = _respell_times(as_text(wanted.index), labels), labels.names
        if names is None and np.array_equal(np.sort(wanted.index), np.arange(length)):
            wanted = wanted.sort_index()
        elif names is not None and not np.array_equal(own, names):
            wanted = wanted.iloc[positions(names, Labels.named(own), noun)]
    given = np.arange(length)[wanted] if isinstance(wanted, slice) else np.atleast_1d(np.asarray(wanted))
    if given.dtype.kind == "O":  # As pandas hands over nullable masks and mixed indexes.
        given = np.array(given.tolist()) if given.size and not isinstance(given.flat[0], str) else given
    if given.ndim != 1 or (given.size and given.dtype.kind not in "biuUSTOM"):
        raise TypeError(f"Choose {noun}s by a list of names or indices, a boolean mask or a slice.")
    if given.dtype.kind == "b":
        if len(given) != length:
            raise InputError(f"The mask has {len(given):,} entries, and there are {length:,} {noun}s.")
        given = np.flatnonzero(given)
    if not given.size:
        raise InputError(f"The selection leaves no {noun}s.")
    if given.dtype.kind not in "iu":
        return positions(as_text(given), labels, noun)
    if len(given) == length > 2 and given.min() >= 0 and given.max() <= 1:
        raise InputError(f"Zeros and ones would repeat the first two {noun}s. For a mask, give booleans.")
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
    names = _respell_times(names, labels)
    if absent := [name for name in names.tolist() if name not in found]:
        names = from_cells(names)  # They may be given as a text table spells them.
        if not found.keys() >= set(names.tolist()):
            raise InputError(
                f"The input lacks {len(absent):,} of the {len(names):,} {noun}s needed: {listing(absent)}."
            )
    index = np.array([found[name] for name in names.tolist()], np.int64)
    if np.any(index < 0):
        twice = dict.fromkeys(names[index < 0].tolist())
        raise InputError(f"More than one {noun} of the input is named {listing(twice)}. Make the names unique.")
    return index


def _respell_times(names: np.ndarray, labels: Labels) -> np.ndarray:
    """If `labels` are named by dates or timestamps, `names` with each such time spelled as it is there."""
    times = labels.typed.get(labels.key or "")
    if labels.names is None or times is None or not str(times.type).startswith(("date", "timestamp")):
        return names
    from bigpca.sources.arrow import find_times

    found = find_times(names, times)
    return np.where(found >= 0, labels.names[found], names)


class Subset(Source):
    """The entries `index` of `parent` along `axis`, in that order."""

    def __init__(self, parent: Source, axis: int, index: np.ndarray) -> None:
        self.parent, self.axis, self.index, self.traits = parent, axis, index, parent.traits
        self.ordered = bool(np.all(np.diff(index) > 0))
        storage, share = parent.storage, len(index) / parent.shape[axis]
        shape, grain = list(storage.shape), list(storage.grain)
        shape[axis], grain[axis] = len(index), max(1, min(len(index), round(grain[axis] * share)))
        piece = min(storage.nbytes, max(_PIECE_BYTES, math.prod(storage.grain) * storage.entry_bytes))
        self.storage = replace(
            storage,
            shape=(shape[0], shape[1]),
            grain=(grain[0], grain[1]),
            rate=storage.rate * min(1, share),
            scratch=storage.scratch + int(piece * (storage.copies + 1)),
            copies=storage.copies + 2,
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
        wanted, other = self.index[tile[self.axis]], 1 - self.axis
        needed, order = (wanted, None) if self.ordered else np.unique(wanted, return_inverse=True)
        if needed[-1] - needed[0] < len(needed):
            block = self.parent.read(tile.with_span(self.axis, _span(needed)), space)
        else:
            runs, strips = self._pieces(needed, tile[other])
            bands = [_joined([self._pick(run, strip, space) for run in runs], self.axis) for strip in strips]
            block = _joined(bands, other)
            del bands
        return block if order is None else self._take(block, order)

    def _pieces(self, needed: np.ndarray, across: slice) -> tuple[list[np.ndarray], list[slice]]:
        """`needed` in runs and `across` in strips, so that a run by a strip spans a bounded piece of the parent."""
        storage = self.parent.storage
        grain, other_grain = storage.grain[self.axis], storage.grain[1 - self.axis]
        entries, breadth = _PIECE_BYTES / max(storage.entry_bytes, 1e-9), across.stop - across.start
        extent = int(needed[-1] - needed[0]) + 1
        # Features are picked from whole rows where rows are cheap to read, and samples from whole columns likewise.
        least = min(breadth, other_grain) if other_grain < grain else breadth
        size = _in_grains(entries / least, grain)
        breaks = np.diff(needed) > max(grain, entries * _GAP_BYTES / _PIECE_BYTES / least)
        if extent > size:
            breaks |= np.diff(needed // size) > 0
        runs = np.split(needed, np.flatnonzero(breaks) + 1)
        width = _in_grains(entries / min(extent, size), other_grain)
        inner = range(across.start - across.start % width + width, across.stop, width) if breadth > width else ()
        return runs, spans([across.start, *inner, across.stop])

    def _pick(self, run: np.ndarray, strip: slice, space: Workspace) -> Block:
        return self._take(self.parent.read(Tile(strip, strip).with_span(self.axis, _span(run)), space), run - run[0])

    def _take(self, block: Block, index: Index) -> Block:
        return block.take(index, EVERY) if self.axis == SAMPLES else block.take(EVERY, index)


def _span(index: np.ndarray) -> slice:
    return slice(int(index[0]), int(index[-1]) + 1)


def _in_grains(size: float, grain: int) -> int:
    return grain * max(1, int(size / grain))


def _joined(blocks: list[Block], axis: int) -> Block:
    return blocks[0] if len(blocks) == 1 else blocks[0].join(blocks, axis)
