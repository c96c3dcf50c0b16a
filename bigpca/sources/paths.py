"""Patterns of paths, and the natural order of names."""

from __future__ import annotations

import fnmatch
import glob
import re
from dataclasses import replace

from bigpca.arrays.location import Location
from bigpca.arrays.urls import split_query
from bigpca.errors import InputError

_LOGIN = re.compile(r"^\w+://[^/]*@")  # A password may hold a star.


def natural(name: object) -> list[list[str | int]]:
    """A sort key that puts chr2 before chr10, chr22 before chrX, and raw.h5 before raw2.h5."""
    words = (re.split(r"(\d+)", word) for word in str(name).casefold().split("."))
    return [[int(part) if position % 2 else part for position, part in enumerate(parts)] for parts in words]


def expand(location: Location) -> list[Location]:
    """What the pattern `location` matches, in natural order. A name that exists is no pattern."""
    # In a URL, a question mark starts the query, and brackets may hold an IPv6 address.
    start, query = split_query(location.path)
    magic = re.search(r"[*?[]", location.path) if location.local else "*" in _LOGIN.sub("", start)
    if not magic or (location.local and location.exists()):
        return [location]
    if location.local:
        found = [replace(location, path=path) for path in glob.glob(location.path, recursive=True)]
    else:
        folder = start[: start.rindex("/", 0, start.index("*", len(start) - len(_LOGIN.sub("", start)))) + 1]
        found = [replace(location, path=folder + query)]
        for pattern in start.removeprefix(folder).strip("/").split("/"):
            found = [parent / name for parent in found for name in fnmatch.filter(parent.remote().children(), pattern)]
    if not found:
        raise InputError(f"No file matches the pattern {location}. Check the path.")
    return sorted(found, key=natural)
