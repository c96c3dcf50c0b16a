"""Repeating a model's preprocessing on new data."""

from __future__ import annotations

from typing import Any

from bigpca.errors import InputError
from bigpca.sources.base import Source


def repeat_steps(source: Source, steps: tuple[dict[str, Any], ...]) -> Source:
    """`source` preprocessed by `steps`."""
    if source.traits.steps != steps:
        raise InputError(f"The input was preprocessed by {source.traits.steps}, and the fitted data by {steps}.")
    return source
