"""The Gram operator: the matrix as solvers see it, where each product is a pass over the data."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bigpca.blocks.base import FEATURES, FLOAT64, LONGEST_SUM, SAMPLES, SYRK_PANEL, WIDEST_GRAM
from bigpca.blocks.scatter import Scatter, ScatterFactor, stacked_r_factor
from bigpca.blocks.statistics import Preprocessing, Scaling
from bigpca.engine import reductions
from bigpca.engine.graph import deferred
from bigpca.engine.runner import Runner
from bigpca.engine.statistics import FeatureStats, measure_features
from bigpca.engine.tasks import Layout
from bigpca.errors import OutOfRange
from bigpca.io.metadata import Tile
from bigpca.io.source import Source

# Without centring, imputed values make long sums of equal products, whose roundings add up to this many times more.
_IMPUTED_DRIFT = 3


class GramOperator:
    """ZᵀZ if `side` is FEATURES, or ZZᵀ if it is SAMPLES, where Z is `source` imputed, centred and scaled by `rule`.

    Every public method may run passes, and no attribute does. Products are made in `dtype`. If `rule` is a
    `Preprocessing`, the feature statistics are found during the first pass where that is possible, and otherwise by a
    pass before it. A `Scaling` needs none.

    Attributes
    ----------
    size, epsilon, gram_drift
        As `solvers.base.Operator` defines them.
    one_read
        Whether `apply` takes one read of the matrix, rather than two.
    workers
        The number of cluster workers that run the passes, or 0.
    known_stats
        The feature statistics, once a pass has found them.
    scatter
        The scatter matrix or its R factor, if a pass has made one.
    """

    def __init__(
        self, source: Source, rule: Preprocessing | Scaling, runner: Runner, layout: Layout, side: int, dtype: np.dtype
    ) -> None:
        self.source = source
        self.rule = rule
        self.runner = runner
        self.layout = layout
        self.side = side
        self.dtype = dtype
        self.size = source.shape[side]
        self.epsilon = float(np.finfo(dtype).eps)
        self.gram_drift = 0.0
        if isinstance(rule, Preprocessing) and rule.missing != "error" and not rule.center:
            self.epsilon *= _IMPUTED_DRIFT  # That covers the longer sums of a wide Gram matrix too.
        elif self.size > WIDEST_GRAM:
            self.gram_drift = (SYRK_PANEL - LONGEST_SUM) / 2 * self.epsilon
        self._panels = layout.in_panels(source.shape)
        self.one_read = self._panels and layout.axis != side
        self.workers = runner.resources(source).workers
        self.known_stats: FeatureStats | None = None
        self.scatter: Scatter | ScatterFactor | None = None

    def compute_stats(self) -> FeatureStats:
        """The feature statistics. This runs a pass unless an earlier one has found them."""
        if self.known_stats is None:
            self.known_stats = measure_features(self.source, self._preprocessing, self.runner, self.layout, self.dtype)
        return self.known_stats

    def compute_trace(self) -> float:
        """The operator's trace. This runs a pass unless the feature statistics are known."""
        return self.compute_stats().trace

    def matmul(
        self, vectors: np.ndarray, dtype: np.dtype = FLOAT64, squares: bool = False, label: str = "projecting"
    ) -> np.ndarray:
        """Z·V as `dtype`, with a row for each sample. `squares` adds a column of the samples' squared lengths."""
        return self._product(SAMPLES, vectors, dtype, squares, label)

    def rmatmul(self, vectors: np.ndarray, dtype: np.dtype = FLOAT64, label: str = "projecting") -> np.ndarray:
        """Zᵀ·V as `dtype`, with a row for each feature."""
        return self._product(FEATURES, vectors, dtype, False, label)

    def matmul_later(self, vectors: np.ndarray, dtype: np.dtype, squares: bool) -> Source:
        """`matmul` as a source of one chunk, whose pass runs when it is read. `rule` has to be a `Scaling`."""
        product = reductions.product, SAMPLES, vectors, self._piece_dtype(SAMPLES, dtype), squares
        return deferred(
            self.source,
            self.layout,
            reductions.standardising,
            partial(reductions.merge_standardising, reductions.merge_rows),
            (self.rule, self.dtype, False, *product),
            partial(_assemble_product, dtype),
            (self.source.shape[SAMPLES], vectors.shape[1] + squares),
            dtype,
            self.workers,
        )

    def apply(self, vectors: np.ndarray, tiles: list[Tile] | None = None) -> np.ndarray:
        """The operator times the columns of `vectors`. With `one_read`, `tiles` gives roughly their part of that."""
        label = "iterating"
        if not self.one_read:
            halfway = self._product(1 - self.side, vectors, label=label)
            return _finite(self._product(self.side, halfway, label=label))
        if self.workers:
            vectors = vectors.astype(self.dtype)  # In float32, half as much is sent each way.
        image = self._run(
            "gram-product", reductions.gram_times, operator.add, self.side, vectors, label=label, tiles=tiles
        )
        return _finite(image.astype(FLOAT64, copy=False))

    def gram(self) -> np.ndarray:
        """The operator as a dense matrix."""
        if self._streams_complete_rows:
            scatter = self._run_scatter(Scatter, "scatter-matrix", label="covariance")
            return _finite(scatter.gram(self.compute_stats().scaling))
        return _finite(self._run("gram", reductions.gram, operator.add, self.side, self.size, label="covariance"))

    def rough_gram(self, tiles: list[Tile]) -> np.ndarray | None:
        """Roughly the part of the operator that `tiles` make, or None if that would take a whole pass first."""
        if not self._blocks_scale_themselves(self._preprocessing, rough=True):
            return None
        gram = self._run("gram", reductions.gram, operator.add, self.side, self.size, label="sampling", tiles=tiles)
        return _finite(gram)

    @reductions.qr_threads()
    def r_factor(self, basis: np.ndarray | None = None) -> np.ndarray:
        """R such that RᵀR is the operator, or the operator in the coordinates of the columns of `basis`."""
        if basis is None and self._streams_complete_rows:
            factor = self._run_scatter(ScatterFactor, "qr-factor", label="QR")
            return _finite(factor.r_factor(self.compute_stats().scaling))
        if basis is not None and not self.one_read:
            return _finite(stacked_r_factor(self._product(1 - self.side, basis)))
        return _finite(self._run("qr", reductions.r_factor, stacked_r_factor, self.side, basis, label="QR"))

    @property
    def _preprocessing(self) -> Preprocessing:
        assert isinstance(self.rule, Preprocessing)
        return self.rule

    @property
    def _streams_complete_rows(self) -> bool:
        """Whether blocks are rows without missing values, whose scatter matrices merge with no mean known."""
        return self.layout.axis == SAMPLES and not self._preprocessing.missing_ok

    def _blocks_scale_themselves(self, preprocessing: Preprocessing, rough: bool) -> bool:
        """Whether a pass is to scale each block by its own moments.

        That is exact for blocks of whole features, and saves both a pass for the statistics and sending them to
        workers. For a `rough` result, any block may be centred on its own mean.
        """
        if preprocessing.missing == "median" or (self.known_stats is not None and not self.workers):
            return False
        whole_features = self._panels and self.layout.axis == FEATURES
        return whole_features or (rough and preprocessing.scale is None)

    def _product(
        self,
        side: int,
        vectors: np.ndarray,
        dtype: np.dtype = FLOAT64,
        squares: bool = False,
        label: str = "projecting",
    ) -> np.ndarray:
        """The one of `matmul` and `rmatmul` whose rows run along `side`."""
        arguments = side, vectors, self._piece_dtype(side, dtype), squares
        pieces = self._run("product", reductions.product, reductions.merge_rows, *arguments, label=label)
        return reductions.assemble(pieces, dtype)

    def _piece_dtype(self, side: int, dtype: np.dtype) -> np.dtype:
        """The precision of a product's pieces: `dtype` if they are final, and float64 if they are yet to be summed."""
        return dtype if self._panels and self.layout.axis == side else FLOAT64

    def _run_scatter(self, form: Any, name: str, label: str) -> Any:
        """Run the pass that finds the statistics and a `Scatter` or `ScatterFactor`, and return the latter."""
        arguments = reductions.scatter, form.merge, form, self.dtype
        scatter = self.runner.run(self.source, self.layout, *arguments, label=label, key=(name, self.dtype))
        self.scatter = scatter
        self.known_stats = FeatureStats.of(self._preprocessing, scatter.moments)
        return scatter

    def _run(
        self,
        name: str,
        reduction: Callable[..., Any],
        merge: Callable[[Any, Any], Any],
        *args: Any,
        label: str,
        tiles: list[Tile] | None = None,
    ) -> Any:
        """Run a pass of `reduction` over the standardised blocks. `name` stands for the reduction in checkpoints."""
        rule = self.rule
        if isinstance(rule, Preprocessing) and not self._blocks_scale_themselves(rule, rough=tiles is not None):
            rule = self.compute_stats().scaling
        keep_moments = isinstance(rule, Preprocessing) and self.known_stats is None and tiles is None
        result, moments = self.runner.run(
            self.source,
            self.layout,
            reductions.standardising,
            partial(reductions.merge_standardising, merge),
            *(rule, self.dtype, keep_moments, reduction, *args),
            label=label,
            tiles=tiles,
            key=(name, rule, self.dtype, keep_moments, *args),
        )
        if keep_moments:
            self.known_stats = FeatureStats.of(self._preprocessing, reductions.join_moments(moments))
        return result


def _assemble_product(dtype: np.dtype, result: tuple[reductions.RowPieces, reductions.MomentPieces]) -> np.ndarray:
    """The product in a result of `standardising`, which is left unchanged."""
    pieces, _ = result
    return reductions.assemble(dict(pieces), dtype)


def _finite(result: np.ndarray) -> np.ndarray:
    """Return `result`, or raise `OutOfRange` if its sums have overflowed."""
    if not np.isfinite(result.sum()):
        raise OutOfRange
    return result
