"""Limits on the sizes that the header of a sparse file may claim."""

from __future__ import annotations

from bigpca.errors import InputError

MOST_EMPTY_LINES = 20_000_000


def check_lines(lines: int, entries: int, where: object) -> None:
    """Each compressed row or column takes memory, so a tiny file could ask for any amount with empty ones."""
    if lines > entries + MOST_EMPTY_LINES:
        raise InputError(
            f"{where} claims {lines:,} rows or columns for {entries:,} entries, and at most {MOST_EMPTY_LINES:,} may "
            "be empty. Correct its shape, or write it without the empty ones."
        )
