"""An external sort that turns entries in any order into CSR on disk, within bounded memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from bigpca.blocks.base import SAMPLES
from bigpca.errors import InputError
from bigpca.io.arrays.base import matrix_shape
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.io.metadata import spans
from bigpca.io.scratch import ScratchArray, ScratchFile
from bigpca.io.sparse.compressed import SparseSource

BATCH = 500_000  # The most entries in memory at once.

Triples = tuple[np.ndarray, np.ndarray, np.ndarray]  # The rows, columns and values of some entries.


def batch_size(limits: ReadLimits) -> int:
    """Return how many entries can be sorted at once within the memory budget."""
    return max(BATCH // 50, min(BATCH, limits.budget // 200))


def from_triples(
    batches: Iterable[Triples], shape: tuple[int, int], dtype: np.dtype, file: Location | None, limits: ReadLimits
) -> SparseSource:
    """Return a CSR source, in scratch files, of the entries in `batches`, which come from `file` or from memory.

    Each batch is sorted by row and written out as a run. Then each band of rows is merged from all the runs.
    """
    origin = file or "The sparse matrix"
    matrix_shape(shape, dtype, origin)
    if max(shape) >= 2**31:
        raise InputError(f"{origin} has the shape {shape}, and the limit is 2³¹ − 1 on each side. Split it.")
    runs = _SortedRuns(dtype)
    indptr = np.zeros(shape[0] + 1, np.int64)
    for rows, columns, values in batches:
        if not len(rows):
            continue
        if min(rows.min(), columns.min()) < 0 or rows.max() >= shape[0] or columns.max() >= shape[1]:
            raise InputError(f"{origin} is damaged: it has an entry outside its shape {shape}. Write it again.")
        runs.append(rows, columns, values)
        np.add.at(indptr[1:], rows, 1)
    np.cumsum(indptr, out=indptr)

    n_entries, size = int(indptr[-1]), batch_size(limits)
    band_edges = np.unique([0, *np.searchsorted(indptr, np.arange(size, n_entries, size)), shape[0]])
    files = {"value": ScratchFile(), "column": ScratchFile()}
    written = 0
    for band in runs.merged(band_edges):
        if dtype.kind == "b":
            _clear_repeated_true(band)
        for field, scratch in files.items():
            scratch.write_at(written * runs.record[field].itemsize, band[field])
        written += len(band)
    data, indices = (ScratchArray(scratch, (n_entries,), runs.record[field]) for field, scratch in files.items())
    return SparseSource(data, indices, indptr, shape, SAMPLES, file)


class _SortedRuns:
    """A scratch file of runs of (row, column, value) records, each run sorted by row."""

    def __init__(self, dtype: np.dtype) -> None:
        self.record = np.dtype([("row", np.int32), ("column", np.int32), ("value", dtype.newbyteorder("="))])
        self._file = ScratchFile()
        self._edges = [0]

    def append(self, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
        run = np.empty(len(rows), self.record)
        run["row"] = rows
        run["column"] = columns
        run["value"] = values
        self._file.write_at(self._edges[-1] * self.record.itemsize, _sorted_by_row(run))
        self._edges.append(self._edges[-1] + len(run))

    def merged(self, band_edges: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the records of all runs for each band of rows between `band_edges` that has any, sorted by row."""
        runs = spans(self._edges)
        offsets = np.empty((len(runs), len(band_edges)), np.int64)  # Where each band begins in each run.
        for number, run in enumerate(runs):
            offsets[number] = run.start + np.searchsorted(self._read(run.start, run.stop)["row"], band_edges)
        for band in range(len(band_edges) - 1):
            parts = [self._read(start, stop) for start, stop in offsets[:, band : band + 2].tolist() if start < stop]
            if parts:
                yield _sorted_by_row(np.concatenate(parts))

    def _read(self, start: int, stop: int) -> np.ndarray:
        out = np.empty(stop - start, self.record)
        self._file.read_at(start * self.record.itemsize, out)
        return out


def _sorted_by_row(records: np.ndarray) -> np.ndarray:
    rows = records["row"]
    return records if np.all(rows[1:] >= rows[:-1]) else records.take(np.argsort(rows, kind="stable"))


def _clear_repeated_true(records: np.ndarray) -> None:
    """Leave one True at each position. Duplicates are summed when they are read, but in SciPy True + True is True."""
    true = np.flatnonzero(records["value"])
    positions = records["row"][true].astype(np.int64) << 32 | records["column"][true]
    _, first = np.unique(positions, return_index=True)
    records["value"][np.delete(true, first)] = False
