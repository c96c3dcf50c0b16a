"""The memory that a report takes, worked out before its labels are held."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from bigpca.blocks.base import FLOAT64
from bigpca.engine.planner.commands import beside, require_memory
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Resources
from bigpca.io.labels import Labels
from bigpca.io.limits import allowance, allowed
from bigpca.io.location import Location
from bigpca.io.metadata import Storage
from bigpca.io.open import open_source
from bigpca.model.model import Model
from bigpca.plot.annotating import table_reader
from bigpca.plot.results import TABLES, TEXT_TABLES, score_labels, score_values
from bigpca.report.charts import plan_scores_chart
from bigpca.resources import MB

_PAGE = 20 * MB  # Plotly's script, and the page that is made of it.
_TABLE_READER = 100 * MB  # The most that the buffers of a table's parser take. The allocators keep them.
_ZARR_READER = 40 * MB  # Zarr's buffers for a chunk of the scores.
_FEATURE = 100  # Bytes for each feature while the loadings are ranked and placed.
_COLOUR, _LOOK_UP = 24, 64  # Bytes for each sample: of its colour, and while it is found in a table of labels.
_ALLOCATOR = 1.25  # Text takes this many times its length as a column grows.
_ALL_BUT_LABELS = 400 * MB  # More than the libraries, the page and the passes take.


def page_memory(features: int) -> int:
    """The bytes that a report takes apart from its scores and labels."""
    return _PAGE + _FEATURE * features


def plan_report(scores: Storage, n_features: int, resources: Resources) -> None:
    """Raise `TooLittleMemory` if a report on unlabelled scores that are yet to be written to Zarr would not fit."""
    plan_scores_chart(scores, beside(resources, page_memory(n_features) + _ZARR_READER))


def reserve(model: Model, scores: Path | None, labels: Path | None, runner: Runner) -> int:
    """The bytes that a report holds beside the passes over its scores. A budget without room for both is refused."""
    blank = open_source(np.zeros((1, 1)))  # Stands for dense scores, or for none.
    held, storage = page_memory(model.n_features), blank.storage
    if scores:
        is_text = scores.suffix.lower() in TEXT_TABLES  # Its numbers are not parsed until the budget is known to do.
        stored = None if is_text else score_values(scores, model).storage
        tables = [Location.of(path) for path in (scores if scores.suffix.lower() in TABLES else None, labels) if path]
        readers = [table_reader(table) for table in tables]
        runner.resources(blank)  # This measures the libraries. What reading leaves behind differs from run to run.
        rows = stored.shape[0] if stored else model.n_samples
        rows, sizes = _measure(score_labels(scores, model), rows, runner.runtime.budget)
        storage = stored or Storage((rows, model.n_components), FLOAT64, (1, model.n_components))
        each = sum(sizes) + _COLOUR * bool(sizes or labels)
        if labels:
            _, colours = _measure(readers[-1].label_batches(tables[-1]), rows, runner.runtime.budget)
            each += _LOOK_UP + 2 * max(colours, default=0)
        held += int(rows * each) + min(_TABLE_READER, 8 * sum(table.size() for table in tables))
    with runner.holding(held):
        require_memory([partial(plan_scores_chart, storage)], runner.resources(blank), "this report")
    return held


def _measure(batches: Iterable[Labels], expected: int, budget: int) -> tuple[int, list[float]]:
    """The number of rows, and the mean bytes of a cell in each column.

    Reading stops early, with the `expected` number of rows, once these are sure to be small beside the `budget`.
    """
    rows, sizes = 0, np.zeros(1)
    # Nothing is held, and a reader's own refusal would name too little for the report.
    with allowed(replace(allowance(), whole_process=False)):
        for batch in batches:
            lengths = [np.strings.str_len(column) for column in batch.columns.values()]
            # A cell takes 16 bytes, and text of over 15 lies outside it.
            sizes = sizes + [16 * len(some) + _ALLOCATOR * some[some > 15].sum() for some in lengths]
            rows += len(lengths[0])
            if rows and 8 * expected * sizes.sum() / rows < budget - _ALL_BUT_LABELS:
                return max(rows, expected), (sizes / rows).tolist()
    return (rows, (sizes / rows).tolist()) if rows else (expected, [])
