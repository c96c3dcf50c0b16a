import tracemalloc

import dask.array as da
import numpy as np
import pytest

import bigpca
from bigpca import plot
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Runtime
from bigpca.plot.cloud import MOST_POINTS, cloud_of
from bigpca.plot.colours import colouring_of, plain

COUNT = 200_000
OUTLIERS = {7: (0, 0), 100_001: (19, 14), COUNT - 1: (-3, -18)}  # The first is inside the ring, and extreme in nothing.


@pytest.fixture(scope="module")
def ring():
    random = np.random.default_rng(0)
    angle, radius = random.uniform(0, 2 * np.pi, COUNT), random.normal(10, 0.5, COUNT)
    points = np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])
    points[list(OUTLIERS)] = list(OUTLIERS.values())
    return points


@pytest.mark.parametrize("place", ["memory", "file", "dask", "cluster"])
def test_density_is_the_histogram_and_lone_points_are_kept(ring, place, tmp_path, request):
    np.save(tmp_path / "ring.npy", np.tile(ring, 3))
    data = {"memory": ring, "dask": da.from_array(ring, (70_000, 1))}.get(place, tmp_path / "ring.npy")
    runtime = Runtime("40MB", client=request.getfixturevalue("client") if place == "cluster" else None)
    with Runner(runtime) as runner:
        cloud = cloud_of(bigpca.open(data), [0, 1], plain(COUNT), runner, [(0, 1)], 128, 250)
    assert np.abs(cloud.histograms[0, 1].counts - np.histogram2d(*ring.T, 128)[0]).sum() <= 2
    assert set(OUTLIERS) <= set(cloud.rows[cloud.is_outlier])
    assert len(cloud.rows) <= MOST_POINTS
    np.testing.assert_array_equal(cloud.points, ring[cloud.rows])


def test_a_rare_group_is_not_sampled_away(ring):
    groups = np.where(np.arange(COUNT) % 40_000 == 11, "rare", "common")
    with Runner(Runtime()) as runner:
        cloud = cloud_of(bigpca.open(ring), [0, 1], colouring_of(groups, "", COUNT), runner, [(0, 1)], 128, 250)
    assert set(np.flatnonzero(groups == "rare")) <= set(cloud.rows)


def test_the_picture_has_each_groups_colour_where_it_lies_and_markers_on_outliers(ring):
    pca = bigpca.PCA().fit(ring)
    ax = plot.scores(pca, scores=ring, color=np.where(ring[:, 0] > 0, "east", "west"))
    pixels, (left, right, bottom, top) = ax.images[0].get_array(), ax.images[0].get_extent()

    def pixel(x, y):
        return pixels[int((y - bottom) / (top - bottom) * len(pixels)), int((x - left) / (right - left) * len(pixels))]

    east, west = (handle.get_color() for handle in ax.get_legend().legend_handles)
    np.testing.assert_allclose([pixel(10, 0)[:3], pixel(-10, 0)[:3]], [east, west])
    assert pixel(4, 4)[3] == 0
    markers = {tuple(point) for collection in ax.collections for point in collection.get_offsets().tolist()}
    assert set(OUTLIERS.values()) <= markers
    assert len(markers) < 1000


def test_scores_larger_than_the_budget_are_drawn_inside_it(ring, tmp_path):
    np.save(tmp_path / "scores.npy", np.tile(ring, (25, 1)))  # 80 MB.
    pca = bigpca.PCA(memory="60MB").fit(ring)
    plot.scores(pca, scores=ring[:10])  # Imports are not the plot's.
    tracemalloc.start()
    try:
        ax = plot.scores(pca, scores=tmp_path / "scores.npy")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 60e6
    assert ax.images[0].get_extent() == [ring[:, 0].min(), 19, -18, 14]
