"""What a kind of data adds to fits and transforms. The engine calls these hooks, and knows no field itself."""

from __future__ import annotations

import numpy as np

from bigpca import registry
from bigpca.engine.operator import GramOperator
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Resources
from bigpca.io.fields import JoinRules
from bigpca.io.source import Source
from bigpca.model.model import Model
from bigpca.notes import Note


class Field(JoinRules):
    """The conventions and checks of one kind of data. The defaults are those of a plain matrix.

    To add a field, subclass this, list an instance in `registry.FIELDS`, and have the readers of its formats set
    `traits.field` to that name. The hooks are listed in the order in which they are called.
    """

    default_scale: str | None = None  # What scale="auto" means.
    default_missing = "error"  # What missing="auto" means.
    exact_values = False  # Whether values are exact in any dtype, so that float32 input gets float64 scores.
    feature_option = "--columns"  # The option that messages name for choosing features.

    def select_for_fit(self, source: Source) -> Source:
        """Return `source` without what its labels exclude from a fit. No values are read."""
        return source

    def usable_samples(self, source: Source, runner: Runner) -> Source:
        """Return `source` itself, or a view without the samples that cannot be fitted. This may make a pass."""
        return source

    def check_fit(self, source: Source, runner: Runner) -> dict[str, np.ndarray]:
        """Refuse values that would give plausible and wrong components. Return arrays for the model's `extras`."""
        return {}

    def describe_components(self, vectors: np.ndarray, operator: GramOperator) -> dict[str, np.ndarray]:
        """Return arrays for the model's `extras` that describe `vectors`, the eigenvectors of `operator` as rows."""
        return {}

    def check_model(self, model: Model) -> None:
        """Raise `ValueError` if `model`, which has been read from a file, is not one that a fit could have made."""

    def check_input(self, source: Source, model: Model, runner: Runner) -> None:
        """Refuse new data of this field whose values are not like those that `model` was fitted on."""

    def match(self, model: Model, source: Source) -> tuple[Model, Source] | None:
        """Return a model of this field and a view of `source` with the same features, or None to match by name."""
        return None

    def check_scores(self, source: Source, model: Model, absent: int, runner: Runner) -> np.ndarray:
        """Refuse matched data that would be scored wrongly, and return a mask of the samples to leave blank.

        The mask may be empty if there are none. `absent` is the number of fitted features that `source` lacks.
        """
        return np.zeros(0, bool)

    def plan_unscorable(self, source: Source, resources: Resources) -> None:
        """Raise `TooLittleMemory` if `check_scores` could not run within `resources`."""

    def note_unscorable(self, source: Source, mask: np.ndarray) -> Note:
        """Return the note that says why the samples in `mask` have no results."""
        return Note("Left out {count}, whose scores are NA.", "change", int(mask.sum()), "sample")


def find_field(name: str | None) -> Field:
    """Return the field that `source.traits.field` or `model.field` names. None is a plain matrix."""
    return Field() if name is None else registry.load(registry.FIELDS[name])


def shared_field(model: Model, source: Source) -> Field:
    """Return the field of both `model` and `source`, or that of a plain matrix if they differ."""
    return find_field(model.field if model.field == source.traits.field else None)
