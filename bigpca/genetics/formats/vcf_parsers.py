"""The fast paths for VCF and BCF: pieces of a file become codes and labels, with no Python object for a record.

The kernels `bigpca.blocks.kernels.vcf` and `bigpca.blocks.kernels.bcf` list the records that they take.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass

import numpy as np

from bigpca.blocks.base import Workspace
from bigpca.blocks.kernels import bcf, vcf
from bigpca.genetics.formats.bed import packed_width
from bigpca.io.labels import TEXT
from bigpca.io.splitting import InflatedPiece, Piece, Unlisted

_LABELS = {"ID": vcf.ID, "CHROM": vcf.CHROM, "REF": vcf.REF, "ALT": vcf.ALT}
_LABEL_BYTES = 32  # Longer labels are made one at a time.
_TYPES = {"String": vcf.TEXT, "Character": vcf.TEXT, "Integer": vcf.INTEGER, "Float": vcf.FLOAT}
_RECORDS_AT_ONCE = 16_384
_PIECE_BYTES = 16_000_000


@dataclass(frozen=True)
class ParsedPiece:
    """The `codes` and `labels` of the biallelic records of a piece, and counts for the notes.

    For text, `last_line` is the last line that was parsed, if any, and `rest` is all from the first unlisted line on.
    """

    codes: np.ndarray
    labels: dict[str, np.ndarray]
    multiallelic: int
    reference_blocks: int
    uncovered: int
    last_line: bytes = b""
    rest: bytes | bytearray = b""


class _Rows:
    """The arrays in `space` that a kernel fills, with room for the `most` variants."""

    def __init__(self, most: int, samples: int, space: Workspace) -> None:
        self.codes = space.array("codes", (most, packed_width(samples)), np.uint8)
        self.positions = space.array("positions", (most,), np.int64)
        self.labels = space.array("labels", (len(_LABELS), most, _LABEL_BYTES), np.uint8)
        self.spans = space.array("spans", (len(_LABELS), most, 2), np.int64)
        self.counts = np.zeros(4, np.int64)
        self.outputs = self.codes, self.positions, self.labels, self.spans, self.counts
        self.long_labels: list[tuple[int, int, str]] = []
        self.count = 0

    def keep_long_labels(self, data: np.ndarray) -> None:
        """Copy the labels that were cut short, of the rows that a kernel has just filled from `data`."""
        new = self.spans[:, self.count : self.counts[vcf.ROWS]]
        for column, row in zip(*np.nonzero(new[..., 1] - new[..., 0] > _LABEL_BYTES), strict=True):
            self.long_labels.append((column, self.count + row, data[slice(*new[column, row])].tobytes().decode()))
        self.count = int(self.counts[vcf.ROWS])

    def parsed(self, last_line: bytes = b"", rest: bytes | bytearray = b"") -> ParsedPiece:
        texts = self.labels[:, : self.count].view(f"S{_LABEL_BYTES}")[..., 0].astype(TEXT)
        for column, row, label in self.long_labels:
            texts[column, row] = label
        labels = {name: texts[column] for name, column in _LABELS.items()} | {"POS": self.positions[: self.count]}
        multiallelic, blocks, uncovered = self.counts[[vcf.MULTIALLELIC, vcf.REFERENCE_BLOCKS, vcf.UNCOVERED]].tolist()
        return ParsedPiece(self.codes[: self.count], labels, multiallelic, blocks, uncovered, last_line, rest)


class LineParser:
    """Parses the lines of a VCF of so many `samples`, whose header gives its FORMAT fields these `types`."""

    def __init__(self, samples: int, types: dict[str, str]) -> None:
        self.samples = samples
        self.shortest = 2 * samples + 19
        self.piece_bytes = min(_PIECE_BYTES, _RECORDS_AT_ONCE * self.shortest)
        self.keys = np.array([key.encode() for key in types], "S")[:, None].view(np.uint8)
        self.types = np.array([_TYPES.get(name, vcf.OTHER) for name in types.values()], np.int64)

    def parse(self, piece: Piece | InflatedPiece, space: Workspace) -> ParsedPiece:
        """Read and parse `piece`. The result lives in `space`. Threads may do this at the same time."""
        rows = _Rows(piece.size // self.shortest + 2, self.samples, space)
        last_line, rest = b"", bytearray()
        for lines in piece.lines(space):
            end = 0
            if not rest:
                start, end = vcf.parse_lines(lines, self.keys, self.types, self.samples, *rows.outputs)
                rows.keep_long_labels(lines)
                last_line = lines[start:end].tobytes() or last_line
            rest += lines[end:].data
        return rows.parsed(last_line, rest)


class RecordParser:
    """Parses the records of a BCF of so many `samples`. `contigs` and `keys` give the header's numbers for its names.

    Only its length tells where a record ends, so pieces must come in order.
    """

    def __init__(self, samples: int, contigs: dict[str, int], keys: dict[str, int]) -> None:
        self.samples = samples
        self.shortest = samples + 38
        self.piece_bytes = min(_PIECE_BYTES // 4, _RECORDS_AT_ONCE * self.shortest)
        self.keys = keys.get("GT", -2), keys.get("DP", -2)
        self.numbers = np.array(sorted(contigs.values()), np.int64)
        self.names = np.array(sorted(contigs, key=contigs.__getitem__), TEXT)
        self.unfinished = bytearray()  # The start of a record that ends in a later piece.
        self.space = Workspace()

    def parse(self, data: np.ndarray) -> ParsedPiece:
        """Parse the records that end in `data`, or raise `Unlisted`. The result is valid until the next call."""
        rows = _Rows(len(data) // self.shortest + 2, self.samples, self.space)
        rows.labels[vcf.CHROM] = rows.spans[vcf.CHROM] = 0
        contigs = self.space.array("contigs", rows.positions.shape, np.int64)
        while self.unfinished and len(data) and (wanted := self._bytes_wanted()):
            self.unfinished += data[:wanted].data
            data = data[wanted:]
        if not self.unfinished or not self._bytes_wanted():
            for part in (np.frombuffer(self.unfinished, np.uint8), data):
                end = bcf.parse_records(part, *self.keys, self.samples, contigs, *rows.outputs)
                if end == vcf.UNLISTED:
                    raise Unlisted
                rows.keep_long_labels(part)
            self.unfinished = bytearray(data[end:].data)
        if not np.isin(contigs[: rows.count], self.numbers).all():
            raise Unlisted
        parsed = rows.parsed()
        parsed.labels["CHROM"] = self.names[np.searchsorted(self.numbers, contigs[: rows.count])]
        return parsed

    def _bytes_wanted(self) -> int:
        """How many more bytes complete the unfinished record, or else its lengths."""
        held = len(self.unfinished)
        lengths = struct.unpack_from("<II", self.unfinished) if held >= bcf.LENGTHS_BYTES else ()
        return bcf.LENGTHS_BYTES + sum(lengths) - held
