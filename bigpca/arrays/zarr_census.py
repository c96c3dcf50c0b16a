"""Counting the chunks that a Zarr array has. Absent ones are valid, and also what a partial copy looks like."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.core.sync import sync

from bigpca.arrays.grid import absence_notes, grid_shape
from bigpca.arrays.location import Location
from bigpca.arrays.zarr_layout import ABSENT, Files, Shards

_REASON = "Zarr leaves out chunks that hold only that value; if none should, the store is incomplete."


def take_census(array: Any, folder: Location | None, shards: Shards | None) -> tuple[Files, tuple[str, ...]]:
    """The files of `array`, which lies in `folder` if it has one, and the note on its absent chunks."""
    files = Files(array, str(folder or array.path or "the Zarr array"))
    numbers = (number for key in _keys(array, folder, files) if (number := files.number(key)) is not None)
    found = np.unique(np.fromiter(numbers, np.int64))
    written, total = len(found), math.prod(files.grid)
    files.found = found if written < total else None
    if shards:
        grid = grid_shape(array.shape, array.chunks)
        written, total = sum(_chunks_in_shards(array, files, found, shards, grid)), math.prod(grid)
    name = folder.name if folder else files.name
    return files, absence_notes(written, total, name, array.fill_value or 0, _REASON)


def _keys(array: Any, folder: Location | None, files: Files) -> Iterable[str]:
    if folder is None:
        prefix = f"{array.path}/" if array.path else ""

        async def listed() -> list[str]:
            if not array.store.supports_listing:
                return [
                    key for key in map(files.key, np.ndindex(files.grid)) if await (array.store_path / key).exists()
                ]
            return [key.removeprefix(prefix) async for key in array.store.list_prefix(prefix)]

        return sync(listed())
    if (keys := folder.keys()) is not None:
        return keys
    possible = map(files.key, np.ndindex(files.grid))
    return chain.from_iterable(map(folder.remote().existing, iter(lambda: list(islice(possible, 1024)), [])))


def _chunks_in_shards(
    array: Any, files: Files, found: np.ndarray, shards: Shards, grid: tuple[int, ...]
) -> Iterator[int]:
    span = SuffixByteRequest(shards.size) if shards.start else RangeByteRequest(0, shards.size)

    async def count(number: int) -> int:
        index = np.unravel_index(number, files.grid)
        key = files.key(tuple(map(int, index)))
        if (data := await (array.store_path / key).get(byte_range=span)) is None:
            files.confirm_absent(key)
        inside = tuple(slice(total - at * size) for total, at, size in zip(grid, index, shards.counts, strict=True))
        return int(np.count_nonzero(shards.table(data.to_bytes(), f"{key} of {files.name}")[inside][..., 0] != ABSENT))

    async def together(numbers: list[int]) -> list[int]:
        return await asyncio.gather(*map(count, numbers))

    rest = iter(found.tolist())
    while some := list(islice(rest, max(1, min(32, 4_000_000 // shards.size)))):
        yield from sync(together(some))
