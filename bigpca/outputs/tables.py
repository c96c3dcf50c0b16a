"""Writing a source as a table, with its labels in the first columns."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bigpca.arrays.location import Location
from bigpca.blocks.workspace import Workspace
from bigpca.outputs.arrays import write_npy
from bigpca.passes.runner import Passes
from bigpca.sources import npy
from bigpca.sources.base import Source, Tile, spans
from bigpca.sources.memory import MemorySource

_BATCH_ENTRIES = 250_000
_FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.]*$)")


def as_cell(text: str) -> str:
    """`text` with an apostrophe before anything that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def row_batches(source: Source, scratch: Path, passes: Passes) -> Iterator[tuple[slice, np.ndarray]]:
    """The rows in order, here. Lanes compute them into the file `scratch` first, unless they are in memory."""
    if not isinstance(source, MemorySource):
        write_npy(source, scratch, passes)
        passes.release()
        source = npy.open_file(Location.of(scratch))
    space = Workspace()
    for rows in spans(source.cuts(0, max(64, _BATCH_ENTRIES // source.shape[1]))):
        yield rows, source.read(Tile(rows, source.whole.columns), space).to_array()
    scratch.unlink(missing_ok=True)


def column_names(source: Source) -> list[str]:
    names = source.features.names
    return [*source.samples.columns, *(map(str, range(source.shape[1])) if names is None else names.tolist())]


def write_text(source: Source, path: Path, passes: Passes) -> None:
    """Comma-separated if `path` ends in .csv, else tab-separated. Numbers read back exactly."""
    import pyarrow as pa
    import pyarrow.csv

    separator, header = "," if path.suffix.lower() == ".csv" else "\t", io.StringIO()
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(map(as_cell, column_names(source)))
    special = re.compile(f'["\r\n{separator}]')
    with open(path, "wb") as file:
        file.write(header.getvalue().encode())
        for rows, values in row_batches(source, path.with_name(f"{path.name}.rows"), passes):
            labels: list[Any] = [_cells(column[rows]) for column in source.samples.columns.values()]
            quoted = any(isinstance(cells, list) and special.search("".join(cells)) for cells in labels)
            columns = [*labels, *np.ascontiguousarray(values.T)]
            options = pyarrow.csv.WriteOptions(
                include_header=False, delimiter=separator, quoting_style="needed" if quoted else "none"
            )
            pyarrow.csv.write_csv(pa.table(columns, names=[""] * len(columns)), file, options)


def _cells(column: np.ndarray) -> Any:
    return [as_cell(text) for text in column.tolist()] if column.dtype.kind in "TU" else column
