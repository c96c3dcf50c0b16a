"""The container of models and checkpoints: a versioned .npz file of arrays under a JSON header, without pickles.

`numpy.savez` writes it. It is read through `npy_format`, which refuses a damaged file before allocating for it.
"""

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
_STRINGS_AT_ONCE = 65_536


class NewerFormat(InputError):
    """The file is sound, but only a later release can read it."""


def write_archive(path: Path, kind: str, version: int, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Write and sync an archive. Arrays of strings are stored as UTF-8, with a NUL after each string."""
    header = {"format": f"bigpca {kind}", "version": version, "arrays": sorted(arrays), **header}
    stored = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    for name, array in arrays.items():
        if array.dtype.kind in "TUO":
            starts = range(0, len(array), _STRINGS_AT_ONCE)
            text = b"".join(_encode(array[start : start + _STRINGS_AT_ONCE]) for start in starts)
            stored[name + _TEXT_SUFFIX] = np.frombuffer(text, np.uint8)
        else:
            stored[name] = array
    with open(path, "wb") as file:
        np.savez(file, allow_pickle=False, **stored)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def read_archive(path: Path, kind: str, newest: int) -> Iterator[tuple[dict[str, Any], dict[str, np.ndarray]]]:
    """Yield the header and the arrays of an archive of this `kind`, whose version is at most `newest`.

    An error that the block raises in making sense of them is reported as damage to the file.
    """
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
            arrays = _read_arrays(archive, size)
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


def _read_arrays(archive: zipfile.ZipFile, size: int) -> dict[str, np.ndarray]:
    """Read all arrays, but no more bytes than the `size` of the file, whatever its headers say."""
    if sum(member.file_size for member in archive.infolist()) > size:
        raise ValueError("its arrays are compressed, or larger than the file")
    arrays = {}
    for name in {member.removesuffix(".npy") for member in archive.namelist()} - {"header"}:
        array = read_member(archive, name, size)
        if array.dtype.kind not in "biuf":
            raise ValueError(f"{name} does not hold numbers")
        arrays[name.removesuffix(_TEXT_SUFFIX)] = _decode(array) if name.endswith(_TEXT_SUFFIX) else array
    return arrays


def _encode(strings: np.ndarray) -> bytes:
    """Return `strings` as UTF-8, with a NUL after each."""
    text = "\0".join([*strings.tolist(), ""])
    if text.count("\0") != len(strings):
        raise InputError("A name contains a NUL character, and cannot be saved. Remove it.")
    return text.encode()


def _decode(array: np.ndarray) -> np.ndarray:
    """Return the strings that `_encode` turned into these bytes."""
    edges = [0, *(np.flatnonzero(array == 0)[_STRINGS_AT_ONCE - 1 :: _STRINGS_AT_ONCE] + 1), len(array)]
    pieces = (array[a:b].tobytes().decode().split("\0")[:-1] for a, b in itertools.pairwise(edges))
    return np.concatenate([np.array(piece, TEXT) for piece in pieces])
