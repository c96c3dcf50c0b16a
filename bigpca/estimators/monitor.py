"""What `PCA.monitor` returns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bigpca.estimators.base import Estimator

if TYPE_CHECKING:
    from bigpca.analysis.drift import Drift
    from bigpca.engine.runner import Runner
    from bigpca.io.source import Source


class Monitor:
    """Checks samples against a fitted model. Results are delivered as `transform` delivers scores.

    Hotelling's T² is a sample's squared distance along the components, each in its own standard deviations. The
    squared prediction error (SPE) is its squared distance from them.
    """

    def __init__(self, estimator: Estimator, confidence: float, reference: Any) -> None:
        from bigpca.analysis.monitoring import Chart

        self._estimator = estimator._holding(estimator.model_)
        self._chart = Chart.of(estimator.model_, confidence, reference is not None)
        if reference is not None:
            with estimator._runner() as runner:
                chart, normal = self._chart.matched(estimator._open(reference), runner)
                self._chart = Chart(self._chart.model, chart.reference_limits(normal, runner))
        limits = self._chart.limits
        self.confidence, self.t2_limit, self.spe_limit = limits.confidence, limits.t2, limits.spe

    def statistics(self, X: Any, out: Any = None) -> Any:
        """Three columns: each sample's T², its SPE, and 1 if either is over its limit."""

        def compute(source: Source, runner: Runner, lazy: bool) -> Source:
            chart, source = self._chart.matched(source, runner)
            return chart.statistics(source, runner, lazy)

        return self._estimator._deliver(X, compute, out)

    def contributions(self, X: Any, statistic: str = "spe", out: Any = None) -> Any:
        """Each feature's part in each sample's "spe" or "t2", in the shape of `X`."""

        def compute(source: Source, runner: Runner, lazy: bool) -> Source:
            chart, source = self._chart.matched(source, runner)
            return chart.contributions(source, statistic, runner)

        return self._estimator._deliver(X, compute, out)

    def drift(self, X: Any) -> Drift:
        """How `X` differs from the fitted data, and which features account for its worst samples."""
        from bigpca.analysis.drift import drift

        with self._estimator._runner() as runner:
            chart, source = self._chart.matched(self._estimator._open(X), runner)
            return drift(source, chart, runner)

    def __repr__(self) -> str:
        spe = f"{'at most ' * self._chart.limits.spe_is_bound}{self.spe_limit:.5g}"
        return f"<bigpca monitor: {100 * self.confidence:g}% limits, T² {self.t2_limit:.5g}, SPE {spe}>"
