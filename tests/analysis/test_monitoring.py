import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy import stats

import bigpca
from bigpca.cli import commands
from tests.oracle import standardise
from tests.samples import genotypes, write_bed


def process(variances, seed=0):
    """A function that draws from a Gaussian with these eigenvalues."""
    random, d = np.random.default_rng(seed), len(variances)
    mixing = np.sqrt(variances)[:, None] * np.linalg.qr(random.standard_normal((d, d)))[0]
    return lambda n: random.standard_normal((n, d)) @ mixing + 50


def spikes(d):
    return np.append(np.array([3, 2, 1]) * d, np.ones(d - 3))


def false_alarms(monitor, x):
    return np.mean(monitor.statistics(x)[:, :2] > [monitor.t2_limit, monitor.spe_limit], axis=0)


@pytest.mark.parametrize(
    ("variances", "n", "k"),
    [
        (spikes(20), 5000, 3),
        (0.7 ** np.arange(30), 5000, 5),
        (np.append([90, 80, 30], np.ones(40)), 5000, 2),  # One large eigenvalue is left among many small ones.
        (spikes(200), 150, 3),
        (spikes(30), 5000, 10),  # Most components are noise.
    ],
)
def test_one_in_a_hundred_fresh_samples_is_over_each_limit(variances, n, k, tmp_path):
    draw, rates = process(variances), []
    for _ in range(10):
        bigpca.PCA(k).fit(draw(n)).save(tmp_path / "model.npz")
        rates.append(false_alarms(bigpca.load(tmp_path / "model.npz").monitor(), draw(3000)))
    np.testing.assert_allclose(np.mean(rates, axis=0), 0.01, atol=0.004)


def test_limits_stay_usable_where_few_samples_let_components_fit_noise():
    draw = process(spikes(200))
    pca, fresh = bigpca.PCA(10).fit(train := draw(150)), draw(5000)
    monitor = pca.monitor()
    in_sample = np.quantile(monitor.statistics(train)[:, 1], 0.99)
    assert false_alarms(monitor, fresh).max() < 0.03 < 0.15 < np.mean(monitor.statistics(fresh)[:, 1] > in_sample)


def test_with_many_samples_the_t2_limit_is_the_textbooks():
    monitor = bigpca.PCA(3).fit(process(spikes(10))(2000)).monitor(0.95)
    assert monitor.t2_limit == pytest.approx(3 * (2000**2 - 1) / (2000 * 1997) * stats.f.ppf(0.95, 3, 1997), rel=1e-3)


def test_an_unknown_spectrum_errs_on_the_safe_side_until_there_is_a_reference():
    draw = process(np.append([90, 80, 70], np.ones(60)))
    pca = bigpca.PCA(2, svd_solver="randomized").fit(draw(4000))
    assert false_alarms(pca.monitor(), draw(20_000))[1] < 0.012
    assert "errs high" in repr(pca.monitor().drift(draw(10)))
    np.testing.assert_allclose(false_alarms(pca.monitor(reference=draw(20_000)), draw(20_000)), 0.01, atol=0.003)
    with pytest.raises(bigpca.InputError, match="at least 100 reference"):
        pca.monitor(reference=draw(50))


def test_a_reference_gives_limits_that_hold_on_heavy_tails():
    train, reference, fresh = np.random.default_rng(0).standard_t(3, (3, 20_000, 6)) * [9, 5, 1, 1, 1, 1]
    np.testing.assert_allclose(false_alarms(bigpca.PCA(2).fit(train).monitor(0.99, reference), fresh), 0.01, atol=0.003)


def assert_follows_the_definitions(pca, data, z):
    monitor, scores = pca.monitor(), z @ pca.components_.T
    t2, errors = np.sum(scores**2 / pca.explained_variance_, axis=1), (z - scores @ pca.components_) ** 2
    flagged = (t2 > monitor.t2_limit) | (errors.sum(axis=1) > monitor.spe_limit)
    np.testing.assert_allclose(monitor.statistics(data), np.column_stack([t2, errors.sum(axis=1), flagged]), rtol=1e-4)
    np.testing.assert_allclose(monitor.contributions(data), errors, atol=1e-4)
    np.testing.assert_allclose(np.asarray(monitor.contributions(data, "t2")).sum(axis=1), t2, rtol=1e-4)
    drift = monitor.drift(data)
    assert drift.n_flagged == flagged.sum()
    np.testing.assert_allclose(drift.feature_shifts, 0, atol=1e-5)
    np.testing.assert_allclose(drift.feature_spreads, 1, atol=1e-5)


def test_statistics_follow_their_definitions_on_a_cluster(tmp_path, client):
    np.save(path := tmp_path / "x.npy", x := process(spikes(12))(500))
    pca = bigpca.PCA(3, scale="std", whiten=True, client=client).fit(path)
    assert_follows_the_definitions(pca, path, standardise(x, scale="std"))


def test_statistics_follow_their_definitions_on_sparse_data_and_genotypes(tmp_path):
    x = scipy.sparse.random_array((300, 20), density=0.2, rng=0, format="csr")
    assert_follows_the_definitions(bigpca.PCA(3).fit(x), x, standardise(x.toarray()))
    path = write_bed(tmp_path / "cohort.bed", counts := genotypes(60, 300))
    assert_follows_the_definitions(bigpca.PCA(3).fit(path), path, standardise(counts, scale="binomial", missing="mean"))


@pytest.mark.parametrize("k", [3, 8])
def test_a_fault_in_any_one_feature_is_traced_to_it(k):
    draw = process(spikes(8))
    monitor, x = bigpca.PCA(k).fit(draw(2000)).monitor(), draw(8) + 60 * np.eye(8)
    assert sorted((fault.row, fault.column) for fault in monitor.drift(x).faults) == [(j, j) for j in range(8)]


def test_only_a_broken_exact_relation_is_flagged_when_the_data_have_no_noise():
    draw = process(np.array([4.0, 2, 1, 0, 0]))
    monitor, x = bigpca.PCA().fit(draw(500)).monitor(), draw(1000)
    x[7, 2] += 1e-3
    assert np.flatnonzero(monitor.statistics(x)[:, 1] > monitor.spe_limit).tolist() == [7]


def test_models_that_cannot_be_monitored_are_refused():
    with pytest.raises(bigpca.InputError, match="centred"):
        bigpca.PCA(2, center=False).fit(np.eye(5)).monitor()
    with pytest.raises(bigpca.InputError, match="no error to set a limit by"):
        bigpca.PCA().fit(np.eye(5)).monitor()
    with pytest.raises(bigpca.InputError, match="less than 1"):
        bigpca.PCA(2).fit(np.eye(5)).monitor(99)


def test_the_score_command_names_the_drifting_feature_and_writes_each_samples_statistics(tmp_path, capsys):
    def run(*arguments):
        commands.main([*map(str, arguments), "--memory", "8GB"], standalone_mode=False)
        return capsys.readouterr().out

    draw = process(spikes(12))
    for name, fault in (("train", 0), ("normal", 0), ("faulty", 12)):
        frame = pd.DataFrame(
            draw(1000), columns=[f"sensor{j}" for j in range(12)], index=[f"t{i}" for i in range(1000)]
        )
        frame.iloc[800:, 4] += fault
        frame.to_csv(tmp_path / f"{name}.csv", index_label="time")
    run("fit", tmp_path / "train.csv", "-k", 6, "-o", fitted := tmp_path / "fit")
    assert "No mean or spread has moved" in run("score", fitted, tmp_path / "normal.csv")
    outputs = "-o", tmp_path / "stats.tsv", "--contributions", tmp_path / "parts.csv"
    said = run("score", fitted / "model.npz", tmp_path / "faulty.csv", "-k", 3, *outputs)
    assert "Features whose mean moved: sensor4 +" in said and "worst samples: sensor4 (" in said
    statistics = pd.read_csv(tmp_path / "stats.tsv", sep="\t", index_col=0)
    assert statistics.flagged["t800":].all() and statistics.flagged[:800].mean() < 0.04
    assert said.startswith(f"{statistics.flagged.sum()} of 1,000 samples")
    assert set(pd.read_csv(tmp_path / "parts.csv", index_col=0)["t800":].idxmax(axis=1)) == {"sensor4"}
    with pytest.raises(bigpca.InputError, match="would overwrite the input"):
        run(
            "score",
            fitted,
            tmp_path / "faulty.csv",
            "--reference",
            tmp_path / "normal.csv",
            "-o",
            tmp_path / "normal.csv",
        )
