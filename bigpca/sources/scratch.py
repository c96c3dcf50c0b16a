"""Temporary files for input that is decoded once and then read by every pass."""

from __future__ import annotations

import os
import tempfile
import time
import weakref
from pathlib import Path
from typing import IO, Any

import numpy as np

from bigpca.arrays.base import Box, PlainArray
from bigpca.arrays.location import Location, bytes_of, write_bytes
from bigpca.atomic import try_lock
from bigpca.blocks.workspace import Workspace
from bigpca.errors import InputError

PREFIX = "bigpca-scratch-"
_YOUNG = 60  # Seconds in which a new file may not have been locked yet.


class ScratchFile:
    """A private file, open for writing as `file`, in $BIGPCA_SCRATCH or else the system's temporary folder.

    It is deleted when the last source that holds this object is gone. A copy sent to a worker only names it.
    """

    def __init__(self) -> None:
        folder = Path(os.environ.get("BIGPCA_SCRATCH") or tempfile.gettempdir())
        _clear_abandoned(folder)
        try:
            descriptor, name = tempfile.mkstemp(prefix=PREFIX, dir=folder)
        except OSError as error:
            raise InputError(f"Cannot write to {folder}: {error.strerror}. Set BIGPCA_SCRATCH to a folder.") from error
        self.file, self.location = os.fdopen(descriptor, "r+b"), Location.of(name)
        try_lock(self.file)
        weakref.finalize(self, _delete, self.file, Path(name), os.getpid())

    def write_at(self, offset: int, values: np.ndarray) -> None:
        """Write `values` in C order. Threads may do this at the same time."""
        try:
            write_bytes(self.file.fileno(), offset, bytes_of(np.ascontiguousarray(values)))
        except OSError as error:
            raise InputError(
                f"Cannot write the decoded input to {os.path.dirname(self.location.path)}: {error.strerror}. "
                "Set BIGPCA_SCRATCH to a folder with more room."
            ) from error

    def __getstate__(self) -> dict[str, Any]:
        return {"location": self.location}

    def __deepcopy__(self, memo: dict[int, Any]) -> ScratchFile:
        return self


class ScratchArray(PlainArray):
    """The contents of a scratch file, which it keeps from being deleted."""

    def __init__(self, scratch: ScratchFile, shape: tuple[int, ...], dtype: np.dtype, offset: int = 0) -> None:
        scratch.file.flush()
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


def _delete(file: IO[bytes], path: Path, owner: int) -> None:
    if os.getpid() == owner:
        path.unlink(missing_ok=True)
        file.close()


def _clear_abandoned(folder: Path) -> None:
    """Delete what killed processes of this user left: their locks died with them."""
    for path in folder.glob(f"{PREFIX}*"):
        try:
            status = path.lstat()
            if status.st_uid == os.getuid() and time.time() - status.st_mtime > _YOUNG:
                with open(path, "r+b") as file:
                    if try_lock(file, without_locks=False):
                        path.unlink()
        except OSError:  # Its owner, or another process doing this, deleted it first.
            continue
