"""Digests of checkpoint keys. They depend on values alone, so they are the same in every run and release."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from bigpca.arrays.location import Location
from bigpca.passes.trees import tagged

_SLAB = 4_000_000  # Bytes made contiguous at once.


def digest(key: Any, fingerprint: Callable[[Location], str] | None = None) -> str:
    """32 hexadecimal digits for nested plain values, arrays, slices, dtypes, tagged records and files.

    A file stands for its `fingerprint`. Raises TypeError for anything else, such as a function.
    """

    def plain(item: Any) -> Any:
        if isinstance(item, np.ndarray) and item.ndim and item.dtype.kind in "biuf":
            return {"array": _array_digest(item)}
        if hasattr(item, "tolist"):
            return item.tolist()
        if isinstance(item, slice):
            return {"slice": (item.start, item.stop, item.step)}
        if isinstance(item, np.dtype):
            return item.name
        if isinstance(item, Location) and fingerprint:
            return {"file": fingerprint(item)}
        return dict([tagged(item)])

    return hashlib.sha256(json.dumps(key, default=plain, sort_keys=True).encode()).hexdigest()[:32]


def _array_digest(array: np.ndarray) -> str:
    total, rows = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode()), _SLAB // (array[:1].nbytes + 1) + 1
    for start in range(0, len(array), rows):
        total.update(np.ascontiguousarray(array[start : start + rows]).reshape(-1).view(np.uint8).data)
    return total.hexdigest()
