"""Tables that are decoded once, in pieces on a few threads, into a scratch file that every pass then reads."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from bigpca.arrays.base import PlainArray
from bigpca.errors import InputError
from bigpca.machine import permitted_cores
from bigpca.sources.array import ArraySource
from bigpca.sources.scratch import ScratchFile

A = TypeVar("A")
B = TypeVar("B")

_MOST_THREADS = 4  # Where no number is given, and so no budget is known.


def in_order(function: Callable[[A], B], items: Iterable[A], threads: int | None) -> Iterator[B]:
    """`map(function, items)` on threads, with one more item in hand than there are threads.

    This is no pass: a stream's pieces are known only as it is read, so there is no graph to build.
    """
    threads = threads or min(permitted_cores(), _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[B]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def write_at(scratch: ScratchFile, offset: int, values: np.ndarray) -> None:
    """Write `values` in C order. Threads may do this at the same time."""
    rest = np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
    try:
        while rest:
            count = os.pwrite(scratch.file.fileno(), rest, offset)
            rest, offset = rest[count:], offset + count
    except OSError as error:
        raise InputError(
            f"Cannot write the decoded input to {os.path.dirname(scratch.location.path)}: {error.strerror}. "
            "Set BIGPCA_SCRATCH to a folder with more room."
        ) from error


class Decoded(ArraySource):
    """C-ordered rows in `scratch`, which this keeps alive."""

    def __init__(self, scratch: ScratchFile, shape: tuple[int, int], dtype: np.dtype) -> None:
        super().__init__(PlainArray(scratch.location, 0, shape, dtype), scratch.location)
        self.scratch = scratch
