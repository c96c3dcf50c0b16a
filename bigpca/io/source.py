"""The contract of a source: a picklable description of a samples × features matrix that reads its own blocks."""

from __future__ import annotations

import copy
import itertools
import math
import os
import uuid
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from bigpca.blocks.base import EVERY, FEATURES, SAMPLES, Block, Index, Workspace
from bigpca.blocks.dense import DenseBlock
from bigpca.errors import BadValue, InputError, listing
from bigpca.io.labels import Labels, as_text, from_cells
from bigpca.io.metadata import Storage, Tile, Traits, spans
from bigpca.notes import Note

if TYPE_CHECKING:
    import dask.array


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
        chunk_shape, length = self.storage.chunk_shape[axis], self.shape[axis]
        if size >= length:
            return [0, length]
        if size >= chunk_shape:
            return [*range(0, length, size - size % chunk_shape), length]
        even = -(-chunk_shape // -(-chunk_shape // size))
        starts = (range(start, min(start + chunk_shape, length), even) for start in range(0, length, chunk_shape))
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
        if "field" in traits:
            traits["genotypes"] = traits["field"] == "genotypes"
        elif "genotypes" in traits:
            traits["field"] = "genotypes" if traits["genotypes"] else None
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

        return Mapped(self, function, width, dtype or self.dtype, height)

    def to_dask(self, chunk_bytes: int = 32_000_000) -> dask.array.Array:
        """The matrix as a lazy Dask array, with NaN for missing values and SciPy chunks if it is sparse."""
        import dask.array as da
        from dask.task_spec import DataNode, Task, TaskRef

        storage, name = self.storage, f"bigpca-{uuid.uuid4().hex}"
        axis = min(storage.axes, key=lambda a: storage.chunk_shape[a] * self.shape[1 - a])
        entry = storage.dtype.itemsize if storage.kind == "packed" else storage.entry_bytes
        size = max(storage.chunk_shape[axis], int(chunk_bytes / max(1, entry * self.shape[1 - axis])))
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


_PIECE_BYTES = 4_000_000  # Of the parent, read at once and picked from.
_GAP_BYTES = 256_000  # Unwanted, that are cheaper to read than to skip.


def as_index(wanted: Any, length: int, labels: Labels, noun: str) -> np.ndarray:
    """Positions from names, indices, a mask or a slice."""
    wanted = sorted(wanted) if isinstance(wanted, set | frozenset) else wanted
    if hasattr(wanted, "iloc") and wanted.dtype.kind == "b" and not np.array_equal(wanted.index, np.arange(length)):
        # A pandas mask is aligned by its index.
        own, names = _respell_times(as_text(wanted.index), labels), labels.names
        if names is None and np.array_equal(np.sort(wanted.index), np.arange(length)):
            wanted = wanted.sort_index()
        elif names is not None and not np.array_equal(own, names):
            wanted = wanted.iloc[positions(names, Labels.named(own), noun)]
    given = np.arange(length)[wanted] if isinstance(wanted, slice) else np.atleast_1d(np.asarray(wanted))
    if given.dtype.kind == "O":  # As pandas hands over nullable masks and mixed indexes.
        given = np.array(given.tolist()) if given.size and not isinstance(given.flat[0], str) else given
    if given.ndim != 1 or (given.size and given.dtype.kind not in "biuUSTOM"):
        raise TypeError(f"Choose {noun}s by a list of names or indices, a boolean mask or a slice.")
    if given.dtype.kind == "b":
        if len(given) != length:
            raise InputError(f"The mask has {len(given):,} entries, and there are {length:,} {noun}s.")
        given = np.flatnonzero(given)
    if not given.size:
        raise InputError(f"The selection leaves no {noun}s.")
    if given.dtype.kind not in "iu":
        return positions(as_text(given), labels, noun)
    if len(given) == length > 2 and given.min() >= 0 and given.max() <= 1:
        raise InputError(f"Zeros and ones would repeat the first two {noun}s. For a mask, give booleans.")
    if np.any(outside := (given < -length) | (given >= length)):
        raise InputError(f"There is no {noun} {given[outside][0]}: the input has {length:,}, counted from 0.")
    return given.astype(np.int64) % length


def positions(names: np.ndarray, labels: Labels, noun: str) -> np.ndarray:
    """Where each of `names` is in `labels`. Names that are absent, or stand twice, are an error that lists them."""
    if labels.names is None:
        raise InputError(f"The input has no {noun} names. Choose {noun}s by index or mask.")
    found: dict[str, int] = {}
    for position, name in enumerate(labels.names.tolist()):
        found[name] = -1 if name in found else position
    names = _respell_times(names, labels)
    if absent := [name for name in names.tolist() if name not in found]:
        names = from_cells(names)  # They may be given as a text table spells them.
        if not found.keys() >= set(names.tolist()):
            raise InputError(
                f"The input lacks {len(absent):,} of the {len(names):,} {noun}s needed: {listing(absent)}."
            )
    index = np.array([found[name] for name in names.tolist()], np.int64)
    if np.any(index < 0):
        twice = dict.fromkeys(names[index < 0].tolist())
        raise InputError(f"More than one {noun} of the input is named {listing(twice)}. Make the names unique.")
    return index


def _respell_times(names: np.ndarray, labels: Labels) -> np.ndarray:
    """If `labels` are named by dates or timestamps, `names` with each such time spelled as it is there."""
    times = labels.typed.get(labels.key or "")
    if labels.names is None or times is None or not str(times.type).startswith(("date", "timestamp")):
        return names
    from bigpca.io.tables.arrow import find_times

    found = find_times(names, times)
    return np.where(found >= 0, labels.names[found], names)


class Subset(Source):
    """The entries `index` of `parent` along `axis`, in that order."""

    def __init__(self, parent: Source, axis: int, index: np.ndarray) -> None:
        self.parent, self.axis, self.index, self.traits = parent, axis, index, parent.traits
        self.ordered = bool(np.all(np.diff(index) > 0))
        storage, share = parent.storage, len(index) / parent.shape[axis]
        shape, chunk_shape = list(storage.shape), list(storage.chunk_shape)
        shape[axis], chunk_shape[axis] = len(index), max(1, min(len(index), round(chunk_shape[axis] * share)))
        piece = min(storage.nbytes, max(_PIECE_BYTES, math.prod(storage.chunk_shape) * storage.entry_bytes))
        self.storage = replace(
            storage,
            shape=(shape[0], shape[1]),
            chunk_shape=(chunk_shape[0], chunk_shape[1]),
            rate=storage.rate * min(1, share),
            scratch=storage.scratch + int(piece * (storage.copies + 1)),
            copies=storage.copies + 2,
        )

    def cuts(self, axis: int, size: int) -> list[int]:
        if axis != self.axis:
            return self.parent.cuts(axis, size)
        if not self.ordered or size >= len(self.index):
            return super().cuts(axis, size)
        stretch = max(size, size * self.parent.shape[axis] // len(self.index))
        edges = np.unique(np.searchsorted(self.index, self.parent.cuts(axis, stretch))).tolist()
        limit = size + size // 4  # Where the subset is denser than on average.
        return [*(e for a, b in itertools.pairwise(edges) for e in range(a, b, limit)), len(self.index)]

    def read(self, tile: Tile, space: Workspace) -> Block:
        wanted, other = self.index[tile[self.axis]], 1 - self.axis
        needed, order = (wanted, None) if self.ordered else np.unique(wanted, return_inverse=True)
        if needed[-1] - needed[0] < len(needed):
            block = self.parent.read(tile.with_span(self.axis, _span(needed)), space)
        else:
            runs, strips = self._pieces(needed, tile[other])
            bands = [_joined([self._pick(run, strip, space) for run in runs], self.axis) for strip in strips]
            block = _joined(bands, other)
            del bands
        return block if order is None else self._take(block, order)

    def _pieces(self, needed: np.ndarray, across: slice) -> tuple[list[np.ndarray], list[slice]]:
        """`needed` in runs and `across` in strips, so that a run by a strip spans a bounded piece of the parent."""
        storage = self.parent.storage
        chunk_shape, other_grain = storage.chunk_shape[self.axis], storage.chunk_shape[1 - self.axis]
        entries, breadth = _PIECE_BYTES / max(storage.entry_bytes, 1e-9), across.stop - across.start
        extent = int(needed[-1] - needed[0]) + 1
        # Features are picked from whole rows where rows are cheap to read, and samples from whole columns likewise.
        least = min(breadth, other_grain) if other_grain < chunk_shape else breadth
        size = _in_grains(entries / least, chunk_shape)
        breaks = np.diff(needed) > max(chunk_shape, entries * _GAP_BYTES / _PIECE_BYTES / least)
        if extent > size:
            breaks |= np.diff(needed // size) > 0
        runs = np.split(needed, np.flatnonzero(breaks) + 1)
        width = _in_grains(entries / min(extent, size), other_grain)
        inner = range(across.start - across.start % width + width, across.stop, width) if breadth > width else ()
        return runs, spans([across.start, *inner, across.stop])

    def _pick(self, run: np.ndarray, strip: slice, space: Workspace) -> Block:
        return self._take(self.parent.read(Tile(strip, strip).with_span(self.axis, _span(run)), space), run - run[0])

    def _take(self, block: Block, index: Index) -> Block:
        return block.take(index, EVERY) if self.axis == SAMPLES else block.take(EVERY, index)


def _span(index: np.ndarray) -> slice:
    return slice(int(index[0]), int(index[-1]) + 1)


def _in_grains(size: float, chunk_shape: int) -> int:
    return chunk_shape * max(1, int(size / chunk_shape))


def _joined(blocks: list[Block], axis: int) -> Block:
    return blocks[0] if len(blocks) == 1 else blocks[0].join(blocks, axis)


T = TypeVar("T")

_STEP_BYTES = 4_000_000  # Of input handed to the function at once: about what stays in cache.
_FEWEST_ROWS = 256  # Below this, products with a matrix of weights run at the speed of memory.


def apply(function: Callable[[Block], T], source: Source, tile: Tile, block: Block) -> T:
    """`function(block)`, with any bad value that it finds placed in `source`."""
    try:
        with np.errstate(invalid="ignore", over="ignore"):
            return function(block)
    except BadValue as error:
        raise source.located(error.moved(tile.rows.start, tile.columns.start)) from None


def _step(stored: Storage) -> int:
    return max(_FEWEST_ROWS, int(_STEP_BYTES / max(1.0, stored.entry_bytes * stored.shape[1])))


def mapped_storage(stored: Storage, width: int, dtype: np.dtype, height: int) -> Storage:
    """Of `width` new features, made from `height` samples of `stored` at a time."""
    row_bytes = max(1.0, stored.entry_bytes * stored.shape[1])
    working = min(_step(stored), height) * (11 * stored.shape[1] if stored.kind == "dense" else 3 * row_bytes)
    return Storage(
        shape=(stored.shape[0], width),
        dtype=dtype,
        chunk_shape=(stored.chunk_shape[SAMPLES], width),
        axes=(SAMPLES,),
        rate=stored.rate * min(1, width * dtype.itemsize / row_bytes),
        scratch=stored.scratch + int(height * row_bytes * stored.copies + working),
        copies=4,
    )


class Mapped(Source):
    """See `Source.map`."""

    def __init__(
        self, parent: Source, function: Callable[[Block], Block], width: int | None, dtype: np.dtype, height: int | None
    ) -> None:
        self.parent, self.function, self.width = parent, function, width
        self.samples, self.traits = parent.samples, parent.traits
        stored, self.step = parent.storage, _step(parent.storage)
        self.height = min(parent.shape[0], height or max(stored.chunk_shape[SAMPLES], self.step))
        if width is None:
            self.features = parent.features
            chunk_shape = stored.chunk_shape[SAMPLES], parent.shape[1]
            self.storage = replace(
                stored, dtype=dtype, chunk_shape=chunk_shape, axes=(SAMPLES,), copies=stored.copies + 1
            )
        else:
            self.traits = replace(parent.traits, genotypes=False, field=None, masked=False, feature_shape=None)
            self.storage = mapped_storage(stored, width, dtype, self.height)

    def cuts(self, axis: int, size: int) -> list[int]:
        return self.parent.cuts(axis, size) if axis == SAMPLES else super().cuts(axis, size)

    def read(self, tile: Tile, space: Workspace) -> Block:
        if self.width is None:
            whole = Tile(tile.rows, self.parent.whole.columns)
            block = apply(self.function, self.parent, whole, self.parent.read(whole, space))
            return block if tile == whole else block.take(EVERY, tile.columns)
        out, top = space.array("mapped", tile.shape, self.dtype), tile.rows.start
        for part, block in self._parts(tile.rows, space.child("parent")):
            space.pulse()
            result = apply(self.function, self.parent, part, block).to_array()
            if part.rows == tile.rows and result.dtype == self.dtype:
                return DenseBlock(result[:, tile.columns], space)
            out[part.rows.start - top : part.rows.stop - top] = result[:, tile.columns]
        return DenseBlock(out, space, owned=True)

    @cached_property
    def _edges(self) -> list[int]:
        return self.parent.cuts(SAMPLES, self.height)

    def _parts(self, rows: slice, space: Workspace) -> Iterator[tuple[Tile, Block]]:
        inner = self._edges[bisect_right(self._edges, rows.start) : bisect_left(self._edges, rows.stop)]
        for span in spans([rows.start, *inner, rows.stop]):
            tile = Tile(span, self.parent.whole.columns)
            yield from split(tile, self.parent.read(tile, space), SAMPLES, self.step)
