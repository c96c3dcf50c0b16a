"""A folder of saved work. Each file is named by a digest of all that it depends on, so no other run finds it."""

from __future__ import annotations

import hashlib
import json
import os
import re
import tempfile
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bigpca.archive import NewerFormat, read_archive, write_archive
from bigpca.arrays.location import Location
from bigpca.errors import InputError, brief
from bigpca.passes import format_1
from bigpca.passes.digests import digest
from bigpca.passes.inputs import Inputs
from bigpca.passes.trees import flatten, rebuild
from bigpca.sources.base import Source
from bigpca.sources.scratch import PREFIX as SCRATCH_PREFIX

FORMAT = 2  # Raise it when a saved field or the result of a fold changes its meaning, and convert in `load`.
PATIENCE = 40  # Seconds of work for each second of saving.
_PREFIX = "bigpca-checkpoint-"
_FORMAT_1_NAME = re.compile(f"{_PREFIX}[0-9a-f]{{32}}")


class Checkpoints:
    """`found` are the files that were there at the start. Passes within an iteration carry its name as `scope`."""

    def __init__(self, folder: Path, inputs: Inputs, say: Callable[[str], None]) -> None:
        self.folder, self.scope, self._inputs, self._say = folder, "", inputs, say
        self.checksums: dict[Source, str] = {}  # They stand for sources that have no `identity`.
        self._identities: weakref.WeakKeyDictionary[Source, dict[Any, str | None]] = weakref.WeakKeyDictionary()
        self._scratch: dict[str, str] = {}
        self._names: set[str] = set()
        self._former: dict[str, str] = {}  # What format 1 had for each name, if the folder holds files of it.
        self._said: set[str] = set()
        self._slowness = 1.0  # Of this disk, against `_cost`.
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise InputError(f"Cannot keep checkpoints in {folder}: {error.strerror}. Choose a folder.") from error
        self.found = {path.name for path in folder.glob(f"{_PREFIX}*")}
        self._migrating = any(map(_FORMAT_1_NAME.match, self.found))

    def identity(self, source: Source, digest: Callable[..., str | None] = digest) -> str | None:
        """A digest of the files and of every view of them, or None if only the values could tell."""
        if digest not in (known := self._identities.setdefault(source, {})):
            vouched = source.traits.files and all(file.vouches() for file in source.traits.files)
            known[digest] = digest(source, self._fingerprint) if vouched else None
        return known[digest] or self.checksums.get(source)

    def name(self, source: Source, *settings: Any) -> str | None:
        """What work on `source` with these settings is saved under, if they can be told from all others."""
        if (text := self._digest(digest, source, settings)) is None:
            return None
        self._names.add(name := f"{self.scope}-{text}" if self.scope else f"{_PREFIX}v2-{text}")
        if self._migrating and (text := self._digest(format_1.digest, source, settings)):
            self._former[name] = f"{self._former.get(self.scope)}-{text}" if self.scope else f"{_PREFIX}{text}"
        return name

    def holds(self, name: str) -> bool:
        return any((self.folder / f"{stem}.npz").is_file() for stem in (name, self._former.get(name, name)))

    def load(self, name: str) -> Any:
        """None if there is nothing of use. Only a newer format is an error."""
        if not (path := self.folder / f"{name}.npz").is_file():
            return self.load(self._former[name]) if name in self._former else None
        try:
            with read_archive(path, "checkpoint", FORMAT) as (header, arrays):
                if header["seal"] != _seal(name, header["tree"], arrays):
                    raise ValueError("its contents are not those that were saved under its name")
                return rebuild(header["tree"], arrays)
        except NewerFormat:
            raise
        except InputError as error:
            self.tell(f"cannot use the damaged checkpoint {path} ({brief(error.__cause__)}); doing its work again")
            return None

    def worth_saving(self, item: Any, seconds: float) -> bool:
        """Whether `seconds` of work are many times what it would take to save `item`."""
        size = weight(item)
        return size is not None and seconds >= PATIENCE * self._slowness * _cost(size)

    def save(self, name: str, item: Any, source: Source) -> bool:
        """Replace the file whole. A full disk does not end the work that the file was to protect."""
        start, arrays = time.monotonic(), dict[str, np.ndarray]()
        self._inputs.check(source)
        tree, temporary = flatten(item, arrays), None
        header = {"tree": tree, "seal": _seal(name, tree, arrays)}
        try:
            self.discard(name, ".*.partial")  # What a run left that was killed while saving.
            descriptor, temporary = tempfile.mkstemp(".partial", f"{name}.", self.folder)  # Private to this user.
            os.close(descriptor)
            write_archive(Path(temporary), "checkpoint", FORMAT, header, arrays)
            os.replace(temporary, self.folder / f"{name}.npz")
        except OSError as error:
            self.tell(f"cannot save a checkpoint in {self.folder} ({error.strerror}); going on without it")
            return False
        finally:
            if temporary:
                Path(temporary).unlink(missing_ok=True)
            self._slowness = (time.monotonic() - start) / _cost(sum(array.nbytes for array in arrays.values()))
        return True

    def discard(self, name: str, ending: str) -> None:
        """Delete the files that have `name` and then the pattern `ending`."""
        for start in {name, self._former.get(name, name)}:
            for path in self.folder.glob(start + ending):
                path.unlink(missing_ok=True)

    def finish(self) -> None:
        """Delete what belongs to this work. Another job may be using the same folder."""
        names = (*self._names, *self._former.values())
        for path in self.folder.glob(f"{_PREFIX}*"):
            if path.name.startswith(names):
                path.unlink(missing_ok=True)
        if others := [name for name in self.found if (self.folder / name).exists()]:
            self.tell(f"left {len(others)} checkpoint files of other data or settings in {self.folder}, unused")

    def resuming(self) -> None:
        self.tell(f"resuming from the checkpoint in {self.folder}")

    def tell(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self._say(message)

    def _digest(self, digest: Callable[..., str | None], source: Source, settings: Any) -> str | None:
        identity = self.identity(source, digest)
        return identity and digest((identity, settings), self._fingerprint)

    def _fingerprint(self, file: Location) -> str:
        """A scratch file has another name in each run, and stands for choices made in decoding it."""
        if not file.name.startswith(SCRATCH_PREFIX):
            return f"{file} {self._inputs.fingerprint(file)}"
        state = file.path + file.fingerprint()
        if state not in self._scratch:
            with open(file.path, "rb") as data:
                self._scratch[state] = hashlib.file_digest(data, "sha256").hexdigest()
        return self._scratch[state]


def weight(item: Any) -> int | None:
    """The bytes of the arrays in `item`, or None if it cannot be saved."""
    arrays: dict[str, np.ndarray] = {}
    try:
        flatten(item, arrays)
    except TypeError:
        return None
    return sum(array.nbytes for array in arrays.values())


def _seal(name: str, tree: Any, arrays: dict[str, np.ndarray]) -> str | None:
    return digest((name, json.dumps(tree), [np.atleast_1d(arrays[key]) for key in sorted(arrays)]))


def _cost(size: int) -> float:
    return 0.003 + size / 4e8
