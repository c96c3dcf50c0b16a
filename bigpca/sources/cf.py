"""How the CF conventions store numbers: fill values, valid ranges, unsigned integers, and a scale and an offset."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigpca.arrays.base import Box, StoredArray
from bigpca.arrays.location import Location
from bigpca.blocks.base import FLOAT32, FLOAT64
from bigpca.blocks.workspace import Workspace
from bigpca.sources.array import ArraySource
from bigpca.sources.base import Source

# What NetCDF leaves in entries that were never written, unless there is a _FillValue. Bytes have none.
_DEFAULT_FILLS = {
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
}


@dataclass(frozen=True, eq=False)
class Packing:
    """An entry, seen as `stored`, is missing if in `fills` or outside `low` to `high`, and else scaled and offset."""

    stored: np.dtype
    fills: tuple[Any, ...]
    low: Any
    high: Any
    scale: float
    offset: float

    @classmethod
    def of(cls, attributes: Mapping[str, Any], dtype: np.dtype, raw: bool) -> Packing:
        """Unless the entries are `raw`, xarray may have unpacked them, and left their old valid range."""
        dtype = dtype.newbyteorder("=")
        unsigned = dtype.kind == "i" and str(attributes.get("_Unsigned", "")).lower() == "true"
        stored = np.dtype(f"u{dtype.itemsize}") if unsigned else dtype

        def numbers(name: str) -> np.ndarray:
            values = np.ravel(attributes.get(name, []))
            return values if values.dtype.kind in "iuf" else np.empty(0)

        def as_stored(values: np.ndarray) -> list[Any]:
            with np.errstate(invalid="ignore", over="ignore"):
                return list(values.astype(stored))

        marks = [*numbers("_FillValue"), *numbers("missing_value")]
        if "_FillValue" not in attributes and (raw or dtype.kind == "f") and not unsigned:
            marks += [dtype.type(_DEFAULT_FILLS[code])] if (code := dtype.str[1:]) in _DEFAULT_FILLS else []
        if dtype == FLOAT64:  # A float32 attribute of 1e20 is not the float64 1e20 that it stands for.
            marks += [np.float64(str(mark)) for mark in marks if mark.dtype == FLOAT32]
        fills = {as_stored(np.array([m]))[0] for m in marks if m == m and (dtype.kind == "f" or m % 1 == 0)}
        # A range of another type than the entries is in unpacked units, in spite of the conventions.
        ranges = [numbers(name) for name in ("valid_range", "valid_min", "valid_max")]
        both, low, high = (as_stored(r) if raw and r.dtype.str[1:] == dtype.str[1:] else [] for r in ranges)
        limits = both if len(both) == 2 else (next(iter(low), None), next(iter(high), None))
        scale, offset = next(iter(numbers("scale_factor")), 1), next(iter(numbers("add_offset")), 0)
        return cls(stored, tuple(fills), limits[0], limits[1], float(scale), float(offset))

    @property
    def packed(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    @property
    def dtype(self) -> np.dtype:
        return FLOAT32 if self.stored == FLOAT32 and not self.packed else FLOAT64

    def unpack(self, entries: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The numbers that `entries` stand for, with NaN for missing ones. `out` may be `entries`."""
        entries = entries.view(self.stored.newbyteorder(entries.dtype.byteorder))
        gaps = np.zeros(entries.shape, bool)
        for fill in self.fills:
            gaps |= entries == fill
        if self.low is not None:
            gaps |= entries < self.low
        if self.high is not None:
            gaps |= entries > self.high
        out = np.empty(entries.shape, self.dtype) if out is None else out
        np.copyto(out, entries)
        if self.packed:
            out *= self.scale
            out += self.offset
        np.copyto(out, np.nan, where=gaps)
        return out


def unpacked(array: StoredArray, packing: Packing, location: Location | None) -> Source:
    """The numbers that `array` stands for. Features that are missing everywhere, like land, are no fault."""
    source = ArraySource(_Unpacked(array, packing), location)
    source.storage = replace(source.storage, copies=3)  # The stored entries, the library's copy, and masks.
    return source.described(masked=True)


class _Unpacked(StoredArray):
    def __init__(self, inner: StoredArray, packing: Packing) -> None:
        self.inner, self.packing, self.shape, self.dtype = inner, packing, inner.shape, packing.dtype
        self.grain, self.rate, self.scratch = inner.grain, inner.rate, inner.scratch
        self.notes, self.linked = inner.notes, inner.linked

    def read(self, box: Box, out: np.ndarray, space: Workspace) -> None:
        entries = out if self.inner.dtype == self.dtype else space.array("packed", out.shape, self.inner.dtype)
        self.inner.read(box, entries, space)
        self.packing.unpack(entries, out)
