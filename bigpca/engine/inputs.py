"""Noticing that an input file has changed between passes."""

from __future__ import annotations

import time

from bigpca.io.location import Location
from bigpca.io.source import Source

_WAIT_FACTOR = 50  # Optional checks are this many times their own duration apart. A large Zarr store takes seconds.


class Inputs:
    """The fingerprints that input files had when they were opened, or else when they were first read."""

    def __init__(self) -> None:
        self._first: dict[int, tuple[Location, str]] = {}  # By `id`. Holding the location keeps its id from reuse.
        self._next_check = 0.0

    def fingerprint(self, file: Location) -> str:
        """Return the first fingerprint of `file`."""
        if id(file) not in self._first:
            self._first[id(file)] = file, file.opened_as[0] if file.opened_as else file.fingerprint()
        return self._first[id(file)][1]

    def note(self, source: Source) -> None:
        """Record the fingerprints of the files of `source`, before they are read."""
        for file in source.traits.files:
            self.fingerprint(file)

    def check(self, source: Source, always: bool = True) -> None:
        """Raise if a file of `source` has changed. Unless `always`, check only as often as costs little time."""
        start = time.monotonic()
        if always or start >= self._next_check:
            for file in source.traits.files:
                file.check_unchanged(self.fingerprint(file))
            self._next_check = start + _WAIT_FACTOR * (time.monotonic() - start)
