"""Nested results as JSON and arrays, and back. No code is stored, and no name of a Python class or field."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from bigpca.blocks.moments import Moments
from bigpca.blocks.scaling import Recipe, Scaling
from bigpca.blocks.scatter import Scatter, ScatterRoot

# A dataclass is stored as its tag and its fields in order. The tags and the orders are part of the checkpoint format.
_RECORDS: dict[str, type] = {
    "moments": Moments,
    "preprocessing": Recipe,
    "scaling": Scaling,
    "scatter-matrix": Scatter,
    "qr-factor": ScatterRoot,
}
_TAGS = {kind: tag for tag, kind in _RECORDS.items()}


def tagged(record: Any) -> tuple[str, list[Any]]:
    """The tag and the field values of a record. Raises TypeError if its class has no tag."""
    if type(record) not in _TAGS:
        raise TypeError(f"{type(record).__name__} cannot be stored")
    return _TAGS[type(record)], [getattr(record, field.name) for field in dataclasses.fields(record)]


def flatten(item: Any, arrays: dict[str, np.ndarray]) -> Any:
    """JSON for `item`, whose arrays are added to `arrays`. Raises TypeError for anything that cannot be stored."""
    if isinstance(item, np.ndarray | np.generic) and item.dtype.kind in "biuf":
        arrays[name := str(len(arrays))] = np.asarray(item)
        return ["array" if isinstance(item, np.ndarray) else "scalar", name]
    kind = type(item)
    if item is None or kind in (bool, int, float, str):
        return item
    if kind is dict:
        return ["dict", [flatten(pair, arrays) for pair in item.items()]]
    tag, parts = (kind.__name__, item) if kind in (list, tuple) else tagged(item)
    return [tag, [flatten(part, arrays) for part in parts]]


def rebuild(tree: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """The inverse of `flatten`. A record of format 2 comes back as a dict of its fields."""
    if not isinstance(tree, list):
        return tree
    tag, content = tree
    if tag in ("array", "scalar"):
        return arrays[content] if tag == "array" else arrays[content][()]
    if tag == "record":
        return rebuild(content[1], arrays)
    parts = [rebuild(part, arrays) for part in content]
    if tag in _RECORDS:
        return _RECORDS[tag](*parts)
    return {"list": list, "tuple": tuple, "dict": dict}[tag](parts)
