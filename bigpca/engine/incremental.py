"""Fits that take their rows in batches, for `partial_fit`, merging and sliding windows.

The state is an R factor of the scatter matrix. Factors merge exactly, so any batching gives the result of one fit. The
data are never squared, so steep spectra and null directions come out right without a second look at the rows.
"""

from __future__ import annotations

import numbers
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bigpca.blocks.base import FLOAT64, SAMPLES
from bigpca.blocks.scatter import Scatter, ScatterFactor
from bigpca.engine import reductions
from bigpca.engine.finish import first_over, input_epsilon, spectrum_extras, to_model
from bigpca.engine.matching import match_input
from bigpca.engine.planner.single_pass import streaming_layout
from bigpca.engine.runner import Runner
from bigpca.engine.settings import Settings
from bigpca.engine.statistics import FeatureStats
from bigpca.errors import BadValue, ConvergenceError, InputError
from bigpca.io.labels import Labels
from bigpca.io.metadata import Traits
from bigpca.io.source import Source
from bigpca.model.model import Model
from bigpca.solvers import tsqr
from bigpca.solvers.base import Spectrum, rounding


@dataclass(frozen=True, eq=False)
class Stream:
    """The state of a fit after some batches of rows. `model` is worked out from it when it is first asked for."""

    scatter: ScatterFactor
    settings: Settings
    epsilon: float  # The rounding of the input.
    features: Labels
    feature_shape: tuple[int, ...] | None
    steps: tuple[dict[str, Any], ...]
    scatter_epsilon: float = 0.0  # The precision of any rows that came as a covariance, or 0 if none did.

    @classmethod
    def of(cls, source: Source, settings: Settings, runner: Runner) -> Stream:
        """The state after the rows of `source` alone, which takes one pass."""
        by_rows = SAMPLES in source.storage.axes or source.traits.local
        if settings.preprocessing(source.traits).missing_ok or not by_rows:
            raise InputError(
                "partial_fit needs complete rows that can be read in turn: imputing takes statistics of all the "
                "data, and some formats are stored feature by feature. Give all the data to fit instead."
            )
        count = settings.n_components
        if isinstance(count, numbers.Integral) and count > source.shape[1]:
            raise InputError(f"n_components={count} is more than the {source.shape[1]:,} features. Ask for fewer.")
        layout = streaming_layout(source.storage, runner.resources(source))
        arguments = reductions.scatter, ScatterFactor.merge, ScatterFactor, FLOAT64
        try:
            with reductions.qr_threads():
                scatter = runner.run(source, layout, *arguments, label="QR", key=("qr-factor", FLOAT64))
        except BadValue as error:
            raise InputError(f"{error.finding} partial_fit needs finite values; fit can impute missing ones.") from None
        traits = source.traits
        return cls(scatter, settings, input_epsilon(source.dtype), source.features, traits.feature_shape, traits.steps)

    @classmethod
    def resuming(cls, model: Model | Stream, settings: Settings) -> Stream:
        """The state after the rows that `model` was fitted on, with new `settings`."""
        if isinstance(model, Stream):
            return replace(model, settings=settings)
        if model.scatter is None:
            raise InputError(
                "Rows cannot be added to this model, which holds its components but not its covariance. Make it with "
                "partial_fit, which also takes a whole file, from the first batch on; or, for up to 2,048 features, "
                "with fit and svd_solver='covariance'; or fit on all the data."
            )
        scatter = _factored(model.scatter) if isinstance(model.scatter, Scatter) else model.scatter
        epsilon = float(model.extras.get("input_epsilon", input_epsilon(FLOAT64)))
        return cls(scatter, settings, epsilon, model.features, model.feature_shape, model.steps, model.scatter_epsilon)

    @property
    def n_features(self) -> int:
        return len(self.scatter.moments.count)

    def extended(self, source: Source, runner: Runner) -> Stream:
        """The state after the rows of `source` too, whose features are first matched to the earlier ones."""
        source = match_input(source, self.features, self.n_features, self.steps, "PCA", runner)
        return self.merge(Stream.of(source, self.settings, runner))

    def merge(self, later: Stream) -> Stream:
        """The state after the rows of both, with the settings of the `later`."""
        if later.n_features != self.n_features:
            raise InputError(f"A fit of {self.n_features:,} features cannot merge with one of {later.n_features:,}.")
        names, later_names = self.features.names, later.features.names
        if names is not None and later_names is not None and not np.array_equal(names, later_names):
            first = int(np.argmax(names != later_names))
            raise InputError(
                f"Feature {first} is {names[first]!r} in one fit and {later_names[first]!r} in another. "
                "Fits merge only if they have the same features in the same order."
            )
        if later.steps != self.steps:
            raise InputError("The fits were preprocessed differently, and cannot merge. Give each the same options.")
        return replace(
            self,
            scatter=self.scatter.merge(later.scatter),
            settings=later.settings,
            epsilon=max(self.epsilon, later.epsilon),
            scatter_epsilon=max(self.scatter_epsilon, later.scatter_epsilon),
        )

    @cached_property
    def model(self) -> Model:
        """The model of the rows so far, from an SVD of the R factor. No data are read."""
        settings = self.settings
        stats = FeatureStats.of(settings.preprocessing(Traits()), self.scatter.moments)
        # A count may exceed the rows so far, since more can come. The components that are left over are null.
        rows = self.n_features if settings.n_components else stats.moments.rows
        wanted = settings.wanted((rows, self.n_features))
        spectrum = tsqr.from_r_factor(self.scatter.r_factor(stats.scaling), wanted, stats.trace)
        extras = spectrum_extras(spectrum, stats, self.epsilon)
        if self.scatter_epsilon:
            values, vectors = spectrum.values, spectrum.vectors
            errors = (
                spectrum.errors + self.scatter_epsilon * values[0] + rounding(values, vectors, self.scatter_epsilon)
            )
            spectrum = Spectrum(values, vectors, errors)
        count = len(spectrum.values) if wanted.fraction else wanted.count
        return replace(
            to_model(spectrum, stats, count, self.epsilon, settings, "streaming", FLOAT64),
            features=self.features,
            feature_shape=self.feature_shape,
            steps=self.steps,
            scatter=self.scatter,
            scatter_epsilon=self.scatter_epsilon,
            extras=extras,
        )

    def checked(self, tol: float) -> Model:
        """`model`, or a `ConvergenceError` if a residual is over `tol`. With the rows gone, no other method is left."""
        if not tol or self.model.residuals.max() <= tol:
            return self.model
        finding, fewer = first_over(self.model, tol)
        advice = "Raise"
        if self.scatter_epsilon:
            advice = (
                "The rows that were given to fit are kept only as their covariance, which has too few digits for it. "
                "Give those to partial_fit too, or to fit with svd_solver='tsqr'. Else raise"
            )
        raise ConvergenceError(f"{finding}, which is over tol={tol:g}. {advice} tol{fewer}.", self.model)


def _factored(scatter: Scatter) -> ScatterFactor:
    """A factor of a scatter matrix. The features are brought to one size first, so none is lost beside a larger one."""
    size = np.sqrt(np.where(scatter.moments.squares > 0, scatter.moments.squares, 1))
    values, vectors = np.linalg.eigh(scatter.matrix / size / size[:, None])
    return ScatterFactor(scatter.moments, np.sqrt(values.clip(0))[:, None] * vectors.T * size)
