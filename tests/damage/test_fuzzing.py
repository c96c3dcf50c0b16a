"""Random damage gets a short refusal or a right reading, and never a crash, a hang or a large allocation."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.conftest import EXAMPLES
from tests.damage.trials import FORMATS

COUNT = 200


@pytest.mark.parametrize("batch", range(EXAMPLES))
def test_damage_is_refused_or_read_rightly(batch, tmp_path_factory):
    environment = {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}  # Threads would reserve address space.
    if batch % 2:  # Kernels that check their bounds must not get into the usual cache.
        environment |= {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path_factory.getbasetemp() / "kernels")}
    command = [sys.executable, "-m", "tests.damage.trials", str(batch * COUNT), str(COUNT), *FORMATS]
    child = subprocess.run(
        command, capture_output=True, text=True, cwd=Path(__file__).parents[2], env=os.environ | environment
    )
    lines = child.stdout.splitlines()
    assert child.returncode == 0, (lines[-1:], child.stderr)
    assert [line for line in lines if line.split()[2] == "FAILED"] == []
    refused = Counter(line.split()[0] for line in lines if line.split()[2] == "refused")
    assert all(COUNT / 3 < refused[name] < COUNT for name in FORMATS if name != "checkpoint"), refused
    assert refused["checkpoint"] > 0.8 * COUNT
