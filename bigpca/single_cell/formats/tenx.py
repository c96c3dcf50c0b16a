"""The HDF5 files of 10x Genomics' Cell Ranger. Their genes × cells CSC matrix is CSR with cells as rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from bigpca.blocks.base import SAMPLES
from bigpca.errors import InputError, listing
from bigpca.io.arrays import groups
from bigpca.io.labels import Labels
from bigpca.io.location import Location
from bigpca.io.source import Source
from bigpca.notes import Note
from bigpca.single_cell.genes import as_cells

_EXPRESSION = "Gene Expression"


def matrices(root: Any) -> list[str]:
    """The groups that hold a matrix: one named "matrix" or, in old files, one for each genome."""
    nodes = ((name, root.get(name)) for name in root)
    return [name for name, node in nodes if groups.is_group(node) and "barcodes" in node and "indptr" in node]


def from_group(root: Any, key: str | None, location: Location | None) -> Source:
    """`key` is the genome in an old file, and otherwise the type of feature, or "all"."""
    names, where = matrices(root), location or "The file"
    if key is not None and key.strip("/") in names:
        names, key = [key.strip("/")], None
    if len(names) > 1:
        raise InputError(f"{where} holds several genomes. Choose one with key= (--key): {listing(names)}.")
    group = root[names[0]]
    paths = {"gene": "gene_names", "id": "genes"}
    if "features" in group:
        paths = {"gene": "features/name", "id": "features/id", "feature_type": "features/feature_type"}
    genes = Labels({n: groups.text_column(groups.member(group, path, location)) for n, path in paths.items()}, "gene")
    shape = tuple(groups.member(group, "shape", location)[...][::-1])
    source = groups.compressed_matrix(group, shape, SAMPLES, location)
    cells = Labels.named(groups.text_column(group["barcodes"]), "cell")
    return of_type(groups.labelled(source, cells, genes, where), key, where)


def of_type(source: Source, key: str | None, where: object) -> Source:
    """The features of the type `key`. Antibody counts would swamp the genes, so the default is the genes alone."""
    types = source.features.columns.get("feature_type", np.array([]))
    known = list(dict.fromkeys(types.tolist()))
    if key not in (None, "all", *known):
        raise InputError(f"{where} has no features of the type {key!r}. key (--key) may be {listing([*known, 'all'])}.")
    wanted = key or _EXPRESSION
    if wanted in known and len(known) > 1:
        others = listing(name for name in known if name != wanted)
        text = f"Left out {{count}} of the type {others}; key='all' (--key all) keeps them."
        note = Note(text, "remark" if key else "change", int(np.sum(types != wanted)), "feature")
        source = source.select(features=types == wanted).noted(note)
    return as_cells(source)
