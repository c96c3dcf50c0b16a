"""Polars frames, Arrow tables and datasets, and any other data frame that Arrow's C stream interface can read."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from bigpca.blocks.base import Workspace
from bigpca.blocks.dense import DenseBlock
from bigpca.errors import InputError, brief
from bigpca.io.arrays.base import ArraySource, MemorySource
from bigpca.io.join import touched
from bigpca.io.labels import Labels
from bigpca.io.limits import ReadLimits
from bigpca.io.metadata import Storage, Tile, Traits
from bigpca.io.scratch import ScratchArray, ScratchFile
from bigpca.io.source import Source
from bigpca.io.tables.arrow_columns import ArrowColumns, Extremes, copy_overlap
from bigpca.io.tables.checks import select_rows
from bigpca.io.tables.columns import SAMPLE_ROWS, Names

_WHERE = "The data frame"
_ENTRIES_AT_ONCE = 1_000_000
_FEWEST_ROWS = 256  # Below this, the call for each column costs more than its values.


def from_object(
    data: Any,
    limits: ReadLimits,
    id_column: str | None = None,
    columns: Names = None,
    drop_columns: Names = None,
    drop_rows: Names = None,
    keep_summaries: bool = False,
) -> Source:
    """Open a frame in memory in place, or read a query, dataset or stream once, into a scratch file."""
    in_memory = hasattr(type(data), "__array__")
    if in_memory and not hasattr(data, "columns"):  # A single column, which may hold a vector for each sample.
        return MemorySource(np.asarray(data))
    try:
        with _with_plain_floats(_batch_reader(_without_int128(data))) as reader:
            unread = filter(len, reader)
            head = reader.read_all() if in_memory else _first_rows(unread, reader.schema)
            if not head.num_rows:
                raise InputError(f"{_WHERE} has no rows. If it is a stream, it can be read only once.")

            def read_column(name: str) -> Iterator[Any]:
                column = head.column(name)
                return (column.slice(top, SAMPLE_ROWS) for top in range(0, len(column), SAMPLE_ROWS))

            extremes = _integer_extremes(head)
            table = ArrowColumns(
                head.schema, read_column, extremes, _WHERE, id_column, columns, drop_columns, guess_ids=False
            )
            batches = filter(len, head.to_batches())
            source: Source
            if in_memory:
                source = _TableSource(head, table)
                labels = Labels.collect(map(table.labels, batches), limits)
            else:
                source, labels = _copy_to_scratch(chain(batches, unread), table, limits)
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"Cannot read the {type(data).__name__} as a table of Arrow ({brief(error)}). "
            "If a column has a type that Arrow lacks, convert it or leave it out."
        ) from error
    return select_rows(table.with_metadata(source, labels), _WHERE, drop_rows, keep_summaries)


def _without_int128(data: Any) -> Any:
    """Return a Polars frame with its 128-bit integers, which Arrow lacks, as text, in which they lose no digit."""
    if not type(data).__module__.startswith("polars."):
        return data
    wide = [name for name, dtype in data.collect_schema().items() if str(dtype) in ("Int128", "UInt128")]
    return data.cast(dict.fromkeys(wide, str)) if wide else data


def _with_plain_floats(reader: Any) -> Any:
    """Return `reader` with dictionaries of floats decoded. They are features, unless they are pandas' categories."""
    schema = reader.schema
    encoded = [(i, field) for i, field in enumerate(schema) if pa.types.is_dictionary(field.type)]
    described = (schema.pandas_metadata or {}).get("columns", []) if encoded else []
    categories = {column.get("field_name") for column in described if column["pandas_type"] == "categorical"}
    for position, field in encoded:
        if pa.types.is_floating(field.type.value_type) and field.name not in categories:
            schema = schema.set(position, field.with_type(field.type.value_type))
    return reader if schema == reader.schema else reader.cast(schema)


def _batch_reader(data: Any) -> Any:
    """Return an Arrow `RecordBatchReader` of the rows of `data`."""
    cls = type(data)
    if hasattr(cls, "__arrow_c_stream__"):
        return pa.RecordBatchReader.from_stream(data)
    if hasattr(cls, "collect_batches"):  # A Polars LazyFrame.
        return _batch_reader(data.collect_batches())
    if hasattr(cls, "scanner"):
        return _scanner(data).to_reader()
    if hasattr(cls, "to_reader"):
        return data.to_reader()
    from pyarrow.interchange import from_dataframe

    return from_dataframe(data).to_reader()


def _scanner(dataset: Any) -> Any:
    """Return a scanner of an Arrow dataset that reads little ahead. The default buffers several whole files."""
    from pyarrow.dataset import ParquetFragmentScanOptions

    own_options = getattr(getattr(dataset, "format", None), "default_fragment_scan_options", None)
    encrypted = any(getattr(own_options, name, None) for name in ("decryption_properties", "parquet_decryption_config"))
    plain_parquet = isinstance(own_options, ParquetFragmentScanOptions) and not encrypted
    return dataset.scanner(
        batch_size=max(_FEWEST_ROWS, _ENTRIES_AT_ONCE // max(1, len(dataset.schema))),
        batch_readahead=1,
        fragment_readahead=1,
        fragment_scan_options=ParquetFragmentScanOptions(pre_buffer=False) if plain_parquet else None,
        use_threads=False,
    )


def _first_rows(batches: Iterator[Any], schema: Any) -> Any:
    """Return a table of as many of `batches` as it takes to infer the roles of the columns."""
    first = []
    for batch in batches:
        first.append(batch)
        if sum(map(len, first)) >= SAMPLE_ROWS:
            break
    return pa.Table.from_batches(first, schema)


def _integer_extremes(table: Any) -> Extremes:
    """Return the least and greatest value in the first rows of each column of 64-bit integers."""
    import pyarrow.compute as pc

    extremes = {}
    for name, column in zip(table.column_names, table.slice(0, SAMPLE_ROWS).columns, strict=True):
        if column.type in (pa.int64(), pa.uint64()):
            found = pc.min_max(column).as_py()
            if found["min"] is not None:
                extremes[name] = found["min"], found["max"]
    return extremes


def _copy_to_scratch(batches: Iterator[Any], table: ArrowColumns, limits: ReadLimits) -> tuple[Source, Labels]:
    """Write the features of `batches` to a scratch file. Returns them, and the labels that came in the same batches."""
    scratch = ScratchFile()
    space = Workspace()
    width = table.edges[-1]
    step = max(_FEWEST_ROWS, _ENTRIES_AT_ONCE // width)
    n_rows = 0

    def copy_and_yield_labels() -> Iterator[Labels]:
        nonlocal n_rows
        for batch in batches:
            for start in range(0, len(batch), step):
                piece = batch.slice(start, step)
                part = _TableSource(pa.Table.from_batches([piece]), table, top=n_rows)
                scratch.write_at(n_rows * width * table.dtype.itemsize, part.read(part.whole, space).to_array())
                n_rows += len(piece)
                yield table.labels(piece)

    labels = Labels.collect(copy_and_yield_labels(), limits)
    return ArraySource(ScratchArray(scratch, (n_rows, width), table.dtype), None).with_metadata(local=False), labels


class _TableSource(Source):
    """The features of an Arrow table in memory, converted a tile at a time. Messages count its rows from `top`."""

    def __init__(self, data: Any, table: ArrowColumns, top: int = 0) -> None:
        self.table = table
        self.top = top
        self.arrays = [data.column(column.name) for column in table.features]
        self.traits = Traits(local=True)
        chunk_shape = min(data.num_rows, _FEWEST_ROWS), max(column.width for column in table.features)
        self.storage = Storage((data.num_rows, table.edges[-1]), table.dtype, chunk_shape, copies=2)

    def read(self, tile: Tile, space: Workspace) -> DenseBlock:
        out = space.array("read", tile.shape, self.dtype, "C" if len(self.arrays) == 1 else "F")
        for number in touched(self.table.edges, tile.columns):
            row = tile.rows.start
            for chunk in filter(len, self.arrays[number][tile.rows].chunks):
                values = self.table.values(chunk, number, self.top + row)
                copy_overlap(values, row, self.table.edges[number], tile, out)
                row += len(chunk)
        return DenseBlock(out, space, owned=True)
