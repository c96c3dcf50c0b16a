"""bigpca demo"""

from __future__ import annotations

import time
from pathlib import Path

import click

from bigpca.cli.fit import check_budget, fit_into
from bigpca.cli.plan import imagined
from bigpca.cli.summary import describe
from bigpca.resources import MB, format_size

_FEATURES, _COMPONENTS = 256, 8
_SCORES_READER = 40 * MB  # Zarr's buffers for a chunk of the scores.


@click.command("demo")
@click.option("-o", "--out", "folder", type=Path, default="bigpca-demo", show_default=True, help="For the results.")
@click.option("--samples", type=click.IntRange(100), default=1_200_000, show_default=True, help="Rows to simulate.")
@click.option("--memory", default="300MB", show_default=True, metavar="SIZE", help="The budget of the fit.")
def command(folder: Path, samples: int, memory: str) -> None:
    """Simulate a matrix several times larger than a memory budget, fit it inside that budget, and report."""
    from bigpca.engine.heap import free_memory
    from bigpca.engine.planner.commands import beside
    from bigpca.engine.runner import Runner
    from bigpca.engine.runtime import Resources, Runtime
    from bigpca.engine.settings import Settings
    from bigpca.io.atomic import staged_files
    from bigpca.io.open import open_source
    from bigpca.report.charts import plan_scores_chart
    from bigpca.report.memory import page_memory
    from bigpca.report.page import REPORT, write_report
    from bigpca.resources import peak_memory
    from bigpca.simulate import simulate

    runtime, settings = Runtime(memory, progress=True, whole_process=True), Settings(_COMPONENTS)
    source, scores = imagined((samples, _FEATURES)), imagined((samples, _COMPONENTS))

    def plan_report(resources: Resources) -> None:
        plan_scores_chart(scores.storage, beside(resources, page_memory(_FEATURES) + _SCORES_READER))

    with Runner(runtime) as runner:
        check_budget(source, settings, runner.resources(source), later=[plan_report])
        with staged_files(folder, "input") as scratch:
            path = scratch / "simulated.npy"
            click.echo(f"Simulating {samples:,} samples × {_FEATURES} features ({format_size(source.storage.nbytes)})")
            planted = simulate(path, samples, _FEATURES)
            click.echo(f"Fitting it within {format_size(runtime.budget)} of memory")
            start = time.perf_counter()
            model = fit_into(folder, open_source(path), settings, "scores.zarr", runner)
            seconds = time.perf_counter() - start
            path.unlink()
        click.echo(f"\n{describe(model)}\n")
        click.echo(f"The variances planted were {', '.join(f'{value:g}' for value in planted)}, over noise of 1.")
        free_memory(runner)
        write_report(folder, runner)
    click.echo(f"Fit and scores took {seconds:.1f} s. Peak memory was {format_size(peak_memory())}.")
    click.echo(f"Results are in {folder}. Open {folder / REPORT} in a browser.")
