"""The headers of .npy data, in a file or in a member of a zip file, checked against the bytes that are there."""

from __future__ import annotations

import io
import math
import os
import tokenize
import zipfile
import zlib
from typing import IO, NamedTuple

import numpy as np

# What NumPy's parser and zipfile raise on damaged bytes.
UNREADABLE = (
    *(ValueError, LookupError, TypeError, ArithmeticError, EOFError, RuntimeError),
    *(SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)
_LONGEST_HEADER = 10_012  # NumPy has this limit too, but first reads as much as a header claims.
_MOST_INFLATION = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}  # Deflate can do no better.


class Header(NamedTuple):
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype
    offset: int  # Of the entries.

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def read_header(file: IO[bytes], size: int) -> Header:
    """That of a `file` of `size` bytes. Raises one of UNREADABLE unless its entries fill the rest exactly."""
    start = io.BytesIO(file.read(_LONGEST_HEADER))
    short = np.lib.format.read_magic(start) == (1, 0)
    parse = np.lib.format.read_array_header_1_0 if short else np.lib.format.read_array_header_2_0
    header = Header(*parse(start), start.tell())
    if any(type(length) is not int or length < 0 for length in header.shape):
        raise ValueError(f"its shape is {header.shape}")
    if (needed := header.offset + header.nbytes) != size and not header.dtype.hasobject:
        fault = "is truncated" if size < needed else "holds more than one array of its shape"
        raise ValueError(f"it {fault}: {header.shape} takes {needed:,} bytes, and it has {size:,}")
    return header


def member_header(archive: zipfile.ZipFile, name: str) -> Header:
    """That of the array `name` in a .npz file. No more than the header is inflated."""
    member = archive.getinfo(f"{name}.npy")
    if member.compress_type not in _MOST_INFLATION:
        raise ValueError(f"{name} is compressed in another way than NumPy's")
    assert archive.fp
    rest = archive.fp.seek(0, os.SEEK_END) - member.header_offset
    most = _MOST_INFLATION[member.compress_type] * min(member.compress_size, rest)
    if member.header_offset < 0 or member.file_size > most:
        raise ValueError(f"{name} claims {member.file_size:,} bytes, which the file cannot hold")
    with archive.open(member) as file:
        return read_header(file, member.file_size)


def read_member(archive: zipfile.ZipFile, name: str, most: int) -> np.ndarray:
    """The array `name`, if it takes no more than `most` bytes."""
    if (header := member_header(archive, name)).nbytes > most:
        raise ValueError(f"{name} is too large, at the shape {header.shape}")
    with archive.open(f"{name}.npy") as file:
        return np.lib.format.read_array(file, allow_pickle=False)
