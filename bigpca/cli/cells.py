"""The options that turn single-cell counts into the matrix to fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from bigpca.cli.options import group

if TYPE_CHECKING:
    from bigpca.engine.runner import Runner
    from bigpca.io.source import Source


def _total(text: str) -> bool | float:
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


def prepare(source: Source, preparing: dict[str, Any], runner: Runner) -> Source:
    """Input without steps is left alone, unless it marks genes: then a note says that all of them are used."""
    asked = any(value is not None and value is not False for value in preparing.values())
    if not asked and "highly_variable" not in source.features.columns:
        return source
    from bigpca.single_cell import preprocessing

    return preprocessing.prepare(source, runner, **preparing)
