"""Whatever library holds a data frame, each score stands beside its own row's label and columns match by name."""

import dask
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.dataset
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bigpca
from tests.conftest import EXAMPLES
from tests.io.tables.reading import values
from tests.oracle import assert_matches_svd
from tests.samples import matrix

X = matrix(60, 5)
FEATURES = list("abcde")
FRAME = pd.DataFrame(X, columns=FEATURES).assign(user=[f"u{i}" for i in range(60)])


def scrambled(frame):
    """`frame` with its rows in another order each time that it is computed."""
    return frame.map_partitions(lambda part: part.iloc[np.random.default_rng().permutation(len(part))])


STEPS = {
    "merge": lambda f: f[["a", "b", "user"]].merge(f[["user", "c", "d", "e"]], on="user"),
    "filter": lambda f: f[f.a > np.median(X[:, 0])],
    "empty partitions": lambda f: f.map_partitions(lambda part: part[part.user.str.match("u[45].")], meta=f),
    "groupby": lambda f: f.groupby("user").mean(split_out=3).reset_index(),
    "columns": lambda f: f[list(f.columns)[::-1]],
    "set_index": lambda f: f.set_index("user").reset_index(),
    "repartition": lambda f: f.repartition(npartitions=2),
    "shuffle": lambda f: scrambled(f.shuffle("user")),
}


def assert_scores_are_beside_their_users(pca, scores):
    x = FRAME.set_index("user").loc[scores.index, pca.feature_names_in_].to_numpy()
    np.testing.assert_allclose(scores, (x - pca.mean_) @ pca.components_.T, atol=1e-9)


@settings(max_examples=15 * EXAMPLES)
@given(st.lists(st.sampled_from(list(STEPS)), max_size=2), st.integers(1, 4))
def test_a_dask_frame_has_the_rows_that_dask_computes(steps, count):
    frame = dd.from_pandas(FRAME, npartitions=count)
    for step in steps:
        frame = STEPS[step](frame)
    source, expected = bigpca.open(frame), frame.compute().set_index("user")
    found = pd.DataFrame(values(source), source.samples["user"].tolist(), source.features.names.tolist())
    assert sorted(found.index) == sorted(expected.index)
    np.testing.assert_array_equal(found.loc[expected.index, expected.columns], expected)


@pytest.mark.parametrize("cluster", [False, True])
@pytest.mark.parametrize("solver", ["covariance", "tsqr", "randomized"])
def test_rows_in_a_new_order_each_time_keep_their_labels(solver, cluster, request, tmp_path, monkeypatch):
    if cluster:  # The workers need no folder in common.
        monkeypatch.setenv("BIGPCA_SCRATCH", str(tmp_path / "absent"))
    pca = bigpca.PCA(2, svd_solver=solver, client=request.getfixturevalue("client") if cluster else None)
    frame = STEPS["shuffle"](STEPS["merge"](dd.from_pandas(FRAME, npartitions=3)))
    pca.fit(frame).transform(frame, out=tmp_path / "s.parquet")
    assert_matches_svd(pca, X)
    assert_scores_are_beside_their_users(pca, pd.read_parquet(tmp_path / "s.parquet").set_index("user"))
    wide = pd.DataFrame(matrix(12, 80)).add_prefix("x")  # Its passes are on the samples' side.
    assert_matches_svd(pca.fit(scrambled(dd.from_pandas(wide, npartitions=2))), wide.to_numpy())


def test_a_lost_partition_that_comes_back_in_another_order_is_refused(client):
    with client.as_current():
        source = bigpca.open(scrambled(dd.from_pandas(FRAME, npartitions=2)))
        distributed.wait(source.to_dask())

    def lose(dask_scheduler):
        for worker in dask_scheduler.workers.values():
            for key in [task.key for task in worker.has_what if task.who_wants]:
                dask_scheduler.worker_send(worker.address, {"op": "free-keys", "keys": [key], "stimulus_id": "lost"})
                dask_scheduler.release_worker_data(key, worker.address, stimulus_id="lost")

    client.run_on_scheduler(lose)
    with pytest.raises(bigpca.InputError, match="computed again"):
        bigpca.PCA(2, client=client).fit(source)


@pytest.mark.parametrize("count", [1, 2])
def test_a_frame_on_the_workers_fits_alone_and_beside_one_in_memory(count, client):
    frame, pca = dd.from_pandas(FRAME[:40], npartitions=count), bigpca.PCA(2, client=client)
    assert_matches_svd(pca.fit(frame), X[:40])
    assert_matches_svd(pca.fit([frame, FRAME[40:]]), X)


def test_the_lazy_scores_of_a_dask_frame_keep_its_partitions_index_and_divisions():
    pca, indexed = bigpca.PCA(2).fit(FRAME), FRAME.set_index("user").sort_index()
    frame = scrambled(dd.from_pandas(indexed, npartitions=4))
    frame = frame[frame.index.to_series() > "u3"]
    assert pca.transform(frame).chunks == (tuple(frame.map_partitions(len).compute()), (2,))
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("It was computed.")):
        scores = pca.set_output(transform="pandas").transform(frame)
    assert scores.divisions == frame.divisions and list(scores.columns) == ["pca0", "pca1"]
    assert_scores_are_beside_their_users(pca, scores.compute())
    with pytest.raises(bigpca.InputError, match="lacks 1 of the 5 features"):
        pca.transform(frame.drop(columns="c"))
    with pytest.raises(bigpca.InputError, match=r"NaN.*at index u7"):
        pca.transform(dd.from_pandas(indexed.drop("u7").reindex(indexed.index), npartitions=2)).compute()


def test_partitions_are_read_by_column_name_and_an_index_that_names_rows_is_kept():
    parts = [FRAME[FEATURES][:30], FRAME[FEATURES[::-1]][40:]]
    source = bigpca.open(dd.from_delayed(list(map(dask.delayed, parts)), meta=parts[0], verify_meta=False))
    np.testing.assert_array_equal(values(source), X[source.samples.names.astype(int)])
    assert not bigpca.open(dd.from_pandas(parts[0], npartitions=3).reset_index(drop=True)).samples


class OnlyAStream:
    def __init__(self, table):
        self.table = table

    def __arrow_c_stream__(self, requested_schema=None):
        return self.table.__arrow_c_stream__(requested_schema)


LIBRARIES = {
    "polars": polars.from_arrow,
    "lazy polars": lambda table: polars.from_arrow(table).lazy(),
    "table": lambda table: table,
    "batch": lambda table: table.combine_chunks().to_batches()[0],
    "dataset": pyarrow.dataset.dataset,
    "scanner": lambda table: pyarrow.dataset.dataset(table).scanner(),
    "stream": OnlyAStream,
}
TYPES = [pa.float64(), pa.float32(), pa.int64(), pa.uint8(), pa.bool_(), pa.string()]


@pytest.mark.parametrize("library", LIBRARIES)
@settings(max_examples=10 * EXAMPLES)
@given(data=st.data())
def test_a_frame_of_any_library_has_the_values_that_arrow_gives(library, data):
    rows, random = data.draw(st.integers(1, 30)), np.random.default_rng(data.draw(st.integers(0, 99)))
    columns = {
        name: pa.array(random.integers(0, 200, rows), mask=random.random(rows) < 0.2).cast(kind)
        for name, kind in zip("abcd", data.draw(st.lists(st.sampled_from(TYPES), min_size=1)), strict=False)
    }
    table = pa.table(columns | {"user": FRAME.user[:rows]})
    table = pa.Table.from_batches(table.to_batches(data.draw(st.integers(1, 30))))
    source = bigpca.open(LIBRARIES[library](table.select(data.draw(st.permutations(table.column_names)))))
    expected = [column.cast(pa.float64()).to_numpy(zero_copy_only=False) for column in columns.values()]
    np.testing.assert_array_equal(values(source.select(features=list(columns))).T, expected)
    assert source.samples.names.tolist() == table["user"].to_pylist()


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_columns_of_any_frame_are_matched_by_name(library):
    table = pa.table(FRAME)
    pca = bigpca.PCA(2).fit(LIBRARIES[library](table))
    scores = pca.transform(LIBRARIES[library](table.select(["user", *"edcba"])))
    assert isinstance(scores, np.ndarray) == (library in ("polars", "table", "batch"))
    assert_scores_are_beside_their_users(pca, pd.DataFrame(np.asarray(scores), FRAME.user))


def test_polars_categories_are_written_as_categories(tmp_path):
    grades = polars.Series("grade", ["low", "high"] * 30, polars.Enum(["low", "high"]))
    frame = polars.from_pandas(FRAME).with_columns(grades)
    bigpca.PCA(2).fit_transform(bigpca.open(frame, samples=[5, 2, 0]), out=tmp_path / "s.parquet")
    expected = pd.Categorical(["high", "low", "low"], ["low", "high"], ordered=True)
    pd.testing.assert_extension_array_equal(pd.read_parquet(tmp_path / "s.parquet").grade.array, expected)


def test_a_filtered_dataset_of_parquet_files_has_the_rows_of_its_filter(tmp_path):
    FRAME.to_parquet(tmp_path / "t.parquet", row_group_size=7)
    source = bigpca.open(pyarrow.dataset.dataset(tmp_path).filter(pyarrow.dataset.field("a") > X[:, 0].mean()))
    kept = X[:, 0] > X[:, 0].mean()
    np.testing.assert_array_equal(values(source), X[kept])
    assert source.samples.names.tolist() == FRAME.user[kept].tolist()


def test_a_stream_that_was_read_already_is_refused():
    pca = bigpca.PCA(2).fit(stream := pa.table(FRAME).to_reader())
    with pytest.raises(bigpca.InputError, match="only once"):
        pca.transform(stream)


@pytest.mark.parametrize("container", ["default", "pandas"])
def test_a_dask_frame_with_an_index_of_intervals_is_transformed(container):
    frame = FRAME[FEATURES].set_axis(pd.interval_range(0, 60))
    pca = bigpca.PCA(2).fit(frame).set_output(transform=container)
    scores = pca.transform(dd.from_pandas(frame, 3, sort=False)).compute()
    np.testing.assert_allclose(scores, pca.transform(frame), atol=1e-9)


@pytest.mark.parametrize("lazy", [False, True])
def test_128_bit_integers_are_features_or_exact_names(lazy):
    ids = [2**100 + i for i in range(60)]
    wide = {"z": polars.Series(range(60), dtype=polars.Int128), "key": polars.Series(ids, dtype=polars.Int128)}
    frame = polars.from_pandas(FRAME[FEATURES]).with_columns(**wide)
    source = bigpca.open(frame.lazy() if lazy else frame, id_column="key")
    np.testing.assert_array_equal(values(source), np.c_[X, :60])
    assert source.samples.names.tolist() == list(map(str, ids))


def test_a_dictionary_of_floats_is_a_feature_unless_it_holds_the_categories_of_pandas():
    table = pa.table(FRAME.assign(dose=pd.Categorical([0.5, 1.5] * 30)))
    source = bigpca.open(table.set_column(0, "a", table["a"].dictionary_encode()))
    np.testing.assert_array_equal(values(source), X)
