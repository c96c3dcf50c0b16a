"""NetCDF files. Version 4 is HDF5, and is read as such. Version 3 is read by netCDF4, after a check of its size.

A variable that the user has open is read through that object.
"""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from bigpca.blocks.base import FLOAT32, FLOAT64, Workspace
from bigpca.errors import InputError, optional
from bigpca.io.arrays.base import Box, SampleDims, StoredArray, choose_key, matrix_shape, plain_chunk_shape
from bigpca.io.grids.decoding import NETCDF_LOCK, Decoder, by_netcdf4
from bigpca.io.grids.grid import Coordinate, Grid, auxiliary, coordinate_names
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.io.metadata import SLOW_RATE
from bigpca.io.source import Source

_TYPE_BYTES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), start=1))  # By the type codes of NetCDF 3.


def open_file(location: Location, limits: ReadLimits, key: str | None = None, sample_dims: SampleDims = None) -> Source:
    if location.read(0, 3) != b"CDF":
        from bigpca.io.arrays.hdf5 import open_hdf5
        from bigpca.io.grids.hdf5 import from_variables

        with open_hdf5(location) as file:
            return from_variables(file, limits, key, sample_dims, location, netcdf=True)
    with _classic_file(location) as file, location.open() as raw:
        needed = needed_bytes(raw, file)
        if needed > location.size():
            raise InputError(f"{location} is truncated: its variables need {needed:,} bytes. Copy or write it again.")
        variables = file.variables
        others = auxiliary(item.__dict__ for item in variables.values()) - {key}
        shapes = {name: item.shape for name, item in variables.items() if item.dtype.kind != "S" and name not in others}
        variable = variables[choose_key(shapes, key, location)]
        coordinates = {}
        for name in coordinate_names(variable.dimensions, variable.__dict__):
            item = variables.get(name)
            if item is not None and item is not variable:
                entries = np.asarray(item[...])
                coordinates[name] = Coordinate.decoded(item.dimensions, entries, item.__dict__, by_netcdf4)
        unlimited = tuple(dimension.name for dimension in variable.get_dims() if dimension.isunlimited())
        grid = Grid(variable.name, variable.dimensions, variable.shape, coordinates, unlimited)
        array = _ClassicVariable(variable, location)
        decoder = Decoder.of(by_netcdf4, variable.dtype, variable.__dict__)
    return grid.source(array, decoder, location, grid.sample_axes(sample_dims), limits)


def from_variable(variable: Any, limits: ReadLimits, sample_dims: SampleDims = None) -> Source:
    """Open a `netCDF4.Variable`. It decodes its own values, and its file must stay open."""
    with NETCDF_LOCK:
        matrix_shape(variable.shape, np.dtype(variable.dtype), "The variable")
        groups = [variable.group()]
        while groups[-1].parent is not None:
            groups.append(groups[-1].parent)
        coordinates = {}
        for name in coordinate_names(variable.dimensions, variable.__dict__):
            item = next((group.variables[name] for group in groups if name in group.variables), None)
            if item is not None and (item.ndim < variable.ndim or item.dtype == "S1"):
                values = np.asarray(item[...])  # netCDF4 may have joined the characters along the last dimension.
                coordinates[name] = Coordinate(item.dimensions[: values.ndim], values, item.__dict__)
        unlimited = tuple(dimension.name for dimension in variable.get_dims() if dimension.isunlimited())
        grid = Grid(variable.name, variable.dimensions, variable.shape, coordinates, unlimited)
        array, path = _OpenVariable(variable), groups[0].filepath()
    source = grid.source(array, None, None, grid.sample_axes(sample_dims), limits)
    return source.with_metadata(masked=True, behind=(path,))


class _OpenVariable(StoredArray):
    """A `netCDF4.Variable`, with NaN for the entries that it masks."""

    def __init__(self, variable: Any) -> None:
        self.variable, self.shape = variable, variable.shape
        self.dtype = FLOAT32 if variable.dtype == FLOAT32 else FLOAT64
        chunks = variable.chunking()
        self.chunk_shape = tuple(chunks) if isinstance(chunks, list) else plain_chunk_shape(self.shape, self.dtype)
        self.rate = SLOW_RATE

    def read(self, box: Box, out: np.ndarray, space: Workspace) -> None:
        try:
            with NETCDF_LOCK:
                values = self.variable[box]
        except RuntimeError as error:
            raise InputError(f"Cannot read the variable ({error}). Keep its file open, or give its path.") from error
        out[...] = values
        np.copyto(out, np.nan, where=np.ma.getmask(values))


@contextlib.contextmanager
def _classic_file(location: Location) -> Iterator[Any]:
    """Open a NetCDF 3 file with netCDF4, undecoded and under the lock that the library needs."""
    library = optional("netCDF4", "formats", "A NetCDF 3 file")
    if not location.local:
        raise InputError(f"{location} is NetCDF 3, which is read from file systems only. Copy it to one first.")
    try:
        with NETCDF_LOCK, library.Dataset(location.path) as file:
            file.set_auto_maskandscale(False)
            file.set_auto_chartostring(False)
            yield file
    except (OSError, RuntimeError) as error:
        raise InputError(f"Cannot read {location} as NetCDF ({error}). Copy or write it again.") from error


class _ClassicVariable(StoredArray):
    """A variable of a NetCDF 3 file. Its entries are decoded later, when the library is free for another thread."""

    def __init__(self, variable: Any, location: Location) -> None:
        self.location = location
        self.name, self.shape, self.dtype = variable.name, variable.shape, variable.dtype
        self.chunk_shape = plain_chunk_shape(self.shape, self.dtype)
        self.rate = SLOW_RATE

    def read(self, box: Box, out: np.ndarray, space: Workspace) -> None:
        with _classic_file(self.location) as file:
            out[...] = file.variables[self.name][box]


def needed_bytes(file: IO[bytes], dataset: Any) -> int:
    """Return the size that a NetCDF 3 `file` must have. `dataset` is that file as netCDF4 has opened it.

    netCDF4 reads zeros past the end of a truncated file, and does not tell where its variables lie.
    """
    variables = list(dataset.variables.values())
    starts = _starts(file)
    in_records = [bool(v.dimensions) and v.get_dims()[0].isunlimited() for v in variables]
    sizes = [math.prod(v.shape[record:]) * v.dtype.itemsize for v, record in zip(variables, in_records, strict=True)]
    parts = [size for size, record in zip(sizes, in_records, strict=True) if record]
    stride = parts[0] if len(parts) == 1 else sum(map(_padded, parts))
    ends = (
        start + size + ((variable.shape[0] - 1) * stride if record else 0)
        for variable, start, size, record in zip(variables, starts, sizes, in_records, strict=True)
        if variable.size
    )
    return max([file.tell(), *ends])


def _starts(file: IO[bytes]) -> list[int]:
    """Return the offset of each variable. This reads the header to its end."""
    version = file.read(4)[3]
    width = 8 if version == 5 else 4  # Bytes of a count.

    def number(size: int = width) -> int:
        data = file.read(size)
        file.seek(size - len(data), os.SEEK_CUR)  # Past the end of a header that was cut.
        return int.from_bytes(data, "big")

    def skip(size: int) -> None:
        file.seek(_padded(size), os.SEEK_CUR)

    def items() -> range:
        skip(4)  # The list's tag.
        return range(number())

    def skip_attributes() -> None:
        for _ in items():
            skip(number())  # Its name.
            skip(_TYPE_BYTES.get(number(4), 0) * number())

    skip(width)  # The number of records.
    for _ in items():
        skip(number() + width)  # A dimension's name and length.
    skip_attributes()
    starts = []
    for _ in items():
        skip(number())  # A variable's name.
        skip(number() * width)  # Its dimensions.
        skip_attributes()
        skip(4 + width)  # Its type and size.
        starts.append(number(4 if version == 1 else 8))
    return starts


def _padded(size: int) -> int:
    """Round `size` up to a multiple of four."""
    return size + -size % 4
