"""One thread reading each layout in tiles, against the library's own fastest read of it.

    storage.py [--rows N] [LAYOUT...]

Prints seconds for both, their ratio, and the memory that reading added against the array's `scratch`.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import zarr
from timing import measure

from bigpca.blocks.base import Workspace
from bigpca.io.arrays.hdf5 import hdf5_array, open_hdf5
from bigpca.io.arrays.zarr import open_zarr, zarr_array
from bigpca.io.location import Location

WIDTH, TILE_ROWS = 256, 2048
GZIP = {"compression": "gzip", "compression_opts": 1}
LAYOUTS = {
    "plain.h5": {"chunks": (4096, WIDTH)},
    "gzip.h5": {"chunks": (4096, WIDTH), **GZIP},
    "gzip-shuffle-auto.h5": {"chunks": True, "shuffle": True, **GZIP},
    "columns.h5": {"chunks": (4096, 1)},
    "tiny.h5": {"chunks": (1, WIDTH)},
    "tiny-gzip.h5": {"chunks": (16, 16), **GZIP},
    "lzf.h5": {"chunks": (1024, WIDTH), "compression": "lzf"},
    "zstd.zarr": {"chunks": (8192, WIDTH)},
    "blosc-v2.zarr": {"chunks": (4096, 64), "zarr_format": 2, "compressors": {"id": "blosc"}},
    "sharded.zarr": {"chunks": (256, WIDTH), "shards": (16_384, WIDTH)},
    "sharded-tiny.zarr": {"chunks": (16, 64), "shards": (16_384, WIDTH)},
    "tiny.zarr": {"chunks": (16, WIDTH)},
}


def best_of_two(function) -> float:
    times = []
    for _ in range(2):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def resident(field: str) -> int:
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return 1024 * int(line.split()[1])


def read(path: Path) -> None:
    """Runs in a process of its own, so that its peak memory is the reader's."""
    location = Location.of(path)
    if path.suffix == ".h5":
        with open_hdf5(location) as file:
            array = hdf5_array(file["x"], location)
    else:
        array = zarr_array(open_zarr(location))
    rows, height = array.shape[0], array.chunk_shape[0] * max(1, TILE_ROWS // array.chunk_shape[0])
    tile, space = np.ones((height, WIDTH), array.dtype), Workspace()

    def in_tiles() -> None:
        for start in range(0, rows, height):
            stop = min(start + height, rows)
            array.read((slice(start, stop), slice(0, WIDTH)), tile[: stop - start], space)

    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    ours, added = best_of_two(in_tiles), resident("VmHWM") - before
    node, whole = h5py.File(path)["x"] if path.suffix == ".h5" else zarr.open(path), np.ones(array.shape, array.dtype)
    at_once = best_of_two(lambda: node.read_direct(whole) if path.suffix == ".h5" else node[...])
    step = max(height, (getattr(node, "shards", None) or (0,))[0])
    in_steps = best_of_two(lambda: [len(node[start : start + step]) for start in range(0, rows, step)])
    last = (rows - 1) // height * height
    np.testing.assert_array_equal(tile[: rows - last], node[last:])
    print(json.dumps([ours, min(at_once, in_steps), added, array.scratch]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layouts", nargs="*", default=LAYOUTS, metavar="LAYOUT")
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--read", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.read:
        return read(args.read)
    x = np.random.default_rng(0).normal(size=(args.rows, WIDTH)).round(2).astype(np.float32)
    print(f"{'layout':22}{'bigpca':>9}{'library':>9}{'ratio':>7}{'added MB':>10}{'scratch MB':>12}")
    for name in args.layouts:
        with tempfile.TemporaryDirectory() as folder:
            if (path := Path(folder, name)).suffix == ".h5":
                with h5py.File(path, "w") as file:
                    file.create_dataset("x", data=x, **LAYOUTS[name])
            else:
                zarr.create_array(path, data=x, **LAYOUTS[name])
            ours, theirs, added, scratch = json.loads(measure([sys.executable, __file__, "--read", path]).output)
        print(f"{name:22}{ours:9.3f}{theirs:9.3f}{ours / theirs:7.2f}{added / 1e6:10.1f}{scratch / 1e6:12.1f}")


if __name__ == "__main__":
    main()
