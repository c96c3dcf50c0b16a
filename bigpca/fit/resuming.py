"""Saving a Krylov iteration between its steps, and taking it up again."""

from __future__ import annotations

import copy
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bigpca.errors import InputError
from bigpca.fit.settings import Settings
from bigpca.passes.checksum import checksum
from bigpca.passes.layout import Layout
from bigpca.passes.matrix import Matrix, Survey
from bigpca.passes.runner import Passes
from bigpca.planner.fitting import plan_fit
from bigpca.planner.methods import Request
from bigpca.planner.plan import Plan
from bigpca.solvers.base import Spectrum, Wanted
from bigpca.solvers.krylov import Lanczos, Limits
from bigpca.sources.base import Source

if TYPE_CHECKING:
    from bigpca.passes.checkpoints import Checkpoints


@dataclass(frozen=True, eq=False)
class _Saved:
    """A state's basis is held apart as `rows`, in slabs that can be let go one by one as it is rebuilt."""

    stage: Lanczos | Spectrum
    rows: list[np.ndarray]
    capacity: int
    survey: Survey | None
    random: Any


def plan_to_resume(source: Source, request: Request, plan: Plan, settings: Settings, passes: Passes) -> Plan:
    """`plan`, unless an iteration was saved under another, as other resources or another release may choose."""
    store = passes.checkpoints(source)
    if not (store and store.found and request.solver in ("auto", "randomized")):
        return plan
    _identify(source, plan.layout, passes, store)
    passes.release()
    random = copy.deepcopy(settings).random()  # Drawing a seed would advance the user's generator.
    for side in (plan.side, 1 - plan.side):
        with suppress(InputError):  # There is no room for it now.
            krylov = replace(request, solver="randomized", dtype=plan.dtype, sides=(side,))
            other = plan_fit(krylov, passes.resources(source))
            wanted = replace(request.wanted, count=other.n_components)
            name = store.name(source, *_settings(request.recipe, side, other.dtype, wanted, settings.tol, random))
            if name and store.holds(name):
                return other
    if plan.solver != "randomized":  # No `Bookmark` will forget it.
        store.checksums.pop(source, None)
    return plan


def _identify(source: Source, layout: Layout, passes: Passes, store: Checkpoints) -> None:
    if store.identity(source) is None:  # Where no file vouches for the values, one more pass does.
        store.checksums[source] = checksum(source, layout, passes)


def _settings(rule: Any, side: int, dtype: np.dtype, wanted: Wanted, tol: float, random: np.random.Generator) -> Any:
    """All that an iteration depends on, but for its source."""
    return "krylov", (rule, side, dtype.name, wanted, tol, random.bit_generator.state)


class Bookmark:
    """The place of one iteration in the user's checkpoint folder. Without a folder it does nothing."""

    def __init__(self, matrix: Matrix, wanted: Wanted, limits: Limits, random: np.random.Generator) -> None:
        self.matrix, self.limits, self.random = matrix, limits, random
        self._settings = _settings(matrix.rule, matrix.side, matrix.dtype, wanted, limits.tol, random)
        self._store, self._name = matrix.passes.checkpoints(matrix.source), ""
        self._since = self._start = time.monotonic()

    def __enter__(self) -> Self:
        if store := self._store:
            source = self.matrix.source
            _identify(source, self.matrix.layout, self.matrix.passes, store)
            store.scope = self._name = store.name(source, *self._settings) or ""
        return self

    def __exit__(self, *_: object) -> None:
        if self._store:
            self._store.scope = ""
            self._store.checksums.pop(self.matrix.source, None)  # Values in memory may be changed from here on.

    def resume(self) -> Lanczos | Spectrum | None:
        """The last state saved, or the result if there was one. The survey and the generator are put back too."""
        saved: _Saved | None = self._store.load(self._name) if self._store and self._name else None
        if saved is None or self._store is None:
            return None
        stage, capacity = saved.stage, self.limits.capacity
        if isinstance(stage, Lanczos):
            block = stage.held - stage.done
            if saved.capacity > capacity and (stage.held + block > capacity or block > self.limits.width):
                self._store.tell("the checkpoint was made with more memory than there is now; starting again")
                return None
            stage.basis, stop = np.empty((capacity, self.matrix.size)), stage.held
            while saved.rows:
                stop -= len(slab := saved.rows.pop())
                stage.basis[stop : stop + len(slab)] = slab
        if saved.survey:
            self.matrix.known_survey = saved.survey
        self.random.bit_generator.state = saved.random
        self._store.resuming()
        return stage

    def offer(self, stage: Lanczos | Spectrum) -> None:
        """Save `stage`, if enough has been done since the last time."""
        if not (self._store and self._name):
            return
        rows = []
        if isinstance(stage, Lanczos):
            rows = np.array_split(stage.basis[: stage.held], min(stage.held, 16))
            stage = replace(stage, basis=np.empty(0))
        saved = _Saved(stage, rows, self.limits.capacity, self.matrix.known_survey, self.random.bit_generator.state)
        seconds = time.monotonic() - (self._since if rows else self._start)
        if self._store.worth_saving(saved, seconds) and self._store.save(self._name, saved, self.matrix.source):
            self._store.discard(self._name, "-*")  # The passes that led here.
            self._since = time.monotonic()
