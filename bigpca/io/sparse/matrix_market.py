"""Matrix Market files, plain or gzipped. Their entries are parsed in batches and sorted into CSR on disk."""

from __future__ import annotations

import contextlib
import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any, AnyStr

import numpy as np

from bigpca.blocks.base import SAMPLES, Workspace
from bigpca.errors import InputError, brief
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.io.metadata import Tile, spans
from bigpca.io.sparse.compressed import SparseSource, check_lines
from bigpca.io.sparse.coo import Triples, batch_size, from_triples
from bigpca.io.tables.delimited import first_bad_line, parse_records

_BATCH_BYTES = 4_000_000
_SORTING_BYTES = 30_000_000
_LONGEST_LINE = 100_000
_MOST_COMMENT_BYTES = 1_000_000
_GZIP_BEST_RATIO = 1032
# For each type of matrix, what follows an entry's row and column.
_VALUES = {
    "real": "a number",
    "double": "a number",
    "integer": "an integer, unless the first line says 'real'",
    "unsigned-integer": "an integer from 0 up, unless the first line says 'real'",
    "pattern": "nothing else, unless the first line says 'real'",
}
_MIRROR_SIGNS = {"general": 0, "symmetric": 1, "hermitian": 1, "skew-symmetric": -1}


@dataclass(frozen=True)
class Header:
    """What the first lines of a Matrix Market file declare."""

    value_type: str  # A key of `_VALUES`.
    mirror_sign: int  # The sign of an entry's mirror image across the diagonal, or 0 if the matrix is not symmetric.
    shape: tuple[int, int]
    n_entries: int  # The number of lines that follow.
    dense: bool  # The array form: values only, column by column, and of a symmetric matrix only the lower triangle.
    comments: tuple[bytes, ...]
    end: int  # The offset of the first entry.

    @property
    def is_real(self) -> bool:
        return self.value_type in ("real", "double")


class _LargeIntegers(Exception):
    """A value of an integer matrix needs over 32 bits."""


@contextlib.contextmanager
def open_bytes(location: Location) -> Iterator[Any]:
    """Open a file for buffered reading, through gzip if its name ends in .gz. Damage raises an `InputError`."""
    reader: Any = gzip.open if location.name.lower().endswith(".gz") else io.BufferedReader
    try:
        with location.open() as file, reader(file) as stream:
            yield stream
    except (gzip.BadGzipFile, zlib.error, EOFError, UnicodeError, csv.Error) as error:
        raise InputError(f"Cannot read {location} ({brief(error)}). Copy or write it again.") from error


def read_line(file: IO[AnyStr], location: Location, longest: int = _LONGEST_LINE) -> AnyStr:
    """Return the next line of `file`, or raise if it has `longest` characters or more."""
    line = file.readline(longest)
    if len(line) == longest:
        raise InputError(f"{location} has a line of over {longest:,} characters. Copy or write it again.")
    return line


def read_header(file: IO[bytes], location: Location) -> Header:
    """Read and check the banner, the comments and the line of sizes at the start of `file`."""
    banner = file.readline(200).decode("utf-8-sig", "replace").lower().split()
    if len(banner) != 5 or banner[:2] != ["%%matrixmarket", "matrix"] or banner[4] not in _MIRROR_SIGNS:
        raise InputError(f"{location} must begin with a line like '%%MatrixMarket matrix coordinate real general'.")
    form, value_type, symmetry = banner[2:]
    if form not in ("coordinate", "array") or value_type not in _VALUES or (form, value_type) == ("array", "pattern"):
        raise InputError(
            f"{location} is a Matrix Market file of the kind '{form} {value_type}', and bigpca reads real, integer "
            "and pattern matrices. Write it as one of those."
        )

    comments = []
    line = read_line(file, location, _MOST_COMMENT_BYTES)
    while (line.startswith(b"%") or line.isspace()) and file.tell() <= _MOST_COMMENT_BYTES:
        comments.append(line)
        line = read_line(file, location, _MOST_COMMENT_BYTES)

    dense = form == "array"
    if not re.fullmatch(rb"\s*\d{1,18}(\s+\d{1,18}){%d}\s*" % (1 if dense else 2), line):
        wanted = "rows and columns" if dense else "rows, columns and entries"
        raise InputError(f"{location} lacks the line that gives its {wanted}. Write it again.")
    rows, columns, *declared = map(int, line.split())
    mirror_sign = _MIRROR_SIGNS[symmetry]
    if not dense:
        n_entries = declared[0]
    elif mirror_sign:
        n_entries = rows * (rows + mirror_sign) // 2  # Skew-symmetric files lack the diagonal.
    else:
        n_entries = rows * columns

    fewest_bytes = n_entries * (2 if dense else 4)
    if fewest_bytes > location.size() * (_GZIP_BEST_RATIO if isinstance(file, gzip.GzipFile) else 1):
        raise InputError(
            f"{location} announces {n_entries:,} entries, and is too short for them. Copy or write it again."
        )
    if mirror_sign and rows != columns:
        raise InputError(f"{location} is marked {symmetry}, and is not square. Put 'general' in its first line.")
    return Header(value_type, mirror_sign, (rows, columns), n_entries, dense, tuple(comments), file.tell())


def read_matrix(
    file: IO[bytes], header: Header, location: Location, limits: ReadLimits, transpose: bool = False
) -> SparseSource:
    """Return the entries that follow `header` in `file`, or their transpose, as CSR in scratch files."""
    shape = header.shape[::-1] if transpose else header.shape
    check_lines(shape[0], header.n_entries, location)
    limits.check_memory(16 * header.n_entries, _SORTING_BYTES)
    triangles: set[bool] = set()  # For the listed entries of a symmetric matrix, whether they are below the diagonal.

    def batches(dtype: np.dtype) -> Iterator[Triples]:
        for rows, columns, values in _listed_entries(file, header, location):
            if dtype.kind == "i" and np.any(np.abs(values) >= 2**31):
                raise _LargeIntegers
            if transpose:
                rows, columns = columns, rows
            yield rows, columns, values
            if header.mirror_sign:
                off_diagonal = rows != columns
                rows, columns = rows[off_diagonal], columns[off_diagonal]
                triangles.update(np.unique(rows > columns).tolist())
                yield columns, rows, header.mirror_sign * values[off_diagonal]

    dtype = np.dtype(np.float64 if header.is_real else np.int32)
    try:
        matrix = from_triples(batches(dtype), shape, dtype, location, limits)
    except _LargeIntegers:
        file.seek(header.end)
        dtype = np.dtype(np.float64)
        matrix = from_triples(batches(dtype), shape, dtype, location, limits)
    if len(triangles) > 1 and _has_duplicates(matrix, limits):
        raise InputError(
            f"{location} is marked as symmetric, and lists an entry twice or with its mirror image, which would count "
            "double. If it holds both triangles in full, put 'general' in its first line. Else list each pair once."
        )
    return matrix


def _listed_entries(file: IO[bytes], header: Header, location: Location) -> Iterator[Triples]:
    """Yield the entries in `file`, counted from 0 and without mirror images, and check their number."""
    size = _BATCH_BYTES // 4 if header.dense else _BATCH_BYTES
    seen = 0
    while text := file.read(size) + read_line(file, location):
        try:
            records = _parse_entries(text, header)
        except ValueError:
            raise _bad_line_error(text, header, location) from None
        first = seen
        seen += len(records)
        if seen > header.n_entries:
            break
        values = records["value"] if "value" in records.dtype.fields else np.ones(len(records))
        if header.dense:
            nonzero = np.flatnonzero(values)
            yield *_dense_coordinates(first + nonzero, header), values[nonzero]
        else:
            yield records["row"] - 1, records["column"] - 1, values
    if seen != header.n_entries:
        found = "more" if seen > header.n_entries else f"{seen:,}"
        raise InputError(f"{location} announces {header.n_entries:,} entries, and has {found}. Copy or write it again.")


def _parse_entries(text: bytes, header: Header) -> Any:
    """Return a record for each line of `text`, or raise ValueError if one is not an entry of the declared type.

    SciPy's reader is not used because it takes 1,5 for 1 and ignores a fourth number.
    """
    has_values = header.value_type != "pattern" or len(text.lstrip().partition(b"\n")[0].split()) == 3
    fields = [] if header.dense else [("row", "i4"), ("column", "i4")]
    if has_values:
        fields.append(("value", "f8"))
    records = parse_records(io.BytesIO(text), fields)
    if header.is_real or not has_values:
        return records
    values = records["value"]
    if header.value_type == "pattern":
        valid = values == 1
    else:
        least = 0 if header.value_type == "unsigned-integer" else -(2.0**63)
        valid = (values == np.rint(values)) & (least <= values) & (values <= 2.0**64)
    if not valid.all():
        raise ValueError(f"a value is not of the type {header.value_type}")
    return records


def _bad_line_error(text: bytes, header: Header, location: Location) -> InputError:
    lines = text.split(b"\n")
    line = lines[first_bad_line(lines, lambda some: _parse_entries(b"\n".join(some), header))]
    shown = line.strip().decode(errors="replace")[:60]
    coordinates = "" if header.dense else "a row, a column and "
    return InputError(
        f"{location} has the line {shown!r}. Each must be {coordinates}{_VALUES[header.value_type]}. Write it again."
    )


def _dense_coordinates(positions: np.ndarray, header: Header) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of the values at these `positions` in a file of the array form."""
    height = header.shape[0]
    if not header.mirror_sign:
        return positions % height, positions // height
    first_length = height if header.mirror_sign > 0 else height - 1
    column_ends = np.cumsum(np.arange(first_length, 0, -1))
    columns = np.searchsorted(column_ends, positions, "right")
    return height - (column_ends[columns] - positions), columns


def _has_duplicates(matrix: SparseSource, limits: ReadLimits) -> bool:
    """Return whether two entries of `matrix` have the same row and column."""
    n_entries = int(matrix.indptr[-1])
    rows_at_once = max(1, batch_size(limits) * matrix.shape[0] // n_entries)
    distinct = 0
    for rows in spans(matrix.cuts(SAMPLES, rows_at_once)):
        block = matrix.read(Tile(rows, matrix.whole.columns), Workspace()).to_array()
        block.sum_duplicates()
        distinct += block.nnz
    return distinct < n_entries
