"""Joining several sources end to end, by samples or by features."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from bigpca.blocks.base import SAMPLES, Block, Workspace
from bigpca.blocks.dense import DenseBlock
from bigpca.errors import InputError
from bigpca.io.align import aligned, disjoint, fitting_axis, part_names
from bigpca.io.dask_array import DaskSource
from bigpca.io.fields import join_rules
from bigpca.io.grids.coordinates import label_variables
from bigpca.io.labels import Labels, as_text
from bigpca.io.limits import ReadLimits
from bigpca.io.metadata import Storage, Tile
from bigpca.io.source import Source, to_dense
from bigpca.notes import Note, merge_notes


def join(sources: Sequence[Source], axis: int | None, limits: ReadLimits) -> Source:
    """Return `sources` end to end along `axis` or, if that is None, along the one that fits.

    The other axis is matched by name. The joined labels count against `limits`.
    """
    if len(sources) == 1:
        return sources[0]
    names = part_names(sources)
    _check_one_kind(sources, names)
    field = next((source.traits.field for source in sources if source.traits.field), None)
    rules, hint = join_rules(field), ""
    if axis is None:
        axis = fitting_axis(sources, names, rules)
        hint = " To join them the other way, give --join (join= in bigpca.open)."
    parts = aligned(sources, names, 1 - axis, rules, hint)
    rules.check_join(parts, names, axis)

    if axis != SAMPLES and any(part.traits.scalars for part in parts) and not disjoint(parts, axis):
        parts = _with_scalar_labels(parts)
    variables = [part.traits.variable for part in parts if part.traits.variable is not None]
    if axis != SAMPLES and len(variables) == len(parts) and len(set(variables)) > 1:
        sizes = [part.shape[axis] for part in parts]
        labels = Labels.concatenate(label_variables([part.features for part in parts], sizes, variables), limits)
    else:
        labels = rules.joined_labels(parts, axis, limits)
    shared = next((part.labels(1 - axis) for part in parts if part.labels(1 - axis)), Labels())
    note = Note(f"Joined the {rules.noun(axis)}s of {len(parts):,} inputs, in order.", names=tuple(names))

    traits = [part.traits for part in parts]
    joined = _concatenated(parts, axis)
    joined.samples, joined.features = (labels, shared) if axis == SAMPLES else (shared, labels)
    joined.traits = replace(
        traits[0],
        field=field,
        files=tuple(dict.fromkeys(file for trait in traits for file in trait.files)),
        behind=tuple(path for trait in traits for path in trait.behind),
        local=any(trait.local for trait in traits),
        autosomes=next((trait.autosomes for trait in traits if trait.autosomes), None),
        variable=" and ".join(sorted(set(variables))) if len(variables) == len(parts) else None,
        scalars=tuple(item for item in traits[0].scalars if all(item in trait.scalars for trait in traits)),
        masked=any(trait.masked for trait in traits),
        feature_shape=traits[0].feature_shape if axis == SAMPLES else None,
        records=(note, *merge_notes([trait.records for trait in traits], names)),
        skip_checks=frozenset().union(*(trait.skip_checks for trait in traits)),
    )
    return joined


def _check_one_kind(sources: Sequence[Source], names: Sequence[str]) -> None:
    """Refuse sources whose fields cannot be mixed, or that have been preprocessed differently."""
    first = sources[0].traits
    for name, source in zip(names, sources, strict=True):
        differing = {first.field} ^ {source.traits.field}
        exclusive = [field for field in differing if not join_rules(field).joins_other_fields]
        if exclusive or source.traits.steps != first.steps:
            cause = f"only one of them holds {exclusive[0]}" if exclusive else "their preprocessing differs"
            raise InputError(f"Cannot join {names[0]} and {name}: {cause}. Give inputs of one kind.")


def _with_scalar_labels(parts: Sequence[Source]) -> list[Source]:
    """Return `parts` with the scalar coordinates in which they differ, such as a level, as labels of their features."""
    found: dict[str, list[object]] = {}
    for part in parts:
        for name, value in part.traits.scalars:
            found.setdefault(name, []).append(value)
    differing = {name for name, values in found.items() if len(set(map(str, values))) > 1}
    as_words = {name for name in differing if any(isinstance(value, str) for value in found[name])}
    labelled = []
    for part in parts:
        columns = {
            name: np.repeat(as_text([value]) if name in as_words else value, part.shape[1])
            for name, value in part.traits.scalars
            if name in differing
        }
        # The result has no key, since a name that is in several parts does not identify a feature.
        labelled.append(part.with_metadata(features=part.features | Labels(columns)) if columns else part)
    return labelled


def _concatenated(parts: Sequence[Source], axis: int) -> Source:
    """Return the values of `parts` along `axis`. The result is a Dask array if any part is one."""
    if not any(isinstance(part, DaskSource) for part in parts):
        return Joined(parts, axis).with_derivation("join", axis, *parts)
    import dask.array as da

    return DaskSource(da.concatenate([part.to_dask() for part in parts], axis))


def touched(edges: list[int], span: slice) -> range:
    """Return the numbers of the intervals between `edges` that `span` overlaps."""
    return range(bisect.bisect_right(edges, span.start) - 1, bisect.bisect_left(edges, span.stop))


class Joined(Source):
    """The sources `parts`, which agree on the other axis, end to end along `axis`.

    Parts of different kinds, such as sparse and packed, give dense blocks.
    """

    def __init__(self, parts: Sequence[Source], axis: int) -> None:
        self.parts = [part.with_metadata(Labels(), Labels()) for part in parts]  # The whole has the labels.
        self.axis = axis
        self.edges = [0, *accumulate(part.shape[axis] for part in parts)]
        stored = [part.storage for part in parts]
        kind = stored[0].kind if all(s.kind == stored[0].kind for s in stored) else "dense"
        dtype = np.result_type(*{s.dtype for s in stored})
        axes = tuple(a for a in stored[0].axes if all(a in s.axes for s in stored)) or (axis,)
        chunk_shape = [max(s.chunk_shape[a] for s in stored) for a in (0, 1)]
        shape = list(stored[0].shape)
        shape[axis] = self.edges[-1]
        if axis not in axes:
            chunk_shape[axis] = shape[axis]
        self.storage = Storage(
            shape=(shape[0], shape[1]),
            dtype=dtype,
            chunk_shape=(chunk_shape[0], chunk_shape[1]),
            kind=kind,
            axes=axes,
            density=max(s.density for s in stored) if kind == "sparse" else 1.0,
            rate=min(s.rate for s in stored),
            code_bytes=max(s.code_bytes for s in stored) if all(s.code_bytes for s in stored) else 0,
            scratch=max(s.scratch for s in stored),
            copies=max(s.copies for s in stored) + (1 if all(s.kind == "dense" for s in stored) else 2),
        )

    def cuts(self, axis: int, size: int) -> list[int]:
        if size >= self.shape[axis]:
            return [0, self.shape[axis]]
        if axis != self.axis:
            return max(self.parts, key=lambda part: part.storage.chunk_shape[axis]).cuts(axis, size)
        edges, last_was_small = [0], False
        for start, part in zip(self.edges, self.parts, strict=False):
            if last_was_small and start + part.shape[axis] - edges[-2] <= size // 2:  # Tiny files share a tile.
                edges[-1] += part.shape[axis]
            else:
                edges += [start + edge for edge in part.cuts(axis, size)[1:]]
                last_was_small = part.shape[axis] < size
        return edges

    def read(self, tile: Tile, space: Workspace) -> Block:
        pieces = list(self._pieces(tile))
        if len(pieces) == 1:
            part, within, _ = pieces[0]
            if part.storage.kind == self.storage.kind and part.dtype == self.dtype:
                return part.read(within, space)
        if self.storage.kind != "dense":
            blocks = [self._copy(part.read(within, space)) for part, within, _ in pieces]
            return blocks[0].join(blocks, self.axis)
        out = space.array("joined", tile.shape, self.dtype)
        for part, within, place in pieces:
            out[place] = to_dense(part.read(within, space.child("part")).to_array())
        return DenseBlock(out, space, owned=True)

    def _copy(self, block: Block) -> Block:
        """Return a sparse or packed `block` in memory of its own, with the dtype of the whole."""
        if self.storage.kind == "packed":
            return block.copy()
        values = block.to_array()
        if values.dtype == self.dtype:
            return block.copy()
        from bigpca.io.sparse.compressed import from_compressed

        converted = from_compressed(values.astype(self.dtype))
        return converted.read(converted.whole, block.space).copy()

    def _pieces(self, tile: Tile) -> Iterator[tuple[Source, Tile, Tile]]:
        """Yield each part that `tile` overlaps, with the overlap's place within the part and within the tile."""
        span = tile[self.axis]
        whole = Tile(slice(0, tile.shape[0]), slice(0, tile.shape[1]))
        for number in touched(self.edges, span):
            corner = self.edges[number]
            start, stop = max(span.start, corner), min(span.stop, self.edges[number + 1])
            within = tile.with_span(self.axis, slice(start - corner, stop - corner))
            yield self.parts[number], within, whole.with_span(self.axis, slice(start - span.start, stop - span.start))
