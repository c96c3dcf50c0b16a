"""Generated grids in every container, against netCDF4 and xarray."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import bigpca
from tests.conftest import EXAMPLES
from tests.io.tables.reading import assert_any_tile_is_right, command, values

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
CONTAINERS = ["memory", "dask", "classic", "netcdf4", "compressed", "zarr2", "zarr3", "zarr array", "scales"]


def field(random, name="v", days=12, start="2000-01-01"):
    """On a square grid whose two coordinates have the same values, so that only their names tell them apart."""
    coordinates = {"time": pd.date_range(start, periods=days), "lat": np.arange(4) / 10, "lon": np.arange(4) / 10}
    return xr.DataArray(random.normal(size=(days, 4, 4)), coordinates, tuple(coordinates), name)


def stored(data, container, folder):
    folder.mkdir(exist_ok=True)
    path = folder / str(len(list(folder.iterdir())))  # No ending says what it is.
    chunks = tuple(min(3, size) for size in data.shape)
    if container in ("memory", "dask"):
        return data.chunk(dict(zip(data.dims, chunks, strict=True))) if container == "dask" else data
    if container.startswith("zarr"):
        version = 2 if container == "zarr2" else 3
        data.to_zarr(path, zarr_format=version, encoding={data.name: {"chunks": chunks}}, consolidated=False)
        return path / data.name if container == "zarr array" else path
    if container == "scales":
        with h5py.File(path, "w", userblock_size=1024) as file:
            file[data.name] = data.values
            for axis, name in zip(file[data.name].dims, data.dims, strict=True):
                axis.label = name
                if name in data.coords:
                    coded = xr.coders.CFDatetimeCoder().encode(data[name].variable)
                    file[name] = coded.values
                    file[name].attrs.update(coded.attrs)
                    file[name].make_scale(name)
                    axis.attach_scale(file[name])
        return path
    encoding = {data.name: {"zlib": True, "chunksizes": chunks}} if container == "compressed" else None
    data.to_netcdf(path, format="NETCDF3_CLASSIC" if container == "classic" else "NETCDF4", encoding=encoding)
    return path


def rearranged(data, random):
    if "lat" in data.coords:
        data = data.isel(lat=slice(None, None, random.choice([1, -1]))).roll(lon=random.integers(4), roll_coords=True)
    return data.transpose(*random.permutation(data.dims).tolist())


def scores(pca, data):
    return np.asarray(pca.transform(data))


def coded_entries(random):
    """Stored entries, and attributes of assorted types that name some of them."""
    dtype = np.dtype(random.choice(["i1", "u1", "i2", "u2", "i4", "u4", "i8", "f4", "f8"]))
    entries = random.integers(-20, 21, (6, 3, 4)).astype(dtype)
    entries[0, 0, 0] = netCDF4.default_fillvals[dtype.str[1:]]
    kinds = [dtype.type, np.float32, np.float64, np.int32]
    choices = {
        "missing_value": np.float32(1e20) if random.random() < 0.3 else random.choice(kinds)([3, 4]),
        "valid_range": random.choice(kinds)([2, 15.5 if random.random() < 0.3 else 15]),
        "valid_min": random.choice(kinds)(1),
        "valid_max": random.choice(kinds)(17),
        "scale_factor": random.choice(kinds[1:3])(random.choice([1, 0.1])),
        "add_offset": random.choice(kinds[1:3])(random.choice([0, 273.15])),
        "_FillValue": dtype.type(7),
    } | ({"_Unsigned": "true"} if dtype.kind == "i" else {})
    return entries, {name: value for name, value in choices.items() if random.random() < 0.35}


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_64BIT_DATA"])
def test_netcdf_values_are_those_that_netcdf4_reads(form, tmp_path):
    for seed in range(80 * EXAMPLES):
        entries, attributes = coded_entries(random := np.random.default_rng(seed))
        path = tmp_path / f"{seed}{random.choice(['', '.nc', '.h5', '.txt'])}"
        with netCDF4.Dataset(path, "w", format=form) as file:
            axes = [file.createDimension(*axis) for axis in zip(("time", "y", "x"), entries.shape, strict=True)]
            variable = file.createVariable("v", entries.dtype, axes, fill_value=attributes.pop("_FillValue", None))
            variable[:] = entries
            variable.setncatts(attributes)
        with netCDF4.Dataset(path) as file:
            expected = file["v"][:].astype(float).filled(np.nan).reshape(6, -1)
        np.testing.assert_array_equal(values(bigpca.open(path)), expected, f"{entries.dtype} {attributes}")


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_and_undecoded_objects_give_what_xarray_decodes(version, tmp_path):
    for seed in range(15 * EXAMPLES):
        entries, attributes = coded_entries(np.random.default_rng(seed))
        entries[0, 0, 0] = entries[0, 0, 0] if entries.dtype.kind != "f" else 0
        raw = xr.Dataset({"v": (("time", "y", "x"), entries, attributes)})
        raw.to_zarr(path := tmp_path / f"{seed}.zarr", zarr_format=version, consolidated=False)
        decoded = {path: xr.open_zarr(path, consolidated=False, chunks=None), "raw": xr.decode_cf(raw)}
        for data, oracle in ((path, path), (raw, "raw"), (raw.chunk(time=4), "raw")):
            expected = decoded[oracle].v.values.reshape(6, -1).astype(float)
            np.testing.assert_array_equal(values(bigpca.open(data)), expected, f"{entries.dtype} {attributes}")


@pytest.mark.parametrize(("dtype", "other"), [("f4", np.float64), ("f8", np.float32)])
def test_a_missing_value_of_the_other_precision_still_marks_its_entries(dtype, other, tmp_path):
    data = xr.DataArray(np.array([[1, -999.9], [2, 3]], dtype), dims=("time", "x"), name="v")
    data.to_netcdf(path := tmp_path / "a.nc", encoding={"v": {"_FillValue": None}})
    with netCDF4.Dataset(path, "a") as file:
        file["v"].setncattr("missing_value", other(-999.9))
    for given in (path, data.assign_attrs(missing_value=other(-999.9))):
        np.testing.assert_array_equal(values(bigpca.open(given)), [[1, np.nan], [2, 3]])


def test_threads_may_decode_through_the_library_at_once(tmp_path):
    data = abs(field(np.random.default_rng(0)))
    encoding = {"v": {"dtype": "i4", "scale_factor": 1e-6, "_FillValue": -1, "_Unsigned": "true"}}
    data.to_netcdf(tmp_path / "a.nc", format="NETCDF3_CLASSIC", encoding=encoding)
    with ThreadPoolExecutor(8) as pool:
        for read in pool.map(values, [bigpca.open(tmp_path / "a.nc")] * 64):
            np.testing.assert_allclose(read, data.values.reshape(12, -1), atol=1e-6)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("coordinates", [True, False])
def test_a_rearranged_grid_gives_the_same_scores_and_joins(container, coordinates, tmp_path):
    random = np.random.default_rng(CONTAINERS.index(container))
    for _ in range(2 * EXAMPLES):
        data = field(random) if coordinates else field(random).drop_vars(["time", "lat", "lon"])
        x, other = data.values.reshape(12, -1), random.choice(CONTAINERS)
        bigpca.PCA(2).fit(stored(data, other, tmp_path)).save(tmp_path / "model.npz")
        pca = bigpca.load(tmp_path / "model.npz")
        moved = stored(rearranged(data, random), container, tmp_path)
        np.testing.assert_allclose(scores(pca, moved), (x - pca.mean_) @ pca.components_.T, atol=1e-9)
        parts = [stored(data[:6], other, tmp_path), stored(rearranged(data[6:], random), container, tmp_path)]
        np.testing.assert_array_equal(values(bigpca.open(parts)), x)


@pytest.mark.parametrize("container", CONTAINERS)
def test_any_dimensions_can_be_the_samples(container, tmp_path):
    random = np.random.default_rng(CONTAINERS.index(container))
    data = xr.DataArray(random.normal(size=(4, 5, 2, 7)), dims=("member", "run", "lat", "lon"), name="v")
    given = stored(data, container, tmp_path)
    with pytest.raises(bigpca.InputError, match=r"none of 'member'.*sample_dims"):
        bigpca.open(given)
    choices = [names for count in (1, 2, 3) for names in itertools.permutations(data.dims, count)]
    for at in random.choice(len(choices), 2 * EXAMPLES):
        expected = data.stack(row=choices[at]).transpose("row", ...).values
        assert_any_tile_is_right(bigpca.open(given, sample_dims=choices[at]), expected.reshape(len(expected), -1))


@pytest.mark.parametrize(
    "coordinate",
    [
        pd.date_range("2000", periods=3),
        xr.date_range("2000", periods=3, calendar="360_day"),
        ("step", [1.0, 2, 3], {"axis": "T"}),
        ("step", [1.0, 2, 3], {"units": "months since 2000-01-01"}),
        ("step", [1.0, 2, 3], {"standard_name": "time"}),
    ],
)
def test_the_time_axis_is_known_by_its_metadata(coordinate, tmp_path):
    data = xr.DataArray(np.arange(24.0).reshape(2, 3, 4), {"step": coordinate}, ("a", "step", "b"), "v")
    sources = [bigpca.open(stored(data, container, tmp_path)) for container in ("memory", "classic", "zarr3")]
    for source in sources:
        np.testing.assert_array_equal(values(source), data.transpose("step", ...).values.reshape(3, 8))
        assert source.samples.names.tolist() == sources[0].samples.names.tolist()


def test_the_sample_axis_where_no_coordinate_is_a_time(tmp_path):
    def shape(*dims, **options):
        return bigpca.open(xr.DataArray(np.ones((2, 3, 4)[: len(dims)]), dims=dims), **options).shape

    assert shape("member", "lat", "lon") == shape("dim_0", "dim_1", "dim_2") == (2, 12)
    assert shape("cell", "gene") == (2, 3) and shape("gene", "sample") == (3, 2)
    assert shape("station", "time") == shape("station", "time", transpose=True) == (3, 2)
    for dims in (("lat", "lon", "member"), ("x", "band"), ("sample", "time")):
        with pytest.raises(bigpca.InputError, match="--sample-dims"):
            shape(*dims)
    for wrong in ("depth", ("a", "b"), ("a", "a"), ()):
        with pytest.raises(bigpca.InputError, match="sample_dims"):
            shape("a", "b", sample_dims=wrong)
    data = xr.DataArray(np.ones((2, 3, 4)), dims=("a", "record", "b"), name="v")
    data.to_netcdf(tmp_path / "a.nc", unlimited_dims=["record"])
    assert bigpca.open(tmp_path / "a.nc").shape == (3, 8)


def test_the_command_line_takes_several_sample_dimensions(tmp_path):
    random = np.random.default_rng(0)
    xr.concat([field(random), field(random)], "member").to_netcdf(tmp_path / "a.nc")
    command("fit", tmp_path / "a.nc", "--sample-dims", "member,time", "-k", 2, "-o", tmp_path / "out")
    table = pd.read_csv(tmp_path / "out/scores.tsv", sep="\t")
    assert len(table) == 24 and table.iloc[13, :2].tolist() == [1, "2000-01-02 00:00:00"]


def test_another_grid_is_refused(tmp_path):
    data = field(np.random.default_rng(0))
    bare = data.drop_vars(["lat", "lon"])
    curved = bare.rename(lat="y", lon="x").assign_coords(lat=(("y", "x"), np.arange(16.0).reshape(4, 4)))
    metres = data.assign_coords(lat=5e6 + np.arange(4.0))
    square = xr.DataArray(data.values[0], {"site": list("abcd")}, ("run", "site"), "v")
    for fitted, given in [
        (data, data.assign_coords(lon=data.lon + 0.05)),
        (metres, metres.assign_coords(lat=metres.lat + 1)),
        (data, data[:, ::-1].rename(lat="latitude")),
        (bare, bare.rename(lat="longitude", lon="latitude")),
        (curved, curved[:, ::-1]),
        (square, square.T),
        (square.T, square),
    ]:
        pca = bigpca.PCA(2).fit(stored(fitted, "zarr3", tmp_path))
        with pytest.raises(bigpca.InputError, match="coordinates are not the model's"):
            pca.transform(stored(given, "netcdf4", tmp_path))
    pca = bigpca.PCA(2).fit(data)
    for same in (data.rename(lat="latitude"), data.assign_coords(lat=data.lat.astype("f4")), bare, data.values):
        np.testing.assert_array_equal(scores(pca, same), scores(pca, data))


def test_variables_on_the_same_days_are_more_features(tmp_path):
    random = np.random.default_rng(0)
    wind, heat = field(random, "wind"), field(random, "heat")[:, :3].rename(lon="x")
    x = np.hstack([wind.values.reshape(12, -1), heat.values.reshape(12, -1)])
    source = bigpca.open([stored(wind, "classic", tmp_path), stored(heat[::-1], "zarr2", tmp_path)])
    np.testing.assert_array_equal(values(source), x)
    pca = bigpca.PCA(2).fit(source)
    np.testing.assert_allclose(scores(pca, [heat[:, ::-1], wind.T]), scores(pca, x), atol=1e-9)
    assert bigpca.open([wind[:, :2], wind[:, 2:]]).shape == (12, 16)
    for doubtful in ([wind, wind + 1], [wind, field(random, "heat", start="2001")]):
        with pytest.raises(bigpca.InputError, match="--join"):
            bigpca.open(doubtful)
        assert bigpca.open(doubtful, join="rows").shape == (24, 16)


def test_open_arrays_find_their_coordinates(tmp_path):
    data = field(np.random.default_rng(0)).T
    with h5py.File(stored(data, "netcdf4", tmp_path)) as file:
        for array in (file["v"], zarr.open_group(stored(data, "zarr3", tmp_path))["v"]):
            source = bigpca.open(array)
            assert source.shape == (12, 16) and list(source.features.columns) == ["lon", "lat"]


def test_kernel_pca_matches_grids_too(tmp_path):
    data = field(np.random.default_rng(0))
    bigpca.KernelPCA(2).fit(data).save(tmp_path / "model.npz")
    pca = bigpca.load(tmp_path / "model.npz")
    np.testing.assert_allclose(scores(pca, data[:, ::-1].T), scores(pca, data), atol=1e-9)


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF4_CLASSIC"])
def test_stations_are_known_by_names_that_are_stored_as_characters(form, tmp_path):
    x, names = np.random.default_rng(0).normal(size=(9, 3)), ["Oslo", "Å", "Bergen"]
    data = xr.DataArray(x, {"station": names}, ("time", "station"), "v")
    data[:, ::-1].to_netcdf(path := tmp_path / "a.nc", format=form)
    np.testing.assert_array_equal(values(bigpca.open([data, path], join="rows")), np.vstack([x, x]))
    data.drop_vars("station").assign_coords(town=("station", names)).to_netcdf(path := tmp_path / "b.nc", format=form)
    with netCDF4.Dataset(path) as file:
        assert bigpca.open(file["v"]).features["town"].tolist() == names
    assert bigpca.open(path).features["town"].tolist() == names


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_coordinates_are_inherited_from_the_groups_above(version, tmp_path):
    data, path = field(np.random.default_rng(0)), tmp_path / "tree.zarr"
    moved = data[:, ::-1].to_dataset()
    xr.DataTree.from_dict({"/": moved.drop_vars("v"), "/a/b": moved}).to_zarr(path, zarr_format=version)
    pca = bigpca.PCA(2).fit(data)
    for given in (path, path / "a", path / "a/b/v", zarr.open_group(path)["a/b/v"]):
        np.testing.assert_allclose(scores(pca, given), scores(pca, data), atol=1e-9)


def test_an_auxiliary_date_does_not_prove_a_time_axis():
    data, dates = xr.DataArray(np.ones((5, 3)), dims=("obs", "sensor")), pd.date_range("2000", periods=5)
    with pytest.raises(bigpca.InputError, match=r"'obs', 'sensor' could be meant.*--sample-dims"):
        bigpca.open(data.assign_coords(installed=("sensor", dates[:3])))
    assert bigpca.open(data.assign_coords(day=("obs", dates))).shape == (5, 3)
    assert bigpca.open(data.T.assign_coords(day=("obs", dates, {"standard_name": "time"}))).shape == (5, 3)


@pytest.mark.parametrize("container", ["classic", "compressed"])
def test_an_open_netcdf4_variable_is_a_grid(container, tmp_path):
    data = field(np.random.default_rng(0))
    data[:, 0, 0] = np.nan
    moved = data[:, ::-1].T.copy()
    moved.encoding["_FillValue"] = -999.0
    pca = bigpca.PCA(2).fit(data)
    with netCDF4.Dataset(stored(moved, container, tmp_path)) as file:
        source = bigpca.open(file["v"])
        assert_any_tile_is_right(source, data[:, ::-1].transpose("time", "lon", "lat").values.reshape(12, -1))
        np.testing.assert_allclose(scores(pca, file["v"]), scores(pca, data), atol=1e-9)
    with pytest.raises(bigpca.InputError, match="Keep its file open"):
        values(source)


@pytest.mark.parametrize("container", ["memory", "classic", "netcdf4", "zarr3"])
def test_levels_side_by_side_are_matched_by_their_scalar_coordinate(container, tmp_path):
    random = np.random.default_rng(0)
    high, low = field(random).assign_coords(lev=500.0), field(random).assign_coords(lev=850.0)

    def joined(*parts, member=1):
        return bigpca.open([stored(p.assign_coords(member=member), container, tmp_path) for p in parts], join="columns")

    x = np.hstack([high.values.reshape(12, -1), low.values.reshape(12, -1)])
    pca = bigpca.PCA(2).fit(joined(high, low))
    for given in (joined(low, high, member=2), xr.concat([low, high], "lev")):
        np.testing.assert_allclose(scores(pca, given), scores(pca, x), atol=1e-9)
    with pytest.raises(bigpca.InputError, match="has lev 850"):
        pca.transform(joined(high, low.assign_coords(lev=700.0)))


def test_levels_of_named_stations_are_matched_too():
    x = np.random.default_rng(0).normal(size=(2, 9, 3))
    data = xr.DataArray(x, {"depth": ["top", "bottom"], "station": list("abc")}, ("depth", "time", "station"), "v")
    pca = bigpca.PCA(2).fit(bigpca.open([data[0], data[1]], join="columns"))
    given = bigpca.open([data[1], data[0, :, ::-1]], join="columns")
    np.testing.assert_allclose(scores(pca, given), scores(pca, np.hstack(x)), atol=1e-9)
