"""bigpca fit"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bigpca.cli import cells, genotype_filters
from bigpca.cli.inputs import open_inputs, reading
from bigpca.cli.options import fitting, settings_from
from bigpca.cli.running import running, start_runner
from bigpca.cli.summary import command_line, describe
from bigpca.errors import InputError, TooLittleMemory

if TYPE_CHECKING:
    import numpy as np

    from bigpca.engine.planner.commands import Step
    from bigpca.engine.runner import Runner
    from bigpca.engine.runtime import Resources
    from bigpca.engine.settings import Settings
    from bigpca.io.source import Source
    from bigpca.model.model import Model


@click.command("fit")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("-o", "--out", "folder", type=Path, required=True, metavar="DIR", help="The folder for the results.")
@fitting
@click.option("--scores", "scores_name", metavar="NAME", help="The scores' file in DIR; its ending picks the format.")
@click.option("--no-scores", is_flag=True, help="Write the model only, which saves a pass.")
@reading
@cells.preparing
@genotype_filters.filtering
@running
def command(
    inputs: tuple[str, ...],
    folder: Path,
    scores_name: str | None,
    no_scores: bool,
    fitting: dict[str, Any],
    reading: dict[str, Any],
    preparing: dict[str, Any],
    filtering: dict[str, Any],
    running: dict[str, Any],
) -> None:
    """Find the principal components of INPUT.

    Writes model.npz, variance.tsv, summary.json and the scores: scores.tsv where samples have names, scores.zarr
    for arrays, and pca.eigenvec and pca.eigenval for genotypes.
    """
    if no_scores and scores_name:
        raise InputError("--scores and --no-scores contradict each other. Give one of them.")
    if scores_name and Path(scores_name).name != scores_name:
        raise InputError(f"--scores takes a file name within {folder}, not the path {scores_name}.")
    with start_runner(running) as runner:
        source = cells.prepare(open_inputs(inputs, reading, running), preparing, runner)
        name = None if no_scores else scores_name or default_scores_name(source)
        source, labels = _filtered(source, filtering, fitting, runner)
        with runner.holding(labels):
            model = fit_into(folder, source, settings_from(fitting, source.shape), name, runner)
    click.echo(f"{describe(model, source.traits.records)}\nResults are in {folder}")


def _filtered(source: Source, filtering: dict[str, Any], fitting: dict[str, Any], runner: Runner) -> tuple[Source, int]:
    """`source` after the genotype filters, and the bytes of its own copy of the variants' labels."""
    if not source.traits.genotypes:
        return genotype_filters.apply(source, filtering, runner), 0
    from bigpca.engine.planner.commands import beside
    from bigpca.genetics.calls import plan_counting

    resources = runner.resources(source)
    try:
        kept = genotype_filters.apply(source, filtering, runner)
    except TooLittleMemory:  # Name a budget that holds the fit too.
        settings, counting = settings_from(fitting, source.shape), partial(plan_counting, source.storage)
        check_budget(source, settings, beside(resources, source.features.nbytes), later=[counting])
        raise
    return kept, kept.features.nbytes if kept.shape[1] < source.shape[1] else 0


def default_scores_name(source: Source) -> str:
    from bigpca.genetics.formats.eigenvec import EIGENVEC

    return EIGENVEC if source.traits.genotypes else "scores.tsv" if source.samples else "scores.zarr"


def fit_into(folder: Path, source: Source, settings: Settings, scores_name: str | None, runner: Runner) -> Model:
    """Fit, and write the folder of results."""
    from bigpca.cli.transform import scores_writer
    from bigpca.engine.fit import fit
    from bigpca.engine.output.write import input_paths
    from bigpca.genetics.formats.eigenvec import EIGENVAL, write_eigenval
    from bigpca.model.folder import rescuing, results_folder, write_fit

    inputs = input_paths(source)
    with rescuing(folder) as fitted, results_folder(folder, [scores_name] if scores_name else [], inputs) as stage:
        if scores_name:
            write_scores = scores_writer(folder / scores_name, inputs)
        check_budget(source, settings, runner.resources(source), bool(scores_name))
        fitted(model := fit(source, settings, runner))
        if scores_name:
            write_scores(source, model, stage / scores_name, runner)
        if model.genotypes:
            write_eigenval(stage / EIGENVAL, model)
        write_fit(stage, model, command=command_line(), scores=scores_name)
    return model


def check_budget(
    source: Source, settings: Settings, resources: Resources, scores: bool = True, later: Sequence[Step] = ()
) -> None:
    """Refuse, before any work, a budget that cannot hold the fit, its `scores` and any `later` steps."""
    from bigpca.blocks.base import FLOAT64
    from bigpca.engine.fit import request_for
    from bigpca.engine.planner.commands import require_memory
    from bigpca.engine.planner.fit import described, plan_fit
    from bigpca.engine.planner.methods import natural_dtype
    from bigpca.engine.planner.single_pass import product_layout

    request = request_for(source.storage, source.traits, settings)
    width = 1 if request.wanted.fraction else request.wanted.count

    def steps(dtype: np.dtype) -> list[Step]:
        scoring = [partial(product_layout, source.storage, width, dtype, False)] if scores else []
        return [partial(plan_fit, replace(request, dtype=dtype)), *scoring, *later]

    first = steps(request.dtype or natural_dtype(source.storage))
    require_memory(first, resources, *described(request), fallbacks=steps(FLOAT64))
