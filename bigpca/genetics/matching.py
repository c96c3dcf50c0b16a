"""Matching the variants of new genotypes to a model's, by ID or position and then by alleles.

Throughout, "ours" are the model's variants and "theirs" are the input's.
"""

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
from bigpca.notes import Note

# How the alleles of two variants relate: REF and ALT may be swapped, or flipped to the other strand.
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

    @property
    def swapped(self) -> np.ndarray:
        return np.isin(self.relation, (SWAPPED, FLIPPED_AND_SWAPPED))

    @property
    def flipped(self) -> np.ndarray:
        return np.isin(self.relation, (FLIPPED, FLIPPED_AND_SWAPPED))

    def take(self, index: np.ndarray) -> _Pairs:
        return _Pairs(*(part[index] for part in self))

    def one_to_one(self) -> _Pairs:
        """Return the pairs whose alleles agree. A variant that is in several stays in the first."""
        pairs = self.take(self.relation != OTHER_ALLELES)
        for side in (0, 1):
            pairs = pairs.take(np.sort(np.unique(pairs[side], return_index=True)[1]))
        return pairs


def match_variants(model: Model, source: Source) -> tuple[Model, Source]:
    """Return what `align_variants` does, for `transform`. Warn if many are absent, as they add nothing to a score."""
    matched, view = align_variants(model, source, Matching(ambiguous="flipped"))
    if matched.n_features < 0.95 * model.n_features:
        warnings.warn(
            f"Only {matched.n_features:,} of the model's {model.n_features:,} variants matched, so these scores are "
            "shrunk towards 0. bigpca.project (bigpca project) allows for absent variants.",
            stacklevel=2,
        )
    return matched, view


def align_variants(model: Model, source: Source, matching: Matching) -> tuple[Model, Source]:
    """Return a model and a view of `source` whose variants and counted alleles correspond one to one."""
    ours, theirs, total = model.features, source.features, model.n_features
    if matching.ambiguous != "drop":
        if _equal(ours, theirs):
            return model, source
        index = _in_order(ours, theirs)
        if index is not None:
            return model, source.select(features=index)
    pairs, found, counts = _pair(ours, theirs)
    swapped, flipped = pairs.swapped, pairs.flipped
    drop = {"keep": False, "drop": True, "auto": (swapped | flipped).any(), "flipped": flipped.any()}
    ref, alt = (_allele_codes(ours[name][pairs.ours], {}) for name in ("REF", "ALT"))
    ambiguous = (ref + alt == 3) & (np.minimum(ref, alt) >= 0)  # A/T or C/G.
    kept = ~(drop[matching.ambiguous] & ambiguous)
    used = int(kept.sum())
    report = (
        f"{used:,} of the model's {total:,} variants ({counts}): {np.sum(swapped & kept):,} with swapped alleles and "
        f"{flipped.sum():,} on the other strand. Left out {total - found:,} that are absent, "
        f"{found - len(kept):,} with other alleles and {len(kept) - used:,} that are A/T or C/G."
    )
    if used < max(1, matching.min_match * total):
        suspect = "the genome build and the variant IDs"
        if found > 2 * len(kept):
            suspect = (
                f"how alleles are coded (the model has {_first_alleles(ours)}, and the input {_first_alleles(theirs)}) "
                "and the build"
            )
        raise InputError(
            f"The genotypes match only {report} At least {matching.min_match:.0%} must match. Check {suspect}, or "
            "lower the limit with bigpca project --min-match."
        )
    pairs = pairs.take(np.flatnonzero(kept)[np.argsort(pairs.theirs[kept])])
    view = source.select(features=pairs.theirs).with_notes(Note(f"Matched {report}"))
    return _swap_alleles(model.on_features(pairs.ours), pairs.swapped, view.features), view


def _first_alleles(variants: Labels) -> str:
    return listing(f"{ref}/{alt}" for ref, alt in zip(variants["REF"][:3], variants["ALT"][:3], strict=True))


def _swap_alleles(model: Model, swapped: np.ndarray, features: Labels) -> Model:
    """Return the model that gives the same scores for input that holds 2 − x at the `swapped` variants."""
    mean, fill = (np.where(swapped, 2 - values, values) for values in (model.mean, model.fill))
    components = np.negative(model.components, out=model.components, where=swapped)  # `on_features` made a copy.
    return replace(model, components=components, mean=mean, fill=fill, features=features)


def _equal(ours: Labels, theirs: Labels) -> bool:
    return ours is theirs or all(np.array_equal(ours[name], theirs[name]) for name in _IDENTITY)


def _in_order(ours: Labels, theirs: Labels) -> np.ndarray | None:
    """Return where our variants are, if all are among theirs, unchanged and in order."""
    our_places, their_places = _places(ours, theirs)
    index = np.flatnonzero(np.isin(their_places, our_places))
    if len(index) <= len(our_places):
        return index if len(index) == len(our_places) and _equal(ours, theirs.take(index)) else None
    # They have further variants at some of our positions, so both lists are walked once.
    candidates = zip(_values(index), _identities(theirs, index), strict=True)
    found = np.empty(len(our_places), np.int64)
    for number, wanted in enumerate(_identities(ours, slice(None))):
        found[number] = next((at for at, variant in candidates if variant == wanted), -1)
        if found[number] < 0:
            return None
    return found


def _identities(variants: Labels, index: np.ndarray | slice) -> Iterator[tuple[Any, ...]]:
    """Yield the position, ID, alleles and chromosome of each variant at `index`."""
    return zip(*(_values(variants[name][index]) for name in _IDENTITY), strict=True)


def _pair(ours: Labels, theirs: Labels) -> tuple[_Pairs, int, str]:
    """Pair variants by ID or by position, whichever gives more.

    Return the pairs, how many of our variants were found with any alleles, and the count of each way in words.
    """
    our_places, their_places = _places(ours, theirs)
    known_places = [np.where(ours["POS"] > 0, our_places, -1), np.where(theirs["POS"] > 0, their_places, -1)]
    by_id = _related(ours, theirs, *_join(_id_numbers(ours["ID"], theirs["ID"]), 1))
    by_place = _related(ours, theirs, *_join(known_places, _MOST_AT_ONE_PLACE))
    agreeing = by_id.one_to_one()
    n_by_id, n_by_place = len(agreeing.ours), len(by_place.one_to_one().ours)
    pairs, others = (by_id, by_place) if n_by_id >= n_by_place else (by_place, by_id)
    # The other way adds the rest, such as unnamed variants, only if IDs and positions mostly agree.
    if n_by_id and np.mean(our_places[agreeing.ours] == their_places[agreeing.theirs]) > 0.9:
        pairs = _Pairs(*(np.concatenate(parts) for parts in zip(pairs, others, strict=True)))
    return pairs.one_to_one(), len(np.unique(pairs.ours)), f"{n_by_id:,} by ID, {n_by_place:,} by position"


def _values(column: np.ndarray) -> Iterator[Any]:
    """Yield the entries of `column` as Python objects, without holding them all at once."""
    for start in range(0, len(column), _CHUNK):
        yield from column[start : start + _CHUNK].tolist()


def _id_numbers(ours: np.ndarray, theirs: np.ndarray) -> list[np.ndarray]:
    """Return both columns of IDs as numbers. A placeholder, or an ID that we lack, is −1."""
    known = {name: number for number, name in enumerate(_values(ours))} | {".": -1, "": -1}
    return [np.fromiter((known.get(name, -1) for name in _values(ids)), np.int64, len(ids)) for ids in (ours, theirs)]


def _places(*tables: Labels) -> list[np.ndarray]:
    """Return for each table its variants' chromosome and position as one number. "chr1" is "1"."""
    known: dict[str, int] = {}
    places = []
    for table in tables:
        names, edges = chromosome_runs(table["CHROM"])
        codes = [known.setdefault(name, len(known)) for name in names]
        places.append((np.repeat(codes, np.diff(edges)) << 40) + table["POS"])
    return places


def _join(keys: list[np.ndarray], most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices on each side of all pairs of equal keys.

    Negative keys are left out, and so are those that either side has over `most` times.
    """
    ours, theirs = keys
    candidates = np.flatnonzero(np.isin(theirs, ours) & (theirs >= 0))
    candidates = candidates[np.argsort(theirs[candidates], kind="stable")]
    first, last = (np.searchsorted(theirs[candidates], ours, side) for side in ("left", "right"))
    _, inverse, repeats = np.unique(ours, return_inverse=True, return_counts=True)
    counts = np.where(np.maximum(last - first, repeats[inverse]) <= most, last - first, 0)
    left = np.repeat(np.arange(len(ours)), counts)
    return left, candidates[first[left] + np.arange(len(left)) - (np.cumsum(counts) - counts)[left]]


def _related(ours: Labels, theirs: Labels, left: np.ndarray, right: np.ndarray) -> _Pairs:
    """Return the pairs of our variants `left` and their variants `right`, the closest agreement first.

    An allele that PLINK never saw, "0", agrees with any.
    """
    known: dict[str, int] = {}
    ref, alt = (_allele_codes(ours[name][left], known) for name in ("REF", "ALT"))
    given = np.array([_allele_codes(theirs[name][right], known) for name in ("REF", "ALT")])
    complements = np.where((given >= 0) & (given < 4) & (given < 4).all(axis=0), 3 - given, given)

    def agree(their_ref: np.ndarray, their_alt: np.ndarray) -> np.ndarray:
        equal = np.array([ref == their_ref, alt == their_alt])
        unknown = np.array([np.minimum(ref, their_ref), np.minimum(alt, their_alt)]) == _UNKNOWN
        return (equal | unknown).all(axis=0) & (equal & ~unknown).any(axis=0)

    ways = [agree(*alleles) for alleles in (given, given[::-1], complements, complements[::-1])]
    relation = np.select(
        ways,
        [  # How the alleles of two variants relate: REF and ALT may be swapped, or flipped to the other strand.
            SAME,
            SWAPPED,
            FLIPPED,
            FLIPPED_AND_SWAPPED,
        ],
        OTHER_ALLELES,
    )
    # AT>A and A>AT are different variants. Only a shared ID, with both alleles known, makes them one.
    renamed = ours["ID"][left] != theirs["ID"][right]
    indel = np.maximum(np.maximum(ref, alt), given.max(axis=0)) > 3
    doubtful = renamed | (ours["ID"][left] == ".") | (given.min(axis=0) < 0)
    relation[indel & doubtful & (relation != SAME)] = OTHER_ALLELES
    return _Pairs(left, right, relation).take(np.lexsort((renamed, relation)))


def _allele_codes(alleles: np.ndarray, known: dict[str, int]) -> np.ndarray:
    """Return a number for each allele, whatever its case. `known` gathers those that are not single bases."""
    known |= _ALLELES
    return np.fromiter((known.setdefault(a.upper(), len(known)) for a in _values(alleles)), np.int64, len(alleles))
