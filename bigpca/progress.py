"""One progress display for a whole job: a bar on a terminal or in a notebook, occasional lines in a log."""

from __future__ import annotations

import sys
import threading
import time
from typing import Any

_DELAY = 1.5  # Seconds before anything is shown.
_LINE_EVERY = 30.0  # The most seconds between two lines of a log.


def _interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """A progress display that counts in passes. If `show` is None, it shows only on a terminal or in a notebook."""

    def __init__(self, show: bool | None) -> None:
        self.show = _interactive() if show is None else show
        self.label = ""
        self._done, self._expected = 0.0, 1.0
        self._start = self._last_line = time.monotonic()
        self._bar: Any = None
        self._lock = threading.Lock()

    def expect(self, passes: float) -> None:
        """Say how many more passes are likely."""
        self._expected = self._done + passes

    def begin(self, label: str, passes: float = 1.0) -> None:
        """Start a step called `label`, which takes this many passes."""
        self.label = label
        self._expected = max(self._expected, self._done + passes)

    def advance(self, passes: float) -> None:
        """Count this many passes, or this fraction of one, as done. Threads may call it at the same time."""
        with self._lock:
            self._done += passes
            now = time.monotonic()
            if self.show and now - self._start >= _DELAY:
                self._draw(now, min(1.0, self._done / self._expected))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _draw(self, now: float, share: float) -> None:
        from tqdm import tqdm

        elapsed = now - self._start
        left = tqdm.format_interval(elapsed * (1 - share) / max(share, 1e-9))
        times = f"{tqdm.format_interval(elapsed)} gone, about {left} left"
        if _interactive():
            if self._bar is None:
                self._bar = tqdm(total=1.0, leave=False, bar_format="{desc} {percentage:3.0f}%|{bar}| {unit}", unit="")
            elif now - self._last_line < 0.1:
                return
            self._bar.desc, self._bar.n, self._bar.unit = self.label, share, times
            self._last_line = now
            self._bar.refresh()
        elif now - self._last_line >= min(_LINE_EVERY, max(_DELAY, elapsed / 2)):
            self._last_line = now
            print(f"bigpca: {self.label}, {share:.0%} ({times})", file=sys.stderr, flush=True)
