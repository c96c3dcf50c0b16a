"""Ancestry components from raw genotypes: filter, prune, set relatives aside, fit, and put everyone on one scale."""

from __future__ import annotations

import numbers
from dataclasses import dataclass, replace

import numpy as np

from bigpca.blocks.base import EVERY
from bigpca.errors import InputError
from bigpca.fit.fitting import fit, request_for
from bigpca.fit.projecting import scores as plain_scores
from bigpca.fit.settings import Settings
from bigpca.genetics.ancestry_result import Ancestry
from bigpca.genetics.eigenvec import unit_scores
from bigpca.genetics.filters import Filters, apply_filters
from bigpca.genetics.kinship import Kinship, related_pairs
from bigpca.genetics.least_squares import place
from bigpca.genetics.long_range import Region, long_range_regions
from bigpca.genetics.pruning import Window, prune
from bigpca.genetics.shrinkage import shrinkage
from bigpca.genetics.unrelated import unrelated
from bigpca.model.model import Model
from bigpca.outputs.arrays import to_numpy
from bigpca.passes.runner import Passes
from bigpca.planner.fitting import plan_fit
from bigpca.sources.base import Source
from bigpca.sources.kept_codes import KeptCodes

DEFAULT_FILTERS = {"maf": 0.01, "geno": 0.1, "mind": 0.1}
_NOISY_KINSHIP = 2000  # With fewer variants, chance alone takes some unrelated pairs to the second degree.
_FEWEST_FOR_KINSHIP = 500  # With fewer, it takes most samples there.
_OUTLIER_COMPONENTS = 10


@dataclass(frozen=True)
class Steps:
    """The parameters of `bigpca.ancestry` of the same names. None, or no rounds, skips a step."""

    ld_r2: float | None = 0.2
    ld_window: int | str | None = None
    king_cutoff: float | None = 0.0884
    long_range_rounds: int = 5
    outlier_sd: float | None = 6.0

    def __post_init__(self) -> None:
        Window.of(self.ld_window)
        for name, most in (("ld_r2", 1), ("king_cutoff", 0.5), ("outlier_sd", np.inf)):
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, numbers.Real | None):
                raise TypeError(f"{name} must be a number, or None to skip that step, not {value!r}.")
            if value is not None and not 0 < float(value) < most:
                limits = f"between 0 and {most}" if most < np.inf else "above 0"
                raise InputError(f"{name} (--{name.replace('_', '-')}) must be {limits}, not {value}.")
        if not isinstance(self.long_range_rounds, numbers.Integral):
            raise TypeError(f"long_range_rounds must be a whole number, not {self.long_range_rounds!r}.")
        if self.long_range_rounds < 0:
            raise InputError(f"long_range_rounds cannot be negative, and is {self.long_range_rounds}.")


def find_ancestry(source: Source, filters: Filters, steps: Steps, settings: Settings, passes: Passes) -> Ancestry:
    """Run every step. `filters` are taken as they are, without `DEFAULT_FILTERS`."""
    if not source.traits.genotypes:
        raise InputError(
            "Ancestry needs genotypes: .bed, .pgen, VCF, BCF or VCF Zarr. If this array holds allele counts, add "
            "--genotypes (genotypes=True)."
        )
    settings.wanted(source.shape)
    filtered = apply_filters(source, filters, passes)
    run = _Run(filtered.source, steps, passes)
    run.prune()
    run.check_room(settings)  # Before the longest step.
    run.set_relatives_aside()
    model = run.fit(settings)
    scores = run.scores(model)
    outliers = run.outliers(scores, model)
    notes = *filtered.source.traits.notes, *run.notes, *_on_sharing(scores[run.fitted], model)
    model = replace(model, notes=notes, scatter=None)
    samples, variants = filtered.sample_status, filtered.variant_status
    passed_samples, passed_variants = np.flatnonzero(samples == ""), np.flatnonzero(variants == "")
    samples[passed_samples], samples[passed_samples[run.fitted]] = "related", "fitted"
    for status, mask in (("ld", EVERY), ("long_range_ld", run.independent), ("used", run.used)):
        variants[passed_variants[mask]] = status
    return Ancestry(model, scores, outliers, run.kinship, tuple(run.regions), source, samples, variants)


class _Run:
    """What the steps have found so far. Masks are of the samples and variants that passed the filters."""

    def __init__(self, source: Source, steps: Steps, passes: Passes) -> None:
        self.source, self.steps, self.passes = source, steps, passes
        self.fitted, self.independent = (np.ones(length, bool) for length in source.shape)
        self.used, self.kinship = self.independent, Kinship.empty()
        self.regions: list[Region] = []
        self.notes: list[str] = []

    def prune(self) -> None:
        if (r2 := self.steps.ld_r2) is not None:
            window = Window.of(self.steps.ld_window)
            self.used = self.independent = prune(self.source, window, r2, self.passes)
            self.notes.append(f"Pruned {_counted(np.sum(~self.used), 'variant')} with r² above {r2:g} within {window}.")

    def set_relatives_aside(self) -> None:
        if (cutoff := self.steps.king_cutoff) is None:
            return
        view = self._view(None)  # Unpruned, two carriers of one large inversion could pass for relatives.
        if view.shape[1] < _FEWEST_FOR_KINSHIP:
            raise InputError(
                f"Only {_counted(view.shape[1], 'variant')} passed the filters and pruning, and under "
                f"{_FEWEST_FOR_KINSHIP} cannot tell relatives from chance. Give --no-kinship (king_cutoff=None)."
            )
        self.kinship = related_pairs(view, cutoff, self.passes)
        self.fitted = unrelated(self.kinship, view.shape[0])
        pairs, aside = _counted(len(self.kinship), "pair"), _counted(np.sum(~self.fitted), "relative")
        projected = f" Projected {aside}, whom the fit leaves out." * bool(len(self.kinship))
        self.notes.append(f"Found {pairs} with a kinship above {cutoff:g}, on {view.shape[1]:,} variants.{projected}")
        if len(self.kinship) and view.shape[1] < _NOISY_KINSHIP:
            self.notes.append("With so few variants some pairs may be chance. --no-kinship fits on all samples.")

    def check_room(self, settings: Settings) -> None:
        """Refuse a fit for which too few samples or variants are left, or that the budget cannot hold."""
        samples, variants, count = int(self.fitted.sum()), int(self.used.sum()), settings.n_components
        if min(samples - 1, variants) < (count if isinstance(count, numbers.Integral) else 1):
            raise InputError(
                f"{samples:,} samples and {variants:,} variants are left, too few for {count} components. "
                f"{' '.join((*self.source.traits.notes, *self.notes))} Ask for fewer (-k), loosen the filters, or skip "
                "a step with --no-prune or --no-kinship."
            )
        view = self._view(self.fitted)
        plan_fit(request_for(view.storage, view.traits, settings), self.passes.resources(view))

    def fit(self, settings: Settings) -> Model:
        """Fit again while there are regions to remove, and rounds left."""
        rounds = self.steps.long_range_rounds
        while True:
            self.check_room(settings)
            model = fit(self._view(self.fitted), settings, self.passes)
            regions, inside = long_range_regions(model) if self.steps.long_range_rounds else ([], self.used)
            if not (regions and rounds):
                self._note_regions(regions)
                return model
            del model  # The next fit may need its memory.
            rounds, self.regions, self.used = rounds - 1, self.regions + regions, self.used.copy()
            self.used[np.flatnonzero(self.used)[inside]] = False

    def scores(self, model: Model) -> np.ndarray:
        """The fitted samples' own scores, and the relatives' on the same scale.

        A fit follows its samples' noise, which makes up the share 1 − ρ of their scores, for shrinkage ρ. A relative
        has 2φ of each fitted kinsman's noise, so its plain score is ρ × its due + (1 − ρ) × Σ 2φ × the kinsman's score.
        """
        scores = np.zeros((len(self.fitted), model.n_components))
        scores[self.fitted] = to_numpy(plain_scores(self._view(self.fitted), model, self.passes), self.passes)
        if not self.fitted.all():
            pairs, factors, borrowed = self.kinship, shrinkage(model), np.zeros(scores.shape)
            for ours, theirs in ((pairs.first, pairs.second), (pairs.second, pairs.first)):
                mixed = self.fitted[theirs]
                np.add.at(borrowed, ours[mixed], 2 * pairs.kinship[mixed, None] * scores[theirs[mixed]])
            found = place(self._view(~self.fitted), model, self.passes).scores
            scores[~self.fitted] = (found - (1 - factors) * borrowed[~self.fitted]) / factors
        return scores

    def outliers(self, scores: np.ndarray, model: Model) -> np.ndarray:
        if (limit := self.steps.outlier_sd) is None:
            return np.zeros(len(scores), bool)
        leading = np.flatnonzero(model.variances[:_OUTLIER_COMPONENTS] > 0)
        far = np.any(np.abs(scores[:, leading]) > limit * np.sqrt(model.variances[leading]), axis=1)
        flagged = _counted(far.sum(), "outlier")
        self.notes.append(f"Flagged {flagged}, over {limit:g} SD out on one of PC1–{len(leading)}, and removed none.")
        return far

    def _view(self, samples: np.ndarray | None) -> Source:
        view = self.source.select(features=self.used).select(samples=samples)
        if view.storage.kind == "packed" and 4 * view.shape[1] < self.source.shape[1]:  # Else passes read much to skip.
            return KeptCodes(view)
        return view

    def _note_regions(self, remaining: list[Region]) -> None:
        if self.regions:
            count = np.sum(self.independent & ~self.used)
            self.notes.append(f"Removed {count:,} variants in long-range LD and fitted again: {_few(self.regions)}.")
        if remaining:
            self.notes.append(f"Long-range LD remains at {_few(remaining)}. Raise --long-range-rounds to remove it.")


def _on_sharing(scores: np.ndarray, model: Model) -> list[str]:
    """The loadings of a component that one sample drives are largely that sample's genotypes."""
    driven = [f"PC{i + 1}" for i in np.flatnonzero(np.max(unit_scores(scores, model) ** 2, axis=0) > 0.25)]
    advice = "whose genotypes the loadings reveal. Remove the outliers and run again before you share the model."
    return [f"Over a quarter of {', '.join(driven)} is one sample, {advice}"] if driven else []


def _few(regions: list[Region]) -> str:
    return ", ".join(map(str, regions[:6])) + f" and {len(regions) - 6} more" * (len(regions) > 6)


def _counted(count: int | np.integer, noun: str) -> str:
    return f"{count:,} {noun}{'s' * int(count != 1)}"
