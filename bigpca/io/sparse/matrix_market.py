"""Matrix Market files, alone or with the barcodes and features that 10x Genomics writes beside them."""

from __future__ import annotations

import contextlib
import csv
import gzip
import io
import re
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import IO, Any, AnyStr

import numpy as np

from bigpca.blocks.base import SAMPLES, Workspace
from bigpca.errors import InputError, brief
from bigpca.io.arrays import groups
from bigpca.io.labels import Labels, as_text, extend
from bigpca.io.limits import allowance
from bigpca.io.location import Location
from bigpca.io.metadata import Tile, spans
from bigpca.io.source import Source
from bigpca.io.sparse.compressed import SparseSource, check_lines
from bigpca.io.sparse.coo import Triples, batch_size, from_triples
from bigpca.single_cell.formats import tenx

_BATCH_BYTES = 4_000_000
_BUFFERS = 30_000_000  # For sorting a batch.
_LONGEST_LINE = 100_000
_MOST_COMMENTS = 1_000_000  # Bytes.
_VALUES = {  # What follows an entry's row and column.
    "real": "a number",
    "double": "a number",
    "integer": "an integer, unless the first line says 'real'",
    "unsigned-integer": "an integer from 0 up, unless the first line says 'real'",
    "pattern": "nothing else, unless the first line says 'real'",
}
_MIRRORS = {"general": 0, "symmetric": 1, "hermitian": 1, "skew-symmetric": -1}  # The sign of an entry's mirror image.


@dataclass(frozen=True)
class _Header:
    field: str
    mirror: int
    shape: tuple[int, int]
    count: int  # Of the lines with entries.
    from_10x: bool
    dense: bool  # The array form: values only, column by column, and of a symmetric matrix only the lower triangle.


class _LargeIntegers(Exception):
    """A value of an integer matrix needs over 32 bits."""


def open_file(location: Location, key: str | None = None) -> Source:
    """Rows are samples, unless the file is 10x's, with genes as rows. `key` is then a type of feature, or "all"."""
    if location.is_folder():
        location = next(file for name in ("matrix.mtx", "matrix.mtx.gz") if (file := location / name).exists())
    barcodes, features = _beside(location, "barcodes"), _beside(location, "features", "genes")
    with _opened(location) as file:
        header = _header(file, location)
        cells = _table(barcodes, ("cell",), "cell", max(header.shape))
        genes = _table(features, ("id", "gene", "feature_type"), "gene", max(header.shape))
        counts = [len(labels[labels.key]) if labels.key else None for labels in (cells, genes)]
        upright = tuple(counts) == header.shape != header.shape[::-1]
        turned = (header.from_10x or bool(barcodes or features)) and not upright
        shape = header.shape[::-1] if turned else header.shape
        check_lines(shape[0], header.count, location)
        allowance().check_room(16 * header.count, _BUFFERS)
        sides: set[bool] = set()
        start, dtype = file.tell(), np.dtype(np.float64 if header.field in ("real", "double") else np.int32)
        batches = partial(_batches, file, header, turned, sides, location)
        try:
            entries = from_triples(batches(dtype), shape, dtype, location)
        except _LargeIntegers:
            file.seek(start)
            entries = from_triples(batches(dtype := np.dtype(np.float64)), shape, dtype, location)
    if len(sides) > 1 and _has_repeats(entries):
        raise InputError(
            f"{location} is marked as symmetric, and lists an entry twice or with its mirror image, which would count "
            "double. If it holds both triangles in full, put 'general' in its first line. Else list each pair once."
        )
    source = groups.labelled(entries, cells, genes, f"The folder of {location}")
    return tenx.of_type(source.described(files=tuple(filter(None, (location, barcodes, features)))), key, location)


@contextlib.contextmanager
def _opened(location: Location) -> Iterator[Any]:
    try:
        reader: Any = gzip.open if location.name.lower().endswith(".gz") else io.BufferedReader
        with location.open() as file, reader(file) as text:
            yield text
    except (gzip.BadGzipFile, zlib.error, EOFError, UnicodeError, csv.Error) as error:
        raise InputError(f"Cannot read {location} ({brief(error)}). Copy or write it again.") from error


def _beside(matrix: Location, *stems: str) -> Location | None:
    """GEO puts a sample's name before those of all three files."""
    prefix, found, _ = matrix.name.rpartition("matrix.mtx")
    files = (matrix.parent / f"{prefix}{stem}{ending}" for stem in stems for ending in (".tsv.gz", ".tsv"))
    return next((file for file in files if found and file.exists()), None)


def _line(file: IO[AnyStr], location: Location, most: int = _LONGEST_LINE) -> AnyStr:
    if len(line := file.readline(most)) == most:
        raise InputError(f"{location} has a line of over {most:,} characters. Copy or write it again.")
    return line


def _table(location: Location | None, names: tuple[str, ...], key: str, most: int) -> Labels:
    """The first columns of a table of at `most` so many rows, without a header. A single column is the `key`."""
    if location is None:
        return Labels()
    columns, width = dict[str, np.ndarray](), 0
    with _opened(location) as file:
        text = io.TextIOWrapper(file, "utf-8-sig")
        lines = map(str.rstrip, iter(lambda: _line(text, location), ""))
        rows = (row[: len(names)] for row in csv.reader(lines, delimiter="\t") if row)
        while batch := list(islice(rows, 16_384)):
            unsplit = len(names) > 1 and len(batch[0]) == 1 and not width and re.search("[,;]", batch[0][0])
            if unsplit or set(map(len, batch)) != {width := width or len(batch[0])}:
                raise InputError(f"{location} needs the same columns in every line, separated by tabs. Save it so.")
            cells = (as_text(map(str.strip, column)) for column in zip(*batch, strict=True))
            extend(columns, dict(zip(names if width > 1 else (key,), cells, strict=False)))
            if len(columns[key]) > most:
                raise InputError(f"{location} names more {key}s than its matrix has. Copy or write both again.")
    if (types := columns.get("feature_type")) is not None:  # Genes in another spelling would be left out.
        for spelling in np.unique(types).tolist():
            if spelling.lower().split() == ["gene", "expression"]:
                types[types == spelling] = "Gene Expression"
    return Labels(columns or {key: as_text([])}, key)


def _header(file: IO[bytes], location: Location) -> _Header:
    banner = file.readline(200).decode("utf-8-sig", "replace").lower().split()
    if len(banner) != 5 or banner[:2] != ["%%matrixmarket", "matrix"] or banner[4] not in _MIRRORS:
        raise InputError(f"{location} must begin with a line like '%%MatrixMarket matrix coordinate real general'.")
    form, field, mirror = banner[2], banner[3], _MIRRORS[banner[4]]
    if form not in ("coordinate", "array") or field not in _VALUES or (form, field) == ("array", "pattern"):
        raise InputError(
            f"{location} is a Matrix Market file of the kind '{form} {field}', and bigpca reads real, integer "
            "and pattern matrices. Write it as one of those."
        )
    from_10x = False
    while (line := _line(file, location, _MOST_COMMENTS)).startswith(b"%") or line.isspace():
        if file.tell() > _MOST_COMMENTS:
            break
        from_10x |= line.startswith(b"%metadata_json")
    dense = form == "array"
    if not re.fullmatch(rb"\s*\d{1,18}(\s+\d{1,18}){%d}\s*" % (1 if dense else 2), line):
        sizes = "rows and columns" if dense else "rows, columns and entries"
        raise InputError(f"{location} lacks the line that gives its {sizes}. Write it again.")
    rows, columns, *rest = map(int, line.split())
    count = rest[0] if rest else rows * (rows + mirror) // 2 if mirror else rows * columns
    # An entry takes two bytes or more, or four with its place, which gzip shrinks at most 1,032 times.
    if count * (2 if dense else 4) > location.size() * (1032 if isinstance(file, gzip.GzipFile) else 1):
        raise InputError(f"{location} announces {count:,} entries, and is too short for them. Copy or write it again.")
    if mirror and rows != columns:
        raise InputError(f"{location} is marked {banner[4]}, and is not square. Put 'general' in its first line.")
    return _Header(field, mirror, (rows, columns), count, from_10x, dense)


def _batches(
    file: IO[bytes], header: _Header, turned: bool, sides: set[bool], location: Location, dtype: np.dtype
) -> Iterator[Triples]:
    """The entries and any mirror images. `sides` collects on which sides of the diagonal mirrored ones are listed."""
    seen, size = 0, _BATCH_BYTES // 4 if header.dense else _BATCH_BYTES
    while text := file.read(size) + _line(file, location):
        if (table := _parse(text, header)) is None:
            place = "" if header.dense else "a row, a column and "
            raise InputError(
                f"{location} has the line {_bad_line(text, header)[:60]!r}. Each must be {place}"
                f"{_VALUES[header.field]}. Write it again."
            )
        if (seen := seen + len(table)) > header.count:
            break
        values = table["value"] if "value" in table.dtype.fields else np.ones(len(table))
        if dtype.kind == "i" and np.any(np.abs(values) >= 2**31):
            raise _LargeIntegers
        if header.dense:
            nonzero = np.flatnonzero(values)
            (rows, columns), values = _places(seen - len(table) + nonzero, header), values[nonzero]
        else:
            rows, columns = table["row"] - 1, table["column"] - 1
        rows, columns = (columns, rows) if turned else (rows, columns)
        yield rows, columns, values
        if header.mirror:
            off = rows != columns
            sides.update(np.unique(rows[off] > columns[off]).tolist())
            yield columns[off], rows[off], header.mirror * values[off]
    if seen != header.count:
        found = "more" if seen > header.count else f"{seen:,}"
        raise InputError(f"{location} announces {header.count:,} entries, and has {found}. Copy or write it again.")


def _places(numbers: np.ndarray, header: _Header) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the values that have these `numbers` in a file of the array form."""
    height = header.shape[0]
    if not header.mirror:
        return numbers % height, numbers // height
    ends = np.cumsum(np.arange(height if header.mirror > 0 else height - 1, 0, -1))  # Skew files lack the diagonal.
    columns = np.searchsorted(ends, numbers, "right")
    return height - (ends[columns] - numbers), columns


def _parse(text: bytes, header: _Header) -> Any:
    """A record for each line, or None if one is no entry. SciPy would take 1,5 for 1 and pass over a fourth number."""
    valued = header.field != "pattern" or len(text.lstrip().partition(b"\n")[0].split()) == 3
    fields = [] if header.dense else [("row", "i4"), ("column", "i4")]
    if valued:
        fields.append(("value", "f8"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # NumPy warns of empty lines.
        warnings.simplefilter("error", DeprecationWarning)  # Before 2.3 it only warns of a fraction for an integer.
        try:
            table = np.loadtxt(io.BytesIO(text), fields, comments=None, encoding="ascii", ndmin=1)
        except ValueError:
            return None
    if header.field in ("real", "double") or not valued:
        return table
    values = table["value"]
    if header.field == "pattern":
        return table if np.all(values == 1) else None
    least = 0 if header.field == "unsigned-integer" else -(2.0**63)
    return table if np.all((values == np.rint(values)) & (least <= values) & (values <= 2.0**64)) else None


def _bad_line(text: bytes, header: _Header) -> str:
    """The first line that is not an entry, found by halving."""
    lines = text.split(b"\n")
    while half := len(lines) // 2:
        lines = lines[:half] if _parse(b"\n".join(lines[:half]), header) is None else lines[half:]
    return lines[0].strip().decode(errors="replace")


def _has_repeats(source: SparseSource) -> bool:
    """Whether two entries share a place."""
    places = 0
    for rows in spans(source.cuts(SAMPLES, max(1, batch_size() * source.shape[0] // int(source.indptr[-1])))):
        block = source.read(Tile(rows, source.whole.columns), Workspace()).to_array()
        block.sum_duplicates()
        places += block.nnz
    return places < source.indptr[-1]
