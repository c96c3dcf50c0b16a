"""The options that leave out samples and variants of genotypes."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bigpca.cli.options import Decorator, group

if TYPE_CHECKING:
    from bigpca.engine.runner import Runner
    from bigpca.genetics.filters import Filters
    from bigpca.io.source import Source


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


def filters_from(filtering: dict[str, Any]) -> Filters:
    from bigpca.genetics.filters import Filters
    from bigpca.genetics.lists import is_region

    regions = [str(path) if is_region(str(path)) else path for path in filtering.get("exclude_regions") or ()]
    given: dict[str, Any] = filtering | {"exclude_regions": tuple(regions)}
    return Filters(**{name: value for name, value in given.items() if value != ()})


def apply(source: Source, filtering: dict[str, Any], runner: Runner) -> Source:
    from bigpca.genetics.filters import apply_filters

    return apply_filters(source, filters_from(filtering), runner).source
