"""Parquet files and folders. A row group is the unit of reading; files with very large ones are decoded once."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bigpca.allowance import allowance
from bigpca.arrays.base import SLOW_RATE
from bigpca.arrays.location import Location
from bigpca.blocks.base import FLOAT32, FLOAT64, SAMPLES
from bigpca.blocks.dense import DenseBlock
from bigpca.blocks.workspace import Workspace
from bigpca.errors import InputError, listing
from bigpca.labels import TEXT, Labels, extend
from bigpca.sources import arrow
from bigpca.sources.array import ArraySource
from bigpca.sources.base import Source, Storage, Tile, spans
from bigpca.sources.columns import (
    SAMPLE_ROWS,
    Column,
    Names,
    assign_roles,
    feature_names,
    find,
    stray_cell,
    uneven_vector,
)
from bigpca.sources.joined import join, touched
from bigpca.sources.paths import natural
from bigpca.sources.rounding import refuse_rounding
from bigpca.sources.scratch import ScratchArray, ScratchFile
from bigpca.sources.streams import in_order

_LARGEST_GROUP = 140_000_000  # Decoded bytes of a row group that a pass may hold.
_BATCH_ENTRIES = 500_000
_FEWEST_COLUMNS = 4  # Decoded together. Each holds a page and a dictionary, of about a megabyte apiece.
_DECODING_BYTES = 30_000_000
_RATE = 5e8
_ENDINGS = (".parquet", ".pq", ".parq")


def open_file(
    location: Location, id_column: str | None = None, columns: Names = None, drop_columns: Names = None
) -> Source:
    parts = []
    for key, file in (_files_in(location) if location.is_folder() else {"": location}).items():
        if (part := _open_one(file, id_column, columns, drop_columns)) is not None:
            parts.append(_with_partitions(part, key))
    if not parts:
        raise InputError(f"{location} has no rows.")
    source = join(parts, SAMPLES)
    return source.described(files=tuple(dict.fromkeys((location, *source.traits.files))))


def label_batches(location: Location, columns: Sequence[str] | None = None) -> Iterator[Labels]:
    """The named columns, or all, as text, a block of rows at a time."""
    with _opened(location) as file:
        names = file.schema_arrow.names
        names = names if columns is None else [names[i] for i in find(columns, names, location)]
        yield from map(Labels, _label_batches(file, names))


def read_labels(location: Location, columns: Sequence[str] | None = None) -> Labels:
    return Labels.concatenate(list(label_batches(location, columns)) or [Labels()])


def _files_in(folder: Location) -> dict[str, Location]:
    if (folder / "_delta_log").exists():
        raise InputError(f"{folder} is a Delta table, whose folder also holds deleted rows. Give its current files.")
    # Names that start with _ or a dot are Spark's metadata, or files that are still being written.
    shown = (key for key in folder.keys() or () if not re.search("(^|/)[_.]", key))
    keys = (key for key in shown if key.lower().endswith(_ENDINGS) or (folder / key).read(0, 4) == b"PAR1")
    if files := {key: folder / key for key in sorted(keys, key=natural)}:
        return files
    raise InputError(f"{folder} is a folder with no Zarr array, matrix.mtx or Parquet files. Give a file or a pattern.")


def _with_partitions(source: Source, path: str) -> Source:
    """`source` with a label for each folder such as year=2020 in `path`."""
    pairs = (unquote(folder).partition("=") for folder in path.split("/")[:-1] if "=" in folder)
    found = {name: np.full(source.shape[0], value, TEXT) for name, _, value in pairs}
    return source.described(Labels(found | source.samples.columns, source.samples.key))


@contextlib.contextmanager
def _opened(location: Location, metadata: Any = None) -> Iterator[Any]:
    try:
        with pa.OSFile(location.path) if location.local else location.open() as file:
            yield pq.ParquetFile(file, metadata=metadata, buffer_size=1 << 20, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"Cannot read {location} as Parquet ({str(error).strip()}). Copy or write it again."
        ) from error


def _label_batches(file: Any, names: list[str]) -> Iterator[dict[str, np.ndarray]]:
    for batch in file.iter_batches(16_384, columns=names, use_threads=False):
        yield {name: arrow.to_labels(batch.column(name)) for name in names}


def _open_one(location: Location, id_column: str | None, columns: Names, drop_columns: Names) -> Source | None:
    with _opened(location) as file:
        if not file.metadata.num_rows:
            return None
        fields = list(file.schema_arrow)
        if len({field.name for field in fields}) < len(fields):
            raise InputError(f"{location} has columns of the same name, among {listing(f.name for f in fields)}.")
        indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        ranges = _integer_ranges(file.metadata)
        table = [Column(f.name, "index") if f.name in indexes else _describe(f, file, ranges) for f in fields]
        roles = assign_roles(table, location, id_column, columns, drop_columns)
        labels = {table[position].name: np.empty(0, TEXT) for position in roles.labels.values()}
        for batch in _label_batches(file, list(labels)) if labels else ():
            extend(labels, batch)
        pa.default_memory_pool().release_unused()
        numeric, types = [table[i] for i in roles.features], {fields[i].type for i in roles.features}
        single = all(getattr(kind, "value_type", kind) in (pa.float16(), pa.float32()) for kind in types)
        source: Source = (groups := _RowGroups(location, file.metadata, numeric, FLOAT32 if single else FLOAT64))
    refuse_rounding(source, numeric, location)
    samples = roles.labelled(list(labels.values()), location)
    for counted in (index for index in indexes if isinstance(index, dict) and not samples):  # pandas' RangeIndex.
        rows = range(counted["start"], counted["stop"], counted["step"])
        if len(rows) == groups.shape[0] and rows != range(len(rows)):
            samples = Labels.named(np.asarray(rows), counted.get("name") or "id")
    if groups.storage.grain[SAMPLES] * groups.shape[1] * groups.dtype.itemsize > _LARGEST_GROUP:
        source = groups.decoded()
    return source.described(samples, feature_names(numeric), files=(location, *source.traits.files), notes=roles.notes)


def _integer_ranges(metadata: Any) -> dict[str, tuple[str, str]]:
    """The least and greatest of each column of 64-bit integers in the first row group, where the file says."""
    chunks = map(metadata.row_group(0).column, range(metadata.num_columns))
    found = ((chunk.path_in_schema, chunk.statistics) for chunk in chunks if chunk.physical_type == "INT64")
    return {name: (str(s.min_raw), str(s.max_raw)) for name, s in found if s is not None and s.has_min_max}


def _describe(field: Any, file: Any, ranges: dict[str, tuple[str, str]]) -> Column:
    kind, types = field.type, pa.types

    def start() -> Any:
        batches = file.iter_batches(SAMPLE_ROWS, columns=[field.name], use_threads=False)
        return (batch.column(field.name) for batch in batches)

    if types.is_floating(kind) or types.is_decimal(kind) or types.is_boolean(kind):
        return Column(field.name, "real")
    if types.is_integer(kind):
        return Column(field.name, "integer", ranges.get(field.name, ()))
    if types.is_string(kind) or types.is_large_string(kind):
        return Column(field.name, "text", arrow.as_strings(next(start())))
    listed = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    if listed and (types.is_floating(kind.value_type) or types.is_integer(kind.value_type)):
        width = next((len(cell) for lists in start() for cell in lists if cell.is_valid), 0)
        return Column(field.name, "vector" if width else "nested", width=width)
    opaque = types.is_nested(kind) or types.is_binary(kind) or types.is_large_binary(kind)
    return Column(field.name, "nested" if opaque else "other")


class _RowGroups(Source):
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
        with _opened(self.location, self.metadata) as file:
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
            with _opened(self.location, self.metadata) as file:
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
                    yield top, self.lefts[number], self._values(batch.column(name), self.columns[number], top)
            if (top := top + len(batch)) >= rows.stop:
                return

    def _values(self, array: Any, column: Column, top: int) -> np.ndarray:
        if column.kind == "text":
            try:
                return arrow.parse_numbers(array)[:, None]
            except arrow.NotANumber as error:
                raise stray_cell(self.location, f"row {top + error.position + 1:,}", column.name, error.cell) from None
        if column.kind != "vector":
            return arrow.to_numbers(array, self.dtype)[:, None]
        import pyarrow.compute as pc

        lengths = arrow.to_numbers(pc.list_value_length(array), FLOAT64)
        present = ~np.isnan(lengths)
        if (uneven := present & (lengths != column.width)).any():
            raise uneven_vector(
                self.location, f"row {top + uneven.argmax() + 1:,}", column, int(lengths[uneven.argmax()])
            )
        values = arrow.to_numbers(array.flatten(), self.dtype).reshape(-1, column.width)
        if present.all():
            return values
        filled = np.full((len(array), column.width), np.nan, self.dtype)
        filled[present] = values
        return filled
