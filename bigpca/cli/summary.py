"""What a command prints, and records, of a fit."""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bigpca.io.urls import redacted
from bigpca.notes import Note, anonymous
from bigpca.words import counted

if TYPE_CHECKING:
    from bigpca.model.model import Model

_ROWS = 20


def describe(model: Model, records: Sequence[Note] = ()) -> str:
    """The fit in a few lines, and a table of its components. `records` give the notes the names that a model lacks."""
    named = dict(zip(anonymous(records), map(str, records), strict=True))
    lines = [
        f"{counted(model.n_components, 'component')} of {model.n_samples:,} samples × "
        f"{counted(model.n_features, 'variant' if model.genotypes else 'feature')} "
        f"({model.solver} solver, {model.precision}, {counted(model.n_passes, 'pass')})",
        *(named.get(note, note) for note in model.notes),
        f"{'':6}{'variance':>13}{'share':>9}{'total':>9}{'residual':>10}",
    ]
    rows = zip(model.variances[:_ROWS], model.ratios, model.ratios.cumsum(), model.residuals, strict=False)
    lines += [f"PC{i:<4}{v:13.6g}{r:9.2%}{c:9.2%}{e:10.1e}" for i, (v, r, c, e) in enumerate(rows, 1)]
    if model.n_components > _ROWS:
        lines.append(f"and {model.n_components - _ROWS} more, to {model.ratios.sum():.2%} in all")
    return "\n".join(lines)


def command_line() -> str:
    """The command that is running, without storage options or the credentials and queries of URLs."""
    words = ["bigpca"]
    for before, word in zip(sys.argv, sys.argv[1:], strict=False):
        if before.startswith("--storage-option") and "=" not in before:
            word = "..."
        word = re.sub(r"^(--storage-options?=).*", r"\1...", word, flags=re.DOTALL)
        words.append(redacted(word))
    return shlex.join(words)
