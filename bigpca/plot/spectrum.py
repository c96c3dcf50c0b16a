"""Plots for choosing the number of components."""

from __future__ import annotations

from typing import Any

import numpy as np

from bigpca.analysis.choosing import elbow, for_variance, reconstruction_errors
from bigpca.io.open import open_source
from bigpca.model.model import Model
from bigpca.plot.axes import new_axes, percent
from bigpca.plot.colours import BLUE, VERMILION
from bigpca.plot.subject import model_of, passes_for

_MOST_MARKERS = 60


def scree(pca: Any, *, fraction: float = 0.95, ax: Any = None) -> Any:
    """Each component's share of the variance and their running total, with the elbow and the k that reaches `fraction`.

    Where the total would dwarf the shares, it has its own scale, on the right.
    """
    model = model_of(pca)
    reached, bend = for_variance(model, fraction), elbow(model)
    ax, numbers, totals = new_axes(ax), np.arange(1, model.n_components + 1), model.ratios.cumsum()
    few = model.n_components <= _MOST_MARKERS
    if few:
        shares = ax.bar(numbers, model.ratios, color=BLUE)
    else:
        shares = ax.stairs(model.ratios, np.r_[numbers, len(numbers) + 1] - 0.5, fill=True, color=BLUE)
    right = ax.twinx() if needs_own_scale(model) else ax
    (line,) = right.plot(numbers, totals, color=VERMILION, marker="o" if few else None, markersize=4)
    entries = {"Each component": shares, f"Cumulative, to {percent(totals[-1])}": line}
    entries[f"Elbow: k = {bend}"] = ax.axvline(bend, color="0.2", linestyle=":", linewidth=1.2)
    if reached is not None:
        right.axhline(fraction, color="0.6", linewidth=0.6)
        entries[f"{100 * fraction:g}% of the variance: k = {reached}"] = ax.axvline(
            reached, color="0.2", linestyle="--", linewidth=1
        )
    _label(ax, "Component", "Share of the variance")
    if right is not ax:
        _label(right, "Component", "Cumulative share")
        right.tick_params(axis="y", colors=VERMILION)
        right.yaxis.label.set_color(VERMILION)
        right.spines["top"].set_visible(False)
    right.legend(entries.values(), entries, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
    return ax


def needs_own_scale(model: Model) -> bool:
    """Whether the cumulative line would flatten the bars beneath it."""
    return bool(model.ratios[0] < 0.25 * model.ratios.sum())


def reconstruction_error(pca: Any, X: Any = None, *, memory: str | float | None = None, ax: Any = None) -> Any:
    """The share of the variance that k components leave unexplained: in the fitted data, and in `X` by one pass."""
    model = model_of(pca)
    curves = [("Fitted data", unexplained(model), BLUE, "o")]
    if X is not None:
        with passes_for(pca, memory) as runner:
            curves.append(("Given data", reconstruction_errors(open_source(X), model, runner), VERMILION, "s"))
    ax = new_axes(ax)
    for label, errors, colour, marker in curves:
        ax.plot(errors, color=colour, marker=marker if len(errors) <= _MOST_MARKERS else None, ms=4, label=label)
    _label(ax, "Components kept, k", "Share left unexplained")
    if X is not None:
        ax.legend(frameon=False)
    return ax


def unexplained(model: Model) -> np.ndarray:
    """The fitted data's reconstruction error for each k from 0."""
    return np.clip(1 - np.r_[0, model.ratios.cumsum()], 0, 1)


def _label(ax: Any, x: str, y: str) -> None:
    from matplotlib.ticker import MaxNLocator

    ax.set(xlabel=x, ylabel=y, ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(12, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
