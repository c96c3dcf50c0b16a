"""Fill values, valid ranges and packing, as netCDF4 or xarray decodes them.

bigpca fetches the stored entries, on threads, and the library says what they stand for. It is first asked about probe
entries. If masking the same ones and scaling the rest gives exactly its answers, that is done without it, on any number
of threads. Otherwise its answers for all small integers serve as a table, and other entries go through the library.
"""

from __future__ import annotations

import pickle
import threading
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np

from bigpca.blocks.base import FLOAT32, FLOAT64, Workspace
from bigpca.blocks.quantised import Linear, Quantisation
from bigpca.errors import InputError, brief, optional
from bigpca.io.arrays.base import Box, StoredArray

NETCDF_LOCK = threading.RLock()  # The NetCDF C library is not safe on threads.
# The attributes that make a variable need decoding.
CODING = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")
_RANGES = ("valid_range", "valid_min", "valid_max")
_MOST_TESTS = 8  # With more comparisons of each entry, a table or the library is faster.
_LARGEST_OFFSET = 2**24  # In steps of the scale. With a larger one, float64's rounding of the values starts to show.
_SLAB = 65_536  # Entries decoded at once.
_SCRATCH = 64 * _SLAB  # Bytes: a table, and the library's copies of a slab.

# Takes a vector of stored entries and their attributes. Returns numbers, with NaN for the missing ones.
Library = Callable[[np.ndarray, dict[str, Any]], np.ndarray]
# Fills its second argument, which may be its first, with what a vector of stored entries stands for.
_Method = Callable[[np.ndarray, np.ndarray], object]


def by_netcdf4(entries: np.ndarray, attributes: dict[str, Any]) -> np.ndarray:
    """Decode `entries` as netCDF4 does, through a variable in memory that has these attributes."""
    library = optional("netCDF4", "formats", "NetCDF data")
    with NETCDF_LOCK, library.Dataset("decoding", "w", diskless=True, format="NETCDF3_64BIT_DATA") as file:
        variable = file.createVariable("v", entries.dtype, file.createDimension("n", len(entries)))
        variable[:] = entries
        # Files may have a _FillValue of another type than their entries, which can only be set under another name.
        variable.setncatts({name.replace("_Fill", "_fill"): value for name, value in attributes.items()})
        if "_FillValue" in attributes:
            variable.renameAttribute("_fillValue", "_FillValue")
        values = variable[:]
    return np.ma.filled(values if values.dtype.kind == "f" else values.astype(FLOAT64), np.nan)


def by_xarray(entries: np.ndarray, attributes: dict[str, Any]) -> np.ndarray:
    """Decode `entries` as xarray does for a variable that has these attributes."""
    xarray = optional("xarray", "formats", "A Zarr array with fill values or packing")
    return xarray.decode_cf(xarray.Dataset({"v": ("n", entries, attributes)}), decode_times=False)["v"].values


@dataclass(frozen=True)
class Decoder:
    """Turns entries of the type `stored` into floating-point numbers, with NaN for the missing ones."""

    library: Library
    stored: np.dtype
    attributes: bytes = field(repr=False)  # Pickled, so that variables with equal ones share a table.

    @classmethod
    def of(cls, library: Library, dtype: np.dtype, attributes: Mapping[str, Any]) -> Decoder:
        """Return the decoder of a variable with this dtype and these attributes."""
        stored = np.promote_types(dtype, FLOAT32) if dtype.kind == "f" else dtype.newbyteorder("=")
        relevant = {name: attributes[name] for name in (*CODING, *_RANGES) if attributes.get(name) is not None}
        if stored.kind == "f" and (marks := _numbers(relevant, "_FillValue", "missing_value")):
            # A mark of the other precision, such as a float64 -999.9 on float32 entries, equals none as it stands.
            with np.errstate(over="ignore"):
                spelt = np.array([*marks, *(float(str(mark)) for mark in marks)], stored)
            relevant["missing_value"] = np.unique(spelt)
        if dtype.kind == "f" and dtype.itemsize == 2:  # NetCDF has no such type.
            relevant |= {name: np.asarray(value, stored) for name, value in relevant.items() if name != "_Unsigned"}
        return cls(library, stored, pickle.dumps(relevant))

    @property
    def dtype(self) -> np.dtype:
        """The type of the results. Asking for it refuses attributes that the library cannot use."""
        return _method(self)[1]

    def __call__(self, entries: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Decode `entries` into `out`, which is contiguous and may be `entries`, and return it."""
        method, dtype = _method(self)
        out = np.empty(entries.shape, dtype) if out is None else out
        given, results = entries.reshape(-1), out.reshape(-1)
        for start in range(0, len(given), _SLAB):
            method(given[start : start + _SLAB].astype(self.stored, copy=False), results[start : start + _SLAB])
        return out

    @property
    def quantisation(self) -> Quantisation | None:
        """What the entries stand for, if they are integers of one or two bytes."""
        if self.stored.itemsize > 2:
            return None
        method = _method(self)[0]
        if not isinstance(method, partial):
            return Quantisation(self, None)
        tests, scale, offset = method.args
        in_range = 1e-9 < abs(scale) < 1e9 and abs(offset) <= _LARGEST_OFFSET * abs(float(scale))
        return Quantisation(self, Linear(float(scale), float(offset), tuple(tests)) if in_range else None)

    def by_library(self, entries: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.library(entries, pickle.loads(self.attributes))


def _numbers(attributes: Mapping[str, Any], *names: str) -> list[Any]:
    """Return all numbers in the named attributes."""
    arrays = (np.ravel(attributes[name]) for name in names if name in attributes)
    return [number for array in arrays if array.dtype.kind in "iuf" for number in array]


@lru_cache(maxsize=16)
def _method(decoder: Decoder) -> tuple[_Method, np.dtype]:
    """Return the quickest method that gives the library's results, and their type."""
    stored = decoder.stored
    small = stored.itemsize <= 2  # Then every possible entry is a probe.
    probes = np.arange(np.iinfo(stored).min, np.iinfo(stored).max + 1).astype(stored) if small else _probes(decoder)
    try:
        with NETCDF_LOCK, warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*multiple fill values")
            answers = decoder.by_library(probes)
    except InputError:
        raise
    except (AttributeError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot decode values with the attributes {brief(pickle.loads(decoder.attributes))} ({brief(error)}). "
            "Correct them in the file."
        ) from error
    dtype = FLOAT32 if stored == FLOAT32 else FLOAT64
    if method := _arithmetic_method(decoder, probes, answers, dtype):
        return method, dtype
    if small:
        bits = np.dtype(f"u{stored.itemsize}")
        table = answers.astype(FLOAT64)[np.argsort(probes.view(bits))]
        return lambda entries, out: table.take(entries.view(bits), out=out, mode="wrap"), FLOAT64
    return lambda entries, out: np.copyto(out, decoder.by_library(entries)), FLOAT64


def _arithmetic_method(decoder: Decoder, probes: np.ndarray, answers: np.ndarray, dtype: np.dtype) -> _Method | None:
    """Return a method that masks and scales, if a few comparisons give exactly the library's `answers` to `probes`."""
    valid = ~np.isnan(answers)
    if not valid.any():
        return None
    first, last = np.flatnonzero(valid)[[0, -1]]
    tests: list[tuple[Any, Any]] = [(np.equal, mark) for mark in probes[first:last][~valid[first:last]]]
    if not valid[0]:
        tests.append((np.less, probes[first]))
    if not valid[-1]:
        tests.append((np.greater, probes[last]))
    if len(tests) > _MOST_TESTS:
        return None
    attributes = pickle.loads(decoder.attributes)
    scale = next(iter(_numbers(attributes, "scale_factor")), 1)
    offset = next(iter(_numbers(attributes, "add_offset")), 0)
    method = partial(_mask_and_scale, tests, scale, offset)
    results = np.empty(len(probes), dtype)
    with np.errstate(all="ignore"):
        method(probes, results)
    return method if np.array_equal(results, answers, equal_nan=True) else None


def _probes(decoder: Decoder) -> np.ndarray:
    """Return ascending entries at and around every value where the library's answer may change, and some others."""
    stored = decoder.stored
    marks = [0, *np.linspace(-1e4, 1e4, 38), *_numbers(pickle.loads(decoder.attributes), *CODING, *_RANGES)]
    if decoder.library is by_netcdf4:
        marks.append(optional("netCDF4", "formats", "NetCDF data").default_fillvals[stored.str[1:]])
    if stored.kind == "f":
        with np.errstate(over="ignore"):
            at = np.array([-np.inf, np.inf, *(mark for mark in marks if mark == mark)], stored)
            return np.unique([np.nextafter(at, -np.inf), at, np.nextafter(at, np.inf)])
    low, high = np.iinfo(stored).min, np.iinfo(stored).max
    near = [int(mark) + step for mark in marks if np.isfinite(mark) for step in (-1, 0, 1)]
    return np.unique(np.array([low, high, *(number for number in near if low <= number <= high)], stored))


def _mask_and_scale(
    tests: list[tuple[Any, Any]], scale: Any, offset: Any, entries: np.ndarray, out: np.ndarray
) -> None:
    """Write `entries` × `scale` + `offset` to `out`, with NaN where any (comparison, value) of `tests` holds."""
    missing = [compare(entries, value) for compare, value in tests]
    if not np.may_share_memory(entries, out):
        np.copyto(out, entries)
    if (scale, offset) != (1, 0):
        out *= scale
        out += offset
    for where in filter(np.any, missing):
        np.copyto(out, np.nan, where=where)


class DecodedArray(StoredArray):
    """A stored array whose entries are decoded as they are read."""

    def __init__(self, inner: StoredArray, decoder: Decoder) -> None:
        self.inner, self.decoder = inner, decoder
        self.dtype = decoder.dtype
        self.scratch = inner.scratch + _SCRATCH
        self.shape, self.chunk_shape, self.rate = inner.shape, inner.chunk_shape, inner.rate
        self.records, self.linked = inner.records, inner.linked
        if quantisation := decoder.quantisation:
            self.quantised = inner, quantisation

    def read(self, box: Box, out: np.ndarray, space: Workspace) -> None:
        entries = out if self.inner.dtype == self.dtype else space.array("stored entries", out.shape, self.inner.dtype)
        self.inner.read(box, entries, space)
        self.decoder(entries, out)
