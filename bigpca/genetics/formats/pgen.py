"""PLINK 2 genotypes: a .pgen file with its .pvar and .psam, read by pgenlib."""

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
from typing import Any

import numpy as np

from bigpca.blocks.base import FEATURES, FLOAT32, Block, Workspace, ceil_div
from bigpca.blocks.dense import DenseBlock
from bigpca.blocks.packing import CALLS_AT_ONCE, pack_counts
from bigpca.errors import InputError, optional
from bigpca.genetics.formats.bed import PackedSource, packed_storage, usable_variants
from bigpca.genetics.formats.plink_tables import read_autosomes, read_samples, read_variants, sibling
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.io.metadata import COMPRESSED_RATE, Storage, Tile, Traits
from bigpca.io.source import Source

# From the specification of the format. The third byte of a file is its storage mode.
_FIXED_WIDTH_DOSAGE_MODES = (0x03, 0x04)
_VARIABLE_WIDTH_MODE = 0x10  # From this mode on, a header gives each record's type.
_SEPARATE_HEADER_MODE = 0x20  # From this mode on, that header is in a .pgi file.
_HEADER_BLOCK = 2**16  # Variants whose record types and lengths stand together.
_DOSAGE_BITS = 0x60  # Of a record type.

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


def _has_dosages(pgen: Location) -> bool:
    """Whether any record has dosages. pgenlib does not tell, so this reads the record types in the header."""
    with pgen.open() as file:
        mode = file.read(3)[2]
    if mode < _VARIABLE_WIDTH_MODE:
        return mode in _FIXED_WIDTH_DOSAGE_MODES
    with open(f"{pgen.path}.pgi" if mode >= _SEPARATE_HEADER_MODE else pgen.path, "rb") as file:
        variants, _, control = struct.unpack("<3xIIB", file.read(12))
        if not 4 <= control & 15 < 8:  # Record types of four bits have no room for the flag.
            return False
        length_bytes = (control & 3) + 1
        allele_count_bytes = control >> 4 & 3
        has_reference_flags = control >> 6 == 3
        file.seek(8 * ceil_div(variants, _HEADER_BLOCK), os.SEEK_CUR)  # Past the offsets of the blocks.
        for start in range(0, variants, _HEADER_BLOCK):
            count = min(_HEADER_BLOCK, variants - start)
            if (np.frombuffer(file.read(count), np.uint8) & _DOSAGE_BITS).any():
                return True
            flag_bytes = ceil_div(count, 8) if has_reference_flags else 0
            file.seek(count * (length_bytes + allele_count_bytes) + flag_bytes, os.SEEK_CUR)
    return False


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

    def fill(self, variants: slice, codes: np.ndarray, space: Workspace) -> None:
        index = self.index[variants]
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
