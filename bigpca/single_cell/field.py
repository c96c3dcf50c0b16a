"""Cells by genes as a field: checks of the kind of values, and telling the cells of joined files apart."""

from __future__ import annotations

import os
from collections.abc import Sequence

import numpy as np

from bigpca.blocks.base import SAMPLES
from bigpca.engine.fields import Field
from bigpca.engine.runner import Runner
from bigpca.io.labels import Labels, as_text
from bigpca.io.limits import ReadLimits
from bigpca.io.source import Source
from bigpca.model.model import Model
from bigpca.single_cell.genes import holds_cells

_KIND = "kind_of_values"  # The extra that says what the fitted cells held, such as raw counts.


class Cells(Field):
    """Cells by genes, from a single-cell format. A transposed view is treated as a plain matrix."""

    feature_option = "--gene-column"

    def joined_labels(self, parts: Sequence[Source], axis: int, limits: ReadLimits) -> Labels:
        """Add a column "file" if names of cells repeat, as they do where every run draws on one list of barcodes."""
        cells = super().joined_labels(parts, axis, limits)
        if axis != SAMPLES or not all(map(holds_cells, parts)) or "file" in cells.columns:
            return cells
        hashes = np.sort(np.fromiter(map(hash, cells["cell"]), np.int64, len(cells["cell"])))
        if np.all(hashes[1:] != hashes[:-1]):
            return cells
        files = _file_names(parts)
        sizes = [part.shape[SAMPLES] for part in parts]
        limits.count_labels(int((16 + np.strings.str_len(files)) @ sizes))
        return Labels(cells.columns | {"file": np.repeat(files, sizes)}, cells.key)

    def check_fit(self, source: Source, runner: Runner) -> dict[str, np.ndarray]:
        """Refuse joined inputs that hold different kinds of values, and record the kind."""
        if not holds_cells(source):
            return {}
        from bigpca.single_cell.values import kind_of_values  # It loads Numba.

        kind = kind_of_values(source, runner, source.traits.steps)
        return {_KIND: np.array([kind])} if kind else {}

    def check_input(self, source: Source, model: Model, runner: Runner) -> None:
        """Refuse cells that hold another kind of values than the fitted ones did."""
        if holds_cells(source):
            from bigpca.single_cell.values import check_kind

            fitted = "".join(map(str, np.ravel(model.extras.get(_KIND, ""))))
            check_kind(fitted, source, runner, model.steps)


def _file_names(parts: Sequence[Source]) -> np.ndarray:
    """Return a distinct name for each part: its path below the folder that all share, or else its number."""
    paths = [str(part.traits.files[0]) if part.traits.files else "" for part in parts]
    if not all(paths) or len(set(paths)) < len(paths):
        return as_text([f"input {number}" for number in range(1, len(parts) + 1)])
    # Cell Ranger's files differ only in a folder well above them.
    start = os.path.commonprefix(paths).rfind("/") + 1  # noqa: RUF071 (commonpath refuses paths mixed with URLs.)
    return as_text([path[start:] for path in paths])


CELLS = Cells()
