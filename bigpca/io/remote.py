"""Requests to a file system behind an fsspec URL. Only a clear "not found" means that a file is absent.

fsspec parses URLs and their chains, lists folders and fetches ranges, and each cloud backend repeats failed requests.
Its HTTP backend repeats none, and does not notice a server that ignores the range, so those two are added here.
"""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from fsspec.core import url_to_fs
from fsspec.implementations.cached import CachingFileSystem

from bigpca.errors import InputError
from bigpca.io.urls import joined, redacted, scrubbed, split_chain

PAUSES = (0.25, 0.5, 1, 2, 4)  # Seconds before each further attempt at an HTTP request.
_PERMANENT = (400, 401, 403, 405, 410)  # HTTP statuses that another attempt would not change.
_SPARE_BYTES = 1_000_000  # A server that ignores ranges may send this much more than the start that was asked for.
_PACKAGES = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs", "abfs": "adlfs"}
_PACKAGES |= {"abfss": "adlfs", "http": "aiohttp requests", "https": "aiohttp requests", "sftp": "paramiko"}
_CREDENTIALS = "Check the credentials in storage_options (--storage-option); a public S3 bucket needs anon=true."
_NO_RANGES = "the server ignores range requests. Download the file, or put simplecache:: before its URL."
_CHAINS: deque[tuple[Any, dict[str, Any], Any]] = deque(maxlen=16)  # Key, options and file system of those last used.
_CHAIN_LOCK = threading.RLock()  # fsspec's archives and caches are not safe in threads: a half-fetched file is served.


class Denied(InputError):
    """The server refused the credentials, or there were none."""


class Request(NamedTuple):
    """A request for at most `size` bytes, or all, of the file `key`. A negative `start` counts from the end."""

    key: str
    start: int
    size: int | None


class Remote:
    """The file or folder at `url`. Keys name files in the folder, and the empty key is `url` itself."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self.url = url
        self.chained = split_chain(url)[1] != url
        try:
            self.system, root = _open_chain(url, options) if self.chained else url_to_fs(url, **options)
        except ImportError as error:
            package = _PACKAGES.get(url.rpartition("::")[2].partition("://")[0])
            remedy = f"Install it with: pip install {package}" if package else str(error)
            raise InputError(f"Reading {redacted(url)} needs a package that is not installed. {remedy}") from None
        except Exception as error:
            cause = f"{type(error).__name__}: {scrubbed(str(error), url)}"
            raise InputError(f"Cannot open {redacted(url)} ({cause}). Check the URL and storage_options.") from None
        self.root: str = root
        self.uncached = self.system  # Asked about files, since a cache reports failures there as "not found".
        while isinstance(self.uncached, CachingFileSystem):
            self.uncached = self.uncached.fs
        self.http = split_chain(url)[1].startswith(("http://", "https://"))

    def info(self, key: str = "") -> dict[str, Any] | None:
        """Return fsspec's information on a file or folder, or None if there is none."""
        return self._ask(self.uncached.info, key)

    def existing(self, keys: list[str]) -> list[str]:
        """Return the `keys` that exist, by asking for each. This serves folders that cannot be listed."""
        with ThreadPoolExecutor(32) as pool:
            return [key for key, info in zip(keys, pool.map(self.info, keys), strict=True) if info is not None]

    def files(self) -> dict[str, dict[str, Any]] | None:
        """Return the information on every file under the folder by its key, or None if it cannot be listed."""
        if self.http:
            return None
        try:
            found = self._ask(partial(self.uncached.find, detail=True), "") or {}
        except Denied:
            return None
        return {path.removeprefix(self.root).lstrip("/"): info for path, info in found.items()}

    def children(self) -> list[str]:
        """Return the names in the folder. Over HTTP these are the links on its page, if it has one."""
        found = self._ask(partial(self.uncached.ls, detail=False), "") or []
        return sorted({path.rstrip("/").rpartition("/")[2] for path in found if path.rstrip("/") != self.root})

    def get(self, requests: list[Request]) -> list[Any]:
        """Send the requests together, and return the bytes of each, or None where the file is absent."""
        if self.chained:  # A cache fails for all of its requests if one file is absent.
            return [self._get_through_chain(request) for request in requests]
        return self._send(self._cat_ranges, requests)

    def _get_through_chain(self, request: Request) -> Any:
        if request.start < 0 and (info := self.info(request.key)):  # Not every link can count from the end.
            request = request._replace(start=max(0, info["size"] + request.start))
        with _CHAIN_LOCK:
            (data,) = self._send(self._cat_ranges, [request])
        if data is None and self.info(request.key) is not None:  # Caches report some failures as "not found".
            raise self._error(OSError("it exists, and could not be fetched"), request.key, 1)
        return data

    def _cat_ranges(self, requests: list[Request]) -> list[Any]:
        paths = [self._path(request.key) for request in requests]
        starts = [start if size is not None else start or None for _, start, size in requests]
        ends = [None if start < 0 or size is None else start + size for _, start, size in requests]
        options = {}
        if self.http and not self.chained:
            headers = self.system.kwargs.get("headers", {}) | {"Accept-Encoding": "identity"}
            options = {"headers": headers, "raise_for_status": _check_response}
        answers = self.system.cat_ranges(paths, starts, ends, on_error="return", **options)
        return [_within_request(answer, request) for answer, request in zip(answers, requests, strict=True)]

    def _path(self, key: str) -> str:
        return joined(self.root, key) if self.root else key

    def _ask(self, method: Callable[[str], Any], key: str) -> Any:
        """Call a method of the file system on `key`, past any cached listing. Return None if there is no such file."""
        self.uncached.invalidate_cache()
        return self._send(lambda _: [method(self._path(key))], [Request(key, 0, None)])[0]

    def _send(self, send: Callable[[list[Request]], list[Any]], requests: list[Request]) -> list[Any]:
        """Return the answer to each request, or None for an absent file, and repeat those that fail over HTTP.

        `send` returns an answer or an exception for each request, or raises.
        """
        answers: dict[Request, Any] = {}
        pauses = PAUSES if self.http and not self.chained else ()
        for pause in (*pauses, None):
            waiting = [request for request in dict.fromkeys(requests) if request not in answers]
            try:
                results = send(waiting)
            except Exception as error:  # Each backend has exceptions of its own.
                results = [error] * len(waiting)
            for request, result in zip(waiting, results, strict=True):
                if self.http and isinstance(result, FileNotFoundError):
                    result = result.__cause__ or result  # fsspec calls every failure to get a size "not found".
                if not isinstance(result, BaseException):
                    answers[request] = result
                elif (status := _status(result)) in (404, 416):  # 416: the range starts after the end.
                    answers[request] = None if status == 404 else b""
                elif pause is None or status in _PERMANENT or isinstance(result, TypeError | ValueError):
                    # Causes are dropped: a traceback would print their URLs whole.
                    attempts = len(pauses) + 1 if pause is None else 1
                    raise self._error(result, request.key, attempts) from None
            if all(request in answers for request in waiting):
                break
            time.sleep(pause or 0)
        return [answers[request] for request in requests]

    def _error(self, error: BaseException, key: str, attempts: int) -> InputError:
        """Turn a backend's exception into an error for the user, without the URL's secrets."""
        status = _status(error)
        url = redacted(joined(self.url, key))
        cause = f"HTTP {status}" if self.http and status else scrubbed(str(error), self.url) or type(error).__name__
        if status in (401, 403):
            return Denied(f"Access to {url} was denied ({cause}). {_CREDENTIALS}")
        if isinstance(error, InputError):
            return InputError(f"Cannot read {url}: {error}")
        tried = f" after {attempts} attempts" if attempts > 1 else ""
        return InputError(f"Cannot read {url}{tried} ({cause}). Check the URL, storage_options and the server.")


def _open_chain(url: str, options: dict[str, Any]) -> tuple[Any, str]:
    """Return the file system and path of a chained URL. fsspec would open the archive or a new cache for every file.

    The files of one input share their `options` object, so an input that is opened again gets a new file system.
    """
    before, link, after = split_chain(url)
    protocol, _, path = link.partition("://")
    key = os.getpid(), before, protocol, after or path.partition("/")[0]
    with _CHAIN_LOCK:
        system = next((system for known, used, system in _CHAINS if known == key and used is options), None)
        if system is None:
            system = url_to_fs(url, **options)[0]
            _CHAINS.append((key, options, system))
    return system, system._strip_protocol(link)


async def _check_response(response: Any) -> None:
    """Refuse an HTTP answer from its headers, before fsspec takes a whole file, however large, for a part."""
    response.raise_for_status()
    if response.status not in (200, 206):
        raise OSError(f"the answer has the status {response.status}")
    if response.status == 200 and (span := response.request_info.headers.get("Range")):
        first, _, last = span.removeprefix("bytes=").partition("-")
        if first != "0" or (response.content_length or 0) > int(last) + _SPARE_BYTES:
            raise InputError(_NO_RANGES)


def _within_request(answer: Any, request: Request) -> Any:
    """Cut `answer` to the size of its request. A longer one is the whole file, from a server that ignores ranges."""
    if isinstance(answer, BaseException) or request.size is None or len(answer) <= request.size:
        return answer
    return InputError(_NO_RANGES) if request.start else answer[: request.size]


def _status(error: BaseException) -> int | None:
    """Return the HTTP status that an exception of any backend stands for, or None."""
    if isinstance(error, FileNotFoundError):
        return 404
    if isinstance(error, PermissionError) or "Credentials" in type(error).__name__:
        return 403
    if "not satisfiable" in str(error):
        return 416
    status = getattr(error, "status", None)
    return status if isinstance(status, int) else None
