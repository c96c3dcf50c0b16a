"""PLINK 2's .eigenvec and .eigenval: their scale, and writing and reading tables in their layout."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bigpca.io.labels import Labels
from bigpca.model.model import Model

EIGENVEC, EIGENVAL = "pca.eigenvec", "pca.eigenval"
_CELLS_AT_ONCE = 50_000


def unit_scores(scores: np.ndarray, model: Model) -> np.ndarray:
    """`scores` on the scale of an .eigenvec, where each component has length 1 over the fitted samples."""
    lengths = model.singular_values / model.score_scale
    return np.divide(scores, lengths, out=np.where(np.isnan(scores), np.nan, 0.0), where=lengths > 0)


def eigenvalues(model: Model) -> np.ndarray:
    """The eigenvalues of the relationship matrix ZZᵀ/M, for M standardised variants Z."""
    return model.singular_values**2 / model.n_features


def sample_ids(samples: Labels, count: int) -> dict[str, np.ndarray]:
    """The column IID, after FID if there is one. The `count` samples are numbered from 0 if they have no names."""
    ids: dict[str, np.ndarray] = {name: samples[name] for name in ("FID", "IID") if name in samples.columns}
    return ids or {"IID": np.arange(count) if samples.names is None else samples.names}


def by_component(values: np.ndarray) -> dict[str, np.ndarray]:
    """The columns of `values`, named PC1, PC2 and so on."""
    return {f"PC{number}": column for number, column in enumerate(values.T, 1)}


def write_eigenvec(path: Path, samples: Labels, vectors: np.ndarray) -> None:
    write_table(path, sample_ids(samples, len(vectors)) | by_component(vectors), "#")


def write_eigenval(path: Path, model: Model) -> None:
    path.write_text("".join(f"{value:.6g}\n" for value in eigenvalues(model)))


def write_table(path: Path, columns: dict[str, np.ndarray], header_prefix: str = "") -> None:
    """Write `columns` as PLINK reads them: tab-separated and unquoted, with six digits, and NA for NaN."""
    length = max(map(len, columns.values()))
    step = max(1, _CELLS_AT_ONCE // len(columns))
    with open(path, "w", encoding="utf-8") as file:
        file.write(header_prefix + "\t".join(columns) + "\n")
        for start in range(0, length, step):
            cells = (_cells(column[start : start + step]) for column in columns.values())
            file.write("\n".join(map("\t".join, zip(*cells, strict=True))) + "\n")


def _cells(column: np.ndarray) -> list[str]:
    values = column.tolist()
    if column.dtype.kind == "f":  # NaN differs from itself, and % is the fastest way to format.
        return ["%.6g" % value if value == value else "NA" for value in values]  # noqa: UP031
    return values if column.dtype.kind in "TU" else [str(value) for value in values]


def read_rows(path: Path) -> Iterator[list[str]]:
    """Yield the cells of each line of a table from `write_table`, the header first."""
    with open(path, encoding="utf-8", errors="replace") as file:
        for line in file:
            yield line.rstrip().split("\t")
