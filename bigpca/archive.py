"""Versioned .npz files of arrays under a JSON header. They hold no pickles, and a damaged one is refused."""

from __future__ import annotations

import itertools
import json
import math
import os
import tokenize
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bigpca.errors import InputError
from bigpca.labels import TEXT

_TEXT_SUFFIX = ":text"


def write_archive(path: Path, kind: str, version: int, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Arrays of strings are stored as UTF-8, each string ended by a NUL."""
    stored = {"header": _bytes(json.dumps({"format": f"bigpca {kind}", "version": version, **header}))}
    for name, array in arrays.items():
        if array.dtype.kind in "TUO":
            text = b"".join(_terminated(array[start : start + 65_536]) for start in range(0, len(array), 65_536))
            stored[name + _TEXT_SUFFIX] = np.frombuffer(text, np.uint8)
        else:
            stored[name] = array
    with open(path, "wb") as file:
        np.savez(file, allow_pickle=False, **stored)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def read_archive(path: Path, kind: str, newest: int) -> Iterator[tuple[dict[str, Any], dict[str, np.ndarray]]]:
    """The header and the arrays. An error in making sense of them, inside the block, is reported as damage."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give the path of a bigpca {kind}.")
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(_read_member(archive, "header.npy").tobytes())
            if header["format"] != f"bigpca {kind}":
                raise ValueError(f"it is a {header['format']}")
            if header["version"] > newest:
                raise InputError(
                    f"{path} is in {kind} format {header['version']}, and this bigpca reads up to format {newest}. "
                    "Upgrade bigpca."
                )
            arrays = {}
            for member in set(archive.namelist()) - {"header.npy"}:
                name, array = member.removesuffix(".npy"), _read_member(archive, member)
                arrays[name.removesuffix(_TEXT_SUFFIX)] = _strings(array) if name.endswith(_TEXT_SUFFIX) else array
        yield header, arrays
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path} is not a bigpca {kind}, or is damaged ({str(error)[:200]}).") from error


_DAMAGE = (
    *(ValueError, LookupError, TypeError, AttributeError, ArithmeticError, EOFError, OSError, RuntimeError),
    *(SyntaxError, tokenize.TokenError, zipfile.BadZipFile),
)


def _read_member(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """No more is allocated than the file holds, whatever its headers claim."""
    member = archive.getinfo(name)
    if member.compress_type != zipfile.ZIP_STORED or member.file_size > os.path.getsize(str(archive.filename)):
        raise ValueError(f"{name} is compressed, or larger than the file")
    with archive.open(member) as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        if dtype.kind not in "biuf" or math.prod(shape) * dtype.itemsize != member.file_size - file.tell():
            raise ValueError(f"{name} is not the size that its header gives")
    with archive.open(member) as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def _bytes(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(), np.uint8)


def _terminated(strings: np.ndarray) -> bytes:
    text = "\0".join([*strings.tolist(), ""])
    if text.count("\0") != len(strings):
        raise InputError("A name contains a NUL character, and cannot be saved. Remove it.")
    return text.encode()


def _strings(array: np.ndarray) -> np.ndarray:
    edges = [0, *(np.flatnonzero(array == 0)[65_535::65_536] + 1), len(array)]
    pieces = (array[a:b].tobytes().decode().split("\0")[:-1] for a, b in itertools.pairwise(edges))
    return np.concatenate([np.array(piece, TEXT) for piece in pieces])
