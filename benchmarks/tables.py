"""Fits from CSV and Parquet, against pyarrow streaming the file plus the same fit from .npy.

The target is a ratio of 1.5 or less.

    tables.py [CASE...] [--rows N] [--memory 512MB] [--repeats 3]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from timing import BIGPCA, Run, data_folder, measure, median, warm
from workloads import dense_blocks

# The columns, and the rows as a share of --rows.
FITS = {
    "tall.csv": (128, 1),
    "wide.csv": (20_000, 1 / 200),
    "tall.parquet": (128, 1),
    "one-group.parquet": (128, 1),
    "embedding.parquet": (768, 1 / 4),
}
STREAM = {
    ".csv": "import pyarrow.csv as c, sys\nfor _ in c.open_csv(sys.argv[1]): pass",
    ".parquet": "import pyarrow.parquet as p, sys\nfor _ in p.ParquetFile(sys.argv[1]).iter_batches(): pass",
}


def inputs(case: str, rows: int) -> tuple[Path, Path]:
    """The table, and its numbers as .npy in the type that the table gives."""
    columns, share = FITS[case]
    table_path = data_folder() / f"{rows}-{case}"
    array_path = table_path.with_name(f"{table_path.name}.npy")
    if not array_path.exists():
        table_path.parent.mkdir(parents=True, exist_ok=True)
        x = np.concatenate(list(dense_blocks(int(rows * share), columns, seed=0)))
        x = x.astype(float).round(4) if case.endswith(".csv") else x
        if case.startswith("embedding"):
            features = {"embedding": pa.FixedSizeListArray.from_arrays(x.ravel(), columns)}
        else:
            features = {f"x{j}": column for j, column in enumerate(x.T.copy())}
        table = pa.table({"name": [f"s{i}" for i in range(len(x))]} | features)
        if case.endswith(".csv"):
            pa.csv.write_csv(table, table_path)
        else:
            pa.parquet.write_table(table, table_path, row_group_size=50_000 if case.startswith("tall") else len(x))
        np.save(array_path, x)
    warm(table_path), warm(array_path)
    return table_path, array_path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(FITS))
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--memory", default="512MB")
    parser.add_argument("--repeats", type=int, default=3, help="0 only makes the inputs")
    options = parser.parse_args()

    def timed(*command: object) -> Run:
        return median([measure(list(command)) for _ in range(options.repeats)])

    def fit(path: Path, folder: Path) -> Run:
        return timed(*BIGPCA, "fit", path, "-k", 20, "-o", folder, "--scores", "s.npy", "--memory", options.memory)

    print(f"{'case':20}{'input':>9}{'bigpca':>9}{'baseline':>10}{'ratio':>7}{'peak RSS':>10}{'error':>9}")
    for case in options.cases:
        table, array = inputs(case, options.rows)
        if not options.repeats:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            plain, expected = fit(array, folder / "npy"), np.load(folder / "npy" / "s.npy")
            ours, found = fit(table, folder / "table"), np.load(folder / "table" / "s.npy")
            baseline = plain.seconds + timed(sys.executable, "-c", STREAM[table.suffix], table).seconds
        error = np.abs(found - expected).max() / np.abs(expected).max()
        print(
            f"{case:20}{table.stat().st_size / 1e6:6.0f} MB{ours.seconds:7.2f} s{baseline:8.2f} s"
            f"{ours.seconds / baseline:7.2f}{ours.peak_bytes / 1e6:7.0f} MB{error:9.0e}",
            flush=True,
        )


if __name__ == "__main__":
    main()
