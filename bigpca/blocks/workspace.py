"""Buffers that one thread reuses from block to block: fresh large allocations cost more than the arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

_ALIGNMENT = 64


class Workspace:
    """Named buffers. An array from `array` is valid until the same name is asked for again.

    Work that goes on for long within one block calls `pulse` now and then. It raises if the pass has been stopped.
    """

    pulse: Callable[[], None] = staticmethod(lambda: None)

    def __init__(self) -> None:
        self._buffers: dict[str, np.ndarray] = {}
        self._children: dict[str, Workspace] = {}

    def array(self, name: str, shape: tuple[int, ...], dtype: DTypeLike, order: Literal["C", "F"] = "C") -> np.ndarray:
        """An uninitialised array that starts on a cache line."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers.pop(name, None)
            raw = np.empty(size + _ALIGNMENT, np.uint8)
            self._buffers[name] = raw[-raw.ctypes.data % _ALIGNMENT :][:size]
        return self._buffers[name][:size].view(dtype).reshape(shape, order=order)

    def __reduce__(self) -> tuple[type[Workspace], tuple[()]]:
        """A block that is sent elsewhere leaves its buffers behind."""
        return Workspace, ()

    def child(self, name: str) -> Workspace:
        """A separate set of buffers, for a source that another one wraps."""
        if name not in self._children:
            self._children[name] = Workspace()
        return self._children[name]
