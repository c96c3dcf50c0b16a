"""`bigpca.PCA`: fits in one call, in batches, from separate jobs, and on sliding windows."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import reduce
from typing import TYPE_CHECKING, Self

import numpy as np

from bigpca.analysis.windows import window_spans, window_streams
from bigpca.engine.fit import fit
from bigpca.engine.incremental import Stream
from bigpca.engine.runner import Runner
from bigpca.engine.settings import Settings
from bigpca.estimators.base import model_attribute, runtime_of
from bigpca.estimators.data import open_data
from bigpca.estimators.linear import LinearEstimator
from bigpca.io.open import MatrixLike
from bigpca.io.source import Source
from bigpca.model.file import load_model
from bigpca.model.model import Model

if TYPE_CHECKING:
    from distributed import Client


class PCA(LinearEstimator):
    """Principal component analysis of a matrix that need not fit in memory.

    The data are read in blocks, within the budget `memory`, on local threads or a Dask cluster. They may be a path or
    URL, a dense or sparse array, a data frame, or anything else that `bigpca.open` takes. Every component comes with a
    residual, and a fit succeeds only if all are under `tol`.

    This class can replace scikit-learn's `PCA`, `IncrementalPCA` and `TruncatedSVD`, and dask-ml's `PCA`.

    Parameters
    ----------
    n_components : int, float or None, default=None
        The number of components to keep. A float between 0 and 1 keeps the fewest that explain that share of the
        variance. None keeps min(n_samples, n_features).
    whiten : bool, default=False
        Whether `transform` scales the scores to unit variance.
    svd_solver : {"auto", "covariance", "tsqr", "randomized"}, default="auto"
        "covariance" decomposes the covariance or Gram matrix. "tsqr" takes the SVD of a QR factor, which is slower and
        keeps the most digits. "randomized" is a block Krylov method, for a few components of a matrix with two long
        sides. "auto" picks the quickest that fits in `memory`. A fit that cannot meet `tol` moves to float64, and then
        to "tsqr", by itself. scikit-learn's "covariance_eigh", "full" and "arpack" mean these three, in that order.
    tol : float, default=1e-4
        The bound on each of `residuals_`. 0 means the best attainable.
    random_state : int, Generator, RandomState or None, default=0
        The seed of the "randomized" solver's start.
    center : bool, default=True
        Whether to subtract each feature's mean. False gives the truncated SVD. Sparse data stay sparse either way.
    scale : {"auto", "std", "binomial"} or None, default="auto"
        What to divide each feature by: its standard deviation, or √(2p(1 − p)) for allele counts of frequency p, or
        nothing. "auto" is "binomial" for genotypes, and otherwise None.
    missing : {"auto", "error", "mean", "median"}, default="auto"
        Whether to refuse missing values (NaN), or to impute the feature's mean or median. "auto" is "mean" for
        genotypes, and otherwise "error".
    memory : str, float or None, default=None
        How much this process may grow by, as bytes or as a size such as "2GB". None is half of what it may use.
    client : distributed.Client or None, default=None
        The cluster to run on. None is the active client if there is one, and otherwise local threads.
    n_jobs : int or None, default=None
        The number of local threads. None is all permitted cores, and negative numbers count back from that.
    device : {"cpu"}, default="cpu"
        The kind of processor. There is no GPU support.
    checkpoint : str, path-like or None, default=None
        A folder in which a fit saves its progress, so that the same call resumes after being killed.
    progress : bool or None, default=None
        Whether to show the progress of long work. None shows it on a terminal or in a notebook.
    batch_size, copy, iterated_power, n_oversamples, power_iteration_normalizer : ignored
        Accepted so that scikit-learn scripts run. The input is never changed, `memory` sets the size of the batches,
        and `tol` the number of iterations.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The principal axes as orthonormal rows, by decreasing variance. The largest loading of each is positive.
    explained_variance_ : ndarray of shape (n_components,)
        The variance along each component, with the divisor n_samples − 1.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Each component's share of the total variance.
    singular_values_ : ndarray of shape (n_components,)
        Singular values of the preprocessed matrix, largest first.
    residuals_ : ndarray of shape (n_components,)
        A bound on ‖Cv − λv‖/λ for each component v with variance λ, where C is the covariance. It allows for rounding.
    noise_variance_ : float
        The mean variance of the components that were not kept.
    mean_ : ndarray of shape (n_features,)
        The value that is subtracted from each feature. It is 0 without centring.
    scale_ : ndarray of shape (n_features,)
        The value that each centred feature is divided by. It is 1 without scaling.
    var_ : ndarray of shape (n_features,)
        Each feature's variance before scaling, with the divisor n_samples.
    shaped_components_ : ndarray of shape (n_components, ...)
        The components in the shape that each sample had, such as an image's, with NaN where no sample has a value.
    n_components_ : int
        The number of components.
    n_samples_, n_samples_seen_ : int
        The number of samples that were fitted.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The features' names. It is defined only if the data named them.
    solver_ : str
        The solver that gave the result.
    n_passes_ : int
        How many times the data were read, to the nearest whole number.
    notes_ : tuple of str
        Sentences on what was left out of the fit, and why.
    model_ : Model
        All of the above in the form in which bigpca stores it.

    See Also
    --------
    RobustPCA : PCA of the samples that are not outliers.
    KernelPCA : Nonlinear PCA through a kernel.
    plan : The solver, passes and memory that a fit would take.

    Examples
    --------
    >>> import numpy as np
    >>> import bigpca
    >>> X = np.array([[-1, -1], [-2, -1], [-3, -2], [1, 1], [2, 1], [3, 2]])
    >>> pca = bigpca.PCA(n_components=2).fit(X)
    >>> pca.explained_variance_ratio_.round(3)
    array([0.992, 0.008])

    A file is streamed, and so are its scores:

    >>> np.save("data.npy", X)
    >>> bigpca.PCA(1, memory="500MB").fit_transform("data.npy", out="scores.npy")
    >>> np.load("scores.npy").shape
    (6, 1)
    """

    _fits_once = True

    def __init__(
        self,
        n_components: int | float | None = None,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 1e-4,
        iterated_power: int | str = "auto",
        random_state: int | np.random.Generator | np.random.RandomState | None = 0,
        *,  # dask-ml takes those above by position.
        center: bool = True,
        scale: str | None = "auto",
        missing: str = "auto",
        memory: str | float | None = None,
        client: Client | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        checkpoint: str | os.PathLike[str] | None = None,
        progress: bool | None = None,
        batch_size: int | None = None,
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
        self.batch_size = batch_size
        self.copy = copy
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer

    n_samples_seen_ = model_attribute("n_samples", "The number of samples that were fitted, as in IncrementalPCA.")

    @property
    def var_(self) -> np.ndarray:
        """Each feature's variance with the divisor n_samples, as in IncrementalPCA."""
        return self.model_.std**2 * (1 - 1 / self.n_samples_)

    def partial_fit(self, X: MatrixLike, y: object = None, check_input: bool = True) -> Self:
        """Add a batch of samples to those seen so far. Any batching gives the result of one fit on all of them.

        The state is a features × features factor, so this suits up to a few thousand features.

        Parameters
        ----------
        X : path, array-like, data frame or Source of shape (n_samples, n_features)
            The batch, which may be one row or a whole file. It must have no missing values.
        y, check_input : ignored
            Accepted so that scikit-learn scripts run. The input is always checked.

        Returns
        -------
        self : PCA
            The estimator, fitted on all batches so far.

        Examples
        --------
        >>> import numpy as np
        >>> import bigpca
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> pca = bigpca.PCA(2).partial_fit(X[:30]).partial_fit(X[30:])
        >>> np.allclose(pca.components_, bigpca.PCA(2).fit(X).components_)
        True
        """
        settings, runtime = self._settings(), runtime_of(self)
        source = open_data(X, runtime)
        with Runner(runtime) as runner:
            if not self.__sklearn_is_fitted__():
                return self._set_stream(Stream.of(source, settings, runner))
            return self._set_stream(Stream.resuming(self._fitted, settings).extended(source, runner))

    def merge(self, *others: PCA | str | os.PathLike[str]) -> Self:
        """Add the samples that other fits have seen. This estimator's `n_components`, `center` and `scale` apply.

        Parameters
        ----------
        *others : PCA, str or path-like
            Estimators after `partial_fit`, or the files that they saved. They must have the same features in the same
            order.

        Returns
        -------
        self : PCA
            The estimator, fitted on its own samples, if it had any, and those of `others`.

        Examples
        --------
        >>> import numpy as np
        >>> import bigpca
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> bigpca.PCA().partial_fit(X[:30]).save("job1.npz")
        >>> bigpca.PCA().partial_fit(X[30:]).save("job2.npz")
        >>> bigpca.PCA(2).merge("job1.npz", "job2.npz").n_samples_
        100
        """
        settings = self._settings()
        for other in others:
            if not isinstance(other, PCA | str | os.PathLike):
                raise TypeError(f"merge takes PCA estimators or paths, one an argument, not a {type(other).__name__}.")
        parts = (self, *others) if self.__sklearn_is_fitted__() else others
        if not parts:
            return self
        # These are generators, so that only one file is in memory at a time.
        states = (part._fitted_state() if isinstance(part, PCA) else load_model(part) for part in parts)
        streams = (Stream.resuming(state, settings) for state in states)
        return self._set_stream(reduce(Stream.merge, streams))

    def fit_windows(self, X: MatrixLike, window: int, step: int | None = None) -> Iterator[tuple[slice, Self]]:
        """Fit each position of a window that slides over the rows. This estimator is left as it is.

        Parameters
        ----------
        X : path, array-like, data frame or Source of shape (n_samples, n_features)
            The data, which must have no missing values.
        window : int
            The number of rows in a window, at least 2.
        step : int, optional
            The number of rows from the start of one window to that of the next. By default windows do not overlap.

        Yields
        ------
        rows : slice
            The rows of a window. Rows at the end that fill no window are left out.
        pca : PCA
            A copy of this estimator, fitted on those rows when the iteration reaches them.

        Examples
        --------
        >>> import numpy as np
        >>> import bigpca
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> for rows, pca in bigpca.PCA(2).fit_windows(X, window=60, step=40):
        ...     print(rows.start, rows.stop, pca.n_samples_)
        0 60 60
        40 100 60
        """
        settings = self._settings()
        source = open_data(X, runtime_of(self))
        stride = window if step is None else step
        spans = window_spans(source.shape[0], window, stride)

        def fits() -> Iterator[tuple[slice, Self]]:  # Apart, so that bad arguments are refused before any iteration.
            with Runner(runtime_of(self)) as runner:
                for span, stream in zip(spans, window_streams(source, window, stride, settings, runner), strict=True):
                    yield span, self._clone_with(stream)

        return fits()

    def _settings(self) -> Settings:
        return Settings(
            n_components=self.n_components,
            svd_solver=self.svd_solver,
            center=self.center,
            whiten=self.whiten,
            scale=self.scale,
            missing=self.missing,
            tol=self.tol,
            random_state=self.random_state,
        )

    def _fit(self, source: Source, runner: Runner) -> Model:
        return fit(source, self._settings(), runner)

    def _set_stream(self, stream: Stream) -> Self:
        """Make `stream` the fit. Its model costs an SVD, so it is checked now only if a part is a mere covariance."""
        if stream.scatter_epsilon:
            self._check_converged(stream)
        self._fitted = stream
        return self
