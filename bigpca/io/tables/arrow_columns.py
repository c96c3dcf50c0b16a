"""Reading the features and labels of an Arrow schema, for Parquet files and for data frames other than pandas'."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from bigpca.blocks.base import FLOAT32, FLOAT64
from bigpca.errors import InputError, listing
from bigpca.io.labels import Labels
from bigpca.io.metadata import Tile
from bigpca.io.source import Source
from bigpca.io.tables import arrow
from bigpca.io.tables.checks import with_labels
from bigpca.io.tables.columns import (
    Column,
    Names,
    assign_roles,
    feature_names,
    not_a_number_error,
    vector_length_error,
)

ColumnReader = Callable[[str], Iterator[Any]]  # Yields the named column in short arrays, from its first row on.
Extremes = Mapping[str, tuple[int, int]]  # The least and greatest of some values of each column of 64-bit integers.


class ArrowColumns:
    """The feature and label columns of an Arrow `schema`. The arguments from `where` on are those of `assign_roles`."""

    def __init__(
        self,
        schema: Any,
        read_column: ColumnReader,
        extremes: Extremes,
        where: object,
        id_column: str | None,
        columns: Names,
        drop_columns: Names,
        guess_ids: bool = True,
    ) -> None:
        fields = list(schema)
        if len({field.name for field in fields}) < len(fields):
            raise InputError(f"{where} has columns of the same name, among {listing(f.name for f in fields)}.")
        self.where = where
        # pandas records its index as the name of a stored column or, for a RangeIndex, as a dictionary.
        self._indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        table = [
            Column(field.name, "index") if field.name in self._indexes else _describe(field, read_column, extremes)
            for field in fields
        ]
        self.roles = assign_roles(table, where, id_column, columns, drop_columns, guess_ids)
        self.stored_labels = {name: table[position].name for name, position in self.roles.labels.items()}
        self.features = [table[position] for position in self.roles.features]
        # The first feature of each feature column, and then the number of features.
        self.edges = [0, *accumulate(column.width for column in self.features)]
        types = {fields[position].type for position in self.roles.features}
        single_precision = all(getattr(t, "value_type", t) in (pa.float16(), pa.float32()) for t in types)
        self.dtype = FLOAT32 if single_precision else FLOAT64

    def values(self, array: Any, number: int, top: int) -> np.ndarray:
        """Return `array`, the rows from `top` on of the feature column `number`, as a matrix with NaN for null."""
        column = self.features[number]
        if column.kind == "vector":
            return self._vectors(array, column, top)
        if column.kind != "text":
            return arrow.to_numbers(array, self.dtype)[:, None]
        try:
            return arrow.parse_numbers(arrow.without_views(array))[:, None]
        except arrow.NotANumber as error:
            raise not_a_number_error(self.where, f"row {top + error.position + 1:,}", column.name, error.cell) from None

    def _vectors(self, lists: Any, column: Column, top: int) -> np.ndarray:
        import pyarrow.compute as pc

        lengths = arrow.to_numbers(pc.list_value_length(lists), FLOAT64)
        is_valid = ~np.isnan(lengths)
        uneven = is_valid & (lengths != column.width)
        if uneven.any():
            row = int(uneven.argmax())
            raise vector_length_error(self.where, f"row {top + row + 1:,}", column, int(lengths[row]))
        values = arrow.to_numbers(lists.flatten(), self.dtype).reshape(-1, column.width)
        if is_valid.all():
            return values
        filled = np.full((len(lists), column.width), np.nan, self.dtype)
        filled[is_valid] = values
        return filled

    def labels(self, batch: Any) -> Labels:
        """Return the labels in a record batch."""
        return arrow.typed_labels({name: batch.column(stored) for name, stored in self.stored_labels.items()})

    def with_metadata(self, source: Source, labels: Labels) -> Source:
        """Return `source`, which holds the features, with their names and with the `labels` of all its rows."""
        source = with_labels(source, labels, self.roles, self.features, self.where)
        return source.with_metadata(source.samples or self._range_index(source.shape[0]), feature_names(self.features))

    def _range_index(self, n_rows: int) -> Labels:
        """Return pandas' RangeIndex as labels, if it fits `n_rows` and does more than count them from 0."""
        for index in self._indexes:
            if isinstance(index, dict):
                rows = range(index["start"], index["stop"], index["step"])
                if len(rows) == n_rows and rows != range(n_rows):
                    name = index.get("name") or "id"
                    numbers = arrow.from_numpy(np.arange(rows.start, rows.stop, rows.step))
                    return replace(arrow.typed_labels({name: numbers}), key=name)
        return Labels()


def copy_overlap(values: np.ndarray, top: int, left: int, tile: Tile, out: np.ndarray) -> None:
    """Copy the part of `values`, whose first entry is at (`top`, `left`), that lies in `tile` to the tile's `out`."""
    top -= tile.rows.start
    left -= tile.columns.start
    values = values[max(0, -top) : out.shape[0] - top, max(0, -left) : out.shape[1] - left]
    out[max(0, top) :, max(0, left) :][: values.shape[0], : values.shape[1]] = values


def _describe(field: Any, read_column: ColumnReader, extremes: Extremes) -> Column:
    """Return the `Column` for a field of a schema. Only text and lists are read for this."""
    name, stored = field.name, field.type
    types = pa.types
    if types.is_floating(stored) or types.is_decimal(stored) or types.is_boolean(stored):
        return Column(name, "real")
    if types.is_integer(stored):
        return Column(name, "integer", tuple(map(str, extremes.get(name, ()))))
    if arrow.is_text(stored):
        return Column(name, "text", arrow.to_strings(next(read_column(name))))
    is_list = types.is_list(stored) or types.is_large_list(stored) or types.is_fixed_size_list(stored)
    if is_list and (types.is_floating(stored.value_type) or types.is_integer(stored.value_type)):
        width = next((len(cell) for lists in read_column(name) for cell in lists if cell.is_valid), 0)
        return Column(name, "vector" if width else "nested", width=width)
    is_binary = types.is_binary(stored) or types.is_large_binary(stored) or types.is_binary_view(stored)
    return Column(name, "nested" if is_binary or types.is_nested(stored) else "other")
