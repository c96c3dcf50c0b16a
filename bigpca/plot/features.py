"""A component's loadings in the forms in which they are drawn: the largest, along the genome, or as an image."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bigpca.errors import InputError
from bigpca.io.labels import chromosome_runs
from bigpca.io.open import natural
from bigpca.model.model import Model

_NORTHWARD = ("lat", "latitude", "rlat", "y")


def is_kernel(model: Model) -> bool:
    """Whether the components weigh a kernel's features, and so say nothing of the data's own."""
    return "landmarks" in model.extras


def refuse_kernel(model: Model) -> None:
    if is_kernel(model):
        raise InputError("A kernel's components have no loadings on the features. Plot its scores instead.")


def largest(sizes: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` entries that are largest in magnitude, largest first."""
    sizes = np.abs(sizes)
    index = np.sort(np.argpartition(-sizes, min(count, len(sizes)) - 1)[:count])
    return index[np.argsort(-sizes[index], kind="stable")]


def feature_names(model: Model, index: np.ndarray) -> list[str]:
    """Features without a name go by their coordinates or position, or else by their place, counted from 0."""
    features = model.features.take(index)
    if features.names is not None:
        names = [str(name) for name in features.names.tolist()]
        if on_genome(model):
            places = zip(names, features["CHROM"], features["POS"], strict=True)
            return [f"{chromosome}:{at}" if name in ("", ".") else name for name, chromosome, at in places]
        return names
    if features and len(features.columns) >= sum(length > 1 for length in model.feature_shape or ()):
        texts = ([_coordinate(name, value) for value in column.tolist()] for name, column in features.columns.items())
        return [", ".join(parts) for parts in zip(*texts, strict=True)]
    if model.feature_shape and len(model.feature_shape) > 1:
        return [str(place) for place in np.transpose(np.unravel_index(index, model.feature_shape)).tolist()]
    return [f"feature {number}" for number in index.tolist()]


def _coordinate(name: str, value: object) -> str:
    return f"{name} {value:g}" if isinstance(value, float) else f"{name} {value}"


def arrows(model: Model, x: int, y: int, count: int) -> tuple[list[str], np.ndarray]:
    """The names and tips of a biplot's longest arrows: the loadings, each times the deviation of its component."""
    tips = model.components[[x, y]].T * np.sqrt(model.variances[[x, y]])
    index = largest(np.hypot(*tips.T), count)
    return feature_names(model, index), tips[index]


def on_genome(model: Model) -> bool:
    return {"CHROM", "POS"} <= model.features.columns.keys() and bool(model.features["POS"].any())


@dataclass(frozen=True, eq=False)
class GenomeAxis:
    """The chromosomes end to end, from 0 to 1."""

    places: np.ndarray  # Of each variant.
    chromosomes: np.ndarray  # Of each variant, as an index into `names`.
    names: list[str]
    middles: np.ndarray

    @classmethod
    def of(cls, model: Model) -> GenomeAxis:
        (runs, edges), positions = chromosome_runs(model.features["CHROM"]), model.features["POS"]
        names = sorted(set(runs), key=natural)
        number = {name: at for at, name in enumerate(names)}
        chromosomes = np.repeat([number[name] for name in runs], np.diff(edges))
        first, last = np.full(len(names), np.inf), np.zeros(len(names))
        np.minimum.at(first, chromosomes, positions.astype(float))
        np.maximum.at(last, chromosomes, positions.astype(float))
        lengths = last - first + 1
        ends = np.cumsum(lengths)
        places = (positions + (ends - lengths - first)[chromosomes]) / ends[-1]
        return cls(places, chromosomes, names, (ends - lengths / 2) / ends[-1])

    def ticks(self, room: float) -> tuple[list[float], list[str]]:
        """The chromosomes whose names lie at least `room` apart."""
        kept = [0]
        for at, middle in enumerate(self.middles):
            if middle - self.middles[kept[-1]] >= room:
                kept.append(at)
        return self.middles[kept].tolist(), [self.names[at] for at in kept]

    def thinned(self, loadings: np.ndarray, width: int, height: int) -> np.ndarray:
        """One variant from each cell of a `width` × `height` grid that has any: the picture that all would give."""
        levels = ((loadings - loadings.min()) * ((height - 1) / (np.ptp(loadings) or 1))).astype(int)
        chosen = np.full(width * height, -1)
        chosen[(self.places * width).astype(int) * height + levels] = np.arange(len(loadings))
        return chosen[chosen >= 0]


def is_image(model: Model) -> bool:
    return sum(length > 1 for length in model.feature_shape or ()) > 1


def image(model: Model, component: int, side: int) -> np.ndarray:
    """The loadings in the shape of a sample, about `side` pixels across at most, and NaN where no sample has a value.

    Channels or levels stand beside each other, and a map has north at the top.
    """
    assert model.feature_shape
    values = np.where(model.count > 0, model.components[component], np.nan).reshape(model.feature_shape).squeeze()
    if latitudes := [column for name, column in model.features.columns.items() if name.lower() in _NORTHWARD]:
        north = latitudes[0].reshape(values.shape)
        axis = next((axis for axis in range(north.ndim) if np.any(north.take(0, axis) != north.take(-1, axis))), 0)
        values = np.moveaxis(np.flip(values, axis) if north.flat[0] < north.flat[-1] else values, axis, -2)
    elif values.ndim > 2 and values.shape[-1] <= 4:
        values = np.moveaxis(values, -1, 0)
    layers = values.reshape(-1, *values.shape[-2:])
    across = len(layers) if len(layers) <= 4 else int(np.ceil(np.sqrt(len(layers))))
    stride = -(-across * max(layers.shape[1:]) // side)
    layers = layers[:, ::stride, ::stride]
    gaps = (0, -len(layers) % across), (0, 1), (0, 1)
    layers = np.pad(layers, gaps, constant_values=np.nan)
    return np.block([list(row) for row in layers.reshape(-1, across, *layers.shape[1:])])[:-1, :-1]
