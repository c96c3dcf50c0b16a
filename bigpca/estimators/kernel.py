"""`bigpca.KernelPCA`."""

from __future__ import annotations

from typing import Any

import numpy as np

from bigpca.analysis.kernel import fit_kernel
from bigpca.engine.runner import Runner
from bigpca.engine.settings import Settings
from bigpca.errors import BadValue, InputError
from bigpca.estimators.base import Estimator, of_model
from bigpca.io.labels import Labels
from bigpca.io.source import Source
from bigpca.model.model import Model
from bigpca.model.nystrom import Kernel, Nystrom


class KernelPCA(Estimator):
    """Kernel PCA within the span of some of the samples (Nyström's method). Memory does not grow with the rows.

    Parameters
    ----------
    n_components
        A count, a share of the variance, or None for all that are not null.
    kernel, gamma, degree, coef0
        As in scikit-learn: "linear", "poly", "rbf", "sigmoid" or "cosine". `gamma` None is 1 / features.
    n_landmarks
        How many random samples span the approximation. With all of them, which None asks for, it is exact.
    fit_inverse_transform
        Must be False.
    alpha, copy_X, eigen_solver, iterated_power, kernel_params, max_iter, remove_zero_eig
        Accepted for scikit-learn's sake. They have no effect.

    The other parameters are those of `PCA`. `random_state` also draws the landmarks.
    """

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        kernel: str = "linear",
        gamma: float | None = None,
        degree: float = 3,
        coef0: float = 1,
        n_landmarks: int | None = 1000,
        whiten: bool = False,
        tol: float = 1e-4,
        memory: str | float | None = None,
        client: Any = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        progress: bool | None = None,
        fit_inverse_transform: bool = False,
        alpha: float = 1.0,
        copy_X: bool = True,
        eigen_solver: str = "auto",
        iterated_power: int | str = "auto",
        kernel_params: dict[str, Any] | None = None,
        max_iter: int | None = None,
        remove_zero_eig: bool = False,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_landmarks = n_landmarks
        self.whiten = whiten
        self.tol = tol
        self.memory = memory
        self.client = client
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress
        self.fit_inverse_transform = fit_inverse_transform
        self.alpha = alpha
        self.copy_X = copy_X
        self.eigen_solver = eigen_solver
        self.iterated_power = iterated_power
        self.kernel_params = kernel_params
        self.max_iter = max_iter
        self.remove_zero_eig = remove_zero_eig

    explained_variance_ = of_model("variances", "The variance along each component, over n − 1.")

    @property
    def eigenvalues_(self) -> np.ndarray:
        """Those of the centred kernel matrix."""
        return self.model_.singular_values**2

    @property
    def gamma_(self) -> float:
        return Nystrom.of(self.model_).kernel.gamma

    @property
    def landmarks_(self) -> np.ndarray:
        features = Nystrom.of(self.model_)
        return features.landmarks + features.origin

    def _inputs(self) -> tuple[int, Labels]:
        features = Nystrom.of(self.model_)
        return len(features.origin), features.features

    def _fit(self, source: Source, runner: Runner) -> Model:
        if self.fit_inverse_transform:
            raise InputError("KernelPCA has no inverse_transform. Leave fit_inverse_transform False.")
        gamma = 1 / source.shape[1] if self.gamma is None else self.gamma
        kernel = Kernel(self.kernel, gamma, self.degree, self.coef0)
        try:
            model = fit_kernel(source, kernel, self.n_landmarks, self._collect(Settings), runner)
        except BadValue as error:
            cause = str(error).rpartition(". ")[0]
            raise InputError(f"{cause}. KernelPCA needs finite values: impute or drop the others first.") from None
        return self._signed(model, "KernelPCA", "kernel", "gamma", "degree", "coef0", "n_landmarks")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64"]
        return tags
