"""Outputs that appear whole or not at all, and the lock that keeps two writers apart.

The lock needs no `flock`, which cluster file systems may lack or keep to one node. A process makes a folder whose name
says who owns it, and touches it every second. On the owner's machine its process shows whether the folder is in
use, and on any other the touching does.
"""

from __future__ import annotations

import errno
import hashlib
import json
import os
import random
import re
import secrets
import shutil
import socket
import stat
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from bigpca.errors import InputError

HEARTBEAT = 1.0  # Seconds between two touches of an owned folder.
LOCK_TIMEOUT = 60.0  # Seconds without a touch, after which a writer on another machine loses its lock.
_TEMPORARY_TIMEOUT = 86_400.0  # The same for temporary files. They block nobody, and their job may be suspended.
_OWNER = r"([0-9a-f]{10})-(\d{1,9})-(\d+)-[0-9a-f]{6}"  # Machine, process, its start time, and a random part.
_ZARR_FILES = ("zarr.json", ".zarray")
_MARKS = "marks.json"  # In a stage: for each name that it moves, the mark of the new item and of the one to replace.
_ACL = "system.posix_acl_access"


class OwnedFolder:
    """A new private folder `path` in `parent`, which other runs leave alone until it is closed or this process dies.

    Its name starts with `prefix`, which ends in a hyphen. As a context manager it gives `path`.
    """

    def __init__(self, parent: Path, prefix: str) -> None:
        self._prefix, self._pid, self._closed = prefix, os.getpid(), threading.Event()
        owner = f"{_machine()}-{self._pid}-{psutil.Process().create_time():.0f}-{secrets.token_hex(3)}"
        self.path = parent.absolute() / f"{prefix}{owner}"
        self.path.mkdir(mode=0o700)
        threading.Thread(target=self._keep_touching, name="bigpca-heartbeat", daemon=True).start()

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Delete the folder, unless this is a forked copy of its owner."""
        if os.getpid() == self._pid:
            _remove_tree(self.path)
            self._closed.set()

    def abandon(self) -> None:
        """Leave the folder as a killed run would, for the next run to find."""
        self._closed.set()
        with suppress(OSError):
            _disown(self.path)

    def others(self) -> list[Path]:
        """The other owned folders that have the same parent and prefix."""
        pattern = re.compile(re.escape(self._prefix) + _OWNER)
        names = filter(pattern.fullmatch, os.listdir(self.path.parent))
        return [self.path.with_name(name) for name in sorted(names) if name != self.path.name]

    def is_abandoned(self, other: Path, timeout: float, wait: bool) -> bool:
        """Whether the owner of `other` has ended, or is on another machine and has not touched it for `timeout` s.

        With `wait`, a doubtful one is watched until it is touched or its time runs out.
        """
        machine, pid, start, _ = other.name.removeprefix(self._prefix).split("-")
        if pid == "0":
            return True
        if machine == _machine():
            try:
                process = psutil.Process(int(pid))
                if process.status() == psutil.STATUS_ZOMBIE:
                    return True
                if abs(process.create_time() - int(start)) < 2:  # Else the number is reused, or the clock was set.
                    return False
            except psutil.NoSuchProcess:
                return True
            except psutil.AccessDenied:
                pass
        if (touched := _touched(other)) is None:
            return True
        left = timeout - ((_touched(self.path) or 0) - touched)  # Both times are by the file server's clock.
        if left > 0 and not wait:
            return False
        if _is_touched_within(other, touched, 3 * HEARTBEAT):
            return _touched(other) is None
        if (left := min(left, timeout) - 3 * HEARTBEAT) > 0:
            print(f"bigpca: waiting {left:.0f} s to be sure that the run that left {other} has ended.", file=sys.stderr)
        return not _is_touched_within(other, touched, left) or _touched(other) is None

    def has_same_user(self, other: Path) -> bool:
        """Whether `other` is a real folder of this user's, and so can be trusted and entered."""
        try:
            return not other.is_symlink() and other.stat().st_uid == self.path.stat().st_uid
        except OSError:
            return False

    def clear_abandoned(self) -> None:
        """Delete the folders with this prefix that this user's killed runs left."""
        for other in self.others():
            if self.has_same_user(other) and self.is_abandoned(other, _TEMPORARY_TIMEOUT, wait=False):
                _remove_tree(other)

    def _keep_touching(self) -> None:
        while not self._closed.wait(HEARTBEAT):
            with suppress(OSError):
                os.utime(self.path)


def _machine() -> str:
    """A name for the processes that this one can look up by number: those of its host, boot and container."""
    facts = socket.gethostname()
    with suppress(OSError):
        facts += Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid")
    return hashlib.sha256(os.fsencode(facts)).hexdigest()[:10]


def _disown(folder: Path) -> Path:
    """Rename an owned folder to say that no process owns it. An owner that was only suspended then finds it gone."""
    prefix, machine, *_ = folder.name.rsplit("-", 4)
    return folder.rename(folder.with_name(f"{prefix}-{machine}-0-0-{secrets.token_hex(3)}"))


def _remove_tree(folder: Path) -> None:
    """Delete as much of `folder` as this user can, read-only folders in it too."""
    shutil.rmtree(folder, ignore_errors=True)
    for inner, _, _ in os.walk(folder):
        with suppress(OSError):
            os.chmod(inner, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


def _touched(folder: Path) -> float | None:
    """When `folder` was last changed, or None if it is gone."""
    with suppress(OSError):
        os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))  # Opening makes NFS ask its server again.
    try:
        return folder.lstat().st_mtime
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE):
            raise
        return None


def _is_touched_within(folder: Path, last_touch: float, seconds: float) -> bool:
    """Wait until `folder` is touched again or deleted. False if neither happens within `seconds`."""
    deadline = time.monotonic() + seconds
    while _touched(folder) == last_touch:
        if time.monotonic() >= deadline:
            return False
        time.sleep(HEARTBEAT / 10)
    return True


def _lock(folder: Path, name: str) -> tuple[OwnedFolder, list[Path]]:
    """The only owned folder in use for `name` in `folder`, and those that killed runs left.

    Each run makes its own folder before it looks for others, so of two runs at least one sees the other. If both do,
    both step back and try again under new names.
    """
    rival = None
    while not (rival and rival.exists()):
        owned = OwnedFolder(folder, f".{name}.partial-")
        try:
            others = owned.others()
            rival = next((other for other in others if not owned.is_abandoned(other, LOCK_TIMEOUT, wait=True)), None)
        except BaseException:
            owned.close()
            raise
        if rival is None:
            return owned, others
        owned.close()
        time.sleep(random.SystemRandom().uniform(0.01, 0.1))
    raise InputError(f"Another bigpca run is writing to {folder}. Wait for it, or choose another output path.")


def refuse_inputs(output: Path, inputs: Iterable[str]) -> None:
    """Raise if writing `output` would replace one of `inputs`, a part of one, or a folder that holds one."""
    target = output.resolve()
    for name in inputs:
        path = Path(name).resolve()
        linked = target.exists() and path.exists() and target.samefile(path)
        if linked or target.is_relative_to(path) or path.is_relative_to(target):
            raise InputError(f"The output {output} would overwrite the input {name}. Choose another output path.")


@contextmanager
def staged_files(folder: Path, name: str = "bigpca", finish: Callable[[], None] | None = None) -> Iterator[Path]:
    """An empty folder whose contents move into `folder` if the block ends without an error.

    They take the permissions of what they replace, and only this user can read them until then. A second writer that
    uses the same `folder` and `name` is refused, up to the end of `finish`, which is called after the move.

    A move that was cut short is completed by the next writer, or withdrawn if one of its names has been written to
    since. Whatever else a killed one left is cleared.
    """
    with _writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        owned, abandoned = _lock(folder, name)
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
            with _writing_to(target := folder / item.name):
                keep_permissions(item, target)
                if target.is_dir() or (item.is_dir() and target.exists()):  # A rename cannot replace these.
                    os.replace(target, old / item.name)
        marks = {item.name: [_mark(item), _mark(folder / item.name)] for item in new.iterdir()}
        with _writing_to(folder):
            (stage / _MARKS).write_text(json.dumps(marks))
            os.replace(new, ready)  # Up to here a failure leaves all the earlier files, and from here all the new.
        _settle(ready, old, folder)
        if finish:
            finish()
    finally:
        try:
            _settle(ready, old, folder)
        except BaseException:
            owned.abandon()  # The next writer completes the move.
            raise
        owned.close()


def _take_over(left: Path, folder: Path) -> None:
    """Settle and delete the stage that a killed run `left`."""
    if _machine() not in left.name:  # Its owner may only be suspended.
        with _writing_to(folder), suppress(FileNotFoundError):
            left = _disown(left)
    if (ready := left / "ready").exists() and any(ready.iterdir()):
        _recover(ready, folder)
    _settle(ready, left / "old", folder)
    _remove_tree(left)


def keep_permissions(new: Path, old: Path) -> None:
    """Give the file or folder `new` the mode, group and access list of `old`, if that exists.

    In a folder each entry follows its namesake, or else the least readable of the old entries of its kind.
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
        mode = mode & 0o666 | ((mode & 0o444) >> 2 if path.is_dir() else 0)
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
    for item in old.iterdir() if old.exists() else ():
        if not (folder / item.name).exists():
            os.replace(item, folder / item.name)
        elif item.is_dir() and not item.is_symlink():
            _remove_tree(item)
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
