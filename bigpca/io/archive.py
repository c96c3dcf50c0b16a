"""Versioned .npz files of arrays under a JSON header. They hold no pickles, and a damaged one is refused."""

from __future__ import annotations

import itertools
import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bigpca.errors import InputError, brief
from bigpca.io.labels import TEXT
from bigpca.io.npy_format import UNREADABLE, read_member

_TEXT_SUFFIX = ":text"


class NewerFormat(InputError):
    """A sound file that only a later release can read."""


def write_archive(path: Path, kind: str, version: int, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Arrays of strings are stored as UTF-8, each string ended by a NUL."""
    header = {"format": f"bigpca {kind}", "version": version, "arrays": sorted(arrays), **header}
    stored = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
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
            size = path.stat().st_size
            header = json.loads(read_member(archive, "header", size).tobytes())
            if header["format"] != f"bigpca {kind}":
                raise ValueError(f"it is a {header['format']}")
            if header["version"] > newest:
                raise NewerFormat(
                    f"{path} is in {kind} format {brief(header['version'])}, and this bigpca reads up to format "
                    f"{newest}. Upgrade bigpca."
                )
            arrays = _arrays(archive, size)
        # A damaged zip directory can hide a member, and no checksum covers that. The first files had no list.
        if absent := set(header.get("arrays", ())) - arrays.keys():
            raise ValueError(f"it lacks {min(absent)}")
        yield header, arrays
    except NewerFormat:
        raise
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Ask its owner for access.") from error
    except (*UNREADABLE, AttributeError, OSError) as error:
        other = f"Give the {kind}'s .npz file; on the command line it comes before the input"
        remedy = "Copy it again, or repeat the fit" if path.suffix == ".npz" else other
        raise InputError(f"{path} is not a bigpca {kind}, or is damaged ({brief(error)}). {remedy}.") from error


def _arrays(archive: zipfile.ZipFile, size: int) -> dict[str, np.ndarray]:
    """No more is read than the `size` of the file, whatever its headers claim."""
    if sum(member.file_size for member in archive.infolist()) > size:
        raise ValueError("its arrays are compressed, or larger than the file")
    arrays = {}
    for name in {member.removesuffix(".npy") for member in archive.namelist()} - {"header"}:
        array = read_member(archive, name, size)
        if array.dtype.kind not in "biuf":
            raise ValueError(f"{name} does not hold numbers")
        arrays[name.removesuffix(_TEXT_SUFFIX)] = _strings(array) if name.endswith(_TEXT_SUFFIX) else array
    return arrays


def _terminated(strings: np.ndarray) -> bytes:
    text = "\0".join([*strings.tolist(), ""])
    if text.count("\0") != len(strings):
        raise InputError("A name contains a NUL character, and cannot be saved. Remove it.")
    return text.encode()


def _strings(array: np.ndarray) -> np.ndarray:
    edges = [0, *(np.flatnonzero(array == 0)[65_535::65_536] + 1), len(array)]
    pieces = (array[a:b].tobytes().decode().split("\0")[:-1] for a, b in itertools.pairwise(edges))
    return np.concatenate([np.array(piece, TEXT) for piece in pieces])
