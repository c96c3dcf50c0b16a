"""PLINK 1 genotypes: a .bed file with its .bim and .fam."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bigpca.blocks.base import EVERY, FEATURES, FLOAT32, Block, Workspace
from bigpca.errors import InputError
from bigpca.genetics.formats.plink_tables import read_samples, read_variants
from bigpca.io.arrays.base import PlainArray
from bigpca.io.labels import Labels
from bigpca.io.location import Location
from bigpca.io.metadata import Storage, Tile, Traits
from bigpca.io.source import Source
from bigpca.notes import Note

_MAGIC = b"\x6c\x1b\x01"


def packed_storage(samples: int, variants: int) -> Storage:
    return Storage((samples, variants), FLOAT32, (samples, 1), kind="packed", axes=(FEATURES,))


class PackedSource(Source):
    """Genotypes that are read as 2-bit codes, whole variants at a time. Subclasses write `fill`."""

    def fill(self, variants: slice, codes: np.ndarray, space: Workspace) -> None:
        """Write a row of ⌈samples / 4⌉ bytes for each of `variants`."""
        raise NotImplementedError

    def read(self, tile: Tile, space: Workspace) -> Block:
        from bigpca.blocks.packed import PackedBlock  # Numba is loaded only when genotypes are read.

        codes = space.array("read", (tile.shape[1], (self.shape[0] + 3) // 4), np.uint8)
        self.fill(tile.columns, codes, space)
        return PackedBlock(codes, self.shape[0], space).take(tile.rows, EVERY)


class PackedFile(PackedSource):
    """2-bit codes from `offset` on, one variant after another, each starting on a new byte."""

    def __init__(self, location: Location, offset: int, samples: int, variants: int) -> None:
        self.array = array = PlainArray(location, offset, (variants, (samples + 3) // 4), np.dtype(np.uint8))
        storage = packed_storage(samples, variants)
        self.storage = replace(
            storage, chunk_shape=(samples, array.chunk_shape[0]), rate=array.rate, scratch=array.scratch
        )
        self.traits = Traits(files=(location,), genotypes=True)

    def fill(self, variants: slice, codes: np.ndarray, space: Workspace) -> None:
        self.array.read((variants, slice(0, codes.shape[1])), codes, space)


def open_file(location: Location) -> Source:
    bed, bim, fam = (sibling(location, suffix) for suffix in (".bed", ".bim", ".fam"))
    if not bed.exists():
        raise InputError(f"{bed} is missing. PLINK genotypes are a .bed file with its .bim and .fam beside it.")
    with bed.open() as file:
        magic = file.read(len(_MAGIC))
    if magic == b"\x6c\x1b\x00":
        raise InputError(f"{bed} is in the old sample-major order. Rewrite it with: plink2 --bfile ... --make-bed")
    if magic != _MAGIC:
        raise InputError(f"{bed} is not a PLINK .bed file: it does not start with the bytes 6c 1b 01. Copy it again.")
    samples, variants = read_samples(fam), read_variants(bim)
    n, m = len(samples["IID"]), len(variants["ID"])
    if bed.size() != (expected := len(_MAGIC) + m * ((n + 3) // 4)):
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
    source = PackedFile(bed, len(_MAGIC), n, m).described(samples, files=(bed, bim, fam))
    return usable_variants(source, variants, multiallelic=np.zeros(m, bool))


def _padding_varies(bed: Location, samples: int, variants: int) -> bool:
    """Whether the spare bits that end each variant differ among the first few. They hold a call if they do."""
    width = (samples + 3) // 4
    start = bed.read(len(_MAGIC), width * min(variants, 100, 1 + 4_000_000 // width)) or b""
    return len({byte >> 2 * (samples % 4) for byte in start[width - 1 :: width]}) > 1


def sibling(location: Location, suffix: str) -> Location:
    """The file of the same set with this `suffix`, in capitals if those of `location` are."""
    plain = replace(location, path=location.path.removesuffix(".zst"))
    given = plain.name.rpartition(".")[2]
    if suffix == f".{given.lower()}":
        return location
    capitals = plain.with_suffix(suffix.upper())
    return capitals if given.isupper() and capitals.exists() else plain.with_suffix(suffix)


def usable_variants(source: Source, variants: Labels, multiallelic: np.ndarray) -> Source:
    """`source` labelled with `variants`, less the multi-allelic and those that a negative position marks as deleted."""
    deleted = (variants["POS"] < 0) & ~multiallelic
    notes = left_out(int(multiallelic.sum()), int(deleted.sum()))
    if not notes:
        return source.described(features=variants)
    keep = ~(multiallelic | deleted)
    if not keep.any():
        raise none_left(source.traits.files[0] if source.traits.files else "The input", notes)
    return source.select(features=keep).described(features=variants.take(keep)).noted(*notes)


def left_out(multiallelic: int, deleted: int = 0) -> tuple[Note, ...]:
    counts = (multiallelic, "with more than two alleles"), (deleted, "with a negative position")
    return tuple(Note(f"Left out {{count}} {why}.", "change", count, "variant") for count, why in counts if count)


def none_left(where: object, notes: tuple[Note, ...]) -> InputError:
    return InputError(
        " ".join([f"{where} has no variant to use.", *map(str, notes), "Give a file with biallelic variants."])
    )
