"""PCA of single-cell counts, from raw counts to a result inside the AnnData."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bigpca.single_cell.api import annotate, pca, prepare

__all__ = ["annotate", "pca", "prepare"]


def __getattr__(name: str) -> Any:
    """Import the functions on first use: reading a file of cells does without scikit-learn."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.api"), name)
