"""Whether a matrix of cells holds counts or what was made from them. One file often has both, under the same names."""

from __future__ import annotations

import numpy as np

from bigpca.blocks.base import FEATURES, SAMPLES
from bigpca.engine.cache import BlockCacheView
from bigpca.engine.runner import Runner
from bigpca.errors import InputError
from bigpca.io.align import part_names
from bigpca.io.join import Joined
from bigpca.io.source import Source, Subset
from bigpca.model.steps import Records
from bigpca.single_cell.counts import first_values, whole_numbers
from bigpca.single_cell.genes import SKIP_SCALE_CHECK, checks_scale
from bigpca.single_cell.normalize import CountsView

LARGEST_LOGARITHM = 25  # Fractional values beyond this are not logarithms of counts.
_KINDS = {"raw": "raw counts", "linear": "normalised counts", "log": "log-normalised values", "scaled": "scaled values"}
_FEWEST = 1000  # Values. A cell or two can be whole, or lack a 2, by chance.


def kind_of_values(source: Source, runner: Runner, steps: Records) -> str | None:
    """Return the `kind_of` values that `source` stores, if that is beyond doubt. Joined inputs must agree.

    If `steps` normalise each cell to a total, counts that have been scaled already are as good as raw ones.
    """
    parts = _stored_parts(source)
    renormalised = any(step["step"] == "normalize_total" for step in steps)
    kinds = [kind_of(first_values(part, runner)) for part in parts]
    kinds = ["raw" if renormalised and kind == "linear" else kind for kind in kinds]
    found = {kind: name for kind, name in zip(kinds, part_names(parts), strict=True) if kind}
    if len(found) > 1 and checks_scale(source):
        holding = ", and ".join(f"{name} holds {_KINDS[kind]}" for kind, name in found.items())
        raise InputError(
            f"The inputs are not on one scale: {holding}. Give the raw counts of each, from a layer if need be: "
            "key= (--key) names one for all inputs, and a list of bigpca.open(path, key=...) one for each. "
            f"If they are alike, {SKIP_SCALE_CHECK}."
        )
    return next(iter(found)) if len(found) == 1 else None


def check_kind(fitted: str, source: Source, runner: Runner, steps: Records) -> None:
    """Refuse cells whose values are not of the `fitted` kind, if that is known."""
    if not checks_scale(source):
        return
    kind = kind_of_values(source, runner, steps)
    if kind and fitted in _KINDS and kind != fitted:
        refit = ""
        if kind == "raw":
            refit = " Or fit on raw counts with --normalize-total and --log1p, which a model repeats."
        raise InputError(
            f"The model was fitted on {_KINDS[fitted]}, and the input holds {_KINDS[kind]}. Give the matrix that "
            f"is like the fitted one, which may be a layer (key=, --key), or store such values in the input.{refit} "
            f"If it is like the fitted one, {SKIP_SCALE_CHECK}."
        )


def _stored_parts(source: Source) -> list[Source]:
    """Return the matrices that `source` is a view of, unprocessed and with all genes, or [] if it hides them."""
    changed = any(step["step"] != "select" for step in source.traits.steps)
    while isinstance(source, CountsView | BlockCacheView) or (isinstance(source, Subset) and source.axis == FEATURES):
        if isinstance(source, CountsView) and not source.rule.is_identity:
            changed = False  # This is the view that applies the steps.
        source = source.parent
    if changed:
        return []
    if isinstance(source, Joined):
        return source.parts if source.axis == SAMPLES else []  # Side by side, they are different assays.
    if isinstance(source, Subset) and isinstance(source.parent, Joined) and source.parent.axis == SAMPLES:
        whole, index = source.parent, np.unique(source.index)
        rows_by_part = np.split(index, np.searchsorted(index, whole.edges[1:-1]))
        chosen = zip(whole.parts, whole.edges, rows_by_part, strict=False)
        return [part.select(rows - start) for part, start, rows in chosen if len(rows)]
    return [source]


def kind_of(values: np.ndarray) -> str | None:
    """Return which of "raw", "linear", "log" and "scaled" `values` are, or None if that is in doubt.

    Normalising keeps a cell's equal counts equal, and without a logarithm it keeps 2 twice 1.
    Counts that are fractional by estimation, or after the removal of ambient RNA, are none of the kinds: they are
    mostly whole, or rounded, or all different.
    """
    values = values[values != 0]
    if len(values) < _FEWEST:
        return None
    if values.min() < 0:
        return "scaled" if np.mean(values < 0) > 0.25 else None
    if whole_numbers(values):
        return "raw"
    distinct = np.unique(values)
    small = values[values < 100]  # In float32, larger ones all look rounded.
    rounded = np.count_nonzero(np.abs(small - small.round(3)) < 1e-6 * small)
    if len(distinct) > 0.8 * len(values) or 2 * rounded > len(values):
        return None
    if distinct[-1] >= LARGEST_LOGARITHM:
        return "linear"
    return "log" if np.isin(2 * values, distinct).mean() < 0.1 else None
