"""Earlier results stay whole when a run is killed while it writes, or may not write."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import bigpca
from bigpca.cli import commands
from bigpca.io.atomic import staged_files
from tests.samples import matrix

# Kills itself at the call of a function whose number it is given.
KILLER = """
import itertools, os, signal, sys
calls = itertools.count(1)

def fatal(function):
    return lambda *a, **k: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == int(last) else function(*a, **k)

last = sys.argv.pop(1)
"""
MOVING = """
from pathlib import Path
from bigpca.io.atomic import staged_files
os.replace = fatal(os.replace)
with staged_files(Path(sys.argv[1])) as stage:
    (stage / "folder").mkdir()
    for name in ("a", "folder/b", "z"):
        (stage / name).write_text("new")
"""
FITTING = """
from bigpca.cli import main
os.fsync = fatal(os.fsync)
main()
"""
# Root may write anywhere. The libraries are imported first, by a run, since another user may not be able to read them.
AS_A_USER = """
import os, sys
from bigpca.cli import commands, main
commands.main([*sys.argv[1:-1], "first"], standalone_mode=False)
if os.getuid() == 0:
    os.setuid(65534)
main()
"""


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def python(script, *args, **options):
    return subprocess.run([sys.executable, "-c", script, *map(str, args)], capture_output=True, text=True, **options)


def fit(folder, k, out="out"):
    np.save(folder / "x.npy", matrix(50, 5))
    return ["fit", str(folder / "x.npy"), f"-k{k}", "--memory=50GB", "-o", str(folder / out)]


def test_a_kill_at_any_rename_leaves_all_the_old_files_or_all_the_new_to_the_next_run(tmp_path):
    names, found = ["a", "folder/b", "z"], []
    for last in itertools.count(1):
        ((out := tmp_path / str(last)) / "folder").mkdir(parents=True)
        for name in names:
            (out / name).write_text("old")
        status = python(KILLER + MOVING, last, out).returncode
        assert status in (0, -signal.SIGKILL)
        with pytest.raises(ZeroDivisionError), staged_files(out):
            raise ZeroDivisionError
        assert contents(out) in [dict.fromkeys(names, text) for text in (b"old", b"new")]
        found.append((out / "a").read_text())
        if status == 0:
            break
    assert set(found[:-1]) == {"old", "new"}


@pytest.mark.parametrize("name", ["a", "folder/b"])
def test_what_is_restored_after_a_kill_is_kept_and_does_not_block_the_folder(name, tmp_path, capsys):
    (tmp_path / "folder").mkdir()
    for earlier in ("a", "folder/b"):
        (tmp_path / earlier).write_text("old")
    assert python(KILLER + MOVING, 3, tmp_path).returncode == -signal.SIGKILL
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("restored")
    with staged_files(tmp_path) as stage:
        (stage / "y").write_text("later")
    (aside,) = tmp_path.glob("unfinished-*")
    assert str(aside) in capsys.readouterr().err
    kept = {f"{aside.name}/{file}": b"new" for file in ("a", "folder/b", "z")}
    assert contents(tmp_path) == {"a": b"old", "folder/b": b"old", name: b"restored", "y": b"later"} | kept


@pytest.fixture(scope="module")
def half_moved(tmp_path_factory):
    """A folder in which `a` is new, and `z` still old."""
    ((out := tmp_path_factory.mktemp("half")) / "folder").mkdir()
    for name in ("a", "folder/b", "z"):
        (out / name).write_text("old")
    assert python(KILLER + MOVING, 4, out).returncode == -signal.SIGKILL
    assert [(out / name).read_text() for name in "az"] == ["new", "old"]
    return out


@pytest.mark.parametrize(
    ("restored", "times_kept", "stay", "aside"),
    [
        (None, True, {"a": b"new", "folder/b": b"new", "z": b"new"}, []),
        (None, False, {"folder/b": b"old", "z": b"old"}, ["a", "folder/b", "z"]),
        ("z", True, {"folder/b": b"old", "z": b"restored"}, ["a", "folder/b", "z"]),
        ("a", True, {"a": b"restored", "folder/b": b"old", "z": b"old"}, ["folder/b", "z"]),
    ],
)
def test_two_runs_do_not_mix_in_a_folder_that_was_copied_or_restored(
    half_moved, tmp_path, restored, times_kept, stay, aside
):
    out = shutil.copytree(half_moved, tmp_path / "out")
    for path in () if times_kept else out.rglob("*"):
        os.utime(path, (1e9, 1e9))
    if restored:
        (out / restored).write_text("restored")
    with staged_files(out):
        pass
    assert contents(out) == stay | {f"{f.name}/{name}": b"new" for f in out.glob("unfinished-*") for name in aside}
    assert len(contents(out)) == len(stay) + len(aside)


def test_a_recovery_that_fails_changes_nothing(half_moved, tmp_path, monkeypatch):
    out = shutil.copytree(half_moved, tmp_path / "out")
    (out / "z").write_text("restored")
    before = contents(out)
    monkeypatch.setattr(tempfile, "mkdtemp", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    with pytest.raises(bigpca.InputError, match="No space"), staged_files(out):
        pass
    assert contents(out) == before


def test_kills_while_the_model_is_written_leave_the_earlier_results_and_nothing_piles_up(tmp_path):
    commands.main(fit(tmp_path, 2), standalone_mode=False)
    earlier, left = contents(out := tmp_path / "out"), []
    for _ in range(2):
        assert python(KILLER + FITTING, 1, *fit(tmp_path, 3)).returncode == -signal.SIGKILL
        assert earlier.items() < contents(out).items()
        left.append(len(contents(out)))
    commands.main(fit(tmp_path, 3), standalone_mode=False)
    assert left[0] == left[1] and not list(out.glob(".*")) and bigpca.load(out).n_components_ == 3


@pytest.mark.parametrize("locked", ["out", "out/scores.zarr"])
def test_a_read_only_folder_is_named_and_keeps_its_results(locked):
    with tempfile.TemporaryDirectory() as name:  # pytest's folders are closed to other users.
        folder = Path(name)
        commands.main(fit(folder, 2), standalone_mode=False)
        earlier, arguments = contents(folder / "out"), fit(folder, 3)
        for path in (folder, *folder.rglob("*")):
            os.chmod(path, 0o555 if path == folder / locked else 0o777)
        child = python(AS_A_USER, *arguments, cwd=folder)
        assert child.returncode == 2 and f"{folder / locked}: Permission denied. Make" in child.stderr, child.stderr
        if locked != "out":
            (folder / "out" / "rescued-model.npz").unlink()
        assert contents(folder / "out") == earlier
