"""Principal component analysis of data larger than memory.

`PCA`, `RobustPCA` and `KernelPCA` are scikit-learn estimators that also take paths. `open` describes a file as a
matrix, `plan` says how a fit would run, and `load` reads a saved model. `filter_genotypes`, `ancestry` and `project`
are for genotypes, `single_cell` is for counts of cells, and `plot` draws a fit.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from bigpca import registry
from bigpca.errors import ConvergenceError, DataWarning, InputError

if TYPE_CHECKING:
    from bigpca.estimators.functions import load, plan
    from bigpca.estimators.kernel import KernelPCA
    from bigpca.estimators.pca import PCA
    from bigpca.estimators.robust import RobustPCA
    from bigpca.genetics.api import ancestry, filter_genotypes, project
    from bigpca.io.open import open

__version__ = "0.3.0"
__all__ = [
    "PCA",
    "ConvergenceError",
    "DataWarning",
    "InputError",
    "KernelPCA",
    "RobustPCA",
    "ancestry",
    "filter_genotypes",
    "load",
    "open",
    "plan",
    "plot",
    "project",
    "single_cell",
]

# These are imported on first use, so that workers and the command line do without scikit-learn.
_LAZY = {
    "PCA": "estimators.pca:PCA",
    "RobustPCA": "estimators.robust:RobustPCA",
    "KernelPCA": "estimators.kernel:KernelPCA",
    "open": "io.open:open",
    "plan": "estimators.functions:plan",
    "load": "estimators.functions:load",
    "filter_genotypes": "genetics.api:filter_genotypes",
    "ancestry": "genetics.api:ancestry",
    "project": "genetics.api:project",
}


def __getattr__(name: str) -> Any:
    if name in ("plot", "single_cell"):
        return importlib.import_module(f"bigpca.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module 'bigpca' has no attribute {name!r}")
    return registry.load(_LAZY[name])


def __dir__() -> list[str]:
    return __all__
