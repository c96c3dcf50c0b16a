"""Lining new data up with a model's features."""

from __future__ import annotations

import numpy as np

from bigpca.engine.fields import find_field
from bigpca.engine.runner import Runner
from bigpca.errors import InputError, listing
from bigpca.io.grids.coordinates import OtherGrid, grid_order
from bigpca.io.labels import Labels, from_cells
from bigpca.io.source import Source
from bigpca.model.model import Model
from bigpca.single_cell.genes import holds_cells
from bigpca.single_cell.steps import repeat_steps


def match(model: Model, source: Source, runner: Runner | None = None) -> tuple[Model, Source]:
    """A model and a view of `source`, preprocessed as the fitted data were, whose features correspond one to one."""
    if runner:
        find_field(source.traits.field).check_input(source, model, runner)
    if "landmarks" in model.extras:
        from bigpca.model.nystrom import Nystrom

        kernel = Nystrom.of(model)
        source = repeat_steps(source, model.steps, runner, kernel.features)
        return model, kernel.view(match_features(source, kernel.features, kernel.landmarks.shape[1], model.estimator))
    if matched := find_field(model.field).match(model, source):
        return matched
    source = repeat_steps(source, model.steps, runner, model.features)
    source = match_features(source, model.features, model.n_features, model.estimator)
    shapes = [tuple(n for n in shape or () if n > 1) for shape in (model.feature_shape, source.traits.feature_shape)]
    named = bool(model.features) or source.traits.variable is not None
    if named and min(map(len, shapes)) > 1 and shapes[0] != shapes[1]:
        raise InputError(
            f"The model's samples have the shape {shapes[0]}, and the input's {shapes[1]}. Give data on the same grid, "
            "with its dimensions in the same order."
        )
    return model, source


def match_features(source: Source, features: Labels, count: int, estimator: str) -> Source:
    """`source` with the `count` features that an estimator knows, by name if both have names."""
    names, given = features.names, source.features.names
    if names is not None and given is not None and not np.array_equal(names, given):
        if names[0] not in given and source.samples.names is not None and names[0] in source.samples.names:
            raise InputError(f"The model's features, such as {names[0]!r}, are this input's rows. Add --transpose.")
        in_order = np.array_equal(from_cells(names), given)
        try:
            source = source.select(features=None if in_order else names).described(features=features)
        except InputError as error:
            raise InputError(f"{error}{_on_lacking(names.tolist(), given.tolist(), holds_cells(source))}") from None
    if source.shape[1] != count:
        turned = " Its rows would match: does it need transposing?" if source.shape[0] == count else ""
        raise InputError(
            f"X has {source.shape[1]} features, but {estimator} is expecting {count} features as input. "
            f"Give the features that it was fitted on, in the same order.{turned}"
        )
    grid = source.traits.variable is not None
    exchanged = grid and given is None and names is not None and source.samples.key == features.key
    if features and source.features and (exchanged or (features.key is None and (grid or given is None))):
        try:
            return source.select(features=grid_order(features, source.features))
        except OtherGrid as error:
            raise InputError(
                f"The input's coordinates are not the model's: {error}. Give data on the same grid, with the same "
                "names for its dimensions, and the same sample_dims (--sample-dims)."
            ) from None
    return source


def _on_lacking(names: list[str], given: list[str], genes: bool) -> str:
    """What an input has in place of the `names` that it lacks, and the remedy."""
    present, needed = set(given), set(names)
    absent, spare = [name for name in names if name not in present], [name for name in given if name not in needed]
    if not absent:
        return ""
    alike = {name.strip().casefold(): name for name in spare}
    if twin := next((name for name in absent if name.strip().casefold() in alike), None):
        has = f" Letter case and spaces count: it has {alike[twin.strip().casefold()]!r} for {twin!r}."
    else:
        has = ""
    has += f" Its other names are {listing(spare)}." if spare else ""
    choosing = "--gene-column" if genes else "--columns"
    return (
        f"{has} Name them as in the fit if they are there. If not, fit again on the features that both inputs have: "
        f"{choosing}, or features= in bigpca.open."
    )
