"""Every command, as a process of its own, stays under its budget, and the budget that a refusal names is enough."""

import re
import subprocess

import numpy as np
import pandas as pd
import pytest
import zarr

from bigpca.cli import commands
from bigpca.resources import MB, parse_size
from tests.io.sparse.matrices import counts, make_anndata, write
from tests.samples import command_line, genotypes, matrix, write_bed

# A child's ru_maxrss starts from its parent's, so the process reports its own peak.
REPORT_PEAK = "import atexit, bigpca.resources as m; atexit.register(lambda: print('peak', m.peak_memory()))"
CELLS = "--normalize-total --log1p --top-genes 50 -k 3"
# Each command, after a budget that holds the libraries which it needs to open its input, and no more.
COMMANDS = [
    (95, "fit chunks.zarr -k 3 --tol 0.01 -o out"),
    (150, "fit table.csv -k 3 -o out"),
    (250, f"fit cells.h5ad {CELLS} -o out"),
    (250, "fit calls.bed -k 3 --maf 0.05 -o out"),
    (80, "plan wide.npy -k 3"),
    (80, "transform wide wide.npy -o scores.npy"),
    (120, "transform wide codes.npy --inverse -o back.tsv"),
    (130, "score chunks chunks.zarr -o t2.tsv --contributions parts.npy"),
    (130, "score wide wide.npy --contributions parts.parquet"),
    (170, "report table --labels table.csv --color site"),
    (100, "report wide"),
    (250, "ancestry calls.bed -k 2 -o out"),
    (250, "project calls calls.bed -o new.eigenvec"),
    (250, f"annotate cells.h5ad {CELLS}"),
    (80, "demo --samples 40000 -o out"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("budgets"), np.random.default_rng(0)
    np.save(folder / "wide.npy", matrix(24, 20_000, dtype=np.float32))
    np.save(folder / "codes.npy", matrix(16, 3))
    x = random.random((2000, 2500), np.float32) + random.random((2000, 3), np.float32) @ matrix(3, 2500, dtype="f4")
    zarr.create_array(folder / "chunks.zarr", data=x, chunks=(1000, 2500))
    table = pd.DataFrame(random.integers(0, 99, (150_000, 4)) * [4, 3, 2, 1], columns=list("abcd"))
    table["site"] = random.choice(["north", "south", "the site with a long name"], len(table))
    table.rename(index="participant-number-{:08}".format).to_csv(folder / "table.csv", index_label="id")
    write(make_anndata(counts(), "csc"), folder / "cells.h5ad")
    write_bed(folder / "calls.bed", genotypes(80, 1500))
    for name in ("wide.npy", "chunks.zarr", "table.csv", "calls.bed"):
        words = ["fit", folder / name, "-k", 3, "--tol", 0.01, "-o", (folder / name).with_suffix(""), "--memory", "8GB"]
        commands.main([*map(str, words), "-q"], standalone_mode=False)
    return folder


def run_within(budget, words, folder):
    command = command_line(*words, "--memory", budget, first=REPORT_PEAK)
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    assert int(done.stdout.rpartition("peak")[2]) <= budget, done.stderr
    return done


@pytest.mark.parametrize(("megabytes", "line"), COMMANDS)
def test_a_refusal_names_a_budget_that_is_enough(megabytes, line, folder, tmp_path):
    words = [tmp_path / word if word == "out" else word for word in line.split()]
    refusal = run_within(megabytes * MB, words, folder).stderr
    named = re.search(r"(?:minimum is|at least) ([\d.]+ [MG]B)", refusal)
    assert named, refusal
    done = run_within(parse_size(named[1]), words, folder)
    assert done.returncode == 0, done.stderr


def test_every_command_that_takes_a_budget_is_run():
    budgeted = {name for name, command in commands.commands.items() if "memory" in [p.name for p in command.params]}
    assert budgeted == {line.split()[0] for _, line in COMMANDS}
