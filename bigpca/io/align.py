"""Which way several sources fit together, and putting their shared axis in one order."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from bigpca.blocks.base import FEATURES, SAMPLES
from bigpca.errors import InputError, listing
from bigpca.io.grids.coordinates import INDEX, OtherGrid, difference, grid_order
from bigpca.io.labels import Labels, as_text
from bigpca.io.source import Source, positions


def part_names(sources: Sequence[Source]) -> list[str]:
    """What to call each source in a message: its file's name, with the folder if those differ."""
    paths = [str(source.traits.files[0]) if source.traits.files else "" for source in sources]
    folders = {path.rpartition("/")[0] for path in paths if path}
    depth = 1 if len(folders) == 1 else 2
    return ["/".join(path.split("/")[-depth:]) or f"input {i}" for i, path in enumerate(paths, 1)]


def fitting_axis(sources: Sequence[Source], names: Sequence[str]) -> int:
    """The axis along which `sources` add up: variants for genotypes and samples for all else, unless their labels or
    shapes prove the other. Where both are plausible, the user has to say."""
    first = sources[0]
    usual = FEATURES if first.traits.genotypes else SAMPLES
    other = 1 - usual
    grids = all(source.traits.variable is not None for source in sources)
    variables = dict.fromkeys(source.traits.variable for source in sources if source.traits.variable)
    # Whether they have the same entries along each axis, or None if labels do not say.
    same = [_all_alike(sources, axis) for axis in (usual, other)]
    if same[0] and not (grids or first.traits.genotypes) and all(_numbered(source.samples) for source in sources):
        same[0] = None  # Every shard of a table may count its rows anew.
    widths = sorted(source.shape[other] for source in sources)
    if grids and len(variables) > 1:
        if same[0]:
            return other
        doubt = f"they hold the variables {listing(variables)}, which are not labelled with the same samples"
    elif any(source.shape[usual] != first.shape[usual] for source in sources) or same[0] is False:
        return usual
    elif same[0] and _disjoint(sources, other):
        return other
    elif same[0] and grids:
        doubt = "they have the same samples, and could be further variables or further runs"
    elif same[0] and widths[0] == widths[-1] and _could_be_samples(sources):
        doubt = "they have the same row names, as files of one sample each do"
    elif same[1] or (same[1] is None and widths[0] == widths[-1]) or (grids and not _disjoint(sources, other)):
        return usual
    elif same[1] is False and not _disjoint(sources, other):
        return usual  # Lining them up says which names each lacks.
    elif same[0] or all(wide - narrow > max(1, wide / 10) for narrow, wide in pairwise(widths)):
        return usual if first.traits.feature_shape else other
    else:
        sizes = listing(dict.fromkeys(source.shape[other] for source in sources))
        cause = f"their widths ({sizes}) are not all equal" if widths[0] < widths[-1] else "their column names differ"
        doubt = f"{cause}, and no row names show that they describe the same things"
    raise InputError(
        f"Cannot tell how to join {listing(names, most=3)}: {doubt}. Give --join columns (join='columns' in "
        "bigpca.open) to put them side by side, or --join rows to put them end to end, which needs the same columns."
    )


def _all_alike(sources: Sequence[Source], axis: int) -> bool | None:
    """Whether `sources` have the same entries along `axis`, in any order, or None if their labels do not say."""
    first, *others = (source.labels(axis) for source in sources)
    if sources[0].traits.genotypes and axis == FEATURES and first and all(others):
        return all(_equal(first, labels) for labels in others)
    if first.names is not None and all(labels.names is not None for labels in others):
        return all(_same_names(first.names, labels.names) for labels in others)
    if not all(map(_has_coordinates, (first, *others))):
        return None
    try:
        for source in sources[1:]:
            if source.shape[axis] != sources[0].shape[axis]:
                return False
            grid_order(first, source.labels(axis))
    except OtherGrid:
        return False
    return True


def _same_names(one: np.ndarray, other: Any) -> bool:
    if len(one) != len(other) or one[0] not in other:
        return False
    return np.array_equal(one, other) or np.array_equal(np.sort(one), np.sort(other))


def _numbered(labels: Labels) -> bool:
    """Whether the names are only running numbers, from 0 or 1."""
    if labels.names is None or labels.names[0] not in ("0", "1"):
        return False
    return np.array_equal(labels.names, as_text(int(labels.names[0]) + np.arange(len(labels.names))))


def _has_coordinates(labels: Labels) -> bool:
    return labels.key is None and not all(name.endswith(INDEX) for name in labels.columns)


def _disjoint(sources: Sequence[Source], axis: int) -> bool:
    """Whether labels show that no two of `sources` share an entry along `axis`. Letter case does not count."""
    parts = [source.labels(axis) for source in sources]
    if all(part.names is not None for part in parts):
        return _distinct([np.strings.lower(part[part.key]) for part in parts if part.key])
    if any(source.traits.variable is None for source in sources):
        return False
    shared = [name for name in parts[0].columns if all(name in part.columns for part in parts)]
    return any(_distinct([part[name] for part in parts]) for name in shared if not name.endswith(INDEX))


def _distinct(columns: Sequence[np.ndarray]) -> bool:
    """Whether no value is in more than one of `columns`."""
    values = np.concatenate([np.unique(column) for column in columns])
    return len(np.unique(values)) == len(values)


def _could_be_samples(sources: Sequence[Source]) -> bool:
    """Whether tables with the same row names have no header that says otherwise, or only one column."""
    first = sources[0]
    return not first.traits.genotypes and (first.shape[FEATURES] == 1 or first.features.names is None)


def aligned(sources: Sequence[Source], names: Sequence[str], axis: int, hint: str = "") -> list[Source]:
    """`sources`, to be joined along `axis`, with the other axis of each in the order of the first that has labels.

    `hint` ends the message of a mismatch.
    """
    shared = 1 - axis
    model = next((number for number, source in enumerate(sources) if source.labels(shared)), 0)
    pairs = zip(sources, names, strict=True)
    return [_like(sources[model], source, shared, (names[model], name), hint) for source, name in pairs]


def _like(model: Source, source: Source, axis: int, called: tuple[str, str], hint: str) -> Source:
    noun = "sample" if axis == SAMPLES else "variant" if model.traits.genotypes else "feature"
    wanted, given, index = model.labels(axis), source.labels(axis), None
    keys, variables = {wanted.key, given.key}, (model.traits.variable, source.traits.variable)
    refusal, remedy = f"Cannot join {called[0]} and {called[1]}", f"Give inputs with the same {noun}s.{hint}"
    if wanted.names is not None and given.names is not None and not np.array_equal(wanted.names, given.names):
        known, found = set(wanted.names.tolist()), set(given.names.tolist())
        lacks = ((called[1], wanted.names, found), (called[0], given.names, known))
        absent = [(who, [item for item in items.tolist() if item not in has]) for who, items, has in lacks]
        if faults := [f"{who} lacks the {noun}s {listing(items)}" for who, items in absent if items]:
            raise InputError(f"{refusal}: {', and '.join(faults)}. {remedy}")
        if len(known) < len(wanted.names) or len(found) < len(given.names):
            raise InputError(f"{refusal}: their {noun}s are in different orders, and some names stand twice. {remedy}")
        index = positions(wanted.names, given, noun)
    elif source.shape[axis] != model.shape[axis]:
        raise InputError(f"{refusal}: they have {model.shape[axis]:,} and {source.shape[axis]:,} {noun}s. {remedy}")
    elif wanted and given and None in keys and (keys == {None} or None not in variables):
        try:
            index = grid_order(wanted, given)
        except OtherGrid as error:
            raise InputError(f"{refusal}: the coordinates of their {noun}s differ: {error}. {remedy}") from None
    if index is not None:
        source = source.select(index) if axis == SAMPLES else source.select(features=index)
    grids = model.traits.feature_shape, source.traits.feature_shape
    if axis == FEATURES and None not in grids and grids[0] != grids[1]:
        raise InputError(f"{refusal}: their samples have the shapes {grids[0]} and {grids[1]}. {remedy}")
    identifying = ["REF", "ALT"] if model.traits.genotypes else []  # Alleles have to agree as well as names.
    if "FID" in wanted.columns and wanted.names is not None and len(set(wanted.names.tolist())) < len(wanted.names):
        identifying = ["FID"]  # Families number their members alike.
    for name in (name for name in identifying if name in wanted.columns and name in given.columns):
        if fault := difference(name, wanted[name], source.labels(axis)[name]):
            raise InputError(f"{refusal}: {noun} {fault}. {remedy}")
    return source


def refuse_shared_variants(sources: Sequence[Source], names: Sequence[str]) -> None:
    """A pattern that catches a merged file beside its parts would count their variants twice."""
    columns = "CHROM", "POS", "ID", "REF", "ALT"
    if not all(column in source.features.columns for source in sources for column in columns):
        return
    owners = np.repeat(np.arange(len(sources)), [source.shape[FEATURES] for source in sources])
    keys = [np.concatenate([source.features[column] for source in sources]) for column in columns]
    order = np.argsort(keys[1], kind="stable")
    same = np.flatnonzero(np.diff(keys[1][order]) == 0)  # Few share a position, and only those are compared.
    seen: dict[tuple[object, ...], int] = {}
    for at in order[np.union1d(same, same + 1)]:
        variant = tuple(key[at] for key in keys)
        if (first := seen.setdefault(variant, owners[at])) != owners[at]:
            raise InputError(
                f"Cannot join {names[first]} and {names[owners[at]]}: both hold the variant {variant[2]} at "
                f"{variant[0]}:{variant[1]}, which would count twice. Give inputs that do not overlap."
            )


def _equal(one: Labels, other: Labels) -> bool:
    return all(np.array_equal(column, other[name]) for name, column in one.columns.items() if name in other.columns)
