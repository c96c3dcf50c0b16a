"""The options that filter genotypes, and the commands `ancestry`, `project` and `weights`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from bigpca.cli.options import (
    Decorator,
    Options,
    choice,
    components,
    flag,
    given,
    group,
    model_argument,
    open_inputs,
    reading,
    results_option,
)
from bigpca.cli.running import running, start_runner
from bigpca.errors import InputError
from bigpca.words import counted

if TYPE_CHECKING:
    from bigpca.engine.runner import Runner
    from bigpca.genetics.ancestry import AncestryOptions
    from bigpca.genetics.filters import Filters
    from bigpca.io.source import Source
    from bigpca.model.model import Model


def _rate(name: str, text: str) -> Decorator:
    return click.option(name, type=float, metavar="SHARE", help=text)


def _list(name: str, text: str) -> Decorator:
    return click.option(name, type=Path, multiple=True, metavar="FILE", help=text)


filtering = group(
    "filtering",
    _rate("--maf", "Genotypes: drop variants with a lower minor allele frequency."),
    _rate("--geno", "Drop variants that lack more of their calls."),
    _rate("--mind", "Drop samples that lack more of their calls."),
    _list("--keep", "Use only the samples listed, by IID or by FID and IID."),
    _list("--remove", "Drop the samples listed."),
    _list("--extract", "Use only the variants listed, by ID."),
    _list("--exclude", "Drop the variants listed."),
    _list("--exclude-regions", "Drop variants in the regions listed, or in one such as 6:25000000-35000000."),
    click.option("--autosomes", type=int, metavar="N", help="Pairs of autosomes, if the file leaves a doubt."),
)


def filter_genotypes(source: Source, filtering: Options, runner: Runner) -> Source:
    """Return `source` without the samples and variants that the filters drop. Filters on other data are refused."""
    if source.traits.field != "genotypes" and not given(filtering):
        return source
    from bigpca.genetics.filters import apply_filters

    return apply_filters(source, _filters_from(filtering), runner).source


def _filters_from(filtering: Options) -> Filters:
    from bigpca.genetics.filters import Filters
    from bigpca.genetics.lists import is_region

    regions = tuple(str(path) if is_region(str(path)) else path for path in filtering["exclude_regions"])
    values: Options = filtering | {"exclude_regions": regions}
    return Filters(**{name: value for name, value in values.items() if value != ()})


_fitting = group(
    "fitting",
    components,
    click.option("--tol", type=float, default=1e-4, show_default=True, help="Bound on each residual of the fit."),
    click.option("--seed", "random_state", type=int, default=0, show_default=True, help="Seed of the fit's start."),
)

_steps = group(
    "steps",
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

# The options of the step that each flag skips. `AncestryOptions` skips it where the first of them is None.
_SKIPPED_OPTIONS = {"no_prune": ("ld_r2", "ld_window"), "no_kinship": ("king_cutoff",), "no_outliers": ("outlier_sd",)}


@click.command()
@click.argument("inputs", metavar="GENOTYPES...", nargs=-1, required=True)
@results_option
@_fitting
@filtering
@_steps
@reading
@running
def ancestry(
    inputs: tuple[str, ...],
    folder: Path,
    fitting: Options,
    filtering: Options,
    steps: Options,
    reading: Options,
    running: Options,
) -> None:
    """Find ancestry components for a GWAS, from raw GENOTYPES.

    Filters (--maf 0.01 --geno 0.1 --mind 0.1 unless told otherwise), prunes LD, sets relatives aside, fits, removes
    long-range LD and fits again, projects the relatives, and flags outliers. Writes covariates.tsv, pca.eigenvec,
    pca.eigenval, kinship.tsv, each sample's and variant's status, and a model that names no sample.
    """
    from bigpca.cli.results import command_line, describe
    from bigpca.engine.settings import Settings
    from bigpca.genetics.ancestry import DEFAULT_FILTERS, find_ancestry
    from bigpca.genetics.ancestry_result import ancestry_folder

    defaults = {name: value for name, value in DEFAULT_FILTERS.items() if filtering[name] is None}
    filters = _filters_from(filtering | defaults)
    chosen_steps = _steps_from(steps)
    with start_runner(running) as runner:
        source = open_inputs(inputs, reading, running, runner)
        with ancestry_folder(folder, source) as stage:
            result = find_ancestry(source, filters, chosen_steps, Settings(**fitting), runner)
            result.write(stage, command=command_line())
    click.echo(f"{describe(result.model)}\nResults for {len(result.scores):,} samples are in {folder}")


def _steps_from(steps: Options) -> AncestryOptions:
    from bigpca.genetics.ancestry import AncestryOptions

    values = {name: value for name, value in steps.items() if name not in _SKIPPED_OPTIONS and value is not None}
    for skip, names in _SKIPPED_OPTIONS.items():
        if not steps[skip]:
            continue
        for name in names:
            if name in values:
                raise InputError(f"{flag(skip)} and {flag(name)} contradict each other. Give one of them.")
        values[names[0]] = None
    return AncestryOptions(**values)


@click.command()
@model_argument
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
def project(
    model_path: Path,
    inputs: tuple[str, ...],
    out: Path,
    min_match: float,
    ambiguous: str,
    no_correction: bool,
    reading: Options,
    running: Options,
) -> None:
    """Place new GENOTYPES on the components of MODEL, on the scale of its pca.eigenvec.

    Matches variants, puts swapped and flipped alleles right, allows for missing calls, and corrects shrinkage.
    """
    from bigpca.genetics.matching import Matching
    from bigpca.genetics.projection import project_genotypes, stored_size

    matching = Matching(min_match, ambiguous)
    with start_runner(running) as runner:
        stored_size(model_path, runner.limits)  # Refuses a wrong path before a long read of the genotypes.
        source = open_inputs(inputs, reading, running, runner)
        result = project_genotypes(model_path, source, matching, not no_correction, runner, out)
    click.echo("\n".join([*result.notes, f"Wrote {counted(source.shape[0], 'sample')} to {out}"]))


@click.command()
@model_argument
@click.option("-o", "--out", "folder", type=Path, required=True, metavar="DIR", help="The folder for the two files.")
@click.option(
    "--skip-check",
    type=choice("privacy"),
    help="Export a model even if a component reveals one person's genotypes.",
)
def weights(model_path: Path, folder: Path, skip_check: str | None) -> None:
    """Export a MODEL of genotypes for plink2 --score, as pca.weights and pca.afreq.

    Refuses a model in which one sample is over a quarter of a component, since the weights would reveal its genotypes.
    """
    from bigpca.genetics.weights import FREQUENCIES, WEIGHTS, check_exportable, write_weights
    from bigpca.io.atomic import staged_files
    from bigpca.model.file import load_model

    model = load_model(model_path)
    check_exportable(model)
    if not skip_check:
        _check_privacy(model, model_path.expanduser())
    with staged_files(folder) as stage:
        write_weights(stage, model)
    click.echo(f"Wrote {WEIGHTS} and {FREQUENCIES} to {folder}")


def _check_privacy(model: Model, path: Path) -> None:
    """Refuse a model, stored at `path`, whose weights would reveal one person's genotypes."""
    from bigpca.genetics.formats.eigenvec import EIGENVEC
    from bigpca.genetics.weights import DO_NOT_SHARE, revealing_components, revealing_sentence

    folder = path if path.is_dir() else path.parent
    revealing = revealing_components(model, folder / EIGENVEC)
    if revealing is not None:
        finding = revealing_sentence(revealing) if revealing.any() else None
    else:  # A model of 0.2.0 records this only as a sentence.
        finding = next((note for note in model.notes if note.endswith(DO_NOT_SHARE)), None)
    if revealing is None and not finding:
        click.echo(
            f"bigpca: this model does not record whether a component reveals one person, and its fit's {EIGENVEC} is "
            "not beside it (with samples.tsv, for ancestry). Fit again to have that checked.",
            err=True,
        )
    if finding:
        raise InputError(
            f"{finding} Fit with bigpca ancestry, which projects such a sample, or with fewer components. To export "
            "the weights all the same, as for your own use, give --skip-check privacy."
        )
