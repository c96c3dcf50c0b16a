import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.linalg import subspace_angles

import bigpca
from bigpca.model.file import save_model
from tests.oracle import assert_matches_svd
from tests.samples import genotypes, write_bed


def contaminated(n, d, kind, share=0.05, seed=0):
    """Three components over noise, the clean rows' components, and the rows that were replaced."""
    random = np.random.default_rng(seed)
    axes = np.linalg.qr(random.standard_normal((d, 4)))[0].T
    x = random.standard_normal((n, 3)) * [10, 7, 5] @ axes[:3] + 0.3 * random.standard_normal((n, d)) + 20
    bad = np.sort(random.choice(n, int(share * n), replace=False))
    clean = np.delete(x, bad, axis=0)
    noise = random.standard_normal((len(bad), d))
    x[bad] = 20 + {"cluster": 200 * axes[3] + 0.01 * noise, "scattered": 300 * noise, "huge": 1e12 * noise}[kind]
    return x, np.linalg.svd(clean - clean.mean(axis=0), full_matrices=False)[2][:3], bad


def degrees(estimator, truth):
    return np.degrees(subspace_angles(estimator.components_.T, truth.T).max())


@pytest.mark.parametrize("kind", ["cluster", "scattered", "huge"])
@pytest.mark.parametrize("shape", [(6000, 30), (100, 600)])
def test_outliers_that_turn_plain_pca_are_named_and_left_out(kind, shape):
    x, truth, bad = contaminated(*shape, kind)
    robust = bigpca.RobustPCA(3).fit(x)
    assert degrees(bigpca.PCA(3).fit(x), truth) > 30
    assert degrees(robust, truth) < 2
    assert set(bad) <= set(robust.outliers_) and len(robust.outliers_) <= len(bad) + 0.002 * len(x)
    assert_matches_svd(robust, np.delete(x, robust.outliers_, axis=0))


def test_a_cluster_of_a_fifth_of_the_rows_does_not_mask_itself():
    x, truth, _ = contaminated(3000, 20, "cluster", share=0.2)
    assert degrees(bigpca.RobustPCA(3).fit(x), truth) < 2
    assert (
        "more may remain"
        in bigpca.RobustPCA(3, max_contamination=0.1).fit(contaminated(500, 9, "huge", 0.2)[0]).notes_[0]
    )


def test_clean_data_lose_next_to_no_rows():
    x, truth, _ = contaminated(5000, 20, "cluster", share=0)
    robust = bigpca.RobustPCA(3).fit(x)
    assert len(robust.outliers_) <= 5 and degrees(robust, truth) < 0.1


def test_a_file_is_read_a_few_times_on_a_cluster(tmp_path, client):
    x, truth, _ = contaminated(20_000, 10, "cluster")
    np.save(tmp_path / "x.npy", x.astype(np.float32))
    robust = bigpca.RobustPCA(3, client=client).fit(tmp_path / "x.npy")
    assert degrees(robust, truth) < 2 and robust.n_passes_ <= 4


def test_a_saved_model_keeps_the_positions_of_its_outliers_and_not_their_names(tmp_path):
    x, _, bad = contaminated(200, 8, "scattered")
    x[3, 2] = np.nan
    frame = pd.DataFrame(x, index=[f"s{i}" for i in range(200)])
    robust = bigpca.RobustPCA(3, scale="std", missing="median", max_contamination=0.1).fit(frame)
    robust.save(tmp_path / "model.npz")
    loaded = bigpca.load(tmp_path / "model.npz")
    assert type(loaded) is bigpca.RobustPCA and loaded.get_params() == robust.get_params()
    assert {f"s{i}" for i in bad} <= set(robust.outlier_names_) == set(robust.leading(2).outlier_names_)
    assert list(frame.index[loaded.outliers_]) == list(robust.outlier_names_) and not hasattr(loaded, "outlier_names_")
    assert f"{robust.outlier_names_[-1]}\0".encode() not in (tmp_path / "model.npz").read_bytes()
    np.testing.assert_array_equal(loaded.transform(frame), robust.transform(frame))


@pytest.mark.parametrize("row", [2500, 2501, 2502, 2503])
def test_a_missing_value_is_placed_in_the_input_whether_or_not_it_was_sampled(row):
    x = contaminated(4000, 5, "cluster")[0]
    x[row, 3] = np.nan
    with pytest.raises(bigpca.InputError, match=f"row {row}, column 3"):
        bigpca.RobustPCA(3).fit(x)


def test_sparse_input_gives_the_result_of_dense():
    x = scipy.sparse.random_array((400, 30), density=0.5, rng=0).toarray() * np.append([9, 6], np.ones(28))
    x[::40] *= 100
    dense = bigpca.RobustPCA(2).fit(x)
    for data in (scipy.sparse.csr_array(x), scipy.sparse.csc_array(x)):
        np.testing.assert_array_equal(bigpca.RobustPCA(2).fit(data).outliers_, dense.outliers_)
    assert set(range(0, 400, 40)) <= set(dense.outliers_)


def test_failed_samples_among_genotypes_are_named(tmp_path):
    counts = genotypes(120, 1000)
    counts[[5, 50]] = 2 * np.random.default_rng(0).integers(2, size=(2, 1000))
    robust = bigpca.RobustPCA(3).fit(write_bed(tmp_path / "cohort.bed", counts))
    assert list(robust.outlier_names_) == ["s5", "s50"]


def test_names_that_an_old_model_holds_are_read_and_not_saved_again(tmp_path):
    model = bigpca.RobustPCA(3).fit(contaminated(200, 8, "scattered")[0]).model_
    names = [f"patient{i}" for i in model.extras["outliers"]]
    save_model(replace(model, extras=model.extras | {"outlier_names": np.array(names, "T")}), tmp_path / "old.npz")
    loaded = bigpca.load(tmp_path / "old.npz")
    assert names and list(loaded.outlier_names_) == names
    loaded.save(tmp_path / "new.npz")
    assert b"patient" not in (tmp_path / "new.npz").read_bytes() + pickle.dumps(loaded)
