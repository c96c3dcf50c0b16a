"""Whole numbers in a table that are too large for the float64 that it is read as, which is exact up to 2⁵³."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from bigpca.errors import InputError
from bigpca.notes import Note
from bigpca.sources.base import Source
from bigpca.sources.columns import Column

_LARGE = re.compile(r" *[-+]?\d{16,20} *")
_NEGLIGIBLE, _TOLERABLE = 1e-6, 1e-4  # Shares of a column's range.


def check_rounding(source: Source, columns: Sequence[Column], where: object) -> tuple[Note, ...]:
    """Notes on the features `columns` that rounding touches, or an error if it would blur one.

    Only one whose `cells` suggest that is read.
    """
    notes = []
    for left, column in zip(accumulate((c.width for c in columns), initial=0), columns, strict=False):
        if not (large := list(map(int, filter(_LARGE.fullmatch, column.cells)))):
            continue
        gap, spread = math.ulp(max(map(abs, large))), max(large) - min(large)
        if gap <= max(1, _NEGLIGIBLE * spread):
            continue
        values = source.select(features=[left]).to_dask()
        share = gap / (max(spread, float(np.nanmax(values) - np.nanmin(values))) or math.inf)
        if share > _TOLERABLE:
            raise InputError(
                f"{where}, column {column.name!r}: whole numbers such as {large[0]} would be rounded to multiples "
                f"of {gap:,.0f}, and differ too little for that. Subtract the smallest from them, or name the "
                "column in id_column or drop_columns (--id-column, --drop-columns)."
            )
        if share > _NEGLIGIBLE:
            text = f"A column is rounded to multiples of {gap:,.0f}, {share:.0e} of its range."
            notes.append(Note(text, "change", names=(column.name,)))  # Transposed, it would be a sample's name.
    return tuple(notes)
