"""Writing a source as a table, with its labels in the first columns."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bigpca.blocks.base import SAMPLES, Workspace
from bigpca.engine.inputs import Inputs
from bigpca.engine.output.arrays import write_npy
from bigpca.engine.planner.layouts import beside
from bigpca.engine.planner.single_pass import copy_layout, row_group_bytes, table_memory
from bigpca.engine.runner import Runner
from bigpca.io.arrays import npy
from bigpca.io.dask_array import DaskSource
from bigpca.io.labels import Labels, as_cell, as_text
from bigpca.io.location import Location
from bigpca.io.metadata import Tile, spans
from bigpca.io.source import Source
from bigpca.io.streams import in_order
from bigpca.resources import MB, blas_threads

_TEXT_BATCH = 1 * MB  # Of numbers that a thread formats at once.
_TEXT_THREAD, _PARQUET_THREAD = 100 * MB, 400 * MB  # Of the memory budget, for each thread that encodes.
_TRANSPOSED_AT_ONCE = 250_000  # Bytes of rows that stay in cache while they become columns.
_FORMULA_START = re.compile(r"\0[-+=@\t\r']")  # The start of what `as_cell` may change, in cells joined by NUL.


class _Encoder(NamedTuple):
    """An open table. Threads `encode` rows and their columns of numbers, and `write` takes the results in order."""

    encode: Callable[[slice, np.ndarray], Any]
    write: Callable[[Any], object]
    batch_bytes: int
    thread_bytes: int


def row_batches(source: Source, scratch: Path, runner: Runner) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield the rows of `source` in order, in batches. A pass first computes them into the file `scratch`."""
    with _computed(source, scratch, runner) as stored:
        for rows in spans(stored.cuts(SAMPLES, _height(stored, _TEXT_BATCH))):
            yield rows, stored.read(Tile(rows, stored.whole.columns), Workspace()).to_array()


def write_text(source: Source, path: Path, runner: Runner) -> None:
    """Write a table of text: comma-separated if `path` ends in .csv, else tab-separated. Numbers read back exactly."""
    with _text_file(path, _column_names(source), source.samples, runner) as text:
        _in_batches(source, path, runner, text)


def write_labels(labels: Labels, path: Path, runner: Runner) -> None:
    """Write `labels` alone, as `write_text` would write them."""
    with _text_file(path, list(labels.columns), labels, runner) as text:
        for start in range(0, len(next(iter(labels.columns.values()))), 65_536):
            text.write(text.encode(slice(start, start + 65_536), np.empty((0, 0))))


def write_parquet(source: Source, path: Path, runner: Runner) -> None:
    """Write a Parquet file. Labels keep their types, and only they are compressed, since scores hardly shrink."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from bigpca.io.tables.arrow import from_numpy, from_rows

    names = _column_names(source)
    labels, typed = source.samples.columns, source.samples.typed

    def table(rows: slice, numbers: np.ndarray) -> Any:
        columns = (typed[name][rows] if name in typed else from_numpy(text[rows]) for name, text in labels.items())
        return pa.Table.from_arrays([*columns, *from_rows(numbers)], names)

    schema = table(slice(0), np.empty((source.shape[1], 0), source.dtype)).schema
    options = {"use_dictionary": list(labels), "write_statistics": list(labels)}
    with pq.ParquetWriter(path, schema, compression=dict.fromkeys(labels, "snappy") or "none", **options) as writer:
        size = row_group_bytes(runner.runtime.budget)
        _in_batches(source, path, runner, _Encoder(table, writer.write_table, size, _PARQUET_THREAD))


def _column_names(source: Source) -> list[str]:
    names = source.features.names
    return [*source.samples.columns, *(map(str, range(source.shape[1])) if names is None else names.tolist())]


def _height(source: Source, size: int) -> int:
    """Return how many rows take about `size` bytes, with their labels."""
    return max(1, size // (source.shape[1] * source.dtype.itemsize + 64 * len(source.samples.columns)))


@contextmanager
def _computed(source: Source, scratch: Path, runner: Runner) -> Iterator[Source]:
    """Compute `source` into the file `scratch` by one pass, and yield that file as a source."""
    write_npy(source, scratch, runner)
    yield npy.open_file(Location.of(scratch), runner.limits)
    scratch.unlink()


def _in_batches(source: Source, path: Path, runner: Runner, table: _Encoder) -> None:
    """Write all of `source` to `table`.

    The threads that encode also compute the rows, unless a pass into a file beside `path` can use more threads or
    machines, or has to read more rows at once.
    """
    resources = runner.resources(source)
    height = max(8, _height(source, table.batch_bytes))
    encoder_bytes = table_memory(source.shape, path.suffix.lower() == ".parquet", runner.runtime.budget)
    layout = copy_layout(source.storage, beside(resources, encoder_bytes))
    room = 1 + (resources.memory - resources.reserved - encoder_bytes) // (2 * encoder_bytes)
    threads = max(1, min(runner.runtime.threads, runner.runtime.budget // table.thread_bytes, room))
    elsewhere = resources.workers or isinstance(source, DaskSource)
    direct = (
        not elsewhere and threads == layout.threads and source.storage.chunk_shape[SAMPLES] <= min(height, layout.step)
    )

    def work(rows: slice, space: Workspace) -> Any:
        numbers = space.array("columns", (source.shape[1], rows.stop - rows.start), source.dtype)
        step = max(32, _height(source, _TRANSPOSED_AT_ONCE))
        for part in spans([rows.start, *edges[(edges > rows.start) & (edges < rows.stop)].tolist(), rows.stop]):
            values = source.read(Tile(part, source.whole.columns), space.child("rows")).to_array()
            out = numbers[:, part.start - rows.start : part.stop - rows.start]
            for start in range(0, len(values), step):
                out[:, start : start + step] = values[start : start + step].T
        runner.progress.advance(numbers.shape[1] / source.shape[0])
        return table.encode(rows, numbers)

    with ExitStack() as stack:
        if not direct:
            source = stack.enter_context(_computed(source, path.with_name(f"{path.name}.rows"), runner))
        edges = np.array(source.cuts(SAMPLES, layout.step))
        inputs = Inputs()
        inputs.note(source)
        runner.progress.begin("writing")
        with blas_threads(1):
            in_order(spans(source.cuts(SAMPLES, height)), work, table.write, threads)
        inputs.check(source)


@contextmanager
def _text_file(path: Path, names: list[str], labels: Labels, runner: Runner) -> Iterator[_Encoder]:
    """Open a text table at `path`, write its header, and yield its encoder."""
    import pyarrow as pa
    import pyarrow.csv

    from bigpca.io.tables.arrow import from_numpy, from_rows

    separator = "," if path.suffix.lower() == ".csv" else "\t"
    header = io.StringIO()
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(map(as_cell, names))
    special = re.compile(f'["\r\n{separator}]')
    escaped = [name for name in names if as_cell(name) != name]

    def lines(rows: slice, numbers: np.ndarray) -> Any:
        columns = [column[rows] for column in labels.columns.values()]
        quoted = False
        for number, column in enumerate(columns):
            if column.dtype.kind in "TU":
                joined = "\0" + "\0".join(column.tolist())
                quoted |= special.search(joined) is not None
                if _FORMULA_START.search(joined):
                    columns[number] = as_text(map(as_cell, column.tolist()))
                    escaped.extend(column[columns[number] != column][:1].tolist())
        table = pa.Table.from_arrays([*map(from_numpy, columns), *from_rows(numbers)], names)
        style = "needed" if quoted else "none"
        text = pa.BufferOutputStream()
        options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator, quoting_style=style)
        pyarrow.csv.write_csv(table, text, options)
        return text.getvalue()

    with open(path, "wb") as file:
        file.write(header.getvalue().encode())
        yield _Encoder(lines, file.write, _TEXT_BATCH, _TEXT_THREAD)
    if escaped:
        runner.runtime.say(
            f"In {path.name}, names such as {min(escaped)!r} have a leading apostrophe, so that a spreadsheet does not "
            "run them. bigpca takes it off when it reads the table; .parquet and .h5 outputs need none."
        )
