"""Checkpoints of every kind of input outlive the release that wrote them.

If a test here fails, users' saved work would be lost: mend passes/digests.py or passes/format_1.py, not the fixtures.
"""

import ast
import functools
import json
import os
import shutil
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import bigpca
from bigpca.blocks.moments import Moments
from bigpca.passes import folds, format_1
from bigpca.passes.checkpoints import Checkpoints
from bigpca.passes.digests import digest
from bigpca.passes.inputs import Inputs
from bigpca.passes.trees import flatten, rebuild
from bigpca.sources.array import ArraySource
from tests.cluster import resumable
from tests.cluster.resumable import FIT, INPUTS, SOLVERS, WIDE_INPUTS, stop_early

FIXTURES = Path(__file__).parents[1] / "fixtures"
NAMES = json.loads((FIXTURES / "checkpoint-2-names.json").read_text())
IDENTITIES = json.loads((FIXTURES / "checkpoint-identities.json").read_text())  # In formats 1 and 2.


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    resumable.write_inputs(folder := tmp_path_factory.mktemp("resumable"))
    resumable.write_wide_inputs(folder)
    return folder


@pytest.fixture(autouse=True)
def among_inputs(inputs, monkeypatch):
    monkeypatch.chdir(inputs)
    resumable.forget_places(monkeypatch)


@pytest.fixture
def folder(tmp_path):
    """What `stop_early` saved under the first release, for each input and solver."""
    shutil.unpack_archive(FIXTURES / "checkpoint-1-inputs.zip", tmp_path)
    return tmp_path


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("kind", INPUTS)
def test_a_checkpoint_of_the_first_release_resumes(kind, solver, folder, capsys):
    source, before = INPUTS[kind](), os.listdir(folder)
    resumed = bigpca.PCA(**FIT, svd_solver=solver, checkpoint=folder).fit(source)
    assert "resuming" in capsys.readouterr().err
    assert len(os.listdir(folder)) == len(before) - 1, "its own file is deleted, and no other"
    whole = bigpca.PCA(**FIT, svd_solver=solver).fit(source)
    np.testing.assert_allclose(resumed.components_, whole.components_, atol=1e-7)
    np.testing.assert_allclose(resumed.explained_variance_, whole.explained_variance_, rtol=1e-10)


@pytest.mark.parametrize("kind", INPUTS)
def test_checkpoints_keep_their_names(kind, tmp_path, monkeypatch):
    source = INPUTS[kind]()
    assert {solver: stop_early(monkeypatch, source, solver, tmp_path / solver) for solver in SOLVERS} == NAMES[kind]


@pytest.mark.parametrize("kind", WIDE_INPUTS)
def test_inputs_with_long_rows_keep_their_identities(kind, tmp_path):
    store, source = Checkpoints(tmp_path, Inputs(), print), WIDE_INPUTS[kind]()
    assert [store.identity(source, format_1.digest), store.identity(source)] == IDENTITIES[kind]


@pytest.mark.parametrize(
    ("file", "choices", "options"),
    [
        ("x.csv", {"drop_columns": ["c0"]}, {}),
        ("x.csv", {"samples": slice(-5), "features": slice(1, None)}, {}),
        ("x.parquet", {"columns": [f"c{j}" for j in range(24)][::-1]}, {}),
        ("g.vcf", {"samples": slice(-5), "features": slice(1, None)}, {}),
        ("x.mtx", {}, {"scale": "std"}),
    ],
)
def test_the_first_releases_checkpoints_are_not_used_for_other_choices(file, choices, options, folder, capsys):
    before = os.listdir(folder)
    bigpca.PCA(**FIT, **options, svd_solver="randomized", checkpoint=folder).fit(bigpca.open(file, **choices))
    assert "resuming" not in capsys.readouterr().err
    assert sorted(os.listdir(folder)) == sorted(before)


def test_moving_code_changes_no_digest_and_loses_no_record(monkeypatch):
    work, arrays = (bigpca.open("x.npy"), folds.scatter, Moments.merge), {}
    before, tree = digest(work), flatten(work[0].whole, arrays)
    for code in (ArraySource, folds.scatter, type(work[0].whole)):
        home = sys.modules[code.__module__]
        monkeypatch.setattr(bigpca.errors, code.__name__, code, raising=False)
        monkeypatch.setattr(code, "__module__", "bigpca.errors")
        monkeypatch.delattr(home, code.__name__)
    assert before and digest(work) == before
    assert rebuild(tree, arrays) == (slice(0, 36), slice(0, 24))


def test_a_digest_ignores_tuning_and_wording_but_no_field_that_it_does_not_know():
    before, source = digest(bigpca.open("x.npy")), bigpca.open("x.npy").noted("Reworded.")
    source.storage, source.array.scratch = replace(source.storage, rate=1.0, grain=(7, 7)), 5
    assert before and digest(source) == before
    source.array.factor = 2
    assert digest(source) != before


def test_a_function_that_takes_the_name_of_one_of_bigpcas_has_no_digest():
    assert digest(functools.wraps(folds.scatter)(lambda: None)) is None


def test_no_two_folds_can_be_mistaken_for_each_other():
    """A digest knows a fold by its bare name and its arguments."""
    nodes = (node for path in Path(bigpca.__file__).parent.rglob("*.py") for node in ast.parse(path.read_text()).body)
    functions = [(node.name.lstrip("_"), node.args.args) for node in nodes if isinstance(node, ast.FunctionDef)]
    found = Counter((name, len(args)) for name, args in functions if args and args[0].arg in ("blocks", "tasks"))
    assert ("gram_times", 3) in found and max(found.values()) == 1, found.most_common(1)
