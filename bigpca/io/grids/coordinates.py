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
    """The position in `given` of each place in `wanted`, which has as many, or None if they are in one order."""
    ours, theirs = ({name.removesuffix(INDEX): name for name in labels.columns} for labels in (wanted, given))
    pairs = {}
    for name in (name for name in ours if name in theirs):
        pair = wanted[ours[name]], given[theirs[name]]
        pairs[name] = pair if ours[name] == theirs[name] else (_by_appearance(pair[0]), _by_appearance(pair[1]))
    unpaired = [[own[name] for name in own if name not in pairs] for own in (ours, theirs)]
    fault = next(filter(None, (difference(name, *pair) for name, pair in pairs.items())), None)
    if fault is None and (not all(unpaired) or _renamed(wanted, given, *unpaired)):
        return None
    if pairs:
        ranks = [[np.unique(pair[side], return_inverse=True)[1] for pair in pairs.values()] for side in (0, 1)]
        first, second = map(np.lexsort, ranks)
        distinct = np.any([np.diff(rank[first]) != 0 for rank in ranks[0]], axis=0).all()
        if distinct and not any(difference(name, one[first], other[second]) for name, (one, other) in pairs.items()):
            return second[np.argsort(first)] if fault else None
    if fault and not all(unpaired):
        raise OtherGrid(f"place {fault}")
    raise OtherGrid(f"one runs along {listing(ours)} and the other along {listing(theirs)}")


def difference(name: str, one: np.ndarray, other: np.ndarray) -> str | None:
    """The first entry, in words, at which two columns of labels differ by more than rounding to float32."""
    if one is other:
        return None
    if (one.dtype.kind in "biuf") != (other.dtype.kind in "biuf"):
        one, other = as_text(one), as_text(other)
    same = one == other
    if not same.all() and "f" in (one.dtype.kind, other.dtype.kind):
        values = np.unique(one[np.isfinite(one)]).astype(float)
        spacing = np.median(np.diff(values)) if len(values) > 1 else np.inf
        same = np.isclose(one, other, 0, min(1e-6 * np.abs(values).max(initial=0), spacing / 10), equal_nan=True)
    at = int(same.argmin())
    return None if same[at] else f"{at:,} has {name} {one[at]} and {other[at]}"


def side_by_side(parts: Sequence[Labels], sizes: Sequence[int], variables: Sequence[str]) -> Labels:
    """The features of several variables end to end, each with its variable's name and all of its coordinates."""
    names = dict.fromkeys(name for part in parts for name in part.columns)
    filled = []
    for part, size, variable in zip(parts, sizes, variables, strict=True):
        columns = {"variable": np.repeat(as_text([variable]), size)}
        for name in names:
            column = part.columns.get(name, np.full(size, np.nan))
            text = any(name in other.columns and other[name].dtype.kind == "T" for other in parts)
            columns[name] = as_text(column) if text else column
        filled.append(Labels(columns))
    return Labels.concatenate(filled)


def _by_appearance(column: np.ndarray) -> np.ndarray:
    """Each entry's index along its dimension: distinct values are numbered as they first appear."""
    _, first, inverse = np.unique(column, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def _renamed(wanted: Labels, given: Labels, ours: list[str], theirs: list[str]) -> bool:
    """Whether these coordinates differ only in their names, as lat and latitude may."""
    if len(ours) != len(theirs) or any(name.endswith(INDEX) for name in ours + theirs):
        return False
    return not any(difference(one, wanted[one], given[other]) for one, other in zip(ours, theirs, strict=True))
