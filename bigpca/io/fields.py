"""The part of a field that reading needs: its words, and its rules for joining inputs.

A field is a kind of data with conventions of its own. `bigpca.engine.fields.Field` adds what fits and transforms need.
"""

from __future__ import annotations

from collections.abc import Sequence

from bigpca import registry
from bigpca.blocks.base import SAMPLES
from bigpca.io.labels import Labels
from bigpca.io.limits import ReadLimits
from bigpca.io.source import Source


class JoinRules:
    """How inputs of one field are joined. The defaults are those of a plain matrix."""

    feature_noun = "feature"  # What messages call a column.
    join_axis = SAMPLES  # The axis along which a data set is usually split into files.
    joins_other_fields = True
    # Whether the format itself says which axis holds the samples, so that names need not be doubted as a table's are.
    fixed_orientation = False

    def noun(self, axis: int) -> str:
        """Return what messages call one entry of `axis`."""
        return "sample" if axis == SAMPLES else self.feature_noun

    def same_entries(self, sources: Sequence[Source], axis: int) -> bool | None:
        """Return whether `sources` have the same entries along `axis`, or None to let names and coordinates decide."""
        return None

    def identifying_columns(self, labels: Labels) -> tuple[str, ...]:
        """Return the columns of `labels` in which aligned inputs must agree, as well as in their names."""
        # In a table with family IDs, whatever its values are, each family may number its members alike.
        if "FID" in labels.columns and labels.names is not None and len(set(labels.names.tolist())) < len(labels.names):
            return ("FID",)
        return ()

    def check_join(self, parts: Sequence[Source], names: Sequence[str], axis: int) -> None:
        """Raise `InputError` if the aligned `parts`, which messages call `names`, must not be joined along `axis`."""

    def joined_labels(self, parts: Sequence[Source], axis: int, limits: ReadLimits) -> Labels:
        """Return the labels of `axis` after `parts` have been joined along it."""
        return Labels.concatenate([part.labels(axis) for part in parts], limits)


def join_rules(field: str | None) -> JoinRules:
    """Return the rules of the field that a source's `traits.field` names."""
    return JoinRules() if field is None else registry.load(registry.FIELDS[field])
