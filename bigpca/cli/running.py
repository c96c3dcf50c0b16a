"""The options that say where work runs and what it may use, and the `Runner` that they describe."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bigpca.cli.options import Options, flag, group
from bigpca.errors import InputError

if TYPE_CHECKING:
    from bigpca.engine.runner import Runner
    from bigpca.engine.runtime import Runtime

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_ALWAYS_TEXT = ("key", "secret", "token", "username", "password")  # Even if they look like numbers.
_TLS = ("tls_ca_file", "tls_cert", "tls_key")


def _storage_options(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any] | None:
    """Parse the KEY=VALUE pairs of --storage-option. Values may be secrets, so no message repeats them."""
    options = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise click.BadParameter("write it as KEY=VALUE, such as anon=true.")
        try:
            parsed = json.loads(value.lower() if value in ("True", "False") else value)
            options[key] = value if key in _ALWAYS_TEXT and isinstance(parsed, int | float) else parsed
        except ValueError:
            if value.startswith("{"):
                raise click.BadParameter(f"the value of {key} is not valid JSON.") from None
            options[key] = value
    return options or None


_OPTIONS = (
    click.option(
        "--memory",
        metavar="SIZE",
        help="Peak memory of this process, and of each worker, such as 2GB.  [default: half of what is permitted]",
    ),
    click.option(
        "--threads",
        type=click.IntRange(1),
        metavar="N",
        help="Threads of this process, and of each worker.  [default: all permitted cores]",
    ),
    click.option(
        "--workers",
        type=click.IntRange(1),
        metavar="N",
        help="Start N worker processes here. They share the default memory and threads.",
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Run on the workers of this Dask scheduler."),
    click.option("--scheduler-file", type=Path, metavar="FILE", help="Or of the scheduler that wrote this file."),
    click.option("--tls-ca-file", type=_FILE, help="The certificate authority of a tls:// scheduler."),
    click.option("--tls-cert", type=_FILE, help="This client's certificate."),
    click.option("--tls-key", type=_FILE, help="Its private key."),
    click.option(
        "--storage-option",
        "storage_options",
        multiple=True,
        callback=_storage_options,
        metavar="KEY=VALUE",
        help="For fsspec, to open a URL. VALUE is JSON or plain text. May be repeated.",
    ),
    click.option("--device", default="cpu", metavar="NAME", hidden=True),
    click.option("-q", "--quiet", is_flag=True, help="Show no progress."),
)
_CHECKPOINT = click.option(
    "--checkpoint", type=Path, metavar="DIR", help="Save progress here, so that the same command can resume."
)

running = group("running", *_OPTIONS, _CHECKPOINT)
running_without_checkpoint = group("running", *_OPTIONS)


def runtime_from(running: Options) -> Runtime:
    """Check the options and return their `Runtime`, which has no Dask client yet."""
    from bigpca.engine.runtime import Runtime

    places = [flag(name) for name in ("workers", "scheduler", "scheduler_file") if running[name]]
    if len(places) > 1:
        raise InputError(f"{' and '.join(places)} each say where to run. Give one of them.")
    if any(running[name] for name in _TLS) and not (running["scheduler"] or running["scheduler_file"]):
        raise InputError("The --tls options are for --scheduler or --scheduler-file. --workers makes its own keys.")
    runtime = Runtime(
        memory=running["memory"],
        n_jobs=running["threads"],
        device=running["device"],
        checkpoint=running.get("checkpoint"),
        progress=not running["quiet"],
        whole_process=True,
    )
    if running["workers"] and runtime.memory is None:
        return replace(runtime, memory=runtime.budget // (running["workers"] + 1))
    return runtime


def local_threads(running: Options, runtime: Runtime) -> int:
    """Return the number of threads of each process that --workers starts."""
    return running["threads"] or max(1, runtime.threads // running["workers"])


@contextmanager
def start_runner(running: Options) -> Iterator[Runner]:
    """Yield the `Runner` that the options describe, connected to its workers if it has any."""
    from bigpca.engine.runner import Runner

    runtime = runtime_from(running)
    with _client(running, runtime) as client, Runner(replace(runtime, client=client)) as runner:
        try:
            yield runner
        except KeyboardInterrupt:
            if runtime.checkpoint:
                runtime.say("stopped. Run the same command to resume from the checkpoint.")
            raise


def _client(running: Options, runtime: Runtime) -> AbstractContextManager[Any]:
    """Return a context manager that gives the Dask client, or None for a run in this process."""
    if not (running["workers"] or running["scheduler"] or running["scheduler_file"]):
        return nullcontext()
    from bigpca.engine.distributed import connect

    if running["workers"]:
        return connect.local_client(running["workers"], local_threads(running, runtime))
    keys = connect.tls_keys(*(running[name] for name in _TLS))
    address = running["scheduler"] or connect.scheduler_address(running["scheduler_file"], runtime)
    return connect.remote_client(address, keys)
