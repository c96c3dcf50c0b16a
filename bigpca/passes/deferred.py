"""A pass that is not run, but handed to the user as a Dask array."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from bigpca.passes.graphs import build_graph
from bigpca.passes.lanes import Job, Lanes
from bigpca.passes.layout import Layout
from bigpca.sources.base import Source, Tile, unchanged
from bigpca.sources.dask_array import DaskSource


def deferred(
    source: Source,
    layout: Layout,
    fold: Callable[..., Any],
    merge: Callable[[Any, Any], Any],
    args: tuple[Any, ...],
    finish: Callable[[Any], np.ndarray],
    shape: tuple[int, int],
    dtype: np.dtype,
    workers: int = 1,
) -> Source:
    """The array that `finish` makes of the pass's result, with lanes enough for `workers` processes."""
    import dask.array as da

    name = f"bigpca-{uuid.uuid4().hex}"
    job = DataNode(f"job-{name}", Job.over(source, layout, fold, args))
    lanes = max(1, workers) * layout.threads * layout.lanes
    graph = build_graph(
        source, layout, layout.tiles(source), lanes, partial(_lane, host=os.uname().nodename), [TaskRef(job.key)], merge
    )
    tasks = graph.tasks | {job.key: job, (name, 0, 0): Task((name, 0, 0), finish, TaskRef(graph.root))}
    return DaskSource(da.Array(tasks, name, ((shape[0],), (shape[1],)), meta=np.empty((0, 0), dtype)))


def _lane(tiles: list[Tile], chunk: Any, job: Job, host: str) -> Any:
    if job.source:
        unchanged(job.source, host)
    return Lanes().run(job, tiles, chunk)
