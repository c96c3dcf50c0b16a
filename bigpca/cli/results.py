"""What the commands write and print of a fit: the folder of results, the scores and the summary."""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

from bigpca.engine import fit, transform
from bigpca.engine.cache import cache_blocks
from bigpca.engine.fields import find_field
from bigpca.engine.output.arrays import to_numpy
from bigpca.engine.output.write import writer_for
from bigpca.engine.runner import Runner
from bigpca.engine.settings import Settings
from bigpca.io.atomic import refuse_inputs
from bigpca.io.source import Source
from bigpca.io.urls import redacted
from bigpca.model.folder import rescuing, results_folder, write_fit
from bigpca.model.model import Model
from bigpca.notes import Note, anonymous
from bigpca.words import counted

_MOST_PRINTED_COMPONENTS = 20

# Writes the scores of a source under a model to a path, and returns the notes on that source.
ScoresWriter = Callable[[Source, Model, Path, Runner], Sequence[object]]


def fit_into(folder: Path, source: Source, settings: Settings, scores_name: str | None, runner: Runner) -> Model:
    """Fit `source`, write the results to `folder`, whole or not at all, and return the model.

    The scores go to the file `scores_name` in that folder. None writes no scores.
    """
    inputs = source.traits.paths
    names = [scores_name] if scores_name else []
    with rescuing(folder) as fitted, results_folder(folder, names, inputs) as stage, ExitStack() as scope:
        if scores_name:
            write_scores = scores_writer(folder / scores_name, inputs)
            source = scope.enter_context(cache_blocks(source))
        plan = fit.plan_with_scores(source, settings, runner.resources(source), bool(scores_name))
        model = fit.fit(source, settings, runner, plan)
        fitted(model)
        if scores_name:
            write_scores(source, model, stage / scores_name, runner)
        scope.close()
        if model.field == "genotypes":
            from bigpca.genetics.formats.eigenvec import EIGENVAL, write_eigenval

            write_eigenval(stage / EIGENVAL, model)
        write_fit(stage, model, command=command_line(), scores=scores_name)
    return model


def default_scores_name(source: Source) -> str:
    """Return the name of the scores' file: PLINK's for genotypes, a table for labelled samples, or else an array."""
    if source.traits.field == "genotypes":
        from bigpca.genetics.formats.eigenvec import EIGENVEC

        return EIGENVEC
    return "scores.tsv" if source.samples else "scores.zarr"


def scores_writer(path: Path, inputs: list[str]) -> ScoresWriter:
    """Return the function that writes scores in the format of `path`. A path that cannot be written is refused now."""
    refuse_inputs(path, inputs)
    writer = None if path.suffix.lower() == ".eigenvec" else writer_for(path, inputs)

    def write_scores(source: Source, model: Model, target: Path, runner: Runner) -> Sequence[object]:
        scores = transform.scores(source, model, runner)
        if writer:
            writer(scores, target, runner)
        else:
            from bigpca.genetics.formats.eigenvec import unit_scores, write_eigenvec

            write_eigenvec(target, scores.samples, unit_scores(to_numpy(scores, runner), model))
        return scores.traits.notes

    return write_scores


def describe(model: Model, notes: Sequence[Note] = ()) -> str:
    """Return a summary of the fit in a few lines, with a table of its components.

    A model stores its notes without the names of samples. Those that are among the source's `notes` get them back.
    """
    with_names = dict(zip(anonymous(notes), map(str, notes), strict=True))
    lines = [
        f"{counted(model.n_components, 'component')} of {model.n_samples:,} samples × "
        f"{counted(model.n_features, find_field(model.field).feature_noun)} "
        f"({model.solver} solver, {model.precision}, {counted(model.n_passes, 'pass')})",
        *(with_names.get(note, note) for note in model.notes),
        f"{'':6}{'variance':>13}{'share':>9}{'total':>9}{'residual':>10}",
    ]
    shown = min(model.n_components, _MOST_PRINTED_COMPONENTS)
    rows = zip(model.variances[:shown], model.ratios, model.ratios.cumsum(), model.residuals, strict=False)
    for number, (variance, share, total, residual) in enumerate(rows, 1):
        lines.append(f"PC{number:<4}{variance:13.6g}{share:9.2%}{total:9.2%}{residual:10.1e}")
    if model.n_components > shown:
        lines.append(f"and {model.n_components - shown} more, to {model.ratios.sum():.2%} in all")
    return "\n".join(lines)


def command_line() -> str:
    """Return the command that is running, without storage options or the credentials and queries of URLs."""
    words = ["bigpca"]
    for before, word in pairwise(sys.argv):
        if before.startswith("--storage-option") and "=" not in before:
            word = "..."
        word = re.sub(r"^(--storage-options?=).*", r"\1...", word, flags=re.DOTALL)
        words.append(redacted(word))
    return shlex.join(words)
