"""Preprocessing steps that a model stores, and repeats on new data.

Sources and models hold their steps as JSON records, such as {"step": "log1p"}. `registry.STEPS` gives the class for
each stored name, so the engine repeats a list of steps without knowing any of them.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from bigpca import registry
from bigpca.blocks.base import FLOAT64, Block
from bigpca.blocks.dense import DenseBlock
from bigpca.errors import InputError
from bigpca.io.labels import Labels
from bigpca.io.source import Source, to_dense

Record = dict[str, Any]
Records = tuple[Record, ...]

GIVE_AS_STORED = "Give the input as it is stored: the model repeats its own steps."


@dataclass(frozen=True)
class Step:
    """One stored step. A subclass is a frozen dataclass whose fields, which are JSON values, are its parameters.

    It sets `name`, is listed under that name in `registry.STEPS`, and overrides `function` if it changes each value
    by itself and treats all features alike, or else `view`.
    """

    name: ClassVar[str]

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Return the step that a stored record describes. Raise `TypeError` or `ValueError` if it is damaged."""
        step = cls(**{field.name: record[field.name] for field in dataclasses.fields(cls) if field.name in record})
        if not step.is_valid():
            raise ValueError("its steps are not ones that a fit gives")
        return step

    @property
    def record(self) -> Record:
        """The step as JSON. A parameter is left out if both it and its default are None."""
        record: Record = {"step": self.name}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                record[field.name] = value
        return record

    def is_valid(self) -> bool:
        """Return whether the parameters, which may come from a damaged file, have usable types and values."""
        return True

    def apply(self, source: Source) -> Source:
        """Return a view of `source` under this step, which a model that is fitted on the view stores and repeats."""
        if not self.is_valid():
            raise InputError(f"{self!r} has parameters that it cannot use. Correct them.")
        return self.view(source).with_metadata(steps=(*source.traits.steps, self.record))

    def function(self, values: np.ndarray) -> np.ndarray:
        """Return the new value of each of `values`, which are float64, with NaN for missing ones."""
        raise NotImplementedError

    def view(self, source: Source) -> Source:
        """Return a view that applies `function` as it is read. Sparse data stay sparse if the function keeps 0 at 0.

        An override must record its result with `Source.with_derivation`, which is what identifies it in checkpoints.
        """
        with np.errstate(all="ignore"):
            stays_sparse = source.storage.kind == "sparse" and self.function(np.zeros(1))[0] == 0
        if stays_sparse:
            view = source.map(self._map_sparse, dtype=FLOAT64)
        else:
            view = source.map(self._map_dense, source.shape[1], FLOAT64)
        traits = source.traits
        view = view.with_metadata(features=source.features, masked=traits.masked, feature_shape=traits.feature_shape)
        return view.with_derivation("step", source, json.dumps(self.record, sort_keys=True))

    def repeat(self, source: Source, features: Labels, runner: Any) -> Source:
        """Return the view of new data under this step. An override can check the data, or make a pass, first.

        `features` are those that the model expects after all its steps, and `runner` is the engine's `Runner`.
        """
        return self.view(source)

    def fuse(self, following: Step) -> Step | None:
        """Return one step that repeats both this and the `following` one in a single read, if there is such."""
        return None

    def effect(self) -> object:
        """Return what must be equal for two steps to change values alike, or None if the step changes no value."""
        return json.dumps(self.record, sort_keys=True)  # As stored, where a tuple becomes a list.

    def check_alike(self, done: Self, source: Source) -> None:
        """Refuse a `source` that has been prepared by `done`, a step of equal `effect`, if it still differs."""

    def __str__(self) -> str:
        parameters = ", ".join(f"{name}={value}" for name, value in self.record.items() if name != "step")
        return f"{self.name}({parameters})" if parameters else self.name

    def _map_dense(self, block: Block) -> Block:
        return DenseBlock(self.function(to_dense(block.to_array()).astype(FLOAT64)), block.space, owned=True)

    def _map_sparse(self, block: Any) -> Block:
        return block.with_data(self.function(block.data.astype(FLOAT64)))


def load_steps(records: Records) -> list[Step]:
    """Return the steps that `records` describe."""
    steps = []
    for record in records:
        name = record["step"]
        if name not in registry.STEPS:
            raise InputError(
                f"The model has the step {name!r}, which this version does not know. Update bigpca, or list a step "
                "of your own in registry.STEPS."
            )
        steps.append(registry.load(registry.STEPS[name]).from_record(record))
    return steps


def check_records(records: Records) -> None:
    """Raise `ValueError`, `TypeError` or `KeyError` for a damaged record.

    A step of a later version passes, so that its model opens. It is refused when it would be repeated.
    """
    if not all(type(record["step"]) is str for record in records):
        raise ValueError("its steps are not ones that a fit gives")
    load_steps(tuple(record for record in records if record["step"] in registry.STEPS))


def repeat_steps(source: Source, records: Records, features: Labels, runner: Any) -> Source:
    """Return a view of `source` under the steps of a model, unless it has been prepared by them already.

    `features` are those that the model expects. Matching the result to them is left to the caller.
    """
    steps = load_steps(records)
    if source.traits.steps:
        _check_prepared_alike(source, steps)
        return source
    if not steps:
        return source
    step = steps[0]
    for following in steps[1:]:
        fused = step.fuse(following)
        if fused is None:
            source = step.repeat(source, features, runner)
        step = fused or following
    return step.repeat(source, features, runner).with_metadata(steps=records)


def describe_steps(steps: Sequence[Step]) -> str:
    """Return `steps` in words, for a message."""
    return " and ".join(map(str, steps)) or "nothing"


def _check_prepared_alike(source: Source, steps: list[Step]) -> None:
    """Refuse a `source` that has been prepared by other steps than `steps`."""
    done = load_steps(source.traits.steps)
    ours = [step for step in steps if step.effect() is not None]
    theirs = [step for step in done if step.effect() is not None]
    if [step.effect() for step in ours] != [step.effect() for step in theirs]:
        raise InputError(
            f"The input was prepared by {describe_steps(done)}, and the fitted data by {describe_steps(steps)}. "
            f"{GIVE_AS_STORED}"
        )
    for step, other in zip(ours, theirs, strict=True):
        step.check_alike(other, source)
