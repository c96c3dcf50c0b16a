"""Exact medians of the features that have gaps, without holding any feature whole unless a tile does."""

from __future__ import annotations

import operator

import numpy as np

from bigpca.blocks.base import FEATURES
from bigpca.blocks.statistics import Moments
from bigpca.engine.runner import Runner
from bigpca.engine.tasks import Blocks, Layout
from bigpca.io.metadata import Tile
from bigpca.io.source import Source

_LABEL = "finding medians"


def medians(source: Source, present: Moments, runner: Runner, layout: Layout) -> np.ndarray:
    """Each feature's median where it has both values and gaps, and its mean elsewhere."""
    result, wanted = present.mean, np.flatnonzero((present.count > 0) & (present.count < present.rows))
    if not len(wanted):
        return result
    if layout.axis == FEATURES and layout.in_panels(source.shape):
        result[wanted] = runner.run(
            source, layout, _whole_medians, operator.add, wanted, label=_LABEL, key=("medians", wanted)
        )
        return result
    # Radix selection of the two middle values: each pass counts the next few bits after those already known.
    kind = np.dtype(np.float32 if np.can_cast(source.dtype, np.float32) else np.float64)
    count = present.count[wanted].astype(np.int64)
    ranks, known = np.stack([(count - 1) // 2, count // 2]), np.zeros((2, len(wanted)), f"u{kind.itemsize}")
    most = int(np.clip(np.log2(layout.step * layout.tile[1 - layout.axis] / len(wanted) / 4), 4, 11))
    unknown = 8 * kind.itemsize
    while unknown:
        bits = min(most, unknown)
        args = wanted, known, unknown, bits
        counts = runner.run(source, layout, _count_digits, operator.add, *args, label=_LABEL, key=("digits", *args))
        digit = (counts.cumsum(axis=2) <= ranks[..., None]).sum(axis=2)
        ranks -= np.sum(counts, axis=2, where=np.arange(2**bits) < digit[..., None])
        unknown -= bits
        known |= digit.astype(known.dtype) << unknown
    result[wanted] = _reorder(known, undo=True).view(kind).mean(axis=0, dtype=np.float64)
    return result


def _groups(tile: Tile, wanted: np.ndarray) -> list[np.ndarray]:
    """Positions in `wanted` of the features in `tile`, in groups small enough to write out densely."""
    positions = np.arange(*np.searchsorted(wanted, [tile.columns.start, tile.columns.stop]))
    size = max(1, 32_768 // tile.shape[0])
    return [positions[start : start + size] for start in range(0, len(positions), size)]


def _whole_medians(blocks: Blocks, wanted: np.ndarray) -> list[float]:
    found: list[float] = []
    for tile, block in blocks:
        for group in _groups(tile, wanted):
            found += np.nanmedian(block.columns(wanted[group] - tile.columns.start).astype(float), axis=0).tolist()
    return found


def _count_digits(blocks: Blocks, wanted: np.ndarray, known: np.ndarray, unknown: int, bits: int) -> np.ndarray:
    counts = np.zeros((2, len(wanted), 2**bits), np.int64)
    for tile, block in blocks:
        for group in _groups(tile, wanted):
            values = block.columns(wanted[group] - tile.columns.start).astype(f"f{known.itemsize}")
            keys, present = _reorder(values.view(known.dtype)), ~np.isnan(values)
            for middle in (0, 1):
                digits = (keys ^ known[middle, group]) >> (unknown - bits)
                row, column = np.nonzero(present & (digits < 2**bits))
                np.add.at(counts[middle], (group[column], digits[row, column]), 1)
    return counts


def _reorder(words: np.ndarray, undo: bool = False) -> np.ndarray:
    """The bits of floats as unsigned integers that sort as the floats do."""
    sign = words.dtype.type(1 << (8 * words.itemsize - 1))
    return np.where((words >= sign) != undo, ~words, words ^ sign)
