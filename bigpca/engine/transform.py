"""The model's linear maps, as sources: scores from data, and data from scores."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bigpca.blocks.base import FLOAT32, FLOAT64, SAMPLES, Block, Workspace
from bigpca.blocks.dense import DenseBlock
from bigpca.blocks.statistics import Scaling
from bigpca.engine.matching import match
from bigpca.engine.operator import GramOperator
from bigpca.engine.planner.single_pass import product_layout
from bigpca.engine.runner import Runner
from bigpca.errors import InputError
from bigpca.genetics.quality import on_uncalled, refuse_absent_sites, refuse_lost_calls
from bigpca.io.dask_array import DaskSource
from bigpca.io.labels import Labels
from bigpca.io.memory import MemorySource
from bigpca.io.metadata import Tile
from bigpca.io.source import Source
from bigpca.model.model import Model
from bigpca.notes import warn_of_changes


def component_names(count: int) -> Labels:
    return Labels.named(f"PC{number}" for number in range(1, count + 1))


def result_dtype(source: Source) -> np.dtype:
    """float32 for float32 input, as in scikit-learn, and float64 for all else."""
    single = source.dtype.kind == "f" and source.dtype.itemsize <= 4 and not source.traits.genotypes
    return FLOAT32 if single else FLOAT64


def scores(source: Source, model: Model, runner: Runner, lazy: bool = False) -> Source:
    """The scores of `source`, whose features are first matched to the model's. Genotypes with no call get NaN."""
    fitted, count = bool(model.features) and source.features is model.features, model.n_features
    model, source = match(model, source, runner)
    uncalled = np.zeros(0, bool)
    if model.genotypes and source.traits.genotypes and not (fitted and source.shape[0] == model.n_samples):
        refuse_absent_sites(source, model, count - model.n_features, runner)
        uncalled = refuse_lost_calls(source, runner, model)
    double = source.dtype.kind == "f" and source.dtype.itemsize > 4
    weights = model.components.T / model.score_scale if model.whiten else model.components.T
    projection = Projection(model.scaling, weights, FLOAT64 if double else np.dtype(model.precision))
    result = project(source, projection, runner, result_dtype(source), lazy)
    if uncalled.any():
        warn_of_changes([note := on_uncalled(source, uncalled)])
        result = _blanked(result, uncalled).noted(note)
    return result.described(features=component_names(model.n_components))


def _blanked(source: Source, rows: np.ndarray) -> Source:
    """The dense `source` with NaN in the rows of this mask."""
    factors = np.where(rows, np.nan, 1).astype(source.dtype)[:, None]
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


def reconstruction(source: Source, model: Model) -> Source:
    """The data that the scores in `source` stand for."""
    if "landmarks" in model.extras:
        raise InputError("A KernelPCA model has no inverse: its components are not in the space of the input.")
    if source.shape[1] != model.n_components:
        raise InputError(f"The scores have {source.shape[1]} columns, and the model {model.n_components} components.")
    dtype = result_dtype(source)
    basis = np.empty((model.n_components + 1, model.n_features), dtype)
    for row, component, scale in zip(basis, model.components, model.score_scale, strict=False):
        row[:] = component * scale * model.scale
    basis[-1] = np.where(model.preprocessing.masked & (model.count == 0), np.nan, model.mean)
    return source.map(_Reconstruction(basis), model.n_features, dtype).described(features=model.features)


@dataclass(frozen=True, eq=False)
class Projection:
    """Block ↦ Z·weights, multiplied in `precision`. `squares` adds a last column of each sample's ‖z‖²."""

    scaling: Scaling
    weights: np.ndarray  # (features, k)
    precision: np.dtype
    squares: bool = False

    @cached_property
    def _thin(self) -> np.ndarray:
        return np.ascontiguousarray(self.weights, FLOAT64)

    def __call__(self, block: Block) -> Block:
        z = block.standardised(self.scaling, self.precision)
        out = z.projected(self._thin)
        return DenseBlock(np.column_stack([out, z.row_squares()]) if self.squares else out, block.space, owned=True)


def project(source: Source, projection: Projection, runner: Runner, dtype: np.dtype, lazy: bool = False) -> Source:
    """`projection` of every sample. It is a view where samples can be streamed; otherwise the result has to fit in
    memory, and is summed by a pass: now, or when it is computed if `lazy`."""
    width = projection.weights.shape[1] + projection.squares
    layout = product_layout(source.storage, width, projection.precision, projection.squares, runner.resources(source))
    if layout.axis == SAMPLES and layout.in_panels(source.shape):
        return source.map(projection, width, dtype, layout.tile[SAMPLES])
    matrix = GramOperator(source, projection.scaling, runner, layout, SAMPLES, projection.precision)
    arguments: tuple[Any, ...] = SAMPLES, projection.weights, dtype, projection.squares
    result = matrix.multiply_later(*arguments) if lazy else MemorySource(matrix.multiply(*arguments))
    runner.release()
    return result.described(source.samples, files=source.traits.files, records=source.traits.records)


@dataclass(frozen=True, eq=False)
class _Reconstruction:
    basis: np.ndarray  # Its last row is the mean, which a column of ones adds within the product.

    def __call__(self, block: Block) -> Block:
        nothing, dtype = np.zeros(block.shape[1]), self.basis.dtype
        checked = block.standardised(Scaling(nothing, nothing, nothing, fill=nothing + np.nan), dtype)
        scores = np.column_stack([checked.dense(), np.ones(block.shape[0], dtype)])
        out = block.space.array("reconstruction", (len(scores), self.basis.shape[1]), dtype)
        return DenseBlock(np.matmul(scores, self.basis, out=out), block.space, owned=True)
