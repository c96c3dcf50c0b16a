"""`bigpca.load` and `bigpca.plan`."""

from __future__ import annotations

import os
from dataclasses import fields
from typing import Any

import bigpca
from bigpca.errors import InputError
from bigpca.fit.fitting import request_for
from bigpca.fit.settings import Settings
from bigpca.genetics.filters import for_fit
from bigpca.model.file import load_model
from bigpca.passes.runner import Passes
from bigpca.passes.runtime import Runtime
from bigpca.planner.fitting import plan_fit
from bigpca.planner.plan import Plan
from bigpca.sources.opening import open_source


def load(path: str | os.PathLike[str]) -> Any:
    """The fitted estimator that `save` or `bigpca fit` wrote to `path`."""
    model = load_model(path)
    kind = getattr(bigpca, model.estimator, None) if model.estimator in bigpca.__all__ else None
    if kind is None or not hasattr(kind, "from_model"):
        raise InputError(f"{path} holds a {model.estimator[:40]!r}, which this bigpca does not have. Upgrade bigpca.")
    return kind.from_model(model)


def plan(data: Any, n_components: int | float | None = None, **parameters: Any) -> Plan:
    """How `PCA(n_components, **parameters).fit(data)` would run, worked out from metadata alone."""
    running = {field.name: parameters.pop(field.name) for field in fields(Runtime) if field.name in parameters}
    source, settings = for_fit(open_source(data)), Settings(n_components, **parameters)
    with Passes(Runtime(**running)) as passes:
        return plan_fit(request_for(source.storage, source.traits, settings), passes.resources(source))
