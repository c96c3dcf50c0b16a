"""Counts and lists as they stand in sentences."""

from __future__ import annotations

from collections.abc import Sequence
from typing import SupportsInt


def counted(count: SupportsInt, noun: str) -> str:
    """Such as "1 sample", "2,000 samples" or "3 passes"."""
    ending = "" if int(count) == 1 else "es" if noun.endswith("s") else "s"
    return f"{int(count):,} {noun}{ending}"


def few(items: Sequence[object], most: int = 5) -> str:
    """The first of `items`, and how many more there are."""
    return ", ".join(map(str, items[:most])) + f" and {len(items) - most:,} more" * (len(items) > most)
