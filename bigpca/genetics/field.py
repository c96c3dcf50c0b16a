"""Genotypes as a field: their defaults, their checks, and their rules for matching and joining."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from bigpca.blocks.base import FEATURES, SAMPLES
from bigpca.engine.fields import Field
from bigpca.engine.operator import GramOperator
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Resources
from bigpca.errors import InputError
from bigpca.genetics.filters import autosomal_variants
from bigpca.genetics.matching import match_variants
from bigpca.genetics.quality import plan_screening, refuse_absent_sites, refuse_lost_calls, uncalled_note
from bigpca.io.labels import Labels
from bigpca.io.source import Source
from bigpca.model.model import Model
from bigpca.notes import Note

LARGEST_SHARES = "largest_shares"  # The extra that holds, for each component, the largest share of it in one sample.
_VECTORS_AT_ONCE = 16
_VARIANT_COLUMNS = ("CHROM", "POS", "ID", "REF", "ALT")


class Genotypes(Field):
    """Samples by variants, where each entry counts the ALT allele."""

    feature_noun = "variant"
    default_scale = "binomial"
    default_missing = "mean"
    exact_values = True
    join_axis = FEATURES  # One file for each chromosome.
    joins_other_fields = False
    fixed_orientation = True

    def same_entries(self, sources: Sequence[Source], axis: int) -> bool | None:
        """Compare variants by all their labels, since IDs are often absent."""
        first, *others = (source.features for source in sources)
        if axis != FEATURES or not first or not all(others):
            return None
        return all(
            np.array_equal(column, other[name])
            for other in others
            for name, column in first.columns.items()
            if name in other.columns
        )

    def identifying_columns(self, labels: Labels) -> tuple[str, ...]:
        return super().identifying_columns(labels) or ("REF", "ALT")

    def check_join(self, parts: Sequence[Source], names: Sequence[str], axis: int) -> None:
        """Refuse a variant that is in two inputs, as when a pattern catches a merged file beside its parts."""
        if axis == SAMPLES or not all(name in part.features.columns for part in parts for name in _VARIANT_COLUMNS):
            return
        owners = np.repeat(np.arange(len(parts)), [part.shape[FEATURES] for part in parts])
        columns = {name: np.concatenate([part.features[name] for part in parts]) for name in _VARIANT_COLUMNS}
        # Few variants share a position, and only those are compared.
        order = np.argsort(columns["POS"], kind="stable")
        tied = np.flatnonzero(np.diff(columns["POS"][order]) == 0)
        first_owners: dict[tuple[object, ...], int] = {}
        for at in order[np.union1d(tied, tied + 1)]:
            first = first_owners.setdefault(tuple(column[at] for column in columns.values()), owners[at])
            if first != owners[at]:
                raise InputError(
                    f"Cannot join {names[first]} and {names[owners[at]]}: both hold the variant {columns['ID'][at]} "
                    f"at {columns['CHROM'][at]}:{columns['POS'][at]}, which would count twice. Give inputs that do "
                    "not overlap."
                )

    def select_for_fit(self, source: Source) -> Source:
        """Leave out the sex chromosomes and mitochondria."""
        return autosomal_variants(source)

    def usable_samples(self, source: Source, runner: Runner) -> Source:
        """Leave out samples with no call, and refuse those whose homozygous reference calls have been lost."""
        uncalled = refuse_lost_calls(source, runner)
        if not uncalled.any():
            return source
        if np.sum(~uncalled) < 2:
            raise InputError(
                f"{uncalled.sum():,} of the {len(uncalled):,} samples have no genotype call, and a fit needs at "
                "least 2 that do. Check the file, and the filters."
            )
        return source.select(samples=~uncalled).with_notes(uncalled_note(source, uncalled))

    def describe_components(self, vectors: np.ndarray, operator: GramOperator) -> dict[str, np.ndarray]:
        """If the variants are labelled, record the largest squared entry of each component's unit vector of scores."""
        if "ALT" not in operator.source.features.columns:
            return {}
        shares: list[float] = []
        for start in range(0, len(vectors), _VECTORS_AT_ONCE):
            batch = vectors[start : start + _VECTORS_AT_ONCE]
            scores = batch if operator.side == SAMPLES else operator.matmul(batch.T.copy()).T
            shares += [np.max(row**2) / (row @ row or 1) for row in scores]
        return {LARGEST_SHARES: np.array(shares, np.float64)}

    def check_model(self, model: Model) -> None:
        variants = model.features
        if "ALT" not in variants.columns:
            return
        kinds = {variants[name].dtype.kind for name in ("ID", "CHROM", "REF", "ALT")}
        if kinds != {"T"} or variants["POS"].dtype.kind != "i":
            raise ValueError("its variants are not ones that a fit gives")
        # Scripts may rescale loadings, but with such as these the least squares of `project` are singular.
        if max(model.components.max(), -model.components.min()) >= 1e6:
            raise ValueError("its loadings are not ones that a fit gives")

    def match(self, model: Model, source: Source) -> tuple[Model, Source] | None:
        """Match variants by ID or position and by alleles, if both sides have those."""
        if "ALT" in model.features.columns and "ALT" in source.features.columns:
            return match_variants(model, source)
        return None

    def check_scores(self, source: Source, model: Model, absent: int, runner: Runner) -> np.ndarray:
        """Refuse genotypes from a caller that writes variant sites only, and mark the samples with no call."""
        refuse_absent_sites(source, model, absent, runner)
        return refuse_lost_calls(source, runner, model)

    def plan_unscorable(self, source: Source, resources: Resources) -> None:
        plan_screening(source.storage, resources)

    def note_unscorable(self, source: Source, mask: np.ndarray) -> Note:
        return uncalled_note(source, mask)


GENOTYPES = Genotypes()
