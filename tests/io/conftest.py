import os
import uuid
from types import SimpleNamespace

import pytest

from tests.io.servers import serving


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("bigpca.io.remote.PAUSES", (0,) * 5)


@pytest.fixture
def web(tmp_path):
    with serving(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def s3_options():
    """The storage_options of an S3 server on loopback."""
    from moto.server import ThreadedMotoServer

    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield {
        "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "key": "dummy",
        "secret": "dummy-secret",
    }
    server.stop()


@pytest.fixture
def bucket(s3_options, tmp_path):
    """A new bucket. `upload` copies tmp_path into it, through another connection than bigpca's."""
    import s3fs

    system, name = s3fs.S3FileSystem(use_listings_cache=False, **s3_options), uuid.uuid4().hex
    system.mkdir(name)
    return SimpleNamespace(
        url=f"s3://{name}",
        options=s3_options,
        system=system,
        upload=lambda: system.put(f"{tmp_path}/", f"{name}/", recursive=True),
    )
