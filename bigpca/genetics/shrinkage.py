"""How far a sample that was not in a fit falls short of the fitted samples' scale."""

from __future__ import annotations

import numpy as np

from bigpca.model.model import Model


def shrinkage(model: Model) -> np.ndarray:
    """For each component, a new sample's expected score over that of a fitted sample of the same ancestry.

    With γ variants a sample and noise of variance σ², a true variance s is estimated as d = s (1 + γσ² / (s − σ²)),
    and the ratio is s / d. With many variants that tends to 1 − γσ² / d. A component that noise alone could have made,
    with d up to σ² (1 + √γ)², gets 1: there is nothing in it to restore.
    """
    degrees, variants, k = model.n_samples - 1, int(np.count_nonzero(model.spread)), model.n_components
    rest = model.total_variance - model.variances.sum()
    if min(degrees, variants) <= k or rest <= 0:
        return np.ones(k)
    noise, ratio = rest / (variants - k) * degrees / (degrees - k), variants / degrees
    found = model.variances / noise
    # The largest eigenvalue of noise varies about its limit on this scale (Tracy and Widom).
    wobble = (1 + np.sqrt(ratio)) * (variants**-0.5 + degrees**-0.5) ** (1 / 3) / np.sqrt(degrees)
    half = (found + 1 - ratio) / 2
    true = half + np.sqrt(np.maximum(half**2 - found, 0))
    return np.divide(true, found, out=np.ones(k), where=found > (1 + np.sqrt(ratio)) ** 2 + 2 * wobble)
