"""The text files that describe PLINK's samples (.fam, .psam) and variants (.bim, .pvar).

Fields are separated by any run of spaces or tabs. A file is read a piece at a time, so that the labels are all
the memory it takes.
"""

from __future__ import annotations

import io
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import IO

import numpy as np

from bigpca.errors import InputError, listing, optional
from bigpca.io.labels import Labels, extend
from bigpca.io.limits import allowance
from bigpca.io.location import Location
from bigpca.resources import MB
from bigpca.words import counted

LONGEST_LINE = 16_000_000
# What `ancestry` or `project` takes beyond the opened genotypes: a fixed part, and bytes a variant.
AFTER_READING = 360 * MB, 650
_PIECE = 1_000_000  # Characters parsed at once.
_MOST_COLUMNS = 100_000
_USUAL_BYTES = {"ID": 40, "FID": 40, "IID": 40, "CHROM": 8, "REF": 8, "ALT": 8}  # Longer text takes a slower route.
_FAM = ["FID", "IID", "father", "mother", "sex", "phenotype"]
_BIM = ["CHROM", "ID", "cM", "POS", "ALT", "REF"]
_CHROMOSOME_SET = re.compile(r"^##chrSet=<.*?\b(?:autosomePairCt|haploidAutosomeCt)=(\d{1,4})\b", re.MULTILINE)


def read_samples(location: Location) -> Labels:
    """FID, where the file has it, and IID."""
    first, pieces = _table(location)
    upper = [field.upper().removeprefix("#") for field in first]
    if headed := upper[0] == "IID" or upper[:2] == ["FID", "IID"]:
        names = upper
    elif len(first) >= 5:
        headed, names = upper[4] == "SEX", (_FAM + _FAM[-1:] * len(first))[: len(first)]
    else:
        raise _wrong_width(location, first, _FAM)
    wanted = ["FID", "IID"] if names[0] == "FID" else ["IID"]
    samples = Labels(_columns(location, pieces, names, wanted, headed), "IID")
    check_unique(samples, location)
    return samples


def read_variants(location: Location) -> Labels:
    """ID, CHROM, POS, REF and ALT."""
    first, pieces = _table(location)
    wanted, upper = ["ID", "CHROM", "POS", "REF", "ALT"], [field.upper().removeprefix("#") for field in first]
    if headed := upper[0] == "CHROM" and first[0].startswith("#"):
        names = upper
        if absent := [name for name in wanted if name not in names]:
            raise InputError(f"The header of {location} lacks {listing(absent)}. It needs: #CHROM POS ID REF ALT")
    elif len(first) in (5, 6):
        headed = upper[0] in ("CHR", "CHROM", "CHROMOSOME") and not any(map(str.isdecimal, first))
        names = [name for name in _BIM if name != "cM" or len(first) == 6]
    else:
        raise _wrong_width(location, first, _BIM)
    return Labels(_columns(location, pieces, names, wanted, headed, ragged=names is upper), "ID")


def declared_autosomes(header: str) -> int | None:
    """The count of autosomes in the ##chrSet line that PLINK 2 writes into a .pvar or VCF that is not human."""
    return int(found[1]) if (found := _CHROMOSOME_SET.search(header)) else None


def read_autosomes(location: Location) -> int | None:
    """`declared_autosomes` of a .pvar, whose header may be longer than one piece."""
    for _, piece in _pieces(location):
        if (count := declared_autosomes(piece)) or not piece.rstrip().rpartition("\n")[2].startswith("##"):
            return count
    return None


def check_unique(samples: Labels, where: object) -> None:
    """Results are joined to phenotypes by FID and IID, so no two samples may share both."""
    columns = [samples[name].tolist() for name in ("FID", "IID") if name in samples.columns]
    if len(set(columns[-1])) < len(columns[-1]):
        counts = Counter(map(" ".join, zip(*columns, strict=True)))
        if twice := [name for name, count in counts.items() if count > 1]:
            raise InputError(f"{where} has more than one sample named {listing(twice)}. Give each its own ID.")


def _wrong_width(location: Location, first: list[str], layout: list[str]) -> InputError:
    return InputError(
        f"{location} starts with {' '.join(first)[:60]!r}, which is {counted(len(first), 'column')}. "
        f"Each line must be, separated by spaces or tabs: {' '.join(layout)}"
    )


def _table(location: Location) -> tuple[list[str], Iterator[tuple[int, str]]]:
    """The fields of the first line that is no comment, and from it on the pieces with their first lines' numbers."""
    pieces = _pieces(location)
    for number, piece in pieces:
        lines = piece.split("\n")
        for skipped, line in enumerate(lines):
            fields = [field.strip('"') for field in line.split(maxsplit=_MOST_COLUMNS)]
            if len(fields) > _MOST_COLUMNS:
                raise InputError(f"{location} has over {_MOST_COLUMNS:,} columns. It is not one of PLINK's tables.")
            if fields and (not fields[0].startswith("#") or fields[0].upper() in ("#CHROM", "#FID", "#IID")):
                return fields, chain([(number + skipped, "\n".join(lines[skipped:]))], pieces)
    raise InputError(f"{location} is empty. Copy or write it again.")


def _pieces(location: Location) -> Iterator[tuple[int, str]]:
    if not location.exists():
        raise InputError(f"{location} is missing. PLINK's genotypes need their two tables beside them.")
    number, size = 1, location.size()
    with location.open() as file, io.TextIOWrapper(_decompressed(file, location), "utf-8-sig") as text:
        try:
            while piece := text.read(_PIECE):
                piece += (rest := text.readline(LONGEST_LINE))
                if "\0" in piece:
                    raise UnicodeError
                if len(rest) == LONGEST_LINE:
                    raise InputError(f"{location} has a line of over {LONGEST_LINE:,} characters, which is the limit.")
                allowance().share_read, allowance().later = file.tell() / size, AFTER_READING
                yield number, piece
                number += piece.count("\n")
        except UnicodeError:
            raise InputError(f"{location} is not UTF-8 text. Save it as that, or copy it again.") from None
        except Exception as error:
            if type(error).__name__ != "ZstdError":
                raise
            raise InputError(f"{location} is damaged ({error}). Copy or write it again.") from None


def _decompressed(file: IO[bytes], location: Location) -> IO[bytes]:
    if location.name.lower().endswith(".zst"):
        zstandard = optional("zstandard", "genetics", f"Reading {location.name}")
        return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
    return io.BufferedReader(file)  # type: ignore[type-var]


def _columns(
    location: Location,
    pieces: Iterator[tuple[int, str]],
    names: list[str],
    wanted: list[str],
    headed: bool,
    ragged: bool = False,
) -> dict[str, np.ndarray]:
    """The `wanted` of the columns `names`. With `ragged`, what follows the last of them is not looked at."""
    places = {name: names.index(name) for name in wanted}
    count = max(places.values()) + 1 if ragged else len(names)
    columns: dict[str, np.ndarray] = {}
    for number, piece in pieces:
        lines = piece.split("\n")
        if headed:
            lines[0], headed = "", False
        try:
            parsed = _parse(lines, places, count, ragged, piece.isascii())
        except ValueError:
            low, high = 0, len(lines)
            while high - low > 1:  # Find the first line at fault.
                middle = (low + high) // 2
                try:
                    _parse(lines[low:middle], places, count, ragged, False)
                    low = middle
                except ValueError:
                    high = middle
            whole = ", with a whole number as POS" * ("POS" in wanted)
            raise InputError(
                f"Cannot read line {number + low:,} of {location}: {lines[low][:80]!r}. Each line must have the "
                f"{len(names)} columns {' '.join(names[:9])}, separated by spaces or tabs{whole}."
            ) from None
        extend(columns, parsed)
    allowance().share_read = 1
    if not len(columns[wanted[0]]):
        raise InputError(f"{location} has a header and nothing else. Copy or write it again.")
    return columns


def _parse(lines: list[str], places: dict[str, int], count: int, ragged: bool, narrow: bool) -> dict[str, np.ndarray]:
    """With `narrow`, text is read as bytes of a fixed width, which is several times faster than making strings."""
    kinds = ["U1"] * count
    for name, at in places.items():
        kinds[at] = "f8" if name == "POS" else f"S{_USUAL_BYTES[name]}" if narrow else "O"
    dtype = np.dtype([(str(at), kind) for at, kind in enumerate(kinds)])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # NumPy warns of empty lines and files.
        table = np.loadtxt(
            lines, dtype, comments=None, quotechar='"', usecols=range(count) if ragged else None, ndmin=1
        )
    if len(table) < len(lines) - 1 and len(table) < sum(not line.isspace() for line in lines if line):
        raise ValueError("a stray quote has joined lines")
    columns = {name: table[str(at)] for name, at in places.items()}
    for name, column in columns.items():
        if name == "POS" and not np.all((column == np.rint(column)) & (np.abs(column) < 2**53)):
            raise ValueError(name)
        if column.dtype.kind == "S" and column[:, None].view(np.uint8)[:, -1].any():
            return _parse(lines, places, count, ragged, False)
    return columns
