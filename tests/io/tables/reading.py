"""Reading a source back, and running a command in this process."""

import numpy as np

from bigpca.blocks.base import Workspace
from bigpca.cli import commands
from bigpca.io.metadata import Tile
from tests.conftest import EXAMPLES


def dense(block):
    array = block.to_array()
    return array.toarray() if hasattr(array, "toarray") else array


def values(source):
    return dense(source.read(source.whole, Workspace()))


def command(*args):
    commands.main([*map(str, args), "--memory", "8GB"], standalone_mode=False)


def assert_any_tile_is_right(source, x):
    random, space = np.random.default_rng(0), Workspace()
    assert source.shape == x.shape
    for axis in (0, 1):
        for size in (1, 7, 1000):
            edges = source.cuts(axis, size)
            assert edges[0] == 0 and edges[-1] == x.shape[axis] and min(np.diff(edges)) > 0
    for _ in range(8 * EXAMPLES):
        tile = Tile(*(slice(*sorted(random.choice(n + 1, 2, replace=False).tolist())) for n in x.shape))
        np.testing.assert_array_equal(dense(source.read(tile, space)), x[tile])
    np.testing.assert_array_equal(values(source), x)
