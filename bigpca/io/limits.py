"""What opening an input may use. That comes before any plan, so each reader keeps to it by itself."""

from __future__ import annotations

import numbers
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol

from bigpca.errors import InputError, TooLittleMemory
from bigpca.resources import MB, format_size, permitted_cores, permitted_memory, resident_memory

_LITTLE = 8 * MB  # So small a file, or so few labels, are left to the planner, which can name the minimum.
_NEXT_PIECES = 24 * MB  # What a reader may take between two checks.
_LABEL_BYTES = 72  # Those of one variant, by which the number of features is judged while labels are read.
_BUDGET_A_LANE = 200 * MB


class Limits(Protocol):
    """What an `ReadLimits` has in common with the `Runtime` of a call."""

    @property
    def budget(self) -> int: ...
    @property
    def threads(self) -> int: ...
    @property
    def progress(self) -> bool | None: ...
    @property
    def whole_process(self) -> bool: ...


def thread_count(n_jobs: int | None) -> int:
    """None is all permitted cores, and negative numbers count back from those, as in scikit-learn."""
    if not isinstance(n_jobs, numbers.Integral | None):
        raise TypeError(f"n_jobs must be a whole number or None, not {n_jobs!r}.")
    if n_jobs == 0:
        raise InputError("n_jobs cannot be 0. Give a number of threads, or None for all permitted cores.")
    jobs = -1 if n_jobs is None else int(n_jobs)
    return jobs if jobs > 0 else max(1, permitted_cores() + 1 + jobs)


@dataclass
class ReadLimits:
    """The `Limits` in force, and what has been used of them."""

    budget: int = field(default_factory=lambda: permitted_memory() // 2)
    threads: int = field(default_factory=permitted_cores)
    progress: bool | None = None
    whole_process: bool = False
    labels: int = field(default=0, init=False)  # Their bytes so far.
    share_read: float = field(default=1, init=False)  # Of the file at hand, where its reader can tell.
    # What ten components take beyond the opened input: a fixed part, and bytes a feature. A reader may raise them.
    later: tuple[int, int] = field(default=(100 * MB, 400), init=False)

    @classmethod
    def of(cls, runtime: Limits) -> ReadLimits:
        """Return unused limits with the budget, threads and progress display of `runtime`."""
        return cls(runtime.budget, runtime.threads, runtime.progress, runtime.whole_process)

    @property
    def lanes(self) -> int:
        return self.decoders

    @property
    def decoders(self) -> int:
        """How many pieces of a table may be decoded at once."""
        return max(1, min(self.threads, self.budget // _BUDGET_A_LANE))

    def check_room(self, size: int, more: int, features: int = 0) -> None:
        """Raise if this process has no room to read a file of `size` bytes, whose reader takes `more` than others.

        The budget that the error names also holds a fit of that many `features`.
        """
        if self.whole_process and size > _LITTLE and (needed := resident_memory() + _NEXT_PIECES + more) > self.budget:
            raise self._too_small(needed, features, "for the libraries and their buffers")

    def take_labels(self, size: int) -> None:
        """Count `size` bytes more of labels, or raise if there is no room for them."""
        needed = size + (resident_memory() + _NEXT_PIECES if self.whole_process else self.labels)
        self.labels += size
        if self.labels > _LITTLE and needed > self.budget:
            rest = int(self.labels / self.share_read) - self.labels
            raise self._too_small(
                needed + rest,
                (self.labels + rest) // _LABEL_BYTES,
                f"with the input's names and other labels, which take {'about' if rest else 'over'} "
                f"{format_size(self.labels + rest)}",
                ", or leave out a table's columns of text with drop_columns (--drop-columns)",
            )

    def _too_small(self, needed: int, features: int, why: str, remedy: str = "") -> TooLittleMemory:
        enough = needed + self.later[0] + features * self.later[1]
        return TooLittleMemory(
            f"A memory budget of {format_size(self.budget)} is too small: a fit needs at least {format_size(enough)}. "
            f"Reading alone takes {format_size(needed)}, {why}. Raise memory (--memory){remedy}.",
            enough,
        )


_current: ContextVar[ReadLimits | None] = ContextVar("allowance", default=None)


def allowance() -> ReadLimits:
    return _current.get() or ReadLimits()


@contextmanager
def allowed(limits: Limits) -> Iterator[ReadLimits]:
    """Hold what is opened within the block to these `limits`. Its labels count for outer blocks too."""
    outer, inner = _current.get(), ReadLimits(limits.budget, limits.threads, limits.progress, limits.whole_process)
    token = _current.set(inner)
    try:
        yield inner
    finally:
        _current.reset(token)
        if outer:
            outer.labels += inner.labels
