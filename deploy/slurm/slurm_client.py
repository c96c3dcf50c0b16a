"""Workers as SLURM jobs, from a notebook or a script on a login node. Needs bigpca's `hpc` extra.

Copy this file beside the notebook and import it, or paste it into a cell:

    with slurm_client(jobs=8, cores=16, memory="32GB", queue="normal") as client:
        pca = bigpca.PCA(20, client=client, checkpoint="pca.checkpoint").fit("expression.zarr")
"""

import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask
from dask_jobqueue import SLURMCluster
from distributed import Client

_NO_PAGES = {"distributed.scheduler.http.routes": []}


@contextmanager
def slurm_client(
    jobs: int,
    cores: int,
    memory: str,
    walltime: str = "04:00:00",
    interface: str | None = None,
    shared: Path | str = "~",
    **options: Any,
) -> Iterator[Client]:
    """A client of `jobs` workers, once the first has started. Leaving the block cancels the jobs.

    `interface` names the network, such as "ib0". The keys lie in a private folder under `shared`, which all nodes
    must see. Other `options`, such as `queue` and `account`, go to SLURMCluster.
    """
    # Left to itself, SLURMCluster takes commands from anyone, and serves its dashboard on every network.
    network = {"interface": interface} if interface else {"host": socket.gethostname()}
    worker_options = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", *options.pop("worker_extra_args", [])]
    prologue = ["export DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'", *options.pop("job_script_prologue", [])]
    with (
        dask.config.set(_NO_PAGES),
        tempfile.TemporaryDirectory(prefix=".bigpca-cluster.", dir=Path(shared).expanduser().resolve()) as keys,
        SLURMCluster(
            cores=cores,
            processes=1,
            memory=memory,
            walltime=walltime,
            interface=interface,
            security=True,
            shared_temp_directory=keys,
            scheduler_options={**network, "dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_extra_args=worker_options,
            job_script_prologue=prologue,
            **options,
        ) as cluster,
        Client(cluster) as client,
    ):
        cluster.scale(jobs=jobs)
        client.wait_for_workers(1)
        yield client
