"""Plots of loadings."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from bigpca.errors import InputError
from bigpca.model.model import Model
from bigpca.plot import features
from bigpca.plot.axes import component_title, literal, new_axes, new_figure
from bigpca.plot.colours import BLUE, VERMILION
from bigpca.plot.subject import components_of, model_of

ALTERNATING = (BLUE, "#8fb9d6")  # Of chromosomes.


def loadings(pca: Any, pcs: int | Iterable[int] = 1, *, kind: str = "auto", top: int = 15, ax: Any = None) -> Any:
    """The loadings of one component, on one axes, or of several, on an array of axes.

    `kind` is "bars" for the `top` largest by name, "genome" or "image". "auto" is the genome for genotypes, and an
    image where the samples were images or grids.
    """
    model = model_of(pca)
    features.refuse_kernel(model)
    chosen, kinds = components_of(model, pcs), possible_kinds(model)
    if kind != "auto" and kind not in kinds:
        raise InputError(f"kind must be one of {['auto', *kinds]} for this model, not {kind!r}.")
    if top < 1:
        raise InputError(f"top must be at least 1, not {top}.")
    kind = kinds[0] if kind == "auto" else kind
    size = {"bars": (4.8, 1.2 + 0.22 * min(top, model.n_features)), "genome": (9, 2.6), "image": (4.2, 3.2)}[kind]
    if ax is None:
        across = 1 if kind == "genome" else 2 if len(chosen) == 4 else min(3, len(chosen))
        down = -(-len(chosen) // across)
        figure = new_figure((size[0] * across, size[1] * down))
        ax = [new_axes(figure.add_subplot(down, across, at + 1)) for at in range(len(chosen))]
    panels = np.ravel(ax)
    if len(panels) != len(chosen):
        raise InputError(f"ax must hold one axes for each of the {len(chosen)} components, and has {len(panels)}.")
    genome = features.GenomeAxis.of(model) if kind == "genome" else None
    for component, panel in zip(chosen, panels, strict=True):
        panel.set_title(component_title(model, component))
        panel.spines[["top", "right"]].set_visible(kind == "image")
        if genome:
            _along_genome(model, component, genome, panel)
        elif kind == "image":
            _as_image(model, component, panel)
        else:
            _as_bars(model, component, top, panel)
    return panels if isinstance(pcs, Iterable) else panels[0]


def possible_kinds(model: Model) -> list[str]:
    """The ways in which this model's loadings can be drawn, the most telling first."""
    return [*["genome"] * features.on_genome(model), *["image"] * features.is_image(model), "bars"]


def _as_bars(model: Model, component: int, top: int, ax: Any) -> None:
    index = features.largest(model.components[component], top)
    values, places = model.components[component, index], np.arange(len(index))
    ax.barh(places, values, color=np.where(values > 0, VERMILION, BLUE))
    ax.set_yticks(places, [literal(name) for name in features.feature_names(model, index)])
    ax.axvline(0, color="0.2", linewidth=0.8)
    ax.locator_params(axis="x", nbins=5)
    ax.set(xlabel="Loading", ylim=(len(index) - 0.4, -0.6))


def _along_genome(model: Model, component: int, genome: features.GenomeAxis, ax: Any) -> None:
    values = model.components[component]
    shown = genome.thinned(values, 1200, 160)
    colours = np.array(ALTERNATING)[genome.chromosomes[shown] % 2]
    for colour in ALTERNATING:
        some = shown[colours == colour]
        ax.scatter(genome.places[some], values[some], s=4, color=colour, linewidths=0, rasterized=True)
    (peak,) = index = features.largest(values, 1)
    side = -1 if genome.places[peak] > 0.8 else 1
    ax.annotate(
        literal(features.feature_names(model, index)[0]),
        (genome.places[peak], values[peak]),
        xytext=(4 * side, 0),
        textcoords="offset points",
        ha="left" if side > 0 else "right",
        va="center",
        fontsize="small",
    )
    inches = ax.bbox.width / ax.figure.dpi
    places, names = genome.ticks(0.21 / inches)
    ax.set_xticks(places, map(literal, names))
    ax.set(xlabel="Chromosome", ylabel="Loading", xlim=(-0.01, 1.01))


def _as_image(model: Model, component: int, ax: Any) -> None:
    values = features.image(model, component, 1500)
    limit = float(np.abs(model.components[component]).max())
    shown = ax.imshow(values, cmap="RdBu_r", vmin=-limit, vmax=limit, interpolation="nearest")
    ax.set(xticks=[], yticks=[], facecolor="0.75")
    ax.figure.colorbar(shown, cax=ax.inset_axes((1.04, 0, 0.04, 1)), label="Loading")
