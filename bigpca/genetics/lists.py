"""Lists of samples, variants and regions, given as files or as names."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bigpca.errors import InputError
from bigpca.io.labels import Labels, chromosome_runs, plain_chromosome

# A file, or several entries: each a name, a tuple of fields, or a `Path` to a file.
Listed = str | os.PathLike[str] | Iterable[Any]

_IID_HEADINGS = ("IID", "SAMPLE_ID", "SAMPLE_NAME", "SAMPLE", "ID")
_REGION = re.compile(r"(\S+):([\d,]+)-([\d,]+)(\s.*)?")
_SEPARATORS = "\t;, "
_LAST_POSITION = 2**53
_AT_ONCE = 65_536  # Names that are Python strings at any one time.


def listed_samples(listed: Listed, samples: Labels, option: str) -> tuple[np.ndarray, int]:
    """A mask of the samples named, and how many entries name none.

    An entry is an IID, or an FID and an IID and anything else. A header line can name other columns.
    """
    iids = _names(samples, "sample", option).tolist()
    fids = samples["FID"].tolist() if "FID" in samples.columns else [None] * len(iids)
    known, ids, wanted, nearly = set(iids), {*iids, *fids}, set(), None
    for _, entries in _parts(listed):
        separators, header, begun = _SEPARATORS, None, False
        for entry in entries:
            readings = _readings(entry, separators).values()
            fields = max(readings, key=lambda fields: sum(field in ids for field in fields))
            if header is None and isinstance(entry, str) and entry.strip() in known:  # It may hold spaces.
                fields = [entry.strip()]
            mentioned = next((field for field in fields if field in known), None)
            if not (begun := begun or bool(mentioned)) and (found := _header(entry)):  # The last one is no title.
                separators, header = found
            elif fields and (mentioned or not fields[0].startswith("#")):
                family, own, count = header or ((0, 1, 0) if any(fields[1:]) else (None, 0, 0))
                if len(fields) == count + 1 > 1 and fields[0].isdecimal():  # R's row names have no heading.
                    fields = fields[1:]
                fields += [""] * (max(family or 0, own) + 1 - len(fields))
                wanted.add((None if family is None or fids[0] is None else fields[family], fields[own]))
                nearly = nearly or mentioned
    pairs = list(zip(fids, iids, strict=True))
    mask = np.array([pair in wanted or (None, pair[1]) in wanted for pair in pairs])
    if nearly and not mask.any():
        raise InputError(
            f"The list for {option} mentions the sample {nearly!r}, but its first two columns are not the FID and IID "
            "of any sample. Give the IIDs alone, one a line, or head their column IID."
        )
    return mask, len(wanted.difference(pairs, ((None, iid) for iid in iids)))


def listed_variants(listed: Listed, variants: Labels, option: str) -> tuple[np.ndarray, int]:
    """A mask of the variants named, and how many entries name none. As in PLINK, any word of a line may be an ID."""
    ids = _names(variants, "variant", option)
    entries = [entry for _, entries in _parts(listed) for entry in entries]
    wanted, found = {word for entry in entries for word in _words(entry)}, set()
    mask = np.empty(len(ids), bool)
    for start in range(0, len(ids), _AT_ONCE):
        names = ids[start : start + _AT_ONCE].tolist()
        mask[start : start + _AT_ONCE] = [name in wanted for name in names]
        found.update(wanted.intersection(names))
    return mask, sum(entry not in found and found.isdisjoint(_words(entry)) for entry in entries)


def in_regions(listed: Listed, variants: Labels) -> np.ndarray:
    """A mask of the variants in any region."""
    if not {"CHROM", "POS"} <= variants.columns.keys():
        raise InputError("The input does not say where its variants lie, so regions cannot be excluded from it.")
    regions: dict[str, list[tuple[int, int]]] = {}
    for chromosome, first, last in read_regions(listed):
        regions.setdefault(chromosome, []).append((first, last))
    names, edges = chromosome_runs(variants["CHROM"])
    if regions and regions.keys().isdisjoint(names) and not any(name.isdecimal() for name in names):
        raise InputError(
            f"The regions are on chromosomes such as {next(iter(regions))!r}, and the variants on ones such as "
            f"{names[0]!r}. Name them alike."
        )
    bounds = {name: np.sort(np.array(spans).T) for name, spans in regions.items()}
    mask = np.zeros(edges[-1], bool)
    for name, start, stop in zip(names, edges, edges[1:], strict=False):
        if name in bounds:  # A position is inside when more regions have begun than have ended.
            position, (firsts, lasts) = variants["POS"][start:stop], bounds[name]
            mask[start:stop] = np.searchsorted(firsts, position, "right") > np.searchsorted(lasts, position)
    return mask


def read_regions(listed: Listed) -> Iterator[tuple[str, int, int]]:
    """Each region's chromosome, and its first and last position counted from 1.

    An entry is `6 25000000 35000000` and anything else, or `6:25000000-35000000`. A file named .bed counts starts
    from 0, as that format does.
    """
    for path, entries in _parts([listed] if isinstance(listed, str) and is_region(listed) else listed):
        zero_based, count = path is not None and path.suffix.lower() == ".bed", 0
        for entry in entries:
            short = _REGION.fullmatch(entry.strip()) if isinstance(entry, str) else None
            readings = [list(short.groups()[:3])] if short else _readings(entry, _SEPARATORS).values()
            fields = max(readings, key=lambda fields: sum(_position(field) >= 0 for field in fields[1:3]))
            bounds = [_position(field) for field in fields[1:3]]
            heading = path and not count and not any(field[:1].isdecimal() for field in fields[1:3])
            if not fields or fields[0].startswith("#") or heading:
                continue
            if len(bounds) < 2 or not 0 <= bounds[0] <= bounds[1]:
                raise InputError(
                    f"{str(entry)[:80]!r} in {path or 'the list'} is not a region. Give a chromosome, then a start "
                    "and an end in base pairs, such as: 6 25000000 35000000"
                )
            count += 1
            number = _position(fields[0])  # A data frame may have turned chromosome 6 into 6.0.
            yield plain_chromosome(fields[0]) if number < 0 else str(number), bounds[0] + zero_based, bounds[1]
        if path and not count:
            raise InputError(f"{path} lists no region. Give a chromosome, a start and an end on each line.")


def is_region(text: str) -> bool:
    """Whether `text` spells out a region, rather than naming a file."""
    return _REGION.fullmatch(text) is not None


def _position(text: str) -> int:
    """A whole number, also as R and spreadsheets write it (4.8e+07, 48,000,000), or else −1."""
    try:
        number = float(re.sub(r",(?=\d{3}\b)", "", text))
    except ValueError:
        return -1
    return int(min(number, _LAST_POSITION)) if number.is_integer() else -1


def _names(labels: Labels, noun: str, option: str) -> np.ndarray:
    if labels.names is None:
        raise InputError(f"The input has no {noun} names, so {option} cannot be used. In Python, use source.select.")
    return labels.names


def _parts(listed: Listed) -> Iterator[tuple[Path | None, list[Any]]]:
    """The entries of each file, and then those that were given themselves."""
    listed = listed.to_numpy() if hasattr(listed, "to_numpy") else listed  # A data frame's rows, not its headings.
    items = [Path(listed)] if isinstance(listed, str | os.PathLike) else list(listed)
    if items and isinstance(items[0], bool | np.bool_):
        raise TypeError("A list for a filter holds names, not a mask. For a mask, use source.select.")
    for path in (Path(item).expanduser() for item in items if isinstance(item, os.PathLike)):
        try:
            text = path.read_text("utf-8-sig")
        except OSError as error:
            raise InputError(f"Cannot read the list {path}: {error.strerror}.") from error
        except UnicodeError:
            text = "\0"
        if "\0" in text:
            raise InputError(f"{path} is not UTF-8 text. Save it as that: in a spreadsheet, as CSV UTF-8.")
        yield path, [line for line in text.splitlines() if line.strip(_SEPARATORS)]
    given = (item for item in items if not isinstance(item, os.PathLike))
    yield None, [tuple(map(str, x)) if isinstance(x, tuple | list | np.ndarray) else str(x) for x in given]


def _readings(entry: str | tuple[str, ...], separators: str) -> dict[str, list[str]]:
    """The fields of a line under each of `separators` that it has. A space stands for any run of spaces and tabs."""
    if isinstance(entry, tuple):
        return {" ": list(entry)}
    readings = {}
    for separator in (s for s in separators if s in entry or s == separators[-1]):
        line = " ".join(entry.split()) if separator == " " else entry
        try:
            fields = next(csv.reader([line], delimiter=separator)) if '"' in line else line.split(separator)
        except csv.Error:
            fields = [line]
        readings[separator] = [field.strip() for field in fields]
    return readings


def _words(entry: str | tuple[str, ...]) -> list[str]:
    """What a line could mean as IDs. An ID may itself hold a comma or a semicolon."""
    words = list(entry) if isinstance(entry, tuple) else entry.replace('"', " ").split()
    for word in words[:]:
        if "," in word or ";" in word:
            words += word.split(";" if ";" in word and "," not in word else ",")
    return words


def _header(entry: str | tuple[str, ...]) -> tuple[str, tuple[int | None, int, int]] | None:
    """If the line has headings: its separator, and the column of FID, that of IID and the number of columns."""
    for separator, fields in _readings(entry, _SEPARATORS).items():
        names = [field.upper().removeprefix("#").replace(" ", "_") for field in fields]
        for heading in _IID_HEADINGS:
            if heading in names:
                return separator, (names.index("FID") if "FID" in names else None, names.index(heading), len(names))
    return None
