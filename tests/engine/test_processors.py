"""A few numerical tests with the oldest and the newest BLAS kernels that run here. `make test-processors` runs all."""

import pytest

from tests.processors import CORE_TYPES, run_pytest

SENSITIVE = "short_panels or outweighs or (nearly_empty and csr-f4-randomized)"


@pytest.mark.parametrize("core_type", CORE_TYPES[:1] + CORE_TYPES[1:][-1:])
def test_residuals_are_honest_with_other_blas_kernels(core_type):
    files = "tests/engine/test_summation.py", "tests/engine/test_sparse_fits.py"
    assert run_pytest({"OPENBLAS_CORETYPE": core_type}, *files, "-k", SENSITIVE) == 0
