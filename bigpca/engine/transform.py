"""A model's linear maps, as sources: scores from data, and data from scores."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bigpca.blocks.base import FLOAT32, FLOAT64, SAMPLES, Block, Workspace
from bigpca.blocks.dense import DenseBlock
from bigpca.blocks.statistics import Scaling
from bigpca.engine.fields import find_field, shared_field
from bigpca.engine.matching import match
from bigpca.engine.operator import GramOperator
from bigpca.engine.planner.single_pass import product_layout
from bigpca.engine.runner import Runner
from bigpca.errors import InputError
from bigpca.io.arrays.base import MemorySource
from bigpca.io.dask_array import DaskSource
from bigpca.io.labels import Labels
from bigpca.io.metadata import Tile
from bigpca.io.source import Source
from bigpca.model.model import Model
from bigpca.notes import warn_of_changes


def scores(source: Source, model: Model, runner: Runner, lazy: bool = False) -> Source:
    """Return the scores of `source`, whose features are first matched to the model's.

    Samples that their field cannot score get NaN. `lazy` is as for `project`.
    """
    has_fitted_labels = bool(model.features) and source.features is model.features
    matched, source = match(model, source, runner)
    field = shared_field(model, source)
    if has_fitted_labels and source.shape[0] == model.n_samples:  # The fit has checked these very data.
        unscorable = np.zeros(0, bool)
    else:
        unscorable = field.check_scores(source, matched, model.n_features - matched.n_features, runner)
    precision = FLOAT64 if source.storage.is_double else np.dtype(matched.precision)
    weights = matched.components.T / matched.score_scale if matched.whiten else matched.components.T
    projection = Projection(matched.scaling, weights, precision)
    result = project(source, projection, runner, result_dtype(source), lazy)
    if unscorable.any():
        note = field.note_unscorable(source, unscorable)
        warn_of_changes([note])
        result = blank_rows(result, unscorable).with_notes(note)
    return result.with_metadata(features=component_names(model.n_components))


def reconstruction(source: Source, model: Model) -> Source:
    """Return a view of the data that the scores in `source` stand for."""
    if not model.is_linear:
        raise InputError("A KernelPCA model has no inverse: its components are not in the space of the input.")
    if source.shape[1] != model.n_components:
        raise InputError(f"The scores have {source.shape[1]} columns, and the model {model.n_components} components.")
    dtype = result_dtype(source)
    basis = np.empty((model.n_components + 1, model.n_features), dtype)
    for row, component, scale in zip(basis, model.components, model.score_scale, strict=False):
        row[:] = component * scale * model.scale
    basis[-1] = np.where(model.preprocessing.masked & (model.count == 0), np.nan, model.mean)
    return source.map(_Reconstruction(basis), model.n_features, dtype).with_metadata(features=model.features)


def component_names(count: int) -> Labels:
    """Return the labels PC1, PC2... of `count` components."""
    return Labels.named(f"PC{number}" for number in range(1, count + 1))


def result_dtype(source: Source) -> np.dtype:
    """Return float32 for float32 input, as scikit-learn does, and float64 for all else."""
    is_single = source.dtype.kind == "f" and source.dtype.itemsize <= 4
    return FLOAT32 if is_single and not find_field(source.traits.field).exact_values else FLOAT64


@dataclass(frozen=True, eq=False)
class Projection:
    """Maps a block to Z @ weights, where Z is the block under `scaling`, multiplying in `precision`.

    `squares` adds a last column with the squared length of each row of Z.
    """

    scaling: Scaling
    weights: np.ndarray  # Shape (features, k).
    precision: np.dtype
    squares: bool = False

    @cached_property
    def _contiguous_weights(self) -> np.ndarray:
        return np.ascontiguousarray(self.weights, FLOAT64)

    def __call__(self, block: Block) -> Block:
        z = block.standardised(self.scaling, self.precision)
        out = z.projected(self._contiguous_weights)
        return DenseBlock(np.column_stack([out, z.row_squares()]) if self.squares else out, block.space, owned=True)


def project(source: Source, projection: Projection, runner: Runner, dtype: np.dtype, lazy: bool = False) -> Source:
    """Return `projection` of every sample.

    It is a view where whole samples can be streamed. Otherwise the result has to fit in memory, and is summed by a
    pass: now or, if `lazy`, when it is computed.
    """
    width = projection.weights.shape[1] + projection.squares
    layout = product_layout(source.storage, width, projection.precision, projection.squares, runner.resources(source))
    if layout.axis == SAMPLES and layout.in_panels(source.shape):
        return source.map(projection, width, dtype, layout.tile[SAMPLES])
    operator = GramOperator(source, projection.scaling, runner, layout, SAMPLES, projection.precision)
    result: Source
    if lazy:
        result = operator.matmul_later(projection.weights, dtype, projection.squares)
    else:
        result = MemorySource(operator.matmul(projection.weights, dtype, projection.squares))
    return result.with_metadata(source.samples, files=source.traits.files, records=source.traits.records)


def blank_rows(source: Source, mask: np.ndarray) -> Source:
    """Return a view of the dense `source` with NaN in the rows that `mask` marks, or `source` if it marks none."""
    if not mask.any():
        return source
    factors = np.where(mask, np.nan, 1).astype(source.dtype)[:, None]
    view = DaskSource(source.array * factors) if isinstance(source, DaskSource) else _ScaledRows(source, factors)
    view.samples, view.traits = source.samples, source.traits
    return view


class _ScaledRows(Source):
    """The dense `parent` with each row multiplied by its entry of the column `factors`."""

    def __init__(self, parent: Source, factors: np.ndarray) -> None:
        self.parent, self.factors = parent, factors
        self.storage = replace(parent.storage, copies=parent.storage.copies + 1)

    def cuts(self, axis: int, size: int) -> list[int]:
        return self.parent.cuts(axis, size)

    def read(self, tile: Tile, space: Workspace) -> Block:
        return DenseBlock(self.parent.read(tile, space).to_array() * self.factors[tile.rows], space, owned=True)


@dataclass(frozen=True, eq=False)
class _Reconstruction:
    """Maps a block of scores to the data that they stand for. Scores that are not finite are refused."""

    basis: np.ndarray  # Its last row is the mean, which a column of ones adds within the product.

    def __call__(self, block: Block) -> Block:
        dtype = self.basis.dtype
        zeros = np.zeros(block.shape[1])
        checked = block.standardised(Scaling(zeros, zeros, zeros, fill=zeros + np.nan), dtype)
        scores = np.column_stack([checked.dense(), np.ones(block.shape[0], dtype)])
        out = block.space.array("reconstruction", (len(scores), self.basis.shape[1]), dtype)
        return DenseBlock(np.matmul(scores, self.basis, out=out), block.space, owned=True)
