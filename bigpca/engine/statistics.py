"""Feature statistics: the moments of each feature over all samples, and the value that stands for a missing one."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bigpca.blocks.base import FEATURES
from bigpca.blocks.statistics import Moments, Preprocessing, Scaling
from bigpca.engine import reductions
from bigpca.engine.runner import Runner
from bigpca.engine.tasks import Blocks, Layout
from bigpca.io.metadata import Tile
from bigpca.io.source import Source

_MEDIANS_LABEL = "finding medians"
_DENSE_AT_ONCE = 32_768  # Entries of a block that are written out densely to find medians.
_FEWEST_BITS, _MOST_BITS = 4, 11  # Of a median, that one pass finds.


@dataclass(frozen=True, eq=False)
class FeatureStats:
    """What is known of the features once every value has been seen.

    `moments` are those of the values that are not missing. `fill` is each feature's value for a missing one, or NaN
    where that is an error.
    """

    preprocessing: Preprocessing
    moments: Moments
    fill: np.ndarray

    @classmethod
    def of(cls, preprocessing: Preprocessing, moments: Moments) -> FeatureStats:
        """The statistics that follow from `moments` alone, which is so unless medians are imputed."""
        return cls(preprocessing, moments, preprocessing.fill(moments))

    @cached_property
    def scaling(self) -> Scaling:
        """How each feature is imputed, centred and scaled to make Z."""
        return self.preprocessing.scaling(self.moments, self.fill)

    @cached_property
    def squares(self) -> np.ndarray:
        """The diagonal of ZᵀZ."""
        return self.preprocessing.squares(self.moments, self.fill, self.scaling.weight)

    @property
    def trace(self) -> float:
        """The sum of the squares of Z."""
        return float(self.squares.sum())


def measure_features(
    source: Source, preprocessing: Preprocessing, runner: Runner, layout: Layout, dtype: np.dtype
) -> FeatureStats:
    """Find the statistics of `source`, working in `dtype`. It takes one pass, and more if medians are imputed."""
    arguments = dtype, preprocessing.missing_ok
    pieces = runner.run(
        source,
        layout,
        reductions.moments,
        reductions.merge_moments,
        *arguments,
        label="measuring features",
        key=("moments", *arguments),
    )
    moments = reductions.join_moments(pieces)
    del pieces
    medians = _medians(source, moments, runner, layout) if preprocessing.missing == "median" else None
    return FeatureStats(preprocessing, moments, preprocessing.fill(moments, medians))


def _medians(source: Source, moments: Moments, runner: Runner, layout: Layout) -> np.ndarray:
    """The exact median of each feature that has some values and lacks others, and the mean of the rest."""
    result = moments.mean
    features = np.flatnonzero((moments.count > 0) & (moments.count < moments.rows))
    if not len(features):
        return result
    if layout.axis == FEATURES and layout.in_panels(source.shape):
        result[features] = runner.run(
            source, layout, _block_medians, operator.add, features, label=_MEDIANS_LABEL, key=("medians", features)
        )
    else:
        result[features] = _radix_medians(source, features, moments.count[features], runner, layout)
    return result


def _block_medians(blocks: Blocks, features: np.ndarray) -> list[float]:
    """The medians of those `features` that lie in `blocks`, which hold whole features."""
    medians: list[float] = []
    for tile, block in blocks:
        for group in _groups(tile, features):
            values = block.columns(features[group] - tile.columns.start).astype(float)
            medians += np.nanmedian(values, axis=0).tolist()
    return medians


def _radix_medians(
    source: Source, features: np.ndarray, counts: np.ndarray, runner: Runner, layout: Layout
) -> np.ndarray:
    """The medians of `features`, which have `counts` values, without holding any of them whole.

    This is radix selection of the two middle values. Each pass makes a histogram of the next few bits of the values
    that start with the bits known so far.
    """
    dtype = np.dtype(np.float32 if np.can_cast(source.dtype, np.float32) else np.float64)
    counts = counts.astype(np.int64)
    ranks = np.stack([(counts - 1) // 2, counts // 2])
    known = np.zeros((2, len(features)), f"u{dtype.itemsize}")
    block_entries = layout.step * layout.tile[1 - layout.axis]  # The histograms are to be no larger than a block.
    bits_per_pass = int(np.clip(np.log2(block_entries / len(features) / 4), _FEWEST_BITS, _MOST_BITS))
    unknown_bits = 8 * dtype.itemsize
    while unknown_bits:
        bits = min(bits_per_pass, unknown_bits)
        arguments = features, known, unknown_bits, bits
        histograms = runner.run(
            source, layout, _count_digits, operator.add, *arguments, label=_MEDIANS_LABEL, key=("digits", *arguments)
        )
        digit = (histograms.cumsum(axis=2) <= ranks[..., None]).sum(axis=2)
        ranks -= np.sum(histograms, axis=2, where=np.arange(2**bits) < digit[..., None])
        unknown_bits -= bits
        known |= digit.astype(known.dtype) << unknown_bits
    return _sortable(known, undo=True).view(dtype).mean(axis=0, dtype=np.float64)


def _count_digits(blocks: Blocks, features: np.ndarray, known: np.ndarray, unknown_bits: int, bits: int) -> np.ndarray:
    """Histograms of the `bits` that follow the `known` ones, for the lower and upper middle value of each feature."""
    histograms = np.zeros((2, len(features), 2**bits), np.int64)
    for tile, block in blocks:
        for group in _groups(tile, features):
            values = block.columns(features[group] - tile.columns.start).astype(f"f{known.itemsize}")
            keys = _sortable(values.view(known.dtype))
            observed = ~np.isnan(values)
            for middle in (0, 1):
                digits = (keys ^ known[middle, group]) >> (unknown_bits - bits)  # Larger if the known bits differ.
                row, column = np.nonzero(observed & (digits < 2**bits))
                np.add.at(histograms[middle], (group[column], digits[row, column]), 1)
    return histograms


def _groups(tile: Tile, features: np.ndarray) -> list[np.ndarray]:
    """The positions in `features` of those in `tile`, in groups that are small enough to write out densely."""
    positions = np.arange(*np.searchsorted(features, [tile.columns.start, tile.columns.stop]))
    size = max(1, _DENSE_AT_ONCE // tile.shape[0])
    return [positions[start : start + size] for start in range(0, len(positions), size)]


def _sortable(words: np.ndarray, undo: bool = False) -> np.ndarray:
    """Turn the bits of floats into unsigned integers that sort as the floats do, or with `undo` turn them back."""
    sign = words.dtype.type(1 << (8 * words.itemsize - 1))
    return np.where((words >= sign) != undo, ~words, words ^ sign)
