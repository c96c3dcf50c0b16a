"""Requests to a file system behind an fsspec URL. Only a clear "not found" means that a file is absent."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from fsspec.asyn import sync
from fsspec.core import url_to_fs

from bigpca.arrays.urls import joined, redacted, scrubbed
from bigpca.errors import InputError

PAUSES = (0.25, 0.5, 1, 2, 4)  # Seconds before each further attempt.
_PACKAGES = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs", "abfs": "adlfs"}
_PACKAGES |= {"abfss": "adlfs", "http": "aiohttp requests", "https": "aiohttp requests", "sftp": "paramiko"}
_CREDENTIALS = "Check the credentials in storage_options (--storage-option); a public S3 bucket needs anon=true."


class Denied(InputError):
    """The server refused the credentials, or there were none."""


class Request(NamedTuple):
    """At most `size` bytes, or all, of the file `key` from `start` on. A negative `start` counts from the end."""

    key: str
    start: int
    size: int | None


class Remote:
    """The file or folder at `url`. Keys name files in the folder, and the empty key is `url` itself."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self.url = url
        try:
            self.system, self.root = url_to_fs(url, **options)
        except ImportError as error:
            package = _PACKAGES.get(url.rpartition("::")[2].partition("://")[0])
            remedy = f"Install it with: pip install {package}" if package else str(error)
            raise InputError(f"Reading {redacted(url)} needs a package that is not installed. {remedy}") from None
        except Exception as error:
            cause = scrubbed(str(error), url)
            raise InputError(f"Cannot open {redacted(url)} ({cause}). Check the URL and storage_options.") from None
        self.http = "http" in self.system.protocol

    def info(self, key: str = "") -> dict[str, Any] | None:
        """What fsspec says of a file or folder, or None if there is none."""
        return self._ask(self.system.info, key)

    def files(self) -> dict[str, dict[str, Any]] | None:
        """The information on every file under the folder, by key, or None if it cannot be listed."""
        if self.http:
            return None
        try:
            found = self._ask(lambda path: self.system.find(path, detail=True), "") or {}
        except Denied:
            return None
        return {path.removeprefix(self.root).lstrip("/"): info for path, info in found.items()}

    def children(self) -> list[str]:
        """The names in the folder. Over HTTP these are the links on its page, if it has one."""
        found = self._ask(lambda path: self.system.ls(path, detail=False), "") or []
        return sorted({path.rstrip("/").rpartition("/")[2] for path in found if path.rstrip("/") != self.root})

    def get(self, requests: list[Request]) -> list[Any]:
        """The bytes of each request, or None where the file is absent. The requests are sent together."""

        async def together(wanted: list[Request]) -> list[Any]:
            return await asyncio.gather(*map(self._get_async, wanted), return_exceptions=True)

        def attempt(numbers: list[int]) -> list[Any]:
            wanted = [requests[number] for number in numbers]
            if self.system.async_impl:
                return sync(self.system.loop, together, wanted)
            return [_outcome(self._cat, self.system.cat_file, request) for request in wanted]

        return self._persist(attempt, [request.key for request in requests])

    def _ask(self, method: Callable[[str], Any], key: str) -> Any:
        self.system.invalidate_cache()
        return self._persist(lambda _: [_outcome(method, joined(self.root, key))], [key])[0]

    def _persist(self, attempt: Callable[[list[int]], list[Any]], keys: list[str]) -> list[Any]:
        """The results of `attempt`, which is called again with the numbers of those that were exceptions."""
        results: list[Any] = [None] * len(keys)
        waiting = list(range(len(keys)))
        for pause in (*PAUSES, None):
            failed = []
            for number, result in zip(waiting, attempt(waiting), strict=True):
                if self.http and isinstance(result, FileNotFoundError):
                    result = result.__cause__ or result  # fsspec calls every failure to get a size "not found".
                if not isinstance(result, BaseException):
                    results[number] = result
                elif _status(result) == 416:  # The range starts after the end.
                    results[number] = b""
                elif _status(result) != 404:
                    self._give_up_if_lasting(result, keys[number], last=pause is None)
                    failed.append(number)
            if not (waiting := failed):
                break
            time.sleep(pause or 0)
        return results

    def _give_up_if_lasting(self, error: BaseException, key: str, last: bool) -> None:
        # Causes are dropped: a traceback would print their URLs whole.
        status, url = _status(error), redacted(joined(self.url, key))
        cause = scrubbed(str(error), self.url) or type(error).__name__
        cause = f"HTTP {status}" if self.http and status else cause
        if status in (401, 403):
            raise Denied(f"Access to {url} was denied ({cause}). {_CREDENTIALS}") from None
        if isinstance(error, InputError):
            raise InputError(f"Cannot read {url}: {error}") from None
        if isinstance(error, TypeError | ValueError) or status in (400, 405, 410):
            raise InputError(f"Cannot read {url} ({cause}). Check the URL and storage_options.") from None
        if last:
            raise InputError(
                f"Cannot read {url} after {len(PAUSES) + 1} attempts ({cause}). "
                "Check the network and the server, and run again."
            ) from None

    def _cat(self, method: Callable[..., Any], request: Request) -> Any:
        end = None if request.start < 0 or request.size is None else request.start + request.size
        return method(joined(self.root, request.key), start=request.start if end else request.start or None, end=end)

    async def _get_async(self, request: Request) -> Any:
        return await (self._get_http(request) if self.http else self._cat(self.system._cat_file, request))

    async def _get_http(self, request: Request) -> bytearray:
        """fsspec would take a whole file, however large, from a server that ignores the range, and call it the part."""
        key, start, size = request
        span = str(start) if start < 0 else f"{start}-{'' if size is None else start + size - 1}"
        options = dict(self.system.kwargs)
        options["headers"] = {**options.get("headers", {}), "Range": f"bytes={span}", "Accept-Encoding": "identity"}
        session, data = await self.system.set_session(), bytearray()
        async with session.get(self.system.encode_url(joined(self.root, key)), **options) as response:
            response.raise_for_status()
            if response.status == 200 and start:
                raise InputError("the server ignores range requests. Download the file, or serve it from another.")
            if response.status not in (200, 206):
                raise OSError(f"the answer has the status {response.status}")
            while len(data) != size and (part := await response.content.read(-1 if size is None else size - len(data))):
                data += part
        return data


def _outcome(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:  # Each backend has exceptions of its own.
        return error


def _status(error: BaseException) -> int | None:
    """The HTTP status that an exception of any backend stands for."""
    if isinstance(error, FileNotFoundError):
        return 404
    if isinstance(error, PermissionError) or "Credentials" in type(error).__name__:
        return 403
    if "not satisfiable" in str(error):
        return 416
    status = getattr(error, "status", None)
    return status if isinstance(status, int) else None
