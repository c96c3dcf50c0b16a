"""Writing whole or not at all: outputs and checkpoints are made in a stage beside their place, and then renamed.

A stage is a locked `OwnedFolder` with up to three folders in it. `new` is written to, and is renamed `ready` once it is
complete. `old` holds those earlier results that a rename cannot replace, until the new ones are in place.
"""

from __future__ import annotations

import json
import os
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bigpca.errors import InputError
from bigpca.io.locks import disown, is_of_this_machine, lock, remove_tree

_ZARR_FILES = ("zarr.json", ".zarray")
_STAMPS = "marks.json"  # In a stage: for each name that it moves, the stamps of the new item and of the one to replace.
_ACL = "system.posix_acl_access"


def refuse_inputs(output: Path, inputs: Iterable[str]) -> None:
    """Raise if writing `output` would replace one of `inputs`, a part of one, or a folder that holds one."""
    target = output.resolve()
    for name in inputs:
        path = Path(name).resolve()
        linked = target.exists() and path.exists() and target.samefile(path)
        if linked or target.is_relative_to(path) or path.is_relative_to(target):
            raise InputError(f"The output {output} would overwrite the input {name}. Choose another output path.")


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a path to write in place of `path`, which it replaces if the block ends without an error."""
    path = path.resolve()
    if path.is_dir() and not any((path / marker).exists() for marker in _ZARR_FILES):
        raise InputError(f"The output {path} is a folder with other contents. Choose another output path.")
    with staged_files(path.parent, path.name) as folder:
        yield folder / path.name


@contextmanager
def staged_files(folder: Path, name: str = "bigpca", finish: Callable[[], None] | None = None) -> Iterator[Path]:
    """Yield an empty folder whose contents move into `folder` if the block ends without an error.

    They take the permissions of what they replace, and only this user can read them until then. A second writer that
    uses the same `folder` and `name` is refused, up to the end of `finish`, which is called after the move.

    A move that was cut short is completed by the next writer, or withdrawn if one of its names has been written to
    since. Whatever else a killed one left is cleared.
    """
    with _writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        owned, abandoned = lock(folder, name)
    stage = owned.path
    new, ready, old = stage / "new", stage / "ready", stage / "old"
    try:
        for left in filter(owned.has_same_user, abandoned):
            _take_over(left, folder)
        with _writing_to(folder):
            old.mkdir()
            new.mkdir()
        yield new
        if not old.is_dir():
            raise InputError(
                f"This run stood still for so long that another took over {folder}, or its files there were deleted. "
                "Nothing was written. Run it again."
            )
        for item in new.iterdir():
            target = folder / item.name
            with _writing_to(target):
                keep_permissions(item, target)
                if target.is_dir() or (item.is_dir() and target.exists()):  # A rename cannot replace these.
                    os.replace(target, old / item.name)
        stamps = {item.name: [_stamp(item), _stamp(folder / item.name)] for item in new.iterdir()}
        with _writing_to(folder):
            (stage / _STAMPS).write_text(json.dumps(stamps))
            os.replace(new, ready)  # Up to here a failure leaves all the earlier files, and from here all the new.
        _finish_move(ready, old, folder)
        if finish:
            finish()
    finally:
        try:
            _finish_move(ready, old, folder)
        except BaseException:
            owned.abandon()  # The next writer completes the move.
            raise
        owned.close()


def _take_over(left: Path, folder: Path) -> None:
    """Complete or undo the move of a stage that a killed run has `left`, and delete the stage."""
    if not is_of_this_machine(left):  # Its owner may only be suspended.
        with _writing_to(folder), suppress(FileNotFoundError):
            left = disown(left)
    ready = left / "ready"
    if ready.exists() and any(ready.iterdir()):
        _recover(ready, folder)
    _finish_move(ready, left / "old", folder)
    remove_tree(left)


@contextmanager
def _writing_to(path: Path) -> Iterator[None]:
    """Turn an OSError in the block into an InputError that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {path}: {error.strerror}. Make it writable, or choose another place."
        ) from error


def _stamp(path: Path) -> list[int] | None:
    """Return the size and time by which to know a file again, or a Zarr store by its metadata. None if it is absent."""
    if not os.path.lexists(path):
        return None
    metadata = [path / name for name in _ZARR_FILES if (path / name).is_file()]
    status = (metadata[0] if metadata else path).lstat()
    return [status.st_size, status.st_mtime_ns]


def _recover(ready: Path, folder: Path) -> None:
    """Say that a killed run's results will move in, or set them all aside if something has taken the place of one."""
    waiting = set(os.listdir(ready))
    stamps: dict[str, list[list[int] | None]] = {name: [None, None] for name in waiting}
    with suppress(OSError, ValueError):
        stamps |= json.loads(ready.with_name(_STAMPS).read_text())
    new_stamps = {name: pair[0] for name, pair in stamps.items()}
    expected = {name: old if name in waiting else new for name, (new, old) in stamps.items()}
    in_place = stamps.keys() & os.listdir(folder)
    changed = {name for name in in_place if _stamp(folder / name) != expected[name]}
    outcome = "They are moved in now"
    if changed:
        moved_in = in_place - waiting
        if all(_stamp(ready / name) == new_stamps[name] for name in waiting):  # Else it is a copy, with new times.
            moved_in -= changed
        with _writing_to(folder):
            aside = tempfile.mkdtemp(prefix="unfinished-", dir=folder)
            for name in moved_in:
                os.replace(folder / name, ready / name)
            os.replace(ready, aside)
        outcome = f"{min(changed)} has changed since, so that run's files are now in {aside}"
    print(f"bigpca: an earlier run was stopped while it moved its results into {folder}. {outcome}.", file=sys.stderr)


def _finish_move(ready: Path, old: Path, folder: Path) -> None:
    """Move in what is `ready`. Put back what was moved aside but never replaced, and delete the rest."""
    if ready.exists():
        for item in sorted(ready.iterdir()):
            with _writing_to(folder / item.name):
                os.replace(item, folder / item.name)
        ready.rmdir()
    if not old.exists():
        return
    for item in old.iterdir():
        if not (folder / item.name).exists():
            os.replace(item, folder / item.name)
        elif item.is_dir() and not item.is_symlink():
            remove_tree(item)
        else:
            item.unlink()


def keep_permissions(new: Path, old: Path) -> None:
    """Give the file or folder `new` the mode, group and access list of `old`, if that exists.

    In a folder each entry follows the old one of the same name, or else the least readable old one of its kind.
    """
    if not old.exists():
        return
    earlier = {path.relative_to(old): path for path in (old, *old.rglob("*")) if path.exists()}
    by_access = sorted(earlier.values(), key=lambda path: -(path.stat().st_mode & 0o077).bit_count())
    strictest = {path.is_dir(): path for path in by_access}
    for path in (*new.rglob("*"), new):
        model = earlier.get(path.relative_to(new))
        if model is None or model.is_dir() != path.is_dir():
            model = strictest.get(path.is_dir(), old)
        _copy_permissions(model, path)


def _copy_permissions(model: Path, path: Path) -> None:
    wanted, status = model.stat(), path.stat()
    mode = stat.S_IMODE(wanted.st_mode)
    if model.is_dir() != path.is_dir():
        mode &= 0o666
        if path.is_dir():  # Whoever could read the file may enter the folder.
            mode |= (mode & 0o444) >> 2
    if wanted.st_uid != status.st_uid and os.getuid() == 0:
        with suppress(OSError):
            os.chown(path, wanted.st_uid, -1)
    if sys.platform == "linux":  # Where there is a list, the group's bits are only its upper bound.
        with suppress(OSError):
            os.removexattr(path, _ACL)
        with suppress(OSError):
            os.setxattr(path, _ACL, os.getxattr(model, _ACL))
    if wanted.st_gid != status.st_gid:
        try:
            os.chown(path, -1, wanted.st_gid)
        except OSError:  # This user is not in that group. The group that it gets may do no more than everyone.
            mode &= ~0o070 | (mode & 0o007) << 3
    if mode != stat.S_IMODE(path.stat().st_mode):
        os.chmod(path, mode)
