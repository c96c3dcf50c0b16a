"""bigpca project"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from bigpca.cli.inputs import open_inputs, reading
from bigpca.cli.options import choice
from bigpca.cli.running import running, start_runner
from bigpca.words import counted


@click.command("project")
@click.argument("model_path", metavar="MODEL", type=Path)
@click.argument("inputs", metavar="GENOTYPES...", nargs=-1, required=True)
@click.option("-o", "--out", type=Path, required=True, metavar="FILE", help="The .eigenvec file to write.")
@click.option(
    "--min-match", default=0.1, show_default=True, metavar="SHARE", help="Least share of MODEL's variants to find."
)
@click.option(
    "--ambiguous",
    type=choice("auto", "keep", "drop"),
    default="auto",
    help="A/T and C/G variants. auto drops them if any variant is swapped or on the other strand.",
)
@click.option("--no-correction", is_flag=True, help="Leave shrinkage as it is, as suits samples that were in the fit.")
@reading
@running
def command(
    model_path: Path,
    inputs: tuple[str, ...],
    out: Path,
    min_match: float,
    ambiguous: str,
    no_correction: bool,
    reading: dict[str, Any],
    running: dict[str, Any],
) -> None:
    """Place new GENOTYPES on the components of MODEL, on the scale of its pca.eigenvec.

    Matches variants, puts swapped and flipped alleles right, allows for missing calls, and corrects shrinkage.
    """
    from bigpca.genetics.matching import Matching
    from bigpca.genetics.projection import project_genotypes, stored_size

    matching = Matching(min_match, ambiguous)
    with start_runner(running) as runner:
        stored_size(model_path)  # A wrong path is refused before a long read of the genotypes.
        source = open_inputs(inputs, reading, running)
        result = project_genotypes(model_path, source, matching, not no_correction, runner, out)
    click.echo("\n".join([*result.notes, f"Wrote {counted(source.shape[0], 'sample')} to {out}"]))
