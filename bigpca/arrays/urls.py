"""The text of URLs: adding to their paths, and showing them without their secrets."""

from __future__ import annotations

import re

# A password may hold a slash; a port followed by a path is not one.
_SECRETS = re.compile(r"(?<=://)(?:[^/\s]*@|[^/:\s]*:(?!\d+/|:)[^@\s]*@)|\?\S*")


def split_query(path: str) -> tuple[str, str]:
    """`path` before its query, and the query with its question mark. Only URLs have one."""
    start, mark, query = path.partition("?") if "://" in path else (path, "", "")
    return start, mark + query


def joined(path: str, name: str) -> str:
    """The file `name` in the folder `path`, or `path` itself if `name` is empty."""
    start, query = split_query(path)
    return f"{start.rstrip('/')}/{name}{query}" if name else path


def redacted(text: str) -> str:
    """`text` without the user names, passwords and queries of the URLs in it."""
    return _SECRETS.sub("", text) if "://" in text else text


def scrubbed(message: str, url: str) -> str:
    """A library's `message` about `url`, which may quote the secrets without the rest."""
    for secret in _SECRETS.findall(url):
        for part in (secret.strip("?@"), secret.strip("?@").partition(":")[2]):
            message = message.replace(part, "...") if len(part) > 3 else message
    return redacted(message)
