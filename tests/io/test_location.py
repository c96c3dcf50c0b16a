import io
import os
import shutil

import numpy as np
import psutil
import pytest

import bigpca
from bigpca.blocks.base import Workspace
from bigpca.io.location import Location


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:pass@host/x.npy?sig=a/b.c", "https://host/x.npy"),
        ("https://me:p@ss@host:8443/x.npy", "https://host:8443/x.npy"),
        ("s3://KEY:with/slash@bucket/x.npy", "s3://bucket/x.npy"),
        ("https://host:8443/run@2/x.npy", "https://host:8443/run@2/x.npy"),
        ("simplecache::https://token@host/x.npy?a=b c", "simplecache::https://host/x.npy"),
        ("/data/what?/me@home/x.npy", "/data/what?/me@home/x.npy"),
    ],
)
def test_a_location_is_shown_without_secrets(url, shown):
    location = Location.of(url, {"secret": "hidden"})
    assert (str(location), repr(location), location.name) == (shown, f"Location({shown!r})", "x.npy")


def test_a_thread_holds_one_file_open_and_only_as_long_as_its_buffers(tmp_path):
    def open_files():
        return [file.path for file in psutil.Process().open_files() if file.path.startswith(str(tmp_path))]

    space = Workspace()
    for number in range(3):
        np.save(tmp_path / f"{number}.npy", np.full((4, 2), number))
        source = bigpca.open(tmp_path / f"{number}.npy")
        assert (source.read(source.whole, space).to_array() == number).all()
    assert open_files() == [str(tmp_path / "2.npy")]
    del space
    assert not open_files()


def test_the_query_stays_last():
    location = Location.of("https://host/a.bed?sig=1.2/3")
    assert location.with_suffix(".bim").path == "https://host/a.bim?sig=1.2/3"
    assert (location / "c/0").path == "https://host/a.bed/c/0?sig=1.2/3"


def replace_keeping_size_and_time(file):
    shutil.copy2(file, file.with_name("copy"))
    file.with_name("copy").replace(file)


@pytest.mark.parametrize(
    "change",
    [
        lambda file: file.write_text("other"),
        lambda file: file.unlink(),
        lambda file: file.rename(file.with_name("2")),
        replace_keeping_size_and_time,
    ],
)
def test_any_change_to_a_file_changes_its_fingerprint_and_its_folders(tmp_path, change):
    (file := tmp_path / "c/0/1").parent.mkdir(parents=True)
    (tmp_path / "c/loop").symlink_to(tmp_path)
    file.write_text("first")
    os.utime(file, (1, 1))
    locations = [Location.of(file), Location.of(tmp_path)]
    before = [location.fingerprint() for location in locations]
    file.read_text()
    assert [location.fingerprint() for location in locations] == before
    change(file)
    assert not set(before) & {location.fingerprint() for location in locations}


def test_a_file_at_a_url_has_a_new_fingerprint_when_it_is_rewritten(web, bucket, tmp_path):
    locations = [Location.of(f"{web.url}/a"), Location.of(f"{bucket.url}/a", bucket.options)]
    seen = set()
    for time, text in enumerate(["first", "other"]):
        (tmp_path / "a").write_text(text)
        os.utime(tmp_path / "a", (time, time))
        bucket.upload()
        seen |= {location.fingerprint() for location in 2 * locations}
    assert len(seen) == 4


def test_text_at_a_url_is_read_line_by_line_in_few_requests(web, tmp_path):
    (tmp_path / "a").write_text(text := "".join(f"line {number}\n" for number in range(300_000)))
    with io.TextIOWrapper(io.BufferedReader(Location.of(f"{web.url}/a").open())) as file:
        assert "".join(file) == text
    assert len(web.requests) <= 6
