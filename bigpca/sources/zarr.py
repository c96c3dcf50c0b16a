"""Zarr stores, and arrays that the user has open."""

from __future__ import annotations

from typing import Any

import zarr

from bigpca.arrays.location import Location
from bigpca.arrays.zarr import open_zarr, zarr_array
from bigpca.sources.array import ArraySource, choose_key
from bigpca.sources.base import Source


def open_file(location: Location, key: str | None = None) -> Source:
    return _from_node(open_zarr(location), key, location)


def from_object(node: Any, key: str | None = None) -> Source:
    """An open array or group. Unless its store is in memory, workers read it themselves."""
    store = node.store
    if isinstance(store, zarr.storage.LocalStore):
        return _from_node(node, key, Location.of(store.root / node.path))
    source = _from_node(node, key, None)
    return source.described(local=not isinstance(store, zarr.storage.FsspecStore | zarr.storage.ZipStore))


def _from_node(node: Any, key: str | None, location: Location | None) -> Source:
    if isinstance(node, zarr.Group) and key is None and "call_genotype" in node:
        from bigpca.sources.vcf_zarr import from_group

        return from_group(node, location)
    if isinstance(node, zarr.Group) and key is not None and isinstance(node.get(key.strip("/")), zarr.Array):
        node = node[key.strip("/")]
    elif isinstance(node, zarr.Group):
        arrays = {name: item for name, item in node.members(max_depth=None) if isinstance(item, zarr.Array)}
        shapes = {name: arrays[name].shape for name in sorted(arrays) if arrays[name].dtype.kind in "biuf"}
        node = arrays[choose_key(shapes, key, location or "The Zarr group")]
    return ArraySource(zarr_array(node), location)
