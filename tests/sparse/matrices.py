"""Small sparse inputs."""

import numpy as np


def counts(n=300, d=120, seed=0, level=-1.5):
    """Poisson counts of a few cell types, whose genes run from nearly empty to full."""
    random = np.random.default_rng(seed)
    rates = np.exp(random.normal(level, 1.5, d) + random.normal(0, 1, (6, d)) * (random.random((6, d)) < 0.4))
    return random.poisson(rates[random.integers(0, 6, n)] * random.lognormal(0, 0.3, (n, 1))).astype(np.float32)
