"""VCF Zarr stores, as bio2zarr and sgkit write them."""

from __future__ import annotations

from typing import Any

import numpy as np

from bigpca.blocks.base import Block, Workspace
from bigpca.blocks.dense import DenseBlock
from bigpca.blocks.packing import CALLS_AT_ONCE, NO_CALL, count_alt
from bigpca.errors import InputError
from bigpca.genetics.formats.allele_counts import PackedCounts
from bigpca.genetics.formats.bed import usable_variants
from bigpca.genetics.formats.kept_codes import KeptCodes
from bigpca.genetics.formats.plink_tables import AFTER_READING, check_unique
from bigpca.io.arrays.base import StoredArray
from bigpca.io.arrays.zarr import zarr_array
from bigpca.io.labels import TEXT, Labels, as_text, extend
from bigpca.io.limits import allowance
from bigpca.io.location import Location
from bigpca.io.metadata import Storage, Tile, Traits
from bigpca.io.source import Source
from bigpca.notes import Note

_LABELS_AT_ONCE = 50_000


def from_group(group: Any, location: Location | None) -> Source:
    where, calls = location or "The Zarr group", group["call_genotype"]
    if getattr(calls, "ndim", 0) != 3 or calls.dtype.kind != "i" or 0 in calls.shape:
        raise InputError(f"call_genotype in {where} must be integers, variants × samples × ploidy, and not empty.")
    m, n, _ = calls.shape
    samples = Labels.named(_array(group, "sample_id", (n,), where)[:], "IID")
    check_unique(samples, where)
    variants, multiallelic = _variants(group, m, where)
    array = zarr_array(calls)
    depths = zarr_array(_array(group, "call_DP", (m, n), where)) if "call_DP" in group else None
    counts = _Counts(array, depths, multiallelic, str(where))
    notes = tuple(Note(note, "change") for note in array.notes)
    if depths is not None:
        notes += (*(Note(note, "change") for note in depths.notes), Note("Any call of 0/0 with DP=0 is missing."))
    counts.traits = Traits((location,) if location else (), local=location is None, records=notes)
    return usable_variants(KeptCodes(PackedCounts(counts, _as_read)).described(samples), variants, multiallelic)


def _array(group: Any, name: str, shape: tuple[int | None, ...], where: object) -> Any:
    """The array `name`, which must have this shape, where None is any length."""
    array = group.get(name)
    found = getattr(array, "shape", ())
    if len(found) != len(shape) or any(want not in (None, have) for want, have in zip(shape, found, strict=True)):
        raise InputError(f"{where} has no array {name} that fits its call_genotype. Write the VCF Zarr store again.")
    return array


def _variants(group: Any, count: int, where: object) -> tuple[Labels, np.ndarray]:
    """Their labels, and a mask of those with more than two alleles."""
    older = "contig_id" not in group and "contigs" in group.attrs  # As sgkit wrote them before the specification.
    contigs = as_text(group.attrs["contigs"] if older else _array(group, "contig_id", (None,), where)[:])
    contig, position = (_array(group, name, (count,), where) for name in ("variant_contig", "variant_position"))
    ids = _array(group, "variant_id", (count,), where) if "variant_id" in group else None
    alleles = _array(group, "variant_allele", (count, None), where)
    columns: dict[str, np.ndarray] = {}
    multiallelic, step = np.zeros(count, bool), alleles.chunks[0] * max(1, _LABELS_AT_ONCE // alleles.chunks[0])
    for some in (slice(start, start + step) for start in range(0, count, step)):
        numbers = contig[some]
        if numbers.min() < 0 or numbers.max() >= len(contigs):
            raise InputError(f"variant_contig in {where} points outside contig_id. Write the VCF Zarr store again.")
        dots = np.full(len(numbers), ".", TEXT)
        ref, alt, third, *_ = *(as_text(column) for column in alleles[some, :3].T), dots, dots
        multiallelic[some] = (third != "") & (third != ".")
        names = dots if ids is None else as_text(ids[some])
        more = {"ID": names, "CHROM": contigs[numbers], "POS": position[some], "REF": ref}
        allowance().share_read, allowance().later = min(1, some.stop / count), AFTER_READING
        extend(columns, more | {"ALT": np.where(alt == "", dots, alt)})
    return Labels(columns, "ID"), multiallelic


class _Counts(Source):
    """The ALT counts of (variants, samples, ploidy) allele numbers. At `multiallelic` variants they mean nothing.

    A call of 0/0 is missing where the (variants, samples) `depths` are 0.
    """

    def __init__(self, array: StoredArray, depths: StoredArray | None, multiallelic: np.ndarray, where: str) -> None:
        self.array, self.depths, self.multiallelic, self.where = array, depths, multiallelic, where
        (m, n, ploidy), (width, height, _) = array.shape, array.chunk_shape
        chunk_shape, copies = (min(n, height), min(m, width)), ploidy * array.dtype.itemsize + 1
        scratch = array.scratch
        if depths is not None:
            scratch, copies = scratch + depths.scratch, copies + depths.dtype.itemsize + 3
        self.storage = Storage((n, m), np.dtype(np.uint8), chunk_shape, rate=array.rate, scratch=scratch, copies=copies)

    def read(self, tile: Tile, space: Workspace) -> Block:
        alleles = space.array("read", (*tile.shape[::-1], self.array.shape[2]), self.array.dtype)
        self.array.read((tile.columns, tile.rows, slice(0, self.array.shape[2])), alleles, space)
        counts, step = space.array("counts", alleles.shape[:2], np.uint8), max(1, CALLS_AT_ONCE // tile.shape[0])
        for start in range(0, len(counts), step):
            counts[start : start + step], unfit = count_alt(alleles[start : start + step])
            unfit[self.multiallelic[tile.columns][start : start + step]] = False
            if unfit.any():
                variant, sample = np.argwhere(unfit)[0] + (start, 0)
                raise InputError(
                    f"{self.where} has the call {alleles[variant, sample].tolist()} for sample "
                    f"{tile.rows.start + sample} at variant {tile.columns.start + variant} (counting from 0). "
                    "Calls must be haploid or diploid, and of the variant's own alleles."
                )
        if self.depths is not None:
            depths = space.array("depths", counts.shape, self.depths.dtype)
            self.depths.read((tile.columns, tile.rows), depths, space.child("depths"))
            counts[(depths == 0) & (counts == 0)] = NO_CALL
        return DenseBlock(counts.T, space, owned=True)


def _as_read(counts: np.ndarray, top: int, left: int) -> np.ndarray:
    return counts
