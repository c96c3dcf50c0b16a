"""Plots of scores."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from bigpca.engine import transform
from bigpca.engine.runner import Runner
from bigpca.errors import InputError
from bigpca.io.open import open_source
from bigpca.io.source import Source
from bigpca.model.model import Model
from bigpca.plot import features, marks
from bigpca.plot.annotating import colouring_for
from bigpca.plot.axes import component_title, literal, new_axes, new_figure
from bigpca.plot.cloud import Cloud, cloud_of
from bigpca.plot.colours import Colouring
from bigpca.plot.results import scores_file, stored_scores
from bigpca.plot.subject import components_of, model_of, passes_for

_MOST_APART = 4000
_MOST_IN_PAIRS = 10


def scores(pca: Any, X: Any = None, *, pcs: Iterable[int] = (1, 2), ax: Any = None, **options: Any) -> Any:
    """The samples on two components. Past 30,000 they are drawn as density, with those that lie apart as points.

    Parameters
    ----------
    pca
        A fitted estimator, or a folder of results or a result of `ancestry`, whose scores are then the default.
    X
        The data to project: anything that `bigpca.open` takes.
    pcs
        The components, numbered from 1.
    ax
        The axes to draw on. None makes a figure.
    scores
        Scores that are already computed, in place of `X`.
    color
        A value for each sample, or the name of a column of the samples' own labels or of `labels`.
    labels
        A table file that describes the samples, whose rows are matched to them by name.
    memory
        The budget. None is the estimator's.
    """
    return _flat(_prepare(pca, X, pcs, 2, 360, **options), ax)


def biplot(
    pca: Any, X: Any = None, *, pcs: Iterable[int] = (1, 2), top: int = 8, ax: Any = None, **options: Any
) -> Any:
    """`scores`, with an arrow for each of the `top` features that vary most in that plane.

    An arrow is the feature's loadings times the components' standard deviations. All share one arbitrary scale.
    """
    if top < 1:
        raise InputError(f"top must be at least 1, not {top}.")
    features.refuse_kernel(model_of(pca))
    scene = _prepare(pca, X, pcs, 2, 360, **options)
    ax = _flat(scene, ax)
    names, tips = features.arrows(scene.model, scene.components[0], scene.components[1], top)
    reach = np.maximum(-scene.cloud.low, scene.cloud.high)
    marks.draw_arrows(ax, [literal(name) for name in names], tips * 0.85 / (np.abs(tips / reach).max() or 1))
    return ax


def scores_3d(pca: Any, X: Any = None, *, pcs: Iterable[int] = (1, 2, 3), ax: Any = None, **options: Any) -> Any:
    """`scores` on three components. Past 30,000 samples it draws a random 15,000, and those that lie apart."""
    if ax is not None and ax.name != "3d":
        raise InputError("ax must be three-dimensional: make it with add_subplot(projection='3d').")
    scene = _prepare(pca, X, pcs, 3, 128, **options)
    ax, cloud = new_axes(ax, (7, 5.4), projection="3d"), scene.cloud
    marks.draw_points(ax, cloud.points, cloud.rows, scene.colouring, len(cloud.rows), depthshade=False)
    ax.set(xlabel=scene.title(0), ylabel=scene.title(1), zlabel=scene.title(2))
    ax.xaxis.labelpad = ax.yaxis.labelpad = ax.zaxis.labelpad = 12  # Clear of ticks such as −0.025.
    ax.set_box_aspect(None, zoom=0.88)
    ax.locator_params(nbins=5)
    if cloud.grids:
        marks.draw_apart(ax, cloud.points[cloud.apart], cloud.rows[cloud.apart], scene.colouring, depthshade=False)
        ax.set_title(f"{len(cloud.rows):,} of {cloud.total:,} samples, outliers kept", size="medium")
    marks.draw_key(ax, scene.colouring)
    return ax


def pairs(pca: Any, X: Any = None, *, pcs: Iterable[int] | None = None, **options: Any) -> np.ndarray:
    """`scores` for every pair of `pcs`, by default the first four. Returns a square array of axes, None above them."""
    pcs = list(range(1, max(2, min(4, model_of(pca).n_components)) + 1) if pcs is None else pcs)
    if not 2 <= len(pcs) <= _MOST_IN_PAIRS:
        raise InputError(f"pcs must name from 2 to {_MOST_IN_PAIRS} components, not {len(pcs)}.")
    scene, side = _prepare(pca, X, pcs, len(pcs), 160, **options), len(pcs) - 1
    size = max(4.4, 2.5 * side)
    figure = new_figure((size + (1.6 if scene.colouring.title is not None else 0), size))
    grid = figure.subplots(side, side, sharex="col", sharey="row", squeeze=False)
    for (row, column), ax in np.ndenumerate(grid):
        if column > row:
            ax.remove()
            grid[row, column] = None
        else:
            marks.draw_plane(ax, scene.cloud, scene.colouring, (column, row + 1), crowding=side)
            ax.set(xlabel=scene.title(column), ylabel=scene.title(row + 1))
            ax.locator_params(nbins=4)
            ax.label_outer()
    marks.draw_key(grid[-1, -1], scene.colouring, figure)
    return grid


@dataclass(frozen=True)
class _Scene:
    model: Model
    components: list[int]
    cloud: Cloud
    colouring: Colouring

    def title(self, column: int) -> str:
        return component_title(self.model, self.components[column])


def _flat(scene: _Scene, ax: Any) -> Any:
    ax = new_axes(ax, (6.8, 4.8))
    marks.draw_plane(ax, scene.cloud, scene.colouring, (0, 1))
    ax.set(xlabel=scene.title(0), ylabel=scene.title(1))
    marks.draw_key(ax, scene.colouring, density=scene.cloud.grids.get((0, 1)))
    return ax


def _prepare(
    pca: Any,
    data: Any,
    pcs: Iterable[int],
    count: int,
    bins: int,
    scores: Any = None,
    color: Any = None,
    labels: str | os.PathLike[str] | None = None,
    memory: str | float | None = None,
) -> _Scene:
    model = model_of(pca)
    components = components_of(model, pcs, count)
    planes = list(combinations(range(count), 2))
    with passes_for(pca, memory) as runner:
        source = _scores_of(pca, model, max(components) + 1, data, scores, runner)
        if isinstance(color, str) and labels is None and color not in source.samples.columns:
            color, labels = _from_cells(data, color)
        colouring, _ = colouring_for(source, color, labels)
        cloud = cloud_of(source, components, colouring, runner, planes, bins, _MOST_APART, inked=True)
    return _Scene(model, components, cloud, colouring)


def _from_cells(data: Any, color: str) -> tuple[Any, Any]:
    """The `color` and `labels` for a column of obs, if `data` is an AnnData or an .h5ad file."""
    if color in getattr(data, "obs", ()):
        return data.obs[color], None
    return color, data if isinstance(data, str | os.PathLike) and os.fspath(data).lower().endswith(".h5ad") else None


def _scores_of(pca: Any, model: Model, needed: int, data: Any, given: Any, runner: Runner) -> Source:
    if data is not None and given is not None:
        raise InputError("Give the data X or their scores, not both.")
    if data is not None:
        return transform.scores(open_source(data), model.leading(needed), runner)
    if given is None and hasattr(pca, "eigenvec"):
        return open_source(pca.eigenvec).described(pca.samples)
    if given is None and isinstance(pca, str | os.PathLike) and Path(pca).expanduser().is_dir():
        return stored_scores(Path(pca).expanduser(), model)
    if given is None:
        raise InputError("There is nothing to draw. Give the data as X, or their scores as scores=.")
    eigenvec = isinstance(given, str | os.PathLike) and os.fspath(given).lower().endswith(".eigenvec")
    source = scores_file(Path(given).expanduser(), model) if eigenvec else open_source(given)
    if not needed <= source.shape[1] <= model.n_components:
        raise InputError(
            f"The scores have {source.shape[1]} columns, and the model {model.n_components} components. "
            "Give data as X, and scores as scores=."
        )
    return source
