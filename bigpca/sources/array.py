"""Dense sources over stored arrays. Dimensions after the first are flattened into features."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from bigpca.arrays.base import StoredArray
from bigpca.arrays.location import Location
from bigpca.blocks.dense import DenseBlock
from bigpca.blocks.workspace import Workspace
from bigpca.errors import InputError, listing
from bigpca.notes import Note
from bigpca.sources.base import Source, Storage, Tile, Traits

SampleDims = str | Sequence[str | int] | None  # The names or positions of the dimensions that samples run along.
STORED_ROWS = (0,)  # The first dimension, whatever its name.


def matrix_shape(shape: tuple[int, ...], dtype: np.dtype, what: object) -> tuple[int, int]:
    """Samples and features of an array of this shape and dtype, if it can be analysed."""
    if dtype.kind not in "biuf":
        raise InputError(f"{what} holds {dtype} values, and PCA needs real numbers. Convert it first.")
    if len(shape) < 2:
        raise InputError(f"{what} has shape {shape}, and PCA needs samples × features. Reshape your data to 2-D.")
    if 0 in shape:
        raise InputError(f"{what} is empty: its shape is {shape}.")
    return shape[0], math.prod(shape[1:])


def choose_key(shapes: Mapping[str, tuple[int, ...]], key: str | None, where: object) -> str:
    """The name of the matrix to use, among the numeric arrays that a container has."""
    matrices = {name: shape for name, shape in shapes.items() if len(shape) >= 2}
    choices = listing((f"{name} {shape}" for name, shape in matrices.items()), most=20)
    if key is not None and key.strip("/") in shapes:
        return key.strip("/")
    if not matrices:
        raise InputError(f"{where} holds no numeric array of two or more dimensions.")
    if key is not None:
        raise InputError(f"{where} has no matrix {key!r}. It has {choices}.")
    if len(matrices) > 1:
        raise InputError(f"{where} holds several matrices. Choose one with key= (--key): {choices}.")
    return next(iter(matrices))


class ArraySource(Source):
    """`array`, which lies in `file`. Without a file it can be read in this process only."""

    def __init__(self, array: StoredArray, file: Location | None) -> None:
        self.array = array
        shape = matrix_shape(array.shape, array.dtype, file or "The array")
        self.inner = math.prod(array.shape[2:])
        grain = min(array.grain[0], shape[0]), min(array.grain[1] * self.inner, shape[1])
        self.storage = Storage(shape, array.dtype, grain, rate=array.rate, scratch=array.scratch, held=array.held)
        grid = array.shape[1:] if len(array.shape) > 2 else None
        self.traits = Traits(
            files=(file, *array.linked) if file else (),
            local=file is None,
            feature_shape=grid,
            records=tuple(Note(note, "change") for note in array.notes),
        )

    def read(self, tile: Tile, space: Workspace) -> DenseBlock:
        first, last = tile.columns.start // self.inner, -(-tile.columns.stop // self.inner)
        box = (tile.rows, slice(first, last), *(slice(0, size) for size in self.array.shape[2:]))
        out = space.array("read", tuple(part.stop - part.start for part in box), self.dtype)
        self.array.read(box, out, space)
        skip = tile.columns.start - first * self.inner
        return DenseBlock(out.reshape(len(out), -1)[:, skip : skip + tile.shape[1]], space, owned=True)
