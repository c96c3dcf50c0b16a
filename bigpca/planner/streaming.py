"""Layouts for single passes that are not a whole fit: products, copies and streamed factorisations."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bigpca.blocks.base import FLOAT64, SAMPLES
from bigpca.errors import TooLittleMemory
from bigpca.passes.layout import Layout
from bigpca.passes.runtime import Resources
from bigpca.planner import costs
from bigpca.planner.layouts import Need, any_direction, best_layout, quickest_to_read
from bigpca.sizes import MB
from bigpca.sources.base import Storage
from bigpca.sources.mapped import mapped_storage

_WRITTEN_AT_ONCE = 8 * MB


def product_layout(storage: Storage, width: int, dtype: np.dtype, squares: bool, resources: Resources) -> Layout:
    """For multiplying by a (features, `width`) matrix. Unless samples are streamed, the whole result is held."""
    n, d = storage.shape
    model = d * (width * (8 + dtype.itemsize) + 64)
    writing = 2 * min(_WRITTEN_AT_ONCE, resources.memory // 64)
    streamed = Need(dtype, 0, d * width * dtype.itemsize + writing, model, dense_copies=squares, per_row=32 * width)
    summed = replace(streamed, lane=8 * n * width, thread=8 * n * width, held=model + 8 * n * width, step=512)
    options = [
        (axis, panels, streamed if axis == SAMPLES and panels else summed)
        for axis, panels, _ in any_direction(storage, summed)
    ]

    def seconds(layout: Layout) -> float:
        work = costs.reading(storage, layout) + costs.product(storage, layout, width, dtype)
        return work if layout.axis == SAMPLES and layout.in_panels(storage.shape) else 1.5 * work + 0.1

    layout = best_layout(storage, options, resources, seconds, "the scores")
    if layout.axis == SAMPLES and layout.in_panels(storage.shape):  # The result is a view, and has yet to be written.
        height = view_height(storage, width, layout.tile[SAMPLES], resources)
        return replace(layout, tile=(height, d), step=min(layout.step, height))
    return layout


def view_height(storage: Storage, width: int, height: int, resources: Resources) -> int:
    """The samples to map to `width` features at once: `height`, halved until the view can be written."""
    while True:
        try:
            copy_layout(mapped_storage(storage, width, FLOAT64, height), resources)
            return height
        except TooLittleMemory:
            if height == 1:
                raise
            height //= 2


def copy_layout(storage: Storage, resources: Resources, held: float = 0) -> Layout:
    """For handing whole rows to a writer, in tiles that are not split."""
    rows = max(1, int(_WRITTEN_AT_ONCE / (storage.shape[1] * storage.entry_bytes)))
    need = Need(storage.dtype, held=held, step=rows)
    layout = quickest_to_read(storage, [(SAMPLES, True, need)], resources, "the output")
    return replace(layout, step=layout.tile[SAMPLES])


def qr_need(size: int) -> Need:
    """Of a QR factorisation of rows of this `size`. The SVD at the end takes ten squares."""
    square = 8 * size**2
    return Need(FLOAT64, square, 6 * square, after=10 * square, dense_copies=2.5, step=8 * size)


def streaming_layout(storage: Storage, resources: Resources) -> Layout:
    """For `partial_fit`."""
    task = f"partial_fit, which keeps a {storage.shape[1]:,}-square matrix"
    need = qr_need(storage.shape[1])
    options = [(SAMPLES, True, replace(need, held=need.lane))]
    return best_layout(storage, options, resources, lambda x: costs.reading(storage, x) + costs.qr(storage, x), task)
