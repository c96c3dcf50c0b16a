"""Sources with the grains and buffers that they had under checkpoint format 1, whose names took those in.

Plain arrays were then read in stretches half as long. The results serve for digests only.
"""

from __future__ import annotations

import copy
import inspect
import math
from dataclasses import replace
from typing import Any

from bigpca.arrays.base import PlainArray, StoredArray, plain_grain
from bigpca.sources.array import ArraySource
from bigpca.sources.base import Source
from bigpca.sources.bed import PackedFile

_SHORTEST_READ = 16_384


def retuned(item: Any) -> Any:
    """A copy of a source or stored array as it was then, or `item` itself if it was the same."""
    if isinstance(item, list) and item and isinstance(item[0], Source):
        return item if (parts := list(map(retuned, item))) == item else parts
    if not isinstance(item, Source | StoredArray):
        return item
    changes = {name: then for name, now in vars(item).items() if (then := retuned(now)) is not now}
    if isinstance(item, StoredArray):
        then = _array_fields(item, changes.get("inner"))
        changes |= {name: value for name, value in then.items() if value != getattr(item, name)}
    if not changes:
        return item
    vars(twin := copy.copy(item)).update(changes)
    if isinstance(twin, Source):
        twin.storage = _storage(twin)
    elif isinstance(twin, PlainArray) and not twin.scratch:
        vars(twin).pop("scratch", None)  # It was left to the class.
    return twin


def _array_fields(array: Any, inner: StoredArray | None) -> dict[str, Any]:
    if inner:
        return {"grain": inner.grain, "scratch": inner.scratch}
    if not (location := getattr(array, "location", None)):
        return {}
    shape, size = getattr(array, "chunks", None) or array.shape, array.dtype.itemsize
    plain = array.coding.plain if hasattr(array, "coding") else not getattr(array, "chunks", None)
    fields: dict[str, Any] = {}
    if plain and location.local:
        fields["grain"] = grain = plain_grain(shape, array.dtype, _SHORTEST_READ)
        if hasattr(array, "filters"):  # h5py held four grains.
            fields["scratch"] = array.scratch + 4 * size * (math.prod(grain) - math.prod(array.grain))
    if isinstance(array, PlainArray) and (row := math.prod(shape[1:]) * size) > _SHORTEST_READ:
        fields |= {"_rows_at_once": 0, "scratch": array.scratch - array._rows_at_once * row}
    return fields


def _storage(source: Source) -> Any:
    """What `source` makes of its retuned array or parents. A view keeps its constructor's arguments as attributes."""
    if isinstance(source, PackedFile):
        return replace(source.storage, scratch=source.array.scratch)
    if isinstance(source, ArraySource):
        return replace(ArraySource(source.array, None).storage, copies=source.storage.copies)
    kind: Any = type(source)
    return kind(*(getattr(source, name) for name in inspect.signature(kind).parameters)).storage
