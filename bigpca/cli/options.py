"""The options that several commands share: how to read the input, and what to fit."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from bigpca.engine.runner import Runner
    from bigpca.engine.settings import Settings
    from bigpca.io.source import Source

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
Options = dict[str, Any]  # The values of a group of options, by parameter name.


def group(name: str, *options: Decorator) -> Decorator:
    """Return a decorator that adds `options` to a command, and passes their values as the one dictionary `name`."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def command(**values: Any) -> Any:
            grouped = {key: values.pop(key) for key in keys}
            return function(**{name: grouped}, **values)

        known = len(getattr(command, "__click_params__", ()))
        for option in reversed(options):
            option(command)
        keys = [parameter.name for parameter in command.__click_params__[known:]]  # type: ignore[attr-defined]
        return command

    return decorate


def choice(*values: str) -> click.Choice[str]:
    """Return the type of an option that takes one of `values`, in any letter case."""
    return click.Choice(values, case_sensitive=False)


def flag(name: str) -> str:
    """Return a parameter's name as the user types it: "--top-genes" for "top_genes"."""
    return "--" + name.replace("_", "-")


def given(options: Options) -> list[str]:
    """Return the names of those `options` that the user set. Only for options whose default is None, False or ()."""
    return [name for name, value in options.items() if value is not None and value is not False and value != ()]


model_argument = click.argument("model_path", metavar="MODEL", type=Path)
results_option = click.option(
    "-o", "--out", "folder", type=Path, required=True, metavar="DIR", help="The folder for the results."
)


# Reading


def _none_if_unset(context: click.Context, option: click.Parameter, value: object) -> object:
    """Turn an option that was not given into None, since a format refuses any other value of an option it lacks."""
    return value or None


def _split_names(context: click.Context, option: click.Parameter, lists: tuple[str, ...]) -> tuple[str, ...] | None:
    return tuple(name.strip() for names in lists for name in names.split(",")) or None


def _names(option: str, help: str) -> Decorator:
    return click.option(option, multiple=True, metavar="A,B", callback=_none_if_unset, help=help)


skip_check = click.option(
    "--skip-check",
    "skip_checks",
    type=choice("variant-sites", "value-scale"),
    multiple=True,
    help="Override a check that doubts the data. May be repeated.",
)

reading = group(
    "reading",
    click.option("--key", metavar="NAME", help="The matrix to use in a file that holds several."),
    click.option("--transpose", is_flag=True, help="Stored rows are features, and columns are samples."),
    click.option(
        "--sample-dims",
        multiple=True,
        metavar="A,B",
        callback=_split_names,
        help="The dimensions of a grid that its samples run along.  [default: time]",
    ),
    click.option("--join", type=choice("rows", "columns"), help="What each of several inputs adds, if in doubt."),
    click.option("--id-column", metavar="NAME", help="The column of a table that names its rows."),
    _names("--columns", "The columns of a table to use; * is a wildcard.  [default: all that hold numbers]"),
    _names("--drop-columns", "Columns of a table to leave out."),
    click.option("--delimiter", metavar="CHAR", help="What separates a text table's cells.  [default: detected]"),
    click.option("--decimal", type=choice(".", ","), help="A text table's decimal mark.  [default: detected]"),
    click.option("--header/--no-header", default=None, help="Whether its first row is names.  [default: detected]"),
    click.option("--header-rows", type=click.IntRange(1), metavar="N", help="Rows in its header.  [default: 1]"),
    click.option("--footer-rows", type=click.IntRange(0), metavar="N", help="How many of its last rows to leave out."),
    _names("--drop-rows", "Rows of a table to leave out, by name; * is a wildcard."),
    click.option("--encoding", metavar="NAME", help="Its encoding.  [default: utf-8]"),
    click.option(
        "--keep-summaries",
        is_flag=True,
        callback=_none_if_unset,
        help="Every row is data, even one that looks like a total or a footnote.",
    ),
    click.option("--genotypes", is_flag=True, help="The array holds allele counts: 0, 1, 2 or the missing code."),
    click.option("--missing-code", type=float, metavar="N", help="What marks a missing call.  [default: below 0]"),
    skip_check,
)


def open_inputs(inputs: tuple[str, ...], reading: Options, running: Options, runner: Runner) -> Source:
    """Open the command's `inputs` as one source."""
    from bigpca.io.open import open_input

    return open_input(_in_order(inputs), runner.limits, storage_options=running["storage_options"], **reading)


def _in_order(inputs: tuple[str, ...]) -> list[str]:
    """Return `inputs` as given, or in natural order (chr2 before chr10) if a shell seems to have sorted them."""
    from bigpca.words import natural_key

    names = list(inputs)
    in_c_locale = sorted(names)
    in_other_locales = sorted(names, key=lambda name: re.sub(r"[\W_]", "", name).casefold())
    if names in (in_c_locale, in_other_locales):
        return sorted(names, key=natural_key)
    return names


# Fitting


def _count_or_fraction(text: str) -> int | float:
    try:
        return int(text) if float(text) >= 1 or float(text) <= 0 else float(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is neither a count nor a fraction such as 0.95.") from None


components = click.option(
    "-k",
    "--components",
    "n_components",
    type=_count_or_fraction,
    metavar="K",
    help="How many components, or a share of the variance such as 0.95.  [default: 10, or all if there are fewer]",
)

fitting = group(
    "fitting",
    components,
    click.option(
        "--scale",
        type=choice("auto", "none", "std", "binomial"),
        default="auto",
        help="Of each feature.  [default: binomial for genotypes, else none]",
    ),
    click.option(
        "--missing",
        type=choice("auto", "error", "mean", "median"),
        default="auto",
        help="What stands for NaN.  [default: mean for genotypes, else error]",
    ),
    click.option("--center/--no-center", default=True, help="--no-center gives the truncated SVD."),
    click.option("--whiten", is_flag=True, help="Give the scores unit variance."),
    click.option(
        "--solver",
        "svd_solver",
        type=choice("auto", "covariance", "tsqr", "randomized"),
        default="auto",
        help="The method.  [default: the fastest that fits]",
    ),
    click.option("--tol", type=float, default=1e-4, show_default=True, help="Bound on each residual; 0 for the best."),
    click.option("--seed", "random_state", type=int, default=0, show_default=True, help="Seed of the Krylov start."),
)


def settings_from(fitting: Options, shape: tuple[int, int], default_components: int = 10) -> Settings:
    """Return the settings that the `fitting` options give for a matrix of this `shape`."""
    from bigpca.engine.settings import Settings

    chosen = dict(fitting)
    if chosen["n_components"] is None:
        chosen["n_components"] = min(default_components, *shape)
    if chosen["scale"] == "none":
        chosen["scale"] = None
    return Settings(**chosen)
