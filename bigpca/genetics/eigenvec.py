"""PLINK 2's .eigenvec and .eigenval, in its layout and on its scale."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from bigpca.labels import Labels
from bigpca.model.model import Model


def unit_scores(scores: np.ndarray, model: Model) -> np.ndarray:
    """`scores` on the scale where each component has length 1 over the fitted samples."""
    lengths = model.singular_values / model.score_scale
    return np.divide(scores, lengths, out=np.zeros(scores.shape), where=lengths > 0)


def write_eigenvec(path: Path, samples: Labels, vectors: np.ndarray, comment: str = "#") -> None:
    """Tab-separated, to six digits. The header starts with `comment`."""
    ids = {name: samples[name] for name in ("FID", "IID") if name in samples.columns}
    ids = ids or {"IID": np.arange(len(vectors)) if samples.names is None else samples.names}
    line = "\t".join(["%s"] * len(ids) + ["%.6g"] * vectors.shape[1]) + "\n"
    with open(path, "w", encoding="utf-8") as file:
        file.write(comment + "\t".join([*ids, *(f"PC{i + 1}" for i in range(vectors.shape[1]))]) + "\n")
        file.writelines(line % (*who, *row.tolist()) for row, *who in zip(vectors, *ids.values(), strict=True))


def write_eigenval(path: Path, model: Model) -> None:
    """Eigenvalues of ZZᵀ/M, for M variants."""
    path.write_text("".join(f"{value:.6g}\n" for value in model.singular_values**2 / model.n_features))
