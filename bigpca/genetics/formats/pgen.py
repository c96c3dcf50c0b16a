"""PLINK 2 genotypes: a .pgen file with its .pvar and .psam, read by pgenlib.

The records of rare variants are lists of carriers, and are decoded here into lists, on all threads. pgenlib reads
those only one at a time, under Python's lock. It is given every other record, and any that seems damaged.
"""

from __future__ import annotations

import copy
import os
import struct
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bigpca.blocks.base import EVERY, FEATURES, FLOAT32, Block, Workspace, ceil_div
from bigpca.blocks.dense import DenseBlock
from bigpca.blocks.packing import CALLS_AT_ONCE, pack_counts
from bigpca.errors import InputError, optional
from bigpca.genetics.formats.bed import PackedSource, packed_storage, packed_width, usable_variants
from bigpca.genetics.formats.plink_tables import read_autosomes, read_samples, read_variants, sibling
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.io.metadata import COMPRESSED_RATE, PLAIN_RATE, Storage, Tile, Traits
from bigpca.io.source import Source

# From the specification of the format. The third byte of a file is its storage mode.
_FIXED_WIDTH_DOSAGE_MODES = (0x03, 0x04)
_VARIABLE_WIDTH_MODE = 0x10  # From this mode on, a header gives each record's type.
_SEPARATE_HEADER_MODE = 0x20  # From this mode on, that header is in a .pgi file.
_HEADER_BLOCK = 2**16  # Variants whose record types and lengths stand together.
_DOSAGE_BITS = 0x60  # Of a record type.
_MULTIALLELIC_BIT = 0x08
# For the three lowest bits of a record type: the .bed code of the samples that its list leaves out, or `_NO_LIST`.
_NO_LIST = 4
_USUAL_CODES = np.array([_NO_LIST] * 4 + [3, _NO_LIST, 0, 1], np.uint8)
_SAMPLES_A_BYTE = 24  # A record with more than a byte for so many samples lists too many carriers to be rare.
_WINDOW = 2**18  # Lists that start within the same so many bytes of the file are read together.
_FEWEST_CALLS = 1_000_000  # In a smaller file, lists save less time than it takes to load their kernels.

# Each reader holds its file open, so only the pools of the files that were read last keep their idle readers.
_MOST_OPEN_FILES = 24
_recent_pools: deque[list[Any]] = deque()
_recent_lock = threading.Lock()


def open_file(location: Location, limits: ReadLimits) -> Source:
    """Open the set of files of which `location` is the .pgen, the .pvar or the .psam."""
    pgen = sibling(location, ".pgen")
    if not pgen.local:
        raise InputError(f"A .pgen file cannot be read from a URL. Download {pgen.name} with its .pvar and .psam.")
    if not pgen.exists():
        raise InputError(f"{pgen} is missing. PLINK 2 genotypes are a .pgen file with its .pvar and .psam beside it.")
    optional("pgenlib", "genetics", f"Reading {pgen.name}")
    pvar = _find_table(location, ".pvar", ".pvar.zst", ".bim")
    psam = _find_table(location, ".psam", ".fam")
    autosomes = read_autosomes(pvar, limits)
    samples, variants = read_samples(psam, limits), read_variants(pvar, limits)
    commas = np.strings.count(variants["ALT"], ",")
    extra_alleles = {int(variant): int(commas[variant]) for variant in np.flatnonzero(commas)}
    readers = _ReaderPool(pgen, len(samples["IID"]), len(commas), extra_alleles)
    with readers.borrow():  # Opening a reader checks the header against the two tables.
        source = _Dosages(readers) if _has_dosages(pgen) else _Calls(readers)
    source = source.with_metadata(samples, files=(pgen, pvar, psam), autosomes=autosomes)
    return usable_variants(source, variants, commas > 0)


def _find_table(location: Location, *suffixes: str) -> Location:
    """`location` if it has one of `suffixes`, or else its first sibling with one of them that exists."""
    if location.name.endswith(suffixes):
        return location
    tables = [sibling(location, suffix) for suffix in suffixes]
    return next((table for table in tables if table.exists()), tables[0])


def _storage_mode(pgen: Location) -> int:
    with pgen.open() as file:
        return file.read(3)[2]


def _header_blocks(pgen: Location) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield each block of the header: where its first record starts, and its records' types and lengths.

    Nothing is yielded for a file whose header is of another kind.
    """
    mode = _storage_mode(pgen)
    if mode < _VARIABLE_WIDTH_MODE:
        return
    with open(f"{pgen.path}.pgi" if mode >= _SEPARATE_HEADER_MODE else pgen.path, "rb") as file:
        variants, _, control = struct.unpack("<3xIIB", file.read(12))
        if control & 15 >= 8:
            return
        length_bytes = (control & 3) + 1
        allele_count_bytes = control >> 4 & 3
        has_reference_flags = control >> 6 == 3
        offsets = np.frombuffer(file.read(8 * ceil_div(variants, _HEADER_BLOCK)), "<i8")
        for offset, start in zip(offsets.tolist(), range(0, variants, _HEADER_BLOCK), strict=True):
            count = min(_HEADER_BLOCK, variants - start)
            types = np.frombuffer(file.read(count if control & 4 else ceil_div(count, 2)), np.uint8)
            if not control & 4:  # Two to a byte.
                types = np.column_stack([types & 15, types >> 4]).ravel()[:count]
            lengths = np.zeros((count, 4), np.uint8)
            lengths[:, :length_bytes] = np.frombuffer(file.read(count * length_bytes), np.uint8).reshape(count, -1)
            yield offset, types, lengths.view("<u4")[:, 0].astype(np.int64)
            flag_bytes = ceil_div(count, 8) if has_reference_flags else 0
            file.seek(count * allele_count_bytes + flag_bytes, os.SEEK_CUR)


def _has_dosages(pgen: Location) -> bool:
    """Whether any record has dosages. pgenlib does not tell, so this reads the record types in the header."""
    if _storage_mode(pgen) in _FIXED_WIDTH_DOSAGE_MODES:
        return True
    return any((types & _DOSAGE_BITS).any() for _, types, _ in _header_blocks(pgen))


class _ListIndex(NamedTuple):
    """For each variant, the `usual` code of its record if that is a short list, or else `_NO_LIST`.

    The record of variant v is the bytes from `offsets[v]` to `offsets[v + 1]`.
    """

    usual: np.ndarray
    offsets: np.ndarray


def _index_lists(pgen: Location, samples: int, variants: int) -> _ListIndex | None:
    """The index of a file's short lists, or None if it has too few to gain by them."""
    if samples * variants < _FEWEST_CALLS:
        return None
    usual, offsets = np.full(variants, _NO_LIST, np.uint8), np.zeros(variants + 1, np.int64)
    start = 0
    for offset, types, lengths in _header_blocks(pgen):
        stop = start + len(types)
        if offset < 0 or (start and offset != offsets[start]):
            return None
        short = (lengths * _SAMPLES_A_BYTE <= samples) & (types & _MULTIALLELIC_BIT == 0)
        usual[start:stop] = np.where(short, _USUAL_CODES[types & 7], _NO_LIST)
        offsets[start], offsets[start + 1 : stop + 1] = offset, offset + np.cumsum(lengths)
        start = stop
    return _ListIndex(usual, offsets) if 4 * np.count_nonzero(usual != _NO_LIST) > variants else None


class _ReaderPool:
    """The pgenlib readers of one file, each lent to one thread at a time.

    `extra_alleles` maps each multi-allelic variant to its number of ALT alleles after the first.
    """

    def __init__(self, location: Location, samples: int, variants: int, extra_alleles: dict[int, int]) -> None:
        self.location = location
        self.samples, self.variants = samples, variants
        self.extra_alleles = extra_alleles
        self.reader_bytes = 17 * variants + 200 * samples  # One reader's index of the records, and its buffers.
        self._idle: list[Any] = []
        weakref.finalize(self, self._idle.clear)

    def __reduce__(self) -> tuple[Any, ...]:
        return _ReaderPool, (self.location, self.samples, self.variants, self.extra_alleles)

    @cached_property
    def lists(self) -> _ListIndex | None:
        with self.borrow():  # pgenlib checks the header first.
            return _index_lists(self.location, self.samples, self.variants)

    @contextmanager
    def borrow(self) -> Iterator[Any]:
        """Lend a reader for the block, and turn pgenlib's errors into an `InputError`."""
        try:
            try:
                reader = self._idle.pop()
            except IndexError:
                reader = self._open()
            yield reader
        except RuntimeError as error:
            cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
            raise InputError(
                f"Cannot read {self.location} as {self.samples:,} samples × {self.variants:,} variants: "
                f"{' '.join(cause.split()).rstrip('.')}. It is damaged, or its .pvar or .psam is another data set's."
            ) from None
        self._idle.append(reader)
        with _recent_lock:
            if not any(idle is self._idle for idle in _recent_pools):
                _recent_pools.append(self._idle)
                if len(_recent_pools) > _MOST_OPEN_FILES:
                    _recent_pools.popleft().clear()

    def _open(self) -> Any:
        pgenlib = optional("pgenlib", "genetics", f"Reading {self.location.name}")
        offsets = None
        if self.extra_alleles:  # pgenlib then needs the index of each variant's first allele among all alleles.
            alleles = np.full(self.variants + 1, 2, np.uintp)
            alleles[0] = 0
            alleles[np.array(list(self.extra_alleles)) + 1] += np.array(list(self.extra_alleles.values()), np.uintp)
            offsets = alleles.cumsum()
        return pgenlib.PgenReader(os.fsencode(self.location.path), self.samples, self.variants, None, offsets)


class _Records(Source):
    """The variants `index` of a file. Selecting variants only changes `index`, so no other record is decoded."""

    def __init__(self, readers: _ReaderPool, storage: Storage) -> None:
        self.readers = readers
        self.index = np.arange(readers.variants, dtype=np.uint32)
        self.storage = replace(storage, rate=COMPRESSED_RATE, scratch=readers.reader_bytes + 4 * CALLS_AT_ONCE)
        self.traits = Traits(files=(readers.location,), field="genotypes")

    def _subset(self, axis: int, index: np.ndarray) -> Source:
        if axis != FEATURES:
            return super()._subset(axis, index)
        subset = copy.copy(self)
        subset.index = self.index[index]
        subset.storage = replace(self.storage, shape=(self.shape[0], len(index)))
        return subset


class _Calls(_Records, PackedSource):
    """The calls of a file that has no dosages, packed as they are read."""

    def __init__(self, readers: _ReaderPool) -> None:
        super().__init__(readers, packed_storage(readers.samples, readers.variants))
        self._count_lists()

    def _count_lists(self) -> None:
        """State in `storage` the time that lists save, and the memory that they take."""
        readers = self.readers
        if readers.lists is not None:
            unlisted = np.count_nonzero(readers.lists.usual[self.index] == _NO_LIST) / max(1, len(self.index))
            rate = COMPRESSED_RATE / max(unlisted, COMPRESSED_RATE / PLAIN_RATE) if unlisted < 0.5 else COMPRESSED_RATE
            index_bytes = sum(array.nbytes for array in readers.lists)
            scratch = readers.reader_bytes + 4 * CALLS_AT_ONCE + index_bytes + 2 * _WINDOW
            self.storage = replace(self.storage, rate=rate, scratch=scratch, copies=2)

    def _subset(self, axis: int, index: np.ndarray) -> Source:
        subset = super()._subset(axis, index)
        if isinstance(subset, _Calls):
            subset._count_lists()
        return subset

    def read(self, tile: Tile, space: Workspace) -> Block:
        block = self._read_lists(self.index[tile.columns], space)
        return super().read(tile, space) if block is None else block.take(tile.rows, EVERY)

    def _read_lists(self, index: np.ndarray, space: Workspace) -> Block | None:
        """The variants `index` as a `CarrierBlock`. None if too few are rare, or they are out of order or damaged."""
        from bigpca.blocks.kernels.pgen import read_lists  # Numba is loaded only when genotypes are read.
        from bigpca.blocks.packed import COMMON, CarrierBlock, worth_listing

        lists, samples = self.readers.lists, self.shape[0]
        if lists is None or np.any(index[1:] < index[:-1]):
            return None
        usual = lists.usual[index]
        is_rare = usual != _NO_LIST
        rare, common = index[is_rare], index[~is_rare]
        firsts, stops = lists.offsets[rare], lists.offsets[rare + 1]
        most = int((stops - firsts).sum())  # A carrier takes at least a byte.
        if not worth_listing(samples, len(index), len(common), most):
            return None
        carriers, lengths = space.array("read", (most,), np.uint32), np.zeros(len(rare), np.int64)
        count = 0
        for a, b in pairwise([0, *np.flatnonzero(np.diff(firsts // _WINDOW)) + 1, len(rare)]):
            start, size = int(firsts[a]), int(stops[b - 1] - firsts[a])
            data = np.frombuffer(self.readers.location.read(start, size) or b"", np.uint8)
            if len(data) < size:
                return None
            records = data, firsts[a:b] - start, stops[a:b] - start, lists.usual[rare[a:b]]
            found = read_lists(*records, samples, lengths[a:b], carriers[count:])
            if found < 0:
                return None
            count += found
        starts = np.zeros(len(index) + 1, np.int64)
        starts[1:][is_rare] = lengths
        usual[~is_rare] = COMMON
        codes = np.empty((len(common), packed_width(samples)), np.uint8)
        self._fill(common, codes, space)
        return CarrierBlock(codes, usual, starts.cumsum(), carriers[:count].copy(), samples, space)

    def fill(self, variants: slice, codes: np.ndarray, space: Workspace) -> None:
        self._fill(self.index[variants], codes, space)

    def _fill(self, index: np.ndarray, codes: np.ndarray, space: Workspace) -> None:
        step = max(1, CALLS_AT_ONCE // self.shape[0])
        codes[:] = 0
        with self.readers.borrow() as reader:
            for start in range(0, len(index), step):
                batch = index[start : start + step].copy()  # pgenlib refuses arrays that are read-only.
                counts = space.array("counts", (len(batch), self.shape[0]), np.int8)
                reader.read_list(batch, counts)
                pack_counts(counts, codes[start : start + step], space)


class _Dosages(_Records):
    """Dosages where the file has them and calls elsewhere, with NaN where it has neither."""

    def __init__(self, readers: _ReaderPool) -> None:
        shape = readers.samples, readers.variants
        super().__init__(readers, Storage(shape, FLOAT32, (readers.samples, 1), axes=(FEATURES,), copies=1.25))

    def read(self, tile: Tile, space: Workspace) -> Block:
        values = space.array("read", (tile.shape[1], self.shape[0]), FLOAT32)
        with self.readers.borrow() as reader:
            reader.read_dosages_list(self.index[tile.columns].copy(), values)
        np.copyto(values, np.nan, where=values < 0)
        return DenseBlock(values.T[tile.rows], space, owned=True)
