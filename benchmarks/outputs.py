"""`transform` and `inverse_transform` to each format, against reading their input and writing their output alone.

python benchmarks/outputs.py [--cold] [transform] [inverse_transform] [.npy] [.h5] [.zarr] [.parquet] [.csv]

Alone, the input is read on every core, and the result is written from memory by the format's own library, with the
settings that bigpca uses and on every core where the library allows. Neither side syncs. Each time is the median of
three. With --cold the input is dropped from the page cache first, as one that is larger than memory would be.
"product" is BLAS alone on blocks that are in cache, which no transform can avoid.
"""

import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import zarr
from threadpoolctl import threadpool_limits
from timing import data_folder
from workloads import dense_blocks

import bigpca
from bigpca.resources import permitted_cores

SAMPLES, FEATURES, COMPONENTS = 2_000_000, 300, 20
THREADS = permitted_cores()


def on_threads(function, items):
    with ThreadPoolExecutor(THREADS) as pool:
        yield from pool.map(function, items)


def read(path):
    def share(number):
        buffer, size = bytearray(2_000_000), path.stat().st_size
        with open(path, "rb", buffering=0) as file:
            for start in range(size * number // THREADS, size * (number + 1) // THREADS, len(buffer)):
                os.preadv(file.fileno(), [buffer], start)

    list(on_threads(share, range(THREADS)))


def multiply(shape, width):
    def share(_):
        block, vectors = np.ones((1000, shape[1]), "f4"), np.ones((shape[1], width), "f4")
        out = block @ vectors
        for _ in range(shape[0] // (1000 * THREADS)):
            np.matmul(block, vectors, out=out)

    with threadpool_limits(1):
        start = time.perf_counter()
        list(on_threads(share, range(THREADS)))
        return time.perf_counter() - start


def write_hdf5(path, values):
    with h5py.File(path, "w") as file:
        file["X"] = values


def write_zarr(path, values):
    chunks = 2_000_000 // values.shape[1], values.shape[1]
    zarr.create_array(path, data=values, chunks=chunks, compressors=None, config={"write_empty_chunks": True})


def write_parquet(path, table):
    pa.parquet.write_table(table, path, compression="none", use_dictionary=False, write_statistics=False)


def write_text(path, table):
    def lines(batch):
        pa.csv.write_csv(batch, text := pa.BufferOutputStream(), pa.csv.WriteOptions(include_header=False))
        return text.getvalue()

    with open(path, "wb") as file:
        file.writelines(on_threads(lines, table.to_batches(500_000 // table.num_columns)))


# Each format's writer, and the most numbers that it is given: enough for a second or so.
FORMATS = {
    ".npy": (np.save, 300_000_000),
    ".h5": (write_hdf5, 300_000_000),
    ".zarr": (write_zarr, 300_000_000),
    ".parquet": (write_parquet, 150_000_000),
    ".csv": (write_text, 20_000_000),
}


def seconds(work, path, folder, cold, size):
    """Of `work(empty folder)`, which may read `path` and write `size` bytes."""
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED) if cold else read(path)
    with tempfile.TemporaryDirectory(dir=folder) as empty:
        np.ones(2 * size, np.uint8)  # A virtual machine takes long over pages that it has not used lately.
        start = time.perf_counter()
        work(Path(empty))
        return time.perf_counter() - start


def compare(method, given, width, ending, folder, cold):
    write, most = FORMATS[ending]
    given = given[: most // width]
    np.save(path := folder / "input.npy", given)
    result = method(given)
    if ending in (".parquet", ".csv"):
        result = pa.table({str(number): np.ascontiguousarray(column) for number, column in enumerate(result.T)})
    steps = (
        lambda _: read(path),
        lambda empty: write(str(empty / f"alone{ending}"), result),
        lambda empty: method(path, out=empty / f"ours{ending}"),
    )
    rounds = [[seconds(step, path, folder, cold, result.nbytes) for step in steps] for _ in range(3)]
    reading, writing, ours = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"{method.__name__} of {len(given):,} rows to {ending}: {ours:.3f} s, {ours / (reading + writing):.2f}x "
        f"reading ({reading:.3f} s) and writing ({writing:.3f} s) alone; product {multiply(given.shape, width):.3f} s"
    )


def main(words):
    data = np.tile(np.vstack(list(dense_blocks(SAMPLES // 20, FEATURES, seed=9))), (20, 1))
    pca = bigpca.PCA(COMPONENTS, memory="1GB").fit(data[: SAMPLES // 20])
    cases = {"transform": (data, COMPONENTS), "inverse_transform": (pca.transform(data), FEATURES)}
    data_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=data_folder()) as folder:
        for name in [name for name in cases if name in words] or cases:
            for ending in [ending for ending in FORMATS if ending in words] or FORMATS:
                compare(getattr(pca, name), *cases[name], ending, Path(folder), "--cold" in words)


if __name__ == "__main__":
    main(sys.argv[1:])
