"""Matrix Market files, alone or with the barcodes and features that 10x Genomics' Cell Ranger writes beside them."""

from __future__ import annotations

import io
import re
from itertools import islice

import numpy as np

from bigpca.errors import InputError
from bigpca.io.arrays import groups
from bigpca.io.labels import Labels, as_text, extend
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.io.source import Source
from bigpca.io.sparse import matrix_market
from bigpca.io.tables.delimited import Dialect
from bigpca.single_cell.formats.tenx import of_type

_ROWS_AT_ONCE = 16_384


def open_file(location: Location, limits: ReadLimits, key: str | None = None) -> Source:
    """Open a Matrix Market file, or the folder that holds matrix.mtx.

    Rows are samples, unless the file is 10x's, with genes as rows. `key` is then a type of feature, or "all".
    """
    if location.is_folder():
        files = (location / name for name in ("matrix.mtx", "matrix.mtx.gz"))
        location = next(file for file in files if file.exists())
    barcodes = _file_beside(location, "barcodes")
    features = _file_beside(location, "features", "genes")
    with matrix_market.open_bytes(location) as file:
        header = matrix_market.read_header(file, location)
        cells = _read_names(barcodes, ("cell",), "cell", max(header.shape), limits)
        genes = _read_names(features, ("id", "gene", "feature_type"), "gene", max(header.shape), limits)
        counts = tuple(None if labels.names is None else len(labels.names) for labels in (cells, genes))
        cells_are_rows = counts == header.shape and counts != header.shape[::-1]
        from_10x = bool(barcodes or features) or any(line.startswith(b"%metadata_json") for line in header.comments)
        matrix = matrix_market.read_matrix(file, header, location, limits, transpose=from_10x and not cells_are_rows)
    source = groups.labelled(matrix, cells, genes, f"The folder of {location}")
    return of_type(source.described(files=tuple(filter(None, (location, barcodes, features)))), key, location)


def _file_beside(matrix: Location, *stems: str) -> Location | None:
    """Return the table with one of these `stems` beside `matrix`. GEO puts a sample's name before all three files."""
    prefix, found, _ = matrix.name.rpartition("matrix.mtx")
    if not found:
        return None
    files = (matrix.parent / f"{prefix}{stem}{ending}" for stem in stems for ending in (".tsv.gz", ".tsv"))
    return next((file for file in files if file.exists()), None)


def _read_names(
    location: Location | None, names: tuple[str, ...], key: str, most_rows: int, limits: ReadLimits
) -> Labels:
    """Return the first columns of a table without a header, under `names`. A single column is named `key`."""
    if location is None:
        return Labels()
    columns: dict[str, np.ndarray] = {}
    width = 0
    with matrix_market.open_bytes(location) as file:
        text = io.TextIOWrapper(file, "utf-8-sig")
        lines = map(str.rstrip, iter(lambda: matrix_market.read_line(text, location), ""))
        rows = (row[: len(names)] for _, row in Dialect("\t").rows(lines))
        while batch := list(islice(rows, _ROWS_AT_ONCE)):
            other_delimiter = not width and len(batch[0]) == 1 < len(names) and re.search("[,;]", batch[0][0])
            width = width or len(batch[0])
            if other_delimiter or set(map(len, batch)) != {width}:
                raise InputError(f"{location} needs the same columns in every line, separated by tabs. Save it so.")
            cells = (as_text(map(str.strip, column)) for column in zip(*batch, strict=True))
            extend(columns, dict(zip(names if width > 1 else (key,), cells, strict=False)), limits)
            if len(columns[key]) > most_rows:
                raise InputError(f"{location} names more {key}s than its matrix has. Copy or write both again.")
    if "feature_type" in columns:  # Genes under another spelling of their type would be left out.
        types = columns["feature_type"]
        for spelling in np.unique(types).tolist():
            if spelling.lower().split() == ["gene", "expression"]:
                types[types == spelling] = "Gene Expression"
    return Labels(columns or {key: as_text([])}, key)
