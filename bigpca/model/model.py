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
    """Scores are ((x − mean) / scale) @ components.T, with `fill` for a missing x, and whitened if `whiten`."""

    components: np.ndarray  # (k, features), orthonormal rows.
    variances: np.ndarray  # 0 for a null direction.
    residuals: np.ndarray
    total_variance: float
    n_samples: int
    mean: np.ndarray  # Zeros without centring.
    scale: np.ndarray  # Ones without scaling, and for constant features.
    std: np.ndarray  # Standard deviations before scaling.
    fill: np.ndarray  # NaN where a missing value is an error.
    count: np.ndarray  # How many samples had a value.
    preprocessing: Preprocessing
    whiten: bool
    solver: str
    n_passes: int
    precision: str  # Of the products that the fit needed; `transform` uses the same.
    features: Labels = dataclasses.field(default_factory=Labels)
    genotypes: bool = False
    field: str | None = None
    feature_shape: tuple[int, ...] | None = None
    steps: tuple[dict[str, Any], ...] = ()
    notes: tuple[str, ...] = ()
    scatter: Scatter | ScatterFactor | None = None  # Lets `partial_fit` go on.
    scatter_epsilon: float = 0.0  # The precision of any squares that went into it.
    estimator: str = "PCA"  # The class that `load` makes...
    parameters: dict[str, Any] = dataclasses.field(default_factory=dict)  # ...with these arguments, as JSON...
    extras: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # ...and arrays of its own.

    def __post_init__(self) -> None:
        if self.genotypes or self.field == "genotypes":
            object.__setattr__(self, "genotypes", True)
            object.__setattr__(self, "field", "genotypes")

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
        weight = None if np.all(self.scale == 1) else 1 / self.scale
        return Scaling(self.mean, np.broadcast_to(0.0, self.mean.shape), self.std, weight, self.fill)

    def leading(self, count: int) -> Model:
        """The model with only its first `count` components."""
        kept: dict[str, Any] = {name: getattr(self, name)[:count] for name in ("components", *PER_COMPONENT)}
        return replace(self, **kept)

    def on_features(self, index: np.ndarray) -> Model:
        """The terms of the model's linear map that belong to the features `index`, in that order."""
        kept: dict[str, Any] = {name: getattr(self, name)[index] for name in PER_FEATURE}
        features = self.features.take(index)
        return replace(self, components=self.components[:, index], features=features, scatter=None, **kept)
