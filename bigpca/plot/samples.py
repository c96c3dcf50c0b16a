"""Plots of the samples' scores."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from bigpca.errors import InputError
from bigpca.io.open import MatrixLike
from bigpca.model.model import Model
from bigpca.plot import drawing
from bigpca.plot.cloud import Cloud, cloud_of
from bigpca.plot.colours import Colouring
from bigpca.plot.features import biplot_arrows, refuse_kernel
from bigpca.plot.inputs import Fitted, components_of, model_of, runner_for, scores_of
from bigpca.plot.labels import colouring_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from mpl_toolkits.mplot3d import Axes3D

_MOST_OUTLIERS = 4000  # For each pair of components.
_MOST_IN_PAIRS = 10
# The bins along each axis of the histograms of many samples.
_BINS = 360
_BINS_IN_PAIRS = 160
_BINS_IN_3D = 128


def scores(
    pca: Fitted,
    X: MatrixLike | None = None,
    *,
    pcs: Iterable[int] = (1, 2),
    ax: Axes | None = None,
    scores: MatrixLike | None = None,
    color: ArrayLike | str | None = None,
    labels: str | os.PathLike[str] | None = None,
    memory: str | float | None = None,
) -> Axes:
    """Plot the samples on two components.

    Over 30,000 samples are drawn as a density, with the outliers as points.

    Parameters
    ----------
    pca : fitted estimator, path or Ancestry
        The fit. A folder of results or the result of `bigpca.ancestry` also brings its own scores.
    X : path, array or anything else that `bigpca.open` takes, optional
        The data to project.
    pcs : pair of int, default (1, 2)
        The components, numbered from 1.
    ax : Axes, optional
        The axes to draw on. By default, those of a new figure.
    scores : path or array, optional
        Scores that are already computed, in place of `X`.
    color : array-like or str, optional
        A value for each sample, or the name of a column of `labels`, of the samples' own labels, or of `X.obs`.
    labels : path, optional
        A table that describes the samples. Its rows are matched to them by name.
    memory : str or float, optional
        The memory budget, such as "2GB". By default, the estimator's.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> import bigpca
    >>> X = np.random.default_rng(0).normal(size=(100, 4)) * [9, 5, 2, 1]
    >>> ax = bigpca.plot.scores(bigpca.PCA(3).fit(X), X, pcs=(1, 3), color=["case", "control"] * 50)
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['case', 'control']
    """
    scene = _scene(pca, X, scores, color, labels, memory, pcs, count=2, bins=_BINS)
    return _draw_plane(scene, ax)


def biplot(
    pca: Fitted,
    X: MatrixLike | None = None,
    *,
    pcs: Iterable[int] = (1, 2),
    top: int = 8,
    ax: Axes | None = None,
    scores: MatrixLike | None = None,
    color: ArrayLike | str | None = None,
    labels: str | os.PathLike[str] | None = None,
    memory: str | float | None = None,
) -> Axes:
    """Plot the samples on two components, with arrows for the features that vary most in that plane.

    An arrow is the feature's loadings times the components' standard deviations. All share one arbitrary scale.

    Parameters
    ----------
    pca : fitted estimator, path or Ancestry
        The fit. A folder of results or the result of `bigpca.ancestry` also brings its own scores.
    X : path, array or anything else that `bigpca.open` takes, optional
        The data to project.
    pcs : pair of int, default (1, 2)
        The components, numbered from 1.
    top : int, default 8
        The number of arrows.
    ax : Axes, optional
        The axes to draw on. By default, those of a new figure.
    scores : path or array, optional
        Scores that are already computed, in place of `X`.
    color : array-like or str, optional
        A value for each sample, or the name of a column of `labels`, of the samples' own labels, or of `X.obs`.
    labels : path, optional
        A table that describes the samples. Its rows are matched to them by name.
    memory : str or float, optional
        The memory budget, such as "2GB". By default, the estimator's.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> import bigpca
    >>> X = np.random.default_rng(0).normal(size=(100, 4)) * [9, 5, 2, 1]
    >>> ax = bigpca.plot.biplot(bigpca.PCA(2).fit(X), X, top=2)
    >>> [text.get_text() for text in ax.texts if text.get_text()]
    ['feature 0', 'feature 1']
    """
    if top < 1:
        raise InputError(f"top must be at least 1, not {top}.")
    refuse_kernel(model_of(pca))
    scene = _scene(pca, X, scores, color, labels, memory, pcs, count=2, bins=_BINS)
    ax = _draw_plane(scene, ax)
    names, tips = biplot_arrows(scene.model, scene.components[0], scene.components[1], top)
    reach = np.maximum(-scene.cloud.low, scene.cloud.high)
    longest = np.abs(tips / reach).max() or 1
    drawing.draw_arrows(ax, [drawing.literal(name) for name in names], tips * 0.85 / longest)
    return ax


def scores_3d(
    pca: Fitted,
    X: MatrixLike | None = None,
    *,
    pcs: Iterable[int] = (1, 2, 3),
    ax: Axes3D | None = None,
    scores: MatrixLike | None = None,
    color: ArrayLike | str | None = None,
    labels: str | os.PathLike[str] | None = None,
    memory: str | float | None = None,
) -> Axes3D:
    """Plot the samples on three components.

    Of over 30,000 samples, a random 15,000 and the outliers are drawn.

    Parameters
    ----------
    pca : fitted estimator, path or Ancestry
        The fit. A folder of results or the result of `bigpca.ancestry` also brings its own scores.
    X : path, array or anything else that `bigpca.open` takes, optional
        The data to project.
    pcs : three int, default (1, 2, 3)
        The components, numbered from 1.
    ax : Axes3D, optional
        The axes to draw on, made with ``projection="3d"``. By default, those of a new figure.
    scores : path or array, optional
        Scores that are already computed, in place of `X`.
    color : array-like or str, optional
        A value for each sample, or the name of a column of `labels`, of the samples' own labels, or of `X.obs`.
    labels : path, optional
        A table that describes the samples. Its rows are matched to them by name.
    memory : str or float, optional
        The memory budget, such as "2GB". By default, the estimator's.

    Returns
    -------
    Axes3D
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> import bigpca
    >>> X = np.random.default_rng(0).normal(size=(100, 4)) * [9, 5, 2, 1]
    >>> ax = bigpca.plot.scores_3d(bigpca.PCA(3).fit(X), X)
    >>> ax.get_zlabel().split()[0]
    'PC3'
    """
    if ax is not None and ax.name != "3d":
        raise InputError("ax must be three-dimensional: make it with add_subplot(projection='3d').")
    scene = _scene(pca, X, scores, color, labels, memory, pcs, count=3, bins=_BINS_IN_3D)
    cloud = scene.cloud
    axes: Axes3D = drawing.new_axes(ax, (7, 5.4), projection="3d")
    drawing.draw_points(axes, cloud.points, cloud.rows, scene.colouring, len(cloud.rows), depthshade=False)
    axes.set(xlabel=scene.title(0), ylabel=scene.title(1), zlabel=scene.title(2))
    for axis in (axes.xaxis, axes.yaxis, axes.zaxis):
        axis.labelpad = 12  # Clear of ticks such as −0.025.
    axes.set_box_aspect(None, zoom=0.88)
    axes.locator_params(nbins=5)
    if cloud.histograms:
        points, rows = cloud.points[cloud.is_outlier], cloud.rows[cloud.is_outlier]
        drawing.draw_outliers(axes, points, rows, scene.colouring, depthshade=False)
        axes.set_title(f"{len(cloud.rows):,} of {cloud.total:,} samples, outliers kept", size="medium")
    drawing.draw_key(axes, scene.colouring)
    return axes


def pairs(
    pca: Fitted,
    X: MatrixLike | None = None,
    *,
    pcs: Iterable[int] | None = None,
    scores: MatrixLike | None = None,
    color: ArrayLike | str | None = None,
    labels: str | os.PathLike[str] | None = None,
    memory: str | float | None = None,
) -> np.ndarray:
    """Plot the samples on every pair of several components, in a new figure.

    Over 30,000 samples are drawn as a density, with the outliers as points.

    Parameters
    ----------
    pca : fitted estimator, path or Ancestry
        The fit. A folder of results or the result of `bigpca.ancestry` also brings its own scores.
    X : path, array or anything else that `bigpca.open` takes, optional
        The data to project.
    pcs : iterable of int, optional
        From two to ten components, numbered from 1. By default, the first four.
    scores : path or array, optional
        Scores that are already computed, in place of `X`.
    color : array-like or str, optional
        A value for each sample, or the name of a column of `labels`, of the samples' own labels, or of `X.obs`.
    labels : path, optional
        A table that describes the samples. Its rows are matched to them by name.
    memory : str or float, optional
        The memory budget, such as "2GB". By default, the estimator's.

    Returns
    -------
    ndarray of Axes
        A square array with a row and a column fewer than there are components, and None above the diagonal.

    Examples
    --------
    >>> import numpy as np
    >>> import bigpca
    >>> X = np.random.default_rng(0).normal(size=(100, 4)) * [9, 5, 2, 1]
    >>> bigpca.plot.pairs(bigpca.PCA(3).fit(X), X).shape
    (2, 2)
    """
    if pcs is None:
        count = max(2, min(4, model_of(pca).n_components))
        pcs = range(1, count + 1)
    pcs = list(pcs)
    if not 2 <= len(pcs) <= _MOST_IN_PAIRS:
        raise InputError(f"pcs must name from 2 to {_MOST_IN_PAIRS} components, not {len(pcs)}.")
    scene = _scene(pca, X, scores, color, labels, memory, pcs, count=len(pcs), bins=_BINS_IN_PAIRS)
    side = len(pcs) - 1
    inches = max(4.4, 2.5 * side)
    key_inches = 0 if scene.colouring.title is None else 1.6
    figure = drawing.new_figure((inches + key_inches, inches))
    panels = figure.subplots(side, side, sharex="col", sharey="row", squeeze=False)
    for (row, column), ax in np.ndenumerate(panels):
        if column > row:
            ax.remove()
            panels[row, column] = None
        else:
            drawing.draw_samples(ax, scene.cloud, scene.colouring, (column, row + 1), panels_across=side)
            ax.set(xlabel=scene.title(column), ylabel=scene.title(row + 1))
            ax.locator_params(nbins=4)
            ax.label_outer()
    drawing.draw_key(panels[-1, -1], scene.colouring, figure)
    return panels


@dataclass(frozen=True)
class _Scene:
    """Everything that a plot of samples draws. Column i of `cloud` is the model's component `components[i]`."""

    model: Model
    components: list[int]
    cloud: Cloud
    colouring: Colouring

    def title(self, column: int) -> str:
        return drawing.component_title(self.model, self.components[column])


def _scene(
    pca: Fitted,
    data: MatrixLike | None,
    scores: MatrixLike | None,
    color: ArrayLike | str | None,
    labels: str | os.PathLike[str] | None,
    memory: str | float | None,
    pcs: Iterable[int],
    *,
    count: int,
    bins: int,
) -> _Scene:
    """Check the arguments of a plot of `count` components, and run the passes that it needs."""
    model = model_of(pca)
    components = components_of(model, pcs, count)
    planes = list(combinations(range(count), 2))
    with runner_for(pca, memory) as runner:
        source = scores_of(pca, model, max(components) + 1, data, scores, runner)
        if isinstance(color, str) and labels is None and color not in source.samples.columns:
            # The data may bring a table of their own: an AnnData's `obs`, in memory or in its file.
            obs = getattr(data, "obs", {})
            if color in obs:
                color = obs[color]
            elif isinstance(data, str | os.PathLike) and os.fspath(data).lower().endswith(".h5ad"):
                labels = data
        colouring, _ = colouring_for(source, color, labels, runner.limits)
        cloud = cloud_of(source, components, colouring, runner, planes, bins, _MOST_OUTLIERS, sum_colours=True)
    return _Scene(model, components, cloud, colouring)


def _draw_plane(scene: _Scene, ax: Axes | None) -> Axes:
    """Draw a scene of two components with its key, and return the axes."""
    ax = drawing.new_axes(ax, (6.8, 4.8))
    drawing.draw_samples(ax, scene.cloud, scene.colouring, (0, 1))
    ax.set(xlabel=scene.title(0), ylabel=scene.title(1))
    drawing.draw_key(ax, scene.colouring, density=scene.cloud.histograms.get((0, 1)))
    return ax
