"""Simulated cohorts, the HapMap pair, and plink2."""

import csv
import shutil
import subprocess

import numpy as np
import pytest

import bigpca
from bigpca.cli import commands
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Runtime
from tests.samples import shared, write_bed

HAPMAP = "hapmap3_1kg_pair"


def linked(n, m, seed=0, relink=0.1, missing=0.02, drift=0.05):
    """Two populations whose haplotypes keep their uniform draw from one variant to the next until they `relink`."""
    random = np.random.default_rng(seed)
    base = np.clip(random.uniform(0.1, 0.9, m // 8 + 1).repeat(8)[:m] + random.normal(0, 0.05, m), 0.05, 0.95)
    frequencies = np.clip(base + random.normal(0, drift, (2, m)), 0.02, 0.98)[np.arange(n) % 2]
    draws, counts = random.random((n, 2)), np.empty((n, m), np.float32)
    for v in range(m):
        draws = np.where(random.random((n, 2)) < relink, random.random((n, 2)), draws)
        counts[:, v] = np.sum(draws < frequencies[:, v, None], axis=1)
    return np.where(random.random((n, m)) < missing, np.nan, counts)


def children(mothers, fathers, seed=0):
    random = np.random.default_rng(seed)
    return sum(random.binomial(1, parent / 2) for parent in (mothers, fathers)).astype(np.float32)


def on_chromosomes(m, count, spacing=1000):
    return {"chromosome": (1 + np.arange(m) * count // m).astype(str), "bp_position": 1 + spacing * np.arange(m)}


def bed(folder, counts, name="cohort", **properties):
    return bigpca.open(write_bed(folder / f"{name}.bed", counts, **properties))


def runner(**options):
    return Runner(Runtime(**options))


def hapmap():
    """Allele counts, what describes them, and each sample's population."""
    from bed_reader import open_bed

    file = open_bed(shared(f"{HAPMAP}/hm3.bed"))
    populations = {row["IID"]: row["population"] for row in table(shared(f"{HAPMAP}/relationships_w_pops_121708.txt"))}
    variants = {name: getattr(file, name) for name in ("sid", "chromosome", "bp_position", "allele_1", "allele_2")}
    return file.read(), variants, np.array([populations[name] for name in file.iid])


def slopes(found, found_groups, fitted, fitted_groups):
    """For each component, that of the centroids of one set of samples on those of another."""
    groups = np.unique(found_groups)
    y = np.array([found[found_groups == group].mean(axis=0) for group in groups])
    x = np.array([fitted[fitted_groups == group].mean(axis=0) for group in groups])
    return np.sum(x * y, axis=0) / np.sum(x * x, axis=0)


def table(path):
    with open(path, newline="") as file:
        return [{name.lstrip("#"): cell for name, cell in row.items()} for row in csv.DictReader(file, delimiter="\t")]


def components(path, suffix=""):
    rows = table(path)
    names = [name for name in rows[0] if name.startswith("PC") and name.endswith(suffix)]
    return np.array([[float(row[name].replace("NA", "nan")) for name in names] for row in rows])


def command(*args):
    memory = () if args[0] == "weights" else ("--memory", "16GB")
    commands.main([*map(str, args), *memory], standalone_mode=False)


def plink2(folder, *args):
    if not shutil.which("plink2"):
        pytest.skip("plink2 is not installed")
    words = ["plink2", "--threads", "1", "--memory", "1000", "--out", folder / "plink", *args]
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, cwd=folder)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
