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
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO, Any, AnyStr

import numpy as np

from bigpca.arrays.location import Location
from bigpca.errors import InputError, brief
from bigpca.labels import Labels, as_text, extend
from bigpca.sources import groups, tenx
from bigpca.sources.base import Source
from bigpca.sources.claims import check_lines
from bigpca.sources.triples import Triples, from_triples

_BATCH_BYTES = 4_000_000
_LONGEST_LINE = 100_000
_MOST_COMMENTS = 1_000_000  # Bytes.
_MIRRORS = {"general": 0, "symmetric": 1, "hermitian": 1, "skew-symmetric": -1}  # The sign of an entry's mirror image.


@dataclass(frozen=True)
class _Header:
    field: str
    mirror: int
    shape: tuple[int, int]
    count: int
    from_10x: bool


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
        dtype = np.dtype(np.int32 if header.field in ("integer", "pattern") else np.float64)
        source = from_triples(_batches(file, header, turned, location), shape, dtype, location)
    source = groups.labelled(source, cells, genes, f"The folder of {location}")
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
    folder = replace(matrix, path=matrix.path.rpartition("/")[0])
    files = (folder / f"{prefix}{stem}{ending}" for stem in stems for ending in (".tsv.gz", ".tsv"))
    return next((file for file in files if found and file.exists()), None)


def _line(file: IO[AnyStr], location: Location) -> AnyStr:
    if len(line := file.readline(_LONGEST_LINE)) == _LONGEST_LINE:
        raise InputError(f"{location} has a line of over {_LONGEST_LINE:,} characters. Copy or write it again.")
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
            cells = (as_text(" ".join(cell.split()) for cell in column) for column in zip(*batch, strict=True))
            extend(columns, dict(zip(names if width > 1 else (key,), cells, strict=False)))
            if len(columns[key]) > most:
                raise InputError(f"{location} names more {key}s than its matrix has. Copy or write both again.")
    if (types := columns.get("feature_type")) is not None:  # Genes in another spelling would be left out.
        types[np.strings.lower(types) == "gene expression"] = "Gene Expression"
    return Labels(columns or {key: as_text([])}, key)


def _header(file: IO[bytes], location: Location) -> _Header:
    banner = file.readline(200).decode("utf-8-sig", "replace").lower().split()
    if len(banner) != 5 or banner[:2] != ["%%matrixmarket", "matrix"] or banner[4] not in _MIRRORS:
        raise InputError(f"{location} must begin with a line like '%%MatrixMarket matrix coordinate real general'.")
    if banner[2] != "coordinate" or banner[3] not in ("real", "double", "integer", "pattern"):
        raise InputError(
            f"{location} is a Matrix Market file of the kind '{banner[2]} {banner[3]}', and bigpca reads real, integer "
            "and pattern matrices in the coordinate form. Write it from a sparse matrix, or as .npy."
        )
    from_10x = False
    while ((line := _line(file, location)).startswith(b"%") or line.isspace()) and file.tell() < _MOST_COMMENTS:
        from_10x |= line.startswith(b"%metadata_json")
    if not (sizes := re.fullmatch(rb"\s*(\d{1,18})\s+(\d{1,18})\s+(\d{1,18})\s*", line)):
        raise InputError(f"{location} lacks the line that gives its rows, columns and entries. Write it again.")
    rows, columns, count = map(int, sizes.groups())
    # An entry takes four bytes or more, which gzip shrinks at most 1,032 times.
    if count > location.size() * (258 if isinstance(file, gzip.GzipFile) else 0.25):
        raise InputError(f"{location} announces {count:,} entries, and is too short for them. Copy or write it again.")
    if _MIRRORS[banner[4]] and rows != columns:
        raise InputError(f"{location} is marked {banner[4]}, and is not square. Put 'general' in its first line.")
    return _Header(banner[3], _MIRRORS[banner[4]], (rows, columns), count, from_10x)


def _batches(file: IO[bytes], header: _Header, turned: bool, location: Location) -> Iterator[Triples]:
    seen, triangles = 0, set[bool]()
    while seen <= header.count and (text := file.read(_BATCH_BYTES) + _line(file, location)):
        try:
            rows, columns, values = _entries(text, header)
        except ValueError as error:
            cause = re.sub(r"at row (\d+).*", lambda m: f"near entry {seen + int(m[1]) + 1:,}", str(error))  # noqa: B023
            count = 2 if header.field == "pattern" else 3
            raise InputError(
                f"{location} needs lines of {count} numbers within its shape ({brief(cause)}). Write it again."
            ) from error
        seen += len(rows)
        rows, columns = (columns, rows) if turned else (rows, columns)
        yield rows, columns, values
        if header.mirror:
            off = rows != columns
            if len(triangles := triangles | set(np.unique(rows[off] > columns[off]))) > 1:
                raise InputError(
                    f"{location} is marked as symmetric, and has entries on both sides of the diagonal, which would "
                    "count twice. Put 'general' in its first line."
                )
            yield columns[off], rows[off], header.mirror * values[off]
    if seen != header.count:
        found = "more" if seen > header.count else f"{seen:,}"
        raise InputError(f"{location} announces {header.count:,} entries, and has {found}. Copy or write it again.")


def _entries(text: bytes, header: _Header) -> Triples:
    """SciPy's reader would take 1,5 for 1 and pass over a fourth number."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # NumPy warns of empty lines.
        warnings.simplefilter("error", DeprecationWarning)  # Before 2.3 it only warns of a fraction for an integer.
        kinds = "i4,i4" if header.field == "pattern" else "i4,i4,f8"
        table = np.loadtxt(io.BytesIO(text), kinds, comments=None, encoding="ascii", ndmin=1)
    rows, columns = table["f0"] - 1, table["f1"] - 1
    values = np.ones(len(table)) if header.field == "pattern" else table["f2"]
    if header.field == "integer" and np.any((values != np.rint(values)) | (np.abs(values) >= 2**31)):
        raise ValueError("one is not a 32-bit integer; if that is meant, put 'real' in the first line")
    return rows, columns, values
