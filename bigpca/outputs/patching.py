"""Changing a large file in place without a window in which it is half changed for long."""

from __future__ import annotations

import io
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bigpca.atomic import try_lock
from bigpca.errors import InputError


class _Overlay(io.RawIOBase):
    """A file whose old bytes stay as they are: changes to them are kept in memory, and the rest is appended."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor, self.position = descriptor, 0
        self.old_size = self.size = os.fstat(descriptor).st_size
        self.changes: list[tuple[int, bytes]] = []
        self.failure: OSError | None = None

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        out, start = memoryview(buffer).cast("B"), self.position
        out[:] = os.pread(self.descriptor, len(out), start).ljust(len(out), b"\0")
        for at, data in self.changes:
            if (first := max(at, start)) < (last := min(at + len(data), start + len(out))):
                out[first - start : last - start] = data[first - at : last - at]
        self.position += len(out)
        return len(out)

    def write(self, buffer: Any) -> int:
        data = memoryview(buffer).cast("B")
        old = min(len(data), max(0, self.old_size - self.position))
        if old:
            self.changes.append((self.position, bytes(data[:old])))
        try:
            _write_at(self.descriptor, self.position + old, data[old:])
        except OSError as error:  # HDF5 cannot close a file after a failed write, so it is not told.
            self.failure = error
        self.position += len(data)
        self.size = max(self.size, self.position)
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        self.size = max(self.old_size, self.position if size is None else size)
        return self.size


@contextmanager
def patched(path: Path) -> Iterator[Any]:
    """`path` as a file object. If the block fails, or the disk fills, the file is left byte for byte as it was.

    Otherwise what was appended is made durable, and then the few changes to old bytes are written in one burst.
    """
    with open(path, "r+b", buffering=0) as file:
        if not try_lock(file):  # The lock that HDF5 takes.
            raise InputError(f"{path} is open in this or another program. Close it there first.")
        overlay = _Overlay(file.fileno())
        try:
            yield overlay
            if overlay.failure:
                raise InputError(f"Cannot write to {path}: {overlay.failure.strerror}. It is unchanged.")
            if not overlay.changes:
                return
            file.truncate(overlay.size)
            os.fsync(file.fileno())
        except BaseException:
            if overlay.size > overlay.old_size:
                file.truncate(overlay.old_size)
            raise
        changes = sorted(overlay.changes, key=lambda change: change[0] > 0)  # The header, which has the size, first.
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
        try:
            _apply(file.fileno(), changes)
        except BaseException:  # A signal that another thread took. Going on is the only way back to a whole file.
            _apply(file.fileno(), changes)
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def _apply(descriptor: int, changes: list[tuple[int, bytes]]) -> None:
    for at, data in changes:
        _write_at(descriptor, at, memoryview(data))
    os.fsync(descriptor)


def _write_at(descriptor: int, at: int, data: memoryview) -> None:
    while data:
        count = os.pwrite(descriptor, data, at)
        at, data = at + count, data[count:]
