"""Whether a model's loadings reveal the genotypes of one person."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import numpy as np

from bigpca.fit.vetting import LARGEST_SHARES
from bigpca.genetics.outliers import REVEALING_SHARE
from bigpca.model.model import Model
from bigpca.words import few

DO_NOT_SHARE = "Do not share this model."  # How `ancestry` ends its notes. In models of 0.2.0 it is the only record.


def on_revealing(components: np.ndarray) -> str:
    """The sentence for this mask of components."""
    names = few([f"PC{number + 1}" for number in np.flatnonzero(components)])
    return f"Over a quarter of {names} is one sample, whose genotypes the loadings reveal."


def revealing_components(model: Model, eigenvec: Path) -> np.ndarray | None:
    """A mask of the components of which one sample is over a quarter, or None if nothing tells.

    A fit records those shares. For a model without them they come from `eigenvec`, if that is the fit's own.
    """
    k, real = model.n_components, model.variances > 0
    if (recorded := model.extras.get(LARGEST_SHARES)) is not None and recorded.dtype.kind == "f":
        shares = np.append(recorded, np.zeros(k))[:k]  # The model may have been cut, or filled with null components.
        return real & (shares > REVEALING_SHARE)
    if (found := _largest_shares(eigenvec, model)) is not None:
        return real & (found > REVEALING_SHARE)
    return real if model.n_samples * REVEALING_SHARE < 1 else None


def _largest_shares(eigenvec: Path, model: Model) -> np.ndarray | None:
    """Each column's largest square, if the file has a row for each fitted sample and columns of length 1."""
    with suppress(OSError, ValueError), open(eigenvec, encoding="utf-8") as file:
        if next(file, "").rstrip().endswith(f"\tPC{model.n_components}"):
            squares = (
                np.loadtxt(file, delimiter="\t", comments=None, usecols=range(-model.n_components, 0), ndmin=2) ** 2
            )
            if len(squares) == model.n_samples and np.allclose(squares.sum(axis=0), model.variances > 0, atol=0.01):
                return squares.max(axis=0)
    return None
