"""The monitor that `PCA.monitor` returns."""

from __future__ import annotations

from typing import Literal

from bigpca.analysis.drift import Drift, drift
from bigpca.analysis.monitoring import Chart
from bigpca.engine.runner import Runner
from bigpca.estimators.base import Estimator, runtime_of
from bigpca.estimators.data import NumPyOrDask, PathOrZarr, deliver, open_data
from bigpca.io.open import MatrixLike
from bigpca.io.source import Source


class Monitor:
    """Control limits that check new samples against a fitted model. `PCA.monitor` makes one.

    Hotelling's T² is a sample's squared distance along the components, each in its own standard deviations. The
    squared prediction error (SPE) is its squared distance from their span.

    Attributes
    ----------
    confidence : float
        The share of normal samples that stay under each limit.
    t2_limit : float
        The limit on T².
    spe_limit : float
        The limit on the SPE.

    Examples
    --------
    >>> import numpy as np
    >>> import bigpca
    >>> X = np.random.default_rng(0).normal(size=(500, 4)) * [9, 5, 1, 1]
    >>> monitor = bigpca.PCA(2).fit(X).monitor()
    >>> monitor.confidence, round(monitor.t2_limit)
    (0.99, 9)
    """

    def __init__(self, estimator: Estimator, confidence: float, reference: MatrixLike | None) -> None:
        self._estimator = estimator  # A copy, which nothing else changes. Work runs with its client and memory.
        self._chart = Chart.of(estimator.model_, confidence, has_reference=reference is not None)
        if reference is not None:
            with Runner(runtime_of(estimator)) as runner:
                chart, normal = self._chart.matched(open_data(reference, runner.runtime), runner)
                self._chart = Chart(self._chart.model, chart.reference_limits(normal, runner))
        self.confidence = self._chart.limits.confidence
        self.t2_limit = self._chart.limits.t2
        self.spe_limit = self._chart.limits.spe

    def statistics(self, X: MatrixLike, out: PathOrZarr | None = None) -> NumPyOrDask | None:
        """Compute each sample's T² and SPE, and flag those over a limit.

        Parameters
        ----------
        X : path, array-like, data frame or Source of shape (n_samples, n_features)
            The samples to check.
        out : path or zarr.Array, optional
            Where to stream the result, as for `PCA.transform`.

        Returns
        -------
        statistics : ndarray or dask.array.Array of shape (n_samples, 3), or None
            The columns are T², the SPE, and 1 if either is over its limit or else 0. It is a NumPy array for data in
            memory, a lazy Dask array for other data, and None if `out` is given.

        Examples
        --------
        >>> import numpy as np
        >>> import bigpca
        >>> X = np.random.default_rng(0).normal(size=(500, 4)) * [9, 5, 1, 1]
        >>> monitor = bigpca.PCA(2).fit(X).monitor()
        >>> t2, spe, flagged = monitor.statistics([[9, 5, 0, 0], [0, 0, 9, 5]]).T
        >>> flagged.tolist()
        [0.0, 1.0]
        """

        def operation(source: Source, runner: Runner, lazy: bool) -> Source:
            chart, source = self._chart.matched(source, runner)
            return chart.statistics(source, runner, lazy)

        return deliver(operation, X, runtime_of(self._estimator), out)

    def contributions(
        self, X: MatrixLike, statistic: Literal["spe", "t2"] = "spe", out: PathOrZarr | None = None
    ) -> NumPyOrDask | None:
        """Split each sample's SPE or T² among the features.

        Parameters
        ----------
        X : path, array-like, data frame or Source of shape (n_samples, n_features)
            The samples to check.
        statistic : {"spe", "t2"}, default="spe"
            The statistic to split.
        out : path or zarr.Array, optional
            Where to stream the result, as for `PCA.transform`.

        Returns
        -------
        contributions : ndarray or dask.array.Array of shape (n_samples, n_features), or None
            Each row sums to the sample's statistic. The kind of array is as for `statistics`.

        Examples
        --------
        >>> import numpy as np
        >>> import bigpca
        >>> X = np.random.default_rng(0).normal(size=(500, 4)) * [9, 5, 1, 1]
        >>> monitor = bigpca.PCA(2).fit(X).monitor()
        >>> int(monitor.contributions([[0, 0, 0, 8]]).argmax())
        3
        """

        def operation(source: Source, runner: Runner, lazy: bool) -> Source:
            chart, source = self._chart.matched(source, runner)
            return chart.contributions(source, statistic, runner)

        return deliver(operation, X, runtime_of(self._estimator), out)

    def drift(self, X: MatrixLike) -> Drift:
        """Summarise how `X` differs from the fitted data, in two passes.

        Parameters
        ----------
        X : path, array-like, data frame or Source of shape (n_samples, n_features)
            The samples to check.

        Returns
        -------
        drift : Drift
            The numbers of samples over each limit, the changes in means and standard deviations, and the worst samples
            with the feature that accounts for each. Print it for a summary.

        Examples
        --------
        >>> import numpy as np
        >>> import bigpca
        >>> X = np.random.default_rng(0).normal(size=(500, 4)) * [9, 5, 1, 1]
        >>> monitor = bigpca.PCA(2).fit(X).monitor()
        >>> drift = monitor.drift(X + [0, 0, 20, 0])
        >>> drift.over_spe, drift.faults[0].feature
        (500, 'column 2')
        """
        with Runner(runtime_of(self._estimator)) as runner:
            chart, source = self._chart.matched(open_data(X, runner.runtime), runner)
            return drift(source, chart, runner)

    def __repr__(self) -> str:
        spe = f"{self.spe_limit:.5g}"
        if self._chart.limits.spe_is_bound:
            spe = f"at most {spe}"
        return f"<bigpca monitor: {100 * self.confidence:g}% limits, T² {self.t2_limit:.5g}, SPE {spe}>"
