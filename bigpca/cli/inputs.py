"""The options that say how to read the input."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from bigpca.cli.options import group

if TYPE_CHECKING:
    from bigpca.sources.base import Source

reading = group(
    "reading",
    click.option("--key", metavar="NAME", help="The matrix to use in a file that holds several."),
    click.option("--transpose", is_flag=True, help="Stored rows are features, and columns are samples."),
    click.option("--genotypes", is_flag=True, help="The array holds allele counts: 0, 1, 2 or the missing code."),
    click.option("--missing-code", type=float, metavar="N", help="What marks a missing call.  [default: below 0]"),
)


def open_inputs(inputs: tuple[str, ...], reading: dict[str, Any], running: dict[str, Any]) -> Source:
    from bigpca.sources.opening import open_source

    data = inputs[0] if len(inputs) == 1 else list(inputs)
    return open_source(data, storage_options=running.get("storage_options"), **reading)
