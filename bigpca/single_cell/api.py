"""The public functions of `bigpca.single_cell`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

import numpy as np

from bigpca.engine.cache import cache_blocks
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Runtime
from bigpca.estimators.base import runtime_of
from bigpca.estimators.pca import PCA
from bigpca.io.open import MatrixLike, open_input
from bigpca.io.source import Source
from bigpca.single_cell import annotation, preprocessing

if TYPE_CHECKING:
    from anndata import AnnData
    from distributed import Client


def prepare(
    data: MatrixLike,
    *,
    key: str | None = None,
    normalize_total: bool | float = False,
    log1p: bool = False,
    gene_column: str | None = None,
    top_genes: int | None = None,
    skip_checks: str | Sequence[str] = (),
    memory: str | float | None = None,
    client: Client | None = None,
    n_jobs: int | None = None,
) -> Source:
    """Return a view of counts that is normalised as it is read.

    A model that is fitted on the view stores the steps, and `transform` repeats them on raw counts.

    Parameters
    ----------
    data : path, AnnData, array or Source
        Counts, with cells as rows. Anything that `bigpca.open` takes.
    key : str, optional
        The matrix to read, such as the name of a layer. The default is X.
    normalize_total : bool or float, default False
        Scale each cell so that its counts over all genes sum to this. True means the median total of the cells that
        have any counts, which costs a pass.
    log1p : bool, default False
        Then take log(1 + x).
    gene_column : str, optional
        Keep the genes that this column of `var` marks.
    top_genes : int, optional
        Keep this many genes, the most variable as scanpy's default flavour "seurat" ranks them. It costs a pass.
    skip_checks : str or sequence of str
        "value-scale" overrides the checks that the values are counts.
    memory, client, n_jobs
        The memory budget, Dask client and number of threads for the passes, as for `bigpca.PCA`.

    Returns
    -------
    Source
        Cells by the genes that are kept. Its `traits.notes` say what was done.

    Examples
    --------
    >>> import numpy as np, bigpca
    >>> counts = np.random.default_rng(0).poisson(2, (50, 30))
    >>> prepared = bigpca.single_cell.prepare(counts, normalize_total=1e4, log1p=True, top_genes=10)
    >>> prepared.shape
    (50, 10)
    >>> bigpca.PCA(2).fit(prepared).transform(counts).shape
    (50, 2)
    """
    with Runner(Runtime(memory=memory, client=client, n_jobs=n_jobs)) as runner:
        source = open_input(data, runner.limits, key=key, skip_checks=skip_checks)
        return preprocessing.prepare(source, runner, normalize_total, log1p, gene_column, top_genes, cache=False)


def annotate(
    target: AnnData | str | os.PathLike[str],
    fitted: PCA,
    *,
    key: str | None = None,
    overwrite: bool = False,
    skip_checks: str | Sequence[str] = (),
) -> None:
    """Write a fitted PCA into an AnnData: scores to obsm/X_pca, loadings to varm/PCs, and variances to uns/pca.

    Parameters
    ----------
    target : AnnData or path
        An object, or a local .h5ad file or .zarr folder, of which nothing else is rewritten.
    fitted : PCA
        The model. Its steps are repeated on the target's counts.
    key : str, optional
        The matrix to score, such as the name of a layer. The default is X.
    overwrite : bool, default False
        Whether to replace a PCA that another program has written to the file.
    skip_checks : str or sequence of str
        "value-scale" overrides the checks that the values are like the fitted ones.

    Examples
    --------
    >>> import anndata, numpy as np, bigpca
    >>> cells = anndata.AnnData(np.random.default_rng(0).poisson(2, (50, 30)))
    >>> fitted = bigpca.PCA(2).fit(bigpca.single_cell.prepare(cells, log1p=True))
    >>> bigpca.single_cell.annotate(cells, fitted)
    >>> cells.obsm["X_pca"].shape
    (50, 2)
    """
    with Runner(runtime_of(fitted)) as runner:
        source = annotation.open_target(target, key, overwrite, skip_checks, runner.limits)
        annotation.annotate(target, source, fitted.model_, runner)


def pca(
    target: AnnData | str | os.PathLike[str],
    n_components: int | float | None = None,
    *,
    key: str | None = None,
    normalize_total: bool | float = False,
    log1p: bool = False,
    gene_column: str | None = None,
    top_genes: int | None = None,
    overwrite: bool = False,
    skip_checks: str | Sequence[str] = (),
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
    batch_size: int | None = None,
    copy: bool = True,
    iterated_power: int | str = "auto",
    n_oversamples: int = 10,
    power_iteration_normalizer: str = "auto",
) -> PCA:
    """Prepare the counts of an AnnData, fit a PCA, and write it into the AnnData.

    Parameters
    ----------
    target : AnnData or path
        An object, or a local .h5ad file or .zarr folder, of which nothing else is rewritten.
    n_components : int or float, optional
        A count, or a share of the variance. The default is 50, or all if there are fewer.
    key, normalize_total, log1p, gene_column, top_genes, skip_checks
        Which counts to read and how to prepare them, as for `prepare`.
    overwrite : bool, default False
        Whether to replace a PCA that another program has written to the file.
    svd_solver, center, whiten, scale, missing, tol, random_state
        What to fit, as for `bigpca.PCA`.
    memory, client, n_jobs, device, checkpoint, progress
        How to run, as for `bigpca.PCA`.
    batch_size, copy, iterated_power, n_oversamples, power_iteration_normalizer
        Accepted, as by `bigpca.PCA`, and without effect.

    Returns
    -------
    PCA
        The fitted estimator, which repeats the steps in `transform`.

    Examples
    --------
    >>> import anndata, numpy as np, bigpca
    >>> cells = anndata.AnnData(np.random.default_rng(0).poisson(2, (50, 30)))
    >>> fitted = bigpca.single_cell.pca(cells, 3, normalize_total=True, log1p=True, top_genes=10)
    >>> cells.obsm["X_pca"].shape, cells.varm["PCs"].shape
    ((50, 3), (30, 3))
    """
    estimator = PCA(
        n_components,
        svd_solver=svd_solver,
        center=center,
        whiten=whiten,
        scale=scale,
        missing=missing,
        tol=tol,
        random_state=random_state,
        memory=memory,
        client=client,
        n_jobs=n_jobs,
        device=device,
        checkpoint=checkpoint,
        progress=progress,
        batch_size=batch_size,
        copy=copy,
        iterated_power=iterated_power,
        n_oversamples=n_oversamples,
        power_iteration_normalizer=power_iteration_normalizer,
    )
    with ExitStack() as cache:
        with Runner(runtime_of(estimator)) as runner:
            source = annotation.open_target(target, key, overwrite, skip_checks, runner.limits)
            source = preprocessing.prepare(source, runner, normalize_total, log1p, gene_column, top_genes, cache)
        source = cache.enter_context(cache_blocks(source))
        if n_components is None:
            estimator.n_components = min(preprocessing.COMPONENTS, *source.shape)
        estimator.fit(source)
        with Runner(runtime_of(estimator)) as runner:
            annotation.annotate(target, source, estimator.model_, runner)
    return estimator
