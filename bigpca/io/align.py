"""Preparing sources for a join: finding the axis along which they fit, and putting the other axis in one order."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from bigpca.blocks.base import FEATURES, SAMPLES
from bigpca.errors import InputError, listing
from bigpca.io.fields import JoinRules
from bigpca.io.grids.coordinates import INDEX, OtherGrid, difference, grid_order, permutation
from bigpca.io.labels import Labels, as_text, positions
from bigpca.io.source import Source

# What a column that only counts the rows is called. A table's index has the first name if it was given none.
_COUNTER = re.compile(r"id|index|row.*|#", re.IGNORECASE)


def part_names(sources: Sequence[Source]) -> list[str]:
    """Return what messages call each source: its file's name, with the folder if those differ."""
    paths = [str(source.traits.files[0]) if source.traits.files else "" for source in sources]
    folders = {path.rpartition("/")[0] for path in paths if path}
    depth = 1 if len(folders) == 1 else 2
    return ["/".join(path.split("/")[-depth:]) or f"input {i}" for i, path in enumerate(paths, 1)]


def fitting_axis(sources: Sequence[Source], names: Sequence[str], rules: JoinRules) -> int:
    """Return the axis along which to join `sources`: their field's usual one, unless labels or shapes prove the other.

    Where both are plausible, the user has to choose.
    """
    first, usual = sources[0], rules.join_axis
    other = 1 - usual
    grids = all(source.traits.variable is not None for source in sources)
    variables = dict.fromkeys(source.traits.variable for source in sources if source.traits.variable)
    # Whether the sources have the same entries along each axis, or None if their labels do not say.
    same_usual = _same_entries(sources, usual, rules)
    same_other = _same_entries(sources, other, rules)
    if same_usual and not (grids or rules.fixed_orientation) and all(_numbered(s.samples) for s in sources):
        same_usual = None  # Every shard of a table may count its rows anew.
    widths = sorted(source.shape[other] for source in sources)
    equally_wide = widths[0] == widths[-1]
    could_be_samples = not rules.fixed_orientation and (first.shape[FEATURES] == 1 or first.features.names is None)

    if grids and len(variables) > 1:
        if same_usual:
            return other
        doubt = f"they hold the variables {listing(variables)}, which are not labelled with the same samples"
    elif same_usual is False or any(source.shape[usual] != first.shape[usual] for source in sources):
        return usual
    elif same_usual and disjoint(sources, other):
        return other
    elif same_usual and grids:
        doubt = "they have the same samples, and could be further variables or further runs"
    elif same_usual and equally_wide and could_be_samples:
        doubt = "they have the same row names, as files of one sample each do"
    elif same_other or (same_other is None and equally_wide):
        return usual
    elif (grids or same_other is False) and not disjoint(sources, other):
        return usual  # Aligning them says what each lacks.
    elif same_usual or all(wide - narrow > max(1, wide / 10) for narrow, wide in pairwise(widths)):
        return usual if first.traits.feature_shape else other
    else:
        sizes = listing(dict.fromkeys(source.shape[other] for source in sources))
        cause = "their column names differ" if equally_wide else f"their widths ({sizes}) are not all equal"
        doubt = f"{cause}, and no row names show that they describe the same things"
    raise InputError(
        f"Cannot tell how to join {listing(names, most=3)}: {doubt}. Give --join columns (join='columns' in "
        "bigpca.open) to put them side by side, or --join rows to put them end to end, which needs the same columns."
    )


def _same_entries(sources: Sequence[Source], axis: int, rules: JoinRules) -> bool | None:
    """Return whether `sources` have the same entries along `axis`, in any order, or None if labels do not say."""
    verdict = rules.same_entries(sources, axis)
    if verdict is not None:
        return verdict
    labels = [source.labels(axis) for source in sources]
    names = [part.names for part in labels if part.names is not None]
    if len(names) == len(labels):
        return all(_same_names(names[0], other) for other in names[1:])
    if not all(map(_has_coordinates, labels)):
        return None
    if any(source.shape[axis] != sources[0].shape[axis] for source in sources):
        return False
    try:
        for other in labels[1:]:
            grid_order(labels[0], other)
    except OtherGrid:
        return False
    return True


def _same_names(one: np.ndarray, other: np.ndarray) -> bool:
    if len(one) != len(other) or one[0] not in other:
        return False
    return np.array_equal(one, other) or np.array_equal(np.sort(one), np.sort(other))


def _numbered(labels: Labels) -> bool:
    """Return whether the names are only running numbers, from 0 or 1, in a column that does not say of what."""
    if labels.names is None or labels.names[0] not in ("0", "1") or not _COUNTER.fullmatch(labels.key or ""):
        return False
    return np.array_equal(labels.names, as_text(int(labels.names[0]) + np.arange(len(labels.names))))


def _has_coordinates(labels: Labels) -> bool:
    return labels.key is None and not all(name.endswith(INDEX) for name in labels.columns)


def disjoint(sources: Sequence[Source], axis: int) -> bool:
    """Return whether labels show that no two of `sources` share an entry along `axis`. Letter case does not count."""
    parts = [source.labels(axis) for source in sources]
    if all(part.names is not None for part in parts):
        return _distinct([np.strings.lower(part[part.key]) for part in parts if part.key])
    if any(source.traits.variable is None for source in sources) and not all(map(_has_coordinates, parts)):
        return False
    shared = [name for name in parts[0].columns if all(name in part.columns for part in parts)]
    return any(_distinct([part[name] for part in parts]) for name in shared if not name.endswith(INDEX))


def _distinct(columns: Sequence[np.ndarray]) -> bool:
    """Return whether no value is in more than one of `columns`."""
    values = np.concatenate([np.unique(column) for column in columns])
    return len(np.unique(values)) == len(values)


class _Mismatch(Exception):
    """Two sources cannot be aligned. The message is a clause that says why. `remedy` replaces the usual advice."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause)
        self.remedy = remedy


def aligned(sources: Sequence[Source], names: Sequence[str], axis: int, rules: JoinRules, hint: str) -> list[Source]:
    """Return views of `sources` in which `axis` has the order of the first source that has labels along it.

    Messages call the sources `names`, and end with `hint`.
    """
    first = next((number for number, source in enumerate(sources) if source.labels(axis)), 0)
    views = []
    for source, name in zip(sources, names, strict=True):
        try:
            views.append(_align(sources[first], source, axis, rules, (names[first], name)))
        except _Mismatch as cause:
            remedy = cause.remedy or f"Give inputs with the same {rules.noun(axis)}s"
            raise InputError(f"Cannot join {names[first]} and {name}: {cause}. {remedy}.{hint}") from None
    return views


def _align(reference: Source, source: Source, axis: int, rules: JoinRules, names: tuple[str, str]) -> Source:
    """Return a view of `source` with the entries of `reference` along `axis`, by names, coordinates or position."""
    noun, wanted, given = rules.noun(axis), reference.labels(axis), source.labels(axis)
    unnamed = [wanted.key is None, given.key is None]
    both_grids = reference.traits.variable is not None and source.traits.variable is not None
    index = None
    if source.shape[axis] == reference.shape[axis] and not rules.fixed_orientation:
        _check_not_shuffled(wanted, given, noun, names)
        index = _order_by_all_labels(wanted, given, noun)
    if wanted.names is not None and given.names is not None and not np.array_equal(wanted.names, given.names):
        if index is None:
            _check_same_names(wanted.names.tolist(), given.names.tolist(), noun, names)
            index = positions(wanted.names, given, noun)
    elif source.shape[axis] != reference.shape[axis]:
        raise _Mismatch(f"they have {reference.shape[axis]:,} and {source.shape[axis]:,} {noun}s")
    elif wanted and given and (all(unnamed) or (any(unnamed) and both_grids)):
        try:
            index = grid_order(wanted, given)
        except OtherGrid as error:
            raise _Mismatch(f"the coordinates of their {noun}s differ: {error}") from None
    if index is not None:
        source = source.select(samples=index) if axis == SAMPLES else source.select(features=index)
    shapes = reference.traits.feature_shape, source.traits.feature_shape
    if axis == FEATURES and None not in shapes and shapes[0] != shapes[1]:
        raise _Mismatch(f"their samples have the shapes {shapes[0]} and {shapes[1]}")
    for column in rules.identifying_columns(wanted):
        if column in wanted.columns and column in given.columns:
            fault = difference(column, wanted[column], source.labels(axis)[column])
            if fault:
                raise _Mismatch(f"{noun} {fault}")
    return source


def _order_by_all_labels(wanted: Labels, given: Labels, noun: str) -> np.ndarray | None:
    """Return the position in `given` of each entry of `wanted` if names repeat, as a patient's does at each visit.

    All the labels that both have then identify an entry. Return None if they add nothing to the names.
    """
    if wanted.key is None or wanted.names is None or given.names is None:
        return None
    shared = [name for name in wanted.columns if name in given.columns and name not in (wanted.key, given.key)]
    pairs = {name: (wanted[name], given[name]) for name in shared}
    in_order = np.array_equal(wanted.names, given.names)
    if not pairs or (in_order and not any(difference(name, *pair) for name, pair in pairs.items())):
        return None
    remedy = "Leave out the labels that do not identify them with drop_columns (--drop-columns)"
    if len(np.unique(wanted.names)) == len(wanted.names):
        if in_order and _numbered(wanted) and permutation(pairs) is not None:
            raise _Mismatch(f"their {noun}s are in one order by number, and in another by {listing(shared)}", remedy)
        return None
    order = permutation({wanted.key: (wanted.names, given.names)} | pairs)
    if order is None:
        keys = listing([wanted.key, *shared])
        cause = f"some names stand twice, and the labels {keys} do not pair their {noun}s one to one"
        raise _Mismatch(cause, f"Give inputs with the same {noun}s, each with labels of its own. {remedy}")
    return order


def _check_not_shuffled(wanted: Labels, given: Labels, noun: str, owners: tuple[str, str]) -> None:
    """Raise `_Mismatch` if one side has no labels, and the other has a data frame's default index in another order."""
    for labels, others, owner in ((wanted, given, owners[0]), (given, wanted, owners[1])):
        numbers = labels.columns.get("id", labels.columns.get("column"))
        if others or numbers is None:
            continue
        numbers, counted = as_text(numbers), as_text(np.arange(len(numbers)))
        if not np.array_equal(numbers, counted) and _same_names(counted, numbers):
            raise _Mismatch(
                f"the {noun}s of {owner} are numbered from 0 but in another order, and the other's have no names",
                "Sort them to pair them by number (sort_index in pandas), or drop the numbers to pair them as they are",
            )


def _check_same_names(wanted: list[str], given: list[str], noun: str, owners: tuple[str, str]) -> None:
    """Raise `_Mismatch` unless two lists, of the sources that are called `owners`, hold the same names once each."""
    wanted_set, given_set = set(wanted), set(given)
    faults = []
    for owner, has, others in ((owners[1], given_set, wanted), (owners[0], wanted_set, given)):
        if absent := [name for name in others if name not in has]:
            faults.append(f"{owner} lacks the {noun}s {listing(absent)}")
    if faults:
        raise _Mismatch(", and ".join(faults))
    if len(wanted_set) < len(wanted) or len(given_set) < len(given):
        raise _Mismatch(f"their {noun}s are in different orders, and some names stand twice")
