"""The .npz files of scipy.sparse.save_npz, and of numpy.savez."""

from __future__ import annotations

import shutil
import zipfile
from collections.abc import Iterator

import numpy as np

from bigpca.blocks.base import FEATURES, SAMPLES, Workspace
from bigpca.errors import InputError, brief
from bigpca.io.arrays.base import ArraySource, choose_key, matrix_shape
from bigpca.io.labels import as_text
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.io.npy_format import UNREADABLE, member_header, open_member, read_member
from bigpca.io.scratch import ScratchArray, ScratchFile
from bigpca.io.source import Source
from bigpca.io.sparse.compressed import SparseSource, check_lines
from bigpca.io.sparse.coo import BATCH, Triples, from_triples
from bigpca.resources import format_size


def open_file(location: Location, limits: ReadLimits, key: str | None = None) -> Source:
    """Open the sparse matrix, or the dense array named `key`. Large arrays are unpacked once, into scratch files."""
    try:
        with location.open() as file, zipfile.ZipFile(file) as archive:
            if {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist()) and key is None:
                return _open_sparse(archive, location, limits)
            return _open_dense(archive, key, location)
    except InputError:
        raise
    except UNREADABLE as error:
        raise InputError(f"{location} is not a .npz file, or is damaged ({brief(error)}). Write it again.") from error


def _open_sparse(archive: zipfile.ZipFile, location: Location, limits: ReadLimits) -> Source:
    """Return the CSR, CSC or COO matrix in `archive`. The headers are checked before anything large is unpacked."""
    form = as_text([read_member(archive, "format", 64).item()])[0]
    lengths = read_member(archive, "shape", 512)
    if lengths.dtype.kind not in "iu" or lengths.ndim != 1 or np.any(lengths < 0):
        raise ValueError(f"its shape is {lengths}")
    shape = tuple(lengths.tolist())
    if form not in ("csr", "csc", "coo") or len(shape) != 2:
        raise InputError(f"{location} holds a {len(shape)}-D {form} matrix. Save a 2-D one, after .tocsr().")
    names = ("row", "col", "data") if form == "coo" else ("indices", "data")
    *indices, data = (member_header(archive, name) for name in names)
    if len(data.shape) != 1 or any(index.shape != data.shape or index.dtype.kind not in "iu" for index in indices):
        raise ValueError("its indices are not whole numbers, one for each value")
    matrix_shape(shape, data.dtype, location)
    axis = FEATURES if form == "csc" else SAMPLES
    n_entries = data.shape[0]
    check_lines(shape[axis], n_entries, location)
    if form == "coo":
        batches = _coo_batches([_unpack(archive, name, location) for name in names])
        return from_triples(batches, shape, data.dtype.newbyteorder("="), location, limits)
    indptr = read_member(archive, "indptr", 8 * (shape[axis] + 1))
    if indptr[-1] != n_entries:
        raise ValueError(f"its indptr counts {indptr[-1]} entries, and it has {n_entries}")
    index, values = (_unpack(archive, name, location) for name in names)
    return SparseSource(values, index, indptr, shape, axis, location)


def _open_dense(archive: zipfile.ZipFile, key: str | None, location: Location) -> Source:
    """Return the array `key` in `archive`, or its only matrix of numbers."""
    names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    headers = {name: member_header(archive, name) for name in names}
    name = choose_key({name: h.shape for name, h in headers.items() if h.dtype.kind in "biuf"}, key, location)
    header = headers[name]
    if header.fortran and len(header.shape) > 2:
        raise InputError(f"{location} holds an array of over two dimensions in Fortran order. Save it as .npy.")
    source = ArraySource(_unpack(archive, name, location), location)
    return source.T if header.fortran else source


def _unpack(archive: zipfile.ZipFile, name: str, location: Location) -> ScratchArray:
    """Copy the array `name` to a scratch file. An array in Fortran order is returned transposed."""
    header = member_header(archive, name)
    scratch = ScratchFile()
    free = shutil.disk_usage(scratch.location.path).free
    if header.nbytes > free:
        raise InputError(
            f"{location} unpacks to over {format_size(header.nbytes)}, and the scratch folder has "
            f"{format_size(free)} free. Set BIGPCA_SCRATCH to a larger one."
        )
    # zipfile inflates as many bytes of LZMA as it is asked to give, which can grow 7,000 times.
    size = 4096 if archive.getinfo(f"{name}.npy").compress_type == zipfile.ZIP_LZMA else 1 << 20
    written = 0
    with open_member(archive, name) as file:
        file.read(header.offset)
        while written <= header.nbytes and (piece := file.read(size)):
            scratch.write_at(written, np.frombuffer(piece, np.uint8))
            written += len(piece)
    if written != header.nbytes:
        raise ValueError(f"{name} is truncated, or longer than its shape")
    return ScratchArray(scratch, header.shape[::-1] if header.fortran else header.shape, header.dtype)


def _coo_batches(arrays: list[ScratchArray]) -> Iterator[Triples]:
    """Yield the stored rows, columns and values, a batch of entries at a time."""
    n_entries = arrays[0].shape[0]
    space = Workspace()
    for start in range(0, n_entries, BATCH):
        stop = min(start + BATCH, n_entries)
        rows, columns, values = (np.empty(stop - start, array.dtype) for array in arrays)
        for array, out in zip(arrays, (rows, columns, values), strict=True):
            array.read((slice(start, stop),), out, space)
        yield rows, columns, values
