"""Decoding the records of a .pgen file that are lists of carriers, which its specification calls difflists.

Such a list holds its length; the first sample of each group of 64; a byte for each group but the last; the calls, in
two bits each; and the distances to the other samples. The length and the distances are base-128 varints.
"""

from __future__ import annotations

import numpy as np

from bigpca.blocks.kernels.jit import Kernel, inlined

_GROUP = 64
_CODES = 0b01_00_10_11  # The .bed codes of the calls 0, 1, 2 and missing, from the lowest bits up.


@inlined
def _varint(data: np.ndarray, at: int, stop: int) -> tuple[int, int]:
    """The number at `at` and the position after it. The number is −1 if it does not end by `stop`, or in 5 bytes."""
    number = shift = 0
    while at < stop and shift < 35:
        byte = data[np.uint64(at)]
        number, shift, at = number | (byte & 127) << shift, shift + 7, at + 1
        if byte < 128:
            return number, at
    return -1, at


@Kernel
def read_lists(
    data: np.ndarray,
    firsts: np.ndarray,
    stops: np.ndarray,
    usual: np.ndarray,
    samples: int,
    lengths: np.ndarray,
    carriers: np.ndarray,
) -> int:
    """Decode the records `data[firsts[v] : stops[v]]` into `carriers`, as a `CarrierBlock` has them, and `lengths`.

    Returns the number of carriers, or −1 if a record is damaged or `carriers` is too short.
    """
    id_bytes = 1 + (samples >= 1 << 8) + (samples >= 1 << 16) + (samples >= 1 << 24)
    count = 0
    for v in range(len(firsts)):
        length, ids = _varint(data, firsts[v], stops[v])
        groups = (length + _GROUP - 1) // _GROUP
        calls = ids + groups * id_bytes + max(groups - 1, 0)
        at = calls + (length + 3) // 4
        if length < 0 or at > stops[v] or count + length > len(carriers):
            return -1
        previous = -1
        for k in range(length):
            if k % _GROUP:
                distance, at = _varint(data, at, stops[v])
                sample = previous + distance
            else:
                sample = 0
                for byte in range(id_bytes):
                    sample |= np.int64(data[ids + k // _GROUP * id_bytes + byte]) << 8 * byte
            call = data[np.uint64(calls + (k >> 2))] >> 2 * (k & 3) & 3
            code = _CODES >> 2 * call & 3
            if not previous < sample < samples or code == usual[v]:
                return -1
            carriers[np.uint64(count + k)] = 4 * sample + code
            previous = sample
        lengths[v] = length
        count += length
    return count
