"""Adding to an HDF5 file in place, so that a kill at any moment leaves either its old contents or its new ones.

New objects, and a new root group that leads to them and to the old ones, are appended. One write of under a hundred
bytes then points the superblock at that root. No other old byte changes.

HDF5 has no journal, so a kill while h5py writes in place can make the whole file unreadable. The only safe way with
h5py alone is to change a copy, which takes the time and the disk space of the whole file.
"""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import h5py
import numpy as np
from numcodecs.jenkins import jenkins_lookup3

from bigpca.errors import InputError
from bigpca.io.location import PositionalFile, write_bytes


class _Superblock:
    """The bytes that say where the file ends and where its root group is, as HDF5's format specification lays out."""

    def __init__(self, file: Any, start: int) -> None:
        file.seek(start)
        self.bytes = bytearray(file.read(128))
        self.version = self.bytes[8]
        self.width = self.bytes[9 if self.version > 1 else 13]  # Bytes of an address.
        self.addresses = 12 if self.version > 1 else 24 + 4 * self.version  # The offset of the first one.
        self.end = int.from_bytes(self.bytes[self.addresses + 2 * self.width :][: self.width], "little")

    def with_root(self, address: int) -> bytes:
        """Return the start of the superblock, changed to name the root group at `address`."""
        before = self.addresses + self.width * (3 if self.version > 1 else 5)
        data = bytes(self.bytes[:before]) + address.to_bytes(self.width, "little")
        # What follows is a checksum, or in old versions says that no addresses within the root group are cached here.
        return data + (jenkins_lookup3(data) if self.version > 1 else 0).to_bytes(4, "little")


class _Overlay(PositionalFile):
    """A file whose first `protected` bytes stay as they are on disk. Changes to them are held in memory."""

    def __init__(self, file: IO[bytes], protected: int) -> None:
        self.descriptor = file.fileno()
        self.protected = protected
        self.changes: list[tuple[int, bytes]] = []  # Offsets, and what was written there.
        self.failure: OSError | None = None

    def length(self) -> int:
        return os.fstat(self.descriptor).st_size

    def readinto(self, buffer: Any) -> int:
        out, start = memoryview(buffer).cast("B"), self.position
        out[:] = os.pread(self.descriptor, len(out), start).ljust(len(out), b"\0")
        for at, data in self.changes:
            first, last = max(at, start), min(at + len(data), start + len(out))
            if first < last:
                out[first - start : last - start] = data[first - at : last - at]
        self.position += len(out)
        return len(out)

    def write(self, buffer: Any) -> int:
        data, start = memoryview(buffer).cast("B"), self.position
        held = min(len(data), max(0, self.protected - start))
        if held:
            self.changes.append((start, bytes(data[:held])))
        try:
            write_bytes(self.descriptor, start + held, data[held:])
        except OSError as error:  # HDF5 cannot close a file after a failed write, so it is not told.
            self.failure = error
        self.position += len(data)
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        return self.position if size is None else size


@contextmanager
def locked(path: Path) -> Iterator[IO[bytes]]:
    """Open `path` for writing under the lock that HDF5 takes, or raise if nothing can be added to it safely."""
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
    """Yield a new root group, which replaces the old one when the block ends.

    `replaced` maps the names of groups to a member of each. Those groups are new too and lack that member, and the
    block may add to them only. If it fails, or the disk fills, the file is left as it was.
    """
    with locked(path) as file:
        with h5py.File(file, "r") as old:  # Once HDF5 has read text, it would put new text in the same old heap.
            start = old.userblock_size
            outline = {name: _outline(old.get(name)) for name in ("/", *replaced)}
        size = os.fstat(file.fileno()).st_size
        overlay = _Overlay(file, _Superblock(file, start).end)
        try:
            with h5py.File(overlay, "r+") as old:
                root = _copy(old, old.create_group(None, _is_large(outline["/"])), outline["/"], *replaced)
                for name, member in replaced.items():
                    _copy(old.get(name), root.create_group(name, _is_large(outline[name])), outline[name], member)
                yield root
                old.flush()  # Linking may free old space, which nothing new must take.
                address = h5py.h5o.get_info(root.id).addr
                old[f"root-{overlay.protected}"] = root  # HDF5 deletes a group that nothing links to.
            if overlay.failure:
                raise overlay.failure
            superblock = _Superblock(overlay, start)
            file.truncate(superblock.end)
            os.fsync(file.fileno())
            commit = superblock.with_root(address)
            overlay.changes = [(start, commit)]
            _check_nothing_lost(overlay, outline, path)
        except BaseException as error:
            file.truncate(size)
            if isinstance(error, OSError):
                raise InputError(f"Cannot write to {path}: {error.strerror or error}. It is unchanged.") from error
            raise
        os.pwrite(file.fileno(), commit, start)
        os.fsync(file.fileno())


class _Outline(NamedTuple):
    """A group's links, and for each attribute the arguments that create it again: value, shape and type."""

    links: dict[str, Any]
    attributes: dict[str, Any]


def _outline(group: Any) -> _Outline:
    if group is None:
        return _Outline({}, {})
    links = {name: group.get(name, getlink=True) for name in group}
    attributes = {name: (_encoded(value), None, group.attrs.get_id(name).dtype) for name, value in group.attrs.items()}
    return _Outline(links, attributes)


def _encoded(value: Any) -> Any:
    """Return an attribute with its text as bytes. h5py reads invalid UTF-8 with escapes that it cannot write."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return np.frompyfunc(_encoded, 1, 1)(value)
    return value.encode(errors="surrogateescape") if isinstance(value, str) else value


def _is_large(outline: _Outline) -> bool:
    """Whether a group has an attribute near 64 kB or more, which only a group that tracks their order can hold."""
    return any(
        (np.size(value) or 0) * max(16, kind.itemsize) > 60_000 for value, _, kind in outline.attributes.values()
    )


def _copy(old: Any, new: Any, outline: _Outline, *left_out: str) -> Any:
    """Give the group `new` the attributes and links of `old`, except the links `left_out`, and return it."""
    for name, arguments in outline.attributes.items():
        new.attrs.create(name, *arguments)
    for name, link in outline.links.items():
        if name in left_out:
            continue
        if isinstance(link, h5py.HardLink):
            new.id.links.create_hard(name.encode(), old.id, name.encode())
        else:
            new[name] = link
    return new


def _check_nothing_lost(overlay: _Overlay, outline: dict[str, _Outline], path: Path) -> None:
    """Raise unless the file, as it is about to be, has all the links and attributes that it had."""
    with h5py.File(overlay, "r") as root:
        for name, before in outline.items():
            if any(old.keys() - new.keys() for old, new in zip(before, _outline(root.get(name)), strict=True)):
                raise _unsuitable(path)


def _unsuitable(path: Path) -> InputError:
    return InputError(f"The layout of {path} allows no safe addition. Read and write it once with anndata.")
