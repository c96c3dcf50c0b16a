"""PLINK's filters of samples and variants, applied in PLINK 2's order."""

from __future__ import annotations

import numbers
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Literal

import numpy as np

from bigpca.blocks.base import EVERY, FEATURES, SAMPLES
from bigpca.engine.runner import Runner
from bigpca.errors import InputError
from bigpca.genetics.calls import CallCounts, count_calls
from bigpca.genetics.chromosomes import HUMAN_AUTOSOMES, autosomal
from bigpca.genetics.lists import Listed, in_regions, listed_samples, listed_variants
from bigpca.genetics.quality import refuse_lost_calls
from bigpca.io.labels import TEXT, Labels
from bigpca.io.source import Source
from bigpca.notes import Note

# Why a sample or variant is left out. The first, at index 0, means that it is kept.
REASONS = ("", "chromosome", "extract", "exclude", "region", "keep", "remove", "mind", "geno", "maf")
_KEEPING_LISTS = ("extract", "keep")
_NOUNS = {SAMPLES: "sample", FEATURES: "variant"}
_ROUNDING = 2.0**-44  # A rate that equals its threshold passes, however the two were rounded.


@dataclass(frozen=True, eq=False)
class Filters:
    """The parameters of `bigpca.filter_genotypes` of the same names, validated. None is not applied."""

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
    """The view that passed the filters, and for each sample and variant of the input its index in `REASONS`."""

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
    """Filter by chromosomes and lists, then by `mind` over the variants left, then by `geno` and `maf`.

    The rates take one pass, or two if `mind` drops a sample. Each sample and variant counts under its first reason.
    """
    if source.traits.field != "genotypes" and filters.given:
        raise InputError(
            f"{filters.given[0]} filters genotypes, and the input is not genotypes. Leave it out, or add --genotypes "
            "(genotypes=True) if the values are allele counts."
        )
    filtering = _Filtering(source)
    filtering.by_chromosome(filters.autosomes)
    filtering.by_list(FEATURES, "extract", filters.extract)
    filtering.by_list(FEATURES, "exclude", filters.exclude)
    filtering.by_list(SAMPLES, "keep", filters.keep)
    filtering.by_list(SAMPLES, "remove", filters.remove)
    filtering.by_regions(filters.exclude_regions)
    counts = filtering.by_sample_rate(filters.mind, runner)
    filtering.by_variant_rates(filters.geno, filters.maf, counts, runner)
    return Filtered(filtering.view(), filtering.reasons[SAMPLES], filtering.reasons[FEATURES])


def autosomal_variants(source: Source) -> Source:
    """`source` without its sex chromosomes and mitochondria, if it is genotypes that name their chromosomes."""
    if source.traits.field != "genotypes":
        return source
    filtering = _Filtering(source)
    filtering.by_chromosome(None)
    return filtering.view()


class _Filtering:
    """Filters being applied to `source`. `reasons[axis]` has each sample's or variant's index in `REASONS` so far."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.reasons = [np.zeros(length, np.uint8) for length in source.shape]
        self.notes: list[Note] = []
        self.autosomes = source.traits.autosomes

    def by_chromosome(self, autosomes: int | None) -> None:
        """Drop the variants on X, Y and MT."""
        if self.source.traits.field != "genotypes" or "CHROM" not in self.source.features.columns:
            return
        mask, count = autosomal(self.source, autosomes)
        if not mask.any():
            raise InputError(
                "All the variants are on X, Y or MT, which a fit leaves out. Give autosomal variants, or "
                "--autosomes if the species has more than 22 pairs."
            )
        self._drop(FEATURES, ~mask, "chromosome", "on X, Y or MT", "change")
        if count != (self.autosomes or HUMAN_AUTOSOMES):
            self.notes.append(Note(f"Chromosomes numbered up to {count} are taken as autosomes."))
        self.autosomes = count  # The view records it, because the variants that are left may no longer prove it.

    def by_list(self, axis: int, option: str, listed: Listed | None) -> None:
        """Keep or drop the samples or variants in the list that was given for `option`."""
        if listed is None:
            return
        find = listed_samples if axis == SAMPLES else listed_variants
        mask, absent = find(listed, self.source.labels(axis), f"--{option}")
        if option in _KEEPING_LISTS:
            self._drop(axis, ~mask, option, f"not in the list for --{option}")
        else:
            self._drop(axis, mask, option, f"in the list for --{option}")
        if absent:
            text = f"The input lacks {{count}} of the list for --{option}."
            self.notes.append(Note(text, count=absent, noun=_NOUNS[axis]))

    def by_regions(self, regions: Listed | None) -> None:
        if regions is not None:
            inside = in_regions(regions, self.source.features)
            self._drop(FEATURES, inside, "region", "in the regions of --exclude-regions")

    def by_sample_rate(self, mind: float | None, runner: Runner) -> CallCounts | None:
        """Drop the samples that lack over `mind` of their calls. Returns the counts, if they hold for what is left."""
        if mind is None or mind == 1:
            return None
        counts = count_calls(self._unlabelled(), runner, by_sample=True)
        over = self._on_input(SAMPLES, counts.missing > mind * (1 + _ROUNDING) * len(counts.called))
        if np.all(over | (self.reasons[SAMPLES] > 0)):
            refuse_lost_calls(self.view(), runner)  # If that is why no sample is left, a looser filter is no remedy.
        self._drop(SAMPLES, over, "mind", f"with over {100 * mind:g}% of calls missing (--mind)")
        return None if over.any() else counts

    def by_variant_rates(
        self, geno: float | None, maf: float | None, counts: CallCounts | None, runner: Runner
    ) -> None:
        """Drop the variants that lack over `geno` of their calls or are rarer than `maf`. It counts if it has to."""
        if geno == 1:
            geno = None
        if geno is None and not maf:
            return
        counts = counts or count_calls(self._unlabelled(), runner, by_sample=False)
        n = np.sum(self.reasons[SAMPLES] == 0)
        minor = np.minimum(counts.alleles, 2 * counts.called - counts.alleles)
        rare = self._on_input(FEATURES, minor < ((maf or 0) - _ROUNDING) * 2 * counts.called)  # Before any is dropped.
        if geno is not None:
            over = self._on_input(FEATURES, n - counts.called > geno * (1 + _ROUNDING) * n)
            self._drop(FEATURES, over, "geno", f"with over {100 * geno:g}% of calls missing (--geno)")
        if maf:
            self._drop(FEATURES, rare, "maf", f"with a minor allele frequency under {maf:g} (--maf)")

    def view(self) -> Source:
        """The samples and variants that are left, with their labels and the notes."""
        if not self.notes:
            return self.source
        samples = self.source.samples.take(self._kept(SAMPLES))
        variants = self.source.features.take(self._kept(FEATURES))
        return self._unlabelled().with_metadata(samples, variants, autosomes=self.autosomes).with_notes(*self.notes)

    def _unlabelled(self) -> Source:
        """What is left, without labels. A view of a labelled source would also hold those of the whole input."""
        view = self.source.with_metadata(Labels(), Labels())
        if self.reasons[FEATURES].any():
            view = view.select(features=self._kept(FEATURES))
        if self.reasons[SAMPLES].any():
            view = view.select(samples=self._kept(SAMPLES))
        return view

    def _kept(self, axis: int) -> np.ndarray | slice:
        """An index of what is left. If that is everything it is a slice, which copies no labels."""
        return self.reasons[axis] == 0 if self.reasons[axis].any() else EVERY

    def _on_input(self, axis: int, mask: np.ndarray) -> np.ndarray:
        """Turn a mask of what is left into a mask of the whole input."""
        whole = np.zeros(len(self.reasons[axis]), bool)
        whole[self._kept(axis)] = mask
        return whole

    def _drop(
        self, axis: int, mask: np.ndarray, reason: str, why: str, kind: Literal["change", "remark"] = "remark"
    ) -> None:
        """Give `reason` to those in `mask` that have none yet, and note `why`. Raises if nothing is left."""
        reasons = self.reasons[axis]
        mask = mask & (reasons == 0)
        reasons[mask] = REASONS.index(reason)
        if mask.any():
            self.notes.append(Note(f"Left out {{count}} {why}.", kind, int(mask.sum()), _NOUNS[axis]))
        if reasons.all():
            names = self.source.labels(axis).names if reason in _KEEPING_LISTS else None
            remedy = "Loosen them." if names is None else f"Name them as the input does, like {str(names[0])!r}."
            raise InputError(f"The filters leave no {_NOUNS[axis]}s. {' '.join(map(str, self.notes))} {remedy}")
