"""Arrays with named dimensions, from any container: which dimensions are the samples, and what labels each axis."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import math
import re
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bigpca.blocks.base import Workspace
from bigpca.errors import InputError, listing
from bigpca.io.arrays.base import ArraySource, Box, SampleDims, StoredArray, matrix_shape
from bigpca.io.grids.coordinates import INDEX, UNNAMED
from bigpca.io.grids.decoding import CODING, DecodedArray, Decoder, Library
from bigpca.io.labels import Labels, as_text
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.io.source import Source
from bigpca.notes import Note

_SAMPLE_NAMES = {"sample", "samples"}
_SPACE_NAMES = {"x", "y", "z", "lat", "latitude", "lon", "longitude"}
# The flattened coordinates in use, by their contents. Files on one grid, which may be thousands, share them.
_COLUMNS: weakref.WeakValueDictionary[object, np.ndarray] = weakref.WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class Coordinate:
    """The decoded values of a coordinate variable, which runs along some of a grid's dimensions."""

    dimensions: tuple[str, ...]
    values: np.ndarray
    attributes: Mapping[str, Any]

    @classmethod
    def decoded(
        cls, dimensions: tuple[str, ...], entries: np.ndarray, attributes: Mapping[str, Any], library: Library
    ) -> Coordinate:
        """Return a coordinate from its stored entries, with fill values and packing decoded as `library` does."""
        coded = CODING if entries.dtype.kind == "f" else ("scale_factor", "add_offset")  # Integers stay integers.
        if entries.dtype.kind in "iuf" and attributes.keys() & coded:
            entries = Decoder.of(library, entries.dtype, attributes)(entries.ravel()).reshape(entries.shape)
        return cls(dimensions, entries, attributes)

    def with_strings(self, grid_dimensions: Sequence[str]) -> Coordinate:
        """Return the coordinate with its characters joined, if they run along a last dimension that the grid lacks.

        That is how classic NetCDF stores text.
        """
        values = self.values
        along = self.dimensions[: values.ndim - 1]
        if values.dtype != "S1" or not values.ndim or set(self.dimensions[len(along) :]) & set(grid_dimensions):
            return self
        return Coordinate(along, np.ascontiguousarray(values).view(f"S{values.shape[-1]}")[..., 0], self.attributes)

    @property
    def is_marked_time(self) -> bool:
        """Whether CF's attributes say that this is the time of the data, and not just any date."""
        axis, name = (str(self.attributes.get(key, "")).lower() for key in ("axis", "standard_name"))
        return axis == "t" or name == "time"

    @property
    def is_time(self) -> bool:
        dates = self.values.dtype.kind == "M" or (self.values.size > 0 and hasattr(self.values.flat[0], "year"))
        return dates or self.is_marked_time or " since " in str(self.attributes.get("units", "")).lower()

    @property
    def is_space(self) -> bool:
        axis, units = (str(self.attributes.get(key, "")).lower() for key in ("axis", "units"))
        return axis in ("x", "y", "z") or "positive" in self.attributes or bool(re.match(r"degrees?_?[ne]", units))

    def labels(self) -> np.ndarray:
        """Return the values as numbers or text. A time is spelled alike from every container."""
        values = self.values.ravel()
        units = str(self.attributes.get("units", ""))
        if values.dtype.kind in "iuf" and " since " in units:
            with contextlib.suppress(ImportError, ValueError, OverflowError):  # Numbers label samples too.
                import cftime

                values = cftime.num2date(values, units, str(self.attributes.get("calendar", "standard")).lower())
        if values.dtype.kind == "M":
            values = values.astype("M8[us]").astype(object)
        labels = values.astype(values.dtype.newbyteorder("=")) if values.dtype.kind in "iuf" else as_text(values)
        return labels.reshape(self.values.shape)


@dataclass(frozen=True, eq=False)
class Grid:
    """The dimensions and coordinates of one variable in a container. A dimension without a name has the name ""."""

    name: str
    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    coordinates: Mapping[str, Coordinate] = field(default_factory=dict)
    unlimited: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        coordinates = {name: item.with_strings(self.dimensions) for name, item in self.coordinates.items()}
        object.__setattr__(self, "coordinates", coordinates)

    @property
    def named(self) -> bool:
        """Whether the container says anything about the dimensions."""
        labelled = any(item.dimensions for item in self.coordinates.values())
        return labelled or not all(map(UNNAMED.fullmatch, self.dimensions))

    def sample_axes(self, sample_dims: SampleDims) -> tuple[int, ...]:
        """Return the positions of the dimensions that the samples run along."""
        if sample_dims is None:
            return (self._default_axis() if self.named else 0,)
        axes: list[int] = []
        for wanted in [sample_dims] if isinstance(sample_dims, str | int) else sample_dims:
            found = [axis for axis, name in enumerate(self.dimensions) if wanted in (axis, name)]
            if len(found) != 1:
                has = f"Its dimensions are {listing(self.dimensions)}" if self.named else "Its dimensions have no names"
                raise InputError(f"sample_dims names {wanted!r}, which is no dimension of {self._title}. {has}.")
            axes += found
        if not 0 < len(set(axes)) == len(axes) < len(self.shape):
            raise InputError(f"sample_dims must name some of {listing(self.dimensions)}, once each, but not all.")
        return tuple(axes)

    def source(
        self,
        array: StoredArray,
        decoder: Decoder | None,
        location: Location | None,
        axes: tuple[int, ...],
        limits: ReadLimits,
    ) -> Source:
        """Return `array` as a labelled matrix with its samples along `axes`.

        Unless they are (0,), `array` must be able to read any box. With a `decoder`, features that are missing
        everywhere are expected, like land in a map of the ocean.
        """
        matrix_shape(array.shape, array.dtype, f"{self._title} in {location}" if location else "The array")
        array = DecodedArray(array, decoder) if decoder and array.dtype.kind != "b" else array
        source: Source = ArraySource(array if axes == (0,) else _Unfolded(array, axes), location)
        if decoder or self.named or axes != (0,):  # The stored entries and the library's copy, and one to reorder.
            copies = 1.5 if source.storage.code_bytes else 3 if axes == (0,) else 4
            source.storage = replace(source.storage, copies=copies)
        return self.labelled(source.with_metadata(masked=decoder is not None), axes, limits)

    def labelled(self, source: Source, axes: tuple[int, ...], limits: ReadLimits) -> Source:
        """Return `source`, whose samples run along `axes`, with the coordinates as labels of both axes."""
        others = [axis for axis in range(len(self.shape)) if axis not in axes]
        feature_shape = tuple(self.shape[axis] for axis in others)
        source = source.with_metadata(feature_shape=feature_shape if len(others) > 1 else None)
        if not self.named:
            return source
        rows = [self.dimensions[axis] for axis in axes]
        columns = [self.dimensions[axis] for axis in others]
        if len(rows) > 1:
            samples = Labels(self._columns(axes, rows, limits))
        elif coordinate := self._coordinate_of(rows[0]):
            samples = Labels.named(coordinate.labels(), rows[0])
        else:
            samples = Labels()
        features = Labels(self._columns(others, self.coordinates, limits))
        if len(columns) == 1 and columns[0] in features.columns and features[columns[0]].dtype.kind == "T":
            features = replace(features, key=columns[0])
        note = f"Read {self._title} with samples along {' × '.join(rows)} and features along {' × '.join(columns)}."
        # A scalar time is left out, since new data have another.
        single = {name: item for name, item in self.coordinates.items() if not (item.values.ndim or item.is_time)}
        scalars = tuple((name, item.labels().item()) for name, item in single.items())
        return source.with_metadata(samples, features, variable=self.name, scalars=scalars).with_notes(Note(note))

    @property
    def _title(self) -> str:
        return self.name or "the array"

    def _coordinate_of(self, dimension: str) -> Coordinate | None:
        """Return the coordinate that has the dimension's name and one value for each position along it, if any."""
        own = self.coordinates.get(dimension)
        return own if own and own.values.shape == (self.shape[self.dimensions.index(dimension)],) else None

    def _is_time(self, dimension: str) -> bool:
        coordinate = self._coordinate_of(dimension)
        return dimension.lower() == "time" or (coordinate is not None and coordinate.is_time)

    def _is_space(self, dimension: str) -> bool:
        coordinate = self._coordinate_of(dimension)
        return dimension.lower() in _SPACE_NAMES or (coordinate is not None and coordinate.is_space)

    def _default_axis(self) -> int:
        """Return the time axis. Without one, the first if it is a matrix's rows or the only one that is not spatial."""
        names = self.dimensions
        times = [item for item in self.coordinates.values() if item.values.ndim == 1 and item.is_time]
        found = [name for name in names if self._is_time(name)]
        found = found or [name for name in names if any(t.dimensions == (name,) and t.is_marked_time for t in times)]
        found += [name for name in names if name.lower() in _SAMPLE_NAMES and name not in found]
        if not found:
            found = list(self.unlimited)
            # Other dates may be those of the samples, or say when each sensor was installed.
            dated = [name for name in names if any(item.dimensions == (name,) for item in times)]
            if dated:
                found = list(dict.fromkeys([*(found or names[:1]), *dated]))
        if len(found) == 1:
            return names.index(found[0])
        spatial = [self._is_space(name) for name in names]
        only_first = not spatial[0] and all(spatial[axis] or self.shape[axis] == 1 for axis in range(1, len(names)))
        if not found and (only_first or (len(names) == 2 and (spatial[1] or not spatial[0]))):
            return 0
        cause = f"each of {listing(found)} could be meant" if found else f"none of {listing(names)} is a time axis"
        raise InputError(
            f"Cannot tell which dimension of {self._title} holds the samples: {cause}. "
            "Name it, or several, with --sample-dims, or sample_dims= in bigpca.open."
        )

    def _columns(self, axes: Sequence[int], wanted: Iterable[str], limits: ReadLimits) -> dict[str, np.ndarray]:
        """Return label columns for the flattened `axes`: each one's coordinate or index, and the `wanted` others."""
        sizes = {self.dimensions[axis]: self.shape[axis] for axis in axes}
        if len(sizes) < len(axes):  # A dimension stands twice, so its name says nothing.
            return {}
        items: dict[str, Coordinate] = {}
        for name, size in sizes.items():
            if own := self._coordinate_of(name):
                items[name] = replace(own, dimensions=(name,))
            elif not UNNAMED.fullmatch(name):
                items[name + INDEX] = Coordinate((name,), np.arange(size, dtype=np.min_scalar_type(-size)), {})
        for name in wanted:
            item = self.coordinates.get(name)
            if item is None or name in sizes or not item.dimensions:
                continue
            if item.values.shape == tuple(map(sizes.get, item.dimensions)):
                items[name] = item
        columns = {}
        for name, item in items.items():
            values = item.labels().transpose([item.dimensions.index(d) for d in sizes if d in item.dimensions])
            values = values.reshape([size if d in item.dimensions else 1 for d, size in sizes.items()])
            columns[name] = _flattened(values, tuple(sizes.values()), limits)
        return columns


def _flattened(values: np.ndarray, shape: tuple[int, ...], limits: ReadLimits) -> np.ndarray:
    """Return `values` broadcast to `shape` as a vector, which is shared with any equal one in use."""
    content = tuple(values.flat) if values.dtype.kind == "T" else hashlib.sha256(values.tobytes()).digest()
    key = content, str(values.dtype), values.shape, shape
    if (column := _COLUMNS.get(key)) is None:
        limits.count_labels(values.itemsize * math.prod(shape))
        column = _COLUMNS[key] = np.broadcast_to(values, shape).flatten()
    return column


def auxiliary(attributes: Iterable[Mapping[str, Any]]) -> set[str]:
    """Return the variables that these attributes name as cell bounds or coordinates. They are not the data."""
    return {name for own in attributes for link in ("bounds", "coordinates") for name in str(own.get(link, "")).split()}


def coordinate_names(dimensions: Iterable[str], attributes: Mapping[str, Any]) -> list[str]:
    """Return the names of the possible coordinates of a variable with these dimensions and attributes."""
    return list(filter(None, dict.fromkeys([*dimensions, *str(attributes.get("coordinates", "")).split()])))


class _Unfolded(StoredArray):
    """An array as a matrix, whose rows run along the dimensions `axes` and whose columns along the others."""

    def __init__(self, inner: StoredArray, axes: tuple[int, ...]) -> None:
        self.inner, self.dtype, self.rate, self.scratch = inner, inner.dtype, inner.rate, inner.scratch
        self.records, self.linked = inner.records, inner.linked
        self.sides = axes, tuple(axis for axis in range(len(inner.shape)) if axis not in axes)
        self.shape = tuple(math.prod(inner.shape[axis] for axis in side) for side in self.sides)
        self.chunk_shape = tuple(map(self._chunk_length, self.sides))

    def _chunk_length(self, side: tuple[int, ...]) -> int:
        """Return how many rows or columns, which run along the dimensions `side`, have to be read together."""
        first, *rest = list(itertools.dropwhile(lambda axis: self.inner.chunk_shape[axis] == 1, side)) or side[-1:]
        shape = self.inner.shape
        return min(self.inner.chunk_shape[first], shape[first]) * math.prod(shape[axis] for axis in rest)

    def read(self, box: Box, out: np.ndarray, space: Workspace) -> None:
        order = self.sides[0] + self.sides[1]
        shapes = ([self.inner.shape[axis] for axis in side] for side in self.sides)
        for (rows, down), (columns, across) in itertools.product(*map(_placed_boxes, box, shapes)):
            stored = tuple((rows + columns)[order.index(axis)] for axis in range(len(order)))
            values = space.array("stored box", tuple(part.stop - part.start for part in stored), self.dtype)
            self.inner.read(stored, values, space)
            values = values.transpose(order)
            out[down, across].reshape(values.shape, copy=False)[...] = values


def _placed_boxes(span: slice, shape: Sequence[int]) -> Iterator[tuple[Box, slice]]:
    """Yield the boxes that make up `span` of a flattened array of this `shape`, each with its place in the span."""
    start = span.start
    while start < span.stop:
        corner = [int(at) for at in np.unravel_index(start, shape)]
        steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        axis = next(axis for axis, step in enumerate(steps) if start % step == 0 and start + step <= span.stop)
        count = min(shape[axis] - corner[axis], (span.stop - start) // steps[axis])
        sizes = [*[1] * axis, count, *shape[axis + 1 :]]
        stop = start + count * steps[axis]
        box = tuple(slice(at, at + size) for at, size in zip(corner, sizes, strict=True))
        yield box, slice(start - span.start, stop - span.start)
        start = stop
