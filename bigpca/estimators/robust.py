"""`bigpca.RobustPCA`."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from bigpca.analysis.robust import fit_robustly
from bigpca.engine.runner import Runner
from bigpca.engine.settings import Settings
from bigpca.estimators.linear import LinearEstimator
from bigpca.io.source import Source
from bigpca.model.model import Model


class RobustPCA(LinearEstimator):
    """PCA of the rows that are not outliers. `outliers_` names the others.

    Parameters
    ----------
    max_contamination
        The largest share of the rows, up to 0.5, that may be left out.
    confidence
        A row is an outlier when its distance along the components, or from them, is beyond this quantile of what
        Gaussian inliers would have.

    The other parameters are those of `PCA`. `random_state` also draws the sample that gives the first estimate.
    """

    _outlier_names: np.ndarray | None = None  # Not in the model, which may be shared.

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
        client: Any = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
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
        """The positions of the rows that were left out."""
        return self.model_.extras["outliers"]

    @property
    def outlier_names_(self) -> np.ndarray:
        """Their names, if the input names its samples. A saved model has none, unless version 0.2.0 saved it."""
        names = self.model_.extras.get("outlier_names", self._outlier_names)
        if names is None:
            raise AttributeError("The fitted data had no sample names, or the model was saved. Use outliers_.")
        return names.astype(object)

    def _fit(self, source: Source, runner: Runner) -> Model:
        model = fit_robustly(source, self._collect(Settings), self.max_contamination, self.confidence, runner)
        names = source.samples.names
        self._outlier_names = None if names is None else names[model.extras["outliers"]]
        return self._signed(model, "RobustPCA", "max_contamination", "confidence")

    def _holding(self, state: Any) -> Self:
        twin = super()._holding(state)
        twin._outlier_names = self._outlier_names
        return twin
