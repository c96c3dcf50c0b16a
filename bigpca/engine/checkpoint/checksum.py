"""A checksum of a matrix's values that does not depend on how it is cut into blocks."""

from __future__ import annotations

import operator

import numpy as np

from bigpca.engine.runner import Runner
from bigpca.engine.tasks import Blocks, Layout
from bigpca.io.source import Source

_AT_ONCE = 32_768  # Entries.


def checksum(source: Source, layout: Layout, runner: Runner) -> str:
    """Return the shape, type and checksum of `source` as text, by one pass.

    The checksum is the sum, modulo 2⁶⁴, of each value's scrambled bits times odd numbers for its row and its column.
    """
    total = runner.run(source, layout, _sum, operator.add, label="checking the input")
    return f"{source.shape[0]} {source.shape[1]} {source.dtype.name} {total % 2**64:x}"


def _sum(blocks: Blocks) -> int:
    total = 0
    for tile, block in blocks:
        values = block.to_array()
        rows, columns = (
            _scrambled(np.arange(span.start, span.stop, dtype=np.uint64) * 2 + axis + 1) | 1
            for axis, span in enumerate(tile)
        )
        if isinstance(values, np.ndarray):
            step = max(1, _AT_ONCE // len(columns))
            parts = (slice(start, start + step) for start in range(0, len(rows), step))
            total += sum(int(rows[at] @ (_words(values[at]) @ columns)) for at in parts)
        else:
            stored = values.tocoo()
            parts = (slice(start, start + _AT_ONCE) for start in range(0, stored.nnz, _AT_ONCE))
            total += sum(
                int(_words(stored.data[at]) @ (rows[stored.row[at]] * columns[stored.col[at]])) for at in parts
            )
    return total


def _words(values: np.ndarray) -> np.ndarray:
    return _scrambled(values.astype(np.float64).view(np.uint64))


def _scrambled(words: np.ndarray) -> np.ndarray:
    """Mix the bits of each word in place, and return `words`. 0 stays 0, so that unstored zeros need no work."""
    for factor in (0x9E3779B97F4A7C15, 0xD1342543DE82EF95):
        words ^= words >> 32
        words *= np.uint64(factor)
    words ^= words >> 32
    return words
