"""Limits on BLAS threads that may overlap in time, across threads, and leave things as they were."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_lock = threading.Lock()
_limits: list[int] = []
_original: list[int] = []


@cache
def _libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def blas_threads(limit: int) -> Iterator[None]:
    """Hold BLAS to `limit` threads. Some builds limit each thread separately, so every lane enters this too."""
    with _lock:
        if not _limits:
            _original[:] = [library.num_threads for library in _libraries()]
        _limits.append(limit)
        _apply()
    try:
        yield
    finally:
        with _lock:
            _limits.remove(limit)
            _apply()


def _apply() -> None:
    for library, original in zip(_libraries(), _original, strict=True):
        library.set_num_threads(min([original, *_limits]))
