"""The lists of samples, variants and regions that the filters take, from files or given directly.

Users make these files by hand, in R or in a spreadsheet, so lines may differ in their separators and their number of
fields. Each line is split in the way that gives the most names that the input has, or the most numbers.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bigpca.errors import InputError
from bigpca.io.labels import Labels, chromosome_runs, plain_chromosome
from bigpca.io.tables.delimited import split_line

# A file, or several entries: each a name, a tuple of fields, or a `Path` to a file.
Listed = str | os.PathLike[str] | Iterable[object]
_Entry = str | tuple[str, ...]  # A line or a name, or fields that were given apart.

_IID_HEADINGS = ("IID", "SAMPLE_ID", "SAMPLE_NAME", "SAMPLE", "ID")
_REGION = re.compile(r"(\S+):([\d,]+)-([\d,]+)(\s.*)?")
_SEPARATORS = "\t;, "
_LAST_POSITION = 2**53
_NAMES_AT_ONCE = 65_536  # Variant IDs that are Python strings at any one time.


class _Columns(NamedTuple):
    """Where a line of a list of samples has its FID and its IID, and the number of headings if the list has any."""

    fid: int | None
    iid: int
    headings: int = 0


def listed_samples(listed: Listed, samples: Labels, option: str) -> tuple[np.ndarray, int]:
    """A mask of the samples that `listed` names, and how many of its entries name none.

    An entry is an IID, or an FID and an IID and anything else. A header line can name other columns.
    """
    iids = _names(samples, "sample", option).tolist()
    has_fids = "FID" in samples.columns
    fids = samples["FID"].tolist() if has_fids else [None] * len(iids)
    known_iids, known_ids = set(iids), {*iids, *fids}
    wanted, example = set(), None
    for _, entries in _read(listed):
        for fid, iid, mentioned in _sample_entries(entries, known_iids, known_ids):
            wanted.add((fid if has_fids else None, iid))
            example = example or mentioned
    pairs = list(zip(fids, iids, strict=True))
    mask = np.array([(fid, iid) in wanted or (None, iid) in wanted for fid, iid in pairs])
    if example and not mask.any():
        raise InputError(
            f"The list for {option} mentions the sample {example!r}, but its first two columns are not the FID and IID "
            "of any sample. Give the IIDs alone, one a line, or head their column IID."
        )
    return mask, len(wanted.difference(pairs, ((None, iid) for iid in iids)))


def _sample_entries(
    entries: list[_Entry], iids: set[str], ids: set[str | None]
) -> Iterator[tuple[str | None, str, str | None]]:
    """Yield each entry's FID or None, its IID, and the first of its fields that is among `iids`, if any is.

    `iids` are the input's, and `ids` are those with its FIDs. A header counts only above the first known sample, and
    of several the last counts, since a title above it may look like one.
    """
    separators, header, past_header = _SEPARATORS, None, False
    for entry in entries:
        if header is None and isinstance(entry, str) and entry.strip() in iids:  # It may hold spaces.
            fields = [entry.strip()]
        else:
            fields = max(_splits(entry, separators).values(), key=lambda split: sum(field in ids for field in split))
        mentioned = next((field for field in fields if field in iids), None)
        past_header = past_header or bool(mentioned)
        found = None if past_header else _header(entry)
        if found:
            separators, header = found
        elif fields and (mentioned or not fields[0].startswith("#")):
            columns = header or (_Columns(fid=0, iid=1) if any(fields[1:]) else _Columns(fid=None, iid=0))
            if header and len(fields) == header.headings + 1 and fields[0].isdecimal():
                fields = fields[1:]  # R's row names have no heading.
            fields += [""] * (max(columns.fid or 0, columns.iid) + 1 - len(fields))
            yield None if columns.fid is None else fields[columns.fid], fields[columns.iid], mentioned


def _header(entry: _Entry) -> tuple[str, _Columns] | None:
    """The separator and the columns of a header line, or None if `entry` has no heading for IIDs."""
    for separator, fields in _splits(entry, _SEPARATORS).items():
        names = [field.upper().removeprefix("#").replace(" ", "_") for field in fields]
        for heading in _IID_HEADINGS:
            if heading in names:
                fid = names.index("FID") if "FID" in names else None
                return separator, _Columns(fid, names.index(heading), len(names))
    return None


def listed_variants(listed: Listed, variants: Labels, option: str) -> tuple[np.ndarray, int]:
    """A mask of the variants that `listed` names, and how many of its entries name none.

    As in PLINK, any word of a line may be an ID.
    """
    ids = _names(variants, "variant", option)
    entries = [entry for _, entries in _read(listed) for entry in entries]
    wanted = {word for entry in entries for word in _words(entry)}
    mask, found = np.empty(len(ids), bool), set()
    for start in range(0, len(ids), _NAMES_AT_ONCE):
        names = ids[start : start + _NAMES_AT_ONCE].tolist()
        mask[start : start + _NAMES_AT_ONCE] = [name in wanted for name in names]
        found.update(wanted.intersection(names))
    return mask, sum(entry not in found and found.isdisjoint(_words(entry)) for entry in entries)


def _words(entry: _Entry) -> list[str]:
    """All the IDs that an entry could mean. An ID may hold a comma or a semicolon, so such a word also counts whole."""
    words = list(entry) if isinstance(entry, tuple) else entry.replace('"', " ").split()
    for word in words.copy():
        if "," in word:
            words += word.split(",")
        elif ";" in word:
            words += word.split(";")
    return words


def _names(labels: Labels, noun: str, option: str) -> np.ndarray:
    if labels.names is None:
        raise InputError(f"The input has no {noun} names, so {option} cannot be used. In Python, use source.select.")
    return labels.names


def in_regions(listed: Listed, variants: Labels) -> np.ndarray:
    """A mask of the variants that lie in any of the regions `listed`."""
    if not {"CHROM", "POS"} <= variants.columns.keys():
        raise InputError("The input does not say where its variants lie, so regions cannot be excluded from it.")
    regions = defaultdict(list)
    for chromosome, first, last in _read_regions(listed):
        regions[chromosome].append((first, last))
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
            firsts, lasts = bounds[name]
            positions = variants["POS"][start:stop]
            mask[start:stop] = np.searchsorted(firsts, positions, "right") > np.searchsorted(lasts, positions)
    return mask


def is_region(text: str) -> bool:
    """Whether `text` spells out a region, rather than naming a file."""
    return _REGION.fullmatch(text) is not None


def _read_regions(listed: Listed) -> Iterator[tuple[str, int, int]]:
    """Yield each region's chromosome, and its first and last position counted from 1.

    An entry is `6 25000000 35000000` and anything else, or `6:25000000-35000000`. A file named .bed counts starts
    from 0, as that format does.
    """
    if isinstance(listed, str) and is_region(listed):
        listed = [listed]
    for path, entries in _read(listed):
        start_offset = 1 if path and path.suffix.lower() == ".bed" else 0
        any_found = False
        for entry in entries:
            fields = _region_fields(entry)
            is_heading = path and not any_found and not any(field[:1].isdecimal() for field in fields[1:3])
            if not fields or fields[0].startswith("#") or is_heading:
                continue
            bounds = [_whole_number(field) for field in fields[1:3]]
            if len(bounds) < 2 or not 0 <= bounds[0] <= bounds[1]:
                raise InputError(
                    f"{str(entry)[:80]!r} in {path or 'the list'} is not a region. Give a chromosome, then a start "
                    "and an end in base pairs, such as: 6 25000000 35000000"
                )
            any_found = True
            number = _whole_number(fields[0])  # A data frame may have turned chromosome 6 into 6.0.
            yield plain_chromosome(fields[0]) if number < 0 else str(number), bounds[0] + start_offset, bounds[1]
        if path and not any_found:
            raise InputError(f"{path} lists no region. Give a chromosome, a start and an end on each line.")


def _region_fields(entry: _Entry) -> list[str]:
    """The fields of a region, split so that as many as possible of the second and third are numbers."""
    if isinstance(entry, str) and (match := _REGION.fullmatch(entry.strip())):
        return list(match.groups()[:3])
    splits = _splits(entry, _SEPARATORS).values()
    return max(splits, key=lambda fields: sum(_whole_number(field) >= 0 for field in fields[1:3]))


def _whole_number(text: str) -> int:
    """The whole number in `text`, also as R and spreadsheets write it (4.8e+07, 48,000,000), or else −1."""
    try:
        number = float(re.sub(r",(?=\d{3}\b)", "", text))
    except ValueError:
        return -1
    return int(min(number, _LAST_POSITION)) if number.is_integer() else -1


def _read(listed: Listed) -> Iterator[tuple[Path | None, list[_Entry]]]:
    """Yield each file of `listed` with its lines, and then None with the entries that were given directly."""
    if hasattr(listed, "to_numpy"):
        listed = listed.to_numpy()  # A data frame's rows, not its headings.
    items = [Path(listed)] if isinstance(listed, str | os.PathLike) else list(listed)
    if items and isinstance(items[0], bool | np.bool_):
        raise TypeError("A list for a filter holds names, not a mask. For a mask, use source.select.")
    given: list[_Entry] = []
    for item in items:
        if isinstance(item, os.PathLike):
            path = Path(item).expanduser()
            yield path, [line for line in _read_text(path).splitlines() if line.strip(_SEPARATORS)]
        elif isinstance(item, tuple | list | np.ndarray):
            given.append(tuple(map(str, item)))
        else:
            given.append(str(item))
    yield None, given


def _read_text(path: Path) -> str:
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read the list {path}: {error.strerror}.") from error
    except UnicodeError:
        text = None
    if text is None or "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as that: in a spreadsheet, as CSV UTF-8.")
    return text


def _splits(entry: _Entry, separators: str) -> dict[str, list[str]]:
    """The fields of `entry` under each of `separators` that it holds, and always under the last of them.

    A space stands for any run of spaces and tabs.
    """
    if isinstance(entry, tuple):
        return {" ": list(entry)}
    splits = {}
    for separator in separators:
        if separator in entry or separator == separators[-1]:
            line = " ".join(entry.split()) if separator == " " else entry
            splits[separator] = [field.strip() for field in split_line(line, separator)]
    return splits
