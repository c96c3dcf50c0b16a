import collections
import shutil
import sys
import traceback

import aiohttp
import fsspec
import h5py
import numpy as np
import pytest
import zarr

import bigpca
from bigpca import InputError
from bigpca.cli import commands
from bigpca.io.arrays.zarr import zarr_array
from bigpca.io.location import Location
from tests.io.arrays import test_hdf5, test_zarr
from tests.io.arrays.reading import assert_reads, from_hdf5, from_zarr, read, values
from tests.oracle import assert_matches_svd
from tests.samples import genotypes, matrix, write_bed

pytestmark = test_zarr.pytestmark
ZARR, HDF5 = test_zarr.DIRECT | test_zarr.BY_LIBRARY, test_hdf5.DIRECT | test_hdf5.BY_LIBRARY
X = matrix(300, 12)
FILES = ["x.npy", "x.h5", "x.zarr", "sharded.zarr"]


@pytest.fixture
def inputs(tmp_path):
    np.save(tmp_path / "x.npy", X)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", data=X, chunks=(100, 6), compression="gzip")
    zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(150, 12), zarr_format=2)
    zarr.create_group(tmp_path / "sharded.zarr").create_array("x", data=X, chunks=(50, 6), shards=(150, 12))


def opened(root, name, options=None):
    key = "x" if name == "sharded.zarr" and root.startswith("http") else None  # The web server lists no folders.
    return bigpca.open(f"{root}/{name}", storage_options=options, key=key)


def as_s3(web):
    once = {"retries": {"total_max_attempts": 1}}
    return {"endpoint_url": web.url, "key": "dummy", "secret": "dummy", "config_kwargs": once}


@pytest.mark.parametrize("where", ["threads", "workers"])
def test_every_format_on_s3_gives_the_svd(bucket, inputs, tmp_path, where, request):
    counts = genotypes(40, 200)
    write_bed(tmp_path / "x.bed", counts)
    bucket.upload()
    pca = bigpca.PCA(3, client=request.getfixturevalue("client") if where == "workers" else None)
    for name in FILES:
        assert_matches_svd(pca.fit(opened(bucket.url, name, bucket.options)), X)
    assert_matches_svd(pca.fit(opened(bucket.url, "x.bed", bucket.options)), counts, scale="binomial", missing="mean")


def test_an_array_that_the_user_opened_on_s3_is_read_and_sees_later_changes(bucket, tmp_path):
    x = test_zarr.write(tmp_path / "a.zarr", name="inner/x")
    bucket.upload()
    node = zarr.open(f"{bucket.url}/a.zarr", mode="r", storage_options=bucket.options)["inner/x"]
    assert_reads(array := zarr_array(node), x, boxes=1)
    before = array.location.fingerprint()
    assert array.location.fingerprint() == before
    bucket.system.rm_file(f"{bucket.url}/a.zarr/inner/x/c/1/1")
    with pytest.raises(InputError, match="is now missing"):
        read(array)
    assert array.location.fingerprint() != before
    assert "1 of 9" in zarr_array(node).records[0].text


def test_the_summary_counts_absent_chunks_and_no_output_holds_credentials(bucket, tmp_path, capsys, monkeypatch):
    zarr.create_array(tmp_path / "x.zarr", shape=X.shape, chunks=(100, 12), dtype="f8")[:200] = X[:200]
    bucket.upload()
    options = [f"--storage-option={name}={value}" for name, value in bucket.options.items()]
    arguments = ["fit", f"{bucket.url}/x.zarr", "-k", "2", "-o", str(tmp_path / "out"), "--memory", "8GB", *options]
    monkeypatch.setattr(sys, "argv", ["bigpca", *arguments])
    commands.main(arguments, standalone_mode=False)
    assert "Chunks that are absent, and read as 0: 1 of 3." in capsys.readouterr().out
    assert not any(b"dummy" in file.read_bytes() for file in (tmp_path / "out").rglob("*") if file.is_file())


@pytest.mark.parametrize(
    "layout",
    ["zstd", "plain", "plain long rows", "sharded", "index first", "1-D", "v2 nested keys", "shards in shards"],
)
def test_zarr_layouts_read_by_url_with_a_token(web, tmp_path, layout):
    x, web.token = test_zarr.write(tmp_path / "a.zarr", **ZARR[layout]), "token=1"
    assert_reads(from_zarr(f"{web.url}/a.zarr?token=1"), x, boxes=2)


@pytest.mark.parametrize(
    "layout",
    [
        "contiguous",
        "contiguous wide",
        "chunked",
        "gzip",
        "tiny chunks",
        "user block gzip",
        "1-D",
        "3-D",
        "lzf",
        "compact",
    ],
)
def test_hdf5_layouts_read_by_url(web, tmp_path, layout):
    x = test_hdf5.write(tmp_path / "a.h5", **HDF5[layout])
    assert_reads(from_hdf5(f"{web.url}/a.h5"), x, boxes=2)


def test_a_file_system_that_is_not_asynchronous_is_read(tmp_path):
    x = test_zarr.write(tmp_path / "a.zarr", shards=(32, 20))
    fsspec.filesystem("memory").put(str(tmp_path / "a.zarr"), f"/{tmp_path.name}.zarr", recursive=True)
    assert_reads(from_zarr(f"memory://{tmp_path.name}.zarr"), x)


@pytest.mark.parametrize("layout", ["zstd", "sharded"])
def test_absent_chunks_are_counted_on_a_server_that_lists_nothing(web, tmp_path, layout):
    x = test_zarr.write(tmp_path / "a.zarr", **ZARR[layout])
    zarr.open(tmp_path / "a.zarr")[32:] = x[32:] = 0
    assert_reads(array := from_zarr(f"{web.url}/a.zarr"), x, boxes=1)
    assert "3 of 9" in array.records[0].text


def test_hdf5_in_other_files_is_refused_by_url(web, tmp_path):
    test_hdf5.write_virtual(tmp_path / "a.h5")
    with pytest.raises(InputError, match="other files"):
        from_hdf5(f"{web.url}/a.h5")


@pytest.mark.parametrize("name", FILES)
def test_reads_that_fail_for_a_while_give_the_svd(web, inputs, name):
    faults, seen = [500, "cut", "drop", None, 503, 429, None], collections.Counter()

    def fault(path):
        seen[path] += 1
        return faults[seen[path] % len(faults)]

    web.fault = fault
    assert_matches_svd(bigpca.PCA(3, n_jobs=1).fit(opened(web.url, name)), X)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("fault", "message", "most"),
    [
        (503, "after 6 attempts .HTTP 503", 6),
        ("cut", "after 6 attempts", 6),
        (403, "denied", 1),
        (404, "missing|no longer", 1),
    ],
)
def test_a_read_that_keeps_failing_is_an_error_after_a_bounded_number_of_attempts(
    web, inputs, name, fault, message, most
):
    array = opened(web.url, name).array
    web.requests.clear()
    web.fault = lambda path: fault
    with pytest.raises(InputError, match=message):
        read(array)
    assert max(collections.Counter(web.requests).values()) == most


def test_a_server_that_does_not_answer_is_an_error(web, inputs):
    array = opened(web.url, "x.zarr").array
    array.location.options["timeout"] = aiohttp.ClientTimeout(0.02)
    web.fault = lambda path: "stall"
    with pytest.raises(InputError, match="after 6 attempts"):
        read(array)


@pytest.mark.parametrize(("fault", "message"), [(403, "denied"), (400, "Cannot read"), (500, "Cannot read")])
def test_an_s3_error_is_not_taken_for_an_absent_chunk(web, inputs, fault, message):
    array = opened(web.url, "x.zarr").array
    array.files.found = np.array([], int)
    array.location = Location("s3://x.zarr", as_s3(web))
    np.testing.assert_array_equal(read(array), X)
    web.fault = lambda path: fault if path.endswith("1.0") else None
    with pytest.raises(InputError, match=message):
        read(array)


@pytest.mark.parametrize(
    ("fault", "message"), [(500, "HTTP 500"), (401, "denied"), ("drop", "attempts"), (404, "not exist")]
)
def test_only_not_found_means_that_a_file_does_not_exist(web, inputs, fault, message):
    web.fault = lambda path: fault
    with pytest.raises(InputError, match=message):
        opened(web.url, "x.npy")


def test_a_server_that_ignores_ranges_is_refused_rather_than_misread(web, inputs):
    web.fault = lambda path: "no ranges"
    with pytest.raises(InputError, match="ignores range requests"):
        bigpca.PCA(3).fit(f"{web.url}/x.npy")
    assert_matches_svd(bigpca.PCA(3).fit(f"{web.url}/x.zarr"), X)  # Whole files need no ranges.


@pytest.mark.parametrize("name", ["x.npy", "x.h5", "x.zarr"])
def test_a_pass_takes_few_requests_however_small_the_chunks(web, tmp_path, name):
    x = values((20_000, 100))
    if name == "x.npy":
        np.save(tmp_path / name, x)
    elif name == "x.h5":
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("x", data=x, chunks=(100, 50))
    else:
        zarr.create_array(tmp_path / name, data=x, chunks=(100, 50), shards=(10_000, 100))
    source = opened(web.url, name)
    web.requests.clear()
    assert_matches_svd(bigpca.PCA(3, svd_solver="covariance").fit(source), x)
    assert len(web.requests) <= 20


@pytest.mark.parametrize("name", ["x.npy", "x.h5", "x.zarr", "absent.zarr"])
@pytest.mark.parametrize("fault", [500, 403, 404, "drop", "cut"])
def test_no_error_or_description_shows_a_password_or_a_token(web, inputs, name, fault):
    hidden = "SECRET"
    web.token, shown = f"sig={hidden}", []
    url = f"{web.url.replace('//', f'//me:{hidden}@')}/{name}?{web.token}"
    with pytest.raises(InputError) as caught:
        source = bigpca.open(url)
        shown += [repr(source), repr(source.traits)]
        web.fault = lambda path: fault
        bigpca.PCA(2).fit(source)
    assert hidden not in "".join([*shown, *traceback.format_exception(caught.value)])


@pytest.mark.parametrize("chain", ["simplecache::", "zip://x.npy::"])
@pytest.mark.parametrize("fault", [500, 403, 404, "drop", "cut"])
def test_no_error_of_a_chained_url_shows_a_password_or_a_token(web, tmp_path, fault, chain):
    hidden = "SECRET"
    np.savez(tmp_path / "x.npz", x=X)
    web.token, web.fault = f"sig={hidden}", lambda path: fault
    with pytest.raises(InputError) as caught:
        bigpca.open(f"{chain}{web.url.replace('//', f'//me:{hidden}@')}/x.npz?{web.token}")
    assert hidden not in "".join(traceback.format_exception(caught.value))


def test_an_s3_server_that_ignores_ranges_is_refused(web, inputs):
    web.fault = lambda path: "no ranges"
    with pytest.raises(InputError, match="ignores range requests"):
        Location("s3://x.zarr/0.0", as_s3(web)).read(10, 20)


@pytest.mark.parametrize(
    "chain",
    [
        "simplecache::{web}/{name}?t=1",
        "filecache://::{s3}/{name}",
        "zip://{name}::{disk}/all.zip",
        "zip://{name}::{web}/all.zip?t=1",
        "zip://{name}::simplecache::{s3}/all.zip",
    ],
)
def test_chained_urls_give_what_the_files_give(web, bucket, inputs, tmp_path, tmp_path_factory, chain):
    np.savetxt(tmp_path / "x.csv", X, delimiter=",")
    write_bed(tmp_path / "x.bed", genotypes(40, 200))
    shutil.move(shutil.make_archive(tmp_path_factory.mktemp("zip") / "all", "zip", tmp_path), tmp_path)
    web.token, options = "t=1", {}
    if "{s3}" in chain:
        bucket.upload()
        options = {"s3": bucket.options}
    for name in (*FILES, "x.csv", "x.bed"):
        url = chain.format(web=web.url, s3=bucket.url, disk=tmp_path, name=name)
        source = bigpca.open(url, storage_options=options, key="x" if "sharded" in name else None)
        np.testing.assert_array_equal(source.to_dask().compute(), bigpca.open(tmp_path / name).to_dask().compute())
        assert "t=1" not in repr(source) + repr(source.traits)


@pytest.mark.parametrize("chain", ["{}/x.zarr.zip", "zip::{}/x.zarr.zip", "zip://::{}/x.zarr.zip"])
def test_a_zipped_store_is_read_by_url(web, inputs, tmp_path, chain):
    shutil.make_archive(tmp_path / "x.zarr", "zip", tmp_path / "x.zarr")
    assert_matches_svd(bigpca.PCA(3).fit(chain.format(web.url)), X)


@pytest.mark.parametrize("fault", [500, 403, 404, "cut"])
@pytest.mark.parametrize("cache", ["simplecache", "filecache"])
def test_a_failure_behind_a_cache_is_an_error_on_every_read(web, inputs, fault, cache):
    array = bigpca.open(f"{cache}::{web.url}/x.zarr").array
    web.fault = lambda path: fault if path.endswith("1.0") else None
    for _ in range(2):
        with pytest.raises(InputError):
            read(array)


def test_a_missing_backend_is_named_with_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(InputError, match="pip install gcsfs"):
        bigpca.open("gs://bucket/x.zarr")
    with pytest.raises(InputError, match="not known"):
        bigpca.open("unheard-of://bucket/x.zarr")


def test_an_external_link_by_url_is_never_taken_for_a_dataset_of_the_same_file(web, tmp_path):
    test_hdf5.write(tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        file["y"] = h5py.ExternalLink("other.h5", "x")
    with pytest.raises(InputError, match="other files"):
        bigpca.open(f"{web.url}/a.h5", key="y")
