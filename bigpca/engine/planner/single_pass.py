"""Layouts for single passes that are not a whole fit: products, copies and streamed factorisations."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from bigpca.blocks.base import FLOAT64, SAMPLES
from bigpca.engine.planner import costs
from bigpca.engine.planner.layouts import MemoryNeed, any_direction, best_layout, quickest_to_read
from bigpca.engine.runtime import Resources
from bigpca.engine.tasks import Layout
from bigpca.errors import TooLittleMemory
from bigpca.io.metadata import Storage
from bigpca.io.source import mapped_storage
from bigpca.resources import MB

_WRITTEN_AT_ONCE = 8 * MB
_ROW_GROUP = 32 * MB
# Bytes that Arrow takes for each column of a table: in a task that writes text or Parquet, and in each row group's
# entry of a Parquet footer.
_TEXT_COLUMN, _PARQUET_COLUMN, _FOOTER_ENTRY = 4500, 8000, 1200


def product_layout(storage: Storage, width: int, dtype: np.dtype, squares: bool, resources: Resources) -> Layout:
    """For multiplying by a (features, `width`) matrix. Unless samples are streamed, the whole result is held."""
    n, d = storage.shape
    model = d * (width * (8 + dtype.itemsize) + 64)
    writing = 2 * min(_WRITTEN_AT_ONCE, resources.memory // 64)
    streamed = MemoryNeed(
        dtype, 0, d * width * dtype.itemsize + writing, model, dense_copies=squares, per_row=32 * width
    )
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
        height = view_height(storage, width, layout.tile[SAMPLES], resources, further_maps=2 * squares)
        return replace(layout, tile=(height, d), step=min(layout.step, height))
    return layout


def view_height(storage: Storage, width: int, height: int, resources: Resources, further_maps: int = 0) -> int:
    """The samples to map to `width` features at once: `height`, halved until the view can be written.

    Room is left for `further_maps` of the view's rows, such as those that turn coordinates into statistics.
    """
    while True:
        view = mapped_storage(storage, width, FLOAT64, height)
        for _ in range(further_maps):
            view = mapped_storage(view, width, FLOAT64, rowwise_height(view))
        try:
            copy_layout(view, resources)
            return height
        except TooLittleMemory:
            if height == 1:
                raise
            height //= 2


def rowwise_height(storage: Storage) -> int:
    """How many rows of a narrow, dense matrix to map at once."""
    return min(storage.shape[0], max(storage.chunk_shape[SAMPLES], 65_536 // storage.shape[1]))


def row_group_bytes(budget: int) -> int:
    """The bytes of numbers in a row group of a Parquet output."""
    return min(_ROW_GROUP, budget // 16)


def table_memory(shape: tuple[int, int], parquet: bool, budget: int) -> int:
    """The bytes that the columns of a float64 table take while one task writes it."""
    n, d = shape
    if not parquet:
        return d * _TEXT_COLUMN
    groups = math.ceil(n / max(8, row_group_bytes(budget) // (d * FLOAT64.itemsize)))
    return d * (_PARQUET_COLUMN + groups * _FOOTER_ENTRY)


def copy_layout(storage: Storage, resources: Resources, held: float = 0) -> Layout:
    """For handing whole rows to a writer, in tiles that are not split."""
    rows = max(1, int(_WRITTEN_AT_ONCE / (storage.shape[1] * storage.entry_bytes)))
    need = MemoryNeed(storage.dtype, held=held, step=rows)
    layout = quickest_to_read(storage, [(SAMPLES, True, need)], resources, "the output")
    return replace(layout, step=layout.tile[SAMPLES])


def qr_need(size: int) -> MemoryNeed:
    """Of a QR factorisation of rows of this `size`. The SVD at the end takes ten squares."""
    square = 8 * size**2
    return MemoryNeed(FLOAT64, square, 6 * square, after=10 * square, dense_copies=2.5, step=8 * size)


def streaming_layout(storage: Storage, resources: Resources) -> Layout:
    """For `partial_fit`."""
    task = f"partial_fit, which keeps a {storage.shape[1]:,}-square matrix"
    need = qr_need(storage.shape[1])
    options = [(SAMPLES, True, replace(need, held=need.lane))]
    return best_layout(storage, options, resources, lambda x: costs.reading(storage, x) + costs.qr(storage, x), task)
