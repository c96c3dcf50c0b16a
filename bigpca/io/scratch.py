"""Scratch files for input that can only be decoded from its start, such as text.

Such input is decoded once, when it is opened, and every pass reads the file. Workers must be able to see it. Input that
can be decoded block by block uses `bigpca.engine.cache` instead.
"""

from __future__ import annotations

import io
import os
import tempfile
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from bigpca.blocks.base import Workspace
from bigpca.errors import InputError
from bigpca.io.arrays.base import Box, PlainArray
from bigpca.io.location import Location, bytes_of, read_into, write_bytes
from bigpca.io.locks import OwnedFolder
from bigpca.resources import scratch_folder

PREFIX = "bigpca-scratch-"  # Of each scratch file, and of the folder that holds those of one process.


class _Folder:
    """This process's private folder in `parent`. It is deleted with the last of its files."""

    def __init__(self, parent: Path) -> None:
        owned = OwnedFolder(parent, PREFIX)
        self.path = owned.path
        weakref.finalize(self, owned.close)
        owned.clear_abandoned()


_FOLDERS: weakref.WeakValueDictionary[tuple[int, Path], _Folder] = weakref.WeakValueDictionary()


class ScratchFile:
    """A private file at `location`, under $BIGPCA_SCRATCH or else the system's temporary folder. It is not kept open.

    It is deleted when the last source that holds this object is gone. A copy sent to a worker only names it.
    """

    def __init__(self) -> None:
        parent = scratch_folder()
        try:
            folder = _FOLDERS.get((os.getpid(), parent))
            if folder is None or not folder.path.is_dir():
                folder = _FOLDERS[os.getpid(), parent] = _Folder(parent)
            descriptor, name = tempfile.mkstemp(prefix=PREFIX, dir=folder.path)
        except OSError as error:
            raise InputError(f"Cannot write to {parent}: {error.strerror}. Set BIGPCA_SCRATCH to a folder.") from error
        os.close(descriptor)
        self.location = Location.of(name)
        weakref.finalize(self, _delete, Path(name), os.getpid(), folder)

    def write_at(self, offset: int, values: np.ndarray) -> None:
        """Write `values` in C order. Threads may do this at the same time."""
        try:
            with io.FileIO(self.location.path, "r+") as file:
                write_bytes(file.fileno(), offset, bytes_of(np.ascontiguousarray(values)))
        except OSError as error:
            raise InputError(
                f"Cannot write the decoded input to {Path(self.location.path).parents[1]}: {error.strerror}. "
                "Set BIGPCA_SCRATCH to a folder with more room."
            ) from error

    def read_at(self, offset: int, out: np.ndarray) -> None:
        """Fill the C-contiguous `out`. Threads may do this at the same time."""
        with self.location.open() as file:
            read_into(file, offset, out)

    def __getstate__(self) -> dict[str, Any]:
        return {"location": self.location}

    def __deepcopy__(self, memo: dict[int, Any]) -> ScratchFile:
        return self


class ScratchArray(PlainArray):
    """The contents of a scratch file, which it keeps from being deleted."""

    def __init__(self, scratch: ScratchFile, shape: tuple[int, ...], dtype: np.dtype, offset: int = 0) -> None:
        super().__init__(scratch.location, offset, shape, dtype)
        self.owner = scratch

    def read(self, box: Box, out: np.ndarray, space: Workspace) -> None:
        try:
            super().read(box, out, space)
        except FileNotFoundError:
            raise InputError(
                f"The decoded input in {self.location} cannot be found. On a cluster, set BIGPCA_SCRATCH to a folder "
                "that the workers share."
            ) from None


def _delete(path: Path, owner: int, folder: _Folder) -> None:
    """Delete a scratch file, except in a forked process. Being an argument keeps `folder` alive until then."""
    if os.getpid() == owner:
        path.unlink(missing_ok=True)
