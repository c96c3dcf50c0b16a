"""Decoded blocks that a process keeps from pass to pass, as far as it has room."""

from __future__ import annotations

import copy
import ctypes
import threading
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigpca.blocks.base import Block, Workspace
from bigpca.io.metadata import PLAIN_RATE, Tile

SLOW_ENOUGH_TO_KEEP = PLAIN_RATE / 2  # On one machine, faster storage is left to the page cache.
_BOOKKEEPING = 1000  # Bytes of Python objects around a block.


@dataclass(frozen=True)
class CacheLimit:
    """Lets a pass use kept blocks, and keep more up to `room` bytes. `turn` counts the passes."""

    room: int
    turn: int


def corners(tile: Tile) -> tuple[int, ...]:
    return tile.rows.start, tile.rows.stop, tile.columns.start, tile.columns.stop


class BlockCache:
    """Blocks of one source. Passes go round in a circle, so what is kept is not replaced by what comes later.

    Only a block that a whole pass did not ask for, because its tile went to another worker, gives way.
    """

    def __init__(self) -> None:
        self.nbytes = 0
        self._blocks: dict[tuple[int, ...], tuple[Block, int]] = {}
        self._used: dict[tuple[int, ...], int] = {}
        self._swept, self._lock = -1, threading.Lock()
        weakref.finalize(self, _give_back, self._blocks).atexit = False

    def __contains__(self, tile: Any) -> bool:
        return corners(tile) in self._blocks

    def get(self, tile: Tile, space: Workspace, keeping: CacheLimit) -> Block | None:
        with self._lock:
            if tile not in self:
                return None
            self._used[corners(tile)] = keeping.turn
            block = copy.copy(self._blocks[corners(tile)][0])  # Operations rebind a block's attributes.
        block.space = space
        return block

    def offer(self, tile: Tile, block: Block, keeping: CacheLimit) -> None:
        size = _BOOKKEEPING + sum(part.nbytes for part in vars(block).values() if isinstance(part, np.ndarray))
        with self._lock:
            if self.nbytes + size > keeping.room and self._swept < keeping.turn:
                self._swept = keeping.turn
                for key in [key for key, turn in self._used.items() if turn < keeping.turn - 1]:
                    self.nbytes -= self._blocks.pop(key)[1]
                    del self._used[key]
            if self.nbytes + size > keeping.room or tile in self:
                return
            self.nbytes += size
        entry = block.copy(), size
        with self._lock:
            self._blocks[corners(tile)], self._used[corners(tile)] = entry, keeping.turn


def trim_heap() -> None:
    """glibc holds on to freed buffers, apart for each thread, and the next step has planned with their memory."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _give_back(blocks: dict[Any, Any]) -> None:
    if blocks:
        blocks.clear()
        trim_heap()
