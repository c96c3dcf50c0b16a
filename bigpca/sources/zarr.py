"""Zarr stores, and arrays that the user has open."""

from __future__ import annotations

from typing import Any

import zarr

from bigpca.arrays.location import Location
from bigpca.arrays.zarr import location_of, open_zarr
from bigpca.sources import anndata, groups
from bigpca.sources.array import choose_key
from bigpca.sources.base import Source


def open_file(location: Location, key: str | None = None) -> Source:
    return _from_node(open_zarr(location), key, location)


def from_object(node: Any, key: str | None = None) -> Source:
    """An open array or group. Unless its store is in memory, workers read it themselves."""
    source = _from_node(node, key, location_of(node))
    return source.described(local=False) if isinstance(node.store, zarr.storage.ZipStore) else source


def _from_node(node: Any, key: str | None, location: Location | None) -> Source:
    if isinstance(node, zarr.Array) or groups.sparse_axis(node) is not None:
        return groups.matrix(node, location)
    if key is None and "call_genotype" in node:
        from bigpca.sources.vcf_zarr import from_group

        return from_group(node, location)
    if anndata.recognises(node):
        return anndata.from_group(node, key, location)
    if key is None or not isinstance(node.get(key.strip("/")), zarr.Array):
        shapes = {name: groups.matrix_shape_of(item) for name, item in node.members(max_depth=None)}
        key = choose_key({name: shapes[name] for name in sorted(shapes)}, key, location or "The Zarr group")
    return groups.matrix(node[key.strip("/")], location)
