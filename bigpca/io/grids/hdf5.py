"""HDF5 files, those of NetCDF 4 among them, and datasets that the user has open."""

from __future__ import annotations

import posixpath
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from bigpca.io.arrays import groups
from bigpca.io.arrays.base import PlainArray, SampleDims, choose_key, matrix_shape
from bigpca.io.arrays.hdf5 import LibraryArray, open_hdf5
from bigpca.io.grids.decoding import CODING, Decoder, by_netcdf4
from bigpca.io.grids.grid import Coordinate, Grid, auxiliary, coordinate_names
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.io.source import Source

_NETCDF_MARKS = ("_NCProperties", "_nc3_strict", "_Netcdf4Dimid", "_Netcdf4Coordinates")
_BARE_DIMENSION = "This is a netCDF dimension but not"  # Starts the NAME of a scale that has no values.
_USED = (
    *CODING,
    *("valid_range", "valid_min", "valid_max", "bounds", "coordinates"),
    *("axis", "standard_name", "units", "calendar", "positive", "NAME"),
)


def open_file(location: Location, limits: ReadLimits, key: str | None = None, sample_dims: SampleDims = None) -> Source:
    with open_hdf5(location) as file:
        return _from_group(file, limits, key, sample_dims, location)


def from_object(
    item: h5py.Dataset | h5py.Group, limits: ReadLimits, key: str | None = None, sample_dims: SampleDims = None
) -> Source:
    """Open an h5py dataset or group. If it lies in an ordinary file, workers open that file themselves."""
    item.file.flush()
    location = Location.of(item.file.filename)
    on_disk = item.file.driver == "sec2" and location.exists()
    return _from_group(item, limits, key, sample_dims, location if on_disk else None)


def _from_group(
    item: Any, limits: ReadLimits, key: str | None, sample_dims: SampleDims, location: Location | None
) -> Source:
    if isinstance(item, h5py.Dataset):
        return _from_dataset(item, limits, sample_dims, location, netcdf=False)
    source = groups.open_known_layout(item, "hdf5", limits, key, location)
    if source is None:
        return from_variables(item, limits, key, sample_dims, location, netcdf=False)
    return groups.by_rows(source, sample_dims)


def from_variables(
    group: h5py.Group,
    limits: ReadLimits,
    key: str | None,
    sample_dims: SampleDims,
    location: Location | None,
    netcdf: bool,
) -> Source:
    """Open the matrix `key` under `group`, or the only one. With `netcdf` the file is NetCDF even without its marks."""
    if key is None or not isinstance(group.get(key), h5py.Dataset):
        shapes = {}
        others: set[str] = set()

        def record(name: str, member: h5py.Dataset | h5py.Group) -> None:
            if shape := groups.matrix_shape_of(member):
                shapes[name] = shape
                links = auxiliary([_attributes(member, "bounds", "coordinates")])
                others.update(posixpath.join(posixpath.dirname(name), link) for link in links)

        group.visititems(record)
        key = choose_key({n: shapes[n] for n in shapes if n not in others}, key, location or "The HDF5 group")
    if isinstance(item := group[key], h5py.Dataset):
        return _from_dataset(item, limits, sample_dims, location, netcdf)
    return groups.by_rows(groups.matrix(item, location), sample_dims)


def _from_dataset(
    dataset: h5py.Dataset, limits: ReadLimits, sample_dims: SampleDims, location: Location | None, netcdf: bool
) -> Source:
    """Open one dataset, with its dimension scales and other coordinates as labels."""
    matrix_shape(dataset.shape or (), dataset.dtype, f"{dataset.name} in {location}" if location else "The dataset")
    attributes = _attributes(dataset, *_USED)
    scales = _scales(dataset)
    nodes = (dataset.file, dataset, *(scale for scale in scales if scale is not None))
    netcdf = netcdf or any(mark in node.attrs for node in nodes for mark in _NETCDF_MARKS)
    dimensions = _dimensions(dataset)
    members = {name: dataset.parent.get(name) for name in coordinate_names((), attributes)}
    coordinates = {}
    for name, member in (members | dict(zip(dimensions, scales, strict=True))).items():
        if isinstance(member, h5py.Dataset) and (member.ndim < dataset.ndim or member.dtype == "S1"):
            own = _attributes(member, *_USED)
            along = (name,) if name in dimensions else _dimensions(member)
            if not str(own.get("NAME")).startswith(_BARE_DIMENSION):
                coordinates[name] = Coordinate.decoded(along, np.asarray(member[...]), own, by_netcdf4)
    growing = {dimensions[axis]: dataset.shape[axis] for axis, most in enumerate(dataset.maxshape) if most is None}
    for name in growing.keys() & coordinates.keys():  # Other variables may have more records than this one.
        coordinates[name] = replace(coordinates[name], values=coordinates[name].values[: growing[name]])
    grid = Grid((dataset.name or "").lstrip("/"), dimensions, dataset.shape, coordinates, tuple(growing))
    axes = grid.sample_axes(sample_dims)
    array = groups.stored(dataset, location)
    if axes != (0,) and isinstance(array, PlainArray):  # That reads only boxes that are whole in later dimensions.
        linked = array.linked
        array = LibraryArray(dataset, array.location)
        array.linked = linked
    decoder = Decoder.of(by_netcdf4, dataset.dtype, attributes) if netcdf or attributes.keys() & CODING else None
    return grid.source(array, decoder, location, axes, limits)


def _scales(dataset: h5py.Dataset) -> list[h5py.Dataset | None]:
    """Return the first scale that is attached to each dimension, or None."""
    if "DIMENSION_LIST" not in dataset.attrs:
        return [None] * dataset.ndim
    try:
        return [axis[0] if len(axis) else None for axis in dataset.dims]
    except (KeyError, RuntimeError):  # A dataset that was copied from another file without its scales.
        return [None] * dataset.ndim


def _dimensions(dataset: h5py.Dataset) -> tuple[str, ...]:
    """Return the name of each dimension's scale, or else its label."""
    labels = [axis.label for axis in dataset.dims] if "DIMENSION_LABELS" in dataset.attrs else [""] * dataset.ndim
    pairs = zip(_scales(dataset), labels, strict=True)
    return tuple(label if scale is None else posixpath.basename(scale.name or label) for scale, label in pairs)


def _attributes(node: h5py.Dataset | h5py.Group, *names: str) -> dict[str, Any]:
    """Return the named attributes that `node` has, as netCDF4 does: text as str, and one number as a scalar."""
    attributes = {}
    for name in names:
        if name not in node.attrs:
            continue
        value = node.attrs[name]
        if not isinstance(value, h5py.Empty):
            value = np.ravel(value)[0] if np.size(value) == 1 else value
            attributes[name] = value.decode(errors="replace") if isinstance(value, bytes) else value
    return attributes
