"""VCF and BCF, read by cyvcf2. They can only be read from the start, so they are decoded once, when opened."""

from __future__ import annotations

import gzip
import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import IO, Any

import numpy as np

from bigpca.blocks.base import Workspace
from bigpca.blocks.packing import CALLS_AT_ONCE, count_alt, pack_counts
from bigpca.errors import InputError, optional
from bigpca.genetics.formats.bed import PackedFile, left_out, none_left
from bigpca.genetics.formats.plink_tables import AFTER_READING, LONGEST_LINE, check_unique, declared_autosomes
from bigpca.io.labels import Labels, extend
from bigpca.io.limits import allowance
from bigpca.io.location import Location
from bigpca.io.scratch import ScratchArray, ScratchFile
from bigpca.io.source import Source
from bigpca.io.streams import with_progress
from bigpca.notes import Note

_VARIANTS_AT_ONCE = 4096
_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")  # An empty block.
_SILENT, _ERRORS, _WARNINGS = 0, 1, 3  # Levels of htslib's log. The last is its default.
_FIELDS = ("ID", "CHROM", "POS", "REF", "ALT")
_ANY_OTHER = ("<*>", "<NON_REF>", "<X>")  # Callers put one last in ALT, for the alleles that they did not see.


def open_file(location: Location) -> Source:
    cyvcf2 = optional("cyvcf2", "genetics", f"Reading {location.name}")
    download = None if location.local else _download(location)
    path = (download.location if download else location).path
    _check_end(path, location)
    with open(path, "rb", buffering=0) as file:  # It tells how far htslib has read.
        try:
            with _log_level(cyvcf2, _SILENT):  # It complains of PLINK's ##chrSet line, and drops it.
                reader = cyvcf2.VCF(file.fileno())
            autosomes = _autosomes(path)
        except Exception as error:  # cyvcf2 raises no narrower class.
            raise InputError(
                f"{location} is not a VCF or BCF file, or its header is damaged. A VCF starts with ##fileformat=VCF, "
                "and has tabs between its columns."
            ) from error
        # Its warnings are of each contig, filter and field that the header lacks, all of which it reads.
        with closing(reader), _log_level(cyvcf2, _ERRORS):
            return _decode(reader, file, location).described(autosomes=autosomes)


@contextmanager
def _log_level(cyvcf2: Any, level: int) -> Iterator[None]:
    """Limit what htslib prints by itself."""
    cyvcf2.cyvcf2.set_htslib_log_level(level)
    try:
        yield
    finally:
        cyvcf2.cyvcf2.set_htslib_log_level(_WARNINGS)


def _autosomes(path: str) -> int | None:
    """The count that ##chrSet declares. A BCF file holds the same text as a VCF's header, after nine bytes."""
    with open(path, "rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == _BGZF_END[:2] else raw
        for line in iter(lambda: file.readline(LONGEST_LINE), b""):
            if line.startswith(b"##chrSet="):
                return declared_autosomes(line.decode(errors="replace"))
            if line.startswith(b"#CHROM"):
                break
    return None


def _decode(reader: Any, file: IO[bytes], location: Location) -> Source:
    samples = Labels.named(reader.samples, "IID")
    if not (n := len(samples["IID"])):
        raise InputError(f"{location} lists sites and no samples. Give a file with genotypes.")
    check_unique(samples, location)
    allowance().later = AFTER_READING
    scratch, space, records = ScratchFile(), Workspace(), _Records(reader, location)
    columns: dict[str, np.ndarray] = {}
    biallelic, count = iter(records), min(_VARIANTS_AT_ONCE, max(1, CALLS_AT_ONCE // n))
    for batch in with_progress(iter(lambda: list(islice(biallelic, count)), []), file, location):
        labels, calls = zip(*batch, strict=True)
        alleles = np.full((max(2, *(call.shape[1] for call in calls)), len(calls), n), -2, np.int16).transpose(1, 2, 0)
        for row, call in zip(alleles, calls, strict=True):
            row.T[: call.shape[1]] = call.T
        counts, unfit = count_alt(alleles)
        if unfit.any():
            variant, sample = np.argwhere(unfit)[0]
            call = "/".join(str(allele) if allele >= 0 else "." for allele in alleles[variant, sample] if allele > -2)
            raise InputError(
                f"{location} has the call {call} for {reader.samples[sample]!r} at {labels[variant][1]}:"
                f"{labels[variant][2]}. Calls must be haploid or diploid, and of the variant's own alleles."
            )
        codes = np.zeros((len(counts), (n + 3) // 4), np.uint8)
        pack_counts(counts, codes, space)
        scratch.write_at(len(columns.get("ID", ())) * codes.shape[1], codes)
        extend(columns, dict(zip(_FIELDS, np.array(labels, object).T, strict=True)))
    notes = left_out(records.multiallelic)
    if records.blocks:
        notes += (Note("Left out {count} of a gVCF.", "change", records.blocks, "reference block"),)
    if records.uncovered:
        notes += (Note("Took {count} of 0/0 with DP=0 as missing.", "change", records.uncovered, "call"),)
    if not columns:
        raise none_left(location, notes)
    source = PackedFile(scratch.location, 0, n, len(columns["ID"]))
    source.array = ScratchArray(scratch, source.array.shape, source.array.dtype)
    return source.described(samples, Labels(columns, "ID"), files=(location,)).noted(*notes)


class _Records:
    """The `_FIELDS` and the (samples, ploidy) allele numbers of each biallelic record. The others are counted."""

    def __init__(self, reader: Any, location: Location) -> None:
        self.reader, self.location, self.multiallelic, self.blocks = reader, location, 0, 0
        self.uncovered = 0  # The 0/0 calls without a read, which some versions of GATK write for "no data".

    def __iter__(self) -> Iterator[tuple[tuple[Any, ...], np.ndarray]]:
        last = "its header"
        try:
            for record in self.reader:
                if not record.CHROM:  # htslib refuses some empty lines, and makes records of others.
                    raise ValueError("empty line")
                last, alt = f"{record.CHROM}:{record.POS}", record.ALT
                if "GT" not in (fields := record.FORMAT):
                    raise InputError(
                        f"{self.location} has no genotypes (GT) at {last}. If it is not truncated and holds dosages, "
                        "convert it: plink2 --vcf FILE dosage=DS --make-pgen"
                    )
                if open_ended := bool(alt) and alt[-1] in _ANY_OTHER:
                    alt = alt[:-1]
                if len(alt) > 1:
                    self.multiallelic += 1
                elif not alt and record.end > record.start + len(record.REF):
                    self.blocks += 1  # Its first site alone would make a file of variant sites look complete.
                else:
                    labels = record.ID or ".", record.CHROM, record.POS, record.REF, alt[0] if alt else "."
                    calls = record.genotype.array()[:, :-1]  # The last column is the phase.
                    if "DP" in fields:
                        self._drop_uncovered(calls, record.format("DP"))
                    yield labels, np.where(calls == len(alt) + 1, -1, calls) if open_ended else calls
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"{self.location} is damaged or truncated after {last}. Copy it again, or correct the next line: a VCF "
                "has a call for every sample, and no empty lines or trailing spaces."
            ) from error

    def _drop_uncovered(self, calls: np.ndarray, depths: np.ndarray | None) -> None:
        """Make the 0/0 `calls` of depth 0 missing. Depths are text if the header does not declare them."""
        if depths is None:
            return
        empty = depths.reshape(len(calls), -1)[:, 0] == ("0" if depths.dtype.kind == "U" else 0)
        if empty.any():
            empty &= count_alt(calls)[0] == 0
            calls[empty] = -1
            self.uncovered += int(empty.sum())


def _check_end(path: str, location: Location) -> None:
    """Refuse the cuts that htslib reads past: between two compressed blocks, or within the last call of plain text."""
    with open(path, "rb") as file:
        start = file.read(16)
        file.seek(max(0, os.path.getsize(path) - 4096))
        end = file.read()
    if start[:4] == _BGZF_END[:4] and start[12:14] == b"BC" and not end.endswith(_BGZF_END):
        raise InputError(f"{location} is truncated: it lacks bgzip's end-of-file block. Copy or write it again.")
    if start.startswith(b"##") and not end.endswith(b"\n") and not set(end.rpartition(b"\t")[2]) & set(b"/|"):
        raise InputError(f"{location} is truncated: it ends within a line. Copy or write it again.")


def _download(location: Location) -> ScratchFile:
    """A local copy: htslib knows nothing of `storage_options`."""
    copy = ScratchFile()
    with location.open() as remote, open(copy.location.path, "r+b") as file:
        shutil.copyfileobj(remote, file, 16_000_000)
    return copy
