"""A model as allele weights and frequencies for `plink2 --score`."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import numpy as np

from bigpca.engine.fields import LARGEST_SHARES
from bigpca.errors import InputError
from bigpca.genetics.formats.eigenvec import by_component, unit_scores, write_table
from bigpca.genetics.outliers import REVEALING_SHARE
from bigpca.io.labels import TEXT
from bigpca.model.model import Model
from bigpca.words import few

WEIGHTS, FREQUENCIES = "pca.weights", "pca.afreq"


def has_alleles(model: Model) -> bool:
    return model.genotypes and "ALT" in model.features.columns


def check_exportable(model: Model) -> None:
    if not has_alleles(model) or not model.preprocessing.center:
        raise InputError("Allele weights need a centred model of genotypes with named alleles, such as a .bed file's.")


def write_weights(folder: Path, model: Model) -> None:
    """Σ weight × (ALT count − 2 × frequency) is a sample's plain score, on the scale of pca.eigenvec.

    PLINK finds variants by ID, so one that has none of its own is named CHROM:POS:REF:ALT.
    """
    used = np.flatnonzero(model.std > 0)
    variants = model.features.take(used)
    names = variants["ID"].astype(TEXT)
    _, inverse, counts = np.unique(names, return_inverse=True, return_counts=True)
    for at in np.flatnonzero((counts[inverse] > 1) | (names == ".")):
        names[at] = ":".join(str(variants[column][at]) for column in ("CHROM", "POS", "REF", "ALT"))
    factors = unit_scores(1 / model.score_scale, model).astype(model.components.dtype)
    weights = model.components.T[used]
    weights *= factors
    weights /= model.scale[used, None]
    write_table(folder / WEIGHTS, {"ID": names, "A1": variants["ALT"]} | by_component(weights), "#")
    alleles = {"CHROM": variants["CHROM"], "ID": names, "REF": variants["REF"], "ALT": variants["ALT"]}
    seen = {"ALT_FREQS": model.mean[used] / 2, "OBS_CT": 2 * model.count[used].astype(np.int64)}
    write_table(folder / FREQUENCIES, alleles | seen, "#")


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
