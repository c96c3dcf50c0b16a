"""PCA of a sliding window of rows, with each row read once."""

from __future__ import annotations

import numbers
from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from bigpca.engine.incremental import Stream
from bigpca.engine.runner import Runner
from bigpca.engine.settings import Settings
from bigpca.errors import InputError
from bigpca.io.source import Source


def window_spans(length: int, window: int, step: int) -> Iterator[slice]:
    """Every whole window among `length` rows."""
    for name, value, least in (("window", window, 2), ("step", step, 1)):
        if not isinstance(value, numbers.Integral):
            raise TypeError(f"{name} must be a whole number of rows, not {value!r}.")
        if value < least:
            raise InputError(f"{name} must be at least {least}, not {value}.")
    if window > length:
        raise InputError(f"A window of {window:,} rows is longer than the input's {length:,}. Shorten it.")
    return (slice(start, start + window) for start in range(0, length - window + 1, step))


def sliding(source: Source, window: int, step: int, settings: Settings, runner: Runner) -> Iterator[Stream]:
    """The rows of each of `window_spans`.

    Subtracting old rows would lose digits, so the stretches in a window form a queue of two stacks, which takes a
    few merges a window. Where those would not fit the budget, each window is read afresh.
    """

    def read(start: int, stop: int) -> Stream:
        return Stream.of(source.select(samples=np.arange(start, stop)), settings, runner)

    spans = window_spans(source.shape[0], window, step)
    held = (2 * window // step + 4) * (8 * source.shape[1] * (source.shape[1] + 8) + 2000)
    if step >= window or held > runner.resources(source).memory // 4:
        yield from (read(span.start, span.stop) for span in spans)
        return
    front: list[tuple[int, Stream]] = []  # Each entry runs from its row to the start of `back`. The oldest is last.
    back: list[tuple[int, Stream]] = []
    behind: list[Stream] = []  # All of `back` merged, if there is any.
    done = 0
    for span in spans:
        while done < span.stop:
            stop = min(span.stop, done - done % step + step)  # No stretch straddles the start of a window.
            back.append((done, part := read(done, stop)))
            behind, done = [behind[0].merge(part) if behind else part], stop
        while not front or front[-1][0] < span.start:
            if front:
                front.pop()
            else:
                front = list(accumulate(reversed(back), lambda later, one: (one[0], one[1].merge(later[1]))))
                back, behind = [], []
        yield front[-1][1].merge(behind[0]) if behind else front[-1][1]
