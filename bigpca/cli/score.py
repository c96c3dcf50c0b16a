"""bigpca score"""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bigpca.cli.inputs import open_inputs, reading
from bigpca.cli.options import choice
from bigpca.cli.running import running, start_runner
from bigpca.errors import InputError

if TYPE_CHECKING:
    from bigpca.analysis.monitoring import Chart
    from bigpca.engine.planner.commands import Step
    from bigpca.engine.runtime import Resources
    from bigpca.io.source import Source
    from bigpca.model.model import Model


@click.command("score")
@click.argument("model_path", metavar="MODEL", type=Path)
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("-o", "--out", type=Path, metavar="FILE", help="Write each sample's T2, SPE and flag.")
@click.option("--contributions", type=Path, metavar="FILE", help="Write each feature's part in each sample's SPE.")
@click.option("--statistic", type=choice("spe", "t2"), default="spe", help="What --contributions divides up.")
@click.option("-k", "--components", type=int, metavar="K", help="Use the first K components.  [default: all]")
@click.option("--confidence", type=float, default=0.99, show_default=True, help="Of each control limit.")
@click.option("--reference", multiple=True, metavar="INPUT", help="Normal samples to take the limits from.")
@reading
@running
def command(
    model_path: Path,
    inputs: tuple[str, ...],
    out: Path | None,
    contributions: Path | None,
    statistic: str,
    components: int | None,
    confidence: float,
    reference: tuple[str, ...],
    reading: dict[str, Any],
    running: dict[str, Any],
) -> None:
    """Check INPUT against MODEL: which samples are unusual, why, and what has drifted.

    T2 is a sample's distance along the components, and SPE its squared distance from them. The limits are for
    Gaussian data unless there is a --reference.
    """
    from bigpca.analysis.choosing import cut
    from bigpca.analysis.drift import drift, plan_drift
    from bigpca.analysis.monitoring import Chart
    from bigpca.engine.heap import free_memory
    from bigpca.engine.output.write import input_paths, write, writer_for
    from bigpca.engine.planner.commands import require_memory
    from bigpca.model.file import load_model

    if out and contributions and out.resolve() == contributions.resolve():
        raise InputError(f"--out and --contributions both name {out}. Give each its own file.")
    with start_runner(running) as runner:
        model, source = load_model(model_path), open_inputs(inputs, reading, running)
        normal = open_inputs(reference, reading, running) if reference else None
        read = [*input_paths(source), *(input_paths(normal) if normal else [])]
        for path in filter(None, (out, contributions)):
            writer_for(path, [*read, str(model_path / "model.npz" if model_path.is_dir() else model_path)])
        whole = Chart.of(model if components is None else cut(model, components), confidence, bool(reference))
        chart, source = whole.matched(source, runner)
        steps: list[Step] = [partial(plan_drift, source, chart)]
        if normal:
            normal_chart, normal = whole.matched(normal, runner)
            steps.append(partial(normal_chart.plan_statistics, normal))
        if contributions:
            steps.append(partial(_plan_contributions, source, chart, contributions))
        with runner.holding(_model_bytes(chart.model)):
            require_memory(steps, runner.resources(source), "checking these samples")
            if normal:
                chart = Chart(chart.model, normal_chart.reference_limits(normal, runner))
                free_memory(runner)
            click.echo(drift(source, chart, runner))
            if out:
                free_memory(runner)
                write(chart.statistics(source, runner), out, runner)
                click.echo(f"Wrote the statistics to {out}")
            if contributions:
                free_memory(runner)
                with runner.holding(_writer_bytes(source, contributions, runner.runtime.budget)):
                    parts = chart.contributions(source, statistic, runner)
                write(parts, contributions, runner)
                click.echo(f"Wrote the contributions to {contributions}")


def _model_bytes(model: Model) -> int:
    """What the steps keep for each feature: the components in float64, and the features' drift."""
    return 8 * model.n_features * (model.n_components + 4)


def _writer_bytes(source: Source, path: Path, budget: int) -> int:
    """What writing a column for each feature to `path` takes beside the rows."""
    from bigpca.engine.planner.single_pass import table_memory

    ending = path.suffix.lower()
    return table_memory(source.shape, ending == ".parquet", budget) if ending in (".tsv", ".csv", ".parquet") else 0


def _plan_contributions(source: Source, chart: Chart, path: Path, resources: Resources) -> None:
    from bigpca.engine.planner.commands import beside

    chart.plan_contributions(source, beside(resources, _writer_bytes(source, path, resources.memory)))
