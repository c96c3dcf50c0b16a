"""What estimators whose scores are a linear map of the input can do once they are fitted."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from bigpca.analysis import choosing, likelihood
from bigpca.analysis.coordinates import reduce_rows
from bigpca.engine.runtime import Runtime
from bigpca.engine.transform import reconstruction
from bigpca.errors import InputError
from bigpca.estimators.base import Estimator, of_model
from bigpca.estimators.monitor import Monitor


def _assignable(name: str, doc: str) -> Any:
    """Scripts flip, rotate or drop components, and replace the mean, by assignment.

    What follows from the other attributes can only be cut to the leading components.
    """

    def assign(self: LinearEstimator, value: Any) -> None:
        if not self.__sklearn_is_fitted__():
            raise InputError("A model cannot be put together by assignment. Fit one, or use save and bigpca.load.")
        model = self.model_
        value = np.array(value, np.asarray(getattr(model, name)).dtype)
        count = value if name == "n_components" else len(value) if value.ndim and name != "mean" else 0
        model = model.leading(int(count)) if 0 < count < model.n_components else model
        if value.shape != (shape := np.shape(getattr(model, name))) or not np.isfinite(value).all():
            raise InputError(f"The {name} must be finite and of shape {shape}. These have shape {value.shape}.")
        if name in ("components", "variances", "mean"):
            model = replace(model, **{name: value})
        elif not np.allclose(value, getattr(model, name)):
            raise InputError(f"A model's {name} can only be cut short. Assign components_ or explained_variance_.")
        self._fitted = model

    return property(of_model(name, doc).fget, assign, doc=doc)


class LinearEstimator(Estimator):
    components_ = _assignable("components", "(k, features): the principal axes. The largest loading is positive.")
    explained_variance_ = _assignable("variances", "The variance along each component, over n − 1.")
    explained_variance_ratio_ = _assignable("ratios", "Each component's share of the total variance.")
    singular_values_ = _assignable("singular_values", "Those of the centred, scaled, imputed matrix.")
    n_components_ = _assignable("n_components", "The number of components.")
    mean_ = _assignable("mean", "What is subtracted from each feature.")
    scale_ = of_model("scale", "What each feature is then divided by.")
    noise_variance_ = of_model("noise_variance", "The mean variance of the components that were not kept.")

    @property
    def shaped_components_(self) -> np.ndarray:
        """`components_` in the shape that each sample had, such as an image's, with NaN where no sample has a value."""
        model = self.model_
        shape = model.feature_shape or (model.n_features,)
        return np.where(model.count > 0, model.components, np.nan).reshape(-1, *shape)

    def inverse_transform(self, X: Any, out: Any = None) -> Any:
        """The data that the scores `X` stand for, delivered as `transform` delivers scores."""
        model = self._linear_map()
        return self._deliver(X, lambda source, runner, lazy: reconstruction(source, model), out)

    def score_samples(self, X: Any) -> Any:
        """Each sample's log-likelihood under probabilistic PCA."""
        model = self._linear_map()
        return self._deliver(X, lambda s, runner, lazy: likelihood.log_likelihoods(s, model, runner, lazy))[:, 0]

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood of the samples."""
        with self._runner() as runner:
            densities = likelihood.log_likelihoods(self._open(X), self.model_, runner)
            return float(reduce_rows(densities, runner, _total, np.add)) / densities.shape[0]

    def get_covariance(self) -> np.ndarray:
        """The covariance of the input under probabilistic PCA."""
        return likelihood.covariance(self.model_, self._collect(Runtime).budget)

    def get_precision(self) -> np.ndarray:
        """The inverse of `get_covariance()`."""
        return likelihood.covariance(self.model_, self._collect(Runtime).budget, inverse=True)

    def reconstruction_errors(self, X: Any) -> np.ndarray:
        """Entry k, from 0 to `n_components_`, is the share of `X`'s variation that k components leave unexplained."""
        with self._runner() as runner:
            return choosing.reconstruction_errors(self._open(X), self.model_, runner)

    def monitor(self, confidence: float = 0.99, reference: Any = None) -> Monitor:
        """Control limits for new samples: those of Gaussian data, or of the normal samples in `reference`."""
        return Monitor(self._holding(self._linear_map()), confidence, reference)


def _total(first: int, values: np.ndarray) -> np.float64:
    return values.sum()
