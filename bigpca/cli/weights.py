"""bigpca weights"""

from __future__ import annotations

from pathlib import Path

import click


@click.command("weights")
@click.argument("model_path", metavar="MODEL", type=Path)
@click.option("-o", "--out", "folder", type=Path, required=True, metavar="DIR", help="The folder for the two files.")
def command(model_path: Path, folder: Path) -> None:
    """Export a MODEL of genotypes for plink2 --score, as pca.weights and pca.afreq."""
    from bigpca.atomic import staged_files
    from bigpca.genetics.weights import FREQUENCIES, WEIGHTS, write_weights
    from bigpca.model.file import load_model

    model = load_model(model_path)
    with staged_files(folder) as stage:
        write_weights(stage, model)
    click.echo(f"Wrote {WEIGHTS} and {FREQUENCIES} to {folder}")
