"""Periods and intervals, which pandas stores in Arrow and Parquet as plain numbers under extension types of its own."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from bigpca.errors import InputError

_MARKS = (b'"numpy_type": "period[', b'"numpy_type": "interval[')


def register_if_used(metadata: Any, where: object) -> bool:
    """Make the types known to Arrow if a Parquet file with this `metadata` has them. Returns whether it has."""
    description = (metadata.metadata or {}).get(b"pandas", b"")
    if not any(mark in description for mark in _MARKS):
        return False
    try:
        import pandas as pd
    except ImportError:
        raise InputError(f"{where} holds pandas' periods or intervals. Install pandas to read them.") from None
    pa.array(pd.array([], "period[D]"))  # pandas registers both types when it first converts one.
    return True


def to_objects(array: Any) -> list[Any]:
    """Return the entries of an Arrow array as Python objects, with None for null and pandas' own for its types."""
    if not getattr(array.type, "extension_name", "").startswith("pandas."):
        return array.to_pylist()
    entries = array.type.to_pandas_dtype().__from_arrow__(array)
    return [None if missing else entry for entry, missing in zip(entries, entries.isna(), strict=True)]
