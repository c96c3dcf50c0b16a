"""The folder of results that a command writes."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

import bigpca
from bigpca.errors import InputError, listing
from bigpca.io.atomic import keep_permissions, refuse_inputs, staged, staged_files
from bigpca.model.file import write_model
from bigpca.model.model import Model

SUMMARY = "summary.json"
_RESCUED = "rescued-model.npz"
_MODEL_FILES = ("model.npz", "variance.tsv", SUMMARY)


@contextmanager
def results_folder(folder: Path, names: list[str], inputs: list[str]) -> Iterator[Path]:
    """Yield a temporary folder for a model's files and those in `names`, which then all move into `folder`.

    What an earlier run's summary lists and this run did not write again is removed: it belongs to another model.
    The results of a command that writes more than this one are not replaced.
    """
    if taken := [name for name in names if name.lower() in _MODEL_FILES]:
        raise InputError(f"{taken[0]} is one of the model's own files in {folder}. Give the scores another name.")
    if folder.is_file():
        raise InputError(f"{folder} is a file, and the results are a folder of files. Give a folder.")
    for name in (*_MODEL_FILES, *names):
        refuse_inputs(folder / name, inputs)
    created = not folder.exists()
    obsolete: set[str] = set()

    def remove_obsolete() -> None:
        for name in obsolete:
            path = (folder / name).resolve()
            if path.parent != folder.resolve():
                continue
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)

    try:
        with staged_files(folder, finish=remove_obsolete) as stage:
            earlier = _replaceable_files(folder, names)
            for name in earlier:
                refuse_inputs(folder / name, inputs)
            for name in {*_MODEL_FILES, *names} - earlier:
                if (folder / name).exists():
                    raise InputError(f"{folder / name} would be lost: no earlier run wrote it. Choose another folder.")
            yield stage
            obsolete.update(earlier - {item.name for item in stage.iterdir()})
    finally:
        if created:
            with suppress(OSError):  # Only an empty folder is removed.
                folder.rmdir()


@contextmanager
def rescuing(folder: Path) -> Iterator[Callable[[Model], None]]:
    """Yield a function to call with the fitted model. If writing its results then fails, the model is saved alone."""
    fitted: list[Model] = []
    try:
        yield fitted.append
    except (OSError, InputError) as error:
        if fitted:
            with suppress(OSError, InputError):
                path = folder / _RESCUED
                with staged(path) as file:
                    write_model(fitted[0], file)
                    keep_permissions(file, folder / "model.npz")
                error.add_note(f"The fit is not lost. For its scores, run: bigpca transform {path} INPUT... -o FILE")
        raise
    (folder / _RESCUED).unlink(missing_ok=True)  # It is an earlier run's result, and those have been replaced.


def write_fit(stage: Path, model: Model, **facts: Any) -> None:
    """Write model.npz, variance.tsv and the summary. Call it last: the summary lists the folder's files."""
    write_model(model, stage / "model.npz")
    columns = model.variances, model.ratios, np.cumsum(model.ratios), model.singular_values, model.residuals
    lines = ["component\tvariance\tratio\tcumulative\tsingular_value\tresidual"]
    for number, row in enumerate(zip(*columns, strict=True), 1):
        lines.append("\t".join([f"PC{number}", *(f"{value:.9g}" for value in row)]))
    (stage / "variance.tsv").write_text("\n".join(lines) + "\n")
    summary = {
        "bigpca": bigpca.__version__,
        "samples": model.n_samples,
        "features": model.n_features,
        "solver": model.solver,
        "precision": model.precision,
        "passes": model.n_passes,
        "notes": model.notes,
        "files": sorted(item.name for item in stage.iterdir()),
    }
    (stage / SUMMARY).write_text(json.dumps(summary | facts, indent=2) + "\n")


def _replaceable_files(folder: Path, names: list[str]) -> set[str]:
    """Return the files that an earlier run's summary lists. Refuse if it wrote more than a fit and `names`."""
    try:
        summary = json.loads((folder / SUMMARY).read_text())
        files = set(summary["files"] if "bigpca" in summary else ())
        scores = summary.get("scores")
    except (OSError, ValueError, KeyError, TypeError):
        return set()
    extra = files - {*_MODEL_FILES, "pca.eigenval", scores, f"{scores}.samples.tsv", *names}
    if extra := {name for name in extra if (folder / name).exists()}:
        raise InputError(f"{folder} holds another command's results ({listing(sorted(extra))}). Choose another folder.")
    return files | {"report.html", SUMMARY} if files else set()
