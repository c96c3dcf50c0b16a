"""KernelPCA on a million points, and RobustPCA and monitoring beside a plain fit: time, memory and error.

python benchmarks/analysis.py [ROWS]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.linalg import subspace_angles
from timing import measure

import bigpca

BUDGETS = {"kernel": "1GB", "plain": "300MB", "robust": "300MB", "monitor": "300MB"}


def make(folder: Path, rows: int) -> None:
    """Two circles; and five components over noise, once clean and once with every twentieth row in a far cluster."""
    random = np.random.default_rng(0)
    angle, radius = random.uniform(0, 2 * np.pi, rows), np.resize([0.3, 1], rows)
    np.save(folder / "circles.npy", (radius * [np.cos(angle), np.sin(angle)]).T + random.normal(0, 0.05, (rows, 2)))
    axes = np.linalg.qr(random.standard_normal((100, 6)))[0].T.astype(np.float32)
    np.save(folder / "axes.npy", axes[:5])
    x = random.standard_normal((rows, 100), np.float32)
    x += random.standard_normal((rows, 5), np.float32) * np.float32([12, 10, 8, 6, 4]) @ axes[:5]
    np.save(folder / "clean.npy", x)
    x[::20] = 200 * axes[5] + 0.01 * x[::20]
    np.save(folder / "dirty.npy", x)


def work(task: str, folder: Path) -> str:
    memory = BUDGETS[task]
    if task == "kernel":
        kernel = bigpca.KernelPCA(2, kernel="rbf", gamma=2, memory=memory)
        kernel.fit_transform(folder / "circles.npy", out=folder / "scores.npy")
        side = np.load(folder / "scores.npy")[:, 0] > 0
        agreeing = np.mean(side == np.resize([True, False], len(side)))
        return f"the sign of PC1 gives the circle of {max(agreeing, 1 - agreeing):.4%}"
    if task == "monitor":
        drift = bigpca.PCA(5, memory=memory).fit(folder / "clean.npy").monitor().drift(folder / "clean.npy")
        return f"{drift.over_t2 / drift.n_samples:.2%} over the T2 limit, {drift.over_spe / drift.n_samples:.2%} SPE"
    fitted = (bigpca.RobustPCA if task == "robust" else bigpca.PCA)(5, memory=memory).fit(folder / "dirty.npy")
    angle = np.degrees(subspace_angles(fitted.components_.T, np.load(folder / "axes.npy").T).max())
    return f"{angle:.2f} degrees off, {fitted.n_passes_} passes over {fitted.n_samples_:,} rows"


if __name__ == "__main__":
    if len(sys.argv) == 3:
        bigpca.PCA()  # Imports are not timed.
        start, result = time.perf_counter(), work(sys.argv[1], Path(sys.argv[2]))
        print(f"{time.perf_counter() - start:6.1f} s  {result}", end="")
    else:
        with tempfile.TemporaryDirectory() as scratch:
            make(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
            for name, budget in BUDGETS.items():
                run = measure([sys.executable, __file__, name, scratch])
                print(f"{name:8} memory={budget:6} peak {run.peak_bytes / 1e6:4.0f} MB {run.output}", flush=True)
