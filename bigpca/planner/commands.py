"""One memory budget for all the steps of a command, checked before the first of them runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from bigpca.allowance import allowance
from bigpca.errors import TooLittleMemory
from bigpca.machine import resident_memory
from bigpca.passes.runtime import Resources
from bigpca.planner.layouts import too_little_memory
from bigpca.sizes import MB, format_size

_SMALL_MODEL = 8 * MB  # Up to here it is loaded, and the plan names the exact minimum.
_COMPILED_LIBRARIES = 350 * MB  # Of the readers, Numba and the writers.
_MODEL_COPIES = 10  # Scoring holds float32 components several times over, in float64.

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


def require_room_for_model(size: int) -> None:
    """Refuse to load a model file of `size` bytes that would itself pass a command's budget."""
    limits = allowance()
    if limits.whole_process and size > _SMALL_MODEL and (needed := resident_memory() + size * 5 // 4) > limits.budget:
        enough = needed + _COMPILED_LIBRARIES + _MODEL_COPIES * size
        raise TooLittleMemory(
            f"A memory budget of {format_size(limits.budget)} is too small for a model of {format_size(size)}. To "
            f"leave room for using it, raise memory (--memory) to at least {format_size(enough)}.",
            enough,
        )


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
