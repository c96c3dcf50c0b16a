"""bigpca demo"""

from __future__ import annotations

import time
from pathlib import Path

import click

from bigpca.cli.fit import fit_into
from bigpca.cli.summary import describe
from bigpca.sizes import format_size

_FEATURES = 256


@click.command("demo")
@click.option("-o", "--out", "folder", type=Path, default="bigpca-demo", show_default=True, help="For the results.")
@click.option("--samples", type=click.IntRange(100), default=1_200_000, show_default=True, help="Rows to simulate.")
@click.option("--memory", default="300MB", show_default=True, metavar="SIZE", help="The budget of the fit.")
def command(folder: Path, samples: int, memory: str) -> None:
    """Simulate a matrix several times larger than a memory budget, fit it inside that budget, and report."""
    from bigpca.atomic import staged_files
    from bigpca.fit.settings import Settings
    from bigpca.machine import peak_memory
    from bigpca.passes.runner import Passes
    from bigpca.passes.runtime import Runtime
    from bigpca.report.page import REPORT, write_report
    from bigpca.simulate import simulate
    from bigpca.sources.opening import open_source

    runtime = Runtime(memory, progress=True, whole_process=True)
    with staged_files(folder, "input") as scratch:
        path = scratch / "simulated.npy"
        click.echo(f"Simulating {samples:,} samples × {_FEATURES} features ({format_size(4 * samples * _FEATURES)})")
        planted = simulate(path, samples, _FEATURES)
        click.echo(f"Fitting it within {format_size(runtime.budget)} of memory")
        start = time.perf_counter()
        with Passes(runtime) as passes:
            model = fit_into(folder, open_source(path), Settings(8), "scores.zarr", passes)
        seconds = time.perf_counter() - start
        path.unlink()
    click.echo(f"\n{describe(model)}\n")
    click.echo(f"The variances planted were {', '.join(f'{value:g}' for value in planted)}, over noise of 1.")
    with Passes(runtime) as passes:
        write_report(folder, passes)
    click.echo(f"Fit and scores took {seconds:.1f} s. Peak memory was {format_size(peak_memory())}.")
    click.echo(f"Results are in {folder}. Open {folder / REPORT} in a browser.")
