"""HDF5 files, and datasets that the user has open."""

from __future__ import annotations

import h5py

from bigpca.arrays.hdf5 import open_hdf5
from bigpca.arrays.location import Location
from bigpca.sources import anndata, groups, loom, tenx
from bigpca.sources.array import choose_key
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
    if isinstance(item, h5py.Dataset) or groups.sparse_axis(item) is not None:
        return groups.matrix(item, location)
    if anndata.recognises(item):
        return anndata.from_group(item, key, location)
    if loom.recognises(item):
        return loom.from_group(item, key, location)
    if tenx.matrices(item):
        return tenx.from_group(item, key, location)
    if key is None or not isinstance(item.get(key), h5py.Dataset):
        shapes = {}

        def record(name: str, member: h5py.Dataset | h5py.Group) -> None:
            if shape := groups.matrix_shape_of(member):
                shapes[name] = shape

        item.visititems(record)
        key = choose_key(shapes, key, location or "The HDF5 group")
    return groups.matrix(item[key], location)
