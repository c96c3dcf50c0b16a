"""Copying a source into an array on disk or in memory. No two tasks write to the same rows or chunk."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bigpca.blocks.base import SAMPLES
from bigpca.engine import reductions
from bigpca.engine.planner.single_pass import copy_layout
from bigpca.engine.runner import Runner
from bigpca.engine.tasks import Blocks, Layout
from bigpca.errors import InputError
from bigpca.io.location import bytes_of, write_bytes
from bigpca.io.metadata import Tile, spans
from bigpca.io.source import Source

HDF5_MARK = "written_by_bigpca"


def to_numpy(source: Source, runner: Runner) -> np.ndarray:
    """Return all of a dense source as an array, by one pass."""
    layout = copy_layout(source.storage, runner.resources(source))
    if not source.traits.local:
        return reductions.assemble(
            runner.run(source, layout, _gather, reductions.merge_rows, label="computing"), source.dtype
        )
    out = np.empty(source.shape, source.dtype)
    _copy(source, out.__setitem__, runner, layout)
    return out


def write_npy(source: Source, path: Path, runner: Runner) -> None:
    """Write a .npy file in C order."""
    header = {"descr": np.lib.format.dtype_to_descr(source.dtype), "fortran_order": False, "shape": source.shape}
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
    _copy(source, partial(_put_rows, path, path.stat().st_size), runner)


def write_hdf5(source: Source, path: Path, runner: Runner) -> None:
    """Write an HDF5 file with the dataset X, and any names as `samples` and `features`.

    X is contiguous, so tasks write its bytes themselves and need no HDF5 lock.
    """
    import h5py

    with h5py.File(path, "w") as file:
        file.attrs[HDF5_MARK] = True
        properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        values = file.create_dataset("X", source.shape, source.dtype, dcpl=properties, fill_time="never")
        offset = values.id.get_offset()
        for key, names in (("samples", source.samples.names), ("features", source.features.names)):
            if names is not None:
                dataset = file.create_dataset(key, names.shape, h5py.string_dtype())
                for start in range(0, len(names), 65_536):
                    dataset[start : start + 65_536] = names[start : start + 65_536].tolist()
    _copy(source, partial(_put_rows, path, offset), runner)


def write_zarr(source: Source, path: Path, runner: Runner) -> None:
    """Write a Zarr array, uncompressed since scores hardly shrink. Up to 100,000 feature names go in `columns`."""
    import zarr

    layout = copy_layout(source.storage, runner.resources(source))
    names = source.features.names
    array = zarr.create_array(
        path,
        shape=source.shape,
        dtype=source.dtype,
        chunks=layout.tile,
        compressors=None,
        attributes={"columns": names.tolist()} if names is not None and len(names) <= 100_000 else {},
        zarr_format=3,
    )
    _copy(source, partial(_put_chunk, path, array.chunks[SAMPLES]), runner, layout)


def fill_zarr(source: Source, array: Any, runner: Runner) -> None:
    """Write into the user's own Zarr array, whole shards or chunks at a time."""
    import zarr

    if array.shape != source.shape:
        raise InputError(f"The output array has shape {array.shape}, and the result {source.shape}.")
    if array.dtype.kind != "f":
        raise InputError(f"The output array holds {array.dtype}, which would cut the results short. Give floats.")
    shared = isinstance(array.store, zarr.storage.LocalStore | zarr.storage.FsspecStore | zarr.storage.ObjectStore)
    source = source.with_metadata(local=source.traits.local or not shared)
    unit = (array.shards or array.chunks)[SAMPLES]
    layout = copy_layout(source.storage, runner.resources(source))
    height = unit * max(1, layout.step // unit)
    _copy(source, array.__setitem__, runner, replace(layout, tile=(height, source.shape[1]), step=height))


def _copy(source: Source, put: Callable[[slice, Any], None], runner: Runner, layout: Layout | None = None) -> None:
    """Make a pass whose tasks call `put(rows, values)` for each `layout.step` whole rows."""
    layout = layout or copy_layout(source.storage, runner.resources(source))
    edges = [*range(0, source.shape[0], layout.step), source.shape[0]]
    tiles = [Tile(rows, source.whole.columns) for rows in spans(edges)]
    runner.run(source, layout, partial(_put_all, put=put), _nothing, label="writing", tiles=tiles)


def _put_all(blocks: Blocks, put: Callable[[slice, Any], None]) -> None:
    for tile, block in blocks:
        put(tile.rows, block.to_array())


def _nothing(earlier: None, later: None) -> None:
    return None


def _gather(blocks: Blocks) -> reductions.RowPieces:
    return {tile.rows.start: block.to_array().copy() for tile, block in blocks}


def _put_rows(path: Path, offset: int, rows: slice, values: np.ndarray) -> None:
    """Write `values` into a file whose C-ordered rows start at `offset`."""
    _write_at(path, offset + rows.start * values[0].nbytes, values)


def _put_chunk(store: Path, height: int, rows: slice, values: np.ndarray) -> None:
    """Write `values` as an uncompressed Zarr chunk, padded to `height` rows. Zarr itself would copy them twice."""
    path = store / f"c/{rows.start // height}/0"
    path.parent.mkdir(parents=True, exist_ok=True)
    _write_at(path, 0, values.astype(values.dtype.newbyteorder("<"), copy=False))
    os.truncate(path, height * values[0].nbytes)


def _write_at(path: Path, offset: int, values: np.ndarray) -> None:
    """Write `values` at `offset`. The file is not emptied, since a task given up for lost may still write to it."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        write_bytes(file.fileno(), offset, bytes_of(np.ascontiguousarray(values)))
