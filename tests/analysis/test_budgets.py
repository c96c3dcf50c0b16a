"""Work of several stages stays inside the budget, as the growth of a process of its own."""

import subprocess
import sys

import numpy as np
import pytest

import bigpca
from tests.oracle import standardise
from tests.samples import matrix

MEASURE = """
import sys
from pathlib import Path
import bigpca.analysis.drift, bigpca.estimators.kernel, bigpca.estimators.robust, bigpca.estimators.pca
from bigpca.resources import peak_memory, resident_memory
Path("/proc/self/clear_refs").write_text("5")
before, x, memory = resident_memory(), sys.argv[1], int(sys.argv[2])
eval(sys.argv[3])
print(peak_memory() - before)
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    random = np.random.default_rng(0)
    x = random.standard_normal((12_000, 1000), np.float32)
    x += random.standard_normal((12_000, 5), np.float32) @ random.standard_normal((5, 1000), np.float32)
    x[::30] += 20
    np.save(path := tmp_path_factory.mktemp("budgets") / "x.npy", x)
    bigpca.PCA(5).fit(x).save(f"{path}.npz")
    return path


@pytest.mark.parametrize(
    ("megabytes", "call"),
    [
        (100, "bigpca.RobustPCA(5, memory=memory, n_jobs=2).fit(x)"),
        (60, "bigpca.KernelPCA(1, kernel='rbf', gamma=1e-4, n_landmarks=600, tol=0.1, memory=memory, n_jobs=2).fit(x)"),
        (20, "bigpca.load(x + '.npz').set_params(memory=memory, n_jobs=4).monitor().drift(x)"),
    ],
)
def test_the_peak_is_under_the_budget(path, megabytes, call):
    command = [sys.executable, "-c", MEASURE, path, str(megabytes * 10**6), call]
    assert int(subprocess.run(command, capture_output=True, check=True).stdout) < megabytes * 10**6


def test_landmarks_that_would_pass_the_budget_are_refused_before_they_are_read(path):
    with pytest.raises(bigpca.InputError, match="1,000 landmarks need"):
        bigpca.KernelPCA(2, memory="70MB").fit(path)


def test_contributions_of_very_wide_rows_are_written_a_few_at_a_time(tmp_path):
    x = matrix(60, 40_000)
    pca = bigpca.PCA(2).fit(x)
    pca.set_params(memory="20MB").monitor().contributions(x, out=tmp_path / "parts.npy")
    z = standardise(x)
    axes = np.linalg.svd(z, full_matrices=False)[2][:2]
    np.testing.assert_allclose(np.load(tmp_path / "parts.npy"), (z - z @ axes.T @ axes) ** 2, atol=1e-8)
