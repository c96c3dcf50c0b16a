"""Kernel PCA as plain PCA of Nyström's features, which are made block by block and never held."""

from __future__ import annotations

import numbers
from dataclasses import replace

import numpy as np

from bigpca.analysis.rows import random_rows, read_dense
from bigpca.engine.fit import fit, request_for
from bigpca.engine.runner import Runner
from bigpca.engine.settings import Settings
from bigpca.errors import BadValue, InputError
from bigpca.io.source import Source
from bigpca.model.feature_maps import Kernel, Nystrom
from bigpca.model.model import Model
from bigpca.resources import format_size


def fit_kernel(source: Source, kernel: Kernel, landmarks: int | None, settings: Settings, runner: Runner) -> Model:
    """Return the kernel PCA of `source` within the span of `landmarks` random samples.

    None takes all the samples, which makes the result exact.
    """
    if not isinstance(landmarks, numbers.Integral | None):
        raise TypeError(f"n_landmarks must be a whole number or None, not {landmarks!r}.")
    if landmarks is not None and landmarks < 2:
        raise InputError(f"n_landmarks must be at least 2, not {landmarks}.")
    request_for(source.storage, source.traits, replace(settings, n_components=None))  # Refuses too few samples.
    first_pass = runner.count
    rows = random_rows(source, landmarks or source.shape[0], settings.random())
    # The landmarks are held twice, beside their kernel matrix and what its eigendecomposition takes.
    needed = len(rows) * (20 * source.shape[1] + 64 * len(rows))
    if needed > runner.resources(source).memory:
        raise InputError(f"{len(rows):,} landmarks need {format_size(needed)}. Raise memory, or lower n_landmarks.")
    wanted = settings.n_components if isinstance(settings.n_components, numbers.Integral) else 0
    count = min(wanted, source.shape[0])  # 0 for a share of the variance, or for all.
    if len(rows) < count:
        raise InputError(f"n_components={wanted} is more than n_landmarks={landmarks}. Raise that, or ask for fewer.")

    features = Nystrom.through(kernel, _read_landmarks(source, rows, runner), source.features)
    short = count - features.basis.shape[1]
    if short > 0:  # A kernel of low rank still gives the columns asked for.
        features = replace(features, basis=np.pad(features.basis, ((0, 0), (0, short))))
    with runner.holding(needed // 2):  # The map, and what the allocator keeps of making it.
        model = fit(features.view(source), replace(settings, n_components=count or settings.n_components), runner)
    if settings.n_components is None:
        model = model.leading(max(1, int(np.count_nonzero(model.variances))))
    return replace(model, extras=model.extras | features.extras(), scatter=None, n_passes=runner.since(first_pass))


def _read_landmarks(source: Source, rows: np.ndarray, runner: Runner) -> np.ndarray:
    """Return the samples at `rows`, or raise `BadValue` for the first entry that is not finite."""
    points = read_dense(source.select(samples=rows), runner)
    bad = np.argwhere(~np.isfinite(points))
    if len(bad):
        row, column = bad[0].tolist()
        raise source.located(BadValue(int(rows[row]), column, points[row, column]))
    return points
