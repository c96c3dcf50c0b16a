"""The memory and threads that opening an input may use. No plan exists yet, so each reader checks for itself."""

from __future__ import annotations

import numbers
from dataclasses import dataclass, field
from typing import Protocol

from bigpca.errors import InputError, TooLittleMemory
from bigpca.resources import MB, format_size, permitted_cores, permitted_memory, resident_memory

_SMALL_BYTES = 8 * MB  # Files or labels up to this size are left to the planner, which can name the exact minimum.
_READER_BYTES = 24 * MB  # What a reader may take between two checks.
_LABEL_BYTES = 72  # Typical for one feature. It gives the number of features while labels are still being read.
_BUDGET_PER_DECODER = 200 * MB


class Limits(Protocol):
    """The settings that `ReadLimits` takes from the `Runtime` of a call."""

    @property
    def budget(self) -> int: ...
    @property
    def threads(self) -> int: ...
    @property
    def progress(self) -> bool | None: ...
    @property
    def whole_process(self) -> bool: ...


def thread_count(n_jobs: int | None) -> int:
    """Return the threads that `n_jobs` means. None is all permitted cores, and −1, −2... count back from those."""
    if not isinstance(n_jobs, numbers.Integral | None):
        raise TypeError(f"n_jobs must be a whole number or None, not {n_jobs!r}.")
    if n_jobs == 0:
        raise InputError("n_jobs cannot be 0. Give a number of threads, or None for all permitted cores.")
    jobs = -1 if n_jobs is None else int(n_jobs)
    return jobs if jobs > 0 else max(1, permitted_cores() + 1 + jobs)


@dataclass
class ReadLimits:
    """The limits on opening inputs, and how much of the memory the labels read so far have taken.

    `budget` is in bytes. With `whole_process` it covers all the memory of this process, and otherwise only what bigpca
    allocates. `progress` says whether to show progress, and None leaves that to the terminal.
    """

    budget: int = field(default_factory=lambda: permitted_memory() // 2)
    threads: int = field(default_factory=permitted_cores)
    progress: bool | None = None
    whole_process: bool = False
    labels: int = field(default=0, init=False)  # Bytes of labels read so far.
    compiler_loaded: bool = field(default=False, init=False)  # Whether a reader has run a Numba kernel.
    share_read: float = field(default=1, init=False)  # How much of the current file is read, if that is known.
    # What a fit of ten components needs after reading: fixed bytes, and bytes per feature. A reader may raise them.
    later: tuple[int, int] = field(default=(100 * MB, 400), init=False)

    @classmethod
    def of(cls, runtime: Limits) -> ReadLimits:
        """Return unused limits with the budget, threads and progress display of `runtime`."""
        return cls(runtime.budget, runtime.threads, runtime.progress, runtime.whole_process)

    @property
    def decoders(self) -> int:
        """How many pieces of a table may be decoded at once."""
        return max(1, min(self.threads, self.budget // _BUDGET_PER_DECODER))

    def check_memory(self, size: int, more: int, features: int = 0) -> None:
        """Raise unless the process has room to read a file of `size` bytes, with `more` bytes of extra buffers.

        The budget that the error recommends also holds a fit of that many `features`.
        """
        if not self.whole_process or size <= _SMALL_BYTES:
            return
        needed = resident_memory() + _READER_BYTES + more
        if needed > self.budget:
            raise self._too_small(needed, features, "for the libraries and their buffers")

    def count_labels(self, size: int) -> None:
        """Count `size` bytes more of labels, or raise if there is no room for them."""
        needed = size + (resident_memory() + _READER_BYTES if self.whole_process else self.labels)
        self.labels += size
        if self.labels > _SMALL_BYTES and needed > self.budget:
            rest = int(self.labels / self.share_read) - self.labels
            raise self._too_small(
                needed + rest,
                (self.labels + rest) // _LABEL_BYTES,
                f"with the input's names and other labels, which take {'about' if rest else 'over'} "
                f"{format_size(self.labels + rest)}",
                ", or leave out a table's columns of text with drop_columns (--drop-columns)",
            )

    def _too_small(self, needed: int, features: int, why: str, remedy: str = "") -> TooLittleMemory:
        fixed, per_feature = self.later
        enough = needed + fixed + features * per_feature
        return TooLittleMemory(
            f"A memory budget of {format_size(self.budget)} is too small: a fit needs at least {format_size(enough)}. "
            f"Reading alone takes {format_size(needed)}, {why}. Raise memory (--memory){remedy}.",
            enough,
        )
