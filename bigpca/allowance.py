"""What opening an input may use. That comes before any plan, so each reader keeps to it by itself."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from bigpca.errors import TooLittleMemory
from bigpca.machine import permitted_cores, permitted_memory, resident_memory
from bigpca.sizes import MB, format_size

_FEW_LABELS = 8 * MB  # These are left to the planner, which can name the minimum.
_NEXT_PIECES = 24 * MB  # What a reader may take between two checks.
_BUDGET_A_LANE = 200 * MB


@dataclass
class Allowance:
    """As in `Runtime`."""

    budget: int = field(default_factory=lambda: permitted_memory() // 2)
    threads: int = field(default_factory=permitted_cores)
    progress: bool | None = None
    whole_process: bool = False
    labels: int = field(default=0, init=False)  # Their bytes so far.

    @property
    def lanes(self) -> int:
        """How many pieces of a table may be decoded at once."""
        return max(1, min(self.threads, self.budget // _BUDGET_A_LANE))

    def take_labels(self, size: int) -> None:
        """Count `size` bytes more of labels, or raise if there is no room for them."""
        taken = resident_memory() + _NEXT_PIECES if self.whole_process else self.labels
        self.labels += size
        if self.labels > _FEW_LABELS and taken + size > self.budget:
            raise TooLittleMemory(
                f"A memory budget of {format_size(self.budget)} is too small for the input's names and other labels, "
                f"which take over {format_size(self.labels)}"
                f"{' beside the libraries' * self.whole_process}. Raise memory (--memory), or leave out a table's "
                "columns of text with drop_columns (--drop-columns)."
            )


_current: ContextVar[Allowance | None] = ContextVar("allowance", default=None)


def allowance() -> Allowance:
    return _current.get() or Allowance()


@contextmanager
def allowed(runtime: Any) -> Iterator[Allowance]:
    """Hold what is opened within the block to the limits of this `Runtime`. Its labels count for outer blocks too."""
    outer, inner = _current.get(), Allowance(runtime.budget, runtime.threads, runtime.progress, runtime.whole_process)
    token = _current.set(inner)
    try:
        yield inner
    finally:
        _current.reset(token)
        if outer:
            outer.labels += inner.labels
