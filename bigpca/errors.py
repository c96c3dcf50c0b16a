"""The errors that bigpca raises."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from bigpca.words import few


class InputError(ValueError):
    """A value, file or setting that cannot be used. The message names the cause and the remedy."""


class ConvergenceError(RuntimeError):
    """The residuals could not be brought under `tol`. `model` is the best fit that was reached."""

    def __init__(self, message: str, model: Any = None) -> None:
        super().__init__(message)
        self.model = model


class DataWarning(UserWarning):
    """Samples, features or values of the input were left out or altered, without that having been asked for."""


class BadValue(InputError):
    """An entry that is missing or infinite. Each layer that knows more about where it lies adds to it."""

    def __init__(self, row: int, column: int, value: float, where: str | None = None) -> None:
        super().__init__(row, column, value, where)
        self.row, self.column, self.value, self.where = row, column, value, where

    def moved(self, rows: int, columns: int) -> BadValue:
        """The same entry, counted from a corner that lies `rows` and `columns` earlier."""
        return BadValue(self.row + rows, self.column + columns, self.value, self.where)

    def __str__(self) -> str:
        place = f"row {self.row}, column {self.column} (counting from 0){self.where or ''}"
        if self.value == self.value:
            return f"The input contains infinity at {place}. Replace it with a finite number, or with NaN to impute it."
        return (
            f"The input contains NaN (a missing value) at {place}. "
            "Fit with missing='mean' or 'median' (--missing mean) to impute such values, or leave out their features. "
            "Remove a row that is no sample."
        )


class TooLittleMemory(InputError):
    """A budget under the `minimum` bytes that a step needs."""

    def __init__(self, message: str, minimum: int = 0) -> None:
        super().__init__(message)
        self.minimum = minimum


class OutOfRange(InputError):
    """Sums of squares overflowed or underflowed in the precision in use."""

    def __str__(self) -> str:
        return "The values are too large or too small to square in floating point. Change their units."


def brief(cause: object) -> str:
    """A library's complaint, which may quote a whole damaged file, cut down for a message."""
    text = " ".join(str(cause).split()).rstrip(".")
    return text if len(text) <= 200 else f"{text[:200]}..."


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few of `items`, quoted, for a message."""
    return few((repr(str(item)) for item in items), most)


def optional(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a package that only some inputs need, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise InputError(
            f"{purpose} needs the package {package}, which is in bigpca's '{extra}' extra: pip install {package}"
        ) from error
