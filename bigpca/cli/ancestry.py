"""bigpca ancestry"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bigpca.cli.genotype_filters import filtering, filters_from
from bigpca.cli.inputs import open_inputs, reading
from bigpca.cli.options import components, group
from bigpca.cli.running import running, start_runner
from bigpca.cli.summary import command_line, describe
from bigpca.errors import InputError

if TYPE_CHECKING:
    from bigpca.genetics.ancestry import Steps

fitting = group(
    "fitting",
    components,
    click.option("--tol", type=float, default=1e-4, show_default=True, help="Bound on each residual of the fit."),
    click.option("--seed", "random_state", type=int, default=0, show_default=True, help="Seed of the fit's start."),
)

stepping = group(
    "stepping",
    click.option("--ld-r2", type=float, metavar="R2", help="Prune to this r² within a window.  [default: 0.2]"),
    click.option(
        "--ld-window", metavar="SIZE", help="Variants, or a length such as 200kb.  [default: 500kb, to 2000 variants]"
    ),
    click.option("--no-prune", is_flag=True, help="Keep variants that are in LD."),
    click.option("--king-cutoff", type=float, metavar="PHI", help="A higher kinship is related.  [default: 0.0884]"),
    click.option("--no-kinship", is_flag=True, help="Fit on all samples, and look for no relatives."),
    click.option(
        "--long-range-rounds",
        type=int,
        metavar="N",
        help="Most refits without long-range LD; 0 keeps it.  [default: 5]",
    ),
    click.option("--outlier-sd", type=float, metavar="SD", help="Flag samples further out than this.  [default: 6]"),
    click.option("--no-outliers", is_flag=True, help="Flag none, and fit even a sample that drives a component."),
)
_SKIPS = {"no_prune": ("ld_r2", "ld_window"), "no_kinship": ("king_cutoff",), "no_outliers": ("outlier_sd",)}


@click.command("ancestry")
@click.argument("inputs", metavar="GENOTYPES...", nargs=-1, required=True)
@click.option("-o", "--out", "folder", type=Path, required=True, metavar="DIR", help="The folder for the results.")
@fitting
@filtering
@stepping
@reading
@running
def command(
    inputs: tuple[str, ...],
    folder: Path,
    fitting: dict[str, Any],
    filtering: dict[str, Any],
    stepping: dict[str, Any],
    reading: dict[str, Any],
    running: dict[str, Any],
) -> None:
    """Find ancestry components for a GWAS, from raw GENOTYPES.

    Filters (--maf 0.01 --geno 0.1 --mind 0.1 unless told otherwise), prunes LD, sets relatives aside, fits, removes
    long-range LD and fits again, projects the relatives, and flags outliers. Writes covariates.tsv, pca.eigenvec,
    pca.eigenval, kinship.tsv, each sample's and variant's status, and a model that names no sample.
    """
    from bigpca.engine.settings import Settings
    from bigpca.genetics.ancestry import DEFAULT_FILTERS, find_ancestry
    from bigpca.genetics.ancestry_result import ancestry_folder

    defaults = {name: value for name, value in DEFAULT_FILTERS.items() if filtering[name] is None}
    filters, steps = filters_from(filtering | defaults), _steps_from(stepping)
    with start_runner(running) as runner:
        source = open_inputs(inputs, reading, running)
        with ancestry_folder(folder, source) as stage:
            result = find_ancestry(source, filters, steps, Settings(**fitting), runner)
            result.write(stage, command=command_line())
    click.echo(f"{describe(result.model)}\nResults for {len(result.scores):,} samples are in {folder}")


def _steps_from(stepping: dict[str, Any]) -> Steps:
    from bigpca.genetics.ancestry import Steps

    given = {name: value for name, value in stepping.items() if name not in _SKIPS and value is not None}
    for flag, names in _SKIPS.items():
        if stepping[flag] and (clash := next((name for name in names if name in given), None)):
            raise InputError(f"--{flag} and --{clash} contradict each other. Give one of them.".replace("_", "-"))
        if stepping[flag]:
            given[names[0]] = None
    return Steps(**given)
