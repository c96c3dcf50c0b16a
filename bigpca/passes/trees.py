"""Nested results as JSON and arrays, and back. No code is stored, and only bigpca's own records are rebuilt."""

from __future__ import annotations

import dataclasses
import sys
from typing import Any

import numpy as np

from bigpca.passes.digests import bare_name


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
        return ["record", [bare_name(kind), flatten({n: getattr(item, n) for n in names}, arrays)]]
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
        *_, name, values = content  # Format 1 began with the module.
        return _record(name.lstrip("_"), rebuild(values, arrays))
    return {"list": list, "tuple": tuple, "dict": dict}[tag](rebuild(part, arrays) for part in content)


def _record(name: str, values: dict[str, Any]) -> Any:
    """An object of the one class with this name and these fields, wherever in bigpca it is defined by now."""
    modules = [vars(module) for place, module in sys.modules.copy().items() if place.startswith("bigpca.") and module]
    named = {kind for module in modules for key in (name, f"_{name}") if isinstance(kind := module.get(key), type)}
    kinds = [kind for kind in named if values and set(_defaults(kind) | values) == set(_fields(kind))]
    if len(kinds) != 1:
        raise ValueError(f"{name} is not a record with these fields")
    if issubclass(kind := kinds[0], tuple):
        return tuple.__new__(kind, (values[field] for field in _fields(kind)))
    vars(record := object.__new__(kind)).update(_defaults(kind) | values)
    return record


def _defaults(kind: type) -> dict[str, Any]:
    """An earlier release did not know the fields that have been added since."""
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return {field.name: field.default for field in fields if field.default is not dataclasses.MISSING}


def _fields(kind: type) -> tuple[str, ...]:
    """Those of one of bigpca's dataclasses or named tuples."""
    if not kind.__module__.startswith("bigpca."):
        return ()
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return getattr(kind, "_fields", ())
