"""The ancestry workflow: filter, prune, set relatives aside, fit, and put every sample on one scale.

`_run_steps` lists the steps, and the functions after it follow in that order. Masks in this module are of the samples
and variants that passed the filters.
"""

from __future__ import annotations

import math
import numbers
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import numpy as np

from bigpca.engine.cache import cache_packed
from bigpca.engine.fit import fit, request_for
from bigpca.engine.output.arrays import to_numpy
from bigpca.engine.planner.fit import plan_fit
from bigpca.engine.runner import Runner
from bigpca.engine.settings import Settings
from bigpca.engine.transform import scores as plain_scores
from bigpca.errors import InputError, TooLittleMemory
from bigpca.genetics import outliers
from bigpca.genetics.ancestry_result import Ancestry
from bigpca.genetics.filters import Filtered, Filters, apply_filters
from bigpca.genetics.kinship import Kinship, related_pairs, unrelated, without_excess_heterozygosity
from bigpca.genetics.least_squares import least_squares_scores, shrinkage
from bigpca.genetics.memory import MORE_KERNELS, held_beside_fits, plan_writing, require_ancestry_memory, variant_bytes
from bigpca.genetics.pruning import Region, Window, long_range_regions, prune
from bigpca.genetics.quality import checked_for_lost_calls
from bigpca.genetics.weights import DO_NOT_SHARE, revealing_sentence
from bigpca.io.labels import Labels
from bigpca.io.source import Source
from bigpca.model.model import Model
from bigpca.notes import Note, anonymous
from bigpca.words import counted, few

DEFAULT_FILTERS = {"maf": 0.01, "geno": 0.1, "mind": 0.1}
DEFAULT_COMPONENTS = 10
_NOISY_KINSHIP = 2000  # With fewer variants, chance alone takes some unrelated pairs to the second degree.
_FEWEST_FOR_KINSHIP = 500  # With fewer variants, it takes most samples there.
_MOST_OUTLIER_REFITS = 5
_FEW_OUTLIERS = 3  # So many outliers may leave the fit, or a hundredth of the samples if that is more.


@dataclass(frozen=True)
class AncestryOptions:
    """The parameters of `bigpca.ancestry` of the same names, validated. None, or no rounds, skips a step."""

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


@dataclass(frozen=True, eq=False)
class _Selection:
    """Masks of the samples and variants of a fit, and the long-range LD that so many `rounds` have removed."""

    samples: np.ndarray
    variants: np.ndarray
    regions: tuple[Region, ...] = ()
    rounds: int = 0

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.samples.sum()), int(self.variants.sum())


@dataclass(frozen=True, eq=False)
class _Relatives:
    """The related pairs, a mask of the samples that may be fitted, and one of those that are too heterozygous."""

    pairs: Kinship
    unrelated: np.ndarray
    excess_het: np.ndarray


@dataclass(frozen=True, eq=False)
class _Fit:
    """A model of `selection`, all samples' scores, a mask of the outliers, and the long-range LD that it still has."""

    selection: _Selection
    model: Model
    scores: np.ndarray
    outliers: np.ndarray
    remaining_regions: list[Region]


@dataclass(frozen=True, eq=False)
class _Workflow:
    """What every step works with: the filtered genotypes, the user's choices, and the notes so far."""

    source: Source
    steps: AncestryOptions
    settings: Settings
    default_components: int | None
    runner: Runner
    notes: list[Note] = field(default_factory=list)

    def note(self, sentence: str) -> None:
        self.notes.append(Note(sentence))

    def history(self) -> str:
        """What the filters and the steps have done so far, for an error message."""
        return " ".join(map(str, (*self.source.traits.records, *self.notes)))

    def view(self, samples: np.ndarray | None, variants: np.ndarray, labels: Labels | None = None) -> Source:
        """A view of some samples and variants. The variants have only the `labels` given, as each copy takes memory."""
        view = self.source.with_metadata(features=Labels()).select(features=variants).select(samples=samples)
        return view.with_metadata(features=labels)

    def settings_for(self, selection: _Selection) -> Settings:
        """The settings of a fit on `selection`. Raises if it is too small for the components asked for."""
        samples, variants = selection.shape
        count = _component_count(selection.shape, self.settings, self.default_components)
        if min(samples - 1, variants) < count:
            raise InputError(
                f"{counted(samples, 'sample')} and {counted(variants, 'variant')} are left, too few for "
                f"{counted(math.ceil(count), 'component')}. {self.history()} "
                "Ask for fewer (-k), loosen the filters, or skip a step with --no-prune or --no-kinship."
            )
        return replace(self.settings, n_components=count) if self.default_components else self.settings


def find_ancestry(
    source: Source,
    filters: Filters,
    steps: AncestryOptions,
    settings: Settings,
    runner: Runner,
    default_components: int | None = DEFAULT_COMPONENTS,
) -> Ancestry:
    """Run the whole workflow. `filters` are taken as they are, without `DEFAULT_FILTERS`.

    If `settings` give no number of components, it is `default_components`, or all that the remaining samples and
    variants can have if that is fewer or `default_components` is None.
    """
    if source.traits.field != "genotypes":
        raise InputError(
            "Ancestry needs genotypes: .bed, .pgen, VCF, BCF or VCF Zarr. If this array holds allele counts, add "
            "--genotypes (genotypes=True)."
        )
    settings.wanted(source.shape)  # Refuses more components than the input has.
    with runner.holding(MORE_KERNELS if runner.runtime.whole_process else 0):
        resources = runner.resources(source)
        try:
            return _run_steps(source, filters, steps, settings, runner, default_components)
        except TooLittleMemory:  # How many variants the later steps get is not known yet, so name a budget for all.
            largest = replace(settings, n_components=_component_count(source.shape, settings, default_components))
            window = Window.of(steps.ld_window) if steps.ld_r2 else None
            require_ancestry_memory(source, window, steps.king_cutoff is not None, largest, resources)
            raise


def _component_count(shape: tuple[int, int], settings: Settings, default: int | None) -> int | float:
    """The components that the user asked for, or else `default`, cut to what a centred matrix of `shape` has."""
    most = max(1, min(shape[0] - 1, shape[1]))
    return settings.n_components or min(default or most, most)


def _run_steps(
    source: Source,
    filters: Filters,
    steps: AncestryOptions,
    settings: Settings,
    runner: Runner,
    default_components: int | None,
) -> Ancestry:
    with ExitStack() as scope:
        filtered = apply_filters(scope.enter_context(cache_packed(source)), filters, runner)
        if filtered.source.shape[1] < source.shape[1]:  # The view then has its own copy of the variants' labels.
            scope.enter_context(runner.holding(filtered.source.shape[1] * variant_bytes(source)))
        # All samples are checked here, since those with lost calls may pass for relatives and never reach a fit.
        genotypes = checked_for_lost_calls(filtered.source, runner)
        workflow = _Workflow(genotypes, steps, settings, default_components, runner)
        pruned = _prune(workflow)
        held = _check_memory(workflow, source, pruned)  # Before the search for relatives, which is the longest step.
        relatives = _find_relatives(workflow, pruned)
        scope.enter_context(runner.holding(held))
        final = _fit_without_outliers(workflow, _Selection(relatives.unrelated, pruned), relatives.pairs)
    _add_final_notes(workflow, pruned, relatives, final)
    model = replace(final.model, notes=anonymous([*genotypes.traits.records, *workflow.notes]), scatter=None)
    return Ancestry(
        model=model,
        scores=final.scores,
        outliers=final.outliers,
        kinship=relatives.pairs,
        regions=final.selection.regions,
        source=source,
        sample_status=_sample_status(filtered, relatives, final),
        variant_status=_variant_status(filtered, pruned, final),
    )


def _prune(workflow: _Workflow) -> np.ndarray:
    """A mask of the variants that are left after LD pruning."""
    r2 = workflow.steps.ld_r2
    if r2 is None:
        return np.ones(workflow.source.shape[1], bool)
    window = Window.of(workflow.steps.ld_window)
    kept = prune(workflow.source, window, r2, workflow.runner)
    workflow.note(f"Pruned {counted(np.sum(~kept), 'variant')} with r² above {r2:g} within {window}.")
    return kept


def _check_memory(workflow: _Workflow, unfiltered: Source, variants: np.ndarray) -> int:
    """Refuse a budget too small to fit `variants` and write the results. Returns the bytes held beside each fit."""
    runner = workflow.runner
    selection = _Selection(np.ones(workflow.source.shape[0], bool), variants)
    settings = workflow.settings_for(selection)
    k = settings.wanted(selection.shape).count
    held = held_beside_fits(unfiltered, selection.shape[1], k)
    with runner.holding(held):
        view = workflow.view(None, variants)
        plan_fit(request_for(view.storage, view.traits, settings), runner.resources(view))
        plan_writing(unfiltered, selection.shape[1], k, runner.resources(unfiltered))
    return held


def _find_relatives(workflow: _Workflow, variants: np.ndarray) -> _Relatives:
    """Find the related pairs, and choose the unrelated samples to fit.

    Only the pruned `variants` are used: otherwise two carriers of one large inversion could pass for relatives.
    """
    cutoff, n = workflow.steps.king_cutoff, workflow.source.shape[0]
    if cutoff is None:
        return _Relatives(Kinship.empty(), np.ones(n, bool), np.zeros(n, bool))
    m = int(variants.sum())
    if m < _FEWEST_FOR_KINSHIP:
        raise InputError(
            f"Only {counted(m, 'variant')} passed the filters and pruning, and under "
            f"{_FEWEST_FOR_KINSHIP} cannot tell relatives from chance. {workflow.history()} Loosen those steps, or "
            "give --no-kinship (king_cutoff=None)."
        )
    found = related_pairs(workflow.view(None, variants), cutoff, workflow.runner)
    pairs, excess_het = without_excess_heterozygosity(found, n, cutoff)
    # A sample that is projected anyway must not push its relatives out of the fit.
    deciding = pairs.take(~(excess_het[pairs.first] | excess_het[pairs.second]))
    kept = unrelated(deciding, n)

    if excess_het.any():
        workflow.note(
            f"Projected {counted(excess_het.sum(), 'sample')} so heterozygous as to seem related to "
            "strangers, which is a sign of contaminated DNA. See the status excess_het in samples.tsv."
        )
    summary = f"Found {counted(len(pairs), 'pair')} with a kinship above {cutoff:g}, on {m:,} variants."
    if len(deciding):
        summary += f" Projected {counted(np.sum(~kept), 'relative')}, whom the fit leaves out."
    workflow.note(summary)
    if len(pairs) and m < _NOISY_KINSHIP:
        workflow.note("With so few variants some pairs may be chance. --no-kinship fits on all samples.")
    return _Relatives(pairs, kept & ~excess_het, excess_het)


def _fit_without_outliers(workflow: _Workflow, start: _Selection, pairs: Kinship) -> _Fit:
    """Fit `start`, and fit again without the samples that drive a component.

    Such a sample would have its genotypes in the model, so it is projected like a relative. If others keep taking its
    place, going on would wear a population away, and all of `start` is fitted after all.
    """
    current = _fit_without_long_range_ld(workflow, start, pairs)
    if workflow.steps.outlier_sd is None:
        return current
    n, k = current.model.n_samples, current.model.n_components
    most_removed = min(max(_FEW_OUTLIERS, n // 100), n - k - 1)
    refits = 0
    while True:
        fitted = current.selection.samples
        driving = np.zeros(len(fitted), bool)
        driving[fitted] = outliers.driving(current.scores[fitted], current.model)
        if not driving.any():
            return current
        selection = replace(current.selection, samples=fitted & ~driving)
        if refits == _MOST_OUTLIER_REFITS or np.sum(start.samples & ~selection.samples) > most_removed:
            break
        flagged = current.outliers | driving
        del current  # The next fit may need the model's memory.
        current = _fit_without_long_range_ld(workflow, selection, pairs)
        current = replace(current, outliers=current.outliers | flagged)
        refits += 1
    if refits == 0:
        return current
    del current
    return _fit_without_long_range_ld(workflow, start, pairs)


def _fit_without_long_range_ld(workflow: _Workflow, selection: _Selection, pairs: Kinship) -> _Fit:
    """Fit `selection`, and fit again without the regions of long-range LD while there are any, and rounds are left."""
    steps = workflow.steps
    regions: list[Region] = []
    while True:
        model = _fit_once(workflow, selection)
        if not steps.long_range_rounds:
            break
        regions, inside = long_range_regions(model)
        if not regions or selection.rounds == steps.long_range_rounds:
            break
        del model  # The next fit may need its memory.
        variants = selection.variants.copy()
        variants[selection.variants] = ~inside
        selection = _Selection(selection.samples, variants, (*selection.regions, *regions), selection.rounds + 1)
    scores = _score_everyone(workflow, selection, model, pairs)
    return _Fit(selection, model, scores, outliers.far_out(scores, model, steps.outlier_sd or np.inf), regions)


def _fit_once(workflow: _Workflow, selection: _Selection) -> Model:
    settings = workflow.settings_for(selection)
    labels = workflow.source.features
    if not selection.variants.all():
        labels = labels.take(selection.variants)
    return fit(workflow.view(selection.samples, selection.variants, labels), settings, workflow.runner)


def _score_everyone(workflow: _Workflow, selection: _Selection, model: Model, pairs: Kinship) -> np.ndarray:
    """The fitted samples' own scores, and the other samples' on the same scale.

    A fit follows its samples' noise, which makes up the share 1 − ρ of their scores, for shrinkage ρ. A sample outside
    the fit has the plain score ρ × its due + (1 − ρ) × what it inherits from fitted relatives, which is solved for its
    due.
    """
    fitted, runner = selection.samples, workflow.runner
    scores = np.zeros((len(fitted), model.n_components))
    view = workflow.view(fitted, selection.variants, model.features)
    scores[fitted] = to_numpy(plain_scores(view, model, runner), runner)
    if not fitted.all():
        inherited = _inherited_scores(scores, fitted, pairs)
        projected = least_squares_scores(workflow.view(~fitted, selection.variants), model, runner).scores
        factors = shrinkage(model)
        scores[~fitted] = (projected - (1 - factors) * inherited[~fitted]) / factors
    return scores


def _inherited_scores(scores: np.ndarray, fitted: np.ndarray, pairs: Kinship) -> np.ndarray:
    """For each sample, Σ 2φ × score over its fitted relatives, since at kinship φ it shares 2φ of their noise.

    Relatives who share nothing with each other have Σ (2φ)² ≤ 1. A larger sum counts the same noise several times, as
    with a sire's many offspring, and the result is divided by it.
    """
    total, overlap = np.zeros(scores.shape), np.zeros(len(scores))
    for sample, relative in ((pairs.first, pairs.second), (pairs.second, pairs.first)):
        in_fit = fitted[relative]
        shares = 2 * pairs.kinship[in_fit]
        np.add.at(total, sample[in_fit], shares[:, None] * scores[relative[in_fit]])
        np.add.at(overlap, sample[in_fit], shares**2)
    total /= np.maximum(overlap, 1)[:, None]
    return total


def _add_final_notes(workflow: _Workflow, pruned: np.ndarray, relatives: _Relatives, final: _Fit) -> None:
    """Note what the fits removed and flagged, and whether the model reveals a sample's genotypes."""
    selection, model = final.selection, final.model
    if selection.regions:
        removed = counted(np.sum(pruned & ~selection.variants), "variant")
        workflow.note(f"Removed {removed} in long-range LD and fitted again: {few(selection.regions)}.")
    if final.remaining_regions:
        workflow.note(
            f"Long-range LD remains at {few(final.remaining_regions)}. Raise --long-range-rounds to remove it."
        )
    if workflow.steps.outlier_sd is not None:
        workflow.note(
            f"Flagged {counted(final.outliers.sum(), 'outlier')}, over {workflow.steps.outlier_sd:g} SD out on one of "
            f"PC1–{min(outliers.LEADING, model.n_components)}. All keep their scores."
        )
    if driving := np.sum(relatives.unrelated & ~selection.samples):
        workflow.note(
            f"Fitted again without {counted(driving, 'outlier')} that drove a component, whose genotypes the model "
            "would have revealed. They are projected like relatives, and may now lie among the rest."
        )
    if uncalled := np.isnan(final.scores[:, 0]).sum():
        workflow.note(f"The scores of {counted(uncalled, 'sample')} with too few calls are NA.")
    revealing = outliers.revealing(final.scores[selection.samples], model).max(axis=0)
    if revealing.any():
        workflow.note(f"{revealing_sentence(revealing)} {DO_NOT_SHARE}")


def _sample_status(filtered: Filtered, relatives: _Relatives, final: _Fit) -> np.ndarray:
    """`Ancestry.sample_status`. Each assignment overrides the ones before it."""
    status = filtered.sample_status
    passed = np.flatnonzero(status == "")
    status[passed] = "related"
    status[passed[relatives.excess_het]] = "excess_het"
    status[passed[relatives.unrelated]] = "outlier"
    status[passed[final.selection.samples]] = "fitted"
    status[passed[np.isnan(final.scores[:, 0])]] = "no_calls"
    return status


def _variant_status(filtered: Filtered, pruned: np.ndarray, final: _Fit) -> np.ndarray:
    """`Ancestry.variant_status`. Each assignment overrides the ones before it."""
    status = filtered.variant_status
    passed = np.flatnonzero(status == "")
    status[passed] = "ld"
    status[passed[pruned]] = "long_range_ld"
    status[passed[final.selection.variants]] = "used"
    return status
