"""The steps of `bigpca score`, which share one memory budget: control limits, drift, statistics and contributions."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from bigpca.analysis.drift import drift, plan_drift
from bigpca.analysis.monitoring import Chart
from bigpca.engine.output.write import write
from bigpca.engine.planner.layouts import PlanStep, beside, require_memory
from bigpca.engine.planner.single_pass import table_memory
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Resources
from bigpca.io.source import Source
from bigpca.model.model import Model


def check_samples(
    whole: Chart,
    source: Source,
    normal: Source | None,
    out: Path | None,
    contributions: Path | None,
    statistic: str,
    runner: Runner,
) -> None:
    """Print how `source` has drifted from the control chart `whole`, and write the files that are named.

    `normal` holds reference samples to take the limits from. `out` gets each sample's T2 and SPE, and `contributions`
    each feature's part in its `statistic`. A budget that is too small for any step is refused before the first.
    """
    chart, source = whole.matched(source, runner)
    steps: list[PlanStep] = [partial(plan_drift, source, chart)]
    if normal:
        normal_chart, normal = whole.matched(normal, runner)
        steps.append(partial(normal_chart.plan_statistics, normal))
    if contributions:
        steps.append(partial(_plan_contributions, source, chart, contributions))
    with runner.holding(_model_bytes(chart.model)):
        require_memory(steps, runner.resources(source), "checking these samples")
        if normal:
            chart = replace(chart, limits=normal_chart.reference_limits(normal, runner))
        click.echo(drift(source, chart, runner))
        if out:
            write(chart.statistics(source, runner), out, runner)
            click.echo(f"Wrote the statistics to {out}")
        if contributions:
            with runner.holding(_writer_bytes(source, contributions, runner.runtime.budget)):
                parts = chart.contributions(source, statistic, runner)
            write(parts, contributions, runner)
            click.echo(f"Wrote the contributions to {contributions}")


def _model_bytes(model: Model) -> int:
    """Return the bytes that all steps hold: the components in float64, and each feature's drift."""
    return 8 * model.n_features * (model.n_components + 4)


def _writer_bytes(source: Source, path: Path, budget: int) -> int:
    """Return the bytes that writing a column for each feature to `path` takes, apart from the rows."""
    ending = path.suffix.lower()
    return table_memory(source.shape, ending == ".parquet", budget) if ending in (".tsv", ".csv", ".parquet") else 0


def _plan_contributions(source: Source, chart: Chart, path: Path, resources: Resources) -> None:
    chart.plan_contributions(source, beside(resources, _writer_bytes(source, path, resources.memory)))
