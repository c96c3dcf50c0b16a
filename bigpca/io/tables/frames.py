"""pandas and Dask data frames. As in scikit-learn, a column of numbers is a feature whatever its name."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bigpca.blocks.base import EVERY, FLOAT32, FLOAT64, Workspace
from bigpca.blocks.dense import DenseBlock
from bigpca.errors import BadValue, InputError, listing
from bigpca.io.arrays.base import matrix_shape
from bigpca.io.labels import Labels, as_text
from bigpca.io.limits import allowance
from bigpca.io.metadata import Storage, Tile, Traits
from bigpca.io.source import Source
from bigpca.io.tables.columns import (
    SAMPLE_ROWS,
    Column,
    Names,
    assign_roles,
    check_rounding,
    feature_names,
    stray_cell,
    uneven_vector,
)

_WHERE = "The data frame"


def from_pandas(frame: Any, id_column: str | None = None, columns: Names = None, drop_columns: Names = None) -> Source:
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"PCA needs samples × features, not a {type(frame).__name__}. Reshape your data to 2-D.")
    matrix_shape(frame.shape, FLOAT64, _WHERE)
    reader = _Reader(frame.head(SAMPLE_ROWS), id_column, columns, drop_columns)
    labels = reader.labels(frame)
    allowance().take_labels(labels.nbytes)
    return reader.described(_Frame(frame, reader), labels, frame.index)


def from_dask(frame: Any, id_column: str | None = None, columns: Names = None, drop_columns: Names = None) -> Source:
    """The frame is computed once, now: its rows need not come in the same order a second time."""
    from bigpca.io.tables import partitions

    reader = _Reader(_dask_head(frame), id_column, columns, drop_columns)
    source, labels, indexes = partitions.store(frame, reader.split, reader.width, reader.dtype)
    index = indexes[0].append(indexes[1:]) if not _restart(indexes) else pd.RangeIndex(source.shape[0])
    if _is_row_numbers(index) and not index.is_unique:
        index = pd.RangeIndex(len(index))
    return reader.described(source, labels, index)


def map_dask(frame: Any, view: Callable[[Source], Source], read: Callable[[Source], np.ndarray], framed: bool) -> Any:
    """`read(view(partition))` for each partition of a Dask frame, lazily.

    The result is a Dask array or, if `framed`, a Dask frame with the same index and divisions.
    """
    from bigpca.io.tables import partitions

    reader = _Reader(_dask_head(frame), None, None, None)
    example = view(_Frame(frame._meta_nonempty, reader))  # Columns that are absent are reported now.
    empty = np.empty((0, example.shape[1]), example.dtype)

    def values(partition: Any) -> np.ndarray:
        try:
            return read(view(_Frame(reader.in_order(partition), reader))) if len(partition) else empty
        except BadValue as error:
            where = f" of a partition, at index {partition.index[error.row]}{error.where or ''}"
            raise BadValue(error.row, error.column, error.value, where) from None

    return (partitions.map_to_frame if framed else partitions.map_to_array)(frame, values, empty)


def to_pandas(values: np.ndarray, samples: Labels) -> Any:
    """`values` as a data frame, indexed by the samples' names, in their own type, if they have any."""
    if samples.key is None:
        return pd.DataFrame(values, copy=False)
    typed = samples.typed.get(samples.key)
    names = samples[samples.key].astype(object) if typed is None else typed.to_pandas(integer_object_nulls=True)
    return pd.DataFrame(values, pd.Index(names, name=samples.key), copy=False)


def _dask_head(frame: Any) -> Any:
    """The first rows of a Dask frame, or none if its types alone give each column's role."""
    from bigpca.io.tables import partitions

    matrix_shape((1, *frame._meta.shape[1:]), FLOAT64, _WHERE)
    typed = all(dtype.kind in "biufmM" and not _is_wide_integer(dtype) for dtype in frame.dtypes)
    return frame._meta if typed else partitions.head(frame, SAMPLE_ROWS)


def _is_row_numbers(index: Any) -> bool:
    return index.names == [None] and index.dtype.kind in "iu"


def _restart(indexes: list[Any]) -> bool:
    """Whether each partition only counts its own rows."""
    return all(_is_row_numbers(index) and index.equals(pd.RangeIndex(len(index))) for index in indexes)


def _labels(columns: dict[str, Any]) -> Labels:
    """Series or indexes as labels without a key. Numbers, times and categories keep their types."""
    text, typed = {}, {}
    for name, values in columns.items():
        if pd.api.types.infer_dtype(values) != "string":
            import pyarrow as pa

            from bigpca.io.tables import arrow

            with suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
                if arrow.is_kept((array := pa.array(values.array, from_pandas=True)).type):
                    typed[name] = pa.chunked_array(map(arrow.without_views, getattr(array, "chunks", [array])))
        text[name] = arrow.to_labels(typed[name]) if values.dtype.kind == "M" and name in typed else _cells(values)
    return Labels(text, None, typed)


def _cells(values: Any) -> np.ndarray:
    """A series or an index as text, with "" where it is missing."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "iu":
        return as_text(values.to_numpy())
    text = as_text(values.to_numpy() if values.dtype == object else values.astype(str).to_numpy(object))
    text[np.asarray(pd.isna(values))] = ""
    return text


def _is_wide_integer(dtype: Any) -> bool:
    return dtype.kind in "iu" and getattr(dtype, "subtype", dtype).itemsize == 8  # A sparse type has a subtype.


def _describe(head: Any, position: int, name: str, dtype: Any) -> Column:
    if dtype.kind == "c":
        raise InputError(f"Complex data not supported: column {name!r} of the data frame is {dtype}. Convert it first.")
    if _is_wide_integer(dtype):
        return Column(name, "integer", list(map(str, head.iloc[:, position].array[::20].tolist())))
    if dtype.kind in "biuf":
        return Column(name, "integer" if dtype.kind in "iu" else "real")
    if dtype.kind in "mM" or isinstance(dtype, pd.CategoricalDtype | pd.PeriodDtype | pd.IntervalDtype):
        return Column(name, "other")
    series = head.iloc[:, position]
    first = next(iter(series.dropna()), None)
    if isinstance(first, list | tuple | np.ndarray):
        vector = np.ndim(first) == 1 and len(first) > 0 and isinstance(first[0], numbers.Real)
        return Column(name, "vector" if vector else "nested", width=len(first))
    if isinstance(first, dict | set | bytes):
        return Column(name, "nested")
    return Column(name, "text", _cells(series).tolist())


class _Reader:
    """Turns any rows of a frame that begins with `head` into numbers."""

    def __init__(self, head: Any, id_column: str | None, columns: Names, drop_columns: Names) -> None:
        dtypes = list(head.dtypes)
        table = [_describe(head, i, str(name), dtypes[i]) for i, name in enumerate(head.columns)]
        self.roles = assign_roles(table, _WHERE, id_column, columns, drop_columns, guess_ids=False)
        self.columns = [table[position] for position in self.roles.features]
        self.header = head.columns
        named = all(isinstance(head.columns[position], str) for position in self.roles.features)
        self.features = feature_names(self.columns) if named else Labels()
        self.plain = all(column.kind in ("real", "integer") for column in self.columns)
        self.width = sum(column.width for column in self.columns)
        kept = [dtypes[position] for position in self.roles.features]
        if self.columns[0].kind == "vector":
            kept[0] = np.asarray(head.iloc[:, self.roles.features[0]].dropna().iloc[0]).dtype
        self.dtype = FLOAT32 if all(dtype in (np.float16, np.float32) for dtype in set(kept)) else FLOAT64
        self.positions = np.array(self.roles.features)
        self.adjacent = bool(np.all(np.diff(self.positions) == 1))

    def values(self, frame: Any, top: int | None = None, span: slice = EVERY) -> np.ndarray:
        """The features `span` of `frame`, whose first row has the number `top` if that is known."""
        if not self.plain:
            pairs = zip(self.roles.features, self.columns, strict=True)
            parts = [self._parsed(frame.iloc[:, position], column, top) for position, column in pairs]
            return np.concatenate(parts, axis=1, dtype=self.dtype)[:, span]
        wanted = self.positions[span]
        frame = frame.iloc[:, slice(wanted[0], wanted[-1] + 1) if self.adjacent else wanted]  # A slice is a view.
        try:
            return frame.to_numpy(self.dtype)
        except (TypeError, ValueError):  # pandas' own NA.
            return frame.astype(self.dtype).to_numpy()

    def labels(self, frame: Any) -> Labels:
        return _labels({name: frame.iloc[:, position] for name, position in self.roles.labels.items()})

    def in_order(self, partition: Any) -> Any:
        """A partition of a Dask frame with its columns in the order of the first, which Dask does not ensure."""
        if partition.columns.equals(self.header):
            return partition
        if absent := [name for name in self.header if name not in partition.columns]:
            raise InputError(f"A partition of the data frame lacks the columns {listing(absent)}. Give all the same.")
        return partition[self.header]

    def split(self, partition: Any) -> tuple[np.ndarray, Labels, Any]:
        """The features, the labels and the index of a partition of a Dask frame."""
        partition = self.in_order(partition)
        return self.values(partition), self.labels(partition), partition.index

    def described(self, source: Source, labels: Labels, index: Any) -> Source:
        """`source` with its features' names, its `labels`, and its `index` unless that only counts the rows."""
        notes = *self.roles.notes, *check_rounding(source, self.columns, _WHERE)
        samples = replace(self.roles.labelled(list(labels.columns.values()), _WHERE), typed=labels.typed)
        if index.names != [None] or not index.equals(pd.RangeIndex(len(index))):
            names = [f"id{level or ''}" if name is None else str(name) for level, name in enumerate(index.names)]
            levels = _labels({name: index.get_level_values(level) for level, name in enumerate(names)})
            key = samples.key if samples and (self.roles.chosen_key or _is_row_numbers(index)) else names[0]
            allowance().take_labels(levels.nbytes)
            samples = levels | replace(samples, key=key)
        return source.described(samples, self.features).noted(*notes)

    def _parsed(self, series: Any, column: Column, top: int | None) -> np.ndarray:
        def place(row: int) -> str:
            return f"index {series.index[row]}" if top is None else f"row {top + row + 1:,}"

        if column.kind == "text":
            from bigpca.io.tables import arrow

            try:
                return arrow.parse_numbers(arrow.from_numpy(_cells(series)))[:, None]
            except arrow.NotANumber as error:
                raise stray_cell(_WHERE, place(error.position), column.name, error.cell) from None
        if column.kind != "vector":
            return series.astype(self.dtype).to_numpy()[:, None]
        out, cells = np.full((len(series), column.width), np.nan, self.dtype), series.to_numpy()
        for row in np.flatnonzero(series.notna()).tolist():
            if np.shape(cells[row]) != (column.width,):
                raise uneven_vector(_WHERE, place(row), column, np.size(cells[row]))
            out[row] = cells[row]
        return out


class _Frame(Source):
    """A tile is converted when it is read, so the frame is never copied whole."""

    def __init__(self, frame: Any, reader: _Reader) -> None:
        self.frame, self.reader, self.features, self.traits = frame, reader, reader.features, Traits(local=True)
        shape = len(frame), reader.width
        self.storage = Storage(shape, reader.dtype, (min(shape[0], 64), shape[1] if not reader.plain else 1), copies=2)

    def read(self, tile: Tile, space: Workspace) -> DenseBlock:
        return DenseBlock(self.reader.values(self.frame.iloc[tile.rows], tile.rows.start, tile.columns), space)
