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

from bigpca.analysis.coordinates import coordinates, map_rows
from bigpca.analysis.limits import check_confidence, hotelling_limit, rounding_floor
from bigpca.analysis.monitoring import t2_and_spe
from bigpca.analysis.rows import load_if_room, random_rows, rows_that_fit
from bigpca.engine.fit import fit, request_for
from bigpca.engine.output.arrays import to_numpy
from bigpca.engine.runner import Runner
from bigpca.engine.settings import Settings
from bigpca.errors import BadValue, ConvergenceError, InputError
from bigpca.io.source import Source
from bigpca.model.model import Model
from bigpca.resources import format_size

_SAMPLE_ROWS = 2000
_SPARE_COMPONENTS = 20  # The sample is searched in these beyond k, as outliers may have taken the leading ones.
_DIRECTIONS = 250  # Random ones, along which outlyingness is measured.
_ROUNDS = 4  # The most times that the inliers are chosen and fitted.
_ROW_BYTES = 72  # For each row's T² and SPE, their temporaries and its position.
_MAD_TO_SD = 1 / ndtri(0.75)


def fit_robustly(
    source: Source, settings: Settings, max_contamination: float, confidence: float, runner: Runner
) -> Model:
    """Return the model of the inliers, with the other rows' positions as its extra "outliers"."""
    check_confidence(confidence)
    if not isinstance(max_contamination, numbers.Real):
        raise TypeError(f"max_contamination must be a number, not {max_contamination!r}.")
    if not 0 <= max_contamination <= 0.5:
        raise InputError(f"max_contamination must be from 0 to 0.5, not {max_contamination!r}.")
    count = request_for(source.storage, source.traits, settings).wanted.count
    resources = runner.resources(source)
    needed = 2 * _ROW_BYTES * source.shape[0]
    if needed > resources.memory:
        raise InputError(f"RobustPCA of {source.shape[0]:,} rows needs at least {format_size(needed)}. Raise memory.")
    min_inliers = max(2, count) if isinstance(settings.n_components, numbers.Integral) else 2
    test = _OutlierTest(max_contamination, min_inliers, confidence, runner)
    random = settings.random()
    first_pass = runner.count

    room = rows_that_fit(source.storage, resources, dense=False)
    rows = random_rows(source, max(min(_SAMPLE_ROWS, room), _SAMPLE_ROWS // 10, 10 * min_inliers), random)
    view = source.select(samples=rows)
    sample = load_if_room(view, runner)
    passes_before = runner.count
    try:
        model, sample_inliers = _fit_sample(sample, settings, test, random)
    except BadValue as error:
        raise source.located(BadValue(int(rows[error.row]), error.column, error.value)) from None
    if sample is not view:  # Work on a sample in memory does not read the data.
        first_pass += runner.count - passes_before
    del sample

    fitted = np.zeros(source.shape[0], bool)
    fitted[rows[sample_inliers]] = True
    # The allocator keeps much of what the work on the sample took.
    with runner.holding(min(runner.runtime.budget // 4, 4 * view.storage.nbytes)):
        inliers, _ = test.classify(source, model, fitted)
        for _ in range(_ROUNDS):
            fitted = inliers
            model = replace(fit(source.select(samples=fitted), settings, runner), scatter=None)
            inliers, far_out = test.classify(source, model, fitted)
            # Rows near a limit come and go for ever, and do not matter.
            settled = np.count_nonzero(inliers != fitted) <= 0.002 * len(inliers)
            if settled and not np.any(fitted & ~inliers & far_out):
                break
    return replace(_with_outliers(model, fitted, max_contamination), n_passes=runner.since(first_pass))


def _fit_sample(
    sample: Source, settings: Settings, test: _OutlierTest, random: np.random.Generator
) -> tuple[Model, np.ndarray]:
    """Return a rough model of the inliers among `sample`, and their mask."""
    runner = test.runner
    rough = replace(settings, tol=max(settings.tol, 1e-2), svd_solver="auto")
    wider = replace(rough, n_components=min(test.min_inliers + _SPARE_COMPONENTS, *sample.shape))
    points = to_numpy(coordinates(sample, _rough_fit(sample, wider, runner), runner), runner)
    inliers = test.innermost(_outlyingness(points, random))
    for _ in range(_ROUNDS):
        fitted = inliers
        model = _rough_fit(sample.select(samples=fitted), rough, runner)
        inliers, _ = test.classify(sample, model, fitted)
        if np.array_equal(inliers, fitted):
            break
    return model, fitted


def _rough_fit(sample: Source, settings: Settings, runner: Runner) -> Model:
    """Return the best model that can be had, whether or not it meets `tol`."""
    try:
        return fit(sample, settings, runner)
    except ConvergenceError as error:  # Gross outliers can leave the lesser components no digits.
        return error.model


def _outlyingness(values: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return Stahel and Donoho's measure for rows of `coordinates`: the largest robust z-score in any direction.

    The directions are the components, the distance from their span, and lines through random pairs of rows.
    """
    std = values[:, :-1].std(axis=0)
    points = values[:, :-1] / np.where(std > 1e-12 * std.max(), std, np.inf)
    largest = _largest_robust_z(np.column_stack([points, np.sqrt(values[:, -1])]))
    starts, ends = random.integers(len(points), size=(2, _DIRECTIONS))
    for lines in np.array_split(points[starts] - points[ends], _DIRECTIONS // 25):  # A few at a time, to save memory.
        largest = np.maximum(largest, _largest_robust_z(points @ lines.T))
    return largest


def _largest_robust_z(values: np.ndarray) -> np.ndarray:
    """Return each row's largest distance from a column's median, in median absolute deviations of that column."""
    values = np.abs(values - np.median(values, axis=0))
    mad = np.maximum(np.median(values, axis=0), 1e-9 * values.max(axis=0))
    return np.max(values / np.where(mad > 0, mad, np.inf), axis=1)


@dataclass(frozen=True)
class _OutlierTest:
    """Tells inliers from outliers by T² and the SPE, within bounds on how many rows may be left out."""

    max_contamination: float
    min_inliers: int
    confidence: float
    runner: Runner

    def classify(self, source: Source, model: Model, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return masks of the inliers, and of the rows far beyond a limit. `model` is that of the rows `fitted`."""
        n = model.n_samples
        k = min(int(np.count_nonzero(model.variances)), max(1, n // 4))
        variances = model.variances[:k] if k else np.full(1, np.inf)
        view = coordinates(source, model.leading(max(k, 1)), self.runner)
        t2, spe = to_numpy(map_rows(view, partial(t2_and_spe, variances), 2), self.runner).T
        # Allow for leverage: a model lies nearer to the rows that it was fitted on than to others, as in a regression.
        spe /= np.maximum(1 + np.where(fitted, np.int8(-1), np.int8(1)) * (1 / n + t2 / (n - 1)), 1 / n)
        median = np.median(np.cbrt(spe))  # The cube root is nearly normal.
        std = _MAD_TO_SD * np.median(np.abs(np.cbrt(spe) - median), overwrite_input=True)
        spe_limit = (median + ndtri(self.confidence) * std) ** 3
        excess = spe / max(spe_limit, rounding_floor(model), np.finfo(float).tiny)
        if k:  # A trimmed fit has variances that are too small, by as much as the median T² is too large.
            t2 /= max(1.0, np.median(t2) / chdtri(k, 0.5)) * hotelling_limit(k, n - 1, self.confidence)
            np.maximum(excess, t2, out=excess)
        return (excess <= 1) | self.innermost(excess), excess > 2

    def innermost(self, outlyingness: np.ndarray) -> np.ndarray:
        """Return a mask of the least outlying rows, as many as have to be inliers."""
        rows = len(outlyingness)
        count = min(rows, max(self.min_inliers, rows - int(self.max_contamination * rows)))
        chosen = np.zeros(rows, bool)
        chosen[np.argpartition(outlyingness, count - 1)[:count]] = True
        return chosen


def _with_outliers(model: Model, fitted: np.ndarray, max_contamination: float) -> Model:
    """Return `model` with the positions of the rows that are not `fitted`, and a note that counts them."""
    outliers = np.flatnonzero(~fitted)
    note = f"Left out {len(outliers):,} of {len(fitted):,} samples as outliers."
    if 0 < len(outliers) == int(max_contamination * len(fitted)):
        note += " That is all that max_contamination allows, so more may remain."
    return replace(model, extras=model.extras | {"outliers": outliers}, notes=(*model.notes, note))
