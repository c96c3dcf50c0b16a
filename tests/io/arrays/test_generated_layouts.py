"""Files of random layouts give the values that h5py and Zarr give, whether or not a direct reader serves them."""

import contextlib
import ctypes
import random

import h5py
import hdf5plugin
import numcodecs
import numpy as np
import pytest
import zarr
from zarr import codecs

from bigpca.io.arrays.chunked import ChunkedArray
from tests.conftest import EXAMPLES
from tests.io.arrays.reading import assert_reads, from_hdf5, from_zarr, values

pytestmark = pytest.mark.filterwarnings("ignore:Numcodecs codecs", "ignore:Combining a")
DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]


def geometry(rng):
    """A shape, chunks, a dtype and a fill value."""
    shape = tuple(rng.randint(2, 12) for _ in range(rng.randint(1, 3)))
    dtype = np.dtype(rng.choice(DTYPES)).newbyteorder(rng.choice("<>"))
    fill = dtype.type(rng.choice([0, 7, np.nan if dtype.kind == "f" else 1]))
    return shape, tuple(rng.randint(size // 3 + 1, size) for size in shape), dtype, fill


def write_some(rng, array):
    """All entries, or one box, so that chunks are absent."""
    box = tuple(slice(*sorted(rng.sample(range(size + 1), 2))) for size in array.shape) if rng.random() < 0.5 else ...
    x = values(array.shape, seed=rng.randrange(100))
    array[box] = (x > 50 if array.dtype.kind == "b" else x).astype(array.dtype)[box]


def leave_edges_unfiltered(properties):
    """h5py lacks this option, so it is set in the library that h5py links to."""
    assert ctypes.CDLL(h5py.h5p.__file__).H5Pset_chunk_opts(ctypes.c_int64(properties.id), 2) >= 0


def write_hdf5(rng, path):
    shape, chunks, dtype, fill = geometry(rng)
    options, properties = {"fillvalue": fill}, h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    if rng.random() < 0.9:
        blosc = hdf5plugin.Blosc(rng.choice(["lz4", "zstd", "snappy"]), shuffle=rng.randrange(3))
        gzip = {"compression": "gzip"}
        options |= dict(rng.choice([{}, {}, gzip, gzip, hdf5plugin.Zstd(), blosc, {"compression": "lzf"}]))
        options |= {"chunks": chunks, "shuffle": rng.random() < 0.5, "fletcher32": rng.random() < 0.1}
        options["maxshape"] = tuple(rng.choice([size, size, 2 * size, None]) for size in shape)
    with h5py.File(path, "w", libver=rng.choice(["earliest", "latest"]), userblock_size=rng.choice([0, 0, 512])):
        pass
    with h5py.File(path, "r+", libver=rng.choice(["earliest", "latest"])) as file:
        if "chunks" in options and rng.random() < 0.3:
            properties = file.create_dataset(None, shape, dtype, **options).id.get_create_plist()
            leave_edges_unfiltered(properties)
            limits = tuple(most or h5py.h5s.UNLIMITED for most in options["maxshape"])
            kind, space = h5py.h5t.py_create(dtype, logical=True), h5py.h5s.create_simple(shape, limits)
            h5py.h5d.create(file.id, b"x", kind, space, properties)
        else:
            if rng.random() < 0.2:
                properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            file.create_dataset("x", shape, dtype, dcpl=properties, **options)
        write_some(rng, file["x"])
        if "chunks" in options and rng.random() < 0.2:
            file["x"].resize(tuple(max(2, size - rng.randrange(4)) for size in shape))


def write_zarr(rng, path):
    shape, chunks, dtype, fill = geometry(rng)
    if rng.random() < 0.4:
        name = rng.choice([None, "zstd", "blosc", "lz4", "gzip", "zlib", "bz2"])
        filters = [None, None, [numcodecs.Shuffle(dtype.itemsize)], [numcodecs.AsType("f8", dtype)]]
        if dtype.kind in "iu":
            filters.append([numcodecs.Delta(dtype)])
        options = {"zarr_format": 2, "order": rng.choice("CF"), "filters": rng.choice(filters)}
        options["compressors"] = name and numcodecs.get_codec({"id": name})
        keys, fill = "v2", rng.choice([fill, fill, None])
    else:
        filters = rng.choice([[], [codecs.TransposeCodec(order=rng.sample(range(len(shape)), len(shape)))]])
        serializer = codecs.BytesCodec(endian=rng.choice(["little", "big"]))
        choices = [codecs.ZstdCodec(), codecs.GzipCodec(), codecs.BloscCodec(), codecs.LZ4(), codecs.Crc32cCodec()]
        options = {"filters": filters, "serializer": serializer, "compressors": rng.sample(choices, rng.randrange(3))}
        if rng.random() < 0.5:
            shards = tuple(size * rng.randint(1, 2) for size in chunks)
            options["shards"] = {"shape": shards, "index_location": rng.choice(["start", "end"])}
        keys = rng.choice(["default", "v2"])
    options["chunk_key_encoding"] = {"name": keys, "separator": rng.choice("./")}
    write_some(rng, zarr.create_array(path, shape=shape, chunks=chunks, dtype=dtype, fill_value=fill, **options))


@contextlib.contextmanager
def naming(seed):
    try:
        yield random.Random(seed)
    except Exception as error:
        error.add_note(f"The seed is {seed}.")
        raise


def test_hdf5_reads_as_in_h5py(tmp_path, monkeypatch):
    monkeypatch.setattr("bigpca.io.arrays.hdf5._SMALLEST_DIRECT_CHUNK", 0)
    direct = []
    for seed in range(200 * EXAMPLES):
        with naming(seed) as rng:
            write_hdf5(rng, path := tmp_path / f"{seed}.h5")
            with h5py.File(path) as file:
                expected = file["x"][...]
            assert_reads(array := from_hdf5(path), expected, boxes=1)
        direct.append(isinstance(array, ChunkedArray))
    assert 0.2 < np.mean(direct) < 0.9


def test_zarr_reads_as_in_zarr(tmp_path):
    direct = []
    for seed in range(80 * EXAMPLES):
        with naming(seed) as rng:
            write_zarr(rng, path := tmp_path / str(seed))
            assert_reads(array := from_zarr(path), zarr.open_array(path)[...], boxes=1)
        direct.append(isinstance(array, ChunkedArray))
    assert 0.5 < np.mean(direct) < 1
