"""From raw counts to the matrix that a single-cell PCA is made of: normalising, and choosing genes."""

from __future__ import annotations

import math
import numbers
from contextlib import ExitStack

import numpy as np

from bigpca.blocks.statistics import Moments
from bigpca.engine.cache import cache_blocks
from bigpca.engine.runner import Runner
from bigpca.errors import InputError, listing
from bigpca.io.source import Source
from bigpca.model.steps import Step
from bigpca.notes import Note
from bigpca.single_cell.counts import cell_totals, first_values, gene_moments, libraries_fit, whole_numbers
from bigpca.single_cell.genes import SKIP_SCALE_CHECK, checks_scale, with_unique_names
from bigpca.single_cell.normalize import Normaliser, needs_totals, normalised
from bigpca.single_cell.steps import Log1p, NormalizeTotal, Select
from bigpca.single_cell.values import LARGEST_LOGARITHM, kind_of

COMPONENTS = 50  # The default number, which is the custom of the field.
_BINS = 20


def prepare(
    source: Source,
    runner: Runner,
    normalize_total: bool | float | None = False,
    log1p: bool = False,
    gene_column: str | None = None,
    top_genes: int | None = None,
    cache: bool | ExitStack = True,
) -> Source:
    """Return the view that `bigpca.single_cell.prepare` describes, with its steps and notes.

    With `cache`, sparse counts that are decoded here are kept for later passes until `runner`, or that stack, closes.
    """
    _check_options(source, normalize_total, gene_column, top_genes)
    source = with_unique_names(source)
    names, n_genes = source.features.names, source.shape[1]
    values = first_values(source, runner)
    counts = whole_numbers(values)
    if checks_scale(source) and (normalize_total or log1p) and not counts and kind_of(values) == "log":
        raise InputError(
            "The input holds log-normalised values, and these steps are for counts. Leave them out, or give the raw "
            "counts, for example with key='layers/counts' (--key layers/counts). "
            f"If it holds counts, {SKIP_SCALE_CHECK}."
        )
    kept = None if gene_column is None else _flagged_genes(source, gene_column)
    steps: list[Step] = []
    notes: list[str] = []

    sums_cells = normalize_total is True or bool(normalize_total and needs_totals(source))
    ranks_genes = top_genes is not None and top_genes < n_genes
    if sums_cells or ranks_genes:
        source = _cached(source, runner, cache)

    total, totals = None, None
    if normalize_total:
        totals = cell_totals(source, runner) if sums_cells else None
        total = _median_total(totals) if totals is not None and normalize_total is True else float(normalize_total)
        steps.append(NormalizeTotal(total, n_genes, counts, None if names is None else sorted(names.tolist())))
        notes.append(f"Scaled each cell to a total of {total:g}.")

    if top_genes and ranks_genes:
        # Genes are ranked on the linear scale, so values that are logarithms already are turned back.
        small_fractions = not counts and values.max(initial=0) < LARGEST_LOGARITHM
        logged = checks_scale(source) and small_fractions and not (normalize_total or log1p)
        linear = normalised(source, Normaliser(total, np.expm1 if logged else None), totals)
        if libraries_fit(source, runner):
            kept = most_variable(gene_moments(linear, runner), top_genes)
        else:
            kept = np.arange(top_genes)
        caveat = f", taking the values for logarithms. If they are not, {SKIP_SCALE_CHECK}" if logged else ""
        notes.append(f"Kept the {len(kept):,} most variable of {n_genes:,} genes{caveat}.")
    elif kept is not None:
        notes.append(f"Kept the {len(kept):,} of {n_genes:,} genes that {gene_column!r} marks.")
    elif top_genes is None and "highly_variable" in source.features.columns:
        notes.append("Used all genes. For those that scanpy would use, give --gene-column highly_variable.")

    if log1p:
        steps.append(Log1p(counts))
        notes.append("Took log(1 + x).")
    if checks_scale(source) and steps and not counts:
        notes.append("The input is not whole numbers. If it is normalised already, give the raw counts instead.")
    if checks_scale(source) and counts and not steps:
        notes.append("The input looks like raw counts, whose PC1 is their depth. Give --normalize-total and --log1p.")
    if kept is not None:
        steps.append(Select(kept.tolist(), n_genes, names is not None))

    view = normalised(source, Normaliser(total, np.log1p if log1p else None), totals).select(features=kept)
    if kept is not None:
        view = _cached(view, runner, cache)
    return view.with_metadata(steps=tuple(step.record for step in steps)).with_notes(*map(Note, notes))


def _cached(source: Source, runner: Runner, cache: bool | ExitStack) -> Source:
    """Return a view that keeps the blocks of `source` for later passes, if `cache` asks for it and they are sparse.

    Dense counts are nearly all zeros, which inflate faster than a scratch file could take them.
    """
    if not cache or source.storage.kind != "sparse":
        return source
    enter = cache.enter_context if isinstance(cache, ExitStack) else runner.enter
    return enter(cache_blocks(source, runner.runtime.threads))


def most_variable(moments: Moments, count: int) -> np.ndarray:
    """Return the positions, in order, of the `count` genes with the highest normalised dispersion.

    As in Satija et al. (2015), a gene's log(variance / mean) is standardised among the genes in its twentieth of the
    range of log(1 + mean).
    """
    varies = (moments.squares > 0) & (moments.mean > 0)
    if not varies.any():
        raise InputError("No gene has a positive mean and varies, so none is the most variable. Give counts.")
    level = np.log1p(moments.mean.clip(0))
    bins = np.searchsorted(np.linspace(level.min(), level.max(), _BINS + 1)[1:-1], level[varies])
    variance = moments.squares / np.maximum(moments.count - 1, 1)
    dispersion = np.log(variance[varies] / moments.mean[varies])
    for number in np.unique(bins):
        peers = dispersion[bins == number]
        dispersion[bins == number] = 1 if len(peers) == 1 else (peers - peers.mean()) / (peers.std(ddof=1) or 1)
    return np.sort(np.flatnonzero(varies)[np.argsort(-dispersion, kind="stable")[:count]])


def _check_options(source: Source, total: object, gene_column: str | None, top_genes: object) -> None:
    if source.traits.field not in (None, "cells") or source.traits.steps:
        what = "has been prepared already" if source.traits.steps else f"holds {source.traits.field}"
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


def _flagged_genes(source: Source, column: str) -> np.ndarray:
    """Return the positions of the genes that the boolean label `column` marks."""
    known = [name for name, values in source.features.columns.items() if values.dtype.kind == "b"]
    if column not in known:
        others = f"It has {listing(known)}." if known else "It has none: use top_genes (--top-genes) instead."
        raise InputError(f"The input has no column {column!r} that is true or false for each gene. {others}")
    if not source.features[column].any():
        raise InputError(f"The column {column!r} marks no gene. Choose another, or use top_genes (--top-genes).")
    return np.flatnonzero(source.features[column])


def _median_total(totals: np.ndarray) -> float:
    """Return the median total of the cells that have any counts."""
    if not totals.any():
        raise InputError("Every cell is empty, so there is no median total to scale to. Is this the right matrix?")
    return float(np.median(totals[totals > 0]))
