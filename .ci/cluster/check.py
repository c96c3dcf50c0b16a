"""The steps of cluster-check that need Python. It runs `check.py FUNCTION ARGUMENTS...` in its working folder."""

import os
import socket
import ssl
import subprocess
import sys
import threading
import time
from itertools import islice
from pathlib import Path

import numpy as np

K = 5


def inputs():
    """A matrix whose spectrum falls so slowly that an iterative fit takes several passes, and its SVD."""
    import zarr

    from tests.oracle import standardise
    from tests.samples import with_singular_values

    x = with_singular_values(4000, 600, 100 * 0.995 ** np.arange(599)) + 3
    np.save("x.npy", x)
    zarr.create_array("x.zarr", data=x, chunks=(250, 600))
    left, singular, _ = np.linalg.svd(standardise(x), full_matrices=False)
    np.savez("truth.npz", scores=left[:, :K] * singular[:K], variances=singular[:K] ** 2 / (len(x) - 1))


def results(folder):
    import zarr

    _compare(np.loadtxt(f"{folder}/variance.tsv", skiprows=1, usecols=1), zarr.open(f"{folder}/scores.zarr")[...])


def _compare(variances, scores):
    from tests.oracle import assert_equal_up_to_sign

    truth = np.load("truth.npz")
    np.testing.assert_allclose(variances, truth["variances"], rtol=1e-4)
    # A residual of 1e-4 over a gap of 1e-2 bounds the angle to the true axis.
    assert_equal_up_to_sign(scores, truth["scores"], atol=1e-2 * np.abs(truth["scores"]).max())


def ports():
    """Two that are free, below those that the kernel gives out, so that no connection takes one meanwhile."""
    lowest = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    print(*islice(filter(_is_free, range(lowest - 1 if lowest > 2048 else 32767, 1024, -1)), 2))


def _is_free(port):
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def serve():
    """Serve x.npy so slowly that the fit saves a checkpoint, and from then on not until the file `held` is deleted."""
    from tests.io.servers import serving

    saved = threading.Event()

    def delay(path):
        if not saved.is_set() and any(Path("one.checkpoint").glob("*.npz")):
            Path("held").touch()
            saved.set()
        time.sleep(0 if saved.is_set() else 0.4)
        while Path("held").exists():
            time.sleep(0.05)

    with serving(Path.cwd()) as server:
        server.fault = delay
        Path("url").write_text(f"{server.url}/x.npy")
        time.sleep(600)


def notebook():
    from slurm_client import slurm_client

    import bigpca

    with slurm_client(jobs=2, cores=1, memory="2GB", interface="lo", shared=os.environ["BIGPCA_SHARED"]) as client:
        client.wait_for_workers(2)
        assert all(address.startswith("tls://") for address in [client.scheduler.address, *client.nthreads()])
        pages = client.run(lambda dask_worker: dask_worker.http_server.address)
        assert {*pages.values(), client.cluster.scheduler.http_server.address} == {"127.0.0.1"}
        pca = bigpca.PCA(K, client=client).fit("x.zarr")
        _compare(pca.explained_variance_, pca.transform("x.zarr").compute())


def private(*namespaces):
    """Every port that the hosts open to each other answers a client with the keys, and no other."""
    with _client() as client:
        client.wait_for_workers(2)
    for namespace in namespaces:
        listing = subprocess.check_output(["ss", "--net", namespace, "-Hltn"], text=True)
        addresses = [line.split()[3].rsplit(":", 1) for line in listing.splitlines()]
        outward = [(host, int(port)) for host, port in addresses if host != "127.0.0.1"]
        assert outward and all(host.startswith("10.77.0.") for host, _ in outward), listing
        for address in outward:
            assert _answers(address, keys=True) and not _answers(address, keys=False), address


def _answers(address, keys):
    context = ssl.create_default_context(cafile="keys/cert.pem")
    context.check_hostname = False
    if keys:
        context.load_cert_chain("keys/cert.pem", "keys/key.pem")
    try:
        with context.wrap_socket(socket.create_connection(address, 20)) as connection:
            return bool(connection.recv(1))  # Dask speaks first.
    except (ssl.SSLError, ConnectionResetError):
        return False


def both_worked():
    with _client() as client:
        tasks = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert {address.split(":")[1] for address, count in tasks.items() if count} == {"//10.77.0.2", "//10.77.0.3"}, tasks


def _client():
    from distributed import Client, Security

    keys = Security(tls_ca_file="keys/cert.pem", tls_client_cert="keys/cert.pem", tls_client_key="keys/key.pem")
    return Client(scheduler_file="keys/scheduler.json", security=keys)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
