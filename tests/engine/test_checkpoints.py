"""Resuming after an interruption, and never from the wrong work."""

import json
import os
import signal
import stat
import subprocess
import sys
from dataclasses import replace

import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.sparse
import zarr

import bigpca
from bigpca.engine import fit as fitting
from bigpca.engine.checkpoint import rounds
from bigpca.engine.checkpoint import store as checkpoints
from bigpca.engine.checkpoint.checksum import checksum
from bigpca.engine.checkpoint.store import rebuild
from bigpca.engine.graph import LocalExecutor
from bigpca.engine.planner.fit import plan_fit
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Runtime
from bigpca.engine.tasks import Layout
from bigpca.io.locks import OwnedFolder
from tests.io.servers import serving
from tests.oracle import assert_matches_svd
from tests.samples import genotypes, matrix, write_bed

X = np.random.default_rng(0).standard_normal((500, 400)) + 3  # A flat spectrum takes many steps.
KRYLOV = {"n_components": 12, "svd_solver": "randomized", "tol": 1e-9, "n_jobs": 1}


class Interrupter:
    """Counts the tiles that are read, and interrupts a fit before a chosen round."""

    def __init__(self, monkeypatch):
        self.left, self.tiles, self.action, run = None, 0, None, LocalExecutor.run

        def counted(threads, source, job, tiles, *rest):
            if self.left == 0:
                self.left = None
                self.action()
            self.left, self.tiles = self.left and self.left - 1, self.tiles + len(tiles)
            return run(threads, source, job, tiles, *rest)

        monkeypatch.setattr(LocalExecutor, "run", counted)

    def stop(self, pca, data, after):
        self.left, self.action = after, lambda: signal.raise_signal(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            pca.fit(data)

    def tiles_of(self, pca, data):
        self.tiles = 0
        pca.fit(data)
        return self.tiles


@pytest.fixture
def interrupter(monkeypatch):
    monkeypatch.setattr(checkpoints, "PATIENCE", 0)  # Work this short is not otherwise worth saving.
    return Interrupter(monkeypatch)


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "x.npy", X)
    return tmp_path / "x.npy"


def stored(kind, folder):
    path = folder / f"x.{kind}"
    if kind == "zarr":
        zarr.create_array(path, data=X, chunks=(200, 400))
    elif kind == "h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("X", data=X, chunks=(200, 400), compression="gzip")
    elif kind == "csv":
        np.savetxt(path, X, delimiter=",")
    elif kind == "bed":
        write_bed(path, genotypes(200, 600))
    else:
        return {"memory": X, "dask": da.from_array(X, chunks=(300, 400)), "sparse": scipy.sparse.csr_array(X)}[kind]
    return path


@pytest.mark.parametrize("kind", ["zarr", "h5", "csv", "bed", "memory", "dask", "sparse"])
def test_a_resumed_iteration_gives_the_same_bits_in_fewer_passes(interrupter, tmp_path, kind):
    data, folder = stored(kind, tmp_path), tmp_path / "saved"
    whole, pca = bigpca.PCA(**KRYLOV).fit(data), bigpca.PCA(**KRYLOV, checkpoint=folder)
    interrupter.stop(pca, data, after=5)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(item.stat().st_mode) for item in folder.iterdir()} == {0o600}
    (folder / "notes.npz").write_text("mine")
    assert pca.fit(data).n_passes_ <= whole.n_passes_ - 3
    np.testing.assert_array_equal(pca.components_, whole.components_)
    assert os.listdir(folder) == ["notes.npz"]


@pytest.mark.parametrize(("solver", "width"), [("covariance", 20), ("covariance", 150), ("tsqr", 20)])
def test_one_long_pass_resumes_from_within(interrupter, tmp_path, monkeypatch, solver, width):
    monkeypatch.setattr(rounds, "FASTEST", 1e5)
    x = matrix(600_000 // width, width)
    np.save(path := tmp_path / "long.npy", x)
    memory = "1MB" if width == 20 else "2.5MB"  # The wider sum is too large to hold beside a round.
    pca = bigpca.PCA(3, svd_solver=solver, memory=memory, n_jobs=1, checkpoint=tmp_path / "saved")
    whole, components = interrupter.tiles_of(pca, path), pca.components_
    interrupter.stop(pca, path, after=2)
    assert 0 < interrupter.tiles_of(pca, path) <= whole - 8
    np.testing.assert_array_equal(pca.components_, components)
    assert_matches_svd(pca, x)


@pytest.mark.parametrize("change", ["file", "rows", "scale", "memory", "dask"])
def test_a_checkpoint_of_other_data_or_settings_is_not_used(interrupter, path, tmp_path, change):
    other, values, options = X[::-1] * np.linspace(1, 2, 400), X.copy(), {}
    before = after = path
    if change == "rows":
        before, after = (bigpca.open(path).select(slice(start, start + 400)) for start in (0, 100))
    elif change in ("memory", "dask"):
        before = after = values if change == "memory" else da.from_array(h5py_like(values), (300, 400), name="same")
    interrupter.stop(bigpca.PCA(**KRYLOV, checkpoint=tmp_path / "saved"), before, after=5)
    if change == "file":
        np.save(path, other)
    elif change == "scale":
        options = {"scale": "std"}
    values[:] = other
    pca = bigpca.PCA(**KRYLOV, **options, checkpoint=tmp_path / "saved").fit(after)
    assert_matches_svd(pca, {"rows": X[100:], "scale": X}.get(change, other), **options)
    assert pca.n_passes_ >= bigpca.PCA(**KRYLOV, **options).fit(after).n_passes_
    assert os.listdir(tmp_path / "saved"), "the other job's work is left alone"


@pytest.mark.parametrize(("solver", "kind"), [("randomized", "zarr"), ("auto", "zarr"), ("auto", "memory")])
def test_an_iteration_resumes_when_the_planner_has_come_to_prefer_another_way(
    interrupter, tmp_path, monkeypatch, capsys, solver, kind
):
    data = stored(kind, tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "plan_fit", lambda request, resources: plan_fit(replace(request, sides=(0,)), resources))
        interrupter.stop(bigpca.PCA(**KRYLOV, checkpoint=tmp_path / "saved"), data, after=5)
    pca = bigpca.PCA(**KRYLOV | {"svd_solver": solver}, checkpoint=tmp_path / "saved").fit(data)
    assert "resuming" in capsys.readouterr().err and not os.listdir(tmp_path / "saved")
    assert_matches_svd(pca, X)


def h5py_like(values):
    """Dask copies a NumPy array, but reads this anew each time."""
    members = {"shape": values.shape, "dtype": values.dtype, "ndim": 2, "__getitem__": lambda _, at: values[at]}
    return type("Stored", (), members)()


def test_several_fits_in_one_call_all_resume(interrupter, path, tmp_path):
    from bigpca.engine.fit import fit
    from bigpca.engine.settings import Settings

    class Both:
        def fit(self, path):
            with Runner(Runtime(n_jobs=1, checkpoint=tmp_path / "saved")) as runner:
                views = bigpca.open(path), bigpca.open(path).select(slice(300))
                self.models = [fit(view, Settings(12, "randomized", tol=1e-9), runner) for view in views]

    (whole := Both()).fit(path)
    interrupter.stop(resumed := Both(), path, after=whole.models[0].n_passes + 3)
    resumed.fit(path)
    assert [model.n_passes for model in resumed.models] == [0, whole.models[1].n_passes - 3]
    for model, expected in zip(resumed.models, whole.models, strict=True):
        np.testing.assert_array_equal(model.components, expected.components)


def test_a_damaged_checkpoint_is_passed_over_and_a_newer_one_refused(interrupter, path, tmp_path, monkeypatch, capsys):
    pca = bigpca.PCA(**KRYLOV, checkpoint=tmp_path / "saved")
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT", 4)
        interrupter.stop(pca, path, after=4)
    with pytest.raises(bigpca.InputError, match=r"checkpoint format 4, .* Upgrade bigpca"):
        pca.fit(path)
    (file,) = (tmp_path / "saved").iterdir()
    file.write_bytes(file.read_bytes()[:5000])
    assert_matches_svd(pca.fit(path), X)
    assert "damaged" in capsys.readouterr().err


SMALL = np.random.RandomState(0).randint(0, 100, (300, 120)).astype(float)  # This generator's stream never changes.


def test_a_store_on_a_web_server_resumes_only_while_its_values_are_the_same(interrupter, tmp_path):
    """The server lists no files, and the one that describes the store does not change with its chunks."""
    store, pca = stored("zarr", tmp_path), bigpca.PCA(**KRYLOV, checkpoint=tmp_path / "saved")
    with serving(tmp_path) as server:
        whole = pca.fit(url := f"{server.url}/x.zarr").n_passes_
        interrupter.stop(pca, url, after=5)
        assert pca.fit(url).n_passes_ < whole
        interrupter.stop(pca, url, after=5)
        zarr.open_array(store)[300:] = 10 * X[300:]
        assert_matches_svd(pca.fit(url), np.vstack([X[:300], 10 * X[300:]]))


def test_files_of_runs_that_were_killed_while_saving_do_not_pile_up(interrupter, path, tmp_path):
    interrupter.stop(pca := bigpca.PCA(**KRYLOV, checkpoint=tmp_path / "saved"), path, after=3)
    (file,) = (tmp_path / "saved").iterdir()
    stage = OwnedFolder(file.parent, f".{file.name}.partial-")
    (stage.path / "new").mkdir()
    (stage.path / "new" / file.name).write_bytes(file.read_bytes()[:5000])
    stage.abandon()
    interrupter.stop(pca, path, after=2)
    assert list((tmp_path / "saved").iterdir()) == [file]


def test_a_checksum_ignores_the_blocks_and_sees_signs_and_order():
    def of(values, tile):
        return checksum(bigpca.open(values), Layout(0, tile, tile[0], 1), Runner(Runtime()))

    assert (
        of(SMALL, (300, 120)) == of(np.asfortranarray(SMALL), (7, 50)) == of(scipy.sparse.csr_array(SMALL), (64, 120))
    )
    assert len({of(x, (64, 120)) for x in (SMALL, -SMALL, SMALL[::-1], SMALL[:, ::-1], SMALL * 2)}) == 5


def test_a_checkpoint_builds_only_bigpcas_own_records():
    with pytest.raises(KeyError):
        rebuild(["Popen", ["true"]], {})


@pytest.mark.parametrize("checkpoint", [None, "saved"])
def test_an_input_that_changes_during_a_fit_is_an_error(interrupter, path, tmp_path, checkpoint):
    interrupter.left, interrupter.action = 3, lambda: np.save(path, X + 1)
    with pytest.raises(bigpca.InputError, match=r"x\.npy changed while it was being read"):
        bigpca.PCA(**KRYLOV, checkpoint=checkpoint and tmp_path / checkpoint).fit(path)


KILLED_AFTER_FIVE_PASSES = """
import os, signal
from bigpca.cli import main
from bigpca.engine import runner
from bigpca.engine.checkpoint import store

store.PATIENCE, run = 0, runner.Runner.run
runner.Runner.run = lambda p, *a, **k: os.kill(os.getpid(), signal.SIGKILL) if p.count > 4.5 else run(p, *a, **k)
main()
"""


def test_the_same_command_resumes_after_its_client_is_killed(client, path, tmp_path):
    from bigpca.cli import commands
    from tests.engine.spies import eventually
    from tests.engine.test_workers import states

    args = [
        *("fit", str(path), "-k12", "--solver=randomized", "--tol=1e-9", "--memory=50GB", f"--out={tmp_path / 'out'}"),
        *(f"--scheduler={client.scheduler.address}", f"--checkpoint={tmp_path / 'saved'}"),
    ]
    killed = subprocess.run([sys.executable, "-c", KILLED_AFTER_FIVE_PASSES, *args], capture_output=True, timeout=180)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    eventually(lambda: not any(client.run(states).values()))
    commands.main(args, standalone_mode=False)
    assert_matches_svd(bigpca.load(tmp_path / "out" / "model.npz"), X)
    whole = bigpca.PCA(**KRYLOV, client=client).fit(path).n_passes_
    assert json.loads((tmp_path / "out" / "summary.json").read_text())["passes"] == whole - 5
    assert not os.listdir(tmp_path / "saved")
