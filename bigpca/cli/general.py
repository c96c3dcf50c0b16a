"""The commands for any kind of data: `fit`, `plan`, `transform`, `score`, `report` and `demo`."""

from __future__ import annotations

import re
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bigpca.cli.genetics import filter_genotypes, filtering
from bigpca.cli.options import (
    Options,
    choice,
    fitting,
    flag,
    model_argument,
    open_inputs,
    reading,
    results_option,
    settings_from,
)
from bigpca.cli.running import local_threads, running, running_without_checkpoint, runtime_from, start_runner
from bigpca.cli.single_cell import prepare_cells, preparing
from bigpca.errors import InputError, TooLittleMemory
from bigpca.words import counted

if TYPE_CHECKING:
    from bigpca.engine.runner import Runner
    from bigpca.io.source import Source

_DEMO_FEATURES = 256
_DEMO_COMPONENTS = 8


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@results_option
@fitting
@click.option("--scores", "scores_name", metavar="NAME", help="The scores' file in DIR; its ending picks the format.")
@click.option("--no-scores", is_flag=True, help="Write the model only, which saves a pass.")
@reading
@preparing
@filtering
@running
def fit(
    inputs: tuple[str, ...],
    folder: Path,
    scores_name: str | None,
    no_scores: bool,
    fitting: Options,
    reading: Options,
    preparing: Options,
    filtering: Options,
    running: Options,
) -> None:
    """Find the principal components of INPUT.

    Writes model.npz, variance.tsv, summary.json and the scores: scores.tsv where samples have names, scores.zarr
    for arrays, and pca.eigenvec and pca.eigenval for genotypes.
    """
    from bigpca.cli.results import default_scores_name, describe, fit_into
    from bigpca.engine.cache import cache_packed

    if no_scores and scores_name:
        raise InputError("--scores and --no-scores contradict each other. Give one of them.")
    if scores_name and Path(scores_name).name != scores_name:
        raise InputError(f"--scores takes a file name within {folder}, not the path {scores_name}.")
    with start_runner(running) as runner, cache_packed(open_inputs(inputs, reading, running, runner)) as source:
        source = prepare_cells(source, preparing, runner)
        if not scores_name:
            scores_name = None if no_scores else default_scores_name(source)
        filtered = _filter_for_fit(source, filtering, fitting, runner)
        copied_labels = filtered.features.nbytes if filtered.shape[1] < source.shape[1] else 0
        source = filtered
        with runner.holding(copied_labels):
            model = fit_into(folder, source, settings_from(fitting, source.shape), scores_name, runner)
    click.echo(f"{describe(model, source.traits.records)}\nResults are in {folder}")


def _filter_for_fit(source: Source, filtering: Options, fitting: Options, runner: Runner) -> Source:
    """Apply the genotype filters. A budget too small for them is refused with a minimum that also holds the fit."""
    if source.traits.field != "genotypes":
        return filter_genotypes(source, filtering, runner)
    from bigpca.engine.fit import plan_with_scores
    from bigpca.engine.planner.layouts import beside
    from bigpca.genetics.calls import plan_counting

    resources = runner.resources(source)
    try:
        return filter_genotypes(source, filtering, runner)
    except TooLittleMemory:
        settings = settings_from(fitting, source.shape)
        counting = partial(plan_counting, source.storage)
        plan_with_scores(source, settings, beside(resources, source.features.nbytes), later=[counting])
        raise


def _shape(text: str) -> tuple[int, int]:
    """Parse the value of --shape into samples and features."""
    match = re.fullmatch(r"([1-9]\d{0,11})\s*[x×]\s*([1-9]\d{0,11})", re.sub("[,_]", "", text).strip().lower())
    if not match:
        raise click.BadParameter(f"{text[:40]!r} is not SAMPLESxFEATURES, such as 500000x6000000.")
    return int(match[1]), int(match[2])


@click.command()
@click.argument("inputs", metavar="[INPUT]...", nargs=-1)
@click.option("--shape", type=_shape, metavar="NxD", help="In place of INPUT: a .npy file, or with --genotypes a .bed.")
@click.option("--dtype", type=choice("float32", "float64"), help="The type of that .npy file.  [default: float32]")
@fitting
@reading
@preparing
@filtering
@running
def plan(
    inputs: tuple[str, ...],
    shape: tuple[int, int] | None,
    dtype: str | None,
    fitting: Options,
    reading: Options,
    preparing: Options,
    filtering: Options,
    running: Options,
) -> None:
    """Show the solver, passes and memory that a fit of INPUT would take.

    No values are read, unless a filter such as --maf or --top-genes depends on them. --workers plans for that many
    workers, each with --memory and --threads, and starts none.
    """
    from bigpca.engine.fit import plan_with_scores, request_for
    from bigpca.engine.planner.fit import plan_fit
    from bigpca.engine.runner import late_imports
    from bigpca.engine.runtime import Worker
    from bigpca.resources import resident_memory

    runtime = runtime_from(running)
    if bool(inputs) == bool(shape) or (dtype and not shape):
        raise InputError("Give either INPUT or, to plan without data, --shape SAMPLESxFEATURES and perhaps --dtype.")
    with start_runner(running | {"workers": None, "checkpoint": None}) as runner:
        if shape:
            options = reading | preparing | filtering
            genotypes = options.pop("genotypes")
            unusable = [name for name, value in options.items() if value not in (None, False, ())]
            if unusable:
                raise InputError(f"{flag(unusable[0])} needs an INPUT. Give --shape as it will be in the fit.")
            source = _source_without_values(shape, dtype, genotypes)
        else:
            source = prepare_cells(open_inputs(inputs, reading, running, runner), preparing, runner)
            source = filter_genotypes(source, filtering, runner)
        if running["workers"] and not source.traits.local:
            workers = [Worker(local_threads(running, runtime))] * running["workers"]
            resources = runtime.resources(workers, resident_memory(), late_imports(source.storage))
        else:
            resources = runner.resources(source)
        settings = settings_from(fitting, source.shape)
        try:
            click.echo(plan_fit(request_for(source.storage, source.traits, settings), resources))
        except TooLittleMemory:
            plan_with_scores(source, settings, resources)  # Its minimum holds the scores too.
            raise


def _source_without_values(shape: tuple[int, int], dtype: str | None = None, genotypes: bool = False) -> Source:
    """Return a source without values that is stored like a .npy file, or like a .bed file of `genotypes`."""
    import numpy as np

    from bigpca.blocks.base import Block
    from bigpca.genetics.formats.bed import packed_storage
    from bigpca.io.arrays.base import plain_chunk_shape
    from bigpca.io.metadata import Storage, Traits
    from bigpca.io.source import Source

    kind = np.dtype(dtype or "float32")
    rows, columns = plain_chunk_shape(shape, kind)

    class ShapeOnly(Source):
        storage = packed_storage(*shape) if genotypes else Storage(shape, kind, (rows, columns))
        traits = Traits(field="genotypes" if genotypes else None)

        def read(self, *_: object) -> Block:
            raise InputError("A matrix that is given by --shape has no values.")

    return ShapeOnly()


@click.command()
@model_argument
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("-o", "--out", type=Path, required=True, metavar="FILE", help="Its ending picks the format.")
@click.option("--inverse", is_flag=True, help="INPUT is scores: write the data that they stand for.")
@reading
@running_without_checkpoint
def transform(
    model_path: Path,
    inputs: tuple[str, ...],
    out: Path,
    inverse: bool,
    reading: Options,
    running: Options,
) -> None:
    """Write the scores of INPUT under MODEL, to .zarr, .h5, .npy, .parquet, .tsv, .csv or .eigenvec."""
    from bigpca.cli.results import scores_writer
    from bigpca.engine.output.write import write
    from bigpca.engine.transform import reconstruction
    from bigpca.io.atomic import refuse_inputs, staged
    from bigpca.model.file import load_model

    with start_runner(running) as runner:
        model = load_model(model_path, runner.limits)
        source = open_inputs(inputs, reading, running, runner)
        if model_path.is_file():
            refuse_inputs(out, [str(model_path)])
        if inverse:
            write(reconstruction(source, model), out, runner)
        else:
            write_scores = scores_writer(out, source.traits.paths)
            with staged(out) as temporary:
                notes = write_scores(source, model, temporary, runner)
            for note in notes:
                click.echo(note)
    click.echo(f"Wrote {counted(source.shape[0], 'sample')} to {out}")


@click.command()
@model_argument
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("-o", "--out", type=Path, metavar="FILE", help="Write each sample's T2, SPE and flag.")
@click.option("--contributions", type=Path, metavar="FILE", help="Write each feature's part in each sample's SPE.")
@click.option("--statistic", type=choice("spe", "t2"), default="spe", help="What --contributions divides up.")
@click.option("-k", "--components", type=int, metavar="K", help="Use the first K components.  [default: all]")
@click.option("--confidence", type=float, default=0.99, show_default=True, help="Of each control limit.")
@click.option("--reference", multiple=True, metavar="INPUT", help="Normal samples to take the limits from.")
@reading
@running
def score(
    model_path: Path,
    inputs: tuple[str, ...],
    out: Path | None,
    contributions: Path | None,
    statistic: str,
    components: int | None,
    confidence: float,
    reference: tuple[str, ...],
    reading: Options,
    running: Options,
) -> None:
    """Check INPUT against MODEL: which samples are unusual, why, and what has drifted.

    T2 is a sample's distance along the components, and SPE its squared distance from them. The limits are for
    Gaussian data unless there is a --reference.
    """
    from bigpca.analysis.choosing import cut
    from bigpca.analysis.monitoring import Chart
    from bigpca.cli.checking import check_samples
    from bigpca.engine.cache import cache_packed
    from bigpca.engine.output.write import writer_for
    from bigpca.model.file import load_model

    if out and contributions and out.resolve() == contributions.resolve():
        raise InputError(f"--out and --contributions both name {out}. Give each its own file.")
    with start_runner(running) as runner:
        model = load_model(model_path, runner.limits)
        source = open_inputs(inputs, reading, running, runner)
        normal = open_inputs(reference, reading, running, runner) if reference else None
        model_file = model_path / "model.npz" if model_path.is_dir() else model_path
        protected = [*source.traits.paths, *(normal.traits.paths if normal else []), str(model_file)]
        for path in filter(None, (out, contributions)):
            writer_for(path, protected)  # An output that cannot be written is refused before any pass.
        if components is not None:
            model = cut(model, components)
        chart = Chart.of(model, confidence, bool(reference))
        with cache_packed(source) as source:
            check_samples(chart, source, normal, out, contributions, statistic, runner)


@click.command()
@click.argument("folder", metavar="DIR", type=Path)
@click.option(
    "--labels", type=Path, metavar="FILE", help="A table or .h5ad about the samples, matched to them by name."
)
@click.option("--color", metavar="COLUMN", help="The column to colour by: of --labels, or else of the scores.")
@running_without_checkpoint
def report(folder: Path, labels: Path | None, color: str | None, running: Options) -> None:
    """Write DIR/report.html for the results in DIR: one file, which needs no network."""
    from bigpca.report.page import REPORT, write_report

    with start_runner(running) as runner:
        notes = write_report(folder, runner, labels, color)
    click.echo("\n".join([*notes, f"The report is {folder / REPORT}"]))


@click.command()
@click.option("-o", "--out", "folder", type=Path, default="bigpca-demo", show_default=True, help="For the results.")
@click.option("--samples", type=click.IntRange(100), default=1_200_000, show_default=True, help="Rows to simulate.")
@click.option("--memory", default="300MB", show_default=True, metavar="SIZE", help="The budget of the fit.")
def demo(folder: Path, samples: int, memory: str) -> None:
    """Simulate a matrix several times larger than a memory budget, fit it inside that budget, and report."""
    from bigpca.cli.results import describe, fit_into
    from bigpca.engine.fit import plan_with_scores
    from bigpca.engine.runner import Runner
    from bigpca.engine.runtime import Runtime
    from bigpca.engine.settings import Settings
    from bigpca.io.atomic import staged_files
    from bigpca.io.open import open_input
    from bigpca.report.memory import plan_report
    from bigpca.report.page import REPORT, write_report
    from bigpca.resources import format_size, peak_memory
    from bigpca.simulate import simulate

    runtime = Runtime(memory, progress=True, whole_process=True)
    settings = Settings(_DEMO_COMPONENTS)
    source = _source_without_values((samples, _DEMO_FEATURES))
    scores = _source_without_values((samples, _DEMO_COMPONENTS))
    with Runner(runtime) as runner:
        report_step = partial(plan_report, scores.storage, _DEMO_FEATURES)
        plan_with_scores(source, settings, runner.resources(source), later=[report_step])  # Before simulating.
        with staged_files(folder, "input") as scratch:
            path = scratch / "simulated.npy"
            size = format_size(source.storage.nbytes)
            click.echo(f"Simulating {samples:,} samples × {_DEMO_FEATURES} features ({size})")
            planted = simulate(path, samples, _DEMO_FEATURES)
            click.echo(f"Fitting it within {format_size(runtime.budget)} of memory")
            start = time.perf_counter()
            model = fit_into(folder, open_input(path, runner.limits), settings, "scores.zarr", runner)
            seconds = time.perf_counter() - start
            path.unlink()
        click.echo(f"\n{describe(model)}\n")
        click.echo(f"The variances planted were {', '.join(f'{value:g}' for value in planted)}, over noise of 1.")
        write_report(folder, runner)
    click.echo(f"Fit and scores took {seconds:.1f} s. Peak memory was {format_size(peak_memory())}.")
    click.echo(f"Results are in {folder}. Open {folder / REPORT} in a browser.")
