"""Layouts for passes other than those of a fit: products, copies to a writer, and `partial_fit`'s factorisation."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bigpca.blocks.base import FEATURES, FLOAT64, SAMPLES, ceil_div
from bigpca.engine.planner import costs
from bigpca.engine.planner.layouts import MemoryNeed, Traversal, any_direction, best_layout, peaks, quickest_to_read
from bigpca.engine.runtime import Resources
from bigpca.engine.tasks import Layout
from bigpca.errors import TooLittleMemory
from bigpca.io.metadata import Storage
from bigpca.io.source import mapped_storage
from bigpca.resources import MB

_WRITTEN_AT_ONCE = 8 * MB
_MAPPED_AT_ONCE = 65_536  # Entries.
_SCALING_BYTES = 64  # For each feature of a model: its mean, scale and fill value, and their temporaries.
# Scores that are summed over tiles are held whole until the pass ends. To count against that, its time is
# multiplied by a factor, and some seconds are added.
_SUMMING_FACTOR, _SUMMING_SECONDS = 1.5, 0.1

_ROW_GROUP = 32 * MB
# The bytes that Arrow takes for each column of a table:
_TEXT_COLUMN = 4500  # in a task that writes text,
_PARQUET_COLUMN = 8000  # in one that writes Parquet,
_FOOTER_ENTRY = 1200  # and in each row group's entry of a Parquet footer.


def product_layout(storage: Storage, width: int, dtype: np.dtype, squares: bool, resources: Resources) -> Layout:
    """The layout for multiplying the matrix by `width` vectors, and with `squares` for finding its rows' lengths too.

    If it streams whole samples, the result can be a view that is written block by block. Otherwise it is held whole.
    """
    n_samples, n_features = storage.shape
    model = n_features * (width * (8 + dtype.itemsize) + _SCALING_BYTES)  # The vectors in float64, and in `dtype`.
    writing = 2 * min(_WRITTEN_AT_ONCE, resources.memory // 64)
    streamed = MemoryNeed(
        dtype,
        thread=n_features * width * dtype.itemsize + writing,
        held=model,
        dense_copies=squares,
        per_row=4 * 8 * width,  # Four float64 copies of a row of the result.
    )
    result = 8 * n_samples * width
    summed = replace(streamed, partial_result=result, thread=result, held=model + result, step=512)
    traversals = [
        Traversal(axis, panels, streamed if axis == SAMPLES and panels else summed)
        for axis, panels, _ in any_direction(storage, summed)
    ]

    def streams_samples(layout: Layout) -> bool:
        return layout.axis == SAMPLES and layout.in_panels(storage.shape)

    def seconds(layout: Layout) -> float:
        work = costs.reading(storage, layout) + costs.product(storage, layout, width, dtype)
        return work if streams_samples(layout) else _SUMMING_FACTOR * work + _SUMMING_SECONDS

    layout = best_layout(storage, traversals, resources, seconds, "the scores")
    if not streams_samples(layout):
        return layout
    height = view_height(storage, width, layout.tile[SAMPLES], resources, further_maps=2 if squares else 0)
    return replace(layout, tile=(height, n_features), step=min(layout.step, height))


def scores_peak(storage: Storage, width: int, resources: Resources) -> int:
    """The most bytes that this process needs to compute `width` scores of each sample, and to write them."""
    try:
        layout = product_layout(storage, width, FLOAT64, False, resources)
        if layout.axis != SAMPLES or not layout.in_panels(storage.shape):
            return resources.memory
        view = mapped_storage(storage, width, FLOAT64, layout.tile[SAMPLES])
        model = storage.shape[FEATURES] * (4 * 8 * width + _SCALING_BYTES)
        need = MemoryNeed(FLOAT64, thread=model / 4, held=model)
        return resources.reserved + peaks(view, copy_layout(view, resources), need, resources)[0]
    except TooLittleMemory:
        return resources.memory


def view_height(storage: Storage, width: int, height: int, resources: Resources, further_maps: int = 0) -> int:
    """How many samples to map to `width` features at once: `height`, halved until the view can be written.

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
    n_samples, n_features = storage.shape
    return min(n_samples, max(storage.chunk_shape[SAMPLES], _MAPPED_AT_ONCE // n_features))


def copy_layout(storage: Storage, resources: Resources, held: float = 0) -> Layout:
    """The layout for handing whole rows to a writer that holds `held` bytes. Each tile is a single block."""
    rows = max(1, int(_WRITTEN_AT_ONCE / (storage.shape[FEATURES] * storage.entry_bytes)))
    need = MemoryNeed(storage.dtype, held=held, step=rows)
    layout = quickest_to_read(storage, [Traversal(SAMPLES, True, need)], resources, "the output")
    return replace(layout, step=layout.tile[SAMPLES])


def row_group_bytes(budget: int) -> int:
    """The bytes of numbers in a row group of a Parquet output."""
    return min(_ROW_GROUP, budget // 16)


def table_memory(shape: tuple[int, int], parquet: bool, budget: int) -> int:
    """The bytes that the columns of a float64 table take while one task writes it."""
    n_rows, n_columns = shape
    if not parquet:
        return n_columns * _TEXT_COLUMN
    group_rows = max(8, row_group_bytes(budget) // (n_columns * FLOAT64.itemsize))
    return n_columns * (_PARQUET_COLUMN + ceil_div(n_rows, group_rows) * _FOOTER_ENTRY)


def qr_need(size: int) -> MemoryNeed:
    """The memory for a streamed QR factorisation of rows of length `size`, and for the SVD of its R factor.

    Each block is stacked on the factor so far, so blocks are to be several times as tall as that.
    """
    square = 8 * size**2
    return MemoryNeed(
        FLOAT64, partial_result=square, thread=6 * square, after=10 * square, dense_copies=2.5, step=8 * size
    )


def streaming_layout(storage: Storage, resources: Resources) -> Layout:
    """The layout for a batch of `partial_fit`, during which the R factor of the earlier batches is held."""
    n_features = storage.shape[FEATURES]
    need = qr_need(n_features)

    def seconds(layout: Layout) -> float:
        return costs.reading(storage, layout) + costs.qr(storage, layout)

    traversal = Traversal(SAMPLES, True, replace(need, held=need.partial_result))
    work = f"partial_fit, which keeps a {n_features:,}-square matrix"
    return best_layout(storage, [traversal], resources, seconds, work)
