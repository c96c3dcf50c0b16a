import os
import zlib

import h5py
import hdf5plugin
import numpy as np
import pytest

from bigpca import InputError
from bigpca.io.arrays.hdf5 import LibraryArray
from tests.io.arrays.reading import assert_reads, from_hdf5, read, values

CHUNKED, GZIP = {"chunks": (64, 70)}, {"chunks": (64, 70), "compression": "gzip"}


def compact():
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_layout(h5py.h5d.COMPACT)
    return properties


DIRECT = {
    "contiguous": {},
    "contiguous tall": {"shape": (3000, 100)},
    "contiguous wide": {"shape": (5, 5000)},
    "chunked": CHUNKED,
    "whole rows": {"chunks": (64, 160)},
    "long rows": {"shape": (20, 1500), "chunks": (8, 700)},
    "very long rows": {"shape": (5, 10_001), "chunks": (2, 5000)},
    "gzip": GZIP,
    "tiny gzip": GZIP | {"chunks": (8, 7)},
    "shuffle": {"chunks": (50, 80), "shuffle": True},
    "shuffle and gzip": GZIP | {"shuffle": True, "dtype": "f8"},
    "big-endian": {"dtype": ">f4"},
    "big-endian gzip": GZIP | {"shuffle": True, "dtype": ">i4"},
    "zstd": CHUNKED | dict(hdf5plugin.Zstd()),
    "blosc": CHUNKED | dict(hdf5plugin.Blosc()),
    "user block": {"file": {"userblock_size": 512}},
    "user block gzip": GZIP | {"file": {"userblock_size": 1024}},
    "growing": GZIP | {"maxshape": (None, 160), "file": {"libver": "latest"}},
    "growing both ways": GZIP | {"maxshape": (None, None), "file": {"libver": "latest"}},
    "growing sideways": GZIP | {"maxshape": (150, None)},
    "with room to grow": GZIP | {"maxshape": (400, 500), "file": {"libver": "latest"}},
    "one chunk": GZIP | {"chunks": (150, 160), "file": {"libver": "latest"}},
    "1-D": {"shape": (10_000,)},
    "1-D gzip": GZIP | {"shape": (10_000,), "chunks": (4096,)},
    "3-D": {"shape": (30, 40, 25)},
    "3-D chunked": {"shape": (30, 40, 25), "chunks": (16, 20, 20)},
    "3-D gzip": GZIP | {"shape": (30, 40, 25), "chunks": (16, 20, 20)},
    "bool": {"dtype": "?"},
}
BY_LIBRARY = {
    "tiny chunks": {"chunks": (2, 7)},
    "shuffle with partial chunks": CHUNKED | {"shuffle": True},
    "lzf": CHUNKED | {"compression": "lzf"},
    "fletcher32": GZIP | {"fletcher32": True},
    "scale and offset": CHUNKED | {"dtype": "i4", "scaleoffset": 0},
    "bitshuffle": CHUNKED | dict(hdf5plugin.Bitshuffle()),
    "lz4": CHUNKED | dict(hdf5plugin.LZ4()),
    "compact": {"shape": (20, 30), "dcpl": compact()},
    "growing sideways, new index": GZIP | {"maxshape": (150, None), "file": {"libver": "latest"}},
}


def write(path, shape=(150, 160), dtype="f4", file=None, **options):
    x = values(shape) > 50 if dtype == "?" else values(shape, dtype)
    with h5py.File(path, "w", **file or {}) as opened:
        opened.create_dataset("x", data=x, **options)
    return x


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.h5"


@pytest.mark.parametrize("layout", DIRECT | BY_LIBRARY)
def test_every_layout_reads_as_written(path, layout):
    x = write(path, **(DIRECT | BY_LIBRARY)[layout])
    assert_reads(array := from_hdf5(path), x)
    assert isinstance(array, LibraryArray) == (layout in BY_LIBRARY)
    assert array.records == array.linked == ()


def test_a_chunk_that_skipped_its_filter_is_read(path):
    x = write(path, **GZIP)
    with h5py.File(path, "r+") as file:
        file["x"].id.write_direct_chunk((64, 70), x[64:128, 70:140].tobytes(), filter_mask=1)
    assert_reads(from_hdf5(path), x)


def test_integers_of_fewer_bits_than_their_bytes_are_converted(path):
    kind, x = h5py.h5t.STD_I16LE.copy(), values((20, 30), "i2") - 50
    kind.set_precision(12)
    with h5py.File(path, "w") as file:
        h5py.Dataset(h5py.h5d.create(file.id, b"x", kind, h5py.h5s.create_simple(x.shape)))[...] = x
    assert_reads(from_hdf5(path), x)


@pytest.mark.parametrize("options", [CHUNKED, GZIP, CHUNKED | {"compression": "lzf", "fill_time": "never"}])
def test_unwritten_chunks_are_the_fill_value_and_are_counted(path, options):
    x = np.full((150, 160), 7, "f4")
    with h5py.File(path, "w") as file:
        file.create_dataset("x", x.shape, "f4", fillvalue=7, **options)[64:128, :140] = x[64:128, :140] = 3
    assert_reads(array := from_hdf5(path), x)
    assert "read as 7.0: 7 of 9" in array.records[0].text


@pytest.mark.parametrize("user_block", [0, 512])
def test_a_dataset_that_was_never_written_is_noted(path, user_block):
    with h5py.File(path, "w", userblock_size=user_block) as file:
        file.create_dataset("x", (20, 30), "f4")
    assert_reads(array := from_hdf5(path), np.zeros((20, 30)))
    assert "1 of 1" in array.records[0].text


def write_virtual(path, rows=40):
    layout = h5py.VirtualLayout((rows, 30), "f4")
    for number in range(2):
        x = write(path.with_name(f"{number}.h5"), (20, 30))
        layout[20 * number : 20 * number + 20] = h5py.VirtualSource(f"{number}.h5", "x", (20, 30))
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout, fillvalue=0)
    return np.vstack([x, x, np.zeros((rows - 40, 30))])


def test_a_virtual_dataset_names_its_files_and_its_gaps(path):
    x = write_virtual(path, rows=42)
    assert_reads(array := from_hdf5(path), x)
    assert [file.name for file in array.linked] == ["0.h5", "1.h5"]
    assert array.records[0].text.endswith(": 60.")


@pytest.mark.parametrize("spoil", [os.remove, lambda part: h5py.File(part, "w").close(), lambda p: p.write_text("?")])
def test_a_virtual_dataset_without_one_of_its_parts_is_an_error(path, spoil):
    write_virtual(path)
    array = from_hdf5(path)
    spoil(path.with_name("1.h5"))
    for attempt in lambda: read(array), lambda: from_hdf5(path):
        with pytest.raises(InputError, match=r"1\.h5"):
            attempt()


def test_external_storage_is_read_unless_it_is_truncated(path):
    raw = path.with_name("raw.bin")
    x = write(path, external=[(str(raw), 16, h5py.h5f.UNLIMITED)])
    assert_reads(from_hdf5(path), x)
    os.truncate(raw, 1000)
    with pytest.raises(InputError, match=r"raw\.bin.* is truncated"):
        from_hdf5(path)


@pytest.mark.parametrize("layout", ["contiguous", "gzip", "lzf"])
def test_an_external_link_is_followed(path, layout):
    x = write(path.with_name("other.h5"), **(DIRECT | BY_LIBRARY)[layout])
    with h5py.File(path, "w") as file:
        file["y"] = h5py.ExternalLink("other.h5", "x")
    assert_reads(array := from_hdf5(path, key="y"), x)
    assert [file.name for file in array.linked] == ["other.h5"]


@pytest.mark.parametrize("chunks", [(64, 70), (16, 16)])
@pytest.mark.parametrize("excess", [-4, 4, 10_000_000])
def test_a_chunk_that_decodes_to_another_size_is_an_error(path, chunks, excess):
    write(path, **GZIP | {"chunks": chunks})
    with h5py.File(path, "r+") as file:
        file["x"].id.write_direct_chunk(chunks, zlib.compress(bytes(4 * chunks[0] * chunks[1] + excess)))
    with pytest.raises(InputError, match=r"Chunk \(1, 1\) in .* is damaged"):
        read(from_hdf5(path))


@pytest.mark.parametrize("layout", ["gzip", "fletcher32"])
def test_overwritten_bytes_are_an_error(path, layout):
    write(path, **(DIRECT | BY_LIBRARY)[layout])
    with h5py.File(path) as file:
        offset = file["x"].id.get_chunk_info(1).byte_offset
    with open(path, "r+b") as file:
        file.seek(offset + 500)
        file.write(b"damage")
    with pytest.raises(InputError, match="damaged"):
        read(from_hdf5(path))


@pytest.mark.parametrize("layout", ["contiguous", "chunked", "gzip", "lzf"])
def test_a_file_truncated_before_or_after_opening_is_an_error(path, layout):
    write(path, **(DIRECT | BY_LIBRARY)[layout])
    array = from_hdf5(path)
    os.truncate(path, path.stat().st_size // 2)
    for attempt in lambda: read(array), lambda: from_hdf5(path):
        with pytest.raises(InputError, match="Copy or write"):
            attempt()


def test_a_filter_that_is_not_installed_is_named(path):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("x", (8, 8), "f4", chunks=(8, 8), compression=300, allow_unknown_filter=True)
        dataset.id.write_direct_chunk((0, 0), b"unknown")
    with pytest.raises(InputError, match="filter 300"):
        read(from_hdf5(path))
