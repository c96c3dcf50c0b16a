"""`bigpca.load`, `bigpca.plan` and `bigpca.filter_genotypes`."""

from __future__ import annotations

import os
from typing import Any

import bigpca
from bigpca.engine.fit import request_for
from bigpca.engine.planner.fit import plan_fit
from bigpca.engine.planner.plan import Plan
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Runtime
from bigpca.engine.settings import Settings
from bigpca.errors import InputError
from bigpca.estimators.options import sort_options
from bigpca.genetics.filters import Filters, apply_filters, for_fit
from bigpca.io.open import open_source
from bigpca.io.source import Source
from bigpca.model.file import load_model


def load(path: str | os.PathLike[str]) -> Any:
    """The fitted estimator that `save` or `bigpca fit` wrote to `path`."""
    model = load_model(path)
    kind = getattr(bigpca, model.estimator, None) if model.estimator in bigpca.__all__ else None
    if kind is None or not hasattr(kind, "from_model"):
        raise InputError(f"{path} holds a {model.estimator[:40]!r}, which this bigpca does not have. Upgrade bigpca.")
    return kind.from_model(model)


def plan(data: Any, n_components: int | float | None = None, **parameters: Any) -> Plan:
    """How `PCA(n_components, **parameters).fit(data)` would run, worked out from metadata alone."""
    settings, runtime = sort_options("plan", parameters | {"n_components": n_components}, Settings, Runtime)
    with Runner(runtime) as runner:
        source = for_fit(open_source(data))
        return plan_fit(request_for(source.storage, source.traits, settings), runner.resources(source))


def filter_genotypes(data: Any, **options: Any) -> Source:
    """A view of the genotypes in `data` that pass the filters, to fit or transform like any other source.

    `options` are those of `Filters` (maf, geno, mind, keep, remove, extract, exclude, exclude_regions, autosomes),
    and memory, client, n_jobs and progress as in `PCA`. The view's `traits.notes` count what was left out.
    """
    filters, runtime = sort_options("filter_genotypes", options, Filters, Runtime)
    with Runner(runtime) as runner:
        return apply_filters(open_source(data), filters, runner).source
