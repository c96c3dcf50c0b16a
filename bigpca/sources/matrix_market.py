"""Matrix Market files, alone or with the barcodes and features that 10x Genomics writes beside them."""

from __future__ import annotations

import contextlib
import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from bigpca.arrays.location import Location
from bigpca.errors import InputError
from bigpca.labels import Labels, as_text
from bigpca.sources import groups, tenx
from bigpca.sources.base import Source
from bigpca.sources.triples import Triples, from_triples

_BATCH_BYTES = 4_000_000
_EMPTY_LINE = re.compile(rb"\n[ \t\r]*(?=\n)")


@dataclass(frozen=True)
class _Header:
    field: str
    symmetry: str
    shape: tuple[int, int]
    count: int
    from_10x: bool


def open_file(location: Location, key: str | None = None) -> Source:
    """Rows are samples, unless the file is 10x's, with genes as rows. `key` is then a type of feature, or "all"."""
    if location.is_folder():
        location = next(file for name in ("matrix.mtx", "matrix.mtx.gz") if (file := location / name).exists())
    barcodes, features = _beside(location, "barcodes"), _beside(location, "features", "genes")
    cells = _table(barcodes, ("cell",), "cell")
    genes = _table(features, ("id", "gene", "feature_type"), "gene")
    with _opened(location) as file:
        header = _header(file, location)
        counts = [len(labels[labels.key]) if labels.key else None for labels in (cells, genes)]
        upright = tuple(counts) == header.shape != header.shape[::-1]
        turned = (header.from_10x or bool(barcodes or features)) and not upright
        shape = header.shape[::-1] if turned else header.shape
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
        raise InputError(f"Cannot read {location} ({error}). Copy or write it again.") from error


def _beside(matrix: Location, *stems: str) -> Location | None:
    """GEO puts a sample's name before those of all three files."""
    prefix, found, _ = matrix.name.rpartition("matrix.mtx")
    folder = replace(matrix, path=matrix.path.rpartition("/")[0])
    files = (folder / f"{prefix}{stem}{ending}" for stem in stems for ending in (".tsv.gz", ".tsv"))
    return next((file for file in files if found and file.exists()), None)


def _table(location: Location | None, names: tuple[str, ...], key: str) -> Labels:
    """The first columns of a table without a header. A single column is the `key`."""
    if location is None:
        return Labels()
    with _opened(location) as file:
        lines = (line.rstrip() for line in io.TextIOWrapper(file, "utf-8-sig"))
        rows = [row[: len(names)] for row in csv.reader(lines, delimiter="\t") if row]
    unsplit = len(names) > 1 and any(len(row) == 1 and re.search("[,;]", row[0]) for row in rows[:1])
    if unsplit or len(set(map(len, rows))) > 1:
        raise InputError(f"{location} needs the same columns in every line, separated by tabs. Save it that way.")
    columns = [as_text([cell.strip() for cell in column]) for column in zip(*rows, strict=True)] or [as_text([])]
    return Labels(dict(zip(names if len(columns) > 1 else (key,), columns, strict=False)), key)


def _header(file: IO[bytes], location: Location) -> _Header:
    banner = file.readline(1000).decode("utf-8-sig", "replace").lower().split()
    if len(banner) != 5 or banner[:2] != ["%%matrixmarket", "matrix"]:
        raise InputError(f"{location} does not begin with a line like '%%MatrixMarket matrix coordinate real general'.")
    if banner[2] != "coordinate" or banner[3] not in ("real", "double", "integer", "pattern"):
        raise InputError(
            f"{location} is a Matrix Market file of the kind '{banner[2]} {banner[3]}', and bigpca reads real, integer "
            "and pattern matrices in the coordinate form. Write it from a sparse matrix, or as .npy."
        )
    from_10x = False
    while (line := file.readline()).startswith(b"%") or line.isspace():
        from_10x |= line.startswith(b"%metadata_json")
    if len(sizes := line.split()) != 3 or not all(size.isdigit() for size in sizes):
        raise InputError(f"{location} lacks the line that gives its rows, columns and entries. Write it again.")
    return _Header(banner[3], banner[4], (int(sizes[0]), int(sizes[1])), int(sizes[2]), from_10x)


def _batches(file: IO[bytes], header: _Header, turned: bool, location: Location) -> Iterator[Triples]:
    """SciPy reads only whole files, so each stretch of lines is handed to it as one."""
    from scipy.io import mmread

    seen, columns = 0, 2 if header.field == "pattern" else 3
    field = "pattern" if header.field == "pattern" else "real"
    while text := file.read(_BATCH_BYTES) + file.readline():
        if not (text := text.strip()):
            continue
        count = text.count(b"\n") + 1 - len(_EMPTY_LINE.findall(text))
        top = (
            f"%%MatrixMarket matrix coordinate {field} {header.symmetry}\n{header.shape[0]} {header.shape[1]} {count}\n"
        )
        try:
            if stray := text.translate(None, b"0123456789 \t\r\n.+-eEnNaAiIfF")[:1]:  # SciPy would read 1,5 as 1.
                raise ValueError(f"one holds {stray.decode('latin-1')!r}")
            part = mmread(io.BytesIO(top.encode() + text + b"\n"), spmatrix=False)
            if header.field == "integer" and np.any((part.data != np.rint(part.data)) | (np.abs(part.data) >= 2**31)):
                raise ValueError("one is not a 32-bit integer; if that is meant, put 'real' in the first line")
        except (ValueError, OverflowError) as error:
            cause = re.sub(r"^Line (\d+)", lambda m: f"near entry {seen + int(m[1]) - 2:,}", str(error))  # noqa: B023
            raise InputError(f"{location} needs lines of {columns} numbers within its shape ({cause}).") from error
        seen += count
        yield (part.col, part.row, part.data) if turned else (part.row, part.col, part.data)
    if seen != header.count:
        raise InputError(f"{location} announces {header.count:,} entries, and has {seen:,}. Copy or write it again.")
