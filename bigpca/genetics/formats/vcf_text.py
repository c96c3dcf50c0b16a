"""The fast path for the text of a VCF: pieces of the file are inflated and parsed on all threads.

`bigpca.blocks.kernels.vcf` lists the lines that it takes. The rest of a piece is left to htslib.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bigpca.blocks.base import Workspace
from bigpca.blocks.kernels import vcf as kernel
from bigpca.genetics.formats.bed import packed_width
from bigpca.io.labels import TEXT
from bigpca.io.splitting import InflatedPiece, Piece

_LABELS = {"ID": kernel.ID, "CHROM": kernel.CHROM, "REF": kernel.REF, "ALT": kernel.ALT}
_LABEL_BYTES = 32  # Longer labels are made one at a time.
_TYPES = {"String": kernel.TEXT, "Character": kernel.TEXT, "Integer": kernel.INTEGER, "Float": kernel.FLOAT}
_LINES_AT_ONCE = 16_384
_PIECE_BYTES = 16_000_000


@dataclass(frozen=True)
class ParsedPiece:
    """The `codes` and `labels` of the biallelic records at the start of a piece, and counts for the notes.

    `last_line` is the last line that was parsed, if any, and `rest` is the piece from its first unlisted line on.
    """

    codes: np.ndarray
    labels: dict[str, np.ndarray]
    multiallelic: int
    uncovered: int
    last_line: bytes
    rest: bytearray


class LineParser:
    """Parses the lines of a VCF of so many `samples`, whose header gives its FORMAT fields these `types`."""

    def __init__(self, samples: int, types: dict[str, str]) -> None:
        self.samples = samples
        self.shortest_line = 2 * samples + 19
        self.piece_bytes = min(_PIECE_BYTES, _LINES_AT_ONCE * self.shortest_line)
        self.keys = np.array([key.encode() for key in types], "S")[:, None].view(np.uint8)
        self.types = np.array([_TYPES.get(name, kernel.OTHER) for name in types.values()], np.int64)

    def parse(self, piece: Piece | InflatedPiece, space: Workspace) -> ParsedPiece:
        """Read and parse `piece`. The result's codes live in `space`."""
        most = piece.size // self.shortest_line + 2
        codes = space.array("codes", (most, packed_width(self.samples)), np.uint8)
        positions = space.array("positions", (most,), np.int64)
        labels = space.array("labels", (len(_LABELS), most, _LABEL_BYTES), np.uint8)
        spans = space.array("spans", (len(_LABELS), most, 2), np.int64)
        counts = np.zeros(3, np.int64)
        long_labels = []
        last_line, rest = b"", bytearray()
        for lines in piece.lines(space):
            if rest:
                rest += lines.data
                continue
            first = counts[kernel.ROWS]
            start, end = kernel.parse_lines(
                lines, self.keys, self.types, self.samples, codes, positions, labels, spans, counts
            )
            last_line = lines[start:end].tobytes() or last_line
            rest += lines[end:].data
            new = spans[:, first : counts[kernel.ROWS]]
            for column, row in zip(*np.nonzero(new[..., 1] - new[..., 0] > _LABEL_BYTES), strict=True):
                long_labels.append((column, first + row, lines[slice(*new[column, row])].tobytes().decode()))
        rows = counts[kernel.ROWS]
        texts = labels[:, :rows].view(f"S{_LABEL_BYTES}")[..., 0].astype(TEXT)
        for column, row, label in long_labels:
            texts[column, row] = label
        columns = {name: texts[column] for name, column in _LABELS.items()} | {"POS": positions[:rows]}
        multiallelic, uncovered = int(counts[kernel.MULTIALLELIC]), int(counts[kernel.UNCOVERED])
        return ParsedPiece(codes[:rows], columns, multiallelic, uncovered, last_line, rest)
