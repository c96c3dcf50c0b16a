"""The plot of loadings, and the forms that it and the report give them: the largest, along the genome, or an image.

The form follows from the model's stored labels and feature shape.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from bigpca.blocks.base import ceil_div
from bigpca.errors import InputError
from bigpca.io.labels import chromosome_runs
from bigpca.model.model import Model
from bigpca.plot.colours import BLUE, VERMILION
from bigpca.plot.drawing import component_title, literal, new_figure
from bigpca.plot.inputs import Fitted, components_of, model_of
from bigpca.words import natural_key

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CHROMOSOME_COLOURS = (BLUE, "#8fb9d6")  # Chromosomes have these in turn.
_LATITUDE_NAMES = ("lat", "latitude", "rlat", "y")
_MOST_CHANNELS = 4  # A last axis this short holds an image's colour channels.


def loadings(
    pca: Fitted,
    pcs: int | Iterable[int] = 1,
    *,
    kind: Literal["auto", "bars", "genome", "image"] = "auto",
    top: int = 15,
    ax: Axes | Sequence[Axes] | np.ndarray | None = None,
) -> Axes | np.ndarray:
    """Plot the loadings of one or more components.

    Parameters
    ----------
    pca : fitted estimator, path or Ancestry
        The fit: an estimator, a model's file, a folder of results, or the result of `bigpca.ancestry`.
    pcs : int or iterable of int, default 1
        The components, numbered from 1.
    kind : {"auto", "bars", "genome", "image"}, default "auto"
        "bars" names the largest loadings, "genome" draws all along the chromosomes, and "image" draws them in the
        shape of a sample. "auto" is "genome" for genotypes, "image" for images and grids, and otherwise "bars".
    top : int, default 15
        The number of bars.
    ax : Axes or sequence of Axes, optional
        The axes to draw on, one for each component. By default, those of a new figure.

    Returns
    -------
    Axes or ndarray of Axes
        The axes if `pcs` is a number, and otherwise an array with those of each component.

    Examples
    --------
    >>> import numpy as np
    >>> import bigpca
    >>> X = np.random.default_rng(0).normal(size=(100, 4)) * [1, 9, 1, 1]
    >>> ax = bigpca.plot.loadings(bigpca.PCA(2).fit(X), top=3)
    >>> ax.get_yticklabels()[0].get_text()
    'feature 1'
    """
    model = model_of(pca)
    refuse_kernel(model)
    components = components_of(model, pcs)
    kinds = possible_kinds(model)
    if kind != "auto" and kind not in kinds:
        raise InputError(f"kind must be one of {['auto', *kinds]} for this model, not {kind!r}.")
    if top < 1:
        raise InputError(f"top must be at least 1, not {top}.")
    form = kinds[0] if kind == "auto" else kind
    if ax is None:
        ax = _new_panels(form, len(components), min(top, model.n_features))
    panels = np.array(ax, object).ravel()
    if len(panels) != len(components):
        raise InputError(f"ax must hold one axes for each of the {len(components)} components, and has {len(panels)}.")
    genome = GenomeAxis.of(model) if form == "genome" else None
    for component, panel in zip(components, panels, strict=True):
        panel.set_title(component_title(model, component))
        panel.spines[["top", "right"]].set_visible(form == "image")
        if genome:
            _draw_along_genome(panel, model, component, genome)
        elif form == "image":
            _draw_image(panel, model, component)
        else:
            _draw_bars(panel, model, component, top)
    return panels if isinstance(pcs, Iterable) else panels[0]


def possible_kinds(model: Model) -> list[str]:
    """Return the ways in which this model's loadings can be drawn, the most informative first."""
    possible = {"genome": _has_positions(model), "image": is_image(model), "bars": True}
    return [kind for kind in possible if possible[kind]]


def refuse_kernel(model: Model) -> None:
    """Refuse a kernel PCA, whose components say nothing of the data's own features."""
    if not model.is_linear:
        raise InputError("A kernel's components have no loadings on the features. Plot its scores instead.")


def _new_panels(kind: str, count: int, bars: int) -> list[Axes]:
    """Return `count` axes on a new figure, arranged and sized for this `kind` of plot."""
    width, height = {"bars": (4.8, 1.2 + 0.22 * bars), "genome": (9, 2.6), "image": (4.2, 3.2)}[kind]
    if kind == "genome":
        across = 1
    elif count == 4:
        across = 2
    else:
        across = min(3, count)
    down = ceil_div(count, across)
    figure = new_figure((width * across, height * down))
    return [figure.add_subplot(down, across, number) for number in range(1, count + 1)]


# The largest loadings, by name


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` entries that are largest in magnitude, largest first."""
    sizes = np.abs(values)
    index = np.sort(np.argpartition(-sizes, min(count, len(sizes)) - 1)[:count])
    return index[np.argsort(-sizes[index], kind="stable")]


def feature_names(model: Model, index: np.ndarray) -> list[str]:
    """Return what to call the features `index`: their names, or else their coordinates, or else their indices."""
    features = model.features.take(index)
    if features.names is not None:
        names = [str(name) for name in features.names.tolist()]
        if not _has_positions(model):
            return names
        variants = zip(names, features["CHROM"], features["POS"], strict=True)
        return [f"{chromosome}:{position}" if name in ("", ".") else name for name, chromosome, position in variants]
    if features and len(features.columns) >= _feature_dimensions(model):
        columns = [[_coordinate(name, value) for value in column.tolist()] for name, column in features.columns.items()]
        return [", ".join(coordinates) for coordinates in zip(*columns, strict=True)]
    if model.feature_shape and len(model.feature_shape) > 1:
        return [str(indices) for indices in np.transpose(np.unravel_index(index, model.feature_shape)).tolist()]
    return [f"feature {number}" for number in index.tolist()]


def biplot_arrows(model: Model, x: int, y: int, count: int) -> tuple[list[str], np.ndarray]:
    """Return the names and tips of the `count` longest arrows: loadings times the components' standard deviations."""
    tips = model.components[[x, y]].T * np.sqrt(model.variances[[x, y]])
    index = largest(np.hypot(*tips.T), count)
    return feature_names(model, index), tips[index]


def _coordinate(name: str, value: object) -> str:
    return f"{name} {value:g}" if isinstance(value, float) else f"{name} {value}"


def _draw_bars(ax: Axes, model: Model, component: int, top: int) -> None:
    index = largest(model.components[component], top)
    values = model.components[component, index]
    rows = np.arange(len(index))
    ax.barh(rows, values, color=np.where(values > 0, VERMILION, BLUE))
    ax.set_yticks(rows, [literal(name) for name in feature_names(model, index)])
    ax.axvline(0, color="0.2", linewidth=0.8)
    ax.locator_params(axis="x", nbins=5)
    ax.set(xlabel="Loading", ylim=(len(index) - 0.4, -0.6))


# Along the genome


@dataclass(frozen=True, eq=False)
class GenomeAxis:
    """An axis from 0 to 1 on which the chromosomes lie end to end.

    Attributes
    ----------
    x, chromosomes
        Each feature's place on the axis, and its chromosome as an index into `names`.
    names, middles
        Each chromosome's name, and the place of its middle.
    """

    x: np.ndarray
    chromosomes: np.ndarray
    names: list[str]
    middles: np.ndarray

    @classmethod
    def of(cls, model: Model) -> GenomeAxis:
        """Return the axis of a model whose features have the labels CHROM and POS."""
        runs, edges = chromosome_runs(model.features["CHROM"])
        names = sorted(set(runs), key=natural_key)
        index_of = {name: index for index, name in enumerate(names)}
        chromosomes = np.repeat([index_of[name] for name in runs], np.diff(edges))
        positions = model.features["POS"]
        first = np.full(len(names), np.inf)
        last = np.zeros(len(names))
        np.minimum.at(first, chromosomes, positions.astype(float))
        np.maximum.at(last, chromosomes, positions.astype(float))
        lengths = last - first + 1
        ends = np.cumsum(lengths)
        offsets = ends - lengths - first
        return cls((positions + offsets[chromosomes]) / ends[-1], chromosomes, names, (ends - lengths / 2) / ends[-1])

    def ticks(self, spacing: float) -> tuple[list[float], list[str]]:
        """Return the middles and names of the chromosomes that can be labelled at least `spacing` apart."""
        labelled = [0]
        for index, middle in enumerate(self.middles):
            if middle - self.middles[labelled[-1]] >= spacing:
                labelled.append(index)
        return self.middles[labelled].tolist(), [self.names[index] for index in labelled]

    def visible(self, loadings: np.ndarray, width: int, height: int) -> np.ndarray:
        """Return one feature for each occupied pixel of a `width` × `height` picture, which looks as if it had all."""
        levels = ((loadings - loadings.min()) * ((height - 1) / (np.ptp(loadings) or 1))).astype(int)
        chosen = np.full(width * height, -1)
        chosen[(self.x * width).astype(int) * height + levels] = np.arange(len(loadings))
        return chosen[chosen >= 0]


def _has_positions(model: Model) -> bool:
    """Whether the features' labels say where on a genome they lie."""
    return {"CHROM", "POS"} <= model.features.columns.keys() and bool(model.features["POS"].any())


def _draw_along_genome(ax: Axes, model: Model, component: int, genome: GenomeAxis) -> None:
    values = model.components[component]
    visible = genome.visible(values, 1200, 160)
    for parity, colour in enumerate(CHROMOSOME_COLOURS):
        index = visible[genome.chromosomes[visible] % 2 == parity]
        ax.scatter(genome.x[index], values[index], s=4, color=colour, linewidths=0, rasterized=True)
    peak = largest(values, 1)
    x, y = genome.x[peak[0]], values[peak[0]]
    near_right_edge = x > 0.8
    ax.annotate(
        literal(feature_names(model, peak)[0]),
        (x, y),
        xytext=(-4 if near_right_edge else 4, 0),
        textcoords="offset points",
        ha="right" if near_right_edge else "left",
        va="center",
        fontsize="small",
    )
    inches = ax.bbox.width / ax.figure.dpi
    middles, names = genome.ticks(0.21 / inches)
    ax.set_xticks(middles, map(literal, names))
    ax.set(xlabel="Chromosome", ylabel="Loading", xlim=(-0.01, 1.01))


# As an image


def is_image(model: Model) -> bool:
    """Whether each sample was an image or a grid."""
    return _feature_dimensions(model) > 1


def image(model: Model, component: int, side: int) -> np.ndarray:
    """Return a component's loadings in the shape of a sample, at most about `side` pixels across.

    Channels or levels stand beside each other, a map has north at the top, and NaN marks features without any value.
    """
    assert model.feature_shape
    values = np.where(model.count > 0, model.components[component], np.nan).reshape(model.feature_shape).squeeze()
    latitudes = [column for name, column in model.features.columns.items() if name.lower() in _LATITUDE_NAMES]
    if latitudes:
        values = _north_up(values, latitudes[0].reshape(values.shape))
    elif values.ndim > 2 and values.shape[-1] <= _MOST_CHANNELS:
        values = np.moveaxis(values, -1, 0)
    return _mosaic(values.reshape(-1, *values.shape[-2:]), side)


def _feature_dimensions(model: Model) -> int:
    """Return the number of axes of a sample that are longer than 1, or 0 if its shape is not recorded."""
    return sum(length > 1 for length in model.feature_shape or ())


def _north_up(values: np.ndarray, latitudes: np.ndarray) -> np.ndarray:
    """Return `values` with the axis along which `latitudes` vary as the rows, from north to south."""
    varying = [axis for axis in range(latitudes.ndim) if np.any(latitudes.take(0, axis) != latitudes.take(-1, axis))]
    axis = varying[0] if varying else 0
    if latitudes.flat[0] < latitudes.flat[-1]:
        values = np.flip(values, axis)
    return np.moveaxis(values, axis, -2)


def _mosaic(layers: np.ndarray, side: int) -> np.ndarray:
    """Return 2-D `layers` as one picture with a line of NaN between them, subsampled to about `side` pixels."""
    across = len(layers) if len(layers) <= _MOST_CHANNELS else int(np.ceil(np.sqrt(len(layers))))
    stride = ceil_div(across * max(layers.shape[1:]), side)
    layers = layers[:, ::stride, ::stride]
    blank_layers = -len(layers) % across
    layers = np.pad(layers, ((0, blank_layers), (0, 1), (0, 1)), constant_values=np.nan)
    return np.block([list(row) for row in layers.reshape(-1, across, *layers.shape[1:])])[:-1, :-1]


def _draw_image(ax: Axes, model: Model, component: int) -> None:
    limit = float(np.abs(model.components[component]).max())
    shown = ax.imshow(image(model, component, 1500), cmap="RdBu_r", vmin=-limit, vmax=limit, interpolation="nearest")
    ax.set(xticks=[], yticks=[], facecolor="0.75")
    ax.figure.colorbar(shown, cax=ax.inset_axes((1.04, 0, 0.04, 1)), label="Loading")
