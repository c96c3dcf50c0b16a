"""The command line: the list of commands, and how the process starts, reports errors and stops.

Commands import NumPy and the engine only when they run, so that --help is quick.
"""

from __future__ import annotations

import atexit
import contextlib
import gc
import os
import signal
import sys
import threading
import time
import warnings
from typing import Any

import click

import bigpca
from bigpca.cli import general, genetics, single_cell
from bigpca.errors import ConvergenceError, DataWarning, InputError

_CLEAN_UP_SECONDS = 1.7  # How long a command may take to stop after Ctrl-C.
_PLINK_INPUTS = {"--bfile", "--pfile", "--vcf", "--bcf"}


class _Commands(click.Group):
    """A group of commands that explains what to write in place of PLINK's options for the input."""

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


commands.add_command(general.fit)
commands.add_command(general.plan)
commands.add_command(general.transform)
commands.add_command(general.score)
commands.add_command(general.report)
commands.add_command(general.demo)
commands.add_command(genetics.ancestry)
commands.add_command(genetics.project)
commands.add_command(genetics.weights)
commands.add_command(single_cell.annotate)


def main() -> None:
    """Run the command in `sys.argv`, and end the process with its exit status."""
    gc.set_threshold(100_000)  # The libraries make a million objects as they load, and collecting meanwhile is slow.
    # Idle BLAS threads otherwise spin for a tenth of a second after each step, on the cores that the next pass needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # So that partial outputs are removed.
    threading.Thread(target=_exit_soon_after_interrupt, args=(_signal_pipe(),), daemon=True).start()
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
    """Return a file descriptor from which the number of each signal can be read as soon as it arrives."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    return reader


def _exit_soon_after_interrupt(pipe: int) -> None:
    """Wait for Ctrl-C, and end the process if it has not stopped shortly afterwards.

    LAPACK cannot be interrupted. Half-written outputs still have temporary names, and the next run removes them.
    """
    while os.read(pipe, 1)[0] != signal.SIGINT:
        pass
    time.sleep(_CLEAN_UP_SECONDS)
    with contextlib.suppress(OSError):
        os.write(2, b"\nAborted!\n")
    os._exit(128 + signal.SIGINT)


def _run() -> int:
    """Run the command and return its exit status. An expected error is one message and the status 2."""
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
