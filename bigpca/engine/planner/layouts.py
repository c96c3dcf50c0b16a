"""Counting memory, and finding the ways to cut a matrix into tiles that fit a budget.

All work is counted in one way. It states a `MemoryNeed`, `peaks` adds the buffers of a layout to that, and the sum is
compared with the `Resources`. What the caller holds meanwhile is taken off the resources with `beside`. Every refusal
comes from `too_little_memory`, and `require_memory` makes one refusal for all the steps of a command.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bigpca.blocks.base import FEATURES, SAMPLES, ceil_div
from bigpca.engine.planner import costs
from bigpca.engine.runtime import Resources
from bigpca.engine.tasks import Layout
from bigpca.errors import TooLittleMemory
from bigpca.io.metadata import Storage
from bigpca.resources import MB, format_size

USABLE = 0.88  # The share of a budget that plans fill. The rest is for what the allocator keeps.
SHORT_STEP = 64  # Blocks of fewer rows than this are slow to multiply.

_MASK_BYTES = 3  # For each dense entry: masks of the missing values.
_STORED_COPIES = {"sparse": 2, "packed": 2.35}  # Working copies of a block that is not dense, in its stored form.
_BLOCK_FEATURE_BYTES = 200  # For each feature of a block: its moments, its scaling and their temporaries.
_PACKED_TABLES = MB  # The lookup tables of a thread that multiplies packed blocks.
# Partial results alive at once: for a thread that runs one task, for one that runs several, and in a merge.
_RESULTS_ONE_TASK, _RESULTS_MANY_TASKS, _RESULTS_MERGING = 1.5, 4, 3

_BLOCK_BYTES = 2 * MB  # A block of this size stays in the processor's cache while it is centred and multiplied.
_LONGEST_STEP = 65_536
_TILE_BREADTH = 2048  # A tile that is not a panel starts with as many chunks as cover this breadth.
_NARROWEST_TILE = 128
_TASKS_PER_THREAD = 4  # Several tasks even out the threads' loads, where they are cheap:
_SMALL_RESULT = 2 * MB  # their partial results are under this size,
_TILES_PER_THREAD = 16  # and each thread has this many tiles.

# A refusal names a little more than was counted, since what libraries hold differs from run to run.
_NEED_MARGIN, _RESERVED_MARGIN = 1.02, 0.04
_BUDGET_GROWTH = 1.002  # Each budget that `require_memory` tries is this much over the last minimum.


@dataclass(frozen=True)
class MemoryNeed:
    """The bytes that some work needs beside its blocks, and the blocks that it would like.

    Attributes
    ----------
    dtype
        The precision in which it works on blocks.
    partial_result
        What one task accumulates and returns.
    thread
        Whatever else a running task holds.
    held
        What stays with the caller during the passes.
    after
        The caller's peak once the passes' buffers are gone.
    gathered
        The pieces of a result that meet on one worker.
    dense_copies
        How many dense copies it makes of each block, in `dtype`.
    per_row
        Bytes for each row of a block, or each column if features are streamed.
    step
        The fewest rows, or columns, that it would like in a block.
    blas
        What BLAS touches of a thread's buffer, which it never gives back.
    """

    dtype: np.dtype
    partial_result: float = 0
    thread: float = 0
    held: float = 0
    after: float = 0
    gathered: float = 0
    dense_copies: float = 0
    per_row: float = 0
    step: int = 256
    blas: float = 0


class Traversal(NamedTuple):
    """A way through a matrix: along `axis`, with this `need`.

    Tiles are `panels`, which are whole across the other axis, or else at most a few chunks broad.
    """

    axis: int
    panels: bool
    need: MemoryNeed


def peaks(storage: Storage, layout: Layout, need: MemoryNeed, resources: Resources) -> tuple[int, int]:
    """The peak bytes of the calling process, and of each worker or 0 if there are none."""
    results = _RESULTS_ONE_TASK if layout.tasks_per_thread == 1 else _RESULTS_MANY_TASKS
    running = layout.threads * (_thread_bytes(storage, layout, need) + need.blas + need.partial_result * results)
    if resources.workers:
        merging = _RESULTS_MERGING * need.partial_result
        caller = max(need.held + merging, need.after)
        worker = running + merging + 2 * need.gathered
    else:
        caller = max(need.held + running, need.after + layout.threads * need.blas)
        worker = 0
    return int(caller / USABLE), int(worker / USABLE)


def _thread_bytes(storage: Storage, layout: Layout, need: MemoryNeed) -> float:
    """The buffers of one running task: the tile that it has read, and the block that it works on."""
    tile = layout.tile[0] * layout.tile[1] * storage.entry_bytes * storage.copies + storage.scratch
    if storage.kind == "dense":
        entry = max(1, need.dense_copies) * need.dtype.itemsize + _MASK_BYTES
    else:
        entry = need.dense_copies * need.dtype.itemsize + storage.entry_bytes * _STORED_COPIES[storage.kind]
    breadth = layout.tile[1 - layout.axis]
    features = breadth if layout.axis == SAMPLES else layout.step
    total = tile + layout.step * (breadth * entry + need.per_row) + features * _BLOCK_FEATURE_BYTES + need.thread
    return total + _PACKED_TABLES if storage.kind == "packed" else total


def beside(resources: Resources, size: float) -> Resources:
    """What is left of `resources` while the calling process holds `size` more bytes."""
    return replace(resources, reserved=resources.reserved + int(size))


def any_direction(storage: Storage, need: MemoryNeed) -> list[Traversal]:
    """The traversals that are open to work which takes tiles of any shape."""
    traversals = [Traversal(axis, True, need) for axis in storage.axes]
    if storage.kind == "dense" and storage.chunk_shape[FEATURES] < storage.shape[FEATURES]:
        traversals.append(Traversal(SAMPLES, False, need))
    return traversals or [Traversal(FEATURES, False, need)]


def best_layout(
    storage: Storage,
    options: Sequence[tuple[int, bool, MemoryNeed]],
    resources: Resources,
    seconds: Callable[[Layout], float],
    work: str,
) -> Layout:
    """The fastest layout that fits, for any of the traversals in `options`.

    `seconds` estimates a layout's time on one core. Raises `TooLittleMemory`, naming the `work`, if none fits.
    """
    found = [layout for option in options for layout in layouts(storage, *option, resources)]
    if not found:
        raise too_little_memory([least_peaks(storage, *option, resources) for option in options], resources, work)
    return min(found, key=lambda layout: seconds(layout) / layout.threads)


def quickest_to_read(
    storage: Storage, options: Sequence[tuple[int, bool, MemoryNeed]], resources: Resources, work: str
) -> Layout:
    """The `best_layout` for work that costs little beside reading."""
    return best_layout(storage, options, resources, lambda layout: costs.reading(storage, layout), work)


def layouts(storage: Storage, axis: int, panels: bool, need: MemoryNeed, resources: Resources) -> Iterator[Layout]:
    """The largest layout of a traversal that fits, for each of a falling series of thread counts.

    The series ends when the ideal layout fits, since fewer threads would then gain nothing.
    """

    def fits(layout: Layout) -> bool:
        caller, worker = peaks(storage, layout, need, resources)
        return caller <= resources.memory - resources.reserved and worker <= resources.worker_memory

    threads = resources.threads
    while threads:
        candidates = _shrinking(storage, axis, panels, need, threads, max(1, resources.workers))
        ideal = next(candidates)
        if fits(ideal):
            yield ideal
            return
        smaller = next(filter(fits, candidates), None)
        if smaller is not None:
            yield smaller
        threads = threads * 3 // 4 if threads > 4 else threads - 1


def least_peaks(storage: Storage, axis: int, panels: bool, need: MemoryNeed, resources: Resources) -> tuple[int, int]:
    """The `peaks` of a traversal with its smallest tiles, on one thread."""
    *_, smallest = _shrinking(storage, axis, panels, need, threads=1, workers=1)
    return peaks(storage, smallest, need, resources)


def _shrinking(
    storage: Storage, axis: int, panels: bool, need: MemoryNeed, threads: int, workers: int
) -> Iterator[Layout]:
    """The ideal layout of a traversal, then ever smaller ones. A tile's height is along `axis`, its breadth across."""
    length, breadth = storage.shape[axis], storage.shape[1 - axis]
    chunk_height, chunk_breadth = storage.chunk_shape[axis], storage.chunk_shape[1 - axis]
    if not panels:
        breadth = min(breadth, chunk_breadth * ceil_div(_TILE_BREADTH, chunk_breadth))
    entry_bytes = max(storage.entry_bytes, need.dtype.itemsize if need.dense_copies else 0, 1e-9)
    preferred = max(need.step, min(_LONGEST_STEP, int(_BLOCK_BYTES / (breadth * entry_bytes))))
    thread_share = max(SHORT_STEP, ceil_div(length, threads * workers))
    step = ideal_step = min(preferred, length, thread_share)
    height = min(length, chunk_height * max(1, round(step / chunk_height)))

    def layout(height: int, breadth: int, step: int, tasks: int = 1) -> Layout:
        tile = (height, breadth) if axis == SAMPLES else (breadth, height)
        return Layout(axis, tile, height if height < 1.5 * step else step, threads, tasks)  # No short last block.

    cheap_tasks = need.partial_result < _SMALL_RESULT and length >= _TILES_PER_THREAD * height * threads * workers
    yield layout(height, breadth, step, _TASKS_PER_THREAD if cheap_tasks else 1)

    # Steps shrink first, then tiles narrow. Cutting chunks comes last, because each is then read more than once.
    narrowest = _NARROWEST_TILE if costs.caches_last_chunk(storage) else max(_NARROWEST_TILE, chunk_breadth)
    while height > 1:
        if step > SHORT_STEP or step >= height:
            step = ceil_div(step, 2)
            whole_chunks = max(chunk_height * max(1, step // chunk_height), step)
            height = min(height, whole_chunks if step >= SHORT_STEP // 2 else step)
        elif not panels and breadth > narrowest:
            if breadth > chunk_breadth:
                breadth = chunk_breadth * max(1, breadth // chunk_breadth // 2)
            else:
                breadth = ceil_div(breadth, 2)
            step = min(ideal_step, height)
        else:
            height = ceil_div(height, 2)
            step = min(ideal_step, height)
        yield layout(height, breadth, min(step, height))


PlanStep = Callable[[Resources], object]  # Plans one step of a command, or raises `TooLittleMemory`.


def require_memory(
    steps: Sequence[PlanStep], resources: Resources, work: str, remedy: str = "", fallbacks: Sequence[PlanStep] = ()
) -> list[object]:
    """Plan every step of a command before any runs, and return what each of `steps` returned.

    If one of them cannot be planned, the refusal names a budget in which all can. `fallbacks` are steps that the data
    may turn out to call for. They cause no refusal, but a budget that is named holds them too.
    """
    plans, minimum = _plan_steps(steps, resources)
    if minimum is None:
        return plans
    while minimum is not None:  # A step's need can grow with the budget, so all are planned again.
        budget = int(_BUDGET_GROWTH * minimum)
        worker_memory = budget - resources.worker_reserved if resources.workers else 0
        _, minimum = _plan_steps([*steps, *fallbacks], replace(resources, memory=budget, worker_memory=worker_memory))
    raise too_little_memory([(budget - resources.reserved, 0)], resources, work, remedy)


def _plan_steps(steps: Sequence[PlanStep], resources: Resources) -> tuple[list[object], int | None]:
    """The steps' plans and None, or no plans and the budget needed by the first step to be refused."""
    try:
        return [step(resources) for step in steps], None
    except TooLittleMemory as refusal:
        if refusal.minimum <= resources.memory:  # The workers' own limits are the cause.
            raise
        return [], refusal.minimum


def require_room(size: float, work: str, resources: Resources) -> None:
    """Plan `work` that reads nothing and holds `size` bytes: raise `TooLittleMemory` unless they fit."""
    if size / USABLE > resources.memory - resources.reserved:
        raise too_little_memory([(int(size / USABLE), 0)], resources, work)


def too_little_memory(
    ways: list[tuple[int, int]], resources: Resources, work: str, remedy: str = ""
) -> TooLittleMemory:
    """The refusal of `work`, naming the least budget that would do. `ways` are the `peaks` of each way to do it.

    One budget has to hold the caller, and also each worker. `remedy` continues the advice to raise it.
    """

    def larger_process(way: tuple[int, int]) -> tuple[int, int]:
        """The bytes of the larger process, and how many of them are reserved."""
        caller, worker = way
        return max(
            (caller + resources.reserved, resources.reserved),
            (worker + resources.worker_reserved, resources.worker_reserved),
        )

    leanest = min(ways, key=larger_process)
    needed, reserved = larger_process(leanest)
    enough = format_size(_NEED_MARGIN * needed + _RESERVED_MARGIN * resources.reserved)
    if needed <= resources.memory:
        return TooLittleMemory(
            f"Each worker needs {format_size(_NEED_MARGIN * leanest[1])} for {work}, and has "
            f"{format_size(resources.worker_memory)} beside its libraries. Set memory (--memory) to at least "
            f"{enough} and, if workers have a limit, keep it over twice that{remedy}.",
            needed,
        )
    libraries = f", with {format_size(reserved)} allowed for libraries and labels" if reserved else ""
    if max(resources.reserved, resources.worker_reserved) >= resources.memory:
        remedy = ""  # Only more memory helps.
    return TooLittleMemory(
        f"A memory budget of {format_size(resources.memory)} is too small for {work}: the minimum is "
        f"{enough}{libraries}. Raise memory (--memory){remedy}.",
        needed,
    )
