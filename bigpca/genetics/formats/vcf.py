"""VCF and BCF. Opening one decodes it whole, into a scratch file of 2-bit codes.

htslib, through cyvcf2, defines what a file means. It reads the header, small files, and all that the fast paths in
`vcf_parsers` do not list.
"""

from __future__ import annotations

import io
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from typing import IO, TYPE_CHECKING, Any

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
from bigpca.io.splitting import BGZF_END, Piece, Unlisted, is_bgzf, open_contents, split_bgzf, split_lines
from bigpca.io.streams import in_order, with_progress
from bigpca.notes import Note
from bigpca.resources import MB

if TYPE_CHECKING:
    from bigpca.genetics.formats.vcf_parsers import ParsedPiece

_VARIANTS_AT_ONCE = 4096
_TEXT_START, _BCF_START = b"##fileformat=VCF", b"BCF\2\2"
_SMALL_FILE = 200_000  # Bytes. htslib has read such a file before Numba is loaded.
_PROCESS_BYTES = 450 * MB  # With less, a fit needs the memory that loading Numba before the plan would take.
_THREAD_BYTES = 48 * MB, 200  # What a thread of the fast path may hold: a fixed part, and bytes a sample.
_SILENT, _ERRORS, _WARNINGS = 0, 1, 3  # Levels of htslib's log. The last is its default.
_UNSEEN_ALLELE = ("<*>", "<NON_REF>", "<X>")  # Callers put one last in ALT, for the alleles that they did not see.
_MISSING, _PADDING = -1, -2  # The allele numbers of "." and of what lies beyond a call's ploidy.

_Variant = tuple[str, str, int, str, str]  # The values of `VARIANT_COLUMNS`.
_Batch = list[tuple[_Variant, np.ndarray]]  # Variants, each with its (samples, ploidy) allele numbers.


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
            return _decode(cyvcf2, reader, file, location, limits).with_metadata(autosomes=autosomes)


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
    if is_bgzf(start) and not end.endswith(BGZF_END):
        raise InputError(f"{location} is truncated: it lacks bgzip's end-of-file block. Copy or write it again.")
    last_call = end.rpartition(b"\t")[2]
    if start.startswith(b"##") and not end.endswith(b"\n") and b"/" not in last_call and b"|" not in last_call:
        raise InputError(f"{location} is truncated: it ends within a line. Copy or write it again.")


@contextmanager
def _log_level(cyvcf2: Any, level: int, then: int = _WARNINGS) -> Iterator[None]:
    """Limit what htslib prints by itself, within the block."""
    cyvcf2.cyvcf2.set_htslib_log_level(level)
    try:
        yield
    finally:
        cyvcf2.cyvcf2.set_htslib_log_level(then)


def _read_autosomes(path: str) -> int | None:
    """The count of autosomes that ##chrSet declares. A BCF file holds the text of a VCF's header, after nine bytes."""
    with open_contents(path) as file:
        while (line := file.readline(LONGEST_LINE)) and not line.startswith(b"#CHROM"):
            if line.startswith(b"##chrSet="):
                return declared_autosomes(line.decode(errors="replace"))
    return None


def _read_text_header(path: str) -> bytes | None:
    """The lines of a VCF up to and with that of #CHROM, or None if the file is not VCF text."""
    with open_contents(path) as file:
        lines = [file.readline(LONGEST_LINE)]
        if not lines[0].startswith(_TEXT_START):
            return None
        while lines[-1].startswith(b"##"):
            lines.append(file.readline())
    return b"".join(lines) if lines[-1].startswith(b"#CHROM") else None


def _decode(cyvcf2: Any, reader: Any, file: IO[bytes], location: Location, limits: ReadLimits) -> Source:
    """Pack the calls of all records into a scratch file, and return the labelled source that reads it."""
    samples = Labels.named(reader.samples, "IID")
    n = len(samples["IID"])
    if not n:
        raise InputError(f"{location} lists sites and no samples. Give a file with genotypes.")
    check_unique(samples, location)
    limits.later = AFTER_READING
    room = limits.budget - (_PROCESS_BYTES + limits.labels if limits.whole_process else limits.labels)
    threads = min(limits.threads, room // (_THREAD_BYTES[0] + n * _THREAD_BYTES[1]))
    if os.path.getsize(file.name) <= _SMALL_FILE:
        with suppress(Unlisted), open_contents(file.name) as contents:
            if contents.readline(LONGEST_LINE).startswith(_TEXT_START):
                _declare_contigs(reader, contents)
    elif threads > 0:
        counted = limits.labels
        with suppress(Unlisted):  # htslib then reads the file, and says what is wrong with it.
            if header := _read_text_header(file.name):
                decoder = _TextDecoder(samples, location, limits, cyvcf2, header)
                decoder.read_pieces(file.name, _format_types(reader), threads)
                return decoder.source()
            return _decode_binary(_Decoder(samples, location, limits), reader, file.name, threads)
        limits.labels = counted
    whole = _Decoder(samples, location, limits)
    whole.append_batches(with_progress(whole.batches(reader), file, location, limits))
    return whole.source()


def _decode_binary(decoder: _Decoder, reader: Any, path: str, threads: int) -> Source:
    """Decode a compressed BCF by the fast path, which inflates on all threads and parses on this one."""
    with open_contents(path) as contents:
        start = contents.read(len(_BCF_START) + 4)  # The length of the header's text comes next.
    if not start.startswith(_BCF_START) or _format_types(reader).get("DP", "Integer") != "Integer":
        raise Unlisted
    from bigpca.genetics.formats.vcf_parsers import RecordParser  # Loads Numba.

    parser = RecordParser(decoder.n, _numbers(reader, "CONTIG"), _numbers(reader, "FORMAT"))
    with open(path, "rb", buffering=0) as file:
        pieces = split_bgzf(file, len(start) + int.from_bytes(start[-4:], "little"), parser.piece_bytes)
        with closing(with_progress(pieces, file, decoder.location, decoder.limits)) as shown:
            in_order(shown, Piece.read, lambda data: decoder.append_piece(parser.parse(data)), threads)
    if parser.unfinished:
        raise Unlisted
    return decoder.source()


def _numbers(reader: Any, kind: str) -> dict[str, int]:
    """The number by which the records of a BCF refer to each contig or field of this `kind`."""
    lines = (line.info(extra=True) for line in reader.header_iter() if line.type == kind)
    return {line["ID"]: int(line[b"IDX"]) for line in lines}


def _declare_contigs(reader: Any, lines: Iterable[bytes]) -> None:
    """Add the contigs of `lines` to the header. cyvcf2 may crash on a damaged line that brings up a new contig."""
    for name in {line.partition(b"\t")[0].rstrip(b"\r\n") for line in lines if not line.startswith(b"##")}:
        with suppress(Exception):  # htslib refuses the line too. cyvcf2 raises no narrower class.
            reader.add_to_header(f"##contig=<ID={name.decode()}>")


def _format_types(reader: Any) -> dict[str, str]:
    """The type that the header declares for each FORMAT field."""
    lines = (line.info() for line in reader.header_iter() if line.type == "FORMAT")
    return {line["ID"]: line.get("Type", "") for line in lines}


class _Decoder:
    """Collects the codes of variants in a scratch file, and their labels in memory."""

    def __init__(self, samples: Labels, location: Location, limits: ReadLimits) -> None:
        self.samples, self.location, self.limits = samples, location, limits
        self.n, self.m = len(samples["IID"]), 0
        self.scratch, self.space = ScratchFile(), Workspace()
        self.records = _Records(location)
        self.columns: dict[str, np.ndarray] = {}

    def append(self, codes: np.ndarray, labels: dict[str, np.ndarray]) -> None:
        self.scratch.write_at(self.m * packed_width(self.n), codes)
        extend(self.columns, {name: labels[name] for name in VARIANT_COLUMNS}, self.limits)
        self.m += len(codes)

    def append_piece(self, piece: ParsedPiece) -> None:
        self.limits.compiler_loaded = True
        self.append(piece.codes, piece.labels)
        self.records.multiallelic += piece.multiallelic
        self.records.reference_blocks += piece.reference_blocks
        self.records.uncovered += piece.uncovered

    def batches(self, reader: Any) -> Iterator[_Batch]:
        """Yield the biallelic records of a cyvcf2 reader, some at a time."""
        records = self.records.biallelic(reader)
        while batch := list(islice(records, min(_VARIANTS_AT_ONCE, max(1, CALLS_AT_ONCE // self.n)))):
            yield batch

    def append_batches(self, batches: Iterator[_Batch]) -> None:
        for batch in batches:
            variants, calls = zip(*batch, strict=True)
            codes = np.zeros((len(batch), packed_width(self.n)), np.uint8)
            pack_counts(_alt_counts(variants, calls, self.samples, self.location), codes, self.space)
            self.append(codes, dict(zip(VARIANT_COLUMNS, np.array(variants, object).T, strict=True)))

    def source(self) -> Source:
        """The labelled source of all that has been appended."""
        notes = self.records.notes()
        if not self.m:
            raise no_variants_error(self.location, notes)
        source = PackedFile(ScratchArray(self.scratch, (self.m, packed_width(self.n)), np.dtype(np.uint8)), self.n)
        return source.with_metadata(self.samples, Labels(self.columns, "ID"), files=(self.location,)).with_notes(*notes)


class _TextDecoder(_Decoder):
    """Decodes the lines that follow `header` by the fast path, and gives those that it leaves to htslib."""

    def __init__(self, samples: Labels, location: Location, limits: ReadLimits, cyvcf2: Any, header: bytes) -> None:
        super().__init__(samples, location, limits)
        self.cyvcf2, self.header = cyvcf2, header
        self.last_line = b""

    def read_pieces(self, path: str, types: dict[str, str], threads: int) -> None:
        from bigpca.genetics.formats.vcf_parsers import LineParser  # Loads Numba.

        parser = LineParser(self.n, types)
        with open(path, "rb", buffering=0) as file:
            pieces = split_lines(file, len(self.header), parser.piece_bytes)
            with closing(with_progress(pieces, file, self.location, self.limits)) as shown:
                in_order(shown, parser.parse, self.append_piece, threads)

    def append_piece(self, piece: ParsedPiece) -> None:
        super().append_piece(piece)
        self.last_line = piece.last_line or self.last_line
        if piece.rest:
            self._append_lines(piece.rest)
            self.last_line = bytes(piece.rest[piece.rest.rfind(b"\n", 0, -1) + 1 :])

    def _append_lines(self, lines: bytes | bytearray) -> None:
        """Have htslib read `lines` as a VCF of their own. The line before them goes first, for errors to name."""
        excerpt, start = ScratchFile(), self.header + self.last_line
        excerpt.write_at(0, np.frombuffer(start, np.uint8))
        excerpt.write_at(len(start), np.frombuffer(lines, np.uint8))
        with _log_level(self.cyvcf2, _SILENT, then=_ERRORS):
            reader = self.cyvcf2.VCF(excerpt.location.path)
        with closing(reader):
            _declare_contigs(reader, io.BytesIO(self.last_line + lines))
            if self.last_line:
                self.records.note_place(next(reader))
            self.append_batches(self.batches(reader))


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

    def __init__(self, location: Location) -> None:
        self.location = location
        self.last = "its header"  # The last place that could be read.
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

    def note_place(self, record: Any) -> None:
        self.last = f"{record.CHROM}:{record.POS}"

    def biallelic(self, reader: Any) -> Iterator[tuple[_Variant, np.ndarray]]:
        """Yield each biallelic variant with its (samples, ploidy) allele numbers."""
        try:
            for record in reader:
                if not record.CHROM:  # htslib refuses some empty lines, and makes records of others.
                    raise ValueError("empty line")
                self.note_place(record)
                alt, fields = record.ALT, record.FORMAT
                if "GT" not in fields:
                    raise InputError(
                        f"{self.location} has no genotypes (GT) at {self.last}. If it is not truncated and holds "
                        "dosages, convert it: plink2 --vcf FILE dosage=DS --make-pgen"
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
                f"{self.location} is damaged or truncated after {self.last}. Copy it again, or correct the next line: "
                "a VCF has a call for every sample, and no empty lines or trailing spaces."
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
