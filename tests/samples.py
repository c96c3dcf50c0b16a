"""Small inputs, and the command line as a user runs it."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


def shared(name):
    """A public data file that is kept outside the project."""
    if not (SHARED / name).exists():
        pytest.skip(f"the public data file {name} is not in {SHARED}")
    return SHARED / name


def matrix(n, d, seed=0, dtype=np.float64, decay=0.8, offset=3.0):
    """Geometrically falling strengths over a little noise, with a mean far from zero."""
    random, rank = np.random.default_rng(seed), min(n, d, 30)
    signal = random.standard_normal((n, rank)) * 10 * decay ** np.arange(rank)
    axes = np.linalg.qr(random.standard_normal((d, rank)))[0].T
    return (signal @ axes + 0.05 * random.standard_normal((n, d)) + offset * random.standard_normal(d)).astype(dtype)


def with_singular_values(n, d, values, seed=0):
    """A centred matrix with exactly these singular values."""
    random = np.random.default_rng(seed)
    left = random.standard_normal((n, len(values)))
    left = np.linalg.qr(left - left.mean(axis=0))[0]
    return left * values @ np.linalg.qr(random.standard_normal((d, len(values))))[0].T


def genotypes(n, m, seed=0, populations=4, missing=0.02):
    """ALT allele counts of a few populations, with NaN for missing calls."""
    random = np.random.default_rng(seed)
    frequencies = np.clip(random.uniform(0.1, 0.9, m) + random.normal(0, 0.12, (populations, m)), 0.01, 0.99)
    counts = random.binomial(2, frequencies[np.arange(n) % populations]).astype(np.float32)
    return np.where(random.random((n, m)) < missing, np.nan, counts)


def write_bed(path, counts, **properties):
    """Write a .bed, .bim and .fam with bed-reader, an independent implementation."""
    from bed_reader import to_bed

    n, m = counts.shape
    defaults = {
        "iid": [f"s{i}" for i in range(n)],
        "sid": [f"v{j}" for j in range(m)],
        "chromosome": ["1"] * m,
        "bp_position": np.arange(m) * 1000 + 1,
        "allele_1": ["A"] * m,
        "allele_2": ["G"] * m,
    }
    to_bed(path, counts, properties=defaults | properties)
    return path


def command_line(*args, first=None):
    """What starts `bigpca`, in a process that runs the Python code `first` before it."""
    start = ["-B", "-c", f"{first}\nfrom bigpca.cli import main\nmain()"] if first else ["-m", "bigpca"]
    return [sys.executable, *start, *map(str, args)]


def run(*args, status=0, first=None, **options):
    """Run `bigpca` in a new process, and check its exit status."""
    result = subprocess.run(command_line(*args, first=first), capture_output=True, text=True, timeout=180, **options)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result
