"""Views of counts that are normalised as they are read."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bigpca.blocks.base import EVERY, FEATURES, FLOAT32, FLOAT64, SAMPLES, Block, Workspace
from bigpca.blocks.dense import DenseBlock
from bigpca.blocks.sparse import SparseBlock
from bigpca.errors import BadValue, InputError
from bigpca.io.dask_array import DaskSource
from bigpca.io.metadata import Tile, spans
from bigpca.io.source import Source, apply

PIECE_BYTES = 8_000_000  # Of counts that are worked on at once: about what stays in the processor's cache.
_INFINITY_BITS = np.float32(np.inf).view(np.uint32)


@dataclass(frozen=True)
class Normaliser:
    """Maps each count x to function(x × total / its cell's own total). Either part may be None, and is then skipped."""

    total: float | None = None
    function: np.ufunc | None = None

    @property
    def is_identity(self) -> bool:
        return self.total is None and self.function is None

    def dtype(self, stored: np.dtype) -> np.dtype:
        """Return the dtype of the results for values that are `stored` so."""
        return FLOAT64 if stored.kind == "f" and stored.itemsize > 4 else FLOAT32

    def __call__(self, block: Block) -> Block:
        """Return a block of whole cells, normalised."""
        return self.apply(block, self.measure(block))

    def measure(self, block: Block) -> np.ndarray | None:
        """Check a block of whole cells, and return their totals if those are needed."""
        if not self.is_identity:
            check_counts(block)
        return None if self.total is None else row_totals(block)

    def apply(self, block: Block, totals: np.ndarray | None) -> Block:
        """Return any block normalised, given the `totals` of its cells. A block that owns its values is overwritten."""
        values = stored_values(block)
        dtype = self.dtype(values.dtype)
        out = values if getattr(block, "owned", False) and values.dtype == dtype else values.astype(dtype)
        if totals is not None:
            factors = np.divide(self.total or 1, totals, out=np.ones(len(totals)), where=totals > 0).astype(dtype)
            if isinstance(block, SparseBlock):
                block.with_data(out).scale(SAMPLES, factors)
            else:
                out *= factors[:, None]
        if self.function is not None:
            self.function(out, out=out)
        return block.with_data(out) if isinstance(block, SparseBlock) else DenseBlock(out, block.space, owned=True)


def needs_totals(source: Source) -> bool:
    """Return whether the cells' totals have to be found by a pass beforehand, since no block holds a whole cell."""
    return SAMPLES not in source.storage.axes and not isinstance(source, DaskSource)


def normalised(source: Source, rule: Normaliser, totals: np.ndarray | None = None) -> Source:
    """Return a view of `source` under `rule`. A rule with a total needs the cells' own `totals` if `needs_totals`."""
    if isinstance(source, DaskSource):
        return source if rule.is_identity else source.map(rule, dtype=rule.dtype(source.dtype))
    view: CountsView
    if source.storage.axes == (SAMPLES,) or (rule.total is not None and not needs_totals(source)):
        # Even without a rule this view pays: it picks genes from whole rows as they are read.
        view, totals = _WholeRows(source, rule, None), None
    elif rule.is_identity:
        return source
    else:
        totals = totals if rule.total else None
        view = _AnyTile(source, rule, totals)
    return view.with_derivation("normalise", source, rule.total, rule.function and rule.function.__name__, totals)


class CountsView(Source):
    """A view of the counts `parent` under `rule`."""

    def __init__(self, parent: Source, rule: Normaliser) -> None:
        self.parent, self.rule, self.traits = parent, rule, parent.traits
        self.samples, self.features = parent.samples, parent.features
        stored = parent.storage
        converted = replace(stored, dtype=rule.dtype(stored.dtype))
        self.storage = replace(converted, copies=stored.copies * stored.entry_bytes / converted.entry_bytes + 1.5)

    def cuts(self, axis: int, size: int) -> list[int]:
        return self.parent.cuts(axis, size)


class _WholeRows(CountsView):
    """Reads whole cells, takes their totals over all genes, and normalises only the genes at `kept`, or all."""

    def __init__(self, parent: Source, rule: Normaliser, kept: np.ndarray | None) -> None:
        super().__init__(parent, rule)
        self.kept = kept
        width = parent.shape[1] if kept is None else len(kept)
        share, storage = width / parent.shape[1], self.storage
        self.storage = replace(
            storage,
            shape=(parent.shape[0], width),
            chunk_shape=(storage.chunk_shape[SAMPLES], width),
            axes=(SAMPLES,),
            rate=storage.rate * min(1, share) / 2,
            copies=storage.copies if kept is None else (storage.copies + 1) / min(1, share),
        )

    def cuts(self, axis: int, size: int) -> list[int]:
        return self.parent.cuts(axis, size) if axis == SAMPLES else Source.cuts(self, axis, size)

    def read(self, tile: Tile, space: Workspace) -> Block:
        if self.kept is None or self.storage.kind != "sparse":
            return self._read_at_once(tile, space)
        inner = self._edges[bisect_right(self._edges, tile.rows.start) : bisect_left(self._edges, tile.rows.stop)]
        tiles = [Tile(rows, tile.columns) for rows in spans([tile.rows.start, *inner, tile.rows.stop])]
        pieces = [self._read_at_once(part, space) for part in tiles]  # Picking genes copies them out of `space`.
        return pieces[0] if len(pieces) == 1 else pieces[0].join(pieces, SAMPLES)

    @cached_property
    def _edges(self) -> list[int]:
        """The edges of the pieces in which all genes of the counts are read."""
        stored = self.parent.storage
        rows = int(PIECE_BYTES / max(1.0, stored.entry_bytes * stored.shape[FEATURES]))
        return self.parent.cuts(SAMPLES, max(stored.chunk_shape[SAMPLES], rows))

    def _read_at_once(self, tile: Tile, space: Workspace) -> Block:
        whole = Tile(tile.rows, self.parent.whole.columns)
        block = self.parent.read(whole, space)
        totals = apply(self.rule.measure, self.parent, whole, block)
        columns = tile.columns if self.kept is None else self.kept[tile.columns]
        return self.rule.apply(block.take(EVERY, columns), totals)

    def _subset(self, axis: int, index: np.ndarray) -> Source:
        if axis == SAMPLES:
            return super()._subset(axis, index)
        view = _WholeRows(self.parent, self.rule, index if self.kept is None else self.kept[index])
        view.traits = self.traits
        return view


class _AnyTile(CountsView):
    """Reads any tile, since the cells' `totals` are known already or are not needed."""

    def __init__(self, parent: Source, rule: Normaliser, totals: np.ndarray | None) -> None:
        super().__init__(parent, rule)
        self.totals = totals

    def read(self, tile: Tile, space: Workspace) -> Block:
        block = self.parent.read(tile, space)
        apply(check_counts, self.parent, tile, block)
        return self.rule.apply(block, None if self.totals is None else self.totals[tile.rows])

    def _subset(self, axis: int, index: np.ndarray) -> Source:
        if axis != FEATURES:
            return super()._subset(axis, index)
        view = _AnyTile(self.parent.select(features=index), self.rule, self.totals)
        view.traits = self.traits
        return view


def stored_values(block: Block) -> np.ndarray:
    """Return the entries that a sparse block stores, or all those of another."""
    return block.data if isinstance(block, SparseBlock) else block.to_array()


def check_counts(block: Block) -> None:
    """Refuse negative and infinite values."""
    values = stored_values(block)
    if not values.size:
        return
    if values.dtype == FLOAT32 and values.view(np.uint32).max() < _INFINITY_BITS:  # Negative ones have a higher bit.
        return
    least = np.fmin.reduce(values, axis=None)
    if least < 0:
        raise InputError(
            f"The input holds the negative value {least:g}, and these steps are for counts. If it has been scaled, "
            "give the raw counts instead, for example with key='layers/counts' (--key layers/counts)."
        )
    if values.dtype.kind == "f" and np.fmax.reduce(values, axis=None) == np.inf:
        at = int(np.isinf(values).argmax())
        row, column = block.place(at) if isinstance(block, SparseBlock) else divmod(at, block.shape[1])
        raise BadValue(row, column, np.inf)


def row_totals(block: Block) -> np.ndarray:
    """Return the sum of each cell's values, without missing ones."""
    if isinstance(block, SparseBlock):
        return block.totals(SAMPLES)
    values = block.to_array()
    totals = values.sum(axis=1, dtype=FLOAT64)
    return np.asarray(np.nansum(values, axis=1, dtype=FLOAT64)) if np.isnan(totals).any() else totals
