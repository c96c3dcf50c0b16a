"""Outputs that appear whole or not at all."""

from __future__ import annotations

import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from bigpca.errors import InputError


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

    A second writer that uses the same `folder` and `name` is refused. What a killed writer left is cleared.
    """
    stage = folder / f".{name}.partial"
    new, old = stage / "new", stage / "old"
    try:
        old.mkdir(parents=True, exist_ok=True)
        lock = open(stage / "lock", "wb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another output path.") from error
    with lock:
        if not try_lock(lock):
            raise InputError(f"Another bigpca run is writing to {folder}. Wait for it, or choose another output path.")
        try:
            _restore(old, folder)
            shutil.rmtree(new, ignore_errors=True)
            new.mkdir()
            yield new
            for item in sorted(new.iterdir()):
                if (folder / item.name).is_dir():  # A rename cannot replace a folder.
                    os.replace(folder / item.name, old / item.name)
                os.replace(item, folder / item.name)
        finally:
            _restore(old, folder)
            shutil.rmtree(stage, ignore_errors=True)


def _restore(old: Path, folder: Path) -> None:
    """Put back what was moved aside but never replaced, and delete the rest."""
    for item in old.iterdir():
        if (folder / item.name).exists():
            shutil.rmtree(item, ignore_errors=True)
        else:
            os.replace(item, folder / item.name)


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A path to write in place of `path`, which it replaces if the block ends without an error."""
    path = path.resolve()
    if path.is_dir() and not any((path / marker).exists() for marker in ("zarr.json", ".zarray")):
        raise InputError(f"The output {path} is a folder with other contents. Choose another output path.")
    with staged_files(path.parent, path.name) as folder:
        yield folder / path.name
