"""From keyword arguments to the dataclasses that check them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, TypeVar

T = TypeVar("T")


def collect(kind: type[T], options: Mapping[str, Any]) -> T:
    """The dataclass `kind` from those of `options` that have the names of its fields."""
    return kind(**{f.name: options[f.name] for f in fields(kind) if f.name in options})  # type: ignore[arg-type]


def sort_options(function: str, options: Mapping[str, Any], *kinds: Any) -> list[Any]:
    """One of each of `kinds`. An option that none of them takes is refused, as Python would refuse it."""
    if unknown := options.keys() - {f.name for kind in kinds for f in fields(kind)}:
        raise TypeError(f"{function}() got an unexpected keyword argument {min(unknown)!r}")
    return [collect(kind, options) for kind in kinds]
