"""`bigpca ancestry` against the plink2 commands for the same steps.

    ancestry.py [--bed FILE] [-k 10] [--threads N] [--memory SIZE] [--no-peer]

The default input is geno-biobank. plink2 has no step for long-range LD, so none is timed for it.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
from timing import BIGPCA, Run, measure, warm, workload

FILTERS = ["--maf", 0.01, "--geno", 0.1, "--mind", 0.1]


def plink2_steps(bed: Path, k: int, threads: int, folder: Path) -> dict[str, Run]:
    def run(*args: object) -> Run:
        common = ["plink2", "--bfile", bed.resolve().with_suffix(""), "--threads", threads, "--out", "plink"]
        return measure([*common, *args], cwd=folder)

    pruned = ["--extract", "plink.prune.in"]
    steps = {"filter, prune": run(*FILTERS, "--indep-pairwise", "500kb", 0.2)}
    steps["relatives"] = run(*pruned, "--mind", 0.1, "--king-cutoff", 0.0884)
    fitting = "--keep", "plink.king.cutoff.in.id", "--freq", "counts", "--pca", k, "approx", "allele-wts"
    steps["fit"] = run(*pruned, *fitting)
    if len((folder / "plink.king.cutoff.out.id").read_text().splitlines()) > 1:
        weights = folder / "plink.eigenvec.allele"
        with open(weights) as file:
            allele = file.readline().split().index("A1") + 1
        scoring = "--score", weights, 2, allele, "header-read", "no-mean-imputation", "variance-standardize"
        columns = "--score-col-nums", f"{allele + 1}-{allele + k}"
        steps["project"] = run("--keep", "plink.king.cutoff.out.id", "--read-freq", "plink.acount", *scoring, *columns)
    return steps


def eigenvectors(path: Path) -> dict[tuple[str, ...], list[float]]:
    rows = (line.split() for line in path.read_text().splitlines()[1:])
    return {tuple(row[:2]): [float(cell) for cell in row[2:]] for row in rows}


def agreement(folder: Path) -> str:
    """A check on the whole workflow. The two may keep different sets, and `approx` runs a fixed number of passes."""
    ours, theirs = (eigenvectors(folder / name) for name in ("out/pca.eigenvec", "plink.eigenvec"))
    x, y = (np.array([vectors[sample] for sample in theirs]) for vectors in (ours, theirs))
    correlations = " ".join(f"{abs(np.corrcoef(a, b)[0, 1]):.4f}" for a, b in zip(x.T, y.T, strict=True))
    values = np.loadtxt(folder / "out/pca.eigenval") / np.loadtxt(folder / "plink.eigenval")
    kept = (folder / "out/variants.tsv").read_text().count("\tused\n")
    fitted = (folder / "out/samples.tsv").read_text().count("\tfitted\t")
    return (
        f"variants kept {kept:,} and {len((folder / 'plink.prune.in').read_text().split()):,}; samples fitted "
        f"{fitted:,} and {len(theirs):,}; eigenvalues within {np.abs(values - 1).max():.1e}\n"
        f"|r| by component: {correlations}"
    )


def show(name: str, run: Run) -> None:
    print(f"{name:24}{run.seconds:8.1f} s{run.peak_bytes / 1e6:8.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bed", type=Path)
    parser.add_argument("-k", type=int, default=10)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--memory", default="2GB")
    parser.add_argument("--no-peer", action="store_true")
    args = parser.parse_args()
    bed = args.bed or workload("geno-biobank", ".bed")
    warm(bed)
    with tempfile.TemporaryDirectory() as name:
        folder, limits = Path(name), ["--threads", args.threads, "--memory", args.memory]
        ours = measure([*BIGPCA, "ancestry", bed, "-k", args.k, "-o", folder / "out", *limits])
        show("bigpca ancestry", ours)
        if args.no_peer:
            return
        steps = plink2_steps(bed, args.k, args.threads, folder)
        for step, run in steps.items():
            show(f"plink2 {step}", run)
        total = Run(sum(run.seconds for run in steps.values()), max(run.peak_bytes for run in steps.values()))
        show("plink2 in all", total)
        print(f"ratio {ours.seconds / total.seconds:.3f} (at most 0.5 is the aim)\n{agreement(folder)}")


if __name__ == "__main__":
    main()
