"""Vectors that are copied from Parquet's pages, against the arrays that Arrow wrote."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bigpca
from bigpca.blocks.base import Workspace
from bigpca.io.metadata import Tile
from bigpca.io.tables.parquet_pages import VectorColumn


def rows_of(source, start, stop):
    return source.read(Tile(slice(start, stop), source.whole.columns), Workspace()).to_array()


@pytest.mark.parametrize("seed", range(60))
def test_any_rows_of_any_layout_are_those_that_were_written(seed, tmp_path):
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    x = random.normal(size=(200, pick(64, 65, 100, 300))).astype(pick("f4", "f8"))
    rows, item = x.tolist(), pa.field("item", pa.from_numpy_dtype(x.dtype), nullable=seed % 4 < 2)
    if seed % 4 == 0:
        rows[150][7], x[150, 7] = None, np.nan
    kind = pick(pa.list_(item), pa.large_list(item), pa.list_(item, x.shape[1]))
    if seed % 5 == 0 and not pa.types.is_fixed_size_list(kind):
        rows[90], x[90] = None, np.nan
    schema = pa.schema([("id", pa.string()), pa.field("v", kind, nullable=seed % 5 < 3)])
    pq.write_table(
        pa.table([[f"r{i}" for i in range(200)], rows], schema=schema),
        tmp_path / "v.parquet",
        row_group_size=pick(70, 200),
        compression=pick("none", "snappy", "snappy", "zstd", "gzip"),
        use_dictionary=pick(True, False),
        dictionary_pagesize_limit=pick(2000, 20_000),
        data_page_size=pick(1000, 10_000, 1_000_000),
        data_page_version=pick("1.0", "2.0"),
        write_batch_size=pick(100, 1024),
        write_page_checksum=pick(True, False),
    )
    source = bigpca.open(tmp_path / "v.parquet")
    for start, stop in [(0, 200), *(sorted(random.choice(201, 2, replace=False).tolist()) for _ in range(5))]:
        np.testing.assert_array_equal(rows_of(source, start, stop), x[start:stop])


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd"])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_only_the_rows_under_the_dictionary_are_left_to_arrow(dtype, version, compression, tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 100)).astype("f4").astype(dtype)  # In float64 it compresses.
    table = pa.table({"v": list(x)})
    options = {"compression": compression, "data_page_version": version, "dictionary_pagesize_limit": 2000}
    pq.write_table(table, path := tmp_path / "v.parquet", **options)
    metadata, out = pq.read_metadata(path), np.zeros_like(x)
    with open(path, "rb") as file:
        column = VectorColumn.find(metadata, "v", 100, x.dtype)
        left = column.read(file.fileno(), metadata.row_group(0), 0, out, Workspace())
    assert 0 < left < 30
    np.testing.assert_array_equal(out[left:], x[left:])


def test_uneven_vectors_with_the_right_total_are_refused(tmp_path):
    rows = np.random.default_rng(0).normal(size=(200, 100)).tolist()
    rows[151].append(rows[150].pop())
    pq.write_table(pa.table({"v": rows}), tmp_path / "v.parquet", use_dictionary=False)
    with pytest.raises(bigpca.InputError, match="row 151"):
        bigpca.PCA(2).fit(tmp_path / "v.parquet")


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_a_damaged_header_or_level_gives_arrows_values_or_a_refusal(version, tmp_path):
    x = np.random.default_rng(0).normal(size=(30, 64)).astype("f4")
    pq.write_table(
        pa.table({"v": list(x)}), path := tmp_path / "v.parquet", use_dictionary=False, data_page_version=version
    )
    whole = path.read_bytes()
    for place in range(4, 110):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :])
        try:
            found = rows_of(bigpca.open(path), 0, 30)
        except bigpca.InputError:
            continue
        np.testing.assert_array_equal(found, np.array(pq.read_table(path)["v"].to_pylist(), "f4"))
