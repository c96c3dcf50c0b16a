"""A folder of saved work. Each file is named by a digest of its key: input, selection, pass and settings."""

from __future__ import annotations

import json
import tempfile
import time
import weakref
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from bigpca.engine.checkpoint.keys import RECORDS, Fingerprints, digest, tagged
from bigpca.engine.inputs import Inputs
from bigpca.errors import InputError, brief
from bigpca.io.archive import NewerFormat, read_archive, write_archive
from bigpca.io.atomic import staged
from bigpca.io.location import Location
from bigpca.io.locks import remove_tree
from bigpca.io.npy_format import UNREADABLE, member_header, read_member
from bigpca.io.source import Source

FORMAT = 3  # Raise it when a saved value changes its meaning, and convert in `read`.
PATIENCE = 40  # The fewest seconds of work for each second of saving.
_PREFIX = "bigpca-checkpoint-"


class Checkpoints:
    """The user's checkpoint folder, for one call.

    Attributes
    ----------
    found : set of str
        The names of the checkpoint files that were there at the start.
    scope : str
        The name of the Krylov iteration that is running, or "". It starts the names of that iteration's passes.
    checksums : dict
        The checksum of the values of each source that is not `known_by_files`, once a pass has found it.
    """

    def __init__(self, folder: Path, inputs: Inputs, threads: int, say: Callable[[str], None]) -> None:
        self.folder = folder
        self.scope = ""
        self.checksums: dict[Source, str] = {}
        self._inputs = inputs
        self._say = say
        self._by_files: weakref.WeakKeyDictionary[Source, bool] = weakref.WeakKeyDictionary()
        self._identities: weakref.WeakKeyDictionary[Source, str] = weakref.WeakKeyDictionary()
        self._fingerprints = Fingerprints(inputs, threads)
        self._names: set[str] = set()
        self._said: set[str] = set()
        self._slowness = 1.0  # How long the last save took, relative to `_seconds_to_save`.
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise InputError(f"Cannot keep checkpoints in {folder}: {error.strerror}. Choose a folder.") from error
        self.found = {path.name for path in folder.glob(f"{_PREFIX}*")}
        for path in folder.glob(f"{_PREFIX}v3-*.npz"):
            with suppress(*UNREADABLE, OSError), zipfile.ZipFile(path) as archive:
                self._fingerprints.earlier |= _header(archive, path)["files"]

    def known_by_files(self, source: Source) -> bool:
        """Whether its files and its derivation from them identify the values of `source`. No data is read."""
        if source not in self._by_files:
            files: list[Location] = []

            def collect(file: Location) -> str:
                files.append(file)
                return ""

            try:
                digest(source.derivation, collect)
            except TypeError:  # An option has a value that cannot be a part of a key.
                files.clear()
            self._by_files[source] = bool(files) and all(file.has_reliable_fingerprint() for file in files)
        return self._by_files[source]

    def identifies(self, source: Source) -> bool:
        """Whether work on `source` can be given a name."""
        return source in self.checksums or self.known_by_files(source)

    def name(self, source: Source, *key: Any) -> str:
        """Return the file name, without its ending, of the work `key` on `source`. The first call hashes the input."""
        if source not in self.checksums and source not in self._identities:
            try:
                self._identities[source] = digest(
                    (source.derivation, source.shape, source.dtype), self._fingerprints.of
                )
            except OSError as error:
                raise InputError(f"Cannot read {error.filename or 'the input'}: {error.strerror}.") from error
        text = digest((self.checksums.get(source) or self._identities[source], key))
        name = f"{self.scope}-{text}" if self.scope else f"{_PREFIX}v3-{text}"
        self._names.add(name)
        return name

    def holds(self, name: str) -> bool:
        return (self.folder / f"{name}.npz").is_file()

    def load(self, name: str) -> Any:
        """Return what was saved under `name`, or None."""
        return self.read(self.folder / f"{name}.npz") if self.holds(name) else None

    def read(self, path: Path) -> Any:
        """Return the contents of a checkpoint file, or None if it is damaged. Only a newer format is an error."""
        try:
            with read_archive(path, "checkpoint", FORMAT) as (header, arrays):
                # The seal of format 2 cannot be recomputed. The zip file's own checksums cover its contents.
                if not _is_format_2(path) and header["seal"] != digest((path.stem, header["tree"], arrays)):
                    raise ValueError("its contents are not those that were saved under its name")
                return rebuild(header["tree"], arrays)
        except NewerFormat:
            raise
        except InputError as error:
            self.tell(f"cannot use the damaged checkpoint {path} ({brief(error.__cause__)}); doing its work again")
            return None

    def format_2_outlines(self) -> Iterator[tuple[Path, Any]]:
        """Yield each file of format 2 and its contents, with zeros of the same shapes in place of its own."""
        for path in filter(_is_format_2, (self.folder / name for name in sorted(self.found))):
            try:
                with zipfile.ZipFile(path) as archive:
                    header = _header(archive, path)
                    shapes = {name: member_header(archive, name).shape for name in header["arrays"]}
                outline = rebuild(header["tree"], {name: np.broadcast_to(0, shape) for name, shape in shapes.items()})
            except (*UNREADABLE, OSError):
                continue
            yield path, outline

    def worth_saving(self, item: Any, seconds: float) -> bool:
        """Whether `seconds` of work are many times what it would take to save `item`."""
        size = saved_bytes(item)
        return size is not None and seconds >= PATIENCE * self._slowness * _seconds_to_save(size)

    def save(self, name: str, item: Any, source: Source) -> bool:
        """Save `item` under `name`, and return whether that was done. A full disk is no error: the work goes on."""
        start = time.monotonic()
        self._inputs.check(source)
        arrays: dict[str, np.ndarray] = {}
        tree = flatten(item, arrays)
        header = {"tree": tree, "seal": digest((name, tree, arrays)), "files": self._fingerprints.hashes}
        try:
            with staged(self.folder / f"{name}.npz") as path:
                path.touch(mode=0o600)
                write_archive(path, "checkpoint", FORMAT, header, arrays)
        except (OSError, InputError) as error:
            cause = error if isinstance(error, OSError) else error.__cause__
            reason = cause.strerror if isinstance(cause, OSError) else "another run is using it"
            self.tell(f"cannot save a checkpoint in {self.folder} ({reason}); going on without it")
            return False
        finally:
            size = sum(array.nbytes for array in arrays.values())
            self._slowness = (time.monotonic() - start) / _seconds_to_save(size)
        return True

    def discard_passes(self, name: str) -> None:
        """Delete the saved passes of the iteration `name`."""
        for path in self.folder.glob(f"{name}-*"):
            path.unlink(missing_ok=True)

    def finish(self) -> None:
        """Delete what belongs to this work. Another job may be using the same folder."""
        names = tuple(self._names)
        for path in self.folder.glob(f"{_PREFIX}*"):
            if path.name.startswith(names):
                path.unlink(missing_ok=True)
        for stage in self.folder.glob(f".{_PREFIX}*"):  # What a run left that was killed while saving.
            if stage.name.removeprefix(".").startswith(names):
                remove_tree(stage)
        others = [name for name in self.found if (self.folder / name).exists()]
        if others:
            self.tell(
                f"left {len(others)} checkpoint files of other data, settings or releases in {self.folder}, unused"
            )

    def resuming(self) -> None:
        self.tell(f"resuming from the checkpoint in {self.folder}")

    def tell(self, message: str) -> None:
        """Show `message` to the user, unless it has been shown before."""
        if message not in self._said:
            self._said.add(message)
            self._say(message)


def saved_bytes(item: Any) -> int | None:
    """Return the bytes of the arrays in `item`, or None if it cannot be saved."""
    arrays: dict[str, np.ndarray] = {}
    try:
        flatten(item, arrays)
    except TypeError:
        return None
    return sum(array.nbytes for array in arrays.values())


def _header(archive: zipfile.ZipFile, path: Path) -> dict[str, Any]:
    return json.loads(read_member(archive, "header", path.stat().st_size).tobytes())


def _is_format_2(path: Path) -> bool:
    return path.match(f"{_PREFIX}v2-*.npz")


def _seconds_to_save(size: int) -> float:
    """Return how long an ordinary disk takes to save `size` bytes."""
    return 0.003 + size / 4e8


def flatten(item: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Return JSON for `item`, and add its arrays to `arrays`. Raises TypeError for anything that cannot be stored."""
    if isinstance(item, np.ndarray | np.generic) and item.dtype.kind in "biuf":
        name = str(len(arrays))
        arrays[name] = np.asarray(item)
        return ["array" if isinstance(item, np.ndarray) else "scalar", name]
    kind = type(item)
    if item is None or kind in (bool, int, float, str):
        return item
    if kind is dict:
        return ["dict", [flatten(pair, arrays) for pair in item.items()]]
    tag, parts = (kind.__name__, item) if kind in (list, tuple) else tagged(item)
    return [tag, [flatten(part, arrays) for part in parts]]


def rebuild(tree: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Return the item that `flatten` made `tree` of. A record of format 2 comes back as a dict of its fields."""
    if not isinstance(tree, list):
        return tree
    tag, content = tree
    if tag in ("array", "scalar"):
        return arrays[content] if tag == "array" else arrays[content][()]
    if tag == "record":
        return rebuild(content[1], arrays)
    parts = [rebuild(part, arrays) for part in content]
    if tag in RECORDS:
        return RECORDS[tag](*parts)
    return {"list": list, "tuple": tuple, "dict": dict}[tag](parts)
