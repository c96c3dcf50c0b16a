"""Leaving samples out of 2-bit genotypes, 32 at a time."""

from __future__ import annotations

import numpy as np

from bigpca.blocks.jit import Kernel

_STAGES = 5


@Kernel
def keep_samples(codes: np.ndarray, samples: np.ndarray, out: np.ndarray) -> None:
    """Pack the codes of `samples`, which must increase, into `out`.

    Within a word each code has to move down by the number of codes left out below it. Stage s moves those whose
    distance has bit s set, and no two then collide. The words, now of different lengths, are put end to end.
    """
    count = (codes.shape[1] + 7) // 8
    masks, lengths = np.zeros((_STAGES + 1, count), np.uint64), np.zeros(count, np.uint64)
    for i in samples:
        w, at = i >> 5, i & 31
        distance = at - np.int64(lengths[w] >> np.uint64(1))
        masks[_STAGES, w] |= np.uint64(3) << np.uint64(2 * at)
        for stage in range(_STAGES):
            masks[stage, w] |= np.uint64(3 * (distance >> stage & 1)) << np.uint64(2 * at)
            at -= distance & (1 << stage)
        lengths[w] += np.uint64(2)
    words, joined = np.zeros(count, np.uint64), np.zeros(count + 1, np.uint64)
    word_bytes, joined_bytes = words.view(np.uint8), joined.view(np.uint8)
    for v in range(len(codes)):
        source, target = codes[v], out[v]
        for j in range(len(source)):
            word_bytes[j] = source[j]
        for w in range(count):
            word = words[w] & masks[_STAGES, w]
            for stage in range(_STAGES):
                moving = word & masks[stage, w]
                word = word ^ moving | moving >> np.uint64(2 << stage)
            words[w] = word
        bits = pending = np.uint64(0)
        for w in range(count):
            shift = bits & np.uint64(63)
            pending |= words[w] << shift
            joined[bits >> np.uint64(6)] = pending
            spilled = words[w] >> np.uint64(1) >> (np.uint64(63) - shift)
            pending = spilled if shift + lengths[w] > np.uint64(63) else pending
            bits += lengths[w]
        joined[bits >> np.uint64(6)] = pending
        for j in range(len(target)):
            target[j] = joined_bytes[j]
