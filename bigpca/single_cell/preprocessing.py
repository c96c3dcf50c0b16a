"""From raw counts to the matrix that a single-cell PCA is made of."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from bigpca.blocks.statistics import Moments
from bigpca.engine.runner import Runner
from bigpca.errors import InputError, listing
from bigpca.io.source import Source
from bigpca.single_cell.counts import cell_totals, first_values, gene_moments, libraries_fit, whole_numbers
from bigpca.single_cell.genes import SKIP_SCALE_CHECK, checks_scale, with_unique_names
from bigpca.single_cell.normalize import Normaliser, needs_totals, normalised
from bigpca.single_cell.steps import apply_steps
from bigpca.single_cell.values import LARGEST_LOGARITHM, kind_of

COMPONENTS = 50  # The custom of the field.
_BINS = 20


def prepare(
    source: Source,
    runner: Runner,
    normalize_total: bool | float | None = False,
    log1p: bool = False,
    gene_column: str | None = None,
    top_genes: int | None = None,
) -> Source:
    """See `bigpca.single_cell.prepare`."""
    _check(source, normalize_total, gene_column, top_genes)
    source, doubting = with_unique_names(source), checks_scale(source)
    names = source.features.names
    summed = {"genes": sorted(names.tolist())} if normalize_total and names is not None else {}
    values = first_values(source, runner)
    counts, genes = whole_numbers(values), source.shape[1]
    if doubting and (normalize_total or log1p) and not counts and kind_of(values) == "log":
        raise InputError(
            "The input holds log-normalised values, and these steps are for counts. Leave them out, or give the raw "
            f"counts, for example with key='layers/counts' (--key layers/counts). "
            f"If it holds counts, {SKIP_SCALE_CHECK}."
        )
    kept = None if gene_column is None else _flagged(source, gene_column)
    steps: list[dict[str, Any]] = []
    notes, totals = [], None
    if normalize_total:
        totals = cell_totals(source, runner) if normalize_total is True or needs_totals(source) else None
        total = _median(totals) if totals is not None and normalize_total is True else float(normalize_total)
        steps.append({"step": "normalize_total", "total": total, "of": genes, "counts": counts, **summed})
        notes.append(f"Scaled each cell to a total of {total:g}.")
    if top_genes is not None and top_genes < genes:
        logged = doubting and not (counts or normalize_total or log1p) and values.max(initial=0) < LARGEST_LOGARITHM
        linear = normalised(source, Normaliser(None, np.expm1)) if logged else apply_steps(source, (*steps,), totals)
        if libraries_fit(source, runner):
            kept = most_variable(gene_moments(linear, runner), top_genes)
        else:
            kept = np.arange(top_genes)
        taken = f", taking the values for logarithms. If they are not, {SKIP_SCALE_CHECK}" if logged else ""
        notes.append(f"Kept the {len(kept):,} most variable of {genes:,} genes{taken}.")
    elif kept is not None:
        notes.append(f"Kept the {len(kept):,} of {genes:,} genes that {gene_column!r} marks.")
    elif top_genes is None and "highly_variable" in source.features.columns:
        notes.append("Used all genes. For those that scanpy would use, give --gene-column highly_variable.")
    if log1p:
        steps.append({"step": "log1p", "counts": counts})
        notes.append("Took log(1 + x).")
    if doubting and steps and not counts:
        notes.append("The input is not whole numbers. If it is normalised already, give the raw counts instead.")
    if doubting and counts and not steps:
        notes.append("The input looks like raw counts, whose PC1 is their depth. Give --normalize-total and --log1p.")
    if kept is not None:
        steps.append({"step": "select", "index": kept.tolist(), "of": genes, "named": names is not None})
    return apply_steps(source, (*steps,), totals).select(features=kept).described(steps=(*steps,)).noted(*notes)


def most_variable(moments: Moments, count: int) -> np.ndarray:
    """The `count` features with the highest normalised dispersion (Satija et al. 2015), in their own order.

    A feature's log(variance / mean) is standardised among those in its twentieth of the range of log(1 + mean).
    """
    varies = (moments.squares > 0) & (moments.mean > 0)
    if not varies.any():
        raise InputError("No gene has a positive mean and varies, so none is the most variable. Give counts.")
    level = np.log1p(moments.mean.clip(0))
    bins = np.searchsorted(np.linspace(level.min(), level.max(), _BINS + 1)[1:-1], level[varies])
    scores = np.log((moments.squares / np.maximum(moments.count - 1, 1))[varies] / moments.mean[varies])
    for number in np.unique(bins):
        peers = scores[bins == number]
        scores[bins == number] = 1 if len(peers) == 1 else (peers - peers.mean()) / (peers.std(ddof=1) or 1)
    return np.sort(np.flatnonzero(varies)[np.argsort(-scores, kind="stable")[:count]])


def _check(source: Source, total: object, gene_column: str | None, top_genes: object) -> None:
    if source.traits.genotypes or source.traits.steps:
        what = "holds genotypes" if source.traits.genotypes else "has been prepared already"
        raise InputError(f"The input {what}, and the single-cell steps are for raw counts. Leave them out.")
    if not isinstance(total, numbers.Real | None):
        raise TypeError(f"normalize_total must be True, False or a number, not {total!r}.")
    if not (total is None or total is False or 0 < float(total) < math.inf):
        raise InputError(f"normalize_total (--normalize-total) must be a positive number, not {total!r}.")
    if isinstance(top_genes, bool) or not isinstance(top_genes, numbers.Integral | None):
        raise TypeError(f"top_genes must be a whole number or None, not {top_genes!r}.")
    if top_genes is not None and int(top_genes) < 1:
        raise InputError(f"top_genes (--top-genes) must be at least 1, not {top_genes}.")
    if top_genes is not None and gene_column is not None:
        raise InputError("gene_column (--gene-column) and top_genes (--top-genes) both choose genes. Give one.")


def _flagged(source: Source, column: str) -> np.ndarray:
    known = [name for name, values in source.features.columns.items() if values.dtype.kind == "b"]
    if column not in known:
        others = f"It has {listing(known)}." if known else "It has none: use top_genes (--top-genes) instead."
        raise InputError(f"The input has no column {column!r} that is true or false for each gene. {others}")
    if not source.features[column].any():
        raise InputError(f"The column {column!r} marks no gene. Choose another, or use top_genes (--top-genes).")
    return np.flatnonzero(source.features[column])


def _median(totals: np.ndarray) -> float:
    if not totals.any():
        raise InputError("Every cell is empty, so there is no median total to scale to. Is this the right matrix?")
    return float(np.median(totals[totals > 0]))
