"""Repeating a model's preprocessing on new data.

A step is JSON: {"step": "normalize_total", "total", "of"}, {"step": "log1p"} or {"step": "select", "index", "of",
"named"}, where "of" is the number of features that it was given. "counts" in a step says that those were whole numbers.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from bigpca.errors import InputError
from bigpca.passes.runner import Passes
from bigpca.passes.runtime import Runtime
from bigpca.sources.base import Source
from bigpca.sources.genes import with_unique_names

Steps = tuple[dict[str, Any], ...]


def repeat_steps(source: Source, steps: Steps, passes: Passes | None = None) -> Source:
    """`source` preprocessed by `steps`, unless it has been already. Features are left to be matched by name."""
    done = source.traits.steps
    if done and _effect(done) != _effect(steps):
        raise InputError(
            f"The input was prepared by {_describe(done)}, and the fitted data by {_describe(steps)}. "
            "Give the input as it is stored: the model repeats its own steps."
        )
    if done or not steps:
        return source
    if passes is None:
        with Passes(Runtime()) as own:
            return repeat_steps(source, steps, own)
    from bigpca.passes.counts import cell_totals, first_values, whole_numbers
    from bigpca.sources.counts import needs_totals

    if steps[0].get("counts") and not whole_numbers(first_values(source, passes)):
        raise InputError(
            f"The model was fitted on raw counts and repeats {_describe(steps)}, but the input is not whole numbers. "
            "If it is normalised already, give the raw counts, for example with key='layers/counts' (--key "
            "layers/counts). If they are fractional counts, pass them through bigpca.single_cell.prepare first."
        )
    by_name = {step["step"]: step for step in steps}
    source, total = with_unique_names(source), by_name.get("normalize_total")
    if total and total["of"] != source.shape[1]:
        source = source.noted(
            f"Totals are over {source.shape[1]:,} genes here, and were over {total['of']:,} in the fit."
        )
    source = apply_steps(source, steps, cell_totals(source, passes) if total and needs_totals(source) else None)
    chosen = by_name.get("select")
    if chosen and not (chosen["named"] and source.features.names is not None) and source.shape[1] == chosen["of"]:
        source = source.select(features=chosen["index"])
    return source.described(steps=steps)


def apply_steps(source: Source, steps: Steps, totals: np.ndarray | None) -> Source:
    """`source` normalised and logged, as far as `steps` say so."""
    from bigpca.blocks.counts import Normaliser
    from bigpca.sources.counts import normalised

    by_name = {step["step"]: step for step in steps}
    if unknown := by_name.keys() - {"normalize_total", "log1p", "select"}:
        raise InputError(f"The model has the step {min(unknown)!r}, which this version does not know. Update bigpca.")
    rule = Normaliser(by_name.get("normalize_total", {}).get("total"), np.log1p if "log1p" in by_name else None)
    return normalised(source, rule, totals)


def _effect(steps: Steps) -> list[tuple[str, float | None]]:
    """What the steps do to values. A choice of features by name is settled by matching."""
    kept = (step for step in steps if not step.get("named"))
    return [(step["step"], step.get("total", step.get("index"))) for step in kept]


def _describe(steps: Steps) -> str:
    words = (f"{step['step']}({step['total']:g})" if "total" in step else step["step"] for step in steps)
    return " and ".join(words) or "nothing"
