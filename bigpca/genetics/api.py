"""`bigpca.ancestry` and `bigpca.project`."""

from __future__ import annotations

import os
from typing import Any, Literal

from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Runtime
from bigpca.engine.settings import Settings
from bigpca.estimators.options import sort_options
from bigpca.genetics.ancestry import DEFAULT_COMPONENTS, DEFAULT_FILTERS, Steps, find_ancestry
from bigpca.genetics.ancestry_result import Ancestry, ancestry_folder
from bigpca.genetics.filters import Filters
from bigpca.genetics.matching import Matching
from bigpca.genetics.projection import Place, Projected, Reference, project_genotypes, stored_size
from bigpca.io.open import open_source
from bigpca.model.model import Model


def ancestry(
    genotypes: Any,
    n_components: int | Literal["auto"] | None = "auto",
    *,
    out: str | os.PathLike[str] | None = None,
    tol: float = 1e-4,
    random_state: Any = 0,
    **options: Any,
) -> Ancestry:
    """Ancestry components from raw genotypes, with every sample on one scale.

    Filters, prunes LD, sets relatives aside, fits, removes long-range LD and fits again, projects the relatives, and
    flags outliers.

    Parameters
    ----------
    genotypes
        A path, a glob or list of paths, or a source from `bigpca.open`.
    n_components
        "auto" is 10, or all if the samples or variants that are left have fewer. None is all.
    out
        A folder for the files that `bigpca ancestry` writes.
    maf, geno, mind
        PLINK's filters: 0.01, 0.1 and 0.1 by default, and None for none.
    keep, remove, extract, exclude, exclude_regions, autosomes
        As for `bigpca.filter_genotypes`.
    ld_r2, ld_window
        No two variants in a window may have a higher r² than 0.2; None prunes nothing. The window is a number of
        variants or a length such as "200kb", by default 500 kb and at most 2,000 variants.
    king_cutoff
        Pairs with a kinship above 0.0884, the second degree, are related. None fits on all samples.
    long_range_rounds
        The most times to remove long-range LD and fit again: 5. With 0 none is looked for.
    outlier_sd
        Samples further than 6 standard deviations out on one of the first ten components are flagged. One that
        drives a component is also projected rather than fitted. None does neither.
    tol, random_state, memory, client, n_jobs, checkpoint, progress
        As for `bigpca.PCA`.
    """
    filters, steps, runtime = sort_options("ancestry", DEFAULT_FILTERS | options, Filters, Steps, Runtime)
    count, default = (None, DEFAULT_COMPONENTS) if n_components == "auto" else (n_components, None)
    settings = Settings(count, tol=tol, random_state=random_state)
    with Runner(runtime) as runner:
        source = open_source(genotypes)
        if out is None:
            return find_ancestry(source, filters, steps, settings, runner, default)
        with ancestry_folder(out, source) as stage:
            result = find_ancestry(source, filters, steps, settings, runner, default)
            result.write(stage)
    return result


def project(
    model: Any,
    genotypes: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    min_match: float = 0.1,
    ambiguous: str = "auto",
    correct_shrinkage: bool = True,
    **options: Any,
) -> Projected:
    """Place samples that were not in a fit on its components, and on its scale.

    Variants are matched by ID or position, swapped and flipped alleles are put right, and each sample's scores come
    from least squares over its own calls.

    Parameters
    ----------
    model
        The path of a model of genotypes, a fitted `PCA`, or the result of `ancestry`.
    genotypes
        A path, a glob or list of paths, or a source from `bigpca.open`.
    out
        An .eigenvec file to write.
    min_match
        Refuse genotypes that have less than this share of the model's variants.
    ambiguous
        "keep" or "drop" A/T and C/G variants. "auto" drops them if any variant is swapped or on the other strand.
    correct_shrinkage
        False suits samples that were in the fit.
    memory, client, n_jobs, progress
        As for `bigpca.PCA`.
    """
    matching, (runtime,) = Matching(min_match, ambiguous), sort_options("project", options, Runtime)
    with Runner(runtime) as runner:
        return project_genotypes(_reference(model), open_source(genotypes), matching, correct_shrinkage, runner, out)


def _reference(model: Any) -> Reference | Place:
    if isinstance(model, str | os.PathLike):
        stored_size(model)  # A wrong path is refused before a long read of the genotypes.
        return model
    if isinstance(model, Ancestry):
        return Reference(model.model, zip(*model.samples.columns.values(), *model.eigenvec.T, strict=True))
    if not isinstance(model, Model) and not hasattr(type(model), "model_"):
        raise TypeError(f"model must be a path, a fitted PCA or a result of ancestry, not {type(model).__name__}.")
    return Reference(model if isinstance(model, Model) else model.model_)
