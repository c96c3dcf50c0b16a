"""How a set of samples differs from the data that a model was fitted on."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from bigpca.analysis.coordinates import coordinates, reduce_rows
from bigpca.analysis.limits import Limits
from bigpca.analysis.monitoring import Chart, faulty_features, t2_and_spe
from bigpca.analysis.rows import read_dense, read_dense_layout, rows_that_fit
from bigpca.blocks.base import FLOAT64, Workspace
from bigpca.blocks.dense import DenseBlock
from bigpca.blocks.statistics import Preprocessing
from bigpca.engine.fields import find_field
from bigpca.engine.planner.single_pass import product_layout
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Resources
from bigpca.engine.statistics import measure_features
from bigpca.errors import InputError
from bigpca.io.labels import Labels
from bigpca.io.source import Source
from bigpca.model.model import Model
from bigpca.words import few

_MOST_FAULTS = 200  # Flagged samples that are traced to a feature.
_SHOWN = 5  # Items in each list of the printed summary.


class Fault(NamedTuple):
    """A flagged sample, and the feature that best accounts for it.

    Attributes
    ----------
    row : int
        The sample's position, from 0.
    sample : str
        The sample's name, or "row N" if samples have no names.
    t2, spe : float
        The sample's Hotelling's T² and squared prediction error.
    column : int
        The position of the feature whose correction would bring the sample nearest to normal.
    feature : str
        That feature's name, or "column N" if features have no names.

    Examples
    --------
    >>> import numpy as np
    >>> import bigpca
    >>> X = np.random.default_rng(0).normal(size=(500, 6)) * [9, 5, 1, 1, 1, 1]
    >>> monitor = bigpca.PCA(2).fit(X).monitor()
    >>> X[7, 3] += 50
    >>> worst = monitor.drift(X).faults[0]
    >>> worst.sample, worst.feature
    ('row 7', 'column 3')
    """

    row: int
    sample: str
    t2: float
    spe: float
    column: int
    feature: str


@dataclass(frozen=True, eq=False, repr=False)
class Drift:
    """How a set of samples differs from the fitted data, as `Monitor.drift` returns it. Print it for a summary.

    Attributes
    ----------
    n_samples : int
        The number of samples that were checked.
    over_t2, over_spe, n_flagged : int
        How many of them exceed the limit on T², that on the squared prediction error (SPE), and either.
    component_shifts : ndarray of shape (n_components,)
        The mean of each score, in standard deviations of the fitted data's scores.
    feature_shifts : ndarray of shape (n_features,)
        The change in each feature's mean, in standard deviations of the fitted data.
    feature_spreads : ndarray of shape (n_features,)
        Each feature's standard deviation divided by that of the fitted data.
    faults : tuple of Fault
        Up to 200 flagged samples, the worst first, each with the feature that accounts for it.
    notes : tuple of str
        Sentences on what was left out of the input, and why.

    Examples
    --------
    >>> import numpy as np
    >>> import bigpca
    >>> X = np.random.default_rng(0).normal(size=(500, 6)) * [9, 5, 1, 1, 1, 1]
    >>> monitor = bigpca.PCA(2).fit(X).monitor()
    >>> drift = monitor.drift(X + [0, 0, 0, 20, 0, 0])
    >>> drift.n_flagged
    500
    >>> int(drift.feature_shifts.argmax())
    3
    """

    model: Model
    limits: Limits
    n_samples: int
    over_t2: int
    over_spe: int
    n_flagged: int
    component_shifts: np.ndarray
    feature_shifts: np.ndarray
    feature_spreads: np.ndarray
    faults: tuple[Fault, ...]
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
        if limits.spe_is_bound:
            lines.append(
                "The SPE limit errs high, because the fit saw only the leading variances. "
                "Normal samples given as the reference (--reference) make it exact."
            )
        lines += self._describe_changes() or ["No mean or spread has moved beyond chance."]
        lines += self._describe_faults()
        return "\n".join(lines)

    def _describe_changes(self) -> list[str]:
        """Return lines on the means and standard deviations that have moved beyond chance."""
        features = self.model.features
        error = np.sqrt(1 / self.n_samples + 1 / self.model.n_samples)
        log_ratios = np.zeros_like(self.feature_spreads)
        if self.n_samples >= 30:  # Fewer give no usable standard deviation.
            with np.errstate(divide="ignore"):
                log_ratios = np.log(self.feature_spreads)
        found = {
            "Components whose mean moved": [
                f"PC{i + 1} {self.component_shifts[i]:+.2f} SD" for i in _significant(self.component_shifts, error)
            ],
            "Features whose mean moved": [
                f"{_name(features, j, 'column')} {self.feature_shifts[j]:+.2f} SD"
                for j in _significant(self.feature_shifts, error)
            ],
            "Features whose spread changed": [
                f"{_name(features, j, 'column')} ×{self.feature_spreads[j]:.2f}"
                for j in _significant(log_ratios, error)
            ],
        }
        return [f"{title}: {few(items, _SHOWN)}" for title, items in found.items() if items]

    def _describe_faults(self) -> list[str]:
        """Return lines on the worst samples, and the features that account for them."""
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
    traced = min(_MOST_FAULTS, source.shape[0] - 1, rows_that_fit(source.storage, resources))
    if traced:
        read_dense_layout(source.select(samples=np.arange(traced)).storage, resources)


def drift(source: Source, chart: Chart, runner: Runner) -> Drift:
    """Compare `source` with the fitted data, in two passes and a read of the worst samples.

    `source` and `chart` must be those that `Chart.matched` returns.
    """
    model, count = chart.model, source.shape[0]
    unscorable = chart.unscorable(source, runner)
    if unscorable.any():  # They lie at the origin, and add nothing to any sum.
        source = source.with_notes(find_field(source.traits.field).note_unscorable(source, unscorable))
        count -= int(unscorable.sum())
        if not count:
            raise InputError("No sample has a value for any of the model's features. Is this the right input?")
    summary = partial(_Tally.of, model.variances, chart.limits)
    tally = reduce_rows(coordinates(source, model, runner), runner, summary, _Tally.merge)
    shifts, std_ratios = _feature_changes(source, model, runner)
    room = rows_that_fit(source.storage, runner.resources(source))
    return Drift(
        model=model,
        limits=chart.limits,
        n_samples=count,
        over_t2=tally.over_t2,
        over_spe=tally.over_spe,
        n_flagged=tally.n_flagged,
        component_shifts=tally.score_sums / count / np.sqrt(model.variances),
        feature_shifts=shifts,
        feature_spreads=std_ratios,
        faults=_trace_faults(tally.worst[:room], source, chart, runner),
        notes=source.traits.notes,
    )


def _feature_changes(source: Source, model: Model, runner: Runner) -> tuple[np.ndarray, np.ndarray]:
    """Return `Drift.feature_shifts` and `Drift.feature_spreads`, from one pass."""
    layout = product_layout(source.storage, 1, FLOAT64, False, runner.resources(source))
    moments = measure_features(source, Preprocessing(missing="mean"), runner, layout, FLOAT64).moments
    shift = moments.mean - model.mean
    # Imputing narrows a feature, so both standard deviations are taken over the values that were not missing.
    old_std = model.std * np.sqrt((model.n_samples - 1) / np.maximum(model.count - 1, 1))
    new_std = np.sqrt(moments.squares / np.maximum(moments.count - 1, 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        shifts = np.where((moments.count > 0) & (shift != 0), shift / old_std, 0)
        std_ratios = np.where((moments.count > 1) & (new_std != old_std), new_std / old_std, 1)
    return shifts, std_ratios


# A flagged sample. Its `excess` is the larger of its two statistics, each divided by its limit.
_FLAGGED = np.dtype([("row", np.int64), ("t2", FLOAT64), ("spe", FLOAT64), ("excess", FLOAT64)])


@dataclass(frozen=True, eq=False)
class _Tally:
    """The counts, sums and worst samples of a run of rows."""

    over_t2: int
    over_spe: int
    n_flagged: int
    score_sums: np.ndarray
    worst: np.ndarray  # Records of the type `_FLAGGED`.

    @classmethod
    def of(cls, variances: np.ndarray, limits: Limits, first_row: int, values: np.ndarray) -> _Tally:
        """Return the tally of rows of `coordinates`."""
        t2, spe = t2_and_spe(variances, values).T
        over_t2, over_spe = t2 > limits.t2, spe > limits.spe
        rows = np.flatnonzero(over_t2 | over_spe)
        excess = np.maximum(t2[rows] / limits.t2, spe[rows] / limits.spe)
        flagged = np.rec.fromarrays([first_row + rows, t2[rows], spe[rows], excess], _FLAGGED)
        return cls(int(over_t2.sum()), int(over_spe.sum()), len(rows), values[:, :-1].sum(axis=0), _worst(flagged))

    def merge(self, later: _Tally) -> _Tally:
        return _Tally(
            self.over_t2 + later.over_t2,
            self.over_spe + later.over_spe,
            self.n_flagged + later.n_flagged,
            self.score_sums + later.score_sums,
            _worst(np.concatenate([self.worst, later.worst])),
        )


def _worst(flagged: np.ndarray) -> np.ndarray:
    """Return the records with the largest excess, the worst first."""
    return flagged[np.argsort(-flagged["excess"], kind="stable")[:_MOST_FAULTS]]


def _trace_faults(flagged: np.ndarray, source: Source, chart: Chart, runner: Runner) -> tuple[Fault, ...]:
    """Read the `flagged` samples, and find the feature that accounts for each."""
    if not len(flagged):
        return ()
    model = chart.model
    rows, order = np.unique(flagged["row"], return_inverse=True)
    block = DenseBlock(read_dense(source.select(samples=rows), runner), Workspace(), owned=True)
    z = block.standardised(model.scaling, FLOAT64).dense()
    quarters = np.array_split(z, 4)  # The search makes three copies of its input.
    columns = np.concatenate([faulty_features(quarter, model, chart.limits) for quarter in quarters])
    faults = []
    for (row, t2, spe, _), column in zip(flagged.tolist(), columns[order].tolist(), strict=True):
        sample, feature = _name(source.samples, row, "row"), _name(model.features, column, "column")
        faults.append(Fault(row, sample, t2, spe, column, feature))
    return tuple(faults)


def _significant(changes: np.ndarray, standard_error: float) -> np.ndarray:
    """Return the positions of the significant `changes`, the largest first.

    The level is 0.1% over all of them (Bonferroni), and changes under 0.05 never count.
    """
    threshold = max(0.05, -standard_error * ndtri(0.0005 / len(changes)))
    found = np.flatnonzero(np.abs(changes) > threshold)
    return found[np.argsort(-np.abs(changes[found]), kind="stable")]


def _name(labels: Labels, position: int, noun: str) -> str:
    """Return the printable name at `position`, or else `noun` with the position."""
    if labels.names is None:
        return f"{noun} {position}"
    name = str(labels.names[position])
    return name if name.isprintable() else repr(name)
