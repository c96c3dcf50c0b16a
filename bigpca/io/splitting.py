"""Splitting a large file, plain or compressed with bgzip or gzip, into pieces that threads read at the same time.

bgzip writes BGZF: a series of gzip members, called blocks, each of which states its own length and inflates alone.
"""

from __future__ import annotations

import gzip
import io
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from bigpca.blocks.base import Workspace

BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")  # An empty block.
_BLOCK_HEADER = struct.Struct("<4s6x6sH")  # The gzip magic, the name of the extra field, and the block's length less 1.
_BLOCK_MAGIC, _BLOCK_FIELD = BGZF_END[:4], BGZF_END[10:16]
_STEP = 1 << 20  # Bytes to read at once, so that they are parsed from the processor's cache.
_STEP_BEYOND = 1 << 14  # The first read beyond a piece's end, to finish its last line.
_LARGEST_BLOCK = 1 << 16
_NEWLINE = ord("\n")

_InflateError: type[Exception]
try:
    from isal import isal_zlib
    from isal.igzip import _GzipReader  # It inflates many blocks into a given buffer without taking the GIL.

    _InflateError = isal_zlib.error  # type: ignore[assignment]

    def _inflating(file: Any) -> Any:
        return _GzipReader(file, 2 * _LARGEST_BLOCK)

except ImportError:  # isal is not built for every processor.
    _InflateError = zlib.error

    def _inflating(file: Any) -> Any:
        return gzip.GzipFile(fileobj=file)


class Unlisted(Exception):
    """The file is damaged or unusual, so it is left to the library of its format."""


@dataclass(frozen=True)
class Piece:
    """`size` bytes of the contents of the file at `path`, which start at `offset` in the file as it is stored."""

    path: str
    offset: int
    size: int
    compressed: bool
    skip: int = 0  # Bytes at the start of the piece that are not wanted.

    def read(self, space: Workspace) -> np.ndarray:
        """Return the wanted bytes of the piece, in `space`."""
        data = space.array("piece", (self.size + 1,), np.uint8)  # Reading on makes the last block's checksum count.
        with self._open() as stream:
            if stream.readinto(data.data) < self.size:
                raise Unlisted
        return data[self.skip : self.size]

    def lines(self, space: Workspace) -> Iterator[np.ndarray]:
        """Yield the lines that follow the piece's newlines, as bytes in `space`, some whole lines at a time.

        The last such line ends in a later piece, so each line of the file but the first belongs to exactly one piece.
        """
        with self._open() as stream:
            yield from _lines(stream, self.skip, self.size, space)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with open(self.path, "rb", buffering=0) as file, _checked():
            file.seek(self.offset)
            yield _inflating(file) if self.compressed else file


@dataclass(frozen=True)
class InflatedPiece:
    """Whole lines of a gzip file, which can only be inflated from its start."""

    text: bytearray

    @property
    def size(self) -> int:
        return len(self.text)

    def lines(self, space: Workspace) -> Iterator[np.ndarray]:
        yield np.frombuffer(self.text, np.uint8)


def is_bgzf(start: bytes) -> bool:
    """Whether a file that begins with the 16 bytes `start` was compressed with bgzip."""
    return start[:4] == _BLOCK_MAGIC and start[12:14] == b"BC"


@contextmanager
def open_contents(path: str) -> Iterator[IO[bytes]]:
    """Open a file for reading from its start, inflated if it is gzip or BGZF."""
    with open(path, "rb") as file, _checked():
        yield io.BufferedReader(_inflating(file)) if file.peek(2)[:2] == BGZF_END[:2] else file


def split_lines(file: IO[bytes], header: int, size: int) -> Iterator[Piece | InflatedPiece]:
    """Yield pieces of about `size` bytes, whose lines are all that follow the `header` bytes of the file's contents.

    The header is whole lines, at least one. The position of the open `file` tells how far the pieces have come.
    """
    start = os.pread(file.fileno(), 16, 0)
    if is_bgzf(start):
        return split_bgzf(file, header - 1, size)
    if start[:2] == BGZF_END[:2]:
        return _inflated_pieces(file, header, size)
    return _pieces(file, _byte_runs(file, size), header - 1, compressed=False)


def split_bgzf(file: IO[bytes], skip: int, size: int) -> Iterator[Piece]:
    """Yield the contents of a BGZF file after `skip` bytes, in pieces of about `size` bytes."""
    return _pieces(file, _block_runs(file, size), skip, compressed=True)


def _pieces(file: IO[bytes], runs: Iterator[tuple[int, int]], skip: int, compressed: bool) -> Iterator[Piece]:
    for offset, length in runs:
        if length > skip:
            yield Piece(file.name, offset, length, compressed, skip)
        skip = max(0, skip - length)


@contextmanager
def _checked() -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, EOFError, _InflateError) as error:
        raise Unlisted from error


def _byte_runs(file: IO[bytes], size: int) -> Iterator[tuple[int, int]]:
    end = file.seek(0, os.SEEK_END)
    for offset in range(0, end, size):
        yield offset, file.seek(min(end, offset + size)) - offset


def _block_runs(file: IO[bytes], size: int) -> Iterator[tuple[int, int]]:
    """Yield the offset and inflated length of each run of BGZF blocks that holds about `size` bytes."""
    first = offset = length = 0
    while stored := os.pread(file.fileno(), _STEP + _LARGEST_BLOCK, offset):
        at, stop = 0, min(_STEP, len(stored))
        while at < stop:
            try:
                magic, field, last = _BLOCK_HEADER.unpack_from(stored, at)
                at += last + 1
                length += struct.unpack_from("<I", stored, at - 4)[0]
            except struct.error as error:
                raise Unlisted from error
            if magic != _BLOCK_MAGIC or field != _BLOCK_FIELD or length > size + _LARGEST_BLOCK:
                raise Unlisted
            if length >= size:
                file.seek(offset + at)
                yield first, length
                first, length = offset + at, 0
        offset += at
    file.seek(offset)
    yield first, length


def _inflated_pieces(file: IO[bytes], header: int, size: int) -> Iterator[InflatedPiece]:
    with _checked():
        contents = io.BufferedReader(_inflating(file))
        contents.read(header)
        while count := contents.readinto(text := bytearray(min(size, 4 * _STEP))):
            del text[count:]
            text += contents.readline()
            if text[-1] != _NEWLINE:
                text.append(_NEWLINE)
            yield InflatedPiece(text)


def _lines(stream: Any, skip: int, size: int, space: Workspace) -> Iterator[np.ndarray]:
    """Yield the lines that follow the newlines from byte `skip` to byte `size` of `stream`."""
    buffer = space.array("lines", (_STEP,), np.uint8)
    position = held = 0  # The bytes read so far, and those of an unfinished line at the start of the buffer.
    started = False
    while started or position < size:
        if held > len(buffer) // 2:
            unfinished, buffer = buffer[:held], space.array("lines", (2 * len(buffer),), np.uint8)
            buffer[:held] = unfinished
        beyond = position >= size
        wanted = max(_STEP_BEYOND, position - size) if beyond else size - position
        count = stream.readinto(buffer[held : held + wanted].data)
        if not count:
            if held:
                buffer[held] = _NEWLINE
                yield buffer[: held + 1]
            return
        start, end = 0, held + count
        if beyond and (stop := _after_first_newline(buffer, held, end)):
            yield buffer[:stop]
            return
        if not started:
            start = _after_first_newline(buffer, max(0, skip - position), end)
            started = start > 0
        position += count
        if started:
            stop = _after_last_newline(buffer, held, end)
            if stop > start:
                yield buffer[start:stop]
            if stop:
                buffer[: end - stop] = buffer[stop:end]
            held = end - stop


def _after_first_newline(buffer: np.ndarray, start: int, end: int) -> int:
    """The index after the first newline of `buffer[start:end]`, or 0 if it has none."""
    for at in range(start, end, _STEP_BEYOND):
        if found := buffer[at : min(end, at + _STEP_BEYOND)].tobytes().find(_NEWLINE) + 1:
            return at + found
    return 0


def _after_last_newline(buffer: np.ndarray, start: int, end: int) -> int:
    """The index after the last newline of `buffer[start:end]`, or 0 if it has none."""
    for at in reversed(range(start, end, _STEP_BEYOND)):
        if found := buffer[at : min(end, at + _STEP_BEYOND)].tobytes().rfind(_NEWLINE) + 1:
            return at + found
    return 0
