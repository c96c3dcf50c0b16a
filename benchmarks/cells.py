"""A sparse fit against scikit-learn's ARPACK path, and the single-cell job on the same file.

cells.py [--repeats N] [--memory SIZE] [--reference PEER.npz]      (with a saved result of the peer, it is not run)
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import BIGPCA, HERE, measure, median, workload

JOB = ["--normalize-total", "--log1p", "--top-genes", 2000]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--memory", default="1GB")
    parser.add_argument("--reference", type=Path)
    args = parser.parse_args()
    path = workload("cells", ".h5ad")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        fit = [*BIGPCA, "fit", path, "-k", 50, "--no-scores", "--memory", args.memory, "-o"]
        cases = {"bigpca": [*fit, folder / "plain"], "bigpca, 2,000 genes": [*fit, folder / "job", *JOB]}
        if args.reference is None:
            args.reference = folder / "peer.npz"
            peer = [sys.executable, HERE / "peers.py", "sklearn-sparse", path.with_suffix(""), 50, args.reference]
            cases["ARPACK"] = peer
        rounds = [{case: measure(command) for case, command in cases.items()} for _ in range(args.repeats)]
        runs = {case: median([each[case] for each in rounds]) for case in cases}
        print(f"cells, k = 50\n{'':22}{'seconds':>8}{'ratio':>7}{'peak MB':>9}")
        for case, run in runs.items():
            print(f"{case:22}{run.seconds:8.2f}{run.seconds / runs['bigpca'].seconds:7.2f}{run.peak_bytes / 1e6:9.0f}")
        found = np.loadtxt(folder / "plain" / "variance.tsv", skiprows=1, usecols=1)
        print(f"variances, from ARPACK's: {np.abs(found / np.load(args.reference)['variances'] - 1).max():.0e}")


if __name__ == "__main__":
    main()
