"""The text of URLs: adding to their paths, and showing them without their secrets."""

from __future__ import annotations

import re
from contextlib import suppress

# A password may hold a slash; a port followed by a path is not one.
_SECRETS = re.compile(r"(?<=://)(?:[^/\s]*@|[^/:\s]*:(?!\d+/|:)[^@\s]*@)|\?\S*")


def normalized(url: str) -> str:
    """Spell a chained URL one way: with "://" in each link that names a file, and without it in caches."""
    if not re.match(r"\w+(::|://.*::)", url):
        return url
    from fsspec import available_protocols, get_filesystem_class
    from fsspec.implementations.cached import CachingFileSystem

    *links, last = url.split("::")
    for number, link in enumerate(links):
        if (protocol := link.removesuffix("://")) in available_protocols():
            with suppress(ImportError):  # It is reported when the URL is opened.
                is_cache = issubclass(get_filesystem_class(protocol), CachingFileSystem)
                links[number] = protocol if is_cache else f"{protocol}://"
    return "::".join([*links, last])


def split_chain(url: str) -> tuple[str, str, str]:
    """Split a chained URL into the links before the one that names the file, that link, and the links after it.

    For "simplecache::zip://x.npy::s3://b/a.zip" these are "simplecache::", "zip://x.npy" and "::s3://b/a.zip".
    """
    match = re.fullmatch(r"((?:\w+::)*)(\w+://.*?)(::.*)?", url, re.DOTALL)
    return (match[1], match[2], match[3] or "") if match else ("", url, "")


def split_query(path: str) -> tuple[str, str]:
    """Split `path` at the end of its file's name. What follows is a URL's query, or the archive with the file."""
    before, link, after = split_chain(path)
    start, mark, query = link.partition("?") if "://" in link else (link, "", "")
    return before + start, mark + query + after


def joined(path: str, name: str) -> str:
    """Return the path of the file `name` in the folder `path`, or `path` itself if `name` is empty."""
    start, rest = split_query(path)
    folder = start if start.endswith("://") else f"{start.rstrip('/')}/"
    return f"{folder}{name}{rest}" if name else path


def redacted(text: str) -> str:
    """Return `text` without the user names, passwords and queries of the URLs in it."""
    return _SECRETS.sub("", text) if "://" in text else text


def scrubbed(message: str, url: str) -> str:
    """Return a library's `message` about `url` without the URL's secrets, which it may quote on their own."""
    for secret in _SECRETS.findall(url):
        for part in (secret.strip("?@"), secret.strip("?@").partition(":")[2]):
            message = message.replace(part, "...") if len(part) > 3 else message
    return redacted(message)
