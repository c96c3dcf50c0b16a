"""The options that say how to read the input."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import click

from bigpca.cli.options import choice, group

if TYPE_CHECKING:
    from bigpca.io.source import Source


def _names(flag: str, help: str) -> Any:
    return click.option(flag, multiple=True, metavar="A,B", callback=lambda _, __, given: given or None, help=help)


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
        callback=lambda _, __, given: tuple(name.strip() for names in given for name in names.split(",")) or None,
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
    _names("--drop-rows", "Its rows to leave out, by name; * is a wildcard."),
    click.option("--encoding", metavar="NAME", help="Its encoding.  [default: utf-8]"),
    click.option(
        "--keep-summaries",
        is_flag=True,
        callback=lambda _, __, given: given or None,
        help="Every row is data, even one that looks like a total or a footnote.",
    ),
    click.option("--genotypes", is_flag=True, help="The array holds allele counts: 0, 1, 2 or the missing code."),
    click.option("--missing-code", type=float, metavar="N", help="What marks a missing call.  [default: below 0]"),
    skip_check,
)


def open_inputs(inputs: tuple[str, ...], reading: dict[str, Any], running: dict[str, Any]) -> Source:
    from bigpca.io.open import open_source

    return open_source(_in_order(inputs), storage_options=running["storage_options"], **reading)


def _in_order(inputs: tuple[str, ...]) -> list[str]:
    """`inputs` as given, or in natural order if they are sorted as a shell expands a pattern, in any locale."""
    from bigpca.io.open import natural

    given = list(inputs)
    expanded = given in (sorted(given), sorted(given, key=lambda name: re.sub(r"[\W_]", "", name).casefold()))
    return sorted(given, key=natural) if expanded else given
