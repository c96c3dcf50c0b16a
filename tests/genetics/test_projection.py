import numpy as np
import pytest

import bigpca
from bigpca.genetics.least_squares import shrinkage
from tests.genetics.cohorts import bed, command, components, hapmap, plink2, slopes, table
from tests.samples import genotypes, shared, write_bed

X = genotypes(420, 1500, missing=0.05)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """A folder with the first 100 samples in cohort.bed, their fit in fit/, and the rest in new.bed."""
    folder = tmp_path_factory.mktemp("reference")
    write_bed(folder / "new.bed", X[100:], iid=[f"new{i}" for i in range(320)])
    command("fit", write_bed(folder / "cohort.bed", X[:100]), "-k", 5, "-o", folder / "fit")
    return folder


@pytest.fixture(scope="module")
def held_out(tmp_path_factory):
    x, variants, populations = hapmap()
    new = np.random.default_rng(0).permutation(len(x)) < len(x) // 5
    fitted = bigpca.ancestry(bed(tmp_path_factory.mktemp("hapmap"), x[~new], **variants), 6, king_cutoff=None)
    return fitted, populations[~new], x[new], variants, populations[new]


@pytest.mark.parametrize("missing", [0, 0.5])
def test_held_out_hapmap_populations_land_on_the_fitted_ones(held_out, tmp_path, missing):
    fitted, fitted_populations, x, variants, populations = held_out
    random = np.random.default_rng(1)
    order, swap = random.permutation(x.shape[1]), random.random(x.shape[1]) < 0.5
    x = np.where(random.random(x.shape) < missing, np.nan, np.where(swap, 2 - x, x))
    first, second = variants["allele_1"], variants["allele_2"]
    variants = variants | {"allele_1": np.where(swap, second, first), "allele_2": np.where(swap, first, second)}
    source = bed(tmp_path, x[:, order], **{name: column[order] for name, column in variants.items()})
    found = slopes(bigpca.project(fitted, source).eigenvec, populations, fitted.eigenvec, fitted_populations)
    np.testing.assert_allclose(found[:2], 1, atol=0.03)
    np.testing.assert_allclose(found[[2, 3, 5]], 1, atol=0.1)


def test_scores_are_least_squares_over_each_samples_calls(reference):
    pca = bigpca.load(reference / "fit")
    z, loadings = (X[100:] - pca.mean_) / pca.scale_, pca.components_.T.astype(float)
    expected = [np.linalg.lstsq(loadings[np.isfinite(row)], row[np.isfinite(row)])[0] for row in z]
    for source in (reference / "new.bed", bigpca.open(X[100:]).with_metadata(field="genotypes")):
        found = bigpca.project(pca, source, correct_shrinkage=False)
        np.testing.assert_allclose(found.scores, expected, atol=1e-6)
        np.testing.assert_array_equal(found.called, np.isfinite(z).sum(axis=1))


def test_a_sample_gets_the_same_scores_alone_in_a_batch_and_on_a_cluster(reference, tmp_path, client):
    batch = bigpca.project(reference / "fit", reference / "new.bed").scores
    np.testing.assert_allclose(
        bigpca.project(reference / "fit", bed(tmp_path, X[[417]], iid=["x"])).scores, batch[[317]]
    )
    for options in ({"memory": "3MB", "n_jobs": 1}, {"client": client}):
        np.testing.assert_allclose(bigpca.project(reference / "fit", reference / "new.bed", **options).scores, batch)


@pytest.mark.parametrize(("n", "m"), [(100, 6000), (300, 300), (900, 100)])
def test_the_correction_is_right_for_any_shape_and_leaves_noise_alone(n, m):
    random, groups = np.random.default_rng(0), np.arange(n + 1000) % 2
    gap = 1.8 * (m * n) ** -0.25 * random.choice([-1, 1], m)
    x = random.binomial(2, 0.5 + gap * (groups[:, None] - 0.5))
    fitted, new = (bigpca.open(part).with_metadata(field="genotypes") for part in (x[:n], x[n:]))
    pca = bigpca.PCA(3).fit(fitted)
    found = slopes(bigpca.project(pca, new).scores, groups[n:], pca.transform(fitted), groups[:n])
    assert found[0] == pytest.approx(1, abs=0.07)
    assert shrinkage(pca.model_)[0] < 0.97
    np.testing.assert_array_equal(shrinkage(pca.model_)[1:], 1)


def test_the_fitted_samples_get_their_own_scores_back(reference, tmp_path):
    command("project", reference / "fit/model.npz", reference / "cohort.bed", "-o", tmp_path / "again.eigenvec")
    np.testing.assert_allclose(
        components(tmp_path / "again.eigenvec"), components(reference / "fit/pca.eigenvec"), atol=1e-5
    )


def test_strangers_with_the_ids_of_fitted_samples_are_still_corrected(reference, tmp_path):
    found = bigpca.project(reference / "fit", bed(tmp_path, X[101:201])).scores
    np.testing.assert_allclose(found, bigpca.project(reference / "fit", reference / "new.bed").scores[1:101])


def test_fitted_people_who_were_genotyped_again_are_recognised_on_few_components():
    fitted = bigpca.ancestry(shared("hapmap3_1kg_pair/hm3.bed"), 3)
    new = bigpca.project(fitted, shared("hapmap3_1kg_pair/1kg.bed"))
    again = np.isin(
        new.samples["IID"].tolist(), fitted.source.samples["IID"][fitted.sample_status == "fitted"].tolist()
    )
    assert again.sum() > 500 and not new.corrected[again].any()


def test_a_sample_without_calls_is_not_placed_at_the_origin(reference, tmp_path, capsys):
    source = write_bed(tmp_path / "new.bed", np.array([X[200], X[201] * np.nan]), iid=["some", "none"])
    command("project", reference / "fit", source, "-o", tmp_path / "new.eigenvec")
    assert [row["PC1"] == "NA" for row in table(tmp_path / "new.eigenvec")] == [False, True]
    assert "1 of the samples have too few calls" in capsys.readouterr().out


@pytest.mark.parametrize("out", ["fit/pca.eigenvec", "fit/model.npz", "new.fam", "scores.zarr"])
def test_a_projection_overwrites_neither_the_fit_nor_its_input(reference, out):
    with pytest.raises(bigpca.InputError, match=r"overwrite|\.eigenvec"):
        command("project", reference / "fit", reference / "new.bed", "-o", reference / out)


def test_other_data_and_other_models_are_refused(reference):
    plain = np.nan_to_num(X)
    with pytest.raises(bigpca.InputError, match="not genotypes"):
        bigpca.project(reference / "fit", plain)
    with pytest.raises(bigpca.InputError, match="not fitted on genotypes"):
        bigpca.project(bigpca.PCA(2).fit(plain[:, :20]), reference / "new.bed")


def test_plink2_scores_with_the_weights_are_the_fits(reference, tmp_path):
    command("weights", reference / "fit", "-o", tmp_path)
    scoring = "pca.weights", 1, 2, "header-read", "center", "no-mean-imputation", "cols=+scoresums"
    plink2(
        tmp_path,
        "--bfile",
        reference / "cohort",
        "--read-freq",
        "pca.afreq",
        "--score",
        *scoring,
        "--score-col-nums",
        "3-7",
    )
    found = components(tmp_path / "plink.sscore", "_SUM")
    np.testing.assert_allclose(found, components(reference / "fit/pca.eigenvec"), atol=1e-5)
