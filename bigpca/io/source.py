"""`Source`, a picklable description of a samples × features matrix that reads its own blocks, and its lazy views.

The views are the transpose, a subset of the samples or features, and a function mapped over blocks of samples.
"""

from __future__ import annotations

import copy
import math
import os
import uuid
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from bigpca.blocks.base import EVERY, FEATURES, SAMPLES, Block, Index, Workspace, ceil_div
from bigpca.blocks.dense import DenseBlock
from bigpca.errors import BadValue
from bigpca.io.labels import Labels, Selection, as_index
from bigpca.io.metadata import Storage, Tile, Traits, spans
from bigpca.notes import Note

if TYPE_CHECKING:
    import dask.array

_Result = TypeVar("_Result")

_PIECE_BYTES = 4_000_000  # How much of its parent a subset reads at once.
_GAP_BYTES = 256_000  # An unwanted stretch up to this size is cheaper to read than to skip.
_STEP_BYTES = 4_000_000  # How much input a mapped function gets at once: about what stays in cache.
_FEWEST_ROWS = 256  # Below this, products with a matrix of weights run at the speed of memory.


class Source(ABC):
    """A samples × features matrix that is read in blocks when it is needed. `bigpca.open` returns one.

    A source holds no open file, so it can be pickled and sent to workers. A subclass sets `storage`, and if it has them
    `traits`, `samples` and `features`, and implements `read`.

    Attributes
    ----------
    shape : tuple of int
        The number of samples and of features.
    dtype : numpy.dtype
        The type of the values.
    samples, features : Labels
        The names and other labels of the rows and of the columns.
    T : Source
        A view with samples and features exchanged.
    traits : Traits
        Where the matrix comes from. `traits.notes` says in sentences what was left out or changed in reading it.
    storage : Storage
        How the matrix is stored, for the planner.

    Examples
    --------
    >>> import bigpca
    >>> import numpy as np
    >>> np.save("x.npy", np.zeros((100, 8), np.float32))
    >>> source = bigpca.open("x.npy")
    >>> source.shape, source.T.shape, source.dtype
    ((100, 8), (8, 100), dtype('float32'))
    """

    storage: Storage
    traits: Traits = Traits()
    samples: Labels = Labels()
    features: Labels = Labels()
    # How the values come from files, as nested (step, *arguments), or None if that is not recorded. It identifies
    # the matrix in checkpoints, so the names of steps are part of their format. See `with_derivation`.
    derivation: tuple[Any, ...] | None = None

    @abstractmethod
    def read(self, tile: Tile, space: Workspace) -> Block:
        """Read any tile. The block may live in `space`, and is then valid until the next read with that `space`."""

    def cuts(self, axis: int, size: int) -> list[int]:
        """Return the edges along `axis`, from 0 to its end, of stretches up to about `size` that are cheap to read."""
        chunk = self.storage.chunk_shape[axis]
        length = self.shape[axis]
        if size >= length:
            return [0, length]
        if size >= chunk:
            return [*range(0, length, size - size % chunk), length]
        even = _even_size(chunk, size)
        starts = (range(start, min(start + chunk, length), even) for start in range(0, length, chunk))
        return [*chain.from_iterable(starts), length]

    @property
    def shape(self) -> tuple[int, int]:
        """The number of samples and of features."""
        return self.storage.shape

    @property
    def dtype(self) -> np.dtype:
        """The type of the values."""
        return self.storage.dtype

    @property
    def whole(self) -> Tile:
        """The tile that covers the matrix."""
        return Tile(slice(0, self.shape[0]), slice(0, self.shape[1]))

    def labels(self, axis: int) -> Labels:
        """Return the labels of the samples or of the features."""
        return self.samples if axis == SAMPLES else self.features

    def with_metadata(self, samples: Labels | None = None, features: Labels | None = None, **traits: Any) -> Self:
        """Return the same matrix with other labels, or other values for the named fields of `Traits`."""
        result = copy.copy(self)
        result.traits = replace(self.traits, **traits)
        if samples is not None:
            result.samples = samples
        if features is not None:
            result.features = features
        return result

    def with_derivation(self, step: str, *arguments: Any) -> Self:
        """Return the same matrix, with a `derivation` that says it is the result of `step` on `arguments`.

        The arguments must determine all its values. They are sources, locations, arrays and plain values. If one of the
        sources has no derivation, nor has the result.
        """
        result = copy.copy(self)
        known = all(item.derivation for item in arguments if isinstance(item, Source))
        parts = (item.derivation if isinstance(item, Source) else item for item in arguments)
        result.derivation = (step, *parts) if known else None
        return result

    def with_notes(self, *notes: Note) -> Self:
        """Return the same matrix with more notes."""
        return self.with_metadata(records=(*self.traits.records, *notes))

    def select(self, samples: Selection | None = None, features: Selection | None = None) -> Source:
        """Return a view of some samples and features. Nothing is read or copied.

        Parameters
        ----------
        samples, features : names, indices, boolean mask or slice, optional
            The ones to keep, in that order. By default, all. A pandas mask is aligned by its index.

        Returns
        -------
        Source
            The view, with the labels of what it keeps.

        Examples
        --------
        >>> import bigpca
        >>> import numpy as np
        >>> source = bigpca.open(np.zeros((100, 8)))
        >>> source.select(samples=slice(10), features=[0, 2, -1]).shape
        (10, 3)
        """

        source: Source = self
        for axis, wanted, noun in ((SAMPLES, samples, "sample"), (FEATURES, features, "feature")):
            if wanted is None:
                continue
            index = as_index(wanted, self.shape[axis], self.labels(axis), noun)
            if np.array_equal(index, np.arange(self.shape[axis])):
                continue
            labels = [source.labels(a).take(index if a == axis else EVERY) for a in (SAMPLES, FEATURES)]
            feature_shape = None if axis == FEATURES else source.traits.feature_shape
            subset = source._subset(axis, index).with_derivation("select", source, axis, index)
            source = subset.with_metadata(*labels, feature_shape=feature_shape)
        return source

    @property
    def T(self) -> Source:
        """A view with samples and features exchanged."""
        transposed = self._transposed().with_derivation("transpose", self)
        return transposed.with_metadata(self.features, self.samples, feature_shape=None, masked=False)

    def map(
        self,
        function: Callable[[Block], Block],
        width: int | None = None,
        dtype: np.dtype | None = None,
        height: int | None = None,
    ) -> Source:
        """Return a view in which the picklable `function` turns each block of whole samples into another block.

        With a `width` the results are dense, and have that many new features. Without one they have the kind and shape
        of the input. `height` is the most samples to read at once.
        """
        return Mapped(self, function, width, dtype or self.dtype, height)

    def to_dask(self, chunk_bytes: int = 32_000_000) -> dask.array.Array:
        """Return the matrix as a lazy Dask array.

        Parameters
        ----------
        chunk_bytes : int, default 32,000,000
            About how large each chunk is. It is never smaller than the unit in which the input is stored.

        Returns
        -------
        dask.array.Array
            The values, with NaN for missing ones. If the source is sparse, the chunks are SciPy arrays.

        Examples
        --------
        >>> import bigpca
        >>> import numpy as np
        >>> np.save("x.npy", np.arange(6.0).reshape(3, 2))
        >>> bigpca.open("x.npy").to_dask().sum(axis=0).compute()
        array([6., 9.])
        """
        import dask.array as da
        from dask.task_spec import DataNode, Task, TaskRef

        storage = self.storage
        name = f"bigpca-{uuid.uuid4().hex}"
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
        """Return `error` with the names of its sample and feature, unless an inner source has already added them."""
        if error.where is not None:
            return error
        names = naming(sample=(self.samples, error.row), feature=(self.features, error.column))
        return BadValue(error.row, error.column, error.value, names)

    def _subset(self, axis: int, index: np.ndarray) -> Source:
        """Return the entries `index` along `axis`, without labels. A subclass may have a faster way."""
        return Subset(self, axis, index)

    def _transposed(self) -> Source:
        """Return the transpose, without labels. A subclass may have a faster way."""
        return _Transposed(self)

    def __repr__(self) -> str:
        origin = f" from {self.traits.files[0].name}" if self.traits.files else ""
        kind = "genotypes" if self.traits.field == "genotypes" else f"{self.storage.kind} {self.dtype.name}"
        return f"<bigpca source: {self.shape[0]:,} samples × {self.shape[1]:,} features, {kind}{origin}>"


class _Transposed(Source):
    """The transpose of `parent`."""

    def __init__(self, parent: Source) -> None:
        self.parent = parent
        self.storage = parent.storage.transposed()
        self.traits = parent.traits
        if self.storage.kind == "packed":
            self.storage = replace(self.storage, kind="dense")

    def read(self, tile: Tile, space: Workspace) -> Block:
        return self.parent.read(Tile(tile.columns, tile.rows), space).transposed()

    def cuts(self, axis: int, size: int) -> list[int]:
        return self.parent.cuts(1 - axis, size)


def split(tile: Tile, block: Block, axis: int, size: int) -> Iterator[tuple[Tile, Block]]:
    """Yield `block`, which holds `tile`, in equal parts of at most `size` along `axis`, each with its own tile."""
    length = block.shape[axis]
    corner = tile[axis].start
    if length <= size:
        yield tile, block
        return
    size = _even_size(length, size)
    for start in range(0, length, size):
        stop = min(start + size, length)
        part = Tile(EVERY, EVERY).with_span(axis, slice(start, stop))
        yield tile.with_span(axis, slice(corner + start, corner + stop)), block.take(*part)


def _even_size(length: int, most: int) -> int:
    """Return the size of the fewest equal parts of at most `most` that cover `length`."""
    return ceil_div(length, ceil_div(length, most))


def naming(**places: tuple[Labels, int]) -> str:
    """Return a clause such as ", that is sample 'a' and feature 'b'" for a message, or "" without names."""
    names = [f"{noun} {str(labels.names[at])!r}" for noun, (labels, at) in places.items() if labels.names is not None]
    return f", that is {' and '.join(names)}" if names else ""


def to_dense(values: Any) -> np.ndarray:
    """Return a NumPy or SciPy array as a NumPy array."""
    return values.toarray() if hasattr(values, "toarray") else np.asarray(values)


def unchanged(source: Source, host: str) -> Source:
    """Return `source`, or raise if one of its files has changed since it was opened on `host`.

    Nothing is checked on other hosts, where the same file may have another fingerprint.
    """
    if os.uname().nodename == host:
        for file in source.traits.files:
            for fingerprint in file.opened_as:
                file.check_unchanged(fingerprint)
    return source


def _read_array(source: Source, top: int, bottom: int, left: int, right: int) -> Any:
    """Read one chunk of `Source.to_dask`."""
    array = source.read(Tile(slice(top, bottom), slice(left, right)), Workspace()).to_array()
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


class Subset(Source):
    """A view of the entries `index` of `parent` along `axis`, in that order."""

    def __init__(self, parent: Source, axis: int, index: np.ndarray) -> None:
        self.parent, self.axis, self.index = parent, axis, index
        self.traits = parent.traits
        self.ordered = bool(np.all(np.diff(index) > 0))
        storage = parent.storage
        share = len(index) / parent.shape[axis]
        shape, chunk_shape = list(storage.shape), list(storage.chunk_shape)
        shape[axis] = len(index)
        chunk_shape[axis] = max(1, min(len(index), round(chunk_shape[axis] * share)))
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
        return [*(e for a, b in pairwise(edges) for e in range(a, b, limit)), len(self.index)]

    def read(self, tile: Tile, space: Workspace) -> Block:
        wanted = self.index[tile[self.axis]]
        other = 1 - self.axis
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
        """Split `needed` into runs and `across` into strips, so that each run by strip is a bounded read."""
        storage = self.parent.storage
        chunk, chunk_across = storage.chunk_shape[self.axis], storage.chunk_shape[1 - self.axis]
        entries = _PIECE_BYTES / max(storage.entry_bytes, 1e-9)
        breadth = across.stop - across.start
        extent = int(needed[-1] - needed[0]) + 1
        # Features are picked from whole rows where rows are cheap to read, and samples from whole columns likewise.
        least = min(breadth, chunk_across) if chunk_across < chunk else breadth
        size = _whole_chunks(entries / least, chunk)
        breaks = np.diff(needed) > max(chunk, entries * _GAP_BYTES / _PIECE_BYTES / least)
        if extent > size:
            breaks |= np.diff(needed // size) > 0
        runs = np.split(needed, np.flatnonzero(breaks) + 1)
        width = _whole_chunks(entries / min(extent, size), chunk_across)
        inner = range(across.start - across.start % width + width, across.stop, width) if breadth > width else ()
        return runs, spans([across.start, *inner, across.stop])

    def _pick(self, run: np.ndarray, strip: slice, space: Workspace) -> Block:
        """Read the part of `strip` that the ascending positions `run` span, and keep those positions."""
        return self._take(self.parent.read(Tile(strip, strip).with_span(self.axis, _span(run)), space), run - run[0])

    def _take(self, block: Block, index: Index) -> Block:
        return block.take(index, EVERY) if self.axis == SAMPLES else block.take(EVERY, index)


def _span(index: np.ndarray) -> slice:
    return slice(int(index[0]), int(index[-1]) + 1)


def _whole_chunks(size: float, chunk: int) -> int:
    """Round `size` down to a multiple of `chunk`, but not to zero."""
    return chunk * max(1, int(size / chunk))


def _joined(blocks: list[Block], axis: int) -> Block:
    return blocks[0] if len(blocks) == 1 else blocks[0].join(blocks, axis)


def apply(function: Callable[[Block], _Result], source: Source, tile: Tile, block: Block) -> _Result:
    """Return `function(block)`. A `BadValue` that it raises is given its place and names in `source`."""
    try:
        with np.errstate(invalid="ignore", over="ignore"):
            return function(block)
    except BadValue as error:
        raise source.located(error.moved(tile.rows.start, tile.columns.start)) from None


def _rows_per_call(stored: Storage) -> int:
    return max(_FEWEST_ROWS, int(_STEP_BYTES / max(1.0, stored.entry_bytes * stored.shape[1])))


def mapped_storage(stored: Storage, width: int, dtype: np.dtype, height: int) -> Storage:
    """Return the storage of `width` new features that are computed from `height` samples of `stored` at a time."""
    row_bytes = max(1.0, stored.entry_bytes * stored.shape[1])
    working = min(_rows_per_call(stored), height) * (11 * stored.shape[1] if stored.kind == "dense" else 3 * row_bytes)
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
    """A view of `parent` through a function of blocks. `Source.map` describes the arguments."""

    def __init__(
        self, parent: Source, function: Callable[[Block], Block], width: int | None, dtype: np.dtype, height: int | None
    ) -> None:
        self.parent, self.function, self.width = parent, function, width
        self.samples, self.traits = parent.samples, parent.traits
        stored = parent.storage
        self.step = _rows_per_call(stored)
        self.height = min(parent.shape[0], height or max(stored.chunk_shape[SAMPLES], self.step))
        if width is None:
            self.features = parent.features
            chunk_shape = stored.chunk_shape[SAMPLES], parent.shape[1]
            self.storage = replace(
                stored, dtype=dtype, chunk_shape=chunk_shape, axes=(SAMPLES,), copies=stored.copies + 1, code_bytes=0
            )
        else:
            self.traits = replace(parent.traits, field=None, masked=False, feature_shape=None)
            self.storage = mapped_storage(stored, width, dtype, self.height)

    def cuts(self, axis: int, size: int) -> list[int]:
        return self.parent.cuts(axis, size) if axis == SAMPLES else super().cuts(axis, size)

    def read(self, tile: Tile, space: Workspace) -> Block:
        if self.width is None:
            whole = Tile(tile.rows, self.parent.whole.columns)
            block = apply(self.function, self.parent, whole, self.parent.read(whole, space))
            return block if tile == whole else block.take(EVERY, tile.columns)
        out = space.array("mapped", tile.shape, self.dtype)
        top = tile.rows.start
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
        """Read `rows` of the parent at its own cuts, and yield them in blocks of the size that the function gets."""
        inner = self._edges[bisect_right(self._edges, rows.start) : bisect_left(self._edges, rows.stop)]
        for span in spans([rows.start, *inner, rows.stop]):
            tile = Tile(span, self.parent.whole.columns)
            yield from split(tile, self.parent.read(tile, space), SAMPLES, self.step)
