"""A matrix with known principal components, for the demonstration."""

from __future__ import annotations

from pathlib import Path

import numpy as np

STRENGTHS = np.array([400.0, 225.0, 100.0, 49.0, 25.0, 9.0])  # Variances planted over noise of variance 1.
_ROWS_AT_ONCE = 4096


def simulate(path: Path, samples: int, features: int, seed: int = 0) -> np.ndarray:
    """Write a float32 .npy file a few megabytes at a time, and return the leading variances of its distribution."""
    random = np.random.default_rng(seed)
    axes = np.linalg.qr(random.standard_normal((features, len(STRENGTHS))))[0].T
    mixing = (np.sqrt(STRENGTHS)[:, None] * axes).astype(np.float32)
    mean = random.uniform(-20, 20, features).astype(np.float32)
    corners = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]], np.float32)  # Four clusters in the first two factors.
    with open(path, "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (samples, features)}
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, samples, _ROWS_AT_ONCE):
            rows = min(_ROWS_AT_ONCE, samples - start)
            factors = random.standard_normal((rows, len(STRENGTHS)), np.float32)
            factors[:, :2] = 0.28 * factors[:, :2] + 0.96 * corners[random.integers(4, size=rows)]
            noise = (random.random((rows, features), np.float32) - 0.5) * np.float32(np.sqrt(12))
            file.write((factors @ mixing + noise + mean).astype("<f4").data)
    return STRENGTHS + 1
