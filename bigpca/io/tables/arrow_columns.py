"""The features and labels among the columns of an Arrow schema, whether of a Parquet file or a data frame."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from bigpca.blocks.base import FLOAT32, FLOAT64
from bigpca.errors import InputError, listing
from bigpca.io.labels import Labels
from bigpca.io.source import Source
from bigpca.io.tables import arrow
from bigpca.io.tables.columns import (
    Column,
    Names,
    assign_roles,
    check_rounding,
    feature_names,
    stray_cell,
    uneven_vector,
)


class ArrowColumns:
    """The roles of the columns of `schema`.

    `start(name)` yields a column in short arrays from its first row on, and `extremes` has the least and greatest of
    some values of each column of 64-bit integers. The other arguments are those of `assign_roles`.
    """

    def __init__(
        self,
        schema: Any,
        start: Callable[[str], Iterator[Any]],
        extremes: Mapping[str, tuple[int, int]],
        where: object,
        id_column: str | None,
        columns: Names,
        drop_columns: Names,
        guess_ids: bool = True,
    ) -> None:
        fields, self.where = list(schema), where
        if len({field.name for field in fields}) < len(fields):
            raise InputError(f"{where} has columns of the same name, among {listing(f.name for f in fields)}.")
        self.indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        table = [Column(f.name, "index") if f.name in self.indexes else _describe(f, start, extremes) for f in fields]
        self.roles = assign_roles(table, where, id_column, columns, drop_columns, guess_ids=guess_ids)
        self.labels = {name: table[position].name for name, position in self.roles.labels.items()}
        self.features = [table[position] for position in self.roles.features]
        types = {fields[position].type for position in self.roles.features}
        single = all(getattr(kind, "value_type", kind) in (pa.float16(), pa.float32()) for kind in types)
        self.dtype = FLOAT32 if single else FLOAT64

    def labels_of(self, batch: Any) -> Labels:
        """The labels in a record batch."""
        return arrow.typed_labels({name: batch.column(stored) for name, stored in self.labels.items()})

    def described(self, source: Source, labels: Labels) -> Source:
        """`source`, which holds the features, with their names and the `labels` of all batches."""
        notes = *self.roles.notes, *check_rounding(source, self.features, self.where)
        samples = replace(self.roles.labelled(list(labels.columns.values()), self.where), typed=labels.typed)
        for counted in (index for index in self.indexes if isinstance(index, dict) and not samples):  # A RangeIndex.
            rows, name = range(counted["start"], counted["stop"], counted["step"]), counted.get("name") or "id"
            if len(rows) == source.shape[0] and rows != range(len(rows)):
                numbers = arrow.from_numpy(np.arange(rows.start, rows.stop, rows.step))
                samples = replace(arrow.typed_labels({name: numbers}), key=name)
        return source.described(samples, feature_names(self.features)).noted(*notes)


def column_values(array: Any, column: Column, dtype: np.dtype, where: object, top: int) -> np.ndarray:
    """The rows of a feature column from row `top` on, as a matrix of `column.width` columns with NaN for null."""
    if column.kind == "text":
        try:
            return arrow.parse_numbers(arrow.without_views(array))[:, None]
        except arrow.NotANumber as error:
            raise stray_cell(where, f"row {top + error.position + 1:,}", column.name, error.cell) from None
    if column.kind != "vector":
        return arrow.to_numbers(array, dtype)[:, None]
    import pyarrow.compute as pc

    lengths = arrow.to_numbers(pc.list_value_length(array), FLOAT64)
    present = ~np.isnan(lengths)
    if (uneven := present & (lengths != column.width)).any():
        raise uneven_vector(where, f"row {top + uneven.argmax() + 1:,}", column, int(lengths[uneven.argmax()]))
    values = arrow.to_numbers(array.flatten(), dtype).reshape(-1, column.width)
    if present.all():
        return values
    filled = np.full((len(array), column.width), np.nan, dtype)
    filled[present] = values
    return filled


def _describe(field: Any, start: Callable[[str], Iterator[Any]], extremes: Mapping[str, tuple[int, int]]) -> Column:
    name, kind, types = field.name, field.type, pa.types
    if types.is_floating(kind) or types.is_decimal(kind) or types.is_boolean(kind):
        return Column(name, "real")
    if types.is_integer(kind):
        return Column(name, "integer", tuple(map(str, extremes.get(name, ()))))
    if arrow.is_text(kind):
        return Column(name, "text", arrow.as_strings(next(start(name))))
    listed = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    if listed and (types.is_floating(kind.value_type) or types.is_integer(kind.value_type)):
        width = next((len(cell) for lists in start(name) for cell in lists if cell.is_valid), 0)
        return Column(name, "vector" if width else "nested", width=width)
    binary = types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind)
    return Column(name, "nested" if binary or types.is_nested(kind) else "other")
