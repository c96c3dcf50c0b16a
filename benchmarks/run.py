"""Run bigpca and its peers in turn, as whole processes, and print time, ratio, peak memory and error.

    python benchmarks/run.py [CASE ...] [--repeats 3] [--slow-repeats 3] [--touch-memory]

The error is the worst relative error of the k variances, against a float64 fit with residuals under 1e-7.
Peers that are not installed are named and skipped. A virtual machine can be slow to supply pages that it has not used
lately, which counts against programs that take gigabytes; --touch-memory uses that much just before each run.
"""

import argparse
import importlib.util
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from timing import BIGPCA, HERE, Run, measure, median, workload

TOUCHED = 8_000_000_000
SLOW = 60  # Seconds beyond which a peer gets --slow-repeats runs.


@dataclass(frozen=True)
class Program:
    """`command(input, k, folder)` runs it, and `values(folder)` reads its variances, or PLINK's eigenvalues."""

    name: str
    ending: str
    command: Callable[[Path, int, Path], list[object]]
    values: Callable[[Path], np.ndarray]
    installed: bool = True
    options: tuple[str, ...] = ()


def ours(ending: str, *options: str) -> Program:
    genotypes = ending in (".bed", ".pgen", ".vcf.gz")
    extra = options if genotypes or "--scores" in options else (*options, "--no-scores")

    def values(folder: Path) -> np.ndarray:
        return (
            np.loadtxt(folder / "pca.eigenval")
            if genotypes
            else np.loadtxt(folder / "variance.tsv", skiprows=1, usecols=1)
        )

    def command(path: Path, k: int, out: Path) -> list[object]:
        return [*BIGPCA, "fit", path, "-k", k, "-o", out, "--memory", "1GB", *extra]

    return Program(f"bigpca {ending}", ending, command, values, options=options)


def python_peer(name: str, ending: str, package: str) -> Program:
    return Program(
        name,
        ending,
        lambda x, k, out: [sys.executable, HERE / "peers.py", name, x.with_suffix(""), k, out / "peer.npz"],
        lambda out: np.load(out / "peer.npz")["variances"],
        importlib.util.find_spec(package) is not None,
    )


def field_peer(name: str, ending: str, package: str) -> Program:
    return Program(
        name,
        ending,
        lambda x, k, out: [sys.executable, HERE / "field_peers.py", name, x, k, out / "peer.npz"],
        lambda out: np.load(out / "peer.npz")["variances"],
        importlib.util.find_spec(package) is not None,
    )


def plink2(mode: str, ending: str = ".bed") -> Program:
    def command(path: Path, k: int, out: Path) -> list[object]:
        source = ["--bfile", path.with_suffix("")] if ending == ".bed" else ["--vcf", path]
        return ["plink2", *source, "--pca", k, mode, "--out", out / "peer"]

    return Program(
        f"plink2 --pca {mode}",
        ending,
        command,
        lambda out: np.loadtxt(out / "peer.eigenval"),
        bool(shutil.which("plink2")),
    )


PCAONE = Program(
    "PCAone -m 1",
    ".bed",
    lambda x, k, out: ["PCAone", "--bfile", x.with_suffix(""), "-k", k, "-m", 1, "-n", 2, "-o", out / "peer"],
    lambda out: np.loadtxt(out / "peer.eigvals"),
    bool(shutil.which("PCAone")),
)
GRAPP = Program(
    "grapp pca",
    ".grg",
    lambda x, k, out: ["grapp", "pca", x, "-d", k, "-o", out / "peer.tsv"],
    lambda out: np.array([np.nan]),  # It writes its eigenvalues only with all the loadings, which would slow it.
    bool(shutil.which("grapp")),
)
SCORES = ("--scores", "scores.npy")
ATLAS = ("--normalize-total", "1e4", "--log1p", "--top-genes", "2000", *SCORES)
SKLEARN = python_peer("sklearn-in-memory", ".npy", "sklearn")
CASES = {  # name: workload, k, our runs, peers
    "geno-cohort": ("geno-cohort", 10, [ours(".bed")], [plink2("meanimpute"), PCAONE]),
    "geno-biobank": ("geno-biobank", 20, [ours(".bed")], [plink2("approx"), PCAONE]),
    "tall": ("tall", 20, [ours(".npy"), ours(".h5"), ours(".zarr")], [SKLEARN]),
    "embed": ("embed", 50, [ours(".npy")], [SKLEARN]),
    "square": ("square", 50, [ours(".npy")], [SKLEARN]),
    "cells": ("cells", 50, [ours(".h5ad")], [python_peer("sklearn-sparse", ".h5ad", "anndata")]),
    "tsqr": ("tall", 20, [ours(".zarr", "--solver", "tsqr")], [python_peer("dask-ml-tsqr", ".zarr", "dask_ml")]),
    "vcf": ("vcf", 10, [ours(".vcf.gz")], [plink2("meanimpute", ".vcf.gz")]),
    "wgs": ("wgs", 10, [ours(".pgen")], [GRAPP]),
    "atlas": ("atlas", 50, [ours(".h5ad", *ATLAS)], [field_peer("scanpy", ".h5ad", "scanpy")]),
    "climate": ("climate", 20, [ours(".nc", *SCORES)], [field_peer("netcdf-sklearn", ".nc", "xarray")]),
    "vectors": ("vectors", 64, [ours("", *SCORES)], [field_peer("parquet-sklearn", "", "sklearn")]),
}


def once(program: Program, name: str, k: int, touch: bool = False) -> tuple[Run, np.ndarray]:
    path = workload(name, program.ending)
    np.ones(TOUCHED * touch, np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        return measure(program.command(path, k, Path(folder))), program.values(Path(folder))[:k]


def reference(name: str, program: Program, k: int) -> np.ndarray:
    saved = workload(name, program.ending).with_name(f"{name}.reference-{k}.npy")
    if not saved.exists():
        np.save(saved, once(ours(program.ending, *program.options, "--tol", "1e-7"), name, k)[1])
    return np.load(saved)


def compare(case: str, repeats: int, slow_repeats: int, touch: bool) -> None:
    name, k, mine, peers = CASES[case]
    for peer in peers:
        if not peer.installed:
            print(f"{case}: {peer.name} is not installed")
    programs, truth = [*mine, *(peer for peer in peers if peer.installed)], reference(name, mine[0], k)
    runs: dict[str, list[Run]] = {program.name: [] for program in programs}
    errors = {}
    for repeat in range(repeats):
        for program in programs:
            if repeat < slow_repeats or runs[program.name][0].seconds < SLOW:
                run, values = once(program, name, k, touch)
                runs[program.name].append(run)
                errors[program.name] = np.max(np.abs(values / truth - 1))
    fastest_peer = min((median(runs[program.name]).seconds for program in programs[len(mine) :]), default=np.nan)
    for program in programs:
        run, each = median(runs[program.name]), " ".join(f"{run.seconds:.2f}" for run in runs[program.name])
        figures = f"{run.seconds:8.2f} s{fastest_peer / run.seconds:7.1f}x{run.peak_bytes / 1e6:7.0f} MB"
        print(f"{case:13}{program.name:28}{figures}{errors[program.name]:8.0e}  ({each})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--slow-repeats", type=int, default=3, help=f"for programs that take over {SLOW} s")
    parser.add_argument("--touch-memory", action="store_true")
    args = parser.parse_args()
    print(f"{'case':13}{'program':28}{'median':>10}{'ratio':>8}{'peak':>10}{'error':>8}  (each run)")
    for case in args.cases or CASES:
        compare(case, args.repeats, max(1, args.slow_repeats), args.touch_memory)


if __name__ == "__main__":
    main()
