"""NetCDF files. Version 4 is HDF5, so its chunks are read, and inflated on threads, like any other dataset's."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from bigpca.arrays.base import SLOW_RATE, Box, StoredArray, plain_grain
from bigpca.arrays.location import Location
from bigpca.blocks.workspace import Workspace
from bigpca.errors import InputError, optional
from bigpca.sources.array import SampleDims, choose_key
from bigpca.sources.base import Source
from bigpca.sources.decoding import NETCDF_LOCK, Decoder, by_netcdf4
from bigpca.sources.grid import Coordinate, Grid, auxiliary, coordinate_names
from bigpca.sources.netcdf_size import needed_bytes


def open_file(location: Location, key: str | None = None, sample_dims: SampleDims = None) -> Source:
    if location.read(0, 3) != b"CDF":
        from bigpca.arrays.hdf5 import open_hdf5
        from bigpca.sources.hdf5 import from_variables

        with open_hdf5(location) as file:
            return from_variables(file, key, sample_dims, location, netcdf=True)
    with _classic_file(location) as file, location.open() as raw:
        if (needed := needed_bytes(raw, file)) > location.size():
            raise InputError(f"{location} is truncated: its variables need {needed:,} bytes. Copy or write it again.")
        variables = file.variables
        others = auxiliary(item.__dict__ for item in variables.values()) - {key}
        shapes = {name: item.shape for name, item in variables.items() if item.dtype.kind != "S" and name not in others}
        variable = variables[choose_key(shapes, key, location)]
        coordinates = {
            name: Coordinate.decoded(item.dimensions, np.asarray(item[...]), item.__dict__, by_netcdf4)
            for name in coordinate_names(variable.dimensions, variable.__dict__)
            if (item := variables.get(name)) is not None and item is not variable
        }
        unlimited = tuple(dimension.name for dimension in variable.get_dims() if dimension.isunlimited())
        grid = Grid(variable.name, variable.dimensions, variable.shape, coordinates, unlimited)
        array, decoder = _ClassicVariable(variable, location), Decoder.of(by_netcdf4, variable.dtype, variable.__dict__)
    return grid.source(array, decoder, location, grid.sample_axes(sample_dims))


@contextlib.contextmanager
def _classic_file(location: Location) -> Iterator[Any]:
    library = optional("netCDF4", "formats", "A NetCDF 3 file")
    if not location.local:
        raise InputError(f"{location} is NetCDF 3, which is read from file systems only. Copy it to one first.")
    try:
        with NETCDF_LOCK, library.Dataset(location.path) as file:
            file.set_auto_maskandscale(False)
            yield file
    except (OSError, RuntimeError) as error:
        raise InputError(f"Cannot read {location} as NetCDF ({error}). Copy or write it again.") from error


class _ClassicVariable(StoredArray):
    """The stored entries. They are decoded afterwards, when the library is free for another thread."""

    def __init__(self, variable: Any, location: Location) -> None:
        self.location, self.name, self.shape, self.dtype = location, variable.name, variable.shape, variable.dtype
        self.grain, self.rate = plain_grain(self.shape, self.dtype), SLOW_RATE

    def read(self, box: Box, out: np.ndarray, space: Workspace) -> None:
        with _classic_file(self.location) as file:
            out[...] = file.variables[self.name][box]
