"""bigpca plan"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import click

from bigpca.cli import cells, genotype_filters
from bigpca.cli.fit import check_budget
from bigpca.cli.inputs import open_inputs, reading
from bigpca.cli.options import choice, fitting, settings_from
from bigpca.cli.running import local_threads, running, runtime_from, start_runner
from bigpca.errors import InputError, TooLittleMemory

if TYPE_CHECKING:
    from bigpca.io.source import Source


def _shape(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9]\d{0,11})\s*[x×]\s*([1-9]\d{0,11})", re.sub("[,_]", "", text).strip().lower())
    if not match:
        raise click.BadParameter(f"{text[:40]!r} is not SAMPLESxFEATURES, such as 500000x6000000.")
    return int(match[1]), int(match[2])


@click.command("plan")
@click.argument("inputs", metavar="[INPUT]...", nargs=-1)
@click.option("--shape", type=_shape, metavar="NxD", help="In place of INPUT: a .npy file, or with --genotypes a .bed.")
@click.option("--dtype", type=choice("float32", "float64"), help="The type of that .npy file.  [default: float32]")
@fitting
@reading
@cells.preparing
@genotype_filters.filtering
@running
def command(
    inputs: tuple[str, ...],
    shape: tuple[int, int] | None,
    dtype: str | None,
    fitting: dict[str, Any],
    reading: dict[str, Any],
    preparing: dict[str, Any],
    filtering: dict[str, Any],
    running: dict[str, Any],
) -> None:
    """Show the solver, passes and memory that a fit of INPUT would take.

    No values are read, unless a filter such as --maf or --top-genes depends on them. --workers plans for that many
    workers, each with --memory and --threads, and starts none.
    """
    from bigpca.engine.fit import request_for
    from bigpca.engine.planner.fit import plan_fit
    from bigpca.engine.runner import late_imports
    from bigpca.engine.runtime import Worker
    from bigpca.resources import resident_memory

    runtime = runtime_from(running)
    if bool(inputs) == bool(shape) or (dtype and not shape):
        raise InputError("Give either INPUT or, to plan without data, --shape SAMPLESxFEATURES and perhaps --dtype.")
    with start_runner(running | {"workers": None, "checkpoint": None}) as runner:
        if shape:
            options = reading | preparing | filtering
            genotypes = options.pop("genotypes")
            if given := [name for name, value in options.items() if value not in (None, False, ())]:
                raise InputError(
                    f"--{given[0].replace('_', '-')} needs an INPUT. Give --shape as it will be in the fit."
                )
            source = imagined(shape, dtype, genotypes)
        else:
            source = cells.prepare(open_inputs(inputs, reading, running), preparing, runner)
            source = genotype_filters.apply(source, filtering, runner)
        if running["workers"] and not source.traits.local:
            workers = [Worker(local_threads(running, runtime))] * running["workers"]
            resources = runtime.resources(workers, resident_memory(), late_imports(source.storage))
        else:
            resources = runner.resources(source)
        settings = settings_from(fitting, source.shape)
        try:
            click.echo(plan_fit(request_for(source.storage, source.traits, settings), resources))
        except TooLittleMemory:
            check_budget(source, settings, resources)  # Its minimum holds the scores too.
            raise


def imagined(shape: tuple[int, int], dtype: str | None = None, genotypes: bool = False) -> Source:
    """A source without values that is stored like a .npy file, or like a .bed file of `genotypes`."""
    import numpy as np

    from bigpca.genetics.formats.bed import packed_storage
    from bigpca.io.arrays.base import plain_chunk_shape
    from bigpca.io.metadata import Storage, Traits
    from bigpca.io.source import Source

    kind = np.dtype(dtype or "float32")
    rows, columns = plain_chunk_shape(shape, kind)

    class Imagined(Source):
        storage = packed_storage(*shape) if genotypes else Storage(shape, kind, (rows, columns))
        traits = Traits(genotypes=genotypes)

        def read(self, *_: Any) -> Any:
            raise InputError("A matrix that is given by --shape has no values.")

    return Imagined()
