"""Splitting lines of text into fields, for every reader of a delimited format. It needs only NumPy.

`Dialect` gives rows of strings, for headers and short lists. `parse_records` gives typed columns, for long files
whose layout the format fixes. Users' own tables, whose layout must be found first, are read by `text`.
"""

from __future__ import annotations

import csv
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, AnyStr

import numpy as np


@dataclass(frozen=True)
class Dialect:
    """The characters that separate, quote and escape fields. A space as `delimiter` stands for any run of spaces."""

    delimiter: str
    quote: str = '"'
    escape: str | None = None

    def rows(self, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
        """Yield the index of the first line, and the fields, of each row that is not blank. May raise `csv.Error`."""
        spaced = self.delimiter == " "
        if spaced:
            lines = (line.strip(" \r\n") for line in lines)
        reader = csv.reader(
            lines, delimiter=self.delimiter, quotechar=self.quote, escapechar=self.escape, skipinitialspace=spaced
        )
        start = 0
        for row in reader:
            if any(map(str.strip, row)):
                yield start, row
            start = reader.line_num


def split_line(line: str, delimiter: str) -> list[str]:
    """Return the fields of one line, without their double quotes. A line that cannot be split is a single field."""
    if '"' not in line:
        return line.split(delimiter)
    try:
        return next(csv.reader([line], delimiter=delimiter))
    except csv.Error:
        return [line]


def parse_records(
    lines: Iterable[AnyStr],
    dtype: Any,
    delimiter: str | None = None,
    quote: str | None = None,
    columns: Sequence[int] | None = None,
) -> np.ndarray:
    """Parse `lines`, or an open file, into a record for each line that is not blank. Bytes must be ASCII.

    The result is a matrix unless `dtype` has fields. Without a `delimiter`, any run of spaces or tabs is one.
    `columns` are the positions of the fields to read. Raises ValueError if a line does not suit `dtype`.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # NumPy warns of empty lines.
        warnings.simplefilter("error", DeprecationWarning)  # Before 2.3 it only warns of a fraction for an integer.
        return np.loadtxt(
            lines,
            dtype,
            comments=None,
            delimiter=delimiter,
            quotechar=quote,
            usecols=columns,
            ndmin=1 if np.dtype(dtype).names else 2,
            encoding="ascii",
        )


def first_bad_line(lines: list[AnyStr], parse: Callable[[list[AnyStr]], object]) -> int:
    """Return the index of the first of `lines` for which `parse` raises ValueError, found by bisection."""
    low, high = 0, len(lines)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            parse(lines[low:middle])
            low = middle
        except ValueError:
            high = middle
    return low
