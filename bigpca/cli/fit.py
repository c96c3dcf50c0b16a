"""The check that a memory budget holds a fit and the steps after it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bigpca.engine.planner.commands import Step
from bigpca.engine.runtime import Resources
from bigpca.engine.settings import Settings
from bigpca.io.source import Source


def check_budget(
    source: Source, settings: Settings, resources: Resources, scores: bool = True, later: Sequence[Step] = ()
) -> None:
    """Refuse, before any work, a budget that cannot hold the fit, its `scores` and any `later` steps."""
    from bigpca.blocks.base import FLOAT64
    from bigpca.engine.fit import request_for
    from bigpca.engine.planner.commands import require_memory
    from bigpca.engine.planner.fit import described, plan_fit
    from bigpca.engine.planner.methods import natural_dtype
    from bigpca.engine.planner.single_pass import product_layout

    request = request_for(source.storage, source.traits, settings)
    width = 1 if request.wanted.fraction else request.wanted.count

    def steps(dtype: np.dtype) -> list[Step]:
        scoring = [partial(product_layout, source.storage, width, dtype, False)] if scores else []
        return [partial(plan_fit, replace(request, dtype=dtype)), *scoring, *later]

    first = steps(request.dtype or natural_dtype(source.storage))
    require_memory(first, resources, *described(request), fallbacks=steps(FLOAT64))
