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
from bigpca.blocks.base import SAMPLES
from bigpca.errors import InputError
from bigpca.labels import TEXT, Labels
from bigpca.sources import arrow
from bigpca.sources.arrow_columns import ArrowColumns
from bigpca.sources.base import Source
from bigpca.sources.columns import (
    SAMPLE_ROWS,
    Names,
    find,
)
from bigpca.sources.joined import join
from bigpca.sources.parquet_groups import RowGroups, open_parquet
from bigpca.sources.paths import natural
from bigpca.sources.table_logs import refuse_logged_tables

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
    large = groups.storage.grain[SAMPLES] * groups.shape[1] * groups.dtype.itemsize > _LARGEST_GROUP
    source = table.described(groups.decoded() if large else groups, samples)
    return source.described(files=(location, *source.traits.files))


def _integer_extremes(metadata: Any) -> dict[str, tuple[int, int]]:
    """The least and greatest of each column of 64-bit integers in the first row group, where the file says."""
    chunks = map(metadata.row_group(0).column, range(metadata.num_columns))
    found = ((chunk.path_in_schema, chunk.statistics) for chunk in chunks if chunk.physical_type == "INT64")
    return {n: (s.min, s.max) for n, s in found if s and s.has_min_max and s.logical_type.type in ("NONE", "INT")}
