"""How a set of samples differs from the data that a model was fitted on."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from bigpca.analysis.coordinates import coordinates, summarise
from bigpca.analysis.limits import Limits
from bigpca.analysis.monitoring import Chart, distances, suspects
from bigpca.analysis.rows import gather, gather_layout, room_for, rows_that_fit
from bigpca.blocks.base import FLOAT64, SAMPLES, Workspace
from bigpca.blocks.dense import DenseBlock
from bigpca.blocks.statistics import Preprocessing
from bigpca.engine.heap import free_memory
from bigpca.engine.operator import GramOperator
from bigpca.engine.planner.single_pass import product_layout
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Resources
from bigpca.errors import InputError
from bigpca.genetics.quality import on_uncalled
from bigpca.io.labels import Labels
from bigpca.io.source import Source
from bigpca.model.model import Model
from bigpca.words import few

_TRACED = 200  # The most flagged samples whose faults are traced to a feature.
_SHOWN = 5


class Fault(NamedTuple):
    """A flagged sample, and the feature that best accounts for it."""

    row: int
    sample: str
    t2: float
    spe: float
    column: int
    feature: str


@dataclass(frozen=True, eq=False, repr=False)
class Drift:
    """Shifts are changes of the mean in standard deviations of the fitted data, and spreads are ratios of those."""

    model: Model
    limits: Limits
    n_samples: int
    over_t2: int
    over_spe: int
    n_flagged: int
    component_shifts: np.ndarray
    feature_shifts: np.ndarray
    feature_spreads: np.ndarray
    faults: tuple[Fault, ...]  # The worst first.
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        limits, n = self.limits, self.n_samples
        lines = [
            f"{self.n_flagged:,} of {n:,} samples are over a {100 * limits.confidence:g}% limit "
            f"of the model's {self.model.n_components} components.",
            *self.notes,
            f"{'':5}{'limit':>12}{'over':>12}{'share':>9}{'expected':>10}",
        ]
        for name, limit, over in (("T2", limits.t2, self.over_t2), ("SPE", limits.spe, self.over_spe)):
            lines.append(f"{name:5}{limit:12.5g}{over:12,}{over / n:9.2%}{1 - limits.confidence:10.2%}")
        if limits.cautious:
            lines.append(
                "The SPE limit errs high, because the fit saw only the leading variances. "
                "Normal samples given as the reference (--reference) make it exact."
            )
        return "\n".join([*lines, *(self._changes() or ["No mean or spread has moved beyond chance."]), *self._worst()])

    def _changes(self) -> list[str]:
        chance, features = np.sqrt(1 / self.n_samples + 1 / self.model.n_samples), self.model.features
        with np.errstate(divide="ignore"):
            stretch = np.log(self.feature_spreads) * (self.n_samples >= 30)
        found = {
            "Components whose mean moved": [
                f"PC{i + 1} {self.component_shifts[i]:+.2f} SD" for i in _beyond(self.component_shifts, chance)
            ],
            "Features whose mean moved": [
                f"{_name(features, j, 'column')} {self.feature_shifts[j]:+.2f} SD"
                for j in _beyond(self.feature_shifts, chance)
            ],
            "Features whose spread changed": [
                f"{_name(features, j, 'column')} ×{self.feature_spreads[j]:.2f}" for j in _beyond(stretch, chance)
            ],
        }
        return [f"{title}: {few(items, _SHOWN)}" for title, items in found.items() if items]

    def _worst(self) -> list[str]:
        if not self.faults:
            return []
        blamed = Counter(fault.feature for fault in self.faults).most_common(_SHOWN)
        counts = ", ".join(f"{feature} ({count})" for feature, count in blamed)
        return [
            f"Features that account for the worst samples: {counts}",
            "The worst samples:",
            *(f"  {f.sample}: T2 {f.t2:.4g}, SPE {f.spe:.4g}, traced to {f.feature}" for f in self.faults[:_SHOWN]),
        ]


def plan_drift(source: Source, chart: Chart, resources: Resources) -> None:
    """Raise `TooLittleMemory` if a step of `drift` would."""
    chart.plan_statistics(source, resources)
    product_layout(source.storage, 1, FLOAT64, False, resources)
    if traced := min(_TRACED, source.shape[0] - 1, rows_that_fit(source.storage, resources)):
        gather_layout(source.select(samples=np.arange(traced)).storage, resources)


def drift(source: Source, chart: Chart, runner: Runner) -> Drift:
    """Two passes, and a read of the worst samples. `source` and `chart` are as `Chart.matched` returns them."""
    model, count = chart.model, source.shape[0]
    if (uncalled := chart.uncalled(source, runner)).any():  # They lie at the origin, and add nothing to any sum.
        source, count = source.noted(on_uncalled(source, uncalled)), count - int(uncalled.sum())
        if not count:
            raise InputError("No sample has a call at any of the model's variants. Is this the right input?")
    summary = partial(_Tally.of, model.variances, chart.limits)
    tally = summarise(coordinates(source, model, runner), runner, summary, _Tally.merge)
    free_memory(runner)
    layout = product_layout(source.storage, 1, FLOAT64, False, runner.resources(source))
    now = GramOperator(source, Preprocessing(missing="mean"), runner, layout, SAMPLES, FLOAT64).stats
    free_memory(runner)
    seen, shift = now.moments.count > 0, now.moments.mean - model.mean
    # Imputing narrows a feature, so both spreads are taken over the values that were present.
    before = model.std * np.sqrt((model.n_samples - 1) / np.maximum(model.count - 1, 1))
    after = np.sqrt(now.moments.squares / np.maximum(now.moments.count - 1, 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        shifts = np.where(seen & (shift != 0), shift / before, 0)
        spreads = np.where((now.moments.count > 1) & (after != before), after / before, 1)
    along = tally.sums / count / np.sqrt(model.variances)
    faults = _trace(tally.worst[: room_for(source, runner)], source, model, chart.limits, runner)
    over_t2, over_spe, either = tally.over.tolist()
    return Drift(
        model,
        chart.limits,
        count,
        over_t2,
        over_spe,
        either,
        along,
        shifts,
        spreads,
        faults,
        source.traits.notes,
    )


@dataclass(frozen=True, eq=False)
class _Tally:
    over: np.ndarray  # How many exceed the limit of T², of the SPE, and either.
    sums: np.ndarray  # Of the scores.
    worst: np.ndarray  # Rows of the excess, the position, T² and the SPE.

    @classmethod
    def of(cls, variances: np.ndarray, limits: Limits, first: int, values: np.ndarray) -> _Tally:
        both = distances(variances, values)
        excess = both / [limits.t2, limits.spe]
        over = both > [limits.t2, limits.spe]
        rows = np.flatnonzero(over.any(axis=1))
        worst = np.column_stack([excess[rows].max(axis=1), first + rows, both[rows]])
        return cls(np.append(over.sum(axis=0), len(rows)), values[:, :-1].sum(axis=0), _worst_first(worst))

    def merge(self, later: _Tally) -> _Tally:
        return _Tally(
            self.over + later.over, self.sums + later.sums, _worst_first(np.vstack([self.worst, later.worst]))
        )


def _worst_first(rows: np.ndarray) -> np.ndarray:
    return rows[np.argsort(-rows[:, 0], kind="stable")[:_TRACED]]


def _trace(worst: np.ndarray, source: Source, model: Model, limits: Limits, runner: Runner) -> tuple[Fault, ...]:
    if not len(worst):
        return ()
    rows, order = np.unique(worst[:, 1].astype(np.int64), return_inverse=True)
    block = DenseBlock(gather(source.select(samples=rows), runner), Workspace(), owned=True)
    z = block.standardised(model.scaling, FLOAT64).dense()
    columns = np.concatenate([suspects(part, model, limits) for part in np.array_split(z, 4)])  # It makes 3 copies.
    found = zip(rows[order].tolist(), worst[:, 2:].tolist(), columns[order].tolist(), strict=True)
    return tuple(
        Fault(i, _name(source.samples, i, "row"), t2, spe, j, _name(model.features, j, "column"))
        for i, (t2, spe), j in found
    )


def _beyond(changes: np.ndarray, chance: float) -> np.ndarray:
    """The changes, largest first, that a standard error of `chance` would give any of them once in 1,000 times."""
    found = np.flatnonzero(np.abs(changes) > max(0.05, -chance * ndtri(0.0005 / len(changes))))
    return found[np.argsort(-np.abs(changes[found]), kind="stable")]


def _name(labels: Labels, position: int, noun: str) -> str:
    if labels.names is None:
        return f"{noun} {position}"
    name = str(labels.names[position])
    return name if name.isprintable() else repr(name)
