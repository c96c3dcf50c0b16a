"""Compiling kernels with Numba, with a cache that is never a reason to fail."""

from __future__ import annotations

import fcntl
import pickle
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
_compiling = threading.Lock()


class Kernel:
    """A function compiled on first use for each set of argument types. It releases the GIL.

    Numba's cache raises where no folder is writable, has no lock of its own, and raises on a damaged file.
    Here processes take turns, and a cache that cannot be used only costs the time to compile.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._compiled: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def __call__(self, *args: Any) -> Any:
        key = tuple((a.dtype, a.ndim, a.flags.num) if hasattr(a, "flags") else type(a) for a in args)
        if key not in self._compiled:
            with _compiling:
                if key not in self._compiled:
                    self._compiled[key] = self._compile(tuple(numba.typeof(a) for a in args))
        return self._compiled[key](*args)

    def _compile(self, types: tuple[Any, ...]) -> Callable[..., Any]:
        try:
            cached = numba.njit(cache=True, **_OPTIONS)(self._function)
            with open(Path(cached.stats.cache_path) / "bigpca.lock", "ab") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                cached.compile(types)
            return cached
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
            return numba.njit(types, **_OPTIONS)(self._function)


def called(function: Callable[..., Any]) -> Any:
    """Make `function` callable from kernels, as code of its own."""
    return numba.njit(**_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Make `function` callable from kernels, as part of their code."""
    return numba.njit(inline="always")(function)
