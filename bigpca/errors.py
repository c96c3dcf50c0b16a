"""The errors and warnings that bigpca raises, and helpers for their messages."""

from __future__ import annotations

import importlib
import math
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from bigpca.words import few


class InputError(ValueError):
    """A value, file or setting cannot be used. The message names the cause and the remedy.

    Examples
    --------
    >>> import bigpca
    >>> try:
    ...     bigpca.open("absent.npy")
    ... except bigpca.InputError as error:
    ...     print(str(error).endswith("does not exist. Check the path."))
    True
    """


class ConvergenceError(RuntimeError):
    """The solver could not bring the residuals under `tol`.

    Attributes
    ----------
    model : estimator or None
        The best fit that was reached.

    Examples
    --------
    >>> import bigpca
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(100, 20))
    >>> try:
    ...     bigpca.PCA(2, tol=1e-18).fit(X)
    ... except bigpca.ConvergenceError as error:
    ...     print(error.model.components_.shape)
    (2, 20)
    """

    def __init__(self, message: str, model: Any = None) -> None:
        super().__init__(message)
        self.model = model


class DataWarning(UserWarning):
    """Samples, features or values of the input were left out or altered without the user having asked for it.

    Examples
    --------
    >>> import bigpca
    >>> import warnings
    >>> from pathlib import Path
    >>> _ = Path("t.csv").write_text("id,a,b\\nx,1,2\\ny,3,5\\n")
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", bigpca.DataWarning)  # Accept only inputs that are read as they are.
    ...     bigpca.open("t.csv").shape
    (2, 2)
    """


class BadValue(InputError):
    """An entry is missing or infinite. `where` is a clause with the names of its sample and feature, once known."""

    def __init__(self, row: int, column: int, value: float, where: str | None = None) -> None:
        super().__init__(row, column, value, where)
        self.row, self.column, self.value, self.where = row, column, value, where

    def moved(self, rows: int, columns: int) -> BadValue:
        """Return the same error with `rows` and `columns` added to its position."""
        return BadValue(self.row + rows, self.column + columns, self.value, self.where)

    @property
    def finding(self) -> str:
        """What the entry is and where it lies, as a sentence without a remedy."""
        what = "NaN (a missing value)" if math.isnan(self.value) else "infinity"
        return f"The input contains {what} at row {self.row}, column {self.column} (counting from 0){self.where or ''}."

    def __str__(self) -> str:
        if not math.isnan(self.value):
            return f"{self.finding} Replace it with a finite number, or with NaN to impute it."
        return (
            f"{self.finding} Fit with missing='mean' or 'median' (--missing mean) to impute such values, or leave out "
            "their features. Remove a row that is no sample."
        )


class TooLittleMemory(InputError):
    """The memory budget is under the `minimum` bytes that a step needs."""

    def __init__(self, message: str, minimum: int = 0) -> None:
        super().__init__(message)
        self.minimum = minimum


class OutOfRange(InputError):
    """Sums of squares overflowed or underflowed in the precision in use."""

    def __str__(self) -> str:
        return "The values are too large or too small to square in floating point. Change their units."


def brief(cause: object) -> str:
    """Shorten a library's error, which may quote a whole damaged file, to one line for a message."""
    text = " ".join(str(cause).split()).rstrip(".")
    return text if len(text) <= 200 else f"{text[:200]}..."


def listing(items: Iterable[object], most: int = 8) -> str:
    """Return the first few `items`, quoted, and how many more there are."""
    return few((repr(str(item)) for item in items), most)


def optional(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a package that only some inputs need, or raise an `InputError` that says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise InputError(
            f"{purpose} needs the package {package}, which is in bigpca's '{extra}' extra: pip install {package}"
        ) from error
