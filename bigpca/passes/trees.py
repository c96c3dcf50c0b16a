"""Nested results as JSON and arrays, and back. No code is stored, and only bigpca's own records are rebuilt."""

from __future__ import annotations

import dataclasses
import sys
from typing import Any

import numpy as np


def flatten(item: Any, arrays: dict[str, np.ndarray]) -> Any:
    """JSON for `item`, whose arrays are added to `arrays`. Raises TypeError for anything that cannot be stored."""
    if isinstance(item, np.ndarray | np.generic) and item.dtype.kind in "biuf":
        arrays[name := str(len(arrays))] = np.asarray(item)
        return ["array" if isinstance(item, np.ndarray) else "scalar", name]
    kind = type(item)
    if item is None or kind in (bool, int, float, str):
        return item
    if kind in (list, tuple):
        return [kind.__name__, [flatten(part, arrays) for part in item]]
    if kind is dict:
        return ["dict", [flatten(pair, arrays) for pair in item.items()]]
    if kind is slice:
        return ["slice", flatten((item.start, item.stop, item.step), arrays)]
    if names := _fields(kind):
        return ["record", [kind.__module__, kind.__name__, flatten({n: getattr(item, n) for n in names}, arrays)]]
    raise TypeError(f"{kind.__name__} cannot be stored")


def rebuild(tree: Any, arrays: dict[str, np.ndarray]) -> Any:
    if not isinstance(tree, list):
        return tree
    tag, content = tree
    if tag in ("array", "scalar"):
        return arrays[content] if tag == "array" else arrays[content][()]
    if tag == "slice":
        return slice(*rebuild(content, arrays))
    if tag == "record":
        kind, values = getattr(sys.modules[content[0]], content[1]), rebuild(content[2], arrays)
        if dataclasses.is_dataclass(kind):  # An earlier release did not know the fields that have been added since.
            values = {
                f.name: f.default for f in dataclasses.fields(kind) if f.default is not dataclasses.MISSING
            } | values
        if not values or set(values) != set(_fields(kind)):
            raise ValueError(f"{content[1]} is not a record with these fields")
        if issubclass(kind, tuple):
            return tuple.__new__(kind, (values[name] for name in _fields(kind)))
        vars(record := object.__new__(kind)).update(values)
        return record
    return {"list": list, "tuple": tuple, "dict": dict}[tag](rebuild(part, arrays) for part in content)


def _fields(kind: type) -> tuple[str, ...]:
    """Those of one of bigpca's dataclasses or named tuples."""
    if not kind.__module__.startswith("bigpca."):
        return ()
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return getattr(kind, "_fields", ())
