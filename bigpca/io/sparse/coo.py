"""Entries in any order, sorted into CSR on disk within bounded memory."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from bigpca.blocks.base import SAMPLES
from bigpca.errors import InputError
from bigpca.io.arrays.base import matrix_shape
from bigpca.io.limits import allowance
from bigpca.io.location import Location
from bigpca.io.scratch import ScratchArray, ScratchFile
from bigpca.io.sparse.compressed import SparseSource

BATCH = 500_000  # The most entries in memory at once.

Triples = tuple[np.ndarray, np.ndarray, np.ndarray]  # Rows, columns and values.


def batch_size() -> int:
    """Entries that can be sorted within the budget."""
    return max(BATCH // 50, min(BATCH, allowance().budget // 200))


def from_triples(
    batches: Iterable[Triples], shape: tuple[int, int], dtype: np.dtype, file: Location | None
) -> SparseSource:
    """Each batch is sorted and set aside. Then each band of rows is gathered from all the batches."""
    origin = file or "The sparse matrix"
    matrix_shape(shape, dtype, origin)
    if max(shape) >= 2**31:
        raise InputError(f"{origin} has the shape {shape}, and the limit is 2³¹ − 1 on each side. Split it.")
    record = np.dtype([("row", np.int32), ("column", np.int32), ("value", dtype.newbyteorder("="))])
    runs, ends, indptr = ScratchFile(), [0], np.zeros(shape[0] + 1, np.int64)
    for rows, columns, values in batches:
        if not len(rows):
            continue
        if min(rows.min(), columns.min()) < 0 or rows.max() >= shape[0] or columns.max() >= shape[1]:
            raise InputError(f"{origin} is damaged: it has an entry outside its shape {shape}. Write it again.")
        run = np.empty(len(rows), record)
        run["row"], run["column"], run["value"] = rows, columns, values
        runs.write_at(ends[-1] * record.itemsize, _sorted(run))
        np.add.at(indptr[1:], rows, 1)
        ends.append(ends[-1] + len(run))
    np.cumsum(indptr, out=indptr)

    def read(start: int, stop: int) -> np.ndarray:
        out = np.empty(stop - start, record)
        runs.read_at(start * record.itemsize, out)
        return out

    size = batch_size()
    bands = np.unique([0, *np.searchsorted(indptr, np.arange(size, ends[-1], size)), shape[0]])
    edges = np.empty((len(ends) - 1, len(bands)), np.int64)
    for number, row in enumerate(edges):
        row[:] = ends[number] + np.searchsorted(read(ends[number], ends[number + 1])["row"], bands)
    files = {"value": ScratchFile(), "column": ScratchFile()}
    for band in range(len(bands) - 1):
        if parts := [read(start, stop) for start, stop in edges[:, band : band + 2].tolist() if start < stop]:
            run = _sorted(np.concatenate(parts))
            if dtype.kind == "b":
                _true_once(run)
            for field, scratch in files.items():
                scratch.write_at(int(indptr[bands[band]]) * record[field].itemsize, run[field])
    data, indices = (ScratchArray(scratch, (ends[-1],), record[field]) for field, scratch in files.items())
    return SparseSource(data, indices, indptr, shape, SAMPLES, file)


def _sorted(run: np.ndarray) -> np.ndarray:
    rows = run["row"]
    return run if np.all(rows[1:] >= rows[:-1]) else run.take(np.argsort(rows, kind="stable"))


def _true_once(run: np.ndarray) -> None:
    """Entries in one place are added up when they are read, and in SciPy True + True is True."""
    true = np.flatnonzero(run["value"])
    first = np.unique(run["row"][true].astype(np.int64) << 32 | run["column"][true], return_index=True)[1]
    run["value"][np.delete(true, first)] = False
