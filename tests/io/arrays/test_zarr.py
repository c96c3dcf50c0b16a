import json
import shutil

import numcodecs
import numpy as np
import pytest
import zarr
import zstandard
from zarr import codecs

from bigpca import InputError
from bigpca.blocks.base import Workspace
from bigpca.io.arrays.chunked import ChunkedArray
from bigpca.io.arrays.codecs import Coding
from bigpca.io.arrays.zarr import open_zarr, zarr_array
from bigpca.io.location import Location
from tests.io.arrays.reading import assert_reads, from_zarr, read, values
from tests.memory import traced_peak

pytestmark = pytest.mark.filterwarnings("ignore:Numcodecs codecs", "ignore:Combining a", "ignore:Duplicate name")

V2 = {"zarr_format": 2}
COMPRESSORS = {
    name: numcodecs.get_codec({"id": name}) for name in ("zstd", "blosc", "lz4", "gzip", "zlib", "bz2", "lzma")
}


def sharded(**options):
    return {
        "chunks": (32, 20),
        "compressors": None,
        "serializer": codecs.ShardingCodec(chunk_shape=(16, 10), **options),
    }


DIRECT = {
    "zstd": {},
    "plain": {"compressors": None},
    "plain long rows": {"compressors": None, "shape": (9, 1500), "chunks": (4, 700)},
    "plain whole rows": {"compressors": None, "chunks": (16, 23)},
    "whole rows": {"chunks": (16, 23)},
    "blosc": {"compressors": codecs.BloscCodec(shuffle="bitshuffle")},
    "gzip": {"compressors": codecs.GzipCodec()},
    "checksum": {"compressors": [codecs.ZstdCodec(checksum=True), codecs.Crc32cCodec()]},
    "only a checksum": {"compressors": [codecs.Crc32cCodec()]},
    "numcodecs zlib": {"compressors": codecs.Zlib()},
    "big-endian": {"serializer": codecs.BytesCodec(endian="big")},
    "plain big-endian": {"serializer": codecs.BytesCodec(endian="big"), "compressors": None, "chunks": (16, 23)},
    "transposed": {"filters": [codecs.TransposeCodec(order=(1, 0))]},
    "rotated 3-D": {"filters": [codecs.TransposeCodec(order=(2, 0, 1))], "shape": (9, 8, 7), "chunks": (4, 5, 3)},
    "dotted keys": {"chunk_key_encoding": {"name": "default", "separator": "."}},
    "old keys": {"chunk_key_encoding": {"name": "v2", "separator": "."}},
    "sharded": {"shards": (32, 20)},
    "sharded plain": {"shards": (32, 20), "compressors": None},
    "index first": sharded(index_location="start"),
    "index without checksum": sharded(index_codecs=[codecs.BytesCodec(endian="big")]),
    "one byte a chunk": {"shape": (4, 5), "chunks": (1, 1), "dtype": "u1"},
    "1-D": {"shape": (100,), "chunks": (30,), "dtype": "i8"},
    "1-D plain": {"shape": (100,), "chunks": (30,), "compressors": None},
    "4-D": {"shape": (5, 4, 3, 4), "chunks": (2, 3, 2, 4)},
    "4-D plain": {"shape": (5, 4, 3, 4), "chunks": (2, 3, 2, 4), "compressors": None},
    "chunk larger than the array": {"chunks": (64, 64)},
    "bool": {"dtype": "?"},
    "half": {"dtype": "f2"},
    **{f"v2 {name}": V2 | {"compressors": codec} for name, codec in COMPRESSORS.items()},
    "v2 plain": V2 | {"compressors": None},
    "v2 F order": V2 | {"order": "F"},
    "v2 F order 3-D": V2 | {"order": "F", "shape": (9, 8, 7), "chunks": (4, 5, 3), "compressors": None},
    "v2 big-endian": V2 | {"dtype": ">f8"},
    "v2 nested keys": V2 | {"chunk_key_encoding": {"name": "v2", "separator": "/"}},
    "v2 delta and shuffle": V2 | {"dtype": "i4", "filters": [numcodecs.Delta("i4"), numcodecs.Shuffle(4)]},
    "v2 delta F order": V2 | {"dtype": "i4", "order": "F", "filters": [numcodecs.Delta("i4", "i2")]},
    "v2 scaled": V2 | {"filters": [numcodecs.FixedScaleOffset(0, 2, "f4", "u1")]},
    "v2 bits": V2 | {"dtype": "?", "filters": [numcodecs.PackBits()]},
}
BY_LIBRARY = {
    "two compressors": {"compressors": [codecs.GzipCodec(), codecs.ZstdCodec()]},
    "numcodecs filter": {"dtype": "i4", "filters": [codecs.Delta(dtype="i4")]},
    "v2 checksum filter": V2 | {"filters": [numcodecs.Fletcher32()]},
    "shards in shards": sharded(codecs=[codecs.ShardingCodec(chunk_shape=(8, 5))]),
    "compressed shards": sharded() | {"compressors": codecs.GzipCodec()},
}


def write(store, shape=(40, 23), dtype="f4", chunks=(16, 10), **options):
    x = values(shape) > 50 if dtype == "?" else values(shape, dtype)
    zarr.create_array(store, shape=shape, dtype=dtype, chunks=chunks, **options)[...] = x
    return x


@pytest.mark.parametrize("layout", DIRECT | BY_LIBRARY)
def test_every_layout_reads_as_written(tmp_path, layout):
    x = write(tmp_path, **(DIRECT | BY_LIBRARY)[layout])
    array = from_zarr(tmp_path)
    assert_reads(array, x)
    assert isinstance(array, ChunkedArray) == (layout in DIRECT)
    assert array.records == ()


def test_zipped_and_in_memory_stores_read_as_written_and_count_absent_chunks(tmp_path):
    x = write(tmp_path / "a", shards=(32, 20), name="inner/x")
    (tmp_path / "a/inner/x/c/1/1").unlink()
    x[32:, 20:] = 0
    zipped = shutil.make_archive(tmp_path / "a.zarr", "zip", tmp_path / "a")
    in_memory = zarr.create_array({}, data=x, chunks=(16, 10))
    for node in zarr.open(zarr.storage.ZipStore(zipped), mode="r")["inner/x"], in_memory:
        assert_reads(array := zarr_array(node), x)
        assert "1 of 9" in array.records[0].text


@pytest.mark.parametrize("layout", ["zstd", "v2 blosc", "v2 nested keys", "sharded", "index first", "two compressors"])
@pytest.mark.parametrize("fill", [0, 7, np.nan])
def test_absent_chunks_are_the_fill_value_and_are_counted(tmp_path, layout, fill):
    x = write(tmp_path, fill_value=fill, **(DIRECT | BY_LIBRARY)[layout])
    x[:16, :10] = x[32:] = fill  # One chunk of a shard, and a row of whole shards.
    zarr.open(tmp_path)[...] = x
    assert_reads(array := from_zarr(tmp_path), x, boxes=2)
    assert f"read as {fill}" in array.records[0].text and "4 of 9" in array.records[0].text


@pytest.mark.parametrize("layout", ["zstd", "plain", "sharded", "two compressors"])
def test_a_chunk_that_goes_missing_after_opening_is_an_error(tmp_path, layout):
    write(tmp_path, **(DIRECT | BY_LIBRARY)[layout])
    (tmp_path / "c/0/0").unlink()
    array = from_zarr(tmp_path)
    (tmp_path / "c/1/1").unlink()
    with pytest.raises(InputError, match=r"c/1/1 .* is now missing"):
        read(array)


def test_a_chunk_written_after_opening_is_read(tmp_path):
    stored = zarr.create_array(tmp_path, shape=(4, 4), chunks=(2, 2), dtype="f4")
    array = from_zarr(tmp_path)
    stored[...] = values((4, 4))
    assert_reads(array, values((4, 4)))


DAMAGES = {
    "empty": lambda good, encode: b"",
    "cut to 3 bytes": lambda good, encode: good[:3],
    "cut in half": lambda good, encode: good[: len(good) // 2],
    "last byte lost": lambda good, encode: good[:-1],
    "noise": lambda good, encode: np.random.default_rng(0).bytes(len(good) + 1),
    "one entry short": lambda good, encode: encode(bytes(128 * 128 * 4 - 4)),
    "one entry long": lambda good, encode: encode(bytes(128 * 128 * 4 + 4)),
    "bomb": lambda good, encode: encode(bytes(12_000_000)),
}


@pytest.mark.parametrize("compressor", [*COMPRESSORS, None])
def test_a_damaged_chunk_is_an_error_that_takes_no_more_memory_than_a_sound_one(tmp_path, compressor):
    codec = numcodecs.LZMA(preset=0) if compressor == "lzma" else COMPRESSORS.get(compressor)
    write(tmp_path, (256, 128), chunks=(128, 128), compressors=codec, **V2)
    array, good = from_zarr(tmp_path), (tmp_path / "1.0").read_bytes()

    def refused(rows):
        with pytest.raises(InputError, match=r"Chunk \(1, 0\) in .*1\.0 is damaged"):
            read(array, (rows, slice(0, 128)))

    read(array)
    for damage in DAMAGES.values():
        (tmp_path / "1.0").write_bytes(damage(good, codec.encode if codec else bytes))
        for rows in slice(128, 256), slice(130, 140):
            assert traced_peak(refused, rows) < array.scratch + 500_000


@pytest.mark.parametrize("layout", ["checksum", "two compressors"])
def test_a_flipped_bit_fails_the_checksum(tmp_path, layout):
    write(tmp_path, **(DIRECT | BY_LIBRARY)[layout])
    data = bytearray((tmp_path / "c/0/0").read_bytes())
    data[len(data) // 2] ^= 1
    (tmp_path / "c/0/0").write_bytes(data)
    with pytest.raises(InputError, match="damaged"):
        read(from_zarr(tmp_path))


@pytest.mark.parametrize("layout", ["sharded", "index first", "index without checksum"])
@pytest.mark.parametrize("keep", [0, 20, -1])
def test_a_truncated_shard_is_an_error(tmp_path, layout, keep):
    write(tmp_path, **DIRECT[layout])
    (tmp_path / "c/0/0").write_bytes((tmp_path / "c/0/0").read_bytes()[:keep])
    with pytest.raises(InputError, match="damaged"):
        read(from_zarr(tmp_path))


@pytest.mark.parametrize("frames", [1, 2])
@pytest.mark.parametrize("sized", [True, False])
def test_zstandard_frames_as_other_programs_write_them_are_read_only_if_whole(tmp_path, frames, sized):
    x, compress = write(tmp_path, chunks=(40, 23)), zstandard.ZstdCompressor(write_content_size=sized).compress
    (tmp_path / "c/0/0").write_bytes(b"".join(map(compress, np.array_split(x, frames))))
    assert_reads(from_zarr(tmp_path), x)
    (tmp_path / "c/0/0").write_bytes(b"".join(map(compress, np.array_split(x[:-1], frames))))
    with pytest.raises(InputError, match="damaged"):
        read(from_zarr(tmp_path))


def test_thin_boxes_decode_each_chunk_once_and_arrays_may_share_buffers(tmp_path, monkeypatch):
    x = write(tmp_path / "x", chunks=(16, 23))
    zarr.create_array(tmp_path / "y", data=-x, chunks=(16, 23))
    first, second, space, calls, decode = (
        from_zarr(tmp_path / "x"),
        from_zarr(tmp_path / "y"),
        Workspace(),
        [],
        Coding.decode,
    )
    monkeypatch.setattr(Coding, "decode", lambda *arguments: calls.append(decode(*arguments)))
    boxes = [(slice(start, start + 5), slice(0, 23)) for start in range(0, 40, 5)]
    np.testing.assert_array_equal(np.vstack([read(first, box, space) for box in boxes]), x)
    assert len(calls) == 3
    np.testing.assert_array_equal(read(second, boxes[-1], space), -x[boxes[-1]])


def test_rows_added_after_the_metadata_was_consolidated_are_read(tmp_path):
    x = write(tmp_path, name="x", **V2)
    zarr.consolidate_metadata(tmp_path)
    zarr.open(tmp_path / "x").append(x)
    assert_reads(zarr_array(open_zarr(Location.of(tmp_path))["x"]), np.vstack([x, x]))


def test_pickled_chunks_are_refused(tmp_path):
    write(tmp_path, **V2)
    metadata = json.loads((tmp_path / ".zarray").read_text())
    (tmp_path / ".zarray").write_text(json.dumps(metadata | {"compressor": {"id": "pickle"}}))
    with pytest.raises(InputError, match="pickle"):
        from_zarr(tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.zarr/zarr.json", "{"), ("a.zarr/zarr.json", "[]"), ("a.zarr/.zarray", "{}"), ("a.zarr/x", ""), ("a.zip", "")],
)
def test_damaged_metadata_is_an_error(tmp_path, name, text):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match="as Zarr"):
        from_zarr(tmp_path / name.partition("/")[0])
