"""Control limits that new Gaussian samples exceed at a given rate.

T² and the squared prediction error (SPE) are weighted sums of χ² variables. The textbook takes the weights to be the
fitted variances, but a fit sees too much variance along its components and too little beside them, so the weights
here are corrected to what new samples have.
"""

from __future__ import annotations

import numbers
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, fdtri

from bigpca.analysis.choosing import effective_shape, known_variances
from bigpca.errors import InputError
from bigpca.model.model import Model


@dataclass(frozen=True)
class Limits:
    """The values of T² and the SPE that normal samples stay under with probability `confidence`.

    If `spe_is_bound`, the SPE limit errs high, because too little of the spectrum is known.
    """

    confidence: float
    t2: float
    spe: float
    spe_is_bound: bool = False


def check_confidence(confidence: float) -> None:
    """Raise unless `confidence` is a usable probability for a limit."""
    if not isinstance(confidence, numbers.Real):
        raise TypeError(f"confidence must be a number, not {confidence!r}.")
    if not 0.5 <= confidence < 1:
        raise InputError(f"confidence must be at least 0.5 and less than 1, such as 0.99, not {confidence!r}.")


def hotelling_limit(k: int, degrees: int, confidence: float) -> float:
    """Return a new sample's T² limit for `k` variables whose moments were estimated with `degrees` of freedom."""
    spare = max(1, degrees - k + 1)
    return float(k * degrees * (degrees + 2) / (degrees + 1) / spare * fdtri(k, spare, confidence))


def rounding_floor(model: Model) -> float:
    """Return the SPE that a typical sample may have from rounding alone."""
    return 256 * float(np.finfo(model.precision).eps) * model.total_variance


def gaussian_limits(model: Model, confidence: float) -> Limits:
    """Return the limits for new Gaussian samples. The model must have no null components."""
    n, d = effective_shape(model)
    k = model.n_components
    unit = model.variances[0]  # Variances are taken relative to the largest, so that their cubes stay in range.
    known = known_variances(model)[: min(n, d)] / unit
    fitted, rest = known[:k], known[k:]
    n_unseen = max(0, min(n, d) - len(known))
    unseen_variance = max(0.0, model.total_variance / unit - known.sum()) if n_unseen else 0.0

    out_of_sample = _out_of_sample_variances(known, k, unseen_variance, n_unseen, n, d)
    weighted = _weighted_chi2_quantile(_power_sums(out_of_sample / fitted), confidence)
    t2 = hotelling_limit(k, n, confidence) * weighted / chdtri(k, 1 - confidence)

    # For the variance of the SPE, the worst case is that each unseen eigenvalue is as large as the last one seen.
    largest = min(known[-1], unseen_variance)
    sums = _unbiased_power_sums(_power_sums(rest) + unseen_variance * largest ** np.arange(3), n - k, d - k)
    overfit = (fitted - out_of_sample).clip(0)
    # A fitted component does not quite follow the true one, and misses some of its variance.
    missed = np.minimum(overfit / 2, out_of_sample)
    sums += np.array([overfit.sum(), *_power_sums(missed)[1:]])
    spe = unit * _weighted_chi2_quantile(sums, confidence) * (n + 2) / (n + 1)
    if sums[1] > 0:  # Its mean is itself an estimate, which turns χ² into F.
        terms = sums[0] ** 2 / sums[1]
        spe *= terms * fdtri(terms, terms * max(n - k, 1), confidence) / chdtri(terms, 1 - confidence)
    spe_is_bound = bool(unseen_variance * largest > 0.5 * np.sum(rest**2) + 1.5 * unseen_variance**2 / max(n_unseen, 1))
    return Limits(confidence, float(t2), float(max(spe, rounding_floor(model))), spe_is_bound)


def _out_of_sample_variances(
    known: np.ndarray, k: int, unseen_variance: float, n_unseen: int, n: int, d: int
) -> np.ndarray:
    """Return the variance of new samples along the first `k` components (Ledoit and Péché).

    Only the small eigenvalues count: what the large ones exchange among themselves changes neither statistic. The
    `n_unseen` eigenvalues that are not `known`, which sum to `unseen_variance`, are taken as equal.
    """
    small = known[known <= 2 * known[k:].max(initial=0)]
    near = known[:k] * (1 + 1j / (8 * np.sqrt(min(n, d))))
    mean_unseen = unseen_variance / max(n_unseen, 1)
    pull = np.array([np.sum(small / (z - small)) + unseen_variance / (z - mean_unseen) for z in near]) / n
    return known[:k] / np.abs(1 + pull) ** 2


def _power_sums(weights: np.ndarray) -> np.ndarray:
    """Return Σw, Σw² and Σw³."""
    return np.array([np.sum(weights**power) for power in (1, 2, 3)])


def _unbiased_power_sums(sums: np.ndarray, n: int, d: int) -> np.ndarray:
    """Estimate the power sums of a covariance's `d` eigenvalues from a sample's, which has `n` degrees of freedom."""
    first, second, third = sums
    if n < 3 or first == 0:
        return sums
    square = max((second - first**2 / n) * n**2 / ((n - 1) * (n + 2)), first**2 / max(d, 1))
    cube = (third - 3 * first * second / n + 2 * first**3 / n**2) * n**4 / ((n**2 - 4) * (n - 1) * (n + 4))
    square = min(square, first**2)
    return np.array([first, square, np.clip(cube, square**2 / first, square**1.5)])


def _weighted_chi2_quantile(sums: np.ndarray, confidence: float) -> float:
    """Return a quantile of Σ wᵢχ²₁, given the power sums of the weights.

    It is that of the shifted χ² distribution with the same first three moments (Pearson).
    """
    first, second, third = sums
    if third <= 0:
        return float(first)
    size = third / second
    degrees = second / size**2
    return float(first + size * (chdtri(degrees, 1 - confidence) - degrees))
