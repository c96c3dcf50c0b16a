"""Parquet, pandas and Dask frames, which follow one set of rules."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bigpca
from bigpca.sources import parquet, parquet_groups
from tests.oracle import assert_matches_svd
from tests.samples import matrix, shared
from tests.tables.reading import assert_any_tile_is_right, values

X = matrix(90, 7)
NAMES = [f"s{i}" for i in range(90)]
FRAME = pd.DataFrame(X, pd.Index(NAMES, name="who"), list("abcdefg"))


@pytest.fixture(params=["parquet", "decoded parquet", "pandas", "dask"])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_groups, "_BATCH_ENTRIES", 50)
    if request.param == "decoded parquet":
        monkeypatch.setattr(parquet, "_LARGEST_GROUP", 0)

    def read(frame, **options):
        if request.param == "pandas":
            return bigpca.open(frame, **options)
        if request.param == "dask":
            import dask

            with dask.config.set({"dataframe.convert-string": False}):
                return bigpca.open(dd.from_pandas(frame, npartitions=3, sort=False), **options)
        frame.to_parquet(tmp_path / "t.parquet", row_group_size=40)
        return bigpca.open(tmp_path / "t.parquet", **options)

    return read


def test_numbers_are_features_and_the_rest_labels(read):
    counts = pd.array([None, *range(89)], "Int32")
    extra = {
        "group": pd.Categorical(["x", "y"] * 45),
        "n": counts,
        "flag": X[:, 0] > 0,
        "day": pd.Timestamp("2020-05-01"),
    }
    source = read(FRAME.assign(**extra))
    assert_any_tile_is_right(source, np.c_[X, np.r_[np.nan, :89], X[:, 0] > 0])
    assert source.features.names.tolist() == [*"abcdefg", "n", "flag"]
    assert source.samples.names.tolist() == NAMES and source.samples["group"][:2].tolist() == ["x", "y"]
    assert source.samples["day"][0].startswith("2020-05-01") and "'group', 'day'" in source.traits.notes[0]


def test_an_unnamed_numeric_index_is_never_a_feature(read):
    source = read(FRAME.set_axis(np.arange(90)[::-1] ** 2).astype("f4"), drop_columns="b")
    assert source.dtype == np.float32
    np.testing.assert_array_equal(values(source), np.delete(X, 1, 1).astype("f4"))


def test_a_column_of_lists_is_the_features(read):
    vectors = [*X[:50].astype("f4"), None, *X[51:].astype("f4")]
    frame = pd.DataFrame({"doc": NAMES, "text": "word " * 100, "year": 2020, "embedding": vectors})
    source = read(frame)
    assert_any_tile_is_right(source, np.where(np.arange(90)[:, None] == 50, np.nan, X).astype("f4"))
    assert list(source.samples.columns) == ["doc", "year"] and source.features.names[6] == "embedding_6"
    assert_any_tile_is_right(read(frame[:50], columns=["year", "embedding"]), np.c_[[2020] * 50, X[:50].astype("f4")])
    frame.at[70, "embedding"] = np.ones(3, "f4")
    with pytest.raises(bigpca.InputError, match=r"(row 71|index 70), column 'embedding': the list has 3 numbers"):
        values(read(frame))


def test_numbers_stored_as_text_are_read_and_a_stray_word_is_named(read):
    frame = FRAME.assign(c=[str(value) for value in X[:, 2]])
    np.testing.assert_array_equal(values(read(frame)), X)
    frame.loc["s60", "c"] = "oops"
    with pytest.raises(bigpca.InputError, match=r"(row 61|index s60), column 'c': 'oops' is not a number"):
        values(read(frame))


@pytest.mark.parametrize("solver", ["covariance", "tsqr", "randomized"])
def test_a_partitioned_folder_fits_on_a_cluster(solver, tmp_path, client):
    FRAME.assign(part=np.arange(90) // 8).to_parquet(tmp_path / "data", partition_cols=["part"])
    FRAME[:0].to_parquet(tmp_path / "data" / "empty.parquet")
    FRAME.to_parquet(tmp_path / "data" / "_temporary.parquet")
    source = bigpca.open(tmp_path / "data")
    assert source.samples.names.tolist() == NAMES and source.samples["part"][-1] == "11"
    assert_matches_svd(bigpca.PCA(3, svd_solver=solver, client=client).fit(source), X)


def test_a_dask_frame_fits_on_a_cluster(client):
    frame = dd.from_pandas(FRAME.reset_index(), npartitions=4)
    pca = bigpca.PCA(3, client=client).fit(frame[frame.a > np.median(X[:, 0])])
    assert_matches_svd(pca, X[X[:, 0] > np.median(X[:, 0])])
    np.testing.assert_allclose(pca.transform(frame).compute(), pca.transform(X), atol=1e-12)


def test_the_public_parquet_file_gives_the_dense_answer_and_a_damaged_one_an_error(tmp_path):
    path = shared("tables/iris.parquet")
    assert_matches_svd(bigpca.PCA().fit(path), pd.read_parquet(path).to_numpy())
    (tmp_path / "cut.parquet").write_bytes(path.read_bytes()[:-100])
    with pytest.raises(bigpca.InputError, match=r"Cannot read .* as Parquet"):
        bigpca.open(tmp_path / "cut.parquet")


def test_frames_behave_as_in_scikit_learn():
    frame = FRAME.assign(user_id=np.arange(90) % 7)
    ours, theirs = (
        make_pipeline(StandardScaler(), kind(3)).set_output(transform="pandas").fit(frame) for kind in (bigpca.PCA, PCA)
    )
    pd.testing.assert_frame_equal(ours.transform(frame), theirs.transform(frame))
    np.testing.assert_array_equal(ours[1].feature_names_in_, theirs[1].feature_names_in_)
    pd.testing.assert_frame_equal(ours.fit_transform(frame), theirs.transform(frame))
    np.testing.assert_array_equal(values(bigpca.open([FRAME[:9], FRAME.iloc[9:, ::-1]])), X)
    nameless = bigpca.PCA(3)
    assert isinstance(nameless.fit_transform(pd.DataFrame(X)), np.ndarray)
    assert not hasattr(nameless, "feature_names_in_")
    np.testing.assert_array_equal(FRAME, X)
