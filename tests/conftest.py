import os

os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # Idle BLAS threads would spin against other tests.

import pytest
from hypothesis import HealthCheck, settings

EXAMPLES = int(os.environ.get("BIGPCA_EXAMPLES", "1"))  # Multiplies the count of cases in each random test.

settings.register_profile(
    "seeded",
    max_examples=60 * EXAMPLES,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def client():
    """Two worker processes on loopback, shared by all tests. It is not the default client."""
    from distributed import Client, LocalCluster

    before = dict(os.environ)
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="2GB", **addresses) as cluster:
        os.environ.clear()  # A nanny writes its BLAS limits into this process's environment.
        os.environ.update(before)
        with Client(cluster, set_as_default=False) as client:
            yield client
