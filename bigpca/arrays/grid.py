"""The geometry of a regular grid of chunks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from bigpca.arrays.base import Box

Index = tuple[int, ...]


def grid_shape(shape: tuple[int, ...], chunks: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(-(-length // size) for length, size in zip(shape, chunks, strict=True))


def pieces(box: Box, chunks: tuple[int, ...]) -> Iterator[tuple[Index, Box, Box]]:
    """For each chunk that `box` touches: its index, and the overlap as the chunk and as `box` count it."""
    for combination in itertools.product(*map(_overlaps, box, chunks)):
        index, within, place = zip(*combination, strict=True)
        yield index, within, place


def portions(box: Box, chunks: tuple[int, ...], most: int) -> Iterator[tuple[Box, Box]]:
    """`box` in parts that touch at most `most` chunks and share none, each as the array and as `box` count it."""
    counts: list[int] = []
    for part, size in zip(box[::-1], chunks[::-1], strict=True):
        counts.insert(0, max(1, min(most // math.prod(counts), -(-part.stop // size))))
    for _, _, place in pieces(box, tuple(count * size for count, size in zip(counts, chunks, strict=True))):
        yield tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(box, place, strict=True)), place


def absence_notes(written: int, total: int, name: object, fill: object, reason: str) -> tuple[str, ...]:
    """The sentence for a fit's summary, if fewer than `total` chunks were written."""
    if written >= total:
        return ()
    return (f"Chunks absent from {name}, and read as {fill}: {total - written:,} of {total:,}. {reason}",)


def _overlaps(part: slice, size: int) -> list[tuple[int, slice, slice]]:
    found = []
    for number in range(part.start // size, -(-part.stop // size) if part.stop > part.start else 0):
        start, stop = max(part.start, number * size), min(part.stop, (number + 1) * size)
        within = slice(start - number * size, stop - number * size)
        found.append((number, within, slice(start - part.start, stop - part.start)))
    return found
