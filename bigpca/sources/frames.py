"""pandas and Dask data frames. As in scikit-learn, a column of numbers is a feature whatever its name."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
import pandas as pd

from bigpca.blocks.base import EVERY, FLOAT32, FLOAT64
from bigpca.blocks.dense import DenseBlock
from bigpca.blocks.workspace import Workspace
from bigpca.errors import InputError
from bigpca.labels import Labels, as_text
from bigpca.sources.array import matrix_shape
from bigpca.sources.base import Source, Storage, Tile, Traits
from bigpca.sources.columns import (
    SAMPLE_ROWS,
    Column,
    Names,
    assign_roles,
    feature_names,
    stray_cell,
    uneven_vector,
)
from bigpca.sources.rounding import check_rounding

_WHERE = "The data frame"


def from_pandas(frame: Any, id_column: str | None = None, columns: Names = None, drop_columns: Names = None) -> Source:
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"PCA needs samples × features, not a {type(frame).__name__}. Reshape your data to 2-D.")
    matrix_shape(frame.shape, FLOAT64, _WHERE)
    reader = _Reader(frame.head(SAMPLE_ROWS), id_column, columns, drop_columns)
    return reader.described(_Frame(frame, reader), frame.iloc[:, list(reader.roles.labels.values())])


def from_dask(frame: Any, id_column: str | None = None, columns: Names = None, drop_columns: Names = None) -> Source:
    """The labels and the partitions' lengths are computed now; the numbers by each pass."""
    import dask

    from bigpca.sources.dask_array import DaskSource

    matrix_shape((1, *frame._meta.shape[1:]), FLOAT64, _WHERE)
    typed = all(dtype.kind in "biuf" and not _is_wide_integer(dtype) for dtype in frame.dtypes)
    head = frame._meta
    for partition in () if typed else frame.partitions:
        if len(head := partition.map_partitions(_head, meta=frame._meta).compute()):
            break
    reader = _Reader(head, id_column, columns, drop_columns)
    labelling = frame[[frame.columns[position] for position in reader.roles.labels.values()]]
    pieces = dask.compute(*labelling.to_delayed())
    chunks = tuple(map(len, pieces)), (reader.width,)
    values = frame.map_partitions(reader.values, meta=np.empty((0, reader.width), reader.dtype))
    array = dask.array.Array(values.dask, values.name, chunks, meta=values._meta)
    # Unless they are known to be one sequence, each partition's row numbers start again.
    index = not all(piece.index.names == [None] and piece.index.dtype.kind in "iu" for piece in pieces)
    return reader.described(DaskSource(array), pd.concat(pieces, ignore_index=not index))


def _head(frame: Any) -> Any:
    return frame.head(SAMPLE_ROWS)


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
        self.named = all(isinstance(head.columns[position], str) for position in self.roles.features)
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

    def described(self, source: Source, labelling: Any) -> Source:
        """`source` with the columns of `labelling` as labels, and its index unless that only counts the rows."""
        notes = self.roles.notes + check_rounding(source, self.columns, _WHERE)
        texts = [_cells(labelling.iloc[:, i]) for i in range(labelling.shape[1])]
        samples, index = self.roles.labelled(texts, _WHERE), labelling.index
        if index.names != [None] or not index.equals(pd.RangeIndex(len(index))):
            names = [f"id{level or ''}" if name is None else str(name) for level, name in enumerate(index.names)]
            levels = {name: _cells(index.get_level_values(level)) for level, name in enumerate(names)}
            counts = index.names == [None] and index.dtype.kind in "iu"
            key = samples.key if samples and (self.roles.chosen_key or counts) else names[0]
            samples = Labels(levels | samples.columns, key)
        return source.described(samples, feature_names(self.columns) if self.named else None).noted(*notes)

    def _parsed(self, series: Any, column: Column, top: int | None) -> np.ndarray:
        def place(row: int) -> str:
            return f"index {series.index[row]}" if top is None else f"row {top + row + 1:,}"

        if column.kind == "text":
            from bigpca.sources import arrow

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
        self.frame, self.reader, self.traits = frame, reader, Traits(local=True)
        shape = len(frame), reader.width
        self.storage = Storage(shape, reader.dtype, (min(shape[0], 64), shape[1] if not reader.plain else 1), copies=2)

    def read(self, tile: Tile, space: Workspace) -> DenseBlock:
        return DenseBlock(self.reader.values(self.frame.iloc[tile.rows], tile.rows.start, tile.columns), space)
