"""Choosing samples of which no two are related."""

from __future__ import annotations

import heapq

import numpy as np

from bigpca.genetics.kinship import Kinship


def unrelated(pairs: Kinship, samples: int) -> np.ndarray:
    """A mask of samples that holds no related pair, and to which none can be added.

    The sample with the fewest undecided relatives is kept and those relatives are set aside, until none is left. That
    keeps the most wherever that sample's relatives are all related to each other, as in trios and sibships.
    """
    ours, theirs = np.concatenate([pairs.first, pairs.second]), np.concatenate([pairs.second, pairs.first])
    degrees = np.bincount(ours, minlength=samples)
    relatives, edges = theirs[np.argsort(ours, kind="stable")], np.append(0, degrees.cumsum())
    kept, undecided = np.ones(samples, bool), degrees > 0
    queue = sorted((int(degrees[sample]), sample) for sample in np.flatnonzero(undecided).tolist())

    def left_of(sample: int) -> np.ndarray:
        family = relatives[edges[sample] : edges[sample + 1]]
        return family[undecided[family]]

    while queue:
        _, sample = heapq.heappop(queue)
        if undecided[sample]:
            aside = left_of(sample)
            kept[aside] = undecided[aside] = undecided[sample] = False
            affected, losses = np.unique(np.concatenate([aside[:0], *map(left_of, aside)]), return_counts=True)
            degrees[affected] -= losses
            for entry in zip(degrees[affected].tolist(), affected.tolist(), strict=True):
                heapq.heappush(queue, entry)
    return kept
