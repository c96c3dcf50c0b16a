"""The stored steps of single-cell preprocessing. Consecutive ones are repeated on new data in a single read.

The modules that read counts load Numba, so they are imported only when steps are repeated, not when a model is opened.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from bigpca.engine.matching import match_names
from bigpca.engine.runner import Runner
from bigpca.errors import InputError, listing
from bigpca.io.labels import Labels
from bigpca.io.source import Source
from bigpca.model.steps import GIVE_AS_STORED, Step, describe_steps
from bigpca.notes import Note, warn_of_changes
from bigpca.single_cell.genes import SKIP_SCALE_CHECK, checks_scale, with_unique_names


class _CountStep(Step):
    """A step that `prepare` applies to the fitted data. `_Fused` repeats it, together with its neighbours."""

    def fuse(self, following: Step) -> Step | None:
        return _Fused().extended(self).fuse(following)

    def repeat(self, source: Source, features: Labels, runner: Runner) -> Source:
        return _Fused().extended(self).repeat(source, features, runner)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class NormalizeTotal(_CountStep):
    """Scales each cell so that its counts sum to `total`."""

    name = "normalize_total"
    total: float
    of: int  # How many genes were summed.
    counts: bool | None = None  # Whether the fitted values were whole numbers.
    genes: list[str] | None = None  # Their sorted names. Unnamed data and models of version 0.2.0 have none.

    def is_valid(self) -> bool:
        genes = [] if self.genes is None else self.genes
        if type(genes) is not list or not all(type(name) is str for name in genes):
            return False
        return type(self.of) is int and type(self.total) is float and 0 < self.total < math.inf

    def effect(self) -> object:
        return self.name, self.total

    def check_alike(self, done: Self, source: Source) -> None:
        """Refuse input whose totals were taken over other genes."""
        other_names = self.genes is not None and done.genes is not None and self.genes != done.genes
        if checks_scale(source) and (self.of != done.of or other_names):
            raise InputError(
                f"The input was normalised over other genes ({done.of:,}) than the fitted data ({self.of:,}). "
                f"{GIVE_AS_STORED} To use it as it is, {SKIP_SCALE_CHECK}."
            )

    def summed_genes(self, source: Source, model_genes: np.ndarray | None) -> Source:
        """Return `source` with only the genes that the fit summed for each cell's total."""
        genes, names = self.genes, source.features.names
        if genes is None and model_genes is not None and len(model_genes) == self.of:
            genes = model_genes.tolist()  # The fit left none of them out.
        lacking = ""
        if names is not None and genes is not None:
            given, summed = set(names.tolist()), set(genes)
            if model_genes is not None and not given.issuperset(model_genes.tolist()):
                return source  # Matching refuses it, and says what it has in their place.
            if not summed.isdisjoint(given):
                source = source.select(features=np.array([name in summed for name in names.tolist()]))
            if summed <= given:
                return source
            lacking = f" It lacks {listing(name for name in genes if name not in given)}."
        elif source.shape[1] == self.of:
            return source
        finding = f"Each cell's total was over {self.of:,} genes in the fit, and is over {source.shape[1]:,} here."
        if checks_scale(source) and (lacking or self.genes is not None or names is None):
            raise InputError(
                f"{finding}{lacking} Give the counts of the genes that the fit was given, also those that it left "
                f"out. If the difference is of few counts, {SKIP_SCALE_CHECK}."
            )
        note = Note(finding, "change")
        warn_of_changes([note])
        return source.with_notes(note)

    def __str__(self) -> str:
        return f"{self.name}({self.total:g})"


@dataclass(frozen=True)
class Log1p(_CountStep):
    """Takes log(1 + x)."""

    name = "log1p"
    counts: bool | None = None  # Whether the fitted values were whole numbers, before any step.

    def effect(self) -> object:
        return self.name


@dataclass(frozen=True)
class Select(_CountStep):
    """Keeps the genes at `index`, or those of the same names if both the fitted and the new data have names."""

    name = "select"
    index: list[int]
    of: int  # How many genes there were to choose from.
    named: bool  # Whether they had names.

    def is_valid(self) -> bool:
        if type(self.index) is not list or type(self.of) is not int or type(self.named) is not bool:
            return False
        return all(type(at) is int and 0 <= at < self.of for at in self.index)

    def effect(self) -> object:
        return None if self.named else (self.name, self.index)

    def kept_genes(self, source: Source, features: Labels) -> Source:
        """Return `source` with the chosen genes. Input of another width is left for matching to judge."""
        if self.named and source.features.names is not None:
            return match_names(source, features)
        return source.select(features=self.index) if source.shape[1] == self.of else source


@dataclass(frozen=True)
class _Fused(Step):
    """Steps that one view applies as it reads: any of `NormalizeTotal`, `Log1p` and `Select`, in that order."""

    steps: tuple[Step, ...] = ()

    def extended(self, step: Step) -> _Fused:
        return _Fused((*self.steps, step))

    def fuse(self, following: Step) -> Step | None:
        order = [NormalizeTotal, Log1p, Select]
        later = order[order.index(type(self.steps[-1])) + 1 :]
        return self.extended(following) if type(following) in later else None

    def repeat(self, source: Source, features: Labels, runner: Runner) -> Source:
        from bigpca.single_cell.counts import cell_totals, first_values, whole_numbers
        from bigpca.single_cell.normalize import Normaliser, needs_totals, normalised

        first, last = self.steps[0], self.steps[-1]
        source, total = with_unique_names(source), None
        if isinstance(first, NormalizeTotal):
            source, total = first.summed_genes(source, features.names), first.total
        fitted_counts = isinstance(first, NormalizeTotal | Log1p) and first.counts
        if fitted_counts and checks_scale(source) and not whole_numbers(first_values(source, runner)):
            raise InputError(
                f"The model was fitted on raw counts and repeats {describe_steps(self.steps)}, but the input is not "
                "whole numbers. If it is normalised already, give the raw counts, for example with "
                f"key='layers/counts' (--key layers/counts). If they are fractional counts, {SKIP_SCALE_CHECK}."
            )
        totals = cell_totals(source, runner) if total and needs_totals(source) else None
        function = np.log1p if any(isinstance(step, Log1p) for step in self.steps) else None
        source = normalised(source, Normaliser(total, function), totals)
        return last.kept_genes(source, features) if isinstance(last, Select) else source
