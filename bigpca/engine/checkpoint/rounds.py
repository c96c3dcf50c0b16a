"""A pass in rounds of tiles, between which it can be saved."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from bigpca.engine.checkpoint.keys import digest
from bigpca.engine.checkpoint.store import Checkpoints, weight
from bigpca.engine.tasks import Job, entries
from bigpca.errors import InputError
from bigpca.io.metadata import Tile
from bigpca.io.source import Source

FASTEST = 5e8  # Bytes a second that a thread is taken to work through, if its storage is no slower.
_FEWEST_TILES = 4  # For each lane of a round.


@dataclass(frozen=True)
class CheckpointedPass:
    """`run` reduces some tiles, `width` lanes at once, and `skip` is told of those that need not be read.

    A sum of more than `room` bytes waits on disk while the next round runs, and `free` is called before it comes back.
    """

    checkpoints: Checkpoints
    run: Callable[[list[Tile]], Any]
    skip: Callable[[list[Tile]], None]
    free: Callable[[], None]
    width: int
    room: int

    def reduce(
        self, source: Source, job: Job, merge: Callable[[Any, Any], Any], tiles: list[Tile], key: tuple[Any, ...]
    ) -> Any:
        """The result of the pass, continued from what is saved under `key` if that was cut into the same blocks."""
        store = self.checkpoints
        part = None if entries(tiles) == entries([source.whole]) else tiles
        name = cache(lambda: store.name(source, *key, part))  # Naming hashes the input, and large arguments.
        cut = cache(lambda: digest((tiles, job.layout.axis, job.layout.step)))
        done, total = 0, None
        if store.found and (saved := store.load(name())) and saved[0] == cut():
            _, done, total = saved
            store.resuming()
            self.skip(tiles[:done])
        saved, since, on_disk = None, time.monotonic(), False
        size = self._size(source, tiles)
        while done < len(tiles):
            large = done and (weight(total) or 0) > self.room
            if large and (on_disk or store.save(name(), (cut(), done, total), source)):
                total, since = None, time.monotonic()
            result = self.run(tiles[done : done + size])
            if done and large and total is None:
                self.free()
                total = self._fetch(name(), cut(), done)
            total, done = merge(total, result) if done else result, min(done + size, len(tiles))
            del result
            if total is None or weight(total) is None:  # There is nothing to save: the rest can go in one round.
                size, on_disk = len(tiles), False
                continue
            due = store.worth_saving(total, time.monotonic() - since)
            if on_disk := due and store.save(name(), (cut(), done, total), source):
                since = time.monotonic()
        return total

    def _fetch(self, name: str, cut: str, done: int) -> Any:
        saved = self.checkpoints.load(name)
        if saved is None or saved[:2] != (cut, done):
            raise InputError(f"Another run changed the checkpoint in {self.checkpoints.folder}. Give each its own.")
        return saved[2]

    def _size(self, source: Source, tiles: list[Tile]) -> int:
        """Tiles a round. No clock decides this, so that a resumed pass adds up the same sums in the same order.

        A pass of 16 s has rounds of 2 s, and a pass of an hour has rounds of 30 s.
        """
        storage = source.storage
        seconds = entries(tiles) * storage.entry_bytes / min(storage.rate, FASTEST) / self.width
        rounds = max(1, round(2 * math.sqrt(seconds)))
        return self.width * max(_FEWEST_TILES, math.ceil(len(tiles) / rounds / self.width))
