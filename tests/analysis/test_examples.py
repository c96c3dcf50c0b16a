import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr

import bigpca
from bigpca.simulate import STRENGTHS, simulate

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run an example in an empty folder, and return its variables."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    return run


def test_the_notebook_keeps_the_planted_components(run, tmp_path, client):
    simulate(path := tmp_path / "x.npy", 3000, 40)
    run("hpc_notebook.py", path, client.scheduler.address)
    scores = zarr.open_array("hpc-example/scores.zarr")[:]
    assert scores.shape == (3000, len(STRENGTHS))
    np.testing.assert_allclose(scores, bigpca.load("hpc-example/model.npz").transform(np.load(path)), atol=1e-3)


def test_the_gwas_covariates_remove_the_inflation(run):
    found = run("gwas.py")
    assert found["before"] > 2 and found["after"] == pytest.approx(1, abs=0.15)
    assert len(Path("gwas-example/covariates.tsv").read_text().splitlines()) == 401


def test_the_cells_cluster_by_kind(run):
    found = run("single_cell.py")
    assert len(set(zip(found["kind"], found["clusters"], strict=True))) == len(set(found["clusters"])) == 3


def test_a_few_eigenimages_hold_most_of_the_digits(run):
    assert run("eigenimages.py")["errors"][24] < 0.1
    assert Path("eigenimages.png").read_bytes().startswith(b"\x89PNG")


def test_lsa_finds_documents_of_the_querys_topic(run):
    assert set(run("lsa.py")["nearest"] % 3) == {0}


def test_the_pipelines_classify_and_embed_the_digits(run):
    found = run("pipeline.py")
    assert found["accuracy"] > 0.95 and found["trust"] > 0.9
