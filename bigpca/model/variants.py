"""Matching the variants of new genotypes to a model's."""

from __future__ import annotations

import numpy as np

from bigpca.errors import InputError
from bigpca.model.model import Model
from bigpca.sources.base import Source


def match_variants(model: Model, source: Source) -> tuple[Model, Source]:
    """A model and a view of `source` whose variants and counted alleles correspond one to one."""
    if not np.array_equal(model.features["ID"], source.features["ID"]):
        source = source.select(features=model.features["ID"])
    if any(not np.array_equal(model.features[allele], source.features[allele]) for allele in ("REF", "ALT")):
        raise InputError("The genotypes have other alleles than the model's.")
    return model, source
