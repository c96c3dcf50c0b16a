import numpy as np
import pandas as pd
import pytest

import bigpca
from tests.io.tables.reading import values
from tests.samples import matrix

X = matrix(20, 4)


def test_columns_that_are_named_by_numbers_are_matched_by_them():
    spectra = pd.DataFrame(X, columns=[400, 410, 420, 430])
    np.testing.assert_array_equal(values(bigpca.open([spectra, spectra.iloc[:, ::-1]])), np.vstack([X, X]))
    pca = bigpca.PCA(2).fit(spectra)
    assert not hasattr(pca, "feature_names_in_")
    np.testing.assert_allclose(pca.transform(spectra.iloc[:, ::-1]), pca.transform(X), atol=1e-9)


def test_the_default_columns_in_another_order_are_not_stacked():
    with pytest.raises(bigpca.InputError, match="sort_index"):
        bigpca.open([pd.DataFrame(X), pd.DataFrame(X).iloc[:, ::-1]])
