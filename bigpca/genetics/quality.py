"""Checks of missing calls: samples that have no call, and genotypes from a caller that writes variant sites only.

The sites that such a caller leaves out are far from a fair sample, so imputing them would misplace a person.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from bigpca.blocks.base import FLOAT32, Block
from bigpca.blocks.packing import ALLELE_COUNTS
from bigpca.engine import reductions
from bigpca.engine.planner.layouts import MemoryNeed, any_direction, quickest_to_read
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Resources
from bigpca.engine.tasks import Blocks, Layout
from bigpca.errors import InputError, TooLittleMemory, listing
from bigpca.io.metadata import Storage, Tile, spans
from bigpca.io.source import Source, densely
from bigpca.model.model import Model
from bigpca.notes import Note

_GLIMPSE = 1024  # Variants that clear most inputs, which saves a pass.
_FEWEST = 25  # Homozygous calls that have to be due before their absence means anything.
_STRAY = 0.1  # So much of what is due may be there all the same, as from sites that were split.
_GAPS = 0.1  # A sample that lacks a smaller share of its calls has not lost its commonest genotype.
# In the mean frequency. Six merged people, judged by each other, show 0.012 to 0.018. An inbred parent or an F1 has
# one genotype throughout, and reference bias alone can give it 0.06.
_LEAST_SHIFT, _LEAST_SHIFT_IF_UNIFORM = 0.01, 0.1
_HARMLESS = 0.02  # The share of a sample's squared length that may be lost with the absent sites.
_NARROWEST = 512  # Samples. Fewer would save little memory, and tell less of the frequencies.
_LABEL = "checking the calls"
_CHECK = "variant-sites"
_OVERRIDE = f"To use the calls as they are, give --skip-check {_CHECK} (skip_checks={_CHECK!r} in bigpca.open)."


class Screening(NamedTuple):
    """Masks of the samples whose 0/0 calls have been `lost`, and of those that have no call at all."""

    lost: np.ndarray
    uncalled: np.ndarray


def refuse_absent_sites(view: Source, model: Model, absent: int, runner: Runner) -> None:
    """Refuse a file that lacks the sites at which nobody has ALT, unless with many samples those weigh little.

    `model` has the variants of `view`, and `absent` others were fitted.
    """
    if not (absent and model.preprocessing.center) or _CHECK in view.traits.skip_checks:
        return
    chances, count = (1 - model.mean / 2) ** (2 * view.shape[0]), view.shape[1]
    expected, weight = chances.sum(), chances @ (model.mean / np.maximum(1 - model.mean / 2, 1e-9))
    if max(2 * _FEWEST, 0.05 * count) < expected < 4 * absent and weight > _HARMLESS * count:
        arguments = reductions.moments, reductions.merge_moments, FLOAT32, True
        layout = _layout(view.storage, runner.resources(view), 32 * view.shape[1])
        pieces = runner.run(view, layout, *arguments, label=_LABEL, key=("moments", FLOAT32, True))
        runner.release()
        found = sum(int(np.sum((part.mean == 0) & (part.count > 0))) for part in pieces.values())
        if found < _STRAY * expected:
            raise InputError(
                f"{found:,} of the {view.shape[1]:,} matched variants are without an ALT allele, where about "
                f"{expected:,.0f} should be. A file of variant sites only would be placed wrongly. Call the genotypes "
                "at all of the model's sites, homozygous reference ones too. For a gVCF: bcftools convert --gvcf2vcf. "
                f"{_OVERRIDE}"
            )


def refuse_lost_calls(source: Source, runner: Runner, model: Model | None = None) -> np.ndarray:
    """Refuse samples whose 0/0 calls are lost. Returns a mask of those with no call, which the same read finds."""
    lost, uncalled = screen_calls(source, runner, model)
    if lost.any():
        others = " bigpca project places the others." if model else " Or leave them out (--remove)."
        raise InputError(on_lost_calls(source, lost, "" if lost.all() else others))
    return uncalled


def on_lost_calls(source: Source, lost: np.ndarray, remedy: str = "") -> str:
    names = np.flatnonzero(lost) if source.samples.names is None else source.samples.names[lost]
    return (
        f"In {lost.sum():,} of the {len(lost):,} samples ({listing(names, 3)}) the homozygous reference calls are "
        "missing, as after a merge of VCFs of variant sites only, and the rest would place them wrongly. Call the "
        "samples jointly or at all sites. If every site was covered in each, bcftools merge --missing-to-ref will do."
        f"{remedy} {_OVERRIDE}"
    )


def on_uncalled(source: Source, uncalled: np.ndarray) -> Note:
    names = () if source.samples.names is None else tuple(map(str, source.samples.names[uncalled]))
    return Note("Left out {count} with no call, whose scores are NA.", "change", int(uncalled.sum()), "sample", names)


def screen_calls(source: Source, runner: Runner, model: Model | None = None) -> Screening:
    """Find samples with lost 0/0 calls or with no call. The first variants clear most inputs, and the rest stay unread.

    A sample that has lost its 0/0 calls has next to none, which is true of an F1 hybrid too, and its gaps lie where
    they were likely, which is true of a sample from a sparser array too. Good samples rarely show both. Frequencies
    are `model`'s, or the other samples'.
    """
    (n, m), mean = source.shape, model.mean if model and model.preprocessing.center else None  # Else it is zeros.
    lost, uncalled = np.zeros(n, bool), np.zeros(n, bool)
    check_lost = m > 4 * _FEWEST and _CHECK not in source.traits.skip_checks
    bands, layout = plan_screening(source.storage, runner.resources(source))
    tiles = layout.tiles(source)
    for rows in spans([n * number // bands for number in range(bands + 1)]):
        for width in (_GLIMPSE, m) if m > 2 * _GLIMPSE else (m,):
            window = [_within(tile, rows, width) for tile in tiles]
            arguments, window = (_sum_by_call, operator.add, rows, mean), [t for t in window if min(t.shape) > 0]
            key, doubt = ("sums-by-call", rows, mean), False
            sums = runner.run(source, layout, *arguments, label=_LABEL, tiles=window, key=key)
            uncalled[rows] = ~sums[~np.isnan(ALLELE_COUNTS), -1].any(axis=0)
            if check_lost:
                doubt, lost[rows] = _judged(*sums[:, :-1])
            if not (doubt or uncalled[rows].any()):
                break
    runner.release()
    return Screening(lost, uncalled)


def _within(tile: Tile, rows: slice, width: int) -> Tile:
    top, bottom = max(tile.rows.start, rows.start), min(tile.rows.stop, rows.stop)
    return Tile(slice(top, bottom), slice(tile.columns.start, min(tile.columns.stop, width)))


def _judged(twos: np.ndarray, gaps: np.ndarray, ones: np.ndarray, zeros: np.ndarray) -> tuple[bool, np.ndarray]:
    """Whether more variants could show that some sample has lost its calls, and a mask of those that surely have."""
    called = twos + ones + zeros
    gappy = gaps[0] > _GAPS * (called[0] + gaps[0])
    found, due, sign = zeros[0], called[0] - 2 * called[1] + called[2], 1
    if not twos[0].any():  # PLINK 1 exchanges all the alleles of such a merge. The reference strain has no 1 either.
        gappy, found, due, sign = gappy & (ones[0] >= 0.1 * called[0]), twos[0], called[2], -1
    lost = gappy & (due >= _FEWEST) & (found < _STRAY * due)
    uniform = np.max([twos[0], ones[0], zeros[0]], axis=0) > 0.95 * called[0]
    least = np.where(uniform[lost], _LEAST_SHIFT_IF_UNIFORM, _LEAST_SHIFT)
    lost[lost] = _differ(called[:, lost], gaps[:, lost], sign, least)
    return bool(np.any(gappy & (found <= 3 * _STRAY * due))), lost


def _differ(called: np.ndarray, gaps: np.ndarray, sign: int, least: np.ndarray) -> np.ndarray:
    """Whether ALT is clearly commoner at a sample's calls than at its gaps, or rarer if `sign` is −1."""
    _, mean, square = (called + gaps) / (called[0] + gaps[0])
    error = np.sqrt((square - mean**2).clip(0) * (1 / called[0] + 1 / gaps[0]))
    return sign * (called[1] / called[0] - gaps[1] / gaps[0]) > np.maximum(4 * error, least)


def plan_screening(storage: Storage, resources: Resources) -> tuple[int, Layout]:
    """How many parts the samples have to be taken in, so that the check needs no more memory than a fit."""
    bands = 1
    while (band := -(-storage.shape[0] // bands)) > _NARROWEST:
        with suppress(TooLittleMemory):
            return bands, _layout(storage, resources, 128 * band)
        bands *= 2
    return bands, _layout(storage, resources, 128 * band)


def _layout(storage: Storage, resources: Resources, sums: int) -> Layout:
    need = MemoryNeed(FLOAT32, lane=sums, held=sums, dense_copies=4 * (storage.kind != "packed"))
    return quickest_to_read(storage, any_direction(storage, need), resources, _LABEL)


def _sum_by_call(blocks: Blocks, rows: slice, mean: np.ndarray | None) -> np.ndarray:
    """(call, 4, sample): sums over the variants with that call.

    The first three are of 1, the frequency of ALT and its square, where that is known. The last counts all variants.
    """
    sums = np.zeros((len(ALLELE_COUNTS), rows.stop - rows.start, 4))
    for tile, block in blocks:
        (counts, add), ours = _by_call(block), slice(tile.rows.start - rows.start, tile.rows.stop - rows.start)
        called, alleles = counts @ ~np.isnan(ALLELE_COUNTS), counts @ np.nan_to_num(ALLELE_COUNTS)
        for code, call in enumerate(ALLELE_COUNTS):
            if mean is None:  # A sample's own call would sway the frequencies of a few.
                others = called - (not np.isnan(call))
                known, share = others > 0, ((alleles - np.nan_to_num(call)) / np.maximum(2 * others, 1)).clip(0, 1)
            else:
                known, share = np.ones(len(called), bool), mean[tile.columns] / 2
            terms = np.column_stack([known, known * share, known * share**2, np.ones(len(known))])
            add(code, terms, sums[code, ours])
    return sums.transpose(0, 2, 1)


def _by_call(block: Block) -> tuple[np.ndarray, Callable[[int, np.ndarray, np.ndarray], object]]:
    """How many samples have each call at each variant, and a function that sums terms over a sample's such variants."""
    from bigpca.blocks.packed import PackedBlock, PackedStandardised

    if isinstance(packed := block, PackedBlock):
        tables = [np.tile(row, (block.shape[1], 1)) for row in np.eye(len(ALLELE_COUNTS), dtype=FLOAT32)]
        return packed.counts, lambda code, terms, out: PackedStandardised(packed, tables[code]).matmul(terms, out)
    values = np.rint(densely(block.to_array()))
    masks = [np.isnan(values) if np.isnan(call) else values == call for call in ALLELE_COUNTS]
    counts = np.column_stack([mask.sum(axis=0) for mask in masks])
    return counts, lambda code, terms, out: np.add(out, masks[code] @ terms.astype(FLOAT32), out=out)
