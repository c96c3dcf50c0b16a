"""Outputs that appear whole or not at all."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from bigpca.errors import InputError

_ZARR_FILES = ("zarr.json", ".zarray")
_MARKS = "marks.json"  # In a stage: for each name that it moves, the mark of the new item and of the one to replace.


def try_lock(file: IO[bytes], without_locks: bool = True) -> bool:
    """Lock `file` until it is closed or this process dies. False if it is locked already."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # Some cluster file systems have no locks.
        return without_locks
    return True


def refuse_inputs(output: Path, inputs: Iterable[str]) -> None:
    """Raise if writing `output` would replace one of `inputs`, a part of one, or a folder that holds one."""
    target = output.resolve()
    for name in inputs:
        path = Path(name).resolve()
        linked = target.exists() and path.exists() and target.samefile(path)
        if linked or target.is_relative_to(path) or path.is_relative_to(target):
            raise InputError(f"The output {output} would overwrite the input {name}. Choose another output path.")


@contextmanager
def staged_files(folder: Path, name: str = "bigpca") -> Iterator[Path]:
    """An empty folder whose contents move into `folder` if the block ends without an error.

    A second writer that uses the same `folder` and `name` is refused. A move that was cut short is completed by the
    next writer, or withdrawn if one of its names has been written to since. Whatever else a killed one left is cleared.
    """
    stage = folder / f".{name}.partial"
    new, ready, old = stage / "new", stage / "ready", stage / "old"
    with _writing_to(folder):
        old.mkdir(parents=True, exist_ok=True)
        lock = open(stage / "lock", "wb")  # noqa: SIM115
    with lock:
        if not (try_lock(lock) and old.exists()):  # A writer that has just ended has taken the stage with it.
            raise InputError(f"Another bigpca run is writing to {folder}. Wait for it, or choose another output path.")
        if ready.exists() and any(ready.iterdir()):
            _recover(ready, folder)
        try:
            _settle(ready, old, folder)
            shutil.rmtree(new, ignore_errors=True)
            new.mkdir()
            yield new
            for item in new.iterdir():  # A rename cannot replace a folder, nor a folder a file.
                if (target := folder / item.name).is_dir() or (item.is_dir() and target.exists()):
                    with _writing_to(target):
                        os.replace(target, old / item.name)
            marks = {item.name: [_mark(item), _mark(folder / item.name)] for item in new.iterdir()}
            (stage / _MARKS).write_text(json.dumps(marks))
            os.replace(new, ready)  # Up to here a failure leaves all the earlier files, and from here all the new.
        finally:
            _settle(ready, old, folder)
            shutil.rmtree(stage, ignore_errors=True)


@contextmanager
def _writing_to(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {path}: {error.strerror}. Make it writable, or choose another place."
        ) from error


def _mark(path: Path) -> list[int] | None:
    """The size and time by which to know a file again, or a Zarr store by its metadata. None if there is nothing."""
    if not os.path.lexists(path):
        return None
    status = next((item for name in _ZARR_FILES if (item := path / name).is_file()), path).lstat()
    return [status.st_size, status.st_mtime_ns]


def _recover(ready: Path, folder: Path) -> None:
    """Say that a killed run's results will move in, or set them all aside if something has taken the place of one."""
    waiting, outcome = set(os.listdir(ready)), "They are moved in now"
    marks: dict[str, list[list[int] | None]] = {name: [None, None] for name in waiting}
    with suppress(OSError, ValueError):
        marks |= json.loads(ready.with_name(_MARKS).read_text())
    there = marks.keys() & os.listdir(folder)
    if changed := {name for name in there if _mark(folder / name) != marks[name][name in waiting]}:
        copied = any(_mark(ready / name) != marks[name][0] for name in waiting)  # Then times tell nothing.
        with _writing_to(folder):
            aside = tempfile.mkdtemp(prefix="unfinished-", dir=folder)
            for name in there - waiting - (set() if copied else changed):
                os.replace(folder / name, ready / name)
            os.replace(ready, aside)
        outcome = f"{min(changed)} has changed since, so that run's files are now in {aside}"
    print(f"bigpca: an earlier run was stopped while it moved its results into {folder}. {outcome}.", file=sys.stderr)


def _settle(ready: Path, old: Path, folder: Path) -> None:
    """Move in what is `ready`. Put back what was moved aside but never replaced, and delete the rest."""
    if ready.exists():
        for item in sorted(ready.iterdir()):
            with _writing_to(folder / item.name):
                os.replace(item, folder / item.name)
        ready.rmdir()
    for item in old.iterdir():
        if not (folder / item.name).exists():
            os.replace(item, folder / item.name)
        elif item.is_dir() and not item.is_symlink():
            shutil.rmtree(item, ignore_errors=True)
        else:
            item.unlink()


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A path to write in place of `path`, which it replaces if the block ends without an error."""
    path = path.resolve()
    if path.is_dir() and not any((path / marker).exists() for marker in _ZARR_FILES):
        raise InputError(f"The output {path} is a folder with other contents. Choose another output path.")
    with staged_files(path.parent, path.name) as folder:
        yield folder / path.name
