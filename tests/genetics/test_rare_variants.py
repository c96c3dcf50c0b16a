"""Rare variants as lists of carriers, against NumPy on the same calls and against pgenlib."""

import pickle

import numpy as np
import pgenlib
import pytest

import bigpca
from bigpca.blocks.base import EVERY, FEATURES, SAMPLES, Workspace
from bigpca.blocks.packed import CarrierBlock, InterleavedBlock, PackedBlock
from bigpca.blocks.packing import pack_counts
from bigpca.blocks.statistics import Preprocessing
from bigpca.errors import InputError
from tests.oracle import assert_matches_svd
from tests.samples import write_bed


def sequenced(samples, variants, seed=0, common=0.1):
    """(variants, samples) counts with −9 for missing. Any call may be the usual one, and some variants are constant."""
    random = np.random.default_rng(seed)
    share = np.where(random.random(variants) < common, 0.6, np.exp(random.uniform(-10, -3.3, variants)))
    usual = random.choice(np.array([0, 2, 1, -9], "i1"), variants, p=[0.8, 0.16, 0.02, 0.02])
    counts = np.repeat(usual[:, None], samples, axis=1)
    carries = random.random(counts.shape, "f4") < share[:, None]
    counts[carries] = random.choice([0, 1, 2, -9], carries.sum(), p=[0.1, 0.6, 0.2, 0.1])
    counts[:: variants // 8, : samples // 3] = 1  # Structure.
    return counts


def as_floats(counts):
    return np.where(counts < 0, np.float32("nan"), counts).T


def packed(counts):
    codes = np.zeros((len(counts), -(-counts.shape[1] // 4)), np.uint8)
    pack_counts(counts, codes, Workspace())
    if counts.shape[1] % 4:
        codes[:, -1] |= 0x80  # Padding may hold anything.
    return PackedBlock(codes, counts.shape[1], Workspace())


def write_pgen(path, counts, phased=False):
    variants, samples = counts.shape
    with pgenlib.PgenWriter(bytes(path), samples, variants, False, hardcall_phase_present=phased) as writer:
        if phased:
            alleles = np.stack([counts > 0, counts > 1], axis=2).astype("i4")
            alleles[counts < 0] = -9
            writer.append_alleles_batch(alleles.reshape(variants, -1), all_phased=True)
        else:
            writer.append_biallelic_batch(counts)
    path.with_suffix(".psam").write_text("#IID\n" + "".join(f"s{i}\n" for i in range(samples)))
    lines = "".join(f"1\t{v + 1}\tv{v}\tA\tG\n" for v in range(variants))
    path.with_suffix(".pvar").write_text("#CHROM\tPOS\tID\tREF\tALT\n" + lines)
    return path


@pytest.mark.parametrize(("common", "kind"), [(0.1, CarrierBlock), (1, InterleavedBlock)])
def test_cached_forms_hold_the_same_calls_through_every_operation(common, kind):
    counts = sequenced(1003, 600, common=common)
    x, block, random = as_floats(counts), packed(counts).compact().for_cache(), np.random.default_rng(1)
    assert isinstance(block, kind)
    np.testing.assert_array_equal(block.counts, packed(counts).counts)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(block.copy())).to_array(), x)
    for rows in EVERY, slice(5, 900), random.permutation(1003)[:700], np.array([7, 7, 2]):
        for columns in EVERY, slice(3, 4), slice(70, 333), random.integers(0, 600, 200):
            part = block.take(rows, columns)
            np.testing.assert_array_equal(part.to_array(), x[rows][:, columns])
            np.testing.assert_array_equal(part.counts[:, 1], np.isnan(x[rows][:, columns]).sum(axis=0))
    for axis in SAMPLES, FEATURES:
        for other in block, packed(counts):
            np.testing.assert_array_equal(block.join([block, other], axis).to_array(), np.concatenate([x, x], axis))


def test_a_block_of_common_variants_stays_as_it_is():
    block = packed(sequenced(1003, 600, common=0.7))
    assert block.compact() is block


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [1, 16, 21])
def test_products_match_numpy(dtype, width):
    random, rule = np.random.default_rng(2), Preprocessing(scale="binomial", missing="mean")
    vectors, blocks, total = random.standard_normal((1003, width)), [], 0

    def check(found, expected):
        np.testing.assert_allclose(found, expected, atol=50 * np.finfo(dtype).eps * np.abs(expected).max())

    for seed, common in enumerate([0.1, 1, 0.3, 0, 0.2, 1, 1]):
        block = packed(sequenced(1003, 800, seed, common))
        block = (block.compact().for_cache() if seed > 3 else block).take(EVERY, slice(33 * seed, 33 * seed + 600))
        moments = block.moments(np.dtype(dtype), True)
        z = block.standardised(rule.scaling(moments, rule.fill(moments)), np.dtype(dtype))
        dense, inner, outer = z.dense().astype(float), np.ones((600, width)), np.ones((1003, width))
        z.rmatmul(vectors, inner)
        check(inner, 1 + dense.T @ vectors)
        z.matmul(inner, outer)
        check(outer, 1 + dense @ inner)
        blocks.append(z)
        total += dense @ (dense.T @ vectors)
    check(z.sum_gram_times(blocks, SAMPLES, vectors), total)


@pytest.mark.parametrize(
    ("samples", "variants", "phased"),
    [(255, 4000, False), (256, 66_000, False), (5001, 300, True), (65_535, 24, False), (65_536, 24, False)],
)
def test_pgen_lists_are_what_pgenlib_wrote(tmp_path, samples, variants, phased):
    counts = sequenced(samples, variants, common=0.02)
    counts[1::8] = 0
    source = bigpca.open(write_pgen(tmp_path / "g.pgen", counts, phased))
    block = source.read(source.whole, Workspace())
    assert isinstance(block, CarrierBlock) or variants == 24
    np.testing.assert_array_equal(block.to_array(), as_floats(counts))
    rare = np.flatnonzero((counts != 0).mean(axis=1) < 0.02)
    for index in rare, rare[::-1]:
        some = source.select(features=index)
        block = some.read(some.whole, Workspace())
        assert isinstance(block, CarrierBlock) == (index is rare)
        np.testing.assert_array_equal(block.to_array(), as_floats(counts[index]))


def test_a_damaged_list_is_refused_or_read_as_pgenlib_reads_it(tmp_path):
    path = write_pgen(tmp_path / "g.pgen", sequenced(2000, 600, common=0))
    whole, random, expected = path.read_bytes(), np.random.default_rng(3), np.empty((600, 2000), "i1")
    refused = 0
    for at in random.integers(2000, len(whole), 30):
        path.write_bytes(whole[:at] + b"\xff\xff" + whole[at + 2 :])
        try:
            source = bigpca.open(path)
            found = source.read(source.whole, Workspace()).to_array()
        except InputError:
            refused += 1
        else:
            with pgenlib.PgenReader(bytes(path)) as reader:
                reader.read_range(0, 600, expected)
            np.testing.assert_array_equal(found, as_floats(expected))
    assert refused


@pytest.mark.parametrize(("suffix", "tol"), [(".bed", 1e-4), (".pgen", 1e-4), (".pgen", 1e-11)])
def test_a_fit_of_rare_variants_matches_the_svd(tmp_path, suffix, tol):
    counts = sequenced(601, 2100)
    path, x = tmp_path / f"g{suffix}", as_floats(counts)
    path = write_bed(path, x) if suffix == ".bed" else write_pgen(path, counts)
    pca = bigpca.PCA(2, svd_solver="randomized", tol=tol, n_jobs=2).fit(path)
    assert_matches_svd(pca, x, scale="binomial", missing="mean")
