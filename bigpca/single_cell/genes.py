"""The labels of cells and genes, and the option that overrides doubts about their values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from bigpca.errors import InputError
from bigpca.io.labels import Labels
from bigpca.io.source import Source
from bigpca.notes import Note

SKIP_SCALE_CHECK = "give skip_checks='value-scale' to bigpca.open (--skip-check value-scale)"


def checks_scale(source: Source) -> bool:
    """Return whether to check that `source` holds the kind of values expected, such as counts or their logarithms."""
    return "value-scale" not in source.traits.skip_checks


def holds_cells(source: Source) -> bool:
    """Return whether the samples of `source` are named as cells, and its features as genes."""
    return source.samples.key == "cell" and source.features.key == "gene"


def with_labels(source: Source, cells: Labels, genes: Labels, where: object) -> Source:
    """Return `source` with labels from elsewhere in the file or folder `where`. With both, its field is "cells"."""
    for labels, count, noun in zip((cells, genes), source.shape, ("cells", "genes"), strict=True):
        for column in labels.columns.values():
            if len(column) != count:
                raise InputError(f"{where} names {len(column):,} {noun}, and its matrix has {count:,}. Write it again.")
    source = source.with_metadata(cells, genes)
    return source.with_metadata(field="cells") if holds_cells(source) else source


def with_unique_names(source: Source) -> Source:
    """Return `source` with its genes' names `made_unique`, and a note if that has changed any."""
    genes = made_unique(source.features)
    if genes is source.features:
        return source
    note = Note("Some genes share a name. The later ones have -1, -2... added to it.", "change")
    return source.with_metadata(features=genes).with_notes(note)


def made_unique(genes: Labels) -> Labels:
    """Return `genes` with -1, -2... after each name that an earlier gene has, as AnnData makes them unique."""
    if genes.key is None:
        return genes
    names = genes[genes.key].tolist()
    taken = set(names)
    if len(taken) == len(names):
        return genes
    seen: Counter[str] = Counter()
    for at, name in enumerate(names):
        if seen[name]:
            while f"{name}-{seen[name]}" in taken:
                seen[name] += 1
            names[at] = f"{name}-{seen[name]}"
            taken.add(names[at])
        seen[name] += 1
    return Labels(genes.columns | Labels.named(names, genes.key).columns, genes.key)


def flags(columns: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Return as booleans the `columns` that could choose genes: booleans, or whole numbers that are all 0 or 1."""
    found = {}
    for name, column in columns.items():
        if getattr(column, "ndim", 0) == 1 and column.dtype.kind in "biu":
            values = np.asarray(column[...])
            if np.isin(values, (0, 1)).all():
                found[name] = values.astype(bool)
    return found
