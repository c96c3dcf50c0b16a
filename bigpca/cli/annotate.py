"""bigpca annotate"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from bigpca.cli import cells
from bigpca.cli.fit import check_budget
from bigpca.cli.inputs import skip_check
from bigpca.cli.options import fitting, settings_from
from bigpca.cli.running import running, start_runner
from bigpca.cli.summary import describe
from bigpca.errors import InputError


@click.command("annotate")
@click.argument("target", metavar="ANNDATA")
@click.option("--model", "model_path", type=Path, metavar="FILE", help="Use this model instead of fitting one.")
@click.option("--key", metavar="NAME", help="The matrix to use: a layer's name, or raw.  [default: X]")
@click.option("--overwrite", is_flag=True, help="Replace a PCA that another program put there.")
@skip_check
@fitting
@cells.preparing
@running
def command(
    target: str,
    model_path: Path | None,
    key: str | None,
    overwrite: bool,
    skip_checks: tuple[str, ...],
    fitting: dict[str, Any],
    preparing: dict[str, Any],
    running: dict[str, Any],
) -> None:
    """Add a PCA to an .h5ad file or AnnData .zarr folder, as scanpy expects it.

    Writes obsm/X_pca, varm/PCs and uns/pca in place, and leaves X as it is. Here -k defaults to 50.
    """
    from bigpca.engine.fit import fit
    from bigpca.model.file import load_model
    from bigpca.single_cell.annotation import annotate, open_target
    from bigpca.single_cell.preprocessing import COMPONENTS, prepare

    origin = click.get_current_context().get_parameter_source
    if model_path and any(origin(name) is click.core.ParameterSource.COMMANDLINE for name in (*fitting, *preparing)):
        raise InputError(
            "--model brings its own components and steps. Leave out the options for fitting and preparing."
        )
    with start_runner(running) as runner:
        source = open_target(target, key, overwrite, skip_checks)
        if model_path:
            model = load_model(model_path)
        else:
            source = prepare(source, runner, **preparing)
            settings = settings_from(fitting, source.shape, COMPONENTS)
            check_budget(source, settings, runner.resources(source))
            model = fit(source, settings, runner)
            click.echo(describe(model, source.traits.records))
        notes = annotate(target, source, model, runner)
    for note in notes if model_path else ():
        click.echo(note)
    click.echo(f"Wrote obsm/X_pca, varm/PCs and uns/pca to {target}")
