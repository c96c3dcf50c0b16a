"""A fit of the same genotypes from .bed and from .pgen, and from .bed with filters. Needs plink2.

genotypes.py [geno-cohort | geno-biobank] [--repeats N] [--memory SIZE]
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from timing import BIGPCA, measure, median, warm, workload

COMPONENTS = {"geno-cohort": 10, "geno-biobank": 20}


def as_pgen(bed: Path) -> Path:
    pgen, stem = bed.with_suffix(".pgen"), bed.with_suffix("")
    if not pgen.exists():
        subprocess.run(["plink2", "--bfile", stem, "--make-pgen", "--out", stem], check=True, capture_output=True)
    warm(pgen)
    return pgen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="geno-biobank", choices=COMPONENTS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--memory", default="1GB")
    args = parser.parse_args()
    bed = workload(args.name, ".bed")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "some.txt").write_text("".join(bed.with_suffix(".fam").read_text().splitlines(True)[::50]))
        filters = ["--maf", 0.01, "--geno", 0.05, "--mind", 0.05, "--remove", folder / "some.txt"]
        cases = {".bed": [bed], ".pgen": [as_pgen(bed)], ".bed, filtered": [bed, *filters]}
        runs: dict[str, list] = {case: [] for case in cases}
        for _ in range(args.repeats):
            for case, inputs in cases.items():
                options = ["-k", COMPONENTS[args.name], "--memory", args.memory, "-o", folder / case]
                runs[case].append(measure([*BIGPCA, "fit", *inputs, *options]))
        base, values = median(runs[".bed"]), np.loadtxt(folder / ".bed" / "pca.eigenval")
        print(f"{args.name}, k = {COMPONENTS[args.name]}")
        print(f"{'input':16}{'seconds':>8}{'ratio':>7}{'peak MB':>9}  eigenvalues, from .bed's")
        for case in cases:
            run, error = median(runs[case]), np.abs(np.loadtxt(folder / case / "pca.eigenval") / values - 1).max()
            difference = "(other samples)" if "filtered" in case else f"{error:.0e}"
            print(
                f"{case:16}{run.seconds:8.2f}{run.seconds / base.seconds:7.2f}{run.peak_bytes / 1e6:9.0f}  {difference}"
            )


if __name__ == "__main__":
    main()
