"""The options that say where work runs and what it may use."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from bigpca.cli.options import group

if TYPE_CHECKING:
    from bigpca.passes.runner import Passes

running = group(
    "running",
    click.option("--memory", metavar="SIZE", help="Peak memory, such as 2GB.  [default: half of what is permitted]"),
    click.option("--threads", type=click.IntRange(1), metavar="N", help="Threads.  [default: all permitted cores]"),
    click.option("--device", default="cpu", metavar="NAME", hidden=True),
    click.option("-q", "--quiet", is_flag=True, help="Show no progress."),
)


@contextmanager
def start_passes(running: dict[str, Any]) -> Iterator[Passes]:
    from bigpca.passes.runner import Passes
    from bigpca.passes.runtime import Runtime

    runtime = Runtime(
        memory=running["memory"],
        n_jobs=running["threads"],
        device=running["device"],
        progress=not running["quiet"],
        whole_process=True,
    )
    with Passes(runtime) as passes:
        yield passes
