"""Fit and transform a file larger than this machine's memory under --memory 1GB, and delete it again.

python benchmarks/larger_than_ram.py [GIGABYTES]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import BIGPCA, data_folder, measure, warm

from bigpca.resources import permitted_memory
from bigpca.simulate import simulate

FEATURES = 256


def main():
    size = float(sys.argv[1]) * 1e9 if sys.argv[1:] else max(30e9, 1.25 * permitted_memory())
    data_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=data_folder()) as name:
        folder, samples = Path(name), int(size / 4 / FEATURES)
        planted = simulate(path := folder / "x.npy", samples, FEATURES)
        print(f"{samples:,} x {FEATURES}: {size / 1e9:.1f} GB, on a machine of {permitted_memory() / 1e9:.1f} GB")
        start = time.perf_counter()
        warm(path)
        print(f"reading it on one thread: {time.perf_counter() - start:.1f} s")
        for command in (
            ["fit", path, "-k", 6, "--no-scores", "-o", folder],
            ["transform", folder, path, "-o", folder / "s.zarr"],
        ):
            run = measure([*BIGPCA, *command, "--memory", "1GB"])
            print(f"{command[0]}: {run.seconds:.1f} s, {run.peak_bytes / 1e6:.0f} MB")
        found = np.loadtxt(folder / "variance.tsv", skiprows=1, usecols=1)
        print(f"worst difference from the variances planted: {np.max(np.abs(found / planted - 1)):.0e}")


if __name__ == "__main__":
    main()
