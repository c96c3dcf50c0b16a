"""The numerical tests as other x86 processors would run them: `python -m tests.processors [PYTEST OPTIONS]`."""

import os
import subprocess
import sys
from pathlib import Path

from llvmlite.binding import get_host_cpu_features

# The instructions that each set of OpenBLAS's kernels needs. Those of Zen are Haswell's, in the wheels of NumPy.
_NEEDS = {
    "Nehalem": ["sse4.2"],
    "Sandybridge": ["avx"],
    "Haswell": ["avx2", "fma"],
    "Zen": ["avx2", "fma"],
    "SkylakeX": ["avx512f", "avx512bw", "avx512dq", "avx512vl"],
}
CORE_TYPES = [name for name, needs in _NEEDS.items() if all(map(get_host_cpu_features().get, needs))]
NUMBA_ON_AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}
NUMERICAL_TESTS = [
    *(f"tests/engine/test_{name}.py" for name in ("summation", "numerics", "equivalence", "properties")),
    "tests/engine/test_sparse_fits.py",
]


def run_pytest(variables, *arguments):
    """The exit status of pytest in a new process, since the libraries read these `variables` as they load."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[1], env=os.environ | variables).returncode


def main():
    failed = []
    for name in CORE_TYPES:
        variables = {"OPENBLAS_CORETYPE": name} | (NUMBA_ON_AVX2 if name in ("Haswell", "Zen") else {})
        print(*(f"{key}={value}" for key, value in variables.items()), flush=True)
        if run_pytest(variables, *NUMERICAL_TESTS, *sys.argv[1:]):
            failed.append(name)
    sys.exit(f"Failed with the kernels of {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
