"""`bigpca.RobustPCA`."""

from __future__ import annotations

from typing import Any

import numpy as np

from bigpca.analysis.robust import fit_robustly
from bigpca.estimators.linear import LinearEstimator
from bigpca.fit.settings import Settings
from bigpca.model.model import Model
from bigpca.passes.runner import Passes
from bigpca.sources.base import Source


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
        """Their names, if the input names its samples."""
        if "outlier_names" not in self.model_.extras:
            raise AttributeError("The data that this was fitted on had no sample names. Use outliers_.")
        return self.model_.extras["outlier_names"].astype(object)

    def _fit(self, source: Source, passes: Passes) -> Model:
        model = fit_robustly(source, self._collect(Settings), self.max_contamination, self.confidence, passes)
        return self._signed(model, "RobustPCA", "max_contamination", "confidence")
