"""Running a pass on a `distributed.Client`."""

from __future__ import annotations

import io
import pickle
import uuid
from collections.abc import Callable
from typing import Any

import cloudpickle
import distributed
from dask.task_spec import TaskRef

from bigpca.blocks.workspace import Workspace
from bigpca.labels import Labels
from bigpca.passes.graphs import build_graph
from bigpca.passes.lanes import Job, run_lane
from bigpca.sources.base import Source, Tile

_PIECE_BYTES = 8_000_000


class Cluster:
    """Workers that read the source themselves."""

    def __init__(self, client: distributed.Client) -> None:
        self.client = client

    def workers(self) -> list[tuple[int, int]]:
        """Threads and bytes of memory (0 for no limit) of each worker, once there is one."""
        self.client.wait_for_workers(1)
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        return [(worker["nthreads"], worker["memory_limit"] or 0) for worker in workers]

    def run(
        self,
        source: Source,
        job: Job,
        tiles: list[Tile],
        merge: Callable[[Any, Any], Any],
        tick: Callable[[Tile], None],
    ) -> Any:
        # Pieces made by tasks are made again when a worker dies; scattered data would be lost with it.
        data, token = _serialise(job), uuid.uuid4().hex
        pieces = [
            self.client.submit(bytes, data[start : start + _PIECE_BYTES], key=f"bigpca-job-{token}-{start}")
            for start in range(0, len(data), _PIECE_BYTES)
        ]
        lanes = sum(min(threads, job.layout.threads) for threads, _ in self.workers()) * job.layout.lanes
        graph = build_graph(source, tiles, lanes, _lane, [TaskRef(piece.key) for piece in pieces], merge)
        result = self.client.get({**graph.tasks, **{piece.key: piece for piece in pieces}}, graph.root)
        for tile in tiles:
            tick(tile)
        return result

    def release(self) -> None:
        """Workers keep nothing between passes."""


class _Pickler(cloudpickle.Pickler):
    """Leaves labels behind: workers need none, and there may be millions."""

    def reducer_override(self, item: Any) -> Any:
        return (Labels, ()) if isinstance(item, Labels) else super().reducer_override(item)


def _serialise(job: Job) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer, protocol=5).dump(job)
    return buffer.getvalue()


def _lane(tiles: list[Tile], chunk: Any, *pieces: bytes) -> Any:
    return run_lane(pickle.loads(b"".join(pieces)), tiles, chunk, Workspace())
