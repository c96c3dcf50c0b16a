"""The command line. A module here that has a `command` is one; it imports the engine late, so that --help is quick."""

from __future__ import annotations

import atexit
import contextlib
import gc
import importlib
import os
import pkgutil
import signal
import sys
import threading
import time
import warnings
from typing import Any

import click

import bigpca
from bigpca.errors import ConvergenceError, DataWarning, InputError

_GRACE = 1.7  # Seconds in which to clean up after Ctrl-C.
_PLINK_INPUTS = {"--bfile", "--pfile", "--vcf", "--bcf"}


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.NoSuchOption as error:
            if error.option_name not in _PLINK_INPUTS:
                raise
            remedy = "Give the file by itself, as in: bigpca fit cohort.bed"
            raise InputError(f"There is no option {error.option_name}. {remedy}") from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(bigpca.__version__, prog_name="bigpca")
def commands() -> None:
    """Principal component analysis of data larger than memory."""


for _module in pkgutil.iter_modules(__path__):
    if _command := getattr(importlib.import_module(f"{__name__}.{_module.name}"), "command", None):
        commands.add_command(_command)


def main() -> None:
    gc.set_threshold(100_000)  # The libraries make a million objects as they load, and collecting meanwhile is slow.
    # Idle BLAS threads otherwise spin for a tenth of a second after each step, on the cores that the next pass needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # So that partial outputs are removed.
    threading.Thread(target=_stop_soon_after_a_signal, args=(_signal_pipe(),), daemon=True).start()
    warnings.simplefilter("ignore", DataWarning)  # Commands print the same notes with their results.
    status = _run()
    # Not sys.exit: tearing the libraries down takes longer than a small fit, and a Ctrl-C that lands while a pool
    # starts a thread leaves one that Python would wait for without end.
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(status)


def _signal_pipe() -> int:
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    return reader


def _stop_soon_after_a_signal(pipe: int) -> None:
    """LAPACK cannot be interrupted. What is left half-written then is aside, and the next run removes it."""
    while os.read(pipe, 1)[0] != signal.SIGINT:
        pass
    time.sleep(_GRACE)
    with contextlib.suppress(OSError):
        os.write(2, b"\nAborted!\n")
    os._exit(128 + signal.SIGINT)


def _run() -> int:
    try:
        commands(prog_name="bigpca")
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else 1
    except (InputError, ConvergenceError, OSError, MemoryError) as error:
        click.echo("\n".join([f"bigpca: error: {_message(error)}", *getattr(error, "__notes__", ())]), err=True)
    return 2


def _message(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "The machine ran out of memory. Set --memory to less than is free."
    if isinstance(error, OSError):
        return f"{error.strerror or error}: {error.filename}" if error.filename else str(error.strerror or error)
    return str(error)
