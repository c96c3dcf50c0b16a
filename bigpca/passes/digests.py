"""Digests that are equal from one run, or release, to the next only if the things digested are."""

from __future__ import annotations

import dataclasses
import hashlib
import pickle
import sys
from collections.abc import Callable
from functools import cached_property
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from bigpca.arrays.location import Location
from bigpca.labels import Labels

# Code from anywhere else may be edited between two runs, or hide data that a digest would not see.
_KNOWN = {"bigpca", "numpy", "scipy", "zarr", "numcodecs", "h5py", "pyarrow", *sys.stdlib_module_names}
# Fields of these classes and their subclasses that change no value. Any other counts, so an omission is harmless.
_INCIDENTAL = {
    "Source": {"samples", "features"},
    "Storage": {"grain", "axes", "density", "rate", "scratch", "copies", "held"},
    "Traits": {"behind", "local", "feature_shape", "records", "skip_checks"},
    "StoredArray": {"grain", "rate", "scratch", "notes", "together", "owner", "_rows_at_once"},
    "Coding": {"largest"},
    "Column": {"cells"},
    "KeptCodes": {"_store"},
    "Readers": {"nbytes"},
}
_SLAB = 4_000_000  # Bytes made contiguous at once.


class Digester(pickle.Pickler):
    """Knows bigpca's classes and functions by their bare names, wherever they are defined."""

    fingerprint: Callable[[Location], str]

    @classmethod
    def digest(cls, item: Any, fingerprint: Callable[[Location], str] = Location.fingerprint) -> str | None:
        """None if `item` holds a user's function, a Dask array or an open file.

        Labels do not count, nor does a dataclass's field with the metadata {"digest": False}, such as a memory limit.
        """
        total = hashlib.sha256()
        pickler = cls(SimpleNamespace(write=lambda data: total.update(cls.hashed(data))), protocol=5)
        pickler.fingerprint, pickler.fast = fingerprint, True  # No memo: equal objects need not be the same object.
        try:
            pickler.dump(item)
        except (pickle.PicklingError, TypeError, AttributeError, ValueError, RecursionError):
            return None
        return total.hexdigest()[:32]

    @staticmethod
    def hashed(data: bytes) -> bytes:
        return data

    def reducer_override(self, item: Any) -> Any:
        kind = item if isinstance(item, type | FunctionType) else type(item)
        package = (kind.__module__ or "").partition(".")[0]
        if package not in _KNOWN:
            raise pickle.PicklingError
        if isinstance(item, Labels):
            return Labels, ()
        if kind.__name__ == "FileMetaData":  # Parquet's. The file's fingerprint covers it.
            return str, ("",)
        if isinstance(item, Location):
            return str, (self.fingerprint(item),)
        if type(item) is np.ndarray and item.ndim and item.dtype.kind in "biuf":
            return str, (_array_digest(item),)
        if package == "bigpca" and kind is item:
            return self.reduce_code(item)
        if package == "bigpca" and hasattr(item, "__dict__") and "__reduce__" not in vars(kind):
            state = item.__getstate__()
            if isinstance(state, dict):
                state = {n: v for n, v in state.items() if not isinstance(getattr(kind, n, None), cached_property)}
                for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
                    if not field.metadata.get("digest", True):
                        del state[field.name]
                kind, state = self.describe(type(item), state)
                return tuple, ([kind, sorted(state.items())],)
        return NotImplemented

    def reduce_code(self, code: type | FunctionType) -> Any:
        pickle.dumps(code)  # Refuses closures, and wrappers that have taken another function's name.
        return type, (bare_name(code),)

    def describe(self, kind: type, state: dict[str, Any]) -> tuple[type, dict[str, Any]]:
        """The class and the fields that stand for an object."""
        incidental = {field for base in kind.__mro__ for field in _INCIDENTAL.get(bare_name(base), ())}
        return kind, {field: value for field, value in state.items() if field not in incidental}


digest = Digester.digest


def bare_name(code: type | FunctionType) -> str:
    """Without the underscore, which comes and goes as code is moved."""
    return code.__qualname__.lstrip("_")


def _array_digest(array: np.ndarray) -> str:
    total, rows = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode()), _SLAB // (array[:1].nbytes + 1) + 1
    for start in range(0, len(array), rows):
        total.update(np.ascontiguousarray(array[start : start + rows]).reshape(-1).view(np.uint8).data)
    return total.hexdigest()
