"""Clients for the command line: of a scheduler that is running, or of worker processes on this machine."""

from __future__ import annotations

import json
import logging
import os
import signal
import ssl
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from pathlib import Path

import dask
from distributed import Client, LocalCluster, Security

from bigpca.engine.runtime import Runtime
from bigpca.errors import InputError
from bigpca.io.locks import OwnedFolder

_TLS_OPTIONS = "--tls-ca-file, --tls-cert and --tls-key"


@contextmanager
def local_client(workers: int, threads: int) -> Iterator[Client]:
    """Yield the client of a new cluster of processes on this machine.

    Everything listens on loopback, with TLS and temporary keys, since other users can reach loopback too.
    """
    settings = {
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        # Nobody sees what Dask measures of itself here, and measuring takes time from the cores that the tasks use.
        "distributed.worker.profile.enabled": False,
        "distributed.worker.memory.monitor-interval": "1 minute",
        "distributed.admin.system-monitor.gil.enabled": False,
        "distributed.admin.system-monitor.interval": "1 minute",
        "distributed.admin.tick.interval": "1 second",
        # Dask's own values would go into this process too, and make malloc return every large buffer at once.
        "distributed.nanny.pre-spawn-environ": {"OPENBLAS_NUM_THREADS": 1, "OMP_NUM_THREADS": 1, "MKL_NUM_THREADS": 1},
    }
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(settings))
        folder = stack.enter_context(_workers_folder())
        with _ctrl_c_deferred():
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=threads,
                memory_limit=0,  # The plan bounds memory. Dask would only pause a worker that uses its share.
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                security=True,
                local_directory=folder,
                silence_logs=logging.CRITICAL,
            )
            client = stack.enter_context(Client(stack.enter_context(cluster), direct_to_workers=True))
        yield client


@contextmanager
def _workers_folder() -> Iterator[str]:
    """Yield a temporary folder for the workers, and remove those that this user's killed runs left."""
    owned = OwnedFolder(Path(tempfile.gettempdir()), "bigpca-workers-")
    with owned as folder:
        owned.clear_abandoned()
        yield str(folder)


@contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """Hold back Ctrl-C until the block ends. Processes that are started within it never get the signal.

    A terminal signals every process of a command, and Dask cannot stop one that is starting without tracebacks.
    """
    resource_tracker.ensure_running()  # Starting it would unblock the signal.
    caught: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: caught.append(number))
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGINT, handler)
    if caught:
        signal.raise_signal(signal.SIGINT)


@contextmanager
def remote_client(address: str, security: Security | None) -> Iterator[Client]:
    """Yield a client of the scheduler at `address`. Without `security`, keys come from Dask's own configuration."""
    if security is not None and "://" not in address:
        address = f"tls://{address}"
    if security is not None and not address.startswith(("tls://", "wss://")):
        raise InputError(f"{address} is not encrypted, but keys were given. Give the scheduler's tls:// address.")
    try:
        client = Client(address, security=security)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        keys = f", and that {_TLS_OPTIONS} give its keys" if address.startswith("tls://") else ""
        raise InputError(
            f"Cannot connect to the scheduler at {address} ({error.__cause__ or error}). "
            f"Check that it is running at that address{keys}."
        ) from error
    log = logging.getLogger("distributed.client")  # It reports a lost scheduler with a traceback, and a pass in words.
    was_disabled = log.disabled
    log.disabled = True
    try:
        with client:
            yield client
    finally:
        log.disabled = was_disabled


def tls_keys(authority: Path | None, certificate: Path | None, key: Path | None) -> Security | None:
    """Return TLS settings, or None if no file is given. `key` may be left out if `certificate` holds it."""
    if not (authority or certificate or key):
        return None
    if not (authority and certificate):
        raise InputError(f"TLS needs {_TLS_OPTIONS} together.")
    security = Security(
        tls_ca_file=str(authority),
        tls_client_cert=str(certificate),
        tls_client_key=key and str(key),
        require_encryption=True,
    )
    try:
        security.get_connection_args("client")
    except ssl.SSLError as error:
        raise InputError(f"{_TLS_OPTIONS} must be PEM files, and the key that of the certificate ({error}).") from error
    return security


def scheduler_address(path: Path, runtime: Runtime) -> str:
    """Return the address in a scheduler file, which is waited for as long as Dask waits for a connection."""
    timeout = dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    deadline = time.monotonic() + timeout
    if not path.exists():
        runtime.say(f"waiting for the scheduler to write {path}")
    while not (path.exists() and os.path.getsize(path)):
        if time.monotonic() > deadline:
            raise InputError(f"No scheduler wrote {path} in {timeout:g} s. Run: dask scheduler --scheduler-file FILE")
        time.sleep(0.1)
    try:
        return str(json.loads(path.read_bytes())["address"])
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is not a scheduler file. Give the one that `dask scheduler` wrote.") from error
