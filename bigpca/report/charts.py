"""What the page's charts draw, as JSON. Its size is bounded, whatever the size of the data."""

from __future__ import annotations

import base64
from itertools import combinations
from typing import Any

import numpy as np

from bigpca.analysis.choosing import elbow, for_variance
from bigpca.engine.planner.single_pass import rowwise_height
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Resources
from bigpca.io.metadata import Storage
from bigpca.io.source import Source, mapped_storage
from bigpca.model.model import Model
from bigpca.plot import features
from bigpca.plot.axes import component_title, shortened
from bigpca.plot.cloud import MOST_POINTS, cloud_layout, cloud_of
from bigpca.plot.colours import RAMP, Colouring, hex_of
from bigpca.plot.components import ALTERNATING, possible_kinds
from bigpca.plot.spectrum import needs_own_scale, unexplained

_COMPONENTS = 20  # That the reader can pick from...
_COMPONENTS_OF_MANY = 10  # ...and where each pair of them needs a grid.
_BINS = 128
_MOST_APART = 250  # For each pair.
_ARROWS = 8
_BARS = 15
_NAMED_VARIANTS = 200
_IMAGE_SIDE = 240
_LONGEST_SAMPLE_NAME = 120


def packed(values: np.ndarray, dtype: str = "<f4") -> str:
    return base64.b64encode(np.ascontiguousarray(values, dtype).data).decode()


def spectrum_chart(model: Model) -> dict[str, Any]:
    return {
        "titles": [component_title(model, component) for component in range(min(model.n_components, _COMPONENTS))],
        "shares": model.ratios.tolist(),
        "unexplained": unexplained(model).tolist(),
        "elbow": int(elbow(model)),
        "reached": for_variance(model),
        "ownScale": needs_own_scale(model),
    }


def plan_scores_chart(storage: Storage, resources: Resources) -> None:
    """Raise `TooLittleMemory` if `scores_chart` would, for scores that are stored like this."""
    count, pairs = _shown(storage.shape)
    if count < storage.shape[1]:
        storage = mapped_storage(storage, count, storage.dtype, rowwise_height(storage))
    cloud_layout(storage, resources, len(pairs) * _BINS**2)


def _shown(shape: tuple[int, int]) -> tuple[int, list[tuple[int, int]]]:
    """How many components of scores of this shape the reader can pick from, and their pairs."""
    count = min(shape[1], _COMPONENTS if shape[0] <= MOST_POINTS else _COMPONENTS_OF_MANY)
    return count, list(combinations(range(count), 2)) or [(0, 0)]


def scores_chart(scores: Source, model: Model, colouring: Colouring, runner: Runner) -> dict[str, Any]:
    count, pairs = _shown(scores.shape)
    cloud = cloud_of(scores, range(count), colouring, runner, pairs, _BINS, _MOST_APART)
    names = scores.samples.names
    arrows = {f"{x},{y}": features.arrows(model, x, y, _ARROWS) for x, y in combinations(range(count), 2)}
    return {
        "total": cloud.total,
        "drawn": len(cloud.rows),
        "columns": [packed(column, "<f8") for column in cloud.points.T],
        "rows": packed(cloud.rows, "<f8"),
        "names": None if names is None else [str(name)[:_LONGEST_SAMPLE_NAME] for name in names[cloud.rows].tolist()],
        "low": cloud.low.tolist(),
        "high": cloud.high.tolist(),
        "bins": _BINS,
        "shades": {
            f"{x},{y}": packed((grid.counts > 0) + np.rint(254 * grid.shade()), "u1")
            for (x, y), grid in cloud.grids.items()
        },
        "apart": {
            f"{x},{y}": np.searchsorted(cloud.rows, grid.apart(_MOST_APART)).tolist()
            for (x, y), grid in cloud.grids.items()
        },
        "arrows": {
            pair: {"names": list(map(shortened, names)), "tips": tips.tolist()}
            for pair, (names, tips) in arrows.items()
        },
        "colouring": _colouring(colouring, cloud.rows),
    }


def _colouring(colouring: Colouring, rows: np.ndarray) -> dict[str, Any]:
    groups = [
        {"code": code, "name": shortened(name), "size": size, "colour": hex_of(colouring.palette[code])}
        | {"shape": colouring.shape(code)}
        for code, (name, size) in enumerate(zip(colouring.groups, colouring.sizes, strict=True))
    ]
    return {
        "title": shortened(colouring.title or ""),
        "codes": packed(colouring.codes[rows], "u1"),
        "groups": [groups[code] for code in colouring.drawing_order()],
        "values": None if colouring.values is None else packed(colouring.values[rows], "<f8"),
        "span": colouring.span,
        "ramp": RAMP,
    }


def loadings_chart(model: Model) -> dict[str, Any]:
    kind = possible_kinds(model)[0]
    genome = features.GenomeAxis.of(model) if kind == "genome" else None
    components = []
    for component, loadings in enumerate(model.components[:_COMPONENTS]):
        top = features.largest(loadings, _NAMED_VARIANTS if genome else _BARS)
        entry = {"names": list(map(shortened, features.feature_names(model, top))), "values": loadings[top].tolist()}
        if genome:
            shown = genome.thinned(loadings, 400, 48)
            places = zip(model.features["CHROM"][top], model.features["POS"][top], strict=True)
            entry |= {"places": genome.places[top].tolist(), "where": [f"{name}:{at:,}" for name, at in places]}
            entry |= {"x": packed(genome.places[shown]), "y": packed(loadings[shown])}
            entry |= {"odd": packed(genome.chromosomes[shown] % 2, "u1")}
            entry |= {"topOdd": (genome.chromosomes[top] % 2).tolist()}
        elif kind == "image":
            image = features.image(model, component, _IMAGE_SIDE)
            entry |= {"pixels": packed(image), "width": image.shape[1]}
        components.append(entry)
    ticks = genome and {"wide": genome.ticks(0.022), "narrow": genome.ticks(0.07)}
    return {"kind": kind, "components": components, "bars": _BARS, "ticks": ticks, "alternating": ALTERNATING}
