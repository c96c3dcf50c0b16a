"""pandas' periods and intervals are labels, spelled as pandas spells them."""

import subprocess
import sys

import pandas as pd

from tests.samples import matrix


def test_a_process_that_has_not_loaded_pandas_reads_them_from_parquet(tmp_path):
    labels = {"quarter": pd.PeriodIndex(["2001Q3", None] * 10, freq="Q"), "band": pd.interval_range(0, 20)}
    months = pd.period_range("2000-01", periods=20, freq="M", name="month")
    pd.DataFrame(matrix(20, 3), months, list("abc")).assign(**labels).to_parquet(tmp_path / "t.parquet")
    code = "import bigpca; bigpca.PCA(2).fit('t.parquet').transform('t.parquet', out='s.csv')"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    scores = pd.read_csv(tmp_path / "s.csv", keep_default_na=False)
    assert scores.month.tolist() == months.astype(str).tolist()
    assert scores.quarter.tolist() == ["2001Q3", ""] * 10
