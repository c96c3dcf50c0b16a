"""xarray objects: in memory, behind a file, or backed by Dask."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bigpca.blocks.base import Workspace
from bigpca.errors import InputError
from bigpca.io.arrays.base import Box, SampleDims, StoredArray, choose_key, matrix_shape, plain_chunk_shape
from bigpca.io.grids.decoding import CODING, Decoder, by_xarray
from bigpca.io.grids.grid import Coordinate, Grid, auxiliary
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.io.source import Source

_NEVER_WRITTEN = 9.969209968386869e36  # NetCDF's mark for such floats. xarray masks it only if it is told to.


def from_object(data: Any, limits: ReadLimits, key: str | None = None, sample_dims: SampleDims = None) -> Source:
    """Open a DataArray or Variable, or the variable `key` of a Dataset."""
    unlimited = set(data.encoding.get("unlimited_dims") or ())
    if hasattr(data, "data_vars"):
        others = auxiliary(item.encoding | item.attrs for item in data.variables.values()) - {key}
        shapes = {str(name): item.shape for name, item in data.data_vars.items() if item.dtype.kind in "biuf"}
        data = data[choose_key({n: shape for n, shape in shapes.items() if n not in others}, key, "The Dataset")]
    elif key is not None:
        raise InputError("The option key applies to an xarray Dataset, not to one of its variables. Leave it out.")
    matrix_shape(data.shape, data.dtype, "The DataArray")
    name, dimensions = str(getattr(data, "name", None) or ""), tuple(map(str, data.dims))
    grid = Grid(name, dimensions, data.shape, _coordinates(data), tuple(d for d in dimensions if d in unlimited))
    axes = grid.sample_axes(sample_dims)
    variable = getattr(data, "variable", data)
    attributes = ({"_FillValue": data.dtype.type(_NEVER_WRITTEN)} if data.dtype in ("f4", "f8") else {}) | data.attrs
    coded = attributes.keys() & CODING and data.dtype.kind != "b"
    decoder = Decoder.of(by_xarray, data.dtype, attributes) if coded else None
    if data.chunks:
        from bigpca.io.dask_array import DaskSource

        array = variable.data.map_blocks(decoder.__call__, dtype=decoder.dtype) if decoder else variable.data
        array = array.transpose(*axes, *(axis for axis in range(array.ndim) if axis not in axes))
        source: Source = DaskSource(array.reshape(math.prod(array.shape[: len(axes)]), *array.shape[len(axes) :]))
        return grid.labelled(source, axes, limits).with_metadata(masked=True)
    source = grid.source(_Variable(variable), decoder, None, axes, limits).with_metadata(masked=True)
    origin = data.encoding.get("source")
    return source.with_metadata(files=(Location.of(origin),)) if isinstance(origin, str) else source


def _coordinates(data: Any) -> dict[str, Coordinate]:
    """Return the coordinates with fewer dimensions than the data. Loading the others would take as much memory."""
    return {
        str(name): Coordinate.decoded(tuple(map(str, item.dims)), item.values, item.attrs, by_xarray)
        for name, item in getattr(data, "coords", {}).items()
        if item.ndim < data.ndim or item.dtype == "S1"
    }


class _Variable(StoredArray):
    """An xarray variable in memory or in an open file, of which only the box asked for is loaded."""

    def __init__(self, variable: Any) -> None:
        self.variable, self.shape, self.dtype = variable, variable.shape, variable.dtype
        chunks = variable.encoding.get("preferred_chunks", {})
        plain = plain_chunk_shape(self.shape, self.dtype)
        sizes = zip(variable.dims, plain, self.shape, strict=True)
        self.chunk_shape = tuple(min(chunks.get(name, size), most) for name, size, most in sizes)

    def read(self, box: Box, out: np.ndarray, space: Workspace) -> None:
        out[...] = self.variable[box].values
