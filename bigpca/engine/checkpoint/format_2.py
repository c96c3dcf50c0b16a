"""Resuming a Krylov state in checkpoint format 2, which bigpca 0.2.0 wrote.

Such a file does not say which input it belongs to, so its contents are checked against the data: the statistics of
every feature must agree, and a product with the operator measures how well the state describes it. What that product
finds is added to the residuals. The file is never deleted, since a job with another `tol` may have written it.

In such a file "survey" holds the feature statistics ("present" their moments, "recipe" the preprocessing), "stage" the
solver's state or result, and "rows" the basis of an unfinished iteration.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bigpca.blocks.statistics import Preprocessing
from bigpca.engine.operator import GramOperator
from bigpca.solvers.base import Spectrum, Target, rounding
from bigpca.solvers.krylov import Lanczos, Limits

if TYPE_CHECKING:
    from bigpca.engine.checkpoint.store import Checkpoints

_LANCZOS_FIELDS = "projection", "noise", "unit", "steps", "fewest_steps", "lap", "fresh", "resting"
_AGREEMENT = 1e-4  # Of a feature's statistics, which two float32 passes round differently.
_SMALLEST_TOL = 1e-12


def candidates(store: Checkpoints, shape: tuple[int, int], side: int, preprocessing: Any) -> Iterator[Path]:
    """Yield the files that hold a Krylov state of this shape, side and preprocessing."""
    for path, saved in store.format_2_outlines():
        with suppress(LookupError, TypeError):  # It holds something else.
            stats = saved["survey"]
            vectors = saved["rows"][0] if saved["rows"] else saved["stage"]["vectors"]
            found = stats["present"]["rows"], len(stats["fill"])
            if (
                found == shape
                and vectors.shape[1] == shape[side]
                and Preprocessing(*stats["recipe"].values()) == preprocessing
            ):
                yield path


def resume(
    store: Checkpoints, matrix: GramOperator, wanted: Target, limits: Limits, random: np.random.Generator
) -> Lanczos | Spectrum | None:
    """Return the first stored state that proves to belong to `matrix`, or None. Trying one can take a pass."""
    for path in candidates(store, matrix.source.shape, matrix.side, matrix.rule):
        saved = store.read(path)
        if saved is None or (matrix.known_stats and not _same_features(saved, matrix)):
            continue
        check = _checked_state if saved["rows"] else _checked_result
        stage = check(saved, matrix, wanted, limits)
        if stage is not None and _same_features(saved, matrix):
            with suppress(ValueError):  # Another kind of generator repeats none of its numbers anyway.
                random.bit_generator.state = saved["random"]
            store.found.discard(path.name)
            store.tell(f"resuming from {path}, a checkpoint of an earlier release. Delete it once no job needs it")
            return stage
    return None


def _same_features(saved: dict[str, Any], matrix: GramOperator) -> bool:
    """Whether the saved count, mean and variance of every feature agree with those of `matrix`."""
    then, now = saved["survey"]["present"], matrix.compute_stats().moments
    step = (then["origin"] - now.origin) + (then["offset"] - now.offset)
    return bool(
        np.array_equal(then["count"], now.count)
        and np.all(np.abs(then["squares"] - now.squares) <= _AGREEMENT * now.squares)
        and np.all(np.abs(step) * np.sqrt(now.count) <= _AGREEMENT * np.sqrt(now.squares))
    )


def _checked_state(saved: dict[str, Any], matrix: GramOperator, wanted: Target, limits: Limits) -> Lanczos | None:
    """Return the saved iteration, if E in its relation A·V = V·H + P·B + E is small enough for it to reach `tol`."""
    state = Lanczos(np.empty(0), *(saved["stage"][name] for name in _LANCZOS_FIELDS))
    block = state.held - state.done
    if limits.capacity < min(matrix.size, max(state.held + block, wanted.count + 3 * block)):
        return None
    state.restore_basis(saved["rows"], limits.capacity)
    values, coordinates = state.ritz()
    count = min(state.done, wanted.among(values, matrix.compute_trace() / state.unit if wanted.fraction else 0))
    if values[count - 1] <= 0:
        return None
    # With each Ritz vector divided by its value, Gaussian probes estimate the sum of the squared relative errors.
    # Twice its root bounds each of them.
    sizes = np.maximum(values, values[count - 1])
    probes = coordinates / sizes @ np.random.default_rng(2).standard_normal((state.done, limits.width))
    image = matrix.apply(state.basis[: state.done].T @ probes) / state.unit
    image -= state.basis[: state.held].T @ (state.projection @ probes)
    error = 2 * float(np.linalg.norm(image)) / math.sqrt(limits.width)
    if not error <= max(limits.tol / 2, _SMALLEST_TOL):
        return None
    state.noise = state.noise + coordinates * (error * sizes) ** 2 @ coordinates.T
    return state


def _checked_result(saved: dict[str, Any], matrix: GramOperator, wanted: Target, limits: Limits) -> Spectrum | None:
    """Return the saved eigenpairs with their residuals measured again, if there are enough and all are under `tol`."""
    values, vectors = saved["stage"]["values"], saved["stage"]["vectors"]
    count = wanted.among(values, matrix.compute_trace() if wanted.fraction else 0)
    if count > len(values) or values[count - 1] <= 0:
        return None
    values, vectors = values[:count], vectors[:count]
    errors = rounding(values, vectors, matrix.epsilon)
    for start in range(0, count, limits.width):
        part = slice(start, start + limits.width)
        columns = vectors[part].T.copy()
        errors[part] += values[part] * np.linalg.norm(matrix.apply(columns) / values[part] - columns, axis=0)
        if not np.all(errors[part] <= max(limits.tol, _SMALLEST_TOL) * values[part]):
            return None
    return Spectrum(values, vectors, errors)
