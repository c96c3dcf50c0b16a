"""Known mistakes in genotypes and in cells, which would give plausible and wrong components or scores."""

from __future__ import annotations

import numpy as np

from bigpca.fit.variant_sites import refuse_lost_calls
from bigpca.model.matching import KIND, renormalises
from bigpca.passes.runner import Passes
from bigpca.sources.base import Source
from bigpca.sources.genes import holds_cells


def vet(source: Source, passes: Passes) -> dict[str, np.ndarray]:
    """Refuse such a `source`. Returns the extras by which its model can check later input."""
    if source.traits.genotypes:
        refuse_lost_calls(source, passes)
    elif holds_cells(source):
        from bigpca.model.values import kind_of_values

        if kind := kind_of_values(source, passes, renormalises(source.traits.steps)):
            return {KIND: np.array([kind])}
    return {}
