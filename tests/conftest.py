import os
import signal

os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # Idle BLAS threads would spin against other tests.

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

# Hypothesis draws on constants from the modules imported so far, so a test's cases would depend on the tests before it.
providers._get_local_constants = lambda: providers._local_constants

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


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_interrupts():
    """A shell starts a background job with SIGINT ignored, and the job's children inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def client():
    """Two worker processes on loopback, shared by all tests. It is not the default client."""
    from tests.engine.spies import own_cluster

    with own_cluster(2) as client:
        yield client
