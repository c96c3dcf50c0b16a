"""Polars frames, Arrow tables and datasets, and any other data frame that Arrow's C stream interface can read."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate, chain
from typing import Any

import numpy as np
import pyarrow as pa

from bigpca.blocks.base import Workspace
from bigpca.blocks.dense import DenseBlock
from bigpca.errors import InputError, brief
from bigpca.io.arrays.base import ArraySource
from bigpca.io.join import touched
from bigpca.io.labels import Labels
from bigpca.io.memory import MemorySource
from bigpca.io.metadata import Storage, Tile, Traits
from bigpca.io.scratch import ScratchArray, ScratchFile
from bigpca.io.source import Source
from bigpca.io.tables.arrow_columns import ArrowColumns, column_values
from bigpca.io.tables.columns import SAMPLE_ROWS, Names

_WHERE = "The data frame"
_BATCH_ENTRIES = 1_000_000  # Converted at once.
_FEWEST_ROWS = 256  # Below this, the call for each column costs more than its values.


def from_object(data: Any, id_column: str | None = None, columns: Names = None, drop_columns: Names = None) -> Source:
    """A frame in memory is read in place. A query, dataset or stream is read once, into a scratch file."""
    in_memory = hasattr(type(data), "__array__")
    if in_memory and not hasattr(data, "columns"):  # A single column, which may hold a vector for each sample.
        return MemorySource(np.asarray(data))
    try:
        with _reader(data) as reader:
            batches = filter(len, reader)
            head = reader.read_all() if in_memory else _first_rows(batches, reader.schema)
            if not head.num_rows:
                raise InputError(f"{_WHERE} has no rows. If it is a stream, it can be read only once.")

            def start(name: str) -> Iterator[Any]:
                column = head.column(name)
                return (column.slice(top, SAMPLE_ROWS) for top in range(0, len(column), SAMPLE_ROWS))

            table = ArrowColumns(
                head.schema, start, _integer_extremes(head), _WHERE, id_column, columns, drop_columns, guess_ids=False
            )
            if not in_memory:
                return _stored(chain(filter(len, head.to_batches()), batches), table)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read the {type(data).__name__} as a table of Arrow ({brief(error)}).") from error
    labels = Labels.collect(map(table.labels_of, filter(len, head.to_batches())))
    return table.described(_Table(head, table), labels)


def _reader(data: Any) -> Any:
    """An Arrow `RecordBatchReader` of the rows of `data`."""
    kind = type(data)
    if hasattr(kind, "__arrow_c_stream__"):
        return pa.RecordBatchReader.from_stream(data)
    if hasattr(kind, "collect_batches"):  # A Polars LazyFrame.
        return _reader(data.collect_batches())
    if hasattr(kind, "scanner"):
        data = _scanner(data)
    elif not hasattr(kind, "to_reader"):
        from pyarrow.interchange import from_dataframe

        data = from_dataframe(data)
    return data.to_reader()


def _scanner(dataset: Any) -> Any:
    """A scanner of an Arrow dataset that reads little ahead. By default it buffers whole files, several at once."""
    from pyarrow.dataset import ParquetFragmentScanOptions

    own = getattr(getattr(dataset, "format", None), "default_fragment_scan_options", None)
    plain = isinstance(own, ParquetFragmentScanOptions) and _unencrypted(own)
    return dataset.scanner(
        batch_size=max(_FEWEST_ROWS, _BATCH_ENTRIES // max(1, len(dataset.schema))),
        batch_readahead=1,
        fragment_readahead=1,
        fragment_scan_options=ParquetFragmentScanOptions(pre_buffer=False) if plain else None,
        use_threads=False,
    )


def _unencrypted(options: Any) -> bool:
    return not any(getattr(options, name, None) for name in ("decryption_properties", "parquet_decryption_config"))


def _first_rows(batches: Iterator[Any], schema: Any) -> Any:
    """A table of as many of `batches` as it takes to judge the roles of the columns."""
    first: list[Any] = []
    while sum(map(len, first)) < SAMPLE_ROWS and (batch := next(batches, None)) is not None:
        first.append(batch)
    return pa.Table.from_batches(first, schema)


def _integer_extremes(table: Any) -> dict[str, tuple[int, int]]:
    """The least and greatest of each column of 64-bit integers in the first rows."""
    import pyarrow.compute as pc

    columns = zip(table.column_names, table.slice(0, SAMPLE_ROWS).columns, strict=True)
    found = ((name, pc.min_max(c).as_py()) for name, c in columns if c.type in (pa.int64(), pa.uint64()))
    return {name: (ends["min"], ends["max"]) for name, ends in found if ends["min"] is not None}


def _stored(batches: Iterator[Any], table: ArrowColumns) -> Source:
    """The features of `batches` in a scratch file, with the labels that came in the same batches."""
    scratch, space, rows = ScratchFile(), Workspace(), 0
    width = sum(column.width for column in table.features)
    step = max(_FEWEST_ROWS, _BATCH_ENTRIES // width)

    def copy() -> Iterator[Labels]:
        nonlocal rows
        for piece in (batch.slice(start, step) for batch in batches for start in range(0, len(batch), step)):
            part = _Table(pa.Table.from_batches([piece]), table, rows)
            scratch.write_at(rows * width * table.dtype.itemsize, part.read(part.whole, space).to_array())
            rows += len(piece)
            yield table.labels_of(piece)

    labels = Labels.collect(copy())
    source = ArraySource(ScratchArray(scratch, (rows, width), table.dtype), None)
    return table.described(source.described(local=False), labels)


class _Table(Source):
    """The features of an Arrow table, converted a tile at a time. Messages count its rows from `top`."""

    def __init__(self, table: Any, roles: ArrowColumns, top: int = 0) -> None:
        self.columns, self.top, self.traits = roles.features, top, Traits(local=True)
        self.arrays = [table.column(column.name) for column in self.columns]
        self.lefts = [0, *accumulate(column.width for column in self.columns)]
        chunk_shape = min(table.num_rows, _FEWEST_ROWS), max(column.width for column in self.columns)
        self.storage = Storage((table.num_rows, self.lefts[-1]), roles.dtype, chunk_shape, copies=2)

    def read(self, tile: Tile, space: Workspace) -> DenseBlock:
        out = space.array("read", tile.shape, self.dtype, "C" if len(self.columns) == 1 else "F")
        for number in touched(self.lefts, tile.columns):
            left, row = self.lefts[number] - tile.columns.start, 0
            for chunk in filter(len, self.arrays[number][tile.rows].chunks):
                top = self.top + tile.rows.start + row
                values = column_values(chunk, self.columns[number], self.dtype, _WHERE, top)
                values = values[:, max(0, -left) : tile.shape[1] - left]
                out[row : row + len(chunk), max(0, left) :][:, : values.shape[1]] = values
                row += len(chunk)
        return DenseBlock(out, space, owned=True)
