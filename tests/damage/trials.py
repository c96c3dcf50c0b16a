"""Runs trials under caps on memory and time: python -m tests.damage.trials FIRST_SEED COUNT FORMAT...

Each trial prints its format and seed before it starts, so that a crash names it, and then its outcome.
"""

import contextlib
import resource
import signal
import sys
import tempfile
import traceback
import warnings

import numpy as np
import psutil

import bigpca
from tests.damage import inputs, saved

FORMATS = {
    make.__name__: make
    for make in (
        *(inputs.npy, inputs.npz, inputs.sparse, inputs.matrix_market, inputs.plink),
        *(saved.model, saved.checkpoint, saved.size),
    )
}
ADDRESS_SPACE = 1_500_000_000  # Bytes beyond those of the imports. Threads and BLAS reserve a good part of them.
SECONDS = 60  # Of processor time for a trial, which may have kernels to compile. Then the signal ends the process.


def outcome(trial, seed):
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        trial(np.random.default_rng(seed))
    except bigpca.InputError as error:
        return f"{'refused' if len(str(error)) < 700 else 'FAILED'} {str(error)[:700]!r}"
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return f"FAILED {place.filename}:{place.lineno} {error!r:.300}"
    return "read"


def main(first, count, *formats):
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + ADDRESS_SPACE,) * 2)
    for name in formats:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            trial = FORMATS[name]()
            for seed in range(int(first), int(first) + int(count)):
                print(name, seed, end=" ", flush=True)
                print(outcome(trial, seed))


if __name__ == "__main__":
    main(*sys.argv[1:])
