"""Matching the samples or features of two grids by their coordinates and the names of their dimensions."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from bigpca.errors import InputError, listing
from bigpca.io.labels import Labels, as_text

INDEX = "_index"  # Ends the name of the labels that number the places along a dimension without a coordinate.
UNNAMED = re.compile(r"(phony_)?dim_\d+|axis \d+|")  # What libraries call a dimension that was given no name.


class OtherGrid(InputError):
    """Two grids have different places. The message is a clause that says how."""


def grid_order(wanted: Labels, given: Labels) -> np.ndarray | None:
    """Return the position in `given` of each place in `wanted`, which has as many, or None if they are in one order.

    Raise `OtherGrid` if the places differ.
    """
    # The column that labels each dimension: its coordinate, or its index.
    ours = {name.removesuffix(INDEX): name for name in wanted.columns}
    theirs = {name.removesuffix(INDEX): name for name in given.columns}
    pairs = {}
    for dimension in ours:
        if dimension in theirs:
            one, other = wanted[ours[dimension]], given[theirs[dimension]]
            if ours[dimension] != theirs[dimension]:  # Only one side has a coordinate, so indices are compared.
                one, other = _by_appearance(one), _by_appearance(other)
            pairs[dimension] = one, other
    only_ours = [column for dimension, column in ours.items() if dimension not in pairs]
    only_theirs = [column for dimension, column in theirs.items() if dimension not in pairs]
    other_dimensions = bool(only_ours and only_theirs)
    fault = next(filter(None, (difference(name, *pair) for name, pair in pairs.items())), None)
    if fault is None and (not other_dimensions or _renamed(wanted, given, only_ours, only_theirs)):
        return None
    order = permutation(pairs) if pairs else None
    if order is not None:
        return order if fault else None
    if fault and not other_dimensions:
        raise OtherGrid(f"place {fault}")
    raise OtherGrid(f"one runs along {listing(ours)} and the other along {listing(theirs)}")


def permutation(pairs: dict[str, tuple[np.ndarray, np.ndarray]]) -> np.ndarray | None:
    """Return the order that makes the second column of each pair equal to the first, if exactly one does."""
    our_ranks = [np.unique(one, return_inverse=True)[1] for one, _ in pairs.values()]
    their_ranks = [np.unique(other, return_inverse=True)[1] for _, other in pairs.values()]
    first, second = np.lexsort(our_ranks), np.lexsort(their_ranks)
    distinct = np.any([np.diff(rank[first]) != 0 for rank in our_ranks], axis=0).all()
    if not distinct or any(difference(name, one[first], other[second]) for name, (one, other) in pairs.items()):
        return None
    return second[np.argsort(first)]


def difference(name: str, one: np.ndarray, other: np.ndarray) -> str | None:
    """Describe the first entry at which two columns of labels differ by more than rounding to float32, if any."""
    if one is other:
        return None
    if (one.dtype.kind in "biuf") != (other.dtype.kind in "biuf"):
        one, other = as_text(one), as_text(other)
    same = one == other
    if not same.all() and "f" in (one.dtype.kind, other.dtype.kind):
        values = np.unique(one[np.isfinite(one)]).astype(float)
        spacing = np.median(np.diff(values)) if len(values) > 1 else np.inf
        tolerance = min(1e-6 * np.abs(values).max(initial=0), spacing / 10)
        same = np.isclose(one, other, rtol=0, atol=tolerance, equal_nan=True)
    at = int(same.argmin())
    return None if same[at] else f"{at:,} has {name} {one[at]} and {other[at]}"


def label_variables(parts: Sequence[Labels], sizes: Sequence[int], variables: Sequence[str]) -> list[Labels]:
    """Return each variable's feature labels with its name, and with NaN for coordinates that only others have."""
    names = dict.fromkeys(name for part in parts for name in part.columns)
    filled = []
    for part, size, variable in zip(parts, sizes, variables, strict=True):
        columns = {"variable": np.repeat(as_text([variable]), size)}
        for name in names:
            column = part.columns.get(name, np.full(size, np.nan))
            text = any(name in other.columns and other[name].dtype.kind == "T" for other in parts)
            columns[name] = as_text(column) if text else column
        filled.append(Labels(columns))
    return filled


def _by_appearance(column: np.ndarray) -> np.ndarray:
    """Return each entry's index along its dimension: distinct values are numbered as they first appear."""
    _, first, inverse = np.unique(column, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def _renamed(wanted: Labels, given: Labels, ours: list[str], theirs: list[str]) -> bool:
    """Return whether the coordinates `ours` and `theirs` differ only in their names, as lat and latitude may."""
    if len(ours) != len(theirs) or any(name.endswith(INDEX) for name in ours + theirs):
        return False
    return not any(difference(one, wanted[one], given[other]) for one, other in zip(ours, theirs, strict=True))
