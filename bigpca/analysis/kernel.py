"""Kernel PCA as plain PCA of Nyström's features, which are made block by block and never held."""

from __future__ import annotations

import numbers
from dataclasses import replace

import numpy as np

from bigpca.analysis.rows import drawn, gather
from bigpca.engine.fit import fit, request_for
from bigpca.engine.runner import Runner
from bigpca.engine.settings import Settings
from bigpca.errors import BadValue, InputError
from bigpca.io.source import Source
from bigpca.model.model import Model
from bigpca.model.nystrom import Kernel, Nystrom
from bigpca.resources import format_size


def fit_kernel(source: Source, kernel: Kernel, landmarks: int | None, settings: Settings, runner: Runner) -> Model:
    """With that many random samples as landmarks. None takes them all, which makes the result exact."""
    if not isinstance(landmarks, numbers.Integral | None):
        raise TypeError(f"n_landmarks must be a whole number or None, not {landmarks!r}.")
    if landmarks is not None and landmarks < 2:
        raise InputError(f"n_landmarks must be at least 2, not {landmarks}.")
    request_for(source.storage, source.traits, replace(settings, n_components=None))
    first_pass, rows = runner.count, drawn(source, landmarks or source.shape[0], settings.random())
    # The landmarks are held twice, beside their kernel matrix and what its eigendecomposition takes.
    if (needed := len(rows) * (20 * source.shape[1] + 64 * len(rows))) > runner.resources(source).memory:
        raise InputError(f"{len(rows):,} landmarks need {format_size(needed)}. Raise memory, or lower n_landmarks.")
    wanted = settings.n_components if isinstance(settings.n_components, numbers.Integral) else 0
    if len(rows) < min(wanted, source.shape[0]):
        raise InputError(f"n_components={wanted} is more than n_landmarks={landmarks}. Raise that, or ask for fewer.")
    points = gather(source.select(samples=rows), runner)
    if len(bad := np.argwhere(~np.isfinite(points))):
        row, column = bad[0].tolist()
        raise source.located(BadValue(int(rows[row]), column, points[row, column]))
    features = Nystrom.through(kernel, points, source.features)
    del points
    count = min(wanted, source.shape[0])
    if (short := count - features.basis.shape[1]) > 0:  # A kernel of low rank still gives the columns asked for.
        features = replace(features, basis=np.pad(features.basis, ((0, 0), (0, short))))
    with runner.holding(needed // 2):  # The map, and what the allocator keeps of making it.
        model = fit(features.view(source), replace(settings, n_components=count or settings.n_components), runner)
    if settings.n_components is None:
        model = model.leading(max(1, int(np.count_nonzero(model.variances))))
    return replace(model, extras=model.extras | features.extras(), scatter=None, n_passes=runner.since(first_pass))
