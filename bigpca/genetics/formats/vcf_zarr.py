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
from bigpca.genetics.formats.plink_tables import AFTER_READING, check_unique
from bigpca.io.arrays.base import StoredArray
from bigpca.io.arrays.zarr import zarr_array
from bigpca.io.labels import TEXT, Labels, as_text, extend
from bigpca.io.limits import ReadLimits
from bigpca.io.location import Location
from bigpca.io.metadata import Storage, Tile, Traits
from bigpca.io.source import Source
from bigpca.notes import Note

_LABELS_AT_ONCE = 50_000


def recognises(group: Any, key: str | None) -> bool:
    """Whether the Zarr `group` is to be read as genotypes. A `key` asks for one of its arrays instead."""
    return key is None and "call_genotype" in group


def from_group(group: Any, limits: ReadLimits, key: str | None, location: Location | None) -> Source:
    """Open the biallelic variants of a Zarr `group`. Without a `location`, only this process can read it."""
    where = str(location or "The Zarr group")
    calls = group["call_genotype"]
    if getattr(calls, "ndim", 0) != 3 or calls.dtype.kind != "i" or 0 in calls.shape:
        raise InputError(f"call_genotype in {where} must be integers, variants × samples × ploidy, and not empty.")
    m, n, _ = calls.shape
    samples = Labels.named(_array(group, "sample_id", (n,), where)[:], "IID")
    check_unique(samples, where)
    variants, multiallelic = _read_variants(group, m, where, limits)

    alleles, depths = zarr_array(calls), None
    notes = list(alleles.records)
    if "call_DP" in group:
        depths = zarr_array(_array(group, "call_DP", (m, n), where))
        notes += depths.records
        notes.append(Note("Took any call of 0/0 with DP=0 as missing.", "change"))  # A count would take a pass.
    counts = _AltCounts(alleles, depths, multiallelic, where)
    counts.traits = Traits(files=(location,) if location else (), local=location is None, records=tuple(notes))
    return usable_variants(PackedCounts(counts, _unchanged).with_metadata(samples), variants, multiallelic)


def _array(group: Any, name: str, shape: tuple[int | None, ...], where: str) -> Any:
    """The array `name` of `group`, which must have this shape, where None is any length."""
    array = group.get(name)
    found = getattr(array, "shape", ())
    if len(found) != len(shape) or any(want not in (None, have) for want, have in zip(shape, found, strict=True)):
        raise InputError(f"{where} has no array {name} that fits its call_genotype. Write the VCF Zarr store again.")
    return array


def _read_variants(group: Any, count: int, where: str, limits: ReadLimits) -> tuple[Labels, np.ndarray]:
    """The labels of the `count` variants, and a mask of those with more than two alleles."""
    if "contig_id" not in group and "contigs" in group.attrs:  # As sgkit wrote them before the specification.
        contig_names = as_text(group.attrs["contigs"])
    else:
        contig_names = as_text(_array(group, "contig_id", (None,), where)[:])
    contigs = _array(group, "variant_contig", (count,), where)
    positions = _array(group, "variant_position", (count,), where)
    ids = _array(group, "variant_id", (count,), where) if "variant_id" in group else None
    alleles = _array(group, "variant_allele", (count, None), where)

    columns: dict[str, np.ndarray] = {}
    multiallelic = np.zeros(count, bool)
    step = alleles.chunks[0] * max(1, _LABELS_AT_ONCE // alleles.chunks[0])
    limits.later = AFTER_READING
    for start in range(0, count, step):
        part = slice(start, min(start + step, count))
        numbers = contigs[part]
        if numbers.min() < 0 or numbers.max() >= len(contig_names):
            raise InputError(f"variant_contig in {where} points outside contig_id. Write the VCF Zarr store again.")
        dots = np.full(len(numbers), ".", TEXT)
        stored = [as_text(column) for column in alleles[part, :3].T]
        ref, alt, third = [*stored, dots, dots][:3]  # The store may have room for fewer than three alleles.
        multiallelic[part] = (third != "") & (third != ".")
        labels = {
            "ID": dots if ids is None else as_text(ids[part]),
            "CHROM": contig_names[numbers],
            "POS": positions[part],
            "REF": ref,
            "ALT": np.where(alt == "", dots, alt),
        }
        limits.share_read = part.stop / count
        extend(columns, labels, limits)
    return Labels(columns, "ID"), multiallelic


class _AltCounts(Source):
    """The ALT counts of the (variants, samples, ploidy) allele numbers in `alleles`, as one byte each.

    A call of 0/0 is missing where the (variants, samples) `depths` are 0. Counts at `multiallelic` variants mean
    nothing, and are not checked.
    """

    def __init__(self, alleles: StoredArray, depths: StoredArray | None, multiallelic: np.ndarray, where: str) -> None:
        self.alleles, self.depths = alleles, depths
        self.multiallelic, self.where = multiallelic, where
        m, n, ploidy = alleles.shape
        chunk_shape = min(n, alleles.chunk_shape[1]), min(m, alleles.chunk_shape[0])
        scratch = alleles.scratch
        copies = ploidy * alleles.dtype.itemsize + 1
        if depths is not None:
            scratch += depths.scratch
            copies += depths.dtype.itemsize + 3
        self.storage = Storage(
            (n, m), np.dtype(np.uint8), chunk_shape, rate=alleles.rate, scratch=scratch, copies=copies
        )

    def read(self, tile: Tile, space: Workspace) -> Block:
        n, m = tile.shape
        ploidy = self.alleles.shape[2]
        alleles = space.array("read", (m, n, ploidy), self.alleles.dtype)
        self.alleles.read((tile.columns, tile.rows, slice(0, ploidy)), alleles, space)
        counts = space.array("counts", (m, n), np.uint8)
        step = max(1, CALLS_AT_ONCE // n)
        for start in range(0, m, step):
            part = slice(start, start + step)
            counts[part], invalid = count_alt(alleles[part])
            invalid[self.multiallelic[tile.columns][part]] = False
            if invalid.any():
                variant, sample = np.argwhere(invalid)[0] + (start, 0)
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


def _unchanged(counts: np.ndarray, top: int, left: int) -> np.ndarray:
    """The `Converter` for values that are counts already."""
    return counts
