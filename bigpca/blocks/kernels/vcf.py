"""Parsing the lines of a VCF straight into 2-bit codes.

The parser takes only lines that htslib is known to accept, and stops at any other. It takes a line if:

- CHROM, the filters and the keys of INFO and FORMAT are plain names, and ID, REF and ALT are printable ASCII;
- FORMAT starts with GT, and each value is of its field's declared type, and is not empty;
- calls are haploid or diploid and of the record's own alleles, unless it is multi-allelic, and so only counted;
- it has an ALT allele, or else gives no END or LEN, with which it may be a reference block.

Text always ends with a newline, at which every scan stops. A scan returns where it ended, or `UNLISTED`.
"""

from __future__ import annotations

import string
from typing import Any

import numba
import numpy as np

from bigpca.blocks.kernels.jit import Kernel, called
from bigpca.blocks.kernels.simd import intrinsic

# The types of FORMAT fields. A field that the header lacks is text.
TEXT, INTEGER, FLOAT, OTHER = range(4)
# The entries of `counts`.
ROWS, MULTIALLELIC, REFERENCE_BLOCKS, UNCOVERED = range(4)
# The label columns, in the order of a line.
CHROM, ID, REF, ALT = range(4)

UNLISTED = -1
_MOST_FIELDS = 64
_MOST_ENTRIES = 10_000  # Of alleles, filters or INFO. htslib's own limits are higher.
_TAB, _NEWLINE, _RETURN, _SPACE, _DOT, _SLASH, _BAR, _ZERO = b"\t\n\r ./|0"
_COLON, _SEMICOLON, _COMMA, _EQUALS, _MINUS, _PLUS, _LOWER_E, _UPPER_E = b":;,=-+eE"
MISSING_CODE = 1  # The code of a missing call. 3, 2 and 0 are the codes of 0, 1 and 2 ALT alleles.
_GT, _DP, _END, _LEN, _STAR, _NON_REF, _X = (
    np.frombuffer(word, np.uint8) for word in (b"GT", b"DP", b"END", b"LEN", b"<*>", b"<NON_REF>", b"<X>")
)
_IS_NAME = np.isin(np.arange(256), list((string.ascii_letters + string.digits + "_.+-*|").encode()))


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """Return a pointer to the data of `array`. Indexing it needs no reference counts or checks for negative indices."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return numba.types.CPointer(array.dtype)(array), emit


@Kernel
def parse_lines(
    lines: np.ndarray,
    keys: np.ndarray,
    types: np.ndarray,
    samples: int,
    codes: np.ndarray,
    positions: np.ndarray,
    labels: np.ndarray,
    spans: np.ndarray,
    counts: np.ndarray,
) -> tuple[int, int]:
    """Parse `lines` up to the first that is not listed. Return the start and the end of the last one that was parsed.

    `keys` has the declared FORMAT fields as rows padded with zeros, and `types` their types. Each biallelic record
    fills row `counts[ROWS]` of `codes`, of `positions`, and of the (4, rows, width) `labels`, which are cut to that
    width. The (4, rows, 2) `spans` get the start and end of each whole label in `lines`.
    """
    text = pointer(lines)
    calls = np.zeros(4 * codes.shape[1], np.uint8)
    fields = np.zeros(_MOST_FIELDS, np.int64)
    tabs = np.zeros(9, np.int64)
    previous = start = 0
    while start < len(lines) and counts[ROWS] < len(codes) and _find_columns(text, start, pointer(tabs)):
        position = _position(text, tabs[0] + 1, tabs[1])
        alts, unseen, alt_end = _alleles(text, tabs[3] + 1, tabs[4])
        count, depth = _format(text, tabs[7] + 1, tabs[8], keys, types, pointer(fields))
        if min(position, alts, count) == UNLISTED or not _has_plain_names(text, start, pointer(tabs)):
            break
        if alts == 0 and _may_be_block(text, tabs[6], tabs[8]):
            break
        at, done = tabs[8] + 1, 0
        stop = at + 4 * (samples - 1)
        if count == 1 and not unseen and stop < len(lines) and _diploid_calls(lines[at:stop].view(np.uint32), calls):
            at, done = stop, samples - 1
        end, uncovered = _any_calls(
            text, at, done, samples, pointer(fields), count, depth, alts, unseen, pointer(calls)
        )
        if end == UNLISTED:
            break
        if alts > 1:
            counts[MULTIALLELIC] += 1
        else:
            row = counts[ROWS]
            pack_codes(calls.view(np.uint32), codes[row])
            positions[row] = position
            for column in range(4):
                first = start if column == CHROM else tabs[column] + 1
                last = tabs[0] if column == CHROM else alt_end if column == ALT else tabs[column + 1]
                write_label(text, first, last, column, row, labels, spans)
            counts[ROWS] += 1
            counts[UNCOVERED] += uncovered
        previous, start = start, end
    return previous, start


@called
def _find_columns(text: Any, at: int, tabs: Any) -> bool:
    """Find the `tabs` that end the nine fixed columns. Only INFO may hold spaces or other than ASCII."""
    for column in range(9):
        start = at
        while _SPACE < text[at] < 127 or (column == 7 and text[at] >= _SPACE):
            at += 1
        if at == start or text[at] != _TAB:
            return False
        tabs[column] = at
        at += 1
    return True


@called
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _ZERO + 9


@called
def _equals(text: Any, start: int, end: int, word: np.ndarray) -> bool:
    """Whether the text from `start` to `end` is `word`, which may be padded with zeros."""
    length = end - start
    if length > len(word) or (length < len(word) and word[length]):
        return False
    matched = 0
    while matched < length and text[start + matched] == word[matched]:
        matched += 1
    return matched == length


@called
def _position(text: Any, start: int, end: int) -> int:
    value = 0
    for at in range(start, end):
        value = 10 * value + text[at] - _ZERO
        if not _is_digit(text[at]) or value >= 2**31 - 1:
            return UNLISTED
    return value


@called
def _alleles(text: Any, start: int, end: int) -> tuple[int, bool, int]:
    """Return the count of ALT alleles, whether the symbol for unseen ones follows them, and where they end."""
    if end == start + 1 and text[start] == _DOT:
        return 0, False, start
    count, last = 0, start
    for at in range(start, end + 1):
        if at == end or text[at] == _COMMA:
            count += 1
            if at == last or (at == last + 1 and text[last] == _DOT) or count > _MOST_ENTRIES:
                return UNLISTED, False, end
            if at < end:
                last = at + 1
    if is_unseen_allele(text, last, end):
        return count - 1, True, max(start, last - 1)
    return count, False, end


@called
def is_unseen_allele(text: Any, start: int, end: int) -> bool:
    """Whether an allele is a symbol that callers put last in ALT, for the alleles that they did not see."""
    return _equals(text, start, end, _STAR) or _equals(text, start, end, _NON_REF) or _equals(text, start, end, _X)


@called
def write_label(text: Any, start: int, end: int, column: int, row: int, labels: np.ndarray, spans: np.ndarray) -> None:
    """Write the text from `start` to `end` as a label, or a dot if it is empty."""
    spans[column, row, 0], spans[column, row, 1] = start, end
    for i in range(labels.shape[2]):
        labels[column, row, i] = text[start + i] if start + i < end else 0
    if start == end:
        labels[column, row, 0] = _DOT


@called
def _has_plain_names(text: Any, start: int, tabs: Any) -> bool:
    """Whether CHROM, the filters and the keys of INFO are names that htslib can add to a header that lacks them."""
    for at in range(start, tabs[0]):
        if not _IS_NAME[text[at]] and text[at] != _COLON:
            return False
    entries = 0
    for column in range(6, 8):
        at = tabs[column - 1] + 1
        while at < tabs[column]:
            key = at
            while _IS_NAME[text[at]]:
                at += 1
            if column == 7 and at > key and text[at] == _EQUALS:
                while text[at] != _SEMICOLON and text[at] != _TAB:
                    at += 1
            if (text[at] != _SEMICOLON and text[at] != _TAB) or (column == 6 and at == key):
                return False
            at += 1
            entries += 1
    return entries <= _MOST_ENTRIES


@called
def _may_be_block(text: Any, start: int, end: int) -> bool:
    found = False
    for at in range(start, end - 2):
        found |= _equals(text, at, at + 3, _END) or _equals(text, at, at + 3, _LEN)
    return found


@called
def _format(text: Any, start: int, end: int, keys: np.ndarray, types: np.ndarray, fields: Any) -> tuple[int, int]:
    """Write the type of each field of FORMAT into `fields`. Return their count, and the index of DP or else 0."""
    count = depth = 0
    while start <= end:
        at = start
        while _IS_NAME[text[at]]:
            at += 1
        kind = TEXT
        for key in range(len(keys)):
            if keys[key, 0] == text[start] and _equals(text, start, at, keys[key]):
                kind = types[key]
        is_name = at > start and text[start] != _DOT and (at == end or text[at] == _COLON)
        is_call, is_depth = _equals(text, start, at, _GT), _equals(text, start, at, _DP)
        if not is_name or kind == OTHER or count == _MOST_FIELDS or is_call != (count == 0):
            return UNLISTED, 0
        if (is_call and kind != TEXT) or (is_depth and (depth > 0 or kind == FLOAT)):
            return UNLISTED, 0
        if is_depth:
            depth = count
        fields[count] = kind
        count += 1
        start = at + 1
    return count, depth


@called
def _diploid_calls(words: np.ndarray, calls: np.ndarray) -> bool:
    """Write the code of each of `words`, and return whether all are two of 0, 1 and ".", a separator and a tab.

    The loop has no branches, and works in 32 bits, so that it is compiled to wide vector instructions.
    """
    u32 = np.uint32
    listed = True
    for i in range(len(words)):
        word = words[i]
        first, second, rest = u32(word & 0xFF), u32(word & 0xFF0000), u32(word & 0xFF00FF00)
        no_first, no_second = first == _DOT, second == _DOT << 16
        listed &= (rest == _TAB << 24 | _SLASH << 8) | (rest == _TAB << 24 | _BAR << 8)
        listed &= (no_first | (u32(word & 0xFE) == _ZERO)) & (no_second | (u32(word & 0xFE0000) == _ZERO << 16))
        alts = u32(u32(word & 1) + u32(word >> 16 & 1))
        calls[i] = MISSING_CODE if no_first | no_second else u32(3 - alts - (alts >> 1))
    return listed


@called
def _any_calls(
    text: Any,
    at: int,
    done: int,
    samples: int,
    fields: Any,
    count: int,
    depth: int,
    alts: int,
    unseen: bool,
    calls: Any,
) -> tuple[int, int]:
    """Write the codes of the samples from `done` on. Return the line's end, and the count of 0/0 calls of depth 0."""
    uncovered = 0
    unseen_allele = alts + 1 if unseen else -1
    for sample in range(done, samples):
        ploidy = total = highest = 0
        missing = False
        while True:
            allele = text[at] - _ZERO
            if text[at] == _DOT:
                missing = True
            elif _is_digit(text[at]):
                while _is_digit(text[at + 1]) and allele < _MOST_ENTRIES:
                    at += 1
                    allele = 10 * allele + text[at] - _ZERO
                missing |= allele == unseen_allele
                total += allele
                highest = max(highest, 0 if allele == unseen_allele else allele)
            else:
                return UNLISTED, 0
            ploidy += 1
            at += 1
            if text[at] != _SLASH and text[at] != _BAR:
                break
            at += 1
        if alts < 2 and (ploidy > 2 or highest > 1):
            return UNLISTED, 0
        field = 1
        while text[at] == _COLON and field < count:
            start = at + 1
            at = _value(text, start, fields[field])
            if at <= start:
                return UNLISTED, 0
            if field == depth and text[start] <= _ZERO and text[start] != _DOT:
                if text[start] != _ZERO or at > start + 1:  # Such as -0 or 00, which is 0 only as a number.
                    return UNLISTED, 0
                if total == 0 and not missing:
                    missing = True
                    uncovered += 1
            field += 1
        if sample == samples - 1 and text[at] == _RETURN:
            at += 1
        if text[at] != (_NEWLINE if sample == samples - 1 else _TAB):
            return UNLISTED, 0
        at += 1
        total *= 3 - ploidy  # A haploid call counts twice.
        calls[sample] = MISSING_CODE if missing else 3 - total - (total >> 1)
    return at, uncovered


@called
def _value(text: Any, at: int, kind: int) -> int:
    """Scan one value of a FORMAT field: text, or numbers and dots with commas between them."""
    if kind == TEXT:
        while _SPACE < text[at] < 127 and text[at] != _COLON:
            at += 1
        return at
    while True:
        if text[at] == _DOT:
            at += 1
        else:
            at += text[at] == _MINUS
            if not _is_digit(text[at]):
                return UNLISTED
            at = _digits(text, at + 1)
            if kind == FLOAT:
                if text[at] == _DOT:
                    at = _digits(text, at + 1)
                if text[at] == _LOWER_E or text[at] == _UPPER_E:
                    at += 1 + (text[at + 1] == _MINUS or text[at + 1] == _PLUS)
                    if not _is_digit(text[at]):
                        return UNLISTED
                    at = _digits(text, at)
        if text[at] != _COMMA:
            return at
        at += 1


@called
def _digits(text: Any, at: int) -> int:
    while _is_digit(text[at]):
        at += 1
    return at


@called
def pack_codes(fours: np.ndarray, out: np.ndarray) -> None:
    """Pack codes of one byte each, seen as words of four. One product gathers them in the word's top byte."""
    for i in range(len(out)):
        out[i] = np.uint32(fours[i] * 0x01041040) >> 24
