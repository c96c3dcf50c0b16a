"""PCA of a sliding window of rows, with each row read once."""

from __future__ import annotations

import numbers
from collections.abc import Iterator

import numpy as np

from bigpca.engine.incremental import Stream
from bigpca.engine.runner import Runner
from bigpca.engine.settings import Settings
from bigpca.errors import InputError
from bigpca.io.source import Source


def window_spans(length: int, window: int, step: int) -> Iterator[slice]:
    """Return the rows of each whole window among `length` rows. A bad `window` or `step` is refused at once."""
    for name, value, least in (("window", window, 2), ("step", step, 1)):
        if not isinstance(value, numbers.Integral):
            raise TypeError(f"{name} must be a whole number of rows, not {value!r}.")
        if value < least:
            raise InputError(f"{name} must be at least {least}, not {value}.")
    if window > length:
        raise InputError(f"A window of {window:,} rows is longer than the input's {length:,}. Shorten it.")
    return (slice(start, start + window) for start in range(0, length - window + 1, step))


def window_streams(source: Source, window: int, step: int, settings: Settings, runner: Runner) -> Iterator[Stream]:
    """Yield the state of a fit on each of `window_spans`.

    Each run of rows is read once and queued. Where the queue would not fit the budget, each window is read afresh.
    """

    def read(start: int, stop: int) -> Stream:
        return Stream.of(source.select(samples=np.arange(start, stop)), settings, runner)

    spans = window_spans(source.shape[0], window, step)
    stream_bytes = 8 * source.shape[1] * (source.shape[1] + 8) + 2000
    queue_bytes = (2 * window // step + 4) * stream_bytes
    if step >= window or queue_bytes > runner.resources(source).memory // 4:
        for span in spans:
            yield read(span.start, span.stop)
        return
    queue = _MergeQueue()
    next_row = 0
    for span in spans:
        while next_row < span.stop:
            stop = min(span.stop, next_row - next_row % step + step)  # No run straddles the start of a window.
            queue.push(next_row, read(next_row, stop))
            next_row = stop
        yield queue.merged_from(span.start)


class _MergeQueue:
    """A queue of consecutive runs of rows, which gives the state of all of them in a few merges.

    Subtracting old rows from a state would lose digits, so this is a queue of two stacks. Entries are pairs of a first
    row and a state.
    """

    def __init__(self) -> None:
        self._front: list[tuple[int, Stream]] = []  # Each entry reaches to the start of the back. The oldest is last.
        self._back: list[tuple[int, Stream]] = []  # Single runs. The newest is last.
        self._back_merged: Stream | None = None

    def push(self, first_row: int, run: Stream) -> None:
        self._back.append((first_row, run))
        self._back_merged = run if self._back_merged is None else self._back_merged.merge(run)

    def merged_from(self, first_row: int) -> Stream:
        """Drop the runs that start before `first_row`, and return the others merged."""
        while not self._front or self._front[-1][0] < first_row:
            if self._front:
                self._front.pop()
            else:
                self._move_back_to_front()
        _, front = self._front[-1]
        return front if self._back_merged is None else front.merge(self._back_merged)

    def _move_back_to_front(self) -> None:
        later = None
        for first_row, run in reversed(self._back):
            later = run if later is None else run.merge(later)
            self._front.append((first_row, later))
        self._back = []
        self._back_merged = None
