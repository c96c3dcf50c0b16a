"""Arrays of allele counts as genotypes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigpca.blocks.base import FEATURES, FLOAT32, SAMPLES, Block, Workspace
from bigpca.blocks.dense import DenseBlock
from bigpca.blocks.packing import CALLS_AT_ONCE, NO_CALL, pack_counts
from bigpca.errors import InputError
from bigpca.genetics.formats.bed import PackedSource, packed_storage
from bigpca.genetics.formats.kept_codes import KeptCodes
from bigpca.io.dask_array import DaskSource
from bigpca.io.labels import Labels
from bigpca.io.metadata import PLAIN_RATE, Tile, Traits, spans
from bigpca.io.source import Source, densely, naming, split

_READ_AT_ONCE = 4_000_000
_LARGEST_PANEL = 256_000_000  # Packed bytes of the fewest whole variants that can be read.
_PLAIN_GRAIN = 2048  # Variants of a row that are worth a system call, when the result will be kept.
_CALL_DISTANCE = 0.1 + 2.0**-15  # PLINK's, with the rounding of a stored dosage.

# Values whose corner is at this row and column, to counts of one byte each.
Counter = Callable[[np.ndarray, int, int], np.ndarray]


def as_genotypes(source: Source, missing_code: float | None) -> Source:
    """`source`, whose values are 0, 1, 2, NaN or `missing_code`. Without a code, every negative value is missing."""
    if source.traits.genotypes:
        if missing_code is not None:
            raise InputError("The input marks its own missing calls. Leave out missing_code (--missing-code).")
        return source
    if missing_code in (0, 1, 2):
        raise InputError(f"missing_code (--missing-code) cannot be {missing_code:g}, which is an allele count.")
    if source.traits.feature_shape or getattr(source, "parent", source).traits.feature_shape:
        raise InputError("Genotypes are a 2-D array of allele counts. Sum this one over its axis of ploidy first.")
    counter, storage = _Checked(missing_code, source.samples, source.features), source.storage
    if isinstance(source, DaskSource):  # Its chunks come from the user's graph, so this has to be a part of it.
        view: Source = DaskSource(source.array.map_blocks(_convert_chunk, counter, meta=np.empty((0, 0), FLOAT32)))
    elif FEATURES in storage.axes and source.shape[0] * _grain(source) / 4 <= _LARGEST_PANEL:
        view = PackedCounts(source, counter)
        view = KeptCodes(view) if source.traits.files else view  # Nothing would tell of a change in memory.
    else:
        view = _Floats(source, counter)
    view.traits = replace(source.traits, genotypes=True)
    return view.derived("allele-counts", source, missing_code).described(source.samples, source.features)


def hard_calls(source: Source) -> Source:
    """Any genotypes as packed ones. As in PLINK, a dosage further than 0.1 from a whole number is a missing call."""
    if source.storage.kind == "packed":
        return source
    packing = PackedCounts(source, _nearest_calls).described(
        local=source.traits.local or isinstance(source, DaskSource)
    )
    return KeptCodes(packing).derived("hard-calls", source).described(source.samples, source.features)


class PackedCounts(PackedSource):
    """`parent`, turned into counts by `counter` and packed as it is read."""

    def __init__(self, parent: Source, counter: Counter) -> None:
        self.parent, self.counter = parent.described(Labels(), Labels()), counter
        self.traits: Traits = replace(parent.traits, genotypes=True)
        stored, chunk_shape = parent.storage, _grain(parent)
        held = max(_READ_AT_ONCE, stored.chunk_shape[SAMPLES] * chunk_shape) * stored.entry_bytes * stored.copies
        self.storage = replace(
            packed_storage(*parent.shape),
            chunk_shape=(parent.shape[0], chunk_shape),
            rate=PLAIN_RATE / 5,  # Of the first two passes; later ones read the codes that were kept.
            scratch=int(stored.scratch + held + CALLS_AT_ONCE * (8 + 2 * stored.dtype.itemsize)),
        )

    def fill(self, variants: slice, codes: np.ndarray, space: Workspace) -> None:
        codes[:] = 0
        chunk_shape, inner = self.storage.chunk_shape[FEATURES], space.child("unpacked")
        width = chunk_shape * max(1, _READ_AT_ONCE // (chunk_shape * self.shape[0]))
        for edge in range(variants.start - variants.start % chunk_shape, variants.stop, width):
            columns = slice(max(edge, variants.start), min(edge + width, variants.stop))
            height = max(self.parent.storage.chunk_shape[SAMPLES], _READ_AT_ONCE // (columns.stop - columns.start))
            for rows in spans(self.parent.cuts(SAMPLES, height)):
                whole = Tile(rows, columns)
                block = self.parent.read(whole, inner)
                strides = getattr(block, "values", codes).strides
                axis = SAMPLES if abs(strides[0]) > abs(strides[1]) else FEATURES
                for tile, part in split(whole, block, axis, max(1, CALLS_AT_ONCE // whole.shape[1 - axis])):
                    counts = self.counter(densely(part.to_array()), tile.rows.start, tile.columns.start)
                    out = codes[tile.columns.start - variants.start : tile.columns.stop - variants.start]
                    pack_counts(counts.T, out, space, tile.rows.start)


class _Floats(Source):
    """`parent` with NaN for missing calls, where whole variants cannot be read at a bearable cost."""

    def __init__(self, parent: Source, counter: Counter) -> None:
        self.parent, self.counter, stored = parent, counter, parent.storage
        copies = (stored.copies * stored.entry_bytes + stored.dtype.itemsize * (stored.kind == "sparse") + 9) / 4
        self.storage = replace(stored, dtype=FLOAT32, kind="dense", density=1, copies=copies)

    def cuts(self, axis: int, size: int) -> list[int]:
        return self.parent.cuts(axis, size)

    def read(self, tile: Tile, space: Workspace) -> Block:
        values = densely(self.parent.read(tile, space).to_array())
        counts = self.counter(values, tile.rows.start, tile.columns.start)
        return DenseBlock(_with_gaps(counts), space, owned=True)


@dataclass(frozen=True, eq=False)
class _Checked:
    """A `Counter` that refuses whatever is not a count or missing."""

    missing_code: float | None
    samples: Labels
    features: Labels

    def __call__(self, values: np.ndarray, top: int, left: int) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            counts = values.astype(np.uint8)
        code = self.missing_code  # As a Python integer it is compared in the values' own type, which is faster.
        gaps = values < 0 if code is None else values == (int(code) if float(code).is_integer() else code)
        if values.dtype.kind == "f":
            gaps |= np.isnan(values)
        valid = counts <= 2
        if values.dtype.itemsize > 1:
            valid &= counts == values
        valid |= gaps
        if not valid.all():
            row, column = (int(at) for at in np.argwhere(~valid)[0])
            raise self._refusal(values[row, column].item(), top + row, left + column)
        counts |= gaps.view(np.uint8) * NO_CALL
        return counts

    def _refusal(self, value: float, row: int, column: int) -> InputError:
        names = naming(sample=(self.samples, row), variant=(self.features, column))
        remedy = (
            "For dosages, fit with scale='binomial' and missing='mean' instead of genotypes=True."
            if 0 < value < 2
            else f"If it marks a missing call, give missing_code={value:g} (--missing-code {value:g})."
        )
        return InputError(
            f"The genotypes hold {value:g} at row {row}, column {column} (counting from 0){names}, "
            f"where an allele count is 0, 1 or 2. {remedy}"
        )


def _grain(source: Source) -> int:
    """The fewest variants that are worth reading."""
    height, width = source.storage.chunk_shape
    return min(width, _PLAIN_GRAIN) if height == 1 and source.storage.rate >= PLAIN_RATE else width


def _nearest_calls(values: np.ndarray, top: int, left: int) -> np.ndarray:
    nearest = np.rint(values)
    return np.where(np.abs(values - nearest) <= _CALL_DISTANCE, nearest, NO_CALL).astype(np.uint8)


def _with_gaps(counts: np.ndarray) -> np.ndarray:
    values = counts.astype(FLOAT32)
    np.copyto(values, np.nan, where=counts & NO_CALL == NO_CALL)
    return values


def _convert_chunk(values: Any, counter: Counter, block_info: Any = None) -> np.ndarray:
    (top, _), (left, _) = block_info[0]["array-location"]
    if np.ma.is_masked(values):
        values = values.astype(np.float64).filled(np.nan)
    return _with_gaps(counter(densely(values), top, left))
