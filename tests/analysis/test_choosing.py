import numpy as np
import pytest

import bigpca
from bigpca.analysis.choosing import components_for_variance, elbow, noise_edge
from tests.oracle import standardise
from tests.samples import genotypes, matrix, with_singular_values, write_bed


def spiked(n, d, strengths, seed=0):
    random = np.random.default_rng(seed)
    axes = np.linalg.qr(random.standard_normal((d, len(strengths))))[0].T
    return random.standard_normal((n, len(strengths))) * strengths @ axes + random.standard_normal((n, d))


def test_the_variance_rule_gives_the_fewest_that_suffice_or_none():
    x = with_singular_values(50, 8, np.sqrt([50, 30, 16, 3, 1]))
    model = bigpca.PCA().fit(x).model_
    assert [components_for_variance(model, f) for f in (0.5, 0.51, 0.95, 1)] == [1, 2, 3, 5]
    assert components_for_variance(model.leading(2)) is None
    with pytest.raises(bigpca.InputError, match="at most 1"):
        components_for_variance(model, 95)


@pytest.mark.parametrize(("variances", "expected"), [([9, 8, 7, 1, 1, 1, 1], 3), ([9, 8.9, 8, 1], 3), ([4], 1)])
def test_the_elbow_is_where_the_scree_flattens(variances, expected):
    x = with_singular_values(30, 10, np.sqrt(variances))
    assert elbow(bigpca.PCA(len(variances)).fit(x).model_) == expected


@pytest.mark.parametrize("shape", [(2000, 30), (300, 300), (80, 1500)])
@pytest.mark.parametrize("strengths", [[], [40, 12, 6, 4]])
def test_the_noise_edge_counts_the_planted_components(shape, strengths):
    x = np.column_stack([spiked(*shape, strengths), np.ones((shape[0], 20))])
    assert noise_edge(bigpca.PCA(10).fit(x).model_) == len(strengths)


def errors_by_reconstructing(z, components):
    left = [z - z @ components[:k].T @ components[:k] for k in range(len(components) + 1)]
    return np.square(left).sum(axis=(1, 2)) / np.square(z).sum()


def test_reconstruction_errors_equal_those_of_explicit_reconstructions(tmp_path, client):
    x = matrix(900, 20)
    np.save(tmp_path / "new.npy", x[600:])
    pca = bigpca.PCA(6, scale="std", whiten=True, client=client).fit(x[:600])
    expected = errors_by_reconstructing((x[600:] - x[:600].mean(0)) / x[:600].std(0, ddof=1), pca.components_)
    for data in (x[600:], tmp_path / "new.npy"):
        np.testing.assert_allclose(pca.reconstruction_errors(data), expected, rtol=1e-9)


def test_reconstruction_errors_work_on_data_stored_feature_by_feature(tmp_path):
    counts = genotypes(60, 400)
    pca = bigpca.PCA(4).fit(path := write_bed(tmp_path / "cohort.bed", counts))
    expected = errors_by_reconstructing(standardise(counts, scale="binomial", missing="mean"), pca.components_)
    np.testing.assert_allclose(pca.reconstruction_errors(path), expected, rtol=1e-4)


def test_a_cut_model_equals_a_smaller_fit(tmp_path):
    x = matrix(200, 12)
    large, small = bigpca.PCA(8, whiten=True).fit(x), bigpca.PCA(3, whiten=True).fit(x)
    large.leading(3).save(tmp_path / "cut.npz")
    cut = bigpca.load(tmp_path / "cut.npz")
    assert (cut.n_components, large.n_components_) == (3, 8)
    np.testing.assert_allclose(cut.transform(x), small.transform(x), atol=1e-9)
    assert cut.score(x) == pytest.approx(small.score(x))
    with pytest.raises(bigpca.InputError, match="has 8 components"):
        large.leading(9)
