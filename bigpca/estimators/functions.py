"""`bigpca.load` and `bigpca.plan`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import numpy as np

from bigpca import registry
from bigpca.engine.fields import find_field
from bigpca.engine.fit import request_for
from bigpca.engine.planner.fit import Plan, plan_fit
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Runtime
from bigpca.engine.settings import Settings
from bigpca.errors import InputError
from bigpca.io.open import MatrixLike, open_input
from bigpca.model.file import load_model

if TYPE_CHECKING:
    from distributed import Client

    from bigpca.estimators.kernel import KernelPCA
    from bigpca.estimators.pca import PCA
    from bigpca.estimators.robust import RobustPCA

# The classes by the names that model files hold. They load scikit-learn, which `plan` does without.
_ESTIMATORS = {
    "PCA": "estimators.pca:PCA",
    "RobustPCA": "estimators.robust:RobustPCA",
    "KernelPCA": "estimators.kernel:KernelPCA",
}


def load(path: str | os.PathLike[str]) -> PCA | RobustPCA | KernelPCA:
    """Read a fitted estimator from a model file. No pickle is involved, so the file can run no code.

    Parameters
    ----------
    path : str or path-like
        A file that an estimator's `save` wrote, or a folder of results from `bigpca fit` or `bigpca ancestry`.

    Returns
    -------
    estimator : PCA, RobustPCA or KernelPCA
        An estimator of the class that was saved. `memory`, `client`, `n_jobs` and `progress` have their defaults.

    Examples
    --------
    >>> import numpy as np
    >>> import bigpca
    >>> X = np.random.default_rng(0).normal(size=(100, 5))
    >>> bigpca.PCA(2, scale="std").fit(X).save("model.npz")
    >>> bigpca.load("model.npz")
    PCA(n_components=2, scale='std')
    """
    model = load_model(path)
    if model.estimator not in _ESTIMATORS:
        raise InputError(f"{path} holds a {model.estimator[:40]!r}, which this bigpca does not have. Upgrade bigpca.")
    return registry.load(_ESTIMATORS[model.estimator]).from_model(model)


def plan(
    data: MatrixLike,
    n_components: int | float | None = None,
    *,
    svd_solver: str = "auto",
    center: bool = True,
    whiten: bool = False,
    scale: str | None = "auto",
    missing: str = "auto",
    tol: float = 1e-4,
    random_state: int | np.random.Generator | np.random.RandomState | None = 0,
    memory: str | float | None = None,
    client: Client | None = None,
    n_jobs: int | None = None,
    device: str = "cpu",
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Plan:
    """Work out how `PCA` with these parameters would fit `data`, without making a pass over them.

    Parameters
    ----------
    data : path, array-like, data frame or Source of shape (n_samples, n_features)
        Anything that `bigpca.open` takes, or its result.
    n_components : int, float or None, default=None
        The number of components, or the share of the variance that they are to explain. None is all.
    svd_solver, center, whiten, scale, missing, tol, random_state
        What is to be computed, as for `PCA`.
    memory, client, n_jobs, device, checkpoint, progress
        Where the fit would run and what it may use, as for `PCA`.

    Returns
    -------
    plan : Plan
        The `solver`, `passes`, `bytes_read` and `peak_memory`. Print it for a summary.

    Raises
    ------
    InputError
        If the fit would be refused, as when `memory` is too small. The message then names the least that would do.

    Examples
    --------
    >>> import numpy as np
    >>> import bigpca
    >>> plan = bigpca.plan(np.zeros((10_000, 20)), 3, memory="200MB")
    >>> plan.solver, plan.peak_memory <= 200e6
    ('covariance', True)
    """
    settings = Settings(
        n_components=n_components,
        svd_solver=svd_solver,
        center=center,
        whiten=whiten,
        scale=scale,
        missing=missing,
        tol=tol,
        random_state=random_state,
    )
    runtime = Runtime(
        memory=memory, client=client, n_jobs=n_jobs, device=device, checkpoint=checkpoint, progress=progress
    )
    with Runner(runtime) as runner:
        source = open_input(data, runner.limits)
        source = find_field(source.traits.field).select_for_fit(source)
        return plan_fit(request_for(source.storage, source.traits, settings), runner.resources(source))
