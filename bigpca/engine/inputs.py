"""Noticing that an input file has changed between passes."""

from __future__ import annotations

import time

from bigpca.io.location import Location
from bigpca.io.source import Source

_PATIENCE = 50  # Times what a look costs, between two that could wait. A large Zarr store takes seconds.


class Inputs:
    """The fingerprints that files had when they were opened, or else first read."""

    def __init__(self) -> None:
        self._first: dict[int, tuple[Location, str]] = {}
        self._next_look = 0.0

    def fingerprint(self, file: Location) -> str:
        if id(file) not in self._first:
            self._first[id(file)] = file, file.opened_as[0] if file.opened_as else file.fingerprint()
        return self._first[id(file)][1]

    def note(self, source: Source) -> None:
        for file in source.traits.files:
            self.fingerprint(file)

    def check(self, source: Source, surely: bool = True) -> None:
        """Raise if a file of `source` has changed. Unless `surely`, look only as often as costs little."""
        start = time.monotonic()
        if surely or start >= self._next_look:
            for file in source.traits.files:
                file.check_unchanged(self.fingerprint(file))
            self._next_look = start + _PATIENCE * (time.monotonic() - start)
