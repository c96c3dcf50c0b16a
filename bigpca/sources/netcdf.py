"""NetCDF variables and xarray objects. The first dimension is the samples; fill values and packing are decoded."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bigpca.arrays.base import SLOW_RATE, Box, StoredArray, plain_grain
from bigpca.arrays.location import Location
from bigpca.blocks.workspace import Workspace
from bigpca.errors import InputError, optional
from bigpca.labels import Labels, as_text
from bigpca.sources.array import choose_key, matrix_shape
from bigpca.sources.base import Source
from bigpca.sources.cf import Packing, unpacked
from bigpca.sources.netcdf_size import needed_bytes

_LIBRARY = threading.Lock()  # The NetCDF C library is not safe on threads.


@dataclass(frozen=True)
class _Variable:
    """`values` is the library's own object, and gives undecoded entries."""

    dimensions: tuple[str, ...]
    attributes: Mapping[str, Any]
    values: Any
    stored: Callable[[], StoredArray]


def open_file(location: Location, key: str | None = None) -> Source:
    with location.open() as file:
        classic = file.read(3) == b"CDF"
    with (_classic_variables if classic else _hdf5_variables)(location) as variables:
        # Cell bounds and curvilinear coordinates have two dimensions too.
        links = (v.attributes.get(name, "") for v in variables.values() for name in ("bounds", "coordinates"))
        auxiliary = {name for link in links for name in str(link).split()} - {key}
        numeric = (n for n, v in variables.items() if np.dtype(v.values.dtype).kind in "biuf" and n not in auxiliary)
        name = choose_key({name: variables[name].values.shape for name in numeric}, key, location)
        variable = variables[name]
        matrix_shape(variable.values.shape, variable.values.dtype, f"{name} in {location}")
        source = unpacked(variable.stored(), Packing.of(variable.attributes, variable.values.dtype, raw=True), location)
        coordinates = {d: _coordinate(variables[d]) for d in variable.dimensions if d in variables}
        return _on_grid(source, name, variable.dimensions, variable.values.shape, coordinates)


def from_xarray(data: Any, key: str | None = None) -> Source:
    if hasattr(data, "data_vars"):
        shapes = {str(name): item.shape for name, item in data.data_vars.items() if item.dtype.kind in "biuf"}
        bounds = {item.attrs.get("bounds") for item in data.coords.values()} - {key}
        data = data[choose_key({n: shape for n, shape in shapes.items() if n not in bounds}, key, "The Dataset")]
    elif key is not None:
        raise InputError("The option key applies to an xarray Dataset, not to one of its variables. Leave it out.")
    matrix_shape(data.shape, data.dtype, "The DataArray")
    packing = Packing.of(data.attrs, data.dtype, raw=False)
    if data.chunks:
        from bigpca.sources.dask_array import DaskSource

        source: Source = DaskSource(data.data.map_blocks(packing.unpack, dtype=packing.dtype))
    else:
        source = unpacked(_XarrayVariable(data), packing, None)
    indexes = getattr(data, "indexes", {})
    coordinates = {str(d): _index_values(indexes[d]) for d in data.dims if d in indexes}
    source = _on_grid(source, getattr(data, "name", None), tuple(map(str, data.dims)), data.shape, coordinates)
    origin = data.encoding.get("source")
    return source.described(files=(Location.of(origin),)) if isinstance(origin, str) and not data.chunks else source


def _on_grid(
    source: Source,
    name: object,
    dimensions: tuple[str, ...],
    shape: tuple[int, ...],
    coordinates: dict[str, np.ndarray],
) -> Source:
    """`source` labelled with its coordinates."""
    known = [
        (axis, d) for axis, d in enumerate(dimensions) if d in coordinates and coordinates[d].shape == shape[axis:][:1]
    ]
    samples = Labels.named(coordinates[dimensions[0]], dimensions[0]) if known and known[0][0] == 0 else Labels()
    columns = {
        d: np.tile(np.repeat(coordinates[d], math.prod(shape[axis + 1 :])), math.prod(shape[1:axis]))
        for axis, d in known
        if axis
    }
    worded = len(shape) == 2 and any(column.dtype.kind == "T" for column in columns.values())
    grid = " × ".join(dimensions[1:])
    note = f"The samples of {name or 'the array'} run along {dimensions[0]}, and its features along {grid}."
    return source.described(samples, Labels(columns, dimensions[1] if worded else None), masked=True).noted(note)


def _index_values(index: Any) -> np.ndarray:
    if index.dtype.kind in "iuf":
        return np.asarray(index)
    return as_text(index.strftime("%Y-%m-%d %H:%M:%S") if hasattr(index, "strftime") else index)


def _coordinate(variable: _Variable) -> np.ndarray:
    """Its values, with times as dates where they can be read as such."""
    values = np.asarray(variable.values[...])
    if values.ndim != 1:
        return values
    if values.dtype.kind not in "iuf":
        return as_text(values)
    packing, units = Packing.of(variable.attributes, values.dtype, raw=False), str(variable.attributes.get("units", ""))
    values = packing.unpack(values) if packing.packed else values.astype(values.dtype.newbyteorder("="))
    if " since " in units:
        with contextlib.suppress(ImportError, ValueError, OverflowError):  # Numbers label samples too.
            import cftime

            dates = cftime.num2date(values, units, str(variable.attributes.get("calendar", "standard")).lower())
            return as_text(dates)
    return values


@contextlib.contextmanager
def _hdf5_variables(location: Location) -> Iterator[dict[str, _Variable]]:
    """NetCDF 4 is HDF5, so its chunks are read, and inflated on threads, like any other dataset's."""
    import h5py

    from bigpca.arrays.hdf5 import hdf5_array, open_hdf5

    variables = {}

    def record(name: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset):
            return
        found = ((key, item.attrs[key]) for key in item.attrs if not key.endswith("_LIST"))
        attributes = {
            key: value.decode(errors="replace") if isinstance(value, bytes) else value for key, value in found
        }
        if not str(attributes.get("NAME")).startswith("This is a netCDF dimension but not"):
            scales = (axis[0].name.lstrip("/") if len(axis) else f"axis {i}" for i, axis in enumerate(item.dims))
            variables[name] = _Variable(tuple(scales), attributes, item, partial(hdf5_array, item, location))

    with open_hdf5(location) as file:
        file.visititems(record)
        yield variables


@contextlib.contextmanager
def _classic_file(location: Location) -> Iterator[Any]:
    library = optional("netCDF4", "formats", "A NetCDF 3 file")
    if not location.local:
        raise InputError(f"{location} is NetCDF 3, which is read from file systems only. Copy it to one first.")
    try:
        with _LIBRARY, library.Dataset(location.path) as file:
            file.set_auto_maskandscale(False)
            yield file
    except (OSError, RuntimeError) as error:
        raise InputError(f"Cannot read {location} as NetCDF ({error}). Copy or write it again.") from error


@contextlib.contextmanager
def _classic_variables(location: Location) -> Iterator[dict[str, _Variable]]:
    with _classic_file(location) as file, location.open() as raw:
        if (needed := needed_bytes(raw, file)) > location.size():
            raise InputError(f"{location} is truncated: its variables need {needed:,} bytes. Copy or write it again.")
        yield {
            name: _Variable(item.dimensions, item.__dict__, item, partial(_ClassicVariable, item, location))
            for name, item in file.variables.items()
        }


class _ClassicVariable(StoredArray):
    def __init__(self, variable: Any, location: Location) -> None:
        self.location, self.name, self.shape, self.dtype = location, variable.name, variable.shape, variable.dtype
        self.grain, self.rate = plain_grain(self.shape, self.dtype), SLOW_RATE

    def read(self, box: Box, out: np.ndarray, space: Workspace) -> None:
        with _classic_file(self.location) as file:
            out[...] = file.variables[self.name][box]


class _XarrayVariable(StoredArray):
    """In memory, or behind a file that xarray has open, of which only the box asked for is loaded."""

    def __init__(self, data: Any) -> None:
        self.variable, self.shape, self.dtype = getattr(data, "variable", data), data.shape, data.dtype
        chunks, plain = data.encoding.get("preferred_chunks", {}), plain_grain(self.shape, self.dtype)
        self.grain = tuple(min(chunks.get(d, size), n) for d, size, n in zip(data.dims, plain, self.shape, strict=True))

    def read(self, box: Box, out: np.ndarray, space: Workspace) -> None:
        out[...] = self.variable[box].values
