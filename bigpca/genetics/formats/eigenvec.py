"""PLINK 2's .eigenvec and .eigenval, in its layout and on its scale."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from bigpca.io.labels import Labels
from bigpca.model.model import Model

EIGENVEC, EIGENVAL = "pca.eigenvec", "pca.eigenval"
_CELLS_AT_ONCE = 50_000


def unit_scores(scores: np.ndarray, model: Model) -> np.ndarray:
    """`scores` on the scale where each component has length 1 over the fitted samples."""
    lengths = model.singular_values / model.score_scale
    return np.divide(scores, lengths, out=np.where(np.isnan(scores), np.nan, 0.0), where=lengths > 0)


def eigenvalues(model: Model) -> np.ndarray:
    """Those of ZZᵀ/M, for M variants."""
    return model.singular_values**2 / model.n_features


def sample_ids(samples: Labels, count: int) -> dict[str, np.ndarray]:
    """IID, after FID if there is one. Samples without names are numbered from 0."""
    ids: dict[str, np.ndarray] = {name: samples[name] for name in ("FID", "IID") if name in samples.columns}
    return ids or {"IID": np.arange(count) if samples.names is None else samples.names}


def by_component(values: np.ndarray) -> dict[str, np.ndarray]:
    return {f"PC{number}": column for number, column in enumerate(values.T, 1)}


def write_table(path: Path, columns: dict[str, np.ndarray], comment: str = "") -> None:
    """Tab-separated and unquoted, as PLINK reads it, with six digits and NA for NaN. The header follows `comment`."""
    with open(path, "w", encoding="utf-8") as file:
        file.write(comment + "\t".join(columns) + "\n")
        step = max(1, _CELLS_AT_ONCE // len(columns))
        for start in range(0, max(map(len, columns.values())), step):
            cells = (_cells(column[start : start + step]) for column in columns.values())
            file.write("\n".join(map("\t".join, zip(*cells, strict=True))) + "\n")


def write_eigenvec(path: Path, samples: Labels, vectors: np.ndarray) -> None:
    write_table(path, sample_ids(samples, len(vectors)) | by_component(vectors), "#")


def write_eigenval(path: Path, model: Model) -> None:
    path.write_text("".join(f"{value:.6g}\n" for value in eigenvalues(model)))


def _cells(column: np.ndarray) -> list[str]:
    if column.dtype.kind == "f":
        return ["%.6g" % value if value == value else "NA" for value in column.tolist()]  # noqa: UP031
    return column.tolist() if column.dtype.kind in "TU" else [str(value) for value in column.tolist()]
