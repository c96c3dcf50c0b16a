"""PCA of single-cell counts, from raw counts to a result inside the AnnData."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Runtime
from bigpca.estimators.pca import PCA
from bigpca.io.open import open_source
from bigpca.io.source import Source
from bigpca.single_cell import annotation, preprocessing

__all__ = ["annotate", "pca", "prepare"]


def prepare(
    data: Any,
    *,
    key: str | None = None,
    normalize_total: bool | float = False,
    log1p: bool = False,
    gene_column: str | None = None,
    top_genes: int | None = None,
    skip_checks: str | Sequence[str] = (),
    memory: str | float | None = None,
    client: Any = None,
    n_jobs: int | None = None,
) -> Source:
    """A view of counts that is normalised as it is read. A model fitted on it repeats the steps in `transform`.

    Parameters
    ----------
    data, key, skip_checks
        As for `bigpca.open`.
    normalize_total
        Scale each cell so that its counts over all genes sum to this. True means the median total of the cells that
        have any counts, which costs a pass.
    log1p
        Then take log(1 + x).
    gene_column
        Keep the genes that this column of `var` marks.
    top_genes
        Keep this many genes, the most variable as scanpy's default flavour "seurat" ranks them. It costs a pass.
    memory, client, n_jobs
        As for `bigpca.PCA`.
    """
    with Runner(Runtime(memory=memory, client=client, n_jobs=n_jobs)) as runner:
        source = open_source(data, key=key, skip_checks=skip_checks)
        return preprocessing.prepare(source, runner, normalize_total, log1p, gene_column, top_genes)


def annotate(
    target: Any, fitted: PCA, *, key: str | None = None, overwrite: bool = False, skip_checks: str | Sequence[str] = ()
) -> None:
    """Put the scores of the matrix `key` under `fitted` into an AnnData object, .h5ad file or .zarr folder.

    They go to obsm/X_pca, with varm/PCs and uns/pca. A file's PCA from another program is replaced only if `overwrite`.
    `skip_checks` is as for `bigpca.open`.
    """
    with fitted._runner() as runner:
        source = annotation.open_target(target, key, overwrite, skip_checks)
        annotation.annotate(target, source, fitted.model_, runner)


def pca(
    target: Any,
    n_components: int | float | None = None,
    *,
    key: str | None = None,
    normalize_total: bool | float = False,
    log1p: bool = False,
    gene_column: str | None = None,
    top_genes: int | None = None,
    overwrite: bool = False,
    skip_checks: str | Sequence[str] = (),
    **parameters: Any,
) -> PCA:
    """`prepare`, fit and `annotate` in one call. Returns the fitted `bigpca.PCA`, to which `parameters` go.

    The default is 50 components, or all if there are fewer.
    """
    estimator = PCA(n_components, **parameters)
    with estimator._runner() as runner:
        source = annotation.open_target(target, key, overwrite, skip_checks)
        source = preprocessing.prepare(source, runner, normalize_total, log1p, gene_column, top_genes)
    if n_components is None:
        estimator.n_components = min(preprocessing.COMPONENTS, *source.shape)
    model = estimator.fit(source).model_
    with estimator._runner() as runner:
        annotation.annotate(target, source, model, runner)
    return estimator
