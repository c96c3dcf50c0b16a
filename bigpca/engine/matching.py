"""Matching new data to a model: repeating its preprocessing steps, and putting the features in its order."""

from __future__ import annotations

import numpy as np

from bigpca.engine.fields import find_field
from bigpca.engine.runner import Runner
from bigpca.errors import InputError, listing
from bigpca.io.grids.coordinates import OtherGrid, grid_order
from bigpca.io.labels import Labels, from_cells
from bigpca.io.source import Source
from bigpca.model.feature_maps import feature_map
from bigpca.model.model import Model
from bigpca.model.steps import Records, repeat_steps


def match(model: Model, source: Source, runner: Runner) -> tuple[Model, Source]:
    """Return a model and a view of `source` whose features correspond one to one.

    The view is preprocessed as the fitted data were. The model is `model` itself, unless its field matches features
    in a way of its own, which may leave some out.
    """
    find_field(source.traits.field).check_input(source, model, runner)
    if matched := find_field(model.field).match(model, source):
        return matched
    inputs = feature_map(model)
    source = match_input(source, inputs.features, inputs.n_inputs, model.steps, model.estimator, runner)
    _check_sample_shape(model, source)
    return model, inputs.view(source)


def match_input(source: Source, features: Labels, count: int, steps: Records, estimator: str, runner: Runner) -> Source:
    """Return a view of `source` under `steps`, with the `count` `features` that `estimator` was fitted on.

    Features are matched by name if both sides have names, by coordinates if both are grids, and else by position.
    """
    source = repeat_steps(source, steps, features, runner)
    had_names = source.features.names is not None
    source = match_names(source, _named_by_coordinate(features, source))
    if source.shape[1] != count:
        hint = " Its rows would match: does it need transposing?" if source.shape[0] == count else ""
        if source.traits.variable is not None:
            hint += " If its samples run along another dimension, name that with sample_dims (--sample-dims)."
        raise InputError(
            f"X has {source.shape[1]} features, but {estimator} is expecting {count} features as input. "
            f"Give the features that it was fitted on, in the same order.{hint}"
        )
    is_grid = source.traits.variable is not None
    by_coordinates = features.key is None and (is_grid or not had_names)
    # The model's features run along the dimension that names this grid's samples, which `grid_order` reports.
    exchanged = is_grid and not had_names and features.key is not None and source.samples.key == features.key
    if not (features and source.features and (by_coordinates or exchanged)):
        return source
    try:
        return source.select(features=grid_order(features, source.features))
    except OtherGrid as error:
        raise InputError(
            f"The input's coordinates are not the model's: {error}. Give data on the same grid, with the same "
            "names for its dimensions, and the same sample_dims (--sample-dims)."
        ) from None


def match_names(source: Source, features: Labels) -> Source:
    """Return a view of `source` with the named `features`, in their order, or `source` if either side has no names."""
    names, given = features.names, source.features.names
    if names is None or given is None or np.array_equal(names, given):
        return source
    if names[0] not in given and source.samples.names is not None and names[0] in source.samples.names:
        raise InputError(f"The model's features, such as {names[0]!r}, are this input's rows. Add --transpose.")
    if not np.array_equal(from_cells(names), given):
        try:
            source = source.select(features=names)
        except InputError as error:
            option = find_field(source.traits.field).feature_option
            raise InputError(f"{error}{_advice_on_absent(names.tolist(), given.tolist(), option)}") from None
    return source.with_metadata(features=features)


def _named_by_coordinate(features: Labels, source: Source) -> Labels:
    """Return `features`, named by their one coordinate if a table's columns are those values, as after `to_pandas`."""
    given = source.features.names
    if features.key is not None or len(features.columns) != 1 or given is None:
        return features
    (coordinate,) = features.columns.values()
    named = Labels.named(coordinate)
    return named if set(named["name"].tolist()) == set(given.tolist()) else features


def _advice_on_absent(needed: list[str], given: list[str], option: str) -> str:
    """Return sentences on what an input has in place of the `needed` names that it lacks, and on the remedy."""
    needed_set, given_set = set(needed), set(given)
    absent = [name for name in needed if name not in given_set]
    if not absent:
        return ""
    spare = [name for name in given if name not in needed_set]
    spellings = {name.strip().casefold(): name for name in spare}
    advice = ""
    for name in absent:
        if spelling := spellings.get(name.strip().casefold()):
            advice = f" Letter case and spaces count: it has {spelling!r} for {name!r}."
            break
    if spare:
        advice += f" Its other names are {listing(spare)}."
    return (
        f"{advice} Name them as in the fit if they are there. If not, fit again on the features that both inputs "
        f"have: {option}, or features= in bigpca.open."
    )


def _check_sample_shape(model: Model, source: Source) -> None:
    """Refuse a labelled grid whose samples have another shape than the fitted ones. Axes of length 1 do not count."""
    fitted = tuple(length for length in model.feature_shape or () if length > 1)
    given = tuple(length for length in source.traits.feature_shape or () if length > 1)
    labelled = bool(model.features) or source.traits.variable is not None
    if labelled and len(fitted) > 1 and len(given) > 1 and fitted != given:
        raise InputError(
            f"The model's samples have the shape {fitted}, and the input's {given}. Give data on the same grid, "
            "with its dimensions in the same order."
        )
