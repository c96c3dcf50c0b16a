"""The manual's examples run, its links lead somewhere, and its reference names everything public."""

import inspect
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import zarr

import bigpca
from bigpca.cli import commands
from tests.samples import genotypes, matrix, write_bed

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def write_inputs(folder):
    """The files that the examples name."""
    import anndata
    import pandas as pd
    import scipy.sparse

    x, random = matrix(2000, 50), np.random.default_rng(0)
    np.save(folder / "expression.npy", x)
    zarr.create_array(folder / "expression.zarr", data=x, chunks=(500, 50))
    calls = genotypes(150, 4000)
    write_bed(folder / "cohort.bed", calls[:120])
    write_bed(folder / "new.bed", calls[120:], iid=[f"new{i}" for i in range(30)])
    names = pd.Index([f"s{i}" for i in range(200)], name="name")
    pd.DataFrame(x[:200, :6], names, list("abcdef")).to_csv(folder / "table.csv")
    pd.DataFrame({"group": ["u", "v"] * 100}, names).to_csv(folder / "labels.tsv", sep="\t")
    counts = scipy.sparse.csr_matrix(random.poisson(random.gamma(0.5, 2, (4, 80))[np.arange(200) % 4]).astype("f4"))
    genes = pd.DataFrame({"highly_variable": np.arange(80) % 2 == 0}, [f"g{i}" for i in range(80)])
    cells = anndata.AnnData(counts, pd.DataFrame({"cell_type": list("abcd") * 50}, names), genes)
    cells.layers["counts"] = counts
    cells.write_h5ad(folder / "cells.h5ad")


@every_page
def test_the_examples_run(page, tmp_path, monkeypatch):
    blocks = re.findall(r"^```(python|console)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    if not blocks:
        pytest.skip("no example on this page runs on one machine")
    write_inputs(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr("bigpca.engine.runner.resident_memory", lambda: 50_000_000)  # As in a process of its own.
    namespace = {}
    for kind, code in blocks:
        if kind == "python":
            exec(compile(code, str(page), "exec"), namespace)
        else:
            for line in re.findall(r"^\$ bigpca (.*)", code.replace("\\\n", " "), re.MULTILINE):
                assert not commands.main(shlex.split(line, comments=True), standalone_mode=False)


@every_page
def test_links_lead_to_files_and_headings(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_reference_lists_every_command_option_public_name_and_parameter():
    options = [option for command in commands.commands.values() for option in command.params]
    flags = [flag for o in options if not getattr(o, "hidden", True) for flag in (*o.opts, *o.secondary_opts)]
    estimators = bigpca.PCA, bigpca.RobustPCA, bigpca.KernelPCA
    members = {name for kind in estimators for name in dir(kind) if name[0] != "_" and not name.endswith("_request")}
    functions = [getattr(bigpca, name) for name in ("open", "plan", "load", "ancestry", "project", "filter_genotypes")]
    functions += [getattr(bigpca.single_cell, name) for name in bigpca.single_cell.__all__]
    parameters = [p for each in (*estimators, *functions) for p in inspect.signature(each).parameters.values()]
    names = {*bigpca.__all__, *bigpca.plot.__all__, *bigpca.single_cell.__all__, *commands.commands, *flags, *members}
    names |= {parameter.name for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD}
    words = set(re.findall(r"[\w-]+", (ROOT / "docs/reference.md").read_text()))
    words |= {word.removeprefix("--").replace("-", "_") for word in words}
    assert names - words == {"from_model", "get_metadata_routing", "model_"}  # Not for users.
