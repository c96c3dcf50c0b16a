"""Parquet files, data frames and Arrow streams, which follow one set of rules."""

import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bigpca
from bigpca.io.tables import parquet
from tests.io.tables.reading import assert_any_tile_is_right, values
from tests.oracle import assert_matches_svd
from tests.samples import matrix, shared

X = matrix(90, 7)
NAMES = [f"s{i}" for i in range(90)]
FRAME = pd.DataFrame(X, pd.Index(NAMES, name="who"), list("abcdefg"))


@pytest.fixture(params=["parquet", "decoded parquet", "pandas", "dask", "arrow", "stream"])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_BATCH_ENTRIES", 50)
    if request.param == "decoded parquet":
        monkeypatch.setattr(parquet, "_LARGEST_GROUP", 0)

    def read(frame, **options):
        if request.param == "pandas":
            return bigpca.open(frame, **options)
        if request.param in ("arrow", "stream"):
            table = pa.Table.from_batches(pa.table(frame).to_batches(25))
            return bigpca.open(table if request.param == "arrow" else table.to_reader(), **options)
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


LABELS = {
    "number": 2**60 + np.arange(90),
    "day": pd.date_range("2020-03-01", periods=90),
    "hour": pd.date_range("2020-03-01", periods=90, freq="h"),
    "zoned": pd.date_range("2020-03-28", periods=90, freq="h", tz="Europe/Berlin"),
    "date": pd.date_range("2020-03-01", periods=90).date,
    "grade": pd.Categorical(["low", "high", None] * 30, ["low", "middle", "high"], ordered=True),
    "wait": pd.to_timedelta(np.arange(90), "s"),
}


def test_labels_keep_their_types_in_parquet_and_read_back_from_text(read, tmp_path):
    frame = FRAME.reset_index().assign(**LABELS)
    source = read(frame, id_column="number").select(samples=np.arange(90)[::-2])
    pca, expected = bigpca.PCA(2).fit(source), frame[::-2].reset_index(drop=True)
    for name in ("s.parquet", "s.csv"):
        pca.transform(source, out=tmp_path / name)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "s.parquet")[list(LABELS)], expected[list(LABELS)])
    text = pd.read_csv(tmp_path / "s.csv", parse_dates=["hour"])
    assert text.day[0] == text.date[0] == "2020-05-29" and text.zoned[0] == "2020-03-31 18:00:00+02:00"
    pd.testing.assert_frame_equal(text[["number", "hour"]], expected[["number", "hour"]])
    scores = pca.set_output(transform="pandas").transform(source)
    pd.testing.assert_index_equal(scores.index, pd.Index(expected.number))


@pytest.mark.parametrize("name", ["day", "hour", "zoned"])
def test_samples_named_by_times_are_chosen_by_any_spelling(read, name):
    times = LABELS[name].rename(name)
    source, rows = read(FRAME.set_axis(times)), [48, 0, 7]
    spellings = [times[rows], [time.isoformat() for time in times[rows]], source.samples.names[rows]]
    for wanted in (*spellings, times[rows].tz_convert("UTC") if times.tz else times[rows].to_numpy()):
        np.testing.assert_array_equal(values(source.select(wanted)), X[rows])
    np.testing.assert_array_equal(values(source.select(pd.Series(X[:, 0] > 0, times)[::-1])), X[X[:, 0] > 0])
    with pytest.raises(bigpca.InputError, match="lacks 1 of"):
        source.select([str(times[0].replace(year=1999))])


def test_joined_labels_keep_a_type_that_they_have_in_common(tmp_path):
    FRAME.assign(**LABELS)[:1].astype({"number": "i8"}).to_parquet(tmp_path / "a.parquet")
    later = FRAME.assign(**LABELS)[1:].astype({"hour": "M8[s]", "date": str})
    source = bigpca.open([tmp_path / "a.parquet", later], id_column="number")
    bigpca.PCA(2).fit_transform(source, out=tmp_path / "s.parquet")
    found = pd.read_parquet(tmp_path / "s.parquet")
    pd.testing.assert_frame_equal(found[["number", "hour", "grade"]], pd.DataFrame(LABELS)[["number", "hour", "grade"]])
    assert found.date[0] == "2020-03-01" and source.samples["hour"][0] == "2020-03-01 00:00:00"


def test_labels_of_a_type_that_parquet_lacks_are_written_as_text(tmp_path):
    bins = pd.cut(FRAME.a, 3)
    bigpca.PCA(2).fit_transform(FRAME.assign(bin=bins), out=tmp_path / "s.parquet")
    assert pd.read_parquet(tmp_path / "s.parquet").bin.tolist() == list(map(str, bins))


def test_a_model_of_features_named_by_dates_is_stored_and_matches_them(tmp_path):
    frame = FRAME.set_axis(LABELS["day"])
    bigpca.PCA(2).fit(source := bigpca.open(frame, transpose=True)).save(tmp_path / "model.npz")
    pca = bigpca.load(tmp_path / "model.npz")
    np.testing.assert_allclose(pca.transform(bigpca.open(frame[::-1], transpose=True)), pca.transform(source))


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/00000000000000000000.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v2.metadata.json", "Iceberg"),
        ("metadata/00001-9f1c2a44-07b1-4c3e-8d55-0a1b2c3d4e5f.gz.metadata.json", "Iceberg"),
    ],
)
@pytest.mark.parametrize("remote", [False, True])
def test_a_table_with_a_log_is_refused_from_any_path_into_it(log, kind, remote, tmp_path):
    root = f"memory://{tmp_path.name}" if remote else str(tmp_path)
    for name in ("table/data/year=2020/a.parquet", "plain/data/a.parquet"):
        with fsspec.open(f"{root}/{name}", "wb") as file:
            FRAME.to_parquet(file)
    for name in (f"table/{log}", "plain/metadata/columns.metadata.json"):
        with fsspec.open(f"{root}/{name}", "wb") as file:
            file.write(b"{}")
    for path in ("", "/table", "/table/data", "/table/data/*/*.parquet", "/table/data/year=2020/a.parquet"):
        with pytest.raises(bigpca.InputError, match=f"table is an? {kind} table"):
            bigpca.open(root + path)
    assert bigpca.open(f"{root}/plain/data").shape == X.shape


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
