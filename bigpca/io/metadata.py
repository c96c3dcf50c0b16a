"""What is known of a matrix without reading it: its shape, how it is stored, and where it comes from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from bigpca.blocks.base import FEATURES, SAMPLES
from bigpca.io.location import Location
from bigpca.notes import Note

# Bytes a second that one thread delivers, roughly. The planner weighs passes against arithmetic with them.
PLAIN_RATE, COMPRESSED_RATE, SLOW_RATE = 5e9, 1e9, 2e8


# The checks that doubt the data, by the names under which `skip_checks` overrides them.
CHECKS = ("variant-sites", "value-scale")


class Tile(NamedTuple):
    """A rectangle of the matrix. Both slices have explicit bounds."""

    rows: slice
    columns: slice

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start

    def with_span(self, axis: int, span: slice) -> Tile:
        """Return the tile with another slice along `axis`."""
        return Tile(span, self.columns) if axis == SAMPLES else Tile(self.rows, span)


@dataclass(frozen=True)
class Storage:
    """The shape, layout and reading costs of a matrix: all that the planner needs to know of it."""

    shape: tuple[int, int]
    dtype: np.dtype
    chunk_shape: tuple[int, int]  # The rectangle that has to be read to get any entry in it.
    kind: Literal["dense", "sparse", "packed"] = "dense"
    axes: tuple[int, ...] = (SAMPLES, FEATURES)  # The axes that it can be streamed along.
    density: float = 1.0  # The share of entries that a sparse matrix stores.
    rate: float = PLAIN_RATE  # Bytes of blocks a second from one thread.
    scratch: int = 0  # Bytes that a read needs beside its block.
    copies: float = 1.0  # How many times the block's size a read holds at once.
    held: int = 0  # Entries that stay decoded from one read to the next.
    code_bytes: int = 0  # The size of an entry, if blocks hold small integers that stand for the values.

    @property
    def entry_bytes(self) -> float:
        """Bytes in a block for each entry of the matrix."""
        sizes = {"dense": self.dtype.itemsize, "sparse": (self.dtype.itemsize + 4) * self.density, "packed": 0.25}
        return sizes[self.kind]

    @property
    def nbytes(self) -> int:
        """Bytes that the whole matrix would take as one block."""
        return int(self.shape[0] * self.shape[1] * self.entry_bytes)

    @property
    def cached_bytes(self) -> int:
        """Bytes that a cache of the whole matrix would take."""
        return self.shape[0] * self.shape[1] * self.code_bytes or self.nbytes

    @property
    def is_double(self) -> bool:
        """Whether the values were stored with more digits than float32 has."""
        return self.dtype.kind == "f" and self.dtype.itemsize > 4 and not self.code_bytes

    def transposed(self) -> Storage:
        return replace(
            self, shape=self.shape[::-1], chunk_shape=self.chunk_shape[::-1], axes=tuple(1 - a for a in self.axes)
        )


@dataclass(frozen=True)
class Traits:
    """What a source knows about itself beyond its values and labels. A view has the traits of its parent."""

    files: tuple[Location, ...] = ()  # The files and folders that it reads.
    behind: tuple[str, ...] = ()  # Paths that a user's own array reads. They too are never overwritten.
    local: bool = False  # Only this process can read it.
    field: str | None = None  # The kind of data, as a key of `registry.FIELDS`.
    autosomes: int | None = None  # How many the species has, if the file or the user has said so.
    masked: bool = False  # Features that are missing everywhere are expected, like land in a map of the ocean.
    feature_shape: tuple[int, ...] | None = None  # What a sample looked like before it was flattened.
    variable: str | None = None  # Set for an array with named dimensions: its own name, or "" if it has none.
    scalars: tuple[tuple[str, Any], ...] = ()  # A grid's coordinates that have one value, such as its level, by name.
    steps: tuple[dict[str, Any], ...] = ()  # Preprocessing, as JSON, for a model to repeat.
    records: tuple[Note, ...] = ()  # What was left out or changed, and why.
    skip_checks: frozenset[str] = frozenset()  # The checks of `CHECKS` that the user has overridden.

    @property
    def notes(self) -> tuple[str, ...]:
        """The `records` as sentences."""
        return tuple(map(str, self.records))

    @property
    def paths(self) -> list[str]:
        """The paths of all local files and folders that the source reads."""
        return [*(file.path for file in self.files if file.local), *self.behind]


def spans(edges: list[int]) -> list[slice]:
    """Return the slices between consecutive `edges`."""
    return [slice(start, stop) for start, stop in pairwise(edges)]
