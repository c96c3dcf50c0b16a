"""Writing a source as a table, with its labels in the first columns."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from bigpca.arrays.location import Location
from bigpca.blocks.workspace import Workspace
from bigpca.labels import Labels, as_text
from bigpca.outputs.arrays import write_npy
from bigpca.passes.runner import Passes
from bigpca.sources import npy
from bigpca.sources.base import Source, Tile, spans
from bigpca.sources.decoded import in_order
from bigpca.sources.memory import MemorySource

_BATCH_ENTRIES = 125_000
_GROUP_ENTRIES = 4_000_000  # In a row group of Parquet.
_BUDGET_A_THREAD = 100_000_000  # Bytes of the memory budget for each thread that formats text.
_SUSPECT = re.compile(r"\0[-+=@\t\r]")  # The start of what may be a formula, in cells joined by NUL.
_FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.]*$)")


def as_cell(text: str) -> str:
    """`text` with an apostrophe before anything that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def row_batches(
    source: Source, scratch: Path, passes: Passes, entries: int | None = None
) -> Iterator[tuple[slice, np.ndarray]]:
    """The rows in order, here. Lanes compute them into the file `scratch` first, unless they are in memory."""
    if not isinstance(source, MemorySource):
        write_npy(source, scratch, passes)
        passes.release()
        source = npy.open_file(Location.of(scratch))
    space = Workspace()
    for rows in spans(source.cuts(0, max(8, (entries or _BATCH_ENTRIES) // source.shape[1]))):
        yield rows, source.read(Tile(rows, source.whole.columns), space).to_array()
    scratch.unlink(missing_ok=True)


def column_names(source: Source) -> list[str]:
    names = source.features.names
    return [*source.samples.columns, *(map(str, range(source.shape[1])) if names is None else names.tolist())]


def write_text(source: Source, path: Path, passes: Passes) -> None:
    """Comma-separated if `path` ends in .csv, else tab-separated. Numbers read back exactly."""
    batches = ((rows, values.T.copy()) for rows, values in row_batches(source, _beside(path), passes))
    _write_lines(path, column_names(source), source.samples, batches, passes)


def write_labels(labels: Labels, path: Path, passes: Passes) -> None:
    """`labels` alone, as `write_text` would write them."""
    edges = [*range(0, count := len(next(iter(labels.columns.values()))), 65_536), count]
    _write_lines(path, list(labels.columns), labels, ((rows, ()) for rows in spans(edges)), passes)


def write_parquet(source: Source, path: Path, passes: Passes) -> None:
    """Only the labels are compressed: scores hardly shrink, and never repeat."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from bigpca.sources.arrow import from_numpy

    names, labels = column_names(source), source.samples.columns
    entries = min(_GROUP_ENTRIES, passes.runtime.budget // 400)
    with ExitStack() as stack:
        writer = None
        for rows, values in row_batches(source, _beside(path), passes, entries):
            columns = [*(column[rows] for column in labels.values()), *values.T.copy()]
            table = pa.Table.from_arrays([from_numpy(column) for column in columns], names)
            if writer is None:
                options = {"use_dictionary": list(labels), "write_statistics": list(labels)}
                compression = dict.fromkeys(labels, "snappy") or "none"
                writer = stack.enter_context(pq.ParquetWriter(path, table.schema, compression=compression, **options))
            writer.write_table(table)


def _beside(path: Path) -> Path:
    return path.with_name(f"{path.name}.rows")


def _write_lines(
    path: Path, names: list[str], labels: Labels, batches: Iterable[tuple[slice, Any]], passes: Passes
) -> None:
    """Each batch is some rows, and their columns of numbers. Turning those into digits is the slow part."""
    import pyarrow as pa
    import pyarrow.csv

    from bigpca.sources.arrow import from_numpy

    separator, header = "," if path.suffix.lower() == ".csv" else "\t", io.StringIO()
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(map(as_cell, names))
    special = re.compile(f'["\r\n{separator}]')

    def lines(batch: tuple[slice, Any]) -> Any:
        columns, quoted = [column[batch[0]] for column in labels.columns.values()], False
        for number, column in enumerate(columns):
            if column.dtype.kind in "TU":
                joined = "\0" + "\0".join(column.tolist())
                quoted |= special.search(joined) is not None
                if _SUSPECT.search(joined):
                    columns[number] = as_text(map(as_cell, column.tolist()))
        table = pa.Table.from_arrays([from_numpy(column) for column in (*columns, *batch[1])], names)
        style, text = "needed" if quoted else "none", pa.BufferOutputStream()
        options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator, quoting_style=style)
        pyarrow.csv.write_csv(table, text, options)
        return text.getvalue()

    threads = max(1, min(passes.runtime.threads, passes.runtime.budget // _BUDGET_A_THREAD))
    with open(path, "wb") as file:
        file.write(header.getvalue().encode())
        file.writelines(in_order(lines, batches, threads))
