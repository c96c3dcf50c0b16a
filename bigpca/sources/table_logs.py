"""Recognising Parquet files that belong to a table with a log, whose folder also holds deleted and replaced rows."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

from bigpca.arrays.location import Location
from bigpca.errors import InputError

# The folder in which each format keeps its log, beside or above its data files.
_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "_spark_metadata": "a Spark streaming"}
# Iceberg's is just "metadata", so it is known by its files: v3.metadata.json or 00003-UUID.metadata.json.
_ICEBERG = re.compile(r"(v\d+|\d+-[\da-f-]+)(\.gz)?\.metadata\.json(\.gz)?")
_REMEMBERED = 60  # Seconds for which a server's answer is reused. A pattern opens its files one at a time.


def refuse_logged_tables(files: Iterable[Location]) -> None:
    """Raise if a folder above any of `files` is a Delta, Hudi, Iceberg or Spark streaming table."""
    for folder in dict.fromkeys(folder for file in files for folder in _folders_above(file)):
        if kind := _kind(folder) if folder.local else _remote_kind(folder, time.monotonic() // _REMEMBERED):
            raise InputError(
                f"{folder} is {kind} table, whose Parquet files also hold rows that were deleted, replaced or never "
                "committed. Read it with its own library, and give the Arrow dataset, stream or data frame that "
                "this returns, or write its rows to a Parquet file elsewhere."
            )


def _folders_above(file: Location) -> Iterator[Location]:
    """The folders that hold `file`, from the nearest. Web servers and archives have none that could be asked."""
    path = os.path.realpath(file.path) if file.local else file.path
    if path.count("://") > 1 or re.search("https?://", path):
        return
    while (path := path.rpartition("/")[0]) and not path.endswith((":/", "://")):
        yield replace(file, path=path)


def _kind(folder: Location) -> str | None:
    """The format of the table that `folder` is, with its article, or None."""
    for name, kind in _LOGS.items():
        if (folder / name).is_folder():
            return kind
    if not (metadata := folder / "metadata").is_folder():
        return None
    try:
        names = os.listdir(metadata.path) if folder.local else metadata.remote().children()
    except PermissionError:
        return None
    return "an Iceberg" if any(map(_ICEBERG.fullmatch, names)) else None


@lru_cache(maxsize=4096)
def _remote_kind(folder: Location, period: float) -> str | None:
    """`_kind`, asked once in each `period`. Credentials often allow the data's own folder and none above it."""
    from bigpca.arrays.remote import Denied

    try:
        return _kind(folder)
    except Denied:
        return None
