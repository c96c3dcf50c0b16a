"""From Arrow's columns to numbers and labels."""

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

_MISSING = "|".join(map(re.escape, MISSING))
_BATCH = 65_536
_ZERO_FRACTIONS = {"s": "", "ms": ".000", "us": ".000000", "ns": ".000000000"}


class NotANumber(Exception):
    """The text `cell` at `position`. Callers know the row and column that this is."""

    def __init__(self, position: int, cell: str) -> None:
        self.position, self.cell = position, cell


def parse_numbers(cells: Any, decimal: str = ".", grouped: bool = False) -> np.ndarray:
    """Strings as float64, with NaN for a missing one. If `grouped`, the other mark may separate thousands."""
    import pyarrow.compute as pc

    text = pc.replace_substring(pc.utf8_trim_whitespace(cells), "−", "-")
    other = "." if decimal == "," else ","
    if grouped:
        mark = f"[{other}'’ \u00a0\u202f]"  # noqa: RUF001
        regular = _matches(text, rf"[-+]?[1-9]\d?\d?({mark}\d\d\d)+([{decimal}]\d*)?")
        text = pc.if_else(regular, pc.replace_substring_regex(text, mark, ""), text)
    if decimal == ",":
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    present = _flags(text.is_valid()) & ~_flags(_matches(text, _MISSING))
    valid = _matches(text, NUMBER)
    if (stray := present & ~_flags(valid)).any():
        raise NotANumber(int(stray.argmax()), cells[int(stray.argmax())].as_py())
    values = np.full(len(cells), np.nan)
    values[present] = to_numbers(text.filter(valid), FLOAT64)
    return values


def to_numbers(array: Any, dtype: np.dtype) -> np.ndarray:
    """With NaN for null. It may share the array's memory. Arrow's own `to_numpy` would import pandas."""
    if array.type != (wanted := pa.from_numpy_dtype(dtype)):
        array = array.cast(wanted, safe=False)
    if array.null_count:
        return to_matrix([array], dtype)[:, 0]
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array), array.offset * dtype.itemsize * bool(len(array)))


def from_numpy(values: np.ndarray) -> Any:
    """Numbers or text as an Arrow array. `pyarrow.array` would import pandas."""
    if values.dtype.kind in "iuf":
        numbers = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
        return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(values), [None, pa.py_buffer(numbers)])
    cells = list(map(str.encode, as_text(values).tolist()))
    offsets = np.fromiter(accumulate(map(len, cells), initial=0), np.int32, len(cells) + 1)
    return pa.Array.from_buffers(pa.string(), len(cells), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(cells))])


def from_rows(values: np.ndarray) -> list[Any]:
    """An Arrow array for each row of a matrix of numbers."""
    flat, (count, length) = from_numpy(values.ravel()), values.shape
    return [flat.slice(row * length, length) for row in range(count)]


def to_matrix(columns: Sequence[Any], dtype: np.dtype) -> np.ndarray:
    """Arrays of numbers side by side in C order, with NaN for null."""
    batch = pa.RecordBatch.from_arrays(list(columns), names=[""] * len(columns))
    return batch.to_tensor(null_to_nan=dtype.kind == "f", row_major=True).to_numpy().astype(dtype, copy=False)


def to_labels(array: Any) -> np.ndarray:
    """An array as text, with "" for null. Timestamps without a zone are written as dates if all are midnight."""
    if pa.types.is_integer(array.type) and isinstance(array, pa.Array) and not array.null_count:
        sign = "i" if pa.types.is_signed_integer(array.type) else "u"
        return as_text(to_numbers(array, np.dtype(f"{sign}{array.type.byte_width}")))
    labels, naive = np.empty(len(array), TEXT), pa.types.is_timestamp(array.type) and not array.type.tz
    for start in range(0, len(array), _BATCH):
        batch = array.slice(start, _BATCH)
        cells = as_strings(_short_times(batch) if naive else batch)
        labels[start : start + _BATCH] = np.strings.strip(np.array(cells, TEXT))
    if naive:
        pad_dates(labels)
    return labels


def _short_times(times: Any) -> Any:
    """Timestamps without a zone as strings, without a time of day or a fraction of a second that is zero."""
    import pyarrow.compute as pc

    fraction = _ZERO_FRACTIONS[times.type.unit]
    text = pc.replace_substring(times.cast(pa.string()), f" 00:00:00{fraction}", "")
    return pc.replace_substring(text, fraction, "") if fraction else text


def typed_labels(arrays: Mapping[str, Any]) -> Labels:
    """Arrays as labels without a key. They keep their types where `is_kept`."""
    arrays = {name: without_views(array) for name, array in arrays.items()}
    typed = {name: pa.chunked_array([array]) for name, array in arrays.items() if is_kept(array.type)}
    return Labels({name: to_labels(array) for name, array in arrays.items()}, None, typed)


def is_kept(kind: Any) -> bool:
    """Whether labels of this Arrow type keep it in outputs. Others, such as types that Parquet lacks, become text."""
    types = pa.types
    if types.is_dictionary(kind):
        return is_text(kind.value_type) or (types.is_primitive(kind.value_type) and is_kept(kind.value_type))
    if isinstance(kind, pa.BaseExtensionType):  # Such as UUIDs and pandas' periods.
        return is_kept(kind.storage_type) or types.is_fixed_size_binary(kind.storage_type)
    return types.is_decimal(kind) or (types.is_primitive(kind) and not types.is_interval(kind))


def is_text(kind: Any) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def without_views(array: Any) -> Any:
    """`array` with plain strings for string views, which Polars exports and many of Arrow's functions lack."""
    if pa.types.is_dictionary(array.type):  # Indices of one width let the categories of several batches be merged.
        indices = array.indices if array.type.index_type == pa.int32() else array.indices.cast(pa.int32())
        return pa.DictionaryArray.from_arrays(indices, without_views(array.dictionary), ordered=array.type.ordered)
    return array.cast(pa.large_string()) if pa.types.is_string_view(array.type) else array


def find_times(text: np.ndarray, times: Any) -> np.ndarray:
    """The position in the dates or timestamps `times` of each ISO 8601 time in `text`, or −1."""
    import pyarrow.compute as pc

    try:
        wanted = from_numpy(text).cast(pa.timestamp("ns", getattr(times.type, "tz", None)))
        found = to_numbers(pc.index_in(wanted, times.cast(wanted.type)), FLOAT64)
    except pa.ArrowException:
        return np.full(len(text), -1)
    return np.nan_to_num(found, nan=-1).astype(np.int64)


def as_strings(array: Any) -> list[str]:
    cells = array.to_pylist()
    if array.null_count == 0 and array.type in (pa.string(), pa.large_string()):
        return cells
    return ["" if cell is None else cell.hex() if isinstance(cell, bytes) else str(cell) for cell in cells]


def _matches(cells: Any, pattern: str) -> Any:
    import pyarrow.compute as pc

    return pc.match_substring_regex(cells, f"^({pattern})$", ignore_case=True)


def _flags(mask: Any) -> np.ndarray:
    """Where `mask` is true, and not null."""
    return to_numbers(mask, FLOAT32) == 1
