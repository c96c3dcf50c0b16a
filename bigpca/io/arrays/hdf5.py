"""HDF5 datasets as stored arrays. Common layouts are read directly (`chunked` says why), and others by h5py."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from bigpca.blocks.base import Workspace
from bigpca.errors import InputError, optional
from bigpca.io.arrays.base import Box, PlainArray, StoredArray, plain_chunk_shape, thread_state
from bigpca.io.arrays.chunked import ChunkedArray, Index, absence_notes, grid_shape, split_box
from bigpca.io.arrays.codecs import Coding
from bigpca.io.location import Address, Location, RemoteFile
from bigpca.io.metadata import SLOW_RATE
from bigpca.notes import Note

_SHUFFLE = h5py.h5z.FILTER_SHUFFLE
_COMPRESSORS = {h5py.h5z.FILTER_DEFLATE: "zlib", 32001: "blosc", 32015: "zstd"}  # By registered filter number.
_SNAPPY = 3  # Among Blosc's compressors. Numcodecs is built without it.
_SMALLEST_DIRECT_CHUNK = 16_384  # Bytes.
_MOST_DIRECT_CHUNKS = 1_000_000  # The addresses of all chunks go to every worker.
_DEEPEST_NESTING = 32  # Of virtual datasets within virtual datasets.
_CHUNKS_A_CALL = 256  # HDF5 builds several kilobytes of selections for each chunk of a read.
_CACHE_BYTES = 12_000_000  # HDF5's chunk cache, and the part of the chunk index that it has read.


@contextlib.contextmanager
def open_hdf5(location: Location) -> Iterator[h5py.File]:
    """Open the file read-only, even where locks are refused, as on some cluster file systems."""
    with contextlib.ExitStack() as stack:
        target = location.path if location.local else stack.enter_context(location.open())
        try:
            try:
                file = h5py.File(target, "r")
            except OSError as error:
                if "lock" not in str(error):
                    raise
                file = h5py.File(target, "r", locking=False)
        except OSError as error:
            raise InputError(f"Cannot open {location} as HDF5 ({error}). Copy or write it again.") from error
        with file:
            yield file


def hdf5_array(dataset: h5py.Dataset, location: Location) -> StoredArray:
    """Return `dataset`, which lies in the file at `location`, as a `StoredArray` that outlives the open file."""
    # At a URL, HDF5 follows a link to any other file into the same one, under the other's name.
    if not location.local and RemoteFile.__name__ not in dataset.file.filename:
        raise _not_by_url(f"{dataset.name} in {location}")
    home = Location.of(dataset.file.filename) if location.local else location  # They differ past an external link.
    try:
        array = _direct_reader(dataset, home) or LibraryArray(dataset, home)
    except (OSError, RuntimeError) as error:
        raise _damaged(home, error) from error
    if home != location:
        array.linked = (home, *array.linked)
    return array


def _direct_reader(dataset: h5py.Dataset, location: Location) -> StoredArray | None:
    """Return a reader that needs no h5py, or None if the layout is not one of the following.

    Entries are booleans, integers or floats, stored as NumPy holds them. They are contiguous in the file, or in chunks
    that all went through the same filters: an optional shuffle, then at most one of _COMPRESSORS.
    """
    if dataset.dtype.kind not in "biuf" or dataset.id.get_type() != h5py.h5t.py_create(dataset.dtype, logical=True):
        return None
    if not dataset.chunks:
        offset = dataset.id.get_offset() if dataset.id.get_storage_size() and not dataset.external else None
        return None if offset is None else PlainArray(location, offset, dataset.shape, dataset.dtype)
    filters = _filters(dataset)
    shuffled = filters[:1] == [_SHUFFLE]
    after_shuffle = 1 if shuffled else 0
    rest = [_COMPRESSORS.get(code) for code in filters[after_shuffle:]]
    if len(rest) > 1 or None in rest or math.prod(grid_shape(dataset.shape, dataset.chunks)) > _MOST_DIRECT_CHUNKS:
        return None
    if rest == ["blosc"] and dataset.id.get_create_plist().get_filter(after_shuffle)[2][6:] == (_SNAPPY,):
        return None
    coding = Coding(dataset.chunks, dataset.dtype, shuffled=shuffled, compressor=next(iter(rest), None))
    # HDF5 gathers small chunks faster than a loop in Python, but hands on stale memory if one decodes to too little.
    small = coding.size < _SMALLEST_DIRECT_CHUNK or dataset.chunks[-1] == 1 < dataset.shape[-1]
    if (location.local and coding.plain and small) or not hasattr(dataset.id, "chunk_iter"):
        return None
    extents = _extents(dataset, location)
    if extents is None or (filters and _may_have_unfiltered_edges(dataset, extents[..., 1], coding.size)):
        return None
    return _DirectChunks(dataset, location, coding, extents)


def _may_have_unfiltered_edges(dataset: h5py.Dataset, sizes: np.ndarray, unfiltered_size: int) -> bool:
    """Whether partial chunks may be stored without filters. h5py does not show that option, but their sizes do."""
    ragged = (axis for axis, size in enumerate(dataset.chunks) if dataset.shape[axis] % size)
    return any(np.any(sizes.take(-1, axis) == unfiltered_size) for axis in ragged)


def _filters(dataset: h5py.Dataset) -> list[int]:
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(number)[0] for number in range(properties.get_nfilters())]


def _extents(dataset: h5py.Dataset, location: Location) -> np.ndarray | None:
    """Return the offset and size of each chunk, with zeros for absent ones, or None if they cannot be relied on."""
    chunks = dataset.chunks
    grid = grid_shape(dataset.shape, chunks)
    extents = np.zeros((*grid, 2), np.int64)

    def record(chunk: Any) -> bool | None:
        index = tuple(start // size for start, size in zip(chunk.chunk_offset, chunks, strict=True))
        if chunk.filter_mask or any(number >= count for number, count in zip(index, grid, strict=True)):
            return True
        extents[index] = chunk.byte_offset, chunk.size
        return None

    if dataset.id.chunk_iter(record):
        return None
    # Versions of HDF5 differ in whether offsets count the user block, and in files of the newer format misplace the
    # chunks of a dataset that grows along a later axis. Looking a chunk up by its place has neither fault.
    growing = [axis for axis, most in enumerate(dataset.maxshape) if most is None]
    sideways = len(growing) == 1 and growing[0] > 0
    if sideways and h5py.h5o.get_info(dataset.id).hdr.version > 1:
        return None
    if (sideways or dataset.file.userblock_size) and not _extents_agree(dataset, location, extents):
        return None
    return extents


def _extents_agree(dataset: h5py.Dataset, location: Location, extents: np.ndarray) -> bool:
    """Whether a few of the written chunks hold, at their `extents`, the bytes that HDF5 finds for them."""
    written = np.argwhere(extents[..., 1])
    if not len(written):
        return True
    last = len(written) - 1
    with location.open() as file:
        for index in written[np.unique([0, min(1, last), len(written) // 2, last])]:
            try:
                _, expected = dataset.id.read_direct_chunk(tuple(index * dataset.chunks))
            except (OSError, RuntimeError):
                return False
            offset, size = extents[*index]
            file.seek(offset)
            if file.read(size) != expected:
                return False
    return True


def _absence_notes(dataset: h5py.Dataset, written: int) -> tuple[Note, ...]:
    total = math.prod(grid_shape(dataset.shape, dataset.chunks)) if dataset.chunks else 1
    reason = "They were never written: check that the program that made the file ran to its end."
    return absence_notes(written, total, dataset.fillvalue, reason)


def _damaged(location: Location | None, cause: object) -> InputError:
    return InputError(f"{location or 'The HDF5 file'} is damaged ({cause}). Copy or write it again.")


class _DirectChunks(ChunkedArray):
    """A chunked dataset that is read without h5py, from a table of where its chunks lie."""

    def __init__(self, dataset: h5py.Dataset, location: Location, coding: Coding, extents: np.ndarray) -> None:
        super().__init__(location, dataset.shape, dataset.dtype, coding, dataset.fillvalue)
        self.extents = extents
        self.records = _absence_notes(dataset, int(np.count_nonzero(extents[..., 0])))

    def address(self, index: Index, space: Workspace) -> Address | None:
        offset, size = self.extents[index].tolist()
        return Address("", offset, size) if offset else None


class LibraryArray(StoredArray):
    """A dataset that h5py reads. Without a `location` it stays open, and can be read in this process only."""

    def __init__(self, dataset: h5py.Dataset, location: Location | None) -> None:
        self.location = location
        self.key, self.shape, self.dtype, self.chunks = dataset.name, dataset.shape, dataset.dtype, dataset.chunks
        self.dataset = None if location else dataset
        self.filters = _filters(dataset)
        self.chunk_shape = dataset.chunks or plain_chunk_shape(self.shape, self.dtype)
        caches = min(_CACHE_BYTES, 2_000_000 + dataset.nbytes)
        self.rate = SLOW_RATE
        self.scratch = 4 * math.prod(self.chunk_shape) * self.dtype.itemsize + caches
        if location and not location.local:
            self._allow_for_latency()
        self.linked = _linked_files(dataset, location)
        if dataset.is_virtual:
            self.records = _unmapped_notes(dataset)
        elif dataset.size and not dataset.external:
            written = dataset.id.get_num_chunks() if dataset.chunks else bool(dataset.id.get_storage_size())
            self.records = _absence_notes(dataset, written)

    def read(self, box: Box, out: np.ndarray, space: Workspace) -> None:
        if not out.size:
            return
        if not all(h5py.h5z.filter_avail(code) for code in self.filters):
            optional("hdf5plugin", "formats", f"The compression of {self.location}")
        with contextlib.ExitStack() as stack:
            dataset: Any = stack.enter_context(open_hdf5(self.location))[self.key] if self.location else self.dataset
            if self.linked and thread_state(space).get("linked") != self.linked:  # This machine may lack them.
                thread_state(space)["linked"] = _linked_files(dataset, self.location)
            if self.records and self.dtype.kind in "biuf":  # HDF5 can be told to leave unwritten parts of `out` alone.
                out[...] = dataset.fillvalue
            try:
                for part, place in split_box(box, self.chunks or self.shape, _CHUNKS_A_CALL):
                    dataset.read_direct(out, part, place)
            except OSError as error:
                if unknown := [code for code in self.filters if not h5py.h5z.filter_avail(code)]:
                    raise InputError(
                        f"{self.location} is compressed with the HDF5 filter {unknown[0]}, which is not installed. "
                        "Put its plugin in a folder named by HDF5_PLUGIN_PATH."
                    ) from error
                raise _damaged(self.location, error) from error


def _linked_files(dataset: h5py.Dataset, location: Location | None, depth: int = 0) -> tuple[Location, ...]:
    """Return the other files of a virtual or externally stored dataset and of its parts, or raise if one is missing."""
    if not (dataset.is_virtual or dataset.external):
        return ()
    what = f"{dataset.name} in {location or 'the HDF5 file'}"
    if depth > _DEEPEST_NESTING:
        raise InputError(f"{what} is virtual, and seems to be a part of itself. Write it again.")
    sources = dataset.virtual_sources() if dataset.is_virtual else []
    if location and not location.local and (dataset.external or any(source.file_name != "." for source in sources)):
        raise _not_by_url(what)
    found = _raw_files(dataset, what)
    for name, key in dict.fromkeys((source.file_name, source.dset_name) for source in sources):
        if "%b" in name + key:  # A pattern: the dataset ends where its parts do.
            found += _numbered_files(name, dataset, what)
            continue
        file = None if name == "." else _find_linked(name, "HDF5_VDS_PREFIX", dataset, what, beside=True)
        with open_hdf5(file) if file else contextlib.nullcontext(dataset.file) as source:
            if not isinstance(source.get(key), h5py.Dataset):
                raise InputError(f"{what} is virtual, and its part {key} is missing from {file or 'it'}. Restore it.")
            found += [file] if file else []
            found += _linked_files(source[key], file or location, depth + 1)
    return tuple(dict.fromkeys(found))


def _numbered_files(pattern: str, dataset: h5py.Dataset, what: str) -> list[Location]:
    """Return the files that a virtual dataset names by `pattern`, in which %b counts from 0 until one is absent."""
    found: list[Location] = []
    names = (pattern.replace("%b", str(number)) for number in itertools.count()) if "%b" in pattern else [pattern]
    with contextlib.suppress(InputError):
        for name in names:
            found.append(_find_linked(name, "HDF5_VDS_PREFIX", dataset, what, beside=True))
    return found


def _not_by_url(what: str) -> InputError:
    return InputError(f"{what} is kept in other files, which HDF5 cannot follow a URL to. Download them all.")


def _unmapped_notes(dataset: h5py.Dataset) -> tuple[Note, ...]:
    """Return a note if the parts of a virtual dataset do not cover it."""
    if None in dataset.maxshape:  # The parts may be unbounded too.
        return ()
    absent = dataset.size - sum(source.vspace.get_select_npoints() for source in dataset.virtual_sources())
    if absent <= 0:
        return ()
    text = f"Entries of the virtual dataset {dataset.name} that no file holds, and read as {dataset.fillvalue}"
    return (Note(f"{text}: {absent:,}.", "change"),)


def _raw_files(dataset: h5py.Dataset, what: str) -> list[Location]:
    """Return the files of an externally stored dataset, or raise if one is too short."""
    found = []
    rest = dataset.nbytes
    for name, offset, size in dataset.external or []:
        if share := min(size, rest):
            found.append(_find_linked(name, "HDF5_EXTFILE_PREFIX", dataset, what, beside=False))
            if found[-1].size() < offset + share:
                raise InputError(f"{found[-1]}, which holds {what}, is truncated. Copy or write it again.")
            rest -= share
    return found


def _find_linked(name: str, variable: str, dataset: h5py.Dataset, what: str, beside: bool) -> Location:
    """Find `name` as HDF5 does: by the environment `variable`, and for virtual datasets `beside` the dataset's file."""
    home = os.path.dirname(os.path.abspath(dataset.file.filename))
    prefixes = [part.replace("${ORIGIN}", home) for part in os.environ.get(variable, "").split(os.pathsep) if part]
    folders = [*prefixes, home, ""] if beside else prefixes or [""]
    short = os.path.basename(name) if beside and os.path.isabs(name) else name
    candidates = [os.path.join(folder, short) for folder in folders]
    if os.path.isabs(name):
        candidates.insert(0, name)
    for path in candidates:
        if os.path.isfile(path):
            return Location.of(path)
    raise InputError(f"{name}, which holds a part of {what}, is missing. Restore it, or set {variable} to its folder.")
