"""The data of the report's charts, as JSON for the scripts in templates/. Its size is bounded, whatever the input's."""

from __future__ import annotations

import base64
from itertools import combinations
from typing import Any

import numpy as np

from bigpca.analysis.choosing import components_for_variance, elbow
from bigpca.engine.planner.single_pass import rowwise_height
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Resources
from bigpca.io.metadata import Storage
from bigpca.io.source import Source, mapped_storage
from bigpca.model.model import Model
from bigpca.plot import features
from bigpca.plot.cloud import MOST_POINTS, Pair, cloud_layout, cloud_of
from bigpca.plot.colours import RAMP, Colouring, hex_of
from bigpca.plot.drawing import component_title, shortened
from bigpca.plot.spectrum import needs_own_scale, unexplained

_COMPONENTS = 20  # How many the reader can pick from.
_COMPONENTS_WITH_HISTOGRAMS = 10  # How many where samples are so many that each pair needs a histogram.
_BINS = 128
_MOST_OUTLIERS = 250  # For each pair of components.
_ARROWS = 8
_BARS = 15
_NAMED_ON_GENOME = 200
_IMAGE_SIDE = 240
_LONGEST_SAMPLE_NAME = 120

Json = dict[str, Any]


def spectrum_chart(model: Model) -> Json:
    """Return the data of the scree and reconstruction error charts, and the components' titles."""
    return {
        "titles": [component_title(model, component) for component in range(min(model.n_components, _COMPONENTS))],
        "shares": model.ratios.tolist(),
        "unexplained": unexplained(model).tolist(),
        "elbow": int(elbow(model)),
        "kFor95Percent": components_for_variance(model),
        "ownScale": needs_own_scale(model),
    }


def scores_chart(scores: Source, model: Model, colouring: Colouring, runner: Runner) -> Json:
    """Return the data of the chart of samples. What belongs to a pair of components has the key "x,y", with x < y."""
    count, pairs = _shown_components(scores.shape)
    cloud = cloud_of(scores, range(count), colouring, runner, pairs, _BINS, _MOST_OUTLIERS)
    names = None
    if scores.samples.names is not None:
        names = [str(name)[:_LONGEST_SAMPLE_NAME] for name in scores.samples.names[cloud.rows].tolist()]
    densities, outliers, arrows = {}, {}, {}
    for (x, y), histogram in cloud.histograms.items():
        levels = np.where(histogram.counts > 0, 1 + np.rint(254 * histogram.log_density()), 0)
        densities[f"{x},{y}"] = _base64(levels, "u1")
        outliers[f"{x},{y}"] = np.searchsorted(cloud.rows, histogram.outliers(_MOST_OUTLIERS)).tolist()
    for x, y in combinations(range(count), 2):
        arrow_names, tips = features.biplot_arrows(model, x, y, _ARROWS)
        arrows[f"{x},{y}"] = {"names": list(map(shortened, arrow_names)), "tips": tips.tolist()}
    return {
        "total": cloud.total,
        "drawn": len(cloud.rows),
        "columns": [_base64(column, "<f8") for column in cloud.points.T],
        "rows": _base64(cloud.rows, "<f8"),
        "names": names,
        "low": cloud.low.tolist(),
        "high": cloud.high.tolist(),
        "bins": _BINS,
        "densities": densities,
        "outliers": outliers,
        "arrows": arrows,
        "colouring": _colours_of_points(colouring, cloud.rows),
    }


def plan_scores_chart(storage: Storage, resources: Resources) -> None:
    """Raise `TooLittleMemory` if `scores_chart` would, for scores that are stored like this."""
    count, pairs = _shown_components(storage.shape)
    if count < storage.shape[1]:
        storage = mapped_storage(storage, count, storage.dtype, rowwise_height(storage))
    cloud_layout(storage, resources, len(pairs) * _BINS**2)


def loadings_chart(model: Model) -> Json:
    """Return the data of the charts of loadings: the largest of each component, and its genome plot or image."""
    kind = features.possible_kinds(model)[0]
    genome = features.GenomeAxis.of(model) if kind == "genome" else None
    components = []
    for component, loadings in enumerate(model.components[:_COMPONENTS]):
        top = features.largest(loadings, _NAMED_ON_GENOME if genome else _BARS)
        entry = {"names": list(map(shortened, features.feature_names(model, top))), "values": loadings[top].tolist()}
        if genome:
            entry |= _along_genome(model, loadings, top, genome)
        elif kind == "image":
            image = features.image(model, component, _IMAGE_SIDE)
            entry |= {"pixels": _base64(image, "<f4"), "width": image.shape[1]}
        components.append(entry)
    return {
        "kind": kind,
        "components": components,
        "bars": _BARS,
        "ticks": {"wide": genome.ticks(0.022), "narrow": genome.ticks(0.07)} if genome else None,
        "chromosomeColours": features.CHROMOSOME_COLOURS,
    }


def _along_genome(model: Model, loadings: np.ndarray, top: np.ndarray, genome: features.GenomeAxis) -> Json:
    """Return the visible points of a genome plot, and where the features `top` lie. Parity picks a point's colour."""
    visible = genome.visible(loadings, 400, 48)
    loci = zip(model.features["CHROM"][top], model.features["POS"][top], strict=True)
    return {
        "x": _base64(genome.x[visible], "<f4"),
        "y": _base64(loadings[visible], "<f4"),
        "parity": _base64(genome.chromosomes[visible] % 2, "u1"),
        "topX": genome.x[top].tolist(),
        "topParity": (genome.chromosomes[top] % 2).tolist(),
        "topLoci": [f"{chromosome}:{position:,}" for chromosome, position in loci],
    }


def _shown_components(shape: tuple[int, int]) -> tuple[int, list[Pair]]:
    """Return how many components of scores of this shape the reader can pick from, and their pairs."""
    count = min(shape[1], _COMPONENTS if shape[0] <= MOST_POINTS else _COMPONENTS_WITH_HISTOGRAMS)
    return count, list(combinations(range(count), 2)) or [(0, 0)]


def _colours_of_points(colouring: Colouring, rows: np.ndarray) -> Json:
    groups = [
        {
            "code": code,
            "name": shortened(colouring.groups[code]),
            "size": colouring.sizes[code],
            "colour": hex_of(colouring.palette[code]),
            "shape": colouring.shape(code),
        }
        for code in colouring.drawing_order()
    ]
    return {
        "title": shortened(colouring.title or ""),
        "codes": _base64(colouring.codes[rows], "u1"),
        "groups": groups,
        "values": None if colouring.values is None else _base64(colouring.values[rows], "<f8"),
        "span": colouring.span,
        "ramp": RAMP,
    }


def _base64(values: np.ndarray, dtype: str) -> str:
    """Return the bytes of `values` as text, from which the page's `unpack` makes a typed array."""
    return base64.b64encode(np.ascontiguousarray(values, dtype).data).decode()
