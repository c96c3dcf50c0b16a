"""A model's scores, loadings and variances, put into the AnnData that they describe."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bigpca.atomic import staged_files
from bigpca.errors import InputError
from bigpca.fit.projecting import scores
from bigpca.model.model import Model
from bigpca.outputs.anndata import MARK, PLACES, Rows, add_to_file, check_target
from bigpca.outputs.arrays import to_numpy
from bigpca.outputs.tables import row_batches
from bigpca.passes.runner import Passes
from bigpca.sources.anndata import gene_names
from bigpca.sources.base import Source
from bigpca.sources.opening import open_source


def open_target(target: Any, key: str | None, overwrite: bool, skip_checks: str | Sequence[str] = ()) -> Source:
    """The matrix of an AnnData object or path that a result can be written to."""
    if not overwrite and str(key).strip("/").removeprefix("obsm/") == PLACES["obsm"]:
        raise InputError(
            f"The result would replace its own input, {key}. If that is meant, give --overwrite (overwrite)."
        )
    if isinstance(target, str | os.PathLike):
        if "://" in os.fspath(target):
            raise InputError("A result can be added only to a local AnnData. For a URL, use `bigpca fit`.")
        if Path(target).expanduser().exists():
            check_target(Path(target).expanduser(), overwrite)
    elif not hasattr(target, "obsm"):
        raise TypeError(f"The target must be an AnnData or the path of one, not {type(target).__name__}.")
    return open_source(target, key=key, skip_checks=skip_checks)


def annotate(target: Any, source: Source, model: Model, passes: Passes) -> tuple[str, ...]:
    """Write the PCA of `source`, a matrix of `target` as stored or as prepared. Returns the notes on it."""
    result, on_disk = scores(source, model, passes), isinstance(target, str | os.PathLike)
    loadings, used = _loadings(model, gene_names(target))  # varm follows var, even for a fit on raw.
    summary = {
        "params": {"zero_center": model.recipe.center, "use_highly_variable": used < len(loadings)},
        "variance": model.variances,
        "variance_ratio": model.ratios,
        "residuals": model.residuals,
        MARK: True,
    }
    if not on_disk:
        for parent, value in {"obsm": to_numpy(result, passes), "varm": loadings, "uns": summary}.items():
            getattr(target, parent)[PLACES[parent]] = value
        return result.traits.notes
    path = Path(target).expanduser().resolve()
    with staged_files(path.parent, f"{path.name}.scores") as folder:
        batches = row_batches(result, folder / "scores.npy", passes)
        first = next(batches)  # This makes the pass, which reads the file, before the file is locked.
        rows = Rows(result.shape, result.dtype, (batch for part in ([first], batches) for batch in part))
        add_to_file(path, {"obsm": rows, "varm": loadings, "uns": summary})
    return result.traits.notes


def _loadings(model: Model, genes: np.ndarray) -> tuple[np.ndarray, int]:
    """A row for each of `genes`, with zeros for those that the model does not use, and how many it does."""
    out = np.zeros((len(genes), model.n_components), model.components.dtype)
    if model.features.names is not None:
        columns = {name: column for column, name in enumerate(model.features.names.tolist())}
        at = np.array([columns.get(name, -1) for name in genes.tolist()])
        out[at >= 0] = model.components.T[at[at >= 0]]
        return out, int(np.sum(at >= 0))
    chosen = next((step for step in model.steps if step["step"] == "select"), {"index": slice(None)})
    if chosen.get("of", model.n_features) == len(genes):
        out[chosen["index"]] = model.components.T
    return out, model.n_features
