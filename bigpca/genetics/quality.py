"""Checks of missing calls: samples that have no call, and genotypes from a caller that writes variant sites only.

Such a caller writes nothing where a sample is homozygous reference (0/0). In one file those sites are absent, and in a
merge of several the 0/0 calls are missing ("lost"). Either way they are far from a fair sample of the sites, so
imputing them would misplace a person.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import NamedTuple

import numpy as np

from bigpca.blocks.base import FLOAT32, Block, ceil_div
from bigpca.blocks.packing import ALLELE_COUNTS
from bigpca.engine.cache import cache_packed
from bigpca.engine.planner.layouts import MemoryNeed, any_direction, quickest_to_read
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Resources
from bigpca.engine.tasks import Blocks, Layout
from bigpca.errors import InputError, TooLittleMemory, listing
from bigpca.genetics.calls import count_calls
from bigpca.io.metadata import Storage, Tile, spans
from bigpca.io.source import Source, to_dense
from bigpca.model.model import Model
from bigpca.notes import Note

_FIRST_VARIANTS = 1024  # These clear most inputs, which saves a pass.
_FEWEST_EXPECTED = 25  # Homozygous calls that have to be expected before their absence means anything.
_STRAY_SHARE = 0.1  # So much of what is expected may be there all the same, as from sites that were split.
_LEAST_MISSING = 0.1  # A sample that lacks a smaller share of its calls has not lost its commonest genotype.
# How much the mean frequency at a sample's calls has to differ from that at its missing calls. Six merged people,
# judged by each other, show 0.012 to 0.018.
_LEAST_SHIFT = 0.01
_LEAST_SHIFT_IF_UNIFORM = 0.1  # An inbred parent or an F1 has one genotype throughout; reference bias can give it 0.06.
_HARMLESS_LOSS = 0.02  # The share of a sample's squared length that may be lost with the absent sites.
_SMALLEST_BAND = 512  # Samples checked at once. Fewer would save little memory, and tell less of the frequencies.
_BYTES_A_SAMPLE = 128  # Its sums: four terms for each of four calls.
_LABEL = "checking the calls"
_CHECK = "variant-sites"
_OVERRIDE = f"To use the calls as they are, give --skip-check {_CHECK} (skip_checks={_CHECK!r} in bigpca.open)."

# The terms that are summed over a sample's variants: 1, the ALT frequency p and p² where p is known, and 1 everywhere.
_COUNT, _FREQUENCY, _SQUARE, _ALL = range(4)

_AddTerms = Callable[[int, np.ndarray, np.ndarray], None]


class Screening(NamedTuple):
    """Masks of the samples whose 0/0 calls have been `lost`, and of those that have no call at all."""

    lost: np.ndarray
    uncalled: np.ndarray


def refuse_absent_sites(view: Source, model: Model, absent: int, runner: Runner) -> None:
    """Refuse a file that lacks the sites at which none of its samples has ALT, unless those sites weigh little.

    `model` has the variants of `view`, and `absent` more were fitted. The pass is made only if there is a doubt.
    """
    if not (absent and model.preprocessing.center) or _CHECK in view.traits.skip_checks:
        return
    n, m = view.shape
    reference_frequency = 1 - model.mean / 2
    chance_of_no_alt = reference_frequency ** (2 * n)
    expected = chance_of_no_alt.sum()
    squared_length = chance_of_no_alt @ (model.mean / np.maximum(reference_frequency, 1e-9))
    if not max(2 * _FEWEST_EXPECTED, 0.05 * m) < expected < 4 * absent or not squared_length > _HARMLESS_LOSS * m:
        return
    counts = count_calls(view, runner, by_sample=False, layout=_layout(view.storage, runner.resources(view), 32 * m))
    found = int(np.sum((counts.alleles == 0) & (counts.called > 0)))
    if found < _STRAY_SHARE * expected:
        raise InputError(
            f"{found:,} of the {m:,} matched variants are without an ALT allele, where about "
            f"{expected:,.0f} should be. A file of variant sites only would be placed wrongly. Call the genotypes "
            "at all of the model's sites, homozygous reference ones too. For a gVCF: bcftools convert --gvcf2vcf. "
            f"{_OVERRIDE}"
        )


def refuse_lost_calls(source: Source, runner: Runner, model: Model | None = None) -> np.ndarray:
    """Refuse samples whose 0/0 calls are lost. Returns a mask of those with no call, which the same read finds."""
    lost, uncalled = screen_calls(source, runner, model)
    if lost.all():
        raise InputError(lost_calls_message(source, lost))
    if lost.any():
        remedy = " bigpca project places the others." if model else " Or leave them out (--remove)."
        raise InputError(lost_calls_message(source, lost, remedy))
    return uncalled


def checked_for_lost_calls(source: Source, runner: Runner) -> Source:
    """Refuse samples whose 0/0 calls are lost. Returns `source`, marked so that its views are not checked again."""
    refuse_lost_calls(source, runner)
    return source.with_metadata(skip_checks=source.traits.skip_checks | {_CHECK})


def lost_calls_message(source: Source, lost: np.ndarray, remedy: str = "") -> str:
    """The message about the samples in the mask `lost`. `remedy` is a further sentence, with a space before it."""
    names = np.flatnonzero(lost) if source.samples.names is None else source.samples.names[lost]
    return (
        f"In {lost.sum():,} of the {len(lost):,} samples ({listing(names, 3)}) the homozygous reference calls are "
        "missing, as after a merge of VCFs of variant sites only, and the rest would place them wrongly. Call the "
        "samples jointly or at all sites. If every site was covered in each, bcftools merge --missing-to-ref will do."
        f"{remedy} {_OVERRIDE}"
    )


def uncalled_note(source: Source, uncalled: np.ndarray) -> Note:
    """The note that the samples in the mask `uncalled` were left out."""
    names = () if source.samples.names is None else tuple(map(str, source.samples.names[uncalled]))
    return Note("Left out {count} with no call, whose scores are NA.", "change", int(uncalled.sum()), "sample", names)


def plan_screening(storage: Storage, resources: Resources) -> tuple[int, Layout]:
    """The number of bands of samples that `screen_calls` takes in turn, and its layout.

    The bands are halved until they fit, so that the check needs no more memory than a fit.
    """
    bands = 1
    while (band := ceil_div(storage.shape[0], bands)) > _SMALLEST_BAND:
        with suppress(TooLittleMemory):
            return bands, _layout(storage, resources, _BYTES_A_SAMPLE * band)
        bands *= 2
    return bands, _layout(storage, resources, _BYTES_A_SAMPLE * band)


def _layout(storage: Storage, resources: Resources, result_bytes: int) -> Layout:
    need = MemoryNeed(
        FLOAT32, partial_result=result_bytes, held=result_bytes, dense_copies=0 if storage.kind == "packed" else 4
    )
    return quickest_to_read(storage, any_direction(storage, need), resources, _LABEL)


def screen_calls(source: Source, runner: Runner, model: Model | None = None) -> Screening:
    """Find the samples with lost 0/0 calls or with no call. If the first variants clear them, the rest stay unread.

    Allele frequencies are those of `model`, or else of the other samples.
    """
    n, m = source.shape
    mean = model.mean if model and model.preprocessing.center else None  # An uncentred model's mean is zeros.
    check_lost = m > 4 * _FEWEST_EXPECTED and _CHECK not in source.traits.skip_checks
    widths = (_FIRST_VARIANTS, m) if m > 2 * _FIRST_VARIANTS else (m,)
    bands, layout = plan_screening(source.storage, runner.resources(source))
    all_tiles = layout.tiles(source)
    lost, uncalled = np.zeros(n, bool), np.zeros(n, bool)
    with cache_packed(source) if bands > 1 else nullcontext(source) as view:  # Each band decodes the same variants.
        for rows in spans([n * band // bands for band in range(bands + 1)]):
            for width in widths:
                tiles, key = _cropped(all_tiles, rows, width), ("sums-by-call", rows, mean)
                sums = runner.run(
                    view, layout, _sum_by_call, operator.add, rows, mean, label=_LABEL, tiles=tiles, key=key
                )
                uncalled[rows] = ~sums[~np.isnan(ALLELE_COUNTS), _ALL].any(axis=0)
                doubt = False
                if check_lost:
                    lost[rows], doubt = _find_lost(sums)
                if not doubt and not uncalled[rows].any():
                    break
    return Screening(lost, uncalled)


def _cropped(tiles: list[Tile], rows: slice, width: int) -> list[Tile]:
    """The parts of `tiles` that lie in `rows` and in the first `width` columns."""
    parts = []
    for tile in tiles:
        top, bottom = max(tile.rows.start, rows.start), min(tile.rows.stop, rows.stop)
        left, right = tile.columns.start, min(tile.columns.stop, width)
        if top < bottom and left < right:
            parts.append(Tile(slice(top, bottom), slice(left, right)))
    return parts


def _find_lost(sums: np.ndarray) -> tuple[np.ndarray, bool]:
    """A mask of the samples that have surely lost their 0/0 calls, and whether more variants could show any that have.

    Such a sample has next to no 0/0 calls, which is true of an F1 hybrid too. Its missing calls lie where 0/0 was
    likely, which is true of a sample from a sparser array too. Good samples rarely show both.
    """
    twos, missing, ones, zeros = sums[:, :_ALL]  # In the order of `ALLELE_COUNTS`.
    called = twos + ones + zeros
    suspect = missing[_COUNT] > _LEAST_MISSING * (called[_COUNT] + missing[_COUNT])
    if twos[_COUNT].any():
        found, direction = zeros[_COUNT], 1
        expected = called[_COUNT] - 2 * called[_FREQUENCY] + called[_SQUARE]  # Σ (1 − p)²
    else:  # PLINK 1 exchanges all the alleles of such a merge, so the lost calls are the twos.
        found, direction = twos[_COUNT], -1
        expected = called[_SQUARE]
        suspect &= ones[_COUNT] >= 0.1 * called[_COUNT]  # The reference strain has no twos either, and no ones.
    lost = suspect & (expected >= _FEWEST_EXPECTED) & (found < _STRAY_SHARE * expected)
    uniform = np.max([twos[_COUNT], ones[_COUNT], zeros[_COUNT]], axis=0) > 0.95 * called[_COUNT]
    least_shift = np.where(uniform[lost], _LEAST_SHIFT_IF_UNIFORM, _LEAST_SHIFT)
    shift, error = _frequency_shift(called[:, lost], missing[:, lost])
    lost[lost] = direction * shift > np.maximum(4 * error, least_shift)
    return lost, bool(np.any(suspect & (found <= 3 * _STRAY_SHARE * expected)))


def _frequency_shift(called: np.ndarray, missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean ALT frequency at each sample's calls less that at its missing calls, and the standard error of that."""
    means = (called + missing) / (called[_COUNT] + missing[_COUNT])
    variance = (means[_SQUARE] - means[_FREQUENCY] ** 2).clip(0)
    shift = called[_FREQUENCY] / called[_COUNT] - missing[_FREQUENCY] / missing[_COUNT]
    return shift, np.sqrt(variance * (1 / called[_COUNT] + 1 / missing[_COUNT]))


def _sum_by_call(blocks: Blocks, rows: slice, mean: np.ndarray | None) -> np.ndarray:
    """A (call, term, sample) array: each term summed over the variants at which a sample of `rows` has that call."""
    sums = np.zeros((len(ALLELE_COUNTS), rows.stop - rows.start, 4))
    for tile, block in blocks:
        samples = slice(tile.rows.start - rows.start, tile.rows.stop - rows.start)
        counts, add_terms = _by_call(block)
        called = counts @ ~np.isnan(ALLELE_COUNTS)
        alleles = counts @ np.nan_to_num(ALLELE_COUNTS)
        for code, call in enumerate(ALLELE_COUNTS):
            if mean is None:  # The sample's own call is taken out, as it would sway the frequency among a few.
                others = called if np.isnan(call) else called - 1
                known = others > 0
                frequency = ((alleles - np.nan_to_num(call)) / np.maximum(2 * others, 1)).clip(0, 1)
            else:
                known = np.ones(len(called), bool)
                frequency = mean[tile.columns] / 2
            terms = np.column_stack([known, known * frequency, known * frequency**2, np.ones(len(known))])
            add_terms(code, terms, sums[code, samples])
    return sums.transpose(0, 2, 1)


def _by_call(block: Block) -> tuple[np.ndarray, _AddTerms]:
    """The (variant, call) counts of samples in `block`, and a function `add_terms(code, terms, out)`.

    The function adds to `out[i]` the rows of `terms` for the variants at which sample i has the call `code`.
    """
    from bigpca.blocks.packed import PackedBlock, PackedStandardised  # Loads Numba.

    if isinstance(block, PackedBlock):
        indicators = [np.tile(row, (block.shape[1], 1)) for row in np.eye(len(ALLELE_COUNTS), dtype=FLOAT32)]

        def add_packed(code: int, terms: np.ndarray, out: np.ndarray) -> None:
            PackedStandardised(block, indicators[code]).matmul(terms, out)

        return block.counts, add_packed

    values = np.rint(to_dense(block.to_array()))
    masks = [np.isnan(values) if np.isnan(call) else values == call for call in ALLELE_COUNTS]

    def add_dense(code: int, terms: np.ndarray, out: np.ndarray) -> None:
        out += masks[code] @ terms.astype(FLOAT32)

    return np.column_stack([mask.sum(axis=0) for mask in masks]), add_dense
