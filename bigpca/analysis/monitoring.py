"""Statistics of new samples: Hotelling's T², the squared prediction error (SPE), and each feature's part in them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bigpca.analysis.choosing import effective_shape
from bigpca.analysis.coordinates import coordinates, map_rows, reduce_rows
from bigpca.analysis.limits import Limits, check_confidence, gaussian_limits, rounding_floor
from bigpca.blocks.base import FLOAT64, SAMPLES, Block
from bigpca.blocks.dense import DenseBlock
from bigpca.engine.fields import find_field, shared_field
from bigpca.engine.matching import match
from bigpca.engine.planner.single_pass import product_layout, view_height
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Resources
from bigpca.engine.transform import blank_rows
from bigpca.errors import InputError
from bigpca.io.labels import Labels
from bigpca.io.source import Source
from bigpca.model.model import Model

_CONTRIBUTIONS_AT_ONCE = 1_000_000  # Entries in a block, where the storage and the budget allow.


@dataclass(frozen=True, eq=False)
class Chart:
    """A control chart: a model with limits on T², which is Σ score²/variance, and the SPE, ‖z − reconstruction‖².

    Call `matched` first. The other methods that take a source expect the chart and the source that it returns.
    """

    model: Model
    limits: Limits
    absent: int = 0  # Fitted features that the matched source lacks.

    @classmethod
    def of(cls, model: Model, confidence: float, has_reference: bool) -> Chart:
        """Return the chart of `model` with limits for Gaussian data, or raise if the model can have none.

        `has_reference` says that the caller will replace the limits by those from `reference_limits`.
        """
        check_confidence(confidence)
        if not model.is_linear or not model.preprocessing.center:
            raise InputError("Monitoring needs a linear model of centred data. Fit a PCA with centring left on.")
        if not model.variances.any():
            raise InputError("The model's data did not vary, so it has no control limits. Fit it on more samples.")
        model = model.leading(int(np.count_nonzero(model.variances)))  # Movement along a null direction is error.
        rows, columns = effective_shape(model)
        if not has_reference and rows <= model.n_components < columns:
            raise InputError(
                f"The {model.n_components} components fit the model's {model.n_samples} samples exactly, which leaves "
                "no error to set a limit by. Use fewer (leading, -k), or give normal samples as the reference."
            )
        return cls(model, gaussian_limits(model, confidence))

    def matched(self, source: Source, runner: Runner) -> tuple[Chart, Source]:
        """Return this chart and `source` on the same features, with `source` preprocessed as the fitted data were."""
        model, source = match(self.model, source, runner)
        return replace(self, model=model, absent=self.model.n_features - model.n_features), source

    def plan_statistics(self, source: Source, resources: Resources) -> None:
        """Raise `TooLittleMemory` if `statistics` could not be computed and written."""
        product_layout(source.storage, self.model.n_components + 1, FLOAT64, True, resources)
        find_field(source.traits.field).plan_unscorable(source, resources)

    def unscorable(self, source: Source, runner: Runner) -> np.ndarray:
        """Refuse data that `transform` would, and return a mask of the samples with no values. It may be empty."""
        return shared_field(self.model, source).check_scores(source, self.model, self.absent, runner)

    def plan_contributions(self, source: Source, resources: Resources) -> int:
        """Return how many samples' `contributions` to compute at once, or raise `TooLittleMemory`."""
        width = source.shape[1]
        wanted = max(source.storage.chunk_shape[SAMPLES], _CONTRIBUTIONS_AT_ONCE // width)
        return view_height(source.storage, width, wanted, resources)

    def statistics(self, source: Source, runner: Runner, lazy: bool = False) -> Source:
        """Return a view of three columns: T², the SPE, and 1 where either is over its limit."""
        model = self.model
        unscorable = self.unscorable(source, runner)
        view = map_rows(coordinates(source, model, runner, lazy), partial(_flag, model.variances, self.limits), 3)
        return blank_rows(view, unscorable).with_metadata(features=Labels.named(["T2", "SPE", "flagged"]))

    def contributions(self, source: Source, statistic: str, runner: Runner) -> Source:
        """Return a view of each feature's part in a statistic. Each row sums to the sample's "spe" or "t2"."""
        if statistic not in ("spe", "t2"):
            raise InputError(f"statistic must be 'spe' or 't2', not {statistic!r}.")
        parts = partial(_contributions, replace(self.model, scatter=None, features=Labels()), statistic)
        height = self.plan_contributions(source, runner.resources(source))
        view = source.map(parts, source.shape[1], FLOAT64, height)
        unscorable = self.unscorable(source, runner)
        return blank_rows(view, unscorable).with_metadata(features=self.model.features)

    def reference_limits(self, reference: Source, runner: Runner) -> Limits:
        """Return the limits that the share 1 − confidence of `reference` exceeds.

        A new sample exceeds the r-th largest of n like it with probability r/(n + 1), whatever their law.
        """
        unscorable = self.unscorable(reference, runner)
        if unscorable.any():
            reference = reference.select(samples=~unscorable)
        risk = 1 - self.limits.confidence
        count = reference.shape[0]
        rank = int(risk * (count + 1) + 1e-9)
        if rank < 1:
            raise InputError(
                f"Limits at confidence {self.limits.confidence:g} need at least {round(1 / risk):,} reference "
                f"samples, and there are {count:,}. Give more, lower the confidence, or give no reference."
            )
        statistics = self.statistics(reference, runner)
        largest = reduce_rows(statistics, runner, partial(_largest_in_block, rank), partial(_largest, rank))
        t2, spe = largest[0].tolist()
        return Limits(self.limits.confidence, t2, max(spe, rounding_floor(self.model)))


def t2_and_spe(variances: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the two columns T² and SPE, for rows of `coordinates`."""
    return np.column_stack([np.square(values[:, :-1]) @ (1 / variances), values[:, -1]])


def _flag(variances: np.ndarray, limits: Limits, values: np.ndarray) -> np.ndarray:
    """Return T², the SPE and whether either is over its limit, for rows of `coordinates`."""
    both = t2_and_spe(variances, values)
    return np.column_stack([both, np.any(both > [limits.t2, limits.spe], axis=1)])


def faulty_features(z: np.ndarray, model: Model, limits: Limits) -> np.ndarray:
    """Return, for each standardised row of `z`, the feature whose correction would bring it nearest to normal.

    This is the reconstruction-based contribution (Alcala and Qin) to T²/limit + SPE/limit. Plain contributions
    smear a fault over correlated features; this names the right one whenever one feature is far off.
    """
    weights = limits.spe / limits.t2 / model.variances - 1
    pulled = z + (z @ model.components.T * weights) @ model.components
    diagonal = 1 + np.einsum("k,kj,kj->j", weights, model.components, model.components)
    return np.argmax(np.abs(pulled) / np.sqrt(diagonal.clip(1e-300)), axis=1)


def _largest(count: int, *parts: np.ndarray) -> np.ndarray:
    """Return the `count` largest values of each column among the rows of `parts`, in ascending order."""
    return np.sort(np.concatenate(parts), axis=0)[-count:].copy()


def _largest_in_block(count: int, first_row: int, statistics: np.ndarray) -> np.ndarray:
    return _largest(count, statistics[:, :2])


def _contributions(model: Model, statistic: str, block: Block) -> Block:
    z = block.standardised(model.scaling, FLOAT64).dense()
    scores = z @ model.components.T
    if statistic == "t2":
        return DenseBlock(z * (scores / model.variances @ model.components), block.space, owned=True)
    return DenseBlock(np.square(z - scores @ model.components), block.space, owned=True)
