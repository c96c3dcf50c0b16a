"""HDF5 files, and datasets that the user has open."""

from __future__ import annotations

import h5py

from bigpca.arrays.hdf5 import LibraryArray, hdf5_array, open_hdf5
from bigpca.arrays.location import Location
from bigpca.sources.array import ArraySource, choose_key
from bigpca.sources.base import Source


def open_file(location: Location, key: str | None = None) -> Source:
    with open_hdf5(location) as file:
        return _from_group(file, key, location)


def from_object(item: h5py.Dataset | h5py.Group, key: str | None = None) -> Source:
    """An open dataset or group. Where it lies in an ordinary file, workers open that file themselves."""
    item.file.flush()
    location = Location.of(item.file.filename)
    on_disk = item.file.driver == "sec2" and location.exists()
    return _from_group(item, key, location if on_disk else None)


def _from_group(item: h5py.Dataset | h5py.Group, key: str | None, location: Location | None) -> Source:
    if key is not None and isinstance(item, h5py.Group) and isinstance(item.get(key), h5py.Dataset):
        item = item[key]
    elif isinstance(item, h5py.Group):
        shapes = {}

        def record(name: str, member: h5py.Dataset | h5py.Group) -> None:
            if isinstance(member, h5py.Dataset) and member.dtype.kind in "biuf" and member.shape:
                shapes[name] = member.shape

        item.visititems(record)
        item = item[choose_key(shapes, key, location or "The HDF5 group")]
    return ArraySource(hdf5_array(item, location) if location else LibraryArray(item, None), location)
