"""Conversions between Arrow arrays and NumPy's numbers and labels.

Arrow's own `to_numpy` and `pyarrow.array` import pandas, so these functions work on the buffers. `pyarrow.compute`
is slow to import too, and is loaded only where it is used.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from bigpca.blocks.base import FLOAT32, FLOAT64
from bigpca.io.labels import TEXT, Labels, as_text, pad_dates
from bigpca.io.tables.columns import MISSING, NUMBER
from bigpca.io.tables.pandas_types import to_objects

_MISSING_PATTERN = "|".join(map(re.escape, MISSING))
_LABELS_AT_ONCE = 65_536
_ZERO_FRACTIONS = {"s": "", "ms": ".000", "us": ".000000", "ns": ".000000000"}


class NotANumber(Exception):
    """The string `cell`, at `position` in an array, is not a number. The caller knows its row and column."""

    def __init__(self, position: int, cell: str) -> None:
        self.position = position
        self.cell = cell


def to_numbers(array: Any, dtype: np.dtype) -> np.ndarray:
    """Return an array of numbers in `dtype`, with NaN for null. The result may share the array's memory."""
    wanted = pa.from_numpy_dtype(dtype)
    if array.type != wanted:
        array = array.cast(wanted, safe=False)
    if array.null_count:
        return to_matrix([array], dtype)[:, 0]
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def to_matrix(columns: Sequence[Any], dtype: np.dtype) -> np.ndarray:
    """Return arrays of numbers as the columns of a matrix in C order, with NaN for null."""
    batch = pa.RecordBatch.from_arrays(list(columns), names=[""] * len(columns))
    return batch.to_tensor(null_to_nan=dtype.kind == "f", row_major=True).to_numpy().astype(dtype, copy=False)


def parse_numbers(cells: Any, decimal: str = ".", grouped: bool = False) -> np.ndarray:
    """Return an array of strings as float64, with NaN for missing values, or raise `NotANumber`.

    `decimal` is the decimal mark. If `grouped`, the other mark, an apostrophe or a space may separate thousands.
    """
    import pyarrow.compute as pc

    def matches(strings: Any, pattern: str) -> Any:
        return pc.match_substring_regex(strings, f"^({pattern})$", ignore_case=True)

    text = pc.replace_substring(pc.utf8_trim_whitespace(cells), "−", "-")
    if grouped:
        other_mark = "." if decimal == "," else ","
        separator = f"[{other_mark}'’ \u00a0\u202f]"  # noqa: RUF001
        in_threes = matches(text, rf"[-+]?[1-9]\d?\d?({separator}\d\d\d)+([{decimal}]\d*)?")
        text = pc.if_else(in_threes, pc.replace_substring_regex(text, separator, ""), text)
    if decimal == ",":  # "?" spoils a number that has a point, and like "." it is a missing value on its own.
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    has_value = _to_mask(text.is_valid()) & ~_to_mask(matches(text, _MISSING_PATTERN))
    is_number = matches(text, NUMBER)
    invalid = has_value & ~_to_mask(is_number)
    if invalid.any():
        position = int(invalid.argmax())
        raise NotANumber(position, cells[position].as_py())
    values = np.full(len(cells), np.nan)
    values[has_value] = to_numbers(text.filter(is_number), FLOAT64)
    return values


def _to_mask(booleans: Any) -> np.ndarray:
    """Return an array of booleans with False for null."""
    return to_numbers(booleans, FLOAT32) == 1


def from_numpy(values: np.ndarray) -> Any:
    """Return a vector of numbers or text as an Arrow array."""
    if values.dtype.kind in "iuf":
        numbers = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
        return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(values), [None, pa.py_buffer(numbers)])
    cells = list(map(str.encode, as_text(values).tolist()))
    offsets = np.fromiter(accumulate(map(len, cells), initial=0), np.int32, len(cells) + 1)
    return pa.Array.from_buffers(pa.string(), len(cells), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(cells))])


def from_rows(values: np.ndarray) -> list[Any]:
    """Return an Arrow array for each row of a matrix of numbers."""
    n_rows, length = values.shape
    flat = from_numpy(values.ravel())
    return [flat.slice(row * length, length) for row in range(n_rows)]


def typed_labels(arrays: Mapping[str, Any]) -> Labels:
    """Return named arrays as labels without a key: all as text, and also in their own type where `keeps_type`."""
    arrays = {name: without_views(array) for name, array in arrays.items()}
    typed = {name: pa.chunked_array([array]) for name, array in arrays.items() if keeps_type(array.type)}
    return Labels({name: to_labels(array) for name, array in arrays.items()}, None, typed)


def to_labels(array: Any) -> np.ndarray:
    """Return an array as text, with "" for null. Timestamps without a zone are written as dates if all are midnight."""
    if pa.types.is_integer(array.type) and isinstance(array, pa.Array) and not array.null_count:
        sign = "i" if pa.types.is_signed_integer(array.type) else "u"
        return as_text(to_numbers(array, np.dtype(f"{sign}{array.type.byte_width}")))
    naive_times = pa.types.is_timestamp(array.type) and not array.type.tz
    labels = np.empty(len(array), TEXT)
    for start in range(0, len(array), _LABELS_AT_ONCE):
        batch = array.slice(start, _LABELS_AT_ONCE)
        cells = to_strings(_short_times(batch) if naive_times else batch)
        labels[start : start + _LABELS_AT_ONCE] = np.strings.strip(np.array(cells, TEXT))
    if naive_times:
        pad_dates(labels)
    return labels


def to_strings(array: Any) -> list[str]:
    """Return the entries of any array as Python strings, with "" for null and bytes in hexadecimal."""
    cells = to_objects(array)
    if array.null_count == 0 and array.type in (pa.string(), pa.large_string()):
        return cells
    return ["" if cell is None else cell.hex() if isinstance(cell, bytes) else str(cell) for cell in cells]


def _short_times(times: Any) -> Any:
    """Return timestamps without a zone as strings, leaving out a time of day or a fraction of a second that is zero."""
    import pyarrow.compute as pc

    fraction = _ZERO_FRACTIONS[times.type.unit]
    text = pc.replace_substring(times.cast(pa.string()), f" 00:00:00{fraction}", "")
    return pc.replace_substring(text, fraction, "") if fraction else text


def keeps_type(arrow_type: Any) -> bool:
    """Return whether labels of this type keep it in outputs. Others, such as types that Parquet lacks, become text."""
    types = pa.types
    if types.is_dictionary(arrow_type):
        values = arrow_type.value_type
        return is_text(values) or (types.is_primitive(values) and keeps_type(values))
    if isinstance(arrow_type, pa.BaseExtensionType):  # Such as UUIDs and pandas' periods.
        return keeps_type(arrow_type.storage_type) or types.is_fixed_size_binary(arrow_type.storage_type)
    return types.is_decimal(arrow_type) or (types.is_primitive(arrow_type) and not types.is_interval(arrow_type))


def is_text(arrow_type: Any) -> bool:
    return pa.types.is_string(arrow_type) or pa.types.is_large_string(arrow_type) or pa.types.is_string_view(arrow_type)


def without_views(array: Any) -> Any:
    """Return `array` with plain strings for string views, which Polars exports and many of Arrow's functions lack."""
    if pa.types.is_dictionary(array.type):  # Indices of one width let the categories of several batches be merged.
        indices = array.indices if array.type.index_type == pa.int32() else array.indices.cast(pa.int32())
        return pa.DictionaryArray.from_arrays(indices, without_views(array.dictionary), ordered=array.type.ordered)
    return array.cast(pa.large_string()) if pa.types.is_string_view(array.type) else array
