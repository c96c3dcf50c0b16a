"""Lining new data up with a model's features."""

from __future__ import annotations

import numpy as np

from bigpca.errors import InputError
from bigpca.labels import Labels, from_cells
from bigpca.model.model import Model
from bigpca.model.steps import repeat_steps
from bigpca.model.variants import match_variants
from bigpca.passes.runner import Passes
from bigpca.sources.base import Source
from bigpca.sources.lining_up import disagreement


def match(model: Model, source: Source, passes: Passes | None = None) -> tuple[Model, Source]:
    """A model and a view of `source`, preprocessed as the fitted data were, whose features correspond one to one."""
    if "landmarks" in model.extras:
        from bigpca.model.nystrom import Nystrom

        kernel, source = Nystrom.of(model), repeat_steps(source, model.steps, passes)
        return model, kernel.view(match_features(source, kernel.features, kernel.landmarks.shape[1], model.estimator))
    if model.genotypes and "ALT" in model.features.columns and "ALT" in source.features.columns:
        return match_variants(model, source)
    return model, match_features(
        repeat_steps(source, model.steps, passes), model.features, model.n_features, model.estimator
    )


def match_features(source: Source, features: Labels, count: int, estimator: str) -> Source:
    """`source` with the `count` features that an estimator knows, by name if both have names."""
    names, given = features.names, source.features.names
    if names is not None and given is not None and not np.array_equal(names, given):
        if names[0] not in given and source.samples.names is not None and names[0] in source.samples.names:
            raise InputError(f"The model's features, such as {names[0]!r}, are this input's rows. Add --transpose.")
        in_order = np.array_equal(from_cells(names), given)
        source = source.select(features=None if in_order else names).described(features=features)
    if source.shape[1] != count:
        turned = " Its rows would match: does it need transposing?" if source.shape[0] == count else ""
        raise InputError(
            f"X has {source.shape[1]} features, but {estimator} is expecting {count} features as input. "
            f"Give the features that it was fitted on, in the same order.{turned}"
        )
    if features.key is None and (fault := disagreement(features, source.features, features.columns)):
        raise InputError(f"The input's coordinates are not the model's: feature {fault}. Give data on the same grid.")
    return source
