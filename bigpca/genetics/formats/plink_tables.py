"""The text files that describe PLINK's samples (.fam, .psam) and variants (.bim, .pvar).

Fields are separated by any run of spaces or tabs. A file is read a piece at a time, so that the labels are all
the memory it takes.
"""

from __future__ import annotations

import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import IO, NamedTuple

import numpy as np

from bigpca.errors import InputError, listing, optional
from bigpca.io.labels import Labels, extend
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.io.tables.delimited import first_bad_line, parse_records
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
VARIANT_COLUMNS = ["ID", "CHROM", "POS", "REF", "ALT"]
_CHROMOSOME_SET = re.compile(r"^##chrSet=<.*?\b(?:autosomePairCt|haploidAutosomeCt)=(\d{1,4})\b", re.MULTILINE)


class _Piece(NamedTuple):
    """Whole lines of a file, and the number of the first, counted from 1."""

    line: int
    text: str


@dataclass(frozen=True)
class _Columns:
    """The `names` of a table's columns, and those that are `wanted`.

    With `header`, the first line is skipped. With `ragged`, what follows the last wanted column is not looked at.
    """

    names: list[str]
    wanted: list[str]
    header: bool
    ragged: bool = False


def sibling(location: Location, suffix: str) -> Location:
    """The file of the same set as `location` with this `suffix`, which is in capitals if that of `location` is."""
    plain = replace(location, path=location.path.removesuffix(".zst"))
    given = plain.name.rpartition(".")[2]
    if suffix == f".{given.lower()}":
        return location
    capitals = plain.with_suffix(suffix.upper())
    return capitals if given.isupper() and capitals.exists() else plain.with_suffix(suffix)


def read_samples(location: Location, limits: ReadLimits) -> Labels:
    """The IID of each sample in a .fam or .psam, and its FID if the file has that."""
    first, pieces = _open_table(location, limits)
    headings = _as_headings(first)
    if headings[0] == "IID" or headings[:2] == ["FID", "IID"]:
        names, header = headings, True
    elif len(first) >= 5:
        names = _FAM[: len(first)] + ["phenotype"] * (len(first) - len(_FAM))
        header = headings[4] == "SEX"
    else:
        raise _wrong_width(location, first, _FAM)
    wanted = ["FID", "IID"] if names[0] == "FID" else ["IID"]
    samples = Labels(_read_columns(location, pieces, _Columns(names, wanted, header), limits), "IID")
    check_unique(samples, location)
    return samples


def read_variants(location: Location, limits: ReadLimits) -> Labels:
    """The `VARIANT_COLUMNS` of a .bim or .pvar."""
    first, pieces = _open_table(location, limits)
    headings = _as_headings(first)
    if first[0].upper() == "#CHROM":
        if absent := [name for name in VARIANT_COLUMNS if name not in headings]:
            raise InputError(f"The header of {location} lacks {listing(absent)}. It needs: #CHROM POS ID REF ALT")
        columns = _Columns(headings, VARIANT_COLUMNS, header=True, ragged=True)
    elif len(first) in (5, 6):
        names = _BIM if len(first) == 6 else [name for name in _BIM if name != "cM"]
        header = headings[0] in ("CHR", "CHROM", "CHROMOSOME") and not any(map(str.isdecimal, first))
        columns = _Columns(names, VARIANT_COLUMNS, header)
    else:
        raise _wrong_width(location, first, _BIM)
    return Labels(_read_columns(location, pieces, columns, limits), "ID")


def read_autosomes(location: Location, limits: ReadLimits) -> int | None:
    """The count of autosomes that the header of a .pvar declares, if it does."""
    for piece in _read_pieces(location, limits):
        count = declared_autosomes(piece.text)
        header_goes_on = piece.text.rstrip().rpartition("\n")[2].startswith("##")
        if count or not header_goes_on:
            return count
    return None


def declared_autosomes(header: str) -> int | None:
    """The count of autosomes in the ##chrSet line that PLINK 2 writes into a .pvar or VCF that is not human."""
    found = _CHROMOSOME_SET.search(header)
    return int(found[1]) if found else None


def check_unique(samples: Labels, where: object) -> None:
    """Refuse two samples with the same FID and IID, by which results are joined to phenotypes."""
    columns = [samples[name].tolist() for name in ("FID", "IID") if name in samples.columns]
    iids = columns[-1]
    if len(set(iids)) < len(iids):
        counts = Counter(map(" ".join, zip(*columns, strict=True)))
        if twice := [name for name, count in counts.items() if count > 1]:
            raise InputError(f"{where} has more than one sample named {listing(twice)}. Give each its own ID.")


def _as_headings(fields: list[str]) -> list[str]:
    return [field.upper().removeprefix("#") for field in fields]


def _wrong_width(location: Location, first: list[str], layout: list[str]) -> InputError:
    return InputError(
        f"{location} starts with {' '.join(first)[:60]!r}, which is {counted(len(first), 'column')}. "
        f"Each line must be, separated by spaces or tabs: {' '.join(layout)}"
    )


def _open_table(location: Location, limits: ReadLimits) -> tuple[list[str], Iterator[_Piece]]:
    """The fields of the first line that is no comment, and the file's pieces from that line on."""
    pieces = _read_pieces(location, limits)
    for piece in pieces:
        lines = piece.text.split("\n")
        for skipped, line in enumerate(lines):
            fields = [field.strip('"') for field in line.split(maxsplit=_MOST_COLUMNS)]
            if len(fields) > _MOST_COLUMNS:
                raise InputError(f"{location} has over {_MOST_COLUMNS:,} columns. It is not one of PLINK's tables.")
            if fields and (not fields[0].startswith("#") or fields[0].upper() in ("#CHROM", "#FID", "#IID")):
                return fields, chain([_Piece(piece.line + skipped, "\n".join(lines[skipped:]))], pieces)
    raise InputError(f"{location} is empty. Copy or write it again.")


def _read_pieces(location: Location, limits: ReadLimits) -> Iterator[_Piece]:
    """Yield the text of the file in pieces, and tell `limits` how far it has been read."""
    if not location.exists():
        raise InputError(f"{location} is missing. PLINK's genotypes need their two tables beside them.")
    line, size = 1, location.size()
    limits.later = AFTER_READING
    with location.open() as file, io.TextIOWrapper(_decompressed(file, location), "utf-8-sig") as reader:
        try:
            while text := reader.read(_PIECE):
                end_of_line = reader.readline(LONGEST_LINE)
                text += end_of_line
                if "\0" in text:  # As in UTF-16.
                    raise UnicodeError
                if len(end_of_line) == LONGEST_LINE:
                    raise InputError(f"{location} has a line of over {LONGEST_LINE:,} characters, which is the limit.")
                limits.share_read = file.tell() / size
                yield _Piece(line, text)
                line += text.count("\n")
        except UnicodeError:
            raise InputError(f"{location} is not UTF-8 text. Save it as that, or copy it again.") from None
        except Exception as error:
            if type(error).__name__ != "ZstdError":  # By name, because zstandard is optional.
                raise
            raise InputError(f"{location} is damaged ({error}). Copy or write it again.") from None


def _decompressed(file: IO[bytes], location: Location) -> IO[bytes]:
    if location.name.lower().endswith(".zst"):
        zstandard = optional("zstandard", "genetics", f"Reading {location.name}")
        return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
    return io.BufferedReader(file)  # type: ignore[type-var]


def _read_columns(
    location: Location, pieces: Iterator[_Piece], columns: _Columns, limits: ReadLimits
) -> dict[str, np.ndarray]:
    """The wanted columns of all `pieces`. The error for a line that cannot be read names that line."""
    table: dict[str, np.ndarray] = {}
    for index, piece in enumerate(pieces):
        lines = piece.text.split("\n")
        if index == 0 and columns.header:
            lines[0] = ""
        try:
            parsed = _parse(lines, columns, fixed_width=piece.text.isascii())
        except ValueError:
            bad = first_bad_line(lines, lambda some: _parse(some, columns, fixed_width=False))
            position_rule = ", with a whole number as POS" if "POS" in columns.wanted else ""
            raise InputError(
                f"Cannot read line {piece.line + bad:,} of {location}: {lines[bad][:80]!r}. Each line must have the "
                f"{len(columns.names)} columns {' '.join(columns.names[:9])}, separated by spaces or tabs"
                f"{position_rule}."
            ) from None
        extend(table, parsed, limits)
    limits.share_read = 1
    if not len(table[columns.wanted[0]]):
        raise InputError(f"{location} has a header and nothing else. Copy or write it again.")
    return table


def _parse(lines: list[str], columns: _Columns, fixed_width: bool) -> dict[str, np.ndarray]:
    """The wanted columns of `lines`. Raises ValueError if a line does not have them.

    With `fixed_width`, text is read as ASCII bytes, which is several times faster than making strings. If a field
    fills that width, the lines are parsed again without it.
    """
    places = {name: columns.names.index(name) for name in columns.wanted}
    count = max(places.values()) + 1 if columns.ragged else len(columns.names)
    kinds = ["U1"] * count
    for name, place in places.items():
        if name == "POS":
            kinds[place] = "f8"  # R writes 100000 as 1e+05.
        else:
            kinds[place] = f"S{_USUAL_BYTES[name]}" if fixed_width else "O"
    dtype = np.dtype([(str(place), kind) for place, kind in enumerate(kinds)])
    records = parse_records(lines, dtype, quote='"', columns=range(count) if columns.ragged else None)
    if len(records) < len(lines) - 1 and len(records) < sum(not line.isspace() for line in lines if line):
        raise ValueError("a stray quote has joined lines")
    table = {name: records[str(place)] for name, place in places.items()}
    for name, column in table.items():
        if name == "POS" and not np.all((column == np.rint(column)) & (np.abs(column) < 2**53)):
            raise ValueError("a position is not a whole number")
        if column.dtype.kind == "S" and column[:, None].view(np.uint8)[:, -1].any():
            return _parse(lines, columns, fixed_width=False)
    return table
