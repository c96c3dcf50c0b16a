"""The memory that `ancestry` and `project` need over all their steps, so that a refusal names one budget for all.

Each pass is planned by its own module. This one adds what a workflow holds between the passes.
"""

from __future__ import annotations

import copy
from dataclasses import replace
from functools import partial

import numpy as np

from bigpca.blocks.base import FEATURES, FLOAT32, FLOAT64
from bigpca.engine.fit import request_for
from bigpca.engine.planner.fit import plan_fit
from bigpca.engine.planner.layouts import PlanStep, beside, require_memory, require_room
from bigpca.engine.planner.single_pass import product_layout
from bigpca.engine.runtime import Resources
from bigpca.engine.settings import Settings
from bigpca.genetics.calls import plan_counting
from bigpca.genetics.formats.allele_counts import hard_calls
from bigpca.genetics.kinship import plan_kinship
from bigpca.genetics.least_squares import plan_least_squares
from bigpca.genetics.pruning import Window, plan_pruning
from bigpca.genetics.quality import plan_screening
from bigpca.io.source import Source, Subset
from bigpca.resources import MB

MORE_KERNELS = 40 * MB  # What compiling the kernels of pruning, kinship and projection takes, beyond those of a fit.
_MATCHED_BYTES = 120  # For each of the model's variants, once they are matched. The allocator keeps them.
_MATCHING_BYTES = 80  # For each of the input's variants, while they are matched.
_TABLES = "the tables of variants"


def variant_bytes(source: Source) -> int:
    """About how many bytes a copy of one variant's labels takes, with its index in a view."""
    return source.features.nbytes // source.shape[1] + 8


def held_beside_fits(source: Source, variants: int, k: int) -> int:
    """Bytes that `ancestry` holds while it fits: the labels of the `variants` used, and copies of the scores."""
    return variants * variant_bytes(source) + 40 * k * source.shape[0]


def plan_writing(source: Source, variants: int, k: int, resources: Resources) -> None:
    """Refuse a budget that cannot hold a model of so many `variants`, its weights, and each variant's status."""
    require_room(variants * (variant_bytes(source) + 8 * k + 120) + 32 * source.shape[1], _TABLES, resources)


def require_ancestry_memory(
    source: Source, window: Window | None, kinship: bool, settings: Settings, resources: Resources
) -> None:
    """Refuse a budget that would not hold every step of `ancestry` if no sample or variant were left out."""
    m = source.shape[1]
    view = _with_view_buffers(source, 4)  # The filters select on both axes, and so do the later steps.
    request = request_for(view.storage, view.traits, settings)
    k = request.wanted.count

    before_fits: list[PlanStep] = [partial(plan_counting, view.storage), partial(plan_screening, view.storage)]
    if window:
        in_genome_order = hard_calls(_with_view_buffers(view, 1))
        before_fits.append(partial(plan_pruning, in_genome_order.storage, window.most_variants(source.features, m)))
    if kinship:
        before_fits.append(partial(plan_kinship, hard_calls(view).storage))
    with_fits: list[PlanStep] = [partial(plan_least_squares, view.storage, k), partial(plan_writing, source, m, k)]
    for dtype in (FLOAT32, FLOAT64):
        with_fits.append(partial(plan_fit, replace(request, dtype=dtype)))
        with_fits.append(partial(product_layout, view.storage, k, dtype, False))

    labels = m * variant_bytes(source)
    steps = _holding(labels, before_fits) + _holding(labels + held_beside_fits(source, m, k), with_fits)
    require_memory(steps, resources, "ancestry", ". That is enough even if the filters and pruning keep every variant")


def require_projection_memory(source: Source, shape: tuple[int, int], model_bytes: int, resources: Resources) -> int:
    """Refuse a budget too small to project `source` on components of this `shape`.

    `model_bytes` is what the model will take, if it is yet to be read. Returns the bytes to hold during the passes.
    """
    k, model_variants = shape
    n, m = source.shape
    matched = min(m, model_variants)
    storage = replace(_with_view_buffers(source, 1).storage, shape=(n, matched))
    held = model_bytes + _MATCHED_BYTES * model_variants + matched * (variant_bytes(source) + 4 * k)
    matching = partial(require_room, held + _MATCHING_BYTES * m, _TABLES)
    passes = _holding(held, [partial(plan_least_squares, storage, k), partial(plan_screening, storage)])
    require_memory([matching, *passes], resources, "the projection")
    return held


def _holding(size: int, steps: list[PlanStep]) -> list[PlanStep]:
    """`steps`, each planned while `size` more bytes are held."""

    def plan(step: PlanStep, resources: Resources) -> object:
        return step(beside(resources, size))

    return [partial(plan, step) for step in steps]


def _with_view_buffers(source: Source, depth: int) -> Source:
    """A stand-in for planning, with the shape of `source` and the buffers of `depth` nested selections from it."""
    view = copy.copy(source)
    for _ in range(depth):
        selected = Subset(view, FEATURES, np.arange(1)).storage
        view.storage = replace(source.storage, scratch=selected.scratch, copies=selected.copies)
    return view
