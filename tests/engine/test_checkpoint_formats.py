"""Checkpoints outlive the release that wrote them. If a test here fails, mend the code, not the fixtures.

Each fixture is a fit of X with FIT that was stopped: "iterating" after four Krylov steps, "finished" after the last,
"pass" after the covariance pass. Those in checkpoint-2 were written by bigpca 0.2.0, and "wide" is of WIDE.
"""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import bigpca
from tests.oracle import assert_matches_svd

FIXTURES = Path(__file__).parents[1] / "fixtures"
X = np.random.RandomState(0).randint(0, 100, (300, 120)).astype(float)  # This generator's stream never changes.
WIDE = (np.random.RandomState(1).randint(0, 100, (130, 2500)) * np.linspace(1, 2, 130)[:, None]).astype("f4")
FIT = {"n_components": 3, "svd_solver": "randomized", "tol": 1e-9, "n_jobs": 1, "memory": "1GB"}


@pytest.fixture
def fit(tmp_path, capsys):
    def fit(fixture, x, selection=None, **options):
        """The fitted estimator, whether it resumed, and the files left in the checkpoint folder."""
        folder = shutil.copytree(FIXTURES / fixture, tmp_path / "saved")
        np.save(tmp_path / "x.npy", x)
        source = bigpca.open(tmp_path / "x.npy", **selection or {})
        pca = bigpca.PCA(**FIT | options, checkpoint=folder).fit(source)
        return pca, "resuming" in capsys.readouterr().err, os.listdir(folder)

    return fit


@pytest.mark.parametrize(("stage", "x", "tol"), [("iterating", X, 1e-9), ("finished", X, 1e-9), ("wide", WIDE, 1e-4)])
def test_a_krylov_state_of_format_2_resumes_and_is_left_in_place(fit, stage, x, tol):
    pca, resumed, left = fit(f"checkpoint-2/{stage}", x, tol=tol)
    assert_matches_svd(pca, x)
    assert resumed and pca.n_passes_ < bigpca.PCA(**FIT | {"tol": tol}).fit(x).n_passes_
    assert left == os.listdir(FIXTURES / "checkpoint-2" / stage)


def exchanged(x):
    """Two values of one feature change places, which leaves every feature's statistics as they were."""
    x = x.copy()
    x[[5, 9], 7] = x[[9, 5], 7]
    return x


@pytest.mark.parametrize("stage", ["iterating", "finished"])
@pytest.mark.parametrize(
    ("x", "options"),
    [(exchanged(X), {}), (X + 1e-4 * np.eye(*X.shape), {}), (X * 2, {}), (X[1:], {}), (X, {"scale": "std"})],
    ids=["exchanged", "nudged", "doubled", "shorter", "scaled"],
)
def test_a_state_of_format_2_is_neither_used_for_other_data_nor_deleted(fit, stage, x, options):
    pca, resumed, left = fit(f"checkpoint-2/{stage}", x, **options)
    assert_matches_svd(pca, x, **options)
    assert not resumed and left == os.listdir(FIXTURES / "checkpoint-2" / stage)


@pytest.mark.parametrize("stage", ["iterating", "finished"])
@pytest.mark.parametrize("options", [{"n_components": 2}, {"n_components": 20}, {"n_components": 0.1}, {"tol": 1e-3}])
def test_residuals_stay_honest_with_a_format_2_state_of_other_settings_and_all_but_equal_data(fit, stage, options):
    x = X + (1e-3 if "tol" in options else 1e-10) * np.eye(*X.shape)
    pca, _, left = fit(f"checkpoint-2/{stage}", x, **options)
    assert_matches_svd(pca, x)
    assert left == os.listdir(FIXTURES / "checkpoint-2" / stage)


def test_a_pass_of_format_2_is_done_again(fit):
    pca, resumed, left = fit("checkpoint-2/pass", X, svd_solver="auto")
    assert_matches_svd(pca, X)
    assert not resumed and len(left) == 1


@pytest.mark.parametrize("stage", ["iterating", "finished", "pass"])
def test_a_checkpoint_of_format_3_resumes(fit, stage):
    solver, selection = "covariance" if stage == "pass" else "randomized", {"transpose": True, "features": slice(100)}
    pca, resumed, left = fit(f"checkpoint-3/{stage}", X.T.copy(), selection, svd_solver=solver)
    assert_matches_svd(pca, X[:, :100])
    assert resumed and not left
