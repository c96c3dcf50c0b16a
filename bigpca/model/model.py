"""The result of a fit."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bigpca.blocks.scatter import Scatter, ScatterFactor
from bigpca.blocks.statistics import Preprocessing, Scaling
from bigpca.io.labels import Labels

PER_COMPONENT = ("variances", "residuals")
PER_FEATURE = ("mean", "scale", "std", "fill", "count")


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted PCA, as `model_` and a model file hold it.

    Scores are ((x − mean) / scale) @ components.T, with `fill` for a missing x. If `whiten`, they are then divided by
    their standard deviations.
    """

    components: np.ndarray  # Orthonormal rows, shape (n_components, n_features).
    variances: np.ndarray  # Along each component, over n − 1. It is 0 for a null direction.
    residuals: np.ndarray  # How far each component is from being an exact eigenvector.
    total_variance: float
    n_samples: int
    mean: np.ndarray  # Zeros without centring.
    scale: np.ndarray  # Ones without scaling, and for constant features.
    std: np.ndarray  # Standard deviations before scaling.
    fill: np.ndarray  # What stands in for a missing value, or NaN where one is an error.
    count: np.ndarray  # How many samples had a value of each feature.
    preprocessing: Preprocessing
    whiten: bool
    solver: str
    n_passes: int
    precision: str  # The dtype of the products that the fit needed. `transform` uses the same.
    features: Labels = dataclasses.field(default_factory=Labels)
    field: str | None = None  # The kind of data that was fitted, as a key of `registry.FIELDS`.
    feature_shape: tuple[int, ...] | None = None  # The shape of a sample before it was flattened.
    steps: tuple[dict[str, Any], ...] = ()  # The records of the steps to repeat on new data. See `model.steps`.
    notes: tuple[str, ...] = ()  # Sentences on what was done to the input, without the names of samples.
    scatter: Scatter | ScatterFactor | None = None  # What `partial_fit` needs to add rows.
    scatter_epsilon: float = 0.0  # The precision of any squared data that went into `scatter`.
    estimator: str = "PCA"  # The name of the class that `bigpca.load` makes.
    parameters: dict[str, Any] = dataclasses.field(default_factory=dict)  # The arguments of that class, as JSON.
    extras: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # Further arrays of the estimator or field.

    @property
    def genotypes(self) -> bool:
        """Whether the model was fitted on genotypes, as the flag of that name in its file says."""
        return self.field == "genotypes"

    @property
    def is_linear(self) -> bool:
        """Whether the components lie in the space of the input, as they do except for a kernel."""
        return "landmarks" not in self.extras

    @property
    def n_components(self) -> int:
        return self.components.shape[0]

    @property
    def n_features(self) -> int:
        return self.components.shape[1]

    @property
    def ratios(self) -> np.ndarray:
        """Each component's share of the total variance."""
        return self.variances / (max(self.total_variance, self.variances.sum()) or 1.0)

    @property
    def singular_values(self) -> np.ndarray:
        """Singular values of the preprocessed matrix, largest first."""
        return np.sqrt(self.variances * max(self.n_samples - 1, 1))

    @property
    def noise_variance(self) -> float:
        """The mean variance of the components that were not kept."""
        rest = min(self.n_samples, self.n_features) - self.n_components
        return max(0.0, float(self.total_variance - self.variances.sum())) / rest if rest > 0 else 0.0

    @property
    def score_scale(self) -> np.ndarray:
        """What each score is divided by. A null direction is never whitened."""
        return np.sqrt(np.where(self.whiten & (self.variances > 0), self.variances, 1.0))

    @cached_property
    def scaling(self) -> Scaling:
        """The centring, scaling and imputation, in the form that blocks apply."""
        weight = None if np.all(self.scale == 1) else 1 / self.scale
        return Scaling(self.mean, np.broadcast_to(0.0, self.mean.shape), self.std, weight, self.fill)

    def leading(self, count: int) -> Model:
        """Return the model with only its first `count` components."""
        kept: dict[str, Any] = {name: getattr(self, name)[:count] for name in ("components", *PER_COMPONENT)}
        return replace(self, **kept)

    def on_features(self, index: np.ndarray) -> Model:
        """Return the terms of the model's linear map that belong to the features `index`, in that order."""
        kept: dict[str, Any] = {name: getattr(self, name)[index] for name in PER_FEATURE}
        features = self.features.take(index)
        return replace(self, components=self.components[:, index], features=features, scatter=None, **kept)
