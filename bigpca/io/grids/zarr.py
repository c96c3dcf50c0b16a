"""Zarr stores, and arrays that the user has open."""

from __future__ import annotations

import contextlib
import posixpath
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
import zarr

from bigpca.errors import InputError, brief, optional
from bigpca.io.arrays import groups
from bigpca.io.arrays.base import SampleDims, choose_key, matrix_shape
from bigpca.io.arrays.zarr import location_of, open_zarr
from bigpca.io.grids.decoding import CODING, Decoder, by_xarray
from bigpca.io.grids.grid import Coordinate, Grid, auxiliary, coordinate_names
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.io.source import Source

_NAN = "AAAAAAAA+H8="  # The _FillValue that xarray gives floats in version 3.


def open_file(location: Location, limits: ReadLimits, key: str | None = None, sample_dims: SampleDims = None) -> Source:
    return _from_node(open_zarr(location), limits, key, sample_dims, location)


def from_object(node: Any, limits: ReadLimits, key: str | None = None, sample_dims: SampleDims = None) -> Source:
    """Open a Zarr array or group. Unless its store is in memory, workers read it themselves."""
    source = _from_node(node, limits, key, sample_dims, location_of(node))
    return source.with_metadata(local=False) if isinstance(node.store, zarr.storage.ZipStore) else source


def _from_node(
    node: Any, limits: ReadLimits, key: str | None, sample_dims: SampleDims, location: Location | None
) -> Source:
    if isinstance(node, zarr.Array):
        group = next(_groups_above(node, location), None) if any(_dimensions(node)) else None
        return _from_array(node, group, limits, sample_dims, location)
    source = groups.open_known_layout(node, "zarr", limits, key, location)
    if source is not None:
        return groups.by_rows(source, sample_dims)
    if key is None or not isinstance(node.get(key.strip("/")), zarr.Array):
        key = choose_key(_matrix_shapes(node), key, location or "The Zarr group")
    key = key.strip("/")
    item = node[key]
    if not isinstance(item, zarr.Array):
        return groups.by_rows(groups.matrix(item, location), sample_dims)
    folder = posixpath.dirname(key)
    group = node[folder] if folder and any(_dimensions(item)) else node
    return _from_array(item, group, limits, sample_dims, location)


def _matrix_shapes(group: zarr.Group) -> dict[str, tuple[int, ...]]:
    """Return the shape of everything under `group` by its path, except for coordinates and cell bounds."""
    members = dict(group.members(max_depth=None))
    others = {
        posixpath.join(posixpath.dirname(path), name)
        for path, item in members.items()
        for name in auxiliary([item.attrs])
    }
    return {path: groups.matrix_shape_of(members[path]) for path in sorted(members.keys() - others)}


def _groups_above(node: Any, location: Location | None) -> Iterator[zarr.Group]:
    """Yield the groups that hold `node`, the nearest first. The store at `location` may itself be part of a group."""
    with contextlib.suppress(FileNotFoundError, InputError):
        path = node.path
        while path:
            path = posixpath.dirname(path)
            yield zarr.open_group(node.store, mode="r", path=path, use_consolidated=False)
        if location and (location.local or (isinstance(node, zarr.Array) and not node.path)):
            while location.parent != location and isinstance(above := open_zarr(location.parent), zarr.Group):
                yield above
                location = location.parent


def _from_array(
    array: zarr.Array, group: Any, limits: ReadLimits, sample_dims: SampleDims, location: Location | None
) -> Source:
    """Open one array, with the coordinates in `group` as labels. Those of its dimensions may be in a group above."""
    matrix_shape(array.shape, array.dtype, location or "The array")
    dimensions = _dimensions(array)
    attributes = _attributes(array)
    coordinates = {}
    for name in coordinate_names(dimensions, attributes) if group is not None else ():
        member = group.get(name)
        if member is None and name in dimensions:
            inherited = (above.get(name) for above in _groups_above(array, location))
            member = next((item for item in inherited if isinstance(item, zarr.Array)), None)
        if isinstance(member, zarr.Array) and (member.ndim < array.ndim or member.dtype == "S1"):
            values = np.asarray(member[...])
            coordinates[name] = Coordinate.decoded(_dimensions(member), values, _attributes(member), by_xarray)
    name = array.basename or (location.name if location and group is not None else "")
    grid = Grid(name, dimensions, array.shape, coordinates)
    decoder = Decoder.of(by_xarray, array.dtype, attributes) if attributes.keys() & CODING else None
    source = grid.source(groups.stored(array, location), decoder, location, grid.sample_axes(sample_dims), limits)
    return source.with_metadata(masked=True) if _fill_value(array) is not None else source


def _dimensions(array: Any) -> tuple[str, ...]:
    names: Any = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS") or ()
    return tuple(str(name or "") for name in names) if len(names) == array.ndim else ("",) * array.ndim


def _fill_value(array: Any) -> Any:
    """Return the stored mark of missing entries. In version 2, xarray uses the array's own fill value for it."""
    own = array.fill_value if array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in array.attrs else None
    return array.attrs.get("_FillValue", own)


def _attributes(array: Any) -> dict[str, Any]:
    """Return the attributes with the _FillValue that xarray finds. NaN is left out where it changes nothing."""
    attributes, fill = dict(array.attrs), _fill_value(array)
    if array.dtype.kind not in "iuf" or fill is None:
        return attributes
    attributes.pop("_FillValue", None)
    if (fill == _NAN or fill != fill) and not attributes.keys() & CODING:
        return attributes
    if not isinstance(fill, str):
        return attributes | {"_FillValue": fill}
    # A fill value that is text is in xarray's own encoding, so xarray reads it from a small array in memory.
    xarray = optional("xarray", "formats", "A Zarr array with a fill value")
    store = zarr.storage.MemoryStore()
    zarr.create_group(store).create_array(
        "v", shape=(1,), dtype=array.dtype, dimension_names=["n"], attributes={"_FillValue": fill}
    )
    try:
        return attributes | xarray.open_zarr(store, decode_cf=False, consolidated=False, chunks=None)["v"].attrs
    except (TypeError, ValueError, struct.error) as error:
        raise InputError(f"xarray cannot read the _FillValue {fill!r} ({brief(error)}). Correct it.") from error
