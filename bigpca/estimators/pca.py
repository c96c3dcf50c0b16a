"""`bigpca.PCA`."""

from __future__ import annotations

import os
from typing import Any, Self

import numpy as np

from bigpca.errors import ConvergenceError
from bigpca.estimators.base import Estimator
from bigpca.fit import likelihood
from bigpca.fit.fitting import fit
from bigpca.fit.projecting import reconstruction, scores
from bigpca.fit.settings import Settings
from bigpca.fit.streaming import Stream
from bigpca.genetics.filters import for_fit
from bigpca.model.matching import match_features
from bigpca.passes.runtime import Runtime


def _of_model(name: str, doc: str) -> Any:
    return property(lambda self: getattr(self.model_, name), doc=doc)


class PCA(Estimator):
    """Principal component analysis of a matrix that need not fit in memory.

    Data may be a path or URL, a source from `bigpca.open`, or any array that `bigpca.open` takes.

    Parameters
    ----------
    n_components
        A count, a share of the variance such as 0.95, or None for all.
    svd_solver
        "auto", "covariance", "tsqr" or "randomized" (block Krylov). scikit-learn's names map onto these. A fit that
        cannot meet `tol` moves to float64, and then to "tsqr", by itself.
    center
        False gives the truncated SVD.
    whiten
        Give the scores unit variance.
    scale
        None, "std" (n − 1) or "binomial". "auto" is binomial for genotypes, and otherwise none.
    missing
        "error", "mean" or "median". "auto" is the mean for genotypes, and otherwise an error.
    tol
        The bound on each of `residuals_`. 0 means the best attainable.
    memory
        How much this process may grow by, such as "2GB". None is half of what it may use.
    client
        A `distributed.Client`. None is the active one, or else local threads.
    n_jobs
        Local threads. None is all permitted cores.
    device
        "cpu".
    random_state
        The seed of the Krylov start.
    checkpoint
        A folder in which a fit keeps its progress, so that the same call resumes after a kill.
    progress
        Whether to show progress of long work. None shows it on a terminal or in a notebook.
    copy, iterated_power, n_oversamples, power_iteration_normalizer
        Accepted for scikit-learn's sake. They have no effect: the input is never changed, and `tol` sets the work.
    """

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        svd_solver: str = "auto",
        center: bool = True,
        whiten: bool = False,
        scale: str | None = "auto",
        missing: str = "auto",
        tol: float = 1e-4,
        memory: str | float | None = None,
        client: Any = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        random_state: Any = 0,
        checkpoint: str | os.PathLike[str] | None = None,
        progress: bool | None = None,
        copy: bool = True,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.svd_solver = svd_solver
        self.center = center
        self.whiten = whiten
        self.scale = scale
        self.missing = missing
        self.tol = tol
        self.memory = memory
        self.client = client
        self.n_jobs = n_jobs
        self.device = device
        self.random_state = random_state
        self.checkpoint = checkpoint
        self.progress = progress
        self.copy = copy
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer

    components_ = _of_model("components", "(k, features): the principal axes, each with its largest loading positive.")
    explained_variance_ = _of_model("variances", "The variance along each component, over n − 1.")
    explained_variance_ratio_ = _of_model("ratios", "Each component's share of the total variance.")
    singular_values_ = _of_model("singular_values", "Those of the centred, scaled, imputed matrix.")
    mean_ = _of_model("mean", "What is subtracted from each feature.")
    scale_ = _of_model("scale", "What each feature is then divided by.")
    noise_variance_ = _of_model("noise_variance", "The mean variance of the components that were not kept.")
    n_components_ = _of_model("n_components", "The number of components.")
    n_samples_ = _of_model("n_samples", "The number of samples fitted on.")
    residuals_ = _of_model("residuals", "For each component, a bound on ‖Cv − λv‖/λ with rounding allowed for.")
    solver_ = _of_model("solver", "The solver that gave the result.")
    n_passes_ = _of_model("n_passes", "How many times the data were read.")
    notes_ = _of_model("notes", "Sentences on what was left out of the fit, and why.")

    @property
    def shaped_components_(self) -> np.ndarray:
        """`components_` in the shape that each sample had, such as an image's, with NaN where no sample has a value."""
        model = self.model_
        shape = model.feature_shape or (model.n_features,)
        return np.where(model.present > 0, model.components, np.nan).reshape(-1, *shape)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components of `X`."""
        settings = self._collect(Settings)
        with self._passes() as passes:
            try:
                self._fitted = fit(for_fit(self._open(X)), settings, passes)
            except ConvergenceError as error:
                error.model = type(self).from_model(error.model)
                raise
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add the rows of `X` to those seen so far. Any batching gives the result of one fit on all of them."""
        settings, source, earlier = self._collect(Settings), self._open(X), vars(self).get("_fitted")
        if earlier is not None:
            earlier = earlier if isinstance(earlier, Stream) else Stream.resuming(earlier, settings)
            count = len(earlier.scatter.moments.count)
            source = match_features(source, earlier.facts["features"], count, type(self).__name__)
        with self._passes() as passes:
            batch = Stream.of(source, settings, passes)
        self._fitted = batch if earlier is None else earlier.merge(batch)
        return self

    def transform(self, X: Any, out: Any = None) -> Any:
        """The scores of `X`: a NumPy array for data in memory, and otherwise a lazy Dask array.

        With `out`, a path or an open Zarr array, they are streamed there instead and nothing is returned.
        """
        return self._deliver(X, lambda source, passes, lazy: scores(source, self.model_, passes, lazy), out)

    def fit_transform(self, X: Any, y: Any = None, out: Any = None) -> Any:
        """`fit(X).transform(X, out)`, with `X` opened once."""
        data = X if isinstance(X, np.ndarray) or hasattr(X, "store") or hasattr(X, "file") else self._open(X)
        return self.fit(data).transform(data, out)

    def inverse_transform(self, X: Any, out: Any = None) -> Any:
        """The data that the scores `X` stand for, delivered as `transform` delivers scores."""
        return self._deliver(X, lambda source, passes, lazy: reconstruction(source, self.model_), out)

    def score_samples(self, X: Any) -> Any:
        """Each sample's log-likelihood under probabilistic PCA."""
        return self._deliver(X, lambda s, passes, lazy: likelihood.log_likelihoods(s, self.model_, passes, lazy))[:, 0]

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood of the samples."""
        return float(self.score_samples(X).mean())

    def get_covariance(self) -> np.ndarray:
        """The covariance of the input under probabilistic PCA."""
        return likelihood.covariance(self.model_, self._collect(Runtime).budget)

    def get_precision(self) -> np.ndarray:
        """The inverse of `get_covariance()`."""
        return likelihood.covariance(self.model_, self._collect(Runtime).budget, inverse=True)
