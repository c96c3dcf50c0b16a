"""How the estimators open their input, and in what form they hand back results."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from sklearn.utils import check_array

from bigpca.engine.output.arrays import to_numpy
from bigpca.engine.output.write import check_output, write
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Runtime
from bigpca.errors import InputError
from bigpca.io.limits import ReadLimits
from bigpca.io.open import MatrixLike, is_whole_input, open_input
from bigpca.io.source import Source

if TYPE_CHECKING:
    import dask.array
    import zarr

PathOrZarr: TypeAlias = "str | os.PathLike[str] | zarr.Array"
NumPyOrDask: TypeAlias = "np.ndarray | dask.array.Array"
# Returns a view of results with a row for each sample. The flag says that any pass may wait until the view is computed.
Operation: TypeAlias = Callable[[Source, Runner, bool], Source]

_LAZY_CHUNK_BYTES = 32_000_000  # At most. Each of Dask's threads holds a few chunks, and what they are made from.


def open_data(data: MatrixLike, runtime: Runtime) -> Source:
    """Open an estimator's input. scikit-learn converts, or refuses in its own words, odd arrays and nested lists."""
    if _needs_conversion(data):
        try:
            data = check_array(data, ensure_all_finite=False, allow_nd=True, input_name="X")
        except ValueError as error:
            raise InputError(str(error)) from None
    with _on_client(runtime):
        return open_input(data, ReadLimits.of(runtime))


def deliver(
    operation: Operation,
    data: MatrixLike,
    runtime: Runtime,
    out: PathOrZarr | None = None,
    *,
    source: Source | None = None,
    container: str = "default",
) -> Any:
    """Apply `operation` to `data`. Write the result to `out`, or return NumPy for data in memory and else a Dask array.

    `source` is `data`, if that has been opened already. `container` is what `set_output` asks for. With "pandas" the
    result carries the index of a Dask frame, or the names of a file's samples.
    """
    if out is None and container != "polars" and is_dask_frame(data):
        return _map_partitions(operation, data, runtime, as_frame=container == "pandas")
    if source is None:
        source = open_data(data, runtime)
    if out is not None:
        check_output(out, source)
    lazy = out is None and container == "default" and not _is_in_memory(data, source)
    with Runner(runtime) as runner:
        result = operation(source, runner, lazy)
        if out is not None:
            write(result, out, runner)
            return None
        if lazy:
            return result.to_dask(min(_LAZY_CHUNK_BYTES, runtime.budget // (8 * runtime.threads)))
        values = to_numpy(result, runner)
    if container == "pandas" and (source.traits.files or isinstance(data, Source)):
        from bigpca.io.tables.frames import to_pandas

        return to_pandas(values, result.samples)
    return values


def is_dask_frame(data: object) -> bool:
    """Return whether `data` is a Dask data frame, without importing Dask."""
    return type(data).__module__.startswith("dask.dataframe.")


def _needs_conversion(data: object) -> bool:
    """Return whether `data` is an array that is not plainly a matrix of numbers, or a list of rows."""
    if isinstance(data, np.ndarray):
        return data.dtype.kind not in "biuf" or data.ndim < 2 or not data.size
    return isinstance(data, list | tuple) and not (data and is_whole_input(data[0]))


def _is_in_memory(data: object, source: Source) -> bool:
    if isinstance(data, np.ndarray):
        return True
    return source.traits.local and not type(data).__module__.startswith(("h5py.", "zarr."))


def _on_client(runtime: Runtime) -> AbstractContextManager[object]:
    """Return a context in which Dask frames are computed by the runtime's client, if it was given one."""
    return nullcontext() if runtime.client is None else runtime.client.as_current()


def _map_partitions(operation: Operation, frame: Any, runtime: Runtime, as_frame: bool) -> Any:
    """Apply `operation` lazily to each partition of a Dask frame, in the task that holds the partition."""
    from bigpca.io.tables.frames import map_dask

    in_task = replace(runtime, client=None, n_jobs=1, checkpoint=None, progress=False)

    def view(source: Source) -> Source:
        with Runner(in_task) as runner:
            return operation(source, runner, False)

    def read(source: Source) -> np.ndarray:
        with Runner(in_task) as runner:
            return to_numpy(source, runner)

    with _on_client(runtime):
        return map_dask(frame, view, read, as_frame)
