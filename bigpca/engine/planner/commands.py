"""One memory budget for all the steps of a command, checked before the first of them runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from bigpca.engine.planner.layouts import too_little_memory
from bigpca.engine.runtime import Resources
from bigpca.errors import TooLittleMemory

Step = Callable[[Resources], object]  # Plans one step, or raises `TooLittleMemory`.


def require_memory(
    steps: Sequence[Step], resources: Resources, task: str, remedy: str = "", fallbacks: Sequence[Step] = ()
) -> None:
    """Refuse a budget in which any of `steps` cannot be planned, naming one in which all of them can.

    `fallbacks` are steps that the data may turn out to call for. They cause no refusal, but a named budget holds them.
    """
    if (minimum := _first_minimum(steps, resources)) is None:
        return
    budget = resources.memory
    while minimum is not None:  # A step's need can grow with the budget, so all are planned again.
        budget = int(1.002 * minimum)
        worker_memory = budget - resources.worker_reserved if resources.workers else 0
        larger = replace(resources, memory=budget, worker_memory=worker_memory)
        minimum = _first_minimum([*steps, *fallbacks], larger)
    raise too_little_memory([(budget - resources.reserved, 0)], resources, task, remedy)


def beside(resources: Resources, size: float) -> Resources:
    """What is left of `resources` while the calling process holds `size` more bytes."""
    return replace(resources, reserved=resources.reserved + int(size))


def _first_minimum(steps: Sequence[Step], resources: Resources) -> int | None:
    """The budget that the first step to be refused needs, or None if all can be planned."""
    try:
        for step in steps:
            step(resources)
    except TooLittleMemory as refusal:
        if refusal.minimum <= resources.memory:  # The workers' own limits are the cause.
            raise
        return refusal.minimum
    return None
