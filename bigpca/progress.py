"""One progress display for a whole job: a bar on a terminal or in a notebook, occasional lines in a log."""

from __future__ import annotations

import sys
import threading
import time
from typing import Any

_DELAY = 1.5  # Seconds before anything is shown.
_LINE_EVERY = 30.0


def _interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """Counts in passes. `show` is True, False, or None for only on a terminal or in a notebook."""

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
        self.label, self._expected = label, max(self._expected, self._done + passes)

    def advance(self, passes: float) -> None:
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
            self._bar.desc, self._bar.n, self._bar.unit, self._last_line = self.label, share, times, now
            self._bar.refresh()
        elif now - self._last_line >= min(_LINE_EVERY, max(_DELAY, elapsed / 2)):
            self._last_line = now
            print(f"bigpca: {self.label}, {share:.0%} ({times})", file=sys.stderr, flush=True)
