"""Ancestry components from raw genotypes: filter, prune, set relatives aside, fit, and put everyone on one scale."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass, replace

import numpy as np

from bigpca.blocks.base import EVERY
from bigpca.engine.fit import fit, request_for
from bigpca.engine.output.arrays import to_numpy
from bigpca.engine.planner.fit import plan_fit
from bigpca.engine.runner import Runner
from bigpca.engine.settings import Settings
from bigpca.engine.transform import scores as plain_scores
from bigpca.errors import InputError, TooLittleMemory
from bigpca.genetics import outliers
from bigpca.genetics.ancestry_result import SCORED, Ancestry
from bigpca.genetics.filters import Filters, apply_filters
from bigpca.genetics.formats.kept_codes import KeptCodes
from bigpca.genetics.kinship import Kinship, related_pairs, unrelated, without_excess_heterozygosity
from bigpca.genetics.least_squares import place, shrinkage
from bigpca.genetics.memory import MORE_KERNELS, held_beside_fits, plan_writing, require_ancestry_memory, variant_bytes
from bigpca.genetics.outliers import Region, long_range_regions
from bigpca.genetics.pruning import Window, prune
from bigpca.genetics.quality import refuse_lost_calls
from bigpca.genetics.weights import DO_NOT_SHARE, on_revealing
from bigpca.io.labels import Labels
from bigpca.io.source import Source
from bigpca.model.model import Model
from bigpca.notes import anonymous
from bigpca.words import counted, few

DEFAULT_FILTERS = {"maf": 0.01, "geno": 0.1, "mind": 0.1}
_NOISY_KINSHIP = 2000  # With fewer variants, chance alone takes some unrelated pairs to the second degree.
_FEWEST_FOR_KINSHIP = 500  # With fewer, it takes most samples there.
_OUTLIER_ROUNDS = 5
_FEW_OUTLIERS = 3  # So many may leave the fit, or a hundredth of the samples.
DEFAULT_COMPONENTS = 10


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


def find_ancestry(
    source: Source,
    filters: Filters,
    steps: Steps,
    settings: Settings,
    runner: Runner,
    default: int | None = DEFAULT_COMPONENTS,
) -> Ancestry:
    """Run every step. `filters` are taken as they are, without `DEFAULT_FILTERS`.

    Where `settings` give no number of components it is `default`, or all that the samples and variants left can
    have if that is fewer or `default` is None.
    """
    if not source.traits.genotypes:
        raise InputError(
            "Ancestry needs genotypes: .bed, .pgen, VCF, BCF or VCF Zarr. If this array holds allele counts, add "
            "--genotypes (genotypes=True)."
        )
    settings.wanted(source.shape)
    with runner.holding(MORE_KERNELS if runner.runtime.whole_process else 0):
        resources = runner.resources(source)
        try:
            return _find_ancestry(source, filters, steps, settings, runner, default)
        except TooLittleMemory:  # How many variants the later steps get is not known yet, so name a budget for all.
            most = max(1, min(source.shape[0] - 1, source.shape[1]))
            count = settings.n_components or min(default or most, most)
            window, kinship = Window.of(steps.ld_window) if steps.ld_r2 else None, steps.king_cutoff is not None
            require_ancestry_memory(source, window, kinship, replace(settings, n_components=count), resources)
            raise


def _find_ancestry(
    source: Source, filters: Filters, steps: Steps, settings: Settings, runner: Runner, default: int | None
) -> Ancestry:
    filtered = apply_filters(source, filters, runner)
    copied = filtered.source.shape[1] if filtered.source.shape[1] < source.shape[1] else 0
    with runner.holding(copied * variant_bytes(source)):
        refuse_lost_calls(filtered.source, runner)  # Such samples may pass for relatives, whom no fit would check.
        run = _Run(filtered.source, steps, settings, default, runner)
        run.prune()
        used, k = int(run.used.sum()), run.components()
        with runner.holding(held := held_beside_fits(source, used, k)):
            run.check_room()  # Before the longest step.
            plan_writing(source, used, k, runner.resources(source))
        run.set_relatives_aside()
        with runner.holding(held):
            model, scores, flagged = run.fit_without_outliers()
    run.note_regions()
    run.note_outliers(flagged, model)
    if (uncalled := np.isnan(scores[:, 0])).any():
        run.notes.append(f"The scores of {counted(uncalled.sum(), 'sample')} with too few calls are NA.")
    run.note_privacy(scores, model)
    model = replace(model, notes=(*anonymous(filtered.source.traits.records), *run.notes), scatter=None)
    samples, variants = filtered.sample_status, filtered.variant_status
    passed_samples, passed_variants = np.flatnonzero(samples == ""), np.flatnonzero(variants == "")
    masks = np.ones(len(scores), bool), run.excess_het, run.unrelated, run.fitted, uncalled
    for status, mask in zip(SCORED, masks, strict=True):
        samples[passed_samples[mask]] = status
    for status, mask in (("ld", EVERY), ("long_range_ld", run.independent), ("used", run.used)):
        variants[passed_variants[mask]] = status
    return Ancestry(model, scores, flagged, run.kinship, run.regions, source, samples, variants)


class _Run:
    """What the steps have found so far. Masks are of the samples and variants that passed the filters."""

    def __init__(self, source: Source, steps: Steps, settings: Settings, default: int | None, runner: Runner) -> None:
        self.source, self.steps, self.settings, self.default, self.runner = source, steps, settings, default, runner
        self.unrelated, self.independent = (np.ones(length, bool) for length in source.shape)
        self.fitted, self.used = self.unrelated, self.independent
        self.excess_het = ~self.unrelated
        self.kinship, self.rounds_left = Kinship.empty(), steps.long_range_rounds
        self.regions: tuple[Region, ...] = ()
        self.remaining: list[Region] = []  # Those that the last fit still had.
        self.notes: list[str] = []

    def prune(self) -> None:
        if (r2 := self.steps.ld_r2) is not None:
            window = Window.of(self.steps.ld_window)
            self.used = self.independent = prune(self.source, window, r2, self.runner)
            self.notes.append(f"Pruned {counted(np.sum(~self.used), 'variant')} with r² above {r2:g} within {window}.")

    def set_relatives_aside(self) -> None:
        if (cutoff := self.steps.king_cutoff) is None:
            return
        view = self._view(None, Labels())  # Unpruned, two carriers of one large inversion could pass for relatives.
        if view.shape[1] < _FEWEST_FOR_KINSHIP:
            raise InputError(
                f"Only {counted(view.shape[1], 'variant')} passed the filters and pruning, and under "
                f"{_FEWEST_FOR_KINSHIP} cannot tell relatives from chance. {self._so_far()} Loosen those steps, or "
                "give --no-kinship (king_cutoff=None)."
            )
        found = related_pairs(view, cutoff, self.runner)
        self.kinship, self.excess_het = without_excess_heterozygosity(found, view.shape[0], cutoff)
        # A sample that is projected anyway must not push its relatives out of the fit.
        rivals = self.kinship.take(~(self.excess_het[self.kinship.first] | self.excess_het[self.kinship.second]))
        kept = unrelated(rivals, view.shape[0])
        self.fitted = self.unrelated = kept & ~self.excess_het
        if self.excess_het.any():
            self.notes.append(
                f"Projected {counted(self.excess_het.sum(), 'sample')} so heterozygous as to seem related to "
                "strangers, which is a sign of contaminated DNA. See the status excess_het in samples.tsv."
            )
        pairs, aside = counted(len(self.kinship), "pair"), counted(np.sum(~kept), "relative")
        projected = f" Projected {aside}, whom the fit leaves out." * bool(len(rivals))
        self.notes.append(f"Found {pairs} with a kinship above {cutoff:g}, on {view.shape[1]:,} variants.{projected}")
        if len(self.kinship) and view.shape[1] < _NOISY_KINSHIP:
            self.notes.append("With so few variants some pairs may be chance. --no-kinship fits on all samples.")

    def components(self) -> int:
        """The most components that a fit on what is left will have."""
        return self._settings().wanted((int(self.fitted.sum()), int(self.used.sum()))).count

    def check_room(self) -> None:
        """Refuse a fit that the budget cannot hold."""
        settings, view = self._settings(), self._view(self.fitted, Labels())
        plan_fit(request_for(view.storage, view.traits, settings), self.runner.resources(view))

    def fit_without_outliers(self) -> tuple[Model, np.ndarray, np.ndarray]:
        """The model, everyone's scores, and a mask of the outliers.

        A sample that drives a component would have its genotypes in the model, so it is projected like a relative.
        Where others keep taking its place, that would wear a population away, and all are fitted after all.
        """
        start = vars(self).copy()  # Masks are replaced, never changed in place.
        model, scores, flagged = self.fit()
        most = min(max(_FEW_OUTLIERS, model.n_samples // 100), model.n_samples - model.n_components - 1)
        for refits in range(_OUTLIER_ROUNDS + 1):
            driving = np.zeros(len(scores), bool)
            driving[self.fitted] = outliers.driving(scores[self.fitted], model)
            if self.steps.outlier_sd is None or not driving.any():
                break
            if refits == _OUTLIER_ROUNDS or np.sum(driving | self.unrelated & ~self.fitted) > most:
                if refits:
                    vars(self).update(start)
                    model, scores, flagged = self.fit()
                break
            self.fitted, earlier = self.fitted & ~driving, flagged | driving
            del model  # The next fit may need its memory.
            model, scores, flagged = self.fit()
            flagged |= earlier
        return model, scores, flagged

    def fit(self) -> tuple[Model, np.ndarray, np.ndarray]:
        """The same for the samples `fitted`. It fits again while there are regions to remove, and rounds left."""
        while True:
            settings = self._settings()
            model = fit(self._view(self.fitted, self._variants()), settings, self.runner)
            self.remaining, inside = long_range_regions(model) if self.steps.long_range_rounds else ([], self.used)
            if not (self.remaining and self.rounds_left):
                scores = self.scores(model)
                return model, scores, outliers.far_out(scores, model, self.steps.outlier_sd or np.inf)
            del model
            self.regions = (*self.regions, *self.remaining)
            self.rounds_left, self.used = self.rounds_left - 1, self.used.copy()
            self.used[np.flatnonzero(self.used)[inside]] = False

    def scores(self, model: Model) -> np.ndarray:
        """The fitted samples' own scores, and the others' on the same scale.

        A fit follows its samples' noise, which makes up the share 1 − ρ of their scores, for shrinkage ρ. A relative
        has 2φ of each fitted kinsman's noise, so its plain score is ρ × its due + (1 − ρ) × Σ 2φ × the kinsman's score.
        Kinsmen who share nothing with each other have Σ (2φ)² ≤ 1. A larger sum counts the same noise several times,
        as with a sire's many offspring, and the sum of their scores is divided by it.
        """
        scores = np.zeros((len(self.fitted), model.n_components))
        view = self._view(self.fitted, model.features)
        scores[self.fitted] = to_numpy(plain_scores(view, model, self.runner), self.runner)
        if not self.fitted.all():
            pairs, factors, borrowed = self.kinship, shrinkage(model), np.zeros(scores.shape)
            shared = np.zeros(len(scores))
            for ours, theirs in ((pairs.first, pairs.second), (pairs.second, pairs.first)):
                mixed = self.fitted[theirs]
                np.add.at(borrowed, ours[mixed], 2 * pairs.kinship[mixed, None] * scores[theirs[mixed]])
                np.add.at(shared, ours[mixed], (2 * pairs.kinship[mixed]) ** 2)
            borrowed /= np.maximum(shared, 1)[:, None]
            found = place(self._view(~self.fitted, Labels()), model, self.runner).scores
            scores[~self.fitted] = (found - (1 - factors) * borrowed[~self.fitted]) / factors
        return scores

    def _settings(self) -> Settings:
        """Those of a fit on what is left, or a refusal if that is too little."""
        samples, variants = int(self.fitted.sum()), int(self.used.sum())
        most = min(samples - 1, variants)
        count = self.settings.n_components or max(1, min(self.default or most, most))
        if most < count:
            raise InputError(
                f"{counted(samples, 'sample')} and {counted(variants, 'variant')} are left, too few for "
                f"{counted(math.ceil(count), 'component')}. {self._so_far()} "
                "Ask for fewer (-k), loosen the filters, or skip a step with --no-prune or --no-kinship."
            )
        return replace(self.settings, n_components=count) if self.default else self.settings

    def _so_far(self) -> str:
        return " ".join((*self.source.traits.notes, *self.notes))

    def _variants(self) -> Labels:
        return self.source.features if self.used.all() else self.source.features.take(self.used)

    def _view(self, samples: np.ndarray | None, variants: Labels) -> Source:
        """Those `samples` at the variants used. The caller labels them, since each copy of labels takes memory."""
        view = self.source.described(features=Labels()).select(features=self.used).select(samples=samples)
        view = view.described(features=variants)
        if view.storage.kind == "packed" and 4 * view.shape[1] < self.source.shape[1]:  # Else passes read much to skip.
            kept = KeptCodes(view)
            kept.derivation = view.derivation
            return kept
        return view

    def note_regions(self) -> None:
        if self.regions:
            removed = counted(np.sum(self.independent & ~self.used), "variant")
            self.notes.append(f"Removed {removed} in long-range LD and fitted again: {few(self.regions)}.")
        if left := self.remaining:
            self.notes.append(f"Long-range LD remains at {few(left)}. Raise --long-range-rounds to remove it.")

    def note_outliers(self, flagged: np.ndarray, model: Model) -> None:
        if (limit := self.steps.outlier_sd) is not None:
            self.notes.append(
                f"Flagged {counted(flagged.sum(), 'outlier')}, over {limit:g} SD out on one of "
                f"PC1–{min(outliers.LEADING, model.n_components)}. All keep their scores."
            )
        if driving := np.sum(self.unrelated & ~self.fitted):
            self.notes.append(
                f"Fitted again without {counted(driving, 'outlier')} that drove a component, whose genotypes the model "
                "would have revealed. They are projected like relatives, and may now lie among the rest."
            )

    def note_privacy(self, scores: np.ndarray, model: Model) -> None:
        if (revealing := outliers.revealing(scores[self.fitted], model).max(axis=0)).any():
            self.notes.append(f"{on_revealing(revealing)} {DO_NOT_SHARE}")
