"""Folders that belong to one running process, and the lock between writers that is made of them.

The lock needs no `flock`, which cluster file systems may lack or keep to one node. A process makes a folder whose name
says who owns it, and touches it every second. On the owner's machine its process shows whether the folder is in
use, and on any other the touching does.
"""

from __future__ import annotations

import errno
import hashlib
import os
import random
import re
import secrets
import shutil
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from bigpca.errors import InputError

HEARTBEAT = 1.0  # Seconds between two touches of an owned folder.
LOCK_TIMEOUT = 60.0  # Seconds without a touch, after which a writer on another machine loses its lock.
_TEMPORARY_TIMEOUT = 86_400.0  # The same for temporary files. They block nobody, and their job may be suspended.
_OWNER = r"([0-9a-f]{10})-(\d{1,9})-(\d+)-[0-9a-f]{6}"  # Machine, process, its start time, and a random part.


class OwnedFolder:
    """A new private folder `path` in `parent`, which other runs leave alone until it is closed or this process dies.

    Its name starts with `prefix`, which ends in a hyphen. As a context manager it gives `path`.
    """

    def __init__(self, parent: Path, prefix: str) -> None:
        self._prefix = prefix
        self._pid = os.getpid()
        self._closed = threading.Event()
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
            remove_tree(self.path)
            self._closed.set()

    def abandon(self) -> None:
        """Leave the folder as a killed run would, for the next run to find."""
        self._closed.set()
        with suppress(OSError):
            disown(self.path)

    def others(self) -> list[Path]:
        """Return the other owned folders that have the same parent and prefix."""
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
        touched = _last_touch(other)
        if touched is None:
            return True
        left = timeout - ((_last_touch(self.path) or 0) - touched)  # Both times are by the file server's clock.
        if left > 0 and not wait:
            return False
        if _is_touched_within(other, touched, 3 * HEARTBEAT):
            return _last_touch(other) is None
        left = min(left, timeout) - 3 * HEARTBEAT
        if left > 0:
            print(f"bigpca: waiting {left:.0f} s to be sure that the run that left {other} has ended.", file=sys.stderr)
        return not _is_touched_within(other, touched, left) or _last_touch(other) is None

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
                remove_tree(other)

    def _keep_touching(self) -> None:
        while not self._closed.wait(HEARTBEAT):
            with suppress(OSError):
                os.utime(self.path)


def lock(folder: Path, name: str) -> tuple[OwnedFolder, list[Path]]:
    """Take the lock `name` in `folder`. Return its owned folder, and those that killed runs left under that name.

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


def is_of_this_machine(folder: Path) -> bool:
    """Whether the owner of an owned folder is a process that this one can look up."""
    return _machine() in folder.name


def _machine() -> str:
    """Return a name for the processes that this one can look up by number: those of its host, boot and container."""
    facts = socket.gethostname()
    with suppress(OSError):
        facts += Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid")
    return hashlib.sha256(os.fsencode(facts)).hexdigest()[:10]


def disown(folder: Path) -> Path:
    """Rename an owned folder to say that no process owns it. An owner that was only suspended then finds it gone."""
    prefix, machine, *_ = folder.name.rsplit("-", 4)
    return folder.rename(folder.with_name(f"{prefix}-{machine}-0-0-{secrets.token_hex(3)}"))


def remove_tree(folder: Path) -> None:
    """Delete as much of `folder` as this user can, read-only folders in it too."""
    shutil.rmtree(folder, ignore_errors=True)
    for inner, _, _ in os.walk(folder):
        with suppress(OSError):
            os.chmod(inner, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


def _last_touch(folder: Path) -> float | None:
    """Return when `folder` was last changed, or None if it is gone."""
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
    while _last_touch(folder) == last_touch:
        if time.monotonic() >= deadline:
            return False
        time.sleep(HEARTBEAT / 10)
    return True
