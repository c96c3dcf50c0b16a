"""bigpca weights"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from bigpca.cli.options import choice
from bigpca.errors import InputError

if TYPE_CHECKING:
    from bigpca.model.model import Model


@click.command("weights")
@click.argument("model_path", metavar="MODEL", type=Path)
@click.option("-o", "--out", "folder", type=Path, required=True, metavar="DIR", help="The folder for the two files.")
@click.option(
    "--skip-check",
    type=choice("privacy"),
    help="Export a model even if a component reveals one person's genotypes.",
)
def command(model_path: Path, folder: Path, skip_check: str | None) -> None:
    """Export a MODEL of genotypes for plink2 --score, as pca.weights and pca.afreq.

    Refuses a model in which one sample is over a quarter of a component, since the weights would reveal its genotypes.
    """
    from bigpca.genetics.weights import FREQUENCIES, WEIGHTS, check_exportable, write_weights
    from bigpca.io.atomic import staged_files
    from bigpca.model.file import load_model

    check_exportable(model := load_model(model_path))
    if not skip_check:
        _check_privacy(model, model_path.expanduser())
    with staged_files(folder) as stage:
        write_weights(stage, model)
    click.echo(f"Wrote {WEIGHTS} and {FREQUENCIES} to {folder}")


def _check_privacy(model: Model, path: Path) -> None:
    from bigpca.genetics.formats.eigenvec import EIGENVEC
    from bigpca.genetics.weights import DO_NOT_SHARE, on_revealing, revealing_components

    components = revealing_components(model, (path if path.is_dir() else path.parent) / EIGENVEC)
    if components is not None:
        finding = on_revealing(components) if components.any() else None
    elif not (finding := next((note for note in model.notes if note.endswith(DO_NOT_SHARE)), None)):
        click.echo(
            f"bigpca: this model does not record whether a component reveals one person, and its fit's {EIGENVEC} is "
            "not beside it. Fit again to have that checked.",
            err=True,
        )
    if finding:
        raise InputError(
            f"{finding} Fit with bigpca ancestry, which projects such a sample, or with fewer components. To export "
            "the weights all the same, as for your own use, give --skip-check privacy."
        )
