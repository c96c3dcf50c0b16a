"""Sharing a model: its allele weights and frequencies for `plink2 --score`, and whether they reveal a sample."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import numpy as np

from bigpca.errors import InputError
from bigpca.genetics.field import LARGEST_SHARES
from bigpca.genetics.formats.eigenvec import by_component, read_rows, unit_scores, write_table
from bigpca.genetics.outliers import REVEALING_SHARE
from bigpca.io.labels import TEXT, Labels
from bigpca.model.model import Model
from bigpca.words import few

WEIGHTS, FREQUENCIES = "pca.weights", "pca.afreq"
DO_NOT_SHARE = "Do not share this model."  # How `ancestry` ends its notes. In models of 0.2.0 it is the only record.


def has_alleles(model: Model) -> bool:
    """Whether `model` is of genotypes whose alleles are named."""
    return model.genotypes and "ALT" in model.features.columns


def check_exportable(model: Model) -> None:
    """Refuse a model for which `write_weights` has no meaning."""
    if not has_alleles(model) or not model.preprocessing.center:
        raise InputError("Allele weights need a centred model of genotypes with named alleles, such as a .bed file's.")


def write_weights(folder: Path, model: Model) -> None:
    """Write the weights and the allele frequencies of the variants that vary into `folder`.

    Σ weight × (ALT count − 2 × frequency) is a sample's plain score, on the scale of pca.eigenvec.
    """
    used = np.flatnonzero(model.std > 0)
    variants = model.features.take(used)
    ids = _unique_ids(variants)
    weights = model.components.T[used]
    weights *= unit_scores(1 / model.score_scale, model).astype(weights.dtype)
    weights /= model.scale[used, None]
    write_table(folder / WEIGHTS, {"ID": ids, "A1": variants["ALT"]} | by_component(weights), "#")
    frequencies = {
        "CHROM": variants["CHROM"],
        "ID": ids,
        "REF": variants["REF"],
        "ALT": variants["ALT"],
        "ALT_FREQS": model.mean[used] / 2,
        "OBS_CT": 2 * model.count[used].astype(np.int64),
    }
    write_table(folder / FREQUENCIES, frequencies, "#")


def _unique_ids(variants: Labels) -> np.ndarray:
    """The IDs by which PLINK finds the variants. One that has no ID of its own is named CHROM:POS:REF:ALT."""
    ids = variants["ID"].astype(TEXT)
    _, inverse, counts = np.unique(ids, return_inverse=True, return_counts=True)
    for index in np.flatnonzero((counts[inverse] > 1) | (ids == ".")):
        ids[index] = ":".join(str(variants[column][index]) for column in ("CHROM", "POS", "REF", "ALT"))
    return ids


def revealing_components(model: Model, eigenvec: Path) -> np.ndarray | None:
    """A mask of the components of which one sample is over a quarter, or None if nothing tells.

    A fit records those shares. For a model without them they come from `eigenvec`, if that is the fit's own.
    """
    k, nonzero = model.n_components, model.variances > 0
    shares = model.extras.get(LARGEST_SHARES)
    if shares is not None and shares.dtype.kind == "f":
        shares = np.append(shares, np.zeros(k))[:k]  # The model may have been cut, or filled with null components.
    else:
        shares = _shares_in_file(eigenvec, model)
    if shares is not None:
        return nonzero & (shares > REVEALING_SHARE)
    return nonzero if model.n_samples * REVEALING_SHARE < 1 else None  # Among so few, one has that share.


def _shares_in_file(eigenvec: Path, model: Model) -> np.ndarray | None:
    """Each column's largest square among the fitted samples, if the file has them all and they give it length 1."""
    k, rows = model.n_components, read_rows(eigenvec)
    with suppress(OSError, ValueError, IndexError):
        if next(rows, [])[-1:] == [f"PC{k}"]:
            cells = (cell for row in rows if any(row) for cell in row[-k:])
            squares = np.fromiter(map(float, cells), float).reshape(-1, k) ** 2
            if len(squares) > model.n_samples:
                squares = squares[_fitted_rows(eigenvec.with_name("samples.tsv"))]
            if len(squares) == model.n_samples and np.allclose(squares.sum(axis=0), model.variances > 0, atol=0.01):
                return squares.max(axis=0)
    return None


def _fitted_rows(samples: Path) -> np.ndarray:
    """A mask of the fitted rows of the pca.eigenvec that 0.2.0's `ancestry` wrote beside the table `samples`."""
    statuses = (row[2] for row in read_rows(samples) if any(row))
    return np.array([status == "fitted" for status in statuses if status in ("fitted", "related", "outlier")], bool)


def revealing_sentence(components: np.ndarray) -> str:
    """The sentence that warns of the components in this mask."""
    names = few([f"PC{number + 1}" for number in np.flatnonzero(components)])
    return f"Over a quarter of {names} is one sample, whose genotypes the loadings reveal."
