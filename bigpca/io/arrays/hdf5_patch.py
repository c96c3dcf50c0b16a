"""Adding to an HDF5 file in place, so that a kill at any moment leaves either its old contents or its new ones.

New objects, and a new root group that leads to them and to the old ones, are appended. One write of under a hundred
bytes then points the superblock at that root. No other old byte changes.
"""

from __future__ import annotations

import fcntl
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
from numcodecs.jenkins import jenkins_lookup3

from bigpca.errors import InputError
from bigpca.io.location import write_bytes


class _Superblock:
    """The bytes that say where the file ends and where its root group is, as HDF5's format specification lays out."""

    def __init__(self, file: Any, start: int) -> None:
        file.seek(start)
        self.bytes = bytearray(file.read(128))
        self.version = self.bytes[8]
        self.width = self.bytes[9 if self.version > 1 else 13]  # Of an address.
        self.addresses = 12 if self.version > 1 else 24 + 4 * self.version  # Where the first of them is.
        self.end = int.from_bytes(self.bytes[self.addresses + 2 * self.width :][: self.width], "little")

    def with_root(self, address: int) -> bytes:
        before = self.addresses + self.width * (3 if self.version > 1 else 5)
        data = bytes(self.bytes[:before]) + address.to_bytes(self.width, "little")
        # What follows is a checksum, or in old versions says that no addresses within the root group are cached here.
        return data + (jenkins_lookup3(data) if self.version > 1 else 0).to_bytes(4, "little")


class _Overlay(io.RawIOBase):
    """A file whose first `kept` bytes stay as they are: changes to them are held in memory."""

    def __init__(self, file: IO[bytes], kept: int) -> None:
        self.descriptor, self.position, self.kept = file.fileno(), 0, kept
        self.changes: list[tuple[int, bytes]] = []
        self.failure: OSError | None = None

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (0, self.position, os.fstat(self.descriptor).st_size)[whence]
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
        data, start = memoryview(buffer).cast("B"), self.position
        if done := min(len(data), max(0, self.kept - start)):
            self.changes.append((start, bytes(data[:done])))
        try:
            write_bytes(self.descriptor, start + done, data[done:])
        except OSError as error:  # HDF5 cannot close a file after a failed write, so it is not told.
            self.failure = error
        self.position += len(data)
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        return self.position if size is None else size


@contextmanager
def locked(path: Path) -> Iterator[IO[bytes]]:
    """`path`, open under the lock that HDF5 takes, if it can be added to."""
    with open(path, "r+b", buffering=0) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{path} is open in this or another program. Close it there first.") from None
        except OSError:  # Some cluster file systems have no flock. Callers keep bigpca's runs apart by `staged_files`.
            pass
        with h5py.File(file, "r") as root:
            if root.id.get_create_plist().get_file_space_strategy()[1]:  # New objects would go into its old holes.
                raise _unsuitable(path)
        yield file


@contextmanager
def patched(path: Path, replaced: dict[str, str]) -> Iterator[h5py.Group]:
    """The new root. Each of its groups that `replaced` names is new too, and lacks the member given there.

    The block adds to those groups only. If it fails, or the disk fills, the file is left as it was.
    """
    with locked(path) as file:
        with h5py.File(file, "r") as old:  # Once HDF5 has read text, it would put new text in the same old heap.
            start, outline = old.userblock_size, {name: _outline(old.get(name)) for name in ("/", *replaced)}
        size, overlay = os.fstat(file.fileno()).st_size, _Overlay(file, _Superblock(file, start).end)
        try:
            with h5py.File(overlay, "r+") as old:
                root = _copy(old, old.create_group(None, _is_large(outline["/"])), *outline["/"], *replaced)
                for name, member in replaced.items():
                    _copy(old.get(name), root.create_group(name, _is_large(outline[name])), *outline[name], member)
                yield root
                old.flush()  # Linking may free old space, which nothing new must take.
                address, old[f"root-{overlay.kept}"] = h5py.h5o.get_info(root.id).addr, root  # Or HDF5 deletes it.
            if overlay.failure:
                raise overlay.failure
            superblock = _Superblock(overlay, start)
            file.truncate(superblock.end)
            os.fsync(file.fileno())
            overlay.changes = [(start, commit := superblock.with_root(address))]
            _rehearse(overlay, outline, path)
        except BaseException as error:
            file.truncate(size)
            if isinstance(error, OSError):
                raise InputError(f"Cannot write to {path}: {error.strerror or error}. It is unchanged.") from error
            raise
        os.pwrite(file.fileno(), commit, start)
        os.fsync(file.fileno())


def _outline(group: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its links, and its attributes with their types."""
    if group is None:
        return {}, {}
    links = {name: group.get(name, getlink=True) for name in group}
    return links, {name: (_encoded(value), None, group.attrs.get_id(name).dtype) for name, value in group.attrs.items()}


def _encoded(value: Any) -> Any:
    """h5py reads text that is not UTF-8 with escapes, which it cannot write."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return np.frompyfunc(_encoded, 1, 1)(value)
    return value.encode(errors="surrogateescape") if isinstance(value, str) else value


def _is_large(outline: tuple[dict[str, Any], dict[str, Any]]) -> bool:
    """Whether it has an attribute near 64 kB or more. A group that tracks their order can hold one."""
    return any((np.size(value) or 0) * max(16, kind.itemsize) > 60_000 for value, _, kind in outline[1].values())


def _copy(old: Any, new: Any, links: dict[str, Any], attributes: dict[str, Any], *left_out: str) -> Any:
    for name, description in attributes.items():
        new.attrs.create(name, *description)
    for name in (name for name in links if name not in left_out):
        if isinstance(links[name], h5py.HardLink):
            new.id.links.create_hard(name.encode(), old.id, name.encode())
        else:
            new[name] = links[name]
    return new


def _rehearse(overlay: _Overlay, outline: dict[str, Any], path: Path) -> None:
    """Raise unless the file, as it is about to be, has all that it had."""
    with h5py.File(overlay, "r") as root:
        for name, before in outline.items():
            if any(old.keys() - new.keys() for old, new in zip(before, _outline(root.get(name)), strict=True)):
                raise _unsuitable(path)


def _unsuitable(path: Path) -> InputError:
    return InputError(f"The layout of {path} allows no safe addition. Read and write it once with anndata.")
