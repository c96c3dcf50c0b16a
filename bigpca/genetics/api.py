"""The public functions for genotypes: `bigpca.filter_genotypes`, `bigpca.ancestry` and `bigpca.project`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Literal

import numpy as np

from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Runtime
from bigpca.engine.settings import Settings
from bigpca.genetics.ancestry import DEFAULT_COMPONENTS, DEFAULT_FILTERS, AncestryOptions, find_ancestry
from bigpca.genetics.ancestry_result import Ancestry, ancestry_folder
from bigpca.genetics.filters import Filters, apply_filters
from bigpca.genetics.lists import Listed
from bigpca.genetics.matching import Matching
from bigpca.genetics.projection import FilePath, Projected, Reference, project_genotypes, stored_size
from bigpca.io.limits import ReadLimits
from bigpca.io.open import MatrixLike, open_input
from bigpca.io.source import Source
from bigpca.model.model import Model

if TYPE_CHECKING:
    from distributed import Client

    from bigpca.estimators.pca import PCA


def filter_genotypes(
    data: MatrixLike,
    *,
    maf: float | None = None,
    geno: float | None = None,
    mind: float | None = None,
    keep: Listed | None = None,
    remove: Listed | None = None,
    extract: Listed | None = None,
    exclude: Listed | None = None,
    exclude_regions: Listed | None = None,
    autosomes: int | None = None,
    memory: str | float | None = None,
    client: Client | None = None,
    n_jobs: int | None = None,
    checkpoint: FilePath | None = None,
    progress: bool | None = None,
) -> Source:
    """Return a view of the samples and variants that pass PLINK's filters.

    Chromosomes and lists are applied first, then `mind`, then `geno` and `maf`, as in PLINK 2. A filter that is None
    is not applied, but X, Y and MT are always left out. A list is the path of a file, or the entries themselves.

    Parameters
    ----------
    data : path, list of paths or Source
        The genotypes: a path, a glob, several paths, or a source from `bigpca.open`.
    maf : float, optional
        Leave out variants whose minor allele frequency is below this.
    geno, mind : float, optional
        Leave out variants (`geno`) and samples (`mind`) whose share of missing calls is above this.
    keep, remove : path or iterable, optional
        Samples to keep or to leave out, as IIDs or as (FID, IID) pairs.
    extract, exclude : path or iterable, optional
        IDs of the variants to keep or to leave out.
    exclude_regions : path, str or iterable, optional
        Regions to leave out, each as (chromosome, start, end) or as "6:25000000-35000000". Both ends are inside.
    autosomes : int, optional
        The species' pairs of autosomes, which tells which chromosome numbers stand for X, Y and MT. By default the
        file decides, and is refused if it leaves a doubt.
    memory, client, n_jobs, checkpoint, progress
        As for `bigpca.PCA`.

    Returns
    -------
    Source
        A view to fit or transform like any other source. Its `traits.notes` count what was left out.

    Examples
    --------
    >>> import numpy as np
    >>> import bigpca
    >>> counts = np.array([[0, 1, 2], [0, 2, 1], [0, 0, 1], [0, 1, 0]])
    >>> common = bigpca.filter_genotypes(bigpca.open(counts, genotypes=True), maf=0.05)
    >>> common.shape
    (4, 2)
    >>> common.traits.notes
    ('Left out 1 variant with a minor allele frequency under 0.05 (--maf).',)
    """
    filters = Filters(maf, geno, mind, keep, remove, extract, exclude, exclude_regions, autosomes)
    runtime = Runtime(memory=memory, client=client, n_jobs=n_jobs, checkpoint=checkpoint, progress=progress)
    with Runner(runtime) as runner:
        return apply_filters(open_input(data, runner.limits), filters, runner).source


def ancestry(
    genotypes: MatrixLike,
    n_components: int | Literal["auto"] | None = "auto",
    *,
    out: FilePath | None = None,
    maf: float | None = DEFAULT_FILTERS["maf"],
    geno: float | None = DEFAULT_FILTERS["geno"],
    mind: float | None = DEFAULT_FILTERS["mind"],
    keep: Listed | None = None,
    remove: Listed | None = None,
    extract: Listed | None = None,
    exclude: Listed | None = None,
    exclude_regions: Listed | None = None,
    autosomes: int | None = None,
    ld_r2: float | None = AncestryOptions.ld_r2,
    ld_window: int | str | None = None,
    king_cutoff: float | None = AncestryOptions.king_cutoff,
    long_range_rounds: int = AncestryOptions.long_range_rounds,
    outlier_sd: float | None = AncestryOptions.outlier_sd,
    tol: float = 1e-4,
    random_state: int | np.random.RandomState | np.random.Generator | None = 0,
    memory: str | float | None = None,
    client: Client | None = None,
    n_jobs: int | None = None,
    checkpoint: FilePath | None = None,
    progress: bool | None = None,
) -> Ancestry:
    """Find ancestry components from raw genotypes, with every sample on one scale.

    The steps are: filter, prune linkage disequilibrium (LD), set relatives aside, fit, remove long-range LD and fit
    again, project the relatives, and flag outliers.

    Parameters
    ----------
    genotypes : path, list of paths or Source
        A path, a glob, several paths, or a source from `bigpca.open`.
    n_components : int, "auto" or None, default "auto"
        "auto" is 10, or all if the samples or variants that are left have fewer. None is all.
    out : path, optional
        A folder for the files that `bigpca ancestry` writes.
    maf, geno, mind : float or None, default 0.01, 0.1 and 0.1
        As for `bigpca.filter_genotypes`. None switches a filter off.
    keep, remove, extract, exclude, exclude_regions, autosomes
        As for `bigpca.filter_genotypes`.
    ld_r2 : float or None, default 0.2
        Variants are pruned until no two in a window have a higher r². None prunes nothing.
    ld_window : int or str, optional
        A number of variants, or a length such as "200kb". The default is 500 kb and at most 2,000 variants.
    king_cutoff : float or None, default 0.0884
        Pairs with a higher kinship are related; the default is the second degree. None fits on all samples.
    long_range_rounds : int, default 5
        The most times to remove long-range LD and fit again. With 0 none is looked for.
    outlier_sd : float or None, default 6
        Samples that are more standard deviations out on one of the first ten components are flagged. A sample that
        drives a component is also projected rather than fitted. None does neither.
    tol, random_state, memory, client, n_jobs, checkpoint, progress
        As for `bigpca.PCA`.

    Returns
    -------
    Ancestry
        The model, every sample's scores, and what became of each sample and variant.

    Examples
    --------
    Two populations of 30, in which the last sample is a duplicate of the first:

    >>> import numpy as np
    >>> import bigpca
    >>> random = np.random.default_rng(0)
    >>> counts = random.binomial(2, random.uniform(0.2, 0.8, (2, 1000)).repeat(30, axis=0))
    >>> counts[-1] = counts[0]
    >>> result = bigpca.ancestry(bigpca.open(counts, genotypes=True), 2, ld_r2=None)
    >>> result.eigenvec.shape
    (60, 2)
    >>> result.sample_status[[0, -1]].tolist()
    ['fitted', 'related']
    """
    filters = Filters(maf, geno, mind, keep, remove, extract, exclude, exclude_regions, autosomes)
    steps = AncestryOptions(ld_r2, ld_window, king_cutoff, long_range_rounds, outlier_sd)
    runtime = Runtime(memory=memory, client=client, n_jobs=n_jobs, checkpoint=checkpoint, progress=progress)
    settings = Settings(None if n_components == "auto" else n_components, tol=tol, random_state=random_state)
    default_components = DEFAULT_COMPONENTS if n_components == "auto" else None
    with Runner(runtime) as runner:
        source = open_input(genotypes, runner.limits)
        if out is None:
            return find_ancestry(source, filters, steps, settings, runner, default_components)
        with ancestry_folder(out, source) as stage:
            result = find_ancestry(source, filters, steps, settings, runner, default_components)
            result.write(stage)
    return result


def project(
    model: FilePath | PCA | Ancestry | Model,
    genotypes: MatrixLike,
    *,
    out: FilePath | None = None,
    min_match: float = 0.1,
    ambiguous: Literal["auto", "keep", "drop"] = "auto",
    correct_shrinkage: bool = True,
    memory: str | float | None = None,
    client: Client | None = None,
    n_jobs: int | None = None,
    checkpoint: FilePath | None = None,
    progress: bool | None = None,
) -> Projected:
    """Place samples that were not in a fit on its components, and on its scale.

    Variants are matched by ID or position, swapped and flipped alleles are put right, and each sample's scores come
    from least squares over its own calls.

    Parameters
    ----------
    model : path, PCA or Ancestry
        The path of a model of genotypes or of its folder, a fitted `PCA`, or the result of `ancestry`.
    genotypes : path, list of paths or Source
        A path, a glob, several paths, or a source from `bigpca.open`.
    out : path, optional
        An .eigenvec file to write.
    min_match : float, default 0.1
        Genotypes that have less than this share of the model's variants are refused.
    ambiguous : {"auto", "keep", "drop"}, default "auto"
        What becomes of A/T and C/G variants. "auto" drops them if any variant is swapped or on the other strand.
    correct_shrinkage : bool, default True
        Whether to undo the shrinkage of new samples' scores towards 0. False suits samples that were in the fit.
    memory, client, n_jobs, checkpoint, progress
        As for `bigpca.PCA`.

    Returns
    -------
    Projected
        The scores of the samples, and notes on how the variants matched.

    Examples
    --------
    >>> import numpy as np
    >>> import bigpca
    >>> random = np.random.default_rng(0)
    >>> counts = random.binomial(2, random.uniform(0.2, 0.8, (2, 1000)).repeat(30, axis=0))
    >>> pca = bigpca.PCA(2).fit(bigpca.open(counts[5:], genotypes=True))
    >>> bigpca.project(pca, bigpca.open(counts[:5], genotypes=True)).eigenvec.shape
    (5, 2)
    """
    matching = Matching(min_match, ambiguous)
    runtime = Runtime(memory=memory, client=client, n_jobs=n_jobs, checkpoint=checkpoint, progress=progress)
    with Runner(runtime) as runner:
        reference = _reference(model, runner.limits)
        return project_genotypes(
            reference, open_input(genotypes, runner.limits), matching, correct_shrinkage, runner, out
        )


def _reference(model: FilePath | PCA | Ancestry | Model, limits: ReadLimits) -> Reference | FilePath:
    """The `model` argument of `project` as a `Reference`. A path stays one, so that it is loaded within the budget."""
    if isinstance(model, str | os.PathLike):
        stored_size(model, limits)  # A wrong path is refused before a long read of the genotypes.
        return model
    if isinstance(model, Ancestry):
        return Reference(model.model, zip(*model.samples.columns.values(), *model.eigenvec.T, strict=True))
    if isinstance(model, Model):
        return Reference(model)
    if not hasattr(type(model), "model_"):
        raise TypeError(f"model must be a path, a fitted PCA or a result of ancestry, not {type(model).__name__}.")
    return Reference(model.model_)
