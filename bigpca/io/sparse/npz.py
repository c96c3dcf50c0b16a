"""The .npz files of scipy.sparse.save_npz, and of numpy.savez."""

from __future__ import annotations

import shutil
import zipfile
from collections.abc import Iterator, Sequence

import numpy as np

from bigpca.blocks.base import FEATURES, SAMPLES, Workspace
from bigpca.errors import InputError, brief
from bigpca.io.arrays.base import ArraySource, choose_key, matrix_shape
from bigpca.io.labels import as_text
from bigpca.io.location import Location
from bigpca.io.npy_format import UNREADABLE, member_header, open_member, read_member
from bigpca.io.scratch import ScratchArray, ScratchFile
from bigpca.io.source import Source
from bigpca.io.sparse.compressed import SparseSource, check_lines
from bigpca.io.sparse.coo import BATCH, Triples, from_triples
from bigpca.resources import format_size


def open_file(location: Location, key: str | None = None) -> Source:
    """The large arrays are unpacked once, into scratch files."""
    try:
        with location.open() as file, zipfile.ZipFile(file) as archive:
            if {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist()) and key is None:
                return _sparse(archive, location)
            return _dense(archive, key, location)
    except InputError:
        raise
    except UNREADABLE as error:
        raise InputError(f"{location} is not a .npz file, or is damaged ({brief(error)}). Write it again.") from error


def _sparse(archive: zipfile.ZipFile, location: Location) -> Source:
    """The headers have to agree before anything large is inflated."""
    form, lengths = as_text([read_member(archive, "format", 64).item()])[0], read_member(archive, "shape", 512)
    if lengths.dtype.kind not in "iu" or lengths.ndim != 1 or np.any(lengths < 0):
        raise ValueError(f"its shape is {lengths}")
    if form not in ("csr", "csc", "coo") or len(shape := tuple(lengths.tolist())) != 2:
        raise InputError(f"{location} holds a {len(lengths)}-D {form} matrix. Save a 2-D one, after .tocsr().")
    names = ("row", "col", "data") if form == "coo" else ("indices", "data")
    *indices, data = (member_header(archive, name) for name in names)
    if len(data.shape) != 1 or any(index.shape != data.shape or index.dtype.kind not in "iu" for index in indices):
        raise ValueError("its indices are not whole numbers, one for each value")
    matrix_shape(shape, data.dtype, location)
    axis, entries = FEATURES if form == "csc" else SAMPLES, data.shape[0]
    check_lines(shape[axis], entries, location)
    if form == "coo":
        batches = _batches(*_unpacked(archive, names, location))
        return from_triples(batches, shape, data.dtype.newbyteorder("="), location)
    indptr = read_member(archive, "indptr", 8 * (shape[axis] + 1))
    if indptr[-1] != entries:
        raise ValueError(f"its indptr counts {indptr[-1]} entries, and it has {entries}")
    index, values = _unpacked(archive, names, location)
    return SparseSource(values, index, indptr, shape, axis, location)


def _dense(archive: zipfile.ZipFile, key: str | None, location: Location) -> Source:
    names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    headers = {name: member_header(archive, name) for name in names}
    name = choose_key({name: h.shape for name, h in headers.items() if h.dtype.kind in "biuf"}, key, location)
    if (fortran := headers[name].fortran) and len(headers[name].shape) > 2:
        raise InputError(f"{location} holds an array of over two dimensions in Fortran order. Save it as .npy.")
    source = ArraySource(next(_unpacked(archive, [name], location)), location)
    return source.T if fortran else source


def _unpacked(archive: zipfile.ZipFile, names: Sequence[str], location: Location) -> Iterator[ScratchArray]:
    """One that was saved in Fortran order is transposed."""
    for name in names:
        header, scratch = member_header(archive, name), ScratchFile()
        if header.nbytes > (free := shutil.disk_usage(scratch.location.path).free):
            raise InputError(
                f"{location} unpacks to over {format_size(header.nbytes)}, and the scratch folder has "
                f"{format_size(free)} free. Set BIGPCA_SCRATCH to a larger one."
            )
        # zipfile inflates as many bytes of LZMA as it is asked to give, which can grow 7,000 times.
        size = 4096 if archive.getinfo(f"{name}.npy").compress_type == zipfile.ZIP_LZMA else 1 << 20
        with open_member(archive, name) as file:
            file.read(header.offset)
            written = 0
            while written <= header.nbytes and (piece := file.read(size)):
                scratch.write_at(written, np.frombuffer(piece, np.uint8))
                written += len(piece)
        if written != header.nbytes:
            raise ValueError(f"{name} is truncated, or longer than its shape")
        yield ScratchArray(scratch, header.shape[::-1] if header.fortran else header.shape, header.dtype)


def _batches(*arrays: ScratchArray) -> Iterator[Triples]:
    count, space = arrays[0].shape[0], Workspace()
    for start in range(0, count, BATCH):
        stop = min(start + BATCH, count)
        rows, columns, values = (np.empty(stop - start, array.dtype) for array in arrays)
        for array, out in zip(arrays, (rows, columns, values), strict=True):
            array.read((slice(start, stop),), out, space)
        yield rows, columns, values
