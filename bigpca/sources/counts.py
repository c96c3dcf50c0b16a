"""Views of counts that are normalised as they are read."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bigpca.blocks.base import EVERY, FEATURES, SAMPLES, Block
from bigpca.blocks.counts import Normaliser, check_counts
from bigpca.blocks.workspace import Workspace
from bigpca.sources.base import Source, Tile
from bigpca.sources.dask_array import DaskSource
from bigpca.sources.mapped import apply


def needs_totals(source: Source) -> bool:
    """Whether the samples' totals have to be found beforehand, since no block holds a whole sample."""
    return SAMPLES not in source.storage.axes and not isinstance(source, DaskSource)


def normalised(source: Source, rule: Normaliser, totals: np.ndarray | None = None) -> Source:
    """`source` under `rule`. `totals` are the samples' own, which a rule with a total needs if `needs_totals`."""
    by_rows = source.storage.axes == (SAMPLES,) or (rule.total is not None and not needs_totals(source))
    if rule == Normaliser() and (not by_rows or isinstance(source, DaskSource)):
        return source
    if isinstance(source, DaskSource):
        return source.map(rule, dtype=rule.dtype(source.dtype))
    totals = totals if rule.total and not by_rows else None
    view = _WholeRows(source, rule, None) if by_rows else _AnyTile(source, rule, totals)
    return view.derived("normalise", source, rule.total, rule.function and rule.function.__name__, totals)


class CountsView(Source):
    """`parent` under `rule`."""

    def __init__(self, parent: Source, rule: Normaliser) -> None:
        self.parent, self.rule, self.traits = parent, rule, parent.traits
        self.samples, self.features = parent.samples, parent.features
        stored = parent.storage
        self.storage = replace(stored, dtype=rule.dtype(stored.dtype))
        self.storage = replace(self.storage, copies=stored.copies * stored.entry_bytes / self.storage.entry_bytes + 1.5)

    def cuts(self, axis: int, size: int) -> list[int]:
        return self.parent.cuts(axis, size)


class _WholeRows(CountsView):
    """Totals are taken over all the parent's features, and only those in `kept` are worked on."""

    def __init__(self, parent: Source, rule: Normaliser, kept: np.ndarray | None) -> None:
        super().__init__(parent, rule)
        self.kept, width = kept, parent.shape[1] if kept is None else len(kept)
        share, storage = width / parent.shape[1], self.storage
        self.storage = replace(
            storage,
            shape=(parent.shape[0], width),
            grain=(storage.grain[SAMPLES], width),
            axes=(SAMPLES,),
            rate=storage.rate * min(1, share) / 2,
            copies=storage.copies if kept is None else (storage.copies + 1) / min(1, share),
        )

    def cuts(self, axis: int, size: int) -> list[int]:
        return self.parent.cuts(axis, size) if axis == SAMPLES else Source.cuts(self, axis, size)

    def read(self, tile: Tile, space: Workspace) -> Block:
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
