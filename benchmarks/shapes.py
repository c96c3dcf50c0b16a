"""Shapes, types and layouts that nothing was tuned to, each against the least time that it could take.

    python benchmarks/shapes.py [CASE ...]

The floor is the larger of the read time (the format's own library, on two threads, times the passes that read the
file) and the arithmetic time (the multiplications that the plan needs, at this machine's best rate for them).
Fits are timed in this process, under memory="1GB".
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import dask.array as da
import h5py
import numpy as np
import zarr
from timing import data_folder, warm
from workloads import dense_blocks, write_genotypes

import bigpca
from bigpca.blocks.base import FLOAT32, SAMPLES, Workspace
from bigpca.blocks.statistics import Preprocessing
from bigpca.io.metadata import Tile

TALL, SQUARE, WIDE = (700_000, 380), (23_000, 11_000), (500, 2_000_000)
CASES = {  # name: file, shape, dtype, how it is stored, k
    "wide": ("wide.npy", WIDE, "f4", {}, 10),
    "wide-zarr": ("wide.zarr", WIDE, "f4", {"chunks": (500, 8192)}, 10),
    "wide-row-chunks": ("wide-rows.zarr", (500, 500_000), "f4", {"chunks": (8, 500_000)}, 10),
    "float64": ("f8.npy", TALL, "f8", {}, 15),
    "int8": ("i1.npy", TALL, "i1", {}, 15),
    "gzip-hdf5": ("gzip.h5", TALL, "f4", {"chunks": (2000, 380), "compression": "gzip", "compression_opts": 1}, 15),
    "sharded-zarr": ("sharded.zarr", TALL, "f4", {"chunks": (1000, 380), "shards": (21_000, 380)}, 15),
    "tiny-chunks": ("tiny.h5", TALL, "f4", {"chunks": (16, 20)}, 15),
    "two-way-chunks": ("two-way.zarr", SQUARE, "f4", {"chunks": (1000, 1000)}, 15),
    "dask-array": ("plain.zarr", TALL, "f4", {"chunks": (21_000, 380)}, 15),
    "k=1": ("square.npy", SQUARE, "f4", {}, 1),
    "k=200": ("square.npy", SQUARE, "f4", {}, 200),
    "many-samples": ("many.bed", (200_000, 10_000), "", {}, 10),
}


def stored(path, mode="r", **layout):
    if path.suffix == ".npy":
        return np.lib.format.open_memmap(path, mode, **layout)
    if path.suffix == ".h5":
        return h5py.File(path)["X"] if mode == "r" else h5py.File(path, "w").create_dataset("X", **layout)
    return zarr.open_array(path, mode="r") if mode == "r" else zarr.create_array(path, **layout)


def make(path, shape, dtype, layout):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".bed":
        return write_genotypes(path.with_suffix(""), *shape, seed=7)
    array, start, wide = stored(path, "w+", shape=shape, dtype=dtype, **layout), 0, shape[0] < shape[1]
    for block in dense_blocks(*sorted(shape, reverse=True), seed=7):
        span = slice(start, start := start + len(block))
        array[(slice(None), span) if wide else span] = block.T if wide else block.astype(dtype)


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def read_seconds(path):
    if path.suffix in (".npy", ".bed"):
        return seconds(lambda: warm(path)) / 2
    array = stored(path)
    axis = int(array.chunks[0] == array.shape[0])
    step = array.chunks[axis] * max(1, 2_000_000 // (array.chunks[axis] * array.shape[1 - axis]))
    boxes = [(slice(None),) * axis + (slice(at, at + step),) for at in range(0, array.shape[axis], step)]
    with ThreadPoolExecutor(2) as pool:
        return seconds(lambda: list(pool.map(lambda box: array[box].size, boxes)))


@cache
def flops(dtype):
    square = np.ones((2500, 2500), dtype)
    return 2 * len(square) ** 3 / min(seconds(lambda: square @ square[::-1].copy()) for _ in range(3))


def arithmetic_seconds(source, plan, pca):
    n, d = plan.shape
    loadings = plan.side == SAMPLES
    if source.storage.kind == "packed":  # The kernel on one core, on a block that stays in cache.
        block, preprocessing = (
            source.read(Tile(slice(0, 8192), slice(0, 512)), Workspace()),
            Preprocessing(True, "binomial", "mean"),
        )
        moments, vectors = block.moments(FLOAT32, True), np.ones((8192, plan.width))
        z = block.standardised(preprocessing.scaling(moments, preprocessing.fill(moments)), FLOAT32)
        once = min(seconds(lambda: z.gram_times(SAMPLES, vectors, vectors * 0)) for _ in range(9))
        return once * n * d / (8192 * 512) * (pca.n_passes_ - 1) / 2
    products = min(n, d) if pca.solver_ == "covariance" else 4 * plan.width * (pca.n_passes_ - 1)
    return n * d * (products + 2 * pca.n_components_ * loadings) / flops(pca.model_.precision)


def main():
    print(f"{'case':17}{'solver':12}{'passes':>7}{'fit':>9}{'read':>9}{'multiply':>9}{'over floor':>11}")
    for case in sys.argv[1:] or CASES:
        name, shape, dtype, layout, k = CASES[case]
        path = data_folder() / "shapes" / name
        if not path.exists():
            make(path, shape, dtype, layout)
        warm(path)
        read = read_seconds(path)
        source, pca = bigpca.open(da.from_zarr(path) if case == "dask-array" else path), bigpca.PCA(k, memory="1GB")
        fit = min(seconds(lambda: pca.fit(source)) for _ in range(2))  # noqa: B023
        read, multiply = read * pca.n_passes_, arithmetic_seconds(source, bigpca.plan(source, k, memory="1GB"), pca)
        times = "".join(f"{value:7.2f} s" for value in (fit, read, multiply))
        print(f"{case:17}{pca.solver_:12}{pca.n_passes_:7}{times}{fit / max(read, multiply):10.1f}x", flush=True)


if __name__ == "__main__":
    main()
