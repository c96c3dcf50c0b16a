"""Genotypes that are costly to decode, kept as 2-bit codes in a temporary file once a second pass asks for them."""

from __future__ import annotations

import shutil
import threading
from typing import Any

import numpy as np

from bigpca.blocks.base import Workspace
from bigpca.errors import InputError
from bigpca.genetics.formats.bed import PackedSource
from bigpca.io.labels import Labels
from bigpca.io.metadata import Tile
from bigpca.io.scratch import ScratchFile
from bigpca.io.source import Source

_UNSEEN, _SEEN, _KEPT = range(3)


class KeptCodes(PackedSource):
    """The packed source `parent`, decoded at most twice in each process while there is disk space.

    The first read keeps nothing, so a transform, or the pass that chooses the variants to use, needs no file.
    """

    def __init__(self, parent: Source) -> None:
        self.parent, self.storage, self.traits = parent.described(Labels(), Labels()), parent.storage, parent.traits
        self.samples, self.features = parent.samples, parent.features
        self._store = _Store(parent.shape[1], (parent.shape[0] + 3) // 4)

    def cuts(self, axis: int, size: int) -> list[int]:
        return self.parent.cuts(axis, size)

    def fill(self, variants: slice, codes: np.ndarray, space: Workspace) -> None:
        if self._store.get(variants, codes):
            return
        if isinstance(self.parent, PackedSource):
            self.parent.fill(variants, codes, space)
        else:
            block: Any = self.parent.read(Tile(self.whole.rows, variants), space.child("decoded"))
            codes[:] = block.codes
        self._store.offer(variants, codes)

    def _subset(self, axis: int, index: np.ndarray) -> Source:
        if self._store.scratch is not None:
            return super()._subset(axis, index)
        return KeptCodes(self.parent.described(**vars(self.traits))._subset(axis, index))


class _Store:
    """Rows of `width` bytes. A copy in another process starts empty, so workers need share no folder."""

    def __init__(self, rows: int, width: int) -> None:
        self.width, self.state = width, np.full(rows, _UNSEEN, np.uint8)
        self.scratch: ScratchFile | None = None
        self._lock, self._room = threading.Lock(), True

    def __reduce__(self) -> tuple[Any, ...]:
        return _Store, (len(self.state), self.width)

    def get(self, rows: slice, out: np.ndarray) -> bool:
        if self.scratch is None or self.state[rows].min() < _KEPT:
            return False
        self.scratch.read_at(rows.start * self.width, out)
        return True

    def offer(self, rows: slice, codes: np.ndarray) -> None:
        if self.state[rows].min() == _UNSEEN:
            np.maximum(self.state[rows], _SEEN, out=self.state[rows])
        elif self._room:
            try:
                self._file().write_at(rows.start * self.width, codes)
                self.state[rows] = _KEPT
            except (OSError, InputError):  # Without the file, passes are only slower.
                self._room = False

    def _file(self) -> ScratchFile:
        with self._lock:
            if self.scratch is None:
                scratch = ScratchFile()
                if shutil.disk_usage(scratch.location.path).free < 2 * len(self.state) * self.width:
                    raise OSError("The file would take over half of the free space.")
                self.scratch = scratch
            return self.scratch
