"""Whether a model file fits a command's memory budget."""

from __future__ import annotations

from bigpca.allowance import allowance
from bigpca.errors import TooLittleMemory
from bigpca.machine import resident_memory
from bigpca.sizes import MB, format_size

_SMALL_MODEL = 8 * MB  # Up to here it is loaded, and the plan names the exact minimum.
_COMPILED_LIBRARIES = 350 * MB  # Of the readers, Numba and the writers.
_MODEL_COPIES = 10  # Scoring holds float32 components several times over, in float64.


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
