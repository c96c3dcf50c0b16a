"""Where a file is, on disk or behind an fsspec URL, and positional reads from it."""

from __future__ import annotations

import io
import os
from dataclasses import dataclass, field, replace
from typing import IO, Any

import numpy as np

from bigpca.errors import InputError


@dataclass(frozen=True)
class Location:
    """An absolute path, or a URL with the `storage_options` that open it."""

    path: str
    options: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, path: str | os.PathLike[str], options: dict[str, Any] | None = None) -> Location:
        text = os.fspath(path).removeprefix("file://")
        return cls(text if "://" in text else os.path.abspath(os.path.expanduser(text)), options or {})

    @property
    def local(self) -> bool:
        return "://" not in self.path

    @property
    def name(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2]

    def with_suffix(self, suffix: str) -> Location:
        return replace(self, path=os.path.splitext(self.path)[0] + suffix)

    def __truediv__(self, name: str) -> Location:
        return replace(self, path=f"{self.path.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.path

    def exists(self) -> bool:
        return os.path.exists(self.path) if self.local else self._ask("exists")

    def is_folder(self) -> bool:
        return os.path.isdir(self.path) if self.local else self._ask("isdir")

    def size(self) -> int:
        return os.path.getsize(self.path) if self.local else self._ask("size")

    def open(self) -> IO[bytes]:
        """An unbuffered binary file."""
        return io.FileIO(self.path) if self.local else self._ask("open", cache_type="none")

    def _ask(self, method: str, **arguments: Any) -> Any:
        from fsspec.core import url_to_fs

        system, path = url_to_fs(self.path, **self.options)
        return getattr(system, method)(path, **arguments)


def read_into(file: Any, offset: int, out: np.ndarray) -> None:
    """Fill the C-contiguous `out` from `offset`. Unlike mapped pages, the page cache does not count as memory."""
    rest = memoryview(out.reshape(-1).view(np.uint8))
    file.seek(offset)
    while rest:
        count = file.readinto(rest)
        if not count:
            raise InputError(f"{getattr(file, 'name', file)} ends before its data does. Copy or write it again.")
        rest = rest[count:]
