"""Reading stored arrays box by box, against the array that was written."""

import pickle

import numpy as np

from bigpca.blocks.base import Workspace
from bigpca.io.arrays.hdf5 import hdf5_array, open_hdf5
from bigpca.io.arrays.zarr import open_zarr, zarr_array
from bigpca.io.location import Location
from tests.conftest import EXAMPLES


def values(shape, dtype="f4", seed=0):
    """Whole numbers, none of them zero, which every codec and dtype keeps."""
    return np.random.default_rng(seed).integers(1, 100, shape).astype(dtype)


def from_zarr(path, options=None):
    return zarr_array(open_zarr(Location.of(path, options)))


def from_hdf5(path, options=None, key="x"):
    location = Location.of(path, options)
    with open_hdf5(location) as file:
        return hdf5_array(file[key], location)


def read(array, box=None, space=None):
    """A box, read into the middle of a buffer whose margins must stay as they are."""
    box = box or tuple(slice(0, size) for size in array.shape)
    shape = [part.stop - part.start for part in box]
    buffer = np.full(int(np.prod(shape)) * array.dtype.itemsize + 128, 0xAB, np.uint8)
    out = buffer[64:-64].view(array.dtype).reshape(shape)
    try:
        array.read(box, out, space or Workspace())
    finally:
        assert np.all(buffer[:64] == 0xAB) and np.all(buffer[-64:] == 0xAB)
    return out


def assert_reads(array, expected, boxes=6):
    """A pickled copy gives all of `expected`, nothing of an empty box, and random boxes with shared buffers."""
    array, random, space = pickle.loads(pickle.dumps(array)), np.random.default_rng(1), Workspace()
    np.testing.assert_array_equal(read(array), expected)
    rest = tuple(slice(0, size) for size in expected.shape)
    assert read(array, (slice(1, 1), *rest[1:])).size == 0
    for _ in range(boxes * EXAMPLES):
        edges = [sorted(random.choice(size + 1, 2, replace=False).tolist()) for size in expected.shape[:2]]
        box = (*(slice(*pair) for pair in edges), *rest[2:])
        np.testing.assert_array_equal(read(array, box, space), expected[box])
