"""Which samples and variants enter a fit: PLINK's filters, in PLINK 2's order."""

from __future__ import annotations

import numbers
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Literal

import numpy as np

from bigpca.blocks.base import EVERY, FEATURES, SAMPLES
from bigpca.engine.runner import Runner
from bigpca.errors import InputError
from bigpca.genetics.calls import count_calls
from bigpca.genetics.chromosomes import HUMAN_AUTOSOMES, autosomal
from bigpca.genetics.lists import Listed, in_regions, listed_samples, listed_variants
from bigpca.genetics.quality import refuse_lost_calls
from bigpca.io.labels import TEXT, Labels
from bigpca.io.source import Source
from bigpca.notes import Note

REASONS = ("", "chromosome", "extract", "exclude", "region", "keep", "remove", "mind", "geno", "maf")
_NOUNS = ("sample", "variant")
_SLACK = 2.0**-44  # A rate that equals its threshold passes, however the two were rounded.


@dataclass(frozen=True, eq=False)
class Filters:
    """What to leave out. None is not applied. A list is the path of a file, or the names themselves.

    Attributes
    ----------
    maf
        Leave out variants whose minor allele frequency is below this.
    geno, mind
        Leave out variants, and samples, whose share of missing calls is above this.
    keep, remove
        Lists of samples: IIDs, or (FID, IID) pairs.
    extract, exclude
        Lists of variant IDs.
    exclude_regions
        A list of regions: (chromosome, start, end), or "6:25000000-35000000". Both ends are inside.
    autosomes
        The pairs of autosomes that the species has. X, Y and MT are always left out; this says which numbers they are.
        By default the file decides, or is refused if it leaves a doubt.
    """

    maf: float | None = None
    geno: float | None = None
    mind: float | None = None
    keep: Listed | None = None
    remove: Listed | None = None
    extract: Listed | None = None
    exclude: Listed | None = None
    exclude_regions: Listed | None = None
    autosomes: int | None = None

    def __post_init__(self) -> None:
        for name, most in (("maf", 0.5), ("geno", 1), ("mind", 1)):
            value = getattr(self, name)
            if value is not None and not isinstance(value, numbers.Real):
                raise TypeError(f"{name} must be a number or None, not {value!r}.")
            if value is not None and not 0 <= float(value) <= most:
                raise InputError(f"{name} (--{name}) is a share from 0 to {most}, such as 0.05, and cannot be {value}.")
        if self.autosomes is not None and not isinstance(self.autosomes, numbers.Integral):
            raise TypeError(f"autosomes must be a whole number or None, not {self.autosomes!r}.")
        if self.autosomes is not None and self.autosomes < 1:
            raise InputError(f"autosomes (--autosomes) counts pairs of chromosomes, and cannot be {self.autosomes}.")

    @property
    def given(self) -> list[str]:
        """The options that are set, as the command line spells them."""
        return [f"--{f.name.replace('_', '-')}" for f in fields(self) if getattr(self, f.name) is not None]


@dataclass(frozen=True, eq=False)
class Filtered:
    """The view that is left, and for each sample and variant of the input the index in `REASONS` of why it is not."""

    source: Source
    sample_reasons: np.ndarray
    variant_reasons: np.ndarray

    @cached_property
    def sample_status(self) -> np.ndarray:
        """For each sample of the input: "" if it is kept, else "keep", "remove" or "mind"."""
        return np.array(REASONS, TEXT)[self.sample_reasons]

    @cached_property
    def variant_status(self) -> np.ndarray:
        """For each variant of the input: "", or "chromosome", "extract", "exclude", "region", "geno" or "maf"."""
        return np.array(REASONS, TEXT)[self.variant_reasons]


def apply_filters(source: Source, filters: Filters, runner: Runner) -> Filtered:
    """Chromosomes and lists first, then `mind` over the variants left, then `geno` and `maf` over the samples left.

    The rates take one pass, or two if `mind` drops a sample. Each sample and variant counts under its first reason.
    """
    if not source.traits.genotypes and filters.given:
        raise InputError(
            f"{filters.given[0]} filters genotypes, and the input is not genotypes. Leave it out, or add --genotypes "
            "(genotypes=True) if the values are allele counts."
        )
    sieve = _Sieve(source)
    sieve.by_chromosome(filters.autosomes)
    sieve.by_lists(filters)
    sieve.by_rates(filters, runner)
    return Filtered(sieve.view(), *sieve.reasons)


def for_fit(source: Source) -> Source:
    """`source` without its sex chromosomes and mitochondria, if it is genotypes that say where they lie."""
    if not source.traits.genotypes:
        return source
    sieve = _Sieve(source)
    sieve.by_chromosome(None)
    return sieve.view()


class _Sieve:
    """The reasons found so far for leaving out each sample and variant of `source`."""

    def __init__(self, source: Source) -> None:
        self.source, self.reasons = source, [np.zeros(length, np.uint8) for length in source.shape]
        self.notes: list[Note] = []
        self.autosomes = source.traits.autosomes

    def values(self) -> Source:
        """What is left, without labels: a view would otherwise hold those of the whole input too."""
        samples, variants = (reasons == 0 if reasons.any() else None for reasons in self.reasons)
        return self.source.described(Labels(), Labels()).select(features=variants).select(samples=samples)

    def view(self) -> Source:
        if not self.notes:
            return self.source
        kept = (reasons == 0 if reasons.any() else EVERY for reasons in self.reasons)
        labels = [self.source.labels(axis).take(index) for axis, index in enumerate(kept)]
        return self.values().described(*labels, autosomes=self.autosomes).noted(*self.notes)

    def by_chromosome(self, autosomes: int | None) -> None:
        if self.source.traits.genotypes and "CHROM" in self.source.features.columns:
            mask, count = autosomal(self.source, autosomes)
            if not mask.any():
                raise InputError(
                    "All the variants are on X, Y or MT, which a fit leaves out. Give autosomal variants, or "
                    "--autosomes if the species has more than 22 pairs."
                )
            self._drop(FEATURES, ~mask, "chromosome", "on X, Y or MT", "change")
            if count != (self.autosomes or HUMAN_AUTOSOMES):
                self.notes.append(Note(f"Chromosomes numbered up to {count} are taken as autosomes."))
            self.autosomes = count  # What is left may no longer prove it.

    def by_lists(self, filters: Filters) -> None:
        for axis, name in ((FEATURES, "extract"), (FEATURES, "exclude"), (SAMPLES, "keep"), (SAMPLES, "remove")):
            if (listed := getattr(filters, name)) is not None:
                find = listed_samples if axis == SAMPLES else listed_variants
                mask, absent = find(listed, self.source.labels(axis), f"--{name}")
                wanted = name in ("extract", "keep")
                self._drop(axis, mask != wanted, name, f"{'not ' * wanted}in the list for --{name}")
                if absent:
                    text = f"The input lacks {{count}} of the list for --{name}."
                    self.notes.append(Note(text, count=absent, noun=_NOUNS[axis]))
        if filters.exclude_regions is not None:
            inside = in_regions(filters.exclude_regions, self.source.features)
            self._drop(FEATURES, inside, "region", "in the regions of --exclude-regions")

    def by_rates(self, filters: Filters, runner: Runner) -> None:
        mind, geno = (None if rate == 1 else rate for rate in (filters.mind, filters.geno))
        calls = None
        if mind is not None:
            calls = count_calls(self.values(), runner, by_sample=True)
            over = self._spread(SAMPLES, calls.gaps > mind * (1 + _SLACK) * len(calls.called))
            if np.all(over | (self.reasons[SAMPLES] > 0)):
                refuse_lost_calls(self.view(), runner)  # Then a looser filter is no remedy.
            self._drop(SAMPLES, over, "mind", f"with over {100 * mind:g}% of calls missing (--mind)")
            calls = None if over.any() else calls
        if geno is None and not filters.maf:
            return
        calls, n = calls or count_calls(self.values(), runner, by_sample=False), np.sum(self.reasons[SAMPLES] == 0)
        minor = np.minimum(calls.alleles, 2 * calls.called - calls.alleles)
        rare = self._spread(FEATURES, minor < ((filters.maf or 0) - _SLACK) * 2 * calls.called)
        if geno is not None:
            over = self._spread(FEATURES, n - calls.called > geno * (1 + _SLACK) * n)
            self._drop(FEATURES, over, "geno", f"with over {100 * geno:g}% of calls missing (--geno)")
        if filters.maf:
            self._drop(FEATURES, rare, "maf", f"with a minor allele frequency under {filters.maf:g} (--maf)")

    def _spread(self, axis: int, mask: np.ndarray) -> np.ndarray:
        """A mask of the view as one of the input."""
        whole = self.reasons[axis] == 0
        whole[whole.copy()] = mask
        return whole

    def _drop(
        self, axis: int, mask: np.ndarray, reason: str, why: str, kind: Literal["change", "remark"] = "remark"
    ) -> None:
        reasons = self.reasons[axis]
        mask = mask & (reasons == 0)
        reasons[mask] = REASONS.index(reason)
        if mask.any():
            self.notes.append(Note(f"Left out {{count}} {why}.", kind, int(mask.sum()), _NOUNS[axis]))
        if reasons.all():
            names = self.source.labels(axis).names if reason in ("keep", "extract") else None
            remedy = "Loosen them." if names is None else f"Name them as the input does, like {str(names[0])!r}."
            raise InputError(f"The filters leave no {_NOUNS[axis]}s. {' '.join(map(str, self.notes))} {remedy}")
