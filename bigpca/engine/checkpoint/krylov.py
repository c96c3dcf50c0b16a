"""Saving a Krylov iteration between its steps, and resuming it."""

from __future__ import annotations

import copy
import time
from contextlib import suppress
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bigpca.engine.checkpoint import format_2
from bigpca.engine.checkpoint.checksum import checksum
from bigpca.engine.operator import GramOperator
from bigpca.engine.planner.fit import Plan, Request, plan_fit
from bigpca.engine.runner import Runner
from bigpca.engine.settings import Settings
from bigpca.engine.statistics import FeatureStats
from bigpca.engine.tasks import Layout
from bigpca.errors import InputError
from bigpca.io.source import Source
from bigpca.solvers.base import Spectrum, Target
from bigpca.solvers.krylov import Lanczos, Limits

if TYPE_CHECKING:
    from bigpca.engine.checkpoint.store import Checkpoints


def plan_to_resume(source: Source, request: Request, plan: Plan, settings: Settings, runner: Runner) -> Plan:
    """Return the plan under which an iteration on `source` was saved, or `plan` if none was.

    The two can differ when the resources or the release have changed.
    """
    store = runner.checkpoints(source)
    if not (store and store.found and request.solver in ("auto", "randomized")):
        return plan
    _identify(source, plan.layout, runner, store)
    random = copy.deepcopy(settings).random()  # Drawing a seed would advance the user's generator.
    for side in (plan.side, 1 - plan.side):
        with suppress(InputError):  # There is no room for it now.
            krylov = replace(request, solver="randomized", dtype=plan.dtype, sides=(side,))
            other = plan_fit(krylov, runner.resources(source))
            wanted = replace(request.wanted, count=other.n_components)
            name = store.name(source, *_key(request.preprocessing, side, other.dtype, wanted, settings.tol, random))
            if store.holds(name) or any(format_2.candidates(store, source.shape, side, request.preprocessing)):
                return other
    if plan.solver != "randomized":  # Values in memory may change, and no `KrylovCheckpoint` will drop the checksum.
        store.checksums.pop(source, None)
    return plan


def _identify(source: Source, layout: Layout, runner: Runner, store: Checkpoints) -> None:
    """Make sure that work on `source` can be named. If no files identify its values, that takes a pass."""
    if not store.identifies(source):
        store.checksums[source] = checksum(source, layout, runner)


def _key(rule: Any, side: int, dtype: np.dtype, wanted: Target, tol: float, random: np.random.Generator) -> Any:
    """Return all that an iteration depends on, apart from its source."""
    return "krylov", rule, side, dtype, wanted.count, wanted.fraction, float(tol), random.bit_generator.state


class KrylovCheckpoint:
    """Saves and restores the Krylov solver's state. Without a checkpoint folder it does nothing.

    What is saved is a dict. "solver" lists the fields of the `Lanczos` state in order, or those of the `Spectrum` once
    it is finished. "basis" holds an unfinished state's vectors, in slabs that are let go one by one on resuming.
    """

    def __init__(self, matrix: GramOperator, wanted: Target, limits: Limits, random: np.random.Generator) -> None:
        self.matrix, self.wanted, self.limits, self.random = matrix, wanted, limits, random
        self._key = _key(matrix.rule, matrix.side, matrix.dtype, wanted, limits.tol, random)
        self._store = matrix.runner.checkpoints(matrix.source)
        self._name = ""
        self._last_save = self._start = time.monotonic()

    def __enter__(self) -> Self:
        if self._store:
            source = self.matrix.source
            _identify(source, self.matrix.layout, self.matrix.runner, self._store)
            self._store.scope = self._name = self._store.name(source, *self._key)
        return self

    def __exit__(self, *_: object) -> None:
        if self._store:
            self._store.scope = ""
            self._store.checksums.pop(self.matrix.source, None)  # Values in memory may be changed from here on.

    def resume(self) -> Lanczos | Spectrum | None:
        """Return the last saved state or result, or None. The feature statistics and the generator are restored too."""
        if self._store is None:
            return None
        saved = self._store.load(self._name)
        if saved is None:
            return format_2.resume(self._store, self.matrix, self.wanted, self.limits, self.random)
        stage = Lanczos(*saved["solver"]) if saved["basis"] else Spectrum(*saved["solver"])
        if isinstance(stage, Lanczos):
            block, capacity = stage.held - stage.done, self.limits.capacity
            if saved["capacity"] > capacity and (stage.held + block > capacity or block > self.limits.width):
                self._store.tell("the checkpoint was made with more memory than there is now; starting again")
                return None
            stage.restore_basis(saved["basis"], capacity)
        if saved["features"]:
            self.matrix.known_stats = FeatureStats(*saved["features"])
        self.random.bit_generator.state = saved["random"]
        self._store.resuming()
        return stage

    def offer(self, stage: Lanczos | Spectrum) -> None:
        """Save `stage`, if enough has been done since the last time."""
        if self._store is None:
            return
        stats = self.matrix.known_stats
        slabs = []
        if isinstance(stage, Lanczos):
            slabs = np.array_split(stage.basis[: stage.held], min(stage.held, 16))
            stage = replace(stage, basis=np.empty(0))
        saved = {
            "solver": [getattr(stage, field.name) for field in fields(stage)],
            "basis": slabs,
            "capacity": self.limits.capacity,
            "features": stats and (stats.preprocessing, stats.moments, stats.fill),
            "random": self.random.bit_generator.state,
        }
        seconds = time.monotonic() - (self._last_save if slabs else self._start)
        if self._store.worth_saving(saved, seconds) and self._store.save(self._name, saved, self.matrix.source):
            self._store.discard_passes(self._name)
            self._last_save = time.monotonic()
