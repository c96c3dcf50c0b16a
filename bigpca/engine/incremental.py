"""Fits that take their rows in batches. The state is a mergeable factor of the scatter matrix, so any batching
gives the result of one fit, and steep spectra and null directions come out right without a second look."""

from __future__ import annotations

import numbers
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bigpca.blocks.base import FLOAT64, SAMPLES
from bigpca.blocks.scatter import Scatter, ScatterFactor
from bigpca.engine import reductions
from bigpca.engine.finish import first_over, input_epsilon, to_model
from bigpca.engine.matching import match_features
from bigpca.engine.operator import FeatureStats
from bigpca.engine.planner.single_pass import streaming_layout
from bigpca.engine.runner import Runner
from bigpca.engine.settings import Settings
from bigpca.errors import BadValue, ConvergenceError, InputError
from bigpca.io.metadata import Traits
from bigpca.io.source import Source
from bigpca.model.model import Model
from bigpca.single_cell.steps import repeat_steps
from bigpca.solvers import tsqr
from bigpca.solvers.base import Spectrum, rounding


@dataclass(frozen=True, eq=False)
class Stream:
    """The rows seen so far. `model` is worked out when it is first asked for."""

    scatter: ScatterFactor
    settings: Settings
    epsilon: float  # The rounding of the input.
    squared_in: float = 0.0  # The precision of any part that came from a covariance.
    facts: dict[str, Any] = field(default_factory=dict)  # Fields of the model that describe the features.

    @classmethod
    def of(cls, source: Source, settings: Settings, runner: Runner) -> Stream:
        """One pass over `source`."""
        by_rows = SAMPLES in source.storage.axes or source.traits.local
        if settings.preprocessing(source.traits).missing_ok or not by_rows:
            raise InputError(
                "partial_fit needs complete rows that can be read in turn: imputing takes statistics of all the "
                "data, and some formats are stored feature by feature. Give all the data to fit instead."
            )
        if isinstance(count := settings.n_components, numbers.Integral) and count > source.shape[1]:
            raise InputError(f"n_components={count} is more than the {source.shape[1]:,} features. Ask for fewer.")
        layout = streaming_layout(source.storage, runner.resources(source))
        try:
            with reductions.qr_threads():
                scatter = runner.run(
                    source,
                    layout,
                    reductions.scatter,
                    ScatterFactor.merge,
                    ScatterFactor,
                    FLOAT64,
                    label="QR",
                    key=("qr-factor", FLOAT64),
                )
        except BadValue as error:
            cause = str(error).partition(". ")[0]
            raise InputError(f"{cause}. partial_fit needs finite values; fit can impute missing ones.") from None
        facts = {
            "features": source.features,
            "feature_shape": source.traits.feature_shape,
            "steps": source.traits.steps,
        }
        return cls(scatter, settings, input_epsilon(source.dtype), facts=facts)

    @classmethod
    def resuming(cls, model: Model | Stream, settings: Settings) -> Stream:
        """The rows that `model` was fitted on."""
        if isinstance(model, Stream):
            return replace(model, settings=settings)
        if model.scatter is None:
            raise InputError(
                "Rows cannot be added to this model, which holds its components but not its covariance. Make it with "
                "partial_fit, which also takes a whole file, from the first batch on; or, for up to 2,048 features, "
                "with fit and svd_solver='covariance'; or fit on all the data."
            )
        scatter = _factored(model.scatter) if isinstance(model.scatter, Scatter) else model.scatter
        facts = {name: getattr(model, name) for name in ("features", "feature_shape", "steps")}
        epsilon = float(model.extras.get("input_epsilon", input_epsilon(FLOAT64)))
        return cls(scatter, settings, epsilon, model.scatter_epsilon, facts)

    @property
    def n_features(self) -> int:
        return len(self.scatter.moments.count)

    def extended(self, source: Source, runner: Runner) -> Stream:
        """With the rows of `source` too, whose features are first matched to these."""
        source = repeat_steps(source, self.facts["steps"], runner, self.facts["features"])
        source = match_features(source, self.facts["features"], self.n_features, "PCA")
        return self.merge(Stream.of(source, self.settings, runner))

    def merge(self, later: Stream) -> Stream:
        """The rows of both, with the later one's settings."""
        if later.n_features != self.n_features:
            raise InputError(f"A fit of {self.n_features:,} features cannot merge with one of {later.n_features:,}.")
        names, theirs = self.facts["features"].names, later.facts["features"].names
        if not (names is None or theirs is None or np.array_equal(names, theirs)):
            at = int(np.argmax(names != theirs))
            raise InputError(
                f"Feature {at} is {names[at]!r} in one fit and {theirs[at]!r} in another. "
                "Fits merge only if they have the same features in the same order."
            )
        if later.facts["steps"] != self.facts["steps"]:
            raise InputError("The fits were preprocessed differently, and cannot merge. Give each the same options.")
        epsilons = max(self.epsilon, later.epsilon), max(self.squared_in, later.squared_in)
        return Stream(self.scatter.merge(later.scatter), later.settings, *epsilons, self.facts)

    def checked(self, tol: float) -> Model:
        """`model`, if its residuals are under `tol`. There is no more exact method to move to: the rows are gone."""
        if not tol or self.model.residuals.max() <= tol:
            return self.model
        finding, fewer = first_over(self.model, tol)
        cause = (
            " The rows that were given to fit are kept only as their covariance, which has too few digits for it. "
            "Give those to partial_fit too, or to fit with svd_solver='tsqr'."
        )
        raise ConvergenceError(
            f"{finding}, which is over tol={tol:g}."
            f"{cause * bool(self.squared_in)} {'Else raise' if self.squared_in else 'Raise'} tol{fewer}.",
            self.model,
        )

    @cached_property
    def model(self) -> Model:
        moments, preprocessing, features = self.scatter.moments, self.settings.preprocessing(Traits()), self.n_features
        stats = FeatureStats(preprocessing, moments, preprocessing.fill(moments))
        wanted = self.settings.wanted((features if self.settings.n_components else moments.rows, features))
        spectrum = tsqr.from_r_factor(self.scatter.r_factor(stats.scaling), wanted, float(stats.squares.sum()))
        assert spectrum.every is not None
        extras = {"input_epsilon": np.array(self.epsilon), "spectrum": spectrum.every / max(moments.rows - 1, 1)}
        if self.squared_in:
            values, vectors = spectrum.values, spectrum.vectors
            errors = spectrum.errors + self.squared_in * values[0] + rounding(values, vectors, self.squared_in)
            spectrum = Spectrum(values, vectors, errors)
        count = len(spectrum.values) if wanted.fraction else wanted.count
        model = to_model(spectrum, stats, count, self.epsilon, self.settings, **_STREAMED, **self.facts)
        return replace(model, scatter=self.scatter, scatter_epsilon=self.squared_in, extras=extras)


_STREAMED: dict[str, Any] = {"solver": "streaming", "n_passes": 1, "precision": "float64"}


def _factored(scatter: Scatter) -> ScatterFactor:
    """The features are brought to one size first, so that none is lost beside a larger one."""
    size = np.sqrt(np.where(scatter.moments.squares > 0, scatter.moments.squares, 1))
    values, vectors = np.linalg.eigh(scatter.matrix / size / size[:, None])
    return ScatterFactor(scatter.moments, np.sqrt(values.clip(0))[:, None] * vectors.T * size)
