"""Plain `transform` finds variants and alleles, wherever they stand and whatever they are called."""

import numpy as np
import pytest

import bigpca
from bigpca.genetics.matching import Matching, align_variants
from tests.genetics.cohorts import bed, on_chromosomes
from tests.samples import genotypes

N, M = 40, 300
X = genotypes(N, M)
ALLELES = np.array([list(pair) for pair in ("AG", "CT", "GT", "CA", "AG", "TC", "GA", "AC", "AT", "CG")] * (M // 10))
VARIANTS = on_chromosomes(M, 3) | {
    "sid": np.array([f"rs{v}" for v in range(M)]),
    "allele_1": ALLELES[:, 0],
    "allele_2": ALLELES[:, 1],
}
AMBIGUOUS, HALF = np.arange(M) % 10 >= 8, np.random.default_rng(0).random(M) < 0.5
SHUFFLED = np.random.default_rng(1).permutation(M)


@pytest.fixture(scope="module")
def pca(tmp_path_factory):
    return bigpca.PCA(3).fit(bed(tmp_path_factory.mktemp("reference"), X, **VARIANTS))


def expected(pca, used=True):
    return np.nan_to_num((X - pca.mean_) / pca.scale_ * used) @ pca.components_.T


def study(folder, order=SHUFFLED, swap=False, flip=False, **changes):
    """The reference's samples as another laboratory might describe them."""
    alleles = np.where(np.reshape(swap, (-1, 1)), ALLELES[:, ::-1], ALLELES)
    alleles = np.where(np.reshape(flip, (-1, 1)), np.strings.translate(alleles, str.maketrans("ACGT", "TGCA")), alleles)
    variants = VARIANTS | {"allele_1": alleles[:, 0], "allele_2": alleles[:, 1]} | changes
    counts = np.where(swap, 2 - X, X)[:, order]
    return bed(folder, counts, "study", **{name: np.asarray(column)[order] for name, column in variants.items()})


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"swap": HALF},
        {"bp_position": VARIANTS["bp_position"] + 1000},  # Another build, in which positions coincide by chance.
        {"sid": ["."] * M, "chromosome": np.strings.add("chr", VARIANTS["chromosome"]), "swap": HALF},
        {"sid": np.where(HALF, "twice", VARIANTS["sid"])},
        {"bp_position": np.zeros(M, int), "allele_1": np.strings.lower(ALLELES[:, 0])},
        {"allele_1": np.where(HALF, "0", ALLELES[:, 0])},  # What PLINK 1 writes for an allele that it never saw.
    ],
    ids=["shuffled", "swapped", "moved", "unnamed", "duplicates", "unplaced", "unseen"],
)
def test_the_same_genotypes_get_the_same_scores(pca, tmp_path, changes):
    np.testing.assert_allclose(pca.transform(study(tmp_path, **changes)), expected(pca), atol=1e-4)


def test_the_other_strand_is_put_right_and_costs_the_ambiguous_variants(pca, tmp_path):
    with pytest.warns(UserWarning, match="Only 240 of the model's 300"):
        scores = pca.transform(study(tmp_path, swap=HALF, flip=np.arange(M) % 3 == 0))
    np.testing.assert_allclose(scores, expected(pca, ~AMBIGUOUS), atol=1e-4)


def test_what_was_matched_and_left_out_is_counted(pca, tmp_path):
    source = study(
        tmp_path,
        np.arange(10, M),
        swap=np.arange(M) < 20,
        allele_2=[*ALLELES[:10, 1], *ALLELES[10:20, 0], *ALLELES[20:-10, 1], *["GGT"] * 10],
    )
    model, view = align_variants(pca.model_, source, Matching())
    assert model.n_features == view.shape[1] == 224
    assert "8 with swapped alleles" in view.traits.notes[-1]
    assert "10 that are absent, 10 with other alleles and 56 that are A/T or C/G" in view.traits.notes[-1]
    assert align_variants(pca.model_, source, Matching(ambiguous="keep"))[0].n_features == 280


def test_a_poor_match_is_refused_with_the_counts(pca, tmp_path):
    source = study(tmp_path, np.arange(20))
    with pytest.raises(bigpca.InputError, match=r"only 20 of the model's 300 variants \(20 by ID, 20 by position\)"):
        pca.transform(source)
    assert bigpca.project(pca, source, min_match=0.05).called.max() == 20


def test_unnamed_variants_at_one_position_are_told_apart_after_filtering(tmp_path):
    places = {"sid": ["."] * M, "bp_position": 1 + np.arange(M) // 3, "allele_1": ["A", "C", "T"] * (M // 3)}
    source = bed(tmp_path, X, **places)
    pca = bigpca.PCA(2).fit(view := source.select(features=HALF))
    np.testing.assert_allclose(pca.transform(source), pca.transform(view), atol=1e-4)
    np.testing.assert_allclose(pca.transform(source.select(features=SHUFFLED)), pca.transform(view), atol=1e-4)
