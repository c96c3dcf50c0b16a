"""Parsing the binary records of a BCF straight into 2-bit codes.

The parser takes a record if its ID and alleles are printable ASCII, and it has GT. Unless it is only counted, being
multi-allelic or a reference block, its calls must be haploid or diploid and of its own alleles, and DP an integer.
FILTER and INFO are not looked at.
"""

from __future__ import annotations

import numpy as np

from bigpca.blocks.kernels.jit import Kernel, called, inlined
from bigpca.blocks.kernels.vcf import (
    ALT,
    ID,
    MISSING_CODE,
    MULTIALLELIC,
    REF,
    REFERENCE_BLOCKS,
    ROWS,
    UNCOVERED,
    UNLISTED,
    is_unseen_allele,
    pack_codes,
    pointer,
    write_label,
)

LENGTHS_BYTES = 8  # A record starts with the lengths of its two parts: on the site, and on the samples.
_SITE_BYTES = 24  # The fixed fields of the first part.
_INT8, _INT32, _CHARACTER = 1, 3, 7
_TYPE_BYTES = np.array([0, 1, 2, 4, 0, 4, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0])
_LONG = 15  # A length of 15 or more follows its type, as a typed integer.
_END_OF_CALL = 0x81  # It pads a haploid call among diploid ones.
_HOM_REF_CODE = 3


@Kernel
def parse_records(
    data: np.ndarray,
    call_key: int,
    depth_key: int,
    samples: int,
    contigs: np.ndarray,
    codes: np.ndarray,
    positions: np.ndarray,
    labels: np.ndarray,
    spans: np.ndarray,
    counts: np.ndarray,
) -> int:
    """Parse the whole records of `data`. Return where they end, or `UNLISTED` if one is not listed.

    The keys are the header's numbers for GT and DP. `contigs` gets the number of each variant's contig, in place of a
    label. The other outputs are those of `bigpca.blocks.kernels.vcf.parse_lines`.
    """
    text = pointer(data)
    calls = np.zeros(4 * codes.shape[1], np.uint8)
    start = 0
    while start + LENGTHS_BYTES <= len(data):
        site = start + LENGTHS_BYTES
        middle = site + _unsigned(data, start, 4)
        end = middle + _unsigned(data, start + 4, 4)
        if end > len(data):
            break
        row, at = counts[ROWS], site + _SITE_BYTES
        if at > middle or _unsigned(data, site + 20, 3) != samples or row == len(codes):
            return UNLISTED
        position, alleles = (_unsigned(data, site + 4, 4) + 1) % 2**32, _unsigned(data, site + 18, 2)
        extent = _unsigned(data, site + 8, 4)
        first = 0
        for index in range(1 + alleles):  # ID, REF and ALT follow one another.
            kind, length, first = _vector(data, at, middle, 1)
            at = first + length
            if first == UNLISTED or kind != _CHARACTER or (index > 0 and not _is_allele(data[first:at], index)):
                return UNLISTED
            if index < 3 and _is_printable(data[first:at]):
                write_label(text, first, at, ID + index, row, labels, spans)
            elif index < 3:
                return UNLISTED
        unseen = alleles > 1 and is_unseen_allele(text, first, at)
        alts = alleles - 1 - unseen
        call_type, ploidy, call_at = _find_field(data, middle, end, data[site + 23], samples, call_key)
        if alleles < 1 or max(position, extent) >= 2**31 - 1 or call_at <= 0:
            return UNLISTED
        if alts > 1:
            counts[MULTIALLELIC] += 1
        elif alts == 0 and extent > spans[REF, row, 1] - spans[REF, row, 0]:
            counts[REFERENCE_BLOCKS] += 1
        else:
            values = data[call_at : call_at + samples * ploidy]
            if call_type != _INT8 or not 1 <= ploidy <= 2 or not _calls(values, ploidy, (alts + 2) * unseen, calls):
                return UNLISTED
            depth_type, depths, depth_at = _find_field(data, middle, end, data[site + 23], samples, depth_key)
            if depth_at > 0:
                if not _INT8 <= depth_type <= _INT32 or not depths:
                    return UNLISTED
                counts[UNCOVERED] += _drop_uncovered(data[depth_at:], _TYPE_BYTES[depth_type], depths, calls[:samples])
            if alts == 0:
                write_label(text, 0, 0, ALT, row, labels, spans)
            pack_codes(calls.view(np.uint32), codes[row])
            contigs[row], positions[row] = _unsigned(data, site, 4), position
            counts[ROWS] += 1
        start = end
    return start


@called
def _unsigned(data: np.ndarray, at: int, size: int) -> int:
    value = np.int64(0)
    for i in range(size):
        value |= np.int64(data[at + i]) << 8 * i
    return int(value)


@called
def _typed_integer(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """Return a single integer that is not negative and where it ends, or `UNLISTED` for both."""
    if at >= end or not 0x10 + _INT8 <= data[at] <= 0x10 + _INT32:
        return UNLISTED, UNLISTED
    size = _TYPE_BYTES[data[at] & 15]
    if at + size >= end or data[at + size] >= 0x80:
        return UNLISTED, UNLISTED
    return _unsigned(data, at + 1, size), at + 1 + size


@called
def _vector(data: np.ndarray, at: int, end: int, repeats: int) -> tuple[int, int, int]:
    """Return the type and length of a vector, and the start of its values, which come `repeats` times before `end`."""
    if not 0 <= at < end:
        return 0, 0, UNLISTED
    descriptor = _unsigned(data, at, 1)
    kind, length, at = descriptor & 15, descriptor >> 4, at + 1
    if length == _LONG:
        length, at = _typed_integer(data, at, end)
    if at == UNLISTED or at + repeats * length * _TYPE_BYTES[kind] > end or (length and not _TYPE_BYTES[kind]):
        return 0, 0, UNLISTED
    return kind, length, at


@called
def _find_field(data: np.ndarray, at: int, end: int, fields: int, samples: int, key: int) -> tuple[int, int, int]:
    """Return `_vector` of the first FORMAT field with `key`. It starts at 0 if absent; `UNLISTED` if any is damaged."""
    found = 0, 0, 0
    for _ in range(fields):
        name, at = _typed_integer(data, at, end)
        kind, length, at = _vector(data, at, end, samples)
        if at == UNLISTED:
            return 0, 0, UNLISTED
        if name == key and not found[2]:
            found = kind, length, at
        at += samples * length * _TYPE_BYTES[kind]
    return found


@called
def _is_printable(text: np.ndarray) -> bool:
    printable = True
    for byte in text:
        printable &= 32 < byte < 127
    return printable


@called
def _is_allele(text: np.ndarray, index: int) -> bool:
    """Whether `text` is neither empty nor, after the first allele (`index` 1), a dot."""
    return len(text) > 1 or (len(text) == 1 and (index == 1 or text[0] != 46))


@inlined
def _call(first: int, second: int, unseen: int) -> tuple[np.uint8, bool]:
    """Return the code of a call, and whether it is listed. A value is twice (its allele + 1), plus 1 if phased."""
    u8 = np.uint8
    a, b = u8(first >> 1), u8((first if second == _END_OF_CALL else second) >> 1)
    no_a, no_b = (a == 0) | (a == u8(unseen)), (b == 0) | (b == u8(unseen))
    alts = u8(a + b - 2)
    return u8(MISSING_CODE if no_a | no_b else u8(3 - alts - u8(alts >> 1))), bool((no_a | (a < 3)) & (no_b | (b < 3)))


@called
def _calls(values: np.ndarray, ploidy: int, unseen: int, calls: np.ndarray) -> bool:
    """Write the code of each call, and return whether all are listed. `unseen` is that allele + 1, or else 0."""
    listed = True
    if ploidy == 1:
        for i in range(len(values)):
            calls[i], fits = _call(values[i], values[i], unseen)
            listed &= fits
    else:
        for i in range(len(values) // 2):
            calls[i], fits = _call(values[2 * i], values[2 * i + 1], unseen)
            listed &= fits
    return listed


@called
def _drop_uncovered(depths: np.ndarray, size: int, length: int, calls: np.ndarray) -> int:
    """Make the 0/0 `calls` missing whose first of `length` depths, of `size` bytes each, is 0. Return their count."""
    count = 0
    for i in range(len(calls)):
        if (
            depths[i * size * length] == 0
            and calls[i] == _HOM_REF_CODE
            and not _unsigned(depths, i * size * length, size)
        ):
            calls[i] = MISSING_CODE
            count += 1
    return count
