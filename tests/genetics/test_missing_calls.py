import numpy as np
import pandas as pd
import pytest
import zarr

import bigpca
from tests.genetics.cohorts import command, components
from tests.genetics.making import tool, values, write_records, write_vcz
from tests.oracle import assert_matches_svd
from tests.samples import genotypes, write_bed

DEPTH = '##FORMAT=<ID=DP,Number=1,Type=Integer,Description="Depth">\n'


@pytest.mark.parametrize("form", ["vcf", "bcf", "undeclared"])
def test_a_reference_call_without_a_read_is_missing(tmp_path, form):
    calls = ["0/0:0", "0|0:7", "0/0:.", "0/0", "0:0", "0/1:0", "1/1:0"]
    path = write_records(tmp_path / "g.vcf", [("A", calls), ("A", calls[::-1])], "GT:DP")
    if form != "undeclared":
        path.write_text(path.read_text().replace("#CHROM", DEPTH + "#CHROM"))
    if form == "bcf":
        tool("bcftools", "view", path, "-Ob", "-o", path := tmp_path / "g.bcf")
    with pytest.warns(bigpca.DataWarning, match="4 calls of 0/0 with DP=0"):
        found = values(bigpca.open(path))
    expected = [np.nan, 0, 0, 0, np.nan, 1, 2]
    np.testing.assert_array_equal(found.T, [expected, expected[::-1]])


def test_so_is_one_in_a_zarr_store(tmp_path):
    x, depths = genotypes(50, 200), np.random.default_rng(0).integers(-1, 3, (200, 50), np.int16)
    zarr.open_group(write_vcz(tmp_path / "g.vcz", x)).create_array("call_DP", data=depths, chunks=(70, 23))
    expected = np.where((x == 0) & (depths.T == 0), np.nan, x)
    with pytest.warns(bigpca.DataWarning, match="0/0 with DP=0"):
        source = bigpca.open(tmp_path / "g.vcz")
    np.testing.assert_array_equal(values(source), expected)


def with_uncalled(m):
    """Samples 0 and 7 have no call, and sample 3 has calls only near the end."""
    x = genotypes(40, m)
    x[[0, 7]] = x[3, : m * 3 // 4] = np.nan
    return x, np.isnan(x).all(axis=1)


@pytest.mark.parametrize("m", [60, 2400])
@pytest.mark.parametrize("form", ["bed", "dask", "unchecked"])
def test_a_sample_with_no_call_is_not_fitted_and_has_no_scores(tmp_path, m, form):
    import dask.array as da

    x, uncalled = with_uncalled(m)
    if form == "dask":
        source = bigpca.open(da.from_array(x, (10, m)), genotypes=True)
    else:
        source = bigpca.open(write_bed(tmp_path / "g.bed", x), skip_checks=["variant-sites"] if form != "bed" else [])
    with pytest.warns(bigpca.DataWarning, match="2 samples with no call"):
        pca = bigpca.PCA(3).fit(source)
    assert_matches_svd(pca, x[~uncalled], scale="binomial", missing="mean")
    assert "s7" not in " ".join(pca.notes_)
    scores = np.asarray(pca.transform(source))
    assert np.isnan(scores[uncalled]).all()
    np.testing.assert_allclose(scores[~uncalled].var(axis=0, ddof=1), pca.explained_variance_, rtol=1e-3)


def test_every_command_and_format_gives_it_na(tmp_path):
    x, uncalled = with_uncalled(1200)
    bed, fit = write_bed(tmp_path / "g.bed", x), tmp_path / "fit"
    command("fit", bed, "-k", 2, "-o", fit)
    command("project", fit, bed, "-o", tmp_path / "p.eigenvec")
    command("ancestry", bed, "-k", 2, "--mind", 1, "--geno", 1, "--no-prune", "-o", tmp_path / "a")
    for name in ("t.csv", "t.parquet", "t.npy", "t.zarr"):
        command("transform", fit, bed, "-o", tmp_path / name)
    found = [components(tmp_path / name) for name in ("fit/pca.eigenvec", "p.eigenvec", "a/covariates.tsv")]
    found += [pd.read_csv(tmp_path / "t.csv")[["PC1"]], pd.read_parquet(tmp_path / "t.parquet")[["PC1"]]]
    found += [np.load(tmp_path / "t.npy"), zarr.open(tmp_path / "t.zarr")[:]]
    for scores in found:
        np.testing.assert_array_equal(np.isnan(np.asarray(scores)[:, 0]), uncalled)
    status = pd.read_csv(tmp_path / "a/samples.tsv", sep="\t").STATUS
    np.testing.assert_array_equal(status == "no_calls", uncalled)
    assert bigpca.load(tmp_path / "a").n_samples_ == np.sum(status == "fitted")


def test_the_check_for_variant_sites_names_the_option_that_overrides_it(tmp_path):
    x = genotypes(60, 1500, missing=0)
    clean = bigpca.PCA(2).fit(write_bed(tmp_path / "clean.bed", x))
    one = bigpca.open(write_bed(tmp_path / "one.bed", x[:1]), features=x[0] > 0)
    x[0, x[0] == 0] = np.nan
    merged = bigpca.open(write_bed(tmp_path / "g.bed", x))
    for run, source in (
        (lambda s: np.asarray(bigpca.PCA(2).fit_transform(s)), merged),
        (lambda s: np.asarray(clean.transform(s)), merged),
        (lambda s: bigpca.ancestry(s, 2, mind=None).scores, merged),
        (lambda s: bigpca.project(clean, s).scores, one),
    ):
        with pytest.raises(bigpca.InputError, match="--skip-check variant-sites"):
            run(source)
        assert np.isfinite(run(bigpca.open(source, skip_checks="variant-sites"))).all()
