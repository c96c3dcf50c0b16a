"""Which way several sources fit together, and putting their shared axis in one order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from bigpca.blocks.base import FEATURES, SAMPLES
from bigpca.errors import InputError, listing
from bigpca.labels import Labels
from bigpca.sources.base import Source
from bigpca.sources.subset import positions


def part_names(sources: Sequence[Source]) -> list[str]:
    """What to call each source in a message: its file's name, with the folder if those differ."""
    paths = [str(source.traits.files[0]) if source.traits.files else "" for source in sources]
    folders = {path.rpartition("/")[0] for path in paths if path}
    depth = 1 if len(folders) == 1 else 2
    return ["/".join(path.split("/")[-depth:]) or f"input {i}" for i, path in enumerate(paths, 1)]


def fitting_axis(sources: Sequence[Source]) -> int:
    """Variants for genotypes and samples for all else, unless only the other axis can be meant."""
    first, others = sources[0], sources[1:]
    usual = FEATURES if first.traits.genotypes else SAMPLES
    if any(source.shape[usual] != first.shape[usual] for source in others):
        return usual
    if first.traits.genotypes and not all(_equal(first.features, source.features) for source in others):
        return usual
    if all(source.labels(1 - usual).names is not None for source in sources):
        distinct = [set(np.strings.lower(source.labels(1 - usual).names).tolist()) for source in sources]  # type: ignore[arg-type]
        return 1 - usual if len(set().union(*distinct)) == sum(map(len, distinct)) else usual
    # One odd file among several that agree is a mistake, not a request for the other axis.
    widths = [source.shape[1 - usual] for source in sources]
    odd_one = len(set(widths)) == 2 and len(widths) > 2 and len(set(widths[:-1])) > 1
    return usual if len(set(widths)) == 1 or odd_one or first.traits.feature_shape else 1 - usual


def lined_up(sources: Sequence[Source], names: Sequence[str], axis: int) -> list[Source]:
    """`sources`, to be joined along `axis`, with the other axis of each in the order of the first that has labels."""
    shared = 1 - axis
    model = next((number for number, source in enumerate(sources) if source.labels(shared)), 0)
    return [
        _like(sources[model], source, shared, names[model], name) for source, name in zip(sources, names, strict=True)
    ]


def _like(model: Source, source: Source, axis: int, model_name: str, name: str) -> Source:
    noun = "sample" if axis == SAMPLES else "variant" if model.traits.genotypes else "feature"
    wanted, given = model.labels(axis), source.labels(axis)
    refusal, remedy = f"Cannot join {model_name} and {name}", f"Give inputs with the same {noun}s."
    if wanted.names is not None and given.names is not None and not np.array_equal(wanted.names, given.names):
        known, found = set(wanted.names.tolist()), set(given.names.tolist())
        lacks = ((name, wanted.names, found), (model_name, given.names, known))
        absent = [(who, [item for item in items.tolist() if item not in has]) for who, items, has in lacks]
        if faults := [f"{who} lacks the {noun}s {listing(items)}" for who, items in absent if items]:
            raise InputError(f"{refusal}: {', and '.join(faults)}. {remedy}")
        if len(known) < len(wanted.names) or len(found) < len(given.names):
            raise InputError(f"{refusal}: their {noun}s are in different orders, and some names stand twice. {remedy}")
        index = positions(wanted.names, given, noun)
        source = source.select(index) if axis == SAMPLES else source.select(features=index)
    if source.shape[axis] != model.shape[axis]:
        raise InputError(f"{refusal}: they have {model.shape[axis]:,} and {source.shape[axis]:,} {noun}s. {remedy}")
    grids = model.traits.feature_shape, source.traits.feature_shape
    if axis == FEATURES and None not in grids and grids[0] != grids[1]:
        raise InputError(f"{refusal}: their samples have the shapes {grids[0]} and {grids[1]}. {remedy}")
    # Without names, coordinates say what an entry is. With them, alleles still have to agree.
    identifying: Iterable[str] = (
        wanted.columns if wanted.key is None else ("REF", "ALT") if model.traits.genotypes else ()
    )
    if "FID" in wanted.columns and wanted.names is not None and len(set(wanted.names.tolist())) < len(wanted.names):
        identifying = ("FID",)  # Families number their members alike.
    if fault := disagreement(wanted, source.labels(axis), identifying):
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


def disagreement(one: Labels, other: Labels, columns: Iterable[str]) -> str | None:
    """The first entry, in words, at which labels of one length differ in any of `columns` that both have."""
    for name in (name for name in columns if name in one.columns and name in other.columns):
        ours, theirs = one[name], other[name]
        real = ours.dtype.kind == theirs.dtype.kind == "f"
        same = np.isclose(ours, theirs, rtol=1e-6, equal_nan=True) if real else ours == theirs
        if not same.all():
            at = int(same.argmin())
            return f"{at:,} has {name} {ours[at]} and {theirs[at]}"
    return None


def _equal(one: Labels, other: Labels) -> bool:
    return all(np.array_equal(column, other[name]) for name, column in one.columns.items() if name in other.columns)
