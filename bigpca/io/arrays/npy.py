"""NumPy's .npy files, and the files behind memory maps."""

from __future__ import annotations

import mmap
from typing import Any

import numpy as np

from bigpca.errors import InputError, brief
from bigpca.io.arrays.base import ArraySource, MemorySource, PlainArray, matrix_shape
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.io.npy_format import UNREADABLE, read_header
from bigpca.io.source import Source
from bigpca.notes import Note
from bigpca.words import counted


def open_file(location: Location, limits: ReadLimits) -> Source:
    """Open a .npy file, after checking its header against its size."""
    with location.open() as file:
        size = location.size()
        try:
            header = read_header(file, size, padded=True)
        except InputError:
            raise
        except UNREADABLE as error:
            raise InputError(
                f"{location} is not a .npy file, or is damaged ({brief(error)}). Copy it, or write it again with one "
                "numpy.save."
            ) from error
    source = _plain(location, header.offset, header.shape, header.dtype, header.fortran)
    padding = size - header.offset - header.nbytes
    if padding:
        source = source.with_notes(Note(f"Passed over {counted(padding, 'byte')} of padding after the array."))
    return source


def from_memmap(array: np.memmap, limits: ReadLimits) -> Source:
    """Open the file behind a contiguous memory map, since pages that are read through the map count as memory."""
    whole: Any = array
    while isinstance(whole.base, np.memmap):
        whole = whole.base
    location = Location.of(array.filename) if array.filename else None
    if location is None or not location.exists():
        return MemorySource(array)
    if not isinstance(whole.base, mmap.mmap) or array.mode == "c" or not array.flags.forc:
        return MemorySource(array).with_metadata(behind=(location.path,))
    whole.flush()
    offset = whole.offset + array.ctypes.data - whole.ctypes.data
    return _plain(location, offset, array.shape, array.dtype, not array.flags.c_contiguous)


def _plain(location: Location, offset: int, shape: tuple[int, ...], dtype: np.dtype, fortran: bool) -> Source:
    """Open an uncompressed array, in C or Fortran order, at `offset` in a file."""
    samples, features = matrix_shape(shape, dtype, location)
    if fortran:
        source = ArraySource(PlainArray(location, offset, (features, samples), dtype), location).T
        if len(shape) > 2:  # Features are always flattened in C order.
            source = source.select(features=np.arange(features).reshape(shape[:0:-1]).T.ravel())
    else:
        source = ArraySource(PlainArray(location, offset, (samples, features), dtype), location)
    return source.with_metadata(feature_shape=shape[1:] if len(shape) > 2 else None)
