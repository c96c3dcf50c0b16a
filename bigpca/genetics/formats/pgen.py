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

from bigpca.blocks.base import FEATURES, FLOAT32, Block, Workspace
from bigpca.blocks.dense import DenseBlock
from bigpca.blocks.packing import CALLS_AT_ONCE, pack_counts
from bigpca.errors import InputError, optional
from bigpca.genetics.formats.bed import PackedSource, packed_storage, sibling, usable_variants
from bigpca.genetics.formats.kept_codes import KeptCodes
from bigpca.genetics.formats.plink_tables import read_autosomes, read_samples, read_variants
from bigpca.io.location import Location
from bigpca.io.metadata import COMPRESSED_RATE, Storage, Tile, Traits
from bigpca.io.source import Source

_HEADER_BLOCK = 2**16  # Variants whose record types and lengths stand together.
_DOSAGE_BITS = 0x60  # Of a record type.
_MOST_OPEN_FILES = 24
_recent: deque[list[Any]] = deque()  # The idle readers of the files read last. Each reader holds its file open.
_recent_lock = threading.Lock()


def open_file(location: Location) -> Source:
    pgen = sibling(location, ".pgen")
    if not pgen.local:
        raise InputError(f"A .pgen file cannot be read from a URL. Download {pgen.name} with its .pvar and .psam.")
    if not pgen.exists():
        raise InputError(f"{pgen} is missing. PLINK 2 genotypes are a .pgen file with its .pvar and .psam beside it.")
    optional("pgenlib", "genetics", f"Reading {pgen.name}")
    pvar, psam = _table(location, ".pvar", ".pvar.zst", ".bim"), _table(location, ".psam", ".fam")
    autosomes, samples, variants = read_autosomes(pvar), read_samples(psam), read_variants(pvar)
    further = np.strings.count(variants["ALT"], ",")
    readers = _Readers(pgen, len(samples["IID"]), len(further), {int(v): int(further[v]) for v in further.nonzero()[0]})
    with readers.one():  # It checks the header against the two tables.
        source = _Dosages(readers) if _has_dosages(pgen) else KeptCodes(_Calls(readers))
    source = source.described(samples, files=(pgen, pvar, psam), autosomes=autosomes)
    return usable_variants(source, variants, further > 0)


def _table(location: Location, *suffixes: str) -> Location:
    """The first of these that exists, or the one that was given."""
    found = [location] if location.name.endswith(suffixes) else [sibling(location, suffix) for suffix in suffixes]
    return next((table for table in found if table.exists()), found[0])


def _has_dosages(pgen: Location) -> bool:
    """Whether any record has dosages, which pgenlib does not tell."""
    with pgen.open() as file:
        mode = file.read(3)[2]
    if mode < 0x10:
        return mode in (0x03, 0x04)
    with open(pgen.path + ".pgi" * (mode >= 0x20), "rb") as file:
        variants, _, form = struct.unpack("<3xIIB", file.read(12))
        if not 4 <= form & 15 < 8:  # Record types of four bits have no room for the flag.
            return False
        file.seek(8 * -(-variants // _HEADER_BLOCK), os.SEEK_CUR)
        for start in range(0, variants, _HEADER_BLOCK):
            count = min(_HEADER_BLOCK, variants - start)
            if (np.frombuffer(file.read(count), np.uint8) & _DOSAGE_BITS).any():
                return True
            lengths, alleles, flags = (form & 3) + 1, form >> 4 & 3, -(-count // 8) * (form >> 6 == 3)
            file.seek(count * (lengths + alleles) + flags, os.SEEK_CUR)
    return False


class _Readers:
    """Open readers of one file, each used by one thread at a time. `further` counts ALT alleles after the first."""

    def __init__(self, location: Location, samples: int, variants: int, further: dict[int, int]) -> None:
        self.location, self.samples, self.variants, self.further = location, samples, variants, further
        self.nbytes = 17 * variants + 200 * samples  # Of each: its index of the records, and its buffers.
        self._idle: list[Any] = []
        weakref.finalize(self, self._idle.clear)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Readers, (self.location, self.samples, self.variants, self.further)

    @contextmanager
    def one(self) -> Iterator[Any]:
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
            if not any(idle is self._idle for idle in _recent):
                _recent.append(self._idle)
                if len(_recent) > _MOST_OPEN_FILES:
                    _recent.popleft().clear()

    def _open(self) -> Any:
        pgenlib, offsets = optional("pgenlib", "genetics", f"Reading {self.location.name}"), None
        if self.further:
            offsets = np.full(self.variants + 1, 2, np.uintp)
            offsets[0] = 0
            offsets[np.array(list(self.further)) + 1] += np.array(list(self.further.values()), np.uintp)
            offsets = offsets.cumsum()
        return pgenlib.PgenReader(os.fsencode(self.location.path), self.samples, self.variants, None, offsets)


class _Records(Source):
    """The variants `index` of a file. Choosing variants only changes that, so no other record is decoded."""

    def __init__(self, readers: _Readers, storage: Storage) -> None:
        self.readers, self.index = readers, np.arange(readers.variants, dtype=np.uint32)
        self.storage = replace(storage, rate=COMPRESSED_RATE, scratch=readers.nbytes + 4 * CALLS_AT_ONCE)
        self.traits = Traits(files=(readers.location,), genotypes=True)

    def _subset(self, axis: int, index: np.ndarray) -> Source:
        if axis != FEATURES:
            return super()._subset(axis, index)
        twin = copy.copy(self)
        twin.index, twin.storage = self.index[index], replace(self.storage, shape=(self.shape[0], len(index)))
        return twin


class _Calls(_Records, PackedSource):
    def __init__(self, readers: _Readers) -> None:
        super().__init__(readers, packed_storage(readers.samples, readers.variants))

    def fill(self, variants: slice, codes: np.ndarray, space: Workspace) -> None:
        index, step = self.index[variants], max(1, CALLS_AT_ONCE // self.shape[0])
        codes[:] = 0
        with self.readers.one() as reader:
            for start in range(0, len(index), step):
                some = index[start : start + step].copy()  # pgenlib refuses arrays that are read-only.
                counts = space.array("counts", (len(some), self.shape[0]), np.int8)
                reader.read_list(some, counts)
                pack_counts(counts, codes[start : start + step], space)


class _Dosages(_Records):
    """Dosages where the file has them and calls elsewhere, with NaN where it has neither."""

    def __init__(self, readers: _Readers) -> None:
        shape = readers.samples, readers.variants
        super().__init__(readers, Storage(shape, FLOAT32, (readers.samples, 1), axes=(FEATURES,), copies=1.25))

    def read(self, tile: Tile, space: Workspace) -> Block:
        values = space.array("read", (tile.shape[1], self.shape[0]), FLOAT32)
        with self.readers.one() as reader:
            reader.read_dosages_list(self.index[tile.columns].copy(), values)
        np.copyto(values, np.nan, where=values < 0)
        return DenseBlock(values.T[tile.rows], space, owned=True)
