"""The standardised matrix Z as solvers see it: a symmetric operator whose every use is a pass."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from bigpca.blocks.base import FEATURES, FLOAT64, LONGEST_SUM, SAMPLES, SYRK_PANEL, WIDEST_GRAM
from bigpca.blocks.scatter import Scatter, ScatterFactor, triangle
from bigpca.blocks.statistics import Moments, Preprocessing, Scaling
from bigpca.engine import reductions
from bigpca.engine.graph import deferred
from bigpca.engine.median import medians
from bigpca.engine.runner import Runner
from bigpca.engine.tasks import Layout
from bigpca.errors import OutOfRange
from bigpca.io.metadata import Tile
from bigpca.io.source import Source


@dataclass(frozen=True, eq=False)
class FeatureStats:
    """What is known of the features once every value has been seen."""

    preprocessing: Preprocessing
    moments: Moments
    fill: np.ndarray

    @cached_property
    def scaling(self) -> Scaling:
        return self.preprocessing.scaling(self.moments, self.fill)

    @cached_property
    def squares(self) -> np.ndarray:
        """The diagonal of ZᵀZ."""
        return self.preprocessing.squares(self.moments, self.fill, self.scaling.weight)


class GramOperator:
    """ZᵀZ if `side` is FEATURES, or ZZᵀ if it is SAMPLES, multiplied in `dtype`.

    The survey of the features rides along with the first pass wherever it can. A known `scaling` needs none.
    """

    def __init__(
        self, source: Source, rule: Preprocessing | Scaling, runner: Runner, layout: Layout, side: int, dtype: np.dtype
    ) -> None:
        self.source, self.rule, self.runner, self.layout = source, rule, runner, layout
        self.side, self.dtype, self.size = side, dtype, source.shape[side]
        # Uncentred, what fills the gaps makes long sums of equal products, whose roundings add up.
        drifting = isinstance(rule, Preprocessing) and rule.missing != "error" and not rule.center
        self.epsilon = float(np.finfo(dtype).eps) * (3 if drifting else 1)
        longer = self.size > WIDEST_GRAM and not drifting  # The factor of 3 covers syrk's panels too.
        self.gram_drift = (SYRK_PANEL - LONGEST_SUM) / 2 * self.epsilon if longer else 0.0
        self.scatter: Scatter | ScatterFactor | None = None  # Kept if a pass made one.
        self.known_stats: FeatureStats | None = None
        self.workers = runner.resources(source).workers
        self._panels = layout.in_panels(source.shape)

    @property
    def stats(self) -> FeatureStats:
        if self.known_stats is None:
            preprocessing = self._recipe
            arguments = reductions.moments, reductions.merge_moments, self.dtype, preprocessing.missing_ok
            key = "moments", self.dtype, preprocessing.missing_ok
            present = _joined(
                self.runner.run(self.source, self.layout, *arguments, label="measuring features", key=key)
            )
            middle = (
                medians(self.source, present, self.runner, self.layout) if preprocessing.missing == "median" else None
            )
            self.known_stats = FeatureStats(preprocessing, present, preprocessing.fill(present, middle))
        return self.known_stats

    @property
    def trace(self) -> float:
        return float(self.stats.squares.sum())

    def gram(self) -> np.ndarray:
        """The operator written out."""
        if self._merges_moments:
            return _finite(self._scatter(Scatter).gram(self.stats.scaling))
        gram = self._run("gram", reductions.gram, operator.add, self.side, self.size, label="covariance")
        self.runner.release()
        return _finite(gram)

    def rough_gram(self, tiles: list[Tile]) -> np.ndarray | None:
        """About the part of the operator that `tiles` make, or None if that would take a survey first."""
        if not self._scales_in_block(self._recipe, rough=True):
            return None
        return _finite(
            self._run("gram", reductions.gram, operator.add, self.side, self.size, label="sampling", tiles=tiles)
        )

    @reductions.qr_threads()
    def r_factor(self, basis: np.ndarray | None = None) -> np.ndarray:
        """R with RᵀR equal to the operator, or to the operator in the coordinates of `basis`."""
        if basis is None and self._merges_moments:
            return _finite(self._scatter(ScatterFactor).r_factor(self.stats.scaling))
        if basis is not None and not self.one_read:
            return _finite(triangle(self.multiply(1 - self.side, basis)))
        root = self._run("qr", reductions.root, triangle, self.side, basis, label="QR")
        self.runner.release()
        return _finite(root)

    def apply(self, vectors: np.ndarray, tiles: list[Tile] | None = None) -> np.ndarray:
        """The operator times `vectors`. Where that takes `one_read`, `tiles` gives roughly their part of it."""
        if self.one_read:
            vectors = vectors.astype(self.dtype) if self.workers else vectors  # Half as much is sent, each way.
            image = self._run(
                "gram-product", reductions.gram_times, operator.add, self.side, vectors, label="iterating", tiles=tiles
            )
            return _finite(image.astype(FLOAT64, copy=False))
        return _finite(
            self.multiply(self.side, self.multiply(1 - self.side, vectors, label="iterating"), label="iterating")
        )

    def multiply(
        self,
        side: int,
        vectors: np.ndarray,
        dtype: np.dtype = FLOAT64,
        squares: bool = False,
        label: str = "projecting",
    ) -> np.ndarray:
        """Z·thin, a row a sample, or Zᵀ·thin, a row a feature. `squares` adds each sample's squared length."""
        pieces = self._run(
            "product",
            reductions.multiply,
            reductions.merge_rows,
            *self._onto_arguments(side, vectors, dtype, squares),
            label=label,
        )
        return reductions.assemble(pieces, dtype)

    def multiply_later(self, side: int, vectors: np.ndarray, dtype: np.dtype, squares: bool) -> Source:
        """`onto` as a Dask array of one chunk, for a known scaling."""
        arguments = (
            self.rule,
            self.dtype,
            False,
            reductions.multiply,
            *self._onto_arguments(side, vectors, dtype, squares),
        )
        merge, finish = partial(reductions.merge_standardising, reductions.merge_rows), partial(_assemble_first, dtype)
        shape = self.source.shape[side], vectors.shape[1] + squares
        return deferred(
            self.source, self.layout, reductions.standardising, merge, arguments, finish, shape, dtype, self.workers
        )

    def _onto_arguments(self, side: int, vectors: np.ndarray, dtype: np.dtype, squares: bool) -> tuple[Any, ...]:
        complete = self._panels and self.layout.axis == side  # Pieces that will not be summed can be rounded at once.
        return side, vectors, dtype if complete else FLOAT64, squares

    @property
    def _recipe(self) -> Preprocessing:
        assert isinstance(self.rule, Preprocessing)
        return self.rule

    @property
    def one_read(self) -> bool:
        return self._panels and self.layout.axis != self.side

    @property
    def _merges_moments(self) -> bool:
        return self.layout.axis == SAMPLES and not self._recipe.missing_ok

    def _scales_in_block(self, preprocessing: Preprocessing, rough: bool) -> bool:
        """Whether blocks find their own scaling. Those of whole features find the true one, which saves a survey pass
        and sending it to workers; for a `rough` product any will do."""
        if self.known_stats is not None and not self.workers:
            return False
        whole_features = self._panels and self.layout.axis == FEATURES
        return preprocessing.missing != "median" and (whole_features or (rough and preprocessing.scale is None))

    def _scatter(self, form: Any) -> Any:
        name, label = ("scatter-matrix", "covariance") if form is Scatter else ("qr-factor", "QR")
        self.scatter = scatter = self.runner.run(
            self.source,
            self.layout,
            reductions.scatter,
            form.merge,
            form,
            self.dtype,
            label=label,
            key=(name, self.dtype),
        )
        self.runner.release()
        self.known_stats = FeatureStats(self._recipe, scatter.moments, self._recipe.fill(scatter.moments))
        return scatter

    def _run(
        self,
        name: str,
        fold: Callable[..., Any],
        merge: Callable[[Any, Any], Any],
        *args: Any,
        label: str,
        tiles: list[Tile] | None = None,
    ) -> Any:
        """A pass of `fold` over the standardised blocks. `name` stands for the fold in checkpoints."""
        rule = self.rule
        if isinstance(rule, Preprocessing) and not self._scales_in_block(rule, tiles is not None):
            rule = self.stats.scaling
        stats = isinstance(rule, Preprocessing) and self.known_stats is None and tiles is None
        arguments = (
            reductions.standardising,
            partial(reductions.merge_standardising, merge),
            rule,
            self.dtype,
            stats,
            fold,
        )
        key = name, rule, self.dtype, stats, *args
        result, seen = self.runner.run(self.source, self.layout, *arguments, *args, label=label, tiles=tiles, key=key)
        if stats:
            present = _joined(seen)
            self.known_stats = FeatureStats(self._recipe, present, self._recipe.fill(present))
        return result


def _assemble_first(dtype: np.dtype, result: tuple[reductions.RowPieces, Any]) -> np.ndarray:
    return reductions.assemble(dict(result[0]), dtype)


def _joined(pieces: reductions.MomentPieces) -> Moments:
    return Moments.concatenate([pieces[start] for start in sorted(pieces)])


def _finite(result: np.ndarray) -> np.ndarray:
    if not np.isfinite(result.sum()):
        raise OutOfRange
    return result
