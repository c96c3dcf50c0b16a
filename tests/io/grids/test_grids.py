import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bigpca
from tests.io.tables.reading import assert_any_tile_is_right, values
from tests.oracle import assert_matches_svd
from tests.samples import matrix, shared

LAND = np.arange(30).reshape(5, 6) % 7 == 0
FIELD = np.where(LAND, np.nan, matrix(40, 30).reshape(40, 5, 6))
GRID = xr.DataArray(
    FIELD,
    {"time": pd.date_range("2020-01-01", periods=40), "lat": np.linspace(-20, 20, 5), "lon": np.arange(6.0)},
    name="sst",
)
PACKED = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 3.0, "_FillValue": -999}


def by_library(path, key):
    with netCDF4.Dataset(path) as file:
        return file[key][:].astype(float).filled(np.nan).reshape(len(file[key]), -1)


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF4"])
@pytest.mark.parametrize("encoding", [PACKED, {"_FillValue": None, "missing_value": 1e20}])
def test_files_and_xarray_objects_are_unpacked_and_land_is_left_out(form, encoding, tmp_path, client):
    path = tmp_path / "sst.nc"
    GRID.to_netcdf(path, format=form, encoding={"sst": encoding}, unlimited_dims=["time"])
    x = by_library(path, "sst")
    with xr.open_dataset(path) as lazy, xr.open_dataset(path, mask_and_scale=False) as raw:
        for data in (path, lazy, raw.sst, raw.sst.chunk(time=9, lon=4)):
            source = bigpca.open(data)
            assert_any_tile_is_right(source, x)
            assert source.samples.names[1] == "2020-01-02 00:00:00" and source.features["lat"][6] == -10
        for data in (path, lazy.sst.chunk(time=9)):
            pca = bigpca.PCA(3, client=client).fit(data)
            assert_matches_svd(pca, x, missing="mean")
            np.testing.assert_array_equal(np.isnan(pca.shaped_components_), [LAND] * 3)


def test_a_gap_that_is_not_everywhere_still_needs_imputation():
    grid = GRID.copy()
    grid[3, 1, 2] = np.nan
    with pytest.raises(bigpca.InputError, match="missing"):
        bigpca.PCA(2).fit(grid)


def test_unwritten_entries_and_those_outside_the_valid_range_are_missing(tmp_path):
    with netCDF4.Dataset(tmp_path / "v.nc", "w") as file:
        file.createDimension("t", 3), file.createDimension("x", 2)
        variable = file.createVariable("v", "f4", ("t", "x"))
        variable.valid_max = np.float32(1e37)
        variable[:2] = [[1, 2], [3e37, 4]]
    np.testing.assert_array_equal(values(bigpca.open(tmp_path / "v.nc")), [[1, 2], [np.nan, 4], [np.nan, np.nan]])


def test_files_of_one_time_each_join_unless_their_grids_differ(tmp_path):
    for day in range(3):
        GRID[day : day + 1].to_netcdf(tmp_path / f"day{day}.nc")
    source = bigpca.open(tmp_path / "day*.nc")
    assert source.traits.feature_shape == (5, 6) and source.traits.masked
    np.testing.assert_array_equal(values(source), FIELD[:3].reshape(3, 30))
    GRID[3:4, ::-1].to_netcdf(tmp_path / "day3.nc")
    np.testing.assert_array_equal(values(bigpca.open(tmp_path / "day*.nc")), FIELD[:4].reshape(4, 30))
    GRID[3:4].assign_coords(lat=GRID.lat + 1).to_netcdf(tmp_path / "day3.nc")
    with pytest.raises(bigpca.InputError, match=r"place 0 has lat -20\.0 and -19\.0"):
        bigpca.open(tmp_path / "day*.nc")


def test_a_truncated_classic_file_is_refused(tmp_path):
    GRID.to_netcdf(tmp_path / "a.nc", format="NETCDF3_CLASSIC")
    (tmp_path / "b.nc").write_bytes((tmp_path / "a.nc").read_bytes()[:5000])
    with pytest.raises(bigpca.InputError, match="truncated"):
        bigpca.open(tmp_path / "b.nc")


@pytest.mark.parametrize(
    ("name", "key"), [("sst_ndjfm_anom.nc", "sst"), ("20171025_2056.Cloud_Top_Height.nc", "HT"), ("reduced.nc", "sst")]
)
def test_public_files_give_what_the_netcdf_library_reads(name, key):
    path = shared(f"netcdf/{name}")
    source, x = bigpca.open(path, key=None if "anom" in name else key), by_library(path, key)
    np.testing.assert_allclose(values(source), x, rtol=1e-6)  # The library unpacks in float32.
    if len(x) > 1:
        pca = bigpca.PCA(3, missing="auto" if "anom" in name else "mean").fit(source)
        assert_matches_svd(pca, values(source), missing="mean")


def test_a_table_whose_columns_are_a_models_station_numbers_is_matched_by_them():
    import xarray

    coordinates = {"time": np.arange(30).astype("M8[D]"), "station": [11, 25, 31, 47]}
    field = xarray.DataArray(np.random.default_rng(0).normal(size=(30, 4)), coordinates, tuple(coordinates))
    pca = bigpca.PCA(2).fit(field)
    np.testing.assert_allclose(
        pca.transform(field[:, ::-1].to_pandas().rename(columns=str)), pca.transform(field), atol=1e-12
    )
