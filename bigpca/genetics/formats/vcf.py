"""VCF and BCF, read by cyvcf2.

They can only be read from the start, so opening one decodes it whole, into a scratch file of 2-bit codes.
"""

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
from bigpca.genetics.formats.bed import PackedFile, left_out_notes, no_variants_error, packed_width
from bigpca.genetics.formats.plink_tables import (
    AFTER_READING,
    LONGEST_LINE,
    VARIANT_COLUMNS,
    check_unique,
    declared_autosomes,
)
from bigpca.io.labels import Labels, extend
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.io.scratch import ScratchArray, ScratchFile
from bigpca.io.source import Source
from bigpca.io.streams import with_progress
from bigpca.notes import Note

_VARIANTS_AT_ONCE = 4096
_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")  # An empty block.
_SILENT, _ERRORS, _WARNINGS = 0, 1, 3  # Levels of htslib's log. The last is its default.
_UNSEEN_ALLELE = ("<*>", "<NON_REF>", "<X>")  # Callers put one last in ALT, for the alleles that they did not see.
_MISSING, _PADDING = -1, -2  # The allele numbers of "." and of what lies beyond a call's ploidy.

_Variant = tuple[str, str, int, str, str]  # The values of `VARIANT_COLUMNS`.


def open_file(location: Location, limits: ReadLimits) -> Source:
    """Decode the biallelic variants of a VCF or BCF file. A URL is downloaded first."""
    cyvcf2 = optional("cyvcf2", "genetics", f"Reading {location.name}")
    download = None if location.local else _download(location)
    path = (download.location if download else location).path
    _check_not_truncated(path, location)
    with open(path, "rb", buffering=0) as file:  # Its position tells how far htslib has read.
        try:
            with _log_level(cyvcf2, _SILENT):  # htslib complains of PLINK's ##chrSet line, and drops it.
                reader = cyvcf2.VCF(file.fileno())
            autosomes = _read_autosomes(path)
        except Exception as error:  # cyvcf2 raises no narrower class.
            raise InputError(
                f"{location} is not a VCF or BCF file, or its header is damaged. A VCF starts with ##fileformat=VCF, "
                "and has tabs between its columns."
            ) from error
        # htslib warns of each contig, filter and field that the header lacks, all of which it reads.
        with closing(reader), _log_level(cyvcf2, _ERRORS):
            return _decode(reader, file, location, limits).with_metadata(autosomes=autosomes)


def _download(location: Location) -> ScratchFile:
    """Make a local copy, because htslib knows nothing of `storage_options`."""
    copy = ScratchFile()
    with location.open() as remote, open(copy.location.path, "r+b") as file:
        shutil.copyfileobj(remote, file, 16_000_000)
    return copy


def _check_not_truncated(path: str, location: Location) -> None:
    """Refuse the cuts that htslib reads past: between two compressed blocks, or within the last call of plain text."""
    with open(path, "rb") as file:
        start = file.read(16)
        file.seek(max(0, os.path.getsize(path) - 4096))
        end = file.read()
    is_bgzf = start[:4] == _BGZF_END[:4] and start[12:14] == b"BC"
    if is_bgzf and not end.endswith(_BGZF_END):
        raise InputError(f"{location} is truncated: it lacks bgzip's end-of-file block. Copy or write it again.")
    last_call = end.rpartition(b"\t")[2]
    if start.startswith(b"##") and not end.endswith(b"\n") and b"/" not in last_call and b"|" not in last_call:
        raise InputError(f"{location} is truncated: it ends within a line. Copy or write it again.")


@contextmanager
def _log_level(cyvcf2: Any, level: int) -> Iterator[None]:
    """Limit what htslib prints by itself, within the block."""
    cyvcf2.cyvcf2.set_htslib_log_level(level)
    try:
        yield
    finally:
        cyvcf2.cyvcf2.set_htslib_log_level(_WARNINGS)


def _read_autosomes(path: str) -> int | None:
    """The count of autosomes that ##chrSet declares. A BCF file holds the text of a VCF's header, after nine bytes."""
    with open(path, "rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == _BGZF_END[:2] else raw
        while (line := file.readline(LONGEST_LINE)) and not line.startswith(b"#CHROM"):
            if line.startswith(b"##chrSet="):
                return declared_autosomes(line.decode(errors="replace"))
    return None


def _decode(reader: Any, file: IO[bytes], location: Location, limits: ReadLimits) -> Source:
    """Pack the calls of all records into a scratch file, and return the labelled source that reads it."""
    samples = Labels.named(reader.samples, "IID")
    n = len(samples["IID"])
    if not n:
        raise InputError(f"{location} lists sites and no samples. Give a file with genotypes.")
    check_unique(samples, location)
    limits.later = AFTER_READING
    scratch, space = ScratchFile(), Workspace()
    records = _Records(reader, location)
    columns: dict[str, np.ndarray] = {}
    m = 0
    batches = records.batches(min(_VARIANTS_AT_ONCE, max(1, CALLS_AT_ONCE // n)))
    for batch in with_progress(batches, file, location, limits):
        variants, calls = zip(*batch, strict=True)
        codes = np.zeros((len(batch), packed_width(n)), np.uint8)
        pack_counts(_alt_counts(variants, calls, samples, location), codes, space)
        scratch.write_at(m * packed_width(n), codes)
        extend(columns, dict(zip(VARIANT_COLUMNS, np.array(variants, object).T, strict=True)), limits)
        m += len(batch)
    if not m:
        raise no_variants_error(location, records.notes())
    source = PackedFile(ScratchArray(scratch, (m, packed_width(n)), np.dtype(np.uint8)), n)
    return source.with_metadata(samples, Labels(columns, "ID"), files=(location,)).with_notes(*records.notes())


def _alt_counts(
    variants: tuple[_Variant, ...], calls: tuple[np.ndarray, ...], samples: Labels, location: Location
) -> np.ndarray:
    """The (variants, samples) ALT counts of each variant's (samples, ploidy) allele numbers in `calls`."""
    ploidy = max(2, *(call.shape[1] for call in calls))
    # Ploidy is the slowest axis in memory, so that each of a call's alleles is contiguous over the samples.
    alleles = np.full((ploidy, len(calls), len(calls[0])), _PADDING, np.int16).transpose(1, 2, 0)
    for row, call in zip(alleles, calls, strict=True):
        row.T[: call.shape[1]] = call.T
    counts, invalid = count_alt(alleles)
    if invalid.any():
        variant, sample = np.argwhere(invalid)[0]
        _, chromosome, position, _, _ = variants[variant]
        text = "/".join(str(allele) if allele >= 0 else "." for allele in alleles[variant, sample] if allele > _PADDING)
        raise InputError(
            f"{location} has the call {text} for {samples['IID'][sample]!r} at {chromosome}:{position}. "
            "Calls must be haploid or diploid, and of the variant's own alleles."
        )
    return counts


class _Records:
    """Reads the biallelic records of a cyvcf2 reader, and counts what it leaves out or changes."""

    def __init__(self, reader: Any, location: Location) -> None:
        self.reader, self.location = reader, location
        self.multiallelic = 0
        self.reference_blocks = 0
        self.uncovered = 0  # The 0/0 calls without a read, which some versions of GATK write for "no data".

    def notes(self) -> list[Note]:
        notes = left_out_notes(self.multiallelic)
        if self.reference_blocks:
            notes.append(Note("Left out {count} of a gVCF.", "change", self.reference_blocks, "reference block"))
        if self.uncovered:
            notes.append(Note("Took {count} of 0/0 with DP=0 as missing.", "change", self.uncovered, "call"))
        return notes

    def batches(self, size: int) -> Iterator[list[tuple[_Variant, np.ndarray]]]:
        """Yield lists of up to `size` variants, each with its (samples, ploidy) allele numbers."""
        records = self._biallelic()
        while batch := list(islice(records, size)):
            yield batch

    def _biallelic(self) -> Iterator[tuple[_Variant, np.ndarray]]:
        last = "its header"
        try:
            for record in self.reader:
                if not record.CHROM:  # htslib refuses some empty lines, and makes records of others.
                    raise ValueError("empty line")
                last = f"{record.CHROM}:{record.POS}"
                alt, fields = record.ALT, record.FORMAT
                if "GT" not in fields:
                    raise InputError(
                        f"{self.location} has no genotypes (GT) at {last}. If it is not truncated and holds dosages, "
                        "convert it: plink2 --vcf FILE dosage=DS --make-pgen"
                    )
                has_unseen = bool(alt) and alt[-1] in _UNSEEN_ALLELE
                if has_unseen:
                    alt = alt[:-1]
                if len(alt) > 1:
                    self.multiallelic += 1
                elif not alt and record.end > record.start + len(record.REF):
                    self.reference_blocks += 1  # Its first site alone would make a file of variant sites look complete.
                else:
                    calls = record.genotype.array()[:, :-1]  # The last column is the phase.
                    if "DP" in fields:
                        self._drop_uncovered(calls, record.format("DP"))
                    if has_unseen:
                        calls = np.where(calls == len(alt) + 1, _MISSING, calls)
                    yield (record.ID or ".", record.CHROM, record.POS, record.REF, alt[0] if alt else "."), calls
        except InputError:
            raise
        except Exception as error:  # cyvcf2 raises no narrower class.
            raise InputError(
                f"{self.location} is damaged or truncated after {last}. Copy it again, or correct the next line: a VCF "
                "has a call for every sample, and no empty lines or trailing spaces."
            ) from error

    def _drop_uncovered(self, calls: np.ndarray, depths: np.ndarray | None) -> None:
        """Make the 0/0 `calls` of depth 0 missing, in place. Depths are text if the header does not declare them."""
        if depths is None:
            return
        uncovered = depths.reshape(len(calls), -1)[:, 0] == ("0" if depths.dtype.kind == "U" else 0)
        if uncovered.any():
            uncovered &= count_alt(calls)[0] == 0
            calls[uncovered] = _MISSING
            self.uncovered += int(uncovered.sum())
