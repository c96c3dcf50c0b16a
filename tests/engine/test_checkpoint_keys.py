"""A checkpoint belongs to the bytes of its input and to the selection from them, wherever the files are."""

import os
import shutil

import numpy as np
import pytest

import bigpca
from bigpca.engine.checkpoint import keys
from tests.engine import resumable
from tests.engine.resumable import FIT, INPUTS, SOLVERS, stop_early
from tests.oracle import assert_matches_svd
from tests.samples import matrix


@pytest.fixture(scope="module")
def staged_twice(tmp_path_factory):
    resumable.write_inputs(first := tmp_path_factory.mktemp("resumable"))
    return first, shutil.copytree(first, tmp_path_factory.mktemp("again") / "inputs", copy_function=shutil.copyfile)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("kind", INPUTS)
def test_a_fit_resumes_on_a_copy_of_its_input(kind, solver, staged_twice, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(staged_twice[0])
    stop_early(monkeypatch, INPUTS[kind](), solver, tmp_path)
    monkeypatch.chdir(staged_twice[1])
    resumed = bigpca.PCA(**FIT, svd_solver=solver, checkpoint=tmp_path).fit(source := INPUTS[kind]())
    assert "resuming" in capsys.readouterr().err and not os.listdir(tmp_path)
    np.testing.assert_array_equal(resumed.components_, bigpca.PCA(**FIT, svd_solver=solver).fit(source).components_)


@pytest.mark.parametrize(
    ("file", "before", "after"),
    [
        ("x.csv", {"drop_columns": ["c0"]}, {"drop_columns": ["c1"]}),
        ("x.npy", {"samples": slice(-5)}, {"samples": slice(5, None)}),
        ("x.npy", {"samples": slice(24)}, {"features": slice(24), "transpose": True}),
        ("x.parquet", {}, {"columns": [f"c{j}" for j in range(24)][::-1]}),
        ("x.h5", {"key": "plain"}, {"key": "chunked"}),
        ("g.vcf", {"features": slice(-1)}, {"features": slice(1, None)}),
        ("calls.npy", {}, {"genotypes": True}),
    ],
)
def test_another_selection_from_the_same_file_starts_afresh(
    file, before, after, staged_twice, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(staged_twice[0])
    name = stop_early(monkeypatch, bigpca.open(file, **before), "covariance", tmp_path)
    bigpca.PCA(**FIT, svd_solver="covariance", checkpoint=tmp_path).fit(bigpca.open(file, **after))
    assert "resuming" not in capsys.readouterr().err and os.listdir(tmp_path) == [f"{name}.npz"]


@pytest.mark.parametrize("solver", SOLVERS)
def test_one_changed_value_is_noticed_in_a_file_of_the_same_size_time_and_inode(solver, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(keys, "_PIECE", 1 << 17)
    np.save(path := tmp_path / "x.npy", x := matrix(1000, 40))
    stop_early(monkeypatch, path, solver, tmp_path / "saved")
    before = path.stat()
    x[617, 3] = np.load(path, "r+")[617, 3] = 1e3
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_matches_svd(bigpca.PCA(**FIT, svd_solver=solver, checkpoint=tmp_path / "saved").fit(path), x)
    assert "resuming" not in capsys.readouterr().err


def test_a_file_that_nothing_has_touched_is_hashed_by_the_first_run_only(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(keys, "SETTLED", -1)
    np.save(path := tmp_path / "x.npy", matrix(100, 40))
    stop_early(monkeypatch, path, "randomized", tmp_path / "saved")
    monkeypatch.delattr(keys, "_hash_piece")
    bigpca.PCA(**FIT, svd_solver="randomized", checkpoint=tmp_path / "saved").fit(path)
    assert "resuming" in capsys.readouterr().err
