"""PCA of the rows that are not outliers, after Hubert, Rousseeuw and Vanden Branden's ROBPCA.

A random sample is cleaned first: its rows are ranked by how far they stand out in any direction, which no cluster of
outliers can mask, and the inner ones are fitted. All rows are then judged against that model, and the inliers fitted.
"""

from __future__ import annotations

import numbers
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import chdtri, ndtri

from bigpca.analysis.coordinates import coordinates, rowwise
from bigpca.analysis.limits import check_confidence, hotelling_limit, rounding_floor
from bigpca.analysis.monitoring import distances
from bigpca.analysis.rows import drawn, held, room_for
from bigpca.engine.fit import fit, request_for
from bigpca.engine.output.arrays import to_numpy
from bigpca.engine.runner import Runner
from bigpca.engine.settings import Settings
from bigpca.errors import BadValue, ConvergenceError, InputError
from bigpca.io.source import Source
from bigpca.model.model import Model
from bigpca.resources import format_size

_SAMPLE = 2000
_SPARE = 20  # Components beyond k in which the sample is searched: outliers may have taken the leading ones.
_DIRECTIONS = 250
_ROUNDS = 4
_ROW_BYTES = 72  # For each row's two distances, their temporaries and its position.
_MAD_TO_SD = 1 / ndtri(0.75)


def fit_robustly(source: Source, settings: Settings, most: float, confidence: float, runner: Runner) -> Model:
    """The model of the inliers, which are all but at most the share `most` of the rows."""
    check_confidence(confidence)
    if not isinstance(most, numbers.Real):
        raise TypeError(f"max_contamination must be a number, not {most!r}.")
    if not 0 <= most <= 0.5:
        raise InputError(f"max_contamination must be from 0 to 0.5, not {most!r}.")
    count = request_for(source.storage, source.traits, settings).wanted.count
    if (needed := 2 * _ROW_BYTES * source.shape[0]) > runner.resources(source).memory:
        raise InputError(f"RobustPCA of {source.shape[0]:,} rows needs at least {format_size(needed)}. Raise memory.")
    least = max(2, count if isinstance(settings.n_components, numbers.Integral) else 0)
    judge, first_pass, random = _Judge(most, least, confidence, runner), runner.count, settings.random()

    rows = drawn(source, max(min(_SAMPLE, room_for(source, runner, dense=False)), _SAMPLE // 10, 10 * least), random)
    view = source.select(samples=rows)
    sample, read = held(view, runner), runner.count
    try:
        model, inner = _clean_fit(sample, settings, judge, random)
    except BadValue as error:
        raise source.located(BadValue(int(rows[error.row]), error.column, error.value)) from None
    if sample is not view:  # Work on a sample in memory does not read the data.
        first_pass += runner.count - read
    del sample
    runner.release()

    fitted = np.zeros(source.shape[0], bool)
    fitted[rows[inner]] = True
    # The allocator keeps much of what the work on the sample took.
    with runner.holding(min(runner.runtime.budget // 4, 4 * view.storage.nbytes)):
        kept, _ = judge.inliers(source, model, fitted)
        for _ in range(_ROUNDS):
            fitted, model = kept, replace(fit(source.select(samples=kept), settings, runner), scatter=None)
            kept, far = judge.inliers(source, model, fitted)
            # Rows near a limit come and go for ever, and do not matter.
            if np.count_nonzero(kept != fitted) <= 0.002 * len(kept) and not np.any(fitted & ~kept & far):
                break
    return replace(_with_outliers(model, fitted, most), n_passes=runner.since(first_pass))


def _clean_fit(
    sample: Source, settings: Settings, judge: _Judge, random: np.random.Generator
) -> tuple[Model, np.ndarray]:
    """A rough model of the sample's inliers, and their mask."""
    runner, rough = judge.runner, replace(settings, tol=max(settings.tol, 1e-2), svd_solver="auto")
    searched = replace(rough, n_components=min(judge.least + _SPARE, *sample.shape))
    found = to_numpy(coordinates(sample, _rough_fit(sample, searched, runner), runner), runner)
    kept = judge.innermost(_outlyingness(found, random))
    for _ in range(_ROUNDS):
        fitted, model = kept, _rough_fit(sample.select(samples=kept), rough, runner)
        kept, _ = judge.inliers(sample, model, fitted)
        if np.array_equal(kept, fitted):
            break
    return model, fitted


def _rough_fit(sample: Source, settings: Settings, runner: Runner) -> Model:
    try:
        return fit(sample, settings, runner)
    except ConvergenceError as error:  # Gross outliers can leave the lesser components no digits.
        return error.model


def _outlyingness(values: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Stahel and Donoho's measure for rows of `coordinates`: the most robust SDs from the median in any direction.

    The directions are the components, the distance from their span, and lines through random pairs of rows.
    """
    spread = values[:, :-1].std(axis=0)
    points = values[:, :-1] / np.where(spread > 1e-12 * spread.max(), spread, np.inf)
    ends = random.integers(len(points), size=(2, _DIRECTIONS))
    lines = np.array_split(points[ends[0]] - points[ends[1]], _DIRECTIONS // 25)  # A few at a time, to save memory.
    first = _furthest(np.column_stack([points, np.sqrt(values[:, -1])]))
    return np.max([first, *(_furthest(points @ some.T) for some in lines)], axis=0)


def _furthest(along: np.ndarray) -> np.ndarray:
    """Each row's largest distance from a column's median, in that column's median distances."""
    along = np.abs(along - np.median(along, axis=0))
    typical = np.maximum(np.median(along, axis=0), 1e-9 * along.max(axis=0))
    return np.max(along / np.where(typical > 0, typical, np.inf), axis=1)


@dataclass(frozen=True)
class _Judge:
    """Leaves out at most the share `most` of the rows, and keeps at `least` that many."""

    most: float
    least: int
    confidence: float
    runner: Runner

    def inliers(self, source: Source, model: Model, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which rows to keep, and which are far beyond a limit. `model` is that of the rows `fitted`."""
        n, k = model.n_samples, min(int(np.count_nonzero(model.variances)), max(1, model.n_samples // 4))
        variances = model.variances[:k] if k else np.full(1, np.inf)
        view = rowwise(coordinates(source, model.leading(max(k, 1)), self.runner), partial(distances, variances), 2)
        t2, spe = to_numpy(view, self.runner).T
        # A model lies nearer to the rows that it was fitted on than to others, as a regression does.
        spe /= np.maximum(1 + np.where(fitted, np.int8(-1), np.int8(1)) * (1 / n + t2 / (n - 1)), 1 / n)
        middle = np.median(np.cbrt(spe))  # The cube root is nearly normal.
        deviation = _MAD_TO_SD * np.median(np.abs(np.cbrt(spe) - middle), overwrite_input=True)
        limit = (middle + ndtri(self.confidence) * deviation) ** 3
        excess = spe / max(limit, rounding_floor(model), np.finfo(float).tiny)
        if k:  # A trimmed fit has variances that are too small, by as much as the median T² is too large.
            t2 /= max(1.0, np.median(t2) / chdtri(k, 0.5)) * hotelling_limit(k, n - 1, self.confidence)
            np.maximum(excess, t2, out=excess)
        return (excess <= 1) | self.innermost(excess), excess > 2

    def innermost(self, distances: np.ndarray) -> np.ndarray:
        """A mask of the nearest rows, as many as have to be kept."""
        rows = len(distances)
        count, chosen = min(rows, max(self.least, rows - int(self.most * rows))), np.zeros(rows, bool)
        chosen[np.argpartition(distances, count - 1)[:count]] = True
        return chosen


def _with_outliers(model: Model, fitted: np.ndarray, most: float) -> Model:
    outliers = np.flatnonzero(~fitted)
    note = f"Left out {len(outliers):,} of {len(fitted):,} samples as outliers."
    if 0 < len(outliers) == int(most * len(fitted)):
        note += " That is all that max_contamination allows, so more may remain."
    return replace(model, extras=model.extras | {"outliers": outliers}, notes=(*model.notes, note))
