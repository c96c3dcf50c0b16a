"""The text files that describe PLINK's samples and variants."""

from __future__ import annotations

import io
import warnings

import numpy as np

from bigpca.arrays.location import Location
from bigpca.errors import InputError
from bigpca.labels import TEXT, Labels


def read_fam(location: Location) -> Labels:
    table = _read_table(location, "FID IID father mother sex phenotype")
    return Labels({"FID": table[:, 0].copy(), "IID": table[:, 1].copy()}, "IID")


def read_bim(location: Location) -> Labels:
    table = _read_table(location, "chromosome ID cM position ALT REF")
    try:
        position = table[:, -3].astype(np.int64)
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"{location} has a position that is not a whole number ({error}). Correct that line."
        ) from None
    columns = {"ID": table[:, 1], "CHROM": table[:, 0], "POS": position, "REF": table[:, -1], "ALT": table[:, -2]}
    return Labels({name: column.copy() for name, column in columns.items()}, "ID")


def _read_table(location: Location, layout: str) -> np.ndarray:
    """A table of five or six columns, separated by any run of spaces or tabs."""
    if not location.exists():
        raise InputError(f"{location} is missing. A .bed file needs its .bim and .fam beside it.")
    try:
        with io.TextIOWrapper(io.BufferedReader(location.open()), "utf-8-sig") as text, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # NumPy warns of empty lines and files.
            table = np.loadtxt(text, dtype=TEXT, comments=None, ndmin=2)
    except ValueError as error:
        cause = str(error).partition("; use `usecols`")[0]
        raise InputError(f"Cannot read {location}: {cause}. Each line must be: {layout}.") from None
    if table.shape[1] not in (5, 6):
        found = f"has {table.shape[1]} columns" if table.size else "is empty"
        raise InputError(f"{location} {found}. Each line must be, separated by spaces or tabs: {layout}.")
    return table
