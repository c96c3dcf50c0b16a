"""`bigpca.ancestry` and `bigpca.project`."""

from __future__ import annotations

import os
from dataclasses import fields
from typing import Any, TypeVar

from bigpca.fit.settings import Settings
from bigpca.genetics.ancestry import DEFAULT_FILTERS, Steps, find_ancestry
from bigpca.genetics.ancestry_result import Ancestry, ancestry_folder
from bigpca.genetics.filters import Filters
from bigpca.genetics.projection import Projected, check_eigenvec_path, files_of_fit, project_genotypes, rows_of
from bigpca.model.file import load_model
from bigpca.model.model import Model
from bigpca.model.variants import Matching
from bigpca.outputs.writing import input_paths
from bigpca.passes.runner import Passes
from bigpca.passes.runtime import Runtime
from bigpca.sources.opening import open_source

T = TypeVar("T")


def ancestry(
    genotypes: Any,
    n_components: int = 10,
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
        Samples further than 6 standard deviations out on one of the first ten components are flagged.
    n_components, tol, random_state, memory, client, n_jobs, checkpoint, progress
        As for `bigpca.PCA`.
    """
    options = DEFAULT_FILTERS | options
    filters, steps, runtime = _take(Filters, options), _take(Steps, options), _take(Runtime, options)
    _refuse_others("ancestry", options)
    settings, source = Settings(n_components, tol=tol, random_state=random_state), open_source(genotypes)
    with Passes(runtime) as passes:
        if out is None:
            return find_ancestry(source, filters, steps, settings, passes)
        with ancestry_folder(out, source) as stage:
            result = find_ancestry(source, filters, steps, settings, passes)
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
    matching, runtime = Matching(min_match, ambiguous), _take(Runtime, options)
    _refuse_others("project", options)
    files = files_of_fit(model) if isinstance(model, str | os.PathLike) else ()
    fitted = rows_of(files[1]) if files else None
    if isinstance(model, Ancestry):
        fitted = zip(*model.samples.columns.values(), *model.eigenvec.T, strict=True)
    model = load_model(files[0]) if files else model.model if isinstance(model, Ancestry) else model
    if not isinstance(model, Model) and not hasattr(type(model), "model_"):
        raise TypeError(f"model must be a path, a fitted PCA or a result of ancestry, not {type(model).__name__}.")
    model, source = model if isinstance(model, Model) else model.model_, open_source(genotypes)
    if out is not None:
        check_eigenvec_path(out, [*input_paths(source), *(str(file) for file in files if file.exists())])
    with Passes(runtime) as passes:
        result = project_genotypes(model, source, matching, correct_shrinkage, passes, fitted)
    if out is not None:
        result.save(out)
    return result


def _take(kind: type[T], options: dict[str, Any]) -> T:
    """The dataclass `kind` from the options of the same names, which are removed."""
    return kind(**{f.name: options.pop(f.name) for f in fields(kind) if f.name in options})  # type: ignore[arg-type]


def _refuse_others(function: str, options: dict[str, Any]) -> None:
    if options:
        raise TypeError(f"{function}() got an unexpected keyword argument {next(iter(options))!r}")
