"""Drawing samples, their density, their key and a biplot's arrows on Matplotlib axes."""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np

from bigpca.plot.axes import literal
from bigpca.plot.cloud import Cloud, Grid, Pair
from bigpca.plot.colours import BLUE, SHAPES, Colouring

_DENSITY = ("#b9d7ec", BLUE, "#04233b")
_KEY_ROWS = 16
_LAYERS = 5  # Groups take turns, so that one does not bury another that lies in the same place.


def draw_plane(ax: Any, cloud: Cloud, colouring: Colouring, pair: Pair, crowding: int = 1) -> None:
    """The samples on a pair of the cloud's columns, on axes that are 1/`crowding` of the usual width."""
    points, rows = cloud.points[:, pair], cloud.rows
    if not cloud.grids:
        draw_points(ax, points, rows, colouring, len(rows) * crowding**2)
        return
    grid, (x, y) = cloud.grids[pair], pair
    shade = grid.shade()
    if colouring.title is None:
        pixels = _density_colours()(shade)
    else:
        pixels = np.dstack([*np.clip(grid.ink / np.maximum(grid.counts, 1), 0, 1), 0.3 + 0.7 * shade])
    pixels[grid.counts == 0] = 0
    extent = cloud.low[x], cloud.high[x], cloud.low[y], cloud.high[y]
    ax.imshow(pixels.transpose(1, 0, 2), origin="lower", extent=extent, aspect="auto", interpolation="antialiased")
    apart = np.isin(rows, grid.apart(len(rows)))
    draw_apart(ax, points[apart], rows[apart], colouring)
    ax.use_sticky_edges = False
    ax.autoscale()


def draw_apart(ax: Any, points: np.ndarray, rows: np.ndarray, colouring: Colouring, **style: Any) -> None:
    draw_points(ax, points, rows, colouring, max(3000, 10 * len(rows)), alpha=0.9, **style)


def draw_points(ax: Any, points: np.ndarray, rows: np.ndarray, colouring: Colouring, crowd: int, **style: Any) -> None:
    """The larger the `crowd`, the smaller and fainter each point."""
    size, alpha = np.clip(500 / np.sqrt(crowd), 3, 32), np.clip(60 / np.sqrt(crowd), 0.45, 0.85)
    style = {"s": size, "alpha": alpha, "linewidths": 0, "rasterized": len(rows) > 5000} | style
    codes = colouring.codes[rows]
    if not colouring.groups:
        ax.scatter(*points.T, c=colouring.palette[codes], **style)
    for layer, code in product(range(_LAYERS), colouring.drawing_order()):
        if len(some := points[codes == code][layer::_LAYERS]):
            ax.scatter(*some.T, color=colouring.palette[code], marker=_marker(colouring, code), **style)


def draw_key(ax: Any, colouring: Colouring, figure: Any = None, density: Grid | None = None) -> None:
    """A legend or a colour bar beside `ax`, or beside all of `figure`."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import ListedColormap, LogNorm, Normalize
    from matplotlib.lines import Line2D

    title, beside = literal(colouring.title or ""), figure.axes if figure else ax
    if colouring.groups:
        handles = [
            Line2D([], [], linestyle="", color=colour, marker=_marker(colouring, code))
            for code, colour in enumerate(colouring.palette)
        ]
        place = {"loc": "outside right upper"} if figure else {"loc": "upper left", "bbox_to_anchor": (1.01, 1)}
        style = {"frameon": False, "handletextpad": 0.1, "columnspacing": 0.6, "alignment": "left"}
        columns = -(-len(handles) // _KEY_ROWS)
        legend = (figure or ax).legend(handles, ["name"] * len(handles), title=title, ncols=columns, **place, **style)
        for text, name in zip(legend.get_texts(), colouring.groups, strict=True):
            text.set_text(literal(name))  # Only now: a legend may skip a label that starts with an underscore.
    elif colouring.values is not None:
        ramp = ScalarMappable(Normalize(*colouring.span), ListedColormap(colouring.palette[:-1]))
        ax.figure.colorbar(ramp, ax=beside, label=title, extend="both", shrink=0.8, pad=0.08 * (ax.name == "3d") + 0.03)
    elif density is not None:
        ramp = ScalarMappable(LogNorm(1, max(2, density.counts.max())), _density_colours())
        ax.figure.colorbar(ramp, ax=beside, label="Samples in a cell", shrink=0.8, pad=0.03)


def draw_arrows(ax: Any, names: list[str], tips: np.ndarray) -> None:
    """Arrows from the origin. A name that would lie on another moves up or down, on a thin line."""
    ax.update_datalim(1.25 * tips)
    ax.autoscale_view()
    extent = np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1)
    box = {"boxstyle": "round,pad=0.1", "facecolor": "white", "edgecolor": "none", "alpha": 0.75}
    taken: list[np.ndarray] = []
    for name, tip in zip(names, tips, strict=True):
        ax.annotate("", tip, (0, 0), arrowprops={"arrowstyle": "-|>", "color": "0.15", "shrinkA": 0, "shrinkB": 0})
        direction = tip / extent / (np.hypot(*tip / extent) or 1)
        half = np.array([0.008 * len(name) + 0.008, 0.022])
        first = place = tip / extent + direction * half * 1.15
        while any(np.all(np.abs(place - other[:2]) < half + other[2:]) for other in taken):
            place = place + np.array([0, np.copysign(0.012, direction[1])])
        taken.append(np.r_[place, half])
        leader = None if place is first else {"arrowstyle": "-", "color": "0.5", "linewidth": 0.5}
        ax.annotate(name, tip, place * extent, ha="center", va="center", size="small", bbox=box, arrowprops=leader)
        ax.update_datalim([(place - half) * extent, (place + half) * extent])
    ax.autoscale_view()


def _marker(colouring: Colouring, code: int) -> str:
    return SHAPES[colouring.shape(code)]


def _density_colours() -> Any:
    from matplotlib.colors import LinearSegmentedColormap

    return LinearSegmentedColormap.from_list("density", _DENSITY)
