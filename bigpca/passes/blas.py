"""Limits on BLAS threads that may overlap in time, across threads, and leave things as they were."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_lock = threading.Lock()
_limits: list[int] = []
_original: dict[str, int] = {}


@cache
def _libraries(with_scipy: bool) -> list[Any]:
    """Looking takes milliseconds, so it is done again only once SciPy has loaded its own BLAS."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def blas_threads(limit: int) -> Iterator[None]:
    """Hold BLAS to `limit` threads. Some builds limit each thread separately, so every lane enters this too."""
    with _lock:
        _limits.append(limit)
        _apply()
    try:
        yield
    finally:
        with _lock:
            _limits.remove(limit)
            _apply()


def _apply() -> None:
    for library in _libraries("scipy.linalg.cython_lapack" in sys.modules):
        if library.filepath not in _original:
            _original[library.filepath] = library.num_threads
        library.set_num_threads(min([_original[library.filepath], *_limits]))
    if not _limits:
        _original.clear()
