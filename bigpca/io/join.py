"""Several sources end to end."""

from __future__ import annotations

import bisect
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from bigpca.blocks.base import SAMPLES, Block, Workspace
from bigpca.blocks.dense import DenseBlock
from bigpca.errors import InputError
from bigpca.io.align import aligned, fitting_axis, part_names, refuse_shared_variants
from bigpca.io.grids.coordinates import side_by_side
from bigpca.io.labels import Labels, as_text
from bigpca.io.limits import allowance
from bigpca.io.metadata import Storage, Tile
from bigpca.io.source import Source, densely
from bigpca.notes import Note, merge_notes
from bigpca.single_cell.genes import holds_cells


def join(sources: Sequence[Source], axis: int | None = None) -> Source:
    """`sources` end to end along `axis`, or along the one that fits. The other axis is matched by name."""
    if len(sources) == 1:
        return sources[0]
    names = part_names(sources)
    for name, source in zip(names, sources, strict=True):
        for trait, what in (
            ("genotypes", "only one of them holds genotypes"),
            ("steps", "their preprocessing differs"),
        ):
            if getattr(source.traits, trait) != getattr(sources[0].traits, trait):
                raise InputError(f"Cannot join {names[0]} and {name}: {what}. Give inputs of one kind.")
    hint = " To join them the other way, give --join (join= in bigpca.open)." if axis is None else ""
    axis = fitting_axis(sources, names) if axis is None else axis
    parts = aligned(sources, names, axis, hint)
    if axis != SAMPLES and parts[0].traits.genotypes:
        refuse_shared_variants(parts, names)
    first, traits = parts[0], [part.traits for part in parts]
    variables = [trait.variable for trait in traits if trait.variable is not None]
    if axis != SAMPLES and len(variables) == len(parts) and len(set(variables)) > 1:
        ends = side_by_side([part.features for part in parts], [part.shape[axis] for part in parts], variables)
    else:
        ends = Labels.concatenate([part.labels(axis) for part in parts])
    if axis == SAMPLES and all(map(holds_cells, parts)):
        ends = _told_apart(ends, parts)
    shared = next((part.labels(1 - axis) for part in parts if part.labels(1 - axis)), Labels())
    noun = "samples" if axis == SAMPLES else "variants" if first.traits.genotypes else "features"
    note = Note(f"Joined the {noun} of {len(parts):,} inputs, in order.", names=tuple(names))
    joined = _concatenated(parts, axis)
    joined.samples, joined.features = (ends, shared) if axis == SAMPLES else (shared, ends)
    joined.traits = replace(
        first.traits,
        files=tuple(dict.fromkeys(file for trait in traits for file in trait.files)),
        behind=tuple(path for trait in traits for path in trait.behind),
        local=any(trait.local for trait in traits),
        autosomes=next((trait.autosomes for trait in traits if trait.autosomes), None),
        variable=" and ".join(sorted(set(variables))) if len(variables) == len(parts) else None,
        masked=any(trait.masked for trait in traits),
        feature_shape=first.traits.feature_shape if axis == SAMPLES else None,
        records=(note, *merge_notes([trait.records for trait in traits], names)),
        skip_checks=frozenset().union(*(trait.skip_checks for trait in traits)),
    )
    return joined


def _told_apart(cells: Labels, parts: Sequence[Source]) -> Labels:
    """`cells` with a column for the file if names repeat, as they do where every run draws on one list of barcodes."""
    hashes = np.sort(np.fromiter(map(hash, cells["cell"]), np.int64, len(cells["cell"])))
    if "file" in cells.columns or np.all(hashes[1:] != hashes[:-1]):
        return cells
    paths = [str(part.traits.files[0]) if part.traits.files else "" for part in parts]
    # Cell Ranger's files differ only in a folder well above them.
    start = os.path.commonprefix(paths).rfind("/") + 1  # noqa: RUF071 (commonpath refuses paths mixed with URLs.)
    distinct = all(paths) and len(set(paths)) == len(paths)
    names = as_text([path[start:] if distinct else f"input {number}" for number, path in enumerate(paths, 1)])
    sizes = [part.shape[SAMPLES] for part in parts]
    allowance().take_labels(int((16 + np.strings.str_len(names)) @ sizes))
    return Labels(cells.columns | {"file": np.repeat(names, sizes)}, cells.key)


def _concatenated(parts: Sequence[Source], axis: int) -> Source:
    from bigpca.io.dask_array import DaskSource

    if not any(isinstance(part, DaskSource) for part in parts):
        return Joined(parts, axis).derived("join", axis, *parts)
    import dask.array as da

    return DaskSource(da.concatenate([part.to_dask() for part in parts], axis))


def touched(edges: list[int], span: slice) -> range:
    """The numbers of the stretches between `edges` that `span` overlaps."""
    return range(bisect.bisect_right(edges, span.start) - 1, bisect.bisect_left(edges, span.stop))


class Joined(Source):
    """`parts`, which agree on the other axis, along `axis`. Parts of different kinds give dense blocks."""

    def __init__(self, parts: Sequence[Source], axis: int) -> None:
        self.parts = [part.described(Labels(), Labels()) for part in parts]  # The whole has the labels.
        self.axis, self.edges = axis, [0, *accumulate(part.shape[axis] for part in parts)]
        stored = [part.storage for part in parts]
        kind = stored[0].kind if all(s.kind == stored[0].kind for s in stored) else "dense"
        dtype = np.result_type(*{s.dtype for s in stored})
        axes = tuple(a for a in stored[0].axes if all(a in s.axes for s in stored)) or (axis,)
        shape, chunk_shape = list(stored[0].shape), [max(s.chunk_shape[a] for s in stored) for a in (0, 1)]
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
            scratch=max(s.scratch for s in stored),
            copies=max(s.copies for s in stored) + (1 if all(s.kind == "dense" for s in stored) else 2),
        )

    def cuts(self, axis: int, size: int) -> list[int]:
        if size >= self.shape[axis]:
            return [0, self.shape[axis]]
        if axis != self.axis:
            return max(self.parts, key=lambda part: part.storage.chunk_shape[axis]).cuts(axis, size)
        edges, small = [0], False
        for start, part in zip(self.edges, self.parts, strict=False):
            if small and start + part.shape[axis] - edges[-2] <= size // 2:  # Tiny files share a tile.
                edges[-1] += part.shape[axis]
            else:
                edges += [start + edge for edge in part.cuts(axis, size)[1:]]
                small = part.shape[axis] < size
        return edges

    def read(self, tile: Tile, space: Workspace) -> Block:
        pieces = list(self._pieces(tile))
        if len(pieces) == 1:
            part, within, _ = pieces[0]
            if part.storage.kind == self.storage.kind and part.dtype == self.dtype:
                return part.read(within, space)
        if self.storage.kind != "dense":
            blocks = [self._own(part.read(within, space)) for part, within, _ in pieces]
            return blocks[0].join(blocks, self.axis)
        out = space.array("joined", tile.shape, self.dtype)
        for part, within, place in pieces:
            out[place] = densely(part.read(within, space.child("part")).to_array())
        return DenseBlock(out, space, owned=True)

    def _own(self, block: Block) -> Block:
        """`block` in memory of its own, with this dtype."""
        if self.storage.kind == "packed" or (values := block.to_array()).dtype == self.dtype:
            return block.copy()
        from bigpca.io.sparse.compressed import from_compressed

        converted = from_compressed(values.astype(self.dtype))
        return converted.read(converted.whole, block.space).copy()

    def _pieces(self, tile: Tile) -> Iterator[tuple[Source, Tile, Tile]]:
        """Each part that `tile` touches, and the overlap as the part and as the tile count it."""
        span, whole = tile[self.axis], Tile(slice(0, tile.shape[0]), slice(0, tile.shape[1]))
        for number in touched(self.edges, span):
            corner = self.edges[number]
            start, stop = max(span.start, corner), min(span.stop, self.edges[number + 1])
            within = tile.with_span(self.axis, slice(start - corner, stop - corner))
            yield self.parts[number], within, whole.with_span(self.axis, slice(start - span.start, stop - span.start))
