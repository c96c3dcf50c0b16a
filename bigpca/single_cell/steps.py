"""Repeating a model's preprocessing on new data.

A step is JSON: {"step": "normalize_total", "total", "of", "genes"}, {"step": "log1p"} or {"step": "select", "index",
"of", "named"}. "of" is the number of features that the step was given, and "genes" their sorted names, which unnamed
data and models of version 0.2.0 lack. "counts" in a step says that the values were whole numbers.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Runtime
from bigpca.errors import InputError, listing
from bigpca.io.labels import Labels
from bigpca.io.source import Source
from bigpca.notes import Note, warn_of_changes
from bigpca.single_cell.genes import SKIP_SCALE_CHECK, checks_scale, with_unique_names

Steps = tuple[dict[str, Any], ...]


def repeat_steps(source: Source, steps: Steps, runner: Runner | None = None, features: Labels | None = None) -> Source:
    """`source` preprocessed by `steps`, unless it has been already.

    `features` are the model's. Matching the result to them by name is left to the caller.
    """
    if source.traits.steps:
        _check_prepared_alike(source, steps)
    if source.traits.steps or not steps:
        return source
    if runner is None:
        with Runner(Runtime()) as own:
            return repeat_steps(source, steps, own, features)
    from bigpca.single_cell.counts import cell_totals, first_values, whole_numbers
    from bigpca.single_cell.normalize import needs_totals

    by_name = {step["step"]: step for step in steps}
    source, total, chosen = with_unique_names(source), by_name.get("normalize_total"), by_name.get("select")
    if total:
        source = _genes_of_totals(source, total, None if features is None else features.names)
    if steps[0].get("counts") and checks_scale(source) and not whole_numbers(first_values(source, runner)):
        raise InputError(
            f"The model was fitted on raw counts and repeats {_describe(steps)}, but the input is not whole numbers. "
            "If it is normalised already, give the raw counts, for example with key='layers/counts' (--key "
            f"layers/counts). If they are fractional counts, {SKIP_SCALE_CHECK}."
        )
    source = apply_steps(source, steps, cell_totals(source, runner) if total and needs_totals(source) else None)
    if chosen and not (chosen["named"] and source.features.names is not None) and source.shape[1] == chosen["of"]:
        source = source.select(features=chosen["index"])
    return source.described(steps=steps)


def apply_steps(source: Source, steps: Steps, totals: np.ndarray | None) -> Source:
    """`source` normalised and logged, as far as `steps` say so."""
    from bigpca.single_cell.normalize import Normaliser, normalised

    by_name = {step["step"]: step for step in steps}
    if unknown := by_name.keys() - {"normalize_total", "log1p", "select"}:
        raise InputError(f"The model has the step {min(unknown)!r}, which this version does not know. Update bigpca.")
    rule = Normaliser(by_name.get("normalize_total", {}).get("total"), np.log1p if "log1p" in by_name else None)
    return normalised(source, rule, totals)


def _genes_of_totals(source: Source, step: dict[str, Any], model_genes: np.ndarray | None) -> Source:
    """`source` with only the genes that the fit summed for each cell's total."""
    genes, names, lacking = step.get("genes"), source.features.names, ""
    if genes is None and model_genes is not None and len(model_genes) == step["of"]:
        genes = model_genes.tolist()  # The fit left none of them out.
    if names is not None and genes is not None:
        given, summed = names.tolist(), set(genes)
        present = set(given)
        if model_genes is not None and not present.issuperset(model_genes.tolist()):
            return source  # Matching refuses it, and says what it has in their place.
        if not summed.isdisjoint(present):
            source = source.select(features=np.array([name in summed for name in given]))
        if summed <= present:
            return source
        lacking = f" It lacks {listing(name for name in genes if name not in present)}."
    elif source.shape[1] == step["of"]:
        return source
    finding = f"Each cell's total was over {step['of']:,} genes in the fit, and is over {source.shape[1]:,} here."
    if checks_scale(source) and (lacking or "genes" in step or names is None):
        raise InputError(
            f"{finding}{lacking} Give the counts of the genes that the fit was given, also those that it left out. "
            f"If the difference is of few counts, {SKIP_SCALE_CHECK}."
        )
    warn_of_changes([note := Note(finding, "change")])
    return source.noted(note)


def _check_prepared_alike(source: Source, steps: Steps) -> None:
    """Refuse a `source` that was prepared by other steps than `steps`, or normalised over other genes."""
    done, remedy = source.traits.steps, "Give the input as it is stored: the model repeats its own steps."
    if _effect(done) != _effect(steps):
        raise InputError(
            f"The input was prepared by {_describe(done)}, and the fitted data by {_describe(steps)}. {remedy}"
        )
    if steps and steps[0]["step"] == "normalize_total" and checks_scale(source):
        ours, theirs = steps[0], done[0]
        if any(ours[field] != theirs[field] for field in {"of", "genes"} & ours.keys() & theirs.keys()):
            raise InputError(
                f"The input was normalised over other genes ({theirs['of']:,}) than the fitted data ({ours['of']:,}). "
                f"{remedy} To use it as it is, {SKIP_SCALE_CHECK}."
            )


def _effect(steps: Steps) -> list[tuple[str, float | None]]:
    """What the steps do to values. A choice of features by name is settled by matching."""
    kept = (step for step in steps if not step.get("named"))
    return [(step["step"], step.get("total", step.get("index"))) for step in kept]


def _describe(steps: Steps) -> str:
    words = (f"{step['step']}({step['total']:g})" if "total" in step else step["step"] for step in steps)
    return " and ".join(words) or "nothing"
