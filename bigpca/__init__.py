"""Principal component analysis of data larger than memory."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from bigpca.errors import ConvergenceError, DataWarning, InputError

if TYPE_CHECKING:
    from bigpca.estimators.functions import filter_genotypes, load, plan
    from bigpca.estimators.kernel import KernelPCA
    from bigpca.estimators.pca import PCA
    from bigpca.estimators.robust import RobustPCA
    from bigpca.genetics.api import ancestry, project
    from bigpca.io.open import open_source as open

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

# Imported on first use: workers and the command line do without scikit-learn.
_LAZY = {
    "KernelPCA": "estimators.kernel:KernelPCA",
    "PCA": "estimators.pca:PCA",
    "RobustPCA": "estimators.robust:RobustPCA",
    "ancestry": "genetics.api:ancestry",
    "project": "genetics.api:project",
    "filter_genotypes": "estimators.functions:filter_genotypes",
    "load": "estimators.functions:load",
    "open": "io.open:open_source",
    "plan": "estimators.functions:plan",
}


def __getattr__(name: str) -> Any:
    if name in ("plot", "single_cell"):
        return importlib.import_module(f"bigpca.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module 'bigpca' has no attribute {name!r}")
    module, attribute = _LAZY[name].split(":")
    return getattr(importlib.import_module(f"bigpca.{module}"), attribute)


def __dir__() -> list[str]:
    return __all__
