"""Genotypes from a caller that writes variant sites only. The sites that it leaves out are far from a fair sample."""

from __future__ import annotations

import operator

import numpy as np

from bigpca.blocks.base import FLOAT32, FLOAT64, Block
from bigpca.errors import InputError, listing
from bigpca.model.model import Model
from bigpca.passes import folds
from bigpca.passes.lanes import Blocks
from bigpca.passes.layout import Layout
from bigpca.passes.runner import Passes
from bigpca.planner import costs
from bigpca.planner.layouts import Need, any_direction, best_layout
from bigpca.sources.base import Source, densely

_GLIMPSE = 1024  # Variants that clear most inputs, which saves a pass.
_FEWEST = 25  # Homozygous calls that have to be due before their absence means anything.
_STRAY = 0.1  # So much of what is due may be there all the same, as from sites that were split.
_GAPS = 0.1  # A sample that lacks a smaller share of its calls has not lost its commonest genotype.
_CALLS = (2, np.nan, 1, 0)  # In the order of the packed codes.


def refuse_absent_sites(view: Source, model: Model, passes: Passes) -> None:
    """Refuse a file that lacks the sites at which nobody has ALT. `model` has the variants of `view`."""
    expected = np.sum((1 - model.mean / 2) ** (2 * view.shape[0]))
    if model.recipe.center and expected > max(2 * _FEWEST, 0.05 * view.shape[1]):
        arguments = folds.moments, folds.merge_moments, FLOAT32, True
        pieces = passes.run(view, _layout(view, passes), *arguments, label="checking the calls")
        passes.release()
        found = sum(int(np.sum((part.mean == 0) & (part.count > 0))) for part in pieces.values())
        if found < _STRAY * expected:
            raise InputError(
                f"{found:,} of the {view.shape[1]:,} matched variants are without an ALT allele, where about "
                f"{expected:,.0f} should be. A file of variant sites only would be placed wrongly. Call the genotypes "
                "at all of the model's sites, homozygous reference ones too. For a gVCF: bcftools convert --gvcf2vcf"
            )


def refuse_lost_calls(source: Source, passes: Passes, model: Model | None = None) -> None:
    if (lost := lost_calls(source, passes, model)).any():
        raise InputError(f"{on_lost_calls(source, lost)} Or leave them out: --remove, or samples= in bigpca.open.")


def on_lost_calls(source: Source, lost: np.ndarray) -> str:
    names = np.flatnonzero(lost) if source.samples.names is None else source.samples.names[lost]
    return (
        f"In {lost.sum():,} of the {len(lost):,} samples ({listing(names, 3)}) the homozygous reference calls are "
        "missing, as after a merge of VCFs of variant sites only, and the rest would place them wrongly. Call the "
        "samples jointly or at all sites. If every site was covered in each, bcftools merge --missing-to-ref will do."
    )


def lost_calls(source: Source, passes: Passes, model: Model | None = None) -> np.ndarray:
    """A mask of the samples whose 0/0 calls have become missing. Frequencies are `model`'s, or the other samples'.

    Such a sample has next to none of these calls, which is true of an F1 hybrid too, and its gaps lie where they were
    likely, which is true of a sample from a sparser array too. No good sample shows both.
    """
    (n, m), lost = source.shape, np.zeros(source.shape[0], bool)
    mean = model.mean if model and model.recipe.center else None  # Without centring it is zeros.
    views = [source.select(features=slice(_GLIMPSE)), source] if m > 2 * _GLIMPSE else [source] * (m > 4 * _FEWEST)
    for view in views:
        arguments = _sum_by_call, operator.add, n, None if mean is None else mean[: view.shape[1]]
        twos, gaps, ones, zeros = passes.run(view, _layout(view, passes), *arguments, label="checking the calls")
        passes.release()
        called, gappy = twos + ones + zeros, gaps[:, 0] > _GAPS * (twos + gaps + ones + zeros)[:, 0]
        # PLINK 1 may have exchanged the alleles. A sample of the reference strain has no 2 either, but nor a 1.
        doubts = [(1, zeros, gappy), (2, twos, gappy & (ones[:, 0] >= 0.1 * called[:, 0]))]
        doubts = [(at, found, doubt & (found[:, 0] <= 3 * _STRAY * called[:, at])) for at, found, doubt in doubts]
        if not any(doubt.any() for *_, doubt in doubts):
            break
        for at, found, doubt in doubts if view is source else ():
            doubt &= (called[:, at] >= _FEWEST) & (found[:, 0] < _STRAY * called[:, at])
            ours, theirs = called[doubt], gaps[doubt]
            chance = 4 * np.sqrt(1 / ours[:, 0] + 1 / theirs[:, 0])
            lost[doubt] |= theirs[:, at] / theirs[:, 0] > (1 + chance.clip(0.2)) * ours[:, at] / ours[:, 0]
    return lost


def _layout(source: Source, passes: Passes) -> Layout:
    (n, m), storage = source.shape, source.storage
    need = Need(FLOAT32, lane=96 * n + 48 * m, held=160 * n, dense_copies=3 * (storage.kind != "packed"))
    options, resources = any_direction(storage, need), passes.resources(source)
    return best_layout(storage, options, resources, lambda x: costs.reading(storage, x), "checking the calls")


def _sum_by_call(blocks: Blocks, samples: int, mean: np.ndarray | None) -> np.ndarray:
    """(call, sample, 3): how many variants have that call, and how many 0s and 2s their frequencies lead to expect."""
    sums = np.zeros((len(_CALLS), samples, 3))
    for tile, block in blocks:
        moments = block.moments(FLOAT32, True) if mean is None else None
        for code, call in enumerate(_CALLS):
            if moments is not None:
                others = moments.count - (call == call)
                alleles = np.nan_to_num(moments.count * moments.mean) - np.nan_to_num(call)
                known, share = others > 0, (alleles / np.maximum(2 * others, 1)).clip(0, 1)
            elif mean is not None:
                known, share = np.True_, mean[tile.columns] / 2
            terms = np.column_stack([known * term for term in (np.ones(len(share)), (1 - share) ** 2, share**2)])
            _add_where(block, code, terms.astype(FLOAT64), sums[code, tile.rows])
    return sums


def _add_where(block: Block, code: int, terms: np.ndarray, out: np.ndarray) -> None:
    from bigpca.blocks.packed import PackedBlock, PackedStandardised

    if isinstance(block, PackedBlock):
        PackedStandardised(block, np.tile(np.eye(4, dtype=FLOAT32)[code], (len(terms), 1))).times(terms, out)
    else:
        values, call = densely(block.to_array()), _CALLS[code]
        out += (np.rint(values) == call if call == call else np.isnan(values)) @ terms.astype(FLOAT32)
