"""Normalising counts, dense or sparse. Zeros stay zeros."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bigpca.blocks.base import FLOAT32, FLOAT64, SAMPLES, Block
from bigpca.blocks.dense import DenseBlock
from bigpca.blocks.sparse import SparseBlock
from bigpca.errors import BadValue, InputError


def stored_values(block: Block) -> np.ndarray:
    return block.data if isinstance(block, SparseBlock) else block.to_array()


def check_counts(block: Block) -> None:
    values = stored_values(block)
    if not values.size:
        return
    if (least := np.fmin.reduce(values, axis=None)) < 0:
        raise InputError(
            f"The input holds the negative value {least:g}, and these steps are for counts. If it has been scaled, "
            "give the raw counts instead, for example with key='layers/counts' (--key layers/counts)."
        )
    if np.fmax.reduce(values, axis=None) == np.inf:
        at = int(np.isinf(values).argmax())
        row, column = block.place(at) if isinstance(block, SparseBlock) else divmod(at, block.shape[1])
        raise BadValue(row, column, np.inf)


def row_totals(block: Block) -> np.ndarray:
    """The sum of each sample's present values."""
    if isinstance(block, SparseBlock):
        return block.totals(SAMPLES)
    values = block.to_array()
    totals = values.sum(axis=1, dtype=FLOAT64)
    return np.asarray(np.nansum(values, axis=1, dtype=FLOAT64)) if np.isnan(totals).any() else totals


@dataclass(frozen=True)
class Normaliser:
    """x ↦ function(x × total / the sample's own total). Either part may be absent."""

    total: float | None = None
    function: np.ufunc | None = None

    def dtype(self, stored: np.dtype) -> np.dtype:
        return FLOAT64 if stored.kind == "f" and stored.itemsize > 4 else FLOAT32

    def __call__(self, block: Block) -> Block:
        """For a block of whole samples."""
        return self.apply(block, self.measure(block))

    def measure(self, block: Block) -> np.ndarray | None:
        """Check a block of whole samples, and return their totals if those are needed."""
        if self != Normaliser():
            check_counts(block)
        return None if self.total is None else row_totals(block)

    def apply(self, block: Block, totals: np.ndarray | None) -> Block:
        values = stored_values(block)
        dtype = self.dtype(values.dtype)
        out = values if getattr(block, "owned", False) and values.dtype == dtype else values.astype(dtype)
        if totals is not None:
            factors = np.divide(self.total or 1, totals, out=np.ones(len(totals)), where=totals > 0).astype(dtype)
            out *= block.per_entry(SAMPLES, factors) if isinstance(block, SparseBlock) else factors[:, None]
        if self.function is not None:
            self.function(out, out=out)
        return block.with_data(out) if isinstance(block, SparseBlock) else DenseBlock(out, block.space, owned=True)
