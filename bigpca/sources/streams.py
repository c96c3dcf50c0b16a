"""Work on a stream, whose pieces are known only as it is read, and whose results are wanted in order."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from contextvars import copy_context
from functools import partial
from typing import IO, TypeVar

import dask.threaded
from dask.task_spec import Task

from bigpca.allowance import allowance
from bigpca.arrays.location import Location
from bigpca.blocks.workspace import Workspace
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
            yield piece


def in_order(items: Iterable[A], work: Callable[[A, Workspace], B], use: Callable[[B], object], lanes: int) -> None:
    """`use(work(item, space))` for each item. Lanes on Dask's threaded scheduler each hold one item at a time.

    Only `work` runs in several at once. The error that is raised is that of the earliest item.
    """
    rest, drawing, latest = iter(items), threading.Lock(), threading.Event()
    errors: list[BaseException] = []
    latest.set()

    def step(space: Workspace) -> bool:
        nonlocal latest
        try:
            with drawing:
                before, latest = latest, (done := threading.Event())
                if errors or (item := next(rest, None)) is None:
                    return False
            result = work(item, space)
            before.wait()
            if not errors:
                use(result)
        except Exception as error:
            before.wait()
            errors.append(error)
        finally:
            before.wait()
            done.set()
        return True

    def lane() -> None:
        space = Workspace()
        while step(space):
            pass

    tasks = {(key := f"bigpca-stream-{n}"): Task(key, partial(copy_context().run, lane)) for n in range(lanes)}
    try:
        dask.threaded.get(tasks, list(tasks), num_workers=lanes)
    except BaseException as error:  # After Ctrl-C, no lane may go on reading or writing.
        errors.append(error)
        latest.wait()
        raise
    if errors:
        raise errors[0]
