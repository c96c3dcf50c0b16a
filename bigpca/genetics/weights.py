"""A model as allele weights and frequencies for `plink2 --score`."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from bigpca.errors import InputError
from bigpca.genetics.eigenvec import by_component, unit_scores, write_table
from bigpca.labels import TEXT
from bigpca.model.model import Model

WEIGHTS, FREQUENCIES = "pca.weights", "pca.afreq"


def has_alleles(model: Model) -> bool:
    return model.genotypes and "ALT" in model.features.columns


def check_exportable(model: Model) -> None:
    if not has_alleles(model) or not model.recipe.center:
        raise InputError("Allele weights need a centred model of genotypes with named alleles, such as a .bed file's.")


def write_weights(folder: Path, model: Model) -> None:
    """Σ weight × (ALT count − 2 × frequency) is a sample's plain score, on the scale of pca.eigenvec.

    PLINK finds variants by ID, so one that has none of its own is named CHROM:POS:REF:ALT.
    """
    used = np.flatnonzero(model.spread > 0)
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
    seen = {"ALT_FREQS": model.mean[used] / 2, "OBS_CT": 2 * model.present[used].astype(np.int64)}
    write_table(folder / FREQUENCIES, alleles | seen, "#")
