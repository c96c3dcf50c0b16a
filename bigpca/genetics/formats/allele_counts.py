"""Views that turn an array of allele counts into genotypes, and dosages into hard calls."""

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
from bigpca.io.dask_array import DaskSource
from bigpca.io.labels import Labels
from bigpca.io.metadata import PLAIN_RATE, Tile, Traits, spans
from bigpca.io.source import Source, naming, split, to_dense

_READ_AT_ONCE = 4_000_000  # Entries of the parent.
_LARGEST_PANEL = 256_000_000  # Packed bytes of the fewest whole variants that can be read.
_WIDEST_ROW_READ = 2048  # Variants of a row of a plain file that are worth a system call.
_CALL_DISTANCE = 0.1 + 2.0**-15  # PLINK's limit on a hard call's distance from its dosage, plus the dosage's rounding.

# Turns a block's values into counts of one byte each. It also gets the block's first row and column, for messages.
Converter = Callable[[np.ndarray, int, int], np.ndarray]


def as_genotypes(source: Source, missing_code: float | None) -> Source:
    """`source` as genotypes. Its values are 0, 1, 2, or missing: NaN, and `missing_code` or else any negative value."""
    if source.traits.field == "genotypes":
        if missing_code is not None:
            raise InputError("The input marks its own missing calls. Leave out missing_code (--missing-code).")
        return source
    if missing_code in (0, 1, 2):
        raise InputError(f"missing_code (--missing-code) cannot be {missing_code:g}, which is an allele count.")
    if source.traits.feature_shape or getattr(source, "parent", source).traits.feature_shape:
        raise InputError("Genotypes are a 2-D array of allele counts. Sum this one over its axis of ploidy first.")
    convert = _CheckedCounts(missing_code, source.samples, source.features)
    view: Source
    if isinstance(source, DaskSource):  # Its chunks come from the user's graph, so the conversion has to join that.
        view = DaskSource(source.array.map_blocks(_convert_chunk, convert, meta=np.empty((0, 0), FLOAT32)))
    elif FEATURES in source.storage.axes and source.shape[0] * _variants_per_read(source) / 4 <= _LARGEST_PANEL:
        view = PackedCounts(source, convert)
    else:
        view = _FloatCounts(source, convert)
    view.traits = replace(source.traits, field="genotypes")
    return view.with_derivation("allele-counts", source, missing_code).with_metadata(source.samples, source.features)


def hard_calls(source: Source) -> Source:
    """Any genotypes as packed ones. As in PLINK, a dosage further than 0.1 from a whole number is a missing call."""
    if source.storage.kind == "packed":
        return source
    local = source.traits.local or isinstance(source, DaskSource)
    packed = PackedCounts(source, _nearest_calls).with_derivation("hard-calls", source)
    return packed.with_metadata(source.samples, source.features, local=local)


class PackedCounts(PackedSource):
    """`parent`, turned into counts by `convert` and packed as it is read."""

    def __init__(self, parent: Source, convert: Converter) -> None:
        self.parent = parent.with_metadata(Labels(), Labels())
        self.convert = convert
        self.traits: Traits = replace(parent.traits, field="genotypes")
        stored, width = parent.storage, _variants_per_read(parent)
        unpacked = max(_READ_AT_ONCE, stored.chunk_shape[SAMPLES] * width) * stored.entry_bytes * stored.copies
        self.storage = replace(
            packed_storage(*parent.shape),
            chunk_shape=(parent.shape[0], width),
            rate=PLAIN_RATE / 5,  # Slow enough for the codes to be cached.
            scratch=int(stored.scratch + unpacked + CALLS_AT_ONCE * (8 + 2 * stored.dtype.itemsize)),
        )

    def fill(self, variants: slice, codes: np.ndarray, space: Workspace) -> None:
        codes[:] = 0
        chunk = self.storage.chunk_shape[FEATURES]
        width = chunk * max(1, _READ_AT_ONCE // (chunk * self.shape[0]))
        for edge in range(variants.start - variants.start % chunk, variants.stop, width):
            left, right = max(edge, variants.start), min(edge + width, variants.stop)
            height = max(self.parent.storage.chunk_shape[SAMPLES], _READ_AT_ONCE // (right - left))
            for rows in spans(self.parent.cuts(SAMPLES, height)):
                self._pack(Tile(rows, slice(left, right)), codes[left - variants.start :], space)

    def _pack(self, tile: Tile, codes: np.ndarray, space: Workspace) -> None:
        """Read `tile` of the parent and pack it into `codes`, whose first row is the tile's first variant."""
        block = self.parent.read(tile, space.child("unpacked"))
        strides = getattr(block, "values", codes).strides
        axis = SAMPLES if abs(strides[0]) > abs(strides[1]) else FEATURES  # Parts cut along it are contiguous.
        for part, values in split(tile, block, axis, max(1, CALLS_AT_ONCE // tile.shape[1 - axis])):
            counts = self.convert(to_dense(values.to_array()), part.rows.start, part.columns.start)
            out = codes[part.columns.start - tile.columns.start : part.columns.stop - tile.columns.start]
            pack_counts(counts.T, out, space, part.rows.start)


class _FloatCounts(Source):
    """`parent` as float counts with NaN for missing calls, for storage that cannot give whole variants cheaply."""

    def __init__(self, parent: Source, convert: Converter) -> None:
        self.parent, self.convert = parent, convert
        stored = parent.storage
        entry_bytes = stored.copies * stored.entry_bytes + 9  # The parent's block, and the counts, masks and floats.
        if stored.kind == "sparse":
            entry_bytes += stored.dtype.itemsize
        self.storage = replace(stored, dtype=FLOAT32, kind="dense", density=1, copies=entry_bytes / FLOAT32.itemsize)

    def cuts(self, axis: int, size: int) -> list[int]:
        return self.parent.cuts(axis, size)

    def read(self, tile: Tile, space: Workspace) -> Block:
        values = to_dense(self.parent.read(tile, space).to_array())
        counts = self.convert(values, tile.rows.start, tile.columns.start)
        return DenseBlock(_as_floats(counts), space, owned=True)


@dataclass(frozen=True, eq=False)
class _CheckedCounts:
    """The `Converter` for a user's array. It refuses any value that is neither a count nor missing."""

    missing_code: float | None
    samples: Labels
    features: Labels

    def __call__(self, values: np.ndarray, top: int, left: int) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            counts = values.astype(np.uint8)
        missing = self._missing(values)
        valid = counts <= 2
        if values.dtype.itemsize > 1:
            valid &= counts == values
        valid |= missing
        if not valid.all():
            row, column = np.argwhere(~valid)[0].tolist()
            raise self._refusal(values[row, column].item(), top + row, left + column)
        counts |= missing.view(np.uint8) * NO_CALL
        return counts

    def _missing(self, values: np.ndarray) -> np.ndarray:
        code = self.missing_code
        if code is not None and float(code).is_integer():
            code = int(code)  # A Python integer is compared in the values' own type, which is faster.
        missing = values < 0 if code is None else values == code
        if values.dtype.kind == "f":
            missing |= np.isnan(values)
        return missing

    def _refusal(self, value: float, row: int, column: int) -> InputError:
        names = naming(sample=(self.samples, row), variant=(self.features, column))
        if 0 < value < 2:
            remedy = "For dosages, fit with scale='binomial' and missing='mean' instead of genotypes=True."
        else:
            remedy = f"If it marks a missing call, give missing_code={value:g} (--missing-code {value:g})."
        return InputError(
            f"The genotypes hold {value:g} at row {row}, column {column} (counting from 0){names}, "
            f"where an allele count is 0, 1 or 2. {remedy}"
        )


def _nearest_calls(values: np.ndarray, top: int, left: int) -> np.ndarray:
    """The `Converter` for dosages."""
    nearest = np.rint(values)
    return np.where(np.abs(values - nearest) <= _CALL_DISTANCE, nearest, NO_CALL).astype(np.uint8)


def _variants_per_read(source: Source) -> int:
    """The fewest variants of `source` that are worth reading at once."""
    height, width = source.storage.chunk_shape
    is_plain_rows = height == 1 and source.storage.rate >= PLAIN_RATE
    return min(width, _WIDEST_ROW_READ) if is_plain_rows else width


def _as_floats(counts: np.ndarray) -> np.ndarray:
    """Counts of one byte as float32, with NaN for missing calls."""
    values = counts.astype(FLOAT32)
    np.copyto(values, np.nan, where=counts & NO_CALL == NO_CALL)
    return values


def _convert_chunk(values: Any, convert: Converter, block_info: Any = None) -> np.ndarray:
    """Convert one chunk of a Dask array, whose place Dask gives in `block_info`."""
    (top, _), (left, _) = block_info[0]["array-location"]
    if np.ma.is_masked(values):
        values = values.astype(np.float64).filled(np.nan)
    return _as_floats(convert(to_dense(values), top, left))
