"""Counts and lists as they stand in sentences."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import islice
from typing import SupportsInt


def counted(count: SupportsInt, noun: str) -> str:
    """Return a count with its noun, such as "1 sample", "2,000 samples" or "3 passes"."""
    if int(count) != 1:
        noun += "es" if noun.endswith("s") else "s"
    return f"{int(count):,} {noun}"


def few(items: Iterable[object], most: int = 5) -> str:
    """Return the first `most` of `items`, and how many more there are."""
    rest = iter(items)
    shown = ", ".join(map(str, islice(rest, most)))
    more = sum(1 for _ in rest)
    return f"{shown} and {more:,} more" if more else shown


def natural_key(name: object) -> list[list[str | int]]:
    """Return a sort key that puts part2 before part10, part22 before partX, and raw.h5 before raw2.h5."""
    words = (re.split(r"(\d+)", word) for word in str(name).casefold().split("."))
    return [[int(part) if position % 2 else part for position, part in enumerate(parts)] for parts in words]
