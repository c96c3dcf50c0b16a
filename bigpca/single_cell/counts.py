"""The reads that come before counts are normalised: a first sample, the cells' totals and the genes' moments."""

from __future__ import annotations

import numpy as np

from bigpca.blocks.base import FLOAT64, SAMPLES, Workspace
from bigpca.blocks.statistics import Moments, Preprocessing
from bigpca.engine import reductions
from bigpca.engine.runner import Runner
from bigpca.engine.statistics import measure_features
from bigpca.engine.tasks import Blocks, Layout
from bigpca.io.source import Source
from bigpca.resources import MB
from bigpca.single_cell.normalize import PIECE_BYTES, check_counts, row_totals, stored_values


def libraries_fit(source: Source, runner: Runner) -> bool:
    """Return whether a command's budget holds the libraries that reading `source` loads.

    If not, every plan is refused, with a minimum that depends on no value. Reading would pass the budget before that
    refusal, so nothing is read, and placeholders stand for the results.
    """
    resources = runner.resources(source)
    return not runner.runtime.whole_process or resources.reserved < resources.memory


def cell_totals(source: Source, runner: Runner) -> np.ndarray:
    """Return each cell's total, by one pass."""
    if not libraries_fit(source, runner):
        return np.ones(source.shape[0])
    layout = _layout(source, runner)
    pieces = runner.run(source, layout, _totals, reductions.merge_rows, label="totals of cells", key=("cell-totals",))
    return reductions.assemble(pieces, FLOAT64)[:, 0]


def gene_moments(source: Source, runner: Runner) -> Moments:
    """Return each gene's moments, by one pass."""
    return measure_features(source, Preprocessing(missing="mean"), runner, _layout(source, runner), FLOAT64).moments


def first_values(source: Source, runner: Runner) -> np.ndarray:
    """Return the finite stored values of the first megabyte or so of rows or columns."""
    if not libraries_fit(source, runner):  # This also measures the memory in use, before a kernel loads the compiler.
        return np.empty(0)
    axis, line_bytes = _lines(source)
    stop = source.cuts(axis, max(1, int(MB / line_bytes)))[1]
    tile = source.whole.with_span(axis, slice(0, stop))
    values = stored_values(source.read(tile, Workspace()))
    return values[np.isfinite(values)]


def whole_numbers(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or bool(np.all(values == np.rint(values)))


def _totals(blocks: Blocks) -> reductions.RowPieces:
    pieces: reductions.RowPieces = {}
    for tile, block in blocks:
        check_counts(block)
        pieces[tile.rows.start] = pieces.get(tile.rows.start, 0) + row_totals(block)[:, None]
    return pieces


def _lines(source: Source) -> tuple[int, float]:
    """Return the axis that is cheapest to stream along, and the bytes of one row or column along it."""
    storage = source.storage
    axis = min(storage.axes or (0, 1), key=lambda a: storage.chunk_shape[a] * source.shape[1 - a])
    return axis, max(1.0, storage.entry_bytes * source.shape[1 - axis])


def _layout(source: Source, runner: Runner) -> Layout:
    """Return a layout of whole rows or columns that is small beside any budget in which a fit could follow."""
    storage, resources = source.storage, runner.resources(source)
    axis, line_bytes = _lines(source)
    room = max(MB, (resources.worker_memory if resources.workers else resources.memory - resources.reserved) / 2)
    cost = line_bytes * storage.copies + 12 * line_bytes / storage.dtype.itemsize  # With a float64 copy and masks.
    size = max(1, int(min(room / cost, max(storage.chunk_shape[axis], PIECE_BYTES / line_bytes))))
    threads = int(np.clip(room // (size * cost + storage.scratch + 200 * source.shape[1]), 1, resources.threads))
    if threads < resources.threads and size > 2 * storage.chunk_shape[axis]:
        size, threads = size // 2, min(2 * threads, resources.threads)
    return Layout(axis, (size, source.shape[1]) if axis == SAMPLES else (source.shape[0], size), size, threads)
