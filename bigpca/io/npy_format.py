"""The headers of .npy data, in a file or in a member of a zip file, checked against the bytes that are there.

NumPy parses the headers and reads the arrays. By itself it allocates whatever size a damaged header declares, and
ignores the entries that a header leaves out, so this module checks the sizes first.
"""

from __future__ import annotations

import bz2
import copy
import io
import lzma
import math
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np

# What NumPy's parser and zipfile raise on damaged bytes.
UNREADABLE = (
    *(ValueError, LookupError, TypeError, ArithmeticError, EOFError, RuntimeError),
    *(SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)
_LONGEST_HEADER = 10_012  # NumPy has this limit too, but first reads as much as a header declares.
_MOST_PADDING = 1 << 20
_MOST_INFLATION = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}  # Deflate can do no better. Others have no bound.


class Header(NamedTuple):
    """What a .npy header says of its array."""

    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype
    offset: int  # Where the entries start.

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def read_header(file: IO[bytes], size: int, padded: bool = False) -> Header:
    """Read the header of a `file` of `size` bytes. Raise one of UNREADABLE unless the entries fill the rest exactly.

    If it may be `padded`, zeros or white space can follow the entries. Other bytes could be entries that it omits.
    """
    start = io.BytesIO(file.read(_LONGEST_HEADER))
    short = np.lib.format.read_magic(start) == (1, 0)
    parse = np.lib.format.read_array_header_1_0 if short else np.lib.format.read_array_header_2_0
    header = Header(*parse(start), start.tell())
    if any(type(length) is not int or length < 0 for length in header.shape):
        raise ValueError(f"its shape is {header.shape}")
    needed = header.offset + header.nbytes
    if needed == size or header.dtype.hasobject:
        return header
    if padded and needed < size <= needed + _MOST_PADDING:
        file.seek(needed)
        if not file.read(size - needed).strip(b"\0 \r\n"):
            return header
    fault = "is truncated" if size < needed else "has other data after its array"
    raise ValueError(f"it {fault}: {header.shape} takes {needed:,} bytes, and it has {size:,}")


def member_header(archive: zipfile.ZipFile, name: str) -> Header:
    """Read the header of the array `name` in a .npz file. Little more than the header is inflated."""
    member = archive.getinfo(f"{name}.npy")
    assert archive.fp
    rest = archive.fp.seek(0, os.SEEK_END) - member.header_offset
    most = _MOST_INFLATION.get(member.compress_type, math.inf) * min(member.compress_size, rest)
    if member.header_offset < 0 or member.file_size > most:
        raise ValueError(f"{name} claims {member.file_size:,} bytes, which the file cannot hold")
    with open_member(archive, name) as file:
        return read_header(file, member.file_size)


@contextmanager
def open_member(archive: zipfile.ZipFile, name: str) -> Iterator[IO[bytes]]:
    """Open the array `name`. bzip2 is streamed here, because zipfile would inflate it without a bound."""
    member = copy.copy(archive.getinfo(f"{name}.npy"))
    bzip2 = member.compress_type == zipfile.ZIP_BZIP2
    if bzip2:
        member.compress_type, member.file_size = zipfile.ZIP_STORED, member.compress_size
        del member.CRC  # bzip2 has checksums of its own.
    with archive.open(member) as file:
        yield bz2.BZ2File(file) if bzip2 else file


def read_member(archive: zipfile.ZipFile, name: str, most: int) -> np.ndarray:
    """Read the array `name`, or raise if it takes more than `most` bytes."""
    header = member_header(archive, name)
    if header.nbytes > most:
        raise ValueError(f"{name} is too large, at the shape {header.shape}")
    with open_member(archive, name) as file:
        return np.lib.format.read_array(file, allow_pickle=False)
