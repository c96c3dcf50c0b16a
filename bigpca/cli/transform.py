"""bigpca transform"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bigpca.cli.inputs import open_inputs, reading
from bigpca.cli.running import running_without_checkpoint, start_runner
from bigpca.words import counted

if TYPE_CHECKING:
    from bigpca.engine.runner import Runner
    from bigpca.io.source import Source
    from bigpca.model.model import Model


@click.command("transform")
@click.argument("model_path", metavar="MODEL", type=Path)
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("-o", "--out", type=Path, required=True, metavar="FILE", help="Its ending picks the format.")
@click.option("--inverse", is_flag=True, help="INPUT is scores: write the data that they stand for.")
@reading
@running_without_checkpoint
def command(
    model_path: Path,
    inputs: tuple[str, ...],
    out: Path,
    inverse: bool,
    reading: dict[str, Any],
    running: dict[str, Any],
) -> None:
    """Write the scores of INPUT under MODEL, to .zarr, .h5, .npy, .parquet, .tsv, .csv or .eigenvec."""
    from bigpca.engine.output.write import input_paths, write
    from bigpca.engine.transform import reconstruction
    from bigpca.io.atomic import refuse_inputs, staged
    from bigpca.model.file import load_model

    with start_runner(running) as runner:
        model, source = load_model(model_path), open_inputs(inputs, reading, running)
        if model_path.is_file():
            refuse_inputs(out, [str(model_path)])
        if inverse:
            write(reconstruction(source, model), out, runner)
        else:
            write_scores = scores_writer(out, input_paths(source))
            with staged(out) as temporary:
                notes = write_scores(source, model, temporary, runner)
            click.echo("".join(f"{note}\n" for note in notes), nl=False)
    click.echo(f"Wrote {counted(source.shape[0], 'sample')} to {out}")


def scores_writer(path: Path, inputs: list[str]) -> Callable[[Source, Model, Path, Runner], tuple[str, ...]]:
    """Check `path` now. The result writes a source's scores in that format, and returns notes on the input."""
    from bigpca.engine.output.arrays import to_numpy
    from bigpca.engine.output.write import writer_for
    from bigpca.engine.transform import scores
    from bigpca.genetics.formats.eigenvec import unit_scores, write_eigenvec
    from bigpca.io.atomic import refuse_inputs

    refuse_inputs(path, inputs)
    writer = None if path.suffix.lower() == ".eigenvec" else writer_for(path, inputs)

    def write_scores(source: Source, model: Model, target: Path, runner: Runner) -> tuple[str, ...]:
        result = scores(source, model, runner)
        if writer:
            writer(result, target, runner)
        else:
            write_eigenvec(target, result.samples, unit_scores(to_numpy(result, runner), model))
        return result.traits.notes

    return write_scores
