import matplotlib.pyplot as plt
import numpy as np
import pytest

import bigpca
from bigpca import plot
from bigpca.io.labels import Labels
from bigpca.plot.colours import GREY, colouring_of, hex_of
from tests.oracle import assert_equal_up_to_sign, standardise
from tests.samples import genotypes, matrix, write_bed

X = matrix(200, 12)
LEFT, SINGULAR, RIGHT = np.linalg.svd(standardise(X), full_matrices=False)
SHARES = SINGULAR**2 / np.sum(SINGULAR**2)


@pytest.fixture(scope="module")
def pca():
    return bigpca.PCA(8).fit(X)


def drawn(ax):
    return np.concatenate([collection.get_offsets() for collection in ax.collections])


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_scree_shows_the_shares_their_total_and_the_k_that_reaches_95_percent(pca):
    ax = plot.scree(pca)
    np.testing.assert_allclose([bar.get_height() for bar in ax.patches], SHARES[:8])
    np.testing.assert_allclose(ax.lines[0].get_ydata(), SHARES[:8].cumsum())
    assert f"95% of the variance: k = {np.argmax(SHARES.cumsum() >= 0.95) + 1}" in legend(ax)
    assert any(text.startswith("Elbow") for text in legend(ax))


def test_reconstruction_error_is_that_of_projecting_new_data(pca):
    new = matrix(50, 12, seed=1)
    z = new - X.mean(axis=0)
    fitted, given = plot.reconstruction_error(pca, new).lines
    expected = [np.sum((z - z @ RIGHT[:k].T @ RIGHT[:k]) ** 2) / np.sum(z**2) for k in range(9)]
    np.testing.assert_allclose(given.get_ydata(), expected)
    np.testing.assert_allclose(fitted.get_ydata(), 1 - np.r_[0, SHARES[:8].cumsum()])


def test_scores_are_the_chosen_components_from_data_or_from_scores(pca):
    expected = (LEFT * SINGULAR)[:, [3, 1]]
    for given in ({"X": X}, {"scores": pca.transform(X)}):
        ax = plot.scores(pca, pcs=(4, 2), **given)
        assert_equal_up_to_sign(drawn(ax), expected, 1e-8)
        assert ax.get_xlabel() == f"PC4 ({SHARES[3]:.1%})"


def test_each_sample_has_the_colour_of_its_group_in_the_legend(pca):
    groups = np.array(["b10", "b2", "_a"])[np.arange(200) % 3]
    ax, scores = plot.scores(pca, X, color=groups), pca.transform(X)
    assert legend(ax) == ["_a", "b2", "b10"]
    for name, handle in zip(legend(ax), ax.get_legend().legend_handles, strict=True):
        alike = [c for c in ax.collections if np.allclose(c.get_facecolor()[0, :3], handle.get_color())]
        found = np.concatenate([collection.get_offsets()[:, 0] for collection in alike])
        np.testing.assert_allclose(np.sort(found), np.sort(scores[groups == name, 0]))


def test_pairs_and_three_dimensions_hold_every_sample(pca):
    grid = plot.pairs(pca, X, color=X[:, 0])
    assert grid.shape == (3, 3)
    assert grid[0, 1] is None
    assert_equal_up_to_sign(drawn(grid[2, 1]), (LEFT * SINGULAR)[:, [1, 3]], 1e-8)
    ax = plot.scores_3d(pca, X, pcs=(1, 2, 5))
    assert len(drawn(ax)) == 200
    assert ax.get_zlabel().startswith("PC5")


def test_biplot_arrows_are_proportional_to_covariances_with_unit_scores(pca):
    tips = {text.get_text(): text.xy for text in plot.biplot(pca, X, top=12).texts if text.get_text()}
    expected = np.cov(X.T, (pca.transform(X) / np.sqrt(pca.explained_variance_))[:, :2].T)[:12, 12:]
    ratios = np.array([tips[f"feature {j}"] for j in range(12)]) / expected
    np.testing.assert_allclose(ratios, abs(ratios[0, 0]))


def test_bars_name_the_largest_loadings(pca):
    ax, order = plot.loadings(pca, 2, top=5), np.argsort(-np.abs(RIGHT[1]))[:5]
    assert [label.get_text() for label in ax.get_yticklabels()] == [f"feature {j}" for j in order]
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], pca.components_[1, order])


def test_genotype_loadings_lie_in_the_order_of_the_genome(tmp_path):
    chromosomes = ["10"] * 20 + ["2"] * 20
    pca = bigpca.PCA(2).fit(write_bed(tmp_path / "g.bed", genotypes(60, 40), chromosome=chromosomes))
    ax = plot.loadings(pca)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["2", "10"]
    points = drawn(ax)
    np.testing.assert_allclose(points[np.argsort(points[:, 0]), 1], np.roll(pca.components_[0], 20))


def test_image_loadings_keep_their_shape_with_channels_side_by_side():
    pca = bigpca.PCA(2).fit(matrix(40, 60).reshape(40, 4, 5, 3))
    pixels = plot.loadings(pca, (1, 2))[1].images[0].get_array()
    np.testing.assert_allclose(pixels[:, 6:11], pca.components_[1].reshape(4, 5, 3)[:, :, 1])


def test_a_map_has_north_at_the_top_and_no_loading_on_land():
    x = matrix(40, 12).reshape(40, 3, 4)
    x[:, 0, 0] = np.nan
    latitudes = Labels({"lat": np.repeat([-10, 0, 10], 4)})
    pca = bigpca.PCA(1).fit(bigpca.open(x).with_metadata(features=latitudes, masked=True))
    pixels = plot.loadings(pca).images[0].get_array()
    np.testing.assert_allclose(pixels[0], pca.components_[0, 8:])
    assert pixels.mask[2, 0]


def test_dollar_signs_are_not_typeset():
    name = r"$\broken{$"  # Matplotlib would raise on parsing it.
    source = bigpca.open(X[:, :3]).with_metadata(Labels({name: np.full(200, name)}), Labels.named([name, "$a$", "b"]))
    pca = bigpca.PCA().fit(source)
    _, (left, right) = plt.subplots(1, 2)
    plot.biplot(pca, source, color=name, ax=left)
    plot.loadings(pca, ax=right).figure.canvas.draw()
    assert r"\$a\$" in [label.get_text() for label in right.get_yticklabels()]


def test_many_groups_keep_the_largest_and_differ_in_colour_or_shape():
    values = [*np.repeat([f"g{i}" for i in range(40)], np.arange(40) + 1), None, np.nan]
    colouring = colouring_of(np.array(values, object), "", len(values))
    assert colouring.groups == (*(f"g{i}" for i in range(15, 40)), "15 other groups", "no label")
    assert colouring.sizes == tuple(np.bincount(colouring.codes)) == (*range(16, 41), 120, 2)
    assert len({(hex_of(colour), colouring.shape(code)) for code, colour in enumerate(colouring.palette)}) == 27


def test_numbers_get_a_ramp_that_one_extreme_does_not_flatten():
    colouring = colouring_of([*map(str, range(500)), "1e9", "NA"], "age", 502)
    assert np.all(np.diff(colouring.codes[:501].astype(int)) >= 0)
    assert len(set(colouring.codes)) > 250
    assert hex_of(colouring.palette[colouring.codes[-1]]) == GREY


def test_decimal_commas_get_the_ramp_that_points_do():
    points = [f"{number / 4:g}" for number in range(100)]
    commas, expected = (colouring_of(v, "age", 100) for v in ([p.replace(".", ",") for p in points], points))
    assert not commas.groups and commas.span == expected.span and np.array_equal(commas.codes, expected.codes)


@pytest.mark.parametrize("values", [[1, 2, 10] * 4, [1.0, 2.0, 10.0] * 4, ["1", "2", "10"] * 4])
def test_a_few_integers_are_groups(values):
    assert colouring_of(values, "", 12).groups == ("1", "2", "10")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"X": X, "pcs": (0, 1)}, "no PC0"),
        ({"X": X, "pcs": (1, 9)}, "PC1 to PC8"),
        ({"X": X, "pcs": (1, 1)}, "2 different"),
        ({"X": X, "color": [1, 2]}, "each of the 200"),
        ({"X": X, "color": "age"}, "no column 'age'"),
        ({"scores": X}, "12 columns"),
        ({"scores": np.full((5, 8), np.nan)}, "NaN"),
        ({}, "nothing to draw"),
    ],
)
def test_bad_arguments_are_refused_before_a_figure_is_made(pca, options, message):
    with pytest.raises(bigpca.InputError, match=message):
        plot.scores(pca, **options)
    assert not plt.get_fignums()


def test_cells_are_coloured_by_a_column_of_obs(tmp_path):
    anndata, pd = pytest.importorskip("anndata"), pytest.importorskip("pandas")
    kinds = pd.Categorical(["T", "B", "T", None] * 10)
    obs = pd.DataFrame({"kind": kinds, "batch": pd.array([1, 2, None, 2] * 10)}, [f"c{i}" for i in range(40)])
    (cells := anndata.AnnData(matrix(40, 5), obs)).write_h5ad(path := tmp_path / "cells.h5ad")
    pca = bigpca.PCA(2).fit(path)
    for name in obs:
        expected = legend(plot.scores(pca, cells.X, color=obs[name]))
        assert len(expected) == 3
        for data, labels in ((cells, None), (path, None), (cells[::-1], path)):
            assert legend(plot.scores(pca, data, color=name, labels=labels)) == expected
