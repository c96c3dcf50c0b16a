"""bigpca score"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from bigpca.cli.inputs import open_inputs, reading
from bigpca.cli.options import choice
from bigpca.cli.running import running, start_passes
from bigpca.errors import InputError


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
    from bigpca.analysis.drift import drift
    from bigpca.analysis.monitoring import Chart
    from bigpca.analysis.spectrum import cut
    from bigpca.model.file import load_model
    from bigpca.outputs.writing import input_paths, write, writer_for

    if out and contributions and out.resolve() == contributions.resolve():
        raise InputError(f"--out and --contributions both name {out}. Give each its own file.")
    with start_passes(running) as passes:
        model, source = load_model(model_path), open_inputs(inputs, reading, running)
        normal = open_inputs(reference, reading, running) if reference else None
        read = [*input_paths(source), *(input_paths(normal) if normal else [])]
        for path in filter(None, (out, contributions)):
            writer_for(path, [*read, str(model_path / "model.npz" if model_path.is_dir() else model_path)])
        chart = Chart.of(model if components is None else cut(model, components), confidence, normal, passes)
        click.echo(drift(source, chart, passes))
        if out:
            write(chart.statistics(source, passes), out, passes)
            click.echo(f"Wrote the statistics to {out}")
        if contributions:
            write(chart.contributions(source, statistic, passes), contributions, passes)
            click.echo(f"Wrote the contributions to {contributions}")
