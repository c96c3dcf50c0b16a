"""The options that prepare single-cell counts, and the command `annotate`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from bigpca.cli.options import Options, fitting, given, group, settings_from, skip_check
from bigpca.cli.running import running, start_runner
from bigpca.errors import InputError

if TYPE_CHECKING:
    from bigpca.engine.runner import Runner
    from bigpca.io.source import Source


def _total(text: str) -> bool | float:
    """Parse the value of --normalize-total: a number, or True for the median."""
    try:
        return text.lower() == "median" or float(text)
    except ValueError:
        raise click.BadParameter(
            f"{text!r} is not a number. Put the option after INPUT, or give it 'median'."
        ) from None


preparing = group(
    "preparing",
    click.option(
        "--normalize-total",
        type=_total,
        is_flag=False,
        flag_value="median",
        metavar="[N]",
        help="Scale each cell's counts to sum to N, or without N to the median total.",
    ),
    click.option("--log1p", is_flag=True, help="Take log(1 + x) of the counts."),
    click.option("--gene-column", metavar="NAME", help="Use the genes that this column of var marks."),
    click.option("--top-genes", type=click.IntRange(1), metavar="N", help="Use the N most variable genes."),
)


def prepare_cells(source: Source, preparing: Options, runner: Runner) -> Source:
    """Return `source` after the steps that `preparing` asks for.

    Without any, a source that marks highly variable genes still gets a note that all its genes are used.
    """
    if not given(preparing) and "highly_variable" not in source.features.columns:
        return source
    from bigpca.single_cell.preprocessing import prepare

    return prepare(source, runner, **preparing)


@click.command()
@click.argument("target", metavar="ANNDATA")
@click.option("--model", "model_path", type=Path, metavar="FILE", help="Use this model instead of fitting one.")
@click.option("--key", metavar="NAME", help="The matrix to use: a layer's name, or raw.  [default: X]")
@click.option("--overwrite", is_flag=True, help="Replace a PCA that another program put there.")
@skip_check
@fitting
@preparing
@running
def annotate(
    target: str,
    model_path: Path | None,
    key: str | None,
    overwrite: bool,
    skip_checks: tuple[str, ...],
    fitting: Options,
    preparing: Options,
    running: Options,
) -> None:
    """Add a PCA to an .h5ad file or AnnData .zarr folder, as scanpy expects it.

    Writes obsm/X_pca, varm/PCs and uns/pca in place, and leaves X as it is. Here -k defaults to 50.
    """
    from bigpca.cli.results import describe
    from bigpca.engine.fit import fit, plan_with_scores
    from bigpca.model.file import load_model
    from bigpca.single_cell.annotation import annotate as write_pca
    from bigpca.single_cell.annotation import open_target
    from bigpca.single_cell.preprocessing import COMPONENTS, prepare

    origin = click.get_current_context().get_parameter_source
    if model_path and any(origin(name) is ParameterSource.COMMANDLINE for name in (*fitting, *preparing)):
        raise InputError(
            "--model brings its own components and steps. Leave out the options for fitting and preparing."
        )
    with start_runner(running) as runner:
        source = open_target(target, key, overwrite, skip_checks, runner.limits)
        if model_path:
            model = load_model(model_path, runner.limits)
        else:
            source = prepare(source, runner, **preparing)
            settings = settings_from(fitting, source.shape, COMPONENTS)
            plan = plan_with_scores(source, settings, runner.resources(source))
            model = fit(source, settings, runner, plan)
            click.echo(describe(model, source.traits.records))
        notes = write_pca(target, source, model, runner)
    if model_path:  # A fit has printed its notes already.
        for note in notes:
            click.echo(note)
    click.echo(f"Wrote obsm/X_pca, varm/PCs and uns/pca to {target}")
