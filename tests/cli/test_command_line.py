"""The commands, most of them as whole processes."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import termios
from pathlib import Path

import click
import numpy as np
import pytest
import zarr

import bigpca
from bigpca import resources
from bigpca.cli import commands
from bigpca.engine import fit
from bigpca.engine.planner import fit as planner
from bigpca.simulate import simulate
from tests.engine.stores import npy, zarr_store
from tests.oracle import assert_equal_up_to_sign, assert_matches_svd
from tests.samples import command_line, genotypes, matrix, run, shared, write_bed

HM3_EIGENVALUES = [26.1606, 23.3938, 6.91573, 6.04983, 4.4025, 2.65196, 2.46605, 2.30986, 2.26424, 2.21311]


def table(path):
    header, *rows = (line.split("\t") for line in path.read_text().splitlines())
    return header, [row[:2] for row in rows], np.array([row[2:] for row in rows], float)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_fit_plan_and_transform(tmp_path):
    x, out = matrix(500, 30), tmp_path / "out"
    path = npy(x, tmp_path)
    assert "covariance" in run("plan", path, "-k", 3).stdout
    assert "PC3" in run("fit", path, "-k", 3, "--scale", "std", "-o", out).stdout
    pca = bigpca.load(out / "model.npz")
    assert_matches_svd(pca, x, scale="std")
    np.testing.assert_allclose(np.loadtxt(out / "variance.tsv", skiprows=1, usecols=1), pca.explained_variance_)
    np.testing.assert_allclose(zarr.open_array(out / "scores.zarr")[:], pca.transform(x), atol=1e-12)
    run("transform", out / "model.npz", path, "-o", tmp_path / "s.npy")
    np.testing.assert_allclose(np.load(tmp_path / "s.npy"), pca.transform(x), atol=1e-12)
    run("fit", path, "-k", 2, "--no-scores", "-o", out)
    assert sorted(os.listdir(out)) == ["model.npz", "summary.json", "variance.tsv"]  # No scores of the earlier model.


@pytest.mark.parametrize("solver", ["auto", "randomized"])
def test_hapmap3_gives_the_eigenvalues_and_eigenvectors_of_plink2(solver, tmp_path):
    bed = shared("hapmap3_1kg_pair/hm3.bed")
    run("fit", bed, "-k", 10, "-o", tmp_path, "--solver", solver)
    np.testing.assert_allclose(np.loadtxt(tmp_path / "pca.eigenval"), HM3_EIGENVALUES, rtol=5e-6)
    if not shutil.which("plink2"):
        pytest.skip("plink2 is not installed")
    plink = ["plink2", "--bfile", bed.with_suffix(""), "--pca", "10", "meanimpute", "--out", tmp_path / "plink"]
    subprocess.run(plink, check=True, capture_output=True)
    ours, theirs = table(tmp_path / "pca.eigenvec"), table(tmp_path / "plink.eigenvec")
    assert ours[:2] == theirs[:2]
    assert_equal_up_to_sign(ours[2], theirs[2], atol=5e-5)


def test_genotypes_are_fitted_on_the_autosomes(tmp_path):
    x = genotypes(60, 200)
    bed = write_bed(tmp_path / "g.bed", x, chromosome=["1"] * 100 + ["X"] * 20 + ["chr2"] * 70 + ["26"] * 10)
    assert "30 variants" in run("fit", bed, "-k", 2, "-o", tmp_path).stdout
    assert_matches_svd(bigpca.load(tmp_path), x[:, np.r_[:100, 120:190]], scale="binomial", missing="mean")
    np.testing.assert_allclose(np.linalg.norm(table(tmp_path / "pca.eigenvec")[2], axis=0), 1, atol=1e-5)


def test_errors_are_one_message_and_status_2(tmp_path):
    path = npy(matrix(50, 5), tmp_path)
    assert "does not exist" in run("fit", tmp_path / "none.npy", "-o", tmp_path / "out", status=2).stderr
    assert "the minimum is" in run("fit", path, "--memory", "20MB", "-o", tmp_path / "out", status=2).stderr
    assert "overwrite the input" in run("fit", path, "--scores", "x.npy", "-o", tmp_path, status=2).stderr
    assert os.listdir(tmp_path) == ["x.npy"]


def test_the_minimum_that_a_refusal_gives_holds_the_fit_and_its_scores(tmp_path):
    path = zarr_store(matrix(3000, 1200, dtype=np.float32), tmp_path, chunks=(1000, 1200))
    arguments = "fit", path, "-k", 3, "--tol", 0.01, "--scores", "s.parquet", "-o", tmp_path / "out", "--memory"
    minimum = re.search(r"minimum is (\d+ MB)", run(*arguments, "50MB", status=2).stderr)[1]
    assert "PC3" in run(*arguments, minimum).stdout


def test_the_users_own_files_in_the_folder_are_not_replaced(tmp_path):
    (tmp_path / "variance.tsv").write_text("mine")
    assert "would be lost" in run("fit", npy(matrix(50, 5), tmp_path), "-o", tmp_path, status=2).stderr
    assert (tmp_path / "variance.tsv").read_text() == "mine"


def test_a_read_only_folder_is_refused_before_the_fit(tmp_path):
    assert "Cannot write to" in run("fit", npy(matrix(50, 5), tmp_path), "-o", "/proc/out", status=2).stderr


@pytest.mark.parametrize(("room", "rescued"), [(100_000, True), (1000, False)])
def test_a_full_disk_leaves_the_earlier_results_and_the_new_model_if_that_fits(room, rescued, tmp_path):
    path, out = npy(x := matrix(30_000, 8), tmp_path), tmp_path / "out"
    run("fit", path, "-k", 2, "-o", out)
    earlier, model = contents(out), out / "rescued-model.npz"
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))"
    message = run("fit", path, "-k", 3, "-o", out, status=2, first=limit).stderr
    assert "too large" in message and (f"bigpca transform {model}" in message) == rescued
    if rescued:
        assert_matches_svd(pca := bigpca.load(model), x)
        assert pca.n_components_ == 3
    assert {path: data for path, data in contents(out).items() if path != model or not rescued} == earlier
    run("fit", path, "-k", 2, "-o", out)
    assert not model.exists()


ENDLESS_READS = """
import time
from bigpca import cli
from bigpca.engine.tasks import TaskPool

def read(lanes, job, tile, chunk, space):
    print(flush=True)
    while True:
        space.pulse()
        time.sleep(0.01)

TaskPool._read, cli._CLEAN_UP_SECONDS = read, 60
"""


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_a_stopped_run_leaves_the_earlier_results_and_nothing_piles_up(how, tmp_path):
    small, out = npy(matrix(5000, 30), tmp_path), tmp_path / "out"
    run("fit", small, "--no-scores", "-o", out)
    earlier = contents(out)
    command = command_line("fit", small, "-q", "--threads=2", "--scores=s.npy", "-o", out, first=ENDLESS_READS)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline(), process.stderr.read()
            assert "Another bigpca run" in run("fit", small, "-o", out, status=2).stderr
            process.send_signal(how)
            assert b"Traceback" not in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode != 0
    assert earlier.items() <= contents(out).items()
    if how == signal.SIGKILL:
        run("fit", small, "--no-scores", "-o", out)
    assert contents(out).keys() == earlier.keys()


@pytest.fixture
def large(tmp_path_factory):
    simulate(path := tmp_path_factory.mktemp("large") / "x.npy", 400_000, 200)
    yield path
    path.unlink()


def test_peak_memory_is_under_the_budget_for_a_larger_file(large, tmp_path):
    report = "import atexit, runpy; atexit.register(lambda: print(open('/proc/self/status').read())); "
    report += "runpy.run_module('bigpca', run_name='__main__')"
    for arguments in (["fit", large, "-o", tmp_path], ["transform", tmp_path, large, "-o", tmp_path / "s.npy"]):
        command = [sys.executable, "-c", report, *arguments, "--memory", "150MB"]
        status = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1]) < 150e6 < large.stat().st_size / 2


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_is_a_bar_on_a_terminal_and_lines_in_a_log(terminal, tmp_path):
    script = "import bigpca, sys, bigpca.progress as p; p._DELAY = 0; bigpca.PCA(2, progress=%s).fit(sys.argv[1])"
    reader, writer = pty.openpty() if terminal else os.pipe()
    command = [sys.executable, "-c", script % (None if terminal else True), npy(matrix(5000, 30), tmp_path)]
    if terminal:
        termios.tcsetwinsize(writer, (24, 100))
    subprocess.run(command, stderr=writer, check=True)
    os.set_blocking(reader, False)
    shown = os.read(reader, 65_536).decode()
    assert re.search(r"covariance.*about .* left", shown)
    assert ("\r" in shown) == terminal


def test_help_and_a_fit_import_no_more_than_they_need(tmp_path):
    def imported(*arguments):
        lines = run(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr.splitlines()
        return {line.rpartition("|")[2].strip() for line in lines}

    assert "numpy" not in imported("--help")
    heavy = {"sklearn", "pandas", "dask.array", "distributed", "numba", "scipy.linalg", "pyarrow", "matplotlib"}
    assert not heavy & imported("fit", npy(matrix(50, 5), tmp_path), "--no-scores", "-o", tmp_path / "out")


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/slurm/job/step\n", {"slurm/job/memory.max": "3000000", "slurm/job/step/memory.max": "max"}),
        ("4:memory:/job\n0::/\n", {"memory/job/memory.limit_in_bytes": "3000000"}),
    ],
    ids=["v2", "v1"],
)
def test_the_default_budget_is_half_of_a_cgroup_limit(membership, files, tmp_path, monkeypatch):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    resources.permitted_memory.cache_clear()
    try:
        assert 500_000 < bigpca.plan(matrix(50_000, 30), 3).peak_memory <= 1_500_000
    finally:
        resources.permitted_memory.cache_clear()


def fit_genotypes(bed, out, **environment):
    command = [sys.executable, "-m", "bigpca", "fit", bed, "-k", "2", "--solver", "randomized", "-o", out]
    return subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.DEVNULL, cwd=out.parent)


def test_kernels_work_without_avx512_with_many_starts_at_once_and_with_a_damaged_cache(tmp_path):
    x = genotypes(70, 300)
    bed = write_bed(tmp_path / "g.bed", x)
    old = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    processes = [fit_genotypes(bed, tmp_path / f"out{number}", **old) for number in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    victim = next((tmp_path / "cache").rglob("*count_codes*.nbc"))
    victim.write_bytes(victim.read_bytes()[:200])
    assert fit_genotypes(bed, tmp_path / "out4", **old).wait() == 0
    for number in range(5):
        assert_matches_svd(bigpca.load(tmp_path / f"out{number}"), x, scale="binomial", missing="mean")


def test_kernels_work_where_no_cache_folder_is_writable(tmp_path):
    package = shutil.copytree(Path(bigpca.__file__).parent, tmp_path / "bigpca", ignore=lambda *_: ["__pycache__"])
    (package / "blocks" / "kernels" / "__pycache__").write_text("A file in the way stops even root.")
    nowhere = dict.fromkeys(["NUMBA_CACHE_DIR", "HOME", "XDG_CACHE_HOME"], "/dev/null/none")
    assert fit_genotypes(write_bed(tmp_path / "g.bed", genotypes(70, 300)), tmp_path / "out", **nowhere).wait() == 0
    assert json.loads((tmp_path / "out" / "summary.json").read_text())["solver"] == "randomized"
    assert not list(package.rglob("*.nbi"))


def in_process(*arguments):
    commands.main([*map(str, arguments), "--memory", "16GB"], standalone_mode=False)


def test_a_fit_with_scores_is_planned_once(tmp_path, monkeypatch):
    plans, plan_fit = [], planner.plan_fit
    for module in (planner, fit):
        monkeypatch.setattr(module, "plan_fit", lambda *arguments: plans.append(plan_fit(*arguments)) or plans[-1])
    in_process("fit", npy(matrix(50, 5), tmp_path), "-o", tmp_path / "out")
    assert len(plans) == 1 and (tmp_path / "out/scores.zarr").exists()


def test_a_pca_of_raw_counts_or_of_genes_that_are_not_marked_says_so(tmp_path, capsys):
    import anndata

    cells = anndata.AnnData(np.random.default_rng(0).poisson(3, (40, 12)).astype("f4"))
    cells.var["highly_variable"] = np.arange(12) < 6
    cells.write_h5ad(path := tmp_path / "cells.h5ad")
    for command in (["fit", path, "-o", tmp_path / "out"], ["annotate", path]):
        in_process(*command)
        assert re.search("--gene-column highly_variable.*raw counts", capsys.readouterr().out, re.DOTALL)
        in_process(*command, "--log1p", "--gene-column", "highly_variable")
        assert not re.search("--gene-column|raw counts", capsys.readouterr().out)


def test_plinks_options_for_the_input_are_explained(tmp_path):
    assert "cohort.bed" in run("ancestry", "--bfile", "hm3", "-o", tmp_path, status=2).stderr


def test_a_stopped_run_with_a_checkpoint_says_how_to_resume(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(fit, "fit", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(click.Abort):
        in_process("fit", npy(matrix(50, 5), tmp_path), "-o", tmp_path / "out", "--checkpoint", tmp_path / "saved")
    assert "same command" in capsys.readouterr().err


def test_plinks_way_of_naming_the_input_is_explained(tmp_path):
    assert "Give the file by itself" in run("fit", "--bfile=cohort", "-o", tmp_path, status=2).stderr
