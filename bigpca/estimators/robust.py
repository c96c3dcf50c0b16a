"""`bigpca.RobustPCA`."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bigpca.analysis.robust import fit_robustly
from bigpca.engine.cache import cache_packed
from bigpca.engine.incremental import Stream
from bigpca.engine.runner import Runner
from bigpca.engine.settings import Settings
from bigpca.estimators.linear import LinearEstimator
from bigpca.io.source import Source
from bigpca.model.model import Model

if TYPE_CHECKING:
    from distributed import Client


class RobustPCA(LinearEstimator):
    """The exact PCA of the samples that are not outliers, after Hubert, Rousseeuw and Vanden Branden's ROBPCA.

    Whole samples are left out, not single entries. It usually costs one fit and three more passes, and needs 144 bytes
    of `memory` a sample.

    Parameters
    ----------
    n_components : int, float or None, default=None
        The number of components, or the share of the inliers' variance that they are to explain. None keeps all.
    max_contamination : float, default=0.25
        The largest share of the samples, up to 0.5, that may be left out.
    confidence : float, default=0.9999
        A sample is an outlier when its distance along the components, or from them, is beyond this quantile of what
        Gaussian inliers would have.
    random_state : int, Generator, RandomState or None, default=0
        The seed that draws the samples for the first estimate, and the "randomized" solver's start.
    svd_solver, whiten, scale, missing, tol
        How the inliers are fitted, as for `PCA`.
    memory, client, n_jobs, progress
        Where the work runs and what it may use, as for `PCA`.

    Attributes
    ----------
    outliers_ : ndarray of shape (n_outliers,)
        The positions of the samples that were left out.
    outlier_names_ : ndarray of shape (n_outliers,)
        Their names. It is defined only if the data named their samples, and is neither saved nor pickled.
    components_, explained_variance_, explained_variance_ratio_, singular_values_, residuals_, noise_variance_
        The components of the inliers, as for `PCA`.
    mean_, scale_, shaped_components_, n_components_, n_features_in_, feature_names_in_, solver_, n_passes_, model_
        As for `PCA`.
    n_samples_ : int
        The number of inliers.
    notes_ : tuple of str
        Sentences on what was left out of the fit. They say if `max_contamination` was reached.

    Examples
    --------
    >>> import numpy as np
    >>> import bigpca
    >>> X = np.random.default_rng(0).normal(size=(200, 4)) * [9, 5, 1, 1]
    >>> X[[10, 20]] += 100
    >>> bigpca.RobustPCA(2).fit(X).outliers_.tolist()
    [10, 20]
    """

    _outlier_names: np.ndarray | None = None  # Kept out of the model, so that sharing that names no sample.

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        max_contamination: float = 0.25,
        confidence: float = 0.9999,
        svd_solver: str = "auto",
        whiten: bool = False,
        scale: str | None = "auto",
        missing: str = "auto",
        tol: float = 1e-4,
        memory: str | float | None = None,
        client: Client | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.Generator | np.random.RandomState | None = 0,
        progress: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.max_contamination = max_contamination
        self.confidence = confidence
        self.svd_solver = svd_solver
        self.whiten = whiten
        self.scale = scale
        self.missing = missing
        self.tol = tol
        self.memory = memory
        self.client = client
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    @property
    def outliers_(self) -> np.ndarray:
        """The positions of the samples that were left out."""
        return self.model_.extras["outliers"]

    @property
    def outlier_names_(self) -> np.ndarray:
        """The names of the samples that were left out, if the data named them. They are neither saved nor pickled."""
        if self._outlier_names is None:
            raise AttributeError("The fitted data had no sample names, or the model was saved. Use outliers_.")
        return self._outlier_names.astype(object)

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """Make a fitted estimator from another's `model_`. To read a file, use `bigpca.load`.

        Parameters
        ----------
        model : Model
            The model. One of version 0.2.0 names its outliers: they become `outlier_names_`, and are not saved again.

        Returns
        -------
        estimator : RobustPCA
            The fitted estimator.

        Examples
        --------
        >>> import numpy as np
        >>> import bigpca
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> bigpca.RobustPCA.from_model(bigpca.RobustPCA(2).fit(X).model_)
        RobustPCA(n_components=2)
        """
        extras = dict(model.extras)
        names = extras.pop("outlier_names", None)
        estimator = super().from_model(replace(model, extras=extras))
        estimator._outlier_names = names
        return estimator

    def _fit(self, source: Source, runner: Runner) -> Model:
        settings = Settings(
            n_components=self.n_components,
            svd_solver=self.svd_solver,
            whiten=self.whiten,
            scale=self.scale,
            missing=self.missing,
            tol=self.tol,
            random_state=self.random_state,
        )
        with cache_packed(source) as cached:
            model = fit_robustly(cached, settings, self.max_contamination, self.confidence, runner)
        names = source.samples.names
        self._outlier_names = None if names is None else names[model.extras["outliers"]]
        return self._tagged(model, "RobustPCA", "max_contamination", "confidence")

    def _clone_with(self, state: Model | Stream) -> Self:
        clone = super()._clone_with(state)
        clone._outlier_names = self._outlier_names
        return clone

    def __getstate__(self) -> dict[str, Any]:
        """Leave the outliers' names out of a pickle, as they are left out of a model file."""
        state = super().__getstate__()
        state.pop("_outlier_names", None)
        return state
