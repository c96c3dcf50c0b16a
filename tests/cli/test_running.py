"""The command line's options for clusters, and plans without data."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import distributed
import numpy as np
import psutil
import pytest

import bigpca
from bigpca.cli import commands
from bigpca.cli.running import running, start_runner
from bigpca.engine.distributed.connect import _workers_folder
from bigpca.resources import parse_size
from tests.engine.spies import eventually
from tests.oracle import assert_matches_svd
from tests.samples import matrix


def parsed(*args):
    return click.command()(running(lambda running: running)).main(list(args), standalone_mode=False)


def listening(*pids):
    return {c.laddr for pid in pids for c in psutil.Process(pid).net_connections() if c.status == "LISTEN"}


def test_local_workers_listen_on_loopback_only_and_with_tls(tmp_path, monkeypatch):
    for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):  # A nanny sets these here too.
        monkeypatch.setenv(name, "1")
    np.save(tmp_path / "x.npy", x := matrix(500, 20))
    before = listening(os.getpid())
    with start_runner(parsed("--workers=1")) as runner:
        client = runner.runtime.client
        addresses = [client.scheduler.address, *client.nthreads()]
        hosts = {address.ip for address in listening(os.getpid(), *client.run(os.getpid).values()) - before}
        assert_matches_svd(bigpca.PCA(2, client=client).fit(tmp_path / "x.npy"), x)
    assert hosts == {"127.0.0.1"} and all(address.startswith("tls://127.0.0.1:") for address in addresses)


def test_ctrl_c_while_workers_start_prints_no_traceback(tmp_path):
    np.save(tmp_path / "x.npy", matrix(500, 20))
    command = [sys.executable, "-m", "bigpca", "fit", "x.npy", "-o", "out", "--workers=1"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, start_new_session=True) as run:
        eventually(lambda: len(psutil.Process(run.pid).children()) > 1)  # The resource tracker, then a worker.
        os.killpg(run.pid, signal.SIGINT)
        assert "Traceback" not in run.communicate()[1]
    assert run.returncode and not (tmp_path / "out").exists()


def test_only_the_workers_folders_of_dead_runs_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with _workers_folder() as living:
        Path(living, "spilled").touch()
        shutil.copytree(living, f"{living.rsplit('-', 3)[0]}-0-0-abcdef")  # Process 0 means that it has no owner.
        shutil.copytree(living, tmp_path / "mine")
        (tmp_path / "bigpca-workers-link").symlink_to(tmp_path / "mine")
        (tmp_path / "bigpca-workers-notes").mkdir()
        with _workers_folder():
            assert os.listdir(living) == os.listdir(tmp_path / "mine") != []
    assert sorted(os.listdir(tmp_path)) == ["bigpca-workers-link", "bigpca-workers-notes", "mine"]


@pytest.mark.parametrize("progress", [True, False])
def test_a_closed_client_is_named_only_where_workers_are_needed(tmp_path, progress):
    np.save(tmp_path / "x.npy", x := matrix(50, 5))
    with distributed.Client(n_workers=0, processes=False, dashboard_address=None, set_as_default=False) as closed:
        pca = bigpca.PCA(2, client=closed, progress=progress)
    assert_matches_svd(pca.fit(x), x)
    np.testing.assert_allclose(pca.transform(x), (x - x.mean(axis=0)) @ pca.components_.T, atol=1e-10)
    with pytest.raises(bigpca.InputError, match="client has been closed"):
        pca.fit(tmp_path / "x.npy")


def test_a_scheduler_file_leads_to_its_workers(client, tmp_path):
    (tmp_path / "scheduler.json").write_text(json.dumps({"address": client.scheduler.address}))
    with start_runner(parsed(f"--scheduler-file={tmp_path / 'scheduler.json'}")) as runner:
        assert runner.runtime.client.nthreads() == client.nthreads()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--workers=2", "--scheduler-file", __file__], "Give one of them"),
        (["--scheduler-file", __file__], "not a scheduler file"),
        (["--tls-cert", __file__], "for --scheduler"),
        (["--scheduler-file", __file__, "--tls-cert", __file__], "together"),
        (["--scheduler-file", __file__, "--tls-cert", __file__, "--tls-ca-file", __file__], "PEM files"),
    ],
)
def test_options_that_cannot_work_are_refused_before_connecting(args, message):
    with pytest.raises(bigpca.InputError, match=message), start_runner(parsed(*args)):
        pass


def test_storage_options_are_json_or_text():
    pairs = ["anon=true", "secret=1e5", "endpoint_url=a=b", 'client_kwargs={"n": 1}']
    expected = {"anon": True, "secret": "1e5", "endpoint_url": "a=b", "client_kwargs": {"n": 1}}
    assert parsed(*(f"--storage-option={pair}" for pair in pairs))["storage_options"] == expected
    assert parsed()["storage_options"] is None


def planned(capsys, *args):
    commands.main(["plan", *map(str, args)], standalone_mode=False)
    return dict(re.findall(r"([^:\n]+): +(.*)", capsys.readouterr().out))


def test_a_biobank_is_planned_without_data_or_workers(capsys):
    plan = planned(capsys, "--shape=500000x6000000", "--genotypes", "-k40", "--workers=64", "--memory=16GB")
    assert "64 workers" in plan["Blocks"] and plan["Solver"].startswith("randomized")
    sizes = re.findall(r"[\d.]+ [MG]B", plan["Peak memory"])
    assert len(sizes) >= 2 and all(parse_size(size) < 16e9 for size in sizes)


def test_a_shape_is_planned_as_a_file_of_that_shape_is(capsys, tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((3000, 400)))
    real = planned(capsys, tmp_path / "x.npy", "--memory=50GB")
    imagined = planned(capsys, "--shape=3,000X400", "--dtype=float64", "--memory=50GB")
    assert all(real[fact] == imagined[fact] for fact in ("Matrix", "Solver", "Blocks", "Passes", "Bytes read"))
    with pytest.raises(bigpca.InputError, match="--maf needs an INPUT"):
        planned(capsys, "--shape=30x40", "--genotypes", "--maf=0.1")
