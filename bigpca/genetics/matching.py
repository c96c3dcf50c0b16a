"""Matching the variants of new genotypes to a model's."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bigpca.errors import InputError, listing
from bigpca.io.labels import Labels, chromosome_runs
from bigpca.io.source import Source
from bigpca.model.model import Model

SAME, SWAPPED, FLIPPED, FLIPPED_AND_SWAPPED, OTHER_ALLELES = range(5)
_UNKNOWN = -1
_ALLELES = {"A": 0, "C": 1, "G": 2, "T": 3, "0": _UNKNOWN, ".": _UNKNOWN, "": _UNKNOWN}  # Complements sum to 3.
_IDENTITY = ("POS", "ID", "ALT", "REF", "CHROM")
_MOST_AT_ONE_PLACE = 16  # More variants than this at a position means that it is a placeholder.
_CHUNK = 16_384  # Labels turned into Python objects at once.


@dataclass(frozen=True)
class Matching:
    """The least share of a model's variants that must match, and what becomes of A/T and C/G variants.

    Their strand cannot be told from their alleles. `ambiguous` is "keep", "drop", "auto" (drop them if any variant is
    swapped or flipped, which marks another data set) or "flipped" (drop them if any is on the other strand).
    """

    min_match: float = 0.1
    ambiguous: str = "auto"

    def __post_init__(self) -> None:
        if not 0 <= self.min_match <= 1:
            raise InputError(f"min_match (--min-match) is a share from 0 to 1, not {self.min_match!r}.")
        if self.ambiguous not in ("auto", "keep", "drop", "flipped"):
            raise InputError(f"ambiguous must be 'auto', 'keep', 'drop' or 'flipped', not {self.ambiguous!r}.")


class _Pairs(NamedTuple):
    """Variants of the model, their partners in the input, and how their alleles relate."""

    ours: np.ndarray
    theirs: np.ndarray
    relation: np.ndarray

    def take(self, index: np.ndarray) -> _Pairs:
        return _Pairs(*(part[index] for part in self))

    def one_to_one(self) -> _Pairs:
        """The pairs whose alleles agree. A variant that is in several stays in the first."""
        pairs = self.take(self.relation != OTHER_ALLELES)
        for side in (0, 1):
            pairs = pairs.take(np.sort(np.unique(pairs[side], return_index=True)[1]))
        return pairs


def match_variants(model: Model, source: Source) -> tuple[Model, Source]:
    """`line_up` for the plain linear map, in which an absent variant adds nothing to a score."""
    matched, view = line_up(model, source, Matching(ambiguous="flipped"))
    if matched.n_features < 0.95 * model.n_features:
        warnings.warn(
            f"Only {matched.n_features:,} of the model's {model.n_features:,} variants matched, so these scores are "
            "shrunk towards 0. bigpca.project (bigpca project) allows for absent variants.",
            stacklevel=2,
        )
    return matched, view


def line_up(model: Model, source: Source, matching: Matching) -> tuple[Model, Source]:
    """A model and a view of `source` whose variants and counted alleles correspond one to one."""
    ours, theirs, total = model.features, source.features, model.n_features
    if _equal(ours, theirs) and matching.ambiguous != "drop":
        return model, source
    if matching.ambiguous != "drop" and (index := _in_order(ours, theirs)) is not None:
        return model, source.select(features=index)
    pairs, found, counts = _pair(ours, theirs)
    swapped, flipped = pairs.relation % 2 == 1, pairs.relation >= FLIPPED
    drop = {"keep": False, "drop": True, "auto": (swapped | flipped).any(), "flipped": flipped.any()}
    ref, alt = (_allele_codes(ours[name][pairs.ours], {}) for name in ("REF", "ALT"))
    kept = ~(drop[matching.ambiguous] & (ref + alt == 3) & (np.minimum(ref, alt) >= 0))
    used = int(kept.sum())
    report = (
        f"{used:,} of the model's {total:,} variants ({counts}): {np.sum(swapped & kept):,} with swapped alleles and "
        f"{flipped.sum():,} on the other strand. Left out {total - found:,} that are absent, "
        f"{found - len(kept):,} with other alleles and {len(kept) - used:,} that are A/T or C/G."
    )
    if used < max(1, matching.min_match * total):
        suspect = "the genome build and the variant IDs"
        if found > 2 * len(kept):
            samples = (listing(map("/".join, zip(t["REF"][:3], t["ALT"][:3], strict=True))) for t in (ours, theirs))
            suspect = "how alleles are coded (the model has {}, and the input {}) and the build".format(*samples)
        raise InputError(
            f"The genotypes match only {report} At least {matching.min_match:.0%} must match. Check {suspect}, or "
            "lower the limit with bigpca project --min-match."
        )
    pairs = pairs.take(np.flatnonzero(kept)[np.argsort(pairs.theirs[kept])])
    view = source.select(features=pairs.theirs).noted(f"Matched {report}")
    return _counting_the_other(model.on_features(pairs.ours), pairs.relation % 2 == 1, view.features), view


def _counting_the_other(model: Model, swapped: np.ndarray, features: Labels) -> Model:
    """The same map for input that holds 2 − x at the `swapped` variants."""
    mean, fill = (np.where(swapped, 2 - values, values) for values in (model.mean, model.fill))
    components = np.negative(model.components, out=model.components, where=swapped)  # `on_features` made a copy.
    return replace(model, components=components, mean=mean, fill=fill, features=features)


def _equal(ours: Labels, theirs: Labels) -> bool:
    return ours is theirs or all(np.array_equal(ours[name], theirs[name]) for name in _IDENTITY)


def _in_order(ours: Labels, theirs: Labels) -> np.ndarray | None:
    """Where our variants are, if all are among theirs, unchanged and in order."""
    places = _places(ours, theirs)
    index = np.flatnonzero(np.isin(places[1], places[0]))
    if len(index) <= len(places[0]):
        return index if len(index) == len(places[0]) and _equal(ours, theirs.take(index)) else None
    rest = zip(_values(index), zip(*(_values(theirs[name][index]) for name in _IDENTITY), strict=True), strict=True)
    found = np.empty(len(places[0]), np.int64)
    for number, wanted in enumerate(zip(*(_values(ours[name]) for name in _IDENTITY), strict=True)):
        found[number] = next((at for at, variant in rest if variant == wanted), -1)
        if found[number] < 0:
            return None
    return found


def _pair(ours: Labels, theirs: Labels) -> tuple[_Pairs, int, str]:
    """Partners by ID or by position, whichever gives more; how many of ours were found; and both counts in words."""
    places = _places(ours, theirs)
    placed = [np.where(labels["POS"] > 0, keys, -1) for labels, keys in zip((ours, theirs), places, strict=True)]
    joined = [_join(_names(ours["ID"], theirs["ID"]), 1), _join(placed, _MOST_AT_ONE_PLACE)]
    tried = [_related(ours, theirs, *indices) for indices in joined]
    by_id, by_place = (pairs.one_to_one() for pairs in tried)
    counts = f"{len(by_id.ours):,} by ID, {len(by_place.ours):,} by position"
    tried = tried if len(by_id.ours) >= len(by_place.ours) else tried[::-1]
    # The other way fills gaps, such as unnamed variants, only if IDs and positions tell the same story.
    if not (len(by_id.ours) and np.mean(places[0][by_id.ours] == places[1][by_id.theirs]) > 0.9):
        tried = tried[:1]
    pairs = _Pairs(*(np.concatenate(parts) for parts in zip(*tried, strict=True)))
    return pairs.one_to_one(), len(np.unique(pairs.ours)), counts


def _values(column: np.ndarray) -> Iterator[Any]:
    for start in range(0, len(column), _CHUNK):
        yield from column[start : start + _CHUNK].tolist()


def _names(ours: np.ndarray, theirs: np.ndarray) -> list[np.ndarray]:
    """A number for each ID that we have, and −1 for others."""
    known = {name: number for number, name in enumerate(_values(ours))} | {".": -1, "": -1}
    return [np.fromiter((known.get(name, -1) for name in _values(ids)), np.int64, len(ids)) for ids in (ours, theirs)]


def _places(*tables: Labels) -> list[np.ndarray]:
    """Chromosome and position as one number. "chr1" is "1"."""
    known: dict[str, int] = {}
    places = []
    for table in tables:
        names, edges = chromosome_runs(table["CHROM"])
        codes = [known.setdefault(name, len(known)) for name in names]
        places.append((np.repeat(codes, np.diff(edges)) << 40) + table["POS"])
    return places


def _join(keys: list[np.ndarray], most: int) -> tuple[np.ndarray, np.ndarray]:
    """All pairs of indices with equal keys, but for keys below 0 and those that either side has over `most` times."""
    ours, theirs = keys
    candidates = np.flatnonzero(np.isin(theirs, ours) & (theirs >= 0))
    candidates = candidates[np.argsort(theirs[candidates], kind="stable")]
    first, last = (np.searchsorted(theirs[candidates], ours, side) for side in ("left", "right"))
    _, inverse, repeats = np.unique(ours, return_inverse=True, return_counts=True)
    counts = np.where(np.maximum(last - first, repeats[inverse]) <= most, last - first, 0)
    left = np.repeat(np.arange(len(ours)), counts)
    return left, candidates[first[left] + np.arange(len(left)) - (np.cumsum(counts) - counts)[left]]


def _related(ours: Labels, theirs: Labels, left: np.ndarray, right: np.ndarray) -> _Pairs:
    """The pairs, the closest agreement first. An allele that PLINK never saw, "0", agrees with any."""
    known: dict[str, int] = {}
    ref, alt = (_allele_codes(ours[name][left], known) for name in ("REF", "ALT"))
    given = np.array([_allele_codes(theirs[name][right], known) for name in ("REF", "ALT")])
    mirrored = np.where((given >= 0) & (given < 4) & (given < 4).all(axis=0), 3 - given, given)

    def agree(their_ref: np.ndarray, their_alt: np.ndarray) -> np.ndarray:
        equal = np.array([ref == their_ref, alt == their_alt])
        unknown = np.array([np.minimum(ref, their_ref), np.minimum(alt, their_alt)]) == _UNKNOWN
        return (equal | unknown).all(axis=0) & (equal & ~unknown).any(axis=0)

    ways = [agree(*alleles) for alleles in (given, given[::-1], mirrored, mirrored[::-1])]
    relation = np.select(ways, [SAME, SWAPPED, FLIPPED, FLIPPED_AND_SWAPPED], OTHER_ALLELES)
    # AT>A and A>AT are different variants. Only a shared ID, with both alleles known, makes them one.
    renamed = ours["ID"][left] != theirs["ID"][right]
    indel = np.maximum(np.maximum(ref, alt), given.max(axis=0)) > 3
    doubtful = renamed | (ours["ID"][left] == ".") | (given.min(axis=0) < 0)
    relation[indel & doubtful & (relation != SAME)] = OTHER_ALLELES
    return _Pairs(left, right, relation).take(np.lexsort((renamed, relation)))


def _allele_codes(alleles: np.ndarray, known: dict[str, int]) -> np.ndarray:
    """A number for each allele, whatever its case. `known` gathers those that are not single bases."""
    known |= _ALLELES
    return np.fromiter((known.setdefault(a.upper(), len(known)) for a in _values(alleles)), np.int64, len(alleles))
