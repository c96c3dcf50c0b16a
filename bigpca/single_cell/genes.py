"""Names and flags of genes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from bigpca.io.labels import Labels
from bigpca.io.source import Source
from bigpca.notes import Note

SKIP_SCALE_CHECK = "give skip_checks='value-scale' to bigpca.open (--skip-check value-scale)"


def checks_scale(source: Source) -> bool:
    """Whether to check that `source` holds the kind of values expected, such as counts or their logarithms."""
    return "value-scale" not in source.traits.skip_checks


def flags(columns: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Those of `columns` that could choose genes: booleans, or whole numbers that are all 0 or 1."""
    found = {}
    for name, column in columns.items():
        if getattr(column, "ndim", 0) == 1 and column.dtype.kind in "biu":
            values = np.asarray(column[...])
            if np.isin(values, (0, 1)).all():
                found[name] = values.astype(bool)
    return found


def holds_cells(source: Source) -> bool:
    """Whether it is cells by genes from a single-cell format."""
    return source.samples.key == "cell" and source.features.key == "gene"


def with_unique_names(source: Source) -> Source:
    if (labels := made_unique(source.features)) is source.features:
        return source
    return source.described(features=labels).noted(
        Note("Some genes share a name. The later ones have -1, -2... added to it.", "change")
    )


def made_unique(labels: Labels) -> Labels:
    """`labels` with -1, -2... after each name that an earlier gene has, as AnnData makes them unique."""
    if labels.key is None or len(taken := set(names := labels[labels.key].tolist())) == len(names):
        return labels
    seen: Counter[str] = Counter()
    for at, name in enumerate(names):
        if seen[name]:
            while (other := f"{name}-{seen[name]}") in taken:
                seen[name] += 1
            taken.add(other)
            names[at] = other
        seen[name] += 1
    return Labels(labels.columns | Labels.named(names, labels.key).columns, labels.key)


def as_cells(source: Source) -> Source:
    """Return `source` with unique gene names and, if both axes are named, marked as cells by genes."""
    return with_unique_names(source.described(field="cells") if holds_cells(source) else source)
