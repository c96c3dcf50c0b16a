"""Whole numbers in a table that are too large for the float64 that it is read as, which is exact up to 2⁵³."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from bigpca.errors import InputError
from bigpca.sources.base import Source
from bigpca.sources.columns import Column

_LARGE = re.compile(r" *[-+]?\d{16,20} *")
_NEGLIGIBLE = 1e-6  # Of a column's range.


def refuse_rounding(source: Source, columns: Sequence[Column], where: object) -> None:
    """Raise if rounding would blur one of the features `columns`. Only one whose `cells` suggest that is read."""
    for left, column in zip(accumulate((c.width for c in columns), initial=0), columns, strict=False):
        if not (large := list(map(int, filter(_LARGE.fullmatch, column.cells)))):
            continue
        gap, spread = math.ulp(max(map(abs, large))), max(large) - min(large)
        if gap > 1 and spread < gap / _NEGLIGIBLE:
            values = source.select(features=[left]).to_dask()
            if 0 < max(spread, float(np.nanmax(values) - np.nanmin(values))) < gap / _NEGLIGIBLE:
                raise InputError(
                    f"{where}, column {column.name!r}: whole numbers such as {large[0]} would be rounded to multiples "
                    f"of {gap:,.0f}, and differ too little for that. Subtract the smallest from them, or name the "
                    "column in id_column or drop_columns (--id-column, --drop-columns)."
                )
