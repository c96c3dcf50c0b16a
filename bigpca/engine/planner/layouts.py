"""Ways to cut a matrix into tiles, and the memory that each takes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from bigpca.blocks.base import FEATURES, SAMPLES
from bigpca.engine.planner.costs import holds_a_grain, reading
from bigpca.engine.runtime import Resources
from bigpca.engine.tasks import Layout
from bigpca.errors import TooLittleMemory
from bigpca.io.metadata import Storage
from bigpca.resources import MB, format_size

USABLE = 0.88  # Of a budget. The rest is for what the allocator keeps.
_BLOCK_BYTES = 2 * MB  # A block that stays in cache while it is centred and multiplied.


@dataclass(frozen=True)
class MemoryNeed:
    """Bytes that work needs beside its blocks, and the blocks that it would like.

    `lane` is one partial result, and `thread` what else a running lane holds. `held` stays with the caller during
    the passes, and `after` is its peak once their buffers are gone. `gathered` is pieces of a result that meet on one
    worker. Work that writes blocks out densely makes `dense_copies` of each in `dtype`; `per_row` is its bytes for
    each row or column of a step. `blas` is what BLAS touches of a thread's buffer, which it never gives back.
    """

    dtype: np.dtype
    lane: float = 0
    thread: float = 0
    held: float = 0
    after: float = 0
    gathered: float = 0
    dense_copies: float = 0
    per_row: float = 0
    step: int = 256
    blas: float = 0


def peaks(storage: Storage, layout: Layout, need: MemoryNeed, resources: Resources) -> tuple[int, int]:
    """Peak bytes of the calling process, and of each worker if there are any."""
    breadth = layout.tile[1 - layout.axis]
    tile = layout.tile[0] * layout.tile[1] * storage.entry_bytes * storage.copies + storage.scratch
    if storage.kind == "dense":  # A converted copy, and masks of the gaps.
        entry = max(1, need.dense_copies) * need.dtype.itemsize + 3
    else:
        entry = need.dense_copies * need.dtype.itemsize + storage.entry_bytes * (2 if storage.kind == "sparse" else 1.1)
    features = breadth if layout.axis == SAMPLES else layout.step
    thread = tile + layout.step * (breadth * entry + need.per_row) + features * 200 + need.thread
    if storage.kind == "packed":
        thread += MB
    lanes = layout.threads * (thread + need.blas + need.lane * (1.5 if layout.lanes == 1 else 4))
    if resources.workers:
        caller, worker = max(need.held + 3 * need.lane, need.after), lanes + 3 * need.lane + 2 * need.gathered
        return int(caller / USABLE), int(worker / USABLE)
    return int(max(need.held + lanes, need.after + layout.threads * need.blas) / USABLE), 0


def fits(storage: Storage, layout: Layout, need: MemoryNeed, resources: Resources) -> bool:
    caller, worker = peaks(storage, layout, need, resources)
    return caller <= resources.memory - resources.reserved and worker <= resources.worker_memory


def layouts(storage: Storage, axis: int, panels: bool, need: MemoryNeed, resources: Resources) -> Iterator[Layout]:
    """For each of several thread counts, the layout nearest the ideal that fits, if any does.

    Tiles are `panels`, whole across the other axis, or else at most as wide as a few of the storage's grains.
    """
    threads = resources.threads
    while threads:
        sizes = _shrinking(storage, axis, panels, need, threads, max(1, resources.workers))
        best = next(sizes)
        if fits(storage, best, need, resources):
            yield best
            return
        if smaller := next((layout for layout in sizes if fits(storage, layout, need, resources)), None):
            yield smaller
        threads = threads * 3 // 4 if threads > 4 else threads - 1


def smallest(storage: Storage, axis: int, panels: bool, need: MemoryNeed) -> Layout:
    *_, last = _shrinking(storage, axis, panels, need, 1, 1)
    return last


def _shrinking(
    storage: Storage, axis: int, panels: bool, need: MemoryNeed, threads: int, workers: int
) -> Iterator[Layout]:
    length, breadth, chunk_shape = storage.shape[axis], storage.shape[1 - axis], storage.chunk_shape[axis]
    across = storage.chunk_shape[1 - axis]
    if not panels:
        breadth = min(breadth, across * -(-2048 // across))
    entry = max(storage.entry_bytes, need.dtype.itemsize if need.dense_copies else 0, 1e-9)
    step = max(need.step, min(65_536, int(_BLOCK_BYTES / (breadth * entry))))
    step = ideal = min(step, length, max(64, -(-length // (threads * workers))))
    height = min(length, chunk_shape * max(1, round(step / chunk_shape)))
    lanes = 4 if need.lane < 2 * MB and length >= 16 * height * threads * workers else 1

    def layout(height: int, step: int, lanes: int) -> Layout:
        tile = (height, breadth) if axis == SAMPLES else (breadth, height)
        return Layout(axis, tile, height if height < 1.5 * step else step, threads, lanes)

    yield layout(height, step, lanes)
    while height > 1:  # Smaller steps first, then narrower tiles; those thinner than the grain read it more than once.
        if step > 64 or step >= height:
            step = -(-step // 2)
            height = min(height, max(chunk_shape * max(1, step // chunk_shape), step) if step >= 32 else step)
        elif not panels and breadth > max(128, 0 if holds_a_grain(storage) else across):
            breadth = across * max(1, breadth // across // 2) if breadth > across else -(-breadth // 2)
            step = min(ideal, height)
        else:
            height = -(-height // 2)
            step = min(ideal, height)
        yield layout(height, min(step, height), 1)


def best_layout(
    storage: Storage,
    options: list[tuple[int, bool, MemoryNeed]],
    resources: Resources,
    seconds: Callable[[Layout], float],
    task: str,
) -> Layout:
    """The fastest layout for any of the (axis, panels, need) in `options`, or an error that says what `task` needs."""
    found = [layout for option in options for layout in layouts(storage, *option, resources)]
    if not found:
        least = [peaks(storage, smallest(storage, *option), option[2], resources) for option in options]
        raise too_little_memory(least, resources, task)
    return min(found, key=lambda layout: seconds(layout) / layout.threads)


def quickest_to_read(
    storage: Storage, options: list[tuple[int, bool, MemoryNeed]], resources: Resources, task: str
) -> Layout:
    """`best_layout` for work that costs little beside reading."""
    return best_layout(storage, options, resources, lambda layout: reading(storage, layout), task)


def any_direction(storage: Storage, need: MemoryNeed) -> list[tuple[int, bool, MemoryNeed]]:
    """Options for work that takes tiles of any shape."""
    tiled = (
        [(SAMPLES, False, need)] if storage.kind == "dense" and storage.chunk_shape[FEATURES] < storage.shape[1] else []
    )
    return [*((axis, True, need) for axis in storage.axes), *tiled] or [(FEATURES, False, need)]


def too_little_memory(
    ways: list[tuple[int, int]], resources: Resources, task: str, remedy: str = ""
) -> TooLittleMemory:
    """`ways` are the `peaks` of each way to do `task`. One budget has to hold the caller, and each worker."""

    def largest(way: tuple[int, int]) -> tuple[int, int]:
        """The bytes of the larger process, and what is reserved of them."""
        pairs = zip(way, (resources.reserved, resources.worker_reserved), strict=True)
        return max((peak + reserved, reserved) for peak, reserved in pairs)

    needed, reserved = min(map(largest, ways))
    # What libraries hold differs a little from run to run.
    enough = 1.02 * needed + 0.04 * resources.reserved
    if needed <= resources.memory:
        return TooLittleMemory(
            f"Each worker needs {format_size(1.02 * min(ways, key=largest)[1])} for {task}, and has "
            f"{format_size(resources.worker_memory)} beside its libraries. Set memory (--memory) to at least "
            f"{format_size(enough)} and, if workers have a limit, keep it over twice that{remedy}.",
            needed,
        )
    loaded = f", with {format_size(reserved)} allowed for libraries and labels" * bool(reserved)
    remedy *= max(resources.reserved, resources.worker_reserved) < resources.memory  # Else no other remedy helps.
    return TooLittleMemory(
        f"A memory budget of {format_size(resources.memory)} is too small for {task}: the minimum is "
        f"{format_size(enough)}{loaded}. Raise memory (--memory){remedy}.",
        needed,
    )
