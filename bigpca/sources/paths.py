"""Patterns of paths, and the natural order of names."""

from __future__ import annotations

import glob
import re
from dataclasses import replace

from bigpca.arrays.location import Location
from bigpca.errors import InputError


def natural(name: object) -> list[str | int]:
    """A sort key that puts chr2 before chr10, and chr22 before chrX."""
    parts = re.split(r"(\d+)", str(name).casefold())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)]


def expand(location: Location) -> list[Location]:
    """What the pattern `location` matches, in natural order. A name that exists is no pattern."""
    # In a URL, a question mark starts the query, and brackets may hold an IPv6 address.
    magic = re.search(r"[*?[]" if location.local else r"://[^/]*/[^?]*[*[]", location.path)
    if not magic or (location.local and location.exists()):
        return [location]
    if found := matches(location, "", escape=False):
        return found
    if not location.local and "*" not in location.path:
        return [location]
    raise InputError(f"No file matches the pattern {location}. Check the path.")


def matches(location: Location, pattern: str, escape: bool = True) -> list[Location]:
    """What `pattern` matches when it is put after the path of `location`, in natural order."""
    if location.local:
        found = glob.glob((glob.escape(location.path) if escape else location.path) + pattern, recursive=True)
    else:
        from fsspec.core import url_to_fs

        system, path = url_to_fs(location.path, **location.options)
        # A file system strips the protocol, and some the host too, from what it lists.
        prefix = location.path.rstrip("/").removesuffix(path.rstrip("/"))
        found = [prefix + name for name in system.glob(path + pattern)]
    return [replace(location, path=name) for name in sorted(found, key=natural)]
