"""One memory budget for all the steps of `ancestry`, and for all those of `project`."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from bigpca.blocks.base import FEATURES, FLOAT32, FLOAT64
from bigpca.engine.fit import request_for
from bigpca.engine.planner.commands import Step, beside, require_memory
from bigpca.engine.planner.fit import plan_fit
from bigpca.engine.planner.layouts import USABLE, too_little_memory
from bigpca.engine.planner.single_pass import product_layout
from bigpca.engine.runtime import Resources
from bigpca.engine.settings import Settings
from bigpca.genetics.calls import plan_counting
from bigpca.genetics.formats.allele_counts import hard_calls
from bigpca.genetics.kinship import plan_kinship
from bigpca.genetics.least_squares import plan_placing
from bigpca.genetics.pruning import Window, plan_pruning
from bigpca.genetics.quality import plan_screening
from bigpca.io.source import Source, Subset
from bigpca.resources import MB

MORE_KERNELS = 40 * MB  # What compiling those of pruning, kinship and projection leaves, beyond those of a fit.
_PAIRING_BYTES = 120  # For each of the model's variants, once they are matched. The allocator keeps them.
_SEARCH_BYTES = 80  # For each of the input's variants, while they are matched.


def variant_bytes(source: Source) -> int:
    """About what a copy of one variant's labels takes: its text, and its position."""
    return source.features.nbytes // source.shape[1] + 8


def held_beside_fits(source: Source, variants: int, k: int) -> int:
    """Bytes that `ancestry` holds while it fits: the labels of the `variants` used, and copies of the scores."""
    return variants * variant_bytes(source) + 40 * k * source.shape[0]


def plan_writing(source: Source, variants: int, k: int, resources: Resources) -> None:
    """Refuse a budget that cannot hold a model of so many `variants`, its weights, and each variant's status."""
    _plan_holding(variants * (variant_bytes(source) + 8 * k + 120) + 32 * source.shape[1], resources)


def require_ancestry_memory(
    source: Source, window: Window | None, kinship: bool, settings: Settings, resources: Resources
) -> None:
    """Refuse a budget that would not hold every step if no sample or variant were left out on the way."""
    view, m = _as_view(source, 4), source.shape[1]
    request = request_for(view.storage, view.traits, settings)
    k, filtered = request.wanted.count, m * variant_bytes(source)
    early: list[Step] = [partial(plan_counting, view.storage), partial(plan_screening, view.storage)]
    if window:
        early.append(partial(plan_pruning, hard_calls(_as_view(view, 1)).storage, window.reach(source.features, m)))
    if kinship:
        early.append(partial(plan_kinship, hard_calls(view).storage))
    late: list[Step] = [partial(plan_placing, view.storage, k), partial(plan_writing, source, m, k)]
    for dtype in (FLOAT32, FLOAT64):
        late += partial(plan_fit, replace(request, dtype=dtype)), partial(product_layout, view.storage, k, dtype, False)
    steps = [*map(_holding(filtered), early), *map(_holding(filtered + held_beside_fits(source, m, k)), late)]
    require_memory(steps, resources, "ancestry", ". That is enough even if the filters and pruning keep every variant")


def require_projection_memory(source: Source, shape: tuple[int, int], loading: int, resources: Resources) -> int:
    """Refuse a budget too small to project `source` with components of this `shape`.

    `loading` is what the model will take, if it is yet to be read. Returns the bytes to hold during the passes.
    """
    (k, variants), (n, m) = shape, source.shape
    storage = replace(_as_view(source, 1).storage, shape=(n, min(m, variants)))
    held = loading + _PAIRING_BYTES * variants + min(m, variants) * (variant_bytes(source) + 4 * k)
    matching = partial(_plan_holding, held + _SEARCH_BYTES * m)
    runner = map(_holding(held), [partial(plan_placing, storage, k), partial(plan_screening, storage)])
    require_memory([matching, *runner], resources, "the projection")
    return held


def _plan_holding(size: int, resources: Resources) -> None:
    """A step that reads nothing, and holds `size` bytes."""
    if size / USABLE > resources.memory - resources.reserved:
        raise too_little_memory([(int(size / USABLE), 0)], resources, "the tables of variants")


def _holding(size: int) -> Callable[[Step], Step]:
    """Turns a step into one that is planned while `size` more bytes are held."""
    return lambda step: lambda resources: step(beside(resources, size))


def _as_view(source: Source, depth: int) -> Source:
    """A stand-in with the shape of `source`, and the buffers of `depth` nested selections from it. It is never read."""
    view, stored = copy.copy(source), source.storage
    for _ in range(depth):
        selected = Subset(view, FEATURES, np.arange(1)).storage
        view.storage = replace(stored, scratch=selected.scratch, copies=selected.copies)
    return view
