"""Small work, start-up, scaling with the data, and whether the planner picks the fastest solver.

python benchmarks/small.py [startup] [scaling] [planner] [avx2]
"""

import os
import statistics
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from timing import BIGPCA, HERE, data_folder, measure, median, warm, workload
from workloads import dense_blocks, write_genotypes

HAPMAP = HERE.parent.parent / "shared" / "data" / "hapmap3_1kg_pair" / "hm3.bed"


def thrice(*arguments, **options):
    return median([measure([*BIGPCA, *arguments], **options) for _ in range(3)])


def startup(out):
    from sklearn.decomposition import PCA

    import bigpca

    x = np.vstack(list(dense_blocks(10_000, 100, seed=3)))
    for data in (x, x.astype(float)):
        for kind in (bigpca.PCA, PCA):
            times = timeit.repeat(partial(kind(10).fit, data), number=1, repeat=100)
            print(
                f"{kind.__module__.split('.')[0]}, 10,000 x 100 {data.dtype}: {statistics.median(times) * 1e3:.1f} ms"
            )
    print(f"--help: {thrice('--help').seconds:.2f} s")
    if HAPMAP.exists():
        fit, empty_cache = ["fit", HAPMAP, "-k", 10, "-o", out], os.environ | {"NUMBA_CACHE_DIR": str(out / "cache")}
        first = measure([*BIGPCA, *fit], env=empty_cache)
        print(f"HapMap 3, compiling: {first.seconds:.2f} s, {first.peak_bytes / 1e6:.0f} MB")
        print(f"HapMap 3: {thrice(*fit, env=empty_cache).seconds:.2f} s")


def scaling(out):
    """A tenth of the streamed dimension, and all of it."""
    tall, tenth = workload("tall", ".npy"), data_folder() / "tall-tenth.npy"
    cohort, part = workload("geno-cohort", ".bed"), data_folder() / "geno-cohort-tenth.bed"
    if not (tenth.exists() and part.exists()):
        np.save(tenth, np.load(tall, mmap_mode="r")[::10])
        write_genotypes(part.with_suffix(""), 2504, 40_000, seed=0)
    for path in (tenth, tall, part, cohort):
        warm(path)
        fit = thrice("fit", path, "-k", 10, "-o", out, "--no-scores", "--memory", "512MB")
        transform = thrice("transform", out, path, "-o", out / "scores.zarr", "--memory", "512MB")
        figures = (f"{run.seconds:.2f} s, {run.peak_bytes / 1e6:.0f} MB" for run in (fit, transform))
        print("{}: fit {}; transform {}".format(path.name, *figures))


def planner(out):
    import bigpca

    for n, d in ((200_000, 500), (50_000, 1500), (25_000, 3000), (15_000, 5000), (1000, 80_000), (2500, 30_000)):
        x = np.vstack(list(dense_blocks(max(n, d), min(n, d), seed=5)))
        np.save(path := out / "x.npy", x if n > d else np.ascontiguousarray(x.T))
        for k in (2, 20, 100):
            fits = {
                solver: bigpca.PCA(k, svd_solver=solver, memory="2GB").fit for solver in ("covariance", "randomized")
            }
            times = {solver: min(timeit.repeat(partial(fit, path), number=1, repeat=2)) for solver, fit in fits.items()}
            chosen, each = (
                bigpca.plan(path, k, memory="2GB").solver,
                ", ".join(f"{s} {t:.2f} s" for s, t in times.items()),
            )
            print(f"{n:,} x {d:,}, k={k}: {each}; chose {chosen}, {times[chosen] / min(times.values()):.2f}x the best")


def avx2(out):
    limits = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+popcnt,+lzcnt"}
    limits |= {"OPENBLAS_CORETYPE": "Haswell", "NUMBA_CACHE_DIR": str(out / "cache")}
    for name, k in (("geno-cohort", 10), ("geno-biobank", 20)):
        run = thrice("fit", workload(name, ".bed"), "-k", k, "-o", out, "--memory", "1GB", env=os.environ | limits)
        print(f"{name} with AVX2 only: {run.seconds:.1f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (startup, scaling, planner, avx2)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
