"""Counting, selecting and multiplying 2-bit genotypes without unpacking them.

The codes of four variants in one sample make a byte, which indexes a table of 256 vectors. Zᵀ·V adds each
sample's row of `vectors` into the table and then sums the table into four rows; Z·V builds the table from four
rows and reads one entry a sample. One vector addition so does the work of four multiply-adds, and centring,
scaling and missing calls cost nothing more: they are in `values`, the number that each code stands for.

`codes` is (variants, bytes), `words` is `interleave`'s form of them, `values` is (variants, 4), and `vectors` and `out`
are C-ordered float64. Samples are taken `len(rows)` at a time, so that their vectors stay in cache. `rows` and
`table` are scratch.

Thousands of samples can meet in one entry of a table, and a floating-point sum of so many equal rows would drift.
Zᵀ·V therefore rounds the rows to fixed point and adds them as integers, which is exact.
"""

from __future__ import annotations

import numpy as np

from bigpca.blocks.kernels.jit import Kernel, called, inlined
from bigpca.blocks.kernels.simd import (
    EVEN_BITS,
    LANES,
    ONE,
    ZIPPED,
    absolute,
    add,
    add_scaled,
    afresh,
    converted,
    keep_apart,
    load,
    load_part,
    multiply,
    popcount,
    store,
    store_part,
    zero,
    zip_bytes,
)

QUADS = 8  # Bytes in a word, each for four variants.
# Tables in use at once. An addition to a table waits for the one before it, and with fewer the processor stands idle.
_TABLES = 2 * QUADS
BATCH = 4 * _TABLES  # Variants.
_STRIDE = 263  # Rows from one table to the next. At 256 their busiest entries would compete for the same cache sets.
# After the tables: two sets of 16 partial sums, and a row for each of four variants.
_LOW, _HIGH, _FOUR, TABLE_ROWS = (_STRIDE * _TABLES + offset for offset in (0, 16, 32, 36))
_RUN = 256 * BATCH  # Variants whose products are summed in the working precision before the sums move to float64.


@Kernel
def count_codes(codes: np.ndarray, samples: int, counts: np.ndarray) -> None:
    """counts[v, c] = the samples that have code c at variant v. Padding bits are not trusted."""
    whole = samples // 32
    for v in range(len(codes)):
        words = codes[v, : 8 * whole].view(np.uint64)
        low = high = both = 0
        for w in range(whole):
            even, odd = words[w] & EVEN_BITS, (words[w] >> np.uint64(1)) & EVEN_BITS
            low, high, both = low + popcount(even), high + popcount(odd), both + popcount(even & odd)
        counts[v, 0] = 32 * whole - low - high + both
        counts[v, 1], counts[v, 2], counts[v, 3] = low - both, high - both, both
        for i in range(32 * whole, samples):
            counts[v, (codes[v, i >> 2] >> (2 * (i & 3))) & 3] += 1


@Kernel
def decode(codes: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """out[v, i] = values[v, code of sample i at variant v]."""
    for v in range(len(codes)):
        for i in range(out.shape[1]):
            out[v, i] = values[v, (codes[v, i >> 2] >> (2 * (i & 3))) & 3]


@Kernel
def pick_samples(codes: np.ndarray, samples: np.ndarray, out: np.ndarray) -> None:
    """Pack the codes of `samples` into `out`, which starts as zeros."""
    for v in range(len(codes)):
        source, target = codes[v], out[v]
        for j in range(len(samples)):
            i = np.uint64(samples[j])
            target[j >> 2] |= ((source[i >> np.uint64(2)] >> (2 * (i & np.uint64(3)))) & 3) << (2 * (j & 3))


@Kernel
def interleave(codes: np.ndarray, words: np.ndarray, squares: np.ndarray) -> None:
    """words[b, i] = the codes of sample i at variants 32b to 32b + 31. `squares` is (QUADS, any) uint32 scratch.

    Past the last variant that one is repeated; the products give the repeats no weight.
    """
    last, quads = len(codes) - 1, squares.view(np.uint8)
    for batch in range(len(words)):
        for left in range(0, codes.shape[1], squares.shape[1]):
            right = min(left + squares.shape[1], codes.shape[1])
            for g in range(QUADS):
                v, target = 4 * (QUADS * batch + g), squares[g]
                a, b = codes[min(v, last), left:right], codes[min(v + 1, last), left:right]
                c, d = codes[min(v + 2, last), left:right], codes[min(v + 3, last), left:right]
                for j in range(right - left):  # Transpose a square of 4 variants by 4 samples.
                    square = np.uint32(a[j] | np.uint32(b[j]) << 8 | np.uint32(c[j]) << 16 | np.uint32(d[j]) << 24)
                    swap = np.uint32((square ^ (square >> 6)) & 0x00CC00CC)
                    square = np.uint32(square ^ swap ^ (swap << 6))
                    swap = np.uint32((square ^ (square >> 12)) & 0x0000F0F0)
                    target[j] = square ^ swap ^ (swap << 12)
            row = words[batch, 4 * left : 4 * right]
            for i in range(0, len(row) - ZIPPED + 1, ZIPPED):
                zip_bytes(quads, i, row)
            for i in range(len(row) - len(row) % ZIPPED, len(row)):
                word = np.uint64(0)
                for g in range(QUADS):
                    word |= np.uint64(quads[g, i]) << np.uint64(8 * g)
                row[i] = word


@Kernel
def drop_lead(words: np.ndarray, lead: int, out: np.ndarray) -> None:
    """Copy `words` to `out` without the first `lead` variants."""
    last, shift = len(words) - 1, np.uint64(2 * (lead & 31))
    for b in range(len(out)):
        low, high, target = words[min(b + (lead >> 5), last)], words[min(b + (lead >> 5) + 1, last)], out[b]
        for i in range(len(target)):
            target[i] = low[i] >> shift | high[i] << ONE << (np.uint64(63) - shift)


@Kernel
def separate(words: np.ndarray, lead: int, codes: np.ndarray) -> None:
    """Undo `interleave`, leaving out the first `lead` variants."""
    for v in range(len(codes)):
        source, target, shift = words[(lead + v) >> 5], codes[v], np.uint64(2 * ((lead + v) & 31))
        for j in range(len(target)):
            byte = np.uint64(0)
            for i in range(4):
                byte |= (source[4 * j + i] >> shift & np.uint64(3)) << np.uint64(2 * i)
            target[j] = byte


@inlined
def _entry(word: np.uint64, half: int, g: int) -> np.uint64:
    return np.uint64(_STRIDE * (QUADS * half + g)) + ((word >> np.uint64(8 * g)) & np.uint64(255))


@called
def _scatter(first: np.ndarray, second: np.ndarray, rows: np.ndarray, table: np.ndarray) -> None:
    """Add each sample's row to the entries that its two words index."""
    keep_apart()
    for i in range(len(first)):
        row, words, tables = load(rows, i), (first[i], second[i]), afresh(table)
        for half in range(2):
            for g in range(QUADS):
                store(tables, _entry(words[half], half, g), add(load(tables, _entry(words[half], half, g)), row))


@called
def _gather(first: np.ndarray, second: np.ndarray, rows: np.ndarray, table: np.ndarray) -> None:
    """Add to each sample's row the entries that its two words index."""
    keep_apart()
    for i in range(len(first)):
        tables = afresh(table)
        left, right = load(tables, _entry(first[i], 0, 0)), load(tables, _entry(second[i], 1, 0))
        for g in range(1, QUADS):
            left = add(left, load(tables, _entry(first[i], 0, g)))
            right = add(right, load(tables, _entry(second[i], 1, g)))
        store(rows, i, add(load(rows, i), add(left, right)))


@called
def _empty_into_pairs(table: np.ndarray, at: int, pairs: np.ndarray) -> None:
    """Sum one table of integers over each half of its index, and zero it. That leaves 16 sums for each pair of
    variants, which go into `pairs` as floats."""
    keep_apart()
    for high in range(16):
        total = load(table, at + 16 * high)
        for low in range(1, 16):
            total = add(total, load(table, at + 16 * high + low))
        store(pairs, _HIGH + high, converted(total, pairs))
    for low in range(16):
        total = zero(table)
        for high in range(16):
            total = add(total, load(table, at + 16 * high + low))
            store(table, at + 16 * high + low, zero(table))
        store(pairs, _LOW + low, converted(total, pairs))


@inlined
def _copy_panel(vectors: np.ndarray, start: int, stop: int, column: int, rows: np.ndarray, at: int) -> None:
    """Round up to `LANES` columns of vectors[start:stop] into rows[at:], padding with zeros."""
    width = vectors.shape[1]
    for i in range(stop - start):
        store(rows, at + i, converted(load_part(vectors, (start + i) * width + column, width - column), rows))


@called
def _to_fixed_point(vectors: np.ndarray, column: int, rows: np.ndarray, units: np.ndarray) -> None:
    """Round up to `LANES` columns of `vectors` into the integers `rows`, padded with zeros; set each column's unit.

    A unit is the smallest with which no sum of rows overflows.
    """
    width, total, size = vectors.shape[1], zero(units), zero(units)
    for i in range(len(vectors)):
        row = load_part(vectors, i * width + column, width - column)
        total, size = add(total, row), add(size, absolute(row))
    store(units, 0, add(size, absolute(total)))
    scales = np.empty(LANES)
    for x in range(LANES):  # The largest sum is that of all the positive entries, or of all the negative ones.
        units[x] = units[x] / 2 / (0.999 * np.iinfo(rows.dtype).max) + 1e-300
        scales[x] = 1 / units[x]
    scale = load(scales, 0)
    for i in range(len(vectors)):
        store(rows, i, converted(multiply(load_part(vectors, i * width + column, width - column), scale), rows))


@inlined
def _add_panel(
    rows: np.ndarray, at: int, units: np.ndarray, out: np.ndarray, start: int, stop: int, column: int
) -> None:
    """Add rows[at:] × units to up to `LANES` columns of out[start:stop]."""
    width, unit = out.shape[1], load(units, 0)
    for i in range(stop - start):
        place, row = (start + i) * width + column, multiply(converted(load(rows, at + i), out), unit)
        store_part(out, place, width - column, add(load_part(out, place, width - column), row))


@Kernel
def rmatmul(
    words: np.ndarray, values: np.ndarray, vectors: np.ndarray, out: np.ndarray, rows: np.ndarray, table: np.ndarray
) -> None:
    """out += Zᵀ @ vectors. `rows` and `table` are of integers as wide as the entries of `values`."""
    variants, floats, units = len(values), table.view(values.dtype), np.zeros(LANES)
    for start in range(0, len(vectors), len(rows)):
        stop = min(start + len(rows), len(vectors))
        for column in range(0, vectors.shape[1], LANES):
            _to_fixed_point(vectors[start:stop], column, rows, units)
            for entry in range(_LOW):
                store(table, entry, zero(table))
            for first in range(0, variants, BATCH):
                pair_of_words = words[2 * (first // BATCH) :]
                _scatter(pair_of_words[0][start:stop], pair_of_words[1][start:stop], rows, table)
                for g in range(_TABLES):
                    v = first + 4 * g
                    _empty_into_pairs(table, _STRIDE * g, floats)
                    n_variants = max(0, min(4, variants - v))
                    for j in range(n_variants):
                        total, sums, shift = zero(floats), _LOW + 16 * (j >> 1), 2 * (j & 1)
                        for pair in range(16):
                            total = add_scaled(total, values[v + j, (pair >> shift) & 3], load(floats, sums + pair))
                        store(floats, _FOUR + j, total)
                    _add_panel(floats, _FOUR, units, out, v, v + n_variants, column)


@Kernel
def matmul(
    words: np.ndarray, values: np.ndarray, vectors: np.ndarray, out: np.ndarray, rows: np.ndarray, table: np.ndarray
) -> None:
    """out += Z @ vectors."""
    variants, units = len(values), np.ones(LANES)
    for start in range(0, len(out), len(rows)):
        stop = min(start + len(rows), len(out))
        for column in range(0, vectors.shape[1], LANES):
            for first in range(0, variants, BATCH):
                if first % _RUN == 0:
                    for i in range(stop - start):
                        store(rows, i, zero(rows))
                for g in range(_TABLES):
                    v = first + 4 * g
                    n_variants = max(0, min(4, variants - v))
                    _copy_panel(vectors, v, v + n_variants, column, table, _FOUR)
                    for pair in range(32):
                        store(table, _LOW + pair, zero(table))
                    for j in range(n_variants):
                        row, sums, shift = load(table, _FOUR + j), _LOW + 16 * (j >> 1), 2 * (j & 1)
                        for pair in range(16):
                            value = values[v + j, (pair >> shift) & 3]
                            store(table, sums + pair, add_scaled(load(table, sums + pair), value, row))
                    for high in range(16):
                        row = load(table, _HIGH + high)
                        for low in range(16):
                            store(table, _STRIDE * g + 16 * high + low, add(row, load(table, _LOW + low)))
                pair_of_words = words[2 * (first // BATCH) :]
                _gather(pair_of_words[0][start:stop], pair_of_words[1][start:stop], rows, table)
                if first + BATCH >= variants or (first + BATCH) % _RUN == 0:
                    _add_panel(rows, 0, units, out, start, stop, column)


@Kernel
def count_missing(codes: np.ndarray, out: np.ndarray) -> None:
    """out[i] += the variants at which sample i has no call. Padding bits are not trusted."""
    whole = len(out) // 32
    for v in range(len(codes)):
        words = codes[v, : 8 * whole].view(np.uint64)
        for w in range(whole):
            missing = words[w] & ~(words[w] >> ONE) & EVEN_BITS
            while missing:
                out[32 * w + popcount(~missing & (missing - ONE)) // 2] += 1
                missing &= missing - ONE
        for i in range(32 * whole, len(out)):
            out[i] += (codes[v, i >> 2] >> (2 * (i & 3))) & 3 == 1


_STAGES = 5  # Bits in the distance that a code may move within its word of 32.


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


@Kernel
def add_where_missing(codes: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """out[i] += rows[j] for each feature j at which sample i has the 2-bit code of a missing value, 01."""
    one, low_bits = np.uint64(1), np.uint64(0x5555555555555555)
    for left in range(0, codes.shape[1], 8):  # These 32 samples' sums stay in cache.
        for j in range(len(codes)):
            word, source = np.uint64(0), codes[j, left : left + 8]
            for byte in range(len(source)):
                word |= np.uint64(source[byte]) << np.uint64(8 * byte)
            missing = word & ~(word >> one) & low_bits
            while missing:
                i = 4 * left + popcount(~missing & (missing - one)) // 2
                missing &= missing - one
                if i < len(out):
                    row, target = rows[j], out[i]
                    for x in range(len(row)):
                        target[x] += row[x]
