"""Parquet files, and folders of them.

A row group is the unit of reading. A file whose row groups are too large for that is decoded once, into a scratch
file. Folders that belong to a table with a transaction log, such as Delta's, are refused.
"""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bigpca.blocks.base import SAMPLES, Workspace, ceil_div
from bigpca.blocks.dense import DenseBlock
from bigpca.errors import InputError
from bigpca.io.arrays.base import ArraySource
from bigpca.io.join import join, touched
from bigpca.io.labels import TEXT, Labels
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.io.metadata import COMPRESSED_RATE, SLOW_RATE, Storage, Tile, spans
from bigpca.io.scratch import ScratchArray, ScratchFile
from bigpca.io.source import Source
from bigpca.io.streams import in_order
from bigpca.io.tables import arrow, pandas_types
from bigpca.io.tables.arrow_columns import ArrowColumns, Extremes, copy_overlap
from bigpca.io.tables.checks import select_rows
from bigpca.io.tables.columns import SAMPLE_ROWS, Names, find_columns
from bigpca.io.tables.parquet_pages import VectorColumn
from bigpca.words import natural_key

_ENDINGS = (".parquet", ".pq", ".parq")
_LABELS_AT_ONCE = 16_384
_LABEL_DECODING_BYTES = 15_000_000
_LARGEST_GROUP = 140_000_000  # The most decoded bytes of a row group that a pass may hold.
_BATCH_ENTRIES = 500_000
# The columns that are decoded together. Each holds a page and a dictionary, of about a megabyte apiece.
_FEWEST_COLUMNS = 4
_MOST_COLUMNS = 256
_DECODING_BYTES = 30_000_000
_DECODING_RATE = 5e8  # Bytes a second.
_LIGHT_COMPRESSIONS = ("UNCOMPRESSED", "SNAPPY", "LZ4", "LZ4_RAW", "ZSTD")

# The folder in which each format keeps its log, beside or above its data files.
_LOG_FOLDERS = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "_spark_metadata": "a Spark streaming"}
# Iceberg's is just "metadata", so it is known by its files: v3.metadata.json or 00003-UUID.metadata.json.
_ICEBERG_LOG = re.compile(r"(v\d+|\d+-[\da-f-]+)(\.gz)?\.metadata\.json(\.gz)?")
_REMOTE_CACHE_SECONDS = 60  # A pattern opens its files one at a time, and each would ask about the same folders.


def open_file(
    location: Location,
    limits: ReadLimits,
    id_column: str | None = None,
    columns: Names = None,
    drop_columns: Names = None,
    drop_rows: Names = None,
    keep_summaries: bool = False,
) -> Source:
    """Open a Parquet file, or join the rows of all those in a folder. The options are those of `bigpca.open`."""
    files = _files_in(location) if location.is_folder() else {"": location}
    _refuse_logged_tables(files.values())
    parts = []
    for path, file in files.items():
        part = _open_one(file, limits, id_column, columns, drop_columns)
        if part is not None:
            parts.append(_with_partition_labels(part, path))
    if not parts:
        raise InputError(f"{location} has no rows.")
    source = select_rows(join(parts, SAMPLES, limits), location, drop_rows, keep_summaries)
    return source.with_metadata(files=tuple(dict.fromkeys((location, *source.traits.files))))


def label_batches(
    location: Location, columns: Sequence[str] | None = None, limits: ReadLimits | None = None
) -> Iterator[Labels]:
    """Yield the named columns, or all, as labels, a block of rows at a time. The blocks are small for any `limits`."""
    with _open_parquet(location) as file:
        names = file.schema_arrow.names
        if columns is not None:
            names = [names[position] for position in find_columns(columns, names, location)]
        for batch in file.iter_batches(_LABELS_AT_ONCE, columns=names, use_threads=False):
            yield arrow.typed_labels({name: batch.column(name) for name in names})


@contextlib.contextmanager
def _open_parquet(location: Location, metadata: Any = None) -> Iterator[Any]:
    """Give a `ParquetFile` that reads little ahead. Damage raises an `InputError`."""
    try:
        with pa.OSFile(location.path) if location.local else location.open() as file:
            parquet = pq.ParquetFile(file, metadata=metadata, buffer_size=1 << 20, pre_buffer=False)
            if metadata is None and pandas_types.register_if_used(parquet.metadata, location):
                parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)  # Types are settled on opening.
            yield parquet
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"Cannot read {location} as Parquet ({str(error).strip()}). Copy or write it again."
        ) from error


def _files_in(folder: Location) -> dict[str, Location]:
    """Return the Parquet files under `folder` by their relative paths, in natural order."""
    # Names that start with _ or a dot are Spark's metadata, or files that are still being written.
    visible = (path for path in folder.keys() or () if not re.search("(^|/)[_.]", path))
    paths = [path for path in visible if path.lower().endswith(_ENDINGS) or (folder / path).read(0, 4) == b"PAR1"]
    if not paths:
        raise InputError(
            f"{folder} is a folder with no Zarr array, matrix.mtx or Parquet files. Give a file or a pattern."
        )
    return {path: folder / path for path in sorted(paths, key=natural_key)}


def _with_partition_labels(source: Source, path: str) -> Source:
    """Return `source` with a label for each Hive partition, a folder such as year=2020, in its file's `path`."""
    labels: dict[str, np.ndarray] = {}
    for folder in path.split("/")[:-1]:
        if "=" in folder:
            name, _, value = unquote(folder).partition("=")
            labels[name] = np.full(source.shape[0], value, TEXT)
    return source.with_metadata(Labels(labels) | source.samples)


def _open_one(
    location: Location, limits: ReadLimits, id_column: str | None, columns: Names, drop_columns: Names
) -> Source | None:
    """Return the source of one file, or None if it has no rows."""
    with _open_parquet(location) as file:
        if not file.metadata.num_rows:
            return None
        limits.check_memory(location.size(), _LABEL_DECODING_BYTES)

        def read_column(name: str) -> Iterator[Any]:
            return (batch.column(name) for batch in file.iter_batches(SAMPLE_ROWS, columns=[name], use_threads=False))

        extremes = _integer_extremes(file.metadata)
        table = ArrowColumns(file.schema_arrow, read_column, extremes, location, id_column, columns, drop_columns)
        labels = Labels.collect(_sample_labels(file, table, limits), limits)
        pa.default_memory_pool().release_unused()
        groups = _RowGroups(location, file.metadata, table)
    group_bytes = groups.storage.chunk_shape[SAMPLES] * groups.shape[1] * groups.dtype.itemsize
    source = table.with_metadata(groups.copy_to_scratch(limits) if group_bytes > _LARGEST_GROUP else groups, labels)
    return source.with_metadata(files=(location, *source.traits.files))


def _sample_labels(file: Any, table: ArrowColumns, limits: ReadLimits) -> Iterator[Labels]:
    """Yield the labels of `file` a batch at a time, telling `limits` how much of it has been read."""
    if not table.stored_labels:
        return
    batches = file.iter_batches(_LABELS_AT_ONCE, columns=list(table.stored_labels.values()), use_threads=False)
    for number, batch in enumerate(batches, 1):
        limits.share_read = min(1, number * _LABELS_AT_ONCE / file.metadata.num_rows)
        yield table.labels(batch)


def _integer_extremes(metadata: Any) -> Extremes:
    """Return the least and greatest value that the first row group records for each column of 64-bit integers."""
    extremes = {}
    for chunk in map(metadata.row_group(0).column, range(metadata.num_columns)):
        statistics = chunk.statistics if chunk.physical_type == "INT64" else None
        if statistics and statistics.has_min_max and statistics.logical_type.type in ("NONE", "INT"):
            extremes[chunk.path_in_schema] = statistics.min, statistics.max
    return extremes


class _Part(NamedTuple):
    """A few feature columns of one row group, which are decoded together."""

    group: int
    columns: range


class _RowGroups(Source):
    """The features of one Parquet file, decoded from its row groups at each read."""

    def __init__(self, location: Location, metadata: Any, table: ArrowColumns) -> None:
        self.location = location
        self.metadata = metadata
        self.table = table
        heights = [metadata.row_group(number).num_rows for number in range(metadata.num_row_groups)]
        self.row_edges = [0, *accumulate(heights)]
        self.row_major = len(table.features) == 1  # A column of vectors is stored by rows, and all else by columns.
        self.vectors = None
        if self.row_major and location.local:
            self.vectors = VectorColumn.find(metadata, table.features[0].name, table.edges[-1], table.dtype)
        shape = self.row_edges[-1], table.edges[-1]
        self.storage = Storage(
            shape,
            table.dtype,
            chunk_shape=(max(heights), max(column.width for column in table.features)),
            rate=self._decoding_rate() if location.local else SLOW_RATE,
            scratch=min(_DECODING_BYTES, 8 * shape[0] * shape[1] * table.dtype.itemsize),
        )

    def _decoding_rate(self) -> float:
        """Return the bytes a second that a thread decodes. One column under a light compression is the quickest."""
        group = self.metadata.row_group(0)
        light = self.row_major and group.column(group.num_columns - 1).compression in _LIGHT_COMPRESSIONS
        return COMPRESSED_RATE if light else _DECODING_RATE

    def cuts(self, axis: int, size: int) -> list[int]:
        """Return edges that join small row groups, and divide large ones evenly."""
        if axis != SAMPLES:
            return super().cuts(axis, size)
        edges = [0]
        for group in spans(sorted(set(self.row_edges))):
            if len(edges) > 1 and group.stop - edges[-2] <= size:
                edges[-1] = group.stop
            else:
                height = group.stop - group.start
                n_pieces = ceil_div(height, size)
                edges += [group.start + height * i // n_pieces for i in range(1, n_pieces + 1)]
        return edges

    def read(self, tile: Tile, space: Workspace) -> DenseBlock:
        out = space.array("read", tile.shape, self.dtype, "C" if self.row_major else "F")
        with _open_parquet(self.location, self.metadata) as file:
            for part in self._parts(tile):
                rows = self._read_pages(part.group, tile, out, space)
                for top, left, values in self._decode(file, part, rows) if rows.start < rows.stop else ():
                    copy_overlap(values, top, left, tile, out)
        return DenseBlock(out, space, owned=True)

    def _read_pages(self, group: int, tile: Tile, out: np.ndarray, space: Workspace) -> slice:
        """Copy what `parquet_pages` can read of a row group to the `out` of `tile`. Return the rows that are left."""
        if not self.vectors or tile.shape[1] < self.shape[1]:
            return tile.rows
        start, stop = max(tile.rows.start, self.row_edges[group]), min(tile.rows.stop, self.row_edges[group + 1])
        place = out[start - tile.rows.start : stop - tile.rows.start]
        with open(self.location.path, "rb", buffering=0) as file:
            top = start - self.row_edges[group]
            left = self.vectors.read(file.fileno(), self.metadata.row_group(group), top, place, space)
        return slice(start, start + left)

    def copy_to_scratch(self, limits: ReadLimits) -> Source:
        """Decode the whole matrix into a scratch file, and return a source that reads that."""
        scratch = ScratchFile()
        n_samples, n_features = self.shape
        itemsize = self.dtype.itemsize

        def copy(part: _Part, _: Workspace) -> None:
            with _open_parquet(self.location, self.metadata) as file:
                for top, left, values in self._decode(file, part, self.whole.rows):
                    if self.row_major:
                        scratch.write_at(top * n_features * itemsize, values)
                    else:
                        for feature, column in enumerate(values.T, left):
                            scratch.write_at((feature * n_samples + top) * itemsize, column)

        in_order(self._parts(self.whole), copy, lambda _: None, limits.decoders)
        pa.default_memory_pool().release_unused()
        if self.row_major:
            return ArraySource(ScratchArray(scratch, (n_samples, n_features), self.dtype), scratch.location)
        return ArraySource(ScratchArray(scratch, (n_features, n_samples), self.dtype), scratch.location).T

    def _parts(self, tile: Tile) -> Iterator[_Part]:
        """Yield the parts that cover `tile`."""
        columns = touched(self.table.edges, tile.columns)
        for group in touched(self.row_edges, tile.rows):
            height = self.row_edges[group + 1] - self.row_edges[group]
            if height:
                step = max(_FEWEST_COLUMNS, min(_MOST_COLUMNS, _BATCH_ENTRIES // height))
                for start in range(0, len(columns), step):
                    yield _Part(group, columns[start : start + step])

    def _decode(self, file: Any, part: _Part, rows: slice) -> Iterator[tuple[int, int, np.ndarray]]:
        """Yield the first row, the first feature and the values of pieces that cover `rows` within `part`."""
        edges = self.table.edges
        names = [self.table.features[number].name for number in part.columns]
        batch_rows = max(1, _BATCH_ENTRIES // (edges[part.columns.stop] - edges[part.columns.start]))
        top = self.row_edges[part.group]
        for batch in file.iter_batches(batch_rows, [part.group], names, use_threads=False):
            if top + len(batch) > rows.start:
                for number, name in zip(part.columns, names, strict=True):
                    yield top, edges[number], self.table.values(batch.column(name), number, top)
            top += len(batch)
            if top >= rows.stop:
                return


def _refuse_logged_tables(files: Iterable[Location]) -> None:
    """Raise if a folder above any of `files` is a Delta, Hudi, Iceberg or Spark streaming table."""
    for folder in dict.fromkeys(folder for file in files for folder in _folders_above(file)):
        if folder.local:
            table_format = _table_format(folder)
        else:
            table_format = _remote_table_format(folder, time.monotonic() // _REMOTE_CACHE_SECONDS)
        if table_format:
            raise InputError(
                f"{folder} is {table_format} table, whose Parquet files also hold rows that were deleted, replaced or "
                "never committed. Read it with its own library, and give the Arrow dataset, stream or data frame that "
                "this returns, or write its rows to a Parquet file elsewhere."
            )


def _folders_above(file: Location) -> Iterator[Location]:
    """Yield the folders that hold `file`, the nearest first. Web servers and archives have none that can be listed."""
    path = os.path.realpath(file.path) if file.local else file.path
    if path.count("://") > 1 or re.search("https?://", path):
        return
    while (path := path.rpartition("/")[0]) and not path.endswith((":/", "://")):
        yield replace(file, path=path)


def _table_format(folder: Location) -> str | None:
    """Return the format whose log `folder` holds, with its article, or None."""
    for name, table_format in _LOG_FOLDERS.items():
        if (folder / name).is_folder():
            return table_format
    metadata = folder / "metadata"
    if not metadata.is_folder():
        return None
    try:
        names = os.listdir(metadata.path) if folder.local else metadata.remote().children()
    except PermissionError:
        return None
    return "an Iceberg" if any(map(_ICEBERG_LOG.fullmatch, names)) else None


@lru_cache(maxsize=4096)
def _remote_table_format(folder: Location, period: float) -> str | None:
    """Return `_table_format`, asking the server once in each `period`."""
    from bigpca.io.remote import Denied

    try:
        return _table_format(folder)
    except Denied:  # Credentials often allow the data's own folder and none above it.
        return None
