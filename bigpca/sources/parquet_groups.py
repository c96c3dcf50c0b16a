"""The numbers in the row groups of one Parquet file."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bigpca.allowance import allowance
from bigpca.arrays.base import SLOW_RATE
from bigpca.arrays.location import Location
from bigpca.blocks.base import SAMPLES
from bigpca.blocks.dense import DenseBlock
from bigpca.blocks.workspace import Workspace
from bigpca.errors import InputError
from bigpca.sources.array import ArraySource
from bigpca.sources.arrow_columns import column_values
from bigpca.sources.base import Source, Storage, Tile, spans
from bigpca.sources.columns import Column
from bigpca.sources.joined import touched
from bigpca.sources.scratch import ScratchArray, ScratchFile
from bigpca.sources.streams import in_order

_BATCH_ENTRIES = 500_000
_FEWEST_COLUMNS = 4  # Decoded together. Each holds a page and a dictionary, of about a megabyte apiece.
_DECODING_BYTES = 30_000_000
_RATE = 5e8


@contextlib.contextmanager
def open_parquet(location: Location, metadata: Any = None) -> Iterator[Any]:
    try:
        with pa.OSFile(location.path) if location.local else location.open() as file:
            yield pq.ParquetFile(file, metadata=metadata, buffer_size=1 << 20, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"Cannot read {location} as Parquet ({str(error).strip()}). Copy or write it again."
        ) from error


class RowGroups(Source):
    """`columns` of one file. Vectors are stored by rows, and all else by columns."""

    def __init__(self, location: Location, metadata: Any, columns: list[Column], dtype: np.dtype) -> None:
        self.location, self.metadata, self.columns = location, metadata, columns
        heights = [metadata.row_group(number).num_rows for number in range(metadata.num_row_groups)]
        self.tops, self.lefts = [0, *accumulate(heights)], [0, *accumulate(column.width for column in columns)]
        self.by_rows = len(columns) == 1
        shape, rate = (self.tops[-1], self.lefts[-1]), _RATE if location.local else SLOW_RATE
        grain = max(heights), max(column.width for column in columns)
        scratch = min(_DECODING_BYTES, 8 * shape[0] * shape[1] * dtype.itemsize)
        self.storage = Storage(shape, dtype, grain, rate=rate, scratch=scratch)

    def cuts(self, axis: int, size: int) -> list[int]:
        if axis != SAMPLES:
            return super().cuts(axis, size)
        edges = [0]
        for group in spans(sorted(set(self.tops))):
            if len(edges) > 1 and group.stop - edges[-2] <= size:
                edges[-1] = group.stop
            else:
                count = -(-(group.stop - group.start) // size)
                edges += [group.start + (group.stop - group.start) * i // count for i in range(1, count + 1)]
        return edges

    def read(self, tile: Tile, space: Workspace) -> DenseBlock:
        out = space.array("read", tile.shape, self.dtype, "C" if self.by_rows else "F")
        with open_parquet(self.location, self.metadata) as file:
            for unit in self._units(tile):
                for top, left, values in self._decode(file, *unit, tile.rows):
                    top, left = top - tile.rows.start, left - tile.columns.start
                    values = values[max(0, -top) : tile.shape[0] - top, max(0, -left) : tile.shape[1] - left]
                    out[max(0, top) :, max(0, left) :][: values.shape[0], : values.shape[1]] = values
        return DenseBlock(out, space, owned=True)

    def decoded(self) -> Source:
        """The same matrix in a scratch file."""
        scratch, (n, d), size = ScratchFile(), self.shape, self.dtype.itemsize

        def copy(unit: tuple[int, range], _: Workspace) -> None:
            with open_parquet(self.location, self.metadata) as file:
                for top, left, values in self._decode(file, *unit, self.whole.rows):
                    if self.by_rows:
                        scratch.write_at(top * d * size, values)
                        continue
                    for number, column in enumerate(values.T, left):
                        scratch.write_at((number * n + top) * size, column)

        in_order(self._units(self.whole), copy, lambda _: None, allowance().lanes)
        pa.default_memory_pool().release_unused()
        source = ArraySource(ScratchArray(scratch, (n, d) if self.by_rows else (d, n), self.dtype), scratch.location)
        return source if self.by_rows else source.T

    def _units(self, tile: Tile) -> Iterator[tuple[int, range]]:
        """Each row group that `tile` touches, with a few of its columns at a time."""
        groups, columns = touched(self.tops, tile.rows), touched(self.lefts, tile.columns)
        for group in groups:
            if height := self.tops[group + 1] - self.tops[group]:
                count = max(_FEWEST_COLUMNS, min(256, _BATCH_ENTRIES // height))
                yield from ((group, columns[start : start + count]) for start in range(0, len(columns), count))

    def _decode(self, file: Any, group: int, numbers: range, rows: slice) -> Iterator[tuple[int, int, np.ndarray]]:
        """The top, left and values of pieces that cover `rows` of these columns."""
        top, width = self.tops[group], self.lefts[numbers.stop] - self.lefts[numbers.start]
        names = [self.columns[number].name for number in numbers]
        for batch in file.iter_batches(max(1, _BATCH_ENTRIES // width), [group], names, use_threads=False):
            if top + len(batch) > rows.start:
                for number, name in zip(numbers, names, strict=True):
                    values = column_values(batch.column(name), self.columns[number], self.dtype, self.location, top)
                    yield top, self.lefts[number], values
            if (top := top + len(batch)) >= rows.stop:
                return
