"""`bigpca.PCA`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import reduce
from typing import Any, Self

import numpy as np

from bigpca.analysis.windows import window_spans, window_streams
from bigpca.engine.fit import fit
from bigpca.engine.incremental import Stream
from bigpca.engine.runner import Runner
from bigpca.engine.settings import Settings
from bigpca.estimators.base import of_model
from bigpca.estimators.linear import LinearEstimator
from bigpca.io.source import Source
from bigpca.model.file import load_model
from bigpca.model.model import Model


class PCA(LinearEstimator):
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
    batch_size, copy, iterated_power, n_oversamples, power_iteration_normalizer
        Accepted for scikit-learn's sake. They have no effect: the input is never changed, `memory` sets the
        batches, and `tol` the work.
    """

    def __init__(
        self,
        n_components: int | float | None = None,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 1e-4,
        iterated_power: int | str = "auto",
        random_state: Any = 0,
        *,  # dask-ml takes those above by position.
        center: bool = True,
        scale: str | None = "auto",
        missing: str = "auto",
        memory: str | float | None = None,
        client: Any = None,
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

    n_samples_seen_ = of_model("n_samples", "`n_samples_`, as IncrementalPCA names it.")

    @property
    def var_(self) -> np.ndarray:
        """Each feature's variance over n, as in IncrementalPCA."""
        return self.model_.std**2 * (1 - 1 / self.n_samples_)

    def partial_fit(self, X: Any, y: Any = None, check_input: bool = True) -> Self:
        """Add the rows of `X` to those seen so far. Any batching gives the result of one fit on all of them.

        `check_input` is accepted for scikit-learn's sake. The input is always checked.
        """
        settings, source = self._collect(Settings), self._open(X)
        with self._runner() as runner:
            if not self.__sklearn_is_fitted__():
                self._fitted = Stream.of(source, settings, runner)
                return self
            return self._go_on(Stream.resuming(self._fitted, settings).extended(source, runner))

    def merge(self, *others: PCA | str | os.PathLike[str]) -> Self:
        """Add the rows that `others` have seen: estimators, or files saved after `partial_fit`."""
        settings, parts = self._collect(Settings), [self._fitted] if self.__sklearn_is_fitted__() else []
        for other in others:
            if not isinstance(other, PCA | str | os.PathLike):
                raise TypeError(f"merge takes PCA estimators or paths, one an argument, not a {type(other).__name__}.")
        parts += others
        streams = (Stream.resuming(_state(part), settings) for part in parts)
        return self._go_on(reduce(Stream.merge, streams)) if parts else self

    def fit_windows(self, X: Any, window: int, step: int | None = None) -> Iterator[tuple[slice, Self]]:
        """The rows of each `window` in `X`, `step` apart, with a copy of this estimator fitted on them.

        `step` None gives windows that do not overlap. Each is fitted when it is drawn.
        """
        settings, source, step = self._collect(Settings), self._open(X), window if step is None else step
        spans = window_spans(source.shape[0], window, step)

        def fits() -> Iterator[tuple[slice, Self]]:
            with self._runner() as runner:
                for span, stream in zip(spans, window_streams(source, window, step, settings, runner), strict=True):
                    yield span, self._holding(stream)

        return fits()

    def _fit(self, source: Source, runner: Runner) -> Model:
        return fit(source, self._collect(Settings), runner)

    def _go_on(self, stream: Stream) -> Self:
        """Hold `stream`. Its model costs an SVD and waits until it is asked for, unless part is a covariance."""
        if stream.squared_in:
            self._check(stream)
        self._fitted = stream
        return self


def _state(part: PCA | Model | Stream | str | os.PathLike[str]) -> Model | Stream:
    if isinstance(part, PCA):
        return part._state()
    return part if isinstance(part, Model | Stream) else load_model(part)
