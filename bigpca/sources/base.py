"""The contract of a source: a picklable description of a samples × features matrix that reads its own blocks."""

from __future__ import annotations

import copy
import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np

from bigpca.arrays.base import PLAIN_RATE
from bigpca.arrays.location import Location
from bigpca.blocks.base import EVERY, FEATURES, SAMPLES, Block
from bigpca.blocks.workspace import Workspace
from bigpca.errors import BadValue
from bigpca.labels import Labels
from bigpca.notes import Note

if TYPE_CHECKING:
    import dask.array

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
        return Tile(span, self.columns) if axis == SAMPLES else Tile(self.rows, span)


@dataclass(frozen=True)
class Storage:
    """All that the planner needs to know of a matrix."""

    shape: tuple[int, int]
    dtype: np.dtype
    grain: tuple[int, int]  # The rectangle that has to be read to get any entry in it.
    kind: Literal["dense", "sparse", "packed"] = "dense"
    axes: tuple[int, ...] = (SAMPLES, FEATURES)  # Those it can be streamed along.
    density: float = 1.0  # The share of entries that a sparse matrix stores.
    rate: float = PLAIN_RATE  # Bytes of blocks a second from one thread.
    scratch: int = 0  # Bytes that a read needs beside its block...
    copies: float = 1.0  # ...and how many blocks' worth it holds.
    held: int = 0  # Entries that stay decoded from one read to the next.

    @property
    def entry_bytes(self) -> float:
        """Bytes in a block for each entry of the matrix."""
        sizes = {"dense": self.dtype.itemsize, "sparse": (self.dtype.itemsize + 4) * self.density, "packed": 0.25}
        return sizes[self.kind]

    @property
    def nbytes(self) -> int:
        return int(self.shape[0] * self.shape[1] * self.entry_bytes)

    def transposed(self) -> Storage:
        return replace(self, shape=self.shape[::-1], grain=self.grain[::-1], axes=tuple(1 - a for a in self.axes))


@dataclass(frozen=True)
class Traits:
    """What a source says about itself beyond its values. Views hand these on."""

    files: tuple[Location, ...] = ()  # The files and folders that it reads.
    behind: tuple[str, ...] = ()  # Paths that a user's own array reads. They too are never overwritten.
    local: bool = False  # Only this process can read it.
    genotypes: bool = False  # Entries count an allele.
    autosomes: int | None = None  # How many the species has, if the file or the user has said so.
    masked: bool = False  # Features that are missing everywhere are no fault, like land in an ocean field.
    feature_shape: tuple[int, ...] | None = None  # What a sample looked like before it was flattened.
    variable: str | None = None  # Set for an array with named dimensions: its own name, or "" if it has none.
    steps: tuple[dict[str, Any], ...] = ()  # Preprocessing, as JSON, for a model to repeat.
    records: tuple[Note, ...] = ()  # What was left out or changed, and why.
    skip_checks: frozenset[str] = frozenset()  # The checks of `CHECKS` that the user has overridden.

    @property
    def notes(self) -> tuple[str, ...]:
        """`records` as sentences."""
        return tuple(map(str, self.records))

    @property
    def paths(self) -> list[str]:
        """All that it reads on this machine."""
        return [*(file.path for file in self.files if file.local), *self.behind]


class Source(ABC):
    """A matrix with samples as rows. Subclasses set `storage` and `traits`, and write `read`."""

    storage: Storage
    traits: Traits = Traits()
    samples: Labels = Labels()
    features: Labels = Labels()
    # How the values come from files, as nested (step, *arguments), or None if that is not recorded. It identifies
    # the matrix in checkpoints, so the names of steps are part of their format. See `derived`.
    derivation: tuple[Any, ...] | None = None

    @abstractmethod
    def read(self, tile: Tile, space: Workspace) -> Block:
        """Any tile. The block may live in `space`, and is then valid until the next read with that `space`."""

    def cuts(self, axis: int, size: int) -> list[int]:
        """Edges, from 0 to the end of `axis`, of stretches of at most about `size` that are cheap to read."""
        grain, length = self.storage.grain[axis], self.shape[axis]
        if size >= length:
            return [0, length]
        if size >= grain:
            return [*range(0, length, size - size % grain), length]
        even = -(-grain // -(-grain // size))
        starts = (range(start, min(start + grain, length), even) for start in range(0, length, grain))
        return [*chain.from_iterable(starts), length]

    @property
    def shape(self) -> tuple[int, int]:
        return self.storage.shape

    @property
    def dtype(self) -> np.dtype:
        return self.storage.dtype

    @property
    def whole(self) -> Tile:
        return Tile(slice(0, self.shape[0]), slice(0, self.shape[1]))

    def labels(self, axis: int) -> Labels:
        return self.samples if axis == SAMPLES else self.features

    def described(self, samples: Labels | None = None, features: Labels | None = None, **traits: Any) -> Self:
        """The same matrix with other labels or traits."""
        twin = copy.copy(self)
        twin.traits = replace(self.traits, **traits)
        if samples is not None:
            twin.samples = samples
        if features is not None:
            twin.features = features
        return twin

    def derived(self, step: str, *arguments: Any) -> Self:
        """The same matrix, recorded as the result of `step` on `arguments`, which must determine all its values.

        Arguments are sources, locations, arrays and plain values. If a source has no derivation, nor has the result.
        """
        twin = copy.copy(self)
        known = all(item.derivation for item in arguments if isinstance(item, Source))
        parts = (item.derivation if isinstance(item, Source) else item for item in arguments)
        twin.derivation = (step, *parts) if known else None
        return twin

    def noted(self, *notes: Note | str) -> Self:
        """The same matrix with more notes. A plain sentence is a remark."""
        records = (note if isinstance(note, Note) else Note(note) for note in notes)
        return self.described(records=(*self.traits.records, *records))

    def select(self, samples: Any = None, features: Any = None) -> Source:
        """A view of some samples and features, each given as names, indices, a boolean mask or a slice."""
        from bigpca.sources.subset import as_index

        source: Source = self
        for axis, wanted in enumerate((samples, features)):
            if wanted is not None:
                index = as_index(wanted, self.shape[axis], self.labels(axis), ("sample", "feature")[axis])
                if len(index) != self.shape[axis] or np.any(index != np.arange(len(index))):
                    labels = [source.labels(a).take(index if a == axis else EVERY) for a in (SAMPLES, FEATURES)]
                    grid = None if axis == FEATURES else source.traits.feature_shape
                    subset = source._subset(axis, index).derived("select", source, axis, index)
                    source = subset.described(*labels, feature_shape=grid)
        return source

    @property
    def T(self) -> Source:
        """A view with samples and features exchanged."""
        transposed = self._transposed().derived("transpose", self)
        return transposed.described(self.features, self.samples, feature_shape=None, masked=False)

    def map(
        self,
        function: Callable[[Block], Block],
        width: int | None = None,
        dtype: np.dtype | None = None,
        height: int | None = None,
    ) -> Source:
        """A view in which the picklable `function` has turned each block of whole samples into another.

        With a `width` the results are dense, with that many new features; without, they are blocks of the same kind
        and shape. `height` is the most samples to read at once.
        """
        from bigpca.sources.mapped import Mapped

        return Mapped(self, function, width, dtype or self.dtype, height)

    def to_dask(self, chunk_bytes: int = 32_000_000) -> dask.array.Array:
        """The matrix as a lazy Dask array, with NaN for missing values and SciPy chunks if it is sparse."""
        import dask.array as da
        from dask.task_spec import DataNode, Task, TaskRef

        storage, name = self.storage, f"bigpca-{uuid.uuid4().hex}"
        axis = min(storage.axes, key=lambda a: storage.grain[a] * self.shape[1 - a])
        entry = storage.dtype.itemsize if storage.kind == "packed" else storage.entry_bytes
        size = max(storage.grain[axis], int(chunk_bytes / max(1, entry * self.shape[1 - axis])))
        edges = [self.cuts(a, size if a == axis else self.shape[a]) for a in (SAMPLES, FEATURES)]
        graph: dict[Any, Any] = {f"source-{name}": DataNode(f"source-{name}", self)}
        graph[f"open-{name}"] = Task(f"open-{name}", unchanged, TaskRef(f"source-{name}"), os.uname().nodename)
        for i, rows in enumerate(spans(edges[0])):
            for j, columns in enumerate(spans(edges[1])):
                bounds = (rows.start, rows.stop, columns.start, columns.stop)
                graph[name, i, j] = Task((name, i, j), _read_array, TaskRef(f"open-{name}"), *bounds)
        meta: Any = np.empty((0, 0), self.dtype.newbyteorder("="))
        if storage.kind == "sparse":
            import scipy.sparse

            meta = (scipy.sparse.csr_array if axis == SAMPLES else scipy.sparse.csc_array)(meta)
        return da.Array(graph, name, tuple(tuple(np.diff(e).tolist()) for e in edges), meta=meta)

    def located(self, error: BadValue) -> BadValue:
        """`error` with the names of its sample and feature, unless a source that this one wraps has placed it."""
        if error.where is not None:
            return error
        names = naming(sample=(self.samples, error.row), feature=(self.features, error.column))
        return BadValue(error.row, error.column, error.value, names)

    def _subset(self, axis: int, index: np.ndarray) -> Source:
        from bigpca.sources.subset import Subset

        return Subset(self, axis, index)

    def _transposed(self) -> Source:
        return _Transposed(self)

    def __repr__(self) -> str:
        origin = f" from {self.traits.files[0].name}" if self.traits.files else ""
        kind = "genotypes" if self.traits.genotypes else f"{self.storage.kind} {self.dtype.name}"
        return f"<bigpca source: {self.shape[0]:,} samples × {self.shape[1]:,} features, {kind}{origin}>"


class _Transposed(Source):
    def __init__(self, parent: Source) -> None:
        self.parent, self.storage, self.traits = parent, parent.storage.transposed(), parent.traits
        if self.storage.kind == "packed":
            self.storage = replace(self.storage, kind="dense")

    def read(self, tile: Tile, space: Workspace) -> Block:
        return self.parent.read(Tile(tile.columns, tile.rows), space).transposed()

    def cuts(self, axis: int, size: int) -> list[int]:
        return self.parent.cuts(1 - axis, size)


def spans(edges: list[int]) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise(edges)]


def split(tile: Tile, block: Block, axis: int, size: int) -> Iterator[tuple[Tile, Block]]:
    """`block`, which holds `tile`, in equal parts of at most `size` along `axis`."""
    length, corner = block.shape[axis], tile[axis].start
    if length <= size:
        yield tile, block
        return
    size = -(-length // -(-length // size))
    for start in range(0, length, size):
        stop = min(start + size, length)
        part = Tile(EVERY, EVERY).with_span(axis, slice(start, stop))
        yield tile.with_span(axis, slice(corner + start, corner + stop)), block.take(*part)


def naming(**places: tuple[Labels, int]) -> str:
    """A clause that follows a row and a column in a message, with the names that they have."""
    names = [f"{noun} {str(labels.names[at])!r}" for noun, (labels, at) in places.items() if labels.names is not None]
    return f", that is {' and '.join(names)}" if names else ""


def densely(values: Any) -> np.ndarray:
    """A NumPy or SciPy array as a NumPy one."""
    return values.toarray() if hasattr(values, "toarray") else np.asarray(values)


def unchanged(source: Source, host: str) -> Source:
    """`source`, if its files are as they were opened. Only on that `host` is a fingerprint sure to be the same."""
    for file in source.traits.files if os.uname().nodename == host else ():
        for since in file.opened_as:
            file.check_unchanged(since)
    return source


def _read_array(source: Source, top: int, bottom: int, left: int, right: int) -> Any:
    array = source.read(Tile(slice(top, bottom), slice(left, right)), Workspace()).to_array()
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
