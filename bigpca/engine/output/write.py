"""Choosing the writer for an output path, and guarding what is there."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bigpca.engine.output import arrays, tables
from bigpca.engine.runner import Runner
from bigpca.errors import InputError
from bigpca.io.atomic import refuse_inputs, staged
from bigpca.io.labels import Labels
from bigpca.io.location import Location
from bigpca.io.source import Source

Writer = Callable[[Source, Path, Runner], None]
_WRITERS: dict[str, Writer] = {
    ".zarr": arrays.write_zarr,
    ".h5": arrays.write_hdf5,
    ".hdf5": arrays.write_hdf5,
    ".npy": arrays.write_npy,
    ".tsv": tables.write_text,
    ".csv": tables.write_text,
    ".parquet": tables.write_parquet,
}
_LIBRARIES: dict[Writer, str] = {tables.write_text: "pyarrow.csv", tables.write_parquet: "pyarrow.parquet"}
_NAMELESS = (".npy", ".zarr")  # Formats with no room for labels, which go in a file beside them.


def write(source: Source, out: Any, runner: Runner) -> None:
    """Write a dense source to the path `out`, in the format of its ending, or into an open Zarr array."""
    check_output(out, source)
    if not isinstance(out, str | os.PathLike):
        arrays.fill_zarr(source, out, runner)
        return
    path = Path(out).expanduser()
    with staged(path) as temporary:
        writer_for(path, [])(source, temporary, runner)


def check_output(out: Any, source: Source) -> None:
    """Refuse a bad `out` before any work is done on `source`."""
    if isinstance(out, str | os.PathLike):
        if "://" in os.fspath(out):
            raise InputError("Outputs go to a file system. For object storage, pass an open Zarr array as `out`.")
        writer_for(Path(out).expanduser(), source.traits.paths)
    elif not type(out).__module__.startswith("zarr."):
        raise TypeError(f"out must be a path or an open Zarr array, not {type(out).__name__}.")
    elif root := getattr(out.store, "root", None):
        refuse_inputs(Path(root) / out.path, source.traits.paths)


def writer_for(path: Path, inputs: list[str]) -> Writer:
    """Return the writer for the ending of `path`. Raise if writing there would lose more than an earlier result."""
    writer = _WRITERS.get(path.suffix.lower())
    if writer is None:
        raise InputError(f"Cannot tell the format of the output {path}. End its name in {', '.join(_WRITERS)}.")
    refuse_inputs(path, inputs)
    if writer in _LIBRARIES:  # Loaded now, it is counted before anything is planned.
        importlib.import_module(_LIBRARIES[writer])
    if path.exists() and _holds_other_data(path, writer):
        raise InputError(f"The output {path} exists and holds other data, which would be lost. Choose another path.")
    if path.suffix.lower() not in _NAMELESS:
        return writer
    labels = _labels_path(path.resolve())  # An output that is a link is written where it points, and so are its labels.
    if _labels_path(path).exists() and _labels_path(path).resolve() != labels.resolve():
        raise InputError(
            f"{path} is a link, so {_labels_path(path)} would keep other samples' names. Delete that file."
        )
    refuse_inputs(labels, inputs)
    return partial(_write_with_labels, writer, labels.exists())


def _labels_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.samples.tsv")


def _write_with_labels(writer: Writer, stale: bool, source: Source, path: Path, runner: Runner) -> None:
    """Write `source` with its labels in a file beside it. If it has none, row numbers replace `stale` ones."""
    writer(source, path, runner)
    if source.samples or stale:
        labels = source.samples or Labels({"row": np.arange(source.shape[0])})
        tables.write_labels(labels, _labels_path(path), runner)


def _holds_other_data(path: Path, writer: Writer) -> bool:
    """Whether the existing `path` is a folder other than a Zarr array, or an HDF5 file that is not our result."""
    if path.is_dir():
        from bigpca.io.arrays.zarr import open_zarr

        marked = any((path / marker).exists() for marker in ("zarr.json", ".zarray"))
        return not (marked and hasattr(open_zarr(Location.of(path)), "dtype"))
    if writer is arrays.write_hdf5:
        import h5py

        if h5py.is_hdf5(path):
            with h5py.File(path, "r", locking=False) as file:
                return arrays.HDF5_MARK not in file.attrs or not set(file) <= {"X", "samples", "features"}
    return False
