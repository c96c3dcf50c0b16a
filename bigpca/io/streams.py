"""Work on a stream, whose pieces are known only as it is read, and whose results are wanted in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import cycle
from typing import IO, TypeVar

from bigpca.blocks.base import Workspace
from bigpca.io.limits import allowance
from bigpca.io.location import Location
from bigpca.progress import Progress

A = TypeVar("A")
B = TypeVar("B")


def with_progress(pieces: Iterable[A], file: IO[bytes], location: Location) -> Iterator[A]:
    """`pieces`, which come from the open `file`, with a display of how far into it they are."""
    position, size = 0, location.size()
    with closing(Progress(allowance().progress)) as progress:
        progress.begin(f"reading {location.name}")
        for piece in pieces:
            progress.advance((file.tell() - position) / size)
            position = file.tell()
            allowance().share_read = position / size or 1
            yield piece
    allowance().share_read = 1


def in_order(items: Iterable[A], work: Callable[[A, Workspace], B], use: Callable[[B], object], lanes: int) -> None:
    """`use(work(item, space))` for each item. Only `work` runs in other threads, at most `lanes` of them."""
    pending: deque[Future[B]] = deque()
    held = lanes + (lanes > 1)  # With one more in hand, no thread waits while this one reads and writes.
    with ThreadPoolExecutor(lanes) as threads:
        for item, space in zip(items, cycle([Workspace() for _ in range(held)])):
            pending.append(threads.submit(work, item, space))
            if len(pending) == held:
                use(pending.popleft().result())
        while pending:
            use(pending.popleft().result())
