"""What a call allocates, measured in a process that runs nothing else.

tracemalloc counts every thread, and the schedulers and servers of other tests take 256 kB for each read of a socket.
"""

import multiprocessing
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import cloudpickle


def traced_peak(work, *args, **options):
    """The most bytes that a call of `work` holds at once, imports apart."""
    try:
        return _quiet_process().submit(_measure, cloudpickle.dumps(partial(work, *args, **options))).result()
    except BaseException:
        _quiet_process.cache_clear()  # It may be dead or stuck.
        raise


@cache
def _quiet_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _measure(pickled):
    work = cloudpickle.loads(pickled)
    work()
    return min(_peak(work), _peak(work))  # Now and then the interpreter rebuilds its table of interned strings.


def _peak(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
