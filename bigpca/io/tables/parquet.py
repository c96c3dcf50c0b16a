"""Parquet files and folders. A row group is the unit of reading; files with very large ones are decoded once."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bigpca.blocks.base import SAMPLES, Workspace
from bigpca.blocks.dense import DenseBlock
from bigpca.errors import InputError
from bigpca.io.arrays.base import ArraySource
from bigpca.io.join import join, touched
from bigpca.io.labels import TEXT, Labels
from bigpca.io.limits import allowance
from bigpca.io.location import Location
from bigpca.io.metadata import SLOW_RATE, Storage, Tile, spans
from bigpca.io.open import natural
from bigpca.io.scratch import ScratchArray, ScratchFile
from bigpca.io.source import Source
from bigpca.io.streams import in_order
from bigpca.io.tables import arrow
from bigpca.io.tables.arrow_columns import ArrowColumns, column_values
from bigpca.io.tables.columns import SAMPLE_ROWS, Column, Names, find

_LABELS_AT_ONCE = 16_384
_BUFFERS = 15_000_000  # For decoding the first labels.
_LARGEST_GROUP = 140_000_000  # Decoded bytes of a row group that a pass may hold.
_ENDINGS = (".parquet", ".pq", ".parq")


def open_file(
    location: Location, id_column: str | None = None, columns: Names = None, drop_columns: Names = None
) -> Source:
    parts, files = [], _files_in(location) if location.is_folder() else {"": location}
    refuse_logged_tables(files.values())
    for key, file in files.items():
        if (part := _open_one(file, id_column, columns, drop_columns)) is not None:
            parts.append(_with_partitions(part, key))
    if not parts:
        raise InputError(f"{location} has no rows.")
    source = join(parts, SAMPLES)
    return source.described(files=tuple(dict.fromkeys((location, *source.traits.files))))


def label_batches(location: Location, columns: Sequence[str] | None = None) -> Iterator[Labels]:
    """The named columns, or all, as labels, a block of rows at a time."""
    with open_parquet(location) as file:
        names = file.schema_arrow.names
        names = names if columns is None else [names[i] for i in find(columns, names, location)]
        for batch in file.iter_batches(_LABELS_AT_ONCE, columns=names, use_threads=False):
            yield arrow.typed_labels({name: batch.column(name) for name in names})


def read_labels(location: Location, columns: Sequence[str] | None = None) -> Labels:
    return Labels.concatenate(list(label_batches(location, columns)) or [Labels()])


def _files_in(folder: Location) -> dict[str, Location]:
    # Names that start with _ or a dot are Spark's metadata, or files that are still being written.
    shown = (key for key in folder.keys() or () if not re.search("(^|/)[_.]", key))
    keys = (key for key in shown if key.lower().endswith(_ENDINGS) or (folder / key).read(0, 4) == b"PAR1")
    if files := {key: folder / key for key in sorted(keys, key=natural)}:
        return files
    raise InputError(f"{folder} is a folder with no Zarr array, matrix.mtx or Parquet files. Give a file or a pattern.")


def _with_partitions(source: Source, path: str) -> Source:
    """`source` with a label for each folder such as year=2020 in `path`."""
    pairs = (unquote(folder).partition("=") for folder in path.split("/")[:-1] if "=" in folder)
    found: dict[str, np.ndarray] = {name: np.full(source.shape[0], value, TEXT) for name, _, value in pairs}
    return source.described(Labels(found) | source.samples)


def _open_one(location: Location, id_column: str | None, columns: Names, drop_columns: Names) -> Source | None:
    with open_parquet(location) as file:
        if not (rows := file.metadata.num_rows):
            return None
        allowance().check_room(location.size(), _BUFFERS)

        def start(name: str) -> Iterator[Any]:
            return (batch.column(name) for batch in file.iter_batches(SAMPLE_ROWS, columns=[name], use_threads=False))

        def labels() -> Iterator[Labels]:
            batches = file.iter_batches(_LABELS_AT_ONCE, columns=list(table.labels.values()), use_threads=False)
            for number, batch in enumerate(batches, 1):
                allowance().share_read = min(1, number * _LABELS_AT_ONCE / rows)
                yield table.labels_of(batch)

        extremes = _integer_extremes(file.metadata)
        table = ArrowColumns(file.schema_arrow, start, extremes, location, id_column, columns, drop_columns)
        samples = Labels.collect(labels() if table.labels else ())
        pa.default_memory_pool().release_unused()
        groups = RowGroups(location, file.metadata, table.features, table.dtype)
    large = groups.storage.chunk_shape[SAMPLES] * groups.shape[1] * groups.dtype.itemsize > _LARGEST_GROUP
    source = table.described(groups.decoded() if large else groups, samples)
    return source.described(files=(location, *source.traits.files))


def _integer_extremes(metadata: Any) -> dict[str, tuple[int, int]]:
    """The least and greatest of each column of 64-bit integers in the first row group, where the file says."""
    chunks = map(metadata.row_group(0).column, range(metadata.num_columns))
    found = ((chunk.path_in_schema, chunk.statistics) for chunk in chunks if chunk.physical_type == "INT64")
    return {n: (s.min, s.max) for n, s in found if s and s.has_min_max and s.logical_type.type in ("NONE", "INT")}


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
        chunk_shape = max(heights), max(column.width for column in columns)
        scratch = min(_DECODING_BYTES, 8 * shape[0] * shape[1] * dtype.itemsize)
        self.storage = Storage(shape, dtype, chunk_shape, rate=rate, scratch=scratch)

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


# The folder in which each format keeps its log, beside or above its data files.
_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "_spark_metadata": "a Spark streaming"}
# Iceberg's is just "metadata", so it is known by its files: v3.metadata.json or 00003-UUID.metadata.json.
_ICEBERG = re.compile(r"(v\d+|\d+-[\da-f-]+)(\.gz)?\.metadata\.json(\.gz)?")
_REMEMBERED = 60  # Seconds for which a server's answer is reused. A pattern opens its files one at a time.


def refuse_logged_tables(files: Iterable[Location]) -> None:
    """Raise if a folder above any of `files` is a Delta, Hudi, Iceberg or Spark streaming table."""
    for folder in dict.fromkeys(folder for file in files for folder in _folders_above(file)):
        if kind := _kind(folder) if folder.local else _remote_kind(folder, time.monotonic() // _REMEMBERED):
            raise InputError(
                f"{folder} is {kind} table, whose Parquet files also hold rows that were deleted, replaced or never "
                "committed. Read it with its own library, and give the Arrow dataset, stream or data frame that "
                "this returns, or write its rows to a Parquet file elsewhere."
            )


def _folders_above(file: Location) -> Iterator[Location]:
    """The folders that hold `file`, from the nearest. Web servers and archives have none that could be asked."""
    path = os.path.realpath(file.path) if file.local else file.path
    if path.count("://") > 1 or re.search("https?://", path):
        return
    while (path := path.rpartition("/")[0]) and not path.endswith((":/", "://")):
        yield replace(file, path=path)


def _kind(folder: Location) -> str | None:
    """The format of the table that `folder` is, with its article, or None."""
    for name, kind in _LOGS.items():
        if (folder / name).is_folder():
            return kind
    if not (metadata := folder / "metadata").is_folder():
        return None
    try:
        names = os.listdir(metadata.path) if folder.local else metadata.remote().children()
    except PermissionError:
        return None
    return "an Iceberg" if any(map(_ICEBERG.fullmatch, names)) else None


@lru_cache(maxsize=4096)
def _remote_kind(folder: Location, period: float) -> str | None:
    """`_kind`, asked once in each `period`. Credentials often allow the data's own folder and none above it."""
    from bigpca.io.remote import Denied

    try:
        return _kind(folder)
    except Denied:
        return None
