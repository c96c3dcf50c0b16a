"""PLINK 1 genotypes, a .bed file with its .bim and .fam; and the base of all sources that give its 2-bit codes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bigpca.blocks.base import EVERY, FEATURES, FLOAT32, Block, Workspace, ceil_div
from bigpca.errors import InputError
from bigpca.genetics.formats.plink_tables import read_samples, read_variants, sibling
from bigpca.io.arrays.base import PlainArray
from bigpca.io.labels import Labels
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.io.metadata import Storage, Tile, Traits
from bigpca.io.source import Source
from bigpca.notes import Note

_MAGIC = b"\x6c\x1b\x01"
_SAMPLE_MAJOR_MAGIC = b"\x6c\x1b\x00"


def open_file(location: Location, limits: ReadLimits) -> Source:
    """Open the set of files of which `location` is the .bed, the .bim or the .fam."""
    bed, bim, fam = (sibling(location, suffix) for suffix in (".bed", ".bim", ".fam"))
    if not bed.exists():
        raise InputError(f"{bed} is missing. PLINK genotypes are a .bed file with its .bim and .fam beside it.")
    with bed.open() as file:
        magic = file.read(len(_MAGIC))
    if magic == _SAMPLE_MAJOR_MAGIC:
        raise InputError(f"{bed} is in the old sample-major order. Rewrite it with: plink2 --bfile ... --make-bed")
    if magic != _MAGIC:
        raise InputError(f"{bed} is not a PLINK .bed file: it does not start with the bytes 6c 1b 01. Copy it again.")
    samples, variants = read_samples(fam, limits), read_variants(bim, limits)
    n, m = len(samples["IID"]), len(variants["ID"])
    expected = len(_MAGIC) + m * packed_width(n)
    if bed.size() != expected:
        raise InputError(
            f"{bed} has {bed.size():,} bytes, but the {n:,} samples in {fam.name} and {m:,} variants in {bim.name} "
            f"need {expected:,}. One of the files is truncated or belongs to another data set. Copy them again."
        )
    if n % 4 and _padding_varies(bed, n, m):
        raise InputError(
            f"{bed} holds calls of more samples than the {n:,} in {fam.name}, so names would be given to the wrong "
            "ones. Restore the .fam; to leave samples out, use --remove. If the .fam is right, rewrite the files with: "
            "plink2 --bfile ... --make-bed"
        )
    codes = PlainArray(bed, len(_MAGIC), (m, packed_width(n)), np.dtype(np.uint8))
    source = PackedFile(codes, n).with_metadata(samples, files=(bed, bim, fam))
    return usable_variants(source, variants, multiallelic=np.zeros(m, bool))


def _padding_varies(bed: Location, samples: int, variants: int) -> bool:
    """Whether the spare bits that end each variant differ among the first variants, which means that they are calls."""
    width = packed_width(samples)
    start = bed.read(len(_MAGIC), width * min(variants, 100, 1 + 4_000_000 // width)) or b""
    return len({byte >> 2 * (samples % 4) for byte in start[width - 1 :: width]}) > 1


def packed_width(samples: int) -> int:
    """The bytes that one variant takes: four calls a byte, and each variant starts on a new byte."""
    return ceil_div(samples, 4)


def packed_storage(samples: int, variants: int) -> Storage:
    """The storage of 2-bit codes that are read a whole variant at a time."""
    return Storage((samples, variants), FLOAT32, (samples, 1), kind="packed", axes=(FEATURES,))


class PackedSource(Source):
    """Genotypes that are read as 2-bit codes, whole variants at a time. Subclasses write `fill`."""

    def fill(self, variants: slice, codes: np.ndarray, space: Workspace) -> None:
        """Write a row of `packed_width` bytes into `codes` for each of `variants`."""
        raise NotImplementedError

    def read(self, tile: Tile, space: Workspace) -> Block:
        from bigpca.blocks.packed import PackedBlock  # Numba is loaded only when genotypes are read.

        codes = space.array("read", (tile.shape[1], packed_width(self.shape[0])), np.uint8)
        self.fill(tile.columns, codes, space)
        return PackedBlock(codes, self.shape[0], space).take(tile.rows, EVERY)


class PackedFile(PackedSource):
    """The genotypes of so many `samples` in a file's `array` of bytes, which has a row for each variant."""

    def __init__(self, array: PlainArray, samples: int) -> None:
        self.array = array
        self.storage = replace(
            packed_storage(samples, array.shape[0]),
            chunk_shape=(samples, array.chunk_shape[0]),
            rate=array.rate,
            scratch=array.scratch,
        )
        self.traits = Traits(field="genotypes")

    def fill(self, variants: slice, codes: np.ndarray, space: Workspace) -> None:
        self.array.read((variants, slice(0, codes.shape[1])), codes, space)


def usable_variants(source: Source, variants: Labels, multiallelic: np.ndarray) -> Source:
    """`source` labelled with `variants`, less the multi-allelic and those that a negative position marks as deleted."""
    deleted = (variants["POS"] < 0) & ~multiallelic
    notes = left_out_notes(int(multiallelic.sum()), int(deleted.sum()))
    if not notes:
        return source.with_metadata(features=variants)
    keep = ~(multiallelic | deleted)
    if not keep.any():
        raise no_variants_error(source.traits.files[0] if source.traits.files else "The input", notes)
    return source.select(features=keep).with_metadata(features=variants.take(keep)).with_notes(*notes)


def left_out_notes(multiallelic: int, deleted: int = 0) -> list[Note]:
    """The notes on so many variants that a reader left out."""
    notes = []
    if multiallelic:
        notes.append(Note("Left out {count} with more than two alleles.", "change", multiallelic, "variant"))
    if deleted:
        notes.append(Note("Left out {count} with a negative position.", "change", deleted, "variant"))
    return notes


def no_variants_error(where: object, notes: list[Note]) -> InputError:
    """The refusal of an input that is left without variants, for the reasons in `notes`."""
    sentences = [f"{where} has no variant to use.", *map(str, notes), "Give a file with biallelic variants."]
    return InputError(" ".join(sentences))
