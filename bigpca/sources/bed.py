"""PLINK 1 genotypes: a .bed file with its .bim and .fam."""

from __future__ import annotations

import numpy as np

from bigpca.arrays.base import PlainArray
from bigpca.arrays.location import Location
from bigpca.blocks.base import EVERY, FEATURES, FLOAT32, Block
from bigpca.blocks.workspace import Workspace
from bigpca.errors import InputError
from bigpca.sources.base import Source, Storage, Tile, Traits
from bigpca.sources.plink_tables import read_bim, read_fam

_MAGIC = b"\x6c\x1b\x01"


def packed_storage(samples: int, variants: int) -> Storage:
    return Storage((samples, variants), FLOAT32, (samples, 1), kind="packed", axes=(FEATURES,))


class PackedFile(Source):
    """2-bit codes from `offset` on, one variant after another, each starting on a new byte."""

    def __init__(self, location: Location, offset: int, samples: int, variants: int) -> None:
        self.array = PlainArray(location, offset, (variants, (samples + 3) // 4), np.dtype(np.uint8))
        self.storage = packed_storage(samples, variants)
        self.traits = Traits(files=(location,), genotypes=True)

    def read(self, tile: Tile, space: Workspace) -> Block:
        from bigpca.blocks.packed import PackedBlock  # Numba is loaded only when genotypes are read.

        width = self.array.shape[1]
        codes = space.array("read", (tile.shape[1], width), np.uint8)
        self.array.read((tile.columns, slice(0, width)), codes, space)
        return PackedBlock(codes, self.shape[0], space).take(tile.rows, EVERY)


def open_file(location: Location) -> Source:
    bed, bim, fam = (location.with_suffix(suffix) for suffix in (".bed", ".bim", ".fam"))
    bed = location if location.name.lower().endswith(".bed") else bed
    if not bed.exists():
        raise InputError(f"{bed} is missing. PLINK genotypes are a .bed file with its .bim and .fam beside it.")
    with bed.open() as file:
        magic = file.read(len(_MAGIC))
    if magic == b"\x6c\x1b\x00":
        raise InputError(f"{bed} is in the old sample-major order. Rewrite it with: plink2 --bfile ... --make-bed")
    if magic != _MAGIC:
        raise InputError(f"{bed} is not a PLINK .bed file: it does not start with the bytes 6c 1b 01.")
    samples, variants = read_fam(fam), read_bim(bim)
    n, m = len(samples["IID"]), len(variants["ID"])
    if bed.size() != (expected := len(_MAGIC) + m * ((n + 3) // 4)):
        raise InputError(
            f"{bed} has {bed.size():,} bytes, but the {n:,} samples in {fam.name} and {m:,} variants in {bim.name} "
            f"need {expected:,}. One of the files is truncated or belongs to another data set."
        )
    return PackedFile(bed, len(_MAGIC), n, m).described(samples, variants, files=(bed, bim, fam))
