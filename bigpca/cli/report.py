"""bigpca report"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from bigpca.cli.running import running_without_checkpoint, start_runner


@click.command("report")
@click.argument("folder", metavar="DIR", type=Path)
@click.option(
    "--labels", type=Path, metavar="FILE", help="A table or .h5ad about the samples, matched to them by name."
)
@click.option("--color", metavar="COLUMN", help="The column to colour by: of --labels, or else of the scores.")
@running_without_checkpoint
def command(folder: Path, labels: Path | None, color: str | None, running: dict[str, Any]) -> None:
    """Write DIR/report.html for the results in DIR: one file, which needs no network."""
    from bigpca.report.page import REPORT, write_report

    with start_runner(running) as runner:
        notes = write_report(folder, runner, labels, color)
    click.echo("\n".join([*notes, f"The report is {folder / REPORT}"]))
