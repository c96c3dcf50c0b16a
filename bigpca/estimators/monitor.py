"""What `PCA.monitor` returns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bigpca.estimators.base import Estimator

if TYPE_CHECKING:
    from bigpca.analysis.drift import Drift


class Monitor:
    """Checks samples against a fitted model. Results are delivered as `transform` delivers scores.

    Hotelling's T² is a sample's squared distance along the components, each in its own standard deviations. The
    squared prediction error (SPE) is its squared distance from them.
    """

    def __init__(self, estimator: Estimator, confidence: float, reference: Any) -> None:
        from bigpca.analysis.monitoring import Chart

        self._estimator = estimator._holding(estimator.model_)
        with estimator._passes() as passes:
            normal = None if reference is None else estimator._open(reference)
            self._chart = Chart.of(estimator.model_, confidence, normal, passes)
        limits = self._chart.limits
        self.confidence, self.t2_limit, self.spe_limit = limits.confidence, limits.t2, limits.spe

    def statistics(self, X: Any, out: Any = None) -> Any:
        """Three columns: each sample's T², its SPE, and 1 if either is over its limit."""
        return self._estimator._deliver(X, self._chart.statistics, out)

    def contributions(self, X: Any, statistic: str = "spe", out: Any = None) -> Any:
        """Each feature's part in each sample's "spe" or "t2", in the shape of `X`."""
        return self._estimator._deliver(X, lambda s, passes, _: self._chart.contributions(s, statistic, passes), out)

    def drift(self, X: Any) -> Drift:
        """How `X` differs from the fitted data, and which features account for its worst samples."""
        from bigpca.analysis.drift import drift

        with self._estimator._passes() as passes:
            return drift(self._estimator._open(X), self._chart, passes)

    def __repr__(self) -> str:
        spe = f"{'at most ' * self._chart.limits.cautious}{self.spe_limit:.5g}"
        return f"<bigpca monitor: {100 * self.confidence:g}% limits, T² {self.t2_limit:.5g}, SPE {spe}>"
