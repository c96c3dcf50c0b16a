"""The memory that a report takes, estimated before its labels are read so that a refusal names a sufficient budget."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from bigpca.blocks.base import FLOAT64
from bigpca.engine.planner.layouts import beside, require_memory
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Resources
from bigpca.io.arrays.base import MemorySource
from bigpca.io.labels import Labels
from bigpca.io.metadata import Storage
from bigpca.io.source import Source
from bigpca.model.model import Model
from bigpca.plot.inputs import TABLES, TEXT_TABLES, score_labels, score_values
from bigpca.plot.labels import LabelTable
from bigpca.report.charts import plan_scores_chart
from bigpca.resources import MB

_PAGE = 20 * MB  # Plotly's script, and the page that is made of it.
_TABLE_READER = 100 * MB  # The most that the buffers of a table's parser take. The allocators keep them.
_ZARR_READER = 40 * MB  # Zarr's buffers for a chunk of the scores.
_ALL_BUT_LABELS = 400 * MB  # More than the libraries, the page and the passes take.
_PER_FEATURE = 100  # Bytes while the loadings are ranked and placed.
_PER_COLOURED_SAMPLE = 24
_PER_MATCHED_SAMPLE = 64  # Bytes while a sample is looked up in a table of labels.
_TEXT_CELL = 16  # Bytes of each entry of a NumPy array of strings. Text of that length or more lies outside it.
_TEXT_OVERHEAD = 1.25  # Such text takes this many times its length as a column grows.


def reserve_report(model: Model, scores: Path | None, labels: Path | None, runner: Runner) -> int:
    """Return the bytes that a report holds during the passes over its scores, or refuse a budget too small for both."""
    placeholder = MemorySource(np.zeros((1, 1)))  # The scores are dense, and not opened yet.
    storage = placeholder.storage
    held = _page_bytes(model.n_features)
    if scores:
        storage, label_bytes = _measure_scores(model, scores, labels, placeholder, runner)
        held += label_bytes
    with runner.holding(held):
        require_memory([partial(plan_scores_chart, storage)], runner.resources(placeholder), "this report")
    return held


def plan_report(scores: Storage, n_features: int, resources: Resources) -> None:
    """Raise `TooLittleMemory` if a report on unlabelled scores that are yet to be written to Zarr would not fit."""
    plan_scores_chart(scores, beside(resources, _page_bytes(n_features) + _ZARR_READER))


def _page_bytes(n_features: int) -> int:
    """Return the bytes that a report takes apart from its scores and labels."""
    return _PAGE + _PER_FEATURE * n_features


def _measure_scores(
    model: Model, scores: Path, labels: Path | None, placeholder: Source, runner: Runner
) -> tuple[Storage, int]:
    """Return how the scores will be stored once open, and the bytes that their labels, colours and readers take."""
    ending = scores.suffix.lower()
    # Opening a text table parses it, which has to wait until the budget is known to suffice.
    storage = None if ending in TEXT_TABLES else score_values(scores, model, runner.limits).storage
    tables = [LabelTable.at(scores)] if ending in TABLES else []
    if labels:
        tables.append(LabelTable.at(labels))
    runner.resources(placeholder)  # This measures the libraries now. What reading leaves behind varies between runs.

    # Measuring holds no labels, and a reader's own refusal would name too small a budget for the report.
    limits = replace(runner.limits, whole_process=False)
    rows = storage.shape[0] if storage else model.n_samples
    rows, cell_bytes = _measure_labels(score_labels(scores, model, limits), rows, limits.budget)
    row_bytes = sum(cell_bytes)
    if cell_bytes or labels:
        row_bytes += _PER_COLOURED_SAMPLE
    if labels:
        _, cell_bytes = _measure_labels(tables[-1].label_batches(limits), rows, limits.budget)
        row_bytes += _PER_MATCHED_SAMPLE + 2 * max(cell_bytes, default=0)
    reader_bytes = min(_TABLE_READER, 8 * sum(table.location.size() for table in tables))
    storage = storage or Storage((rows, model.n_components), FLOAT64, (1, model.n_components))
    return storage, int(rows * row_bytes) + reader_bytes


def _measure_labels(batches: Iterable[Labels], expected_rows: int, budget: int) -> tuple[int, list[float]]:
    """Return the number of rows of a table, and the mean bytes of a cell in each column.

    Reading stops early, and `expected_rows` is trusted, once the labels are sure to be small beside the `budget`.
    """
    rows = 0
    sizes = np.zeros(1)
    for batch in batches:
        columns = list(batch.columns.values())
        sizes = sizes + [_text_bytes(column) for column in columns]
        rows += len(columns[0])
        if rows and 8 * expected_rows * sizes.sum() / rows < budget - _ALL_BUT_LABELS:
            return max(rows, expected_rows), (sizes / rows).tolist()
    if not rows:
        return expected_rows, []
    return rows, (sizes / rows).tolist()


def _text_bytes(column: np.ndarray) -> float:
    lengths = np.strings.str_len(column)
    return _TEXT_CELL * len(column) + _TEXT_OVERHEAD * lengths[lengths >= _TEXT_CELL].sum()
