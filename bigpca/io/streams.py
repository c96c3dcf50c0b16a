"""Work on a stream, whose pieces are known only as it is read, and whose results are wanted in order.

Work on the tiles of a matrix is a pass instead: see `bigpca.engine.runner`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import cycle
from typing import IO, TypeVar

from bigpca.blocks.base import Workspace
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.progress import Progress

A = TypeVar("A")
B = TypeVar("B")


def in_order(items: Iterable[A], work: Callable[[A, Workspace], B], use: Callable[[B], object], threads: int) -> None:
    """Call `use(work(item, space))` for each item in order, with `work` running in up to `threads` other threads.

    Items are drawn only as they are needed. A result may live in its `space`, which is not reused before `use` returns.
    """
    pending: deque[Future[B]] = deque()
    in_flight = threads + 1 if threads > 1 else 1  # With one more, no thread waits while this one reads and writes.
    with ThreadPoolExecutor(threads) as pool:
        for item, space in zip(items, cycle([Workspace() for _ in range(in_flight)])):
            pending.append(pool.submit(work, item, space))
            if len(pending) == in_flight:
                use(pending.popleft().result())
        while pending:
            use(pending.popleft().result())


def with_progress(pieces: Iterable[A], file: IO[bytes], location: Location, limits: ReadLimits) -> Generator[A]:
    """Yield `pieces`, which come from the open `file`. Show the share that has been read, and note it in `limits`."""
    position, size = 0, location.size()
    with closing(Progress(limits.progress)) as progress:
        progress.begin(f"reading {location.name}")
        for piece in pieces:
            progress.advance((file.tell() - position) / size)
            position = file.tell()
            limits.share_read = position / size or 1
            yield piece
    limits.share_read = 1
