"""Running a pass in rounds of tiles, so that its partial result can be saved between them."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from bigpca.blocks.base import ceil_div
from bigpca.engine.checkpoint.keys import digest
from bigpca.engine.checkpoint.store import Checkpoints, saved_bytes
from bigpca.engine.tasks import Job, Merge, Report, entries
from bigpca.errors import InputError
from bigpca.io.metadata import Tile
from bigpca.io.source import Source

FASTEST = 5e8  # Bytes a second that a thread is taken to work through, if its storage is no slower.
_FEWEST_TILES = 4  # For each task of a round.


@dataclass(frozen=True)
class CheckpointedPass:
    """A pass that saves its partial result in `checkpoints`, and continues from one that it finds there.

    `run` reduces some tiles, with `concurrency` tasks at once, and `skip` is told how many entries need not be read.
    A partial result of more than `room` bytes waits on disk during the next round, and `free_buffers` is called before
    it is loaded again.
    """

    checkpoints: Checkpoints
    run: Callable[[list[Tile]], Any]
    skip: Report
    free_buffers: Callable[[], None]
    concurrency: int
    room: int

    def reduce(self, source: Source, job: Job, merge: Merge, tiles: list[Tile], key: tuple[Any, ...]) -> Any:
        """Return the result of the pass. What is saved under `key` is used if it was cut into the same blocks.

        A saved state is a tuple: the digest of that cut, the number of tiles done, and their merged result.
        """
        store = self.checkpoints
        part = None if entries(tiles) == entries([source.whole]) else tiles
        name = cache(lambda: store.name(source, *key, part))  # Naming hashes the input, so it waits until needed.
        cut = cache(lambda: digest((tiles, job.layout.axis, job.layout.step)))
        done, total = 0, None
        saved = store.load(name()) if store.found else None
        if saved and saved[0] == cut():
            _, done, total = saved
            store.resuming()
            self.skip(entries(tiles[:done]))
        del saved
        last_save = time.monotonic()
        on_disk = False
        size = self._round_size(source, tiles)
        while done < len(tiles):
            too_large = done > 0 and (saved_bytes(total) or 0) > self.room
            set_aside = too_large and (on_disk or store.save(name(), (cut(), done, total), source))
            if set_aside:
                total = None
                last_save = time.monotonic()
            result = self.run(tiles[done : done + size])
            if set_aside:
                self.free_buffers()
                total = self._reload(name(), cut(), done)
            total = merge(total, result) if done else result
            del result
            done = min(done + size, len(tiles))
            on_disk = False
            if total is None or saved_bytes(total) is None:  # There is nothing to save: the rest is one round.
                size = len(tiles)
            elif store.worth_saving(total, time.monotonic() - last_save):
                on_disk = store.save(name(), (cut(), done, total), source)
                if on_disk:
                    last_save = time.monotonic()
        return total

    def _reload(self, name: str, cut: str, done: int) -> Any:
        saved = self.checkpoints.load(name)
        if saved is None or saved[:2] != (cut, done):
            raise InputError(f"Another run changed the checkpoint in {self.checkpoints.folder}. Give each its own.")
        return saved[2]

    def _round_size(self, source: Source, tiles: list[Tile]) -> int:
        """Return the number of tiles in a round: about 2 s of a pass of 16 s, and 30 s of a pass of an hour.

        No clock decides this, so that a resumed pass adds up the same sums in the same order.
        """
        storage = source.storage
        seconds = entries(tiles) * storage.entry_bytes / min(storage.rate, FASTEST) / self.concurrency
        rounds = max(1, round(2 * math.sqrt(seconds)))
        return self.concurrency * max(_FEWEST_TILES, ceil_div(len(tiles), rounds * self.concurrency))
