"""Time a plot and a report of ten million scores, and count the planted outliers that each keeps.

report.py [--samples N] [--peer]
"""

import argparse
import base64
import json
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import BIGPCA, data_folder, measure

import bigpca

COMPONENTS, STEP = 10, 500_000
PLOT = """
import sys, matplotlib; matplotlib.use("Agg")
import bigpca
ax = bigpca.plot.scores(sys.argv[1], memory="150MB")
ax.figure.savefig(sys.argv[1] + "/plot.png")
print(sum(int((marks.get_offsets()[:, 1] > 9).sum()) for marks in ax.collections))
"""
SCATTER = """
import sys, matplotlib; matplotlib.use("Agg")
import matplotlib.pyplot as plt, numpy as np
plt.scatter(*np.load(sys.argv[1] + "/scores.npy")[:, :2].T, s=1)
plt.savefig(sys.argv[1] + "/scatter.png")
"""


def write_results(folder: Path, samples: int) -> int:
    """Three clusters, and one outlier, far up the second component, in each stretch of rows. Returns their count."""
    random = np.random.default_rng(0)
    bigpca.PCA(COMPONENTS).fit(random.standard_normal((100, 20))).save(folder / "model.npz")
    (folder / "summary.json").write_text(json.dumps({"scores": "scores.npy"}))
    scores = np.lib.format.open_memmap(folder / "scores.npy", "w+", np.float32, (samples, COMPONENTS))
    starts = range(0, samples, STEP)
    for start in starts:
        block = random.standard_normal(scores[start : start + STEP].shape, np.float32)
        block[:, 0] += 8 * random.integers(3, size=len(block))
        block[0, :2] = 20 * start / samples, random.uniform(10, 15)
        scores[start : start + STEP] = block
    scores.flush()
    return len(starts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=10_000_000)
    parser.add_argument("--peer", action="store_true", help="Also time Matplotlib's scatter of every point.")
    options = parser.parse_args()
    data_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=data_folder()) as name:
        planted = write_results(Path(name), options.samples)
        plot = measure([sys.executable, "-c", PLOT, name])
        report = measure([*BIGPCA, "report", name, "--memory", "250MB"])
        data = json.loads(re.search(r'id="data">(.*?)</script>', Path(name, "report.html").read_text("utf-8"))[1])
        kept = np.count_nonzero(np.frombuffer(base64.b64decode(data["scores"]["columns"][1])) > 9)
        rows = [("plot.scores", plot, int(plot.output)), ("bigpca report", report, kept)]
        if options.peer:
            rows.append(("plt.scatter", measure([sys.executable, "-c", SCATTER, name]), planted))
    for label, run, count in rows:
        print(
            f"{label:14}{run.seconds:7.2f} s{run.seconds / plot.seconds:6.1f}×{run.peak_bytes / 1e6:7.0f} MB"
            f"   {count} of {planted} outliers"
        )


if __name__ == "__main__":
    main()
