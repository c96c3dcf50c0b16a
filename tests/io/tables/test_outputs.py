import h5py
import numpy as np
import pandas as pd
import pytest

import bigpca
from bigpca.engine.output import tables
from bigpca.io.location import Location
from bigpca.io.tables.text import label_batches
from bigpca.model.folder import results_folder
from tests.io.tables.reading import command, values
from tests.samples import matrix

X = matrix(50, 6)
NAMES = ['é, "b"', "tab\there", "007", *(f"s{i}" for i in range(47))]
FRAME = pd.DataFrame(X, pd.Index(NAMES, name="who"), list("abcdef")).assign(group=["x", "y"] * 25)


@pytest.fixture(scope="module")
def pca():
    return bigpca.PCA(3).fit(FRAME)


@pytest.mark.parametrize("ending", ["csv", "tsv", "parquet"])
def test_tables_hold_the_labels_and_the_exact_scores_in_order(ending, pca, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_TEXT_BATCH", 1)
    monkeypatch.setattr("bigpca.engine.planner.single_pass._ROW_GROUP", 1)
    path = tmp_path / f"scores.{ending}"
    pca.transform(FRAME, out=path)
    text = {"sep": "," if ending == "csv" else "\t", "float_precision": "round_trip"}
    table = pd.read_parquet(path) if ending == "parquet" else pd.read_csv(path, **text)
    assert table.columns.tolist() == ["who", "group", "PC1", "PC2", "PC3"] and table["who"].tolist() == NAMES
    np.testing.assert_array_equal(table.iloc[:, 2:], pca.transform(FRAME))
    np.testing.assert_array_equal(values(bigpca.open(path)), table.iloc[:, 2:])
    assert [item.name for item in tmp_path.iterdir()] == [path.name]


def test_a_label_cannot_run_as_a_formula_and_reads_back_as_it_was(tmp_path, capsys):
    names = ["=1+1", "-3", "@x", "+dox", "'+dox", "'tis"]
    frame = pd.DataFrame(X[:6, :3], names, ["+a", "-b", "c"])
    pca = bigpca.PCA(3).fit(frame)
    pca.transform(frame, out=tmp_path / "s.csv")
    assert pd.read_csv(tmp_path / "s.csv")["id"].tolist() == ["'=1+1", "-3", "'@x", "'+dox", "''+dox", "'tis"]
    assert "leading apostrophe" in capsys.readouterr().err
    pca.inverse_transform(tmp_path / "s.csv", out=tmp_path / "back.tsv")
    back = bigpca.open(tmp_path / "back.tsv")
    assert back.samples.names.tolist() == names and back.features.names.tolist() == ["+a", "-b", "c"]
    np.testing.assert_allclose(values(back), frame)


def test_apostrophes_that_are_a_tables_own_keep_its_names_distinct(tmp_path):
    names = ["'-x", *(f"s{i:0100}" for i in range(60_000)), "-x"]  # In different blocks of lines.
    (path := tmp_path / "t.csv").write_text("id,'+a,+a\n" + "".join(f"{name},1,2\n" for name in names))
    source = bigpca.open(path)
    assert source.samples.names.tolist() == names
    assert [name for batch in label_batches(Location.of(path)) for name in batch["id"].tolist()] == names
    assert source.features.names.tolist() == ["'+a", "+a"]


def test_names_may_be_given_as_a_text_table_spells_them(tmp_path):
    frame = pd.DataFrame(X[:6, :3], ["'@s", *"bcdef"], ["''=a", "'=a", "c"])
    frame.to_csv(path := tmp_path / "t.csv")
    pca = bigpca.PCA(2).partial_fit(frame)
    np.testing.assert_allclose(pca.transform(path), pca.transform(frame))
    assert pca.partial_fit(path).n_samples_ == 12
    np.testing.assert_allclose(values(bigpca.open(path, columns=["''=a", "c"], samples=["'@s"])), X[:1, [0, 2]])


def test_lazy_scores_come_in_chunks_that_suit_the_budget(tmp_path):
    np.save(path := tmp_path / "x.npy", x := np.random.default_rng(0).standard_normal((200_000, 8)))
    scores = bigpca.PCA(8, memory="40MB", n_jobs=2).fit(x[:100]).transform(path)
    assert 1e6 < scores.blocks[0].nbytes < 4e6


@pytest.mark.parametrize("name", ["variance.tsv", "Variance.TSV"])
def test_scores_cannot_take_the_name_of_another_result(name, tmp_path):
    with pytest.raises(bigpca.InputError, match="another name"), results_folder(tmp_path / "out", [name], []):
        pass
    assert not list(tmp_path.iterdir())


def test_results_go_neither_into_a_file_nor_over_the_results_that_are_the_input(tmp_path):
    np.save(path := tmp_path / "x.npy", X)
    with pytest.raises(bigpca.InputError, match="Give a folder"):
        command("fit", path, "-o", path, "--no-scores")
    command("fit", path, "-k", 3, "-o", tmp_path / "out")
    with pytest.raises(bigpca.InputError, match="overwrite the input"):
        command("fit", tmp_path / "out" / "scores.zarr", "-k", 1, "-o", tmp_path / "out", "--no-scores")
    assert bigpca.load(tmp_path / "out" / "model.npz").n_components_ == 3


@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize("where", ["threads", "cluster"])
def test_a_table_is_the_same_wherever_its_rows_are_computed(where, ending, request, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_TEXT_BATCH", 1000)
    monkeypatch.setattr("bigpca.engine.planner.single_pass._ROW_GROUP", 1000)
    np.save(tmp_path / "x.npy", x := matrix(700, 6))
    client = request.getfixturevalue("client") if where == "cluster" else None
    pca = bigpca.PCA(3, n_jobs=3, memory="2GB", client=client).fit(x)
    pca.transform(tmp_path / "x.npy", out=tmp_path / f"s.{ending}")
    np.testing.assert_allclose(values(bigpca.open(tmp_path / f"s.{ending}")), (x - x.mean(0)) @ pca.components_.T)


@pytest.mark.parametrize("name", ["s.npy", "s.zarr"])
def test_arrays_get_their_labels_in_a_file_beside_them_that_never_goes_stale(name, pca, tmp_path):
    beside = tmp_path / f"{name}.samples.tsv"
    pca.transform(X, out=tmp_path / name)
    assert not beside.exists()
    pca.transform(FRAME, out=tmp_path / name)
    assert pd.read_csv(beside, sep="\t")["who"].tolist() == NAMES
    pca.transform(X[:2], out=tmp_path / name)
    assert beside.read_text() == "row\n0\n1\n"


def test_the_command_line_carries_names_from_parquet_to_hdf5_and_back(tmp_path):
    FRAME.to_parquet(tmp_path / "t.parquet")
    model = tmp_path / "out" / "model.npz"
    command("fit", tmp_path / "t.parquet", "-o", tmp_path / "out", "--scores", "scores.parquet")
    command("transform", model, tmp_path / "t.parquet", "-o", tmp_path / "s.h5")
    with h5py.File(tmp_path / "s.h5") as file:
        assert file["samples"].asstr()[:].tolist() == NAMES
    command("transform", model, tmp_path / "out" / "scores.parquet", "--inverse", "-o", tmp_path / "back.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "back.csv", index_col=0)[FRAME.columns], FRAME)


@pytest.mark.parametrize("stored", [True, False])
def test_scores_keep_every_level_of_a_multiindex(stored, tmp_path):
    frame = FRAME.set_axis(pd.MultiIndex.from_product([range(25), ["pre", "post"]], names=["patient", "visit"]))
    frame.to_parquet(path := tmp_path / "t.parquet")
    source = bigpca.open(path if stored else frame, samples=slice(3, 40))
    scores = bigpca.PCA(2).set_output(transform="pandas").fit_transform(source)
    pd.testing.assert_index_equal(scores.index, frame.index[3:40])
