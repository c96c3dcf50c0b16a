from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

import bigpca
from bigpca.blocks.base import FEATURES
from bigpca.engine import fit
from bigpca.model.file import load_model, save_model
from tests.genetics.cohorts import command
from tests.samples import genotypes, write_bed


def cohort(folder, stranger):
    x = genotypes(80, 1500, populations=1)
    if stranger:
        x[0] = genotypes(1, 1500, seed=5)
    return write_bed(folder / "g.bed", x)


def forget_shares(path):
    """Make the model as version 0.2.0 stored it."""
    model = load_model(path)
    save_model(replace(model, extras={k: v for k, v in model.extras.items() if k != "largest_shares"}), path)


@pytest.mark.parametrize("solver", ["covariance", "tsqr", "randomized", "on the features"])
def test_a_fit_records_the_largest_share_of_each_component(tmp_path, solver, monkeypatch):
    if solver == "on the features":
        plain, solver = fit.request_for, "randomized"
        monkeypatch.setattr(fit, "request_for", lambda *args: replace(plain(*args), sides=(FEATURES,)))
    pca = bigpca.PCA(2, svd_solver=solver)
    squares = np.asarray(pca.fit_transform(cohort(tmp_path, True))) ** 2
    np.testing.assert_allclose(pca.model_.extras["largest_shares"], squares.max(0) / squares.sum(0), atol=1e-3)


@pytest.mark.parametrize("made_by", ["fit", "old fit", "ancestry", "old ancestry"])
def test_weights_that_reveal_one_person_are_refused_unless_overridden(tmp_path, made_by):
    options = ["--no-outliers"] if made_by.endswith("ancestry") else []
    command(made_by.split()[-1], cohort(tmp_path, True), "-k", 2, "-o", tmp_path / "o", *options)
    if made_by.startswith("old"):
        forget_shares(tmp_path / "o/model.npz")
    if made_by != "old fit":
        (tmp_path / "o/pca.eigenvec").unlink()
    with pytest.raises(bigpca.InputError, match=r"quarter of PC1 is one sample.*--skip-check privacy"):
        command("weights", tmp_path / "o/model.npz", "-o", tmp_path / "w")
    assert not (tmp_path / "w").exists()
    command("weights", tmp_path / "o", "-o", tmp_path / "w", "--skip-check", "privacy")
    assert (tmp_path / "w/pca.weights").exists()


def test_other_weights_are_written_and_a_model_that_cannot_be_checked_says_so(tmp_path, capsys):
    bigpca.PCA(2).fit(cohort(tmp_path, False)).save(tmp_path / "m.npz")
    command("weights", tmp_path / "m.npz", "-o", tmp_path / "w")
    assert capsys.readouterr().err == ""
    forget_shares(tmp_path / "m.npz")
    command("weights", tmp_path / "m.npz", "-o", tmp_path / "w")
    assert "does not record" in capsys.readouterr().err


@pytest.mark.parametrize("stranger", [False, True])
def test_an_old_ancestry_folder_is_judged_by_its_fitted_samples(tmp_path, capsys, stranger):
    x = genotypes(80, 1500, populations=1)
    x[1], x[5] = np.nan, x[4]  # One is filtered out, and one is projected.
    if stranger:
        x[9] = genotypes(1, 1500, seed=5)
    command("ancestry", write_bed(tmp_path / "g.bed", x), "-k", 2, "--no-outliers", "-o", tmp_path / "o")
    path = tmp_path / "o/model.npz"
    forget_shares(path)
    save_model(replace(load_model(path), notes=()), path)
    capsys.readouterr()
    with pytest.raises(bigpca.InputError, match="PC1 is one sample") if stranger else nullcontext():
        command("weights", path, "-o", tmp_path / "w")
    assert capsys.readouterr().err == ""
