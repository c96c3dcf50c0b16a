"""The outputs of 10x Genomics' Cell Ranger: HDF5 files, and Matrix Market files with barcodes and features beside them.

Both store genes as rows. They are read with cells as rows.
"""

from __future__ import annotations

import io
import re
from itertools import islice
from typing import Any

import numpy as np

from bigpca.blocks.base import SAMPLES
from bigpca.errors import InputError, listing
from bigpca.io.arrays import groups
from bigpca.io.labels import Labels, as_text, extend
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.io.source import Source
from bigpca.io.tables.delimited import Dialect
from bigpca.notes import Note
from bigpca.single_cell.genes import with_labels, with_unique_names

_EXPRESSION = "Gene Expression"
_LINES_AT_ONCE = 16_384


def recognises(group: Any, key: str | None) -> bool:
    return bool(_matrix_groups(group))


def from_group(group: Any, limits: ReadLimits, key: str | None, location: Location | None) -> Source:
    """Open the root of an HDF5 file. `key` is the genome in an old file, and otherwise a type of feature, or "all"."""
    names, where = _matrix_groups(group), location or "The file"
    if key is not None and key.strip("/") in names:
        names, key = [key.strip("/")], None
    if len(names) > 1:
        raise InputError(f"{where} holds several genomes. Choose one with key= (--key): {listing(names)}.")
    matrix = group[names[0]]
    if "features" in matrix:
        paths = {"gene": "features/name", "id": "features/id", "feature_type": "features/feature_type"}
    else:
        paths = {"gene": "gene_names", "id": "genes"}
    columns = {name: groups.text_column(groups.member(matrix, path, location), limits) for name, path in paths.items()}
    shape = tuple(groups.member(matrix, "shape", location)[...][::-1])
    source = groups.compressed_matrix(matrix, shape, SAMPLES, location)
    cells = Labels.named(groups.text_column(matrix["barcodes"], limits), "cell")
    return _of_type(with_labels(source, cells, Labels(columns, "gene"), where), key, where)


def _matrix_groups(root: Any) -> list[str]:
    """Return the names of the groups that hold a matrix: "matrix" or, in old files, one for each genome."""
    nodes = ((name, root.get(name)) for name in root)
    return [name for name, node in nodes if groups.is_group(node) and "barcodes" in node and "indptr" in node]


def open_file(location: Location, limits: ReadLimits, key: str | None = None) -> Source:
    """Open a Matrix Market file, or the folder that holds it.

    Its rows are the samples, unless it is 10x's. `key` is then a type of feature, or "all".
    """
    from bigpca.io.sparse import matrix_market  # It loads Numba, and `recognises` also sees dense HDF5 files.

    if location.is_folder():
        location = next(file for name in ("matrix.mtx", "matrix.mtx.gz") if (file := location / name).exists())
    barcodes, features = _beside(location, "barcodes"), _beside(location, "features", "genes")
    with matrix_market.open_bytes(location) as file:
        header = matrix_market.read_header(file, location)
        cells = _read_table(barcodes, ("cell",), "cell", max(header.shape), limits)
        genes = _read_table(features, ("id", "gene", "feature_type"), "gene", max(header.shape), limits)
        counts = tuple(None if labels.names is None else len(labels.names) for labels in (cells, genes))
        cells_are_rows = counts == header.shape and header.shape[0] != header.shape[1]
        from_10x = bool(barcodes or features) or any(line.startswith(b"%metadata_json") for line in header.comments)
        matrix = matrix_market.read_matrix(file, header, location, limits, transpose=from_10x and not cells_are_rows)
    source = with_labels(matrix, cells, genes, f"The folder of {location}")
    return _of_type(source.with_metadata(files=tuple(filter(None, (location, barcodes, features)))), key, location)


def _beside(matrix: Location, *stems: str) -> Location | None:
    """Return the table with one of `stems` that belongs to `matrix`. GEO puts a sample's name before all three."""
    prefix, found, _ = matrix.name.rpartition("matrix.mtx")
    if not found:
        return None
    files = (matrix.parent / f"{prefix}{stem}{ending}" for stem in stems for ending in (".tsv.gz", ".tsv"))
    return next((file for file in files if file.exists()), None)


def _read_table(location: Location | None, names: tuple[str, ...], key: str, most: int, limits: ReadLimits) -> Labels:
    """Return the first columns, called `names`, of a table without a header. A single column is the `key`.

    A table of more than `most` rows is refused.
    """
    from bigpca.io.sparse import matrix_market

    if location is None:
        return Labels()
    columns: dict[str, np.ndarray] = {}
    width = 0
    with matrix_market.open_bytes(location) as file:
        text = io.TextIOWrapper(file, "utf-8-sig")
        lines = map(str.rstrip, iter(lambda: matrix_market.read_line(text, location), ""))
        rows = (row[: len(names)] for _, row in Dialect("\t").rows(lines))
        while batch := list(islice(rows, _LINES_AT_ONCE)):
            other_separator = not width and len(names) > 1 and len(batch[0]) == 1 and re.search("[,;]", batch[0][0])
            width = width or len(batch[0])
            if other_separator or set(map(len, batch)) != {width}:
                raise InputError(f"{location} needs the same columns in every line, separated by tabs. Save it so.")
            values = (as_text(map(str.strip, column)) for column in zip(*batch, strict=True))
            extend(columns, dict(zip(names if width > 1 else (key,), values, strict=False)), limits)
            if len(columns[key]) > most:
                raise InputError(f"{location} names more {key}s than its matrix has. Copy or write both again.")
    if "feature_type" in columns:  # Genes whose type has another spelling would be left out.
        types = columns["feature_type"]
        for spelling in np.unique(types).tolist():
            if spelling.lower().split() == _EXPRESSION.lower().split():
                types[types == spelling] = _EXPRESSION
    return Labels(columns or {key: as_text([])}, key)


def _of_type(source: Source, key: str | None, where: object) -> Source:
    """Return the features of the type `key`. Antibody counts would swamp the genes, so the default is genes alone."""
    types = source.features.columns.get("feature_type", np.array([]))
    known = list(dict.fromkeys(types.tolist()))
    if key not in (None, "all", *known):
        raise InputError(f"{where} has no features of the type {key!r}. key (--key) may be {listing([*known, 'all'])}.")
    wanted = key or _EXPRESSION
    if wanted in known and len(known) > 1:
        others = listing(name for name in known if name != wanted)
        text = f"Left out {{count}} of the type {others}; key='all' (--key all) keeps them."
        note = Note(text, "remark" if key else "change", int(np.sum(types != wanted)), "feature")
        source = source.select(features=types == wanted).with_notes(note)
    return with_unique_names(source)
