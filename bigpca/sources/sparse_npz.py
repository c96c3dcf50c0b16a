"""The .npz files of scipy.sparse.save_npz, and of numpy.savez."""

from __future__ import annotations

import shutil
import zipfile
import zlib
from collections.abc import Iterator

import numpy as np

from bigpca.arrays.location import Location
from bigpca.blocks.base import FEATURES, SAMPLES
from bigpca.blocks.workspace import Workspace
from bigpca.errors import InputError
from bigpca.labels import as_text
from bigpca.sources.array import ArraySource, choose_key
from bigpca.sources.base import Source
from bigpca.sources.npy import read_header
from bigpca.sources.scratch import ScratchFile
from bigpca.sources.sparse import SparseSource
from bigpca.sources.triples import BATCH, ScratchArray, Triples, from_triples


def open_file(location: Location, key: str | None = None) -> Source:
    """The large arrays are unpacked once, into scratch files."""
    try:
        with location.open() as file, zipfile.ZipFile(file) as archive:
            if {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist()) and key is None:
                return _sparse(archive, location)
            return _dense(archive, key, location)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
        raise InputError(f"{location} is not a .npz file, or is damaged ({error}). Write it again.") from error


def _sparse(archive: zipfile.ZipFile, location: Location) -> Source:
    def small(name: str) -> np.ndarray:
        with archive.open(f"{name}.npy") as file:
            return np.lib.format.read_array(file)

    form, shape = as_text([small("format").item()])[0], tuple(small("shape").tolist())
    if form not in ("csr", "csc", "coo") or len(shape) != 2:
        raise InputError(f"{location} holds a {len(shape)}-D {form} matrix. Save a 2-D one, after .tocsr().")
    if form == "coo":
        arrays = [_unpacked(archive, name)[0] for name in ("row", "col", "data")]
        if len({array.shape for array in arrays}) > 1:
            raise ValueError("its arrays differ in length")
        return from_triples(_batches(*arrays), (shape[0], shape[1]), arrays[2].dtype, location)
    data, indices = (_unpacked(archive, name)[0] for name in ("data", "indices"))
    return SparseSource(data, indices, small("indptr"), shape, SAMPLES if form == "csr" else FEATURES, location)


def _dense(archive: zipfile.ZipFile, key: str | None, location: Location) -> Source:
    shapes = {}
    for name in archive.namelist():
        if name.endswith(".npy"):
            with archive.open(name) as file:
                shape, _, dtype = read_header(file)
            if dtype.kind in "biuf":
                shapes[name.removesuffix(".npy")] = shape
    array, fortran = _unpacked(archive, choose_key(shapes, key, location))
    if fortran and len(array.shape) > 2:
        raise InputError(f"{location} holds an array of over two dimensions in Fortran order. Save it as .npy.")
    return ArraySource(array, location).T if fortran else ArraySource(array, location)


def _unpacked(archive: zipfile.ZipFile, name: str) -> tuple[ScratchArray, bool]:
    """An array, and whether it is the transpose of what was saved."""
    with archive.open(f"{name}.npy") as file:
        shape, fortran, dtype = read_header(file)
        if dtype.hasobject:
            raise ValueError(f"{name} holds Python objects")
        scratch = ScratchFile()
        shutil.copyfileobj(file, scratch.file, 1 << 20)
    return ScratchArray(scratch, shape[::-1] if fortran else shape, dtype), fortran


def _batches(*arrays: ScratchArray) -> Iterator[Triples]:
    count, space = arrays[0].shape[0], Workspace()
    for start in range(0, count, BATCH):
        stop = min(start + BATCH, count)
        rows, columns, values = (np.empty(stop - start, array.dtype) for array in arrays)
        for array, out in zip(arrays, (rows, columns, values), strict=True):
            array.read((slice(start, stop),), out, space)
        yield rows, columns, values
