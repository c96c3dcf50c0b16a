"""Ordinary files and habits that would give a plausible but wrong result."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bigpca
from tests.oracle import assert_matches_svd
from tests.samples import genotypes, matrix, write_bed


def values(data, **options):
    return bigpca.open(data, **options).to_dask().compute()


def test_a_file_that_is_rewritten_after_opening_is_refused(tmp_path):
    np.save(path := tmp_path / "x.npy", matrix(200, 10))
    source = bigpca.open(path)
    lazy = bigpca.PCA(2).fit(source).transform(path)
    np.save(path, matrix(200, 12))
    for use in (lambda: bigpca.PCA(2).fit(source), lazy.compute):
        with pytest.raises(bigpca.InputError, match="after it was opened"):
            use()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("encoding", [{"dtype": "i2", "scale_factor": 0.01, "_FillValue": -9999}, {"_FillValue": 1e20}])
def test_zarr_from_xarray_is_unpacked(version, encoding, tmp_path):
    x = matrix(40, 6)
    x[3, 2] = np.nan
    xr.Dataset({"v": (("t", "x"), x)}).to_zarr(tmp_path / "x.zarr", encoding={"v": encoding}, zarr_format=version)
    np.testing.assert_allclose(values(tmp_path / "x.zarr"), x, atol=0.0051)


def test_netcdf_3_that_lacks_less_than_its_header_is_refused(tmp_path):
    data = xr.Dataset({"v": (("t", "x"), matrix(400, 6))}, attrs={"history": "x" * 2000})
    data.to_netcdf(path := tmp_path / "x.nc", format="NETCDF3_CLASSIC")
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(bigpca.InputError, match="truncated"):
        bigpca.open(path)


@pytest.mark.parametrize("header", ["400.5,402.5,404.5", "2019,2021,2020", "0,1,2"])
def test_a_header_of_numbers_is_never_taken_for_a_sample(header, tmp_path):
    (path := tmp_path / "x.csv").write_text(f"{header}\n1,2,3\n2,1,5\n4,4,1\n")
    with pytest.raises(bigpca.InputError, match="--header"):
        bigpca.open(path)
    assert bigpca.open(path, header=True).shape == (3, 3)


@pytest.mark.parametrize(("ending", "last"), [(",,", ""), ("", ",,,\n"), ("", ",700,700,900\nSource: a survey,,,\n")])
def test_what_a_spreadsheet_leaves_around_a_table_is_no_data(ending, last, tmp_path):
    lines = ["name,a,b,c", "x,100,200,300", "y,200,100,500", "z,400,400,100"]
    (path := tmp_path / "x.csv").write_text("".join(f"{line}{ending}\n" for line in lines) + last)
    np.testing.assert_array_equal(values(path) / 100, [[1, 2, 3], [2, 1, 5], [4, 4, 1]])


def test_a_detection_limit_is_an_error_and_not_a_label(tmp_path):
    (path := tmp_path / "x.csv").write_text("a,b\n<0.1,1\n<0.1,2\n4.5,4\n")
    with pytest.raises(bigpca.InputError, match=r"'<0\.1' is not a number"):
        bigpca.open(path)


def test_a_pandas_mask_is_aligned_and_zeros_and_ones_are_refused():
    frame = pd.DataFrame(matrix(20, 3, offset=0), [f"s{i}" for i in range(20)], list("abc"))
    np.testing.assert_array_equal(values(frame, samples=(frame.a > 0).sort_values()), frame[frame.a > 0])
    plain = frame.reset_index(drop=True)
    np.testing.assert_array_equal(values(plain, samples=(plain.a > 0).sort_values()), frame[frame.a > 0])
    with pytest.raises(bigpca.InputError, match="give booleans"):
        bigpca.open(frame, samples=(frame.a > 0).astype(int))


def test_a_parquet_folder_keeps_files_of_any_name_and_their_row_numbers(tmp_path):
    frame = pd.DataFrame(matrix(30, 3), range(100, 130), list("abc"))
    for start, name in enumerate(["000001_0", "a.parquet", "b.parquet.gzip"]):
        frame.iloc[10 * start : 10 * start + 10].to_parquet(tmp_path / name)
    np.testing.assert_array_equal(values(tmp_path), frame)
    assert bigpca.open(tmp_path).samples.names.tolist() == list(map(str, frame.index))
    assert_matches_svd(
        bigpca.PCA(2, checkpoint=f"{tmp_path}-saved", svd_solver="randomized").fit(tmp_path), frame.values
    )


def test_families_in_another_order_are_not_joined_by_position(tmp_path):
    calls, members = genotypes(4, 20), ["1", "2", "1", "2"]
    first = write_bed(tmp_path / "c1.bed", calls, fid=list("aabb"), iid=members)
    second = write_bed(tmp_path / "c2.bed", calls, fid=list("bbaa"), iid=members, chromosome=["2"] * 20)
    with pytest.raises(bigpca.InputError, match="has FID a and b"):
        bigpca.open([first, second], join="columns")


def test_a_fam_with_a_line_deleted_is_refused(tmp_path):
    fam = write_bed(tmp_path / "g.bed", genotypes(100, 50)).with_suffix(".fam")
    fam.write_text(fam.read_text().partition("\n")[2])
    with pytest.raises(bigpca.InputError, match="more samples than the 99"):
        bigpca.open(tmp_path / "g.bed")


def test_an_insertion_is_not_a_swapped_deletion(tmp_path):
    calls, long, short = genotypes(40, 100, missing=0), ["AT"] * 10 + ["G"] * 90, ["A"] * 100
    pca = bigpca.PCA(2).fit(write_bed(tmp_path / "a.bed", calls, allele_1=short, allele_2=long))
    alleles = {"allele_1": long[:10] + short[10:], "allele_2": short[:10] + long[10:]}
    other = write_bed(tmp_path / "b.bed", calls, sid=["."] * 100, **alleles)
    calls[:, :10] = np.nan
    with pytest.warns(match="Only 90"):
        np.testing.assert_allclose(pca.transform(other), pca.transform(calls), atol=1e-4)


def test_counts_in_memory_are_read_afresh():
    calls = genotypes(60, 300, missing=0).astype(np.int8)
    source = bigpca.open(calls, genotypes=True)
    bigpca.PCA(2, svd_solver="randomized").fit(source)
    calls[:30, :100] = 0
    assert_matches_svd(bigpca.PCA(2).fit(source), calls, scale="binomial", missing="mean")


def test_views_of_maps_and_of_images_are_read_in_place(tmp_path):
    np.save(tmp_path / "x.npy", x := matrix(300, 60))
    rows = np.load(tmp_path / "x.npy", mmap_mode="r")[50:][:200]
    assert bigpca.open(rows).traits.files
    np.testing.assert_array_equal(values(rows), x[50:250])
    cropped = x.reshape(300, 6, 10)[:, :, 2:8]
    assert np.shares_memory(bigpca.open(cropped).values, x)
    assert_matches_svd(bigpca.PCA(3).fit(cropped), cropped.reshape(300, 36))
