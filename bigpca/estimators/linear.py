"""The methods of estimators whose scores are a linear map of the input: PCA and RobustPCA."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from bigpca.analysis import choosing, likelihood
from bigpca.engine.runner import Runner
from bigpca.engine.transform import reconstruction
from bigpca.errors import InputError
from bigpca.estimators.base import Estimator, model_attribute, runtime_of
from bigpca.estimators.data import NumPyOrDask, PathOrZarr, deliver, open_data
from bigpca.io.open import MatrixLike
from bigpca.io.source import Source
from bigpca.model.model import Model

if TYPE_CHECKING:
    from bigpca.estimators.monitor import Monitor


def _assignable(name: str, doc: str) -> Any:
    """Return a property for the model's attribute `name` that can be assigned, as scikit-learn's can."""

    def assign(self: LinearEstimator, value: ArrayLike) -> None:
        if not self.__sklearn_is_fitted__():
            raise InputError("A model cannot be put together by assignment. Fit one, or use save and bigpca.load.")
        self._fitted = _with_assigned(self.model_, name, value)

    return property(lambda self: getattr(self.model_, name), assign, doc=doc)


def _with_assigned(model: Model, name: str, value: ArrayLike) -> Model:
    """Return `model` with `value` as its attribute `name`. A value for fewer components cuts the whole model.

    Scripts flip, rotate or drop components, and replace the mean. An attribute that follows from others can only be
    cut to the leading components.
    """
    value = np.array(value, np.asarray(getattr(model, name)).dtype)
    count = model.n_components
    if name == "n_components":
        count = int(value)
    elif name != "mean" and value.ndim:
        count = len(value)
    if 0 < count < model.n_components:
        model = model.leading(count)
    shape = np.shape(getattr(model, name))
    if value.shape != shape or not np.isfinite(value).all():
        raise InputError(f"The {name} must be finite and of shape {shape}. These have shape {value.shape}.")
    if name in ("components", "variances", "mean"):
        changes: dict[str, Any] = {name: value}
        return replace(model, **changes)
    if not np.allclose(value, getattr(model, name)):
        raise InputError(f"A model's {name} can only be cut short. Assign components_ or explained_variance_.")
    return model


class LinearEstimator(Estimator):
    """The base of estimators whose components lie in the space of the input."""

    components_ = _assignable("components", "The principal axes as rows, each with its largest loading positive.")
    explained_variance_ = _assignable("variances", "The variance along each component, with the divisor n − 1.")
    explained_variance_ratio_ = _assignable("ratios", "Each component's share of the total variance.")
    singular_values_ = _assignable("singular_values", "Singular values of the preprocessed matrix, largest first.")
    n_components_ = _assignable("n_components", "The number of components.")
    mean_ = _assignable("mean", "The value that is subtracted from each feature.")
    scale_ = model_attribute("scale", "The value that each centred feature is divided by.")
    noise_variance_ = model_attribute("noise_variance", "The mean variance of the components that were not kept.")

    @property
    def shaped_components_(self) -> np.ndarray:
        """`components_` in the shape that each sample had, such as an image's, with NaN where no sample has a value."""
        model = self.model_
        shape = model.feature_shape or (model.n_features,)
        return np.where(model.count > 0, model.components, np.nan).reshape(-1, *shape)

    def inverse_transform(self, X: MatrixLike, out: PathOrZarr | None = None) -> NumPyOrDask | None:
        """Reconstruct data from their scores. Centring and scaling are undone, but not steps such as log1p.

        Parameters
        ----------
        X : path, array-like, data frame or Source of shape (n_samples, n_components)
            The scores.
        out : path or zarr.Array, optional
            Where to stream the result, as for `transform`.

        Returns
        -------
        data : ndarray or dask.array.Array of shape (n_samples, n_features), or None
            A NumPy array for scores in memory, a lazy Dask array for other scores, and None if `out` is given.

        Examples
        --------
        >>> import numpy as np
        >>> import bigpca
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> pca = bigpca.PCA().fit(X)
        >>> np.allclose(pca.inverse_transform(pca.transform(X)), X)
        True
        """
        model = self._model_to_apply()

        def operation(source: Source, runner: Runner, lazy: bool) -> Source:
            return reconstruction(source, model)

        return deliver(operation, X, runtime_of(self), out)

    def reconstruction_errors(self, X: MatrixLike) -> np.ndarray:
        """Measure how much of `X` each number of components leaves unexplained, in one pass.

        Parameters
        ----------
        X : path, array-like, data frame or Source of shape (n_samples, n_features)
            The samples, which are centred and scaled as the fitted data were.

        Returns
        -------
        errors : ndarray of shape (n_components + 1,)
            Entry k is the share of the samples' sum of squares that the first k components leave unexplained.

        Examples
        --------
        >>> import numpy as np
        >>> import bigpca
        >>> X = np.array([[3, 0], [-3, 0], [0, 1], [0, -1]])
        >>> bigpca.PCA().fit(X).reconstruction_errors(X).round(2).tolist()
        [1.0, 0.1, 0.0]
        """
        with Runner(runtime_of(self)) as runner:
            return choosing.reconstruction_errors(open_data(X, runner.runtime), self.model_, runner)

    def score_samples(self, X: MatrixLike) -> NumPyOrDask:
        """Compute each sample's log-likelihood under probabilistic PCA, in the units of the input.

        Parameters
        ----------
        X : path, array-like, data frame or Source of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        log_likelihoods : ndarray or dask.array.Array of shape (n_samples,)
            A NumPy array for data in memory, and otherwise a lazy Dask array. A sample with no genotype call gets NaN.

        Examples
        --------
        >>> import numpy as np
        >>> import bigpca
        >>> X = np.random.default_rng(0).normal(size=(100, 3))
        >>> near, far = bigpca.PCA(1).fit(X).score_samples([[0, 0, 0], [5, 5, 5]])
        >>> bool(near > far)
        True
        """
        model = self._model_to_apply()

        def operation(source: Source, runner: Runner, lazy: bool) -> Source:
            return likelihood.log_likelihoods(source, model, runner, lazy)

        return deliver(operation, X, runtime_of(self))[:, 0]

    def score(self, X: MatrixLike, y: object = None) -> float:
        """Compute the mean log-likelihood of the samples under probabilistic PCA.

        Parameters
        ----------
        X : path, array-like, data frame or Source of shape (n_samples, n_features)
            The samples.
        y : ignored
            Accepted for scikit-learn's pipelines.

        Returns
        -------
        log_likelihood : float
            The mean of `score_samples`, without the samples that get NaN.

        Examples
        --------
        >>> import numpy as np
        >>> import bigpca
        >>> X = np.array([[3, 0], [-3, 0], [0, 1], [0, -1]])
        >>> round(bigpca.PCA().fit(X).score(X), 2)
        -3.28
        """
        with Runner(runtime_of(self)) as runner:
            return likelihood.mean_log_likelihood(open_data(X, runner.runtime), self.model_, runner)

    def get_covariance(self) -> np.ndarray:
        """Compute the covariance of the input under probabilistic PCA.

        Returns
        -------
        covariance : ndarray of shape (n_features, n_features)
            The components' variances along them and `noise_variance_` in other directions, in the units of the input.

        Examples
        --------
        >>> import numpy as np
        >>> import bigpca
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> np.allclose(bigpca.PCA().fit(X).get_covariance(), np.cov(X.T))
        True
        """
        return likelihood.covariance(self.model_, runtime_of(self).budget)

    def get_precision(self) -> np.ndarray:
        """Compute the precision matrix of the input under probabilistic PCA.

        Returns
        -------
        precision : ndarray of shape (n_features, n_features)
            The inverse of `get_covariance`'s result.

        Examples
        --------
        >>> import numpy as np
        >>> import bigpca
        >>> pca = bigpca.PCA(2).fit(np.random.default_rng(0).normal(size=(100, 5)))
        >>> np.allclose(pca.get_precision() @ pca.get_covariance(), np.eye(5))
        True
        """
        return likelihood.covariance(self.model_, runtime_of(self).budget, inverse=True)

    def monitor(self, confidence: float = 0.99, reference: MatrixLike | None = None) -> Monitor:
        """Set control limits by which new samples can be checked against the fitted data.

        Parameters
        ----------
        confidence : float, default=0.99
            The share of normal samples that stay under each limit, from 0.5 to under 1.
        reference : path, array-like, data frame or Source, optional
            Normal samples, at least 1 / (1 − confidence) of them, whose quantiles become the limits. By default the
            limits are those for Gaussian data.

        Returns
        -------
        monitor : Monitor
            The limits `t2_limit` and `spe_limit`, with the methods `statistics`, `contributions` and `drift`.

        Examples
        --------
        >>> import numpy as np
        >>> import bigpca
        >>> X = np.random.default_rng(0).normal(size=(500, 4)) * [9, 5, 1, 1]
        >>> monitor = bigpca.PCA(2).fit(X).monitor(confidence=0.999)
        >>> monitor.drift([[9, 5, 0, 0], [0, 0, 9, 5]]).n_flagged
        1
        """
        from bigpca.estimators.monitor import Monitor  # It loads SciPy.

        return Monitor(self._clone_with(self._model_without_scatter()), confidence, reference)
