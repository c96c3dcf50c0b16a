"""pandas and Dask data frames. As in scikit-learn, a column of numbers is a feature whatever its name.

They are read with pandas' own methods, not through Arrow, so that a frame of numbers is viewed and not copied.
"""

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
from bigpca.io.limits import ReadLimits
from bigpca.io.metadata import Storage, Tile, Traits
from bigpca.io.source import Source
from bigpca.io.tables.checks import select_rows, with_labels
from bigpca.io.tables.columns import (
    SAMPLE_ROWS,
    Column,
    Names,
    assign_roles,
    feature_names,
    not_a_number_error,
    vector_length_error,
)

_WHERE = "The data frame"


def from_pandas(
    frame: Any,
    limits: ReadLimits,
    id_column: str | None = None,
    columns: Names = None,
    drop_columns: Names = None,
    drop_rows: Names = None,
    keep_summaries: bool = False,
) -> Source:
    """Open a pandas frame, which is read in place. The options are those of `bigpca.open`."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"PCA needs samples × features, not a {type(frame).__name__}. Reshape your data to 2-D.")
    matrix_shape(frame.shape, FLOAT64, _WHERE)
    table = _FrameColumns(frame.head(SAMPLE_ROWS), id_column, columns, drop_columns)
    labels = table.labels(frame)
    limits.count_labels(labels.nbytes)
    source = table.with_metadata(_FrameSource(frame, table), labels, frame.index, limits)
    return select_rows(source, _WHERE, drop_rows, keep_summaries)


def from_dask(
    frame: Any,
    limits: ReadLimits,
    id_column: str | None = None,
    columns: Names = None,
    drop_columns: Names = None,
    drop_rows: Names = None,
    keep_summaries: bool = False,
) -> Source:
    """Open a Dask frame. It is computed once, now, since its rows need not come in the same order a second time."""
    from bigpca.io.tables import partitions

    table = _FrameColumns(_dask_head(frame), id_column, columns, drop_columns)
    source, labels, indexes = partitions.store(frame, table.split, table.width, table.dtype, limits)
    source = table.with_metadata(source, labels, _joined_index(indexes), limits)
    return select_rows(source, _WHERE, drop_rows, keep_summaries)


def map_dask(frame: Any, view: Callable[[Source], Source], read: Callable[[Source], np.ndarray], framed: bool) -> Any:
    """Return `read(view(partition))` for each partition of a Dask frame, lazily.

    The result is a Dask array or, if `framed`, a Dask frame with the same index and divisions.
    """
    from dask.dataframe.utils import meta_nonempty

    from bigpca.io.tables import partitions

    table = _FrameColumns(_dask_head(frame))
    made_up = meta_nonempty(frame._meta.reset_index(drop=True))  # Dask cannot make up every kind of index.
    example = view(_FrameSource(made_up, table))  # Columns that are absent are reported now.
    empty = np.empty((0, example.shape[1]), example.dtype)

    def values(partition: Any) -> np.ndarray:
        if not len(partition):
            return empty
        try:
            return read(view(_FrameSource(table.aligned(partition), table)))
        except BadValue as error:
            where = f" of a partition, at index {partition.index[error.row]}{error.where or ''}"
            raise BadValue(error.row, error.column, error.value, where) from None

    if framed:
        return partitions.map_to_frame(frame, values, empty)
    return partitions.map_to_array(frame, values, empty)


def to_pandas(values: np.ndarray, samples: Labels) -> Any:
    """Return `values` as a data frame, indexed by the samples' names, in their own type, if they have any."""
    if samples.key is None:
        return pd.DataFrame(values, copy=False)
    levels = []
    for name in samples.levels or [samples.key]:
        typed = samples.typed.get(name)
        names = samples[name].astype(object) if typed is None else typed.to_pandas(integer_object_nulls=True)
        levels.append(pd.Index(names, name=name))
    return pd.DataFrame(values, pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0], copy=False)


class _FrameColumns:
    """The feature and label columns of a frame that begins with `head`, and how to read them from any of its rows."""

    def __init__(
        self, head: Any, id_column: str | None = None, columns: Names = None, drop_columns: Names = None
    ) -> None:
        dtypes = list(head.dtypes)
        table = [_describe(head, i, str(name), dtypes[i]) for i, name in enumerate(head.columns)]
        self.header = head.columns
        self.roles = assign_roles(table, _WHERE, id_column, columns, drop_columns, guess_ids=False)
        self.features = [table[position] for position in self.roles.features]
        has_names = all(isinstance(head.columns[position], str) for position in self.roles.features)
        self.names = feature_names(self.features) if has_names else Labels()
        if not has_names and all(column.width == 1 for column in self.features):
            self.names = _numbered_columns(head.columns[self.roles.features])
        self.width = sum(column.width for column in self.features)
        self.all_numbers = all(column.kind in ("real", "integer") for column in self.features)
        feature_dtypes = [dtypes[position] for position in self.roles.features]
        if self.features[0].kind == "vector":
            feature_dtypes[0] = np.asarray(head.iloc[:, self.roles.features[0]].dropna().iloc[0]).dtype
        self.dtype = FLOAT32 if all(dtype in (np.float16, np.float32) for dtype in set(feature_dtypes)) else FLOAT64
        self._positions = np.array(self.roles.features)
        self._adjacent = bool(np.all(np.diff(self._positions) == 1))

    def values(self, frame: Any, top: int | None = None, features: slice = EVERY) -> np.ndarray:
        """Return some `features` of `frame` as a matrix. `top` is the number of its first row, if that is known."""
        if not self.all_numbers:
            columns = zip(self.roles.features, self.features, strict=True)
            parts = [self._column_values(frame.iloc[:, position], column, top) for position, column in columns]
            return np.concatenate(parts, axis=1, dtype=self.dtype)[:, features]
        wanted = self._positions[features]
        frame = frame.iloc[:, slice(wanted[0], wanted[-1] + 1) if self._adjacent else wanted]  # A slice is a view.
        try:
            return frame.to_numpy(self.dtype)
        except (TypeError, ValueError):  # The frame holds pandas' own NA.
            return frame.astype(self.dtype).to_numpy()

    def _column_values(self, series: Any, column: Column, top: int | None) -> np.ndarray:
        """Return one feature column, of any kind, as a matrix of `column.width` columns."""

        def place(row: int) -> str:
            return f"index {series.index[row]}" if top is None else f"row {top + row + 1:,}"

        if column.kind == "text":
            from bigpca.io.tables import arrow

            try:
                return arrow.parse_numbers(arrow.from_numpy(_to_text(series)))[:, None]
            except arrow.NotANumber as error:
                raise not_a_number_error(_WHERE, place(error.position), column.name, error.cell) from None
        if column.kind != "vector":
            return series.astype(self.dtype).to_numpy()[:, None]
        out = np.full((len(series), column.width), np.nan, self.dtype)
        vectors = series.to_numpy()
        for row in np.flatnonzero(series.notna()).tolist():
            if np.shape(vectors[row]) != (column.width,):
                raise vector_length_error(_WHERE, place(row), column, np.size(vectors[row]))
            out[row] = vectors[row]
        return out

    def labels(self, frame: Any) -> Labels:
        """Return the label columns of `frame`, without its index."""
        return _to_labels({name: frame.iloc[:, position] for name, position in self.roles.labels.items()})

    def aligned(self, partition: Any) -> Any:
        """Return a partition of a Dask frame with its columns in the order of the first, which Dask does not ensure."""
        if partition.columns.equals(self.header):
            return partition
        if absent := [name for name in self.header if name not in partition.columns]:
            raise InputError(f"A partition of the data frame lacks the columns {listing(absent)}. Give all the same.")
        return partition[self.header]

    def split(self, partition: Any) -> tuple[np.ndarray, Labels]:
        """Return the features and the labels of a partition of a Dask frame."""
        partition = self.aligned(partition)
        return self.values(partition), self.labels(partition)

    def with_metadata(self, source: Source, labels: Labels, index: Any, limits: ReadLimits) -> Source:
        """Return `source` with its features' names, its `labels`, and its `index` unless that only counts the rows."""
        source = with_labels(source, labels, self.roles, self.features, _WHERE)
        samples = source.samples
        if index.names != [None] or not index.equals(pd.RangeIndex(len(index))):
            names = [f"id{level or ''}" if name is None else str(name) for level, name in enumerate(index.names)]
            levels = _to_labels({name: index.get_level_values(level) for level, name in enumerate(names)})
            limits.count_labels(levels.nbytes)
            column_names_rows = samples and (self.roles.has_id_column or _is_row_numbers(index))
            samples = levels | replace(samples, key=samples.key if column_names_rows else names[0])
            if len(names) > 1 and not column_names_rows:
                samples = replace(samples, levels=tuple(names))
        return source.with_metadata(samples, self.names)


class _FrameSource(Source):
    """The features of a pandas frame. A tile is converted when it is read, so the frame is never copied whole."""

    def __init__(self, frame: Any, table: _FrameColumns) -> None:
        self.frame = frame
        self.table = table
        self.features = table.names
        self.traits = Traits(local=True)
        chunk_shape = min(len(frame), 64), 1 if table.all_numbers else table.width
        self.storage = Storage((len(frame), table.width), table.dtype, chunk_shape, copies=2)

    def read(self, tile: Tile, space: Workspace) -> DenseBlock:
        return DenseBlock(self.table.values(self.frame.iloc[tile.rows], tile.rows.start, tile.columns), space)


def _describe(head: Any, position: int, name: str, dtype: Any) -> Column:
    """Return the `Column` at `position` in a frame. Its first rows, `head`, are read only if `dtype` is not enough."""
    if dtype.kind == "c":
        raise InputError(f"Complex data not supported: column {name!r} of the data frame is {dtype}. Convert it first.")
    if _is_int64(dtype):
        return Column(name, "integer", list(map(str, head.iloc[:, position].array[::20].tolist())))
    if dtype.kind in "biuf":
        return Column(name, "integer" if dtype.kind in "iu" else "real")
    if dtype.kind in "mM" or isinstance(dtype, pd.CategoricalDtype | pd.PeriodDtype | pd.IntervalDtype):
        return Column(name, "other")
    series = head.iloc[:, position]
    first = next(iter(series.dropna()), None)
    if isinstance(first, list | tuple | np.ndarray):
        is_vector = np.ndim(first) == 1 and len(first) > 0 and isinstance(first[0], numbers.Real)
        return Column(name, "vector" if is_vector else "nested", width=len(first))
    if isinstance(first, dict | set | bytes):
        return Column(name, "nested")
    return Column(name, "text", _to_text(series).tolist())


def _numbered_columns(header: Any) -> Labels:
    """Return column names that are numbers, such as wavelengths, as a coordinate, unless they only count from 0."""
    values = np.asarray(header.infer_objects())
    if values.dtype.kind not in "iuf" or np.array_equal(values, np.arange(len(values))):
        return Labels()
    return Labels({"column": values})


def _is_int64(dtype: Any) -> bool:
    return dtype.kind in "iu" and getattr(dtype, "subtype", dtype).itemsize == 8  # A sparse type has a subtype.


def _to_labels(columns: dict[str, Any]) -> Labels:
    """Return named series or indexes as labels without a key. Numbers, times and categories keep their types."""
    text, typed = {}, {}
    for name, values in columns.items():
        if pd.api.types.infer_dtype(values) != "string":
            import pyarrow as pa

            from bigpca.io.tables import arrow

            with suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
                array = pa.array(values.array, from_pandas=True)
                if arrow.keeps_type(array.type):
                    typed[name] = pa.chunked_array(map(arrow.without_views, getattr(array, "chunks", [array])))
        is_time = values.dtype.kind == "M" and name in typed  # Times are spelled as in every other kind of table.
        text[name] = arrow.to_labels(typed[name]) if is_time else _to_text(values)
    return Labels(text, None, typed)


def _to_text(values: Any) -> np.ndarray:
    """Return a series or an index as text, with "" where it is missing."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "iu":
        return as_text(values.to_numpy())
    text = as_text(values.to_numpy() if values.dtype == object else values.astype(str).to_numpy(object))
    text[np.asarray(pd.isna(values))] = ""
    return text


def _dask_head(frame: Any) -> Any:
    """Return the first rows of a Dask frame, or an empty frame if its types alone give each column's role."""
    from bigpca.io.tables import partitions

    matrix_shape((1, *frame._meta.shape[1:]), FLOAT64, _WHERE)
    types_suffice = all(dtype.kind in "biufmM" and not _is_int64(dtype) for dtype in frame.dtypes)
    return frame._meta if types_suffice else partitions.head(frame, SAMPLE_ROWS)


def _joined_index(indexes: list[Any]) -> Any:
    """Return the `indexes` of a Dask frame's partitions as one. Row numbers that start again are counted anew."""
    if not all(_is_row_numbers(index) and index.equals(pd.RangeIndex(len(index))) for index in indexes):
        joined = indexes[0].append(indexes[1:])
        if not _is_row_numbers(joined) or joined.is_unique:
            return joined
    return pd.RangeIndex(sum(map(len, indexes)))


def _is_row_numbers(index: Any) -> bool:
    return index.names == [None] and index.dtype.kind in "iu"
