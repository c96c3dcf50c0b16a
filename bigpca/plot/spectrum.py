"""Plots for choosing the number of components."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from bigpca.analysis.choosing import components_for_variance, elbow, reconstruction_errors
from bigpca.io.open import MatrixLike, open_input
from bigpca.model.model import Model
from bigpca.plot.colours import BLUE, VERMILION
from bigpca.plot.drawing import new_axes, percent
from bigpca.plot.inputs import Fitted, model_of, runner_for

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.container import Container

_MOST_MARKERS = 60  # A curve of more points has no markers, and so many bars have no gaps.


def scree(pca: Fitted, *, fraction: float = 0.95, ax: Axes | None = None) -> Axes:
    """Plot each component's share of the variance and their running total, and mark two choices of k.

    The marks are the elbow, and the fewest components that explain `fraction`. Where the running total would dwarf
    the shares, it has its own scale, on the right.

    Parameters
    ----------
    pca : fitted estimator, path or Ancestry
        The fit: an estimator, a model's file, a folder of results, or the result of `bigpca.ancestry`.
    fraction : float, default 0.95
        The share of the variance to mark, if the fitted components reach it.
    ax : Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The axes that hold the shares.

    Examples
    --------
    >>> import numpy as np
    >>> import bigpca
    >>> X = np.random.default_rng(0).normal(size=(100, 4)) * [9, 5, 1, 1]
    >>> ax = bigpca.plot.scree(bigpca.PCA(3).fit(X))
    >>> ax.get_legend().get_texts()[-1].get_text()
    '95% of the variance: k = 2'
    """
    model = model_of(pca)
    k_for_fraction = components_for_variance(model, fraction)
    k_at_elbow = elbow(model)
    numbers = np.arange(1, model.n_components + 1)
    totals = model.ratios.cumsum()
    few = model.n_components <= _MOST_MARKERS

    ax = new_axes(ax)
    legend: dict[str, Artist | Container] = {}
    if few:
        legend["Each component"] = ax.bar(numbers, model.ratios, color=BLUE)
    else:
        edges = np.arange(model.n_components + 1) + 0.5
        legend["Each component"] = ax.stairs(model.ratios, edges, fill=True, color=BLUE)
    totals_ax = ax.twinx() if needs_own_scale(model) else ax
    (line,) = totals_ax.plot(numbers, totals, color=VERMILION, marker="o" if few else None, markersize=4)
    legend[f"Cumulative, to {percent(totals[-1])}"] = line
    legend[f"Elbow: k = {k_at_elbow}"] = ax.axvline(k_at_elbow, color="0.2", linestyle=":", linewidth=1.2)
    if k_for_fraction is not None:
        totals_ax.axhline(fraction, color="0.6", linewidth=0.6)
        line = ax.axvline(k_for_fraction, color="0.2", linestyle="--", linewidth=1)
        legend[f"{100 * fraction:g}% of the variance: k = {k_for_fraction}"] = line

    _label_axes(ax, "Component", "Share of the variance")
    if totals_ax is not ax:
        _label_axes(totals_ax, "Component", "Cumulative share")
        totals_ax.tick_params(axis="y", colors=VERMILION)
        totals_ax.yaxis.label.set_color(VERMILION)
        totals_ax.spines["top"].set_visible(False)
    totals_ax.legend(legend.values(), legend, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
    return ax


def reconstruction_error(
    pca: Fitted, X: MatrixLike | None = None, *, memory: str | float | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the share of the variance that k components leave unexplained, for each k from 0.

    Parameters
    ----------
    pca : fitted estimator, path or Ancestry
        The fit: an estimator, a model's file, a folder of results, or the result of `bigpca.ancestry`.
    X : path, array or anything else that `bigpca.open` takes, optional
        Other data, such as held-out samples, whose curve is drawn beside that of the fitted data. It is read once.
    memory : str or float, optional
        The memory budget for reading `X`, such as "2GB". By default, the estimator's.
    ax : Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> import bigpca
    >>> X = np.random.default_rng(0).normal(size=(100, 4))
    >>> ax = bigpca.plot.reconstruction_error(bigpca.PCA(3).fit(X[:80]), X[80:])
    >>> [line.get_label() for line in ax.lines]
    ['Fitted data', 'Given data']
    """
    model = model_of(pca)
    curves = [("Fitted data", unexplained(model), BLUE, "o")]
    if X is not None:
        with runner_for(pca, memory) as runner:
            errors = reconstruction_errors(open_input(X, runner.limits), model, runner)
        curves.append(("Given data", errors, VERMILION, "s"))
    ax = new_axes(ax)
    for label, errors, colour, marker in curves:
        ax.plot(errors, color=colour, marker=marker if len(errors) <= _MOST_MARKERS else None, ms=4, label=label)
    _label_axes(ax, "Components kept, k", "Share left unexplained")
    if X is not None:
        ax.legend(frameon=False)
    return ax


def needs_own_scale(model: Model) -> bool:
    """Whether the cumulative line would flatten the bars beneath it."""
    return bool(model.ratios[0] < 0.25 * model.ratios.sum())


def unexplained(model: Model) -> np.ndarray:
    """Return the share of the fitted data's variance that k components leave unexplained, for each k from 0."""
    return np.clip(1 - np.r_[0, model.ratios.cumsum()], 0, 1)


def _label_axes(ax: Axes, xlabel: str, ylabel: str) -> None:
    """Label a plot of percentages against whole numbers."""
    from matplotlib.ticker import MaxNLocator

    ax.set(xlabel=xlabel, ylabel=ylabel, ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(12, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
