"""Parquet files and folders. A row group is the unit of reading; files with very large ones are decoded once."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from bigpca.allowance import allowance
from bigpca.arrays.location import Location
from bigpca.blocks.base import FLOAT32, FLOAT64, SAMPLES
from bigpca.errors import InputError, listing
from bigpca.labels import TEXT, Labels, as_text, extend
from bigpca.sources import arrow
from bigpca.sources.base import Source
from bigpca.sources.columns import (
    SAMPLE_ROWS,
    Column,
    Names,
    assign_roles,
    feature_names,
    find,
)
from bigpca.sources.joined import join
from bigpca.sources.parquet_groups import RowGroups, open_parquet
from bigpca.sources.paths import natural
from bigpca.sources.rounding import check_rounding

_LABELS_AT_ONCE = 16_384
_BUFFERS = 15_000_000  # For decoding the first labels.
_LARGEST_GROUP = 140_000_000  # Decoded bytes of a row group that a pass may hold.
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
    with open_parquet(location) as file:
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


def _label_batches(file: Any, names: list[str]) -> Iterator[dict[str, np.ndarray]]:
    for batch in file.iter_batches(_LABELS_AT_ONCE, columns=names, use_threads=False):
        yield {name: arrow.to_labels(batch.column(name)) for name in names}


def _open_one(location: Location, id_column: str | None, columns: Names, drop_columns: Names) -> Source | None:
    with open_parquet(location) as file:
        if not file.metadata.num_rows:
            return None
        allowance().check_room(location.size(), _BUFFERS)
        fields = list(file.schema_arrow)
        if len({field.name for field in fields}) < len(fields):
            raise InputError(f"{location} has columns of the same name, among {listing(f.name for f in fields)}.")
        indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        ranges = _integer_ranges(file.metadata)
        table = [Column(f.name, "index") if f.name in indexes else _describe(f, file, ranges) for f in fields]
        roles = assign_roles(table, location, id_column, columns, drop_columns)
        labels = {table[position].name: as_text([]) for position in roles.labels.values()}
        for number, batch in enumerate(_label_batches(file, list(labels)) if labels else (), 1):
            allowance().share_read = min(1, number * _LABELS_AT_ONCE / file.metadata.num_rows)
            extend(labels, batch)
        pa.default_memory_pool().release_unused()
        numeric, types = [table[i] for i in roles.features], {fields[i].type for i in roles.features}
        single = all(getattr(kind, "value_type", kind) in (pa.float16(), pa.float32()) for kind in types)
        source: Source = (groups := RowGroups(location, file.metadata, numeric, FLOAT32 if single else FLOAT64))
    notes = roles.notes + check_rounding(source, numeric, location)
    samples = roles.labelled(list(labels.values()), location)
    for counted in (index for index in indexes if isinstance(index, dict) and not samples):  # pandas' RangeIndex.
        rows = range(counted["start"], counted["stop"], counted["step"])
        if len(rows) == groups.shape[0] and rows != range(len(rows)):
            samples = Labels.named(np.asarray(rows), counted.get("name") or "id")
    if groups.storage.grain[SAMPLES] * groups.shape[1] * groups.dtype.itemsize > _LARGEST_GROUP:
        source = groups.decoded()
    return source.described(samples, feature_names(numeric), files=(location, *source.traits.files)).noted(*notes)


def _integer_ranges(metadata: Any) -> dict[str, Any]:
    """The statistics of each column of 64-bit integers in the first row group, where the file says."""
    chunks = map(metadata.row_group(0).column, range(metadata.num_columns))
    found = ((chunk.path_in_schema, chunk.statistics) for chunk in chunks if chunk.physical_type == "INT64")
    return {name: s for name, s in found if s is not None and s.has_min_max}


def _describe(field: Any, file: Any, ranges: dict[str, Any]) -> Column:
    kind, types = field.type, pa.types

    def start() -> Any:
        batches = file.iter_batches(SAMPLE_ROWS, columns=[field.name], use_threads=False)
        return (batch.column(field.name) for batch in batches)

    if types.is_floating(kind) or types.is_decimal(kind) or types.is_boolean(kind):
        return Column(field.name, "real")
    if types.is_integer(kind):
        known = ranges.get(field.name)
        return Column(field.name, "integer", () if known is None else (str(known.min), str(known.max)))
    if types.is_string(kind) or types.is_large_string(kind):
        return Column(field.name, "text", arrow.as_strings(next(start())))
    listed = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    if listed and (types.is_floating(kind.value_type) or types.is_integer(kind.value_type)):
        width = next((len(cell) for lists in start() for cell in lists if cell.is_valid), 0)
        return Column(field.name, "vector" if width else "nested", width=width)
    opaque = types.is_nested(kind) or types.is_binary(kind) or types.is_large_binary(kind)
    return Column(field.name, "nested" if opaque else "other")
