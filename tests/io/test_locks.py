"""Writers and scratch files on a file system that several machines share, and the permissions of results."""

import os
import signal
import stat
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import numpy as np
import pytest

import bigpca
from bigpca.io import locks
from bigpca.io.atomic import staged, staged_files
from bigpca.io.scratch import ScratchFile

ELSEWHERE = """
import socket, sys
from pathlib import Path
from bigpca.io import atomic, locks
socket.gethostname, locks.HEARTBEAT = lambda: sys.argv[2], 0.02
"""
WRITER = """
with atomic.staged_files(Path(sys.argv[1])) as stage:
    (stage / "a").write_text("first")
    input("ready\\n")
    stage.mkdir(parents=True, exist_ok=True)
    (stage / "b").write_text("first")
"""
HOLDER = """
with locks.OwnedFolder(Path(sys.argv[1]), "bigpca-scratch-"):
    input("ready\\n")
"""


@pytest.fixture(autouse=True)
def quick_and_without_flock(monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT", 0.1)
    monkeypatch.delattr("fcntl.flock")


@contextmanager
def running(script, folder, host="another-node"):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", ELSEWHERE + script, folder, host], text=True, **pipes) as child:
        try:
            assert child.stdout.readline() == "ready\n"
            yield child
        finally:
            child.kill()


def write(folder, text):
    with staged_files(folder) as stage:
        for name in "ab":
            (stage / name).write_text(text)


def texts(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_a_writer_on_another_machine_is_not_disturbed(tmp_path):
    with running(WRITER, tmp_path) as child:
        with pytest.raises(bigpca.InputError, match="Another bigpca run"):
            write(tmp_path, "second")
        child.communicate("\n")
    assert texts(tmp_path) == {"a": "first", "b": "first"}


def test_a_suspended_writer_on_this_machine_keeps_its_lock(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LOCK_TIMEOUT", 0)
    with running(WRITER, tmp_path, os.uname().nodename) as child:
        child.send_signal(signal.SIGSTOP)
        with pytest.raises(bigpca.InputError, match="Another bigpca run"):
            write(tmp_path, "second")


def test_a_silent_writer_on_another_machine_loses_its_lock_and_can_add_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LOCK_TIMEOUT", 0.2)
    with running(WRITER, tmp_path) as child:
        child.send_signal(signal.SIGSTOP)
        write(tmp_path, "second")
        child.send_signal(signal.SIGCONT)
        assert "another took over" in child.communicate("\n")[1]
    assert texts(tmp_path) == {"a": "second", "b": "second"}


def test_of_writers_that_start_together_one_at_a_time_gets_in(tmp_path):
    start, inside, most = threading.Barrier(6), [], []

    def attempt():
        start.wait()
        with suppress(bigpca.InputError), staged_files(tmp_path):
            inside.append(1)
            threading.Event().wait(0.05)
            most.append(len(inside))
            inside.pop()

    threads = [threading.Thread(target=attempt) for _ in range(6)]
    for method in ("start", "join"):
        for thread in threads:
            getattr(thread, method)()
    assert set(most) == {1} and not list(tmp_path.iterdir())


@pytest.mark.parametrize("here", [True, False])
def test_scratch_files_are_cleared_only_after_their_run_has_ended(here, tmp_path, monkeypatch):
    monkeypatch.setenv("BIGPCA_SCRATCH", str(tmp_path))
    with running(HOLDER, tmp_path, os.uname().nodename if here else "another-node"):
        (theirs,) = tmp_path.iterdir()
        ScratchFile()
        assert theirs.exists()
    ScratchFile()
    assert theirs.exists() != here  # Elsewhere it might be suspended.
    if not here:
        os.utime(theirs, (1e9, 1e9))
        ScratchFile()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["scores.tsv", "scores.zarr"])
def test_a_second_run_keeps_modes_and_groups(name, tmp_path):
    x, out = np.random.default_rng(0).normal(size=(30, 4)), tmp_path / name
    group = 12345 if os.getuid() == 0 else max(os.getgroups(), default=os.getgid())
    bigpca.PCA(2).fit_transform(x, out=out)
    for path in (out, *out.rglob("*")):
        os.chown(path, -1, group)
        path.chmod(0o750 if path.is_dir() else 0o640)
    for chunk in out.glob("c/*/*"):  # So the new chunks have no namesakes.
        chunk.unlink()
    bigpca.PCA(3).fit_transform(x, out=out)
    for path in (out, *out.rglob("*")):
        assert (stat.S_IMODE(path.stat().st_mode), path.stat().st_gid) == (0o750 if path.is_dir() else 0o640, group)


def test_a_group_that_cannot_be_kept_does_not_pass_its_rights_to_another(tmp_path, monkeypatch):
    if os.getuid():
        pytest.skip("Only root can make a file of a foreign group.")
    (out := tmp_path / "a").touch(0o640)
    os.chown(out, -1, 12345)

    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "chown", refuse)
    with staged(out) as path:
        path.touch()
    assert stat.S_IMODE(out.stat().st_mode) == 0o600


def test_only_the_user_can_reach_staged_files_and_a_first_run_follows_the_umask(tmp_path):
    (tmp_path / "plain").touch()
    with staged(tmp_path / "a") as path:
        path.touch()
        (stage,) = tmp_path.glob(".*")
        assert path.is_relative_to(stage) and not stage.stat().st_mode & 0o077
    assert (tmp_path / "a").stat().st_mode == (tmp_path / "plain").stat().st_mode
