"""`bigpca.KernelPCA`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from sklearn.utils import Tags

from bigpca.analysis.kernel import fit_kernel
from bigpca.engine.runner import Runner
from bigpca.engine.settings import Settings
from bigpca.errors import BadValue, InputError
from bigpca.estimators.base import Estimator, model_attribute
from bigpca.io.labels import Labels
from bigpca.io.source import Source
from bigpca.model.feature_maps import Kernel, Nystrom
from bigpca.model.model import Model

if TYPE_CHECKING:
    from distributed import Client


class KernelPCA(Estimator):
    """Kernel PCA within the span of some of the samples, the landmarks (Nyström's method).

    Memory does not grow with the number of samples. Missing values are refused. A saved model holds the landmarks,
    which are rows of the data.

    Parameters
    ----------
    n_components : int, float or None, default=None
        The number of components, or the share of the variance that they are to explain. None keeps all that have any
        variance.
    kernel : {"linear", "poly", "rbf", "sigmoid", "cosine"}, default="linear"
        The kernel, as scikit-learn defines it. "sigmoid" is indefinite, and only its positive part is used.
    gamma : float or None, default=None
        The coefficient of the "poly", "rbf" and "sigmoid" kernels. None is 1 / n_features.
    degree : float, default=3
        The degree of the "poly" kernel.
    coef0 : float, default=1
        The constant term of the "poly" and "sigmoid" kernels.
    n_landmarks : int or None, default=1000
        How many random samples span the approximation. None takes all, which makes the result exact.
    random_state : int, Generator, RandomState or None, default=0
        The seed that draws the landmarks.
    whiten, tol, memory, client, n_jobs, progress
        As for `PCA`.
    fit_inverse_transform : bool, default=False
        Must be False: there is no `inverse_transform`.
    alpha, copy_X, eigen_solver, iterated_power, kernel_params, max_iter, remove_zero_eig : ignored
        Accepted so that scikit-learn scripts run.

    Attributes
    ----------
    eigenvalues_ : ndarray of shape (n_components,)
        Eigenvalues of the centred kernel matrix, largest first.
    explained_variance_ : ndarray of shape (n_components,)
        The variance along each component, with the divisor n_samples − 1.
    explained_variance_ratio_, residuals_ : ndarray of shape (n_components,)
        As for `PCA`, with respect to the approximate kernel matrix.
    landmarks_ : ndarray of shape (n_landmarks, n_features)
        The samples that span the approximation.
    gamma_ : float
        The kernel's coefficient that was used.
    n_components_, n_samples_, n_features_in_, feature_names_in_, solver_, n_passes_, notes_, model_
        As for `PCA`.

    Examples
    --------
    The first component tells two concentric rings apart:

    >>> import numpy as np
    >>> import bigpca
    >>> angles = np.linspace(0, 2 * np.pi, 50, endpoint=False)
    >>> ring = np.column_stack([np.cos(angles), np.sin(angles)])
    >>> scores = bigpca.KernelPCA(1, kernel="rbf", gamma=1).fit_transform(np.vstack([0.2 * ring, 3 * ring]))
    >>> bool(np.all(scores[:50] * scores[50:] < 0))
    True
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
        client: Client | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.Generator | np.random.RandomState | None = 0,
        progress: bool | None = None,
        fit_inverse_transform: bool = False,
        alpha: float = 1.0,
        copy_X: bool = True,
        eigen_solver: str = "auto",
        iterated_power: int | str = "auto",
        kernel_params: dict[str, object] | None = None,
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

    explained_variance_ = model_attribute("variances", "The variance along each component, with the divisor n − 1.")

    @property
    def eigenvalues_(self) -> np.ndarray:
        """Eigenvalues of the centred kernel matrix, largest first."""
        return self.model_.singular_values**2

    @property
    def gamma_(self) -> float:
        """The kernel's coefficient that was used."""
        return Nystrom.of(self.model_).kernel.gamma

    @property
    def landmarks_(self) -> np.ndarray:
        """The samples that span the approximation."""
        nystrom = Nystrom.of(self.model_)
        return nystrom.landmarks + nystrom.origin

    def _input_features(self) -> tuple[int, Labels]:
        nystrom = Nystrom.of(self.model_)
        return len(nystrom.origin), nystrom.features

    def _fit(self, source: Source, runner: Runner) -> Model:
        if self.fit_inverse_transform:
            raise InputError("KernelPCA has no inverse_transform. Leave fit_inverse_transform False.")
        gamma = 1 / source.shape[1] if self.gamma is None else self.gamma
        kernel = Kernel(self.kernel, gamma, self.degree, self.coef0)
        settings = Settings(self.n_components, whiten=self.whiten, tol=self.tol, random_state=self.random_state)
        try:
            model = fit_kernel(source, kernel, self.n_landmarks, settings, runner)
        except BadValue as error:
            raise InputError(
                f"{error.finding} KernelPCA needs finite values: impute or drop the others first."
            ) from None
        return self._tagged(model, "KernelPCA", "kernel", "gamma", "degree", "coef0", "n_landmarks")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64"]
        return tags
