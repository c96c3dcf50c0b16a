"""What the plots share: new axes, the text of titles and names, and drawing samples, legends and arrows.

Matplotlib is imported only when something is drawn, since the HTML report uses this package without it.
"""

from __future__ import annotations

from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from bigpca.blocks.base import ceil_div
from bigpca.model.model import Model
from bigpca.plot.cloud import Cloud, Histogram, Pair
from bigpca.plot.colours import BLUE, SHAPES, Colouring

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap
    from matplotlib.figure import Figure

_LONGEST_NAME = 40
_DENSITY_COLOURS = ("#b9d7ec", BLUE, "#04233b")
_LEGEND_ROWS = 16
_LAYERS = 5  # Groups are drawn in turns, so that one does not bury another that lies in the same place.
_MOST_VECTOR_POINTS = 5000  # More are rasterised, which keeps a PDF or SVG small.


# Axes


def new_figure(size: tuple[float, float]) -> Figure:
    """Return a new pyplot figure of this width and height in inches."""
    import matplotlib.pyplot as plt

    return plt.figure(figsize=size, layout="constrained")


def new_axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.4), projection: str | None = None) -> Axes:
    """Return `ax`, or else the axes of a new figure."""
    if ax is None:
        ax = new_figure(size).add_subplot(projection=projection)
        ax.spines[["top", "right"]].set_visible(False)
    return ax


# Text


def shortened(name: str) -> str:
    """Return `name` on one line. A long one loses its middle, since names often differ only at the end."""
    name = " ".join(name.split())
    if len(name) <= _LONGEST_NAME:
        return name
    tail = _LONGEST_NAME // 3
    return f"{name[: _LONGEST_NAME - tail - 1]}…{name[-tail:]}"


def literal(name: str) -> str:
    """Return `name` shortened and with dollar signs escaped, between which Matplotlib would typeset a formula."""
    return shortened(name).replace("$", r"\$")


def percent(share: float) -> str:
    """Format a share to a tenth of a percent, or to two digits below 1%. Only the whole is "100.0%"."""
    if 0.9995 <= share < 1 - 1e-9:
        return ">99.9%"
    if share < 1e-6:
        return "<0.0001%" if share > 0 else "0%"
    return f"{share:.1%}" if share >= 0.00995 else f"{100 * share:#.2g}%"


def component_title(model: Model, component: int) -> str:
    """Return a component's name with its share of the variance, such as "PC1 (12.5%)" for the index 0."""
    return f"PC{component + 1} ({percent(model.ratios[component])})"


# Samples


def draw_samples(ax: Axes, cloud: Cloud, colouring: Colouring, pair: Pair, panels_across: int = 1) -> None:
    """Draw the samples on a pair of the cloud's columns: as points, or as a density with the outliers as points."""
    points, rows = cloud.points[:, pair], cloud.rows
    if not cloud.histograms:
        draw_points(ax, points, rows, colouring, len(rows) * panels_across**2)
        return
    histogram = cloud.histograms[pair]
    density = histogram.log_density()
    if colouring.title is None:
        pixels = _density_colormap()(density)
    else:
        mean_colours = np.clip(histogram.colour_sums / np.maximum(histogram.counts, 1), 0, 1)
        opacity = 0.3 + 0.7 * density
        pixels = np.dstack([*mean_colours, opacity])
    pixels[histogram.counts == 0] = 0
    x, y = pair
    extent = cloud.low[x], cloud.high[x], cloud.low[y], cloud.high[y]
    ax.imshow(pixels.transpose(1, 0, 2), origin="lower", extent=extent, aspect="auto", interpolation="antialiased")
    is_outlier = np.isin(rows, histogram.outliers(len(rows)))
    draw_outliers(ax, points[is_outlier], rows[is_outlier], colouring)
    ax.use_sticky_edges = False
    ax.autoscale()


def draw_outliers(ax: Axes, points: np.ndarray, rows: np.ndarray, colouring: Colouring, **style: Any) -> None:
    """Draw the points that lie apart from a density, small and nearly opaque."""
    draw_points(ax, points, rows, colouring, max(3000, 10 * len(rows)), alpha=0.9, **style)


def draw_points(ax: Axes, points: np.ndarray, rows: np.ndarray, colouring: Colouring, crowd: int, **style: Any) -> None:
    """Draw the samples `rows` at `points`, with a size and opacity that suit a panel of `crowd` points."""
    defaults = {
        "s": np.clip(500 / np.sqrt(crowd), 3, 32),
        "alpha": np.clip(60 / np.sqrt(crowd), 0.45, 0.85),
        "linewidths": 0,
        "rasterized": len(rows) > _MOST_VECTOR_POINTS,
    }
    style = defaults | style
    codes = colouring.codes[rows]
    if not colouring.groups:
        style["c"] = colouring.palette[codes]
        ax.scatter(*points.T, **style)
        return
    for layer, code in product(range(_LAYERS), colouring.drawing_order()):
        members = points[codes == code][layer::_LAYERS]
        if len(members):
            ax.scatter(*members.T, color=colouring.palette[code], marker=SHAPES[colouring.shape(code)], **style)


def draw_key(ax: Axes, colouring: Colouring, figure: Figure | None = None, density: Histogram | None = None) -> None:
    """Explain the colours beside `ax`, or beside all of `figure`: a legend of groups, or a bar of values or density."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import ListedColormap, LogNorm, Normalize

    beside = figure.axes if figure else ax
    if colouring.groups:
        _draw_legend(ax, colouring, figure)
    elif colouring.values is not None:
        ramp = ScalarMappable(Normalize(*colouring.span), ListedColormap(colouring.palette[:-1]))
        pad = 0.11 if ax.name == "3d" else 0.03
        ax.figure.colorbar(ramp, ax=beside, label=literal(colouring.title or ""), extend="both", shrink=0.8, pad=pad)
    elif density is not None:
        ramp = ScalarMappable(LogNorm(1, max(2, density.counts.max())), _density_colormap())
        ax.figure.colorbar(ramp, ax=beside, label="Samples in a cell", shrink=0.8, pad=0.03)


def _draw_legend(ax: Axes, colouring: Colouring, figure: Figure | None) -> None:
    from matplotlib.lines import Line2D

    handles = [
        Line2D([], [], linestyle="", color=colour, marker=SHAPES[colouring.shape(code)])
        for code, colour in enumerate(colouring.palette)
    ]
    position: dict[str, Any]
    position = {"loc": "outside right upper"} if figure else {"loc": "upper left", "bbox_to_anchor": (1.01, 1)}
    legend = (figure or ax).legend(
        handles,
        ["name"] * len(handles),  # The names are set afterwards: a legend skips one that starts with an underscore.
        title=literal(colouring.title or ""),
        ncols=ceil_div(len(handles), _LEGEND_ROWS),
        frameon=False,
        handletextpad=0.1,
        columnspacing=0.6,
        alignment="left",
        **position,
    )
    for text, name in zip(legend.get_texts(), colouring.groups, strict=True):
        text.set_text(literal(name))


def _density_colormap() -> Colormap:
    from matplotlib.colors import LinearSegmentedColormap

    return LinearSegmentedColormap.from_list("density", _DENSITY_COLOURS)


def draw_arrows(ax: Axes, names: list[str], tips: np.ndarray) -> None:
    """Draw named arrows from the origin to `tips`. A name that would cover another moves up or down, on a thin line."""
    ax.update_datalim(1.25 * tips)
    ax.autoscale_view()
    extent = np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1)
    box = {"boxstyle": "round,pad=0.1", "facecolor": "white", "edgecolor": "none", "alpha": 0.75}
    placed: list[tuple[np.ndarray, np.ndarray]] = []  # The centre and half size of each name, as shares of `extent`.
    for name, tip in zip(names, tips, strict=True):
        ax.annotate("", tip, (0, 0), arrowprops={"arrowstyle": "-|>", "color": "0.15", "shrinkA": 0, "shrinkB": 0})
        direction = tip / extent / (np.hypot(*tip / extent) or 1)
        half = np.array([0.008 * len(name) + 0.008, 0.022])
        centre = tip / extent + direction * half * 1.15
        leader = None
        while any(np.all(np.abs(centre - other) < half + other_half) for other, other_half in placed):
            centre = centre + np.array([0, np.copysign(0.012, direction[1])])
            leader = {"arrowstyle": "-", "color": "0.5", "linewidth": 0.5}
        placed.append((centre, half))
        ax.annotate(name, tip, centre * extent, ha="center", va="center", size="small", bbox=box, arrowprops=leader)
        ax.update_datalim([(centre - half) * extent, (centre + half) * extent])
    ax.autoscale_view()
